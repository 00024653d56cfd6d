"""Turns a peer's settings into ours, and refuses in the peer's own words."""

from collections.abc import Mapping
from typing import Any, TypeVar

from worldbatch.core.errors import InputError
from worldbatch.drive.options import DriveOptions

_Ours = TypeVar("_Ours")


def not_offered(what: str, remedy: str) -> InputError:
    return InputError(f"{what} is not offered; {remedy}")


def pick(name: str, value: object, choices: Mapping[Any, _Ours]) -> _Ours:
    """Return what stands for the value of a peer's setting."""
    for theirs, ours in choices.items():
        if theirs == value:
            return ours
    raise InputError(f"{name}={value!r}: choose from {', '.join(map(repr, choices))}")


def checked(options: Mapping[str, Any], their_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the options, or raise an error that calls the bad one by the peer's name for it."""
    try:
        DriveOptions.parse(options)
    except InputError as error:
        name, sign, rest = str(error).partition("=")
        raise InputError(their_names.get(name, name) + sign + rest) from None
    return dict(options)
