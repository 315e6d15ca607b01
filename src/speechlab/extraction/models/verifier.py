"""A speaker verifier with frame-level embeddings, so that a segment's embedding is a sum."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio.features import build_triangular_filters, compute_mel_edges_hz
from speechlab.audio.fft import compute_power
from speechlab.extraction.models.layers import DilatedConvolution
from speechlab.extraction.models.stft import NARROWBAND_BINS, STFT

_MEL_COUNT = 64
_MAX_FREQUENCY_HZ = 3700  # so that narrowband and wideband speech of one speaker match
_CHANNELS = 192
_EMBEDDING_SIZE = 128
_CONTEXT_RADIUS_FRAMES = 31  # levels are relative to the mean energy within this radius
_POWER_FLOOR = 1e-4
_HALF_WEIGHT_RATIO = 0.03  # a frame with this ratio of its context's energy has weight 0.5
_SOFTMAX_SCALE, _SOFTMAX_MARGIN = 20, 0.2


class FrameEmbeddings(NamedTuple):
    """The verifier's output."""

    embeddings: Tensor  # (batch, frames, embedding size), already multiplied by `weights`
    weights: Tensor  # (batch, frames): the speaker's fraction of the frame's energy, in [0, 1]

    @property
    def utterance_embeddings(self) -> Tensor:
        """The sum over frames, scaled to unit norm: (batch, embedding size)."""
        return F.normalize(self.embeddings.sum(1), dim=-1)


class Verifier(nn.Module):
    """A TDNN on log-mel features, trained to classify `class_count` training speakers."""

    mel_filters: Tensor

    def __init__(self, sample_rate: int, class_count: int) -> None:
        super().__init__()
        self.stft = STFT(sample_rate)
        filters = build_triangular_filters(
            compute_mel_edges_hz(2 * _MAX_FREQUENCY_HZ, _MEL_COUNT), sample_rate, 2 * self.stft.hop
        )
        filters = (filters / filters.sum(0))[:NARROWBAND_BINS]
        self.register_buffer("mel_filters", filters, persistent=False)
        self.layers = nn.Sequential(
            _FrameBatchNorm(_MEL_COUNT),
            *_build_layer(nn.Linear(_MEL_COUNT, _CHANNELS)),
            *_build_layer(DilatedConvolution(_CHANNELS, _CHANNELS, 1)),
            *_build_layer(DilatedConvolution(_CHANNELS, _CHANNELS, 2)),
            *_build_layer(nn.Linear(_CHANNELS, 2 * _CHANNELS)),
            nn.Linear(2 * _CHANNELS, _EMBEDDING_SIZE, bias=False),
        )
        # Small, so that a class takes its direction from its first few examples.
        self.classes = nn.Parameter(torch.randn(class_count, _EMBEDDING_SIZE) / 80)

    def forward(self, speech: Tensor, interference: Tensor | None = None) -> FrameEmbeddings:
        """Return the weighted frame embeddings of `speech`.

        Args:
            speech: (batch, samples).
            interference: (batch, samples), the rest of the mixture from which `speech` was
                separated. Frames in which it is louder get less weight.
        """
        with torch.autocast(speech.device.type, enabled=False):
            mel_power, energies = self._compute_mel_power(speech)
            total = energies
            if interference is not None:
                total = energies + self._compute_mel_power(interference)[1]
            floor = _HALF_WEIGHT_RATIO * (
                _compute_context_mean(total) + _HALF_WEIGHT_RATIO * total.mean(1, keepdim=True)
            )
            weights = energies / (total + floor + 1e-20)
            context_energies = _compute_context_mean(energies) + floor + 1e-20
            features = (mel_power / context_energies[..., None] + _POWER_FLOOR).log()
        return FrameEmbeddings(self.layers(features).float() * weights[..., None], weights)

    def compute_loss(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Return the additive-margin softmax loss (Wang et al., 2018).

        Args:
            embeddings: (batch, embedding size), of unit norm.
            labels: (batch,) speaker class indices.
        """
        cosines = (embeddings @ F.normalize(self.classes, dim=-1).T).float()
        margins = _SOFTMAX_MARGIN * F.one_hot(labels, len(self.classes))
        return F.cross_entropy(_SOFTMAX_SCALE * (cosines - margins), labels)

    def _compute_mel_power(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mel power (batch, frames, mels) and the frame energies (batch, frames)."""
        mel_power = compute_power(self.stft(samples))[..., :NARROWBAND_BINS] @ self.mel_filters
        return mel_power, mel_power[..., 2:].mean(-1)  # the lowest bands contain hum and rumble


def _compute_context_mean(energies: Tensor) -> Tensor:
    """Return the mean of the non-zero energies within `_CONTEXT_RADIUS_FRAMES` of each frame."""
    padded = F.pad(energies, (_CONTEXT_RADIUS_FRAMES, _CONTEXT_RADIUS_FRAMES))
    width = 2 * _CONTEXT_RADIUS_FRAMES + 1
    sums, counts = (values.unfold(-1, width, 1).sum(-1) for values in (padded, padded > 0))
    return sums / counts.clamp(min=1)


class _FrameBatchNorm(nn.BatchNorm1d):
    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.flatten(0, 1)).view_as(frames)


def _build_layer(linear: nn.Linear) -> list[nn.Module]:
    return [linear, nn.ReLU(), _FrameBatchNorm(linear.out_features)]
