"""The convolutional blocks of the acoustic model and of the learnt filter."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.nn.dropout import PooledDropout
from speechlab.nn.packing import PackedConv1d, move_to_device

_KERNEL_SIZE = 3


class ResidualStack(nn.Module):
    """Residual convolutions over packed sequences, one block for each of `dilations`."""

    def __init__(self, channels: int, dilations: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.dilations = dilations
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in dilations)
        self.convs = nn.ModuleList(
            PackedConv1d(channels, channels, _KERNEL_SIZE) for _ in dilations
        )
        self.mixers = nn.ModuleList(nn.Linear(channels, channels) for _ in dilations)
        self.input_dropout, self.hidden_dropout = PooledDropout(dropout / 2), PooledDropout(dropout)

    def forward(self, rows: Tensor, lengths: Tensor | None) -> Tensor:
        """Map (steps, channels) to the same shape. `lengths` is None for a single sequence."""
        windows = {}
        if lengths is not None:
            for dilation in set(self.dilations):
                indices = PackedConv1d.compute_windows(lengths, _KERNEL_SIZE, dilation)
                windows[dilation] = move_to_device(indices, rows.device)
        layers: Any = zip(self.norms, self.convs, self.mixers, self.dilations, strict=True)
        for norm, conv, mixer, dilation in layers:
            inputs = self.input_dropout(norm(rows))
            if windows:
                hidden = conv(inputs, windows[dilation])
            else:
                hidden = conv.convolve_sequence(inputs, dilation)
            rows = rows + mixer(self.hidden_dropout(F.gelu(hidden)))
        return rows
