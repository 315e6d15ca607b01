import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import wandb
import yaml
from matplotlib.figure import Figure

from speechlab.cli.launch import hydra_main
from speechlab.errors import SpeechlabError
from speechlab.training.exhibits import Clip, Exhibits, Table
from speechlab.training.reporting.logger_config import LoggerConfig, set_default_group
from speechlab.training.reporting.loggers import log_results, open_loggers, validate_logger_config
from speechlab.training.reporting.wandb_identity import (
    IDENTITY_FILE,
    read_identity,
    read_records,
    read_run_record,
)

METRICS = {"val/cer": 0.25, "test/cer": 0.5, "train/steps": 7}


def build_config(**logger_settings):
    return {
        "seed": 1,
        "task": {"name": "asr_wavenet"},
        "model": {"name": "wavenet", "channels": 8},
        "data": {"name": "demo"},
        "optimizer": {"lr": 0.01},
        "logger": logger_settings,
    }


def build_exhibits():
    figure = Figure(figsize=(1, 1))
    table = Table("Examples", ["audio"], [[Clip(np.zeros(800, np.float32), 8000)]])
    return Exhibits(tables={"examples": table}, figures={"errors": figure})


def log_run(run_directory, config, losses=None, resume=False, exhibits=None):
    """Log `losses`, which maps a step to a value, and the results if `exhibits` is given."""
    run_directory.mkdir(exist_ok=True)
    with open_loggers(run_directory, config, "train", resume) as loggers:
        for logger in loggers:
            for step, loss in (losses or {}).items():
                logger.log_metrics({"train/loss": loss}, step)
        if exhibits:
            (run_directory / "best.ckpt").write_bytes(b"weights")
            log_results(loggers, config, METRICS, exhibits, run_directory / "best.ckpt")


def read_wandb_records(directory, record_type):
    return [
        getattr(record, record_type)
        for path in sorted(directory.glob("wandb/offline-run-*/*.wandb"))
        for record in read_records(path)
        if record.HasField(record_type)
    ]


def read_wandb_runs(directory):
    """Return the first run record of each offline log, in order."""
    return list(map(read_run_record, sorted(directory.glob("wandb/offline-run-*/*.wandb"))))


def parse_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def read_wandb_summary(directory):
    records = read_wandb_records(directory, "summary")
    return parse_items(item for record in records for item in record.update)


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def set_variables(monkeypatch, **variables):
    for suffix, value in variables.items():
        monkeypatch.setenv(f"WANDB_{suffix}", str(value))


@pytest.mark.parametrize(
    ("settings", "variables", "message"),
    [
        ({"wandb": True, "projet": "x"}, {}, "'projet'. Did you mean 'project'"),
        ({"_target_": "os.getcwd"}, {}, "Unknown logger key '_target_'"),
        ({"wandb": True, "mode": "onlin"}, {}, "Unknown logger.mode 'onlin'"),
        ({"wandb": True}, {"MODE": "onlin"}, "Unknown WANDB_MODE 'onlin'"),
        ({"csv": True, "mode": "online"}, {}, "logger.mode=online configures W&B"),
        ({"csv": True, "log_model": True}, {}, "logger.log_model=True configures W&B"),
        ({"wandb": True, "project": "a/b"}, {}, "logger.project is invalid.*a/b"),
        ({"wandb": True}, {"TAGS": "a,,b"}, "WANDB_TAGS is invalid"),
        (
            {"wandb": True, "project": "other"},
            {"SWEEP_ID": "s1", "PROJECT": "swept"},
            "logger.project=other cannot apply",
        ),
    ],
)
def test_validation_names_invalid_key(settings, variables, message, monkeypatch):
    set_variables(monkeypatch, **variables)
    with pytest.raises(SpeechlabError, match=message):
        validate_logger_config(build_config(**settings))


def test_missing_tensorboard_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(SpeechlabError, match=r"pip install 'speechlab\[tensorboard\]'"):
        validate_logger_config(build_config(tensorboard=True))


@pytest.mark.parametrize(
    ("settings", "variables", "expected"),
    [
        ({"wandb": True}, {}, "offline"),
        ({"wandb": True}, {"MODE": ""}, "offline"),
        ({"wandb": True}, {"MODE": "online"}, "online"),
        ({"wandb": True}, {"MODE": "dryrun"}, "offline"),
        ({"wandb": True, "mode": "offline"}, {"MODE": "online"}, "offline"),
        ({"wandb": True}, {"SWEEP_ID": "s1"}, "offline"),
        ({"wandb": True}, {"SWEEP_ID": "s1", "RUN_ID": "r1"}, None),
        ({"wandb": True}, {"SWEEP_ID": "s1", "RUN_ID": "r1", "MODE": "offline"}, "offline"),
        ({"csv": True}, {"MODE": "online"}, "disabled"),
        ({"csv": True, "mode": "disabled"}, {}, "disabled"),
    ],
)
def test_mode_precedence(settings, variables, expected, monkeypatch):
    set_variables(monkeypatch, **variables)
    assert LoggerConfig(**settings).resolve_wandb_mode() == expected


