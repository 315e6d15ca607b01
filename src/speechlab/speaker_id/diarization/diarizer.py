"""Speaker diarization: who spoke when, with no training and no enrolled speaker."""

from itertools import count, pairwise
from typing import Self

import numpy as np

from speechlab.audio.io import Audio, Samples, as_samples
from speechlab.embedding.embedder import SpeakerEmbedder
from speechlab.embedding.fbank import SAMPLE_RATE
from speechlab.embedding.loading import get_embedder
from speechlab.errors import require
from speechlab.files import StrPath
from speechlab.speaker_id.diarization import windows
from speechlab.speaker_id.diarization.clustering import (
    find_speaker_centroids,
    select_speaker_clusters,
)
from speechlab.speaker_id.diarization.resegmentation import STEP_S, resegment_speech
from speechlab.speaker_id.predictor import Identifier
from speechlab.speaker_id.result import SpeakerSegment

_MIN_CLUSTERED_WINDOW_S = 0.7  # shorter windows would cluster by their duration
_MAX_IDENTIFICATION_S = 60
_ANONYMOUS_LABEL = "speaker_{}"


class Diarizer:
    """Voice activity detection, embeddings of short windows, clustering and resegmentation.

    Args:
        embedder: the speaker embedding model.
        identifier: names the enrolled speakers. The others are numbered as they first speak.
        num_speakers: the number of speakers in each recording, or None to estimate it.
    """

    sample_rate = SAMPLE_RATE

    def __init__(
        self,
        embedder: SpeakerEmbedder,
        identifier: Identifier | None = None,
        num_speakers: int | None = None,
    ) -> None:
        require(
            num_speakers is None or (isinstance(num_speakers, int) and num_speakers >= 1),
            f"num_speakers must be a positive integer, got {num_speakers!r}.",
        )
        self.embedder, self.identifier, self.num_speakers = embedder, identifier, num_speakers

    @classmethod
    def from_model_path(
        cls,
        embedding_model: StrPath | None,
        device: str,
        identifier: Identifier | None,
        num_speakers: int | None,
    ) -> Self:
        """Return a diarizer with this ONNX file, else `identifier`'s embedding, else CAM++."""
        require(
            identifier is None or isinstance(identifier, Identifier),
            f"identifier must be a loaded model of task=speaker_gmm, got {type(identifier)}.",
        )
        if identifier and identifier.embedding and not embedding_model:
            return cls(identifier.embedding, identifier, num_speakers)
        return cls(get_embedder(embedding_model, device), identifier, num_speakers)

    def segments(self, audio: Audio, sample_rate: int | None = None) -> list[SpeakerSegment]:
        """Return the speech segments in time order. They do not overlap, and exclude pauses."""
        samples = as_samples(audio, SAMPLE_RATE, sample_rate)
        regions_s = windows.find_speech_regions(samples)
        if not len(regions_s):
            return []
        duration_s = len(samples) / SAMPLE_RATE
        times_s = np.arange(STEP_S / 2, duration_s + STEP_S, STEP_S)
        similarities = self._compute_similarities(samples, regions_s, times_s)
        regions = np.round(regions_s / STEP_S).astype(int)
        clusters = resegment_speech(samples, SAMPLE_RATE, regions, similarities)
        boundaries = np.flatnonzero(np.diff(clusters, prepend=-1, append=-1)).tolist()
        runs = [
            (round(start * STEP_S, 3), round(min(end * STEP_S, duration_s), 3), clusters[start])
            for start, end in pairwise(boundaries)
            if clusters[start] >= 0
        ]
        spans_by_cluster: dict[int, list[tuple[float, float]]] = {}
        for start_s, end_s, cluster in runs:
            spans_by_cluster.setdefault(cluster, []).append((start_s, end_s))
        labels = self._assign_labels(samples, spans_by_cluster)
        return [SpeakerSegment(start_s, end_s, labels[cluster]) for start_s, end_s, cluster in runs]

    def _compute_similarities(
        self, samples: Samples, regions_s: np.ndarray, times_s: np.ndarray
    ) -> np.ndarray:
        """Cluster the speech, and return the (times, speakers) cosine similarities."""
        windows_s = windows.tile_regions(regions_s)
        waveforms = windows.slice_windows(samples, SAMPLE_RATE, windows_s)
        embeddings = self.embedder.embed_waveforms(waveforms, "Diarizing").cpu().numpy()
        is_clustered = np.diff(windows_s)[:, 0] > _MIN_CLUSTERED_WINDOW_S
        if is_clustered.sum() < 2 * (self.num_speakers or 1):
            is_clustered[:] = True
        centroids = find_speaker_centroids(embeddings[is_clustered], self.num_speakers)
        directions = centroids / np.linalg.norm(centroids, axis=1, keepdims=True).clip(1e-9)
        similarities = embeddings @ directions.T
        if self.num_speakers is None:
            region_indices = regions_s[:, 0].searchsorted(windows_s.mean(1))
            similarities = similarities[:, select_speaker_clusters(similarities, region_indices)]
        return windows.interpolate_scores(similarities, windows_s, regions_s, times_s)

    def _assign_labels(
        self, samples: Samples, spans_by_cluster: dict[int, list[tuple[float, float]]]
    ) -> dict[int, str]:
        """Return a distinct label for each cluster. A name goes to its best-scoring cluster."""
        labels: dict[int, str] = {}
        if self.identifier:
            waveforms = (_join_longest_spans(samples, spans) for spans in spans_by_cluster.values())
            results = [self.identifier.identify(waveform, SAMPLE_RATE) for waveform in waveforms]
            pairs = zip(spans_by_cluster, results, strict=True)
            for cluster, result in sorted(pairs, key=lambda pair: -max(pair[1].scores.values())):
                if result.speaker and result.speaker not in labels.values():
                    labels[cluster] = result.speaker
        enrolled = self.identifier.speakers if self.identifier else []
        numbered = (
            label for label in map(_ANONYMOUS_LABEL.format, count(1)) if label not in enrolled
        )
        return {cluster: labels.get(cluster) or next(numbered) for cluster in spans_by_cluster}


def _join_longest_spans(samples: Samples, spans_s: list[tuple[float, float]]) -> Samples:
    """Return up to `_MAX_IDENTIFICATION_S` of the longest spans, which are the most reliable."""
    waveforms = windows.slice_windows(samples, SAMPLE_RATE, np.array(spans_s))
    selected, free_length = [], _MAX_IDENTIFICATION_S * SAMPLE_RATE
    for waveform in sorted(waveforms, key=len, reverse=True):
        selected.append(waveform[:free_length])
        free_length -= len(selected[-1])
    return np.concatenate(selected)
