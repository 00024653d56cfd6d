"""Readouts of every object, and every stop line, in every world."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class _Columns:
    world: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.world)

    def __getitem__(self, selection: Any) -> Self:
        """Select entries by a mask, a slice or indices."""
        return type(self)(*(getattr(self, field.name)[selection] for field in fields(self)))


@dataclass(frozen=True)
class Agents(_Columns):
    """Arrays with one entry an object, in metres, seconds and radians in the dataset's frame.

    Attributes:
        scene: Place of the world's scene in `env.scenes`.
        index: Place of the object in its scene's file, or -1 for a car that was added.
        row: The row that controls the object, or -1.
        driver: "policy" for those with a row, and else "log" or "idm".
        present: Whether the object is in the world now. An absent one's pose means nothing.
        z: Of the box's centre. A car that is off its log stands on the nearest road.
        speed: Along the heading, so negative in reverse.
        length, width: As used for collisions.
        collided, off_road: Whether the box touches another box, or a road edge, now. For a car
            with a row, `collided` is the last step's, as in `info`.
    """

    scene: NDArray[np.int64]
    index: NDArray[np.int64]
    id: NDArray[np.int64]
    type: NDArray[np.int64]
    row: NDArray[np.int64]
    driver: NDArray[np.str_]
    present: NDArray[np.bool_]
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    z: NDArray[np.float64]
    heading: NDArray[np.float64]
    speed: NDArray[np.float64]
    length: NDArray[np.float64]
    width: NDArray[np.float64]
    goal_x: NDArray[np.float64]
    goal_y: NDArray[np.float64]
    collided: NDArray[np.bool_]
    off_road: NDArray[np.bool_]
    reached_goal: NDArray[np.bool_]


@dataclass(frozen=True)
class StopLines(_Columns):
    """Arrays with one entry for each stop line of a light or a sign, in the dataset's frame.

    Attributes:
        heading: Of the traffic that the line rules.
        shows: "red", "amber", "green", "dark" or "stop_sign".
    """

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    heading: NDArray[np.float64]
    shows: NDArray[np.str_]
