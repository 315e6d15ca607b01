"""F0 tracking by Praat's autocorrelation method, with a speaker-adapted search range."""

import numpy as np
import parselmouth

from speechlab.audio.io import Samples

MAX_PITCH_RANGE_HZ = (50.0, 700.0)
_RANGE_ESTIMATION_STEP_S = 0.04
_MIN_DURATION_S = 0.1  # Praat needs three periods of the pitch floor
_FLOOR_FACTOR, _CEILING_FACTOR = 0.65, 1.9  # after De Looze and Hirst (2008)


def track_pitch(
    samples: Samples, sample_rate: int, step_s: float, range_hz: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame times in seconds and the F0 in Hz, which is 0 in unvoiced frames.

    Args:
        samples: (samples,). Less than 0.1 s gives a single unvoiced frame.
        sample_rate: the sample rate in Hz.
        step_s: the frame shift.
        range_hz: the pitch floor and ceiling.
    """
    if len(samples) < _MIN_DURATION_S * sample_rate:
        return np.zeros(1), np.zeros(1)
    pitch = parselmouth.Sound(samples, sample_rate).to_pitch_ac(
        step_s, range_hz[0], pitch_ceiling=range_hz[1]
    )
    return pitch.xs(), pitch.selected_array["frequency"]


def sample_voiced_f0(samples: Samples, sample_rate: int) -> np.ndarray:
    """Return the F0 in Hz of voiced frames at a coarse step, for `estimate_pitch_range`."""
    _, f0_hz = track_pitch(samples, sample_rate, _RANGE_ESTIMATION_STEP_S, MAX_PITCH_RANGE_HZ)
    return f0_hz[f0_hz > 0]


def estimate_pitch_range(f0_hz: np.ndarray) -> tuple[float, float]:
    """Return a speaker's pitch floor and ceiling in Hz, narrow enough to exclude octave errors."""
    if not len(f0_hz):
        return MAX_PITCH_RANGE_HZ
    lower_quartile, upper_quartile = np.quantile(f0_hz, [0.25, 0.75])
    return max(_FLOOR_FACTOR * lower_quartile, 40.0), _CEILING_FACTOR * upper_quartile
