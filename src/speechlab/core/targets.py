"""Import of the classes that a `_target_` key names, and the trust that a stored one requires."""

import importlib.util
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from speechlab.errors import SpeechlabError, require

TARGET_KEY = "_target_"


def find_targets(config: Any) -> Iterator[str]:
    """Yield the value of every `_target_` key in the nested dictionaries and lists of `config`."""
    if isinstance(config, dict):
        if config.get(TARGET_KEY) is not None:
            yield str(config[TARGET_KEY])
        yield from find_targets(list(config.values()))
    elif isinstance(config, list):
        for item in config:
            yield from find_targets(item)


def require_trusted_targets(config: Any, trust: Collection[str], remedy: str) -> None:
    """Raise `SpeechlabError` unless every `_target_` of a stored `config` is in a trusted module.

    Args:
        config: settings that were read from a checkpoint or a run directory.
        trust: module names. Each includes its submodules.
        remedy: what the user types to trust a module, with `{}` for the module's name.
    """
    for target in find_targets(config):
        module_name = target.rpartition(".")[0]
        require(
            any(f"{target}.".startswith(f"{name}.") for name in trust),
            f"The checkpoint names the class {target}, and importing it runs that module's code. "
            f"If you trust the module, add {remedy.format(module_name)}.",
        )


def import_target[T](key: str, target: str, base_class: type[T]) -> type[T]:
    """Return the subclass of `base_class` that `target` names. `key` is its config key."""
    require(
        isinstance(target, str) and "." in target and ":" not in target,
        f"{key} must be MODULE.CLASS, got {target}.",
    )
    try:
        _add_working_directory(target.partition(".")[0])
        imported = resolve_name(target)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SpeechlabError(f"{key}={target} cannot be imported: {error}.") from error
    require(
        isinstance(imported, type) and issubclass(imported, base_class),
        f"{key} must name a subclass of {base_class.__name__}, got {target}.",
    )
    return imported


def _add_working_directory(package_name: str) -> None:
    """Append the working directory to `sys.path`, if the package is not found without it.

    It shadows no installed package. The entry stays, because loader workers inherit the path.
    """
    importlib.invalidate_caches()  # a notebook may have written the module since the last import
    directory = str(Path.cwd())
    is_found = package_name in sys.modules or importlib.util.find_spec(package_name)
    if not is_found and directory not in sys.path:
        sys.path.append(directory)
