"""The CSV and TensorBoard loggers, which write to `NAME/version_N` in the run directory."""

import csv
import importlib.util
import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.loggers.csv_logs import ExperimentWriter

from speechlab.errors import require
from speechlab.files import write_bytes, write_text
from speechlab.training.exhibits import Exhibits
from speechlab.training.reporting.logger_config import is_same_run
from speechlab.training.reporting.media import render_image, select_panel_clips

_HPARAMS_FILE = ExperimentWriter.NAME_HPARAMS_FILE


class _AppendingWriter(ExperimentWriter):
    """Continues an existing metrics.csv, which Lightning's writer deletes."""

    def _check_log_dir_exists(self) -> None:
        path = Path(self.metrics_file_path)
        if not path.exists():
            return
        # A killed process may have left an incomplete last row, or no complete header.
        contents = path.read_bytes()
        if complete_rows := contents[: contents.rfind(b"\n") + 1]:
            write_bytes(path, complete_rows)
            with path.open(newline="") as file:
                self.metrics_keys = next(csv.reader(file))
        else:
            path.unlink()


@contextmanager
def open_csv_logger(
    run_directory: Path, config: dict[str, Any], resume: bool
) -> Iterator[CSVLogger]:
    """Yield a logger that writes `csv/version_N/metrics.csv`, or appends to it if `resume`."""
    version = _prepare_log_directory(run_directory / "csv", config, resume)
    logger = CSVLogger(run_directory, name="csv", version=version)
    writer = logger._experiment = _AppendingWriter(logger.log_dir)
    writer.hparams.update(config)  # a module's `save_hyperparameters` rewrites the file from these
    try:
        yield logger
    finally:
        logger.save()


def require_tensorboard() -> None:
    """Raise `SpeechlabError` with the install command if TensorBoard is missing."""
    require(
        importlib.util.find_spec("tensorboard"),
        "logger=tensorboard requires tensorboard: pip install 'speechlab[tensorboard]'.",
    )


@contextmanager
def open_tensorboard_logger(
    run_directory: Path, config: dict[str, Any], resume: bool
) -> Iterator[TensorBoardLogger]:
    """Yield a logger that adds event files to `tensorboard/version_N`."""
    version = _prepare_log_directory(run_directory / "tensorboard", config, resume)
    # TensorBoard keeps only a run's first hyperparameter record, which must name the test metrics.
    logger = TensorBoardLogger(
        run_directory, name="tensorboard", version=version, default_hp_metric=False
    )
    try:
        yield logger
    finally:
        logger.finalize("finished")


def log_tensorboard_exhibits(logger: TensorBoardLogger, exhibits: Exhibits, step: int) -> None:
    """Log the figures of `exhibits`, and the first clips of each table."""
    writer = logger.experiment
    for key, figure in exhibits.figures.items():
        writer.add_image(key, np.asarray(render_image(figure)), step, dataformats="HWC")
    for key, clips in select_panel_clips(exhibits).items():
        for index, clip in enumerate(clips):
            writer.add_audio(f"{key}/{index}", clip.samples.clip(-1, 1), step, clip.sample_rate)


def _prepare_log_directory(parent: Path, config: dict[str, Any], resume: bool) -> int:
    """Write `config` to `parent/version_N/hparams.yaml`, and return N.

    N is the first unused version, or the one before it if that is the log of the resumed run.
    """
    version = next(n for n in itertools.count() if not (parent / f"version_{n}").exists())
    if resume and is_same_run(_read_hyperparameters(parent / f"version_{version - 1}"), config):
        version -= 1
    contents = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    write_text(parent / f"version_{version}" / _HPARAMS_FILE, contents)
    return version


def _read_hyperparameters(log_directory: Path) -> Any:
    with suppress(OSError, yaml.YAMLError):
        return yaml.safe_load((log_directory / _HPARAMS_FILE).read_bytes())
    return None
