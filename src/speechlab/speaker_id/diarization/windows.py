"""The speech regions of a recording, and the windows of them that are embedded."""

import numpy as np

from speechlab.audio import silero
from speechlab.audio.io import Samples
from speechlab.audio.vad import find_runs

_WINDOW_S = 1.5
_OFFSET_PROBABILITY = 0.15
_MIN_PAUSE_S = 0.55
_MARGINS_S = (-0.13, 0.1)  # before and after a region; less in total than the shortest pause
_LENGTH_STEP_S = 0.25  # so that short windows have few lengths, and can be batched


def find_speech_regions(samples: Samples) -> np.ndarray:
    """Return the (regions, 2) start and end in seconds of the speech in 16 kHz `samples`."""
    probabilities = silero.compute_speech_probabilities(samples)
    regions: list[list[float]] = []
    for start, end in find_runs(probabilities > _OFFSET_PROBABILITY):
        if (probabilities[start:end] > silero.SPEECH_PROBABILITY).sum() < silero.MIN_SPEECH_FRAMES:
            continue
        start_s, end_s = start * silero.HOP_S, end * silero.HOP_S
        if regions and start_s - regions[-1][1] < _MIN_PAUSE_S:
            regions[-1][1] = end_s
        else:
            regions.append([start_s, end_s])
    padded = np.reshape(regions, (-1, 2)) + _MARGINS_S
    return padded.clip(0, len(samples) / silero.SAMPLE_RATE)


def tile_regions(regions_s: np.ndarray) -> np.ndarray:
    """Return the (windows, 2) start and end in seconds of windows spread evenly over each region.

    A window lasts `_WINDOW_S`, unless its region is shorter.
    """
    windows = [np.zeros((0, 2))]
    for start_s, end_s in regions_s:
        duration_s = end_s - start_s
        step_count = max(duration_s // _LENGTH_STEP_S, 1)
        length_s = min(step_count * _LENGTH_STEP_S, _WINDOW_S, duration_s)
        count = round((duration_s - length_s) / _WINDOW_S) + 1
        offsets = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        windows.append((start_s + offsets * (duration_s - length_s))[:, None] + [0, length_s])
    return np.concatenate(windows)


def slice_windows(samples: Samples, sample_rate: int, windows_s: np.ndarray) -> list[Samples]:
    """Return a view of `samples` for each row of `windows_s`. Its length follows its duration."""
    return [
        samples[round(start_s * sample_rate) :][: round((end_s - start_s) * sample_rate)]
        for start_s, end_s in windows_s
    ]


def interpolate_scores(
    scores: np.ndarray, windows_s: np.ndarray, regions_s: np.ndarray, times_s: np.ndarray
) -> np.ndarray:
    """Return (times, columns) for (windows, columns) `scores`, interpolated within each region.

    The ascending `times_s` take the nearest region's scores.
    """
    centres_s, boundaries_s = windows_s.mean(1), (regions_s[:-1, 1] + regions_s[1:, 0]) / 2
    window_groups = np.split(np.arange(len(scores)), centres_s.searchsorted(boundaries_s))
    time_groups = np.split(times_s, times_s.searchsorted(boundaries_s))
    return np.concatenate(
        [
            np.stack([np.interp(times, centres_s[rows], column) for column in scores[rows].T], 1)
            for rows, times in zip(window_groups, time_groups, strict=True)
        ]
    )
