"""A mixed-excitation source-filter vocoder. It has no weights or loops, so it exports to ONNX."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio import fft
from speechlab.audio.mel_cepstrum import (
    FULL_SCALE,
    compute_hop_length,
    compute_warped_angles,
)
from speechlab.tts.models.acoustic_features import (
    BANDS,
    CEPSTRUM,
    PITCH,
    PITCH_REFERENCE_HZ,
    VOICING,
    build_band_filters,
)

_FFT_HOPS = 8  # the FFT size in hops, which covers a frame and its filter's impulse response
_LEAD_HOPS = 1  # of these, the padding before the frame, for the zero-phase band filters
_REFERENCE_LEVEL_DB = -20  # that of loud vowels, after preprocessing
_COMPRESSED_RANGE_DB = 40  # below it is silence, whose gain rises no further
_DB_PER_NEPER = 20 / math.log(10)
_MAX_CORRECTED_PERIODICITY = 0.997  # leaves some noise in every band, for a correction to scale
_NOISE_PERIODICITY, _VOWEL_PERIODICITY = 0.45, 0.85  # measured on pure noise and a clean vowel


class Vocoder(nn.Module):
    """Synthesises a waveform at `sample_rate` from acoustic features, by overlap-add.

    Attributes:
        correction_size: the number of coefficients in a correction, which is twice `order`.
    """

    to_gain: Tensor
    to_phase: Tensor
    bands: Tensor
    window: Tensor

    def __init__(self, sample_rate: int, order: int) -> None:
        super().__init__()
        self.sample_rate, self.hop = sample_rate, compute_hop_length(sample_rate)
        self.correction_size = 2 * order
        bins_hz = np.fft.rfftfreq(_FFT_HOPS * self.hop, 1 / sample_rate)
        angles = compute_warped_angles(sample_rate, bins_hz, self.correction_size)
        constants = {
            "to_gain": angles.cos().float(),
            "to_phase": -angles.sin().float(),  # minimum phase, as in an MLSA filter
            "bands": torch.from_numpy(build_band_filters(sample_rate, _FFT_HOPS * self.hop)),
            "window": torch.hann_window(2 * self.hop),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, features: Tensor, noise: Tensor, corrections: Tensor | None = None) -> Tensor:
        """Return (frames * hop,) samples. They are differentiable with respect to the filters.

        Args:
            features: (frames, features).
            noise: (frames * hop,) white noise of unit variance.
            corrections: (frames, 2, correction_size) mel-cepstra. The first is added to that of
                `features`, and the second filters the noise alone.
        """
        cepstra, periodic = features[:, CEPSTRUM], self._compute_periodic_fraction(features)
        noise_gain: Tensor | float = 1
        if corrections is not None:
            padding = self.correction_size - cepstra.shape[1]
            cepstra = F.pad(cepstra, (0, padding)) + corrections[:, 0]
            noise_gain = (corrections[:, 1] @ self.to_gain).exp()
            periodic = periodic.clamp(max=_MAX_CORRECTED_PERIODICITY)
        pulses = self._generate_pulse_train(PITCH_REFERENCE_HZ * features[:, PITCH].exp2())
        excitation = _scale_spectra(self._compute_stft(pulses), periodic.sqrt())
        excitation += _scale_spectra(self._compute_stft(noise), (1 - periodic).sqrt() * noise_gain)
        gain = (cepstra @ self.to_gain[: cepstra.shape[1]]).exp() / FULL_SCALE
        phase = cepstra @ self.to_phase[: cepstra.shape[1]]
        response = torch.complex(gain * phase.cos(), gain * phase.sin())
        frames = fft.irfft(torch.view_as_complex(excitation) * response)
        blocks = frames.unflatten(1, (_FFT_HOPS, self.hop)).unbind(1)
        shifted = [F.pad(block, (0, 0, i, _FFT_HOPS - 1 - i)) for i, block in enumerate(blocks)]
        return torch.stack(shifted).sum(0)[_LEAD_HOPS + 1 : _LEAD_HOPS + 2 - _FFT_HOPS].flatten()

    def compute_levels_db(self, cepstra: Tensor) -> Tensor:
        """Return the power of each of (frames, coefficients), relative to that of loud vowels."""
        log_powers = 2 * cepstra @ self.to_gain[: cepstra.shape[1], ::2]
        log_scale = math.log(log_powers.shape[1] * FULL_SCALE**2)
        return (log_powers.logsumexp(1) - log_scale) * _DB_PER_NEPER / 2 - _REFERENCE_LEVEL_DB

    def apply_postfilter(
        self, features: Tensor, means: Tensor, sharpness: float, compression: Tensor
    ) -> Tensor:
        """Return `features` with more formant contrast, and a smaller range of levels.

        Args:
            means: the mean cepstrum, about which the formants are scaled by `sharpness`.
            compression: the fraction by which a level in dB approaches that of loud vowels.
        """
        cepstra = features[:, CEPSTRUM]
        # c0 and c1, the level and tilt, keep a gain of 1: averaging smooths only the formants.
        gains = cepstra.new_tensor([1, 1] + [sharpness] * (cepstra.shape[1] - 2))
        scaled = means + (cepstra - means) * gains
        levels_db = self.compute_levels_db(cepstra)
        target_db = levels_db - compression * levels_db.clamp(min=-_COMPRESSED_RANGE_DB)
        level = scaled[:, 0] + (target_db - self.compute_levels_db(scaled)) / _DB_PER_NEPER
        return torch.cat([level[:, None], scaled[:, 1:], features[:, CEPSTRUM.stop :]], 1)

    def _compute_periodic_fraction(self, features: Tensor) -> Tensor:
        """Return the pulses' fraction of the excitation's power, (frames, bins)."""
        voicing = features[:, VOICING, None]
        # A predicted periodicity is a mean over voiced frames and unvoiced ones, where it is 0.
        periodicity = features[:, BANDS] / voicing.clamp(0.5, 1.0)
        strength = (periodicity - _NOISE_PERIODICITY) / (_VOWEL_PERIODICITY - _NOISE_PERIODICITY)
        # The lowest band of voiced speech is always periodic.
        strength = F.pad(strength.clamp(0, 1)[:, 1:], (1, 0), value=1)
        return ((strength * (4 * voicing - 1.5).clamp(0, 1)) @ self.bands).clamp(0, 1)

    def _generate_pulse_train(self, f0_hz: Tensor) -> Tensor:
        """Return the unit-power sum of all harmonics below Nyquist, at equal amplitudes."""
        f0_hz = F.interpolate(f0_hz[None, None], scale_factor=self.hop, mode="linear")[0, 0]
        cycles = (f0_hz.double() / self.sample_rate).cumsum(0)
        angle = math.pi * (cycles - cycles.round()).float().abs().clamp(min=1e-6)
        harmonics = (self.sample_rate / 2 / f0_hz).floor().clamp(min=1)
        return (((2 * harmonics + 1) * angle).sin() / angle.sin() - 1) / (2 * harmonics).sqrt()

    def _compute_stft(self, samples: Tensor) -> Tensor:
        hops = F.pad(samples, (self.hop, 0)).view(-1, self.hop)
        frames = torch.cat([hops[:-1], hops[1:]], 1) * self.window
        padding = _LEAD_HOPS * self.hop, (_FFT_HOPS - _LEAD_HOPS - 2) * self.hop
        return fft.rfft(F.pad(frames, padding))


def _scale_spectra(spectra: Tensor, gains: Tensor) -> Tensor:
    """Return the (..., 2) real and imaginary parts of complex `spectra` times real `gains`."""
    return torch.view_as_real(spectra) * gains[..., None]
