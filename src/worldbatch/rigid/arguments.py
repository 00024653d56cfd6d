"""Checks what a `Simulation` is given."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from worldbatch.core.errors import InputError
from worldbatch.rigid.engine import Array

_GROUPS = 6
_SHORTEST = 1e-12
_LARGEST = 1e30
_MOST_STEPS = 2**31 - 1


def numbers(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Return `value` with this shape. Only leading axes, such as the worlds', may be left out."""
    given = as_numbers(name, value)
    fits = given.ndim <= len(shape) and given.shape[-1:] in ((), shape[-1:])
    if not fits or any(
        a not in (1, b) for a, b in zip(given.shape[::-1], shape[::-1], strict=False)
    ):
        raise InputError(f"{name} has the shape {shape}, which {given.shape} does not fit")
    return np.broadcast_to(given, shape)


def as_numbers(name: str, value: ArrayLike) -> Array:
    try:
        given = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if given.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {given.dtype}")
    return given


def check_within(name: str, array: Array, largest: float = _LARGEST) -> None:
    if not np.abs(array).max(initial=0) <= np.float32(largest):
        place = np.argwhere(~(np.abs(array) <= np.float32(largest)))[0].tolist()
        raise InputError(f"{name}{place} is {array[*place]}; expected a number within {largest:g}")


def check_controls(field: Callable[[str], Array]) -> None:
    for name in "ctrl", "qfrc_applied", "xfrc_applied":
        check_within(name, field(name))


def count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value <= _MOST_STEPS:
        raise InputError(f"{name}={value!r:.80}: expected a whole number from 0 to {_MOST_STEPS}")
    return int(value)


def chosen_worlds(worlds: ArrayLike | None, total: int) -> Array:
    """Return ascending indices, from indices or a mask."""
    if worlds is None:
        return np.arange(total)
    given = np.atleast_1d(as_numbers("worlds", worlds))
    if given.dtype == bool:
        return np.flatnonzero(numbers("the mask of worlds", given, (total,)))
    if given.size and (given.dtype.kind == "f" or given.min() < 0 or given.max() >= total):
        raise InputError(f"worlds={worlds!r:.80}: expected a mask, or indices below {total}")
    return np.unique(given).astype(np.int64)


def rays(origins: ArrayLike, directions: ArrayLike, worlds: int) -> Array:
    """Return origins and directions side by side, `[worlds, rays, 6]`."""
    parts = {"origins": origins, "directions": directions}
    given = {name: np.atleast_2d(as_numbers(name, part)) for name, part in parts.items()}
    shape = worlds, max(part.shape[-2] for part in given.values()), 3
    for name, part in given.items():
        check_within(name, part)
    if not (np.abs(given["directions"]) > _SHORTEST).any(axis=-1).all():
        raise InputError("a ray's direction is zero, or next to it")
    return np.concatenate([numbers(name, part, shape) for name, part in given.items()], axis=2)


def groups(wanted: Iterable[int] | None) -> Array:
    """Return a flag for each geom group."""
    every = np.arange(_GROUPS)
    chosen = as_numbers("groups", [*wanted]) if isinstance(wanted, Iterable) else wanted
    if chosen is not None and (np.ndim(chosen) != 1 or not np.isin(chosen, every).all()):
        raise InputError(
            f"groups={wanted!r:.80}: expected a list of numbers from 0 to {_GROUPS - 1}"
        )
    return np.isin(every, every if chosen is None else chosen)
