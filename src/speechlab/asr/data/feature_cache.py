"""The cached features of a recogniser's corpus, its perturbed copies and clips without speech."""

import math
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import soxr
import torch

from speechlab.asr.predictor import Recogniser
from speechlab.audio.augmentation.nonspeech import generate_nonspeech
from speechlab.audio.augmentation.synthetic import SyntheticNoise, apply_random_equaliser
from speechlab.audio.augmentation.waveform import add_noise
from speechlab.audio.io import Samples
from speechlab.console import console
from speechlab.corpora.identity import SpanIndex
from speechlab.corpora.record import Utterance
from speechlab.errors import require
from speechlab.training.cache import CacheEntry, FeatureCache
from speechlab.training.cache_files import FLOAT16_BYTES

_RESERVED_BYTES = 1e9  # for the run's checkpoints
_MAX_NONSPEECH_CLIPS = 200
_MAX_COPIES = 4
_SPEED_CHANGE_RANGE = (0.05, 0.15)
_SNR_RANGE_DB = (10, 30)


def build_feature_cache(
    recogniser: Recogniser, directory: Path, device: torch.device, span_index: SpanIndex
) -> FeatureCache:
    """Return the cache of `recogniser.compute_features`, which it runs on `device`."""
    model = deepcopy(recogniser).to(device).eval()

    def compute_features(samples: np.ndarray) -> np.ndarray:
        return model.compute_features(samples).cpu().numpy()

    if not (frontend := recogniser.frontend):
        name = "asr_running" if recogniser.look_ahead_s else "asr_log_mel"
        settings = {"features": name, "n_mels": recogniser.log_mel.n_mels}
        return FeatureCache(directory, recogniser.sample_rate, compute_features, settings)

    def check_disk_space(utterances: Sequence[Utterance]) -> None:
        hours = span_index.compute_duration_s(utterances) / 3600
        bytes_per_hour = 3600 * frontend.frames_per_s * frontend.feature_size * FLOAT16_BYTES
        size = f"{hours * bytes_per_hour / 1e9:.2f} GB, at {bytes_per_hour / 1e9:.2f} GB an hour"
        existing_directory = next(p for p in (directory, *directory.parents) if p.exists())
        free_bytes = shutil.disk_usage(existing_directory).free
        require(
            hours * bytes_per_hour + _RESERVED_BYTES <= free_bytes,
            f"The features of {frontend.source} need {size}, and {_RESERVED_BYTES / 1e9:g} GB "
            f"should remain, but the disk of {directory} has {free_bytes / 1e9:.2f} GB free. "
            "Set data.cache_dir to another disk, or select fewer frontend.layers.",
        )
        console.print(f"Encoding {60 * hours:,.0f} min of audio into the cache: {size}.")

    key = {"features": "asr_encoder", "encoder": frontend.compute_cache_key()}
    return FeatureCache(directory, recogniser.sample_rate, compute_features, key, check_disk_space)


def cache_perturbed_copies(
    cache: FeatureCache, durations_s: Mapping[Utterance, float], total_s: float
) -> dict[Utterance, list[CacheEntry]]:
    """Return the features of about `total_s` of copies of the utterances, spread evenly over them.

    An encoder's features cannot be perturbed as a spectrogram can, so the waveforms are.
    """
    utterances, copies = list(durations_s), defaultdict(list)
    copy_count = min(total_s / max(sum(durations_s.values()), 1), _MAX_COPIES)
    for index in range(math.ceil(copy_count)):
        fraction = min(copy_count - index, 1)
        positions = np.linspace(0, len(utterances) - 1, round(fraction * len(utterances)))
        selected = [utterances[position] for position in positions.round().astype(int)]
        perturb = partial(_perturb_waveform, sample_rate=cache.sample_rate, copy_index=index)
        for utterance, entry in cache.with_transform(perturb, index).fill(selected).items():
            if isinstance(entry, CacheEntry):
                copies[utterance].append(entry)
    return dict(copies)


def _perturb_waveform(samples: Samples, sample_rate: int, copy_index: int) -> Samples:
    """Return `samples` at another speed and, at random, through an equaliser and in noise."""
    rng = np.random.default_rng([copy_index, len(samples)])  # not the run's seed: sweeps share it
    speed = 1 + rng.choice([-1, 1]) * rng.uniform(*_SPEED_CHANGE_RANGE)
    samples = soxr.resample(samples, speed * sample_rate, sample_rate)
    if rng.random() < 0.5:
        samples = apply_random_equaliser(samples, rng)
    if rng.random() < 0.5:
        noise = SyntheticNoise(sample_rate, family=0).sample_waveform(rng)
        samples = add_noise(samples, noise, rng.uniform(*_SNR_RANGE_DB), rng)
    return samples


def cache_nonspeech_clips(cache: FeatureCache, utterance_count: int) -> list[CacheEntry]:
    """Return the features of synthetic clips without speech: one for every two utterances."""
    count = min(utterance_count // 2 + 1, _MAX_NONSPEECH_CLIPS)

    def compute_clips() -> list[np.ndarray]:
        generators = map(np.random.default_rng, range(count))
        return [cache.compute(generate_nonspeech(rng, cache.sample_rate)) for rng in generators]

    return cache.derive_entries("nonspeech", count, compute_clips)
