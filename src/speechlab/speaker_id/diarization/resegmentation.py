"""Resegmentation with GMMs of one recording's speakers, which are finer in time than embeddings."""

import numpy as np
import torch
from torch import Tensor

from speechlab.audio.io import Samples
from speechlab.core.viterbi import find_best_path
from speechlab.speaker_id.models.em import EM, initialise_with_k_means
from speechlab.speaker_id.models.features import FeatureExtractor, FeatureSettings, Frames
from speechlab.speaker_id.models.gmm import DiagonalMixtures

# A speaker's level and microphone are constant within a recording, so neither is normalised.
_FEATURES = FeatureSettings(
    window_ms=32,
    hop_ms=20,
    n_mels=48,
    bands=[[0, 1]],
    centred_bands=0,
    n_mfcc=24,
    deltas=0,
    second_deltas=0,
    delta_frames=3,
    chroma=False,
    zero_crossings=False,
    pitch=False,
    rolloff=False,
    ignore_gain=False,
    speech_only=True,
)
_FRAMES_PER_STEP = 4
STEP_S = _FRAMES_PER_STEP * _FEATURES.hop_ms / 1000

_COMPONENT_COUNT = 8
_VARIANCE_FLOOR = 0.05
_MAX_TRAINING_FRAMES = 6000  # for each speaker
_MAX_ITERATIONS, _TOLERANCE = 10, 0.02
_FRAME_FLOOR = -4.0  # in nats below the best speaker
_EMBEDDING_WEIGHT = 5.0  # nats a frame for each unit of cosine similarity
_SWITCH_PENALTY = 30.0  # in nats


def resegment_speech(
    samples: Samples, sample_rate: int, regions: np.ndarray, similarities: np.ndarray
) -> np.ndarray:
    """Return the speaker index of each `STEP_S` of a recording, or -1 outside its speech regions.

    Args:
        samples, sample_rate: the recording.
        regions: (regions, 2) start and end steps. A speaker change between two is not penalised.
        similarities: (steps, speakers) cosine similarities to each speaker's embedding.
    """
    embedding_scores = _EMBEDDING_WEIGHT * _FRAMES_PER_STEP * similarities
    labels = _decode_regions(embedding_scores, regions)
    if similarities.shape[1] == 1:
        return labels
    frames = Frames.from_packed(
        FeatureExtractor(sample_rate, _FEATURES).extract_packed_frames(samples)
    )
    steps = (torch.arange(len(frames.values)) // _FRAMES_PER_STEP).clamp(max=len(labels) - 1)
    is_scored = frames.is_speech & torch.from_numpy(labels >= 0)[steps]
    values, steps = frames.values[is_scored], steps[is_scored]
    if not len(values):
        return labels
    llr = _compute_frame_llr(values, torch.from_numpy(labels)[steps], similarities.shape[1])
    gmm_scores = torch.zeros(similarities.shape).index_add_(0, steps, llr).numpy()
    return _decode_regions(embedding_scores + gmm_scores, regions)


def _decode_regions(scores: np.ndarray, regions: np.ndarray) -> np.ndarray:
    labels = np.full(len(scores), -1)
    for start, end in regions:
        labels[start:end] = find_best_path(scores[start:end], _SWITCH_PENALTY)
    return labels


@torch.no_grad()
def _compute_frame_llr(values: Tensor, labels: Tensor, speaker_count: int) -> Tensor:
    """Fit a GMM to each speaker's frames, and return (frames, speakers) nats below the best one."""
    mixtures = DiagonalMixtures(
        speaker_count, 1, _COMPONENT_COUNT, _FEATURES.feature_dim, _VARIANCE_FLOOR
    )
    mixtures.fit_normalisation(values)
    speaker_frames = {row: values[labels == row].numpy() for row in labels.unique().tolist()}
    sources = {
        row: frames[:: len(frames) // _MAX_TRAINING_FRAMES + 1].view
        for row, frames in speaker_frames.items()
    }
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        initialise_with_k_means(mixtures, sources)
    EM(mixtures, sources, _TOLERANCE).fit(_MAX_ITERATIONS)
    log_likelihoods = mixtures(values)[0].T
    return (log_likelihoods - log_likelihoods.amax(1, keepdim=True)).clamp(min=_FRAME_FLOOR)
