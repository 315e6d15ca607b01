"""Caching of the signatures that identify recordings, so that only a first run decodes for them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speechlab.audio.fingerprint import FINGERPRINT_SAMPLE_RATE
from speechlab.corpora.identity import SpanIndex, compute_signature
from speechlab.corpora.record import Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.training.cache import FeatureCache


def build_span_index(cache_directory: Path | None) -> SpanIndex:
    """Return an index that keeps its signatures in `cache_directory`, if that is given."""
    if cache_directory is None:
        return SpanIndex()
    cache = FeatureCache(
        cache_directory, FINGERPRINT_SAMPLE_RATE, compute_signature, {"features": "signature"}
    )

    def read_cached_signatures(utterances: Sequence[Utterance]) -> dict[Utterance, np.ndarray]:
        # The task reports unusable audio when it computes its features.
        entries = cache.fill_usable(utterances, Diagnostics())
        return {utterance: entry.load() for utterance, entry in entries.items()}

    return SpanIndex(read_cached_signatures)
