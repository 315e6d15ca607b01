"""Extraction of a recording's acoustic features."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from speechlab.audio.io import Samples
from speechlab.audio.mel_cepstrum import FESTVOX_ORDER, MelCepstrum
from speechlab.tts.data.preprocessing import PreprocessedAudio, preprocess_waveform
from speechlab.tts.models.acoustic_features import (
    BANDS,
    CEPSTRUM,
    PITCH,
    PITCH_REFERENCE_HZ,
    VOICING,
    build_band_filters,
    count_features,
)

_PERIODICITY_WINDOW_S = 0.016


class FeatureExtractor:
    """Vocoder analysis of waveforms at `sample_rate`, with a mel-cepstrum of `order`."""

    def __init__(self, sample_rate: int, order: int = FESTVOX_ORDER) -> None:
        self.sample_rate, self.feature_count = sample_rate, count_features(order)
        self.cepstrum = MelCepstrum(sample_rate, order)
        self.window = torch.hann_window(2 * round(_PERIODICITY_WINDOW_S * sample_rate / 2))
        self.bands = torch.from_numpy(build_band_filters(sample_rate, len(self.window))).T

    def __call__(self, samples: Samples) -> np.ndarray:
        """Return the (frames, features) of the preprocessed waveform."""
        return self._extract_features(preprocess_waveform(samples, self.sample_rate))

    def extract_with_waveform(self, samples: Samples) -> np.ndarray:
        """Return (frames, features + hop): each frame's features, then its preprocessed samples."""
        preprocessed = preprocess_waveform(samples, self.sample_rate)
        frames = preprocessed.samples.reshape(-1, self.cepstrum.hop)
        return np.hstack([self._extract_features(preprocessed), frames])

    def _extract_features(self, preprocessed: PreprocessedAudio) -> np.ndarray:
        waveform, f0_hz = torch.from_numpy(preprocessed.samples), preprocessed.f0_hz
        voiced = np.flatnonzero(f0_hz)
        features = np.zeros((len(f0_hz), self.feature_count), np.float32)
        features[:, CEPSTRUM] = self.cepstrum(waveform).numpy()
        features[voiced, BANDS] = self._compute_periodicity(waveform, voiced, f0_hz[voiced]).numpy()
        features[voiced, VOICING] = 1
        octaves = np.log2(f0_hz[voiced] / PITCH_REFERENCE_HZ)
        features[:, PITCH] = np.interp(np.arange(len(features)), voiced, octaves)
        return features

    def _compute_periodicity(
        self, waveform: Tensor, frame_indices: np.ndarray, f0_hz: np.ndarray
    ) -> Tensor:
        """Return each band's coherence between windows half a period before and after a frame."""
        width, margin = len(self.window), self.sample_rate // 10
        windows = F.pad(waveform, (margin, margin)).unfold(0, width, 1)
        period = torch.from_numpy(self.sample_rate / f0_hz).round().long()
        centres = torch.from_numpy(frame_indices) * self.cepstrum.hop + margin
        starts = centres - (width + period) // 2
        before = torch.fft.rfft(windows[starts] * self.window)
        after = torch.fft.rfft(windows[starts + period] * self.window)
        cross_spectrum = before * after.conj()
        powers = [(spectrum * spectrum.conj()).real @ self.bands for spectrum in (before, after)]
        magnitude = torch.hypot(cross_spectrum.real @ self.bands, cross_spectrum.imag @ self.bands)
        return magnitude / (powers[0] * powers[1]).sqrt().clamp(min=1e-12)
