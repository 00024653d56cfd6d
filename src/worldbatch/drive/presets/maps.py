"""Cuts a scene's roads into the pieces that each peer sees."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worldbatch.drive.fields import Floats
from worldbatch.drive.prepare.frame import Frame
from worldbatch.drive.prepare.polylines import Indices
from worldbatch.drive.presets.tables import RINGS, SQUARE
from worldbatch.drive.roads import Road, RoadType
from worldbatch.drive.scene import Scene
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Bools
from worldbatch.util.errors import InputError

_LINES = RoadType.LANE, RoadType.LINE, RoadType.EDGE  # whose values are PufferDrive's codes
GPUDRIVE_CODES = {
    RoadType.EDGE: 1,
    RoadType.LINE: 2,
    RoadType.LANE: 3,
    RoadType.CROSSWALK: 4,
    RoadType.SPEED_BUMP: 5,
    RoadType.STOP_SIGN: 6,
}
# half sizes, in metres
_THICKNESS = 0.1
_SIGN = (0.2, 0.2, 1.0)
_FEWEST_THINNED = 11  # points
_ROUNDING = 1e-3  # metres by which a map's file may have moved a point
_MOST_SQUARES = 2**24


class Map(NamedTuple):
    """One scene's share of the presets' model, in the scene's own frame."""

    poses: Floats
    shapes: Floats
    is_solid: Bools
    corner: Sequence[float] = (0, 0, 1, 0)
    square_counts: Sequence[int] = (0, 0)
    square_starts: Indices = np.zeros(0, np.intp)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self if isinstance(each, np.ndarray))


class _Segments(NamedTuple):
    """In the dataset's frame. `owners` are places among the scene's roads."""

    begins: Floats
    ends: Floats
    owners: Indices


def gpudrive_map(scene: Scene, thinning: float) -> Map:
    """Make a box of every segment, crossing and sign, in the order of the file."""
    begins, ends, owners = _segments(scene.roads, thinning)
    halves = np.hypot(*(ends - begins).T) / 2
    lines = np.column_stack(
        [(begins + ends) / 2, ends - begins, halves, np.full((len(halves), 2), _THICKNESS)]
    )
    codes = np.array([GPUDRIVE_CODES.get(road.type, 0) for road in scene.roads], np.intp)
    others = np.flatnonzero(codes >= GPUDRIVE_CODES[RoadType.CROSSWALK])
    owners = np.concatenate([owners, others])
    order = np.argsort(owners, kind="stable")
    boxes = np.vstack([lines, *(_box(scene.roads[index]) for index in others)])[order]
    boxes[~boxes[:, 2:4].any(axis=1), 2] = 1  # what has no direction points along x
    codes = codes[owners[order]]
    is_solid = np.isin(codes, [GPUDRIVE_CODES[RoadType.EDGE], GPUDRIVE_CODES[RoadType.STOP_SIGN]])
    poses = _poses(Frame.of(scene), boxes[:, :2], boxes[:, 2:4])
    return Map(poses, np.column_stack([boxes[:, 4:], codes]), is_solid)


def _box(road: Road) -> list[float]:
    """Return a centre, a direction and half sizes. An outline counts by its first four points."""
    if road.type is RoadType.STOP_SIGN:
        return [*road.points[0], 1, 0, *_SIGN]
    corners = np.resize(road.points, (4, 2))
    sides = np.roll(corners, -1, axis=0) - corners
    halves = np.hypot(*sides.T) / 2
    return [*corners.mean(axis=0), *sides[halves.argmax()], halves.max(), halves.min(), _THICKNESS]


def pufferdrive_map(scene: Scene, thinning: float) -> Map:
    """Sort the segments of lanes, lines and edges by the square that holds their middle."""
    begins, ends, owners = _segments(scene.roads, thinning)
    lone = [road.points for road in scene.roads if road.type in _LINES and len(road.points) == 1]
    points = np.vstack([begins, ends, *lone]) if len(begins) else np.zeros((1, 2))
    corner = points.min(axis=0)
    middles = (begins + ends) / 2
    counts = np.ceil((points.max(axis=0) - corner) / SQUARE).astype(np.intp)
    stride, lines = (counts + 2 * RINGS).tolist()
    if stride * lines > _MOST_SQUARES:
        raise InputError(
            f"{scene.name}: its roads span {counts[0] * SQUARE} by {counts[1] * SQUARE} m, which "
            f"is more than {_MOST_SQUARES} squares of PufferDrive's grid"
        )
    places = ((middles - corner) / SQUARE).astype(np.intp)
    squares = (places + RINGS) @ (1, stride)
    order = np.argsort(squares, kind="stable")
    order = order[(places[order] < counts).all(axis=1)]
    kinds = np.array([road.type for road in scene.roads], np.intp)[owners[order]]
    frame = Frame.of(scene)
    ways = (ends - begins)[order]
    thickness = np.full((len(order), 2), _THICKNESS)
    return Map(
        _poses(frame, middles[order], ways),
        np.column_stack([np.hypot(*ways.T) / 2, thickness, kinds]),
        kinds == RoadType.EDGE,
        _poses(frame, corner[None], np.array([(1.0, 0.0)]))[0],
        counts.tolist(),
        np.searchsorted(squares[order], np.arange(stride * lines + 1)),
    )


def _poses(frame: Frame, places: Floats, ways: Floats) -> Floats:
    lengths = np.maximum(np.hypot(*ways.T), np.finfo(float).tiny)
    return np.hstack([frame.place(places), frame.turn(ways / lengths[:, None])])


def _segments(roads: Sequence[Road], thinning: float) -> _Segments:
    chosen = [index for index, road in enumerate(roads) if road.type in _LINES]
    lines = [roads[index].points for index in chosen]
    points = np.vstack([np.zeros((0, 2)), *lines])
    starts = np.cumsum([0, *map(len, lines)])
    kept = np.ones(len(points), bool)
    _thin(points, starts, float(thinning), kept)
    points = points[kept]
    owners = np.repeat(np.array(chosen, np.intp), np.diff(starts))[kept]
    joined = owners[1:] == owners[:-1]
    return _Segments(points[:-1][joined], points[1:][joined], owners[1:][joined])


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
                (x, y) = points[left[at]]
                middle = points[left[at + 1]]
                last = points[left[at + 2]]
                to_x = last[0] - x
                to_y = last[1] - y
                area = abs(to_x * (middle[1] - y) - to_y * (middle[0] - x)) / 2
                is_small = area + is_trial * _ROUNDING * math.hypot(to_x, to_y) < least
                if is_small and not is_trial:
                    kept[left.pop(at + 1)] = False
                at = at + 1
                is_rough = is_rough or is_small
            is_trial = False
