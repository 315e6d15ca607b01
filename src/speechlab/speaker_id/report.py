"""The tables and figures of an identifier's test report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

from speechlab.plotting import create_figure, get_text_properties
from speechlab.speaker_id.datamodule import IdentificationData
from speechlab.speaker_id.result import UNKNOWN_SPEAKER
from speechlab.speaker_id.scoring import (
    Decision,
    compute_accuracy,
    compute_metrics,
    compute_verification_curve,
    group_by_list,
)
from speechlab.training.exhibits import Caption, Clip, Exhibits, Table
from speechlab.training.reporting.formatting import MetricLabel, find_label, format_failure

DecisionsByList = dict[str, list[Decision]]

_MAX_TABLE_ROWS = 12
_MAX_CLIP_S = 10
_MAX_LABELLED_SPEAKERS = 30
_MAX_LABEL_LENGTH = 16
_DET_TICKS = [0.001, 0.01, 0.05, 0.2, 0.5]
_MIN_PLOTTED_TRIALS = 2
_MIN_GAIN_OVER_CHANCE = 0.1  # the fraction of the errors of a random guess that a model avoids
_LABELS = {
    "accuracy": MetricLabel("Closed-set accuracy", mode="max"),
    "named": MetricLabel("Correctly accepted", mode="max"),
    "misnamed": MetricLabel("Misidentified", mode="min"),
    "strangers_rejected": MetricLabel("Impostors rejected", mode="max"),
    "eer": MetricLabel("Equal error rate", mode="min"),
    "open_set_eer": MetricLabel("Open-set equal error rate", mode="min"),
    "min_dcf": MetricLabel("Minimum detection cost", mode="min"),
    "trials": MetricLabel("Trials"),
}
_CAPTIONS = {
    "test/accuracy_by_list": Caption("Accuracy by test list"),
    "test/confusions": Caption("Confusion matrix"),
    "test/det": Caption("Detection error trade-off"),
}


def build_exhibits(
    decisions: list[Decision], speakers: list[str], data: IdentificationData
) -> Exhibits:
    """Return the report artifacts, omitting each figure that `decisions` are too few for."""
    groups = group_by_list(decisions)
    tables = {
        "test/lists": _build_list_table(groups),
        "test/examples": _build_example_table(decisions, data),
    }
    figures = {}
    if enrolled := [decision for decision in decisions if decision.is_enrolled]:
        tables["test/speakers"] = _build_speaker_table(enrolled, speakers)
    if len(enrolled_groups := group_by_list(enrolled)) > 1:
        figures["test/accuracy_by_list"] = _plot_accuracy(enrolled_groups)
    if len(enrolled) >= _MIN_PLOTTED_TRIALS and len(speakers) > 1:
        figures["test/confusions"] = _plot_confusion_matrix(enrolled, speakers)
    if det_figure := _plot_det_curves(groups):
        figures["test/det"] = det_figure
    return Exhibits(tables, figures, featured=["test/lists", "test/examples"], captions=_CAPTIONS)


def _build_list_table(groups: DecisionsByList) -> Table:
    list_metrics = {name: compute_metrics(decisions) for name, decisions in groups.items()}
    columns = list(dict.fromkeys(key for metrics in list_metrics.values() for key in metrics))
    return Table(
        "Metrics by test list",
        ["list", *columns],
        [[name, *map(metrics.get, columns)] for name, metrics in list_metrics.items()],
        "Closed-set accuracy takes the best match, with no threshold. Acceptance, "
        "misidentification and rejection use the default threshold. A score that names no list, "
        "above or below, is the first list's.",
    )


def _compute_example_rank(decision: Decision) -> float:
    """Return a sort key that is lowest for confident errors on enrolled speakers."""
    confidence = decision.result.confidence
    if not decision.is_enrolled:
        return 0.5 - confidence
    return confidence if decision.best_match == decision.reference else -confidence


def _build_example_table(decisions: list[Decision], data: IdentificationData) -> Table:
    def load_clip(decision: Decision) -> Clip:
        sample_rate, trial = data.sample_rate, decision.trial
        samples = trial.condition.apply_transform(trial.utterance.read(sample_rate))
        samples = samples[: _MAX_CLIP_S * sample_rate]
        return Clip(samples / max(np.abs(samples).max(), 1), sample_rate)

    return Table(
        "The hardest recordings",
        ["list", "recording", "reference", "best match", "decision", "confidence", "audio"],
        [
            [
                d.trial.test_list,
                d.trial.utterance.audio.name,
                d.reference if d.is_enrolled else f"{d.reference} (impostor)",
                d.best_match,
                d.result.speaker or UNKNOWN_SPEAKER,
                round(d.result.confidence, 2),
                load_clip(d),
            ]
            for d in sorted(decisions, key=_compute_example_rank)[:_MAX_TABLE_ROWS]
        ],
        "Confident errors first. decisions.jsonl has every trial.",
    )


def _build_speaker_table(decisions: Sequence[Decision], speakers: list[str]) -> Table:
    confusions: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    for decision in decisions:
        confusions[decision.reference][decision.best_match] += 1
    accuracies = {label: counts[label] / counts.total() for label, counts in confusions.items()}
    rows: list[Any] = []
    for label in sorted(accuracies, key=accuracies.__getitem__)[:_MAX_TABLE_ROWS]:
        counts = confusions[label]
        top_confusion = next((other for other, _ in counts.most_common() if other != label), None)
        plot_index = speakers.index(label) + 1
        rows.append([label, plot_index, counts.total(), accuracies[label], top_confusion])
    return Table(
        "Speakers, lowest accuracy first",
        ["speaker", "plot index", "trials", "accuracy", "most often confused with"],
        rows,
        f"{len(rows)} of {len(accuracies)}, over all lists.",
    )


def _apply_label_fonts(artists: Iterable[Text], label_properties: Iterable[dict[str, Any]]) -> None:
    """Apply the fonts of `get_text_properties` to labels that matplotlib has created."""
    for artist, properties in zip(artists, label_properties, strict=True):
        artist.set(fontfamily=properties["fontfamily"], parse_math=properties["parse_math"])


def _get_list_labels(groups: DecisionsByList) -> list[dict[str, Any]]:
    return [get_text_properties(name, f"list {index}") for index, name in enumerate(groups, 1)]


def _plot_accuracy(groups: DecisionsByList) -> Figure:
    accuracies = [compute_accuracy(decisions) for decisions in groups.values()]
    snrs_db = [decisions[0].trial.condition.snr_db for decisions in groups.values()]
    snr_curve = sorted(
        (snr_db, accuracy)
        for snr_db, accuracy in zip(snrs_db, accuracies, strict=True)
        if snr_db is not None
    )
    has_snr_panel = len(snr_curve) > 1
    figure, axes = create_figure(2 if has_snr_panel else 1)
    bars = axes[0].barh(range(len(groups)), accuracies, height=0.6)
    axes[0].bar_label(bars, fmt="{:.1%}", padding=3)
    labels = _get_list_labels(groups)
    axes[0].set_yticks(range(len(groups)), [label["s"] for label in labels])
    _apply_label_fonts(axes[0].get_yticklabels(), labels)
    axes[0].set(xlabel="closed-set accuracy", xlim=(0, 1.2), ylim=(len(groups) - 0.5, -0.5))
    axes[0].set_xticks(np.linspace(0, 1, 5))
    axes[0].xaxis.set_major_formatter(PercentFormatter(1))
    if has_snr_panel:
        axes[1].plot(*zip(*snr_curve, strict=True), marker="o")
        axes[1].set(xlabel="SNR (dB)", ylabel="closed-set accuracy", ylim=(0, 1.05))
        axes[1].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _plot_confusion_matrix(decisions: Sequence[Decision], speakers: list[str]) -> Figure:
    indices = {label: index for index, label in enumerate(speakers)}
    counts = np.zeros((len(speakers), len(speakers)))
    for decision in decisions:
        if decision.best_match is not None:
            counts[indices[decision.reference], indices[decision.best_match]] += 1
    figure, (axis,) = create_figure()
    figure.set_size_inches(5.4, 4.4)
    limit = len(speakers) + 0.5
    # A square-root colour scale keeps a single error visible.
    image = axis.imshow(counts, "Blues", PowerNorm(0.5), extent=(0.5, limit, limit, 0.5))
    figure.colorbar(image, label="trials, over all lists")
    if len(speakers) <= _MAX_LABELLED_SPEAKERS:
        labels = [
            get_text_properties(speaker[:_MAX_LABEL_LENGTH], f"#{index}")
            for index, speaker in enumerate(speakers, 1)
        ]
        ticks, texts = range(1, len(labels) + 1), [label["s"] for label in labels]
        axis.set_xticks(ticks, texts, rotation=90, fontsize=8)
        axis.set_yticks(ticks, texts, fontsize=8)
        _apply_label_fonts(axis.get_xticklabels(), labels)
        _apply_label_fonts(axis.get_yticklabels(), labels)
    axis.set(xlabel="best match", ylabel="speaker")
    axis.grid(False)
    return figure


def _plot_det_curves(groups: DecisionsByList) -> Figure | None:
    """Plot the detection error trade-off (Martin et al., 1997) on normal deviate axes.

    Returns:
        None if no list has errors to trade off, since such a curve lies outside the axes.
    """
    curves = {
        name: curve
        for name, decisions in groups.items()
        if len(decisions) >= _MIN_PLOTTED_TRIALS
        and (curve := compute_verification_curve(decisions))
    }
    if not any(curve.eer for curve in curves.values()):
        return None
    to_deviate = np.vectorize(NormalDist().inv_cdf)
    figure, (axis,) = create_figure()
    plotted_labels = []
    for label, name in zip(_get_list_labels(groups), groups, strict=True):
        if curve := curves.get(name):
            rates = np.clip([curve.false_alarms, curve.misses], 0.0006, 0.9)
            axis.plot(*to_deviate(rates), label=f"{label['s']}: EER {curve.eer:.1%}")
            plotted_labels.append(label)
    ticks, tick_labels = to_deviate(_DET_TICKS), [f"{100 * rate:g}%" for rate in _DET_TICKS]
    axis.set_xticks(ticks, tick_labels)
    axis.set_yticks(ticks, tick_labels)
    limits = to_deviate([0.0005, 0.6])
    axis.set(
        xlabel="false acceptance rate", ylabel="false rejection rate", xlim=limits, ylim=limits
    )
    # Explicit labels, since matplotlib would omit one that starts with an underscore.
    texts = [line.get_label() for line in axis.lines]
    legend = figure.legend(
        list(axis.lines), texts, loc="outside right upper", frameon=False, fontsize="small"
    )
    _apply_label_fonts(legend.get_texts(), plotted_labels)
    figure.set_figwidth(8)
    return figure


def get_metric_label(key: str) -> MetricLabel | None:
    """Return the label of the metric `key`."""
    return find_label(_LABELS, key)


def diagnose_failure(metrics: Mapping[str, float], speaker_count: int = 0) -> str | None:
    """Return a warning if no test list's accuracy is clearly above 1 / `speaker_count`."""
    accuracies = [
        value
        for key, value in metrics.items()
        if key.startswith("test/") and key.endswith("/accuracy")
    ]
    if not accuracies or speaker_count < 2:
        return None
    accuracy, chance_accuracy = max(accuracies), 1 / speaker_count
    if accuracy - chance_accuracy >= _MIN_GAIN_OVER_CHANCE * (1 - chance_accuracy):
        return None
    return format_failure(
        f"its accuracy is {accuracy:.1%}, and a random guess among {speaker_count:,} speakers "
        f"scores {chance_accuracy:.1%}"
    )
