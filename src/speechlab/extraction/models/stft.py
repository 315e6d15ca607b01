"""A short-time Fourier transform with perfect reconstruction."""

import torch
from torch import Tensor, nn

from speechlab.audio import fft

HOP_S = 0.032  # the window is twice as long, which resolves the harmonics of a low F0
NARROWBAND_BINS = 257  # up to 4 kHz


class STFT(nn.Module):
    """An STFT with a square-root Hann window, 50% overlap and a hop of `HOP_S`."""

    window: Tensor

    def __init__(self, sample_rate: float) -> None:
        super().__init__()
        self.hop = 2 * round(sample_rate * HOP_S / 2)
        self.register_buffer("window", torch.hann_window(2 * self.hop).sqrt(), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """Map (..., samples) to complex (..., frames, bins). Frame n is centred on `n * hop`."""
        frames = fft.frame_signal(samples, 2 * self.hop, self.hop, -samples.shape[-1] % self.hop)
        return fft.rfft(frames * self.window)

    def invert_spectrum(self, spectrum: Tensor, length: int) -> Tensor:
        """Return the waveform (..., length) of complex (..., frames, bins), by overlap-add."""
        first_halves, second_halves = (fft.irfft(spectrum) * self.window).chunk(2, -1)
        return (second_halves[..., :-1, :] + first_halves[..., 1:, :]).flatten(-2)[..., :length]
