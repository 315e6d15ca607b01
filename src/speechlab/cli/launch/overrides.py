"""Parsing of command-line overrides, and quoting of their values for Hydra's grammar."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from speechlab.core.tasks import Task, find_task, get_task_names
from speechlab.errors import require
from speechlab.files import require_existing_path

CONFIG_GROUPS = ("task", "data", "model", "experiment", "trainer", "logger", "callbacks", "debug")
MULTIRUN_FLAGS = ("-m", "--multirun")

_CONFIG_DIRECTORY_FLAGS = ("--config-dir", "-cd")
_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2})(?P<key>[\w./@]+)=(?P<value>.*)", re.DOTALL)
_GENERIC_PATH_KEY = re.compile(r"(^|[._])(root|dir|ckpt|resume|init_from)$")
_PATH_LIST_KEY = "data.root"
_LIST_ITEM = re.compile(r"""\s*'[^']*'|\s*"[^"]*"|[^,]+""")
_GRAMMAR_CHARACTERS = frozenset(",[{'\"")  # these mark a sweep, a container or a quoted string


def parse_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Return the unquoted value of each `key=value` argument, except for `null` values."""
    matches = (match for match in map(_OVERRIDE.fullmatch, arguments) if match)
    values = {match["key"]: match["value"] for match in matches if match["value"] != "null"}
    return {key: value[1:-1] if _is_quoted(value) else value for key, value in values.items()}


def flatten_overrides(arguments: Sequence[str]) -> dict[str, str | None]:
    """Return the value of every key that `arguments` sets, with None for `null`.

    A dictionary value is expanded: `model={a:1}` gives the key `model.a`.
    """
    values: dict[str, str | None] = {}
    for match in filter(None, map(_OVERRIDE.fullmatch, arguments)):
        key, value = match["key"], parse_overrides([match.string]).get(match["key"])
        if match["value"].startswith("{"):
            with suppress(HydraException):  # Hydra reports the syntax error when it composes
                parsed = OverridesParser.create().parse_override(match.string).value()
                value = parsed if isinstance(parsed, dict) else value  # type: ignore[assignment]
        values |= flatten_config(value, key)
    return values


def flatten_config(config: Any, key: str = "") -> dict[str, str | None]:
    """Return each leaf of `config`, which is the value of `key`, as text under its full key."""
    if not isinstance(config, dict):
        return {key: None if config is None else str(config)}
    values: dict[str, str | None] = {}
    for name, child in config.items():
        values |= flatten_config(child, f"{key}.{name}" if key else str(name))
    return values


def is_within(key: str, *parents: str) -> bool:
    """Return whether `key` is one of `parents` or inside one, as `hydra/launcher` is in `hydra`."""
    return any(key == parent or key.startswith((f"{parent}.", f"{parent}/")) for parent in parents)


def allow_new_keys(arguments: Sequence[str], groups: Sequence[str]) -> list[str]:
    """Return `arguments` with `++` before each key inside `groups`, so that a plus is optional."""
    prefixes = tuple(f"{group}." for group in groups)
    return [
        f"++{argument.lstrip('+')}" if argument.lstrip("+").startswith(prefixes) else argument
        for argument in arguments
    ]


def extract_config_directories(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Return the absolute directory of each `--config-dir`, and the other arguments."""
    directories, other_arguments = [], []
    remaining = iter(arguments)
    for argument in remaining:
        flag, _, value = argument.partition("=")
        if flag not in _CONFIG_DIRECTORY_FLAGS:
            other_arguments.append(argument)
            continue
        value = value or next(remaining, "")
        require(value, f"{flag} requires a directory.")
        directory = require_existing_path(value, flag)
        require(directory.is_dir(), f"{flag} must be a directory, got the file {value}.")
        directories.append(directory.resolve())
    return directories, other_arguments


def find_candidate_tasks(task_override: str | None) -> list[Task]:
    """Return the tasks that a launch may run, skipping those that cannot be imported.

    Args:
        task_override: the value of `task=`, which is a comma-separated list in a sweep. If it is
            None or not a list of task names, every installed task is a candidate.
    """
    installed_names = get_task_names()
    names = task_override.split(",") if task_override else []
    if not names or not set(names) <= set(installed_names):
        names = installed_names
    tasks = []
    for name in names:
        with suppress(Exception):  # a broken package is reported only when its task is run
            tasks.append(find_task(name))
    return tasks


def is_path_key(key: str, tasks: Iterable[Task]) -> bool:
    """Return whether the full `key` has a generic path suffix, or is a path key of `tasks`."""
    return bool(_GENERIC_PATH_KEY.search(key)) or any(key in task.path_keys for task in tasks)


def resolve_path(value: object, base_directory: Path | None = None) -> Path:
    """Return the normalised absolute path of a config value. The base defaults to the cwd."""
    path = os.path.expanduser(str(value))  # noqa: PTH111
    return Path(os.path.normpath((base_directory or Path.cwd()) / path))


def quote_overrides(arguments: Sequence[str], tasks: Sequence[Task]) -> list[str]:
    """Return `arguments` with paths, free text and non-ASCII values quoted.

    Unquoted, Hydra rejects Chinese characters, brackets, `~` and `=`, and sweeps over commas.
    """
    return [_quote_override(argument, tasks) for argument in arguments]


def _quote_override(argument: str, tasks: Sequence[Task]) -> str:
    match = _OVERRIDE.fullmatch(argument)
    if not match or match["value"] in ("", "null") or _is_quoted(match["value"]):
        return argument
    key, value = match["key"], match["value"]
    if any(key in task.free_text_keys for task in tasks):
        return f"{key}={_quote_string(value)}"
    if key == _PATH_LIST_KEY and value[0] + value[-1] == "[]" and not resolve_path(value).exists():
        items = (item.strip() for item in _LIST_ITEM.findall(value[1:-1]))
        paths = (item if _is_quoted(item) else _quote_string(item) for item in items if item)
        return f"{match['prefix']}{key}=[{','.join(paths)}]"
    is_non_ascii_string = not value.isascii() and _GRAMMAR_CHARACTERS.isdisjoint(value)
    if is_path_key(key, tasks) or is_non_ascii_string:
        return f"{match['prefix']}{key}={_quote_string(os.path.expanduser(value))}"  # noqa: PTH111
    return argument


def _quote_string(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
