"""Bootstrap confidence intervals of a metric, and of the difference between two runs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri

from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import (
    MIN_CLUSTER_COUNT,
    SINGLE_ITEMS,
    SPEAKERS,
    Clusters,
    count_labels,
)
from speechlab.training.statistics.sampling_error import TAIL_PROBABILITY, SamplingError

_ASSUMED_CORRELATION = 0.1  # of outcomes within a cluster, where too few events show it


class Difference(NamedTuple):
    """A paired difference, its 95% interval if it has one, and its two-sided p-value."""

    value: float
    interval: tuple[float, float] | None
    p_value: float


def compute_interval(scores: ItemScores) -> tuple[float, float] | None:
    """Return the 95% interval of the metric.

    It is None if a score is not finite, and for a single item unless the metric is a rate.
    """
    if not scores.is_finite:
        return None
    scores = scores.sort_items()
    ratio = scores.ratio
    error = SamplingError.from_residuals(
        _compute_residuals(scores),
        scores.weights / scores.total_weight,
        Clusters.from_items(scores.items),
    )
    if error is None:
        return (0.0, max(ratio, 1.0)) if scores.is_rate else None
    bounds = list(error.compute_interval(ratio))
    if scores.is_rate and ratio <= 1:
        bounds += _compute_binomial_interval(ratio, scores.total_weight, error)
    if scores.statistic == "proportion":
        rate = _compute_undetectable_rate(scores.total_weight, error.degrees_of_freedom + 1)
        bounds += [max(ratio, rate), min(ratio, 1 - rate)]
    low, high = np.clip([min(bounds), max(bounds)], *scores.value_range).tolist()
    return (math.sqrt(low), math.sqrt(high)) if scores.statistic == "rms" else (low, high)


def compute_difference(first: ItemScores, second: ItemScores) -> Difference:
    """Return the metric of `second` minus that of `first`. Both must have the same items."""
    first, second = first.sort_items(), second.sort_items()
    weights = (first.weights / first.total_weight + second.weights / second.total_weight) / 2
    # The variance of McNemar's test, so that a few changed outcomes are never significant.
    changed_count = np.abs(second.totals - first.totals).sum() if first.is_rate else 0
    error = SamplingError.from_residuals(
        _compute_residuals(second) - _compute_residuals(first),
        weights,
        Clusters.from_items(select_labelled_scores(first, second).items),
        min_variance=changed_count / first.total_weight**2,
    )
    value, ratio_difference = second.value - first.value, second.ratio - first.ratio
    if error is None:
        return Difference(value, None, 1.0)
    bounds = np.array(error.compute_interval(ratio_difference))
    if first.statistic == "rms":  # b - a = (b**2 - a**2) / (a + b)
        bounds /= first.value + second.value or 1
    max_difference = first.value_range[1] - first.value_range[0]
    low, high = bounds.clip(-max_difference, max_difference).tolist()
    return Difference(value, (low, high), error.compute_p_value(ratio_difference))


def select_labelled_scores(first: ItemScores, second: ItemScores) -> ItemScores:
    """Return the scores whose items name more speakers, since only one corpus may list them."""
    return max(first, second, key=lambda scores: count_labels(scores.items, SPEAKERS))


def _compute_residuals(scores: ItemScores) -> np.ndarray:
    return (scores.totals - scores.ratio * scores.weights) / scores.total_weight


def _compute_binomial_interval(rate: float, count: float, error: SamplingError) -> list[float]:
    """Return the Clopper-Pearson interval at the effective sample size (Korn and Graubard).

    It has a width at 0% and at 100%, where all resamples are equal.
    """
    if 0 < rate < 1 and error.standard_error:
        count = min(count, rate * (1 - rate) / error.standard_error**2)
    count *= (ndtri(TAIL_PROBABILITY) / error.critical_value) ** 2
    events, non_events = rate * count, (1 - rate) * count
    return [
        float(betaincinv(events, non_events + 1, TAIL_PROBABILITY)) if events else 0.0,
        float(betaincinv(events + 1, non_events, 1 - TAIL_PROBABILITY)) if non_events else 1.0,
    ]


def _compute_undetectable_rate(item_count: float, cluster_count: int) -> float:
    """Return the upper bound of a proportion whose event never occurs in clustered items.

    Rare events may be concentrated in clusters that the test lacks, which no resample shows.
    """
    design_effect = 1 + max(item_count / cluster_count - 1, 0) * _ASSUMED_CORRELATION
    return 1 - TAIL_PROBABILITY ** (design_effect / item_count)


def compute_interval_metrics(item_scores: Mapping[str, ItemScores]) -> dict[str, float]:
    """Return `NAME_ci_low` and `NAME_ci_high` for each NAME in `item_scores` with an interval."""
    metrics = {}
    for name, scores in item_scores.items():
        if interval := compute_interval(scores):
            metrics[f"{name}_ci_low"], metrics[f"{name}_ci_high"] = interval
    return metrics


def describe_intervals(item_scores: Mapping[str, ItemScores]) -> list[str]:
    """Return the notes that say what was resampled, and so what the intervals cover."""
    counts_by_unit: dict[str, dict[str, int]] = defaultdict(dict)
    for key, scores in item_scores.items():
        clusters = Clusters.from_items(scores.items)
        counts_by_unit[clusters.unit if clusters.count > 1 else ""][key] = clusters.count
    notes: list[str] = []
    for unit, counts in sorted(counts_by_unit.items(), key=lambda pair: -len(pair[1])):
        scope = f" of {', '.join(counts)}" if notes else ""
        min_count, max_count = min(counts.values()), max(counts.values())
        count = f"{min_count:,} to {max_count:,}" if min_count < max_count else f"{min_count:,}"
        subject = f"The 95% intervals{scope} resample {count} test {unit}"
        if not unit:
            notes.append(f"The sampling error{scope} cannot be estimated from one test item.")
        elif unit == SINGLE_ITEMS:
            notes.append(f"{subject} as if they were independent, and so may be too narrow.")
        elif unit == SPEAKERS:
            notes.append(f"{subject}. They cover other speakers, but not other training seeds.")
        else:
            notes.append(
                f"{subject}, which have under {MIN_CLUSTER_COUNT} known speakers. They cover "
                "more speech of the same speakers, but not other speakers or training seeds."
            )
    return notes
