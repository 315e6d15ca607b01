"""Rejection of the keys that a run would ignore. It needs no PyTorch, so it fails early.

Constructors validate the keys of `data`, `model`, `optimizer` and the other groups that they
receive. This module covers the keys that no constructor receives, or that one accepts and ignores.
"""

import re
from collections.abc import Iterable
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from speechlab.cli.launch.config_files import (
    find_config_file,
    get_search_directories,
    list_options,
    read_config_values,
    read_selected_values,
)
from speechlab.cli.launch.overrides import flatten_config, flatten_overrides, is_within
from speechlab.core.tasks import find_task, get_task_names
from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.training import distributed
from speechlab.training.run_directory import BUDGET_KEYS

_SHARED_KEYS = ("seed", "trust", "data", "trainer", "logger", "hydra")
_TRAINING_KEYS = (
    *("task", "model", "optimizer", "scheduler", "callbacks"),
    *("experiment", "debug", "resume", "init_from"),
)
_TOP_LEVEL_KEYS = {"train": (*_SHARED_KEYS, *_TRAINING_KEYS), "evaluate": (*_SHARED_KEYS, "ckpt")}
_EVALUATION_TRAINER_KEYS = tuple(
    f"trainer.{key}"
    for key in ("accelerator", "devices", "limit_test_batches", "fast_dev_run", "profiler")
)
_COMMON_TASK_KEYS = ("name", "steps", "validations", "average_share", "demo_language")
# A group's file sets these, and the command line selects the file.
_NAME_KEYS = ("task.name", "data.name", "model.name")
_SWEEP_KEYS = ("hydra.sweep", "hydra.sweeper", "hydra.launcher", "hydra/sweeper", "hydra/launcher")


def reject_training_keys(keys: Iterable[str]) -> None:
    """Raise `SpeechlabError` if an evaluation is given one of the keys that only training uses."""
    for key in keys:
        if key.startswith("trainer.") and not is_within(key, *_EVALUATION_TRAINER_KEYS):
            raise build_choice_error("evaluation key", key, _EVALUATION_TRAINER_KEYS)
        require(
            not is_within(key, *_TRAINING_KEYS),
            f"{key} affects only training, and evaluation does not use it. Remove the override.",
        )


def is_settable_key(key: str, task_name: str | None) -> bool:
    """Return whether an error message may offer `key`, which the configuration contains."""
    unused_keys = find_task(task_name).unused_keys if task_name in get_task_names() else {}
    return key not in (*_NAME_KEYS, *unused_keys)


def find_user_keys(hydra_config: DictConfig) -> list[str]:
    """Return the keys that the command line and the selected files of the user set."""
    user_directories = get_search_directories(hydra_config)[1]
    file_values = read_selected_values(_get_choices(hydra_config), user_directories)
    return list(_get_command_line_values(hydra_config) | file_values)


def validate_key_names(config: DictConfig, hydra_config: DictConfig) -> None:
    """Raise `SpeechlabError` for a key that is unknown, or unused whatever the other values are."""
    _validate_selected_files(hydra_config)
    if OmegaConf.is_missing(hydra_config.runtime.choices, "task"):  # only in a sweep
        values = _get_command_line_values(hydra_config)
        require(
            "experiment" in values and "task" not in values,
            f"A sweep requires one task=NAME. Choose from: {', '.join(get_task_names())}.",
        )
        return  # each job's experiment selects its task
    require(
        "name" in config.get("task", {}),
        "The task's YAML file must begin with `# @package _global_`, and set task.name.",
    )
    user_keys = find_user_keys(hydra_config)
    _reject_unknown_keys(config, hydra_config, user_keys)
    for key in _get_command_line_values(hydra_config):
        group = key.partition(".")[0]
        require(key not in _NAME_KEYS, f"{key} cannot be set. Select an option with {group}=NAME.")
    require("data.seed" not in user_keys, "data.seed cannot be set. Set the top-level key seed.")
    for unused_key, reason in find_task(config.task.name).unused_keys.items():
        require(
            not any(is_within(key, unused_key) for key in user_keys),
            f"{unused_key} cannot be set for task={config.task.name}: {reason}. Remove the key.",
        )
    if not distributed.is_nonzero_rank():  # Lightning adds `hydra.run.dir` to the other ranks
        _reject_keys_of_other_mode(hydra_config)


def validate_job_keys(config: DictConfig, hydra_config: DictConfig) -> None:
    """Raise `SpeechlabError` for any key that one job, with all its values known, would ignore."""
    validate_key_names(config, hydra_config)
    command_line_keys = list(_get_command_line_values(hydra_config))
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    # A sweep over corpora passes each corpus's keys to all its jobs.
    if not (is_sweep and "data" in command_line_keys):
        _reject_keys_of_other_corpus(config, hydra_config, command_line_keys)
    if hydra_config.job.config_name == "train":
        user_keys = find_user_keys(hydra_config)
        _reject_overridden_steps(config, user_keys, command_line_keys)
        for name in ("val_check_interval", "check_val_every_n_epoch"):
            require(
                "task.validations" not in user_keys or config.trainer.get(name) is None,
                f"task.validations would be ignored, because trainer.{name} is set. Remove one.",
            )


