"""The types and bounds of the arrays that scenes and their maps are made of."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.util.checks import check_magnitude

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Far beyond any real scene, so that only a marker value or a wrong unit is refused.
MAX_COORDINATE = 1e8  # metres; frames that span the Earth reach 2e7
MAX_HEADING = 1e6  # radians, before wrapping
MAX_SPEED = 1e3  # metres a second
MAX_SIZE = 1e3  # metres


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
