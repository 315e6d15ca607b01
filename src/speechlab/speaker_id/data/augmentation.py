"""Augmented training frames for a speaker's model, its cohort models and the noise model."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Annotated

import numpy as np
import torch
from annotated_types import Gt, Interval, Len
from torch import Tensor

from speechlab.audio.augmentation import synthetic
from speechlab.audio.augmentation.waveform import add_noise, add_reverb
from speechlab.audio.fft import frame_signal
from speechlab.audio.io import Samples
from speechlab.errors import require
from speechlab.speaker_id.models.features import Count, FeatureExtractor, Fraction, Frames, Number

_MAX_CHUNK_S = 4
_TRAINING_NOISE_FAMILY = 0
_BABBLE_PROBABILITY = 0.1
_MIN_FRAME_SNR_DB = -4  # a frame with a lower SNR trains the noise model instead of the speaker's
_MAX_NOISE_FRAMES = 2000  # per speaker
_MAX_EMBEDDED_S, _MAX_EMBEDDED_COPIES = 60, 2  # a mean embedding gains little from more
_MIN_COPIES_WITH_CLEAN = 4  # with fewer copies of a chunk, all of them are augmented


@dataclass(frozen=True)
class AugmentationSettings:
    """The `model.augment` keys, which conf/model/gmm.yaml documents."""

    copies: Count
    speaker_s: Annotated[Number, Gt(0)]
    noise_share: Fraction
    snr_db: Annotated[list[Number], Len(2, 2)]
    room_share: Fraction
    colour_db: Number
    warp: Annotated[Number, Interval(ge=0, le=0.1)]
    decoys: list[Annotated[Number, Interval(ge=0.5, le=2)]]  # the cohort models' warp factors

    def __post_init__(self) -> None:
        """Check the constraints that the annotations cannot express."""
        require(
            self.snr_db[0] <= self.snr_db[1],
            f"model.augment.snr_db must be [min,max], got {self.snr_db}.",
        )
        require(
            1 not in self.decoys,
            f"model.augment.decoys must be factors other than 1, got {self.decoys}.",
        )

    @property
    def adds_noise(self) -> bool:
        """Whether any copy is mixed with noise, so that a noise model can be fitted."""
        return self.copies > 0 and self.noise_share > 0


def create_waveform_rng(samples: Samples, seed: int) -> np.random.Generator:
    """Return a generator seeded by the samples, so that file names and order have no effect."""
    return np.random.default_rng([seed, zlib.crc32(samples.tobytes())])


class Augmenter:
    """Extracts features from copies of recordings with noise, reverb, equalisation and warping."""

    def __init__(
        self, extractor: FeatureExtractor, settings: AugmentationSettings, seed: int
    ) -> None:
        self.extractor, self.settings, self.seed = extractor, settings, seed
        self.noises = synthetic.SyntheticNoise(extractor.sample_rate, _TRAINING_NOISE_FAMILY)
        # The warps are a small fixed set, since building filters costs more than applying them.
        jitters = 1 + settings.warp * np.array([0, -1, -0.5, 0.5, 1])
        self.model_filters = [  # the speaker's, then each cohort model's
            torch.stack([extractor.build_warped_filters(factor * jitter) for jitter in jitters])
            for factor in (1, *settings.decoys)
        ]

    @torch.no_grad()
    def __call__(self, recordings: Iterable[Samples], total_s: float) -> list[np.ndarray]:
        """Return float16 (frames, streams, dims) for the speaker, each cohort model, and noise.

        Args:
            recordings: the waveforms of one speaker.
            total_s: their total duration, which limits the number of copies.
        """
        settings, extractor = self.settings, self.extractor
        frame_shape = len(extractor.settings.bands), extractor.settings.feature_dim
        outputs = [
            [torch.zeros(0, *frame_shape).half()] for _ in range(len(self.model_filters) + 1)
        ]
        mean_copies = min(settings.copies, settings.speaker_s / total_s) if settings.copies else 1.0
        remainder = 0.999  # carries fractional copies over; it starts near 1 to round up
        for recording in recordings:
            for chunk in self._split_into_chunks(recording):
                copy_count, remainder = divmod(remainder + mean_copies, 1)
                if not copy_count:
                    continue
                chunk_frames = self._augment_chunk(chunk, int(copy_count))
                for output, frames in zip(outputs, chunk_frames, strict=True):
                    output.append(frames.half().cpu())
        *model_frames, noise_frames = (torch.cat(output).numpy() for output in outputs)
        return [*model_frames, noise_frames[:: len(noise_frames) // _MAX_NOISE_FRAMES + 1]]

    def augment_waveforms(self, recordings: Iterable[Samples], total_s: float) -> list[Samples]:
        """Return chunks of the speech and augmented copies of them, for a speaker's embeddings.

        The arguments are those of `__call__`. Long recordings are subsampled evenly.
        """
        settings, extractor = self.settings, self.extractor
        waveforms, remainder = [], 0.999
        for chunk in chain.from_iterable(map(self._split_into_chunks, recordings)):
            is_selected, remainder = divmod(remainder + min(_MAX_EMBEDDED_S / total_s, 1), 1)
            if not is_selected:
                continue
            is_speech = Frames.from_packed(extractor.extract_packed_frames(chunk)).is_speech.cpu()
            if not is_speech.any():
                continue
            speech = extractor.remove_pauses(torch.from_numpy(chunk), is_speech).numpy()
            rng = create_waveform_rng(chunk, self.seed)
            waveforms.append(speech)
            for _ in range(min(settings.copies, _MAX_EMBEDDED_COPIES)):
                _, mixture = self._apply_reverb_and_noise(speech, rng)
                std_db = settings.colour_db * rng.random()
                waveforms.append(synthetic.apply_random_equaliser(mixture, rng, std_db))
        return waveforms

    def _split_into_chunks(self, recording: Samples) -> list[Samples]:
        chunk_count = math.ceil(len(recording) / (_MAX_CHUNK_S * self.extractor.sample_rate))
        return np.array_split(recording, chunk_count)

    def _augment_chunk(self, chunk: Samples, copy_count: int) -> list[Tensor]:
        """Return the frames of `copy_count` copies, grouped as `__call__` returns them."""
        settings, extractor = self.settings, self.extractor
        rng, device = create_waveform_rng(chunk, self.seed), extractor.window.device
        is_augmented = np.full(copy_count, settings.copies > 0)
        if copy_count >= _MIN_COPIES_WITH_CLEAN:
            is_augmented[0] = False
        pairs = [
            self._apply_reverb_and_noise(chunk, rng) if augment else (chunk, chunk)
            for augment in is_augmented
        ]
        speech, mixture = (
            torch.from_numpy(np.stack(waveforms)).to(device)
            for waveforms in zip(*pairs, strict=True)
        )

        power = extractor.compute_power_spectrogram(mixture)
        descriptor_values = extractor.compute_descriptors(mixture, power)
        stds_db = settings.colour_db * rng.random(copy_count) * is_augmented
        gains_db = np.stack(
            [synthetic.sample_equaliser_db(rng, power.shape[-1], std_db) for std_db in stds_db]
        )
        power *= torch.from_numpy(10 ** (gains_db / 10)).to(power)[:, None]
        jitter_count = len(self.model_filters[0])
        jitters = torch.from_numpy(rng.integers(jitter_count, size=copy_count) * is_augmented)
        noise_energy = self._compute_frame_energy(mixture - speech)
        min_speech_energy = noise_energy * 10 ** (_MIN_FRAME_SNR_DB / 10)
        is_noise = self._compute_frame_energy(speech) < min_speech_energy

        def compute_warped_frames(model_index: int, copies: slice) -> Frames:
            mel = power[copies] @ self.model_filters[model_index][jitters[copies]].to(device)
            return extractor.compute_frames(mel, [values[copies] for values in descriptor_values])

        speaker_frames = compute_warped_frames(0, slice(None))
        is_usable = speaker_frames.weights.any(-1) & ~is_noise
        outputs = [speaker_frames.values[is_usable]]
        for model_index in range(1, len(self.model_filters)):
            # Every second copy is enough for a cohort model.
            copies = slice(model_index % 2 if copy_count > 1 else 0, None, 2)
            outputs.append(compute_warped_frames(model_index, copies).values[is_usable[copies]])
        return [*outputs, speaker_frames.values[is_noise]]

    def _apply_reverb_and_noise(
        self, speech: Samples, rng: np.random.Generator
    ) -> tuple[Samples, Samples]:
        """Return the possibly reverberated speech, without and with the added noise."""
        settings = self.settings
        if rng.random() < settings.room_share:
            response = synthetic.sample_impulse_response(rng, self.extractor.sample_rate)
            speech = add_reverb(speech, response)
        if rng.random() >= settings.noise_share:
            return speech, speech
        min_snr_db, max_snr_db = settings.snr_db
        is_babble = rng.random() < _BABBLE_PROBABILITY
        noise = (
            synthetic.generate_babble(speech, rng)
            if is_babble
            else self.noises.sample_waveform(rng)
        )
        return speech, add_noise(speech, noise, rng.uniform(min_snr_db, max_snr_db), rng)

    def _compute_frame_energy(self, samples: Tensor) -> Tensor:
        width = self.extractor.n_fft // 2  # the effective length of the Hann window
        hop_length = self.extractor.hop_length
        return frame_signal(samples.square(), width, hop_length, tail=width % 2).sum(-1)
