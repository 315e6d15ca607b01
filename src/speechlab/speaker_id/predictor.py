"""The speaker identifier that `speechlab.load` returns."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from annotated_types import Ge, Gt, Lt
from torch import Tensor

from speechlab.audio import silero
from speechlab.audio.io import Audio, AudioError, Samples, as_samples, expand_audio_inputs
from speechlab.core.predictor import Predictor, arguments, prefetch_recordings
from speechlab.corpora import overlap
from speechlab.corpora.identity import SpanIndex
from speechlab.corpora.record import Utterance
from speechlab.embedding.embedder import SpeakerEmbedder
from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.speaker_id.data.augmentation import AugmentationSettings, Augmenter
from speechlab.speaker_id.diarization.turns import find_enrolled_turns
from speechlab.speaker_id.models.calibration import (
    MIN_SPEECH_S,
    Calibration,
    compute_fused_features,
    compute_gmm_features,
)
from speechlab.speaker_id.models.centroids import Centroids
from speechlab.speaker_id.models.em import FrameSource
from speechlab.speaker_id.models.features import FeatureExtractor, FeatureSettings, Frames
from speechlab.speaker_id.models.gmm import MIXTURE_CLASSES, Covariance
from speechlab.speaker_id.models.gmm_ubm import GmmUbm, ScoreStatistics
from speechlab.speaker_id.result import Identification, Turn, Verification

DEFAULT_THRESHOLD = 0.5

_ENROLMENT_MAX_ITERATIONS = 100
_ENROLMENT_TOLERANCE = 0.01
_MIN_ENROLMENT_SPEECH_S = 4.0  # a speaker enrolled from less is seldom identified


class Identifier(Predictor):
    """An open-set speaker identifier: GMMs, optionally a pretrained embedding, and calibration.

    conf/model/gmm.yaml documents the parameters. `features` and `augment` may also be dicts, as
    in a checkpoint; a `dict` in their annotations would bypass the validation of their fields.
    `embedding` holds the arguments of a `SpeakerEmbedder`.

    An `audio` argument is a path, an array or tensor with `sample_rate`, or an `(array, rate)`
    pair. `threshold` is the minimum confidence for acceptance, in [0, 1].
    """

    def __init__(
        self,
        speakers: list[str],
        sample_rate: int,
        n_components: Annotated[int, Ge(1)],
        covariance: Covariance,
        variance_floor: Annotated[float, Ge(1e-4)],
        relevance: Annotated[float, Gt(0)] | None,
        frame_floor: Annotated[float, Lt(0)] | None,
        features: FeatureSettings,
        augment: AugmentationSettings,
        impostor_odds: Annotated[float, Gt(0)],
        embedding: dict[str, Any] | None = None,
    ) -> None:
        settings = arguments(locals())
        features = FeatureSettings(**features) if isinstance(features, dict) else features
        augment = AugmentationSettings(**augment) if isinstance(augment, dict) else augment
        settings.update(speakers=list(speakers), features=asdict(features), augment=asdict(augment))
        super().__init__(settings)
        self.sample_rate, self.augment = sample_rate, augment
        self.extractor = FeatureExtractor(sample_rate, features)
        rows_per_speaker = 1 + len(augment.decoys)
        row_count = 1 + augment.adds_noise + rows_per_speaker * len(speakers)
        mixtures = MIXTURE_CLASSES[covariance](
            row_count, len(features.bands), n_components, features.feature_dim, variance_floor
        )
        self.voices = GmmUbm(mixtures, rows_per_speaker, augment.adds_noise, relevance, frame_floor)
        self.embedding = SpeakerEmbedder(**embedding) if embedding else None
        self.centroids = Centroids(len(speakers), embedding["size"]) if embedding else None
        self.calibration = Calibration(len(speakers), impostor_odds)

    @property
    def speakers(self) -> list[str]:
        """The labels of the enrolled speakers."""
        return list(self.settings["speakers"])

    def identify(
        self, audio: Audio, sample_rate: int | None = None, threshold: float = DEFAULT_THRESHOLD
    ) -> Identification:
        """Return the best-scoring speaker, if accepted, and the scores of all speakers."""
        observation = self._score_recording(self.voices.build_frame_scorer(), audio, sample_rate)
        return self.decide_speaker(*observation, threshold)

    def identify_many(
        self,
        recordings: Iterable[Audio],
        sample_rate: int | None = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> Iterator[Identification | AudioError]:
        """Yield the result of each recording in order, or the error of an unreadable one."""
        score = partial(
            self._score_recording, self.voices.build_frame_scorer(), sample_rate=sample_rate
        )
        for item in prefetch_recordings(score, recordings):
            yield item if isinstance(item, AudioError) else self.decide_speaker(*item, threshold)

    def verify(
        self,
        speaker: str,
        audio: Audio,
        sample_rate: int | None = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> Verification:
        """Return whether `audio` is of `speaker`. Only the best-scoring speaker can be accepted."""
        index = self._get_speaker_index(speaker)
        observation = self._score_recording(self.voices.build_frame_scorer(), audio, sample_rate)
        scores, confidences, speech_s = self._calibrate_scores(*observation)
        label = self.speakers[index]
        accepted = self.decide_speaker(*observation, threshold).speaker == label
        return Verification(label, accepted, confidences[index], scores[index], speech_s)

    def segments(
        self, audio: Audio, sample_rate: int | None = None, threshold: float = DEFAULT_THRESHOLD
    ) -> list[Turn]:
        """Return the speaker turns in time order. Turns do not overlap, and exclude pauses."""
        samples = as_samples(audio, self.sample_rate, sample_rate)
        return find_enrolled_turns(self, samples, threshold)

    def enroll(
        self,
        speaker: str,
        recordings: Audio | Sequence[Audio],
        sample_rate: int | None = None,
        replace: bool = False,
    ) -> None:
        """Enrol a new speaker, or update an enrolled speaker's model with more recordings.

        With `replace`, an enrolled speaker's model is fitted from `recordings` alone.
        """
        label = _normalise_label(speaker)
        require(
            label and label.isprintable(),
            f"speaker must be a non-empty label of printable characters, got {speaker!r}.",
        )
        inputs = expand_audio_inputs(recordings)
        waveforms = [as_samples(audio, self.sample_rate, sample_rate) for audio in inputs]
        from_scratch = replace or label not in self.speakers
        speech_s = sum(map(self._count_speech_frames, waveforms)) * self.extractor.hop_s
        min_speech_s = _MIN_ENROLMENT_SPEECH_S if from_scratch else MIN_SPEECH_S
        require(
            speech_s >= min_speech_s,
            f"The recordings of speaker '{label}' contain {speech_s:.1f} s of speech. "
            f"At least {min_speech_s:g} s is required, and 20 s is recommended.",
        )
        total_s = sum(map(len, waveforms)) / self.sample_rate
        augmenter = Augmenter(self.extractor, self.augment, seed=0)
        *model_frames, _ = augmenter(waveforms, total_s)
        if from_scratch:
            self.require_enough_frames(label, [len(frames) for frames in model_frames])
            labels = list(dict.fromkeys([*self.speakers, label]))
            indices = [None if other == label else index for index, other in enumerate(labels)]
            self._select_speakers(indices, labels)
        if self.centroids:
            embeddings = self.embed_waveforms(augmenter.augment_waveforms(waveforms, total_s))
            self.centroids.add_embeddings(self._get_speaker_index(label), embeddings)
        sources = {self._get_speaker_index(label): [frames.view for frames in model_frames]}
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.fit_speakers(sources, from_scratch)
        paths = [
            Path(audio).expanduser() for audio in inputs if isinstance(audio, str | os.PathLike)
        ]
        self.seen = overlap.add_training_hashes(
            self.seen, [Utterance("", path, speaker=label) for path in paths], SpanIndex()
        )

    def remove(self, speaker: str) -> None:
        """Remove a speaker's models and mean embedding. The UBM is unchanged."""
        removed_index = self._get_speaker_index(speaker)
        indices = [index for index in range(len(self.speakers)) if index != removed_index]
        require(indices, f"Cannot remove '{speaker}': a model requires at least one speaker.")
        self._select_speakers(indices, [self.speakers[index] for index in indices])

    def fit_speakers(
        self, speaker_sources: Mapping[int, Sequence[FrameSource]], from_scratch: bool
    ) -> None:
        """Fit the models of some speakers, and leave the others unchanged.

        Args:
            speaker_sources: by index in `speakers`, the frames of each of the speaker's rows.
            from_scratch: initialise unfitted rows, instead of updating fitted ones.
        """
        sources = {
            row: source
            for speaker_index, row_sources in speaker_sources.items()
            for row, source in zip(self.voices.get_rows(speaker_index), row_sources, strict=True)
            if len(source())
        }
        if sources:
            build_em = (
                self.voices.initialise_em if from_scratch else self.voices.build_incremental_em
            )
            build_em(sources, _ENROLMENT_TOLERANCE).fit(_ENROLMENT_MAX_ITERATIONS)

    def require_enough_frames(self, speaker: str, frame_counts: Sequence[int]) -> None:
        """Raise `SpeechlabError` if a row of `speaker` has fewer frames than components."""
        frame_count, component_count = min(frame_counts), self.voices.mixtures.component_count
        if frame_count < component_count:
            hint = (
                f", or train with model.n_components={frame_count} or fewer" if frame_count else ""
            )
            raise SpeechlabError(
                f"Speaker '{speaker}' has {frame_count} usable frames for {component_count} "
                f"Gaussians. Add recordings of this speaker{hint}."
            )

    def embed_waveforms(self, waveforms: Sequence[Samples]) -> Tensor:
        """Return the (waveforms, size) embeddings of waveforms at the model's sample rate."""
        assert self.embedding
        rate = self.embedding.sample_rate
        resampled = [as_samples(samples, rate, self.sample_rate) for samples in waveforms]
        return self.embedding.embed_waveforms(resampled)

    def embed_speech(self, clips: Iterable[tuple[Samples, Tensor]]) -> Tensor:
        """Return the embedding of each pair of samples and packed frames, without its pauses."""
        waveforms = [
            self.extractor.remove_pauses(
                torch.from_numpy(samples), Frames.from_packed(packed).is_speech.cpu()
            ).numpy()
            for samples, packed in clips
        ]
        return self.embed_waveforms(waveforms)

    def has_speech(self, samples: Samples) -> bool:
        """Return whether the neural VAD finds speech in samples at the model's sample rate."""
        return silero.has_speech(as_samples(samples, silero.SAMPLE_RATE, self.sample_rate))

    def compute_calibration_features(
        self, totals: ScoreStatistics, embedding: Tensor | None, excluded_speaker: int | None = None
    ) -> Tensor:
        """Return the (speakers, 4) inputs of `calibration`. The first column holds the scores.

        Args:
            totals: the GMM statistics, summed over frames.
            embedding: the (size,) embedding of the same speech, or None for the GMM scores alone.
            excluded_speaker: the index of a speaker whom `totals` treats as unenrolled.
        """
        features = compute_gmm_features(totals, self.voices, self.extractor.hop_s)
        if embedding is None or not self.centroids:
            return features
        scores = self.centroids.fuse_scores(embedding, features[:, 0])
        if excluded_speaker is not None:
            scores[excluded_speaker] = -torch.inf
        return compute_fused_features(scores)

    def decide_speaker(
        self,
        totals: ScoreStatistics,
        embedding: Tensor | None,
        has_speech: bool = True,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> Identification:
        """Return the open-set decision. Audio that is not `has_speech` is scored but rejected."""
        require(0 <= threshold <= 1, f"threshold must be in [0, 1], got {threshold}.")
        scores, confidences, speech_s = self._calibrate_scores(totals, embedding, has_speech)
        ranking, labels = sorted(range(len(scores)), key=lambda i: -scores[i]), self.speakers
        best = ranking[0]
        is_accepted = speech_s >= MIN_SPEECH_S and confidences[best] >= threshold
        return Identification(
            speaker=labels[best] if is_accepted else None,
            confidence=confidences[best],
            scores={labels[index]: scores[index] for index in ranking},
            speech_s=speech_s,
        )

    def load_pretrained_weights(self, source: Self) -> None:
        """Load the GMMs of `source`, and its embedding model if this one is the same."""
        if self.embedding:
            self.embedding.inherit_model(source.embedding)
        super().load_pretrained_weights(source)

    def transferable_weights(self, source: Self) -> dict[str, Tensor]:
        """Return a state with the GMMs of `source` for these speakers. New ones are unfitted."""
        expected, actual = source.settings["features"], self.settings["features"]
        if differing_keys := [key for key in expected if expected[key] != actual[key]]:
            key = differing_keys[0]
            raise SpeechlabError(
                f"model.features.{key} must be {expected[key]}, as in the init_from model, "
                f"got {actual[key]}. Remove the model.features overrides."
            )
        source_indices = {label: index for index, label in enumerate(source.speakers)}
        source.voices.select_speakers([source_indices.get(label) for label in self.speakers])
        state = {k: v for k, v in self.state_dict().items() if not k.startswith("voices.")}
        return state | source.voices.state_dict(prefix="voices.")

    def _select_speakers(self, speaker_indices: Sequence[int | None], labels: list[str]) -> None:
        self.voices.select_speakers(speaker_indices)
        if self.centroids:
            self.centroids.select_speakers(speaker_indices)
        self.calibration.select_speakers(speaker_indices)
        self.settings = self.settings | {"speakers": labels}

    def _calibrate_scores(
        self, totals: ScoreStatistics, embedding: Tensor | None, has_speech: bool
    ) -> tuple[list[float], list[float], float]:
        """Return each speaker's score, each speaker's confidence, and the seconds of speech."""
        features = self.compute_calibration_features(totals, embedding)
        speech_s = (
            round(float(totals.speech_weight) * self.extractor.hop_s, 2) if has_speech else 0.0
        )
        confidences = self.calibration(features) * (speech_s >= MIN_SPEECH_S)
        return features[:, 0].tolist(), confidences.tolist(), speech_s

    def _get_speaker_index(self, speaker: str) -> int:
        label = _normalise_label(speaker)
        if label not in self.speakers:
            raise build_choice_error("speaker", speaker, self.speakers)
        return self.speakers.index(label)

    def _count_speech_frames(self, samples: Samples) -> int:
        frames = Frames.from_packed(self.extractor.extract_packed_frames(samples))
        return int(frames.is_speech.count_nonzero()) if self.has_speech(samples) else 0

    def _score_recording(
        self,
        score_frames: Callable[[Tensor], ScoreStatistics],
        audio: Audio,
        sample_rate: int | None,
    ) -> tuple[ScoreStatistics, Tensor | None, bool]:
        """Return the leading arguments of `decide_speaker`."""
        samples = as_samples(audio, self.sample_rate, sample_rate)
        packed = self.extractor.extract_packed_frames(samples)
        embedding = self.embed_speech([(samples, packed)])[0] if self.embedding else None
        return score_frames(packed).sum_frames(), embedding, self.has_speech(samples)


def _normalise_label(speaker: str) -> str:
    return unicodedata.normalize("NFC", str(speaker)).strip()
