"""The tables, audio examples and figures of an extractor's test report."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from speechlab.audio.io import Samples
from speechlab.corpora.record import CONDITIONS, Condition
from speechlab.extraction.scoring import TrialScores, get_improvements_db, summarise_by_condition
from speechlab.plotting import MIN_HISTOGRAM_VALUES, create_figure
from speechlab.training.exhibits import Caption, Clip, Exhibits, Table
from speechlab.training.reporting.formatting import MetricLabel, find_label, format_failure

_MAX_CLIP_S = 6
_DYNAMIC_RANGE_DB = 70
_WINDOW_S = 0.032
_WAVEFORM_COLUMNS = ("mixture", "enrolment", "output", "truth")  # the fields of `TrialWaveforms`
_MIN_IMPROVEMENT_DB = 1  # of a model that has learnt to separate
_CONDITION_NAMES = {
    "2T-PT": "target and another speaker",
    "1T-PT": "target alone",
    "2T-AT": "two other speakers",
    "1T-AT": "one other speaker",
}
_LABELS = {
    "si_sdri": MetricLabel("SI-SDR improvement", "dB", "max"),
    "si_sdri_same_sex": MetricLabel("SI-SDR improvement, same sex", "dB", "max"),
    "si_sdri_different_sex": MetricLabel("SI-SDR improvement, different sex", "dB", "max"),
    "si_sdri_before_muting": MetricLabel("SI-SDR improvement before muting", "dB", "max"),
    "stoi": MetricLabel("STOI before muting", mode="max"),
    "pesq": MetricLabel("PESQ before muting", mode="max"),
    "si_sdr": MetricLabel("SI-SDR", "dB", "max"),
    "se_si_sdr": MetricLabel("Silence-evaluating SI-SDR", "dB", "max"),
    "muted": MetricLabel("Wrongly muted", mode="min"),
    "silent": MetricLabel("Correctly silent", mode="max"),
    "wrong_speaker": MetricLabel("Wrong speaker", mode="min"),
    "attenuation_db": MetricLabel("Attenuation", "dB", "max"),
    "level_error_db": MetricLabel("Level error", "dB", "min"),
    "presence_eer": MetricLabel("Equal error rate of presence detection", mode="min"),
    "trials": MetricLabel("Trials"),
}


class TrialWaveforms(NamedTuple):
    """The inputs, output and reference of one trial, at the model's rate."""

    mixture: Samples
    enrolment: Samples
    output: Samples
    reference: Samples


def build_exhibits(
    results: Sequence[TrialScores], run_trial: Callable[[int], TrialWaveforms], sample_rate: int
) -> Exhibits:
    """Return the metrics by condition, and the median and worst trial of each.

    Args:
        results: the scores of the test trials.
        run_trial: returns the waveforms of the trial at an index of `results`.
        sample_rate: of those waveforms, in Hz.
    """
    rows, figures, captions = [], {}, {}
    for condition in CONDITIONS:
        for index, rank in reversed(_select_examples(results, condition).items()):
            result = results[index]
            clips = TrialWaveforms(*(x[: _MAX_CLIP_S * sample_rate] for x in run_trial(index)))
            rows.append(
                [
                    f"{_format_condition(condition)}, {rank}",
                    round(result.presence, 2),
                    round(result.si_sdr, 2) if result.is_present else None,
                    *(Clip(samples, sample_rate) for samples in clips),
                ]
            )
            if rank == "median":
                key = f"test/{condition}_spectrograms"
                figures[key] = _plot_spectrograms(condition, clips, sample_rate)
                captions[key] = Caption(f"Median trial: {_format_condition(condition)}")
    examples = Table(
        "Audio examples",
        ["trial", "presence", "si_sdr", *_WAVEFORM_COLUMNS],
        rows,  # type: ignore[arg-type]
        f"The median and the worst trial of each condition, up to {_MAX_CLIP_S} s. Presence is the "
        "estimated probability that the target speaks. trials.jsonl has every trial's scores.",
    )
    tables = {"test/conditions": _build_condition_table(results), "test/examples": examples}
    if len(results) >= MIN_HISTOGRAM_VALUES:
        figures["test/distributions"] = _plot_distributions(results)
        captions["test/distributions"] = Caption("Distributions over the trials")
    return Exhibits(tables, figures, featured=["test/examples"], captions=captions)


