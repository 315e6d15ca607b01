"""Alignment of frames to the HMM states of a text, with one diagonal Gaussian per state."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechlab.tts.alignment import hmm
from speechlab.tts.models.alphabet import FIRST_LETTER, SPACE, STATES

_SPACE_SKIP_LOG_ODDS = 8.0  # of no pause at a plain space, in nats
_OUT_OF_BOUNDS_PENALTY = 30.0  # nats per frame; finite, so that wrong bounds still leave a path
_MAX_BATCH_CELLS = 12_000_000
_MAX_BATCH_SIZE = 64


class Trellis(NamedTuple):
    """One sentence's observations and the Gaussians of its state sequence."""

    tokens: np.ndarray
    observations: np.ndarray  # (frames, dimensions)
    means: np.ndarray  # (states, dimensions)
    variances: np.ndarray
    bounds: np.ndarray | None = None  # see `Sentence.bounds`


def compute_durations(trellises: Sequence[Trellis]) -> list[np.ndarray]:
    """Return the Viterbi state durations in frames, (tokens, STATES) for each trellis."""
    results = {}
    for indices, _, hmm_inputs in _iterate_batches(trellises, 1):
        batch_durations = hmm.compute_viterbi_durations(*hmm_inputs)
        for index, durations in zip(indices, batch_durations, strict=True):
            results[index] = durations.reshape(-1, STATES)[: len(trellises[index].tokens)]
    return [results[index] for index in range(len(trellises))]


def compute_sufficient_statistics(
    trellises: Sequence[Trellis], inverse_temperature: float
) -> list[np.ndarray]:
    """Return each state's expected count, sum and sum of squares, (states, 1 + 2 * dimensions)."""
    results = {}
    for indices, moments, hmm_inputs in _iterate_batches(trellises, inverse_temperature):
        sums = hmm.compute_state_posteriors(*hmm_inputs).permute(1, 2, 0) @ moments
        for index, statistics in zip(indices, sums, strict=True):
            results[index] = statistics[: len(trellises[index].means)].numpy()
    return [results[index] for index in range(len(trellises))]


def _iterate_batches(
    trellises: Sequence[Trellis], inverse_temperature: float
) -> Iterator[tuple[list[int], Tensor, tuple[Tensor, Tensor, Tensor, Tensor]]]:
    """Yield each length-sorted batch's indices, frame moments and arguments for `hmm`."""
    order = sorted(range(len(trellises)), key=lambda index: -len(trellises[index].observations))
    while order:
        longest = trellises[order[0]]
        cell_count = len(longest.observations) * len(longest.means)
        batch_size = np.clip(_MAX_BATCH_CELLS // cell_count, 1, _MAX_BATCH_SIZE)
        indices, order = order[:batch_size], order[batch_size:]
        batch = [trellises[index] for index in indices]
        frames = _pad_arrays([trellis.observations for trellis in batch])
        moments = torch.cat([torch.ones_like(frames[..., :1]), frames, frames.square()], 2)
        weights = _pad_arrays([_compute_density_weights(t) for t in batch]) * inverse_temperature
        skips = _pad_arrays([_get_skip_log_odds(t.tokens) for t in batch]) * inverse_temperature
        lengths = torch.tensor([(len(t.observations), len(t.tokens)) for t in batch])
        frame_counts, token_counts = lengths.T
        scores = moments @ weights.mT
        penalty = _OUT_OF_BOUNDS_PENALTY * inverse_temperature
        for trellis_scores, trellis in zip(scores, batch, strict=True):
            if trellis.bounds is not None:
                states_per_token = len(trellis.means) // len(trellis.tokens)
                starts, ends = torch.from_numpy(trellis.bounds.repeat(states_per_token, 0)).T
                frame = torch.arange(len(trellis_scores))[:, None]
                trellis_scores[:, : len(starts)] -= penalty * ((frame < starts) | (frame >= ends))
        yield indices, moments, (scores.transpose(0, 1), skips, frame_counts, token_counts)


def _compute_density_weights(trellis: Trellis) -> np.ndarray:
    """Return each state's log-density as linear weights of a frame's moments (1, x, x²)."""
    means, variances = trellis.means, trellis.variances
    constant = -0.5 * (means**2 / variances + np.log(variances)).sum(1, keepdims=True)
    return np.hstack([constant, means / variances, -0.5 / variances])


def _get_skip_log_odds(tokens: np.ndarray) -> np.ndarray:
    return np.select([tokens == SPACE, tokens < FIRST_LETTER], [_SPACE_SKIP_LOG_ODDS, 0], -np.inf)


def _pad_arrays(arrays: Sequence[np.ndarray]) -> Tensor:
    return pad_sequence([torch.from_numpy(array).float() for array in arrays], batch_first=True)
