"""The files of a run directory."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from speechlab.core.migrations import FORMAT_VERSION, migrate_to_current_format
from speechlab.errors import SpeechlabError, require
from speechlab.files import write_text
from speechlab.text.io import read_text

CONFIG_FILE = "config.yaml"
LOCK_FILE = ".speechlab.lock"
BUDGET_KEYS = ("max_steps", "max_epochs", "max_time")  # in the config group `trainer`
RESULT_FILES = ("best.ckpt", "last.ckpt", "metrics.json", "item_scores.json", "report.html")
SWEEP_RESULT_FILES = ("scores.csv", "scores_by_setting.csv", "scores.png", "scores.pdf")


@contextmanager
def lock_run_directory(run_directory: Path) -> Iterator[None]:
    """Create the directory and hold its lock, or raise SpeechlabError if another run holds it.

    The operating system releases the lock of a killed process, so the file's existence is no lock.
    """
    run_directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run_directory.absolute() / LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise SpeechlabError(
            f"{run_directory} is in use by another run, which holds its lock. Wait for that run "
            "to end, or choose another directory."
        ) from error
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        warnings.warn(
            f"The file system of {run_directory} has no locks. Start no other run in it.",
            stacklevel=1,
        )
    try:
        yield
    finally:
        lock.release()


def write_config(run_directory: Path, config: dict[str, Any]) -> None:
    """Write `config.yaml`. An existing file is replaced only if it is a run's configuration."""
    path = run_directory / CONFIG_FILE
    if path.exists():
        read_config(run_directory)  # raises for any other file
    contents = {"format_version": FORMAT_VERSION, **config}
    write_text(path, yaml.safe_dump(contents, allow_unicode=True, sort_keys=False))


def read_config(run_directory: Path) -> dict[str, Any]:
    """Return the run's `config.yaml`, migrated to the current format."""
    path = run_directory / CONFIG_FILE
    message = f"{path} is not the configuration of a run. Choose another directory."
    try:
        config = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise SpeechlabError(message) from error
    require(isinstance(config, dict) and config.keys() >= {"seed", "task", "logger"}, message)
    version = config.pop("format_version", None)
    require(
        version in (None, *range(FORMAT_VERSION + 1)),
        f"{path} has format {version}, which needs a newer speechlab.",
    )
    return migrate_to_current_format({"format_version": version, "config": config})["config"]


def require_no_output_conflicts(run_directory: Path, patterns: tuple[str, ...]) -> None:
    """Raise `SpeechlabError` if an existing file matches the glob patterns of a run's outputs."""
    for pattern in patterns:
        if path := next(run_directory.glob(pattern), None):
            raise SpeechlabError(f"This run could overwrite {path}. Set another hydra.run.dir.")
