"""Writes poses and goals that a user gives, in the dataset's frame, into the state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.core.episodes import LIVE
from worldbatch.drive.scene.fields import MAX_COORDINATE, MAX_HEADING, MAX_SPEED, Floats, Integers
from worldbatch.drive.tables import Model, State
from worldbatch.util import checks
from worldbatch.util.errors import InputError

Changes = dict[str, NDArray[Any]]  # by array of the state, a value for each of the rows

NEEDED = "scene", "status"
_LIMITS = {"heading": MAX_HEADING, "speed": MAX_SPEED}


def checked_rows(state: State, given: ArrayLike) -> Integers:
    """Return the rows that an index, a list of them or a mask picks. Each must be driving."""
    count = len(state.status)
    if isinstance(given, np.ndarray) and given.dtype == bool:
        given = np.flatnonzero(checks.flags("rows", given, (count,)))
    is_one = isinstance(given, int | np.integer)
    rows = checks.integers("rows", given, (1,) if is_one else (None,))
    if len(unknown := rows[(rows < 0) | (rows >= count)]):
        raise InputError(f"rows holds {unknown[0]}, but the env has rows 0 to {count - 1}")
    if len(inactive := rows[state.status[rows] != LIVE]):
        raise InputError(f"row {inactive[0]} has no car at present; see info['active']")
    return rows


def pose_changes(
    model: Model, state: State, rows: Integers, given: Mapping[str, ArrayLike | None]
) -> Changes:
    values = _checked(rows, given)
    scenes = state.scene[model.world[rows]]
    _, _, z, turn = model.frame[scenes].T
    position = _in_scene(model, scenes, values["x"], values["y"])
    changes = {"x": position.real, "y": position.imag, "initial_overlap": np.zeros(len(rows), bool)}
    if "heading" in values:
        direction = np.exp(1j * (values["heading"] - turn))
        changes |= {"heading": np.angle(direction), "cos": direction.real, "sin": direction.imag}
    if "ground" in values:
        changes["ground_z"] = values["ground"] - z
    if "speed" in values:
        changes["speed"] = values["speed"]
    return changes


def goal_changes(
    model: Model, state: State, rows: Integers, given: Mapping[str, ArrayLike | None]
) -> Changes:
    values = _checked(rows, given)
    goal = _in_scene(model, state.scene[model.world[rows]], values["x"], values["y"])
    return {"goal_x": goal.real, "goal_y": goal.imag, "arrived": np.zeros(len(rows), bool)}


def _checked(rows: Integers, given: Mapping[str, ArrayLike | None]) -> Changes:
    values = {}
    for name, value in given.items():
        if value is not None or name in ("x", "y"):
            values[name] = checks.numbers(name, value, rows.shape)  # type: ignore[arg-type]
            checks.check_magnitude(name, values[name], _LIMITS.get(name, MAX_COORDINATE))
    return values


def _in_scene(model: Model, scenes: NDArray[Any], x: Floats, y: Floats) -> NDArray[np.complex128]:
    origin_x, origin_y, _, turn = model.frame[scenes].T
    return np.asarray((x - origin_x + 1j * (y - origin_y)) * np.exp(-1j * turn))
