"""Translation of a user's arguments into the inputs of Hydra."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechlab.cli.launch import checkpoint_config
from speechlab.cli.launch.config_files import list_options, read_selected_values
from speechlab.cli.launch.key_validation import reject_training_keys
from speechlab.cli.launch.overrides import (
    CONFIG_GROUPS,
    MULTIRUN_FLAGS,
    allow_new_keys,
    extract_config_directories,
    find_candidate_tasks,
    flatten_overrides,
    quote_overrides,
    resolve_path,
)
from speechlab.core.targets import TARGET_KEY
from speechlab.core.tasks import find_plugin_config_directories, get_task_names
from speechlab.errors import require
from speechlab.files import get_bundled_path
from speechlab.training import distributed

Config = dict[str, Any]

_HELP_FLAGS = frozenset({"-h", "--help"})
_CUSTOM_MODEL = "custom"
_EMPTY_SELECTIONS = {"experiment": "[]", "callbacks": "[]", "debug": "[]", "logger": "none"}
# The run reads these unconditionally.
_DELETED_REQUIRED_KEY = re.compile(
    r"~(seed|trust|task(\.\w+)?|data|model(\.name)?|optimizer|scheduler|trainer(\.\w+)?|logger)(=|$)"
)


@dataclass(frozen=True)
class LaunchPlan:
    """The inputs from which Hydra composes a configuration.

    Attributes:
        command: "train" or "evaluate", which is also the name of the primary config.
        arguments: the quoted overrides, and Hydra's flags.
        base_config: the values from a checkpoint, to which the overrides are applied.
        config_directories: the directories of `--config-dir`.
    """

    command: str
    arguments: list[str]
    base_config: Config
    config_directories: list[Path]


def plan_launch(command: str, arguments: Sequence[str]) -> LaunchPlan:
    """Return the plan of `command`. It reads the checkpoint that `arguments` name, if any."""
    user_directories, arguments = extract_config_directories(arguments)
    arguments = _convert_null_groups(arguments)
    directories = [get_bundled_path("conf"), *find_plugin_config_directories(), *user_directories]
    command_line_values = flatten_overrides(arguments)
    file_values = _read_file_values(command_line_values, directories)
    overrides = {k: v for k, v in (file_values | command_line_values).items() if v is not None}

    base_config: Config = {}
    if command == "evaluate":
        if _HELP_FLAGS.isdisjoint(arguments) and "--hydra-help" not in arguments:
            reject_training_keys(command_line_values | file_values)
            base_config = checkpoint_config.load_evaluation_config(overrides)
    elif "resume" in overrides:
        base_config, arguments = _plan_resumption(overrides, arguments)
        if "logger" in overrides:
            _deselect_stored_loggers(base_config, file_values, list_options("logger", directories))
    else:
        if "init_from" in overrides:
            base_config = checkpoint_config.load_fine_tuning_config(overrides)
            arguments += _select_stored_components(base_config, overrides)
            _remove_keys(base_config, list(file_values))  # `from_checkpoint` is merged after them
            arguments += _select_stored_model(base_config, list_options("model", directories))
        if distributed.is_nonzero_rank():  # only rank 0 creates a run directory
            arguments = _reuse_run_directory(overrides.get("hydra.run.dir", "."), arguments)
        if _HELP_FLAGS.intersection(arguments) and not overrides.keys() & {"task", "experiment"}:
            arguments = [f"task={get_task_names()[0]}", *arguments]  # Hydra's help requires one

    arguments = allow_new_keys(arguments, _find_open_groups(overrides, base_config))
    task_name = overrides.get("task", base_config.get("task", {}).get("name"))
    arguments = quote_overrides(arguments, find_candidate_tasks(task_name))
    return LaunchPlan(command, arguments, base_config, user_directories)


def _convert_null_groups(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with `GROUP=null`, which Hydra rejects, as the empty selection."""
    converted = []
    for argument in arguments:
        group = argument.removesuffix("=null").lstrip("+")
        is_null_group = argument.endswith("=null") and group in CONFIG_GROUPS
        require(
            group in _EMPTY_SELECTIONS if is_null_group else not _DELETED_REQUIRED_KEY.match(group),
            f"{argument} removes a key that the run requires.",
        )
        converted.append(f"{group}={_EMPTY_SELECTIONS[group]}" if is_null_group else argument)
    return converted