def test_sweep_group_applies_only_to_wandb_without_group(monkeypatch):
    def get_group(**settings):
        set_default_group(settings, "sweep")
        return settings.get("group")

    assert get_group(wandb=True) == "sweep"
    assert get_group(wandb=True, group="explicit") == "explicit"
    assert get_group(csv=True) is None
    set_variables(monkeypatch, RUN_GROUP="variable")
    assert get_group(wandb=True) is None


def test_resumed_csv_log_keeps_rows_and_drops_incomplete_row(tmp_path):
    config, path = build_config(csv=True), tmp_path / "csv/version_0/metrics.csv"
    log_run(tmp_path, config, {1: 3.0})
    with path.open("a") as file:
        file.write("2,2.")
    log_run(tmp_path, config, {2: 2.5}, resume=True, exhibits=Exhibits())
    assert [(row["step"], row["train/loss"], row["test/cer"]) for row in read_csv_rows(path)] == [
        ("1", "3.0", ""),
        ("2", "2.5", ""),
        ("7", "", "0.5"),
    ]
    assert yaml.safe_load(path.with_name("hparams.yaml").read_text()) == config


@pytest.mark.parametrize("resume", [False, True])
def test_csv_logger_keeps_foreign_files(resume, tmp_path):
    (directory := tmp_path / "csv/version_0").mkdir(parents=True)
    for name in ("metrics.csv", "hparams.yaml"):
        (directory / name).write_text("user data")
    log_run(tmp_path, build_config(csv=True), {1: 3.0}, resume)
    assert {path.read_text() for path in directory.iterdir()} == {"user data"}
    assert len(read_csv_rows(tmp_path / "csv/version_1/metrics.csv")) == 1


