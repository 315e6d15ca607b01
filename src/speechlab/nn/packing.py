"""Packed batches: sequences concatenated into one (frames, channels) matrix, without padding.

No computation is spent on padding, and batch statistics cover valid frames only. Convolutions
gather their inputs by index, so that each sequence is zero-padded independently of its neighbours.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def compute_window_indices(lengths: Tensor, offsets: Tensor, stride: int = 1) -> Tensor:
    """Return the (frames, len(offsets)) row indices at `offsets` from every `stride`-th frame.

    A position outside the frame's sequence gets the padding index, `lengths.sum()`.
    """
    output_lengths = -(-lengths // stride)
    sequence_indices = torch.repeat_interleave(output_lengths)
    positions = (
        torch.arange(len(sequence_indices))
        - (output_lengths.cumsum(0) - output_lengths)[sequence_indices]
    )
    source_positions = positions[:, None] * stride + offsets
    is_in_bounds = (source_positions >= 0) & (source_positions < lengths[sequence_indices, None])
    starts = (lengths.cumsum(0) - lengths)[sequence_indices, None]
    return torch.where(is_in_bounds, source_positions + starts, lengths.sum())


def move_to_device(values: Tensor, device: torch.device) -> Tensor:
    """Return a CPU tensor on `device`. Pinned memory makes the copy to a GPU asynchronous."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Return `rows[indices]` as (*indices.shape, channels). Index `len(rows)` gives zeros."""
    return F.pad(rows, (0, 0, 0, 1)).index_select(0, indices.flatten()).unflatten(0, indices.shape)


def pad_time_first(rows: Tensor, lengths: Tensor) -> Tensor:
    """Return packed (frames, channels) as (max_length, batch, channels), with arbitrary padding."""
    starts = lengths.cumsum(0) - lengths
    indices = (torch.arange(int(lengths.max()))[:, None] + starts).clamp_max(len(rows) - 1)
    indices = move_to_device(indices, rows.device)
    return rows.index_select(0, indices.flatten()).unflatten(0, indices.shape)


class PackedConv1d(nn.Linear):
    """A centred convolution over packed sequences, as one matrix product."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels * kernel_size, out_channels)

    @staticmethod
    def compute_windows(lengths: Tensor, kernel_size: int, dilation: int) -> Tensor:
        """Return the (frames, kernel_size) indices of centred windows, for `forward`."""
        return compute_window_indices(
            lengths, (torch.arange(kernel_size) - kernel_size // 2) * dilation
        )

    def forward(self, rows: Tensor, windows: Tensor) -> Tensor:  # type: ignore[override]
        """Return the (frames, out_channels) convolution of packed (frames, in_channels) rows."""
        return self.convolve_taps(_CentredWindows.apply(rows, windows))

    def convolve_sequence(self, rows: Tensor, dilation: int) -> Tensor:
        """Return the convolution of one (frames, in_channels) sequence, which needs no indices."""
        kernel_size = self.in_features // rows.shape[1]
        padded = F.pad(rows, (0, 0, kernel_size // 2 * dilation, kernel_size // 2 * dilation))
        return self.convolve_taps(
            torch.stack(
                [padded.narrow(0, n * dilation, rows.shape[0]) for n in range(kernel_size)], 1
            )
        )

    def convolve_taps(self, taps: Tensor) -> Tensor:
        """Return the convolution of gathered (frames, kernel_size, in_channels) windows.

        The windows need not be centred.
        """
        return super().forward(taps.flatten(1))


class _CentredWindows(torch.autograd.Function):
    """`gather_rows` whose backward pass is also a gather, where autograd would use a slow scatter.

    In centred windows, if b is a's k-th tap from the left, a is b's k-th tap from the right.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, windows: Tensor) -> Tensor:
        ctx.save_for_backward(windows)
        return gather_rows(rows, windows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (windows,) = ctx.saved_tensors
        frame_count, tap_count, channel_count = gradient.shape
        sources = windows.flip(1) * tap_count + torch.arange(tap_count, device=windows.device)
        tap_gradients = gather_rows(
            gradient.reshape(-1, channel_count), sources.T.clamp_max(frame_count * tap_count)
        )
        return sum(tap_gradients[1:], tap_gradients[0]), None
