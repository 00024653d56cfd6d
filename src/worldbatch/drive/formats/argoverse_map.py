"""Argoverse 2's vector maps, the `log_map_archive` files."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import shapely

from worldbatch.drive.formats import json_text
from worldbatch.drive.formats.drivable_area import outline
from worldbatch.drive.formats.files import read_bytes
from worldbatch.drive.formats.json_text import Id, Point
from worldbatch.drive.scene.fields import MAX_COORDINATE, Floats, check_limit
from worldbatch.drive.scene.lane_graph import LaneTable, group_junctions, link_lanes
from worldbatch.drive.scene.roads import (
    BIKE_LANE,
    Road,
    RoadFields,
    RoadType,
    lane_widths,
    split_roads,
)
from worldbatch.util.checks import check_magnitude
from worldbatch.util.errors import InputError

MAX_MAP_POINTS = 50_000

_STREET = 2  # Waymo's subtype of a lane
_BOUNDARY = 1  # and of an edge
_PAINT = {
    "DASHED_WHITE": 1,
    "SOLID_WHITE": 2,
    "DOUBLE_SOLID_WHITE": 3,
    "DASHED_YELLOW": 4,
    "DOUBLE_DASH_YELLOW": 5,
    "SOLID_YELLOW": 6,
    "DOUBLE_SOLID_YELLOW": 7,
    "DASH_SOLID_YELLOW": 8,
    "SOLID_DASH_YELLOW": 8,
}
_Feature = tuple[Floats, RoadFields]  # with points [points, 3]


class _Lane(msgspec.Struct):
    id: Id
    left_lane_boundary: list[Point]
    right_lane_boundary: list[Point]
    centerline: list[Point] = []
    lane_type: str = "VEHICLE"
    is_intersection: bool | None = None
    left_lane_mark_type: str = "NONE"
    right_lane_mark_type: str = "NONE"
    successors: list[Id] = []
    left_neighbor_id: Id | None = None
    right_neighbor_id: Id | None = None


class _Area(msgspec.Struct):
    area_boundary: list[Point]


class _Crossing(msgspec.Struct):
    edge1: list[Point]
    edge2: list[Point]
    id: Id = -1


class _Map(msgspec.Struct):
    lane_segments: dict[str, _Lane]
    drivable_areas: dict[str, _Area]
    pedestrian_crossings: dict[str, _Crossing] = {}


def recognises(head: bytes) -> bool:
    keys = rb'\s*\{.*"(drivable_areas|lane_segments|pedestrian_crossings)"\s*:\s*\{'
    return re.match(keys, json_text.as_utf8(head), re.DOTALL) is not None


def read_roads(path: Path) -> list[Road]:
    document = json_text.decode(json_text.as_utf8(read_bytes(path)), _Map)
    has_heights = _check_points(document)
    lanes = _in_order(document.lane_segments)
    areas = [_array(area.area_boundary) for area in _in_order(document.drivable_areas)]
    features = [
        *_lanes(lanes),
        *_paint(lanes),
        *((edge, RoadFields(RoadType.EDGE, subtype=_BOUNDARY)) for edge in outline(areas)),
        *(
            (_array(each.edge1 + each.edge2[::-1]), RoadFields(RoadType.CROSSWALK, each.id))
            for each in _in_order(document.pedestrian_crossings)
        ),
    ]
    xyz = np.concatenate([np.empty((0, 3)), *(line for line, _ in features)])
    counts = [len(line) for line, _ in features]
    fields = [each for _, each in features]
    return split_roads(
        "road {}".format, xyz[:, :2], xyz[:, 2] if has_heights else None, counts, fields
    )


def _in_order(entries: dict[str, Any]) -> list[Any]:
    """Sort by id, since a tool that saves the file again may reorder its keys."""
    return [entries[key] for key in sorted(entries, key=lambda key: (len(key), key))]


def _check_points(document: _Map) -> bool:
    """Refuse too many points and absurd ones, and tell whether all have a height."""
    total = 0
    has_heights = True
    for field, points in _point_lists(document):
        total += len(points) + 1
        check_limit("map points", total, MAX_MAP_POINTS)
        check_magnitude(field, _array(points), MAX_COORDINATE)
        if not points and field.endswith("lane_boundary"):
            raise InputError(f"{field} has no points")
        if not field.endswith("centerline"):
            has_heights &= all(point.z is not None and not math.isnan(point.z) for point in points)
    return has_heights


def _point_lists(document: _Map) -> Iterator[tuple[str, list[Point]]]:
    for section, fields in (
        ("lane_segments", ("centerline", "left_lane_boundary", "right_lane_boundary")),
        ("drivable_areas", ("area_boundary",)),
        ("pedestrian_crossings", ("edge1", "edge2")),
    ):
        for key, entry in getattr(document, section).items():
            for field in fields:
                yield f"{section}[{key!r:.40}].{field}", getattr(entry, field)


def _array(points: list[Point]) -> Floats:
    """Return [points, 3], with 0 for a missing z."""
    array = json_text.to_array(points)
    array[np.isnan(array[:, 2]), 2] = 0
    return array


def _lanes(lanes: list[_Lane]) -> Iterator[_Feature]:
    centres = [_centre(lane) for lane in lanes]
    headings = {
        lane.id: line[-1, :2] - line[0, :2] for lane, line in zip(lanes, centres, strict=True)
    }
    junctions = _junctions(lanes, centres)
    for lane, line, junction in zip(lanes, centres, junctions, strict=True):
        own = headings[lane.id]
        # Argoverse counts oncoming lanes as neighbours too, which Waymo does not.
        left, right = (
            (other,) if other is not None and headings.get(other, own) @ own >= 0 else ()
            for other in (lane.left_neighbor_id, lane.right_neighbor_id)
        )
        subtype = BIKE_LANE if lane.lane_type.upper() == "BIKE" else _STREET
        fields = RoadFields(
            RoadType.LANE, lane.id, subtype, None, tuple(lane.successors), left + right
        )
        yield (
            line,
            fields._replace(width=_widths(lane, line), junction=junction, left=left, right=right),
        )


def _junctions(lanes: list[_Lane], centres: list[Floats]) -> Sequence[int | None]:
    """Number the junctions. The file says only whether a lane is in one."""
    if not lanes or any(lane.is_intersection is None for lane in lanes):
        return [None] * len(lanes)
    roads = [
        Road(RoadType.LANE, line[:, :2], z=line[:, 2], id=lane.id, successors=lane.successors)
        for lane, line in zip(lanes, centres, strict=True)
    ]
    inside = np.array([lane.is_intersection for lane in lanes])
    labels: list[int] = group_junctions(LaneTable(roads), link_lanes(roads), inside).tolist()
    return labels


def _widths(lane: _Lane, centre: Floats) -> Floats:
    """Return the sum of each point's distances from the two boundaries."""
    points = shapely.points(centre[:, :2])
    sides = (_array(side)[:, :2] for side in (lane.left_lane_boundary, lane.right_lane_boundary))
    # A boundary may have a single point, and a line needs two.
    left, right = (shapely.linestrings(np.vstack([side, side[-1]])) for side in sides)
    widths = shapely.distance(points, left) + shapely.distance(points, right)
    return lane_widths(f"the width of lane {lane.id}", widths, len(centre))


