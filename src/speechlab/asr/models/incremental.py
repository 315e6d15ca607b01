"""Chunk-wise inference of the WaveNet. Each layer buffers the context frames that it needs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from speechlab.asr.models.wavenet import SpectralFrontEnd, WaveNet


class _WindowBuffer:
    """Gathers the frames at `offsets` from every `stride`-th frame, once all have arrived."""

    def __init__(self, offsets: Sequence[int], stride: int = 1) -> None:
        self.taps, self.stride = [offset - offsets[0] for offset in offsets], stride
        self.left_context, self.right_context = -offsets[0], offsets[-1]
        self.buffer: Tensor | None = None

    def gather_windows(self, frames: Tensor, is_last: bool) -> Tensor:
        """Return (windows, len(offsets), channels) for the next (frames, channels)."""
        left_padding = self.left_context if self.buffer is None else 0
        frames = F.pad(frames, (0, 0, left_padding, self.right_context if is_last else 0))
        if self.buffer is not None:
            frames = torch.cat([self.buffer, frames])
        starts = torch.arange(0, torch.sym_max(frames.shape[0] - self.taps[-1], 0), self.stride)
        self.buffer = None if is_last else frames[len(starts) * self.stride :]
        return frames[starts[:, None] + torch.tensor(self.taps)]

    def delay_frames(self, frames: Tensor, is_last: bool) -> Tensor:
        """Return the frames whose right context has arrived."""
        if is_last and self.buffer is None:
            return frames
        return self.gather_windows(frames, is_last)[:, 0]


class IncrementalWaveNet:
    """Runs `network` over the consecutive feature chunks of one recording.

    The concatenated outputs equal those of `network` on the complete recording.
    """

    def __init__(self, network: WaveNet) -> None:
        assert isinstance(network.front, SpectralFrontEnd), "the MFCC front end is not supported"
        self.network, self.front_end = network, network.front
        self.input_buffer = _WindowBuffer(network.front.offsets, network.subsampling)
        self.block_buffers = [_WindowBuffer(offsets) for offsets in network.compute_block_offsets()]
        # A residual is delayed by its block's right context, and the embedding by their sum.
        delays = [buffer.right_context for buffer in self.block_buffers]
        self.residual_buffers = [_WindowBuffer([0, delay]) for delay in delays]
        self.embedding_buffer = _WindowBuffer([0, sum(delays)])

    def __call__(self, features: Tensor, is_last: bool) -> Tensor:
        """Return the (frames, symbols) log-probabilities that the next `features` complete.

        Args:
            features: (input frames, n_mels).
            is_last: whether the recording ends here, which flushes the buffers.
        """
        network: Any = self.network
        patches = self.input_buffer.gather_windows(features, is_last)
        if patches.shape[0] == 0:
            hidden = patches.new_zeros(0, network.channels)
        else:
            hidden = self.front_end.embed_patches(patches)
        embedding = self.embedding_buffer.delay_frames(hidden, is_last)
        for block, block_buffer, residual_buffer in zip(
            network.blocks, self.block_buffers, self.residual_buffers, strict=True
        ):
            windows = block_buffer.gather_windows(block.norm_before(hidden), is_last)
            convolved = block.dilated.convolve_taps(windows)
            hidden = residual_buffer.delay_frames(hidden, is_last) + block.apply_gate(convolved)
        return network.compute_log_probs(hidden - embedding)
