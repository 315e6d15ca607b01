"""Validation of a config group against the signature of the constructor that receives it."""

import inspect
from collections.abc import Callable, Collection
from types import GenericAlias
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from speechlab.errors import SpeechlabError, build_choice_error, format_validation_error, require

UnitInterval = Annotated[float, Field(ge=0, le=1)]

_PYDANTIC_CONFIG = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def validate_keys(
    factory: Callable[..., Any],
    group: str,
    settings: dict[str, Any],
    internal_names: Collection[str] = (),
) -> None:
    """Raise `SpeechlabError` if a key of `settings` is not a parameter that a user may set.

    `internal_names` are the parameters of `factory` whose arguments the code supplies.
    """
    parameters = inspect.signature(factory).parameters.values()
    accepts_any_key = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    names = {parameter.name for parameter in parameters if parameter.kind not in _VARIADIC_KINDS}
    for key in settings:
        require(
            key not in internal_names,
            f"{group}.{key} cannot be set, because the run determines its value. Remove the key.",
        )
        if key not in names and not accepts_any_key:
            raise build_choice_error(f"{group} key", key, names.difference(internal_names))


def validate_value(key: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to `annotation`, or raise a `SpeechlabError` that names `key`."""
    list_type: Any = GenericAlias(list, annotation)  # pydantic takes no config for a bare dataclass
    try:
        return TypeAdapter[Any](list_type, config=_PYDANTIC_CONFIG).validate_python([value])[0]
    except ValidationError as error:
        raise SpeechlabError(format_validation_error(error, key)) from error


def build_from_config(
    factory: Callable[..., Any],
    group: str,
    settings: dict[str, Any],
    *args: Any,
    supplied: dict[str, Any] | None = None,
) -> Any:
    """Return `factory(*args, **settings, **supplied)`, validating keywords against annotations.

    Args:
        factory: a class or a function.
        group: the config group of `settings`, such as "model", for error messages.
        settings: the user's keys.
        *args: the leading arguments, which the code supplies.
        supplied: the keyword arguments that the code supplies. Like the parameters of `args`,
            they are an error in `settings`, and no error message offers them.
    """
    supplied = supplied or {}
    parameters = [
        parameter
        for parameter in inspect.signature(factory, eval_str=True).parameters.values()
        if parameter.kind not in _VARIADIC_KINDS
    ]
    positional_names = [parameter.name for parameter in parameters[: len(args)]]
    validate_keys(factory, group, settings, [*positional_names, *supplied])
    kwargs = settings | supplied
    missing_keys = [
        f"{group}.{parameter.name}"
        for parameter in parameters[len(args) :]
        if parameter.default is parameter.empty and parameter.name not in kwargs
    ]
    require(not missing_keys, f"The configuration lacks {', '.join(missing_keys)}.")
    for parameter in parameters:
        if (name := parameter.name) in kwargs and parameter.annotation is not parameter.empty:
            kwargs[name] = validate_value(f"{group}.{name}", kwargs[name], parameter.annotation)
    return factory(*args, **kwargs)
