"""The default network: blind separation of two speakers by spectrogram masking.

Without speaker conditioning, each mixture supervises both sources. Hidden tensors are
(batch, frames, channels).
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio.fft import compute_power
from speechlab.extraction.models.layers import GatedBlock, build_dense_block, build_recurrent_block
from speechlab.extraction.models.stft import NARROWBAND_BINS, STFT

Convolution = Literal["gated", "dense"]

_FULL_RESOLUTION_BINS = 144  # up to 2.25 kHz; higher harmonics are too weak to need a mask per bin
_BINS_PER_BAND = 8
_POWER_FLOOR = 1e-4  # relative to the mean power
_PEAK_WINDOW_BINS = 9  # harmonic peaks are measured against the mean of this window
_MASK_WEIGHT_EXPONENT = 0.4
# The constructor of each kind of convolution block, and the dilations of a stack.
_CONVOLUTIONS: dict[Convolution, Any] = {
    "gated": (GatedBlock, (1, 1, 2)),
    "dense": (build_dense_block, (1, 2)),
}


class Separator(nn.Module):
    """A mask estimator of dilated convolutions and bidirectional LSTMs.

    Args:
        sample_rate: of the mixture, in Hz.
        channels: the hidden size.
        stacks: the number of stacks, each of convolution blocks and an LSTM.
        denoises: whether to estimate a second mask, which removes noise.
        speeds: the speed factors over which the output is averaged in evaluation mode.
        convolution: `gated` blocks are depthwise and learn faster. `dense` ones are full.
    """

    def __init__(
        self,
        sample_rate: int,
        channels: int,
        stacks: int,
        denoises: bool,
        speeds: list[float],
        convolution: Convolution = "gated",
    ) -> None:
        super().__init__()
        self.stft, self.denoises = STFT(sample_rate), denoises
        # A longer window over the same samples is equivalent to faster speech.
        self.speed_stfts = nn.ModuleList(STFT(sample_rate * speed) for speed in speeds)
        self.bin_count = self.stft.hop + 1
        upper_band_count = math.ceil((self.bin_count - _FULL_RESOLUTION_BINS) / _BINS_PER_BAND)
        band_count = _FULL_RESOLUTION_BINS + upper_band_count
        self.front = nn.Linear(band_count + _FULL_RESOLUTION_BINS, channels)
        self.blocks = nn.ModuleList()
        build_block, dilations = _CONVOLUTIONS[convolution]
        for _ in range(stacks):
            self.blocks.extend(build_block(channels, dilation) for dilation in dilations)
            self.blocks.append(build_recurrent_block(channels))
        self.norm = nn.LayerNorm(channels)
        self.mask_count = 2 if denoises else 1
        self.masks = nn.Linear(channels, band_count * self.mask_count)

    def forward(self, mixture: Tensor) -> Tensor:
        """Map (batch, samples) to streams (batch, 2, samples) that sum to the denoised mixture.

        In evaluation mode the result is the mean over the speed factors, whose errors differ.
        """
        stfts = [self.stft] if self.training else self.speed_stfts
        first, *others = (self.estimate_sources(mixture, stft)[0] for stft in stfts)
        return sum((_align_streams(other, first) for other in others), first) / (1 + len(others))

    def estimate_sources(self, mixture: Tensor, stft: Any) -> tuple[Tensor, Tensor]:
        """Return the streams, and the (batch, frames, bands) logits of the first one's mask."""
        spectrum, length = stft(mixture), mixture.shape[-1]
        bin_count = spectrum.shape[-1]
        power = _resize_bins(compute_power(spectrum), self.bin_count)
        hidden = self.front(_compute_features(power))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        logits = self.masks(self.norm(hidden)).float().chunk(self.mask_count, -1)
        if self.denoises:
            spectrum = spectrum * _expand_bands(logits[1].sigmoid(), bin_count)
            mixture = stft.invert_spectrum(spectrum, length)
        first = stft.invert_spectrum(
            spectrum * _expand_bands(logits[0].sigmoid(), bin_count), length
        )
        return torch.stack([first, mixture - first], 1), logits[0]

    def compute_mask_loss(self, logits: Tensor, sources: Tensor) -> Tensor:
        """Return each row's cross-entropy between its mask and the ideal ratio mask of `sources`.

        A waveform loss is dominated by a few loud bins. This one weights the bins by compressed
        power, so that each mixture supervises far more of them.
        """
        power = compute_power(self.stft(sources)[..., :_FULL_RESOLUTION_BINS])
        total_power = power.sum(1) + 1e-12
        weights = (_MASK_WEIGHT_EXPONENT * total_power.log()).exp()
        entropies = F.binary_cross_entropy_with_logits(
            logits[..., :_FULL_RESOLUTION_BINS], power[:, 0] / total_power, reduction="none"
        )
        return (entropies * weights).sum((1, 2)) / weights.sum((1, 2))


def is_swapped(streams: Tensor, references: Tensor) -> Tensor:
    """Return whether swapping the two `streams` brings them closer to `references`.

    Both are (batch, 2, samples), and the result is (batch, 1, 1).
    """
    return (streams.diff(dim=1) * references.diff(dim=1)).sum(-1, keepdim=True) < 0


def _align_streams(streams: Tensor, references: Tensor) -> Tensor:
    return streams.flip(1).where(is_swapped(streams, references), streams)


def _compute_features(power: Tensor) -> Tensor:
    """Return the normalised log power of each band, and the peak height of each low bin."""
    mean_power = power[..., :NARROWBAND_BINS].mean((1, 2), keepdim=True)
    power = power / (mean_power + 1e-20) + _POWER_FLOOR
    lower = power[..., :_FULL_RESOLUTION_BINS].log()
    upper = F.avg_pool1d(power[..., _FULL_RESOLUTION_BINS:], _BINS_PER_BAND, ceil_mode=True).log()
    peaks = lower - F.avg_pool1d(
        lower, _PEAK_WINDOW_BINS, 1, _PEAK_WINDOW_BINS // 2, count_include_pad=False
    )
    levels = torch.cat([lower, upper], -1) - lower.mean((1, 2), keepdim=True)
    return torch.cat([levels / 4, peaks / 2], -1)


def _resize_bins(values: Tensor, bin_count: int) -> Tensor:
    """Truncate the last axis to `bin_count`, or pad it by replicating the last bin."""
    padding = bin_count - values.shape[-1]
    return F.pad(values, (0, padding), "replicate") if padding > 0 else values[..., :bin_count]


def _expand_bands(mask: Tensor, bin_count: int) -> Tensor:
    """Map a mask with one value a band to one value a frequency bin."""
    upper = mask[..., _FULL_RESOLUTION_BINS:].repeat_interleave(_BINS_PER_BAND, -1)
    return _resize_bins(torch.cat([mask[..., :_FULL_RESOLUTION_BINS], upper], -1), bin_count)
