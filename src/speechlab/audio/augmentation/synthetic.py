"""Synthetic noise, impulse responses and channel responses, which need no recordings."""

import math
from functools import lru_cache

import numpy as np

from speechlab.audio.io import Samples

_NOISES_PER_FAMILY = 256
_NOISE_SAMPLES = 1 << 15
_BABBLE_SOURCE_COUNT = 5


def sample_random_curve(
    rng: np.random.Generator, knot_count: int, positions: np.ndarray
) -> np.ndarray:
    """Return a piecewise linear curve with standard normal knots, at `positions` in [0, 1]."""
    return np.interp(positions, np.linspace(0, 1, knot_count), rng.normal(size=knot_count))


def sample_equaliser_db(rng: np.random.Generator, bin_count: int, std_db: float) -> np.ndarray:
    """Return a smooth random frequency response with a tilt, in dB at linearly spaced bins."""
    octaves = np.log(np.linspace(1, 100, bin_count)) / math.log(100)
    ripple = sample_random_curve(rng, int(rng.integers(4, 12)), octaves)
    tilt = sample_random_curve(rng, 2, octaves)
    return (ripple + tilt) * std_db


def apply_random_equaliser(
    samples: Samples, rng: np.random.Generator, std_db: float = 4
) -> Samples:
    """Return `samples` filtered by a random zero-phase equaliser, to simulate a microphone."""
    size = 1 << len(samples).bit_length()
    response = 10 ** (sample_equaliser_db(rng, size // 2 + 1, std_db) / 20)
    return np.fft.irfft(np.fft.rfft(samples, size) * response)[: len(samples)].astype(np.float32)


def sample_impulse_response(rng: np.random.Generator, sample_rate: int) -> Samples:
    """Return a room impulse response: the direct path, then a diffuse tail 3 to 20 dB weaker."""
    decay_s = rng.uniform(0.1, 0.6)
    times = np.arange(round(decay_s * sample_rate / 2)) / sample_rate
    tail = rng.normal(size=len(times)) * 10 ** (-3 * times / decay_s)
    tail *= 10 ** (-rng.uniform(3, 20) / 20) / np.linalg.norm(tail)
    tail[0] = 1
    return tail.astype(np.float32)


def generate_babble(speech: Samples, rng: np.random.Generator) -> Samples:
    """Return babble noise of the same length, summed from time-reversed copies of `speech`.

    Each copy is speed-perturbed, so that it resembles another speaker.
    """
    speeds = np.exp(
        rng.uniform(0.15, 0.5, _BABBLE_SOURCE_COUNT) * rng.choice([-1, 1], _BABBLE_SOURCE_COUNT)
    )
    indices = np.arange(len(speech))
    starts = rng.integers(len(speech), size=_BABBLE_SOURCE_COUNT)
    sources = (
        np.interp((start - indices * speed) % len(speech), indices, speech)
        for start, speed in zip(starts, speeds, strict=True)
    )
    return sum(sources, np.zeros(len(speech))).astype(np.float32)


class SyntheticNoise:
    """A deterministic set of broadband, engine and crackle noises, stationary or modulated.

    `family` seeds the set, so that training, validation and test noises can be disjoint.
    """

    def __init__(self, sample_rate: int, family: int) -> None:
        self.sample_rate, self.family = sample_rate, family

    def sample_waveform(self, rng: np.random.Generator) -> Samples:
        """Return a random noise waveform with unit variance. It is cached: do not modify it."""
        return _generate_noise(self.sample_rate, self.family, int(rng.integers(_NOISES_PER_FAMILY)))


@lru_cache(maxsize=3 * _NOISES_PER_FAMILY)
def _generate_noise(sample_rate: int, family: int, index: int) -> Samples:
    rng = np.random.default_rng([family, index])
    times = np.linspace(0, 1, _NOISE_SAMPLES)
    source = rng.normal(size=_NOISE_SAMPLES)
    noise_type = rng.choice(["broadband", "engine", "crackle"], p=[0.55, 0.25, 0.2])
    if noise_type == "engine":
        drift = sample_random_curve(rng, int(rng.integers(2, 12)), times) * rng.uniform(0, 0.2)
        cycles_per_sample = np.exp(rng.uniform(math.log(15), math.log(900)) + drift) / sample_rate
        pulses = np.diff(np.floor(np.cumsum(cycles_per_sample)), prepend=0) / np.sqrt(
            cycles_per_sample
        )
        source = pulses + source * 10 ** rng.uniform(-1.5, 0)
    elif noise_type == "crackle":
        source *= np.exp(
            sample_random_curve(rng, int(rng.integers(30, 1000)), times) * rng.uniform(1, 2.5)
        )
    if rng.random() < 0.4:
        source *= np.exp(
            sample_random_curve(rng, int(rng.integers(3, 30)), times) * rng.uniform(0, 1.5)
        )
    spectrum = np.fft.rfft(source - source.mean())
    slope_db = np.log2(np.linspace(1, 100, len(spectrum))) * rng.uniform(-6, 1.5)
    shaped = np.fft.irfft(
        spectrum * 10 ** ((sample_equaliser_db(rng, len(spectrum), 5) + slope_db) / 20)
    )
    return (shaped / shaped.std()).astype(np.float32)
