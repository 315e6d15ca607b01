"""A sentence's tokens, features and state durations, and the conversions of those durations."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from speechlab.tts.models.alphabet import FIRST_LETTER, SPACE, STATES

_MIN_PAUSE_FRAMES = 6


@dataclass(frozen=True)
class Sentence:
    """Token ids, (tokens,), and acoustic features, (frames, columns), the mel-cepstrum first."""

    tokens: np.ndarray
    features: np.ndarray
    # Optional constraints on the alignment: each token's [start, end) frames, (tokens, 2).
    bounds: np.ndarray | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class AlignedSentence(Sentence):
    """A sentence with the number of frames in each state, (tokens, STATES)."""

    durations: np.ndarray


def compute_state_means(values: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """Return (states, columns) means of (frames, columns) `values`, with 0 for a skipped state."""
    lengths = durations.ravel()
    sums = np.add.reduceat(values, np.cumsum(lengths) - lengths, dtype=np.float32)
    return sums * ((lengths > 0) / np.maximum(lengths, 1))[:, None].astype(np.float32)


def to_duration_targets(durations: np.ndarray) -> np.ndarray:
    """Return the square roots of the state durations and of their sum, (tokens, STATES + 1)."""
    return np.sqrt(np.column_stack([durations, durations.sum(1)]), dtype=np.float32)


def to_durations(targets: np.ndarray, tokens: np.ndarray, speed: float = 1) -> np.ndarray:
    """Return `quantise_durations` of NumPy arrays."""
    return quantise_durations(torch.from_numpy(targets), torch.from_numpy(tokens), speed).numpy()


def quantise_durations(targets: Tensor, tokens: Tensor, speed: float | Tensor) -> Tensor:
    """Return integer state durations, (tokens, STATES), whose rounding errors do not accumulate.

    Args:
        targets: predictions of `to_duration_targets`.
        speed: the factor by which all durations are divided.
    """
    frames = targets.clamp(min=0.01).double().square()
    fractions, totals = frames[:, :STATES] / frames[:, :STATES].sum(1, keepdim=True), frames[:, -1]
    # A space has either a pause or none; a prediction of a few frames is the mean of the two.
    totals = totals * ((tokens != SPACE) | (totals >= _MIN_PAUSE_FRAMES))
    totals = torch.maximum(totals / speed, (tokens >= FIRST_LETTER).double())
    ends = (fractions * totals[:, None]).flatten().cumsum(0).round().long()
    return (ends - F.pad(ends, (1, 0))[:-1]).view(-1, STATES)
