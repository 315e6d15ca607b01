"""The tables and figures of the prosody model's test report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speechlab.plotting import create_figure, get_text_properties
from speechlab.prosody.data.targets import get_unit_durations
from speechlab.prosody.figures import Scope, assign_colours, plot_expansion, set_literal_labels
from speechlab.prosody.models.context import SEGMENTAL_FUNCTION
from speechlab.prosody.models.contour_batch import get_generator_key
from speechlab.prosody.predictor import ProsodyModel
from speechlab.prosody.result import Decomposition
from speechlab.prosody.scoring import QUANTITY_COLUMNS, compute_rms
from speechlab.training.exhibits import Caption, Exhibits, Table
from speechlab.training.reporting.formatting import MetricLabel, find_label, format_failure

_WORST_LISTED_COUNT, _WORST_PLOTTED_COUNT = 10, 2
# The maximum number of scope sizes on one axis of an expansion plot.
_MAX_FUNCTION_SIZES, _MAX_ATTITUDE_SIZES = 5, 10
_DECOMPOSITION_WIDTH_IN = 12  # the report's full width
_MAX_RMSE_RATIO = 0.95  # of a model that has learnt, relative to the training mean's error
_LABELS = {
    "f0_rmse_st": MetricLabel("RMS pitch error", "semitones", "min"),
    "f0_rmse_mean_st": MetricLabel("RMS pitch error of the training mean", "semitones", "min"),
    "f0_rmse_ratio": MetricLabel("Pitch error relative to the training mean's", mode="min"),
    "f0_correlation": MetricLabel("Pitch correlation", mode="max"),
    "duration_rmse": MetricLabel("RMS duration error", "log ratio", "min"),
    "duration_rmse_mean": MetricLabel(
        "RMS duration error of the training mean", "log ratio", "min"
    ),
    "duration_rmse_ratio": MetricLabel(
        "Duration error relative to the training mean's", mode="min"
    ),
    "duration_correlation": MetricLabel("Duration correlation", mode="max"),
}


def build_exhibits(
    model: ProsodyModel,
    test_results: Sequence[Decomposition],
    corpus_results: Sequence[Decomposition],
    scores: Mapping[str, float],
    losses: np.ndarray | None,
) -> Exhibits:
    """Return the report's tables and figures.

    Args:
        corpus_results: the decompositions of all splits.
        scores: the result of `compute_scores` on `test_results`.
        losses: the (iterations, generators) training errors, or None in an evaluation.
    """
    ranked = sorted(test_results, key=lambda result: -(result.f0_rmse_st or 0))
    functions = [function for function in model.functions if function != SEGMENTAL_FUNCTION]
    figures = {"decomposition_median": ranked[len(ranked) // 2].figure(_DECOMPOSITION_WIDTH_IN)}
    captions = {
        "decomposition_median": Caption(
            "Decomposition of a typical utterance",
            "The test utterance with the median pitch error. The model's prediction is the sum of "
            "the contours below it.",
        ),
        "losses": Caption("Errors by function"),
        "corpus": Caption("Pitch and durations in the corpus"),
        "worst_1": Caption("Decompositions with the highest pitch error"),
    }
    for function in functions:
        figures[f"expansion_{function}"] = _plot_function_expansion(model, function)
    if functions:
        captions[f"expansion_{functions[0]}"] = Caption(
            "Contours of each function", "By the number of units on each side of the landmark."
        )
    figures["losses"] = _plot_errors(model, functions, test_results, losses)
    figures["corpus"] = _plot_corpus_histograms(corpus_results)
    worst_results = ranked[: min(_WORST_PLOTTED_COUNT, len(ranked) // 2)]  # not the median again
    for rank, result in enumerate(worst_results, start=1):
        figures[f"worst_{rank}"] = result.figure(_DECOMPOSITION_WIDTH_IN)

    variance_table = Table(
        "Explained variance by function",
        ["function", "pitch", "duration"],
        [
            [
                model.preset.format_code(function),
                *(scores[f"{name}_share/{function}"] for name in QUANTITY_COLUMNS),
            ]
            for function in model.functions
            if f"f0_share/{function}" in scores
        ],
        "On the test set. A column sums to the variance that the model explains. A negative value "
        f"means that a contour does not generalise. {SEGMENTAL_FUNCTION} is the segmental effect.",
    )
    worst_table = Table(
        "Test utterances with the highest pitch error",
        ["id", "speaker", "f0_rmse_st", "units"],
        [
            [
                result.id,
                result.speaker,
                result.f0_rmse_st,
                " ".join(unit.name for unit in result.annotation.units),
            ]
            for result in ranked[:_WORST_LISTED_COUNT]
        ],
        "Check these for annotation errors and pitch tracking errors.",
    )
    tables = {"test/shares": variance_table, "test/worst": worst_table}
    return Exhibits(
        tables,
        {f"test/{name}": figure for name, figure in figures.items()},
        featured=["test/decomposition_median"],
        captions={f"test/{name}": caption for name, caption in captions.items()},
    )


def _plot_function_expansion(model: ProsodyModel, function: str) -> Figure:
    counts = Counter[Scope]()
    for name, attitude, left, right, count in model.settings["scopes"]:
        if name == function:
            counts[attitude, left, right] = count
    max_count = _MAX_ATTITUDE_SIZES if function in model.attitudes else _MAX_FUNCTION_SIZES
    left_sizes = _select_sizes((left for _, left, _ in counts.elements()), max_count)
    right_sizes = _select_sizes((right for _, _, right in counts.elements()), max_count)
    shapes = {
        (attitude, left, right): model.contour(function, left, right, attitude)
        for attitude in sorted({attitude for attitude, _, _ in counts})
        for left in left_sizes
        for right in right_sizes
        if left + right
    }
    title, colours = model.preset.format_code(function), assign_colours(model.attitudes)
    return plot_expansion(title, shapes, counts, left_sizes, right_sizes, model.points, colours)


def _select_sizes(sizes: Iterable[int], max_count: int) -> list[int]:
    """Return the whole range of `sizes`, or the `max_count` most frequent if it is longer."""
    counts = Counter(sizes)
    max_range_length = max_count + 1 if 0 in counts else max_count
    if max(counts) - min(counts) < max_range_length:
        return list(range(min(counts), max(counts) + 1))
    return sorted(size for size, _ in counts.most_common(max_count))


def _plot_errors(
    model: ProsodyModel,
    functions: Sequence[str],
    test_results: Sequence[Decomposition],
    losses: np.ndarray | None,
) -> Figure:
    if losses is not None and len(losses) < 2:
        losses = None
    figure, axes = create_figure(1 if losses is None else 2)
    figure.set_figheight(max(3.2, 1 + 0.26 * len(model.functions)))
    if losses is not None:
        _draw_loss_curves(axes[0], model, losses)
    _draw_error_matrix(axes[-1], functions, model.attitudes, test_results)
    return figure


def _draw_loss_curves(axis: Axes, model: ProsodyModel, losses: np.ndarray) -> None:
    colours, iterations = assign_colours(model.functions), 1 + np.arange(len(losses))
    lines = {}
    for (function, attitude), index in model.generator_indices.items():
        if attitude and function != SEGMENTAL_FUNCTION:
            (lines[function],) = axis.plot(
                iterations, losses[:, index], color=colours[function], linewidth=1
            )
    axis.set(
        xscale="log", xlabel="iteration", ylabel="RMS error", title="Training error by generator"
    )
    legend = axis.legend(lines.values(), lines, frameon=False, ncols=3, fontsize=7)
    set_literal_labels(legend.get_texts(), lines)


def _draw_error_matrix(
    axis: Axes, functions: Sequence[str], attitudes: Sequence[str], results: Sequence[Decomposition]
) -> None:
    """Draw the RMS pitch error over the units of each function under each attitude."""
    errors_by_key = defaultdict(list)
    for result in results:
        errors_st = (result.predicted - result.observed)[:, :-1]
        unit_attitudes = result.annotation.get_unit_attitudes()
        for contour in result.annotation.contours:
            key = get_generator_key(contour, unit_attitudes)
            errors_by_key[key].append(errors_st[contour.start : contour.end])
    matrix = np.full((len(functions), len(attitudes)), np.nan)
    for row, column in np.ndindex(matrix.shape):
        errors = errors_by_key[functions[row], attitudes[column]]
        if errors and np.isfinite(np.concatenate(errors)).any():
            matrix[row, column] = compute_rms(np.concatenate(errors))
            axis.text(column, row, f"{matrix[row, column]:.2f}", ha="center", va="center", size=8)
    axis.imshow(matrix, cmap="Oranges", aspect="auto", vmin=0, vmax=1.6 * np.nanmax(matrix))
    for ticked_axis, labels in ((axis.xaxis, attitudes), (axis.yaxis, functions)):
        # A tick's text comes from the formatter at each draw, so it is set there too.
        texts = [get_text_properties(label)["s"] for label in labels]
        ticked_axis.set_ticks(range(len(labels)), texts)
        set_literal_labels((tick.label1 for tick in ticked_axis.get_major_ticks()), labels)
    axis.set(title="Test pitch error (semitones)", xlabel="attitude")
    axis.grid(False)


def _plot_corpus_histograms(results: Sequence[Decomposition]) -> Figure:
    f0_hz = np.concatenate([r.reference_hz * np.exp2(r.observed[:, :-1] / 12) for r in results])
    phones = (phone for r in results for unit in r.annotation.units for phone in unit.phones)
    unit_durations_s = np.concatenate([get_unit_durations(r.annotation) for r in results])
    histograms = {
        "pitch in vowels (Hz)": f0_hz[np.isfinite(f0_hz)],
        "phone duration (ms)": np.array([1000 * (phone.end_s - phone.start_s) for phone in phones]),
        "unit duration (ms)": 1000 * unit_durations_s,
    }
    figure, axes = create_figure(len(histograms))
    for axis, (label, values) in zip(axes, histograms.items(), strict=True):
        # Aligners quantise times to 10 ms, so a bin width that is not a multiple of 10 aliases.
        low, high = np.quantile(values, [0, 0.998])
        bin_width = 10 * max(1, round((high - low) / 400))
        bins = np.arange(low // 10 * 10 - 5, high + bin_width, bin_width)
        axis.hist(values, bins, color="#0072b2")
        axis.set(xlabel=label, ylabel="count")
    return figure


def get_metric_label(key: str) -> MetricLabel | None:
    """Return the label of the metric `key`."""
    return find_label(_LABELS, key)


def diagnose_failure(metrics: Mapping[str, float]) -> str | None:
    """Return a warning if neither test error is clearly below that of the training mean."""
    ratios = [metrics.get(f"test/{name}_rmse_ratio", 0) for name in ("f0", "duration")]
    if min(ratios) < _MAX_RMSE_RATIO:
        return None
    return format_failure(
        f"its pitch and duration errors are {ratios[0]:.0%} and {ratios[1]:.0%} of those of "
        "always predicting the training mean"
    )
