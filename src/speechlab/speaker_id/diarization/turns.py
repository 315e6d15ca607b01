"""Segmentation of a recording at pauses and at changes between an identifier's speakers."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch

from speechlab.audio.io import Samples
from speechlab.core.viterbi import find_best_path
from speechlab.speaker_id.diarization import windows
from speechlab.speaker_id.models.calibration import MIN_SPEECH_S
from speechlab.speaker_id.models.gmm_ubm import ScoreStatistics
from speechlab.speaker_id.result import Turn

if TYPE_CHECKING:
    from speechlab.speaker_id.predictor import Identifier

_SWITCH_PENALTY_S = 0.25  # a speaker change must gain one nat per frame for this duration
_EMBEDDING_WEIGHT = 5.0  # nats a frame for each unit of cosine similarity
_MIN_PAUSE_S = 0.6
_MARGIN_S = 0.04


def find_enrolled_turns(identifier: "Identifier", samples: Samples, threshold: float) -> list[Turn]:
    """Return the result of `Identifier.segments` for samples at the model's sample rate."""
    rate, extractor = identifier.sample_rate, identifier.extractor
    hop_s, hop_length = extractor.hop_s, extractor.hop_length
    packed = extractor.extract_packed_frames(samples)
    statistics = identifier.voices.build_frame_scorer()(packed)
    speech_indices = np.flatnonzero((statistics.speech_weight > 0.5).cpu().numpy())
    if not len(speech_indices):
        return []
    llr = _score_frames(identifier, samples, speech_indices, statistics)
    runs = [
        run
        for run in _find_runs(llr, speech_indices, hop_s)
        if identifier.has_speech(samples[run[0].start * hop_length : run[-1].stop * hop_length])
    ]
    spans = [slice(run[0].start, run[-1].stop) for run in runs]
    clips = ((samples[s.start * hop_length : s.stop * hop_length], packed[s]) for s in spans)
    embeddings = identifier.embed_speech(clips) if identifier.embedding else [None] * len(runs)
    turns = []
    for run, span, embedding in zip(runs, spans, embeddings, strict=True):
        result = identifier.decide_speaker(statistics.sum_frames(span), embedding, True, threshold)
        for segment in run if result.speech_s >= MIN_SPEECH_S else []:
            start_s = round(segment.start * hop_s, 3)
            end_s = round(min(segment.stop * hop_s, len(samples) / rate), 3)
            turns.append(Turn(start_s, end_s, result.speaker, result.confidence))
    return turns


def _score_frames(
    identifier: "Identifier",
    samples: Samples,
    speech_indices: np.ndarray,
    statistics: ScoreStatistics,
) -> np.ndarray:
    """Return (frames, speakers + 1) log-likelihood ratios. The last column is an impostor's."""
    llr = statistics.llr[identifier.voices.speaker_rows]
    impostor_score = identifier.calibration.stranger_score
    if not identifier.centroids:
        return torch.cat([llr, impostor_score * statistics.weight[None]]).T.cpu().numpy()
    hop_s = identifier.extractor.hop_s
    regions = [(part[0], part[-1] + 1) for part in _split_at_pauses(speech_indices, hop_s)]
    regions_s = (np.array(regions) - 1).clip(0) * hop_s + [0, hop_s / 2]  # within the samples
    windows_s = windows.tile_regions(regions_s)
    waveforms = windows.slice_windows(samples, identifier.sample_rate, windows_s)
    window_scores = identifier.centroids(identifier.embed_waveforms(waveforms)) - impostor_score
    times_s = np.arange(llr.shape[1]) * hop_s
    scores = windows.interpolate_scores(window_scores.cpu().numpy(), windows_s, regions_s, times_s)
    scores = _EMBEDDING_WEIGHT * statistics.weight.cpu().numpy()[:, None] * scores
    return np.pad(scores + llr.T.cpu().numpy(), ((0, 0), (0, 1)))


def _find_runs(llr: np.ndarray, speech_indices: np.ndarray, hop_s: float) -> list[list[slice]]:
    """Return the frame ranges between pauses, for each run of frames of a single speaker.

    Args:
        llr: (frames, speakers) log-likelihood ratios.
        speech_indices: the frames with speech. Only these are assigned to a speaker.
        hop_s: the frame shift.
    """
    path = find_best_path(llr[speech_indices], _SWITCH_PENALTY_S / hop_s)
    runs = np.split(speech_indices, np.flatnonzero(np.diff(path)) + 1)
    # A turn extends into the adjacent silence by a margin, at most halfway to the next run.
    midpoints = [(previous[-1] + following[0]) // 2 + 1 for previous, following in pairwise(runs)]
    margin = round(_MARGIN_S / hop_s)
    return [
        [
            slice(int(max(segment[0] - margin, start)), int(min(segment[-1] + 1 + margin, stop)))
            for segment in _split_at_pauses(run, hop_s)
        ]
        for run, (start, stop) in zip(runs, pairwise([0, *midpoints, len(llr)]), strict=True)
    ]


def _split_at_pauses(frame_indices: np.ndarray, hop_s: float) -> list[np.ndarray]:
    return np.split(
        frame_indices, np.flatnonzero(np.diff(frame_indices) * hop_s > _MIN_PAUSE_S) + 1
    )
