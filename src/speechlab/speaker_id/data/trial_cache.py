"""The cached features of validation and test trials."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from speechlab.audio.io import Samples
from speechlab.corpora.record import Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.speaker_id.data.conditions import Condition
from speechlab.speaker_id.data.trials import Trial, select_validation_clips
from speechlab.speaker_id.predictor import Identifier
from speechlab.training.cache import CacheEntry, FeatureCache
from speechlab.training.datamodule import TRIAL_SEED


def build_trials(
    utterances: Sequence[Utterance],
    condition: Condition,
    predictor: Identifier,
    cache_directory: Path,
    diagnostics: Diagnostics,
    is_validation: bool,
) -> list[Trial]:
    """Return the trial of each usable utterance under `condition`, filling the cache."""
    extractor, hop_length = predictor.extractor, predictor.extractor.hop_length

    def fill_cache(
        selected: Sequence[Utterance], compute: Callable[[Samples], np.ndarray], *keys: object
    ) -> dict[Utterance, CacheEntry]:
        key = [predictor.settings["features"], TRIAL_SEED, condition.name, condition.cache_key]
        return FeatureCache(
            cache_directory,
            predictor.sample_rate,
            lambda samples: compute(condition.apply_transform(samples)),
            {"voice": [*key, *keys]},
        ).fill_usable(selected, diagnostics)

    def embed_clips(samples: Samples) -> np.ndarray:
        packed = extractor.extract_packed_frames(samples)
        spans = [slice(0, len(packed))]
        if is_validation:
            spans = select_validation_clips(len(packed), extractor.hop_s)
        clips = [(samples[s.start * hop_length : s.stop * hop_length], packed[s]) for s in spans]
        return predictor.embed_speech(clips).cpu().numpy()

    frames = fill_cache(utterances, lambda x: extractor.extract_packed_frames(x).numpy())
    usable, embeddings, speech_flags = list(frames), {}, {}
    if predictor.embedding:
        embeddings = fill_cache(usable, embed_clips, predictor.embedding.sha256, is_validation)
        usable = list(embeddings)
    if not is_validation:
        entries = fill_cache(usable, lambda x: np.array([predictor.has_speech(x)]), "has_speech")
        speech_flags = {u: not entry.is_all_zeros for u, entry in entries.items()}
    return [
        Trial(u, frames[u], condition, embeddings.get(u), speech_flags.get(u, True)) for u in usable
    ]
