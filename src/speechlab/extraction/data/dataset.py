"""The training datasets: dynamic mixing of speakers' crops, or crops of listed trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from scipy import fft
from torch import Tensor
from torch.utils.data import Dataset

from speechlab.audio.augmentation import synthetic
from speechlab.audio.augmentation.waveform import find_direct_path_index
from speechlab.audio.io import Samples
from speechlab.corpora.record import Utterance
from speechlab.extraction.data.mixing import EQUALISER_COUNT, Batch, Labels, UnmixedBatch
from speechlab.extraction.data.simulation import NoiseAndReverb
from speechlab.extraction.data.speech_index import OVERSAMPLING_FACTOR
from speechlab.extraction.data.trials import TrialFiles
from speechlab.training.batching import BatchPlan
from speechlab.training.cache import CacheEntry
from speechlab.training.config import UnitInterval

_NARROWBAND_CUTOFF_HZ = 3800
_MIN_CROP_COUNT = 8
# In use, an enrolment is often from another session, which few corpora have. So its
# augmentation is stronger.
_ENROLMENT_REVERB_PROBABILITY = 0.2
_ENROLMENT_EQUALISER_FACTOR = 4


@dataclass(frozen=True)
class MixingConfig:
    """The keys of `data.mixing`, which conf/task/speaker_extraction.yaml documents."""

    lone_share: UnitInterval
    turn_share: UnitInterval
    gain_db: float
    speeds: PositiveInt
    speed_range: Annotated[float, Field(ge=0, le=0.4)]
    colour_db: float
    narrowband_share: UnitInterval


@dataclass(frozen=True)
class BatchShape:
    """The dimensions of a training batch. Only the first rows have an enrolment."""

    row_count: int
    sample_count: int
    enrolment_count: int


class _Crop(NamedTuple):
    samples: np.ndarray
    equaliser_index: int
    equaliser_scale: float
    impulse_responses: list[Samples]


def _load_crop(entry: CacheEntry, segment: slice, start: int, length: int) -> np.ndarray:
    """Return `length` samples from offset `start` of `segment`, zero-padded outside it."""
    crop, left_padding = np.zeros(length, np.float16), max(-start, 0)
    offset = segment.start + start
    samples = entry.load(offset + left_padding, min(offset + length, segment.stop))
    crop[left_padding : left_padding + len(samples)] = samples
    return crop


def _to_tensor(values: Any, dtype: type | None = None) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype))


class DynamicMixingDataset(Dataset[UnmixedBatch]):
    """Samples the crops and augmentation of a batch from the seed of its `BatchPlan`.

    Each speaker at each speed factor is a separate class, which multiplies the speaker count.

    Args:
        speaker_segments: for each speaker, the cache entry and sample range of each segment.
        sample_rate: the model's rate, in Hz.
        shape: the dimensions of a batch.
        config: the probabilities and ranges of the augmentation.
        absent_probability: the probability that the enrolled speaker is not in the mixture.
        noise_and_reverb: the user's noises and impulse responses.
    """

    def __init__(
        self,
        speaker_segments: Sequence[Sequence[tuple[CacheEntry, slice]]],
        sample_rate: int,
        shape: BatchShape,
        config: MixingConfig,
        absent_probability: float,
        noise_and_reverb: NoiseAndReverb,
    ) -> None:
        self.speaker_segments, self.sample_rate = speaker_segments, sample_rate
        self.shape, self.config = shape, config
        self.absent_probability, self.noise_and_reverb = absent_probability, noise_and_reverb
        self.segment_lengths = [
            np.array([segment.stop - segment.start for _, segment in segments])
            for segments in speaker_segments
        ]
        # Speakers with more audio are sampled more often, but less than proportionally.
        weights = np.sqrt([lengths.sum() for lengths in self.segment_lengths])
        self.speaker_probabilities = weights / weights.sum()

    def __getitem__(self, plan: BatchPlan) -> UnmixedBatch:
        rng, config, shape = np.random.default_rng(plan.seed), self.config, self.shape
        # Augmenting a crop costs more than mixing it, so each is used in about two mixtures.
        speakers = self._sample_speakers(max(shape.row_count, _MIN_CROP_COUNT), rng)
        speeds = rng.integers(config.speeds, size=len(speakers))
        segments = [self._sample_segment(speaker, rng) for speaker in speakers]
        crops = [
            self._sample_crop(speaker, speed, segment, rng)
            for speaker, speed, segment in zip(speakers, speeds, segments, strict=True)
        ]
        crop_classes = speakers * config.speeds + speeds

        source_indices = np.zeros((shape.row_count, 2), int)
        gains = np.ones((shape.row_count, 2, 1), np.float32)
        turn_changes: list[tuple[int, ...]] = []
        noises, narrowband_rows, is_present, enrolment_classes = [], [], [], []
        for row in range(shape.row_count):
            is_other_speaker = speakers != speakers[row]
            interferer = rng.choice(np.flatnonzero(is_other_speaker))
            source_indices[row] = row, interferer
            gains[row, 1] = 10 ** (rng.uniform(-config.gain_db, config.gain_db) / 20)
            if rng.random() < config.lone_share:
                gains[row, 1] = 0
            elif rng.random() < config.turn_share:
                turn_changes.append((row, *self._sample_turn_change(rng)))
            if self.noise_and_reverb.noises:
                unit_signal = np.ones(shape.sample_count, np.float32)
                noises.append(self.noise_and_reverb.sample_noise(unit_signal, rng))
            if rng.random() < config.narrowband_share and self.sample_rate > 8000:
                narrowband_rows.append(row)
            is_present.append(rng.random() >= self.absent_probability)
            if row < shape.enrolment_count:
                is_absent = is_other_speaker & (speakers != speakers[interferer])
                absent_index = rng.choice(np.flatnonzero(is_absent))
                index = row if is_present[-1] else absent_index
                crops.append(
                    self._sample_enrolment(speakers[index], speeds[index], segments[index], rng)
                )
                enrolment_classes.append(crop_classes[index])
        return UnmixedBatch(
            crops=_to_tensor(np.concatenate([crop.samples for crop in crops])),
            crop_lengths=np.array([len(crop.samples) for crop in crops]),
            sample_count=shape.sample_count,
            equaliser_indices=_to_tensor([crop.equaliser_index for crop in crops]),
            equaliser_scales=_to_tensor([[crop.equaliser_scale] for crop in crops], np.float32),
            impulse_responses=[
                (index, _to_tensor(response), find_direct_path_index(response))
                for index, crop in enumerate(crops)
                for response in crop.impulse_responses
            ],
            source_indices=_to_tensor(source_indices),
            gains=_to_tensor(gains),
            turn_changes=turn_changes,
            noise=_to_tensor(noises) if noises else None,
            narrowband_rows=_to_tensor(narrowband_rows, int),
            cutoff_bin=round(_NARROWBAND_CUTOFF_HZ * shape.sample_count / self.sample_rate),
            labels=Labels(
                is_present=_to_tensor(is_present),
                has_sources=torch.ones(shape.row_count, dtype=torch.bool),
                enrolment_class=_to_tensor(enrolment_classes),
                first_source_class=_to_tensor(crop_classes[: shape.row_count]),
            ),
        )

    def _sample_speakers(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` speaker indices, of which at least three are distinct."""
        speaker_count, probabilities = len(self.speaker_segments), self.speaker_probabilities
        with_replacement = count > speaker_count
        speakers = rng.choice(speaker_count, count, with_replacement, probabilities)
        if with_replacement:
            speakers[:3] = rng.choice(speaker_count, 3, False, probabilities)
        return speakers

    def _sample_segment(
        self, speaker: int, rng: np.random.Generator, excluded: int | None = None
    ) -> int:
        """Return a segment index other than `excluded`, with probability proportional to length."""
        lengths = self.segment_lengths[speaker]
        cumulative = np.cumsum(lengths * (np.arange(len(lengths)) != excluded))
        return int(np.searchsorted(cumulative, (1 - rng.random()) * cumulative[-1]))

    def _sample_turn_change(self, rng: np.random.Generator) -> tuple[int, int, int]:
        """Return the source that speaks first, where it stops, and where the other starts."""
        length = self.shape.sample_count
        first_stop, second_start = rng.integers(length // 4, length * 3 // 4, size=2)
        return int(rng.integers(2)), int(first_stop), int(second_start)

    def _sample_enrolment(
        self, speaker: int, speed: int, mixed_segment: int, rng: np.random.Generator
    ) -> _Crop:
        segment = self._sample_segment(speaker, rng, excluded=mixed_segment)
        crop = self._sample_crop(speaker, speed, segment, rng, _ENROLMENT_EQUALISER_FACTOR)
        if rng.random() < _ENROLMENT_REVERB_PROBABILITY:
            crop.impulse_responses.append(synthetic.sample_impulse_response(rng, self.sample_rate))
        return crop

    def _sample_crop(
        self,
        speaker: int,
        speed: int,
        segment_index: int,
        rng: np.random.Generator,
        equaliser_factor: float = 1,
    ) -> _Crop:
        """Return a random crop, whose length gives the speed factor of index `speed`."""
        config, rirs = self.config, self.noise_and_reverb.impulse_responses
        relative_speed = (speed + 0.5 + rng.uniform(-0.3, 0.3)) / config.speeds * 2 - 1
        speed_factor = math.exp(relative_speed * config.speed_range)
        min_length = round(self.shape.sample_count * OVERSAMPLING_FACTOR * speed_factor)
        length = fft.next_fast_len(min_length, real=True)
        entry, segment = self.speaker_segments[speaker][segment_index]
        excess = segment.stop - segment.start - length
        start = int(rng.integers(min(excess, 0), max(excess, 0) + 1))
        return _Crop(
            _load_crop(entry, segment, start, length),
            int(rng.integers(EQUALISER_COUNT)),
            rng.uniform(0, equaliser_factor * config.colour_db),
            [rirs.sample_waveform(rng)] if rirs else [],
        )


class ListedTrialDataset(Dataset[Batch]):
    """Random crops of the listed trials that a `BatchPlan` indexes.

    Args:
        trials: the training trials.
        entries: the cached waveform of each of their files.
        speaker_classes: the class index of each speaker.
        shape: the dimensions of a batch.
    """

    def __init__(
        self,
        trials: Sequence[TrialFiles],
        entries: Mapping[Utterance, CacheEntry],
        speaker_classes: Mapping[str, int],
        shape: BatchShape,
    ) -> None:
        self.trials, self.entries = trials, entries
        self.speaker_classes, self.shape = speaker_classes, shape

    def __getitem__(self, plan: BatchPlan) -> Batch:
        rng, shape, classes = np.random.default_rng(plan.seed), self.shape, self.speaker_classes
        trials = [self.trials[index] for index in plan.indices]
        pairs = [self._sample_aligned_crops(rng, t.mixture, t.reference) for t in trials]
        mixture, target = _to_tensor(pairs).unbind(1)
        # A batch may have one row more than `shape.row_count`.
        enrolled = trials[: math.ceil(len(trials) * shape.enrolment_count / shape.row_count)]
        enrolments = [self._sample_aligned_crops(rng, t.enrolment)[0] for t in enrolled]
        labels = Labels(
            is_present=_to_tensor([t.reference is not None for t in trials]),
            has_sources=_to_tensor([t.condition != "2T-AT" for t in trials]),
            enrolment_class=_to_tensor([classes[str(t.enrolment.speaker)] for t in enrolled]),
            first_source_class=_to_tensor(
                [classes.get(str(t.mixture.speaker), -1) for t in trials]
            ),
        )
        sources = torch.stack([target, mixture - target], 1)
        return Batch(mixture.contiguous(), sources, _to_tensor(enrolments), labels)

    def _sample_aligned_crops(
        self, rng: np.random.Generator, first: Utterance, *others: Utterance | None
    ) -> Samples:
        """Return (utterances, samples) from one random offset in `first`. None gives zeros."""
        length = self.shape.sample_count
        start = int(rng.integers(max(self.entries[first].length - length, 0) + 1))
        crops = np.zeros((1 + len(others), length), np.float32)
        for index, utterance in enumerate((first, *others)):
            if utterance:
                entry = self.entries[utterance]
                crops[index] = _load_crop(entry, slice(0, entry.length), start, length)
        return crops
