"""The layers of the separator and the verifier, on (batch, frames, channels) tensors."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_DEPTHWISE_KERNEL_SIZE = 5


class DilatedConvolution(nn.Linear):
    """A convolution of kernel size 3 as one matrix product, which is fastest on a CPU."""

    def __init__(self, in_channels: int, out_channels: int, dilation: int) -> None:
        super().__init__(3 * in_channels, out_channels)
        self.dilation = dilation

    def forward(self, frames: Tensor) -> Tensor:
        """Map (batch, frames, in_channels) to (batch, frames, out_channels)."""
        padded = F.pad(frames, (0, 0, self.dilation, self.dilation))
        taps = [padded[:, : -2 * self.dilation], frames, padded[:, 2 * self.dilation :]]
        return super().forward(torch.cat(taps, -1))


class GatedBlock(nn.Module):
    """A depthwise convolution over time, then a gated linear unit (SwiGLU) on each frame."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        padding = (0, dilation * (_DEPTHWISE_KERNEL_SIZE // 2))
        # In two dimensions the input is channels-last, for which a CPU has fast kernels.
        self.depthwise = nn.Conv2d(
            channels, channels, (1, _DEPTHWISE_KERNEL_SIZE), 1, padding, dilation, channels
        )
        self.norm = nn.LayerNorm(channels)
        self.expansion = nn.Linear(channels, 2 * channels)
        self.projection = nn.Linear(channels, channels)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the update that the caller adds to `frames`."""
        filtered = frames + self.depthwise(frames.mT[:, :, None])[:, :, 0].mT
        gates, values = self.expansion(self.norm(filtered)).chunk(2, -1)
        return self.projection(F.silu(gates) * values)


class _BidirectionalLSTM(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, channels // 2, batch_first=True, bidirectional=True)

    def forward(self, frames: Tensor) -> Tensor:
        return self.lstm(frames)[0]


def build_dense_block(channels: int, dilation: int) -> nn.Sequential:
    """Return a residual branch with a full convolution."""
    return _build_block(DilatedConvolution(channels, channels, dilation), nn.ReLU(), channels)


def build_recurrent_block(channels: int) -> nn.Sequential:
    """Return a residual branch with a bidirectional LSTM."""
    return _build_block(_BidirectionalLSTM(channels), nn.Identity(), channels)


def _build_block(temporal_layer: nn.Module, activation: nn.Module, channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(channels), temporal_layer, activation, nn.Linear(channels, channels)
    )
