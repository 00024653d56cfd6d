"""The `Scenario` records of the Waymo Open Motion Dataset."""

import operator
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from worldbatch.drive.fields import MAX_SPEED, Integers
from worldbatch.drive.formats import conventions
from worldbatch.drive.formats.wire import DELIMITED, FIXED64, VARINT, Messages, Schema
from worldbatch.drive.limits import (
    MAX_OBJECTS,
    MAX_POINTS,
    MAX_ROADS,
    MAX_STATES,
    check_logs,
)
from worldbatch.drive.roads import Light, Road, RoadFields, RoadType, split_roads
from worldbatch.drive.scene import Scene
from worldbatch.util.checks import is_within
from worldbatch.util.errors import InputError

_MILE_AN_HOUR = 0.44704  # metres a second

# The fields that are read, with the names and numbers of scenario.proto and map.proto.
_POINT: Schema = {"x": (1, "double"), "y": (2, "double"), "z": (3, "double")}
_STATE: Schema = {
    "center_x": (2, "double"),
    "center_y": (3, "double"),
    "center_z": (4, "double"),
    "length": (5, "float"),
    "width": (6, "float"),
    "height": (7, "float"),
    "heading": (8, "float"),
    "velocity_x": (9, "float"),
    "velocity_y": (10, "float"),
    "valid": (11, "int"),
}
_NEIGHBOUR: Schema = {"feature_id": (1, "int")}
_LANE: Schema = {
    "speed_limit_mph": (1, "double"),
    "type": (2, "int"),
    "polyline": (8, _POINT),
    "exit_lanes": (10, "int"),
    "left_neighbors": (11, _NEIGHBOUR),
    "right_neighbors": (12, _NEIGHBOUR),
}
_LINE: Schema = {"type": (1, "int"), "polyline": (2, _POINT)}
_AREA: Schema = {"polygon": (1, _POINT)}
_FEATURE: Schema = {
    "id": (1, "int"),
    "lane": (3, _LANE),
    "road_line": (4, _LINE),
    "road_edge": (5, _LINE),
    "stop_sign": (7, {"lane": (1, "int"), "position": (2, _POINT)}),
    "crosswalk": (8, _AREA),
    "speed_bump": (9, _AREA),
    "driveway": (10, _AREA),
}
_SIGNAL: Schema = {"lane": (1, "int"), "state": (2, "int"), "stop_point": (3, _POINT)}
SCENARIO: Schema = {
    "timestamps_seconds": (1, "double"),
    "tracks": (2, {"id": (1, "int"), "object_type": (2, "int"), "states": (3, _STATE)}),
    "objects_of_interest": (4, "int"),
    "scenario_id": (5, "bytes"),
    "sdc_track_index": (6, "int"),
    "dynamic_map_states": (7, {"lane_states": (1, _SIGNAL)}),
    "map_features": (8, _FEATURE),
    "tracks_to_predict": (11, {"track_index": (1, "int")}),
}
# For each type of road, the field of a feature that holds it, and the field of its points.
_KINDS = {
    RoadType.LANE: ("lane", "polyline"),
    RoadType.LINE: ("road_line", "polyline"),
    RoadType.EDGE: ("road_edge", "polyline"),
    RoadType.STOP_SIGN: ("stop_sign", "position"),
    RoadType.CROSSWALK: ("crosswalk", "polygon"),
    RoadType.SPEED_BUMP: ("speed_bump", "polygon"),
    RoadType.DRIVEWAY: ("driveway", "polygon"),
}


def recognises(keys: set[tuple[int, int]]) -> bool:
    """Tell a scenario by its tracks or its map. The perception dataset's frames have a time."""
    has_map = (8, DELIMITED) in keys and bool(keys & {(1, FIXED64), (5, DELIMITED)})
    return (2, DELIMITED) in keys or (has_map and (2, VARINT) not in keys)


def read(payload: bytes, name: str) -> Scene:
    scenario = Messages.of(payload, SCENARIO)
    times, _ = scenario.repeated("timestamps_seconds", MAX_STATES)
    if len(times) > 1:
        conventions.check_time_step("timestamps_seconds", float(np.ptp(times)) / (len(times) - 1))
    objects = _objects(scenario.each("tracks", MAX_OBJECTS))
    count, steps = objects["valid"].shape
    (predicted,) = scenario.each("tracks_to_predict", MAX_OBJECTS).scalars("track_index")
    interesting, _ = scenario.repeated("objects_of_interest", MAX_OBJECTS)
    roads = _roads(scenario.each("map_features", MAX_ROADS))
    return Scene(
        name=scenario.texts("scenario_id")[0] or name,
        **objects,
        sdc=scenario.scalars("sdc_track_index", missing=-1)[0].item(),
        to_predict=conventions.chosen("tracks_to_predict", predicted.tolist(), count),
        of_interest=np.isin(objects["id"], interesting),
        roads=roads,
        lights=_lights(scenario.each("dynamic_map_states", MAX_STATES), steps, roads),
    )


