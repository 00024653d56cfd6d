"""One-way pieces of road, their lanes, and the scene that they make."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from worldbatch.drive.scene import Scene, bare_map
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.scene.pavement import Strip, merged_centre, road_edges
from worldbatch.drive.scene.roads import NO_JUNCTION, Light, Road, RoadType
from worldbatch.drive.towns.curves import Points, Pose, arc_lengths, join, smoothstep

_SPACING = 1.5  # metres between points
_CORNER = 0.95  # the sine of the least turn that is one
_BROKEN = 1  # Waymo's subtypes of lines
_SOLID = 2


class Course(NamedTuple):
    """A line to lay lanes along."""

    points: Points
    directions: Points
    z: Floats

    @classmethod
    def through(cls, points: Points, z: Floats | float = 0.0) -> "Course":
        moves = np.gradient(points, edge_order=2)
        return cls(points, moves / np.abs(moves), np.broadcast_to(z, len(points)))

    @classmethod
    def between(cls, start: Pose, end: Pose) -> "Course":
        course = cls.through(join(start, end, point_count(1.5 * abs(end.point - start.point))))
        course.directions[[0, -1]] = start.direction, end.direction
        return course

    @classmethod
    def round_corner(cls, start: Pose, end: Pose) -> "Course":
        """Fillet a corner with an arc, and go straight along the rest of its longer leg."""
        chord = end.point - start.point
        sine = (end.direction / start.direction).imag
        if abs(sine) < _CORNER:
            return cls.between(start, end)
        excess = -((chord / end.direction).imag + (chord / start.direction).imag) / sine
        if abs(excess) < _SPACING:
            return cls.between(start, end)
        bend = start.moved(max(excess, 0)), end.moved(min(excess, 0))
        poses = (start, *bend) if excess > 0 else (*bend, end)
        first, last = (cls.between(*pair) for pair in itertools.pairwise(poses))
        return cls(*(np.append(one, other[1:]) for one, other in zip(first, last, strict=True)))

    def part(self, first: int, last: int) -> "Course":
        span = slice(first, last + 1)
        return Course(self.points[span], self.directions[span], self.z[span])

    def reversed(self) -> "Course":
        return Course(self.points[::-1], -self.directions[::-1], self.z[::-1])

    def shifted(self, left: float) -> "Course":
        return self._replace(points=self.points + 1j * left * self.directions)

    def line(self, left: Floats | float) -> Floats:
        """Return the points [n, 3] that lie so many metres to the left."""
        points = self.points + 1j * left * self.directions
        return np.column_stack([points.real, points.imag, self.z])


def point_count(metres: float) -> int:
    return max(round(metres / _SPACING), 4)


@dataclass(eq=False)
class Lane:
    id: int
    centre: Floats  # [points, 3]
    width: Floats
    start: Pose
    end: Pose
    speed: float
    junction: int
    left: tuple[int, ...] = ()
    right: tuple[int, ...] = ()
    successors: list[int] = field(default_factory=list)

    @property
    def length(self) -> float:
        return float(arc_lengths(self.centre[:, :2] @ np.array([1, 1j]))[-1])


Way = list[Lane]  # side by side, from the left


@dataclass
class Network:
    lane_width: float
    shoulder: float
    lanes: list[Lane] = field(default_factory=list)
    strips: list[Strip] = field(default_factory=list)
    furniture: list[Road] = field(default_factory=list)  # paint and signs
    lights: list[Light] = field(default_factory=list)

    def add_way(self, course: Course, first: int, last: int, speed: float) -> Way:
        """Lay lanes to the right of a course: `first` at its start, and `last` at its end.

        The two differ by at most one, and then the outer lane tapers.
        """
        widths = np.full((max(first, last), len(course.z)), self.lane_width)
        if first != last:
            taper = smoothstep(np.linspace(0, 1, len(course.z)))
            widths[-1] *= taper if first < last else 1 - taper
        way = self._add_lanes(course, widths, speed, NO_JUNCTION)
        for index in range(len(way)):
            line = course.line(-index * self.lane_width)
            kind = _BROKEN if index else _SOLID
            self.furniture.append(Road(RoadType.LINE, line[:, :2], z=line[:, 2], subtype=kind))
        return way

    def add_lane(self, centre: Course, speed: float, junction: int) -> Lane:
        """Lay a single lane without paint, centred on a course."""
        widths = np.full((1, len(centre.z)), self.lane_width)
        return self._add_lanes(centre.shifted(self.lane_width / 2), widths, speed, junction)[0]

    def connect(self, source: Lane, target: Lane, junction: int) -> Lane:
        """Lay a lane from the end of one to the start of another, on the ground."""
        course = Course.round_corner(source.end, target.start)
        lane = self.add_lane(course, min(source.speed, target.speed), junction)
        source.successors.append(lane.id)
        lane.successors.append(target.id)
        return lane

    def _add_lanes(self, course: Course, widths: Floats, speed: float, junction: int) -> Way:
        way: Way = []
        outer = widths.cumsum(axis=0)
        for width, offset in zip(widths, outer - widths / 2, strict=True):
            centre = course.line(-offset)
            if way:
                centre = merged_centre(centre, width, way[-1].centre)
            start, end = (
                Pose(complex(*centre[at, :2]), course.directions.item(at)) for at in (0, -1)
            )
            way.append(Lane(len(self.lanes), centre, width, start, end, speed, junction))
            self.lanes.append(way[-1])
        set_side_by_side(way)
        kerbs = course.line(self.shoulder), course.line(-outer[-1] - self.shoulder)
        self.strips.append(Strip(*kerbs, junction))
        return way

    def to_scene(self, name: str) -> Scene:
        lanes = [
            Road(
                RoadType.LANE,
                lane.centre[:, :2],
                z=lane.centre[:, 2],
                id=lane.id,
                speed_limit=lane.speed,
                successors=lane.successors,
                width=lane.width,
                junction=lane.junction,
                left=lane.left,
                right=lane.right,
            )
            for lane in self.lanes
        ]
        return bare_map(name, [*lanes, *road_edges(self.strips), *self.furniture], self.lights)


def set_side_by_side(way: Way) -> None:
    for left, right in itertools.pairwise(way):
        left.right = (right.id,)
        right.left = (left.id,)


def chain(*ways: Way) -> None:
    """Link each way to the next. A lane that has tapered away shares its neighbour's links."""
    for before, after in itertools.pairwise(ways):
        for source, target in paired(before, after):
            source.successors.append(target.id)


def paired(sources: Way, targets: Way) -> list[tuple[Lane, Lane]]:
    """Pair lanes from the left. The last of the narrower way takes those that are over."""
    return [
        (sources[min(index, len(sources) - 1)], targets[min(index, len(targets) - 1)])
        for index in range(max(len(sources), len(targets)))
    ]
