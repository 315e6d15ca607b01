"""Calibration of an extractor's presence probability on validation trials."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from speechlab.audio.io import AudioError
from speechlab.extraction.data.trials import Trial
from speechlab.extraction.models.presence_classifier import CalibrationTrials
from speechlab.extraction.predictor import Extractor
from speechlab.extraction.runtime.statistics import SpeakerEmbeddings, Statistics

_MAX_MIXTURE_S = 8


class _TrialAnalysis(NamedTuple):
    trial: Trial
    segment: Statistics  # with one row
    pretrained_embeddings: np.ndarray  # (1, candidates, size)
    enrolment: SpeakerEmbeddings


@torch.inference_mode()
def calibrate_presence(
    extractor: Extractor, trials: Sequence[Trial], timeout_s: float = math.inf
) -> int:
    """Fit the presence classifier of `extractor` in place, on the start of each readable trial.

    Returns:
        The number of `trials` that were reached within `timeout_s`.
    """
    deadline, trial_count = time.monotonic() + timeout_s, 0
    analyses = []
    for trial in trials:
        if time.monotonic() > deadline:
            break
        trial_count += 1
        with suppress(AudioError):  # scoring reports the error
            analyses.append(_analyse_trial(extractor, trial))
    if analyses:
        _fit_classifier(extractor, analyses)
    return trial_count


def _analyse_trial(extractor: Extractor, trial: Trial) -> _TrialAnalysis:
    mixture, enrolment, _ = trial.load_signals()
    pipeline = extractor.build_pipeline([enrolment])
    analysis = pipeline.analyse_mixture(mixture[: _MAX_MIXTURE_S * extractor.sample_rate])
    span = np.array([0, len(analysis.blocks.energy)])
    mask = pipeline.detector.select_candidates(np.array([trial.condition.startswith("2T")]))
    return _TrialAnalysis(
        trial,
        analysis.blocks.sum_segments(span),
        pipeline.embed_segments(analysis, span[None], mask),
        pipeline.embed_enrolment([enrolment]),
    )


def _fit_classifier(extractor: Extractor, analyses: Sequence[_TrialAnalysis]) -> None:
    trials, segments, embeddings, enrolments = zip(*analyses, strict=True)
    conditions = [trial.condition for trial in trials]
    calibration_trials = CalibrationTrials(
        Statistics(*map(np.concatenate, zip(*segments, strict=True))),
        np.concatenate(embeddings),
        SpeakerEmbeddings(*map(np.array, zip(*enrolments, strict=True))),
        is_present=np.char.endswith(conditions, "PT"),
        is_two_speaker=np.char.startswith(conditions, "2T"),
        is_cross_session=np.array([trial.is_cross_session for trial in trials]),
    )
    extractor.judge.fit(calibration_trials)