def _format_condition(condition: Condition) -> str:
    return f"{_CONDITION_NAMES[condition]} ({condition})"


def _select_examples(results: Sequence[TrialScores], condition: Condition) -> dict[int, str]:
    """Return the indices of the worst and the median trial of `condition`, with those labels."""
    indices = [index for index, result in enumerate(results) if result.condition == condition]
    indices.sort(key=lambda i: (results[i].is_correct, results[i].si_sdri, results[i].si_sdr))
    return {indices[0]: "worst", indices[len(indices) // 2]: "median"} if indices else {}


def _build_condition_table(results: Sequence[TrialScores]) -> Table:
    summaries = summarise_by_condition(results)
    columns = list(dict.fromkeys(name for summary in summaries.values() for name in summary))
    return Table(
        "Scores by condition",
        ["condition", *columns],
        [[condition, *map(summary.get, columns)] for condition, summary in summaries.items()],
        "1T and 2T: one or two speakers. PT and AT: the target is present or absent. An output "
        "20 dB below its input is silent, and a muted target scores 0 dB.",
    )


def _compute_spectrogram_db(samples: Samples, sample_rate: int) -> np.ndarray:
    window_size = round(sample_rate * _WINDOW_S)
    spectrum = torch.stft(
        torch.from_numpy(samples),
        window_size,
        window=torch.hann_window(window_size),
        pad_mode="constant",
        return_complex=True,
    )
    return 20 * np.log10(spectrum.abs().numpy() + 1e-9)


def _plot_spectrograms(condition: str, waveforms: TrialWaveforms, sample_rate: int) -> Figure:
    panels = dict(zip(_WAVEFORM_COLUMNS, waveforms, strict=True))
    if not waveforms.reference.any():  # the target is absent
        del panels["truth"]
    figure, axes = create_figure(len(panels))
    figure.set_size_inches(3 * len(panels), 2.4)
    mixture_max_db = _compute_spectrogram_db(waveforms.mixture, sample_rate).max()
    for axis, (name, samples) in zip(axes, panels.items(), strict=True):
        spectrogram_db = _compute_spectrogram_db(samples, sample_rate)
        # The output and the reference use the mixture's colour scale, to show their attenuation.
        max_db = spectrogram_db.max() if name == "enrolment" else mixture_max_db
        axis.imshow(
            spectrogram_db,
            "magma",
            origin="lower",
            aspect="auto",
            extent=(0, len(samples) / sample_rate, 0, sample_rate / 2000),
            clim=(max_db - _DYNAMIC_RANGE_DB, max_db),
        )
        axis.set(title=f"{condition} {name}", xlabel="s")
        axis.grid(False)
        if not samples.any():
            axis.text(0.5, 0.5, "silence", color="white", ha="center", transform=axis.transAxes)
    axes[0].set_ylabel("kHz")
    return figure


def _plot_distributions(results: Sequence[TrialScores]) -> Figure:
    improvements_db = get_improvements_db(results)
    has_improvement_panel = len(improvements_db) >= MIN_HISTOGRAM_VALUES
    figure, axes = create_figure(2 if has_improvement_panel else 1)
    if has_improvement_panel:
        axes[0].hist(improvements_db, 30)
        axes[0].set_xlabel("SI-SDR improvement with two speakers (dB)")
    groups = [[r.presence for r in results if r.is_present == label] for label in (True, False)]
    axes[-1].hist(groups, 20, range=(0, 1), label=["target present", "target absent"])
    axes[-1].set_xlabel("presence")
    axes[-1].legend(frameon=False)
    for axis in axes:
        axis.set_ylabel("trials")
        axis.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return figure


def get_metric_label(key: str) -> MetricLabel | None:
    """Return the label of the metric `key`."""
    return find_label(_LABELS, key, _CONDITION_NAMES)


def diagnose_failure(metrics: Mapping[str, float]) -> str | None:
    """Return a warning if the output is not clearly better than the unprocessed mixture."""
    improvement_db = metrics.get("test/si_sdri")
    if improvement_db is None or improvement_db >= _MIN_IMPROVEMENT_DB:
        return None
    return format_failure(
        f"its SI-SDR improvement is {improvement_db:z.2f} dB, and the unprocessed mixture "
        "scores 0 dB"
    )
