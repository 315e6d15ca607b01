import json
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from speechlab.cli.launch import hydra_main
from speechlab.training import loop


def run_sweep(working_directory, *overrides):
    command = [sys.executable, "-m", "speechlab", "train", "-m", *overrides]
    command += [f"hydra.sweep.dir={working_directory / 'sweep'}", "logger.mode=disabled"]
    return subprocess.run(
        command, cwd=working_directory, capture_output=True, text=True, timeout=400
    )


def read_job_metrics(working_directory):
    paths = sorted(working_directory.glob("sweep/*/metrics.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=parallel", "data.num_workers=1"],
        ["hydra/launcher=submitit_local"],
    ],
)
def test_parallel_jobs_share_cold_cache_despite_failed_job(launcher, tiny_overrides, tmp_path):
    result = run_sweep(
        tmp_path, *tiny_overrides, *launcher, "trainer.max_steps=3", "model.kernel_size=3,3,4"
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == "Error: These jobs failed: 2."
    metrics_by_job = read_job_metrics(tmp_path)
    assert metrics_by_job["0"]["test/loss"] == metrics_by_job["1"]["test/loss"]
    assert result.stdout.splitlines()[-4].split() == ["2", "4", "failed"]


@pytest.mark.slow
def test_optuna_sweep_maximises_accuracy_despite_failed_trial(small_overrides, tmp_path):
    search_overrides = ["hydra/sweeper=search", "hydra.sweeper.n_trials=5", "trainer.max_steps=3"]
    search_overrides += ["task.validations=1"]
    fixed_overrides = [
        override for override in small_overrides("speaker_gmm") if "n_components" not in override
    ]
    result = run_sweep(
        tmp_path, *fixed_overrides, *search_overrides, "model.n_components=range(0,9,4)"
    )
    metrics_by_job = read_job_metrics(tmp_path)
    accuracies = {metrics["val/accuracy"] for metrics in metrics_by_job.values()}
    assert "failed" in result.stdout
    assert len(accuracies) > 1
    results = yaml.safe_load((tmp_path / "sweep" / "optimization_results.yaml").read_text())
    assert results["best_value"] == max(accuracies)


def test_interrupted_sweep_reports_finished_jobs(tiny_overrides, tmp_path, monkeypatch, capsys):
    run_training = loop.run_training

    def interrupt_second_job(config, *arguments):
        if config["seed"] == 2:
            raise KeyboardInterrupt
        return run_training(config, *arguments)

    monkeypatch.setattr(loop, "run_training", interrupt_second_job)
    with pytest.raises(SystemExit):
        hydra_main.launch_training(
            [
                "-m",
                *tiny_overrides,
                "trainer.max_steps=2",
                "seed=1,2",
                f"hydra.sweep.dir={tmp_path}",
            ]
        )
    assert capsys.readouterr().out.splitlines()[-2].split()[:3] == ["1", "of", "2"]
    assert (tmp_path / "report.html").exists()


@pytest.mark.integration
def test_slurm_launcher_requests_nodes_and_gpus_of_trainer(tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):  # stubs that copy the batch script, then fail
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    overrides = ["trainer.devices=4", "trainer.num_nodes=2", "hydra/launcher=slurm"]
    run_sweep(tmp_path, "task=asr_wavenet", *overrides, "seed=1,2")
    script = (tmp_path / "script").read_text().split()
    assert {"--nodes=2", "--ntasks-per-node=4", "--gpus-per-node=4"} <= set(script)


@pytest.mark.integration
def test_sweep_writes_csv_and_plot_and_prints_best_job(small_overrides, tmp_path, capsys):
    overrides = [
        "-m",
        *small_overrides("speaker_gmm"),
        "model.n_components=1,4",
        "logger.mode=disabled",
    ]
    hydra_main.launch_training([*overrides, "trainer.max_steps=3", f"hydra.sweep.dir={tmp_path}"])
    table = pd.read_csv(tmp_path / "scores.csv")
    best_index = table["val/accuracy"].idxmax()
    assert list(table["model.n_components"]) == [1, 4]
    assert list(table["best"]) == [best_index == 0, best_index == 1]
    assert f"Best on validation: {tmp_path / str(best_index)}" in capsys.readouterr().out
    assert (tmp_path / "scores.pdf").read_bytes().startswith(b"%PDF")
