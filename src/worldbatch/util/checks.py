"""Checks of arguments. Each raises an `InputError` that names the argument and the cause."""

import reprlib
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.util.errors import InputError, unknown

MAX_MAGNITUDE = 1e30  # float32 holds sums of such numbers

_Kind = TypeVar("_Kind", bound=IntEnum)


def member(kinds: type[_Kind], name: str, value: Any) -> _Kind:
    """Return the member of an enumeration that has this name or value."""
    if isinstance(value, kinds):
        return value
    try:
        return kinds[value.upper()] if isinstance(value, str) else kinds(value)
    except (KeyError, ValueError):
        raise unknown(name, value, (kind.name.lower() for kind in kinds)) from None


def check_whole(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    span = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r:.80}")


def check_seed(seed: object) -> int:
    return check_whole("seed", seed, least=0)


def check_weight(name: str, value: Any) -> float:
    """Return a reward's weight. A NaN would spread through a learner unseen."""
    if not isinstance(value, int | float | np.integer | np.floating) or not (
        -MAX_MAGNITUDE < (value.item() if isinstance(value, np.generic) else value) < MAX_MAGNITUDE
    ):
        raise InputError(f"{name} must be a finite number, not {value!r:.80}")
    return float(value)


def real_array(name: str, value: ArrayLike) -> NDArray[Any]:
    """Return an array of real numbers or booleans, in the type that it has."""
    return _array(name, value, "bfiu", "real numbers")


def broadcast(name: str, value: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return `value` with this shape. Only leading axes, such as the worlds', may be left out."""
    given = real_array(name, value)
    fits = given.ndim <= len(shape) and given.shape[-1:] in ((), shape[-1:])
    if not fits or any(
        a not in (1, b) for a, b in zip(given.shape[::-1], shape[::-1], strict=False)
    ):
        raise InputError(f"{name} has the shape {shape}, which {given.shape} does not fit")
    return np.broadcast_to(given, shape)


def numbers(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> NDArray[np.float64]:
    return shaped(name, _array(name, value, "fiu", "numbers"), shape).astype(np.float64, order="C")


def integers(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> NDArray[np.int64]:
    return shaped(name, _array(name, value, "iu", "whole numbers"), shape).astype(np.int64)


def flags(name: str, value: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    given = _array(name, value, "bfiu", "true or false")
    if given.dtype != bool and not np.isin(given, (0, 1)).all():
        raise InputError(f"{name} must hold true or false")
    return shaped(name, given, shape).astype(bool)


def _array(name: str, value: ArrayLike, dtype_kinds: str, described: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} holds lists of unequal length") from None
    except (TypeError, RuntimeError) as error:  # such as a tensor on a GPU
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if array.size and array.dtype.kind not in dtype_kinds:
        raise InputError(f"{name} must hold {described}, not {reprlib.repr(value)}")
    return array


def shaped(name: str, array: NDArray[Any], shape: tuple[int | None, ...]) -> NDArray[Any]:
    """Check a shape, in which None is any size. A lone value or `[]` is given the shape."""
    if array.ndim == len(shape) and all(map(_fits, array.shape, shape)):
        return array
    least = tuple(size or 0 for size in shape)
    if array.ndim == 0 and None not in shape:
        return np.broadcast_to(array, least)
    if array.shape == (0,) and least[0] == 0:
        return array.reshape(least)
    expected = ", ".join("any" if size is None else str(size) for size in shape)
    raise InputError(f"{name} has shape {list(array.shape)}; expected [{expected}]")


def _fits(size: int, expected: int | None) -> bool:
    return expected is None or size == expected


def is_within(values: NDArray[Any], limit: float) -> bool:
    """Tell whether no value is NaN or beyond the limit."""
    return not values.size or -limit <= float(values.min()) <= float(values.max()) <= limit


def check_magnitude(name: str, values: NDArray[Any], limit: float = MAX_MAGNITUDE) -> None:
    if not is_within(values, limit):
        index = np.argwhere(~(np.abs(values.astype(float)) <= limit))[0].tolist()
        raise InputError(
            f"{name}{index} is {values[tuple(index)]:g}; it must be finite and within {limit:g}"
        )
