"""Kaldi's log-mel filter banks, the input of a speaker embedding model."""

import torch
from torch import Tensor, nn

from speechlab.audio import fft

SAMPLE_RATE = 16000
MEL_COUNT = 80
HOP_LENGTH = 160
WINDOW_LENGTH = 400

_N_FFT = 512
_MIN_FREQUENCY_HZ = 20
_PRE_EMPHASIS = 0.97
_POVEY_EXPONENT = 0.85


class KaldiFbank(nn.Module):
    """`torchaudio.compliance.kaldi.fbank` without dither, in a batched and exportable form."""

    window: Tensor
    filters: Tensor

    def __init__(self) -> None:
        from torchaudio.compliance.kaldi import get_mel_banks

        super().__init__()
        window = torch.hann_window(WINDOW_LENGTH, periodic=False) ** _POVEY_EXPONENT
        filters, _ = get_mel_banks(MEL_COUNT, _N_FFT, SAMPLE_RATE, _MIN_FREQUENCY_HZ, 0, 0, 0, 1)
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", filters.T.contiguous(), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """Return (..., frames, MEL_COUNT) for (..., samples), less the mean over the frames."""
        frames = samples.unfold(-1, WINDOW_LENGTH, HOP_LENGTH)
        frames = frames - frames.mean(-1, keepdim=True)
        previous = torch.cat([frames[..., :1], frames[..., :-1]], -1)
        frames = (frames - _PRE_EMPHASIS * previous) * self.window
        spectra = fft.rfft(nn.functional.pad(frames, (0, _N_FFT - WINDOW_LENGTH)))
        mel = fft.compute_power(spectra)[..., :-1] @ self.filters  # Kaldi omits the Nyquist bin
        log_mel = mel.clamp(min=torch.finfo(torch.float32).eps).log()
        return log_mel - log_mel.mean(-2, keepdim=True)
