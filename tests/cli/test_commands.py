import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from speechlab.cli.app import app
from speechlab.cli.launch import hydra_hooks, hydra_main
from speechlab.corpora.download import DOWNLOADS

REPOSITORY_ROOT = Path(__file__).parents[2]
TASK = "task=asr_wavenet"


def run_speechlab(*arguments, **options):
    command = [sys.executable, "-m", "speechlab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


@pytest.mark.parametrize(
    ("arguments", "expected_substrings"),
    [
        ([], ["task=", "asr_wavenet"]),
        (["task=asr"], ["'asr'", "asr_wavenet"]),
        ([TASK, "data=thchs"], ["'thchs'", "thchs30", "an4"]),
        ([TASK, "model=wavnet"], ["'wavnet'", "wavenet_classic"]),
        ([TASK, "trainer.max_step=3"], ["'trainer.max_step'", "trainer.max_steps", "devices"]),
        ([TASK, "+trainer.max_step=3"], ["'max_step'", "max_steps"]),
        ([TASK, "modle.channels=3"], ["'modle.channels'", "model"]),
        (["-m", TASK, "model.chanels=3,4"], ["'model.chanels'", "model.channels"]),
        ([TASK, "seed=1,2"], ["seed=1,2", "multirun"]),
        ([TASK, "data.units=words"], ["data.units", "'words'", "pinyin"]),
        ([TASK, "data.augment.tempo=9"], ["data.augment.tempo", "0.5"]),
        ([TASK, "model.channels=many"], ["model.channels", "'many'"]),
        ([TASK, "trainer.max_time=10:00"], ["'10:00'", "DD:HH:MM:SS"]),
        ([TASK, "trainer.accelerator=tpu"], ["'tpu'", "cuda"]),
        ([TASK, "task.average_share=-1"], ["task.average_share", "'-1'"]),
        ([TASK, "trainer.log_every_n_steps=0"], ["trainer.log_every_n_steps", "'0'"]),
        ([TASK, "data.language=123"], ["data.language", "'123'"]),
        ([TASK, "data=an4"], ["data.root=", "speechlab download an4"]),
        ([TASK, "data.root=."], ["data=", "manifest"]),
        ([TASK, "data=an4", "data.root=corpuss"], ["corpuss", "does not exist", ": corpus"]),
        ([TASK, "data.root=my", "corpus"], ["'corpus'", "quotes"]),
        ([TASK, "init_from=no.ckpt"], ["no.ckpt", "does not exist"]),
        (["resume=corpus"], ["last.ckpt", "does not exist"]),
    ],
)
def test_train_reports_invalid_arguments_in_one_line(
    arguments, expected_substrings, capsys, tmp_path, monkeypatch
):
    (tmp_path / "corpus").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as exit_info:
        hydra_main.launch_training(arguments)
    assert exit_info.value.code == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert [part for part in expected_substrings if part not in line] == []
    assert not list(tmp_path.glob("outputs/asr_wavenet/*"))


@pytest.mark.parametrize("name", ["数据 (新)/a,b", 'l\'été=[1] {x} "y"', "back\\slash\\"])
def test_path_overrides_accept_special_characters(
    name, train_tiny_recogniser, demo_utterances, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("HOME", str(tmp_path))
    root = tmp_path / name
    root.mkdir(parents=True)
    rows = [f"{u.audio},{u.text}" for u in demo_utterances[:20]]
    (root / "m.csv").write_bytes("\r\n".join(["audio,text", *rows]).encode("gbk"))
    data = ["data=manifest", f"data.root=~/{name}"]
    with pytest.raises(SystemExit):
        train_tiny_recogniser(*data)
    assert "m.csv, line 2" in capsys.readouterr().err
    run_directory, metrics = train_tiny_recogniser(*data, "data.encoding=gbk", name=f"{name}/run")
    hydra_main.launch_evaluation(
        [f"ckpt=~/{name}/run/best.ckpt", "logger.mode=disabled", f"hydra.run.dir={run_directory}/e"]
    )
    assert (
        json.loads((run_directory / "e/metrics.json").read_text())["test/loss"]
        == metrics["test/loss"]
    )


def test_runs_with_same_timestamp_get_distinct_directories(tiny_overrides, tmp_path, monkeypatch):
    class FrozenDatetime(hydra_hooks.datetime):
        now = staticmethod(lambda: FrozenDatetime(2030, 1, 1))

    monkeypatch.setattr(hydra_hooks, "datetime", FrozenDatetime)
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        hydra_main.launch_training([*tiny_overrides, "trainer.max_steps=1"])
    assert len(list(tmp_path.glob("outputs/asr_wavenet/2030-01-01_00-00-00*/best.ckpt"))) == 2


def test_train_rejects_directory_of_existing_run(train_tiny_recogniser, capsys):
    run_directory, _ = train_tiny_recogniser()
    original_contents = (run_directory / "best.ckpt").read_bytes()
    with pytest.raises(SystemExit):
        train_tiny_recogniser("seed=2")
    assert "holds an earlier run" in capsys.readouterr().err
    assert (run_directory / "best.ckpt").read_bytes() == original_contents


def test_transcribe_reports_invalid_files_and_processes_valid_ones(
    trained_asr_run, demo_utterances, tmp_path, write_audio
):
    (tmp_path / "empty.wav").touch()
    truncated = write_audio(tmp_path / "truncated.wav")
    truncated.write_bytes(truncated.read_bytes()[:9000])
    paths = [
        str(path)
        for path in (tmp_path / "empty.wav", demo_utterances[0].audio, truncated, "missing.wav")
    ]
    result = run_speechlab("transcribe", trained_asr_run / "best.ckpt", *paths, "--json")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert [record["path"] for record in records] == paths
    assert ["error" in record for record in records] == [True, False, False, True]
    assert records[1]["text"] == "医生天天想等人吗"
    assert sorted(line.split(": ")[:2] for line in result.stderr.splitlines()) == [
        ["Error", paths[0]],
        ["Error", paths[3]],
        ["Warning", paths[2]],
    ]


def test_transcribe_prefixes_paths_only_for_directory_input(
    trained_asr_run, demo_utterances, tmp_path
):
    result = run_speechlab("transcribe", trained_asr_run, demo_utterances[0].audio)
    assert (result.returncode, result.stdout, result.stderr) == (0, "医生天天想等人吗\n", "")
    copy = shutil.copy(demo_utterances[0].audio, tmp_path)
    assert (
        run_speechlab("transcribe", trained_asr_run, tmp_path).stdout
        == f"{copy}\t医生天天想等人吗\n"
    )


@pytest.mark.integration
def test_installed_wheel_trains_from_empty_directory(tiny_overrides, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY_ROOT, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    (tmp_path / "empty").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = run_speechlab(
        "train", *tiny_overrides, "trainer.max_steps=2", cwd=tmp_path / "empty", env=environment
    )
    assert result.returncode == 0, result.stderr
    assert "leaked" not in result.stderr
    assert str(tmp_path / "site" / "speechlab" / "data" / "demo") in result.stdout


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_help_requires_no_overrides(command):
    result = run_speechlab(command, "--help")
    assert result.returncode == 0
    assert "max_time" in result.stdout
    assert "--multirun" in run_speechlab(command, "--hydra-help").stdout


def test_download_help_lists_every_corpus():
    result = CliRunner().invoke(app, ["download", "--help"])
    assert result.exit_code == 0
    assert [name for name in DOWNLOADS if name not in result.stdout] == []
