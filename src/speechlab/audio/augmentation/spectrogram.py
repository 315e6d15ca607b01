"""Augmentation of (frames, bands) log-mels, which is much cheaper than recomputing features."""

import numpy as np
from torch import Tensor

from speechlab.audio.features import compute_mel_edges_hz


def compute_stretch_indices(
    length: int, new_length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the linear interpolation that time-stretches `length` frames to `new_length`.

    Returns:
        Three (new_length,) arrays: the lower and upper source indices, and the upper's weight.
    """
    positions = np.linspace(0, length - 1, new_length, dtype=np.float32)
    lower_indices = positions.astype(np.int64)
    upper_indices = np.minimum(lower_indices + 1, length - 1)
    return lower_indices, upper_indices, (positions - lower_indices).astype(np.float32)


def build_warp_matrix(factor: float, sample_rate: int, n_mels: int) -> np.ndarray:
    """Return an (n_mels, n_mels) matrix; `features @ matrix` scales frequencies by `factor`."""
    centres_hz = compute_mel_edges_hz(sample_rate, n_mels)[1:-1]
    bands = np.arange(n_mels)
    source_bands = np.interp(centres_hz / factor, centres_hz, bands)
    return np.maximum(0, 1 - np.abs(bands[:, None] - source_bands)).astype(np.float32)


def sample_specaugment_mask(
    length: int, mean_count: float, max_width: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a (length,) SpecAugment mask (Park et al., 2019) of ones with runs of zeros.

    There are `mean_count` runs on average, each of at most `max_width` and `length // 2`.
    """
    mask = np.ones(length, np.float32)
    for width_draw, start_draw in rng.random((int(mean_count + rng.random()), 2)).tolist():
        width = min(int(width_draw * (max_width + 1)), length // 2)
        start = int(start_draw * (length - width + 1))
        mask[start : start + width] = 0
    return mask


def simulate_narrowband(
    features: Tensor, passband_count: int, attenuation: float, smoothing: Tensor
) -> None:
    """Simulate a lower sample rate in place: flatten the upper bands, then renormalise.

    Args:
        features: (frames, bands) log-mels.
        passband_count: the number of low bands that are kept.
        attenuation: how far the other bands are set below their minimum, in feature units.
        smoothing: the (bands, bands) projection `LogMel.smoothing`.
    """
    levels = features.mean(1)
    is_loud = (levels >= levels.sort().values[len(levels) // 2]).to(features.dtype)
    features[:, passband_count:] = features[:, passband_count:].amin() - attenuation
    features -= is_loud @ features / is_loud.sum() @ smoothing
