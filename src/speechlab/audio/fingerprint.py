"""A short acoustic fingerprint that survives lossy coding, resampling and a change of gain.

It is a locality-sensitive hash (Charikar, 2002) of a coarse log spectrogram: the fraction of
differing bits estimates the angle between two spectrograms. The audio cannot be recovered from it.
"""

import hashlib
from functools import cache

import numpy as np

from speechlab.audio.io import AudioError, Samples

FINGERPRINT_SAMPLE_RATE = 8000
FINGERPRINT_BYTES = 32

_FRAME_COUNT = 48  # whatever the duration
_BAND_EDGES_HZ = np.geomspace(150, 3200, 17)  # within the pass band of every speech codec
_DYNAMIC_RANGE_DB = 35  # coding noise dominates below it
_MEAN_SPECTRUM_WEIGHT = 0.2
_MIN_SAMPLE_COUNT = 4 * _FRAME_COUNT
_MIN_FFT_SIZE = 512
_MIN_AMPLITUDE_RANGE = 1e-4  # 16-bit dither stays below it


def compute_fingerprint(samples: Samples) -> np.ndarray:
    """Return the (FINGERPRINT_BYTES,) uint8 fingerprint of audio at `FINGERPRINT_SAMPLE_RATE`.

    Raises:
        AudioError: if the audio is silent or too short to have a spectrogram.
    """
    if len(samples) <= _MIN_SAMPLE_COUNT or np.ptp(samples) < _MIN_AMPLITUDE_RANGE:
        raise AudioError("is silent or too short for a fingerprint")
    power = _compute_band_power(samples)
    levels = np.log(power + power.max() * 10 ** (-_DYNAMIC_RANGE_DB / 10) + 1e-30)
    # The level contour is shared by readings of one sentence, and the mean spectrum by recordings
    # of one speaker. The latter is kept with a small weight, to tell stationary sounds apart.
    levels -= levels.mean(1, keepdims=True)
    levels -= (1 - _MEAN_SPECTRUM_WEIGHT) * levels.mean(0)
    return np.packbits(_get_projections() @ levels.ravel() > 0)


def _compute_band_power(samples: Samples) -> np.ndarray:
    """Return the (frames, bands) power in half-overlapping windows that span all of `samples`."""
    from scipy import fft

    width = 2 * len(samples) // (_FRAME_COUNT + 1)
    size = fft.next_fast_len(max(width, _MIN_FFT_SIZE), real=True)
    window = np.hanning(width).astype(np.float32)
    edge_bins = np.round(_BAND_EDGES_HZ * size / FINGERPRINT_SAMPLE_RATE).astype(int)
    power = np.empty((_FRAME_COUNT, len(edge_bins) - 1))
    for index, start in enumerate(np.linspace(0, len(samples) - width, _FRAME_COUNT, dtype=int)):
        spectrum = fft.rfft(samples[start : start + width] * window, size)
        power[index] = np.add.reduceat(np.abs(spectrum) ** 2, edge_bins)[:-1]
    return power


@cache
def _get_projections() -> np.ndarray:
    """Return the (bits, frames * bands) random signs.

    They come from a hash, as checkpoints store fingerprints and NumPy's generators may change.
    """
    shape = 8 * FINGERPRINT_BYTES, _FRAME_COUNT * (len(_BAND_EDGES_HZ) - 1)
    random_bytes = hashlib.shake_128(b"speechlab fingerprint").digest(shape[0] * shape[1] // 8)
    return np.unpackbits(np.frombuffer(random_bytes, np.uint8)).reshape(shape) * 2.0 - 1
