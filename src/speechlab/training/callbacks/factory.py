"""Construction of the callbacks of a training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from speechlab.errors import require
from speechlab.training.callbacks.averaging import RecentAverage
from speechlab.training.callbacks.budget import Budget
from speechlab.training.callbacks.finalisation import Finaliser
from speechlab.training.callbacks.history import History
from speechlab.training.callbacks.memory import HeapTrimmer
from speechlab.training.callbacks.seeding import StepSeeder
from speechlab.training.config import UnitInterval, validate_value
from speechlab.training.module import TaskModule
from speechlab.training.targets import Target

Config = dict[str, Any]


def build_standalone_callbacks(config: Config) -> list[Callback]:
    """Return the callbacks with which any Trainer trains a module as the command does."""
    # `Finaliser` fits the auxiliary models, so it precedes the copy that weight averaging makes.
    return [Finaliser(), Budget.from_config(config), History(), *build_step_callbacks(config)]


def build_step_callbacks(config: Config) -> list[Callback]:
    """Return the callbacks for seeding, memory and weight averaging. They follow `Budget`."""
    callbacks = [StepSeeder(config["seed"]), HeapTrimmer()]
    fraction = validate_value("task.average_share", config["task"]["average_share"], UnitInterval)
    return [*callbacks, RecentAverage(fraction)] if fraction else callbacks


def import_custom_callbacks(config: Config) -> list[Target[Callback]]:
    """Return the entries of the `callbacks` group, except those that are null."""
    entries = config["callbacks"] or {}
    require(
        isinstance(entries, dict),
        f"callbacks requires the form +callbacks.NAME._target_=CLASS, got {entries}.",
    )
    return [
        Target.from_config(f"callbacks.{name}", settings, Callback)
        for name, settings in entries.items()
        if settings is not None
    ]


def build_custom_callbacks(
    targets: Sequence[Target[Callback]], module: TaskModule, run_directory: Path
) -> list[Callback]:
    """Return the user's callbacks, which by default monitor the task's metric."""
    callbacks = []
    for target in targets:
        defaults = {"dirpath": str(run_directory / "checkpoints")}
        if "monitor" in target.parameter_names and (
            target.arguments.get("monitor", module.monitor) == module.monitor
        ):
            defaults |= {"monitor": module.monitor, "mode": module.mode}
        callbacks.append(target.build_instance(**defaults))
    return callbacks
