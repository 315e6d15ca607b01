"""Segmentation of a recording at its pauses.

The three public strategies differ in their speech detector: an adaptive threshold for the
recogniser's arbitrary input, a global threshold for a studio take, and voicing for trimming one
utterance. SciPy takes half a second to import, so it is imported where it is used.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from speechlab.audio.io import Samples
from speechlab.audio.turns import find_quiet_turn_boundaries
from speechlab.audio.vad import detect_speech_frames, find_runs

MAX_UNSPLIT_S = 30  # up to this duration, `split_at_pauses` splits only around quiet turns

_HOP_S = 0.01

# `split_at_pauses`, in frames of `_HOP_S`.
_MIN_PAUSE_FRAMES = 30
_MARGIN_FRAMES = 50
_MIN_SPEECH_FRAMES = 8
_MAX_SEGMENT_FRAMES = 2000
_CHUNK_FRAMES = 6000
_SPEECH_BAND_HZ = (200, 3000)
_MIN_LEVEL_RANGE_DB = 4

# `find_speech_segments`.
_TAKE_MIN_SPEECH_FRAMES = 15
_TAKE_MIN_SNR_DB = 9
_TAKE_DYNAMIC_RANGE_DB = 36

# `compute_trim_mask`, in frames of 5 ms. They keep as much silence as Festvox does, because
# silence lowers MCD.
_TRIM_MARGIN_FRAMES = 34
_TRIM_MAX_PAUSE_FRAMES = 80
_TRIM_SHORTENED_PAUSE_FRAMES = 40
_TRIM_WORD_GAP_FRAMES = 10


def split_at_pauses(samples: Samples, sample_rate: int) -> list[slice]:
    """Return the sample ranges of a recording's speech, at the length of training utterances.

    In a long recording, regions with only stationary noise or silence belong to no segment. At any
    length, the turn of a much quieter speaker is a segment of its own.
    """
    is_short = len(samples) <= MAX_UNSPLIT_S * sample_rate
    segments = []
    for span in [slice(0, len(samples))] if is_short else _find_speech_spans(samples, sample_rate):
        offsets = find_quiet_turn_boundaries(samples[span], sample_rate)
        bounds = [span.start, *(span.start + offset for offset in offsets), span.stop]
        segments += [slice(start, end) for start, end in pairwise(bounds)]
    return segments


def _find_speech_spans(samples: Samples, sample_rate: int) -> list[slice]:
    """Return the sample ranges of the speech between pauses, with a margin."""
    from scipy import ndimage

    hop = round(_HOP_S * sample_rate)
    level_db = _compute_speech_band_levels_db(samples, sample_rate, hop)
    is_speech = detect_speech_frames(torch.from_numpy(level_db)[None], _HOP_S)[0].numpy()
    is_speech = ndimage.binary_opening(is_speech, np.ones(3))
    smoothed_db = ndimage.uniform_filter1d(level_db, _MARGIN_FRAMES // 2)
    segments: list[tuple[int, int]] = []
    for start, end in _group_speech_frames(is_speech, _MIN_PAUSE_FRAMES, _MIN_SPEECH_FRAMES):
        context_db = level_db[max(start - _MARGIN_FRAMES, 0) : end + _MARGIN_FRAMES]
        if np.ptp(context_db) > _MIN_LEVEL_RANGE_DB:
            segments += _split_long_segment(start, end, smoothed_db)
    padded = pad_segments(np.reshape(segments, (-1, 2)), _MARGIN_FRAMES, len(level_db))
    return [slice(int(start) * hop, int(end) * hop) for start, end in padded]


def find_speech_segments(samples: Samples, sample_rate: int, min_pause_s: float) -> np.ndarray:
    """Return the start and end in seconds of each speech segment, (segments, 2), with no margin.

    The threshold is global, so the recording's noise level must be stationary.
    """
    from speechlab.audio.level import compute_frame_levels_db

    level_db = compute_frame_levels_db(samples, round(_HOP_S * sample_rate), 3)
    noise_db, speech_db = np.quantile(level_db, [0.1, 0.97])
    floor_db = speech_db - _TAKE_DYNAMIC_RANGE_DB
    is_speech = level_db > max(noise_db + _TAKE_MIN_SNR_DB, floor_db)
    is_loud = level_db > (max(noise_db, floor_db) + speech_db) / 2 - 3
    groups = _group_speech_frames(is_speech, round(min_pause_s / _HOP_S), _TAKE_MIN_SPEECH_FRAMES)
    # A segment with no loud frame is a breath or a click.
    segments = [(start, end) for start, end in groups if is_loud[start:end].any()]
    return np.reshape(segments, (-1, 2)) * _HOP_S


def pad_segments(segments: np.ndarray, margin: float, total_length: float) -> np.ndarray:
    """Return (segments, 2) bounds extended by `margin`, at most to the middle of each pause.

    All arguments have the same unit. The result stays within [0, `total_length`].
    """
    starts, ends = segments.T
    limits = np.r_[0, (starts[1:] + ends[:-1]) / 2, total_length]
    return np.column_stack(
        [np.maximum(starts - margin, limits[:-1]), np.minimum(ends + margin, limits[1:])]
    )


def compute_trim_mask(is_voiced: np.ndarray, is_speech: np.ndarray) -> np.ndarray:
    """Return the mask of 5 ms frames to keep when trimming silence and shortening long pauses.

    This is Festvox's rule, except that a long consonant that adjoins a vowel is never cut.

    Args:
        is_voiced: (frames,), true where there is an F0.
        is_speech: (frames,), true where the level is above the noise.
    """
    from scipy import ndimage

    in_word = _bridge_pauses(is_voiced | is_speech, _TRIM_WORD_GAP_FRAMES)
    near_voicing = ndimage.binary_dilation(
        is_voiced, iterations=2 * _TRIM_MARGIN_FRAMES, mask=in_word
    )
    is_kept = ndimage.maximum_filter1d(near_voicing, _TRIM_WORD_GAP_FRAMES + 1) > 0
    for start, end in find_runs(~is_voiced):
        if start == 0:
            is_kept[max(end - _TRIM_MARGIN_FRAMES, 0) : end] = True
        elif end == len(is_kept):
            is_kept[start : start + _TRIM_MARGIN_FRAMES] = True
        elif end - start <= _TRIM_MAX_PAUSE_FRAMES:
            is_kept[start:end] = True
        else:
            half = _TRIM_SHORTENED_PAUSE_FRAMES // 2
            is_kept[start : start + half] = is_kept[end - half : end] = True
    return is_kept


def _bridge_pauses(is_speech: np.ndarray, min_pause_frames: int) -> np.ndarray:
    """Return `is_speech` with every interior gap shorter than `min_pause_frames` set to true."""
    from scipy import ndimage

    closed = ndimage.binary_closing(np.pad(is_speech, min_pause_frames), np.ones(min_pause_frames))
    return closed[min_pause_frames:-min_pause_frames]


def _group_speech_frames(
    is_speech: np.ndarray, min_pause_frames: int, min_speech_frames: int
) -> list[tuple[int, int]]:
    """Return the frame ranges between pauses that have at least `min_speech_frames` of speech."""
    return [
        (start, end)
        for start, end in find_runs(_bridge_pauses(is_speech, min_pause_frames))
        if is_speech[start:end].sum() >= min_speech_frames
    ]


def _compute_speech_band_levels_db(samples: Samples, sample_rate: int, hop: int) -> np.ndarray:
    from scipy import signal

    from speechlab.audio.level import compute_frame_levels_db

    chunks = np.split(samples, range(_CHUNK_FRAMES * hop, len(samples), _CHUNK_FRAMES * hop))
    cutoffs_hz = [_SPEECH_BAND_HZ[0], min(_SPEECH_BAND_HZ[1], 0.45 * sample_rate)]
    band_pass = signal.butter(2, cutoffs_hz, "bandpass", fs=sample_rate, output="sos")
    return np.concatenate(
        [compute_frame_levels_db(signal.sosfilt(band_pass, chunk), hop, 6) for chunk in chunks]
    )


def _split_long_segment(start: int, end: int, level_db: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield frame ranges of at most `_MAX_SEGMENT_FRAMES`, split at the minima of `level_db`."""
    min_frames = _MAX_SEGMENT_FRAMES // 4
    while end - start > _MAX_SEGMENT_FRAMES:
        search_start = start + min_frames
        search_end = min(start + _MAX_SEGMENT_FRAMES, end - min_frames)
        boundary = search_start + int(level_db[search_start:search_end].argmin())
        yield start, boundary
        start = boundary
    yield start, end