def _objects(tracks: Messages) -> dict[str, Any]:
    states = tracks.each("states", MAX_STATES)
    counts = states.counts.tolist()
    steps = max([1, *counts])
    for index, count in enumerate(counts):
        if count != steps:
            raise InputError(f"tracks[{index}].states has {count} entries; expected {steps}")
    check_logs(len(tracks), steps)
    x, y, z, length, width, height, heading, velocity_x, velocity_y, seen = (
        column.reshape(-1, steps) for column in states.scalars(*_STATE)
    )
    valid = seen != 0
    ids, codes = tracks.scalars("id", "object_type")
    types = conventions.object_types(codes)
    box = (conventions.last_valid(size, valid) for size in (length, width, height))
    return {
        "position": np.stack([x, y], axis=-1),
        "z": z if z[valid].any() else None,
        "heading": heading,
        "velocity": np.stack([velocity_x, velocity_y], axis=-1),
        "valid": valid,
        "type": types,
        "id": ids,
        **conventions.sizes(*box),
    }


def _roads(features: Messages) -> list[Road]:
    ids = features.scalars("id")[0].tolist()
    found: list[tuple[int, RoadType, int, tuple[Any, ...]]] = []  # index, type, points, details
    columns = [[np.empty(0)] * 3]
    room = MAX_POINTS
    for kind, (name, points_name) in _KINDS.items():
        messages = features.one(name)
        if len(messages.pieces):
            members = np.flatnonzero(messages.present)
            points = messages.each(points_name, room)
            room -= len(points)
            columns.append(points.scalars("x", "y", "z"))
            counts = points.counts[members].tolist()
            details = _details(kind, messages, members)
            found += zip(members.tolist(), repeat(kind), counts, details)
    line = np.empty((MAX_POINTS - room, 2))
    z = np.empty(MAX_POINTS - room)
    for axis, parts in zip((*line.T, z), zip(*columns, strict=True), strict=True):
        np.concatenate(parts, out=axis)
    found = [each for each in found if each[2]]
    indices = [each[0] for each in found]
    sizes = [each[2] for each in found]
    fields = [RoadFields(kind, ids[index], *details) for index, kind, _, details in found]
    roads = split_roads(lambda road: f"map_features[{indices[road]}]", line, z, sizes, fields)
    return [roads[road] for road in np.argsort(indices, kind="stable").tolist()]


def _details(kind: RoadType, messages: Messages, members: Integers) -> list[tuple[Any, ...]]:
    """Return, for each of the members, those of its `RoadFields` that follow the id."""
    if kind == RoadType.LANE:
        return _lane_details(messages, members)
    if kind == RoadType.STOP_SIGN:
        ruled = _grouped(*messages.repeated("lane", MAX_POINTS), members)
        return [(0, None, None, (), lanes) for lanes in ruled]
    if "type" in messages.schema:
        return [(subtype,) for subtype in messages.scalars("type")[0][members].tolist()]
    return [()] * len(members)


def _lane_details(lanes: Messages, members: Integers) -> list[tuple[Any, ...]]:
    subtypes, miles = lanes.scalars("type", "speed_limit_mph")
    speeds = np.maximum(miles, 0) * _MILE_AN_HOUR
    if not is_within(speeds, MAX_SPEED):
        index = int(speeds.argmax())
        raise InputError(f"{lanes.path(index, 'speed_limit_mph')} is {miles[index]:g}")
    limits = [speed or None for speed in speeds[members].tolist()]
    successors = _grouped(*lanes.repeated("exit_lanes", MAX_POINTS), members)
    left, right = (
        _grouped(side.scalars("feature_id")[0], side.owners, members)
        for side in (lanes.each(f"{side}_neighbors", MAX_POINTS) for side in ("left", "right"))
    )
    # A lane that leaves another's side and comes back is listed twice.
    beside = [tuple(dict.fromkeys(ids)) if ids else () for ids in map(operator.add, left, right)]
    return list(zip(subtypes[members].tolist(), limits, successors, beside, strict=True))


def _grouped(values: Integers, owners: Integers, members: Integers) -> list[tuple[int, ...]]:
    """Return the values of each member. Only members own any."""
    flat = tuple(values.tolist())
    bounds = [*np.searchsorted(owners, members).tolist(), len(flat)]
    return [flat[start:end] for start, end in pairwise(bounds)]


def _lights(moments: Messages, steps: int, roads: list[Road]) -> list[Light]:
    signals = moments.each("lane_states", MAX_STATES)
    lanes, states = signals.scalars("lane", "state")
    stops = signals.one("stop_point")
    points = np.stack(stops.scalars("x", "y"), axis=-1)
    placed = stops.present
    if not placed.all():
        known = conventions.lane_starts(roads)
        known.update(zip(lanes[placed].tolist(), points[placed], strict=True))
        placed = np.isin(lanes, list(known))
        points[placed] = np.reshape([known[lane] for lane in lanes[placed].tolist()], (-1, 2))
    sightings = (each.compress(placed, axis=0) for each in (signals.owners, lanes, states, points))
    try:
        return conventions.gather_lights(steps, *sightings)
    except InputError as error:
        raise InputError(f"dynamic_map_states: {error}") from None
