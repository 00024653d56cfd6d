"""Turns sampled sections into a scene's lanes and paint, and into strips of pavement."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from worldbatch.drive.formats.opendrive.network import LaneRecord, Surface
from worldbatch.drive.formats.opendrive.sections import Lane, Section, Sections, first_with_length
from worldbatch.drive.formats.opendrive.xml import within
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.scene.pavement import Strip
from worldbatch.drive.scene.roads import NO_JUNCTION, Road, RoadType

# Waymo's subtype of a line, in white and in yellow, for each type of <roadMark> that is paint.
_PAINT = {
    "broken": (1, 4),
    "botts dots": (1, 4),
    "solid": (2, 6),
    "solid solid": (3, 7),
    "broken broken": (0, 5),
    "solid broken": (0, 8),
    "broken solid": (0, 8),
    "custom": (0, 0),
}
_SHORTEST_LINE = 0.1  # metres


def lane_roads(lanes: Sequence[Lane]) -> Iterator[Road]:
    for lane in lanes:
        yield Road(
            RoadType.LANE,
            lane.centre[:, :2],
            z=lane.centre[:, 2],
            id=lane.id,
            speed_limit=_speed_limit(lane),
            successors=[each.id for each in first_with_length(lane.successors)],
            width=lane.width,
            junction=lane.junction,
            left=[lane.left.id] if lane.left else [],
            right=[lane.right.id] if lane.right else [],
        )


def _speed_limit(lane: Lane) -> float | None:
    """In a junction, a lane that states no limit has the lowest of those that lead into it."""
    limits = []
    seen = {lane}
    waiting = [lane]
    while waiting:
        earlier = waiting.pop()
        if earlier.speed_limit is not None:
            limits.append(earlier.speed_limit)
        elif earlier.junction == lane.junction != NO_JUNCTION:
            waiting += [each for each in earlier.predecessors if each not in seen]
            seen.update(earlier.predecessors)
    return min(limits, default=None)


def paint(section: Section) -> Iterator[Road]:
    """Yield the painted lines, each of which lies on the outer side of its lane."""
    for id, record in section.records.items():
        with within(f"road {section.road.id}"):
            marks = _marks(record)
        ends = [*(s for s, _ in marks[1:]), np.inf]
        for (start, subtype), end in zip(marks, ends, strict=False):
            start = max(start, section.s[0])
            end = min(end, section.s[-1])
            if subtype is not None and end - start > _SHORTEST_LINE:
                s = [start, *section.s[(start < section.s) & (section.s < end)], end]
                x, y, z = (np.interp(s, section.s, column) for column in section.borders[id].T)
                yield Road(RoadType.LINE, np.column_stack([x, y]), z=z, subtype=subtype)


def _marks(lane: LaneRecord) -> list[tuple[float, int | None]]:
    """Return the s at which each kind of paint starts, and its subtype, or None for no paint."""
    marks = []
    for mark in lane.element.find_all("roadMark"):
        white, yellow = _PAINT.get(mark.text("type", "none"), (None, None))
        is_yellow = mark.text("color", "white") == "yellow"
        marks.append((lane.s + mark.number("sOffset"), yellow if is_yellow else white))
    marks.sort(key=lambda mark: mark[0])
    return [next(run) for _, run in itertools.groupby(marks, key=lambda mark: mark[1])]


def strips(section: Section) -> Iterator[Strip]:
    """Yield a strip for each run of adjoining lanes that are all paved, or all raised."""
    is_paved = {Surface.DRIVING: True, Surface.PAVED: True, Surface.RAISED: False}
    records = [record for id, record in sorted(section.records.items()) if id]
    for paved, group in itertools.groupby(records, key=lambda record: is_paved.get(record.surface)):
        run = list(group)
        if paved is not None:
            left = section.sides(run[-1].id)[0]
            right = section.sides(run[0].id)[1]
            is_driven = any(lane.record in run for lane in section.lanes)
            yield Strip(left, right, section.road.junction, is_driven, is_raised=not paved)


def open_ends(sections: Sections) -> list[Floats]:
    """Return a line [2, 3] across each end of a road at which its lanes leave the map."""
    lines = []
    for own in sections.values():
        for section, point, outward in (own[0], 0, -1), (own[-1], -1, 1):
            links = (
                lane.successors if lane.direction == outward else lane.predecessors
                for lane in section.lanes
            )
            if not any(links):
                driven = (strip for strip in strips(section) if strip.is_driven)
                lines += [np.array([strip.left[point], strip.right[point]]) for strip in driven]
    return lines
