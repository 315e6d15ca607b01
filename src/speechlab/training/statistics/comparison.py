"""The workflow of `speechlab compare`: paired differences between the tests of two runs."""

import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from speechlab.console import format_command
from speechlab.errors import SpeechlabError, require
from speechlab.files import StrPath, require_existing_path
from speechlab.training.run_directory import CONFIG_FILE, read_config
from speechlab.training.statistics.bootstrap import (
    compute_difference,
    describe_intervals,
    select_labelled_scores,
)
from speechlab.training.statistics.item_scores import (
    ITEM_SCORES_FILE,
    ItemScores,
    read_item_scores,
)


@dataclass(frozen=True)
class MetricComparison:
    """One metric of two runs. The fields are those of `speechlab compare --json`.

    Attributes:
        metric: its key in `metrics.json`.
        difference: `b` minus `a`.
        ci_low, ci_high: the 95% interval of the difference, or None for a single item.
        p_value: two-sided, for no difference, and not corrected for the number of metrics.
        a, b: the metric of each run.
        is_rate: whether the values are fractions that are displayed as percentages.
    """

    metric: str
    difference: float
    ci_low: float | None
    ci_high: float | None
    p_value: float
    a: float
    b: float
    is_rate: bool


@dataclass(frozen=True)
class Comparison:
    """The comparison of each headline metric, and the notes on what was resampled."""

    metrics: list[MetricComparison]
    notes: list[str]


def compare_runs(run_a: StrPath, run_b: StrPath) -> Comparison:
    """Return B minus A for each headline metric of two training or evaluation directories.

    A metric that only one run has is skipped with a warning.

    Raises:
        SpeechlabError: if the runs are of different tasks, or were tested on different items.
    """
    (task_a, scores_a), (task_b, scores_b) = _read_run(run_a), _read_run(run_b)
    keys = [
        key
        for key, scores in scores_a.items()
        if key in scores_b and scores.token_unit == scores_b[key].token_unit
    ]
    require(
        task_a == task_b,
        f"The runs must be of one task, but {run_a} is of task={task_a} and {run_b} is of "
        f"task={task_b}.",
    )
    require(
        keys,
        f"The runs have no metric in common: {run_a} has {_list_metrics(scores_a)}, and {run_b} "
        f"has {_list_metrics(scores_b)}.",
    )
    for key in keys:
        _require_same_items(key, scores_a[key], scores_b[key])
    if skipped_keys := [key for key in scores_a | scores_b if key not in keys]:
        message = f"Skipped, as the runs do not both measure them: {', '.join(skipped_keys)}."
        warnings.warn(message, stacklevel=2)
    return Comparison(
        [_compare_metric(key, scores_a[key], scores_b[key]) for key in keys],
        describe_intervals({k: select_labelled_scores(scores_a[k], scores_b[k]) for k in keys}),
    )


def _read_run(run: StrPath) -> tuple[str, dict[str, ItemScores]]:
    """Return the task name and the item scores of a run directory."""
    directory = require_existing_path(run, "The run directory")
    require(
        (directory / CONFIG_FILE).is_file(),
        f"{directory} is not the directory of a training or an evaluation: it has no "
        f"{CONFIG_FILE}.",
    )
    task_name = read_config(directory)["task"]["name"]
    item_scores = read_item_scores(directory)
    if item_scores is None:
        raise SpeechlabError(
            f"{directory} has no {ITEM_SCORES_FILE}: it is unfinished, or from an earlier release. "
            f"Run `{_format_evaluate_command(directory)}`, and compare its directory."
        )
    require(
        item_scores,
        f"{directory} has no item scores: task={task_name} must call `log_item_scores` with "
        "finite values.",
    )
    return task_name, item_scores


def _format_evaluate_command(directory: Path) -> str:
    checkpoint = read_config(directory).get("ckpt") or directory
    return format_command(["speechlab", "evaluate", f"ckpt={checkpoint}"])


def _list_metrics(item_scores: dict[str, ItemScores]) -> str:
    return ", ".join(
        f"{key} ({scores.token_unit})" if scores.token_unit else key
        for key, scores in item_scores.items()
    )


def _require_same_items(key: str, scores_a: ItemScores, scores_b: ItemScores) -> None:
    digests_a, digests_b = (Counter(item.digest for item in s.items) for s in (scores_a, scores_b))
    if digests_a == digests_b:
        return
    unpaired_digests = (digests_a - digests_b) + (digests_b - digests_a)
    ids_a, ids_b = (
        {item.id for item in scores.items if item.digest in unpaired_digests}
        for scores in (scores_a, scores_b)
    )
    if changed_ids := ids_a & ids_b:
        example = f"'{min(changed_ids)}' has different audio or a different reference"
    else:
        example = f"'{min(ids_a or ids_b)}' is only in {'A' if ids_a else 'B'}"
    raise SpeechlabError(
        f"The runs were not tested on the same items. For {key}, A has {digests_a.total():,}, "
        f"B has {digests_b.total():,}, and {(digests_a & digests_b).total():,} are in both: "
        f"{example}. Evaluate both checkpoints with the same data settings, and compare those runs."
    )


def _compare_metric(key: str, scores_a: ItemScores, scores_b: ItemScores) -> MetricComparison:
    difference, interval, p_value = compute_difference(scores_a, scores_b)
    low, high = interval or (None, None)
    return MetricComparison(
        key, difference, low, high, p_value, scores_a.value, scores_b.value, scores_a.is_rate
    )
