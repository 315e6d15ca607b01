"""SpEx+ (Ge et al., 2020), the reference network. Hidden tensors are (batch, channels, frames)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SCALE_WEIGHTS = (0.8, 0.1, 0.1)  # of the three decoders' losses
SPEAKER_LOSS_WEIGHT = 0.5

_KERNELS_MS = (2.5, 10, 20)
_BLOCKS_PER_STACK = 8
_POOL_SIZE = 3
_ENERGY_FLOOR = 3e-3  # relative to the mixture's energy


class SpExPlus(nn.Module):
    """A speaker-conditioned time-domain extractor with encoders and decoders at three scales.

    Args:
        sample_rate: of the mixture and the enrolment, in Hz.
        channels: the size of each encoder's output, and of the speaker embedding.
        stacks: the number of stacks, each of eight dilated blocks.
        class_count: the number of speaker classes in training.
    """

    def __init__(self, sample_rate: int, channels: int, stacks: int, class_count: int) -> None:
        super().__init__()
        self.kernel_sizes = [2 * round(sample_rate * ms / 2000) for ms in _KERNELS_MS]
        self.stride = self.kernel_sizes[0] // 2
        double_channels = 2 * channels
        self.encoders = nn.ModuleList(
            nn.Conv1d(1, channels, size, self.stride) for size in self.kernel_sizes
        )
        self.decoders = nn.ModuleList(
            nn.ConvTranspose1d(channels, 1, size, self.stride) for size in self.kernel_sizes
        )
        self.speaker_encoder = nn.Sequential(
            _Projection(channels),
            _ResidualBlock(channels, channels),
            _ResidualBlock(channels, double_channels),
            _ResidualBlock(double_channels, double_channels),
            nn.Conv1d(double_channels, channels, 1),
        )
        self.classifier = nn.Linear(channels, class_count)
        self.projection = _Projection(channels)
        self.blocks = nn.ModuleList(
            _build_temporal_block(channels if depth else double_channels, channels, 2**depth)
            for _ in range(stacks)
            for depth in range(_BLOCKS_PER_STACK)
        )
        self.masks = nn.Conv1d(channels, len(self.kernel_sizes) * channels, 1)

    def embed_speaker(self, enrolment: Tensor) -> Tensor:
        """Map (batch, samples) to speaker embeddings (batch, channels)."""
        encodings = self._encode_waveform(enrolment / _compute_rms(enrolment))
        return self.speaker_encoder(torch.cat(encodings, 1)).mean(2)

    def estimate_scales(self, mixture: Tensor, embedding: Tensor) -> Tensor:
        """Map (batch, samples) to each decoder's estimate, (batch, scales, samples).

        Inference uses only the first scale.
        """
        rms = _compute_rms(mixture)
        encodings = self._encode_waveform(mixture / rms)
        hidden = self.projection(torch.cat(encodings, 1))
        speaker = embedding[..., None].expand_as(hidden)
        for index, block in enumerate(self.blocks):
            is_stack_start = index % _BLOCKS_PER_STACK == 0
            hidden = hidden + block(torch.cat([hidden, speaker], 1) if is_stack_start else hidden)
        masks = self.masks(hidden).relu().chunk(len(encodings), 1)
        estimates = [
            decoder(mask * encoding)[..., : mixture.shape[-1]]
            for decoder, mask, encoding in zip(self.decoders, masks, encodings, strict=True)
        ]
        return torch.cat(estimates, 1).float() * rms[..., None]

    def forward(self, mixture: Tensor, embedding: Tensor) -> Tensor:
        """Map (batch, samples) to the target and the residual, (batch, 2, samples)."""
        return stack_with_residual(self.estimate_scales(mixture, embedding)[:, 0], mixture)

    def _encode_waveform(self, samples: Tensor) -> list[Tensor]:
        padding = -samples.shape[-1] % self.stride - self.stride
        return [
            encoder(F.pad(samples[:, None], (0, size + padding))).relu()
            for encoder, size in zip(self.encoders, self.kernel_sizes, strict=True)
        ]


def stack_with_residual(estimate: Tensor, mixture: Tensor) -> Tensor:
    """Return the rescaled `estimate` and the residual of `mixture`, as (batch, 2, samples).

    SI-SDR training leaves the scale undetermined, so it is fitted to `mixture` by least squares.
    The energy floor keeps the near-silent estimate of an absent target from being amplified.
    """
    inner_product = (estimate * mixture).sum(-1, keepdim=True)
    energy = (estimate.square() + _ENERGY_FLOOR * mixture.square()).sum(-1, keepdim=True)
    estimate = estimate * inner_product / (energy + 1e-20)
    return torch.stack([estimate, mixture - estimate], 1)


def _compute_rms(samples: Tensor) -> Tensor:
    return samples.square().mean(-1, keepdim=True).sqrt() + 1e-8


class _Projection(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        in_channels = len(_KERNELS_MS) * channels
        self.norm, self.linear = nn.LayerNorm(in_channels), nn.Linear(in_channels, channels)

    def forward(self, frames: Tensor) -> Tensor:
        return self.linear(self.norm(frames.mT)).mT


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(in_channels, out_channels, 1, bias=False),
            nn.BatchNorm1d(out_channels),
            nn.PReLU(),
            nn.Conv1d(out_channels, out_channels, 1, bias=False),
            nn.BatchNorm1d(out_channels),
        )
        self.skip = (
            nn.Identity()
            if in_channels == out_channels
            else nn.Conv1d(in_channels, out_channels, 1, bias=False)
        )
        self.end = nn.Sequential(nn.PReLU(), nn.MaxPool1d(_POOL_SIZE))

    def forward(self, frames: Tensor) -> Tensor:
        return self.end(self.body(frames) + self.skip(frames))


def _build_temporal_block(in_channels: int, channels: int, dilation: int) -> nn.Sequential:
    hidden_size = 2 * channels
    return nn.Sequential(
        nn.Conv1d(in_channels, hidden_size, 1),
        nn.PReLU(),
        nn.GroupNorm(1, hidden_size),  # global layer normalisation
        nn.Conv1d(
            hidden_size, hidden_size, 3, padding=dilation, dilation=dilation, groups=hidden_size
        ),
        nn.PReLU(),
        nn.GroupNorm(1, hidden_size),
        nn.Conv1d(hidden_size, channels, 1),
    )
