"""Tables that follow from other tables, and so can be added to a scene that a store holds."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from worldbatch.drive.lane_graph import driving_side
from worldbatch.drive.prepare.frame import Frame
from worldbatch.drive.prepare.layers import is_layered
from worldbatch.drive.scene import Scene
from worldbatch.drive.tables import SceneTables


def _origin(tables: SceneTables, scene: Callable[[], Scene]) -> ArrayLike:
    frame = Frame(*tables.frame[0])
    return [(frame.x, frame.y, math.cos(frame.heading), math.sin(frame.heading))]


def _is_layered(tables: SceneTables, scene: Callable[[], Scene]) -> ArrayLike:
    return [tables.has_heights[0] and is_layered(tables)]


def _driving_side(tables: SceneTables, scene: Callable[[], Scene]) -> ArrayLike:
    middles, halves = tables.segments[: tables.lane_count[0]].view(np.complex64).T
    return [driving_side(middles, 2 * halves)]


# Each may read those before it, but neither the road grid nor the cast. To ask for the scene is
# slow if a store holds it.
DERIVED: dict[str, Callable[[SceneTables, Callable[[], Scene]], ArrayLike]] = {
    "origin": _origin,
    "is_layered": _is_layered,
    "driving_side": _driving_side,
}
