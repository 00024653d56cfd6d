"""Reads the arguments of `reset`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.episodes import Model
from worldbatch.core.errors import InputError, unknown
from worldbatch.core.random import stream_starts
from worldbatch.core.table import Bools


def chosen_worlds(model: Model, options: Mapping[str, Any] | None) -> Bools:
    """Return which worlds are to restart."""
    if not isinstance(options, Mapping | None):
        raise InputError(f"the options of reset are a dict, not {options!r}")
    for name in set(options or ()) - {"reset_mask"}:
        raise unknown("option of reset", name, ["reset_mask"])
    if not options:
        return np.ones(len(model.first_row) - 1, bool)
    mask = options["reset_mask"]
    if not isinstance(mask, np.ndarray) or mask.dtype != bool or mask.shape != model.world.shape:
        raise InputError(f"reset_mask must be a NumPy array of {len(model.world)} booleans")
    worlds: Bools = mask[model.first_row[:-1]]
    for row in np.flatnonzero(mask != worlds[model.world])[:1]:
        world = model.world[row]
        first = model.first_row[world]
        last = model.first_row[world + 1] - 1
        raise InputError(f"reset_mask splits world {world}, which owns rows {first} to {last}")
    return worlds


def streams(model: Model, seed: Any) -> tuple[NDArray[np.uint64], Bools]:
    """Return each world's stream for a seed or a list of one a row, and whether it has a seed.

    A world takes the first seed among its rows that is not None.
    """
    worlds = len(model.first_row) - 1
    if not isinstance(seed, list | tuple | np.ndarray):
        return stream_starts(checked_seed(seed), worlds), np.ones(worlds, bool)
    if getattr(seed, "ndim", 1) != 1 or len(seed) != len(model.world):
        raise InputError(f"a list of seeds needs one for each of the {len(model.world)} rows")
    starts = np.zeros(worlds, np.uint64)
    is_given = np.zeros(worlds, bool)
    for world, each in zip(model.world, seed, strict=True):
        if each is not None and not is_given[world]:
            starts[world] = stream_starts(checked_seed(each), 1)[0]
            is_given[world] = True
    return starts, is_given


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed={seed!r}: expected a whole number, 0 or more")
    return int(seed)
