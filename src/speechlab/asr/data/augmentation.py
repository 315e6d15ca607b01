"""On-the-fly augmentation of cached features.

The data loader samples a plan of indices and weights, and the training device applies it.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from speechlab.asr.predictor import Recogniser
from speechlab.audio.augmentation import spectrogram
from speechlab.audio.augmentation.waveform import AudioBank, add_noise, add_reverb
from speechlab.audio.features import build_dct_matrix, compute_mel_edges_hz
from speechlab.corpora.record import Utterance
from speechlab.errors import require
from speechlab.training.cache import CacheEntry
from speechlab.training.config import UnitInterval

MaxDeviation = Annotated[float, Field(ge=0, le=0.5)]

_SILENCE_FRAME_COUNT = 10  # the lowest-energy frames, from which leading silence is sampled
_WARP_FACTOR_COUNT = 41
_EQUALISER_TERM_COUNT = 4
_CROSSTALK_PROBABILITY = 0.5
_TELEPHONE_HZ = 3400
# CPU kernels are compiled for each new shape, so batch lengths are rounded to a multiple of this.
_FRAME_MULTIPLE = 32
_LOG_MEL_KEYS = ("warp", "colour", "lead_s", "band_masks", "narrowband_share")


@dataclass(frozen=True)
class AugmentationSettings:
    """The `data.augment` keys of conf/task/asr_wavenet.yaml. The defaults disable augmentation."""

    tempo: MaxDeviation = 0
    warp: MaxDeviation = 0
    colour: NonNegativeFloat = 0
    crosstalk: UnitInterval = 0
    lead_s: NonNegativeFloat = 0
    band_masks: NonNegativeInt = 0
    band_mask_width: NonNegativeInt = 0
    time_mask_share: UnitInterval = 0
    time_mask_frames: NonNegativeInt = 0
    narrowband_share: UnitInterval = 0
    noise_dir: str | None = None
    noise_share: UnitInterval = 0
    snr_db: tuple[float, float] = (5, 25)
    rir_dir: str | None = None
    rir_share: UnitInterval = 0
    nonspeech_share: UnitInterval = 0
    copies_s: NonNegativeFloat = 0

    def reject_log_mel_keys(self) -> None:
        """Raise `SpeechlabError` if an augmentation that needs a spectrogram is enabled."""
        for key in _LOG_MEL_KEYS:
            value = getattr(self, key)
            require(not value, f"data.augment.{key}={value} requires frontend=log_mel.")


class SpectralPlan(NamedTuple):
    """The part of a plan that acts along the frequency axis of log-mels."""

    equaliser_gains: Tensor  # (utterances, n_mels)
    band_masks: Tensor  # (utterances, n_mels)
    warp_indices: np.ndarray  # (utterances,)
    band_limits: list[tuple[int, int, float]]  # utterance index, passband count, stopband depth


class AugmentationPlan(NamedTuple):
    """The sampled augmentation of a packed batch. `frames` counts frames after time stretching."""

    indices: Tensor  # (4, frames): left and right input frame, utterance, crosstalk frame
    weights: Tensor  # (3, frames, 1): right input frame's weight, crosstalk weight, time mask
    spectral: SpectralPlan | None  # None for the features of a pretrained encoder


class Augmenter:
    """Samples and applies the augmentation of training batches.

    Args:
        settings: the `data.augment` keys.
        recogniser: the model whose features are augmented.
        noises: the noise recordings of `settings.noise_dir`, if any.
        impulse_responses: the room impulse responses of `settings.rir_dir`, if any.
        waveforms: each training utterance's cached audio; needed only for noise and reverberation.
        copies: the cached features of each utterance's perturbed copies, if it has any.
    """

    def __init__(
        self,
        settings: AugmentationSettings,
        recogniser: Recogniser,
        noises: AudioBank | None,
        impulse_responses: AudioBank | None,
        waveforms: Mapping[Utterance, CacheEntry],
        copies: Mapping[Utterance, Sequence[CacheEntry]] | None = None,
    ) -> None:
        self.settings, self.waveforms, self.copies = settings, waveforms, copies or {}
        self.noises, self.impulse_responses = noises, impulse_responses
        self.is_spectral, self.subsampling = not recogniser.frontend, recogniser.subsampling
        # A copy, because the model itself may move to a GPU.
        self.front_end = copy.deepcopy(recogniser).cpu().eval() if waveforms else None
        self.frames_per_s = recogniser.frames_per_s
        self.smoothing = recogniser.log_mel.smoothing.cpu()
        # `time_mask_frames` counts frames of 10 ms, at any frame rate.
        self.max_mask_frames = math.ceil(settings.time_mask_frames * round(self.frames_per_s) / 100)
        sample_rate, n_mels = recogniser.sample_rate, recogniser.log_mel.n_mels
        factors = np.linspace(1 - settings.warp, 1 + settings.warp, _WARP_FACTOR_COUNT)
        warps = [spectrogram.build_warp_matrix(factor, sample_rate, n_mels) for factor in factors]
        self.warp_matrices = torch.from_numpy(np.stack(warps))
        dct_matrix = build_dct_matrix(n_mels, _EQUALISER_TERM_COUNT).numpy()
        self.equaliser_basis = dct_matrix * np.float32((n_mels / 2) ** 0.5)
        centres_hz = compute_mel_edges_hz(sample_rate, n_mels)[1:-1]
        self.min_passband_count = min(int((centres_hz < _TELEPHONE_HZ).sum()), n_mels - 1)

    def load_features(
        self, utterance: Utterance, cached: CacheEntry, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the features of `cached` or of a copy, or recompute them with reverb and noise."""
        responses = self.impulse_responses if rng.random() < self.settings.rir_share else None
        noises = self.noises if rng.random() < self.settings.noise_share else None
        if not (self.front_end and (responses or noises)):
            if copies := self.copies.get(utterance):
                cached = [cached, *copies][rng.integers(len(copies) + 1)]
            return cached.load()
        samples = self.waveforms[utterance].load().astype(np.float32)
        if responses:
            samples = add_reverb(samples, responses.sample_waveform(rng))
        if noises:
            samples = add_noise(
                samples, noises.sample_waveform(rng), rng.uniform(*self.settings.snr_db), rng
            )
        return self.front_end.compute_features(samples).numpy()

    def sample_plan(
        self, features: list[np.ndarray], min_lengths: Sequence[int], rng: np.random.Generator
    ) -> tuple[list[np.ndarray], list[int], AugmentationPlan]:
        """Return `features` with leading silence, their lengths after the plan, and the plan.

        Args:
            features: each utterance's (frames, size).
            min_lengths: the network output frames that each utterance's CTC target requires.
            rng: the batch's random generator.
        """
        settings, n_mels = self.settings, len(self.equaliser_basis)
        if settings.lead_s:
            features = [self._prepend_silence(frames, rng) for frames in features]
        input_lengths = np.array([len(frames) for frames in features])
        lengths = self._sample_lengths(input_lengths, min_lengths, rng)
        warp_indices, equaliser_gains = self._sample_spectral_distortions(len(features), rng)
        ends, input_starts = np.cumsum(lengths), np.cumsum(input_lengths) - input_lengths
        indices, weights = np.empty((4, ends[-1]), np.int64), np.zeros((3, ends[-1]), np.float32)
        band_masks, band_limits = [], []
        for index, length in enumerate(lengths):
            span = slice(ends[index] - length, ends[index])
            left, right, weights[0, span] = spectrogram.compute_stretch_indices(
                input_lengths[index], length
            )
            indices[0, span] = input_starts[index] + left
            indices[1, span] = input_starts[index] + right
            indices[2, span] = index
            # Crosstalk is the previous utterance reversed, which is speech-like but has no words.
            indices[3, span] = ends[index - 1] - 1 - np.arange(length) % lengths[index - 1]
            if rng.random() < _CROSSTALK_PROBABILITY:
                weights[1, span] = rng.uniform(0, settings.crosstalk)
            if rng.random() < settings.narrowband_share:
                passband_count = int(rng.integers(self.min_passband_count, n_mels))
                band_limits.append((index, passband_count, rng.random()))
            band_masks.append(
                spectrogram.sample_specaugment_mask(
                    n_mels, settings.band_masks, settings.band_mask_width, rng
                )
            )
            weights[2, span] = 1
            if max_width := self.max_mask_frames:
                count = length * settings.time_mask_share / (max_width / 2)
                weights[2, span] = spectrogram.sample_specaugment_mask(
                    length, count, max_width, rng
                )
        spectral = SpectralPlan(
            torch.from_numpy(equaliser_gains),
            torch.from_numpy(np.stack(band_masks)),
            warp_indices,
            band_limits,
        )
        plan = AugmentationPlan(
            torch.from_numpy(indices),
            torch.from_numpy(weights[..., None]),
            spectral if self.is_spectral else None,
        )
        return features, lengths, plan

    def apply_plan(self, features: Tensor, lengths: list[int], plan: AugmentationPlan) -> Tensor:
        """Return packed (sum(lengths), size) features, with no host-device synchronisation."""
        left, right, utterance_indices, crosstalk_indices = plan.indices
        right_weights, crosstalk_weights, time_mask = plan.weights
        frames = features.index_select(0, left)
        frames.lerp_(features.index_select(0, right), right_weights)
        if spectral := plan.spectral:
            warp_matrices, smoothing = _cache_on_device(
                self.warp_matrices, self.smoothing, features.device
            )
            parts = zip(frames.split(lengths), spectral.warp_indices.tolist(), strict=True)
            frames = torch.cat([part @ warp_matrices[index] for part, index in parts])
            frames += spectral.equaliser_gains.index_select(0, utterance_indices)
        if self.settings.crosstalk:
            frames.lerp_(frames.index_select(0, crosstalk_indices), crosstalk_weights)
        if spectral:
            for index, passband_count, depth in spectral.band_limits:
                utterance_frames = frames.split(lengths)[index]
                spectrogram.simulate_narrowband(utterance_frames, passband_count, depth, smoothing)
            frames.mul_(spectral.band_masks.index_select(0, utterance_indices))
        return frames.mul_(time_mask)

    def _sample_lengths(
        self, input_lengths: np.ndarray, min_lengths: Sequence[int], rng: np.random.Generator
    ) -> list[int]:
        """Return the frame counts after tempo perturbation, as multiples of the subsampling."""
        tempos = 1 + self.settings.tempo * rng.uniform(-1, 1, len(input_lengths))
        lengths = input_lengths / tempos / self.subsampling
        if self.settings.tempo and lengths.sum() > 8 * _FRAME_MULTIPLE:
            lengths *= round(lengths.sum() / _FRAME_MULTIPLE) * _FRAME_MULTIPLE / lengths.sum()
        lengths = np.diff(lengths.cumsum().round(), prepend=0).astype(int)
        return (np.maximum(lengths, np.maximum(min_lengths, 2)) * self.subsampling).tolist()

    def _sample_spectral_distortions(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (count,) frequency warp indices and (count, n_mels) equaliser gains."""
        warp_indices = np.empty(count, np.int64)
        coefficients = np.empty((count, 1, _EQUALISER_TERM_COUNT), np.float32)
        for index in range(count):
            warp_indices[index] = rng.integers(_WARP_FACTOR_COUNT)
            coefficients[index] = rng.normal(0, self.settings.colour, _EQUALISER_TERM_COUNT)
        return warp_indices, (coefficients * self.equaliser_basis).sum(2)

    def _prepend_silence(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Prepend up to `lead_s` of silence, so that CTC does not learn to emit at frame 0.

        A network that does so deletes the first unit of speech that follows a pause.
        """
        frame_count = round(rng.uniform(-1, 1) * self.settings.lead_s * self.frames_per_s)
        if frame_count <= 0:
            return features
        energies = features[:, ::8].astype(np.float32).sum(1)
        silent_frames = energies.argsort(kind="stable")[:_SILENCE_FRAME_COUNT]
        return np.concatenate([features[rng.choice(silent_frames, frame_count)], features])


@lru_cache(maxsize=1)
def _cache_on_device(
    warp_matrices: Tensor, smoothing: Tensor, device: torch.device
) -> tuple[Tensor, Tensor]:
    return warp_matrices.to(device), smoothing.to(device)
