"""Mel-cepstral analysis (Fukada et al., 1992), as in SPTK's `mcep`, vectorised over frames."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from speechlab.audio.fft import compute_power, frame_signal

FESTVOX_RATE, FESTVOX_ORDER = 16000, 24
HOP_S = 0.005
FULL_SCALE = 32768  # scales c0 to that of 16-bit integer samples

_WINDOW_S = 0.025
_ALPHA_BY_SAMPLE_RATE = {8000: 0.312, 16000: 0.42, 22050: 0.455, 44100: 0.544, 48000: 0.554}
_POWER_FLOOR = 0.01  # far below 16-bit quantisation noise
_BLOCK_FRAMES = 1024
_INITIAL_STEPS, _NEWTON_STEPS = 5, 12
_TOLERANCE = 0.015


def compute_hop_length(sample_rate: int) -> int:
    """Return the 5 ms frame shift in samples."""
    return round(HOP_S * sample_rate)


def select_order(sample_rate: int) -> int:
    """Return the order that resolves low frequencies at least as finely as Festvox's does."""

    def compute_warping_slope(rate: int) -> float:
        return (1 + _get_alpha(rate)) / (1 - _get_alpha(rate)) / rate

    ratio = compute_warping_slope(FESTVOX_RATE) / compute_warping_slope(sample_rate)
    return round(FESTVOX_ORDER * max(ratio, 1))


def compute_warped_angles(sample_rate: int, bins_hz: np.ndarray, count: int) -> Tensor:
    """Return the (count, bins) multiples of each warped frequency in `bins_hz`, in radians."""
    alpha, omega = _get_alpha(sample_rate), torch.from_numpy(2 * math.pi * bins_hz / sample_rate)
    warped = omega + 2 * torch.atan2(alpha * omega.sin(), 1 - alpha * omega.cos())
    return torch.arange(count)[:, None] * warped


def convert_to_festvox(cepstra: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the (frames, 25) mel-cepstra at 16 kHz whose envelopes best match those of `cepstra`.

    The match is by least squares below 8 kHz. Cepstra of at most 16 kHz are returned unchanged.
    """
    if sample_rate <= FESTVOX_RATE:
        return cepstra
    conversion = _build_festvox_conversion(sample_rate, cepstra.shape[1])
    converted = cepstra.astype(np.float32) @ conversion
    converted[:, 0] += math.log(FESTVOX_RATE / sample_rate) / 2  # a periodogram grows with the rate
    return converted


@cache
def _build_festvox_conversion(sample_rate: int, coefficient_count: int) -> np.ndarray:
    bins_hz = np.fft.rfftfreq(512, 1 / FESTVOX_RATE)
    source = compute_warped_angles(sample_rate, bins_hz, coefficient_count).cos()
    target = compute_warped_angles(FESTVOX_RATE, bins_hz, FESTVOX_ORDER + 1).cos()
    return (source @ torch.linalg.pinv(target)).float().numpy()


def _get_alpha(sample_rate: int) -> float:
    """Return the all-pass constant that approximates the mel scale."""
    rates, alphas = zip(*_ALPHA_BY_SAMPLE_RATE.items(), strict=True)
    return float(np.interp(sample_rate, rates, alphas))


class MelCepstrum:
    """A mel-cepstral analyser. It minimises the mean of exp(R) - R over frequency.

    R is the residual: the log periodogram minus the model's log power spectrum.
    """

    def __init__(self, sample_rate: int, order: int = FESTVOX_ORDER) -> None:
        self.coefficient_count = count = order + 1
        self.hop, width = compute_hop_length(sample_rate), round(_WINDOW_S * sample_rate)
        self.n_fft = 128 * math.ceil(1.5 * width / 128)
        window = torch.hamming_window(width, periodic=False)
        self.window = window * FULL_SCALE / window.norm()
        bins_hz = np.fft.rfftfreq(self.n_fft, 1 / sample_rate)
        cosines = compute_warped_angles(sample_rate, bins_hz, 2 * order + 1).cos()
        weights = torch.full_like(cosines[0], 2 / self.n_fft)
        weights[[0, -1]] /= 2
        basis, means = cosines[:count], cosines * weights
        inverse = torch.linalg.inv(2 * means[:count] @ basis.T)
        self.to_log_power, self.to_means = 2 * basis.float(), means.T.float()
        self.from_log_power = (means[:count].T @ inverse).float()
        self.flat_spectrum_means = means[:count].sum(1).float()

    def __call__(self, samples: Tensor) -> Tensor:
        """Return the (frames, order + 1) cepstra of (samples,); frame n is centred on n * hop."""
        width = len(self.window)
        frames = frame_signal(samples, width, self.hop, tail=width % 2 - 1)
        return torch.cat([self._estimate_cepstra(block) for block in frames.split(_BLOCK_FRAMES)])

    def _estimate_cepstra(self, frames: Tensor) -> Tensor:
        log_power = (
            compute_power(torch.fft.rfft(frames * self.window, self.n_fft)) + _POWER_FLOOR
        ).log()
        cepstra = log_power @ self.from_log_power
        cepstra[:, 0] += 0.4  # the mean of a logarithm lies below the logarithm of the mean
        # Near the optimum all frames have similar Hessians, so the initial steps share one.
        for _ in range(_INITIAL_STEPS):
            residual = self._compute_residual(log_power, cepstra).clamp_(max=12).sub_(1)
            cepstra.addmm_(residual, self.from_log_power, alpha=0.6)
        unconverged, count = torch.arange(len(cepstra)), self.coefficient_count
        for _ in range(_NEWTON_STEPS):
            means = (
                self._compute_residual(log_power[unconverged], cepstra[unconverged]) @ self.to_means
            )
            hankel = means.unfold(1, count, 1)
            mirrored = torch.cat([means[:, 1:count].flip(1), means[:, :count]], 1)
            hessian = hankel + mirrored.unfold(1, count, 1).flip(1)
            step, _ = torch.linalg.solve_ex(hessian, means[:, :count] - self.flat_spectrum_means)
            cepstra[unconverged] += step.nan_to_num_(0, 0, 0)
            unconverged = unconverged[step.square().sum(1) > _TOLERANCE]
            if not len(unconverged):
                break
        return cepstra

    def _compute_residual(self, log_power: Tensor, cepstra: Tensor) -> Tensor:
        return torch.addmm(log_power, cepstra, self.to_log_power, alpha=-1).exp_()
