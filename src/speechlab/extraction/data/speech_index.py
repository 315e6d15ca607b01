"""An index of a corpus's usable speech: its durations and its level-normalised cache entries."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from speechlab.audio.io import Samples
from speechlab.audio.level import compute_active_level
from speechlab.corpora.record import Utterance
from speechlab.corpora.speaker_scan import scan_speaker_audio
from speechlab.diagnostics import Diagnostics
from speechlab.extraction.data.simulation import TrialSpec
from speechlab.training.cache import CacheEntry, FeatureCache

# Speech is cached at this multiple of the model's rate, so that slowing it leaves no band empty.
OVERSAMPLING_FACTOR = 1.25

_MIN_DURATION_S = 1.0
_LONG_RECORDING_S = 60


class SpeechIndex:
    """Decodes `utterances` once, and caches them at unit active speech level.

    Args:
        utterances: the utterances to scan.
        cache_dir: the directory of the feature cache.
        sample_rate: the model's rate, in Hz.
        diagnostics: receives a problem for each excluded utterance.

    Attributes:
        utterances: those that have a speaker and at least 1 s of readable, non-silent audio.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        cache_dir: Path,
        sample_rate: int,
        diagnostics: Diagnostics,
    ) -> None:
        self.cache_rate = round(sample_rate * OVERSAMPLING_FACTOR)
        self._waveform_cache = FeatureCache.for_waveforms(cache_dir, sample_rate)
        cache = FeatureCache(
            cache_dir, self.cache_rate, self._normalise_level, {"features": "levelled"}
        )
        entries = scan_speaker_audio(utterances, cache.fill_usable, diagnostics)
        self._entries: dict[str, tuple[CacheEntry, float]] = {}  # with the start time, by id
        for utterance, entry in entries.items():
            if entry.length < _MIN_DURATION_S * self.cache_rate:
                diagnostics.add_problem(f"Shorter than {_MIN_DURATION_S:g} s", utterance.audio)
            else:
                self._entries[utterance.id] = entry, utterance.start_s
        self.utterances = [u for u in utterances if u.id in self._entries]

    def _normalise_level(self, samples: Samples) -> Samples:
        # The level of a long recording is estimated from evenly spaced one-second chunks.
        chunks = np.split(samples, range(self.cache_rate, len(samples), self.cache_rate))
        stride = len(chunks) // _LONG_RECORDING_S + 1
        level = compute_active_level(np.concatenate(chunks[::stride]), self.cache_rate)
        return (samples - samples.mean()) / level if level else samples * 0

    def locate_segment(self, utterance: Utterance) -> tuple[CacheEntry, slice]:
        """Return the cache entry and sample range of an indexed utterance, or a segment of one."""
        parent_id = utterance.id
        while parent_id not in self._entries:
            parent_id = parent_id.rpartition("@")[0]
        entry, parent_start_s = self._entries[parent_id]
        start = round((utterance.start_s - parent_start_s) * self.cache_rate)
        if utterance.end_s is None:
            return entry, slice(start, entry.length)
        stop = round((utterance.end_s - parent_start_s) * self.cache_rate)
        return entry, slice(start, min(stop, entry.length))

    def get_duration_s(self, utterance: Utterance) -> float:
        """Return the duration of an indexed utterance, or of a segment of one."""
        _, segment = self.locate_segment(utterance)
        return (segment.stop - segment.start) / self.cache_rate

    def cache_long_recordings(self, specs: Iterable[TrialSpec]) -> dict[Utterance, CacheEntry]:
        """Return cache entries for the segments that `specs` take from long recordings.

        Each such recording is then decoded once, and not once for each trial.
        """
        segments = {u for spec in specs for u in (*spec.mixture.sources, spec.enrolment)}
        long_paths = {u.audio for u in segments if (u.end_s or 0) > _LONG_RECORDING_S}
        # A failure is reported later, when the mixer reads that segment from its recording.
        return self._waveform_cache.fill_usable(
            [u for u in segments if u.audio in long_paths], Diagnostics()
        )
