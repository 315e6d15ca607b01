"""Segmentation of a recording where its speakers change, or where they swap streams.

This module imports only numpy, because an export contains a copy of it.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from speechlab.core.viterbi import find_best_path
from speechlab.extraction.runtime.statistics import (
    SUM_INDEX,
    Statistics,
    compute_moving_average,
    find_label_boundaries,
    normalise_vectors,
)

_NORM_WINDOW_BLOCKS = 31  # the window over which the norm of the frame embeddings is estimated
_LONG_OVERLAP_WINDOW_BLOCKS = 21
_SHORT_OVERLAP_WINDOW_BLOCKS = 11  # about a few words
_CLEAR_OVERLAP = 2  # relative to the single-speaker threshold
_SWITCH_COST = 4  # in speech frames, times cosine similarity
_NEUTRAL_COSINE = 0.27  # the similarity that scores 0 for the target
_SAME_SPEAKER_COSINE = 0.3
_CHANGE_COST = 16  # of a change between two single speakers, in speech frames


@dataclass(frozen=True)
class Segmenter:
    """Finds segment boundaries, as block indices.

    Attributes:
        lone_overlap: the maximum ratio of overlap to energy in a single-speaker segment.
        is_guided: whether the second stream is never the target.
    """

    lone_overlap: float
    is_guided: bool

    def has_two_speakers(self, segments: Statistics) -> np.ndarray:
        """Return a mask of the segments whose streams carry different speakers."""
        return segments.overlap > self.lone_overlap * segments.energy

    def detect_overlap(self, blocks: Statistics) -> np.ndarray:
        """Return a mask of the runs of overlapped blocks whose overlap is clear at some point."""
        overlap = self._compute_relative_overlap(blocks, _SHORT_OVERLAP_WINDOW_BLOCKS)
        boundaries = find_label_boundaries(overlap > 1)
        peaks = np.maximum.reduceat(overlap, boundaries[:-1])
        return np.repeat(peaks > _CLEAR_OVERLAP, np.diff(boundaries))

    def find_segments(
        self, blocks: Statistics, target_embedding: np.ndarray, max_turn_blocks: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (segments + 1,) boundaries, and a mask of the two-speaker segments.

        Args:
            blocks: the recording's statistics.
            target_embedding: the verifier's unit embedding of the target.
            max_turn_blocks: the maximum length of a single-speaker segment.
        """
        embeddings = _scale_embeddings(blocks)
        scores = embeddings @ target_embedding - _NEUTRAL_COSINE * blocks.weights
        coarse = self._merge_segments(blocks, self._track_target(blocks, scores))
        is_two_speaker = self.has_two_speakers(blocks.sum_segments(coarse))
        changes = [
            start + find_speaker_changes(embeddings[start:end, SUM_INDEX], max_turn_blocks)
            for start, end in np.array([*pairwise(coarse)])[~is_two_speaker]
        ]
        boundaries = np.unique(np.concatenate([coarse, *changes]))
        return boundaries, is_two_speaker[np.searchsorted(coarse, boundaries[:-1], "right") - 1]

    def _compute_relative_overlap(self, blocks: Statistics, width: int) -> np.ndarray:
        """Return the overlap in a window of `width` blocks. 1 is the single-speaker threshold."""
        overlap = compute_moving_average(blocks.overlap, width)
        energy = compute_moving_average(blocks.energy, width)
        return overlap.clip(min=0) / (self.lone_overlap * energy.clip(min=0) + 1e-30)

    def _track_target(self, blocks: Statistics, scores: np.ndarray) -> np.ndarray:
        """Return the boundaries of the Viterbi path through (blocks, candidates) target scores.

        The states are the target in each stream, and the target absent.
        """
        # A single speaker is scored on the sum of the streams, since either may be nearly silent.
        short_overlap = self._compute_relative_overlap(blocks, _SHORT_OVERLAP_WINDOW_BLOCKS)
        scores = np.where(short_overlap[:, None] < 1, scores[:, SUM_INDEX, None], scores)
        scores = scores[:, :1] if self.is_guided else scores[:, :SUM_INDEX]
        # Embeddings of separated speech are less reliable, so their scores are scaled down.
        scores /= 1 + self._compute_relative_overlap(blocks, _LONG_OVERLAP_WINDOW_BLOCKS)[:, None]
        return find_label_boundaries(find_best_path(np.pad(scores, ((0, 0), (0, 1))), _SWITCH_COST))

    def _merge_segments(self, blocks: Statistics, boundaries: np.ndarray) -> np.ndarray:
        """Return `boundaries` without those that have the same speakers on both sides.

        Two segments of one recording match each other far more reliably than either matches the
        enrolment.
        """
        kept = [0]
        for boundary, end in pairwise(boundaries[1:]):
            start = max(kept[-1], boundary - _NORM_WINDOW_BLOCKS * 2)
            neighbours = blocks.sum_segments(np.array([start, boundary, end]))
            before, after = normalise_vectors(neighbours.embeddings)
            cosines = before @ after.T
            is_two_speaker = self.has_two_speakers(neighbours)
            is_swapped = (
                is_two_speaker.all()
                and cosines[0, 1] + cosines[1, 0] > cosines[0, 0] + cosines[1, 1]
            )
            is_speaker_change = cosines[SUM_INDEX, SUM_INDEX] < _SAME_SPEAKER_COSINE
            if is_speaker_change or is_two_speaker[0] != is_two_speaker[1] or is_swapped:
                kept.append(boundary)
        return np.array([*kept, boundaries[-1]])


def find_speaker_changes(embeddings: np.ndarray, max_blocks: int) -> np.ndarray:
    """Return the boundaries that maximise the summed norms of the segments' embeddings.

    That is the maximum-likelihood segmentation if each segment has one mean direction. It needs
    no enrolment, and so is not affected by a change of session.

    Args:
        embeddings: (blocks, size), whose mean norm is about 1 for each speech frame.
        max_blocks: the maximum length of a segment.
    """
    prefix_sums = np.cumsum(np.pad(embeddings, ((1, 0), (0, 0))), 0, dtype=float)
    best_scores, best_starts = np.zeros(len(prefix_sums)), np.zeros(len(prefix_sums), int)
    for end in range(1, len(prefix_sums)):
        starts = slice(max(end - max_blocks, 0), end)
        sums = prefix_sums[end] - prefix_sums[starts]
        scores = best_scores[starts] + np.sqrt(np.einsum("se,se->s", sums, sums))
        best_starts[end] = starts.start + scores.argmax()
        best_scores[end] = scores.max() - _CHANGE_COST
    boundaries = [len(embeddings)]
    while boundaries[-1]:
        boundaries.append(int(best_starts[boundaries[-1]]))
    return np.array(boundaries[::-1])


def _scale_embeddings(blocks: Statistics) -> np.ndarray:
    """Return the embeddings, scaled so that their local mean has norm 1 for each speech frame."""
    mean_embeddings = compute_moving_average(blocks.embeddings, _NORM_WINDOW_BLOCKS)
    mean_weights = compute_moving_average(blocks.weights, _NORM_WINDOW_BLOCKS)
    norms = np.linalg.norm(mean_embeddings, axis=-1) / mean_weights.clip(min=1e-6)
    return blocks.embeddings / (norms[..., None] + 1e-6)
