"""Inspection of the YAML files on Hydra's search path, to find which keys each one sets."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import yaml
from omegaconf import DictConfig

from speechlab.cli.launch.overrides import flatten_config
from speechlab.errors import SpeechlabError, require
from speechlab.text.io import read_text

# The providers of search path entries. Hydra names speechlab's own `conf` directory "main".
PLUGIN_PROVIDER = "speechlab"
USER_PROVIDER = "command-line"

_PACKAGE_HEADER = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)


def get_search_directories(hydra_config: DictConfig) -> tuple[list[Path], list[Path]]:
    """Return the config directories of installed packages, and those of the user."""
    installed: list[Path] = []
    user: list[Path] = []
    for source in hydra_config.runtime.config_sources:
        if source.schema == "file":
            is_installed = source.provider in ("main", PLUGIN_PROVIDER)
            (installed if is_installed else user).append(Path(source.path).resolve())
    return installed, [directory for directory in user if directory not in installed]


def list_options(group: str, directories: Sequence[Path]) -> list[str]:
    """Return the names of the files of a config group."""
    return [path.stem for directory in directories for path in directory.glob(f"{group}/*.yaml")]


def find_config_file(name: str, directories: Sequence[Path]) -> Path | None:
    """Return the file of `name`, such as `model/wavenet`, in the first directory that has it."""
    paths = (directory / f"{name.removesuffix('.yaml')}.yaml" for directory in directories)
    return next((path for path in paths if path.is_file()), None)


def read_config_values(name: str, directories: Sequence[Path]) -> dict[str, str | None]:
    """Return the values that the file of `name` sets, as text by full key.

    The files that its defaults list includes are read too. An entry that selects an option gives
    the group as the key, as on the command line. The result is empty if no directory has the file.
    """
    path = find_config_file(name, directories)
    if path is None:
        return {}
    text = read_text(path)
    try:
        contents = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise SpeechlabError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    require(isinstance(contents, dict), f"{path} must hold a mapping of keys to values.")
    group = PurePosixPath(name).parent
    values: dict[str, str | None] = {}
    for entry in contents.pop("defaults", None) or []:
        if isinstance(entry, dict):
            values |= {
                key.rpartition(" ")[2].lstrip("/"): v for key, v in flatten_config(entry).items()
            }
        elif (included := str(group / str(entry)).lstrip("/")) != name:
            values |= read_config_values(included, directories)
    header = _PACKAGE_HEADER.search(text)
    package = header[1] if header else ".".join(group.parts)
    return values | flatten_config(contents, package.removeprefix("_global_").lstrip("."))


def read_selected_values(
    choices: dict[str, str | None], directories: Sequence[Path]
) -> dict[str, str | None]:
    """Return the values that the selected options set. A choice may be a list, as in `[a,b]`."""
    values: dict[str, str | None] = {}
    for group, choice in choices.items():
        if "." not in group:
            for option in re.findall(r"[\w./-]+", choice or ""):
                values |= read_config_values(f"{group}/{option}", directories)
    return values
