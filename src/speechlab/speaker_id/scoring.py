"""Identification, rejection and detection metrics of a list of decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from speechlab.core.detection import DetectionCurve
from speechlab.speaker_id.data.trials import Trial
from speechlab.speaker_id.result import Identification
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import Item, compute_audio_digest, compute_digest

RATE_METRICS = ("accuracy", "named", "misnamed", "strangers_rejected", "eer", "open_set_eer")


@dataclass(frozen=True)
class Decision:
    """A trial with the identifier's result."""

    trial: Trial
    result: Identification

    @property
    def reference(self) -> str:
        """The label of the true speaker."""
        return str(self.trial.utterance.speaker)

    @property
    def is_enrolled(self) -> bool:
        """Whether the true speaker is enrolled, as opposed to an impostor."""
        return self.reference in self.result.scores

    @property
    def best_match(self) -> str | None:
        """The closed-set decision, or None if no frame was scored and all scores are 0."""
        scores = self.result.scores
        return next(iter(scores)) if any(scores.values()) else None

    @property
    def is_correct(self) -> bool:
        """Whether the closed-set decision is the true speaker."""
        return self.best_match == self.reference


def group_by_list(decisions: Sequence[Decision]) -> dict[str, list[Decision]]:
    """Return the decisions of each test list, in order of first occurrence."""
    groups: dict[str, list[Decision]] = {}
    for decision in decisions:
        groups.setdefault(decision.trial.test_list, []).append(decision)
    return groups


def compute_accuracy(decisions: Sequence[Decision]) -> float:
    """Return the closed-set accuracy of trials of enrolled speakers."""
    return fmean(d.is_correct for d in decisions)


def compute_verification_curve(decisions: Sequence[Decision]) -> DetectionCurve | None:
    """Return the curve over all pairs of recording and speaker, or None if a class is empty."""
    targets = [d.result.scores[d.reference] for d in decisions if d.is_enrolled]
    non_targets = [
        score for d in decisions for label, score in d.result.scores.items() if label != d.reference
    ]
    return DetectionCurve.from_scores(targets, non_targets) if targets and non_targets else None


def compute_metrics(decisions: Sequence[Decision]) -> dict[str, float]:
    """Return the metrics that are defined: rejection, for example, requires impostor trials."""
    enrolled = [d for d in decisions if d.is_enrolled]
    impostors = [d for d in decisions if not d.is_enrolled]
    metrics: dict[str, float] = {}
    if enrolled:
        metrics["accuracy"] = compute_accuracy(enrolled)
        metrics["named"] = fmean(d.result.speaker == d.reference for d in enrolled)
        metrics["misnamed"] = fmean(d.result.speaker not in (None, d.reference) for d in enrolled)
    if impostors:
        metrics["strangers_rejected"] = fmean(d.result.speaker is None for d in impostors)
    if enrolled and impostors:
        metrics["open_set_eer"] = DetectionCurve.from_scores(
            [max(d.result.scores.values()) for d in enrolled],
            [max(d.result.scores.values()) for d in impostors],
        ).eer
    if curve := compute_verification_curve(decisions):
        metrics |= {"eer": curve.eer, "min_dcf": curve.compute_min_dcf()}
    return metrics | {"trials": len(decisions)}


def build_item_scores(decisions: Sequence[Decision]) -> dict[str, ItemScores]:
    """Return the item scores of each summary metric, keyed by its name without `test/`."""
    groups = group_by_list(decisions)
    scores = _build_list_scores(next(iter(groups.values())))
    for name, list_decisions in groups.items():
        if accuracy := _build_list_scores(list_decisions).get("accuracy"):
            scores[f"{name}/accuracy"] = accuracy
    return scores


def _build_list_scores(decisions: Sequence[Decision]) -> dict[str, ItemScores]:
    condition = decisions[0].trial.condition
    noise_digest = compute_digest(*map(compute_audio_digest, condition.noise_paths))
    outcomes_by_metric = {
        "accuracy": [(d, d.is_correct) for d in decisions if d.is_enrolled],
        "strangers_rejected": [
            (d, d.result.speaker is None) for d in decisions if not d.is_enrolled
        ],
    }
    return {
        name: ItemScores.from_values(
            [
                Item.from_utterance(d.trial.utterance, [d.reference, condition.name, noise_digest])
                for d, _ in outcomes
            ],
            [outcome for _, outcome in outcomes],
        )
        for name, outcomes in outcomes_by_metric.items()
        if outcomes
    }
