"""Publication-quality plots of contours. They take arrays, and import no model or result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from speechlab.plotting import get_text_properties, measure_text_width_in
from speechlab.prosody.annotation.record import Contour, Unit
from speechlab.prosody.models.context import SEGMENTAL_FUNCTION

ContourValues = tuple[Contour, np.ndarray]
Scope = tuple[str, int, int]  # an attitude, a left size and a right size

# Okabe and Ito's colour-blind-safe palette, plus two colours.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c6d31")
_GREY = "#6b6b6b"
_BASELINE_STYLE: dict[str, Any] = {"colors": _GREY, "linestyles": "dashed", "linewidth": 0.5}
_BAND_QUANTILES = (0.025, 0.975)
_UNIT_LABEL_PT, _CONTOUR_LABEL_PT = 8, 7
_MAX_FONT_SCALE = 1.25
_LABEL_GAP_IN = 0.08
_MIN_TICK_SPACING_IN = 0.19
_MIN_UNIT_WIDTH_IN, _MAX_WIDTH_IN = 0.45, 40
_LEFT_MARGIN_IN, _RIGHT_MARGIN_IN = 0.75, 0.15


def assign_colours(functions: Iterable[str]) -> dict[str, str]:
    """Return a colour for each function, in sorted order. `SEGMENTAL_FUNCTION` is grey."""
    ordered = sorted(set(functions) - {SEGMENTAL_FUNCTION})
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(ordered)}
    return colours | {SEGMENTAL_FUNCTION: _GREY}


def set_literal_labels(texts: Iterable[Text], labels: Iterable[str]) -> None:
    """Set legend or tick texts to user-defined `labels`, in fonts that have their glyphs."""
    for text, label in zip(texts, labels, strict=True):
        properties = get_text_properties(label)
        text.set(text=properties.pop("s"), **properties)


def _compute_x_positions(start: float, unit_count: int, points: Sequence[float]) -> np.ndarray:
    """Return the flattened x coordinates of the points of consecutive units of width 1."""
    return (start + np.arange(unit_count)[:, None] + 0.1 + 0.8 * np.array(points)).ravel()


def _draw_separators(axis: Axes, positions: Any, colour: str, linewidth: float) -> None:
    transform = axis.get_xaxis_transform()
    axis.vlines(positions, 0, 1, transform=transform, colors=colour, linewidth=linewidth, zorder=0)


def plot_decomposition(
    title: str,
    units: Sequence[Unit],
    contours: Sequence[ContourValues],
    observed: np.ndarray,
    predicted: np.ndarray,
    points: Sequence[float],
    reference_hz: float,
    min_width_in: float = 6,
) -> Figure:
    """Return a pitch panel and a lengthening panel, with the contours stacked below their sum.

    Args:
        contours: each contour with its (scope size, points + 1) values.
        observed: (units, points + 1), with NaN at unvoiced points.
        predicted: (units, points + 1).
        min_width_in: the minimum width of the figure, in inches.
    """
    lanes = _assign_lanes(contours)
    margins_in = _LEFT_MARGIN_IN + _RIGHT_MARGIN_IN
    required_unit_width_in = _compute_unit_width_in(units, [contour for contour, _ in contours])
    width = margins_in + max(required_unit_width_in, _MIN_UNIT_WIDTH_IN) * len(units)
    width = float(np.clip(width, min_width_in, _MAX_WIDTH_IN))
    # The labels grow into spare width, and at the maximum width shrink instead of overlapping.
    font_scale = min((width - margins_in) / len(units) / required_unit_width_in, _MAX_FONT_SCALE)
    figure = Figure(figsize=(width, 4.2 + 0.95 * len(lanes)))
    pitch_axis, duration_axis = figure.subplots(2, 1, height_ratios=[1.7, 1])
    figure.subplots_adjust(
        _LEFT_MARGIN_IN / width,
        0.03,
        1 - _RIGHT_MARGIN_IN / width,
        1 - 0.85 / figure.get_figheight(),
        hspace=0.06,
    )
    _draw_decomposition_panel(pitch_axis, lanes, observed, predicted, points, is_pitch=True)
    _draw_decomposition_panel(duration_axis, lanes, observed, predicted, [0.5], is_pitch=False)
    pitch_axis.set_ylabel(f"pitch (semitones from {reference_hz:.0f} Hz)")
    duration_axis.set_ylabel("lengthening")
    _draw_unit_labels(pitch_axis, units)
    for text in (*pitch_axis.texts, *duration_axis.texts):
        text.set_fontsize(font_scale * text.get_fontsize())
    figure.text(
        _LEFT_MARGIN_IN / width, 0.99, va="top", weight="bold", **get_text_properties(title)
    )
    figure.legend(
        *pitch_axis.get_legend_handles_labels(),
        loc="upper right",
        ncols=2,
        frameon=False,
        borderaxespad=0,
    )
    return figure


def _compute_unit_width_in(units: Sequence[Unit], contours: Sequence[Contour]) -> float:
    """Return the width of a unit, in inches, at which no label overlaps the next in its row."""
    word_starts = [index for index, unit in enumerate(units) if unit.is_word_initial]
    labels = [  # the text, its font size, and the number of units that it may span
        *((unit.name, _UNIT_LABEL_PT, 1) for unit in units),
        *((contour.function, _CONTOUR_LABEL_PT, 1) for contour in contours),
        *(
            (units[start].word, _UNIT_LABEL_PT, end - start)
            for start, end in pairwise([*word_starts, len(units)])
        ),
    ]
    return max(
        (measure_text_width_in(text, size_pt) + _LABEL_GAP_IN) / unit_count
        for text, size_pt, unit_count in set(labels)
    )


def _assign_lanes(contours: Sequence[ContourValues]) -> list[list[ContourValues]]:
    """Group non-overlapping contours into lanes: attitudes, phrases, words, accents, segments."""
    multi_unit_functions = {c.function for c, _ in contours if c.landmark - c.start > 1}
    two_sided_functions = {c.function for c, _ in contours if c.end > c.landmark}

    def get_rank(contour: Contour) -> int:
        if contour.is_attitude:
            return 0
        if contour.function == SEGMENTAL_FUNCTION:
            return 4
        if contour.function[1:].isdigit():  # a tone, even if it is final and has no carry-over
            return 3
        if contour.function not in two_sided_functions:
            return 2
        return 1 if contour.function in multi_unit_functions else 3

    lanes: dict[tuple[int, int], list[ContourValues]] = {}
    for contour, values in sorted(contours, key=lambda pair: pair[0].start):
        rank, depth = get_rank(contour), 0
        while (lane := lanes.setdefault((rank, depth), [])) and lane[-1][0].end > contour.start:
            depth += 1
        lane.append((contour, values))
    return [lanes[key] for key in sorted(lanes)]


def _draw_decomposition_panel(
    axis: Axes,
    lanes: Sequence[Sequence[ContourValues]],
    observed: np.ndarray,
    predicted: np.ndarray,
    points: Sequence[float],
    is_pitch: bool,
) -> None:
    columns, step, gap = (slice(-1), 2, 1.1) if is_pitch else (slice(-1, None), 0.2, 1.4)
    observed, predicted, unit_count = observed[:, columns], predicted[:, columns], len(observed)
    colours = assign_colours(contour.function for lane in lanes for contour, _ in lane)
    x = _compute_x_positions(0, unit_count, points)
    axis.plot(x, observed.ravel(), "o-", color="#b0b0b0", markersize=3, label="observed")
    axis.plot(x, predicted.ravel(), ".-", color="black", markersize=4, label="model")
    baselines, bottom = [0.0], min(np.nanmin([observed, predicted]), -step)
    for lane in lanes:
        lane_values = np.concatenate([values[:, columns] for _, values in lane])
        baseline = bottom - max(lane_values.max(), 0) - gap * step
        bottom = baseline + min(lane_values.min(), -step / 4)
        baselines.append(baseline)
        for contour, values in lane:
            y, colour = baseline + values[:, columns], colours[contour.function]
            x = _compute_x_positions(contour.start, len(y), points)
            axis.plot(x, y.ravel(), ".-", color=colour, markersize=3)
            label_index = max(contour.landmark - 1, contour.start)
            if contour.function != SEGMENTAL_FUNCTION or label_index == unit_count - 1:
                height = max(y[label_index - contour.start].max(), baseline) + step / 5
                label = get_text_properties(contour.function)
                axis.text(
                    label_index + 0.5,
                    height,
                    color=colour,
                    ha="center",
                    size=_CONTOUR_LABEL_PT,
                    **label,
                )
    axis.hlines(baselines, 0, unit_count, **_BASELINE_STYLE)
    tick = 2 * step if np.nanmax(np.abs([observed, predicted])) > 3 * step else step
    height_in = axis.bbox.height / axis.figure.dpi
    min_tick = _MIN_TICK_SPACING_IN * np.ptp(axis.get_ylim()) / height_in
    tick = max(tick, step * np.ceil(min_tick / step))
    axis.set(xlim=(0, unit_count), xticks=[], yticks=[-tick, 0, tick])
    _draw_separators(axis, range(unit_count + 1), "#e8e8e8", 0.6)
    axis.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_unit_labels(axis: Axes, units: Sequence[Unit]) -> None:
    """Draw a row of unit names, and a row of words above it, over `axis`."""
    for index, unit in enumerate(units):
        word = unit.word if unit.is_word_initial else ""
        for text, x, offset_pt, alignment in (
            (unit.name, 0.5, 4, "center"),
            (word, 0.05, 18, "left"),
        ):
            properties = get_text_properties(text)
            axis.annotate(
                properties.pop("s"),
                (index + x, 1),
                (0, offset_pt),
                xycoords=axis.get_xaxis_transform(),
                textcoords="offset points",
                ha=alignment,
                size=_UNIT_LABEL_PT,
                **properties,
            )


def plot_expansion(
    title: str,
    shapes: Mapping[Scope, np.ndarray],
    counts: Counter[Scope],
    left_sizes: list[int],
    right_sizes: list[int],
    points: Sequence[float],
    colours: Mapping[str, str],
) -> Figure:
    """Return a grid of one function's contours by scope size, aligned on their landmarks.

    Args:
        shapes: the (1 + bootstraps, units, points + 1) contour of each scope.
        counts: the number of training instances of each scope.
        left_sizes: the rows of the grid.
        right_sizes: the columns of the grid.
        colours: the colour of each attitude.
    """
    column_starts = np.cumsum([0, *(max(left_sizes) + size + 1.5 for size in right_sizes)])
    landmarks = dict(zip(right_sizes, column_starts[:-1] + max(left_sizes), strict=True))
    width = float(np.clip(0.2 * column_starts[-1], 3, 11))
    height = max(0.6 * len(left_sizes), 2.2)
    if width > 6:
        figure = Figure(figsize=(width + 1, 2 * height + 1.4), layout="constrained")
        axes = figure.subplots(2, 1)
    else:
        figure = Figure(figsize=(2 * width + 1.5, height + 1.1), layout="constrained")
        axes = figure.subplots(1, 2)
    for axis, panel_points, is_pitch in ((axes[0], points, True), (axes[1], [0.5], False)):
        _draw_expansion_panel(
            axis, shapes, counts, left_sizes, landmarks, panel_points, colours, is_pitch
        )
        axis.set_xlim(-0.6, column_starts[-1] - 0.5)
    figure.supxlabel("columns: units right of the landmark (grey: count seen)", size="medium")
    properties = get_text_properties(title)
    figure.suptitle(properties.pop("s"), weight="bold", **properties)
    if len({attitude for attitude, _, _ in counts}) > 1:
        handles, labels = axes[0].get_legend_handles_labels()
        entries = dict(zip(labels, handles, strict=True))
        legend = figure.legend(entries.values(), entries, loc="outside right upper", frameon=False)
        set_literal_labels(legend.get_texts(), entries)
    return figure


def _draw_expansion_panel(
    axis: Axes,
    shapes: Mapping[Scope, np.ndarray],
    counts: Counter[Scope],
    left_sizes: list[int],
    landmarks: Mapping[int, float],
    points: Sequence[float],
    colours: Mapping[str, str],
    is_pitch: bool,
) -> None:
    """Draw one quantity's grid. `landmarks` maps a right size to its column's x coordinate."""
    columns, margin = (slice(-1), 0.5) if is_pitch else (slice(-1, None), 0.05)
    attitudes = sorted({attitude for attitude, _, _ in counts})
    attested = [shape for scope, shape in shapes.items() if counts[scope]] or [*shapes.values()]
    values = np.concatenate([shape[0, :, columns] for shape in attested])
    row_height = 1.15 * max(values.max(), 0) - 1.15 * min(values.min(), 0) + margin
    for (attitude, left, right), shape in shapes.items():
        landmark, baseline = landmarks[right], -row_height * left_sizes.index(left)
        x = _compute_x_positions(landmark - left, left + right, points)
        curves = shape[:, :, columns].reshape(len(shape), -1) + baseline
        count, colour = counts[attitude, left, right], colours[attitude]
        label, alpha = (attitude, 1) if count else ("_", 0.2)
        axis.plot(
            x, curves[0], ".-", markersize=3, linewidth=1.2, label=label, color=colour, alpha=alpha
        )
        if len(curves) > 1 and count:
            lower, upper = np.quantile(curves[1:], _BAND_QUANTILES, 0)
            axis.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
        if attitude == attitudes[0]:
            axis.hlines(baseline, landmark - left, landmark + right, **_BASELINE_STYLE)
            total = sum(counts[name, left, right] for name in attitudes)
            axis.text(
                landmark + right + 0.1,
                baseline,
                str(total),
                size=7,
                va="center",
                color=_GREY,
                alpha=1 if total else 0.4,
            )
    _draw_separators(axis, list(landmarks.values()), "#d8d8d8", 0.8)
    scale_bar = float(f"{row_height / 2:.1g}")
    axis.vlines(-0.4, 0, scale_bar, colors="black", linewidth=1.5)
    axis.set_xticks(list(landmarks.values()), [str(size) for size in landmarks])
    axis.set_yticks(-row_height * np.arange(len(left_sizes)), [str(size) for size in left_sizes])
    axis.set_ylabel("rows: units left of it")
    title = f"pitch (bar: {scale_bar:g} st)" if is_pitch else f"lengthening (bar: {scale_bar:g})"
    axis.set_title(title, size=10)
    axis.tick_params(length=0)
    axis.spines[:].set_visible(False)
