"""Flat-start training by Baum-Welch, with one Gaussian per symbol."""

from collections.abc import Sequence

import numpy as np

from speechlab.tts.alignment.trellis import Trellis, compute_sufficient_statistics
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.models.alphabet import FIRST_LETTER, START, STATES

_MAX_FRAMES = 150_000  # more data adds little to a model of this size
# Deterministic annealing, which keeps early alignments from becoming local optima.
_INVERSE_TEMPERATURES = np.geomspace(0.03, 0.4, 14)
_PRIOR_FRAMES = 3
_VARIANCE_FLOOR = 1e-4


def tie_breaks_to_silence(tokens: np.ndarray) -> np.ndarray:
    """Return `tokens` with every break replaced by `START`, so that they share a silence model."""
    return np.where(tokens < FIRST_LETTER, START, tokens)


def fit_flat_start(
    sentences: Sequence[Sentence], observations: Sequence[np.ndarray], symbol_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each symbol's mean and variance, (symbol_count, dimensions), from short sentences."""
    order = np.argsort([len(frames) for frames in observations], kind="stable")
    cumulative_frames = np.cumsum([len(observations[index]) for index in order])
    selected = order[: 1 + np.searchsorted(cumulative_frames, _MAX_FRAMES)]
    # One state per token, and frames of the minimum letter duration: a ninth of the computation.
    subset = [sentences[index] for index in selected]
    pooled = [_pool_frames(observations[index]) for index in selected]
    bounds = [None if s.bounds is None else s.bounds // STATES for s in subset]
    symbols = [tie_breaks_to_silence(sentence.tokens) for sentence in subset]
    all_frames, all_symbols = np.concatenate(pooled), np.concatenate(symbols)
    prior = _PRIOR_FRAMES * np.hstack([1, all_frames.mean(0), np.square(all_frames).mean(0)])
    means, variances = _estimate_gaussians(np.tile(prior, (symbol_count, 1)))
    means[START] = all_frames[all_frames[:, 0] <= np.quantile(all_frames[:, 0], 0.1)].mean(0)
    for inverse_temperature in _INVERSE_TEMPERATURES:
        trellises = [
            Trellis(sentence.tokens, frames, means[ids], variances[ids], limits)
            for sentence, frames, ids, limits in zip(subset, pooled, symbols, bounds, strict=True)
        ]
        statistics = compute_sufficient_statistics(trellises, inverse_temperature)
        totals = np.tile(prior, (symbol_count, 1))
        np.add.at(totals, all_symbols, np.concatenate(statistics))
        means, variances = _estimate_gaussians(totals)
    return means, variances


def _pool_frames(frames: np.ndarray) -> np.ndarray:
    return frames[: len(frames) // STATES * STATES].reshape(-1, STATES, frames.shape[1]).mean(1)


def _estimate_gaussians(statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, squares = np.hsplit(statistics[:, 1:] / statistics[:, :1], 2)
    return means.astype("f4"), (squares - means**2 + _VARIANCE_FLOOR).astype("f4")
