"""`speechlab.train`, `speechlab.evaluate` and `speechlab.build_task`."""

import argparse
import json
import logging
import os
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf

import speechlab
from speechlab import SpeechlabError
from speechlab.cli.launch import hydra_main
from speechlab.training import assembly, loop

ASR = "task=asr_wavenet"


def get_process_state():
    return {
        "argv": list(sys.argv),
        "argparse": dict(vars(argparse.ArgumentParser)),
        "environment": dict(os.environ),
        "working_directory": Path.cwd(),
        "root_logger": (logging.root.level, list(logging.root.handlers)),
        "lightning_level": logging.getLogger("lightning.pytorch").level,
        "warnings": (list(warnings.filters), warnings.showwarning),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    }


@pytest.mark.integration
def test_train_and_evaluate_return_results_and_preserve_process_state(tiny_overrides, tmp_path):
    expected_state = get_process_state()
    run = speechlab.train(*tiny_overrides, "trainer.max_steps=2", f"hydra.run.dir={tmp_path}/a,新")
    with ThreadPoolExecutor() as executor:
        overrides = [f"ckpt={run.checkpoint_path}", "logger.mode=disabled"]
        evaluation = executor.submit(speechlab.evaluate, *overrides).result()
    assert get_process_state() == expected_state
    assert run.directory == tmp_path / "a,新"
    assert run.metrics == json.loads((run.directory / "metrics.json").read_text())
    assert evaluation.metrics["test/loss"] == pytest.approx(run.metrics["test/loss"])
    assert evaluation.checkpoint_path == run.checkpoint_path
    with pytest.raises(SpeechlabError, match="holds an earlier run"):
        speechlab.train(ASR, f"hydra.run.dir={run.directory}")


def test_train_writes_same_files_as_command(launched_configs, tmp_path):
    hydra_main.launch_training([ASR, "seed=3", "hydra.run.dir=command"])
    speechlab.train(ASR, "seed=3", "hydra.run.dir=python")
    for name in ("config.yaml", ".hydra/config.yaml", ".hydra/overrides.yaml"):
        assert Path("python", name).read_text() == Path("command", name).read_text()
    assert speechlab.train(ASR, "hydra.run.dir=python").directory == tmp_path / "python"


def test_train_preserves_hydra_state_of_caller(launched_configs, tmp_path):
    (tmp_path / "app.yaml").write_text("name: ${run_name:}")
    OmegaConf.register_new_resolver("run_name", lambda: "mine")
    try:
        with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
            directories = {speechlab.train(ASR).directory for _ in range(2)}
            assert hydra.compose("app").name == "mine"
    finally:
        OmegaConf.clear_resolver("run_name")
    assert len(directories) == 2


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (SpeechlabError("invalid"), SpeechlabError),
        (OSError("full"), OSError),
        (SystemExit(128 + signal.SIGINT), KeyboardInterrupt),
        (SystemExit(128 + signal.SIGTERM), SystemExit),
    ],
)
def test_train_raises_without_printing(raised, expected, monkeypatch, capsys):
    def fail_training(*_):
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # as Lightning does after Ctrl-C
        raise raised

    monkeypatch.setattr(loop, "run_training", fail_training)
    expected_state = get_process_state()
    with pytest.raises(expected):
        speechlab.train(ASR)
    assert get_process_state() == expected_state
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("-m", "starts a sweep"),
        ("trainer.devices=2", "trainer.devices=2"),
        ("hydra.job.chdir=true", "hydra.job.chdir has no effect"),
        (["seed=2"], "Unpack a list"),
    ],
)
def test_train_rejects_what_needs_the_command(override, expected):
    with pytest.raises(SpeechlabError, match=expected):
        speechlab.train(ASR, override)


def test_build_task_warns_once_about_trainer_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(assembly, "build_task", lambda config: config)
    overrides = [
        "trainer.max_steps=3",
        "logger.mode=disabled",
        "trainer.devices=2",
        "debug=overfit",
    ]
    with pytest.warns(UserWarning, match=r"use trainer\.devices, debug\. ") as caught:
        config = speechlab.build_task(ASR, "data.cache_dir=cache", *overrides)
    assert [warning.filename for warning in caught] == [__file__]
    assert config["data"]["cache_dir"] == str(tmp_path / "cache")
    assert not list(tmp_path.iterdir())


def test_build_task_rejects_resume():
    with pytest.raises(SpeechlabError, match=r"Trainer\.fit\(ckpt_path=\)"):
        speechlab.build_task("resume=run")
