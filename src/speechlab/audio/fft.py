"""Framing, and real Fourier transforms along the last axis.

During ONNX export the transforms are matrix products, because onnxruntime's DFT is slow, and
inexact at sizes that are not powers of two.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def frame_signal(samples: Tensor, width: int, hop: int, tail: int = 0) -> Tensor:
    """Return the (..., frames, width) frames of (..., samples); frame n is centred on n * hop.

    `tail` is the number of extra zeros that are appended first.
    """
    return F.pad(samples, (width // 2, width // 2 + tail)).unfold(-1, width, hop)


def compute_power(spectra: Tensor) -> Tensor:
    """Return the squared magnitude of complex `spectra`, several times faster than `abs() ** 2`."""
    squares = torch.view_as_real(spectra).square()
    return squares[..., 0] + squares[..., 1]


def rfft(frames: Tensor) -> Tensor:
    """Return the complex (..., size // 2 + 1) spectra of (..., size) frames, exportably."""
    if not torch.compiler.is_exporting():
        return torch.fft.rfft(frames)
    components = frames @ _build_dft_basis(frames.shape[-1]).flatten(1)
    return torch.view_as_complex(components.unflatten(-1, (frames.shape[-1] // 2 + 1, 2)))


def irfft(spectra: Tensor) -> Tensor:
    """Return the (..., 2 * (bins - 1)) frames of complex (..., bins) spectra, exportably."""
    if not torch.compiler.is_exporting():
        return torch.fft.irfft(spectra)
    components = torch.view_as_real(spectra)
    size = 2 * (components.shape[-2] - 1)
    weights = torch.where(torch.arange(size // 2 + 1) % (size // 2) == 0, 1 / size, 2 / size)
    return components.flatten(-2) @ (_build_dft_basis(size) * weights[:, None]).flatten(1).T


def compute_waveform_fft(samples: Tensor, size: int | None = None, inverse: bool = False) -> Tensor:
    """Return the real FFT of complete waveforms, or its inverse, without a gradient.

    On a CPU it uses scipy, because torch spends longer on planning than on the transform.

    Args:
        samples: (..., samples), or complex (..., bins) if `inverse`.
        size: the transform length, to which the waveform is zero-padded or truncated.
        inverse: whether to compute the inverse transform.
    """
    from scipy import fft

    function_name = "irfft" if inverse else "rfft"
    if samples.is_cpu:
        return torch.from_numpy(getattr(fft, function_name)(samples.numpy(), size))
    return getattr(torch.fft, function_name)(samples, size)


def _build_dft_basis(size: int) -> Tensor:
    """Return the (size, size // 2 + 1, 2) real and imaginary parts of the DFT matrix."""
    angles = torch.arange(size)[:, None] * torch.arange(size // 2 + 1) % size * (2 * math.pi / size)
    return torch.stack([angles.cos(), -angles.sin()], -1)
