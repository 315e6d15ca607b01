"""The statistics from which the target is detected.

This module imports only numpy, because an export contains a copy of it.
"""

from typing import NamedTuple

import numpy as np

BLOCK_FRAMES = 4
SUM_INDEX = 2  # the three candidates are the two streams and their sum


class Statistics(NamedTuple):
    """Sums of frame statistics over blocks or segments, which are the first axis."""

    embeddings: np.ndarray  # (..., candidates, embedding size): weighted, from the verifier
    weights: np.ndarray  # (..., candidates): the number of speech frames
    energy: np.ndarray
    overlap: np.ndarray  # the part of `energy` in which the streams carry different signals

    def select_rows(self, rows: slice | np.ndarray) -> "Statistics":
        """Return `rows` of the first axis."""
        return Statistics(*(values[rows] for values in self))

    def sum_segments(self, boundaries: np.ndarray) -> "Statistics":
        """Return the sums between consecutive `boundaries`, which index the first axis."""
        rows = self.select_rows(slice(boundaries[0], boundaries[-1]))
        return Statistics(*(np.add.reduceat(v, boundaries[:-1] - boundaries[0]) for v in rows))


class Analysis(NamedTuple):
    """The networks' outputs for a mixture."""

    streams: np.ndarray  # (2, samples)
    blocks: Statistics


class SpeakerEmbeddings(NamedTuple):
    """Embeddings of a speaker, with any leading axes. They are sums, and so can be added."""

    verifier: np.ndarray
    pretrained: np.ndarray  # of size 0 if the model has none
    weight: np.ndarray  # the number of speech frames

    @classmethod
    def from_segments(cls, segments: Statistics, pretrained: np.ndarray) -> "SpeakerEmbeddings":
        """Return the candidates of `segments`, given their pretrained unit embeddings."""
        # Each stream counts all of the segment's speech, so that the two are scored alike.
        weights = segments.weights[:, SUM_INDEX, None].repeat(SUM_INDEX + 1, 1)
        return cls(segments.embeddings, pretrained * weights[..., None], weights)

    def select_rows(self, rows: np.ndarray) -> "SpeakerEmbeddings":
        """Return `rows` of the first axis."""
        return SpeakerEmbeddings(*(values[rows] for values in self))


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` scaled to unit L2 norm along the last axis."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def compute_moving_average(values: np.ndarray, width: int) -> np.ndarray:
    """Return the centred, zero-padded moving average along the first axis."""
    padded = np.pad(values, [(width // 2, width // 2)] + [(0, 0)] * (values.ndim - 1))
    shifted = (padded[shift : shift + len(values)] for shift in range(1, width))
    return sum(shifted, padded[: len(values)]) / width


def find_label_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return 0, the indices at which `labels` changes, and its length."""
    return np.r_[0, np.flatnonzero(np.diff(labels)) + 1, len(labels)]
