"""Sampling F0 at fixed points of each vowel, from a Praat file or from audio."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage, signal

from speechlab.audio.io import AUDIO_SUFFIXES, read_audio
from speechlab.audio.pitch import (
    MAX_PITCH_RANGE_HZ,
    estimate_pitch_range,
    sample_voiced_f0,
    track_pitch,
)
from speechlab.corpora.praat import read_pitch
from speechlab.errors import require
from speechlab.prosody.annotation.record import Span, Unit

PitchMethod = Literal["robust", "pysfc"]

_SAMPLE_RATE = 16000
_HOP_S = 0.005
_MEDIAN_FILTER_SIZE = 5
_MAX_STEP_ST = 5  # a larger change between consecutive frames is a tracking error
_JUMP_CONTEXT_S = 0.5
_OUTLIER_DISTANCE_ST = 9
_CEILING_HEADROOM = 1.35  # questions and exclamations far exceed a speaker's typical range
_MIN_FRAMES_PER_VOWEL = 3
_MAX_FRAME_DISTANCE_S = 0.03  # from a pitch point to the nearest voiced frame
_STYLISED_STEP_S = 0.04  # a PitchTier with a larger median step is interpolated linearly


class PitchSource(NamedTuple):
    """The contents of a PitchTier or a PointProcess, or an audio file that is not tracked yet."""

    path: Path
    voiced_f0_hz: np.ndarray  # a sample, for estimating the speaker's range
    times_s: np.ndarray | None = None  # None for audio
    f0_hz: np.ndarray | None = None  # None for audio and for a PointProcess

    @property
    def is_point_process(self) -> bool:
        """Whether `times_s` holds pitch marks."""
        return self.times_s is not None and self.f0_hz is None


def read_pitch_source(path: Path, turns_s: Sequence[Span] = ()) -> PitchSource:
    """Read a PitchTier or a PointProcess, or sample the F0 of an audio file.

    If the file has several speakers, `turns_s` restricts `voiced_f0_hz` to one speaker's turns.
    """
    if path.suffix.lower() in AUDIO_SUFFIXES:
        samples = read_audio(path, _SAMPLE_RATE)
        if turns_s:
            sample_spans = (np.array(turns_s) * _SAMPLE_RATE).astype(int)
            samples = np.concatenate([samples[start:end] for start, end in sample_spans])
            require(len(samples), f"{path} ends before the turn at {turns_s[0][0]:.2f} s.")
        return PitchSource(path, sample_voiced_f0(samples, _SAMPLE_RATE))
    times_s, f0_hz = read_pitch(path)
    value_times_s, values_hz = _convert_marks_to_f0(times_s) if f0_hz is None else (times_s, f0_hz)
    if turns_s:
        values_hz = values_hz[np.searchsorted(np.ravel(turns_s), value_times_s) % 2 == 1]
    is_in_range = (values_hz > MAX_PITCH_RANGE_HZ[0]) & (values_hz < MAX_PITCH_RANGE_HZ[1])
    return PitchSource(path, values_hz[is_in_range], times_s, f0_hz)


def estimate_speaker_range(sources: Sequence[PitchSource]) -> tuple[float, float]:
    """Return the F0 floor and ceiling in Hz of the speaker of `sources`."""
    voiced_f0_hz = np.concatenate([source.voiced_f0_hz for source in sources])
    floor_hz, ceiling_hz = estimate_pitch_range(voiced_f0_hz)
    return floor_hz, _CEILING_HEADROOM * ceiling_hz


def track_audio_pitch(
    audio_path: Path, range_hz: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame times in seconds and the F0 in Hz of an audio file."""
    return track_pitch(read_audio(audio_path, _SAMPLE_RATE), _SAMPLE_RATE, _HOP_S, range_hz)


def track_source(source: PitchSource, range_hz: tuple[float, float]) -> PitchSource:
    """Return `source` with `times_s` and `f0_hz` tracked, if it is an audio file."""
    if source.times_s is not None:
        return source
    return PitchSource(source.path, source.voiced_f0_hz, *track_audio_pitch(source.path, range_hz))


def sample_pitch(
    source: PitchSource,
    units: Sequence[Unit],
    points: Sequence[float],
    range_hz: tuple[float, float],
    method: PitchMethod = "robust",
) -> np.ndarray:
    """Return the (units, points) F0 in Hz, with NaN at unvoiced points and tracking errors.

    Args:
        points: the sampling positions, as fractions of a vowel's duration.
        range_hz: the speaker's F0 floor and ceiling.
    """
    times_s, f0_hz = source.times_s, source.f0_hz
    vowels_s = np.array([unit.vowel_s for unit in units])
    if method == "pysfc":
        require(source.is_point_process, f"{source.path}: pitch=pysfc requires a PointProcess.")
        return _sample_like_pysfc(np.asarray(times_s), vowels_s, points)
    point_times_s = compute_point_times(units, points)
    if times_s is None:
        times_s, f0_hz = track_audio_pitch(source.path, range_hz)
    elif f0_hz is None:
        times_s, f0_hz = _convert_marks_to_f0(times_s)
    elif len(times_s) > 1 and np.median(np.diff(times_s)) > _STYLISED_STEP_S:
        return np.interp(point_times_s, times_s, f0_hz)

    vowel_indices = np.searchsorted(vowels_s[:, 0], times_s, "right") - 1
    is_valid = (
        (vowel_indices >= 0)
        & (times_s <= vowels_s[vowel_indices, 1])
        & (f0_hz >= range_hz[0])
        & (f0_hz <= range_hz[1])
    )
    times_s, pitch_st = times_s[is_valid], 12 * np.log2(f0_hz[is_valid])
    boundaries = np.searchsorted(vowel_indices[is_valid], np.arange(len(units) + 1))
    contexts = np.searchsorted(times_s, vowels_s + np.array([-_JUMP_CONTEXT_S, _JUMP_CONTEXT_S]))
    sampled_st = np.full(point_times_s.shape, np.nan)
    for index in np.flatnonzero(np.diff(boundaries) >= _MIN_FRAMES_PER_VOWEL):
        frames = slice(boundaries[index], boundaries[index + 1])
        is_inlier = _select_inlier_frames(pitch_st[frames], pitch_st[slice(*contexts[index])])
        if is_inlier.sum() >= _MIN_FRAMES_PER_VOWEL:
            sampled_st[index] = _interpolate_points(
                point_times_s[index], times_s[frames][is_inlier], pitch_st[frames][is_inlier]
            )
    sampled_st[_find_outlier_vowels(sampled_st)] = np.nan
    return np.exp2(sampled_st / 12)


