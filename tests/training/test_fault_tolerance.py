import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
import yaml

import speechlab
from speechlab.asr.module import RecognitionModule
from speechlab.audio.output import write_audio
from speechlab.cli.launch import hydra_main
from speechlab.core.tasks import get_task_names

resource = pytest.importorskip("resource")

# The fork server preloads the imports, so that a kill occurs during the run and not at start-up.
FORKSERVER = multiprocessing.get_context("forkserver")
TASK_PACKAGES = ("asr", "extraction", "speaker_id", "tts", "prosody")
FORKSERVER.set_forkserver_preload(
    ["speechlab.cli.launch.hydra_main", "speechlab.training.loop", "wandb"]
    + [f"speechlab.{name}.module" for name in TASK_PACKAGES]
)


def start_training_process(*arguments):
    process = FORKSERVER.Process(target=hydra_main.launch_training, args=[[*arguments]])
    process.start()
    return process


def wait_for_exit_code(process):
    process.join(300)
    return process.exitcode


def start_new_run(arguments, run_directory):
    """Start a run with a cold cache, and return its process once config.yaml exists."""
    process = start_training_process(
        *arguments, f"hydra.run.dir={run_directory}", f"data.cache_dir={run_directory}_cache"
    )
    while process.is_alive() and not (run_directory / "config.yaml").exists():
        time.sleep(0.005)
    return process


def load_best_weights(run_directory):
    return torch.load(run_directory / "best.ckpt", weights_only=True)["weights"]


def read_deterministic_metrics(run_directory):
    metrics = json.loads((run_directory / "metrics.json").read_text())
    return {k: v for k, v in metrics.items() if not k.endswith(("seconds", "waiting_s"))}


@pytest.mark.slow
@pytest.mark.parametrize("task", get_task_names())
def test_killed_run_resumes_to_identical_weights(task, small_overrides, tmp_path):
    kill_count = 20
    reference_process = start_new_run(small_overrides(task), tmp_path / "reference")
    start_time = time.monotonic()
    assert wait_for_exit_code(reference_process) == 0
    duration_s, rng = time.monotonic() - start_time, random.Random(task)
    for index in range(kill_count):
        run_directory = tmp_path / str(index)
        process = start_new_run(small_overrides(task), run_directory)
        process.join(duration_s * (index + rng.random()) / kill_count)
        if process.is_alive():
            os.kill(process.pid, signal.SIGINT if index % 2 else signal.SIGKILL)
        assert wait_for_exit_code(process) is not None
        for path in run_directory.glob("*.ckpt"):
            speechlab.load(path)
        for path in (tmp_path / f"{index}_cache").rglob("*.npy"):
            np.load(path)

        assert wait_for_exit_code(start_training_process(f"resume={run_directory}")) == 0
        torch.testing.assert_close(
            load_best_weights(run_directory),
            load_best_weights(tmp_path / "reference"),
            rtol=0,
            atol=0,
        )
        assert read_deterministic_metrics(run_directory) == read_deterministic_metrics(
            tmp_path / "reference"
        )
        assert len({path.name for path in run_directory.glob("wandb/*run-*/*.wandb")}) == 1
        assert not list(run_directory.glob(".*.partial"))


@pytest.mark.integration
def test_sigterm_saves_checkpoint_and_resume_keeps_elapsed_time(tiny_overrides, tmp_path):
    run_directory = tmp_path / "run"
    process = start_new_run(
        [*tiny_overrides, "trainer.max_time=00:00:00:06", "task.validations=3"], run_directory
    )
    while not (run_directory / "last.ckpt").exists() and process.is_alive():
        time.sleep(0.01)
    process.terminate()
    assert wait_for_exit_code(process) == 128 + signal.SIGTERM
    elapsed_s = torch.load(run_directory / "last.ckpt")["callbacks"]["Budget"]["elapsed_s"]
    hydra_main.launch_training([f"resume={run_directory}"])
    curves = torch.load(run_directory / "last.ckpt")["callbacks"]["History"]["curves"]
    assert elapsed_s >= 2
    assert len(curves["val/cer"]) == 3


