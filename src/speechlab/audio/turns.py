"""Detection of the turns of a speaker who is much quieter than the rest of a segment.

Features are normalised by a segment's loudest speech, so such a turn needs a segment of its own.
This runs on every short recording, and so does not import SciPy.
"""

import numpy as np

from speechlab.audio.io import Samples
from speechlab.audio.vad import find_runs

_HOP_S = 0.01
_SMOOTHING_FRAMES = 5
_MIN_POWER = 1e-12
_MIN_LOUD_FRAMES = 20  # so that a click does not set the reference level
_LOUD_RANGE_DB = 10
_ATTENUATION_RANGE_DB = (12, 35)  # of a quiet turn, relative to the loud speech
_ACTIVE_RANGE_DB = 15
_MIN_RISE_DB = 10  # from each boundary to the peak, which excludes reverberation and hum
_PAUSE_SMOOTHING_FRAMES = 11  # longer than a stop's closure
_DISTANCE_PENALTY_DB = 0.15  # for each frame between a boundary and the loud speech
_MIN_TURN_FRAMES = 100  # a shorter turn counts only after a pause: it may be a sentence's end
_MIN_PAUSE_FRAMES = 30
_MIN_VOICED_FRAMES = 15  # excludes breaths and handling noise
_MIN_PERIODICITY = 0.5
_F0_RANGE_HZ = (60, 400)


def find_quiet_turn_boundaries(samples: Samples, sample_rate: int) -> list[int]:
    """Return the ascending sample indices that separate quiet turns from louder speech."""
    hop = round(_HOP_S * sample_rate)
    frame_count = len(samples) // hop
    if frame_count < _MIN_TURN_FRAMES:
        return []
    power = samples[: frame_count * hop].reshape(-1, hop).var(axis=1)
    level_db = _compute_smoothed_level_db(power, _SMOOTHING_FRAMES)
    pause_level_db = _compute_smoothed_level_db(power, _PAUSE_SMOOTHING_FRAMES)
    reference_db = np.sort(level_db)[-_MIN_LOUD_FRAMES]
    loud_db = _compute_active_level_db(level_db, reference_db)
    boundaries = []
    for run_start, run_end in find_runs(level_db < reference_db - _LOUD_RANGE_DB):
        if run_end - run_start < _MIN_PAUSE_FRAMES + _MIN_VOICED_FRAMES:
            continue
        start, end, cuts = run_start, run_end, []
        if start > 0:
            start += _find_nearest_pause(pause_level_db[run_start:run_end])
            cuts.append(start)
        if end < frame_count:
            end -= 1 + _find_nearest_pause(pause_level_db[run_start:run_end][::-1])
            cuts.append(end)
        if end - start < _MIN_VOICED_FRAMES:
            continue
        peak_db = level_db[start:end].max()
        active = start + np.flatnonzero(level_db[start:end] > peak_db - _ACTIVE_RANGE_DB)
        attenuation_db = loud_db - _compute_active_level_db(level_db[start:end], peak_db)
        is_isolated = (run_start == 0 or active[0] - run_start >= _MIN_PAUSE_FRAMES) and (
            run_end == frame_count or run_end - active[-1] >= _MIN_PAUSE_FRAMES
        )
        if (
            _ATTENUATION_RANGE_DB[0] <= attenuation_db <= _ATTENUATION_RANGE_DB[1]
            and (is_isolated or np.ptp(active) >= _MIN_TURN_FRAMES)
            and (level_db[cuts] < peak_db - _MIN_RISE_DB).all()
            and _count_voiced_frames(samples, sample_rate, active * hop) >= _MIN_VOICED_FRAMES
        ):
            boundaries += [int(cut) * hop for cut in cuts]
    return boundaries


def _compute_smoothed_level_db(power: np.ndarray, frame_count: int) -> np.ndarray:
    smoothed = np.convolve(power, np.full(frame_count, 1 / frame_count), "same")
    return 10 * np.log10(np.maximum(smoothed, _MIN_POWER))


def _find_nearest_pause(level_db: np.ndarray) -> int:
    """Return the index of a deep minimum of `level_db` near its start, in its first half."""
    level_db = level_db[: len(level_db) // 2]
    return int(np.argmin(level_db + _DISTANCE_PENALTY_DB * np.arange(len(level_db))))


def _compute_active_level_db(level_db: np.ndarray, peak_db: float) -> float:
    """Return the mean level of the frames that are within `_ACTIVE_RANGE_DB` of `peak_db`."""
    return float(level_db[level_db > peak_db - _ACTIVE_RANGE_DB].mean())


def _count_voiced_frames(samples: Samples, sample_rate: int, starts: np.ndarray) -> int:
    """Return how many of the frames at `starts` have an autocorrelation peak in the F0 range."""
    max_lag, min_lag = (sample_rate // f0_hz for f0_hz in _F0_RANGE_HZ)
    frames = samples.take(starts[:, None] + np.arange(3 * max_lag), mode="clip")
    spectra = np.fft.rfft(frames - frames.mean(axis=1, keepdims=True), 4 * max_lag)
    correlation = np.fft.irfft(np.abs(spectra) ** 2)[:, :max_lag]
    # Low-frequency noise also correlates at these lags, but without a zero crossing before them.
    is_peak = (correlation > _MIN_PERIODICITY * correlation[:, :1]) & (
        np.minimum.accumulate(correlation, axis=1) < 0
    )
    return int(is_peak[:, min_lag:].any(axis=1).sum())