def test_resumed_tensorboard_log_has_curves_results_and_media(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    config = build_config(tensorboard=True, csv=True)
    log_run(tmp_path, config, {1: 3.0})
    log_run(tmp_path, config, {2: 2.5}, resume=True, exhibits=build_exhibits())
    log = events.EventAccumulator(str(tmp_path / "tensorboard/version_0")).Reload()
    assert [(event.step, event.value) for event in log.Scalars("train/loss")] == [(1, 3), (2, 2.5)]
    assert [(event.step, event.value) for event in log.Scalars("test/cer")] == [(7, 0.5)]
    assert (log.Tags()["images"], log.Tags()["audio"]) == (["errors"], ["examples_audio/0"])
    assert b"optimizer/lr" in log.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert len(read_csv_rows(tmp_path / "csv/version_0/metrics.csv")) == 3


def test_wandb_run_has_results_and_model_and_restores_environment(tmp_path):
    environment = dict(os.environ)
    config = build_config(wandb=True, log_model=True, notes="a note")
    log_run(tmp_path, config, {1: 3.0}, exhibits=build_exhibits())
    assert dict(os.environ) == environment
    (run,) = read_wandb_runs(tmp_path)
    assert (run.project, run.job_type, run.notes) == ("speechlab", "train", "a note")
    assert parse_items(run.config.update)["optimizer"] == {"lr": 0.01}
    first_row, last_row = (parse_items(row.item) for row in read_wandb_records(tmp_path, "history"))
    assert (first_row["train/loss"], first_row["trainer/global_step"]) == (3, 1)
    assert (last_row["test/cer"], last_row["trainer/global_step"]) == (0.5, 7)
    assert {"errors", "examples", "examples_audio"} <= last_row.keys()
    assert read_wandb_summary(tmp_path).items() >= METRICS.items()
    (model,) = (item for item in read_wandb_records(tmp_path, "artifact") if item.type == "model")
    staged_path = Path(model.manifest.contents[0].local_path)
    assert staged_path.is_relative_to(tmp_path)
    assert staged_path.read_bytes() == b"weights"


def test_resumed_wandb_run_keeps_identity_from_variables(tmp_path, monkeypatch, capsys):
    run_directory, log_directory = tmp_path / "run", tmp_path / "logs"
    config = build_config(wandb=True, entity="explicit")
    set_variables(monkeypatch, DIR=log_directory)
    with monkeypatch.context() as patch:
        set_variables(patch, PROJECT="p", NAME="n", TAGS="a,b", RUN_GROUP="g", ENTITY="e", MODE="")
        log_run(run_directory, config)
    set_variables(monkeypatch, PROJECT="other")
    log_run(run_directory, config, resume=True)
    assert config == build_config(wandb=True, entity="explicit")
    assert not (run_directory / "wandb").exists()
    first_run, second_run = read_wandb_runs(log_directory)
    assert first_run.run_id == second_run.run_id
    for run in (first_run, second_run):
        assert (run.entity, run.project, run.display_name) == ("explicit", "p", "n")
        assert (run.run_group, run.tags) == ("g", ["a", "b"])
    assert capsys.readouterr().err.splitlines()[-1].count("offline-run-") == 2


def test_only_resumed_run_reuses_id_from_matching_logs(tmp_path):
    config, original, copy = build_config(wandb=True), tmp_path / "original", tmp_path / "copy"
    log_run(original, config)
    (original / IDENTITY_FILE).unlink()
    (run,) = read_wandb_runs(original)
    assert read_identity(original, config) == {"project": "speechlab", "id": run.run_id}
    assert read_identity(original, config | {"task": {"name": "speaker_gmm"}}) == {}

    shutil.copytree(original, copy, symlinks=True)
    log_run(copy, config)
    assert len({run.run_id for run in read_wandb_runs(copy)}) == 2
    (copy / IDENTITY_FILE).unlink()
    assert read_identity(copy, config) == {}  # two runs match


def test_agent_job_logs_parameters_and_objective_to_assigned_run(tmp_path, monkeypatch):
    parameters = {"optimizer.lr": {"value": 0.01}, "model": {"value": "wavenet"}}
    (parameter_path := tmp_path / "parameters.yaml").write_text(yaml.safe_dump(parameters))
    set_variables(monkeypatch, SWEEP_ID="s1", RUN_ID="r1", SWEEP_PARAM_PATH=parameter_path)
    set_variables(monkeypatch, PROJECT="swept", DIR=tmp_path, MODE="offline")
    log_run(tmp_path / "run", build_config(wandb=True), exhibits=Exhibits())
    (run,) = read_wandb_runs(tmp_path)
    assert (run.sweep_id, run.run_id, run.project) == ("s1", "r1", "swept")
    updates = [run.config, *read_wandb_records(tmp_path, "config")]
    logged_config = parse_items(item for record in updates for item in record.update)
    assert (logged_config["optimizer.lr"], logged_config["model.channels"]) == (0.01, 8)
    assert read_wandb_summary(tmp_path)["val/cer"] == 0.25


def test_callers_wandb_run_stays_open(tmp_path, monkeypatch):
    set_variables(monkeypatch, ERROR_REPORTING="false")
    try:
        run = wandb.init(dir=tmp_path, mode="offline", settings=wandb.Settings(console="off"))
        log_run(tmp_path / "separate", build_config(wandb=True), {1: 3.0})
        set_variables(monkeypatch, RUN_ID=run.id)
        log_run(tmp_path / "shared", build_config(wandb=True), {2: 2.5})
        assert wandb.run is run
        run.log({"train/loss": 1.0})
    finally:
        wandb.finish()
        wandb.teardown()
    for directory, expected in ((tmp_path, [2.5, 1.0]), (tmp_path / "separate", [3.0])):
        rows = read_wandb_records(directory, "history")
        assert [parse_items(row.item)["train/loss"] for row in rows] == expected


@pytest.mark.integration
def test_run_and_its_resume_log_to_each_selected_logger(tiny_overrides, tmp_path, monkeypatch):
    overrides = [override for override in tiny_overrides if not override.startswith("logger")]
    overrides += ["logger=[wandb,csv]", "trainer.max_steps=2", f"hydra.run.dir={tmp_path}"]
    with monkeypatch.context() as patch:
        set_variables(patch, MODE="offline", PROJECT="p")
        hydra_main.launch_training(overrides)
    stored_settings = yaml.safe_load((tmp_path / "config.yaml").read_text())["logger"]
    assert (stored_settings["mode"], stored_settings["project"]) == (None, None)
    hydra_main.launch_training([f"resume={tmp_path}", "trainer.max_steps=4"])

    first_run, second_run = read_wandb_runs(tmp_path)
    assert (second_run.run_id, second_run.project) == (first_run.run_id, "p")
    csv_rows = read_csv_rows(tmp_path / "csv/version_0/metrics.csv")
    wandb_rows = [parse_items(row.item) for row in read_wandb_records(tmp_path, "history")]
    assert [row["step"] for row in csv_rows if row["test/cer"]] == ["2", "4"]
    assert [row["trainer/global_step"] for row in wandb_rows if "test/cer" in row] == [2, 4]
    assert sum(bool(row["val/cer"]) for row in csv_rows) >= 3
