"""The types of a scene's arrays, and limits that keep a small file from asking for much memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.util.checks import check_magnitude
from worldbatch.util.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Far beyond any real scene, so that only a marker value or a wrong unit is refused.
MAX_COORDINATE = 1e8  # metres; frames that span the Earth reach 2e7
MAX_HEADING = 1e6  # radians, before wrapping
MAX_SPEED = 1e3  # metres a second
MAX_SIZE = 1e3  # metres

# Each is some hundred times what a Waymo scene needs.
MAX_OBJECTS = 50_000
MAX_STATES = 2_000_000  # objects times steps, and lights times steps
MAX_ROADS = 100_000
MAX_POINTS = 2_000_000  # of all roads together

# These hold for a scene from arrays too, once it is prepared for stepping.
MAX_INDEXED = 2**16 - 1  # objects, and segments of lanes and edges; tables have 16-bit indices
MAX_PAIRS = 5_000_000  # of lanes, lights and signs that are near one another
MAX_TABLE = 50_000_000  # entries of the road grid's lists, and of the stop lines' colours


class ReadOnly:
    """Keeps the arrays of a frozen dataclass read-only, through pickling and copying too."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
        self.__dict__.update(state)


def valid_entries(field: str, values: Floats, valid: Flags, limit: float) -> Floats:
    """Zero the invalid entries in place, whatever they hold, and check the rest."""
    for component in np.moveaxis(values, -1, 0) if values.ndim > valid.ndim else (values,):
        np.copyto(component, 0.0, where=~valid)  # a mask over leading axes alone is slow
    check_magnitude(field, values, limit)
    return values


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,} is more than the limit of {limit:,}")


def check_logs(objects: int, steps: int) -> None:
    check_limit("objects", objects, MAX_OBJECTS)
    check_limit("objects times steps", objects * steps, MAX_STATES)
