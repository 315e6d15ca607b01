"""The metrics of a trial, and their summary by condition."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median, stdev

import numpy as np
import torch

from speechlab.audio.io import Samples
from speechlab.core.detection import DetectionCurve
from speechlab.corpora.record import CONDITIONS, Condition
from speechlab.extraction.data.trials import Trial
from speechlab.extraction.models import losses
from speechlab.extraction.perceptual import compute_pesq, compute_stoi
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import (
    SPEAKERS,
    Item,
    compute_audio_digest,
    compute_digest,
    compute_utterance_digest,
)

RATE_METRICS = ("muted", "silent", "wrong_speaker", "presence_eer")
SILENCE_ATTENUATION_DB = 20  # an output this far below its input counts as silent

_MAX_SI_SDR_DB = 40
_MAX_ATTENUATION_DB = 100
_SEPARATION_METRICS = ("si_sdri_before_muting", "stoi", "pesq")
# The condition of each summary metric, and the attribute of `TrialScores` that it averages.
_SUMMARY_METRICS = {
    "si_sdri": ("2T-PT", "si_sdri"),
    "2T-PT/si_sdri_before_muting": ("2T-PT", "si_sdri_before_muting"),
    "1T-PT/si_sdr": ("1T-PT", "si_sdr"),
    "2T-PT/muted": ("2T-PT", "is_silent"),
    "1T-PT/muted": ("1T-PT", "is_silent"),
    "2T-AT/silent": ("2T-AT", "is_silent"),
    "1T-AT/silent": ("1T-AT", "is_silent"),
}


@dataclass(frozen=True)
class TrialScores:
    """The metrics of one trial. The fields are those of a row of trials.jsonl."""

    key: str
    condition: Condition
    same_sex: bool | None
    presence: float
    attenuation_db: float
    se_si_sdr: float
    # The remaining fields are defined only for a present target. A muted one scores 0 dB.
    si_sdr: float = 0.0
    si_sdri: float = 0.0
    level_error_db: float = 0.0
    wrong_speaker: bool = False
    # These are defined only for 2T-PT, and describe the output before any muting.
    si_sdri_before_muting: float | None = None
    stoi: float | None = None
    pesq: float | None = None

    @property
    def is_present(self) -> bool:
        """Whether the target speaks in the mixture."""
        return self.condition.endswith("PT")

    @property
    def is_silent(self) -> bool:
        """Whether the output is at least `SILENCE_ATTENUATION_DB` below the mixture."""
        return self.attenuation_db >= SILENCE_ATTENUATION_DB

    @property
    def is_correct(self) -> bool:
        """Whether a present target was extracted, or an absent one gave silence."""
        return self.is_present != self.is_silent and not self.wrong_speaker


def compute_signal_metrics(
    mixture: Samples, output: Samples, reference: Samples
) -> dict[str, float]:
    """Return the fields of `TrialScores` that depend on the waveforms, which have one length."""
    mixed, estimate, target = map(torch.from_numpy, (mixture, output, reference))
    attenuation_db = min(_compute_energy_ratio_db(mixture, output), _MAX_ATTENUATION_DB)
    metrics = {
        "attenuation_db": attenuation_db,
        "se_si_sdr": float(losses.compute_se_si_sdr(estimate, target)),
    }
    if attenuation_db >= SILENCE_ATTENUATION_DB or not reference.any():
        return metrics
    output_db, input_db = (_compute_si_sdr_db(samples, reference) for samples in (output, mixture))
    interferer_db = float(losses.compute_si_sdr(estimate, mixed - target))
    return metrics | {
        "si_sdr": output_db,
        "si_sdri": output_db - input_db,
        "level_error_db": _compute_energy_ratio_db(output, reference),
        "wrong_speaker": interferer_db > max(output_db, 0),
    }


def compute_separation_metrics(
    mixture: Samples, unmuted: Samples, reference: Samples, sample_rate: int, is_test: bool
) -> dict[str, float | None]:
    """Return the fields of `TrialScores` that papers report, for the output before any muting.

    The perceptual ones are slow, and so are computed only if `is_test`.
    """
    output_db, input_db = (_compute_si_sdr_db(samples, reference) for samples in (unmuted, mixture))
    return {
        "si_sdri_before_muting": output_db - input_db,
        "stoi": compute_stoi(unmuted, reference, sample_rate) if is_test else None,
        "pesq": compute_pesq(unmuted, reference, sample_rate) if is_test else None,
    }


def _compute_si_sdr_db(estimate: Samples, reference: Samples) -> float:
    si_sdr_db = losses.compute_si_sdr(torch.from_numpy(estimate), torch.from_numpy(reference))
    return min(float(si_sdr_db), _MAX_SI_SDR_DB)


def _compute_energy_ratio_db(numerator: Samples, denominator: Samples) -> float:
    energies = [float(np.square(x, dtype=float).sum()) + 1e-30 for x in (numerator, denominator)]
    return 10 * math.log10(energies[0] / energies[1])


def summarise_by_condition(results: Sequence[TrialScores]) -> dict[Condition, dict[str, float]]:
    """Return the summary metrics of each condition that has trials."""
    groups = {c: [result for result in results if result.condition == c] for c in CONDITIONS}
    return {condition: _summarise_condition(group) for condition, group in groups.items() if group}


def _summarise_condition(results: list[TrialScores]) -> dict[str, float]:
    common = {"se_si_sdr": fmean(r.se_si_sdr for r in results), "trials": len(results)}
    silent_rate = fmean(r.is_silent for r in results)
    if not results[0].is_present:
        attenuation_db = fmean(r.attenuation_db for r in results)
        return {"silent": silent_rate, "attenuation_db": attenuation_db} | common
    metrics = {"si_sdr": fmean(r.si_sdr for r in results), "muted": silent_rate} | common
    if errors_db := [abs(r.level_error_db) for r in results if not r.is_silent]:
        metrics["level_error_db"] = median(errors_db)
    if results[0].condition == "2T-PT":
        metrics["si_sdri"] = fmean(r.si_sdri for r in results)
        for name in _SEPARATION_METRICS:
            if values := [value for r in results if (value := getattr(r, name)) is not None]:
                metrics[name] = fmean(values)
        metrics["wrong_speaker"] = fmean(r.wrong_speaker for r in results)
        for name, is_same_sex in (("same_sex", True), ("different_sex", False)):
            if improvements_db := [r.si_sdri for r in results if r.same_sex is is_same_sex]:
                metrics[f"si_sdri_{name}"] = fmean(improvements_db)
    return metrics


def get_improvements_db(results: Sequence[TrialScores]) -> list[float]:
    """Return the SI-SDR improvement of each two-speaker trial with a present target."""
    return [result.si_sdri for result in results if result.condition == "2T-PT"]


def estimate_monitor_noise(results: Sequence[TrialScores]) -> float:
    """Return twice the standard error of the mean SI-SDR improvement, in dB."""
    improvements_db = get_improvements_db(results)
    count = len(improvements_db)
    return 2 * stdev(improvements_db) / math.sqrt(count) if count > 1 else 0.0


def summarise_trials(results: Sequence[TrialScores]) -> dict[str, float]:
    """Return the overall and per-condition metrics, omitting those that `results` can't define."""
    metrics: dict[str, float] = {}
    if improvements_db := get_improvements_db(results):
        metrics["si_sdri"] = fmean(improvements_db)
    present = [result.presence for result in results if result.is_present]
    absent = [result.presence for result in results if not result.is_present]
    if present and absent:
        metrics["presence_eer"] = DetectionCurve.from_scores(present, absent).eer
    for condition, summary in summarise_by_condition(results).items():
        metrics |= {f"{condition}/{name}": value for name, value in summary.items()}
    return metrics | {"trials": len(results)}


