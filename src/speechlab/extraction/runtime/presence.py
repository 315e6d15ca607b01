"""Detection of the target over time: in one stream, in both (a single speaker), or absent.

Each segment is classified as a whole, so that a single speaker is either kept or muted, and never
fragmented. This module imports only numpy, because an export contains a copy of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from speechlab.extraction.runtime.segmentation import Segmenter
from speechlab.extraction.runtime.statistics import (
    SUM_INDEX,
    SpeakerEmbeddings,
    Statistics,
    find_label_boundaries,
    normalise_vectors,
)

# Maps (segments, 2) spans and a (segments, candidates) mask to the pretrained embeddings.
SegmentEmbedder = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MAX_TURN_BLOCKS = 160  # 20 s
# A pretrained embedding is given shorter segments, to find the changes that the verifier misses.
_MAX_EMBEDDED_TURN_BLOCKS = 26
# Two segments of one recording share their channel, and so need a higher cosine similarity than
# a segment and an enrolment do, by this much.
_LINK_MARGIN = 0.15
_MAX_POOLING_SHIFT = 2  # in log-odds, so that a wrong link cannot override clear evidence
# A stream is clearly the target above these log-odds, if the verifier prefers it by this much.
_CLEAR_LOG_ODDS, _CLEAR_COSINE_MARGIN = 2.5, 0.3
_STREAM_SELECTION_SCALE = 2  # the two streams share a session, so their difference is reliable


class Decision(NamedTuple):
    """A segmentation, with the target's presence probability in each segment."""

    boundaries: np.ndarray  # (segments + 1,), in blocks
    presence: np.ndarray  # (segments,)
    gains: np.ndarray  # (segments, 2): the gain of each stream, if the segment is kept


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logits`, without overflow."""
    return np.exp(-np.logaddexp(0, -logits))


@dataclass(frozen=True)
class PresenceDetector(Segmenter):
    """Segments a recording and estimates the target's presence in each segment.

    The field names are the keys of `rules` in an export's settings.json.

    Attributes:
        slopes: the logistic regression's coefficients for `compute_features`.
        offset: the prior log-odds of presence.
        half_reliability_frames: the number of speech frames that has a reliability of 0.5.
    """

    slopes: list[float]
    offset: float
    half_reliability_frames: float

    def detect_target(
        self, blocks: Statistics, enrolment: SpeakerEmbeddings, embed_segments: SegmentEmbedder
    ) -> Decision:
        """Return the segments of `blocks`, with the presence and stream gains of each."""
        max_blocks = _MAX_EMBEDDED_TURN_BLOCKS if enrolment.pretrained.size else _MAX_TURN_BLOCKS
        target_embedding = normalise_vectors(enrolment.verifier)
        boundaries, is_two_speaker = self.find_segments(blocks, target_embedding, max_blocks)
        segments = blocks.sum_segments(boundaries)
        is_used = self.select_candidates(is_two_speaker)
        embed_candidates = partial(embed_segments, np.array([*pairwise(boundaries)]))
        candidates = self._embed_candidates(segments, is_used, enrolment, embed_candidates)
        log_odds, pooled_log_odds = (
            self.compute_log_odds(speakers, enrolment, is_two_speaker[:, None])
            for speakers in (candidates, self._pool_speakers(candidates, is_used))
        )
        log_odds += (pooled_log_odds - log_odds).clip(-_MAX_POOLING_SHIFT, _MAX_POOLING_SHIFT)
        log_odds[~is_used] = -np.inf
        presence = compute_sigmoid(log_odds.max(1)) * (segments.weights[:, SUM_INDEX] > 0)
        # A short interruption barely changes a long turn's mean overlap, but must be removed too.
        is_single_speaker = np.repeat(~is_two_speaker, np.diff(boundaries))
        is_interrupted = is_single_speaker & self.detect_overlap(blocks)
        fine_boundaries = np.union1d(boundaries, find_label_boundaries(is_interrupted))
        indices = np.searchsorted(boundaries, fine_boundaries[:-1], "right") - 1
        # Only the verifier is fine enough in time to choose the stream of an interruption.
        fine = SpeakerEmbeddings.from_segments(
            blocks.sum_segments(fine_boundaries), candidates.pretrained[indices]
        )
        stream_log_odds = np.where(
            is_two_speaker[indices, None], log_odds[indices], self.compute_log_odds(fine, enrolment)
        )
        has_streams = is_two_speaker[indices] | is_interrupted[fine_boundaries[:-1]]
        gains = np.where(has_streams[:, None], self._compute_stream_gains(stream_log_odds), 1)
        return Decision(fine_boundaries, presence[indices], gains)

    def select_candidates(self, is_two_speaker: np.ndarray) -> np.ndarray:
        """Return a (segments, candidates) mask of those that may be the target."""
        is_second_used = is_two_speaker & (not self.is_guided)
        return np.column_stack([is_two_speaker, is_second_used, ~is_two_speaker])

    def compute_features(
        self, first: SpeakerEmbeddings, second: SpeakerEmbeddings, is_separated: np.ndarray | bool
    ) -> np.ndarray:
        """Return the (..., 4) features of a comparison. The arguments are broadcast.

        These are the verifier's cosine similarity, the pretrained embedding's, a constant, and
        whether `first` is a separated stream. Each is scaled by the reliability, which falls with
        the amount of speech, so the presence in a short segment is near the prior.
        """
        half = self.half_reliability_frames + 1e-12
        reliability = np.sqrt(first.weight / (first.weight + half))
        reliability = reliability * np.sqrt(second.weight / (second.weight + half))
        pairs = (first.verifier, second.verifier), (first.pretrained, second.pretrained)
        cosines = [(normalise_vectors(a) * normalise_vectors(b)).sum(-1) for a, b in pairs]
        features = np.stack([*cosines, reliability, reliability * is_separated], -1)
        return features * reliability[..., None]

    def compute_log_odds(
        self,
        first: SpeakerEmbeddings,
        second: SpeakerEmbeddings,
        is_separated: np.ndarray | bool = False,
    ) -> np.ndarray:
        """Return the log-odds that `first` and `second` are of the same speaker."""
        return self.compute_features(first, second, is_separated) @ self.slopes + self.offset

    def _embed_candidates(
        self,
        segments: Statistics,
        is_used: np.ndarray,
        enrolment: SpeakerEmbeddings,
        embed_candidates: Callable[[np.ndarray], np.ndarray],
    ) -> SpeakerEmbeddings:
        """Return the embeddings of each segment's candidates.

        The pretrained model, which takes most of the time, first embeds the candidate that the
        verifier prefers. If that is clearly the target, the other one's embedding stays zero.
        """
        cosines = normalise_vectors(segments.embeddings) @ normalise_vectors(enrolment.verifier)
        best = np.where(is_used, cosines, -np.inf).argmax(1)
        is_best = best[:, None] == np.arange(SUM_INDEX + 1)
        pretrained = embed_candidates(is_best)
        candidates = SpeakerEmbeddings.from_segments(segments, pretrained)
        is_clear = self.compute_log_odds(candidates, enrolment, True)[is_best] > _CLEAR_LOG_ODDS
        is_clear &= abs(cosines[:, 0] - cosines[:, 1]) > _CLEAR_COSINE_MARGIN
        pretrained += embed_candidates(is_used & ~is_best & ~is_clear[:, None])
        return SpeakerEmbeddings.from_segments(segments, pretrained)

    def _compute_stream_gains(self, log_odds: np.ndarray) -> np.ndarray:
        # When the streams match about equally, a weighted sum has less error than the wrong one.
        first = compute_sigmoid(_STREAM_SELECTION_SCALE * (log_odds[:, 0] - log_odds[:, 1]))
        first = np.ones_like(first) if self.is_guided else first
        return np.column_stack([first, 1 - first])

    def _pool_speakers(
        self, candidates: SpeakerEmbeddings, is_used: np.ndarray
    ) -> SpeakerEmbeddings:
        """Return each candidate summed with those of the same speaker in consecutive segments.

        A fragment is then classified with the rest of its turn, and not on its own weak evidence.
        """
        totals = SpeakerEmbeddings(
            *(values.reshape(is_used.size, *values.shape[2:]).copy() for values in candidates)
        )
        owners = np.arange(is_used.size).reshape(is_used.shape)  # each candidate's row in `totals`
        margin = _LINK_MARGIN * (self.slopes[0] + self.slopes[1])
        for index in range(1, len(owners)):
            previous, current = (owners[i, is_used[i]] for i in (index - 1, index))
            features = self.compute_features(
                totals.select_rows(previous[:, None]), totals.select_rows(current), False
            )
            scores = features @ self.slopes + self.offset - margin * features[..., 2]
            while scores.max() > 0:
                row, column = np.unravel_index(scores.argmax(), scores.shape)
                for values in totals:
                    values[previous[row]] += values[current[column]]
                owners[index, owners[index] == current[column]] = previous[row]
                scores[row], scores[:, column] = 0, 0
        return totals.select_rows(owners)
