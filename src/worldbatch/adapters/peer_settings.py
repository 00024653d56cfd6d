"""Turns a peer's settings into ours, and refuses in the peer's own words."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from worldbatch.core.errors import InputError
from worldbatch.drive.options import DriveOptions

_Ours = TypeVar("_Ours")
_HEAVIEST = 1e30  # float32 holds sums of these


def not_offered(what: str, remedy: str) -> InputError:
    return InputError(f"{what} is not offered; {remedy}")


def pick(name: str, value: object, choices: Mapping[Any, _Ours]) -> _Ours:
    """Return what stands for the value of a peer's setting."""
    for theirs, ours in choices.items():
        if theirs == value:
            return ours
    raise InputError(f"{name}={value!r}: choose from {', '.join(map(repr, choices))}")


def weight(name: str, value: Any) -> float:
    """Return a reward's weight. A NaN would spread through a learner unseen."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < _HEAVIEST:
        raise InputError(f"{name}={value!r:.80}: expected a finite number")
    return number


def checked(options: Mapping[str, Any], their_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the options, or raise an error that calls the bad one by the peer's name for it."""
    try:
        DriveOptions.parse(options)
    except InputError as error:
        name, sign, rest = str(error).partition("=")
        raise InputError(their_names.get(name, name) + sign + rest) from None
    return dict(options)
