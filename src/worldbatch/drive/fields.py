"""Checks the arrays that scenes and their maps are made of."""

import reprlib
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.core.errors import InputError, unknown

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Far beyond any real scene, so that only a marker value or a wrong unit is refused.
MAX_COORDINATE = 1e8  # metres; frames that span the Earth reach 2e7
MAX_HEADING = 1e6  # radians, before wrapping
MAX_SPEED = 1e3  # metres a second
MAX_SIZE = 1e3  # metres

_Kind = TypeVar("_Kind", bound=IntEnum)


class ReadOnly:
    """Keeps the arrays of a frozen dataclass read-only, through pickling and copying too."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
        self.__dict__.update(state)


def member(kinds: type[_Kind], field: str, value: Any) -> _Kind:
    """Return the member of an enumeration that has this name or value."""
    if isinstance(value, kinds):
        return value
    try:
        return kinds[value.upper()] if isinstance(value, str) else kinds(value)
    except (KeyError, ValueError):
        raise unknown(field, value, (kind.name.lower() for kind in kinds)) from None


def check_whole(option: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{option} must be a whole number of at least {least}, not {value!r}")


def numbers(field: str, value: ArrayLike, shape: tuple[int | None, ...]) -> Floats:
    return shaped(field, _array(field, value, "fiu", "numbers"), shape).astype(
        np.float64, order="C"
    )


def integers(field: str, value: ArrayLike, shape: tuple[int | None, ...]) -> Integers:
    return shaped(field, _array(field, value, "iu", "whole numbers"), shape).astype(np.int64)


def flags(field: str, value: ArrayLike, shape: tuple[int, ...]) -> Flags:
    given = _array(field, value, "bfiu", "true or false")
    if given.dtype != bool and not np.isin(given, (0, 1)).all():
        raise InputError(f"{field} must hold true or false")
    return shaped(field, given, shape).astype(bool)


def _array(field: str, value: ArrayLike, dtype_kinds: str, described: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{field} holds lists of unequal length") from None
    if array.size and array.dtype.kind not in dtype_kinds:
        raise InputError(f"{field} must hold {described}, not {reprlib.repr(value)}")
    return array


def shaped(field: str, array: NDArray[Any], shape: tuple[int | None, ...]) -> NDArray[Any]:
    """Check a shape, in which None is any size. A lone value or `[]` is given the shape."""
    if array.ndim == len(shape) and all(map(_fits, array.shape, shape)):
        return array
    least = tuple(size or 0 for size in shape)
    if array.ndim == 0 and None not in shape:
        return np.broadcast_to(array, least)
    if array.shape == (0,) and least[0] == 0:
        return array.reshape(least)
    expected = ", ".join("any" if size is None else str(size) for size in shape)
    raise InputError(f"{field} has shape {list(array.shape)}; expected [{expected}]")


def _fits(size: int, expected: int | None) -> bool:
    return expected is None or size == expected


def valid_entries(field: str, values: Floats, valid: Flags, limit: float) -> Floats:
    """Zero the invalid entries in place, whatever they hold, and check the rest."""
    for component in np.moveaxis(values, -1, 0) if values.ndim > valid.ndim else (values,):
        np.copyto(component, 0.0, where=~valid)  # a mask over leading axes alone is slow
    check_magnitude(field, values, limit)
    return values


def is_within(values: Floats, limit: float) -> bool:
    """Tell whether no value is NaN or beyond the limit."""
    return not values.size or bool(-limit <= values.min() and values.max() <= limit)


def check_magnitude(field: str, values: Floats, limit: float) -> None:
    if not is_within(values, limit):
        index = np.argwhere(~(np.abs(values) <= limit))[0].tolist()
        raise InputError(
            f"{field}{index} is {values[tuple(index)]:g}; it must be finite and within {limit:g}"
        )
