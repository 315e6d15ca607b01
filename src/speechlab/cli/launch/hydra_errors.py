"""Conversion of Hydra's exceptions to one-line error messages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speechlab.cli.launch.composition import compose_config
from speechlab.cli.launch.key_validation import is_settable_key
from speechlab.cli.launch.overrides import CONFIG_GROUPS, parse_overrides
from speechlab.cli.launch.plan import LaunchPlan
from speechlab.core.tasks import find_task, get_task_names
from speechlab.errors import SpeechlabError, build_choice_error


@contextmanager
def convert_hydra_errors(plan: LaunchPlan) -> Iterator[None]:
    """Raise the block's Hydra and OmegaConf errors as `SpeechlabError`. Needs `configure_hydra`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _convert_error(error, plan.command, plan.arguments) from error


def _convert_error(error: Exception, config_name: str, arguments: Sequence[str]) -> SpeechlabError:
    """Return an error that names the invalid argument and the valid choices."""
    if match := re.search(r"(?:find|load) '(hydra/\w+)/(joblib|optuna|submitit)", str(error)):
        group, package = match.groups()
        extra = "cluster" if package == "submitit" else "sweeps"
        return SpeechlabError(f"This {group} requires {package}: pip install 'speechlab[{extra}]'.")
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        if group == "task" and choice in get_task_names():
            find_task(choice)  # raises if the task's package cannot be imported
            return SpeechlabError(f"The package of task={choice} has no conf/task/{choice}.yaml.")
        return build_choice_error(group, choice, error.options)
    if "You must specify 'task'" in str(error):
        return SpeechlabError(f"task=NAME is required. Choose from: {', '.join(get_task_names())}.")
    match = re.match(r"Could not override '([\w.]+)'", str(error))
    if match and (valid_keys := _find_valid_keys(match[1], config_name, arguments)) is not None:
        return build_choice_error("key", match[1], valid_keys)
    for argument in arguments:
        if argument[:1] not in "-~" and "=" not in argument:
            return SpeechlabError(
                f"'{argument}' is not key=value. If it is part of a path, put the path in quotes."
            )
    message = re.split(r"\n\s*(?:See https|Config search path|full_key)", str(error))[0]
    return SpeechlabError(" ".join(message.split()))


def _find_valid_keys(key: str, config_name: str, arguments: Sequence[str]) -> list[str] | None:
    """Return the keys at the level of the first unknown component of `key`, if it has one."""
    node = _compose_default_config(config_name, arguments)
    task_name = node and node.get("task", {}).get("name")
    parents: list[str] = []
    for component in key.split("."):
        if not isinstance(node, dict):
            break
        if component not in node:
            groups = ["experiment", "debug"] if config_name == "train" and not parents else []
            keys = [".".join([*parents, name]) for name in [*node, *groups]]
            return [key for key in keys if is_settable_key(key, task_name)]
        node = node[component]
        parents.append(component)
    return None


def _compose_default_config(config_name: str, arguments: Sequence[str]) -> Any:
    """Return the configuration with only the group overrides applied, or None if that fails."""
    group_overrides = [
        f"{key}={value.lstrip('[').split(',')[0].rstrip(']')}"  # the first of a sweep or a list
        for key, value in parse_overrides(arguments).items()
        if key in CONFIG_GROUPS
    ]
    try:
        return OmegaConf.to_container(compose_config(config_name, group_overrides))
    except HydraException:
        return None
