"""Signal level: per frame, and the active speech level of a recording."""

import math

import numpy as np
from scipy import ndimage, signal

from speechlab.audio.io import Samples

_SMOOTHING_S = 0.03
_HANGOVER_S = 0.2
_MARGIN_DB = 15.9  # the active level minus the activity threshold
_END_PADDING_S = 0.35  # appended silence, so that the last word also has its hangover
_STOPBAND_EDGE_HZ = 79.6  # gives a passband edge of 200 Hz
_LOWPASS_CUTOFF_HZ = 5500


def compute_active_level(samples: Samples, sample_rate: int) -> float:
    """Return the active speech level (ITU-T P.56, method B) as an RMS amplitude.

    It is measured from 200 Hz to 5.5 kHz. Digital silence gives 0.
    """
    sections = signal.cheby2(5, 50, _STOPBAND_EDGE_HZ, "highpass", fs=sample_rate, output="sos")
    if sample_rate > 2.5 * _LOWPASS_CUTOFF_HZ:
        sections = np.vstack(
            [sections, signal.butter(5, _LOWPASS_CUTOFF_HZ, fs=sample_rate, output="sos")]
        )
    speech = signal.sosfilt(sections, np.pad(samples, (0, round(_END_PADDING_S * sample_rate))))
    energy = float(np.square(speech).sum())
    if not energy:
        return 0.0
    decay = math.exp(-1 / (_SMOOTHING_S * sample_rate))
    envelope = signal.lfilter([(1 - decay) ** 2], [1, -2 * decay, decay**2], np.abs(speech))
    radius = round(_HANGOVER_S * sample_rate / 2)
    thresholds = np.sort(ndimage.maximum_filter1d(envelope, 2 * radius + 1, origin=radius))
    # With thresholds[n] as the activity threshold, len(thresholds) - n samples are active.
    levels = np.sqrt(energy / np.arange(len(thresholds), 0, -1))
    return float(levels[np.argmax(levels <= thresholds * 10 ** (_MARGIN_DB / 20))])


def compute_frame_levels_db(samples: Samples, hop: int, smoothing_frames: int = 4) -> np.ndarray:
    """Return the power in dBFS of each `hop` samples, without DC offset.

    The power is averaged over `smoothing_frames` frames, and floored at -120 dB.
    """
    padded = np.pad(samples, (0, -len(samples) % hop), mode="edge").reshape(-1, hop)
    power = ndimage.uniform_filter1d(padded.var(1).astype(float), smoothing_frames)
    return 10 * np.log10(np.maximum(power, 1e-12))