def _centre(lane: _Lane) -> Floats:
    """Return a lane's centre line. The file's own has z = 0, and some files have none."""
    left = _array(lane.left_lane_boundary)
    right = _array(lane.right_lane_boundary)
    given = _array(lane.centerline)
    shares = _shares(given) if len(given) else np.union1d(_shares(left), _shares(right))
    line = (_points_at(shares, left) + _points_at(shares, right)) / 2
    if len(given):
        line[:, :2] = given[:, :2]
    return line


def _shares(line: Floats) -> Floats:
    """Return how far along a line each of its points is, from 0 to 1."""
    lengths = np.append(0.0, np.hypot(*np.diff(line[:, :2], axis=0).T).cumsum())
    shares: Floats = lengths / (lengths[-1] or 1.0)
    return shares


def _points_at(shares: Floats, line: Floats) -> Floats:
    known = _shares(line)
    return np.column_stack([np.interp(shares, known, values) for values in line.T])


def _paint(lanes: list[_Lane]) -> Iterator[_Feature]:
    """Yield the painted boundaries, and once where two lanes share one."""
    seen = set()
    for lane in lanes:
        for mark, points in (
            (lane.left_lane_mark_type.upper(), lane.left_lane_boundary),
            (lane.right_lane_mark_type.upper(), lane.right_lane_boundary),
        ):
            key = frozenset((point.x, point.y) for point in points)
            if mark != "NONE" and key not in seen:
                seen.add(key)
                yield _array(points), RoadFields(RoadType.LINE, subtype=_PAINT.get(mark, 0))
