"""Tables that follow from other tables, and so can be added to a scene that a store holds."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from worldbatch.drive.geometry import SegmentAttrs
from worldbatch.drive.prepare.objects import SceneFrame
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.lane_graph import driving_side
from worldbatch.drive.tables import GROUND_Z_UNIT, SceneTables

_TILE = 7.0  # metres
_STEEPEST = 3.0  # metres that a hill may rise within two by two tiles
_TILES = 128  # along each side; a larger map wraps round, and at worst counts as layered
_MOST_SAMPLES = 64  # of a segment


def is_layered(tables: SceneTables) -> bool:
    """Tell a scene with a bridge from one with hills. Only the first needs heights in a step."""
    roads = slice(tables.lane_count[0] + tables.edge_count[0])
    segments = tables.segments[roads]
    segment_attrs = tables.segment_attrs[roads]
    counts = np.minimum(np.hypot(*segments[:, 2:].T) / (_TILE / 2), _MOST_SAMPLES).astype(int) + 2
    owners = np.repeat(np.arange(len(counts)), counts)
    steps = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    shares = 2 * steps / (counts[owners] - 1) - 1
    segments = segments[owners]
    attrs = SegmentAttrs(*segment_attrs[owners].T)
    points = np.vstack(
        [segments[:, :2] + shares[:, None] * segments[:, 2:], tables.log_poses[:, :2]]
    )
    ground_z = np.concatenate(
        [attrs.ground_z + shares * attrs.rise, tables.log_ground_z * GROUND_Z_UNIT]
    )
    # Each tile is judged with its neighbours on two sides, so that no border parts two roads.
    column, line = np.floor(points.T / _TILE).astype(int) % _TILES
    lowest, highest = np.full((2, _TILES**2), [[np.inf], [-np.inf]])
    np.minimum.at(lowest, column * _TILES + line, ground_z)
    np.maximum.at(highest, column * _TILES + line, ground_z)
    for shift in 1, _TILES:
        lowest = np.minimum(lowest, np.roll(lowest, shift))
        highest = np.maximum(highest, np.roll(highest, shift))
    return bool((highest - lowest > _STEEPEST).any())


def _origin(tables: SceneTables, scene: Callable[[], Scene]) -> ArrayLike:
    frame = SceneFrame(*tables.frame[0])
    return [(frame.x, frame.y, math.cos(frame.heading), math.sin(frame.heading))]


def _is_layered(tables: SceneTables, scene: Callable[[], Scene]) -> ArrayLike:
    return [tables.has_heights[0] and is_layered(tables)]


def _driving_side(tables: SceneTables, scene: Callable[[], Scene]) -> ArrayLike:
    middles, halves = tables.segments[: tables.lane_count[0]].view(np.complex64).T
    return [driving_side(middles, 2 * halves)]


# Each may read those before it, but neither the road grid nor the control assignment. To ask for
# the scene is slow if a store holds it.
DERIVED: dict[str, Callable[[SceneTables, Callable[[], Scene]], ArrayLike]] = {
    "origin": _origin,
    "is_layered": _is_layered,
    "driving_side": _driving_side,
}
