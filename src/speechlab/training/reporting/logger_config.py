"""The `logger` config group, and the `WANDB_*` variables that supply its unset keys.

The variables are read at each start and are never written to the configuration, so a run that was
started with `WANDB_MODE=online` uploads nothing when it is resumed without it.
"""

import os
from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import Field

from speechlab.errors import build_choice_error, require
from speechlab.training.config import build_from_config

Text = Annotated[str, Field(coerce_numbers_to_str=True)]

_LOGGER_NAMES = ("wandb", "csv", "tensorboard")
_MODES = ("offline", "online", "disabled")
# W&B also accepts these values in WANDB_MODE.
_ENVIRONMENT_MODES = {"dryrun": "offline", "run": "online", "shared": "shared"}


@dataclass(frozen=True)
class LoggerConfig:
    """The keys of the `logger` group.

    Each file in `conf/logger` sets one of the first three flags, so that several can be merged.
    `log_model` logs the checkpoint to W&B. The other keys are arguments of `wandb.init`.
    """

    wandb: bool = False
    csv: bool = False
    tensorboard: bool = False
    log_model: bool = False
    mode: str | None = None
    project: Text | None = None
    entity: Text | None = None
    name: Text | None = None
    group: Text | None = None
    tags: list[Text] | None = None
    job_type: Text | None = None
    notes: Text | None = None
    save_code: bool | None = None
    force: bool | None = None
    reinit: bool | str | None = None
    sync_tensorboard: bool | None = None
    allow_val_change: bool | None = None
    config_include_keys: list[str] | None = None
    config_exclude_keys: list[str] | None = None
    fork_from: str | None = None
    resume_from: str | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, *_MODES):
            raise build_choice_error("logger.mode", self.mode, _MODES)
        if self.wandb:
            return
        for key, value in self._get_overrides().items():
            require(
                key in _LOGGER_NAMES or (key, value) == ("mode", "disabled"),
                f"logger.{key}={value} configures W&B, which is not among the loggers. Remove "
                "the key, or add W&B, as in logger=[wandb,csv].",
            )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "LoggerConfig":
        """Return the validated `logger` group of a run's `config`."""
        settings = config.get("logger") or {}
        require(isinstance(settings, dict), f"logger must be a config group, got {settings}.")
        return build_from_config(cls, "logger", settings)

    def resolve_wandb_mode(self) -> str | None:
        """Return the mode for `wandb.init`. None, under `wandb agent`, is W&B's default: online."""
        if not self.wandb:
            return "disabled"
        if self.mode:
            return self.mode
        if mode := get_wandb_variable("MODE"):
            if mode not in (*_MODES, *_ENVIRONMENT_MODES):
                raise build_choice_error("WANDB_MODE", mode, _MODES)
            return _ENVIRONMENT_MODES.get(mode, mode)
        # `wandb.sweep()` also sets WANDB_SWEEP_ID, but only an agent adds WANDB_RUN_ID.
        is_agent_job = get_wandb_variable("SWEEP_ID") and get_wandb_variable("RUN_ID")
        return None if is_agent_job else "offline"

    def get_wandb_options(self) -> dict[str, Any]:
        """Return the arguments of `wandb.init` that the group sets, except for `mode`."""
        excluded_keys = (*_LOGGER_NAMES, "log_model", "mode")
        overrides = self._get_overrides()
        return {key: value for key, value in overrides.items() if key not in excluded_keys}

    def _get_overrides(self) -> dict[str, Any]:
        return {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        }


def get_wandb_variable(suffix: str) -> str | None:
    """Return the environment variable `WANDB_{suffix}`, or None if it is unset or empty."""
    return os.environ.get(f"WANDB_{suffix}") or None


def set_default_group(logger_settings: dict[str, Any], group: str) -> None:
    """Set `logger.group` if W&B is selected and neither that key nor WANDB_RUN_GROUP is set."""
    has_group = logger_settings.get("group") or get_wandb_variable("RUN_GROUP")
    if logger_settings.get("wandb") and not has_group:
        logger_settings["group"] = group


def is_same_run(logged_config: Any, config: dict[str, Any]) -> bool:
    """Return whether a log's hyperparameters have the seed, task, model and corpus of `config`."""
    try:
        return logged_config["seed"] == config["seed"] and all(
            logged_config[group]["name"] == config[group]["name"]
            for group in ("task", "model", "data")
        )
    except (KeyError, TypeError):
        return False
