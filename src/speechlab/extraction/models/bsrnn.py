"""A band-split RNN (Luo and Yu, 2023) that is conditioned on a pretrained speaker embedding.

Hidden tensors are (batch, frames, bands, channels).
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from speechlab.extraction.models.stft import STFT

# The width of the bands below each frequency, in Hz. Low bands are narrow, to resolve harmonics.
_BAND_WIDTHS_HZ = {1500: 125, 3500: 250, 6000: 500, 24000: 2000}


class BandSplitRNN(nn.Module):
    """Estimates a complex mask of the target, with LSTMs across time and across bands.

    Args:
        sample_rate: of the mixture, in Hz.
        channels: the hidden size of each band.
        stacks: the number of stacks, each of one LSTM across time and one across bands.
        embedding_size: the length of the speaker embedding.
    """

    def __init__(self, sample_rate: int, channels: int, stacks: int, embedding_size: int) -> None:
        super().__init__()
        self.stft = STFT(sample_rate / 2)  # half the separator's window
        self.band_sizes = _compute_band_sizes(sample_rate, self.stft.hop + 1)
        self.encoders = nn.ModuleList(nn.Linear(2 * size, channels) for size in self.band_sizes)
        self.modulations = nn.ModuleList(
            nn.Linear(embedding_size, 2 * channels) for _ in range(stacks)
        )
        self.time_layers = nn.ModuleList(_ResidualLSTM(channels) for _ in range(stacks))
        self.band_layers = nn.ModuleList(_ResidualLSTM(channels) for _ in range(stacks))
        self.decoders = nn.ModuleList(_build_decoder(channels, size) for size in self.band_sizes)

    def forward(self, mixture: Tensor, embedding: Tensor) -> Tensor:
        """Map (batch, samples) and unit embeddings to the target and the residual.

        The result is (batch, 2, samples).
        """
        spectrum = self.stft(mixture)
        hidden = self._encode_bands(torch.view_as_real(spectrum))
        embedding = embedding * embedding.shape[-1] ** 0.5  # gives its values unit variance
        for modulation, time_layer, band_layer in zip(
            self.modulations, self.time_layers, self.band_layers, strict=True
        ):
            scale, shift = modulation(embedding)[:, None, None].chunk(2, -1)
            hidden = time_layer(hidden.transpose(1, 2), scale, shift).transpose(1, 2)
            hidden = band_layer(hidden, scale, shift)
        bands = zip(self.decoders, hidden.unbind(2), strict=True)
        mask = torch.cat([decoder(band) for decoder, band in bands], -1).float()
        mask = torch.view_as_complex(mask.unflatten(-1, (-1, 2))) + 0.5
        target = self.stft.invert_spectrum(spectrum * mask, mixture.shape[-1])
        return torch.stack([target, mixture - target], 1)

    def _encode_bands(self, components: Tensor) -> Tensor:
        """Encode (batch, frames, bins, 2), with each band scaled to unit power over time."""
        bands = (band.flatten(2) for band in components.split(self.band_sizes, 2))
        floor = 1e-6 * components.square().mean((1, 2, 3))[:, None, None] + 1e-20
        encodings = [
            encoder(band * (band.square().mean((1, 2), keepdim=True) + floor).rsqrt())
            for encoder, band in zip(self.encoders, bands, strict=True)
        ]
        return torch.stack(encodings, 2)


def _compute_band_sizes(sample_rate: int, bin_count: int) -> list[int]:
    """Return the number of frequency bins in each band."""
    edges_hz = np.concatenate(
        [
            np.arange(start_hz, end_hz, _BAND_WIDTHS_HZ[end_hz])
            for start_hz, end_hz in pairwise([0, *_BAND_WIDTHS_HZ])
        ]
    )
    starts = np.round(edges_hz / (sample_rate / 2) * (bin_count - 1)).astype(int)
    return np.diff(starts[starts < bin_count - 1], append=bin_count).tolist()


class _ResidualLSTM(nn.Module):
    """A bidirectional LSTM along the third axis, with feature-wise modulation of its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels, elementwise_affine=False)
        self.lstm = nn.LSTM(channels, 2 * channels, batch_first=True, bidirectional=True)
        self.projection = nn.Linear(4 * channels, channels)

    def forward(self, hidden: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        sequences = (self.norm(hidden) * (1 + scale) + shift).flatten(0, 1)
        return hidden + self.projection(self.lstm(sequences)[0]).unflatten(0, hidden.shape[:2])


def _build_decoder(channels: int, bin_count: int) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(channels),
        nn.Linear(channels, 4 * channels),
        nn.Tanh(),
        nn.Linear(4 * channels, 4 * bin_count),
        nn.GLU(),
    )
