"""A scene's roads, lane graph and signals, as tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from worldbatch.drive.lane_graph import link_lanes
from worldbatch.drive.limits import MAX_INDEXED, check_limit
from worldbatch.drive.prepare.frame import Frame
from worldbatch.drive.prepare.polylines import Indices, thin
from worldbatch.drive.roads import BIKE_LANE, Road, RoadType
from worldbatch.drive.scene import Scene
from worldbatch.drive.signals import Signals, find_signals
from worldbatch.jit.tables import Floats

# Metres by which thinned roads may stray, in the order of a scene's segments.
_TOLERANCES = {
    RoadType.LANE: 0.3,
    RoadType.EDGE: 0.1,
    RoadType.LINE: 0.2,
    RoadType.CROSSWALK: 0.2,
    RoadType.SPEED_BUMP: 0.2,
}
_OUTLINES = RoadType.CROSSWALK, RoadType.SPEED_BUMP


def has_heights(scene: Scene) -> bool:
    """Tell whether objects and roads can be compared by height."""
    objects_have = scene.z is not None or not len(scene.id)
    return objects_have and all(road.z is not None for road in scene.roads)


def road_tables(scene: Scene, frame: Frame, heights: bool) -> dict[str, Any]:
    roads = [road for kind in _TOLERANCES for road in scene.roads if road.type is kind]
    segments, traits, owners = _segments(roads, frame, heights)
    lane_count, edge_count = (
        np.count_nonzero(traits[:, 3] == kind) for kind in (RoadType.LANE, RoadType.EDGE)
    )
    check_limit("segments of lanes and edges", int(lane_count + edge_count), MAX_INDEXED)
    lanes = [road for road in roads if road.type is RoadType.LANE]
    links = link_lanes(lanes)
    return {
        "lane_count": [lane_count],
        "edge_count": [edge_count],
        "paint_count": [len(segments) - lane_count - edge_count],
        "segments": segments,
        "traits": traits,
        **_graph(lanes, links, segments[:lane_count], owners[:lane_count]),
        **_signals(find_signals(scene, lanes, links), frame, heights),
    }


def _segments(roads: Sequence[Road], frame: Frame, heights: bool) -> tuple[Floats, Floats, Indices]:
    """Return the records of the thinned roads, their traits, and the road of each."""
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
    traits = np.column_stack([middle[:, 2], half[:, 2], facts[owners]])
    return np.hstack([middle[:, :2], half[:, :2]]), traits, owners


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
        "stations": np.cumsum(2 * np.hypot(*segments[:, 2:].T) * for_cars[owners], dtype=float),
        "entrance_count": [is_entrance.sum()],
        "entrances": np.flatnonzero(is_entrance),
    }


def _signals(signals: Signals, frame: Frame, heights: bool) -> dict[str, Any]:
    heading = signals.headings - frame.heading
    return {
        "signal_count": [len(heading)],
        "signal_poses": np.column_stack(
            [frame.place(signals.points), np.cos(heading), np.sin(heading)]
        ),
        "signal_levels": (signals.z - frame.z) * heights,
        "signal_kinds": signals.kinds,
        "signal_cycles": np.column_stack([signals.junctions, signals.phases, signals.phase_counts]),
        "logged_colours": signals.colours.ravel(),
    }
