"""A scene's roads as tables: simplified polylines, the lane graph and the stop lines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.geometry import (
    Segment,
    SegmentAttrs,
    project_onto,
    squared_distance_to_segment,
)
from worldbatch.drive.prepare.objects import SceneFrame
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import MAX_INDEXED, check_limit
from worldbatch.drive.scene.lane_graph import link_lanes
from worldbatch.drive.scene.roads import BIKE_LANE, Road, RoadType
from worldbatch.drive.scene.signals import Signals, find_signals
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Bools, Floats

Indices = NDArray[np.intp]

_SHORTEST = 1e-3  # metres; a shorter segment has no direction to speak of
_LEVEL_TOLERANCE = 0.3  # metres
_LONGEST_RUN = 2048  # points between two that are kept; on a zigzag the work grows with its square

# Metres by which thinned roads may stray, in the order of a scene's segments.
_TOLERANCES = {
    RoadType.LANE: 0.3,
    RoadType.EDGE: 0.1,
    RoadType.LINE: 0.2,
    RoadType.CROSSWALK: 0.2,
    RoadType.SPEED_BUMP: 0.2,
}
_OUTLINES = RoadType.CROSSWALK, RoadType.SPEED_BUMP


def thin(points: Floats, starts: Indices, tolerances: Floats) -> tuple[Indices, Indices]:
    """Return the points at which segments begin and end, that stay close to the polylines.

    Args:
        points: `[points, 3]`, of all the polylines one after another.
        starts: Where each polyline starts, and last where the last one ends.
        tolerances: Metres by which each one's segments may stray sideways.
    """
    kept = np.zeros(len(points), bool)
    kept[starts[:-1]] = kept[starts[1:] - 1] = True
    for line in np.flatnonzero(np.diff(starts) > _LONGEST_RUN):
        kept[starts[line] : starts[line + 1] : _LONGEST_RUN] = True
    _keep_corners(points, kept, np.repeat(tolerances, np.diff(starts)))
    corners = np.flatnonzero(kept)
    begin = corners[:-1]
    end = corners[1:]
    joined = starts[np.searchsorted(starts, end)] != end
    joined &= np.hypot(*(points[end, :2] - points[begin, :2]).T) > _SHORTEST
    return begin[joined], end[joined]


def near_points(segments: Floats, points: Floats, reach: float) -> Indices:
    """Return the segments that come within reach of the box round some points, along both axes."""
    low_x, low_y = points.min(axis=0) - reach
    high_x, high_y = points.max(axis=0) + reach
    x, y = segments[:, :2].T
    half_x, half_y = abs(segments[:, 2:].T)
    along_x = (x + half_x >= low_x) & (x - half_x <= high_x)
    return np.flatnonzero(along_x & (y + half_y >= low_y) & (y - half_y <= high_y))


@host_kernel
def _keep_corners(points: Floats, kept: Bools, tolerances: Floats) -> None:
    """Ramer-Douglas-Peucker (1972, 1973): between kept points, keep the one that strays most."""
    begin = 0
    while begin < len(points) - 1:
        end = begin + 1
        while not kept[end]:
            end += 1
        x = points[begin, 0]
        y = points[begin, 1]
        end_x = points[end, 0]
        end_y = points[end, 1]
        chord = Segment((x + end_x) / 2, (y + end_y) / 2, (end_x - x) / 2, (end_y - y) / 2)
        ground_z = (points[end, 2] + points[begin, 2]) / 2
        rise = (points[end, 2] - points[begin, 2]) / 2
        corner = end
        most = tolerances[begin] ** 2
        per_level = tolerances[begin] / _LEVEL_TOLERANCE
        for point in range(begin + 1, end):
            x = points[point, 0]
            y = points[point, 1]
            above = points[point, 2] - ground_z - project_onto(x, y, chord) * rise
            stray = max(squared_distance_to_segment(x, y, chord), (above * per_level) ** 2)
            # The margin keeps rounding from choosing between points that stray equally.
            if stray > most * 1.001:
                corner = point
                most = stray
        kept[corner] = True
        if corner == end:
            begin = end


def has_heights(scene: Scene) -> bool:
    """Tell whether objects and roads can be compared by height."""
    objects_have = scene.z is not None or not len(scene.id)
    return objects_have and all(road.z is not None for road in scene.roads)


def road_tables(scene: Scene, frame: SceneFrame, heights: bool) -> dict[str, Any]:
    roads = [road for kind in _TOLERANCES for road in scene.roads if road.type is kind]
    segments, segment_attrs, owners = road_segments(roads, frame, heights)
    lane_count, edge_count = (
        np.count_nonzero(SegmentAttrs(*segment_attrs.T).road_type == kind)
        for kind in (RoadType.LANE, RoadType.EDGE)
    )
    check_limit("segments of lanes and edges", int(lane_count + edge_count), MAX_INDEXED)
    lanes = [road for road in roads if road.type is RoadType.LANE]
    links = link_lanes(lanes)
    return {
        "lane_count": [lane_count],
        "edge_count": [edge_count],
        "paint_count": [len(segments) - lane_count - edge_count],
        "segments": segments,
        "segment_attrs": segment_attrs,
        **_graph(lanes, links, segments[:lane_count], owners[:lane_count]),
        **_signals(find_signals(scene, lanes, links), frame, heights),
    }


def road_segments(
    roads: Sequence[Road], frame: SceneFrame, heights: bool
) -> tuple[Floats, Floats, Indices]:
    """Return the thinned roads' `Segment` and `SegmentAttrs` records, and the road of each."""
    if not roads:
        return np.zeros((0, 4), np.float32), np.zeros((0, 4), np.float32), np.zeros(0, np.intp)
    lines = [road.points for road in roads]
    z: list[Any] = [road.z for road in roads]
    for index in [index for index, road in enumerate(roads) if road.type in _OUTLINES]:
        lines[index] = np.concatenate([lines[index], lines[index][:1]])
        z[index] = np.append(z[index], z[index][0]) if heights else None
    starts = np.cumsum([0, *map(len, lines)])
    points = np.zeros((starts[-1], 3), np.float32)
    points[:, :2] = frame.place(np.concatenate(lines))
    if heights:
        points[:, 2] = np.concatenate(z) - frame.z
    tolerances = np.array([_TOLERANCES[road.type] for road in roads], np.float32)
    begin, end = thin(points, starts, tolerances)
    owners = np.searchsorted(starts, begin, side="right") - 1
    middle = (points[end] + points[begin]) / 2
    half = (points[end] - points[begin]) / 2
    facts = np.array([(road.speed_limit or 0, road.type) for road in roads], np.float32)
    segment_attrs = np.column_stack([middle[:, 2], half[:, 2], facts[owners]])
    return np.hstack([middle[:, :2], half[:, :2]]), segment_attrs, owners


