"""Formatting of metric names and values for display."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

_INTERVAL_SUFFIXES = ("_ci_low", "_ci_high")


@dataclass(frozen=True)
class MetricLabel:
    """The display name and the unit of a metric.

    Attributes:
        name: the display name.
        unit: the text after a value. It is empty for a rate, whose value includes "%".
        mode: "min" or "max", the direction in which the metric improves, if it has one.
    """

    name: str
    unit: str = ""
    mode: Literal["min", "max"] | None = None

    @property
    def title(self) -> str:
        """The name, followed by the unit in parentheses, for a column or an axis."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def direction(self) -> str:
        """`mode` as a phrase, which is empty if there is no mode."""
        return {"min": "lower is better", "max": "higher is better", None: ""}[self.mode]


def find_label(
    labels: Mapping[str, MetricLabel], key: str, subset_names: Mapping[str, str] | None = None
) -> MetricLabel | None:
    """Return the label of the key `STAGE/NAME` or `STAGE/SUBSET/NAME`, or None if it has none.

    Args:
        labels: the label of each NAME.
        key: the metric key.
        subset_names: the display name of a SUBSET, which is appended to the label's name.
    """
    subset, _, name = key.partition("/")[2].rpartition("/")
    label = labels.get(name)
    if label is None or not subset:
        return label
    return replace(label, name=f"{label.name}, {(subset_names or {}).get(subset, subset)}")


def is_interval_bound(key: str) -> bool:
    """Return whether the metric `key` is a bound of another metric's confidence interval."""
    return key.endswith(_INTERVAL_SUFFIXES)


def is_rate(name: str, rates: Collection[str]) -> bool:
    """Return whether the last component of the metric key `name` is in `rates`."""
    return name.rsplit("/", 1)[-1] in rates


def format_metric(name: str, value: float, rates: Collection[str], unit: str = "") -> str:
    """Return `value` as a percentage if it is a rate, else as an integer or with four digits.

    A value whose `unit` is "dB" has two decimals. The unit itself is not appended.
    """
    if not math.isfinite(value):
        return str(value)
    if is_rate(name, rates):
        return f"{value:.2%}"
    if unit == "dB":
        return f"{value:z.2f}"
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.4g}"


def get_interval(key: str, metrics: Mapping[str, float]) -> tuple[float, float] | None:
    """Return the bounds of the confidence interval of `key`, or None if `metrics` has none."""
    low, high = (metrics.get(key + suffix) for suffix in _INTERVAL_SUFFIXES)
    return None if low is None or high is None else (low, high)


def format_failure(evidence: str) -> str:
    """Return the warning for a model that does not beat a trivial baseline, as `evidence` shows."""
    return (
        f"This model has learnt nothing useful for this test set: {evidence}. "
        "Train it for longer, or check the data."
    )
