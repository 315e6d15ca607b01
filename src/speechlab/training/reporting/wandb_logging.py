"""Logging to Weights & Biases: one W&B run for each job, offline by default."""

import math
import os
import re
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch.loggers import WandbLogger

from speechlab.console import console, format_command
from speechlab.core.checkpoint import resolve_checkpoint_path
from speechlab.errors import SpeechlabError, require
from speechlab.training.exhibits import Clip, DiffText, Exhibits
from speechlab.training.reporting.logger_config import LoggerConfig, get_wandb_variable
from speechlab.training.reporting.media import render_image, select_panel_clips
from speechlab.training.reporting.wandb_identity import (
    ADDRESS_KEYS,
    find_unsynced_logs,
    read_identity,
    read_run_record,
    write_identity,
)

if TYPE_CHECKING:
    import wandb

_STEP_METRIC = "trainer/global_step"  # `WandbLogger` adds it to every row
# For each argument of `wandb.init`, the suffix of its environment variable.
_VARIABLE_SUFFIXES = {
    "entity": "ENTITY",
    "project": "PROJECT",
    "id": "RUN_ID",
    "name": "NAME",
    "group": "RUN_GROUP",
    "tags": "TAGS",
    "job_type": "JOB_TYPE",
    "dir": "DIR",
    "resume": "RESUME",
}
# The arguments whose values W&B restricts, and their names in `wandb.Settings`.
_RESTRICTED_OPTIONS = {"project": "project", "id": "run_id", "tags": "run_tags"}
_BRANCH_KEYS = ("fork_from", "resume_from")


def validate_wandb_options(settings: LoggerConfig) -> None:
    """Raise `SpeechlabError` for a key or a variable that W&B would reject or ignore."""
    import wandb

    variables, overrides = _read_environment_options(), settings.get_wandb_options()
    for key, value in (variables | overrides).items():
        source = f"logger.{key}" if key in overrides else f"WANDB_{_VARIABLE_SUFFIXES[key]}"
        if key in ADDRESS_KEYS and get_wandb_variable("SWEEP_ID"):
            require(
                value == variables.get(key, value),
                f"{source}={value} cannot apply, because the runs of a W&B sweep are in its {key}, "
                f"{variables.get(key)}. Remove the key.",
            )
        if key in _RESTRICTED_OPTIONS:
            try:
                wandb.Settings(**{_RESTRICTED_OPTIONS[key]: value})
            except (wandb.Error, ValueError) as error:
                raise SpeechlabError(f"{source} is invalid: {_format_error(error)}") from error


@contextmanager
def open_wandb_logger(
    run_directory: Path, config: dict[str, Any], job_type: str, resume: bool
) -> Iterator[WandbLogger]:
    """Yield the logger of the job's W&B run, which is finished even after an exception.

    A run that the caller has opened stays open. It is the job's run only if it has the job's id, as
    in a function that `wandb.agent` calls.
    """
    import wandb

    logger_config = LoggerConfig.from_config(config)
    previous = read_identity(run_directory, config) if resume else {}
    if "id" in previous and logger_config.resolve_wandb_mode() != "offline":
        previous = _drop_overwritable_id(run_directory, previous)
    options = _resolve_options(run_directory, logger_config, job_type, previous)
    write_identity(run_directory, options)
    if wandb.run is not None and wandb.run.id == options["id"]:
        wandb.run.config.setdefaults(config)
        yield _build_logger(wandb.run, config)
        return
    if wandb.run is not None:
        options.setdefault("reinit", "create_new")
    with _open_session(options):
        try:
            settings = wandb.Settings(silent=True, console="off", disable_git=True)
            run = wandb.init(config=config, settings=settings, **options)
        except (wandb.Error, ValueError) as error:
            raise SpeechlabError(f"W&B did not start: {_format_error(error)}") from error
        wandb_directory = Path(run.settings.wandb_dir)
        exit_code = 1
        try:
            yield _build_logger(run, config)
            exit_code = 0
        finally:
            run.finish(exit_code)
            console.print(_describe_destination(run, wandb_directory))


def convert_exhibits(exhibits: Exhibits) -> dict[str, Any]:
    """Return the figures, tables and audio of `exhibits` as W&B media."""
    import wandb

    def convert_cell(cell: object) -> object:
        if isinstance(cell, Clip):
            return wandb.Audio(cell.samples.clip(-1, 1), sample_rate=cell.sample_rate)
        return str(cell) if isinstance(cell, DiffText) else cell

    media: dict[str, Any] = {
        key: wandb.Image(render_image(figure)) for key, figure in exhibits.figures.items()
    }
    for key, table in exhibits.tables.items():
        rows: list[Any] = [[convert_cell(cell) for cell in row] for row in table.rows]
        media[key] = wandb.Table(columns=list(table.columns), data=rows)
    for key, clips in select_panel_clips(exhibits).items():
        media[key] = [convert_cell(clip) for clip in clips]
    return media


