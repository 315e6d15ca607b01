"""The figure of a sweep's scores against each swept key."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from speechlab.plotting import create_figure, get_text_properties
from speechlab.training.reporting.formatting import is_rate
from speechlab.training.reporting.sweep_results import SEED_KEY, SweepResults

_JOB_KEY = "job"  # the x axis of a sweep whose jobs have the same overrides
_MAX_PANELS_PER_ROW = 3

ScoresByValue = dict[str, list[float]]


def plot_sweep(results: SweepResults) -> Figure | None:
    """Return one panel for each swept key, with a point for each job and a line through the means.

    It shows the monitored metric, on validation and on each test set. The seed has a panel only if
    nothing else is swept. A key needs scores at two values, and without any such key it is None.
    """
    summary = results.summaries[0]
    base_name = results.monitor.rpartition("/")[2]
    names = [name for name in results.metric_names if name.endswith(f"/{base_name}")]
    panels = {}
    for key in results.setting_keys or results.swept_keys or [_JOB_KEY]:
        series = {name: _group_scores(results, key, name) for name in names}
        if any(len(scores) > 1 for scores in series.values()):
            panels[key] = series
    if not panels:
        return None
    figure, axes = create_figure(len(panels), math.ceil(len(panels) / _MAX_PANELS_PER_ROW))
    for axis, (key, series) in zip(axes, panels.items(), strict=True):
        _plot_panel(axis, key, series)
        axis.set_ylabel(summary.get_label(results.monitor).title)
        if is_rate(results.monitor, summary.rates):
            axis.yaxis.set_major_formatter(PercentFormatter(1))
    handles, labels = axes[0].get_legend_handles_labels()
    legend = figure.legend(
        handles, labels, loc="outside upper center", ncols=3, frameon=False, fontsize="small"
    )
    for text in legend.get_texts():  # a metric key may contain the name of a user's test list
        properties = get_text_properties(text.get_text(), base_name)
        text.set(text=properties.pop("s"), **properties)
    return figure


def _group_scores(results: SweepResults, key: str, name: str) -> ScoresByValue:
    """Return the jobs' scores of the metric `name` at each value of the swept `key`."""
    scores_by_value = defaultdict(list)
    for job in results.jobs:
        if (score := job.get_score(name)) is not None:
            value = job.directory.name if key == _JOB_KEY else job.overrides.get(key, "null")
            scores_by_value[value].append(score)
    return scores_by_value


def _plot_panel(axis: Any, key: str, series: dict[str, ScoresByValue]) -> None:
    values = list(dict.fromkeys(value for scores in series.values() for value in scores))
    try:
        ticks = sorted(values, key=float)
    except ValueError:
        ticks = values
    for name, scores in series.items():
        points = [(x, y) for x, tick in enumerate(ticks) for y in scores.get(tick, [])]
        if not points:
            continue
        x_values, y_values = zip(*points, strict=True)
        (markers,) = axis.plot(x_values, y_values, "o", label=name)
        if key == SEED_KEY:  # seeds have no order, so the line is their mean
            axis.axhline(fmean(y_values), color=markers.get_color())
        else:
            positions = sorted(set(x_values))
            means = [fmean(scores[ticks[position]]) for position in positions]
            axis.plot(positions, means, color=markers.get_color())
    axis.set_xticks(range(len(ticks)), ticks, parse_math=False)
    axis.set_xlabel(key)
