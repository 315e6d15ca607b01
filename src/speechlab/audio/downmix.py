"""Downmixing to mono that does not cancel a signal whose polarity differs between channels."""

import numpy as np

_WINDOW_S = 0.25
_ANALYSIS_RATE = 1000  # in Hz: a correlation at lag 0 needs no anti-aliasing filter
_MIN_ANALYSIS_LENGTH = 64
# Thresholds of 2 <x, y> / (<x, x> + <y, y>), which is -1 where x and y cancel completely.
_CANCELLING = -0.8
_CANCELLING_IN_WINDOW = -0.9
_PARTLY_CANCELLING = -0.2
_MAX_DELAY_S = 0.03  # between two microphones
_MAX_DELAY_ANALYSIS_LENGTH = 1 << 20


def downmix(frames: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the (samples,) mix of floating-point (samples, channels) `frames`.

    This is the channels' mean, except where one channel has the opposite polarity of another.
    Such a pair has the weights 1.5 and -0.5 instead of 1 and 1. Negating one channel would
    cancel whatever else the two have in phase.
    """
    length, channel_count = frames.shape
    if channel_count == 1:
        return frames[:, 0]
    mix = sum(frames.T[1:], frames.T[0])  # numpy's `mean` is slow on a short axis
    step = max(sample_rate // _ANALYSIS_RATE, 1)
    window_length = min(round(_WINDOW_S * sample_rate), length - 1) // step * step
    if window_length >= _MIN_ANALYSIS_LENGTH * step:
        with np.errstate(all="ignore"):  # the caller reports samples that are not finite
            is_opposed = _detect_opposed_pairs(frames, sample_rate, window_length, step)
        for index in np.flatnonzero(is_opposed.any(axis=(1, 2))):
            is_last = index == len(is_opposed) - 1
            window = slice(index * window_length, None if is_last else (index + 1) * window_length)
            mix[window] = frames[window] @ _compute_weights(is_opposed[index])
    mix /= np.float32(channel_count)
    return mix


def _detect_opposed_pairs(
    frames: np.ndarray, sample_rate: int, window_length: int, step: int
) -> np.ndarray:
    """Return a (windows, channels, channels) mask of the pairs that have opposite polarity."""
    window_count = (len(frames) - 1) // window_length
    end, shape = window_count * window_length, (frames.shape[1], window_count, -1)
    samples = np.array(frames.T[:, :end:step], np.float32, order="C").reshape(shape)
    # The first difference suppresses hum and rumble, which may be in phase and louder than speech.
    differences = np.array(frames.T[:, 1 : end + 1 : step], np.float32, order="C").reshape(shape)
    differences -= samples
    samples -= samples.mean(axis=2, keepdims=True)
    products, difference_products = (
        values.transpose(1, 0, 2) @ values.transpose(1, 2, 0) for values in (samples, differences)
    )
    similarity = _normalise_products(products.sum(axis=0))
    difference_similarity = _normalise_products(difference_products.sum(axis=0))
    is_opposed = np.minimum(similarity, difference_similarity) < _CANCELLING
    for first, second in np.argwhere(np.triu(~is_opposed & (similarity < _PARTLY_CANCELLING))):
        is_opposed[first, second] = _is_inverted(frames[:, first], frames[:, second], sample_rate)
    # One source or one passage may be inverted in a recording that is otherwise in phase.
    return is_opposed | (
        (_normalise_products(products) < _CANCELLING_IN_WINDOW)
        & (_normalise_products(difference_products) < _CANCELLING)
    )


def _normalise_products(products: np.ndarray) -> np.ndarray:
    """Return (..., channels, channels) inner products divided by each pair's mean energy."""
    energies = np.diagonal(products, axis1=-2, axis2=-1)
    return 2 * products / (energies[..., :, None] + energies[..., None, :])


def _is_inverted(first: np.ndarray, second: np.ndarray, sample_rate: int) -> bool:
    """Return whether the cross-correlation peak is negative. That of a mere delay is positive."""
    first, second = (
        channel[:_MAX_DELAY_ANALYSIS_LENGTH] - channel.mean() for channel in (first, second)
    )
    max_lag = round(_MAX_DELAY_S * sample_rate)
    size = 1 << (len(first) + max_lag).bit_length()
    correlation = np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size).conj())
    correlation = np.roll(correlation, max_lag)[: 2 * max_lag + 1]
    return bool(-correlation.min() > correlation.max())


def _compute_weights(is_opposed: np.ndarray) -> np.ndarray:
    """Return each channel's weight, given the (channels, channels) mask of opposed pairs."""
    weights = np.ones(len(is_opposed), np.float32)
    for channel in range(1, len(weights)):
        references = np.flatnonzero(is_opposed[:channel, channel] & (weights[:channel] > 0))
        if len(references):
            weights[references[0]] += 0.5
            weights[channel] = -0.5
    return weights
