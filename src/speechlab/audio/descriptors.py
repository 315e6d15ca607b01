"""Frame-level spectral descriptors, as librosa defines them. Spectra are (..., frames, bins)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_ROLLOFF_RATIO = 0.85
_PITCH_RANGE_HZ = (150, 4000)
_PITCH_PEAK_RATIO = 0.1
_ZERO_CROSSING_THRESHOLD = 1e-10


def compute_slaney_edges_hz(sample_rate: int, n_mels: int) -> np.ndarray:
    """Return the (n_mels + 2,) band edges from 0 Hz to Nyquist on Slaney's mel scale.

    The scale has 15 linear steps up to 1 kHz, then 27 logarithmic steps per factor of 6.4.
    """
    log_step, nyquist_hz = math.log(6.4) / 27, sample_rate / 2
    mels = np.linspace(0, 15 + math.log(nyquist_hz / 1000) / log_step, n_mels + 2)
    return np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))


def compute_deltas(values: Tensor, width: int, order: int) -> Tensor:
    """Return the Savitzky-Golay time derivative of `values`, in the same shape.

    Args:
        values: (..., frames, dims). Edge frames repeat the nearest complete window's result.
        width: the number of frames to which the polynomial is fitted.
        order: the degree of the polynomial and of the derivative.
    """
    if (padding := width - values.shape[-2]) > 0:
        values = torch.cat([values, *(values[..., -1:, :] for _ in range(padding))], -2)
    offsets = np.arange(width) - width // 2
    coefficients = np.linalg.pinv(np.vander(offsets, order + 1))[0] * math.factorial(order)
    window_count = values.shape[-2] - width + 1
    deltas = values[..., :window_count, :] * coefficients[0]
    for shift in range(1, width):
        deltas.add_(values[..., shift : shift + window_count, :], alpha=coefficients[shift])
    indices = torch.arange(values.shape[-2] - max(padding, 0), device=values.device) - width // 2
    return deltas.index_select(-2, indices.clamp(0, window_count - 1))


def build_chroma_filters(sample_rate: int, n_fft: int) -> Tensor:
    """Return the (n_fft // 2 + 1, 12) chroma filter bank, tuned to A at 440 Hz."""
    import librosa.filters  # takes seconds to import, and only chroma needs it

    return torch.from_numpy(librosa.filters.chroma(sr=sample_rate, n_fft=n_fft).T.copy())


def compute_chroma(power: Tensor, filters: Tensor) -> Tensor:
    """Return the (..., frames, 12) chromagram, with each frame's maximum normalised to 1."""
    return F.normalize(power @ filters, p=math.inf, dim=-1, eps=1e-30)


def compute_zero_crossing_rate(samples: Tensor, width: int, hop: int) -> Tensor:
    """Return the (..., frames) zero crossings per sample in centred frames of (..., samples)."""
    is_negative = samples < -_ZERO_CROSSING_THRESHOLD
    crossings = F.pad(is_negative.diff().float(), (width // 2, width // 2))
    return crossings.unfold(-1, width - 1, hop).sum(-1) / width


def compute_peak_pitch_hz(magnitude: Tensor, bin_hz: float) -> Tensor:
    """Return the (..., frames) frequency of `librosa.piptrack`'s highest peak, or 0 if none.

    This peak is seldom the fundamental. `bin_hz` is the spacing of the frequency bins.
    """
    lower, middle, upper = magnitude[..., :-2], magnitude[..., 1:-1], magnitude[..., 2:]
    bins = torch.arange(1, magnitude.shape[-1] - 1, device=magnitude.device)
    is_peak = (middle > lower) & (middle >= upper)
    is_peak &= middle > _PITCH_PEAK_RATIO * magnitude.amax(-1, keepdim=True)
    is_peak &= (bins * bin_hz >= _PITCH_RANGE_HZ[0]) & (bins * bin_hz < _PITCH_RANGE_HZ[1])
    slope = (upper - lower) / 2
    shift = slope / (2 * middle - lower - upper)  # parabolic interpolation, in bins
    peak_index = (middle + slope * shift / 2).where(is_peak, 0).argmax(-1, keepdim=True)
    return ((bins + shift) * bin_hz).where(is_peak, 0).gather(-1, peak_index)[..., 0]


def compute_rolloff_hz(magnitude: Tensor, bin_hz: float) -> Tensor:
    """Return the (..., frames) frequency below which 85% of the summed magnitude lies."""
    cumulative = magnitude.cumsum(-1)
    return (cumulative < _ROLLOFF_RATIO * cumulative[..., -1:]).sum(-1) * bin_hz
