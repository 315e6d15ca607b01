import os
import runpy
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
from typer.testing import CliRunner

from speechlab import SpeechlabError
from speechlab.cli.app import app
from speechlab.cli.launch import hydra_main
from speechlab.console import format_command
from speechlab.corpora import download
from speechlab.training import loop
from speechlab.training.result import RunResult
from speechlab.training.run_directory import lock_run_directory

REPOSITORY_ROOT = Path(__file__).parents[2]
TASK = "task=asr_wavenet"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("script", ["train.py", "evaluate.py"])
def test_script_starts(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(REPOSITORY_ROOT / script), run_name="__main__")
    assert exit_info.value.code == 0
    assert "max_time" in capsys.readouterr().out


@pytest.mark.parametrize("is_sweep", [False, True])
def test_run_holds_lock_until_it_ends(is_sweep, tmp_path, monkeypatch):
    errors = []

    def try_second_run(_config, run_directory, _resume):
        for directory in {tmp_path, run_directory}:
            with pytest.raises(SpeechlabError) as error, lock_run_directory(directory):
                pass
            errors.append(error)
        return RunResult({}, run_directory, run_directory, 0.0)

    monkeypatch.setattr(loop, "run_training", try_second_run)
    monkeypatch.setattr(hydra_main, "report_sweep", lambda _: [])
    arguments = ["-m", f"hydra.sweep.dir={tmp_path}"] if is_sweep else [f"hydra.run.dir={tmp_path}"]
    hydra_main.launch_training([TASK, *arguments])
    assert len(errors) == (2 if is_sweep else 1)
    with lock_run_directory(tmp_path):
        pass


def test_locked_directory_is_rejected_before_any_write(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loop, "run_training", lambda *_: RunResult({}, tmp_path, tmp_path, 0.0))
    hydra_main.launch_training([TASK, f"hydra.run.dir={tmp_path}"])
    expected = read_files(tmp_path)
    with lock_run_directory(tmp_path):
        for arguments in (
            [TASK, "seed=2", f"hydra.run.dir={tmp_path}"],
            ["-m", TASK, f"hydra.sweep.dir={tmp_path}"],
            [f"resume={tmp_path}"],
        ):
            with pytest.raises(SystemExit):
                hydra_main.launch_training(arguments)
            assert "in use by another run" in capsys.readouterr().err
        monkeypatch.setenv("LOCAL_RANK", "1")  # another rank of the run that holds the lock
        hydra_main.launch_training([f"resume={tmp_path}"])
    assert read_files(tmp_path) == expected


def test_killed_process_releases_lock(tmp_path):
    script = (
        "import sys, filelock; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); "
        "print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, tmp_path / ".speechlab.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(SpeechlabError, match="in use"), lock_run_directory(tmp_path):
            pass
        process.kill()
    with lock_run_directory(tmp_path):
        pass


@pytest.mark.parametrize("name", ["problems.txt", ".hydra/hydra.yaml"])
def test_run_rejects_directory_with_foreign_startup_file(name, tmp_path, capsys):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("notes")
    with pytest.raises(SystemExit):
        hydra_main.launch_training([TASK, f"hydra.run.dir={tmp_path}"])
    assert str(tmp_path / name) in capsys.readouterr().err
    assert read_files(tmp_path) == {tmp_path / name: b"notes"}


@pytest.mark.parametrize("stdout", ["closed", "broken_pipe", "cp1252"])
def test_ignore_stream_errors_keeps_block_running(stdout, tmp_path):
    script = """
import sys
from speechlab.cli.streams import ignore_stream_errors
from speechlab.console import console
with ignore_stream_errors(), open(sys.argv[1], "w") as file:
    console.print("progress")
    print("\\u4e2d", flush=True)
    print("\\u6587")
    file.write(str(file.fileno() > 2))
"""
    command = [sys.executable, "-c", script, tmp_path / "result"]
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    options = {
        "closed": {"preexec_fn": lambda: os.close(1)},
        "broken_pipe": {"stdout": write_descriptor, "stderr": write_descriptor},
        "cp1252": {"stdout": subprocess.PIPE, "env": os.environ | {"PYTHONIOENCODING": "cp1252"}},
    }
    result = subprocess.run(command, check=True, **options[stdout])
    os.close(write_descriptor)
    assert (tmp_path / "result").read_text() == "True"
    assert result.stdout in (None, "中\n文\n".encode())


def test_command_prints_warnings_from_threads_as_they_occur(monkeypatch):
    def warn_and_print(*_):
        thread = threading.Thread(target=warnings.warn, args=("a.wav:\n  a bad packet",))
        thread.start()
        thread.join()
        print("later", file=sys.stderr)
        return download.DOWNLOADS["an4"]

    monkeypatch.setattr(download, "download_corpus", warn_and_print)
    result = CliRunner().invoke(app, ["download", "an4"])
    assert result.stderr == "Warning: a.wav: a bad packet\nlater\n"


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("win32", r'speechlab C:\run "C:\my takes\a.wav" R^&D 中文'),
        ("linux", r"speechlab 'C:\run' 'C:\my takes\a.wav' 'R&D' '中文'"),
    ],
)
def test_format_command_quotes_for_platform_shell(platform, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert format_command(["speechlab", r"C:\run", r"C:\my takes\a.wav", "R&D", "中文"]) == expected
