"""Turns a peer's settings into ours, and refuses in the peer's own words."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

from worldbatch.drive.options import DriveOptions
from worldbatch.util.checks import check_weight
from worldbatch.util.errors import InputError, OptionError

_Ours = TypeVar("_Ours")


def not_offered(what: str, remedy: str) -> InputError:
    return InputError(f"{what} is not offered; {remedy}")


def pick(name: str, value: object, choices: Mapping[Any, _Ours]) -> _Ours:
    """Return what stands for the value of a peer's setting."""
    for theirs, ours in choices.items():
        if theirs == value:
            return ours
    raise InputError(f"{name}={value!r}: choose from {', '.join(map(repr, choices))}")


def weight(name: str, value: Any) -> float:
    """Return a reward's weight. The peers take whatever `float` does, such as a tensor."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        value = float(value)
    return check_weight(name, value)


def checked(options: Mapping[str, Any], their_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the options, or raise an error that calls the bad one by the peer's name for it."""
    try:
        DriveOptions.parse(options)
    except OptionError as error:
        name = their_names.get(error.option, error.option)
        raise OptionError(name, error.value, error.cause) from None
    return dict(options)
