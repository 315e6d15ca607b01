"""The base configuration that a checkpoint supplies, to which the user's overrides are applied.

In this module, `overrides` holds the non-null values that the user set, as text by full key.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechlab.cli.launch.overrides import flatten_config, is_within, resolve_path
from speechlab.cli.launch.trust import require_trusted_config
from speechlab.core.targets import TARGET_KEY
from speechlab.core.tasks import Task, find_task
from speechlab.errors import require
from speechlab.files import require_existing_path
from speechlab.training.run_directory import BUDGET_KEYS, CONFIG_FILE, read_config

if TYPE_CHECKING:
    from speechlab.core.checkpoint import Checkpoint

Config = dict[str, Any]

# The keys in `data` that revert to their defaults when another corpus is evaluated.
_COMMON_CORPUS_KEYS = ("root", "formats", "limit", "encoding", "language", "path_root")
# `trust` is absent: stored data cannot grant it.
_RESUMED_KEYS = (
    *("seed", "init_from", "task", "data", "model"),
    *("optimizer", "scheduler", "trainer", "callbacks", "logger"),
)
_GROUPS_FIXED_ON_RESUME = ("experiment", "debug", "task", "data", "model", "trainer")


def load_evaluation_config(overrides: dict[str, str]) -> Config:
    """Return the `task` and `data` groups of the checkpoint `overrides["ckpt"]`."""
    require("ckpt" in overrides, "ckpt is required, for example ckpt=RUN_DIR/best.ckpt.")
    checkpoint = _read_checkpoint(overrides["ckpt"])
    _require_same_task("ckpt", checkpoint, overrides)
    task, data = find_task(checkpoint.task), dict(checkpoint.config["data"])
    require_trusted_config([checkpoint.settings, checkpoint.config["model"], data], overrides)
    _reject_frozen_overrides(task, overrides)
    training_keys = [f"data.{key}" for key in task.training_data_keys]
    for key in overrides:
        require(
            not is_within(key, *training_keys),
            f"{key} affects only training, and evaluation does not use it. Remove the override.",
        )
    for key in task.bound_data_keys:
        expected = str(data.get(key))
        actual = overrides.get(f"data.{key}", expected)
        if isinstance(data.get(key), bool):  # Hydra's booleans ignore case
            expected, actual = expected.lower(), actual.lower()
        require(
            actual == expected,
            f"The model requires data.{key}={expected}, got {actual}. Remove the override: every "
            "corpus is converted to the model's value.",
        )
    excluded_keys = {"cache_dir"}  # a checkpoint must not choose where files are written
    if "data" in overrides:
        excluded_keys.add("name")
    if overrides.keys() & {"data", "data.root"}:
        excluded_keys.update(_COMMON_CORPUS_KEYS)
        # evaluate.yaml does not define these, so they must remain in order to be overridable.
        data |= dict.fromkeys(data.keys() & task.corpus_data_keys)
    data = {key: value for key, value in data.items() if key not in excluded_keys}
    return _escape_interpolations({"task": checkpoint.config["task"], "data": data})


def load_resume_config(overrides: dict[str, str]) -> Config:
    """Return the configuration of the run `overrides["resume"]`."""
    run_directory = resolve_run_directory(overrides["resume"])
    require(
        not (run_directory / "multirun.yaml").exists(),
        f"{run_directory} is a sweep. Set resume= to one of its job directories.",
    )
    config = _read_run_config(run_directory)
    task = find_task(config["task"]["name"])
    _reject_frozen_overrides(task, overrides)
    _reject_restored_overrides(config, overrides)
    for group in (*_GROUPS_FIXED_ON_RESUME, *task.components):
        expected = config.get(group, {}).get("name")
        require(
            overrides.get(group, expected) == expected,
            f"A resumed run keeps its {group}, got {group}={overrides.get(group)}. To change it, "
            "start a new run with init_from=.",
        )
    require(
        "init_from" not in overrides
        or str(resolve_path(overrides["init_from"])) == config.get("init_from"),
        f"init_from={overrides.get('init_from')} has no effect with resume=, which restores the "
        "run's own weights. Remove one of them.",
    )
    if any(f"trainer.{key}" in overrides for key in BUDGET_KEYS):  # a new limit replaces them all
        config["trainer"] |= dict.fromkeys(BUDGET_KEYS)
    resumed = {key: config[key] for key in (*_RESUMED_KEYS, *task.components) if key in config}
    require_trusted_config(resumed, overrides)
    return _escape_interpolations(resumed)


def load_fine_tuning_config(overrides: dict[str, str]) -> Config:
    """Return the settings that a new run inherits from the checkpoint `overrides["init_from"]`."""
    checkpoint = _read_checkpoint(overrides["init_from"])
    _require_same_task("init_from", checkpoint, overrides)
    task, config = find_task(checkpoint.task), checkpoint.config
    data = {key: value for key, value in config["data"].items() if key in task.bound_data_keys}
    for key, dependencies in task.dependent_data_keys.items():
        if any(f"data.{dependency}" in overrides for dependency in dependencies):
            data.pop(key, None)
    inherited = {"data": data} | {group: config[group] for group in config.keys() & task.components}
    if "model" not in overrides:
        inherited["model"] = config["model"]
        if _is_optimizer_inherited(config, overrides):
            inherited["optimizer"] = config["optimizer"]
    require_trusted_config([checkpoint.settings, config["model"], inherited], overrides)
    return _escape_interpolations(inherited)


def _is_optimizer_inherited(config: Config, overrides: dict[str, str]) -> bool:
    """Return whether both runs use the task's own optimiser and scheduler."""
    return not any(
        f"{group}.{TARGET_KEY}" in overrides or TARGET_KEY in config.get(group, {})
        for group in ("optimizer", "scheduler")
    )


