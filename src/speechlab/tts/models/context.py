"""The trees' context features: a token's neighbours, and its position in the word and phrase."""

import numpy as np

from speechlab.tts.models.alphabet import FIRST_LETTER, SPACE, START, STATES

_CONTEXT_RADIUS = 3


def build_token_context(tokens: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return (tokens, context features).

    `embeddings` has one row per symbol, and acoustically similar symbols have similar rows.
    """
    index, is_break = np.arange(len(tokens)), tokens < FIRST_LETTER
    word_start, word_end = _find_enclosing_boundaries(is_break)
    phrase_start, phrase_end = _find_enclosing_boundaries(is_break & (tokens != SPACE))
    previous_non_space, next_non_space = _find_enclosing_boundaries(tokens != SPACE)
    embedded, word_index = embeddings[tokens], np.cumsum(is_break)
    # The first component is the level, so runs of loud letters approximate syllable nuclei.
    is_loud = ~is_break & (embedded[:, 0] > np.median(embeddings[FIRST_LETTER:, 0]))
    syllable_index = np.cumsum(is_loud & ~np.roll(is_loud, 1))
    outer_offsets = (-_CONTEXT_RADIUS, _CONTEXT_RADIUS)
    columns = [
        embedded,
        tokens,
        _gather_clipped(embedded, _gather_clipped(previous_non_space, index - 1)),
        _gather_clipped(embedded, _gather_clipped(next_non_space, index + 1)),
        *(_gather_clipped(tokens, index + offset) for offset in (-1, 1)),
        *(_gather_clipped(embedded, index + offset)[:, :3] for offset in (-2, 2)),
        *(_gather_clipped(embedded, index + offset)[:, :2] for offset in outer_offsets),
        _gather_clipped(embedded, word_end - 1)[:, :2],
        np.minimum(index - word_start, 8),
        np.minimum(word_end - index, 8),
        np.minimum(word_end - word_start, 10),
        np.minimum(syllable_index - syllable_index[word_start], 4),
        np.minimum(syllable_index[word_end] - syllable_index, 4),
        np.log1p(index - phrase_start),
        np.log1p(phrase_end - index),
        np.minimum(word_index[phrase_end] - word_index, 4),
        tokens[phrase_end],
        tokens[phrase_start] == START,
    ]
    return np.column_stack(columns).astype(np.float32)


def build_state_context(token_context: np.ndarray) -> np.ndarray:
    """Return (tokens * STATES, context features + 1), with the state index as the last column.

    Durations are excluded: they leak how a letter was pronounced, which is unknown at synthesis.
    Including them lowers MCD, but also intelligibility.
    """
    states = np.tile(np.arange(STATES, dtype=np.float32), len(token_context))
    return np.column_stack([token_context.repeat(STATES, 0), states])


def _find_enclosing_boundaries(is_boundary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the nearest boundary at or before each token, and at or after it."""
    indices = np.arange(len(is_boundary))
    after = np.minimum.accumulate(np.where(is_boundary, indices, indices[-1])[::-1])[::-1]
    return np.maximum.accumulate(indices * is_boundary), after


def _gather_clipped(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return values[indices.clip(0, len(values) - 1)]
