"""Logistic classifier of target presence, fitted on validation trials."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from speechlab.extraction.runtime.presence import PresenceDetector
from speechlab.extraction.runtime.statistics import SpeakerEmbeddings, Statistics

# The prior odds of presence: a false rejection costs more than a false acceptance. They are higher
# for the verifier alone, whose scores transfer less well to other recordings.
_VERIFIER_PRIOR_ODDS, _PRETRAINED_PRIOR_ODDS = 7, 2
_HALF_RELIABILITY_FRAMES = 20
# In another session, a target keeps at least this fraction of its lead over the impostors' mean
# score: for the verifier, and for a pretrained embedding.
_MIN_SESSION_FACTORS = (0.5, 0.65)
# An impostor with the target's language and microphone gains up to this fraction of that lead.
_MAX_IMPOSTOR_GAIN = 0.35
_SAME_SESSION_PROBABILITY = 1 / 3
_DRAWS_PER_TRIAL = 16


class CalibrationTrials(NamedTuple):
    """The inputs and labels of the presence classifier. The first axis is the trial."""

    segments: Statistics
    pretrained_embeddings: np.ndarray  # (trials, candidates, size)
    enrolments: SpeakerEmbeddings
    is_present: np.ndarray
    is_two_speaker: np.ndarray
    is_cross_session: np.ndarray  # whether the enrolment is known to be from another session


def compute_energy_and_overlap(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return the energy and the overlap, each (frames,), of two streams (2, frames, samples).

    The overlap is the streams' Gram determinant over the energy of their sum. It is zero when a
    single speaker is divided between the streams, because they are then collinear.
    """
    first, second = frames.double()
    energy = (first + second).square().sum(-1)
    inner_product = (first * second).sum(-1)
    determinant = first.square().sum(-1) * second.square().sum(-1) - inner_product.square()
    return energy, determinant / (energy + 1e-30)


class PresenceClassifier(nn.Module):
    """Stores the parameters of a `PresenceDetector` as buffers, and fits them."""

    slopes: Tensor
    offset: Tensor
    lone_overlap: Tensor
    half_reliability_frames: Tensor

    def __init__(self, is_speaker_conditioned: bool, has_pretrained_embedding: bool) -> None:
        super().__init__()
        self.is_speaker_conditioned = is_speaker_conditioned
        slopes = [7.0, 14.0, -8.0, 0.0] if has_pretrained_embedding else [14.0, 0.0, -5.0, 0.0]
        odds = _PRETRAINED_PRIOR_ODDS if has_pretrained_embedding else _VERIFIER_PRIOR_ODDS
        self.prior_log_odds = math.log(odds)
        self.register_buffer("slopes", torch.tensor(slopes))
        self.register_buffer("offset", torch.tensor(self.prior_log_odds))
        self.register_buffer("lone_overlap", torch.tensor(0.012))
        self.register_buffer(
            "half_reliability_frames", torch.tensor(1.0 * _HALF_RELIABILITY_FRAMES)
        )

    @property
    def detector(self) -> PresenceDetector:
        """The numpy detector with the current parameters."""
        return PresenceDetector(
            float(self.lone_overlap),
            self.is_speaker_conditioned,
            self.slopes.tolist(),
            float(self.offset),
            float(self.half_reliability_frames),
        )

    def fit(self, trials: CalibrationTrials) -> None:
        """Fit the parameters. One keeps its value if its labels have only one class."""
        if trials.is_two_speaker.any() and not trials.is_two_speaker.all():
            self._fit_overlap_threshold(trials.segments, trials.is_two_speaker)
        if trials.is_present.any() and not trials.is_present.all():
            self._fit_regression(trials)

    def _fit_overlap_threshold(self, segments: Statistics, is_two_speaker: np.ndarray) -> None:
        overlap_ratios = segments.overlap / (segments.energy + 1e-30)
        single_speaker_high = np.quantile(overlap_ratios[~is_two_speaker], 0.97)
        two_speaker_low = np.quantile(overlap_ratios[is_two_speaker], 0.03)
        midpoint = (single_speaker_high + two_speaker_low) / 2
        self.lone_overlap.fill_(max(min(midpoint, 1.5 * single_speaker_high + 0.003), 1e-6))

    def _fit_regression(self, trials: CalibrationTrials) -> None:
        from sklearn.linear_model import LogisticRegression  # inference does not import it

        detector = replace(self.detector, half_reliability_frames=_HALF_RELIABILITY_FRAMES)
        features, rng = _compute_best_features(detector, trials), np.random.default_rng(0)
        draws = [_simulate_conditions(features, trials, rng) for _ in range(_DRAWS_PER_TRIAL)]
        regression = LogisticRegression(
            alpha=0.01 * _DRAWS_PER_TRIAL, fit_intercept=False, class_weight="balanced"
        )
        regression.fit(np.concatenate(draws), np.tile(trials.is_present, _DRAWS_PER_TRIAL))
        if regression.coef_[0, :2].sum() > 0:  # an untrained verifier may give a negative slope
            self.slopes.copy_(torch.from_numpy(regression.coef_[0]))
            self.offset.fill_(self.prior_log_odds)
            self.half_reliability_frames.fill_(_HALF_RELIABILITY_FRAMES)


def _compute_best_features(detector: PresenceDetector, trials: CalibrationTrials) -> np.ndarray:
    """Return the (trials, 4) features of the candidate that is the most similar to the target."""
    features = detector.compute_features(
        SpeakerEmbeddings.from_segments(trials.segments, trials.pretrained_embeddings),
        SpeakerEmbeddings(*(values[:, None] for values in trials.enrolments)),
        trials.is_two_speaker[:, None],
    )
    is_used = detector.select_candidates(trials.is_two_speaker)
    best = np.where(is_used, features @ detector.slopes, -np.inf).argmax(1)
    return features[np.arange(len(best)), best]


def _simulate_conditions(
    features: np.ndarray, trials: CalibrationTrials, rng: np.random.Generator
) -> np.ndarray:
    """Return `features` with random changes to the two similarities, which make them realistic.

    In use, the enrolment is usually from another session, and the impostor shares the target's
    language and equipment. In most corpora, a speaker has one session and their own microphone.
    """
    is_present, scales = trials.is_present[:, None], features[:, 2:3] + 1e-9
    scores = features[:, :2] / scales
    impostor_scores = scores[~trials.is_present]
    leads = scores - impostor_scores.mean(0)
    is_unchanged = trials.is_cross_session | (rng.random(len(scores)) < _SAME_SESSION_PROBABILITY)
    factors = np.where(is_unchanged[:, None], 1, rng.uniform(_MIN_SESSION_FACTORS, 1, scores.shape))
    noise = rng.normal(0, impostor_scores.std(0), scores.shape) * np.sqrt(1 - factors**2)
    gains = rng.uniform(0, _MAX_IMPOSTOR_GAIN, scales.shape) * leads[trials.is_present].mean(0)
    scores = scores + np.where(is_present, (factors - 1) * leads + noise, gains)
    return np.column_stack([scores * scales, features[:, 2:]])
