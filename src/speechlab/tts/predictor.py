"""The base class of both voices: text normalisation and synthesis."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import regex
import torch
from torch import Tensor

from speechlab.audio.io import Samples
from speechlab.core.predictor import Predictor
from speechlab.errors import SpeechlabError, require
from speechlab.text.escapes import unescape_text
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import (
    BREAKS,
    Normaliser,
    find_unpronounceable,
    format_unpronounceable,
    normalise_breaks,
    remove_unpronounceable,
)
from speechlab.tts.alignment.aligner import Aligner
from speechlab.tts.data.sentences import to_durations
from speechlab.tts.models.acoustic_features import CEPSTRUM, PITCH, count_features
from speechlab.tts.models.alphabet import Alphabet
from speechlab.tts.models.learnt_filter import LearntFilter
from speechlab.tts.models.phone_alphabet import PhoneAlphabet
from speechlab.tts.models.vocoder import Vocoder
from speechlab.tts.result import Speech

# A sentence of up to 250 characters; otherwise as many clauses, words or graphemes as fit.
_TEXT_CHUNK = regex.compile(
    r"[^.?!]{1,250}(?:[.?!]|$)|[^.?!]{40,250},|[^.?!]{1,250} |(?:(?![.?!])\X){1,200}"
)
_EDGE_APOSTROPHES = regex.compile(f"(?<![^{BREAKS}])'+|'+(?![^{BREAKS}])")
_MAX_CHARACTERS = 1_000_000  # about 20 hours, which is close to the size limit of a WAV file
_SOFT_CLIP_THRESHOLD = 0.8
_NOISE_QUANTILE, _MAX_LEVEL_FRAMES = 0.03, 20_000  # for estimating the level of the noise
_MIN_COMPRESSED_SNR_DB = 35


class Voice(Predictor):
    """A text-to-speech model. Subclasses predict durations and acoustic features."""

    # The mean and standard deviation of each acoustic feature. Checkpoints store these names.
    track_means: Tensor
    track_spreads: Tensor
    compression: Tensor  # the setting, or less for a corpus whose noise it would make audible

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.sample_rate: int = settings["sample_rate"]
        self.credit: dict[str, str | None] = settings["credit"]
        lexicon = settings["lexicon"]
        self.alphabet = PhoneAlphabet(**lexicon) if lexicon else Alphabet(settings["letters"])
        self.orthography = Orthography(**settings["orthography"] or {})
        self.aligner = Aligner(len(self.alphabet))
        self.vocoder = Vocoder(self.sample_rate, settings["cepstral_order"])
        feature_count, self.filter = count_features(settings["cepstral_order"]), None
        if settings["filter_steps"]:
            self.filter = LearntFilter(
                feature_count, settings["filter_channels"], self.vocoder.correction_size
            )
        self.register_buffer("track_means", torch.zeros(feature_count))
        self.register_buffer("track_spreads", torch.ones(feature_count))
        self.register_buffer("compression", torch.zeros(()))

    def fit_normalisation(self, features: Sequence[np.ndarray]) -> None:
        """Estimate the feature statistics and the level compression from the training sentences."""
        values = torch.from_numpy(np.concatenate(features)).float()
        self.track_means.copy_(values.mean(0))
        self.track_spreads.copy_(values.std(0))
        cepstra = values[:: len(values) // _MAX_LEVEL_FRAMES + 1, CEPSTRUM].to(self.compression)
        snr_db = -float(self.vocoder.compute_levels_db(cepstra).quantile(_NOISE_QUANTILE))
        max_compression = 1 - _MIN_COMPRESSED_SNR_DB / max(snr_db, _MIN_COMPRESSED_SNR_DB)
        self.compression.fill_(min(self.settings["compression"], max_compression))

    def predict_duration_targets(self, tokens: np.ndarray) -> np.ndarray:
        """Return a prediction of `to_duration_targets`, (tokens, STATES + 1)."""
        raise NotImplementedError

    def predict_features(self, tokens: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Return the (frames, features) for (tokens, STATES) `durations` in frames."""
        raise NotImplementedError

    def generate_features(self, tokens: np.ndarray, speed: float = 1) -> np.ndarray:
        """Return the (frames, features) at the predicted durations."""
        durations = to_durations(self.predict_duration_targets(tokens), tokens, speed)
        return self.predict_features(tokens, durations)

    def speak(
        self,
        text: str,
        speed: float = 1,
        pitch: float = 0,
        *,
        language: str | None = None,
        respellings: Mapping[str, str] | None = None,
        skip_unknown: bool = False,
    ) -> Speech:
        """Return `text` as speech.

        Args:
            speed: a factor of the speaking rate, from 0.25 to 4.
            pitch: a shift in semitones, from -12 to 12.
            language, respellings, skip_unknown: see `normalise_text`.
        """
        normalised = self.normalise_text(text, language, respellings, skip_unknown)
        samples = np.concatenate([*self.synthesise_chunks(normalised, speed, pitch)])
        return Speech(samples, self.sample_rate, unescape_text(normalised))

    def build_normaliser(
        self, language: str | None = None, respellings: Mapping[str, str] | None = None
    ) -> Normaliser:
        """Return the normaliser of the training settings. `normalise_text` has the overrides."""
        table = self.settings["respellings"] | dict(respellings or {})
        return Normaliser(language or self.settings["language"], table, self.orthography)

    def normalise_text(
        self,
        text: str,
        language: str | None = None,
        respellings: Mapping[str, str] | None = None,
        skip_unknown: bool = False,
    ) -> str:
        """Return `text` normalised to the voice's alphabet, with non-alphabetic letters escaped.

        Args:
            language: replaces the training language, for example to spell out numbers.
            respellings: extends the stored table of written and spoken forms.
            skip_unknown: drop unpronounceable characters with a warning, instead of raising.
        """
        require(isinstance(text, str), f"text must be a string, got {type(text).__name__}.")
        require(
            len(text) <= _MAX_CHARACTERS,
            f"text must have at most {_MAX_CHARACTERS:,} characters, got {len(text):,}.",
        )
        normalised = self.build_normaliser(language, respellings)(text)
        if "'" not in self.alphabet.letters:  # so at a word's edge it can only be a quotation mark
            normalised = normalise_breaks(_EDGE_APOSTROPHES.sub("", normalised))
        pronounceable = remove_unpronounceable(normalised)
        unknown = self.alphabet.find_unknown_characters(pronounceable)
        unpronounceable = [*find_unpronounceable(normalised), *unknown]
        if unpronounceable:
            message = f"This voice cannot pronounce {format_unpronounceable(unpronounceable)}"
            if not skip_unknown:
                raise SpeechlabError(message)
            warnings.warn(f"{message} It is skipped.", stacklevel=2)
            normalised = normalise_breaks("".join(c for c in pronounceable if c not in unknown))
        require(normalised.strip(BREAKS), f"text has no pronounceable letters: {text[:40]!r}.")
        return normalised

    def synthesise_chunks(
        self, normalised: str, speed: float = 1, pitch: float = 0
    ) -> Iterator[Samples]:
        """Yield the waveform of each sentence in a result of `normalise_text`."""
        require(0.25 <= speed <= 4, f"speed must be in [0.25, 4], got {speed}.")
        require(-12 <= pitch <= 12, f"pitch must be in [-12, 12] semitones, got {pitch}.")
        generator, device = torch.Generator().manual_seed(0), self.track_means.device
        for chunk in _TEXT_CHUNK.findall(normalised):
            if words := chunk.strip(BREAKS):
                final_break = chunk[-1] if chunk[-1] in "?!" else "."
                tokens = self.alphabet.encode_text(words + final_break)
                features = torch.from_numpy(self.generate_features(tokens, speed)).to(device)
                noise = torch.randn(len(features) * self.vocoder.hop, generator=generator)
                yield self.synthesise_waveform(features, noise.to(device), pitch).cpu().numpy()

    def predict_corrections(self, features: Tensor) -> Tensor | None:
        """Return the learnt filter's corrections for the vocoder, or None if there is no filter."""
        if not self.filter:
            return None
        return self.filter((features - self.track_means) / self.track_spreads.clamp(min=1e-3))

    def synthesise_waveform(self, features: Tensor, noise: Tensor, pitch: float = 0) -> Tensor:
        """Return post-filtered, vocoded and soft-clipped samples, as many as `noise` has.

        `pitch` is a shift in semitones.
        """
        filtered = self.vocoder.apply_postfilter(
            features, self.track_means[CEPSTRUM], self.settings["sharpness"], self.compression
        )
        shifted = torch.cat([filtered[:, :PITCH], filtered[:, PITCH:] + pitch / 12], 1)
        samples = self.vocoder(shifted, noise, self.predict_corrections(features))
        clipped = samples.clamp(-_SOFT_CLIP_THRESHOLD, _SOFT_CLIP_THRESHOLD)
        excess = (samples - clipped) / (1 - _SOFT_CLIP_THRESHOLD)
        return clipped + excess.tanh() * (0.99 - _SOFT_CLIP_THRESHOLD)
