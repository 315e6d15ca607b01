"""WaveNet (van den Oord et al., 2016) as an acoustic model, over packed batches."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio.features import build_dct_matrix
from speechlab.errors import require
from speechlab.nn.dropout import PooledDropout
from speechlab.nn.packing import PackedConv1d, compute_window_indices, gather_rows, move_to_device

_INITIAL_BLANK_ODDS = 5  # P(blank) / P(any other symbol) at initialisation


def _build_projection(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return the published network's 1x1 convolution, with batch normalisation and tanh."""
    linear = nn.Linear(in_channels, out_channels)
    return nn.Sequential(linear, nn.BatchNorm1d(out_channels), nn.Tanh())


class SpectralFrontEnd(nn.Module):
    """Strided 2-D convolutions. Weight sharing along frequency generalises across speakers."""

    def __init__(self, n_mels: int, conv_channels: int, channels: int, subsampling: int) -> None:
        super().__init__()
        self.subsampling = subsampling
        self.offsets = list(range(-2, subsampling + 2))
        # A window's frames enter as channels, which makes the first layer a 2-D convolution.
        self.first = nn.Conv2d(
            len(self.offsets), conv_channels, (1, 5), stride=(1, 2), padding=(0, 2)
        )
        self.second = nn.Conv2d(conv_channels, conv_channels, (1, 5), stride=(1, 2), padding=(0, 2))
        self.third = nn.Conv2d(conv_channels, conv_channels, (1, 5), padding=(0, 2))
        self.project = nn.Linear(conv_channels * math.ceil(n_mels / 4), channels)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Return packed (subsampled frames, channels) for packed (frames, n_mels)."""
        windows = compute_window_indices(lengths, torch.tensor(self.offsets), self.subsampling)
        return self.embed_patches(gather_rows(features, move_to_device(windows, features.device)))

    def embed_patches(self, patches: Tensor) -> Tensor:
        """Return (frames, channels) for (frames, len(offsets), n_mels)."""
        # (1, window, frames, bands) in channels-last layout, for which convolutions are fastest.
        image = patches.transpose(1, 2).contiguous()[None].permute(0, 3, 1, 2)
        image = self.second(self.first(image).relu_()).relu_()
        image = image + self.third(image).relu_()
        return self.project(image.permute(0, 2, 3, 1)[0].flatten(1))


class CepstralFrontEnd(nn.Module):
    """The published network's input layer: projected MFCCs, at the full frame rate."""

    dct_matrix: Tensor

    def __init__(self, n_mels: int, n_mfcc: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("dct_matrix", build_dct_matrix(n_mels, n_mfcc), persistent=False)
        self.project = _build_projection(n_mfcc, channels)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Return packed (frames, channels) for packed (frames, n_mels)."""
        return self.project(features @ self.dct_matrix)


class ProjectionFrontEnd(nn.Linear):
    """The input layer over a pretrained encoder, whose frames need no convolution."""

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        """Return packed (frames, channels) for packed (frames, in_features)."""
        return super().forward(features)


class GatedBlock(nn.Module):
    """A dilated convolution, a tanh-sigmoid gate and a 1x1 convolution.

    The published (`classic`) block normalises after both convolutions. Normalising once, before
    them, takes a third of that computation and leaves the residual path an identity.
    """

    def __init__(self, channels: int, kernel_size: int, dropout: float, classic: bool) -> None:
        super().__init__()
        self.norm_before = nn.Identity() if classic else nn.BatchNorm1d(channels)
        self.dilated = PackedConv1d(channels, 2 * channels, kernel_size)
        self.norm_after = nn.BatchNorm1d(2 * channels) if classic else nn.Identity()
        self.dropout = PooledDropout(dropout)
        self.mix = (_build_projection if classic else nn.Linear)(channels, channels)

    def forward(self, hidden: Tensor, windows: Tensor, is_centred: bool = True) -> Tensor:
        """Return the block's (frames, channels) output, without the residual.

        Args:
            hidden: packed (frames, channels).
            windows: (frames, kernel_size) indices of each frame's convolution taps.
            is_centred: whether the taps are symmetric around the frame, rather than causal.
        """
        hidden = self.norm_before(hidden)
        if is_centred:
            return self.apply_gate(self.dilated(hidden, windows))
        return self.apply_gate(self.dilated.convolve_taps(gather_rows(hidden, windows)))

    def apply_gate(self, convolved: Tensor) -> Tensor:
        """Return the block's output for the dilated convolution's (frames, 2 * channels)."""
        # Copying the halves costs less than tanh on strided rows.
        signal, gate = (half.contiguous() for half in self.norm_after(convolved).chunk(2, dim=1))
        return self.mix(self.dropout(signal.tanh() * gate.sigmoid()))


class FactorisedOutput(nn.Linear):
    """The output layer. A symbol's weight is its own vector plus those of its factors.

    A rare `ang3` thus shares parameters with every `ang` and with every third tone.
    """

    membership: Tensor

    def __init__(self, in_features: int, symbol_factors: Sequence[Sequence[str]]) -> None:
        super().__init__(in_features, len(symbol_factors))
        names = sorted({name for factors in symbol_factors for name in factors})
        membership = [[float(name in factors) for name in names] for factors in symbol_factors]
        self.register_buffer("membership", torch.tensor(membership), persistent=False)
        self.shared = nn.Parameter(0.05 * torch.randn(len(names), in_features)) if names else None

    def initialise_blank_bias(self) -> None:
        """Make the blank the most probable symbol.

        Without this prior, a network with thousands of symbols learns the blank's frequency by
        driving its front end's ReLUs to zero, and may never recover.
        """
        nn.init.constant_(self.bias[:1], math.log(_INITIAL_BLANK_ODDS * self.out_features))

    def compute_effective_weight(self) -> Tensor:
        """Return the (symbols, in_features) weight, including the shared factors."""
        return self.weight if self.shared is None else self.weight + self.membership @ self.shared

    def forward(self, hidden: Tensor) -> Tensor:
        """Return (frames, symbols) logits for (frames, in_features)."""
        return F.linear(hidden, self.compute_effective_weight(), self.bias)


class WaveNet(nn.Module):
    """A front end, a stack of gated residual blocks and a CTC output layer.

    `symbol_factors` comes from `Vocabulary.decompose_symbols`. `input_size` is the width of a
    pretrained encoder's frames, which are already subsampled, or None for log-mels. The other
    arguments are the `model` keys that conf/model/wavenet.yaml describes.
    """

    def __init__(
        self,
        symbol_factors: Sequence[Sequence[str]],
        n_mels: int,
        n_mfcc: int | None,
        front_channels: int,
        subsampling: int,
        channels: int,
        kernel_size: int,
        dilations: Sequence[int],
        stacks: int,
        dropout: float,
        classic_blocks: bool,
        blocks_ahead: int | None,
        input_size: int | None = None,
    ) -> None:
        super().__init__()
        # These are not pydantic annotations, whose import would slow every inference command.
        sizes = {"n_mfcc": n_mfcc} if n_mfcc else {"front_channels": front_channels}
        sizes |= {"subsampling": subsampling, "channels": channels}
        sizes |= {"kernel_size": kernel_size, "stacks": stacks}
        for key, value in sizes.items():
            require(value > 0, f"model.{key} must be positive, got {value}.")
        require(
            min(dilations, default=0) > 0,
            f"model.dilations must be a non-empty list of positive integers, got {dilations}.",
        )
        require(kernel_size % 2, f"model.kernel_size must be odd, got {kernel_size}.")
        require(0 <= dropout < 1, f"model.dropout must be in [0, 1), got {dropout}.")
        require(
            not n_mfcc or subsampling == 1,
            f"model.n_mfcc={n_mfcc} requires model.subsampling=1, got {subsampling}.",
        )
        require(
            blocks_ahead is None or not n_mfcc,
            f"model.blocks_ahead={blocks_ahead} requires model.n_mfcc=null, got {n_mfcc}.",
        )

        self.subsampling, self.kernel_size = 1 if input_size else subsampling, kernel_size
        self.dilations, self.channels = list(dilations) * stacks, channels
        self.centred_block_count = len(self.dilations) if blocks_ahead is None else blocks_ahead
        self.front: Any
        if input_size:
            self.front = ProjectionFrontEnd(input_size, channels)
        elif n_mfcc:
            self.front = CepstralFrontEnd(n_mels, n_mfcc, channels)
        else:
            self.front = SpectralFrontEnd(n_mels, front_channels, channels, subsampling)
        self.blocks = nn.ModuleList(
            GatedBlock(channels, kernel_size, dropout, classic_blocks) for _ in self.dilations
        )
        head_channels = channels if classic_blocks else 2 * channels
        self.head = (
            _build_projection(channels, head_channels)
            if classic_blocks
            else nn.Sequential(
                nn.BatchNorm1d(channels),
                nn.Linear(channels, head_channels),
                nn.ReLU(),
                PooledDropout(dropout),
            )
        )
        self.output = FactorisedOutput(head_channels, symbol_factors)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        if not classic_blocks:
            self.output.initialise_blank_bias()

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return packed (output frames, symbols) log-probabilities and the output lengths.

        Args:
            features: packed (frames, n_mels).
            lengths: (utterances,) frame counts. Input and output lengths stay on the CPU.
        """
        embedding = hidden = self.front(features, lengths)
        lengths = -(-lengths // self.subsampling)
        windows: dict[tuple[int, bool], Tensor] = {}
        for index, offsets in enumerate(self.compute_block_offsets()):
            is_centred = index < self.centred_block_count
            key = (self.dilations[index], is_centred)
            if key not in windows:
                indices = compute_window_indices(lengths, torch.tensor(offsets))
                windows[key] = move_to_device(indices, hidden.device)
            hidden = hidden + self.blocks[index](hidden, windows[key], is_centred)
        return self.compute_log_probs(hidden - embedding), lengths

    def compute_block_offsets(self) -> list[range]:
        """Return each block's tap offsets in output frames. A causal block's end at 0."""
        offsets = []
        for index, dilation in enumerate(self.dilations):
            is_centred = index < self.centred_block_count
            past_tap_count = self.kernel_size // 2 if is_centred else self.kernel_size - 1
            start = -past_tap_count * dilation
            offsets.append(range(start, start + self.kernel_size * dilation, dilation))
        return offsets

    def compute_log_probs(self, skip_sum: Tensor) -> Tensor:
        """Return (frames, symbols) for the (frames, channels) sum of all block outputs."""
        return self.output(self.head(skip_sum)).float().log_softmax(dim=1)