def build_item_scores(
    results: Sequence[TrialScores], trials: Sequence[Trial]
) -> dict[str, ItemScores]:
    """Return the item scores of each summary metric, keyed by its name without `test/`."""
    items = _build_items(trials)
    return {
        name: ItemScores.from_values(
            [items[index] for index in indices],
            [getattr(results[index], attribute) for index in indices],
        )
        for name, (condition, attribute) in _SUMMARY_METRICS.items()
        if (indices := [i for i, result in enumerate(results) if result.condition == condition])
    }


def _build_items(trials: Sequence[Trial]) -> list[Item]:
    """Return the trials' items. Each belongs to the speakers of its mixture and enrolment."""
    speakers_by_mixture = defaultdict(set)
    for trial in trials:
        if trial.condition.endswith("PT"):
            speakers_by_mixture[trial.inputs.mixture_name].add(trial.inputs.enrolment.speaker)
    # The trials share their noise files, which may be thousands.
    compute_paths_digest = cache(lambda paths: compute_digest(*map(compute_audio_digest, paths)))
    items = []
    for trial in trials:
        inputs = trial.inputs
        digest = compute_digest(
            trial.condition,
            list(map(compute_utterance_digest, inputs.sources)),
            compute_utterance_digest(inputs.enrolment),
            inputs.settings,
            compute_paths_digest(inputs.noise_and_reverb_paths),
        )
        speakers = speakers_by_mixture[inputs.mixture_name] | {inputs.enrolment.speaker}
        clusters = {SPEAKERS: sorted(filter(None, speakers)), "mixtures": [inputs.mixture_name]}
        items.append(Item(trial.key, digest, clusters))
    return items
