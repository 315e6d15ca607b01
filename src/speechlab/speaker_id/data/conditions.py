"""The acoustic conditions under which validation and test utterances are scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speechlab.audio.augmentation import synthetic
from speechlab.audio.augmentation.waveform import AudioBank, add_noise, add_reverb
from speechlab.audio.io import Samples, as_samples
from speechlab.speaker_id.data.augmentation import create_waveform_rng
from speechlab.training.datamodule import TRIAL_SEED

# Training uses family 0, so validation and test contain no noise that occurs in training.
_VALIDATION_NOISE_FAMILY, _TEST_NOISE_FAMILY = 1, 2
_VALIDATION_SNRS_DB = (10, 5, 0)
_TELEPHONE_SAMPLE_RATE = 8000


@dataclass(frozen=True)
class Condition:
    """A waveform transform that is applied before scoring."""

    name: str  # part of the cache key, and for a test condition the name of its list
    transform: Callable[[Samples, np.random.Generator], Samples]
    cache_key: str = ""  # any other input of `transform`
    snr_db: float | None = None
    noise_paths: tuple[Path, ...] = ()  # the user's recordings that `transform` adds

    def apply_transform(self, samples: Samples) -> Samples:
        """Return the waveform that is scored for `samples`. It is the same in every run."""
        return self.transform(samples, create_waveform_rng(samples, TRIAL_SEED))


UNMODIFIED = Condition("", lambda speech, _: speech)


def build_validation_conditions(sample_rate: int) -> list[Condition]:
    """Return the unmodified, reverberant, telephone-band and noisy conditions.

    A threshold calibrated on one session's clean speech would reject its speakers in another.
    """
    noises = synthetic.SyntheticNoise(sample_rate, _VALIDATION_NOISE_FAMILY)

    def simulate_session(speech: Samples, rng: np.random.Generator) -> Samples:
        speech = add_reverb(speech, synthetic.sample_impulse_response(rng, sample_rate))
        speech = synthetic.apply_random_equaliser(speech, rng)
        return add_noise(speech, noises.sample_waveform(rng), rng.uniform(20, 40), rng)

    def limit_bandwidth(speech: Samples, _: np.random.Generator) -> Samples:
        narrowband = as_samples(speech, _TELEPHONE_SAMPLE_RATE, sample_rate)
        return as_samples(narrowband, sample_rate, _TELEPHONE_SAMPLE_RATE)

    return [
        UNMODIFIED,
        Condition("elsewhere", simulate_session),
        Condition("telephone", limit_bandwidth),
        *(_build_noise_condition("validation", noises, snr_db) for snr_db in _VALIDATION_SNRS_DB),
    ]


def build_test_conditions(
    sample_rate: int, snrs_db: Sequence[float], noise_bank: AudioBank | None
) -> list[Condition]:
    """Return a condition for each SNR, with noise from `noise_bank` or else synthetic noise."""
    if noise_bank is None:
        noises = synthetic.SyntheticNoise(sample_rate, _TEST_NOISE_FAMILY)
        return [_build_noise_condition("generated_noise", noises, snr_db) for snr_db in snrs_db]
    key = repr([(path, path.stat().st_size, path.stat().st_ctime_ns) for path in noise_bank.paths])
    conditions = (_build_noise_condition("added_noise", noise_bank, snr, key) for snr in snrs_db)
    return [replace(condition, noise_paths=tuple(noise_bank.paths)) for condition in conditions]


def _build_noise_condition(
    prefix: str, noises: synthetic.SyntheticNoise | AudioBank, snr_db: float, cache_key: str = ""
) -> Condition:
    def mix_noise(speech: Samples, rng: np.random.Generator) -> Samples:
        return add_noise(speech, noises.sample_waveform(rng), snr_db, rng)

    return Condition(f"{prefix}_{snr_db:g}dB", mix_noise, cache_key, snr_db)
