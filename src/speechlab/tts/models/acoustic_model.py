"""The neural voice's acoustic model: convolutions over tokens, then over frames."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.nn.dropout import PooledDropout
from speechlab.nn.packing import compute_window_indices, gather_rows, move_to_device
from speechlab.tts.models.alphabet import FIRST_LETTER, SPACE, STATES
from speechlab.tts.models.residual_stack import ResidualStack

_REDUCTION_FACTOR = 2  # frames per decoder step
_DURATION_BIAS = 2  # a typical duration target


def _find_enclosing_boundaries(is_boundary: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index of the nearest boundary at or before each token, and at or after it."""
    counts = is_boundary.cumsum(0)
    indices = torch.arange(counts.shape[0], device=counts.device)
    # The n-th boundary is scattered to index n. `nonzero` would synchronise with the GPU.
    boundaries = F.pad(indices, (0, 1)).scatter(0, counts * is_boundary, indices)
    return boundaries[counts], boundaries[counts + (~is_boundary).long()]


class AcousticModel(nn.Module):
    """A token encoder with a duration head, and a frame decoder, over packed sentences.

    Lengths and durations stay on the CPU. A single sentence needs no lengths.
    """

    def __init__(
        self,
        symbol_count: int,
        feature_count: int,
        channels: int,
        dilations: Sequence[int],
        frame_channels: int,
        frame_dilations: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
        self.feature_count = feature_count
        # Checkpoints store these attribute names.
        self.symbols = nn.Parameter(0.5 * torch.randn(symbol_count, channels))  # token embeddings
        self.endings = nn.Parameter(torch.zeros(FIRST_LETTER, channels))  # of phrase-final breaks
        self.from_places = nn.Linear(5, channels)  # projects the position in the word and phrase
        self.encoder = ResidualStack(channels, dilations, dropout)
        self.norm, self.dropout = nn.LayerNorm(channels), PooledDropout(dropout / 2)
        self.to_timing = nn.Linear(channels, STATES + 1)  # the duration head
        self.to_states = nn.Linear(channels, STATES * frame_channels)
        self.to_state_means = nn.Linear(frame_channels, feature_count)
        self.from_progress = nn.Linear(2, frame_channels)  # projects the position in the state
        self.decoder = ResidualStack(frame_channels, frame_dilations, 0)
        self.to_frames = nn.Linear(frame_channels, _REDUCTION_FACTOR * feature_count)

    def encode_tokens(
        self, tokens: Tensor, token_counts: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the state embeddings and the predicted duration targets.

        Their shapes are (tokens * STATES, frame_channels) and (tokens, STATES + 1).
        """
        index = torch.arange(tokens.shape[0], device=tokens.device)
        is_break = tokens < FIRST_LETTER
        word_start, word_end = _find_enclosing_boundaries(is_break)
        phrase_start, phrase_end = _find_enclosing_boundaries(is_break & (tokens != SPACE))
        in_word = torch.stack([index - word_start, word_end - index, word_end - word_start], 1)
        in_phrase = torch.stack([index - phrase_start, phrase_end - index], 1)
        positions = [(in_word.clamp(max=9) - 3) / 2.5, in_phrase.clamp(max=100).log1p() - 2.5]
        rows = F.embedding(tokens, self.symbols) + F.embedding(tokens[phrase_end], self.endings)
        rows = rows + self.from_places(torch.cat(positions, 1))
        rows = self.dropout(self.norm(self.encoder(self.dropout(rows), token_counts)))
        states = self.to_states(rows).view(-1, self.to_state_means.in_features)
        return states, self.to_timing(rows).float() + _DURATION_BIAS

    def decode_states(
        self, states: Tensor, durations: Tensor, frame_counts: Tensor | None = None
    ) -> Tensor:
        """Return normalised features, (frames, columns), for (tokens, STATES) `durations`."""
        lengths, device = durations.flatten(), states.device
        ends = lengths.cumsum(0)
        total_frames: Any = ends[-1].item()
        torch._check(total_frames >= 2)
        end_counts = ends.new_zeros(total_frames + 1).scatter_add(0, ends, torch.ones_like(ends))
        frame_states = end_counts.cumsum(0)[:-1]
        offsets = torch.arange(total_frames) - (ends - lengths)[frame_states]
        position = 2 * ((offsets + 0.5) / lengths[frame_states]) - 1  # in the state, from -1 to 1
        positions = move_to_device(torch.stack([position, position.abs()], 1), device)
        rows = states.index_select(0, move_to_device(frame_states, device))
        rows = rows + self.from_progress(positions)
        if frame_counts is None:
            starts = torch.arange(0, total_frames, _REDUCTION_FACTOR)
            rows = F.pad(rows, (0, 0, 0, 1))
            frames = self.to_frames(self.decoder((rows[starts] + rows[starts + 1]) / 2, None))
            return frames.view(-1, self.feature_count)[torch.arange(total_frames)].float()
        windows = compute_window_indices(
            frame_counts, torch.arange(_REDUCTION_FACTOR), _REDUCTION_FACTOR
        )
        step_counts = -(-frame_counts // _REDUCTION_FACTOR)
        rows = self.decoder(gather_rows(rows, move_to_device(windows, device)).mean(1), step_counts)
        unpadded = move_to_device((windows.flatten() < len(frame_states)).nonzero()[:, 0], device)
        return self.to_frames(rows).view(-1, self.feature_count).index_select(0, unpadded).float()