def _graph(
    lanes: Sequence[Road], links: Indices, segments: Floats, owners: Indices
) -> dict[str, Any]:
    """Link each segment to the next of its lane, and a lane's last to its successors' first."""
    bounds = np.searchsorted(owners, np.arange(len(lanes) + 1))
    for_cars = np.array([lane.subtype != BIKE_LANE for lane in lanes], bool) & (np.diff(bounds) > 0)
    links = links[for_cars[links].all(axis=1)]
    within = np.flatnonzero((owners[1:] == owners[:-1]) & for_cars[owners[1:]])
    sources = np.concatenate([within, bounds[links[:, 0] + 1] - 1])
    targets = np.concatenate([within + 1, bounds[links[:, 1]]])
    order = np.argsort(sources, kind="stable")
    ranges = np.searchsorted(sources[order], np.arange(len(owners) + 1))
    is_entrance = for_cars[owners]
    is_entrance[targets] = False
    return {
        "link_ranges": np.column_stack([ranges[:-1], ranges[1:]]),
        "links": targets[order],
        "arc_lengths": np.cumsum(2 * np.hypot(*segments[:, 2:].T) * for_cars[owners], dtype=float),
        "entrance_count": [is_entrance.sum()],
        "entrances": np.flatnonzero(is_entrance),
    }


def _signals(signals: Signals, frame: SceneFrame, heights: bool) -> dict[str, Any]:
    heading = signals.headings - frame.heading
    return {
        "signal_count": [len(heading)],
        "signal_poses": np.column_stack(
            [frame.place(signals.points), np.cos(heading), np.sin(heading)]
        ),
        "signal_ground_z": (signals.z - frame.z) * heights,
        "signal_kinds": signals.kinds,
        "signal_cycles": np.column_stack([signals.junctions, signals.phases, signals.phase_counts]),
        "logged_colours": signals.colours.ravel(),
    }