def log_checkpoint(logger: WandbLogger, checkpoint_path: Path, metrics: dict[str, float]) -> None:
    """Log the checkpoint as the artifact `model-ID`, with the finite `metrics` as its metadata."""
    import wandb

    run = logger.experiment
    metadata = {name: value for name, value in metrics.items() if math.isfinite(value)}
    name = re.sub(r"[^\w.-]", "_", f"model-{run.id}", flags=re.ASCII)
    artifact = wandb.Artifact(name, type="model", metadata={"metrics": metadata})
    artifact.add_file(str(resolve_checkpoint_path(checkpoint_path)), name="best.ckpt")
    run.log_artifact(artifact, aliases=["latest", "best"])


def _read_environment_options() -> dict[str, Any]:
    options: dict[str, Any] = {
        key: value
        for key, suffix in _VARIABLE_SUFFIXES.items()
        if (value := get_wandb_variable(suffix))
    }
    if "tags" in options:
        options["tags"] = options["tags"].split(",")
    return options


def _drop_overwritable_id(run_directory: Path, identity: dict[str, Any]) -> dict[str, Any]:
    """Return `identity` without its id, if a later `wandb sync` would overwrite online history."""
    for path in find_unsynced_logs(run_directory / "wandb", identity["id"]):
        if (run := read_run_record(path)) is not None and not run.resume:
            warnings.warn(
                f"The run continues under a new W&B id, because syncing {path.parent} later would "
                f"overwrite the history of id {identity['id']}.",
                stacklevel=1,
            )
            return {key: value for key, value in identity.items() if key != "id"}
    return identity


def _resolve_options(
    run_directory: Path, settings: LoggerConfig, job_type: str, previous: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of `wandb.init`. `previous` is the identity of a resumed run, or {}."""
    defaults: dict[str, Any] = {
        "project": "speechlab",
        "id": secrets.token_hex(6),
        "name": "/".join(run_directory.parts[-2:]),
        "job_type": job_type,
        "dir": run_directory,
        # An offline log records this for `wandb sync`, which otherwise overwrites the history.
        "resume": "allow",
    }
    options = defaults | previous | _read_environment_options()
    if previous and not get_wandb_variable("SWEEP_ID"):
        options |= {key: previous[key] for key in ADDRESS_KEYS if key in previous}
    options |= settings.get_wandb_options()
    if previous:
        # The branch was made when the run started.
        options = {key: value for key, value in options.items() if key not in _BRANCH_KEYS}
        options["resume"] = "allow"
    elif options.keys() & _BRANCH_KEYS:
        del options["resume"]  # W&B accepts only one of the three
        if settings.resume_from:
            options["id"] = settings.resume_from.partition("?")[0]
    options["dir"] = Path(options["dir"]).expanduser().absolute()
    return options | {"mode": settings.resolve_wandb_mode()}


@contextmanager
def _open_session(options: dict[str, Any]) -> Iterator[None]:
    """Set the variables that W&B takes only from the environment, and restore them on exit.

    The W&B service process is stopped on exit, unless it was running before.
    """
    import wandb

    original = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
    variables = {
        "WANDB_ERROR_REPORTING": "false",
        # Artifacts are staged here until they are synced, so they stay with their logs.
        "WANDB_DATA_DIR": str(options["dir"] / "wandb"),
    }
    if get_wandb_variable("SWEEP_ID"):  # `wandb.init` then ignores these arguments
        variables |= {
            f"WANDB_{_VARIABLE_SUFFIXES[key]}": options[key]
            for key in ADDRESS_KEYS
            if key in options
        }
    # W&B rejects some empty variables.
    _replace_wandb_variables(variables | {name: value for name, value in original.items() if value})
    try:
        yield
    finally:
        try:
            if not original.get("WANDB_SERVICE"):
                wandb.teardown()  # the next job then reads the environment again
        finally:
            _replace_wandb_variables(original)


def _replace_wandb_variables(variables: dict[str, str]) -> None:
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        if name not in variables:
            del os.environ[name]
    os.environ.update(variables)


def _build_logger(run: "wandb.Run", config: dict[str, Any]) -> WandbLogger:
    # A sweep parameter that selects a config group, such as `model`, replaces that group's values.
    for group, values in config.items():
        if isinstance(values, dict) and not isinstance(run.config.get(group, values), dict):
            run.config.setdefaults({f"{group}.{key}": value for key, value in values.items()})
    run.define_metric(_STEP_METRIC)
    run.define_metric("*", step_metric=_STEP_METRIC, step_sync=True)
    return WandbLogger(experiment=run)


def _describe_destination(run: "wandb.Run", wandb_directory: Path) -> str:
    """Return the run's URL, or the command that uploads each of its unsynced offline logs."""
    if not run.offline:
        return f"W&B: {run.url}"
    directories = [path.parent for path in find_unsynced_logs(wandb_directory, run.id)]
    return f"To upload to W&B: {format_command(['wandb', 'sync', *directories])}"


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())
