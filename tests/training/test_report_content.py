"""The labels, intervals, warnings and plots of a run's report and console summary."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

from speechlab.asr import report as asr_report
from speechlab.diagnostics import Diagnostics
from speechlab.extraction import report as extraction_report
from speechlab.extraction.scoring import TrialScores
from speechlab.plotting import create_figure
from speechlab.prosody import report as prosody_report
from speechlab.speaker_id import report as speaker_id_report
from speechlab.training.exhibits import Caption, Exhibits, Table
from speechlab.training.reporting.figures import plot_curves
from speechlab.training.reporting.summary import RunSummary, publish_results
from speechlab.tts import report as tts_report

METRICS = {
    "val/si_sdri": 5.5,
    "test/si_sdri": 6.25,
    "test/si_sdri_ci_low": 5.0,
    "test/si_sdri_ci_high": 7.5,
    "test/2T-AT/silent": 0.75,
    "test/unlabelled": 3.0,
}


@pytest.fixture
def publish_run(tmp_path):
    """A function that publishes an extractor's results, and returns the summary and the page."""

    def publish(metrics, exhibits=None):
        module = SimpleNamespace(
            monitor="val/si_sdri",
            mode="max",
            rates=("silent",),
            predictor=SimpleNamespace(settings={}),
            write_outputs=lambda _: None,
            select_summary_metrics=lambda _: ["test/si_sdri", "test/2T-AT/silent"],
            get_metric_label=extraction_report.get_metric_label,
            diagnose_failure=extraction_report.diagnose_failure,
            get_example_command=lambda *_: [],
        )
        config = {"task": {"name": "task"}, "data": {"name": "corpus"}}
        data = SimpleNamespace(diagnostics=Diagnostics())
        summary = publish_results(
            tmp_path, tmp_path, config, module, data, metrics, "", exhibits or Exhibits()
        )
        return summary, (tmp_path / "report.html").read_text(encoding="utf-8")

    return publish


def extract_text(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2]).split())


def test_report_shows_name_unit_interval_direction_and_key(publish_run):
    text = extract_text(publish_run(METRICS)[1])
    assert "SI-SDR improvement 6.25 dB 95% CI 5.00 to 7.50 higher is better · test/si_sdri" in text
    assert "Correctly silent, two other speakers 75.00% higher is better" in text
    assert "unlabelled 3" in text
    assert "_ci_" not in text
    assert "learnt nothing" not in text


def test_console_lines_start_with_key_and_value(publish_run, tmp_path, capsys):
    publish_run(METRICS)[0].print_results(tmp_path)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[:-3] == [
        "val/si_sdri 5.50 dB SI-SDR improvement; higher is better",
        "test/si_sdri 6.25 dB 95% CI 5.00 to 7.50 SI-SDR improvement; higher is better",
        "test/2T-AT/silent 75.00% Correctly silent, two other speakers; higher is better",
        "test/unlabelled 3",
    ]


def test_failure_warning_precedes_metrics(publish_run, tmp_path, capsys):
    summary, page = publish_run({"test/si_sdri": 0.1})
    assert page.index("learnt nothing") < page.index('class="card"')
    summary.print_results(tmp_path)
    assert "learnt nothing" in capsys.readouterr().out.splitlines()[0]


@pytest.mark.parametrize("metrics", [{}, {"test/trials": 1.0}, {"test/2T-AT/silent": float("nan")}])
def test_results_are_published_without_monitor_or_summary_metrics(
    publish_run, metrics, tmp_path, capsys
):
    summary, page = publish_run(metrics)
    summary.print_results(tmp_path)
    assert "Try it" in page
    assert "Validation" not in page
    assert len(capsys.readouterr().out.splitlines()) == len(metrics) + 3


def test_featured_exhibits_precede_scores_and_other_exhibits(publish_run):
    exhibits = Exhibits(
        tables={"test/table": Table("Other table", ["si_sdr"], [[1.5]])},
        figures={"test/figure": create_figure()[0]},
        featured=["test/figure"],
        captions={"test/figure": Caption("Featured figure")},
    )
    page = publish_run(METRICS, exhibits)[1]
    assert re.findall("<h2>(.*)</h2>", page)[:3] == ["Featured figure", "Scores", "Other table"]
    assert "Other table SI-SDR (dB) 1.50" in extract_text(page)


def test_summary_file_round_trips_and_opens_without_labels(publish_run, tmp_path):
    summary, _ = publish_run(METRICS)
    assert RunSummary.from_directory(tmp_path) == summary
    path = tmp_path / ".outcome.json"
    fields = json.loads(path.read_text(encoding="utf-8"))
    del fields["labels"], fields["failure"]
    path.write_text(json.dumps(fields), encoding="utf-8")
    label = RunSummary.from_directory(tmp_path).get_label("test/si_sdri")
    assert (label.name, label.mode) == ("si_sdri", "max")


def test_plot_curves_omits_single_points_and_constant_zeros():
    curves = {"train/loss": [(1, 3.0)], "val/mcd": [(2, 5.0)], "train/lr": [(1, 0.0), (2, 0.0)]}
    assert plot_curves(curves, "val/mcd", ()) is None
    curves["train/grad_norm"] = curves["train/audio_s_per_s"] = [(1, 2.0), (2, 1.0)]
    figure = plot_curves(curves, "val/mcd", ())
    assert [[line.get_label() for line in axis.lines] for axis in figure.axes] == [
        ["train/grad_norm"],
        ["train/audio_s_per_s"],
    ]


def test_single_extraction_trial_has_no_histogram_or_empty_spectrogram():
    noise = np.random.default_rng(0).normal(0, 0.1, 2000).astype("f4")
    waveforms = extraction_report.TrialWaveforms(noise, noise, noise, np.zeros_like(noise))
    result = TrialScores("trial", "1T-AT", None, presence=0.5, attenuation_db=0, se_si_sdr=0)
    exhibits = extraction_report.build_exhibits([result], lambda _: waveforms, 8000)
    assert {key: len(figure.axes) for key, figure in exhibits.figures.items()} == {
        "test/1T-AT_spectrograms": 3
    }


@pytest.mark.parametrize(
    ("diagnose_failure", "untrained_metrics", "trained_metrics"),
    [
        (asr_report.diagnose_failure, {"test/cer": 0.97}, {"test/cer": 0.4}),
        (
            asr_report.diagnose_failure,
            {"test/token_error": 1.3},
            {"test/cer": 0.9, "test/token_error": 0.2},
        ),
        (extraction_report.diagnose_failure, {"test/si_sdri": -2.0}, {"test/si_sdri": 3.0}),
        (
            lambda metrics: speaker_id_report.diagnose_failure(metrics, speaker_count=4),
            {"test/accuracy": 0.3, "val/accuracy": 1.0},
            {"test/accuracy": 0.25, "test/clean/accuracy": 0.9},
        ),
        (
            tts_report.diagnose_failure,
            {"test/mcd": 11.8, "test/mcd_mean": 12.0},
            {"test/mcd": 6.0, "test/mcd_mean": 12.0},
        ),
        (
            prosody_report.diagnose_failure,
            {"test/f0_rmse_ratio": 0.99, "test/duration_rmse_ratio": 1.1},
            {"test/f0_rmse_ratio": 0.8, "test/duration_rmse_ratio": 1.0},
        ),
    ],
)
def test_diagnose_failure_compares_with_trivial_baseline(
    diagnose_failure, untrained_metrics, trained_metrics
):
    assert "learnt nothing" in diagnose_failure(untrained_metrics)
    assert diagnose_failure(trained_metrics) is None
    assert diagnose_failure({}) is None
