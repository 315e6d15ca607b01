"""An on-disk cache of arrays computed from audio, keyed by the audio file and the settings."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from speechlab.audio.io import AudioError, Samples, read_audio
from speechlab.corpora.record import Utterance
from speechlab.diagnostics import Diagnostics, Problem
from speechlab.parallel import map_in_threads
from speechlab.training.cache_files import (
    CACHE_VERSION,
    CacheEntry,
    find_entry,
    get_file_fingerprint,
    hash_key,
    write_entry,
)


class FeatureCache:
    """Caches one float16 array for each utterance.

    Each entry is a file that is written atomically, so runs can share a directory without locks.

    Args:
        directory: the root of the cache.
        sample_rate: the rate in Hz at which audio is decoded.
        compute: maps an utterance's samples to the array. It may raise `AudioError`.
        settings: JSON-serialisable values that determine the output of `compute`.
        check_misses: is called with the utterances that are about to be computed, if there are any.
    """

    def __init__(
        self,
        directory: Path,
        sample_rate: int,
        compute: Callable[[Samples], np.ndarray],
        settings: dict[str, Any],
        check_misses: Callable[[list[Utterance]], None] | None = None,
    ) -> None:
        key = json.dumps([CACHE_VERSION, sample_rate, settings], sort_keys=True)
        self.directory = directory / hash_key(key)
        self.sample_rate = sample_rate
        self.compute, self.check_misses = compute, check_misses

    @classmethod
    def for_waveforms(cls, directory: Path, sample_rate: int) -> Self:
        """Return a cache of the decoded samples."""
        return cls(directory, sample_rate, np.asarray, {"features": None})

    def with_transform(self, transform: Callable[[Samples], Samples], key: object) -> Self:
        """Return the cache of the transformed audio's features. `key` identifies `transform`."""
        return type(self)(
            self.directory.parent,
            self.sample_rate,
            lambda samples: self.compute(transform(samples)),
            {"features": self.directory.name, "transform": key},
            self.check_misses,
        )

    def fill(self, utterances: Sequence[Utterance]) -> dict[Utterance, CacheEntry | Problem]:
        """Return the entry of each utterance, or the reason why it could not be computed.

        Missing entries are computed, and each recording is decoded once for all its segments.
        """
        results: dict[Utterance, CacheEntry | Problem] = {}
        misses_by_recording = defaultdict(list)
        get_fingerprint = lru_cache(maxsize=1)(get_file_fingerprint)
        for utterance in utterances:  # in one thread, because the lookup is bound by the GIL
            try:
                fingerprint = get_fingerprint(utterance.audio)
            except OSError as error:
                detail = f"{utterance.audio}: {error.strerror}"
                results[utterance] = Problem("Missing audio", detail)
                continue
            path = self._get_entry_path((fingerprint, utterance.start_s, utterance.end_s))
            if entry := find_entry(path):
                results[utterance] = entry
            else:
                misses_by_recording[utterance.audio].append((utterance, path))
        misses = list(misses_by_recording.values())
        if misses and self.check_misses:
            self.check_misses([utterance for pairs in misses for utterance, _ in pairs])
        for entries in map_in_threads(self._compute_recording_entries, misses, "Reading audio"):
            results |= entries
        return {utterance: results[utterance] for utterance in utterances}

    def fill_usable(
        self, utterances: Sequence[Utterance], diagnostics: Diagnostics
    ) -> dict[Utterance, CacheEntry]:
        """Return the entries of `fill` that succeeded, and add the failures to `diagnostics`."""
        results = self.fill(utterances)
        diagnostics.problems += [entry for entry in results.values() if isinstance(entry, Problem)]
        return {u: entry for u, entry in results.items() if isinstance(entry, CacheEntry)}

    def derive_entries(
        self, key: object, entry_count: int, compute: Callable[[], Sequence[np.ndarray]]
    ) -> list[CacheEntry]:
        """Return the entries of arrays that are derived from several recordings.

        Args:
            key: determines the arrays through its `repr`. Include the source entries' paths.
            entry_count: the number of arrays that `compute` returns.
            compute: is called if any of the entries is missing.
        """
        paths = [self._get_entry_path((key, index)) for index in range(entry_count)]
        entries = [entry for path in paths if (entry := find_entry(path))]
        return entries if len(entries) == entry_count else list(map(write_entry, paths, compute()))

    def _compute_recording_entries(
        self, misses: list[tuple[Utterance, str]]
    ) -> dict[Utterance, CacheEntry | Problem]:
        entries: dict[Utterance, CacheEntry | Problem] = {}
        recording = None
        for utterance, path in misses:
            if entry := find_entry(path):  # written by a concurrent job since the lookup
                entries[utterance] = entry
                continue
            try:
                if recording is None:
                    recording = read_audio(utterance.audio, self.sample_rate)
                samples = utterance.slice_recording(recording, self.sample_rate)
            except AudioError as error:
                entries[utterance] = Problem("Unreadable audio", str(error))
                continue
            try:
                entries[utterance] = write_entry(path, self.compute(samples))
            except AudioError as error:
                entries[utterance] = Problem("Unusable audio", f"{utterance.audio}: {error}")
        return entries

    def _get_entry_path(self, key: object) -> str:
        digest = hash_key(repr(key))
        return f"{self.directory}/{digest[:2]}/{digest}.npy"
