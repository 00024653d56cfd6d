"""Checks what a `Simulation` is given."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from worldbatch.rigid.engine import Array
from worldbatch.util.checks import broadcast, check_magnitude, real_array
from worldbatch.util.errors import InputError

_GROUPS = 6
_SHORTEST = 1e-12


def check_controls(field: Callable[[str], Array]) -> None:
    for name in "ctrl", "qfrc_applied", "xfrc_applied":
        check_magnitude(name, field(name))


def chosen_worlds(worlds: ArrayLike | None, total: int) -> Array:
    """Return ascending indices, from indices or a mask."""
    if worlds is None:
        return np.arange(total)
    given = np.atleast_1d(real_array("worlds", worlds))
    if given.dtype == bool:
        return np.flatnonzero(broadcast("the mask of worlds", given, (total,)))
    if given.size and (given.dtype.kind == "f" or given.min() < 0 or given.max() >= total):
        raise InputError(f"worlds={worlds!r:.80}: expected a mask, or indices below {total}")
    return np.unique(given).astype(np.int64)


def rays(origins: ArrayLike, directions: ArrayLike, worlds: int) -> Array:
    """Return origins and directions side by side, `[worlds, rays, 6]`."""
    parts = {"origins": origins, "directions": directions}
    given = {name: np.atleast_2d(real_array(name, part)) for name, part in parts.items()}
    shape = worlds, max(part.shape[-2] for part in given.values()), 3
    for name, part in given.items():
        check_magnitude(name, part)
    if not (np.abs(given["directions"]) > _SHORTEST).any(axis=-1).all():
        raise InputError("a ray's direction is zero, or next to it")
    return np.concatenate([broadcast(name, part, shape) for name, part in given.items()], axis=2)


def groups(wanted: Iterable[int] | None) -> Array:
    """Return a flag for each geom group."""
    every = np.arange(_GROUPS)
    chosen = real_array("groups", [*wanted]) if isinstance(wanted, Iterable) else wanted
    if chosen is not None and (np.ndim(chosen) != 1 or not np.isin(chosen, every).all()):
        raise InputError(
            f"groups={wanted!r:.80}: expected a list of numbers from 0 to {_GROUPS - 1}"
        )
    return np.isin(every, every if chosen is None else chosen)
