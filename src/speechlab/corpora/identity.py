"""Identification of utterances by their decoded audio, whatever their path, format or size.

Audio is described by *spans*: int64 rows of a fingerprint (four words), the duration of the
fingerprinted audio, and a start and an end within it, all three in milliseconds. An utterance has a
span within its file. A segment has a second one that covers only its own audio, so that it also
matches a copy that was cut into a file.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from speechlab.audio.fingerprint import (
    FINGERPRINT_BYTES,
    FINGERPRINT_SAMPLE_RATE,
    compute_fingerprint,
)
from speechlab.audio.io import AudioError, Samples, read_audio
from speechlab.corpora.record import Utterance

# Returns `compute_signature` of each utterance whose audio has one.
SignatureReader = Callable[[Sequence[Utterance]], Mapping[Utterance, np.ndarray]]

_WORD_COUNT = FINGERPRINT_BYTES // 8
_DURATION, _START, _END = range(_WORD_COUNT, _WORD_COUNT + 3)
_MAX_DIFFERING_BITS = 16
_DURATION_TOLERANCE_MS = 150  # a codec's delay and padding
_MAX_OVERLAP_MS = 100  # adjacent segments often share their margins
_CHUNK_SIZE = 64


def compute_signature(samples: Samples) -> np.ndarray:
    """Return the fingerprint and the duration in ms of `samples`, as a vector of bytes."""
    duration_ms = np.array([round(1000 * len(samples) / FINGERPRINT_SAMPLE_RATE)], "<i8")
    return np.concatenate([compute_fingerprint(samples), duration_ms.view(np.uint8)])


def read_signatures(utterances: Sequence[Utterance]) -> dict[Utterance, np.ndarray]:
    """Return the signatures of `utterances` without a cache, decoding each file once."""
    by_file = defaultdict(list)
    for utterance in utterances:
        by_file[utterance.audio].append(utterance)
    signatures = {}
    for path, segments in by_file.items():
        with suppress(AudioError):
            recording = read_audio(path, FINGERPRINT_SAMPLE_RATE)
            for segment in segments:
                with suppress(AudioError):
                    samples = segment.slice_recording(recording, FINGERPRINT_SAMPLE_RATE)
                    signatures[segment] = compute_signature(samples)
    return signatures


class Spans(NamedTuple):
    """The spans of a list of utterances."""

    rows: np.ndarray  # (spans, 7)
    utterance_indices: np.ndarray  # (spans,)


class SpanIndex:
    """Computes the spans of utterances, and memoises their signatures."""

    def __init__(self, reader: SignatureReader = read_signatures) -> None:
        self._reader = reader
        self._signatures: dict[Utterance, list[int] | None] = {}

    def get_spans(self, utterances: Sequence[Utterance]) -> Spans:
        """Return the spans of `utterances`. Absent, unreadable or silent audio has none."""
        keys = [_get_signature_keys(utterance) for utterance in utterances]
        unique_keys = dict.fromkeys(key for pair in keys for key in pair)
        missing = [key for key in unique_keys if key not in self._signatures]
        signatures = self._reader(missing)
        for key in missing:
            is_read = key in signatures
            self._signatures[key] = (
                signatures[key].astype(np.uint8).view("<i8").tolist() if is_read else None
            )
        rows, indices = [], []
        for index, utterance in enumerate(utterances):
            for position, key in enumerate(keys[index]):
                if signature := self._signatures[key]:
                    start_ms, end_ms = 0, signature[_DURATION]
                    if position == 0:  # the whole file
                        start_ms = round(1000 * utterance.start_s)
                        end_ms = min(round(1000 * (utterance.end_s or end_ms)), end_ms)
                    rows.append([*signature, start_ms, end_ms])
                    indices.append(index)
        return Spans(np.array(rows, np.int64).reshape(-1, _END + 1), np.array(indices, np.int64))

    def compute_duration_s(self, utterances: Sequence[Utterance]) -> float:
        """Return the total duration of those of `utterances` that have a span."""
        rows, indices = self.get_spans(utterances)
        first_rows = rows[np.unique(indices, return_index=True)[1]]
        return float((first_rows[:, _END] - first_rows[:, _START]).sum() / 1000)


def _get_signature_keys(utterance: Utterance) -> list[Utterance]:
    """Return the utterance's file and, if it is a segment, that segment, both without labels."""
    if utterance.audio == utterance.annotation:
        return []
    keys = [Utterance("", utterance.audio)]
    if utterance.start_s or utterance.end_s is not None:
        keys.append(
            Utterance("", utterance.audio, start_s=utterance.start_s, end_s=utterance.end_s)
        )
    return keys


class Matches(NamedTuple):
    """Pairs of spans that share audio."""

    query_indices: np.ndarray
    reference_indices: np.ndarray
    is_equal: np.ndarray  # whether the pair has the same start and end too


def match_spans(queries: np.ndarray, references: np.ndarray) -> Matches:
    """Return every pair of a query and a reference that overlap in copies of the same audio."""
    query_order = np.argsort(queries[:, _DURATION], kind="stable")
    reference_order = np.argsort(references[:, _DURATION], kind="stable")
    durations_ms = references[reference_order, _DURATION]
    first_words = references[reference_order, 0].view(np.uint64)
    pairs = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, bool))]
    for offset in range(0, len(queries), _CHUNK_SIZE):
        chunk = query_order[offset : offset + _CHUNK_SIZE]
        start, stop = np.searchsorted(
            durations_ms,
            [
                queries[chunk[0], _DURATION] - _DURATION_TOLERANCE_MS,
                queries[chunk[-1], _DURATION] + _DURATION_TOLERANCE_MS + 1,
            ],
        )
        # One word excludes nearly all pairs, at a fraction of the cost of the whole comparison.
        distances = np.bitwise_count(queries[chunk, :1].view(np.uint64) ^ first_words[start:stop])
        rows, columns = np.nonzero(distances <= _MAX_DIFFERING_BITS)
        query_indices, reference_indices = chunk[rows], reference_order[start + columns]
        is_match, is_equal = _compare_spans(queries[query_indices], references[reference_indices])
        pairs.append((query_indices[is_match], reference_indices[is_match], is_equal[is_match]))
    return Matches(*map(np.concatenate, zip(*pairs, strict=True)))


def _compare_spans(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pair of rows, whether they share audio and whether their bounds agree."""
    differing_bits = np.bitwise_count((first ^ second)[:, :_WORD_COUNT].view(np.uint64)).sum(1)
    differences_ms = np.abs(first[:, _DURATION:] - second[:, _DURATION:])
    starts, ends = (np.stack([first[:, column], second[:, column]]) for column in (_START, _END))
    overlap_ms = ends.min(0) - starts.max(0)
    is_match = (
        (differing_bits <= _MAX_DIFFERING_BITS)
        & (differences_ms[:, 0] <= _DURATION_TOLERANCE_MS)
        & (overlap_ms > np.minimum(_MAX_OVERLAP_MS, (ends - starts).min(0) / 2))
    )
    return is_match, (differences_ms <= _DURATION_TOLERANCE_MS).all(1)