def resolve_run_directory(resume: str) -> Path:
    """Return the absolute run directory of `resume`, which is that directory or a file in it."""
    path = require_existing_path(resume, "resume").absolute()
    return path.parent if path.is_file() else path


def _read_run_config(run_directory: Path) -> Config:
    has_config_file = (run_directory / CONFIG_FILE).exists()
    if has_config_file and not (run_directory / "last.ckpt").exists():
        return read_config(run_directory)  # it stopped before its first checkpoint, and restarts
    config = _read_checkpoint(run_directory / "last.ckpt").config
    # The cache directory and the upload target come from config.yaml, which the user can inspect,
    # and never from a checkpoint.
    config["data"].pop("cache_dir", None)
    config.pop("logger", None)
    if has_config_file:
        file_config = read_config(run_directory)
        config["data"]["cache_dir"] = file_config["data"]["cache_dir"]
        config["logger"] = file_config["logger"]
    return config


def _require_same_task(key: str, checkpoint: "Checkpoint", overrides: dict[str, str]) -> None:
    requested = overrides.get("task", checkpoint.task)
    require(
        requested == checkpoint.task,
        f"{key} holds a model of task={checkpoint.task}, not of task={requested}.",
    )


def _reject_frozen_overrides(task: Task, overrides: dict[str, str]) -> None:
    for key in task.frozen_data_keys:
        require(
            f"data.{key}" not in overrides,
            f"data.{key} is fixed when a run starts, and cannot be overridden here. To change it, "
            "start a short run from the checkpoint with init_from=.",
        )


def _reject_restored_overrides(config: Config, overrides: dict[str, str]) -> None:
    """Reject a new value for a key whose state Lightning restores from `last.ckpt`."""
    stored_values = flatten_config(config)
    restored_keys = ["scheduler", f"optimizer.{TARGET_KEY}"]
    restored_keys += [f"callbacks.{name}" for name in config.get("callbacks") or ()]
    if f"scheduler.{TARGET_KEY}" in stored_values:  # its state includes the learning rate
        restored_keys.append("optimizer.lr")
    for key, value in overrides.items():
        require(
            not is_within(key, *restored_keys) or value == stored_values.get(key),
            f"A resumed run restores {key} from its checkpoint, so {key}={value} would be "
            "ignored. To change it, start a new run with init_from=.",
        )


def _read_checkpoint(path: str | Path) -> "Checkpoint":
    require_existing_path(path, "The checkpoint")
    from speechlab.core.checkpoint import Checkpoint  # lazy, because it imports torch

    checkpoint = Checkpoint.read(path)
    require(
        all(isinstance(checkpoint.config.get(group), dict) for group in ("task", "data", "model")),
        f"{path} lacks the configuration of its run.",
    )
    return checkpoint


def _escape_interpolations(value: Any) -> Any:
    """Escape `${` in every string, so that a checkpoint cannot resolve `${oc.env:...}`."""
    if isinstance(value, dict):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