def compute_point_times(units: Sequence[Unit], points: Sequence[float]) -> np.ndarray:
    """Return the (units, points) times in seconds of the fractions `points` of each vowel."""
    vowels_s = np.array([unit.vowel_s for unit in units])
    return vowels_s[:, :1] + np.diff(vowels_s) * np.array(points)


def _interpolate_points(
    point_times_s: np.ndarray, times_s: np.ndarray, pitch_st: np.ndarray
) -> np.ndarray:
    """Return the median-filtered pitch at `point_times_s`, or NaN where no frame is near."""
    smoothed_st = ndimage.median_filter(pitch_st, _MEDIAN_FILTER_SIZE, mode="nearest")
    is_near = np.abs(point_times_s[:, None] - times_s).min(1) <= _MAX_FRAME_DISTANCE_S
    return np.where(is_near, np.interp(point_times_s, times_s, smoothed_st), np.nan)


def _select_inlier_frames(vowel_st: np.ndarray, context_st: np.ndarray) -> np.ndarray:
    """Return a frame mask. If the pitch jumps, only the level nearest the context's is kept."""
    steps_st = np.diff(vowel_st, prepend=vowel_st[0])
    is_jump = np.abs(steps_st) > _MAX_STEP_ST
    if not is_jump.any():
        return ~is_jump
    levels_st = np.cumsum(steps_st * is_jump)
    nearest_index = np.abs(vowel_st - np.median(context_st)).argmin()
    return np.abs(levels_st - levels_st[nearest_index]) < _MAX_STEP_ST


def _find_outlier_vowels(sampled_st: np.ndarray) -> np.ndarray:
    """Return the indices of vowels far from both neighbours, or an octave from their only one."""
    voiced_indices = np.flatnonzero(np.isfinite(sampled_st).any(1))
    if len(voiced_indices) < 3:
        return voiced_indices[:0]
    steps_st = np.diff(np.nanmean(sampled_st[voiced_indices], 1))
    is_large = np.abs(steps_st) > _OUTLIER_DISTANCE_ST
    is_inner_outlier = is_large[:-1] & is_large[1:] & (steps_st[:-1] * steps_st[1:] < 0)
    is_edge_octave = np.abs(np.abs(steps_st[[0, -1]]) - 12) < 1
    is_first_outlier, is_last_outlier = is_edge_octave & ~is_inner_outlier[[0, -1]]
    return voiced_indices[np.r_[is_first_outlier, is_inner_outlier, is_last_outlier]]


def _convert_marks_to_f0(marks_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the midpoint in seconds and the F0 in Hz of each pitch period."""
    return (marks_s[1:] + marks_s[:-1]) / 2, 1 / np.maximum(np.diff(marks_s), 1e-9)


def _sample_like_pysfc(
    marks_s: np.ndarray, vowels_s: np.ndarray, points: Sequence[float]
) -> np.ndarray:
    """Reproduce PySFC for comparison, including its treatment of an unvoiced gap as one period."""
    sampled_hz = np.full((len(vowels_s), len(points)), np.nan)
    if len(marks_s) < 2 or marks_s[-1] < 0.15:
        return sampled_hz
    periods_s = np.diff(marks_s)
    f0_hz = 1 / np.where(periods_s > 0, periods_s, 0.001)
    grid_s = np.arange(0, marks_s[-1] + 0.01, _HOP_S)
    resampled_hz = np.interp(grid_s, marks_s, np.r_[f0_hz[0], f0_hz], 0, 0)
    smoothed_hz = signal.filtfilt(signal.firwin(8, 30, fs=1 / _HOP_S), 1, resampled_hz)
    f0_hz = np.interp(marks_s, grid_s, smoothed_hz)
    for index, (start_s, end_s) in enumerate(vowels_s):
        vowel_hz = f0_hz[(marks_s > start_s) & (marks_s < end_s)]
        if len(vowel_hz) >= _MIN_FRAMES_PER_VOWEL:
            sampled_hz[index] = np.interp(points, np.linspace(0, 1, len(vowel_hz)), vowel_hz)
    return np.where(sampled_hz > 0, sampled_hz, np.nan)
