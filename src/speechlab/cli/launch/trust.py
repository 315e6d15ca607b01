"""The `trust` key, which allows the `_target_` values of stored data to be imported."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from speechlab.core.targets import TARGET_KEY, find_targets, require_trusted_targets
from speechlab.errors import require
from speechlab.files import get_bundled_path

_MODULE_NAME = re.compile(r"\w+(?:\.\w+)*")


def normalise_trust(value: Any) -> list[str]:
    """Return the composed value of `trust`, which is null, a module name or a list, as a list."""
    names = value if isinstance(value, list) else [] if value is None else [value]
    require(
        all(isinstance(name, str) and _MODULE_NAME.fullmatch(name) for name in names),
        f"trust must be a module name or a list of them, such as trust=[a,b.c], got {value}.",
    )
    return names


def require_trusted_config(stored: Any, overrides: Mapping[str, str]) -> None:
    """Raise `SpeechlabError` if `stored` names a `_target_` that the user has not accepted.

    A target is accepted if its module is under `trust`, if `overrides` names it too, or if a
    bundled `callbacks` option does.
    """
    trusted_names = [
        *_MODULE_NAME.findall(overrides.get("trust", "")),
        *(value for key, value in overrides.items() if key.endswith(f".{TARGET_KEY}")),
        *_find_bundled_targets(),
    ]
    require_trusted_targets(stored, trusted_names, "trust={}")


def build_trust_overrides(config: dict[str, Any]) -> list[str]:
    """Return the `trust=` argument that resuming the run of `config` needs, if it needs one."""
    targets = set(find_targets(config)) - _find_bundled_targets()
    names = sorted({*config["trust"], *(target.rpartition(".")[0] or target for target in targets)})
    if len(names) > 1:
        return [f"trust=[{','.join(names)}]"]
    return [f"trust={name}" for name in names]


def _find_bundled_targets() -> set[str]:
    paths = get_bundled_path("conf").glob("callbacks/*.yaml")
    return set(find_targets([yaml.safe_load(path.read_bytes()) for path in paths]))
