"""Construction and probing of the user's network, which `model._target_` names."""

import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from speechlab.core.targets import TARGET_KEY, find_targets, import_target
from speechlab.errors import SpeechlabError, build_choice_error, require

CUSTOM_NETWORK_KEY = "custom_network"  # the parameter of a predictor that supports `model=custom`


def select_settings(arguments: dict[str, Any], common_names: Collection[str]) -> dict[str, Any]:
    """Return the constructor `arguments` that a predictor stores: those that its network uses.

    `common_names` are the arguments that apply to both the built-in network and a custom one.
    """
    if arguments[CUSTOM_NETWORK_KEY]:
        return {name: arguments[name] for name in (*common_names, CUSTOM_NETWORK_KEY)}
    return {name: value for name, value in arguments.items() if name != CUSTOM_NETWORK_KEY}


def find_required_modules(settings: dict[str, Any]) -> list[str]:
    """Return the modules that `trust` must name to load a predictor with `settings`, sorted."""
    return sorted({target.rpartition(".")[0] for target in find_targets(settings)})


def build_network(config: dict[str, Any], key: str = "model") -> nn.Module:
    """Return the module that `config["_target_"]` names, with the other items as its arguments.

    An argument with a `_target_` of its own becomes a module too. `key` is the config key of
    `config`. The caller must have checked the trust of a stored `config`.
    """
    target_key, target = f"{key}.{TARGET_KEY}", str(config[TARGET_KEY])
    network_class = import_target(target_key, target, nn.Module)
    arguments = {name: value for name, value in config.items() if name != TARGET_KEY}
    _validate_argument_names(network_class, arguments, key, f"{target_key}={target}")
    arguments = _build_nested_networks(arguments, key)
    try:
        return network_class(**arguments)
    except Exception as error:  # the user's code can raise any exception
        raise SpeechlabError(
            f"{target_key}={target} cannot be constructed: {_format_exception(error)}"
        ) from error


def probe_network(network: nn.Module, contract: str, *inputs: Tensor) -> Any:
    """Return the output of `network` in evaluation mode, which changes no running statistics.

    Raises:
        SpeechlabError: if `network` raises an exception. The message starts with `contract`.
    """
    try:
        with _evaluation_mode(network), torch.no_grad():
            return network(*inputs)
    except Exception as error:
        raise SpeechlabError(
            f"{contract}, but for {describe_tensors(inputs)} it raises {_format_exception(error)}"
        ) from error


def create_probe_input(*shape: int) -> Tensor:
    """Return fixed Gaussian noise, without consuming the global random number generator."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def describe_tensors(value: Any) -> str:
    """Return the shapes of a tensor or a sequence of them, or else the type of `value`."""
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, tuple | list) and value:
        return " and ".join(map(describe_tensors, value))
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _validate_argument_names(
    network_class: type[nn.Module], arguments: dict[str, Any], key: str, description: str
) -> None:
    parameters = list(inspect.signature(network_class.__init__).parameters.values())[1:]
    named = {
        parameter.name: parameter
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    accepts_any_name = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    for name in arguments:
        if name not in named and not accepts_any_name:
            require(named, f"{description} takes no arguments, got {key}.{name}.")
            choices = [f"{key}.{choice}" for choice in named]
            raise build_choice_error(f"argument of {description}:", f"{key}.{name}", choices)
    missing_keys = [
        f"{key}.{name}"
        for name, parameter in named.items()
        if parameter.default is parameter.empty and name not in arguments
    ]
    require(not missing_keys, f"{description} requires {', '.join(missing_keys)}.")


def _build_nested_networks(value: Any, key: str) -> Any:
    """Return a copy of `value` in which each dictionary with a `_target_` is a module."""
    if isinstance(value, list):
        return [_build_nested_networks(item, f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if value.get(TARGET_KEY) is not None:
        return build_network(value, key)
    return {name: _build_nested_networks(item, f"{key}.{name}") for name, item in value.items()}


@contextmanager
def _evaluation_mode(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training


def _format_exception(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}." if first_line else f"{type(error).__name__}."
