"""Gymnasium's spaces for a batch, and the check of actions against them."""

from typing import Any, cast

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from gymnasium.vector.utils import batch_space

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Floats
from worldbatch.util.errors import InputError

MOST_CHOICES = 2**24  # actions travel as float32, which holds whole numbers up to here


def batched(single: Space[Any], rows: int) -> Space[Any]:
    """Return Gymnasium's batched space, without the 10 to 18 bytes an entry of repeated bounds."""
    if isinstance(single, Discrete):
        return batch_space(single, rows)
    space = cast(Box, batch_space(single, 1))
    space._shape = (rows, *space.shape[1:])
    for name in "low", "high", "bounded_below", "bounded_above":
        setattr(space, name, np.broadcast_to(getattr(space, name), space.shape))
    return space


def action_bounds(space: Space[Any]) -> Floats:
    """Return the least and the greatest value of each number in an action, `[2, numbers]`."""
    if isinstance(space, Box):
        return np.array([space.low.ravel(), space.high.ravel()], np.float32)
    if not isinstance(space, Discrete | MultiDiscrete):
        raise InputError(f"an action space is a Box, Discrete or MultiDiscrete, not {space}")
    counts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
    if counts.max() > MOST_CHOICES:
        raise InputError(f"{space} has more than {MOST_CHOICES} choices")
    return np.array([np.ravel(space.start), np.ravel(space.start) + counts - 1], np.float32)


class ActionReader:
    """Checks a batch of actions and writes it into the state's buffer."""

    def __init__(self, single: Space[Any], buffer: Floats) -> None:
        self._bounds = action_bounds(single)
        self._buffer = buffer
        self._draft = buffer.copy()
        self._shaped = self._draft.reshape(len(buffer), *(single.shape or ()))
        self._continuous = isinstance(single, Box)

    def check(self, kind: str, dtype: object, shape: tuple[int, ...]) -> None:
        """Raise unless an array fits, whose type is of this NumPy `kind`."""
        if kind not in ("fiu" if self._continuous else "iu"):
            wanted = "real numbers" if self._continuous else "integers"
            raise InputError(f"actions have the type {dtype}, but must be {wanted}")
        if shape != self._shaped.shape:
            raise InputError(f"actions have the shape {shape}, not {self._shaped.shape}")

    def read(self, given: Any) -> None:
        try:
            actions = np.asarray(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"actions are not an array on the CPU: {error}") from None
        self.check(actions.dtype.kind, actions.dtype, actions.shape)
        self._shaped[...] = actions
        if _any_outside(self._draft, self._bounds):
            low, high = self._bounds
            row, column = np.argwhere(~((self._draft >= low) & (self._draft <= high)))[0]
            raise InputError(
                f"actions[{row}] is {actions[row]}, which is outside the range "
                f"{low[column]:g} to {high[column]:g}"
            )
        self._buffer[...] = self._draft


@host_kernel
def _any_outside(actions: Floats, bounds: Floats) -> bool:
    inside = True
    for column in range(actions.shape[1]):
        low = bounds[0, column]
        high = bounds[1, column]
        for row in range(len(actions)):
            inside &= (actions[row, column] >= low) & (actions[row, column] <= high)
    return not inside