def _read_file_values(
    command_line_values: dict[str, str | None], directories: Sequence[Path]
) -> dict[str, str | None]:
    """Return the values of the files that the command line selects, directly or by experiment."""
    experiment_values = read_selected_values(
        {"experiment": command_line_values.get("experiment")}, directories
    )
    choices = experiment_values | command_line_values
    choices.pop("task", None)  # its file holds the defaults, which a checkpoint replaces
    return read_selected_values(choices, directories) | experiment_values


def _plan_resumption(overrides: dict[str, str], arguments: list[str]) -> tuple[Config, list[str]]:
    require(
        not set(MULTIRUN_FLAGS).intersection(arguments),
        "resume= continues one run, and cannot be combined with -m.",
    )
    run_directory = checkpoint_config.resolve_run_directory(overrides["resume"])
    requested_directory = resolve_path(overrides.get("hydra.run.dir", run_directory))
    require(
        # Lightning passes its own `hydra.run.dir` to the other ranks.
        requested_directory.resolve() == run_directory.resolve() or distributed.is_nonzero_rank(),
        f"hydra.run.dir={requested_directory} has no effect with resume=, which continues in "
        f"{run_directory}. Remove the override, or start a new run with init_from=.",
    )
    base_config = checkpoint_config.load_resume_config(overrides)
    arguments = [*arguments, f"task={base_config['task']['name']}"]
    arguments += _select_stored_model(base_config, model_options=[])
    return base_config, _reuse_run_directory(run_directory, arguments)


def _deselect_stored_loggers(
    base_config: Config, file_values: dict[str, str | None], logger_options: Sequence[str]
) -> None:
    """Keep only the stored settings, such as the W&B project, of the loggers that are selected."""
    base_config["logger"] = {
        key: value
        for key, value in base_config.get("logger", {}).items()
        if f"logger.{key}" in file_values
        and key not in logger_options  # the flag that selects a logger
        and (key, value) != ("mode", "disabled")
    }


def _select_stored_model(base_config: Config, model_options: Sequence[str]) -> list[str]:
    """Return the override that selects the file onto which the stored `model` is merged."""
    model = base_config.get("model", {})
    if TARGET_KEY in model:  # the keys of the task's default model must not become its arguments
        return [f"model={_CUSTOM_MODEL}"]
    # The model's file may set other keys too, such as the batch size.
    return [f"model={model['name']}"] if model.get("name") in model_options else []


def _select_stored_components(base_config: Config, overrides: dict[str, str]) -> list[str]:
    """Return the overrides that select the stored components' files, which set other groups too."""
    tasks = find_candidate_tasks(overrides.get("task"))
    groups = {group for task in tasks for group in task.components if group not in overrides}
    return [f"{group}={base_config[group]['name']}" for group in groups & base_config.keys()]


def _find_open_groups(overrides: dict[str, str], base_config: Config) -> list[str]:
    """Return the groups whose keys are the arguments of a `_target_`, which no file lists."""
    has_custom_model = TARGET_KEY in base_config.get("model", {})
    require(
        f"model.{TARGET_KEY}" not in overrides or "model" in overrides or has_custom_model,
        f"model.{TARGET_KEY} requires model={_CUSTOM_MODEL}.",
    )
    groups = [
        group
        for group in ("model", "optimizer", "scheduler")
        if f"{group}.{TARGET_KEY}" in overrides or TARGET_KEY in base_config.get(group, {})
    ]
    return [*groups, "callbacks", *(["model"] if overrides.get("model") == _CUSTOM_MODEL else [])]


def _remove_keys(config: Config, keys: Sequence[str]) -> None:
    for key in keys:
        *parents, name = key.split(".")
        node: Any = config
        for parent in parents:
            node = node.get(parent) if isinstance(node, dict) else None
        if parents and isinstance(node, dict):
            node.pop(name, None)


def _reuse_run_directory(run_directory: object, arguments: list[str]) -> list[str]:
    """Return `arguments` for a run in an existing directory, whose `.hydra` is left unchanged."""
    kept_arguments = [item for item in arguments if not item.startswith("hydra.run.dir=")]
    return [*kept_arguments, f"hydra.run.dir={run_directory}", "hydra.output_subdir=null"]
