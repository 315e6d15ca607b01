"""Errors that the user can correct. The commands print them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class SpeechlabError(Exception):
    """Invalid input. The message names the cause and, where there is one, the remedy."""


def build_choice_error(description: str, value: object, choices: Iterable[str]) -> SpeechlabError:
    """Return an error for a `value` that is not in `choices`, suggesting the closest match.

    `description` names the parameter or what its value denotes, such as `task`.
    """
    options = sorted(choices)
    closest = get_close_matches(str(value), options, n=1)
    hint = f" Did you mean '{closest[0]}'?" if closest else ""
    return SpeechlabError(
        f"Unknown {description} '{value}'.{hint} Choose from: {', '.join(options)}."
    )


def require(condition: object, message: str) -> None:
    """Raise SpeechlabError with `message` unless `condition` is true."""
    if not condition:
        raise SpeechlabError(message)


def format_validation_error(error: "ValidationError", prefix: str = "") -> str:
    """Return pydantic's first error as one line, naming the key and its value.

    `prefix` replaces the first part of the error's location, if it is given.
    """
    details = error.errors()[0]
    location = (prefix, *details["loc"][1:]) if prefix else details["loc"]
    return f"{'.'.join(map(str, location))} is '{details['input']}'. {details['msg']}."
