"""Synthetic recordings without speech, from which a model learns to output nothing."""

import math

import numpy as np

from speechlab.audio.augmentation.synthetic import (
    SyntheticNoise,
    apply_random_equaliser,
    sample_impulse_response,
    sample_random_curve,
)
from speechlab.audio.augmentation.waveform import add_reverb
from speechlab.audio.io import Samples

_NOISE_FAMILY = 100  # disjoint from the noises that are added to speech
_DURATION_RANGE_S = (1.5, 4)
_F0_RANGE_HZ = (250, 2500)  # mostly above that of speech, so that a lone vowel stays speech
_MAX_HARMONICS = 24


def generate_nonspeech(rng: np.random.Generator, sample_rate: int) -> Samples:
    """Return a few seconds of continuous noise, of impacts or of pitched calls, with peak 0.5."""
    length = round(rng.uniform(*_DURATION_RANGE_S) * sample_rate)
    noise = SyntheticNoise(sample_rate, _NOISE_FAMILY)
    samples = np.resize(noise.sample_waveform(rng), length)
    kind = rng.choice(["noise", "impacts", "calls"], p=[0.4, 0.25, 0.35])
    if kind != "noise":
        source = np.resize(noise.sample_waveform(rng), length)
        if kind == "calls":
            source = _generate_harmonics(rng, length, sample_rate) + source * rng.uniform() ** 3
        events = source * _generate_envelope(
            rng, length, sample_rate, is_percussive=kind == "impacts"
        )
        samples = events / np.abs(events).max() + samples * 10 ** rng.uniform(-4.5, -1)
    samples = apply_random_equaliser(samples, rng, std_db=7)
    if rng.random() < 0.5:
        samples = add_reverb(samples, sample_impulse_response(rng, sample_rate))
    return (samples * 0.5 / np.abs(samples).max()).astype(np.float32)


def _generate_harmonics(rng: np.random.Generator, length: int, sample_rate: int) -> np.ndarray:
    """Return a harmonic tone with a gliding pitch and a fixed spectrum, at unit variance."""
    glide = sample_random_curve(rng, int(rng.integers(2, 30)), np.linspace(0, 1, length))
    f0_hz = np.exp(rng.triangular(*np.log(_F0_RANGE_HZ)[[0, 0, 1]]) + rng.uniform(0, 0.25) * glide)
    phase = 2 * math.pi * np.cumsum(f0_hz) / sample_rate
    count = int(np.clip(sample_rate / 2 / f0_hz.max(), 1, _MAX_HARMONICS))
    harmonics = np.arange(1, count + 1)
    amplitudes = harmonics ** -rng.uniform(0, 2.5) * np.exp(rng.normal(0, 0.8, count))
    tone = amplitudes @ np.sin(harmonics[:, None] * phase)
    return tone / tone.std()


def _generate_envelope(
    rng: np.random.Generator, length: int, sample_rate: int, is_percussive: bool
) -> np.ndarray:
    """Return the gain of repeated events of a similar duration, with gaps between them."""
    envelope = np.zeros(length)
    duration_s = math.exp(rng.uniform(*np.log((0.02, 0.6) if is_percussive else (0.1, 1.5))))
    gap_s, start = rng.uniform(0.05, 1), int(rng.integers(length // 4))
    while start < length:
        times = np.linspace(0, 1, round(duration_s * rng.uniform(0.6, 1.4) * sample_rate))
        shape = np.exp(-6 * times) if is_percussive else np.sqrt(4 * times * (1 - times))
        envelope[start : start + len(shape)] = rng.uniform(0.4, 1) * shape[: length - start]
        start += len(shape) + round(gap_s * rng.uniform(0.5, 1.5) * sample_rate)
    return envelope
