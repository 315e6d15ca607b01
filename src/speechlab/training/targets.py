"""Instantiation of the optimiser, the scheduler and the callbacks that a `_target_` selects."""

import inspect
from dataclasses import dataclass
from typing import Any, Self

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from speechlab.core.targets import TARGET_KEY, find_targets, import_target
from speechlab.errors import SpeechlabError, build_choice_error, require

_SUPPLIED_PARAMETERS = ("params", "optimizer")


@dataclass(frozen=True)
class Target[T]:
    """An imported class with the keyword arguments from its config group.

    Attributes:
        group: the config key of the group, such as "optimizer".
    """

    group: str
    target_class: type[T]
    arguments: dict[str, Any]

    @classmethod
    def from_config(cls, group: str, settings: Any, base_class: type[T]) -> Self:
        """Import `settings["_target_"]`, and check the other keys against its signature."""
        require(
            isinstance(settings, dict) and settings.get(TARGET_KEY),
            f"{group} requires {group}.{TARGET_KEY}, the import path of a {base_class.__name__} "
            f"subclass, got {settings}.",
        )
        arguments = {key: value for key, value in settings.items() if key != TARGET_KEY}
        require(
            not any(find_targets(list(arguments.values()))),
            f"The arguments of {group} must be plain values, but one has a {TARGET_KEY}.",
        )
        target_class = import_target(f"{group}.{TARGET_KEY}", settings[TARGET_KEY], base_class)
        target = cls(group, target_class, arguments)
        parameters = inspect.signature(target_class).parameters.values()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            for key in arguments.keys() - target.parameter_names:
                raise build_choice_error(f"{group} key", key, target.parameter_names)
        return target

    @property
    def parameter_names(self) -> set[str]:
        """The constructor's parameters that the configuration may set."""
        return inspect.signature(self.target_class).parameters.keys() - _SUPPLIED_PARAMETERS

    def build_instance(self, *args: Any, **defaults: Any) -> T:
        """Return an instance. Each of `defaults` is passed if the class has that parameter."""
        kwargs = {key: value for key, value in defaults.items() if key in self.parameter_names}
        try:
            return self.target_class(*args, **kwargs | self.arguments)
        except (TypeError, ValueError, MisconfigurationException) as error:
            raise SpeechlabError(f"Invalid {self.group}.* settings: {error}") from error
