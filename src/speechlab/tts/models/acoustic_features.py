"""The columns of the acoustic features, which a voice predicts for every 5 ms frame."""

import numpy as np

BAND_CENTRES_HZ = (500, 1500, 2700, 4200, 6500)
PITCH_REFERENCE_HZ = 150

# The columns count from the end, because the order of the cepstrum depends on the sample rate.
PITCH = -1  # octaves above `PITCH_REFERENCE_HZ`, interpolated through unvoiced frames
VOICING = -2
BANDS = slice(VOICING - len(BAND_CENTRES_HZ), VOICING)  # band periodicity, in [0, 1]
CEPSTRUM = slice(0, BANDS.start)


def count_features(order: int) -> int:
    """Return the number of columns, for a mel-cepstrum of `order`."""
    return order + 1 - BANDS.start


def compute_f0_hz(features: np.ndarray) -> np.ndarray:
    """Return the continuous F0 of `features`."""
    return PITCH_REFERENCE_HZ * np.exp2(features[:, PITCH])


def build_band_filters(sample_rate: int, n_fft: int) -> np.ndarray:
    """Return triangular filters, (bands, bins), that sum to one in each bin."""
    bins_hz = np.fft.rfftfreq(n_fft, 1 / sample_rate)
    peaks = np.eye(len(BAND_CENTRES_HZ))
    return np.stack([np.interp(bins_hz, BAND_CENTRES_HZ, peak) for peak in peaks]).astype("f4")
