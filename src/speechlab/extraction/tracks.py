"""Division of a recording into one track for each speaker, given who speaks when."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np
import torch

from speechlab.audio.io import Audio, Recording, Samples, to_recording
from speechlab.audio.vad import find_runs
from speechlab.errors import require
from speechlab.extraction.predictor import Extractor
from speechlab.extraction.result import Extraction
from speechlab.extraction.runtime.inference import InferencePipeline
from speechlab.extraction.runtime.presence import Decision
from speechlab.extraction.runtime.statistics import (
    Analysis,
    SpeakerEmbeddings,
    find_label_boundaries,
)

_MAX_ENROLMENT_BLOCKS = 240  # 30 s
_MAX_OVERLAP_BLOCKS = 40  # in a longer overlap, the speakers may swap streams
_TURN_LOG_ODDS = 3  # that the speaker of the current turn is one of two who overlap


class SpeakerTurn(NamedTuple):
    """A time span in which one speaker is dominant."""

    start_s: float
    end_s: float
    speaker: str


@torch.inference_mode()
def split_tracks(
    extractor: Extractor,
    audio: Audio,
    turns: Sequence[SpeakerTurn],
    sample_rate: int | None = None,
) -> Iterator[tuple[str, Extraction]]:
    """Yield each speaker's label and track. The tracks sum to the recording, so nothing is muted.

    Speech without overlap goes to the speaker of the nearest of `turns`. Overlapped speech is
    separated, and each stream goes to the speaker whom it matches best.
    """
    require(
        not extractor.is_speaker_conditioned,
        f"Tracks require an extractor of model=separator, got {extractor.settings.get('network')}.",
    )
    if not turns:
        return
    samples, source_rate, length = to_recording(audio, extractor.sample_rate, sample_rate)
    pipeline = extractor.build_pipeline([])
    analysis = pipeline.analyse_mixture(samples)
    speakers = list(dict.fromkeys(turn.speaker for turn in turns))
    block_s = pipeline.block_size / extractor.sample_rate
    times_s = (np.arange(len(analysis.blocks.energy)) + 0.5) * block_s
    midpoints_s = [(left.end_s + right.start_s) / 2 for left, right in pairwise(turns)]
    turn_speakers = np.array([speakers.index(turn.speaker) for turn in turns])
    labels = turn_speakers[np.searchsorted(midpoints_s, times_s)]
    owners = _assign_streams(pipeline, samples, analysis, labels, len(speakers))
    for index, speaker in enumerate(speakers):
        gains = owners == index
        boundaries = find_label_boundaries(gains @ [1, 2])
        gains = gains[boundaries[:-1]].astype(float)
        decision = Decision(boundaries, gains.max(1), gains)
        track = Recording(pipeline.mix_streams(analysis.streams, decision, 1), source_rate, length)
        yield speaker, Extraction.from_decision(track, extractor.sample_rate, block_s, decision, 1)


def _assign_streams(
    pipeline: InferencePipeline,
    samples: Samples,
    analysis: Analysis,
    labels: np.ndarray,
    speaker_count: int,
) -> np.ndarray:
    """Return the (blocks, 2) speaker index of each stream, from that of each block's turn."""
    owners = np.column_stack([labels, labels])
    is_overlapped = pipeline.detector.detect_overlap(analysis.blocks)
    spans = [
        span
        for start, end in find_runs(is_overlapped)
        for count in [math.ceil((end - start) / _MAX_OVERLAP_BLOCKS)]
        for span in pairwise(np.linspace(start, end, count + 1, dtype=int))
    ]
    if speaker_count < 2 or not spans:
        return owners
    enrolments = [
        _enrol_speaker(pipeline, samples, labels == index, is_overlapped)
        for index in range(speaker_count)
    ]
    mask = pipeline.detector.select_candidates(np.ones(len(spans), bool))
    embeddings = pipeline.embed_segments(analysis, np.array(spans), mask)
    for (start, end), embedding in zip(spans, embeddings, strict=True):
        segment = analysis.blocks.sum_segments(np.array([start, end]))
        streams = SpeakerEmbeddings.from_segments(segment, embedding[None])
        log_odds = np.concatenate(
            [pipeline.detector.compute_log_odds(streams, e) for e in enrolments]
        )
        log_odds[np.unique(labels[start:end])] += _TURN_LOG_ODDS
        pairs = np.array([*permutations(range(speaker_count), 2)])
        owners[start:end] = pairs[(log_odds[pairs[:, 0], 0] + log_odds[pairs[:, 1], 1]).argmax()]
    return owners


def _enrol_speaker(
    pipeline: InferencePipeline, samples: Samples, is_own: np.ndarray, is_overlapped: np.ndarray
) -> SpeakerEmbeddings:
    """Return the embeddings of a speaker's longest spans, without overlap if there are any."""
    spans = find_runs(is_own & ~is_overlapped)
    spans = spans if len(spans) else find_runs(is_own)
    spans = spans[np.argsort(-np.diff(spans)[:, 0])]
    waveforms, free_length = [samples[:0]], _MAX_ENROLMENT_BLOCKS * pipeline.block_size
    for start, end in spans * pipeline.block_size:
        waveforms.append(samples[start:end][:free_length])
        free_length -= len(waveforms[-1])
    return pipeline.embed_enrolment([np.concatenate(waveforms)])
