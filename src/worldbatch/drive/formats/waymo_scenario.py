"""The `Scenario` records of the Waymo Open Motion Dataset.

Not kept: lidar, camera tokens, route paths, the difficulty of a prediction, a lane's boundary
segments, and the extent of its neighbours.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from worldbatch.drive.formats import conventions
from worldbatch.drive.formats.protobuf import (
    Field,
    MessageType,
    Schema,
    WireType,
    columns,
    entries,
    repeated,
    text,
    unread,
)
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import (
    MAX_OBJECTS,
    MAX_POINTS,
    MAX_ROADS,
    MAX_SPEED,
    check_limit,
    check_logs,
)
from worldbatch.drive.scene.roads import Light, Road, RoadFields, RoadType, split_roads
from worldbatch.util.errors import InputError

_MILE_AN_HOUR = 0.44704  # metres a second

# The names and numbers are those of scenario.proto and map.proto.
_POINT: Schema = {"x": Field(1, "double"), "y": Field(2, "double"), "z": Field(3, "double")}
_STATE: Schema = {
    "center_x": Field(2, "double"),
    "center_y": Field(3, "double"),
    "center_z": Field(4, "double"),
    "length": Field(5, "float"),
    "width": Field(6, "float"),
    "height": Field(7, "float"),
    "heading": Field(8, "float"),
    "velocity_x": Field(9, "float"),
    "velocity_y": Field(10, "float"),
    "valid": Field(11, "int64"),
}
_TRACK: Schema = {
    "id": Field(1, "int64"),
    "object_type": Field(2, "int64"),
    "states": repeated(3, _STATE),
}
_NEIGHBOUR: Schema = {
    "feature_id": Field(1, "int64"),
    "self_start_index": unread(2, "int64"),
    "self_end_index": unread(3, "int64"),
    "neighbor_start_index": unread(4, "int64"),
    "neighbor_end_index": unread(5, "int64"),
    "boundaries": unread(6, "bytes"),
}
_LANE: Schema = {
    "speed_limit_mph": Field(1, "double"),
    "type": Field(2, "int64"),
    "interpolating": unread(3, "int64"),
    "polyline": repeated(8, _POINT),
    "entry_lanes": unread(9, "bytes"),
    "exit_lanes": repeated(10, "int64"),
    "left_neighbors": repeated(11, _NEIGHBOUR),
    "right_neighbors": repeated(12, _NEIGHBOUR),
    "left_boundaries": unread(13, "bytes"),
    "right_boundaries": unread(14, "bytes"),
}
_LINE: Schema = {"type": Field(1, "int64"), "polyline": repeated(2, _POINT)}
_AREA: Schema = {"polygon": repeated(1, _POINT)}
_FEATURE: Schema = {
    "id": Field(1, "int64"),
    "lane": Field(3, _LANE),
    "road_line": Field(4, _LINE),
    "road_edge": Field(5, _LINE),
    "stop_sign": Field(7, {"lane": repeated(1, "int64"), "position": repeated(2, _POINT)}),
    "crosswalk": Field(8, _AREA),
    "speed_bump": Field(9, _AREA),
    "driveway": Field(10, _AREA),
}
_SIGNAL: Schema = {
    "lane": Field(1, "int64"),
    "state": Field(2, "int64"),
    "stop_point": Field(3, _POINT),
}
_PREDICTION: Schema = {"track_index": Field(1, "int64"), "difficulty": unread(2, "int64")}
SCENARIO = MessageType(
    {
        "timestamps_seconds": repeated(1, "double"),
        "tracks": repeated(2, _TRACK),
        "objects_of_interest": repeated(4, "int64"),
        "scenario_id": Field(5, "bytes"),
        "sdc_track_index": Field(6, "int64"),
        "dynamic_map_states": repeated(7, {"lane_states": repeated(1, _SIGNAL)}),
        "map_features": repeated(8, _FEATURE),
        "current_time_index": unread(10, "int64"),
        "tracks_to_predict": repeated(11, _PREDICTION),
        "compressed_frame_laser_data": unread(12, "bytes"),
        "frame_camera_tokens": unread(13, "bytes"),
    }
)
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
    has_times_or_id = bool(keys & {(1, WireType.FIXED64), (5, WireType.DELIMITED)})
    has_map = (8, WireType.DELIMITED) in keys and has_times_or_id
    return (2, WireType.DELIMITED) in keys or (has_map and (2, WireType.VARINT) not in keys)


def read(payload: bytes, name: str) -> Scene:
    scenario = SCENARIO.parse(payload)
    times = np.fromiter(scenario.timestamps_seconds, float)
    if len(times) > 1:
        conventions.check_time_step("timestamps_seconds", float(np.ptp(times)) / (len(times) - 1))
    objects = _objects(entries(scenario, "tracks", MAX_OBJECTS))
    count, steps = objects["valid"].shape
    predicted = [each.track_index for each in entries(scenario, "tracks_to_predict", MAX_OBJECTS)]
    interesting = list(entries(scenario, "objects_of_interest", MAX_OBJECTS))
    roads = _roads(entries(scenario, "map_features", MAX_ROADS))
    return Scene(
        name=text("scenario_id", scenario.scenario_id) or name,
        **objects,
        sdc=scenario.sdc_track_index if scenario.HasField("sdc_track_index") else -1,
        to_predict=conventions.chosen("tracks_to_predict", predicted, count),
        of_interest=np.isin(objects["id"], interesting),
        roads=roads,
        lights=_lights(scenario.dynamic_map_states, steps, roads),
    )


def _objects(tracks: Sequence[Any]) -> dict[str, Any]:
    counts = [len(track.states) for track in tracks]
    steps = max([1, *counts])
    for index, count in enumerate(counts):
        if count != steps:
            raise InputError(f"tracks[{index}].states has {count} entries; expected {steps}")
    check_logs(len(tracks), steps)
    logs = np.empty((len(_STATE), len(tracks), steps))
    for index, track in enumerate(tracks):
        logs[:, index] = columns(track.states, *_STATE)
    x, y, z, length, width, height, heading, velocity_x, velocity_y, seen = logs
    valid = seen != 0
    codes = np.array([track.object_type for track in tracks], np.int64)
    return {
        "position": np.stack([x, y], axis=-1),
        "z": z if z[valid].any() else None,
        "heading": heading,
        "velocity": np.stack([velocity_x, velocity_y], axis=-1),
        "valid": valid,
        "type": conventions.object_types(codes),
        "id": np.array([track.id for track in tracks], np.int64),
        "length": conventions.last_valid(length, valid),
        "width": conventions.last_valid(width, valid),
        "height": conventions.last_valid(height, valid),
    }


def _roads(features: Sequence[Any]) -> list[Road]:
    labels = []
    lines = []
    fields = []
    for index, feature in enumerate(features):
        for kind, (name, points_name) in _KINDS.items():
            if feature.HasField(name):
                labels.append(f"map_features[{index}]")
                road = getattr(feature, name)
                lines.append(getattr(road, points_name))
                fields.append(_road_fields(labels[-1], kind, feature.id, road))
    counts = [len(line) for line in lines]
    check_limit("road points", sum(counts), MAX_POINTS)
    xyz = np.hstack([np.empty((3, 0)), *(columns(line, *_POINT) for line in lines)]).T
    return split_roads(labels.__getitem__, xyz[:, :2], xyz[:, 2], counts, fields)


def _road_fields(label: str, kind: RoadType, id: int, road: Any) -> RoadFields:
    if kind == RoadType.STOP_SIGN:
        return RoadFields(kind, id, lanes=tuple(entries(road, "lane", MAX_POINTS)))
    if kind in (RoadType.LINE, RoadType.EDGE):
        return RoadFields(kind, id, road.type)
    if kind != RoadType.LANE:
        return RoadFields(kind, id)
    limit = road.speed_limit_mph * _MILE_AN_HOUR
    if not limit <= MAX_SPEED:
        raise InputError(f"{label}.lane.speed_limit_mph is {road.speed_limit_mph:g}")
    # A lane that leaves another's side and comes back is listed twice.
    left = tuple(dict.fromkeys(it.feature_id for it in road.left_neighbors))
    right = tuple(dict.fromkeys(it.feature_id for it in road.right_neighbors))
    beside = tuple(dict.fromkeys(left + right))
    successors = tuple(entries(road, "exit_lanes", MAX_POINTS))
    known_limit = limit if limit > 0 else None
    return RoadFields(kind, id, road.type, known_limit, successors, beside, left=left, right=right)


def _lights(map_states: Sequence[Any], steps: int, roads: list[Road]) -> list[Light]:
    sightings = [(step, it) for step, each in enumerate(map_states) for it in each.lane_states]
    codes = np.array([(step, it.lane, it.state) for step, it in sightings], np.int64)
    seen_at, lanes, states = codes.reshape(-1, 3).T
    points = columns([it.stop_point for _, it in sightings], "x", "y").T
    placed = np.array([it.HasField("stop_point") for _, it in sightings], bool)
    if not placed.all():
        known = conventions.lane_starts(roads)
        known.update(zip(lanes[placed].tolist(), points[placed], strict=True))
        placed = np.isin(lanes, list(known))
        points[placed] = np.reshape([known[lane] for lane in lanes[placed].tolist()], (-1, 2))
    try:
        return conventions.gather_lights(
            steps, seen_at[placed], lanes[placed], states[placed], points[placed]
        )
    except InputError as error:
        raise InputError(f"dynamic_map_states: {error}") from None
