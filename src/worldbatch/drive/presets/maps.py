"""A preset's own map of each scene: the thinning that both peers use, and the model's tables."""

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from worldbatch.drive.geometry import Pose
from worldbatch.drive.prepare.objects import SceneFrame
from worldbatch.drive.prepare.roadmap import Indices
from worldbatch.drive.presets.tables import NOWHERE, Model, RoadShape
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.scene.roads import Road, RoadType
from worldbatch.drive.tables import NoRow, SceneTables
from worldbatch.jit import simd
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Bools

LINES = RoadType.LANE, RoadType.LINE, RoadType.EDGE  # whose values are PufferDrive's codes
THICKNESS = 0.1  # half that of a segment, in metres
_FEWEST_THINNED = 11  # points
_ROUNDING = 1e-3  # metres by which a map's file may have moved a point


class Map(NamedTuple):
    """One scene's share of the presets' model, in the scene's own frame."""

    poses: Floats
    shapes: Floats
    is_solid: Bools
    corner: Sequence[float] = (0, 0, 1, 0)
    cell_counts: Sequence[int] = (0, 0)
    cell_starts: Indices = np.zeros(0, np.intp)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self if isinstance(each, np.ndarray))


class Segments(NamedTuple):
    """In the dataset's frame. `owners` are places among the scene's roads."""

    begins: Floats
    ends: Floats
    owners: Indices


def poses_in(frame: SceneFrame, places: Floats, ways: Floats) -> Floats:
    lengths = np.maximum(np.hypot(*ways.T), np.finfo(float).tiny)
    return np.hstack([frame.place(places), frame.turn(ways / lengths[:, None])])


def thinned_segments(roads: Sequence[Road], thinning: float) -> Segments:
    chosen = [index for index, road in enumerate(roads) if road.type in LINES]
    lines = [roads[index].points for index in chosen]
    points = np.vstack([np.zeros((0, 2)), *lines])
    starts = np.cumsum([0, *map(len, lines)])
    kept = np.ones(len(points), bool)
    _thin(points, starts, float(thinning), kept)
    points = points[kept]
    owners = np.repeat(np.array(chosen, np.intp), np.diff(starts))[kept]
    joined = owners[1:] == owners[:-1]
    return Segments(points[:-1][joined], points[1:][joined], owners[1:][joined])


@host_kernel
def _thin(points: Floats, starts: Indices, least: float, kept: Bools) -> None:
    """Drop the middle of three points that span too small a triangle, until none do.

    PufferDrive's files are thinned already, and then rounded. So a line is left as it is unless
    it has a triangle that is too small by more than rounding explains.
    """
    for line in range(len(starts) - 1):
        first = starts[line]
        end = starts[line + 1]
        left = list(range(first, end))
        is_rough = end - first >= _FEWEST_THINNED
        is_trial = True
        while is_rough:
            at = 0
            is_rough = False
            while at + 2 < len(left):
                x, y = points[left[at]]
                middle = points[left[at + 1]]
                last = points[left[at + 2]]
                to_x = last[0] - x
                to_y = last[1] - y
                area = abs(to_x * (middle[1] - y) - to_y * (middle[0] - x)) / 2
                is_small = area + is_trial * _ROUNDING * math.hypot(to_x, to_y) < least
                if is_small and not is_trial:
                    kept[left.pop(at + 1)] = False
                at += 1
                is_rough = is_rough or is_small
            is_trial = False


Order: TypeAlias = Callable[[SceneTables, Scene], Indices]
Segmenter: TypeAlias = Callable[[Scene, float], Map]

_cache: weakref.WeakKeyDictionary[Scene, tuple[object, Map]] = weakref.WeakKeyDictionary()


def _map_of(scene: Scene, segmenter: Segmenter, thinning: float) -> Map:
    """Return a scene's map. The latest one is kept for as long as the scene lives."""
    key, found = _cache.get(scene, (None, None))
    if found is None or key != (segmenter, thinning):
        found = segmenter(scene, thinning)
        _cache[scene] = (segmenter, thinning), found
    return found


class PresetMaps:
    """A preset's map and its order of objects, for each scene of a batch."""

    def __init__(
        self,
        scenes: Iterable[tuple[Scene, SceneTables]],
        order_of: Order,
        segmenter: Segmenter,
        thinning: float,
    ) -> None:
        self._maps: list[Map] = []
        self._created: list[Indices] = []
        for scene, tables in scenes:
            order = order_of(tables, scene)
            self._created.append(order[tables.row_of_object[order] != NoRow.DROPPED])
            self._maps.append(_map_of(scene, segmenter, thinning))
        self.nbytes = sum({id(each): each.nbytes for each in self._maps}.values())
        self.sizes = {
            "map_segments": sum(len(each.poses) for each in self._maps) + simd.PADDING,
            "map_cells": sum(len(each.cell_starts) for each in self._maps),
        }

    def fill(self, model: Model) -> None:
        segment = cell = 0
        for scene, (each, order) in enumerate(zip(self._maps, self._created, strict=True)):
            model.created_count[scene] = len(order)
            model.created[model.first_object[scene] :][: len(order)] = order
            _put_map(model, scene, each, segment, cell)
            segment += len(each.poses)
            cell += len(each.cell_starts)


def _put_map(model: Model, scene: int, map: Map, first_segment: int, first_cell: int) -> None:
    segments = slice(first_segment, first_segment + len(map.poses))
    pose = Pose(*map.poses.T)
    shape = RoadShape(*map.shapes.T)
    model.first_map_segment[scene] = first_segment
    model.map_segment_count[scene] = len(map.poses)
    model.map_poses[segments] = map.poses
    model.map_shapes[segments] = map.shapes
    model.map_x[segments] = pose.x
    model.map_y[segments] = pose.y
    radius = shape.half_length + shape.half_width
    model.map_radius[segments] = np.where(map.is_solid, radius, -NOWHERE)
    model.map_corners[scene] = map.corner
    model.map_cell_counts[scene] = map.cell_counts
    model.first_map_cell[scene] = first_cell
    model.map_cell_starts[first_cell:][: len(map.cell_starts)] = first_segment + map.cell_starts
