"""The figure of the training curves, and PNG rendering of report figures."""

import io
import math
from collections.abc import Collection, Mapping, Sequence
from weakref import WeakKeyDictionary

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from speechlab.plotting import create_figure
from speechlab.training.reporting.formatting import is_rate

_PNG_CACHE: WeakKeyDictionary[Figure, bytes] = WeakKeyDictionary()
_MAX_PANELS_PER_ROW = 3
_MAX_MARKED_POINTS = 30


def plot_curves(
    curves: Mapping[str, Sequence[tuple[int, float]]], monitor: str, rates: Collection[str]
) -> Figure | None:
    """Return a figure of the training curves, or None if no metric has two points.

    Args:
        curves: the `(step, value)` pairs of each metric key.
        monitor: the key of the monitored metric.
        rates: the metrics that are displayed as percentages.
    """

    def is_drawn(name: str) -> bool:
        values = [value for _, value in curves.get(name, []) if math.isfinite(value)]
        # Without gradient descent, the learning rate and the gradient norm are always 0.
        return len(values) > 1 and (name == monitor or any(values))

    names_by_title = {
        "Loss": ["train/loss", "val/loss"],
        "Validation score": [] if monitor == "val/loss" else [monitor],
        "Learning rate": ["train/lr"],
        "Gradient norm": ["train/grad_norm"],
        "Throughput (audio seconds per second)": ["train/audio_s_per_s"],
    }
    panels = {
        title: drawn_names
        for title, names in names_by_title.items()
        if (drawn_names := list(filter(is_drawn, names)))
    }
    if not panels:
        return None
    figure, axes = create_figure(len(panels), math.ceil(len(panels) / _MAX_PANELS_PER_ROW))
    for axis, (title, names) in zip(axes, panels.items(), strict=True):
        for name in names:
            steps, values = zip(*curves[name], strict=True)
            marker = "." if len(steps) < _MAX_MARKED_POINTS else ""
            axis.plot(steps, values, label=name, marker=marker)
        axis.set(title=title, xlabel="step")
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axis.legend(frameon=False)
        if is_rate(names[0], rates):
            axis.yaxis.set_major_formatter(PercentFormatter(1))
            axis.set_ylim(0, 1.05 * axis.dataLim.y1 or 1)
        elif title == "Loss" and 0 < 10 * axis.dataLim.y0 < axis.dataLim.y1:
            axis.set_yscale("log")
    return figure


def render_png(figure: Figure) -> bytes:
    """Return `figure` as PNG. The result is cached, since both the report and W&B use it."""
    if figure not in _PNG_CACHE:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
        _PNG_CACHE[figure] = buffer.getvalue()
    return _PNG_CACHE[figure]
