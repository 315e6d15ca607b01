"""The task registry. Its only source is the installed `speechlab.tasks` entry points."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from speechlab.errors import SpeechlabError, build_choice_error

_ENTRY_POINT_GROUP = "speechlab.tasks"


@dataclass(frozen=True)
class Task:
    """The declaration of a task: its classes, and the config keys that need special handling.

    Classes are named as `module:Class`, so that inference never imports Lightning.

    Attributes:
        predictor: the `Predictor` subclass.
        module: the `TaskModule` subclass.
        datamodule: the `TaskData` subclass.
        one_process: whether the task does not support distributed training.
        can_recalibrate: whether `trainer.max_steps=0` with `init_from` is allowed. Such a run only
            applies `TaskModule.tune`, and tests the result.
        export: the `module:function` that writes a model as ONNX into a directory, and checks it.
        path_keys: the full keys, such as `data.lexicon`, whose values are paths. They are quoted
            for Hydra and made absolute. A key whose last word is `root`, `dir`, `ckpt`, `resume`
            or `init_from` is a path without being listed.
        free_text_keys: the full keys whose values are always quoted as strings.
        bound_data_keys: the keys in `data` that a trained model is bound to. Evaluation rejects
            another value, and `init_from` inherits them.
        dependent_data_keys: for a bound key, the keys in `data` from which its default is derived.
            `init_from` does not inherit it if one of these is overridden.
        frozen_data_keys: the keys in `data` that are used only when a run starts. Evaluation and
            resuming reject an override.
        corpus_data_keys: the keys in `data` that describe the training corpus. Evaluation on
            another corpus resets them to null.
        training_data_keys: the keys in `data` that affect only training. Evaluation rejects an
            override of them, or of a key inside them.
        unused_keys: the full keys that a user may not set for this task, each with the reason.
        corpus_specific_keys: the full keys that only one corpus format uses, each with its name.
        components: for each config group that selects a pretrained part of the predictor, the
            `module:function` that resolves its keys to a `Component`.
    """

    predictor: str
    module: str
    datamodule: str
    one_process: bool = False
    export: str = ""
    path_keys: tuple[str, ...] = ()
    free_text_keys: tuple[str, ...] = ()
    bound_data_keys: tuple[str, ...] = ("sample_rate",)
    dependent_data_keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    frozen_data_keys: tuple[str, ...] = ()
    corpus_data_keys: tuple[str, ...] = ()
    training_data_keys: tuple[str, ...] = ()
    unused_keys: Mapping[str, str] = field(default_factory=dict, hash=False)
    corpus_specific_keys: Mapping[str, str] = field(default_factory=dict, hash=False)
    components: Mapping[str, str] = field(default_factory=dict, hash=False)
    can_recalibrate: bool = False

    def import_resolver(self, group: str) -> Any:
        """Import and return the function that `components` names for `group`."""
        return _import_object(self.components[group])

    def import_component(
        self, component: Literal["predictor", "module", "datamodule", "export"]
    ) -> Any:
        """Import and return the class or function that the field `component` names."""
        return _import_object(getattr(self, component))


def find_task(name: str) -> Task:
    """Return the installed task `name`, or raise a `SpeechlabError` that lists the choices."""
    installed = _get_entry_points()
    if name not in installed.names:
        choice_error = build_choice_error("task", name, installed.names)
        raise SpeechlabError(f"{choice_error} If another package provides the task, install it.")
    return _import_object(installed[name].value)


def _get_entry_points() -> EntryPoints:
    """Return the installed tasks. Scanning is slow, so it repeats only if `sys.path` changes."""
    paths = (Path(entry) for entry in sys.path if os.path.exists(entry or "."))  # noqa: PTH110
    return _scan_entry_points(tuple((path, path.stat().st_mtime_ns) for path in paths))


@lru_cache(maxsize=1)
def _scan_entry_points(_cache_key: object) -> EntryPoints:
    return entry_points(group=_ENTRY_POINT_GROUP)


def _import_object(name: str) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise SpeechlabError(f"The task's {name} cannot be imported: {error}.") from error


def get_task_names() -> list[str]:
    """Return the names of the installed tasks, sorted."""
    return sorted(_get_entry_points().names)


def find_plugin_config_directories() -> list[Path]:
    """Return the `conf` directory next to the module of each task from another package."""
    modules = {entry_point.module for entry_point in _get_entry_points()}
    directories = []
    for name in sorted(name for name in modules if not name.startswith("speechlab.")):
        with suppress(ImportError):  # a broken package must not affect the other tasks
            if (spec := find_spec(name)) and spec.origin:
                directories.append(Path(spec.origin).with_name("conf"))
    return directories