@pytest.mark.parametrize("nan_source", ["loss", "gradient"])
def test_nan_stops_training_and_keeps_last_valid_checkpoint(
    nan_source, train_tiny_recogniser, tmp_path, monkeypatch, capsys
):
    original_step = RecognitionModule.training_step

    def run_diverging_step(self, *arguments):
        loss = original_step(self, *arguments)
        if self.global_step < 7:
            return loss
        return loss * torch.nan if nan_source == "loss" else loss + (loss * 0).sqrt()

    with monkeypatch.context() as patch:
        patch.setattr(RecognitionModule, "training_step", run_diverging_step)
        with pytest.raises(SystemExit):
            train_tiny_recogniser("trainer.max_steps=8")
    assert "became nan by step 8" in capsys.readouterr().err
    last_checkpoint = torch.load(tmp_path / "run" / "last.ckpt")
    assert last_checkpoint["global_step"] == 4
    assert all(values.isfinite().all() for values in last_checkpoint["weights"].values())
    hydra_main.launch_training([f"resume={tmp_path / 'run'}"])
    assert read_deterministic_metrics(tmp_path / "run")["train/steps"] == 8


@pytest.mark.integration
def test_checkpoint_write_failure_prints_error_and_keeps_checkpoints(tiny_run_copy):
    run_directory = tiny_run_copy
    original_contents = [(run_directory / name).read_bytes() for name in ("best.ckpt", "last.ckpt")]
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "speechlab",
            "train",
            f"resume={run_directory}",
            "trainer.max_steps=8",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert ".ckpt: File too large.\nThe last valid checkpoint is kept" in result.stderr
    assert "Traceback" not in result.stderr
    assert [
        (run_directory / name).read_bytes() for name in ("best.ckpt", "last.ckpt")
    ] == original_contents
    assert not list(run_directory.glob(".*.partial"))


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".mp3"])
def test_write_audio_failure_leaves_no_partial_file(suffix, tmp_path):
    noise = np.random.default_rng(0).uniform(-1, 1, (20, 16000)).astype("f4")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, original_limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_audio(tmp_path / f"a{suffix}", noise, 16000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert not list(tmp_path.iterdir())


def test_unwritable_cache_error_names_cache_dir_key(train_tiny_recogniser, tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        train_tiny_recogniser(f"data.cache_dir={tmp_path / 'file' / 'cache'}")
    assert "data.cache_dir=" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("task_name", "relative_path"),
    [("tts_forest", "test/a.wav"), ("prosody_sfc", "corpus.csv"), ("asr_wavenet", "config.yaml")],
)
def test_train_does_not_overwrite_existing_files(
    task_name, relative_path, small_overrides, tmp_path
):
    (tmp_path / relative_path).parent.mkdir(exist_ok=True)
    (tmp_path / relative_path).write_text("user data")
    with pytest.raises(SystemExit):
        hydra_main.launch_training([*small_overrides(task_name), f"hydra.run.dir={tmp_path}"])
    assert (tmp_path / relative_path).read_text() == "user data"


def test_resume_ignores_cache_dir_and_logger_in_checkpoint(tiny_run, tmp_path):
    contents = torch.load(tiny_run / "last.ckpt")
    contents["config"]["data"]["cache_dir"] = str(tmp_path / "untrusted_cache")
    contents["config"]["logger"]["project"] = "untrusted_project"
    (run_directory := tmp_path / "received").mkdir()
    torch.save(contents, run_directory / "last.ckpt")
    hydra_main.launch_training([f"resume={run_directory}", "trainer.max_steps=6"])
    assert not (tmp_path / "untrusted_cache").exists()
    assert yaml.safe_load((run_directory / "config.yaml").read_text())["logger"]["project"] is None
