"""Log-mel features, in torch."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio import fft

_MIN_FREQUENCY_HZ = 20
_SILENCE_PEAK_TO_PEAK = 1e-4  # of full scale; 16-bit quantisation noise stays below it
_DYNAMIC_RANGE_DB = 60
_RUNNING_RANGE_DB, _TIME_CONSTANT_S = 54, 4
_SPEECH_RANGE_DB = 30
_CHANNEL_COEFFICIENT_COUNT = 3  # level, tilt and curvature
_DB_PER_UNIT = 13  # gives the features a standard deviation of about 1


def is_digital_silence(samples: Tensor) -> Tensor:
    """Return whether non-empty (samples,) are constant, up to 16-bit quantisation noise."""
    return samples.amax(0) - samples.amin(0) < _SILENCE_PEAK_TO_PEAK


def compute_mel_edges_hz(sample_rate: int, n_mels: int) -> np.ndarray:
    """Return the (n_mels + 2,) band edges from 20 Hz to Nyquist on HTK's mel scale.

    All but the first and the last are band centres.
    """
    return np.geomspace(700 + _MIN_FREQUENCY_HZ, 700 + sample_rate / 2, n_mels + 2) - 700


def build_triangular_filters(edges_hz: np.ndarray, sample_rate: int, n_fft: int) -> Tensor:
    """Return (n_fft // 2 + 1, bands) unit-height filters; band n spans `edges_hz[n : n + 3]`.

    Unlike torchaudio's filter bank, it accepts arbitrary edges, such as frequency-warped ones.
    """
    bins_hz = np.fft.rfftfreq(n_fft, 1 / sample_rate)
    bands = range(len(edges_hz) - 2)
    filters = [np.interp(bins_hz, edges_hz[band : band + 3], [0, 1, 0]) for band in bands]
    return torch.tensor(np.stack(filters, axis=1), dtype=torch.float32)


def build_mel_filters(sample_rate: int, n_fft: int, n_mels: int) -> Tensor:
    """Return the (n_fft // 2 + 1, n_mels) HTK mel filter bank from 20 Hz, with unit heights."""
    if sample_rate % 2:  # torchaudio rounds the Nyquist frequency down, which shifts every bin
        edges_hz = compute_mel_edges_hz(sample_rate, n_mels)
        return build_triangular_filters(edges_hz, sample_rate, n_fft)
    from torchaudio.functional import melscale_fbanks

    # It warns of a band that is narrower than a bin. Such a band is a constant feature.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return melscale_fbanks(
            n_fft // 2 + 1, _MIN_FREQUENCY_HZ, sample_rate / 2, n_mels, sample_rate
        )


def build_dct_matrix(n_mels: int, n_mfcc: int) -> Tensor:
    """Return the (n_mels, n_mfcc) orthonormal DCT-II matrix that maps log-mels to MFCCs."""
    from torchaudio.functional import create_dct

    return create_dct(n_mfcc, n_mels, norm="ortho").contiguous()


class LogMel(nn.Module):
    """Log-mel features, normalised per utterance for gain and channel response.

    Args:
        sample_rate: the input's sample rate in Hz.
        n_mels: the number of mel bands.
        window_ms: the length of the Hann window. The FFT size is the next power of two.
        hop_ms: the frame shift.
    """

    window: Tensor
    filters: Tensor
    smoothing: Tensor

    def __init__(
        self, sample_rate: int, n_mels: int = 80, window_ms: float = 25, hop_ms: float = 10
    ) -> None:
        super().__init__()
        self.sample_rate, self.n_mels = sample_rate, n_mels
        self.window_ms, self.hop_ms = window_ms, hop_ms
        self.hop = round(sample_rate * hop_ms / 1000)
        window_length = round(sample_rate * window_ms / 1000)
        self.n_fft = 1 << (window_length - 1).bit_length()
        padding = self.n_fft - window_length
        window = F.pad(torch.hann_window(window_length), (padding // 2, padding - padding // 2))
        self.register_buffer("window", window, persistent=False)
        filters = build_mel_filters(sample_rate, self.n_fft, n_mels)
        self.register_buffer("filters", filters, persistent=False)
        basis = build_dct_matrix(n_mels, _CHANNEL_COEFFICIENT_COUNT)
        self.register_buffer("smoothing", basis @ basis.T, persistent=False)

    def compute_mel_power(self, samples: Tensor) -> Tensor:
        """Return the unnormalised (frames, n_mels) mel power spectrogram of (samples,)."""
        return self._compute_frame_power(fft.frame_signal(samples, self.n_fft, self.hop))

    def _compute_frame_power(self, frames: Tensor) -> Tensor:
        return fft.compute_power(fft.rfft(frames * self.window)) @ self.filters

    def forward(self, samples: Tensor) -> Tensor:
        """Return the (frames, n_mels) features of (samples,). Only digital silence gives zeros."""
        if samples.shape[0] == 0:
            return samples.new_zeros(1, self.n_mels)
        is_non_silent = ~is_digital_silence(samples)
        power = self.compute_mel_power(samples - samples.mean())
        level_db = (
            10 * (power + power.max().clamp(min=1e-20) * 10 ** (-_DYNAMIC_RANGE_DB / 10)).log10()
        )
        # Average over speech frames only, so that pauses and padding do not affect the mean.
        energy = power.sum(1)
        is_speech = energy >= energy.max() * 10 ** (-_SPEECH_RANGE_DB / 10)
        # Subtract only its smooth envelope: a short utterance's mean holds phonetic content.
        mean_db = (level_db * is_speech[:, None]).sum(0) / is_speech.sum()
        return (level_db - mean_db @ self.smoothing) / _DB_PER_UNIT * is_non_silent


@dataclass
class RunningState:
    """The state that `RunningLogMel` carries from one chunk of a stream to the next."""

    samples: Tensor | None = None  # the buffered samples that later frames overlap
    filter_states: tuple[Any, Any] = (0.0, 0.0)  # of the running peak power and mean level


class RunningLogMel(LogMel):
    """Causal log-mel features for streaming, normalised by exponential running means."""

    def forward(self, samples: Tensor) -> Tensor:
        """Return the (frames, n_mels) features of (samples,), processed as a single chunk."""
        return self.process_chunk(samples, RunningState(), is_last=True)

    def process_chunk(self, samples: Tensor, state: RunningState, is_last: bool) -> Tensor:
        """Return the (frames, n_mels) features of the frames that a chunk completes.

        Args:
            samples: (samples,), the next chunk of the stream.
            state: the stream's state, which is updated in place.
            is_last: whether to pad the end of the stream and flush the remaining frames.
        """
        half_window, device = self.n_fft // 2, self.window.device
        buffered = (
            torch.zeros(half_window, device=device) if state.samples is None else state.samples
        )
        samples = F.pad(
            torch.cat([buffered, samples.to(device)]), (0, half_window if is_last else 0)
        )
        frame_count = max((len(samples) - self.n_fft) // self.hop + 1, 0)
        state.samples = samples[frame_count * self.hop :]
        if not frame_count:
            return samples.new_zeros(0, self.n_mels)
        frames = samples.unfold(0, self.n_fft, self.hop)
        frames = frames - frames.mean(1, keepdim=True)
        power = self._compute_frame_power(frames).double().cpu().numpy()
        # Weight frames by amplitude, so that speech dominates the means from its onset.
        weights = np.sqrt(power.sum(1, keepdims=True))
        mean_peak_power, peak_state = self._compute_running_mean(
            power.max(1, keepdims=True), weights, state.filter_states[0]
        )
        level_db = 10 * np.log10(power + mean_peak_power * 10 ** (-_RUNNING_RANGE_DB / 10) + 1e-20)
        mean_db, level_state = self._compute_running_mean(level_db, weights, state.filter_states[1])
        state.filter_states = peak_state, level_state
        level = torch.from_numpy(level_db).to(self.smoothing)
        mean = torch.from_numpy(mean_db).to(self.smoothing)
        is_non_silent = torch.from_numpy(mean_peak_power > _SILENCE_PEAK_TO_PEAK**2).to(device)
        return (level - mean @ self.smoothing) / _DB_PER_UNIT * is_non_silent

    def _compute_running_mean(
        self, values: np.ndarray, weights: np.ndarray, state: Any
    ) -> tuple[np.ndarray, Any]:
        """Return the weighted exponential mean of (frames, dims), and the new filter state."""
        from scipy.signal import lfilter  # takes 0.3 s to import; only streaming models need it

        stacked = np.hstack([values * weights, weights])
        decay = math.exp(-self.hop_ms / 1000 / _TIME_CONSTANT_S)
        sums, state = lfilter([1], [1, -decay], stacked, 0, state + np.zeros((1, stacked.shape[1])))
        return sums[:, :-1] / (sums[:, -1:] + 1e-30), state
