import pandas as pd
import pytest

from speechlab.training.reporting.summary import RunSummary
from speechlab.training.reporting.sweep import summarise_sweep
from speechlab.training.reporting.sweep_results import Job


def build_jobs(directory, error_rates_by_width):
    """Return a job for each seed of each width. An error rate of None is a failed job."""
    jobs = []
    for width, error_rates in error_rates_by_width.items():
        for seed, rate in enumerate(error_rates):
            summary = None
            if rate is not None:
                metrics = {"val/cer": rate, "test/cer": 1 - rate}
                summary = RunSummary(metrics, "val/cer", "min", ["cer"], ["test/cer"], [], "run")
            overrides = {"model.width": width, "seed": str(seed)}
            jobs.append(Job(directory / str(len(jobs)), overrides, summary))
    return jobs


def test_winner_has_best_validation_mean_and_not_best_seed(tmp_path, capsys):
    rates = {"8": [0.1, 0.5, 0.6], "<b>": [0.2, 0.3, 0.4], "32": [0.35, None, None]}
    summarise_sweep(tmp_path, build_jobs(tmp_path, rates))
    settings = pd.read_csv(tmp_path / "scores_by_setting.csv")
    assert list(settings["val/cer_mean"]) == [0.4, 0.3, 0.35]
    assert list(settings["val/cer_std"]) == pytest.approx([0.2646, 0.1, float("nan")], nan_ok=True)
    assert list(settings["seeds"]) == [3, 3, 1]
    assert list(settings["best"]) == [False, True, False]
    jobs = pd.read_csv(tmp_path / "scores.csv")
    assert list(jobs) == ["job", "model.width", "seed", "val/cer", "test/cer", "best"]
    assert list(jobs[jobs["best"]]["job"]) == [3, 4, 5]

    lines = capsys.readouterr().out.splitlines()
    (best_row,) = [" ".join(line.split()) for line in lines if line.split()[-1] == "best"]
    assert best_row == "<b> 3 30.00% ± 10.00% 70.00% ± 10.00% best"
    assert lines[-3].endswith("by the mean over seeds: model.width=<b>")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "30.00% ± 10.00%" in page
    assert "1 of 3" in page
    assert "<b>" not in page


def test_sweep_of_seed_alone_has_no_winner(tmp_path, capsys):
    summarise_sweep(tmp_path, build_jobs(tmp_path, {"8": [0.2, 0.3, 0.4]}))
    output = capsys.readouterr().out.replace(str(tmp_path), "")
    assert "30.00% ± 10.00%" in output
    assert "best" not in output.lower()
    assert not pd.read_csv(tmp_path / "scores.csv")["best"].any()
    assert 'class="best"' not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_sweep_with_one_finished_job_has_winner_but_no_plot(tmp_path, capsys):
    summarise_sweep(tmp_path, build_jobs(tmp_path, {"8": [None], "16": [0.2]}))
    assert f"Best on validation: {tmp_path / '1'}" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"scores.csv", "report.html"}
    assert "<img" not in (tmp_path / "report.html").read_text(encoding="utf-8")
