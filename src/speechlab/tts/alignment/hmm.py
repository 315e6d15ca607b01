"""Batched left-to-right hidden Markov models with uniform transition probabilities.

A sequence is a chain of tokens with the same number of states each. Both functions take:

- `scores`: (frames, batch, states), emission log-likelihoods, padded with any finite value.
- `skip_log_odds`: (batch, tokens), the log-odds of skipping each token, -inf for a mandatory one.
  The first and last tokens are never skipped.
- `frame_counts` and `token_counts`: (batch,), the unpadded lengths.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_LOG_ZERO = -1e30


def compute_viterbi_durations(
    scores: Tensor, skip_log_odds: Tensor, frame_counts: Tensor, token_counts: Tensor
) -> np.ndarray:
    """Return the number of frames in each state on the best path, (batch, states)."""
    alphas = _compute_forward_scores(scores, skip_log_odds, torch.maximum).numpy()
    states_per_token = scores.shape[2] // skip_log_odds.shape[1]
    entry_log_odds = np.full(alphas.shape[1:], _LOG_ZERO, np.float32)
    entry_log_odds[:, 1 + states_per_token :: states_per_token] = skip_log_odds[:, :-1].numpy()
    durations = np.zeros(alphas.shape[1:], int)
    rows, end_frames = np.arange(len(frame_counts)), frame_counts.numpy()
    state = token_counts.numpy() * states_per_token
    transitions = np.array([[0], [1], [states_per_token + 1]])  # self-loop, next state, skip
    for frame in reversed(range(len(alphas))):
        is_active = frame < end_frames
        durations[rows, state] += is_active
        candidates = alphas[frame - 1][rows, np.maximum(state - transitions, 0)]
        candidates[2] += entry_log_odds[rows, state]
        state = np.maximum(state - transitions[candidates.argmax(0), 0] * is_active, 1)
    return durations[:, 1:]


def compute_state_posteriors(
    scores: Tensor, skip_log_odds: Tensor, frame_counts: Tensor, token_counts: Tensor
) -> Tensor:
    """Return the forward-backward posteriors, shaped as `scores`, with 0 in padded frames."""
    max_frames, batch_size, max_states = scores.shape
    max_tokens = skip_log_odds.shape[1]
    state_counts = token_counts * (max_states // max_tokens)
    frame_order = _build_reversal_indices(frame_counts, max_frames).T[:, :, None].expand_as(scores)
    state_order = _build_reversal_indices(state_counts, max_states).expand_as(scores)
    token_order = _build_reversal_indices(token_counts, max_tokens)

    def reverse_sequences(values: Tensor) -> Tensor:
        return values.gather(0, frame_order).gather(2, state_order)

    forward = _compute_forward_scores(scores, skip_log_odds, torch.logaddexp)[:, :, 1:]
    reversed_skips = skip_log_odds[torch.arange(batch_size)[:, None], token_order]
    backward = _compute_forward_scores(reverse_sequences(scores), reversed_skips, torch.logaddexp)
    joint = forward + reverse_sequences(backward[:, :, 1:]) - scores
    joint.masked_fill_(torch.arange(max_states) >= state_counts[:, None], _LOG_ZERO)
    posteriors = joint.sub_(joint.amax(2, keepdim=True)).clamp_(min=-60).softmax(2)
    return posteriors.mul_((torch.arange(max_frames)[:, None] < frame_counts)[:, :, None])


def _compute_forward_scores(
    scores: Tensor, skip_log_odds: Tensor, combine: Callable[..., Tensor]
) -> Tensor:
    """Return the score of reaching each state, (frames, batch, 1 + states). Column 0 is log 0."""
    max_frames, batch_size, max_states = scores.shape
    stride = max_states // skip_log_odds.shape[1]
    alphas = scores.new_empty(max_frames, batch_size, max_states + 1)
    alphas[0], alphas[:, :, 0] = _LOG_ZERO, _LOG_ZERO
    alphas[0, :, 1] = scores[0, :, 0]
    current, previous = alphas[:, :, 1:].unbind(), alphas[:, :, :-1].unbind()
    entries = alphas[:, :, 1 + 2 * stride :: stride].unbind()
    exits = alphas[:, :, stride : max_states - stride : stride].unbind()
    log_odds = skip_log_odds[:, 1:-1].clamp(min=_LOG_ZERO)
    for frame, score in enumerate(scores[1:]):
        combine(current[frame], previous[frame], out=current[frame + 1])
        combine(entries[frame + 1], exits[frame] + log_odds, out=entries[frame + 1])
        current[frame + 1].add_(score)
    return alphas


def _build_reversal_indices(lengths: Tensor, width: int) -> Tensor:
    """Return (batch, width) indices that reverse each sequence and do not move its padding."""
    indices = torch.arange(width)
    return torch.where(indices < lengths[:, None], lengths[:, None] - 1 - indices, indices)
