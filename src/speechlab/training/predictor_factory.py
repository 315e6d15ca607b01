"""Construction of a run's predictor from the `model.*` keys, or from a checkpoint."""

import inspect
from typing import Any

from speechlab.core.checkpoint import Checkpoint
from speechlab.core.custom_network import CUSTOM_NETWORK_KEY
from speechlab.core.predictor import Component, Predictor
from speechlab.core.targets import TARGET_KEY, find_targets
from speechlab.core.tasks import Task
from speechlab.errors import require
from speechlab.training.config import build_from_config
from speechlab.training.datamodule import TaskData

_UNSET_TARGETS = (None, "???")  # the second is OmegaConf's mandatory value


def get_trusted_names(config: dict[str, Any]) -> list[str]:
    """Return `trust` and the `_target_` values of `model`, which the launcher has checked."""
    trust = config["trust"] or []
    return [*([trust] if isinstance(trust, str) else trust), *find_targets(config.get("model"))]


def load_predictor(checkpoint: Checkpoint, config: dict[str, Any], device: str = "cpu") -> Any:
    """Return the predictor of `checkpoint`, importing only the modules that `config` trusts."""
    return checkpoint.build_predictor(device, get_trusted_names(config), remedy="trust={}")


def build_predictor(
    task: Task, config: dict[str, Any], data: TaskData, source: Checkpoint | None, resume: bool
) -> Predictor:
    """Return the predictor, checked against `source` if `resume`, or else initialised from it."""
    if source:
        task_name = config["task"]["name"]
        require(
            source.task == task_name,
            f"init_from holds a model of task={source.task}, not of task={task_name}.",
        )
    components = {
        group: _resolve_component(task, config, group, source) for group in task.components
    }
    supplied = {group: component.settings for group, component in components.items()}
    predictor = _build_untrained_predictor(task, config, data.model_settings() | supplied)
    for group, component in components.items():
        if component.weights:  # they may include layers that the predictor has dropped
            predictor.get_submodule(group).load_state_dict(component.weights, strict=False)
    if source and resume:
        stored_predictor = load_predictor(source, config)
        require(
            predictor.settings == stored_predictor.settings,
            "The model settings or the vocabulary have changed since this run began, so it cannot "
            "be resumed. Start a new run from it with init_from=.",
        )
        # Lightning restores the weights only after these parts have filled the feature cache.
        for group in (group for group, component in components.items() if component.settings):
            state = stored_predictor.get_submodule(group).state_dict()
            predictor.get_submodule(group).load_state_dict(state)
    elif source:
        predictor.load_pretrained_weights(load_predictor(source, config))
    return predictor


def _resolve_component(
    task: Task, config: dict[str, Any], group: str, source: Checkpoint | None
) -> Component:
    stored = source.settings.get(group) if source else None
    return build_from_config(
        task.import_resolver(group), group, config[group], stored, bool(source)
    )


def _build_untrained_predictor(
    task: Task, config: dict[str, Any], data_settings: dict[str, Any]
) -> Predictor:
    predictor_class = task.import_component("predictor")
    settings = {key: value for key, value in config["model"].items() if key != "name"}
    supports_custom_network = CUSTOM_NETWORK_KEY in inspect.signature(predictor_class).parameters
    supplied = data_settings | ({CUSTOM_NETWORK_KEY: None} if supports_custom_network else {})
    if TARGET_KEY in settings:
        require(
            supports_custom_network,
            f"task={config['task']['name']} does not support model=custom or model.{TARGET_KEY}: "
            "its network cannot be replaced. Use one of its own models.",
        )
        require(
            settings[TARGET_KEY] not in _UNSET_TARGETS,
            f"model=custom requires model.{TARGET_KEY}=MODULE.CLASS, a torch.nn.Module subclass.",
        )
        supplied[CUSTOM_NETWORK_KEY], settings = settings, {}
    return build_from_config(predictor_class, "model", settings, supplied=supplied)