def _get_command_line_values(hydra_config: DictConfig) -> dict[str, str | None]:
    overrides: Any = OmegaConf.to_container(hydra_config.overrides)
    return flatten_overrides([*overrides["task"], *overrides["hydra"]])


def _get_choices(hydra_config: DictConfig) -> dict[str, str | None]:
    choices = flatten_config(OmegaConf.to_container(hydra_config.runtime.choices))
    # Hydra records no choice for a list of options, or for a group of a sweep.
    values = _get_command_line_values(hydra_config)
    return choices | {key: value for key, value in values.items() if not choices.get(key)}


def _validate_selected_files(hydra_config: DictConfig) -> None:
    """Reject a selected file of the user that an installed file of the same name would replace."""
    installed_directories, user_directories = get_search_directories(hydra_config)
    for group, option in _get_choices(hydra_config).items():
        user_path = find_config_file(f"{group}/{option}", user_directories)
        installed_path = find_config_file(f"{group}/{option}", installed_directories)
        require(
            not (user_path and installed_path),
            f"{user_path} would be ignored, because {installed_path} has its name. Rename it.",
        )


def _reject_unknown_keys(config: DictConfig, hydra_config: DictConfig, keys: list[str]) -> None:
    """Reject the unknown keys at the top level and in `task`, unless an interpolation uses them."""
    installed_directories, user_directories = get_search_directories(hydra_config)
    corpus_names = list_options("data", installed_directories + user_directories)
    task_file_keys = read_config_values(f"task/{config.task.name}", installed_directories)
    task_keys = {
        *(f"task.{key}" for key in _COMMON_TASK_KEYS),
        *(f"task.{name}_steps" for name in corpus_names),
        *(key for key in task_file_keys if key.startswith("task.")),
    }
    top_level_keys: tuple[str, ...] = _TOP_LEVEL_KEYS[hydra_config.job.config_name]
    if hydra_config.job.config_name == "train":
        top_level_keys += tuple(find_task(config.task.name).components)
    unresolved_text = str([OmegaConf.to_container(config), hydra_config.overrides])
    interpolated_keys = re.findall(r"\$\{(?:[\w.]+:)?([\w.]+)", unresolved_text)
    for key in keys:
        name = re.split(r"[./@]", key)[0]
        if key in hydra_config.runtime.choices or key in task_file_keys:
            continue
        if any(is_within(name if "." not in used else key, used) for used in interpolated_keys):
            continue
        if name not in top_level_keys:
            error = build_choice_error("key", name, top_level_keys)
            raise SpeechlabError(f"{key} would be ignored. {error}")
        if key.startswith("task.") and key not in task_keys:
            raise build_choice_error("key", key, task_keys - {"task.name"})
        require(
            not key.startswith(("experiment.", "debug.")),
            f"{key} would be ignored. A file in {name}/ must begin with `# @package _global_`.",
        )


def _reject_keys_of_other_mode(hydra_config: DictConfig) -> None:
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    for key in _get_command_line_values(hydra_config):
        require(
            is_sweep or not is_within(key, *_SWEEP_KEYS),
            f"{key} affects only a sweep. Add -m, or remove the override.",
        )
        require(
            not is_sweep or key != "hydra.run.dir",
            "hydra.run.dir has no effect on a sweep. Set hydra.sweep.dir.",
        )


def _reject_keys_of_other_corpus(
    config: DictConfig, hydra_config: DictConfig, keys: list[str]
) -> None:
    installed_directories, _ = get_search_directories(hydra_config)
    corpus_by_key = {
        **{f"task.{name}_steps": name for name in list_options("data", installed_directories)},
        "task.demo_language": "demo",
        **find_task(config.task.name).corpus_specific_keys,
    }
    for key in filter(corpus_by_key.__contains__, keys):
        require(
            corpus_by_key[key] == config.data.name,
            f"{key} applies only to data={corpus_by_key[key]}, got data={config.data.name}.",
        )


def _reject_overridden_steps(
    config: DictConfig, user_keys: list[str], command_line_keys: list[str]
) -> None:
    """Reject a step count of `task` that another limit replaces."""
    corpus_steps_name = f"{config.data.name}_steps"
    corpus_key = f"task.{corpus_steps_name}"
    limit_keys = [f"trainer.{k}" for k in BUDGET_KEYS if config.trainer.get(k) not in (None, -1)]
    effective_keys = limit_keys or [
        corpus_key if corpus_steps_name in config.task else "task.steps"
    ]
    # A file holds defaults, which the user may replace deliberately.
    is_deliberate = any(key in user_keys for key in effective_keys)
    effective_value = OmegaConf.select(config, effective_keys[0])
    for key in ("task.steps", corpus_key):
        if key in (command_line_keys if is_deliberate else user_keys):
            value = OmegaConf.select(config, key)
            require(
                value in (None, effective_value),
                f"{key}={value} would be ignored, because {effective_keys[0]}={effective_value} "
                f"takes precedence. Set {effective_keys[0]} instead.",
            )
