"""PufferDrive's binary maps. They state no layout, so the one that fits the file is taken.

The labels of the layouts are ours. To v1, v2 adds ids, the self-driving car and tracks to predict;
v2b a scenario id; and v3 lane links, speed limits, lights and stop signs. v2b and v3 have been
tried only on files that the tests write.

Not kept: roads of unknown type; from v3, routes, yield signs, objects that are not agents, speed
zones and the phases of junctions. PufferDrive's converter makes lanes of all but the edges of
GPUDrive's older JSON, which cannot be undone.
"""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.formats import conventions
from worldbatch.drive.formats.binary_reader import BinaryReader
from worldbatch.drive.formats.files import ForeignFileError, read_bytes, read_head
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import (
    MAX_COORDINATE,
    MAX_OBJECTS,
    MAX_POINTS,
    MAX_ROADS,
    MAX_SPEED,
    MAX_STATES,
    check_logs,
)
from worldbatch.drive.scene.roads import (
    Light,
    LightState,
    RoadFields,
    RoadType,
    lane_widths,
    split_roads,
)
from worldbatch.util.errors import InputError

Singles = NDArray[np.float32]

NEWER_MAGIC = b"123DRIVE"  # starts the files of the 123Drive converter that have sections

_SCENARIO_ID_BYTES = 16
_USUAL_NAME = re.compile(r"map_\d+")

_LIGHT = 1
_STOP_SIGN = 2
_LIGHT_STATES = {1: LightState.STOP, 2: LightState.CAUTION, 3: LightState.GO}
_MAX_LINKS = 64  # lanes that enter one, that leave one, or that one control rules


class Track(NamedTuple):
    id: int
    type: int
    log: Singles  # [6, steps]: x, y, z, heading, and the velocity's x and y
    valid: NDArray[np.int32]  # [steps]
    size: Singles  # length, width and height
    goal: Singles  # x and y
    expert: bool


@dataclass
class Parts:
    tracks: list[Track] = dataclasses.field(default_factory=list)
    lines: list[Singles] = dataclasses.field(default_factory=list)  # each [3, points]
    roads: list[RoadFields] = dataclasses.field(default_factory=list)  # one for each line
    others: dict[str, Any] = dataclasses.field(default_factory=dict)  # arguments of `Scene`
    may_hold_degrees: bool = False

    @property
    def steps(self) -> int:
        return max([1, *(len(track.valid) for track in self.tracks)])

    def to_scene(self, name: str) -> Scene:
        tracks = self.tracks
        steps = self.steps
        check_logs(len(tracks), steps)
        logs = np.zeros((len(tracks), steps, 6))
        valid = np.zeros((len(tracks), steps), bool)
        for index, track in enumerate(tracks):
            logs[index, : len(track.valid)] = track.log.T
            valid[index, : len(track.valid)] = track.valid != 0
        centres = logs[..., :3]
        heading = logs[..., 3]
        velocity = logs[..., 4:]
        if self.may_hold_degrees:
            heading = conventions.in_radians(heading, velocity, valid)
        ground = np.hstack([np.empty((3, 0)), *self.lines]).T
        z, ground_z = conventions.heights(centres, valid, ground)
        counts = [line.shape[1] for line in self.lines]
        types = conventions.object_types(np.array([track.type for track in tracks], np.int64))
        ids = [track.id for track in tracks]
        length, width, height = np.reshape([track.size for track in tracks], (-1, 3)).T
        return Scene(
            name=name,
            position=centres[..., :2],
            z=z,
            heading=heading,
            velocity=velocity,
            valid=valid,
            type=types,
            id=ids if any(ids) else None,  # the converter writes 0 for an id that it lacks
            length=length,
            width=width,
            height=height,
            goal=np.reshape([track.goal for track in tracks], (-1, 2)),
            expert=[track.expert for track in tracks],
            roads=split_roads("roads[{}]".format, ground[:, :2], ground_z, counts, self.roads),
            **self.others,
        )


# Lane, line, edge, stop sign and so on.
_ROAD_TYPES = {4 + kind: kind for kind in RoadType if kind != RoadType.YIELD_SIGN}


def recognises(head: bytes) -> bool:
    return any(_starts_like(layout, head) for layout in _LAYOUTS)


def read(path: Path, name: str) -> Scene:
    head = read_head(path)
    likely = [layout for layout in _LAYOUTS if _starts_like(layout, head)]
    if not likely and not _USUAL_NAME.fullmatch(name):
        raise ForeignFileError("is not a scene: it starts like none of PufferDrive's layouts")
    content = read_bytes(path)
    failures = []
    for layout in likely or _LAYOUTS:
        reader = BinaryReader(content)
        try:
            parts = _LAYOUTS[layout](reader)
            reader.finish()
        except InputError as error:
            failures.append((reader.position, f"{error} (PufferDrive's layout {layout})"))
        else:
            return parts.to_scene(name)
    raise InputError(max(failures)[1])  # of the layout that got furthest


def _starts_like(layout: str, head: bytes) -> bool:
    """Tell whether a header is followed by a type, a count and a coordinate."""
    reader = BinaryReader(head)
    try:
        if layout == "v2b" and not reader.text("", _SCENARIO_ID_BYTES).isprintable():
            return False
        if layout in ("v2", "v2b") and (
            reader.integer("") < -1 or (reader.listed("", 1000) < 0).any()
        ):
            return False
        counts = reader.integers("", 4 if layout == "v3" else 2).tolist()
        if layout == "v1":
            kind, points = reader.integers("", 2).tolist()
        elif layout == "v3":
            index, kind, points = reader.integers("", 3).tolist()
            if index:
                return False
        else:
            _, kind, _, points = reader.integers("", 4).tolist()
        x = abs(reader.floats("", 1).item())
    except InputError:
        return False
    kinds = range(1, 5) if counts[0] else range(33) if layout == "v3" else _ROAD_TYPES
    # Small whole numbers, which other binary files are full of, read as tiny floats.
    is_coordinate = x == 0 or 1e-30 < x <= MAX_COORDINATE
    return min(counts) >= 0 and any(counts[:2]) and kind in kinds and points > 0 and is_coordinate


def _read_v1(reader: BinaryReader) -> Parts:
    return _read_entities(reader, Parts(may_hold_degrees=True), has_ids=False)


def _read_v2(reader: BinaryReader, has_scenario_id: bool) -> Parts:
    scenario_id = reader.text("scenario_id", _SCENARIO_ID_BYTES) if has_scenario_id else None
    sdc = reader.integer("sdc_track_index")
    predicted = reader.listed("tracks_to_predict", MAX_OBJECTS).tolist()
    had_metadata = sdc != -1 or bool(predicted)
    parts = _read_entities(reader, Parts(may_hold_degrees=not had_metadata), has_ids=True)
    parts.others = {"scenario_id": scenario_id, "sdc": sdc}
    if had_metadata:
        objects = len(parts.tracks)
        parts.others["to_predict"] = conventions.chosen("tracks_to_predict", predicted, objects)
    return parts


def _read_entities(reader: BinaryReader, parts: Parts, has_ids: bool) -> Parts:
    objects = reader.count("the number of objects", MAX_OBJECTS)
    roads = reader.count("the number of roads", MAX_ROADS)
    for index in range(objects):
        field = f"objects[{index}]"
        kind, id = _type_and_id(reader, field, has_ids)
        steps = reader.count(f"the steps of {field}", MAX_STATES)
        log = reader.floats(field, 7 * steps).reshape(7, steps)
        valid = reader.integers(f"{field}.valid", steps)
        width, length, height, *goal, _ = reader.floats(field, 6)
        expert = reader.integer(f"{field}.mark_as_expert") != 0
        log = log[[0, 1, 2, 6, 3, 4]]
        size = np.array([length, width, height])
        parts.tracks.append(Track(id, kind, log, valid, size, np.array(goal), expert))
    room = MAX_POINTS
    for index in range(roads):
        field = f"roads[{index}]"
        kind, id = _type_and_id(reader, field, has_ids)
        points = reader.count(f"the points of {field}", room)
        room -= points
        line = reader.floats(field, 3 * points).reshape(3, points)
        reader.integers(field, 7)  # a size, a goal and a flag, which only objects use
        parts.lines.append(line if kind in _ROAD_TYPES else line[:, :0])
        parts.roads.append(RoadFields(_ROAD_TYPES.get(kind, RoadType.LANE), id))
    if not any(road.id for road in parts.roads):
        parts.roads = [RoadFields(road.type) for road in parts.roads]
    return parts


def _type_and_id(reader: BinaryReader, field: str, has_ids: bool) -> tuple[int, int]:
    if not has_ids:
        return reader.integer(field), 0
    _map_number, kind, id = reader.integers(field, 3).tolist()
    return kind, id


# The type and subtype for each code. Waymo has no subtype for a bus lane, which is 4.
_V3_ROAD_TYPES = {
    **{code: (RoadType.LANE, code if code < 4 else 0) for code in range(10)},
    **{10 + subtype: (RoadType.LINE, subtype) for subtype in range(10)},
    **{20 + subtype: (RoadType.EDGE, subtype) for subtype in range(10)},
    31: (RoadType.CROSSWALK, 0),
    32: (RoadType.SPEED_BUMP, 0),
}


class _Control(NamedTuple):
    type: int
    middle: Singles  # [3], of the stop line
    states: NDArray[np.int32]
    lanes: list[int]


def _read_v3(reader: BinaryReader) -> Parts:
    agents = reader.count("the number of agents", MAX_OBJECTS)
    roads = reader.count("the number of roads", MAX_ROADS)
    control_count = reader.count("the number of traffic controls", MAX_ROADS)
    props = reader.count("the number of objects", MAX_OBJECTS)
    parts = Parts(tracks=[_read_agent(reader, f"agents[{index}]") for index in range(agents)])
    room = MAX_POINTS
    for index in range(roads):
        line, fields = _read_road(reader, f"roads[{index}]", room)
        room -= line.shape[1]
        parts.lines.append(line)
        parts.roads.append(fields)
    controls = [_read_control(reader, f"controls[{index}]") for index in range(control_count)]
    for index in range(props):  # PufferDrive does not simulate these either
        reader.integers(f"objects[{index}]", 2)
        steps = reader.count(f"the steps of objects[{index}]", MAX_STATES)
        reader.integers(f"objects[{index}]", 10 * steps)
    reader.floats("lane_graph", len(reader.listed("lane_graph", MAX_ROADS)) ** 2)
    _read_metadata(reader, parts)
    _read_tails(reader, parts, control_count)
    _add_controls(parts, controls)
    return parts


def _read_agent(reader: BinaryReader, field: str) -> Track:
    id, kind = reader.integers(field, 2).tolist()
    steps = reader.count(f"the steps of {field}", MAX_STATES)
    log = reader.floats(field, 9 * steps).reshape(9, steps)
    valid = reader.integers(f"{field}.valid", steps)
    reader.listed(f"{field}.route", MAX_ROADS)
    reader.integer(f"{field}.route_gt_len")
    goal = reader.floats(f"{field}.goal", 3)[:2]
    expert = reader.integer(f"{field}.mark_as_expert") != 0
    seen = np.flatnonzero(valid)
    size = log[6:, seen[-1]] if len(seen) else np.zeros(3, np.float32)
    return Track(id, kind, log[:6], valid, size, goal, expert)


def _read_road(reader: BinaryReader, field: str, room: int) -> tuple[Singles, RoadFields]:
    id, code = reader.integers(field, 2).tolist()
    points = reader.count(f"the points of {field}", room)
    line = reader.floats(field, 4 * points).reshape(4, points)[:3]
    if code not in _V3_ROAD_TYPES:
        return line[:, :0], RoadFields(RoadType.LINE)
    kind, subtype = _V3_ROAD_TYPES[code]
    if kind != RoadType.LANE:
        return line, RoadFields(kind, id, subtype)
    reader.listed(f"{field}.entry_lanes", _MAX_LINKS)
    exits = tuple(reader.listed(f"{field}.exit_lanes", _MAX_LINKS).tolist())
    limit = reader.floats(f"{field}.speed_limit", 1).item()
    if not limit <= MAX_SPEED:
        raise InputError(f"{field}.speed_limit is {limit:g}")
    reader.floats(f"{field}.length", 1 + points)
    return line, RoadFields(kind, id, subtype, limit if limit > 0 else None, exits)


def _read_control(reader: BinaryReader, field: str) -> _Control:
    _, kind = reader.integers(field, 2).tolist()
    middle = reader.floats(f"{field}.stop_line", 6).reshape(2, 3).mean(axis=0)
    reader.floats(f"{field}.heading", 1)
    states = reader.listed(f"{field}.states", MAX_STATES)
    return _Control(kind, middle, states, reader.listed(f"{field}.lanes", _MAX_LINKS).tolist())


def _read_metadata(reader: BinaryReader, parts: Parts) -> None:
    parts.others["scenario_id"] = reader.text("scenario_id", 128)
    reader.text("dataset", 32)
    reader.integer("log_length")
    seconds = reader.floats("log_dt", 1).item()
    if parts.steps > 1:
        conventions.check_time_step("log_dt", seconds)
    for name, field in (
        ("of_interest", "objects_of_interest"),
        ("to_predict", "tracks_to_predict"),
    ):
        indices = reader.listed(field, MAX_OBJECTS).tolist()
        parts.others[name] = conventions.chosen(field, indices, len(parts.tracks))
    parts.others["sdc"] = 0 if parts.tracks else -1


def _read_tails(reader: BinaryReader, parts: Parts, controls: int) -> None:
    """Read the optional widths of lanes, and pass over phases of lights and speed zones."""
    lanes = [index for index, road in enumerate(parts.roads) if road.type == RoadType.LANE]
    sizes = {"TLPHASE1": 2 * controls, "LANEWID1": 0, "SPDZONE1": len(lanes)}
    while reader.bytes_left:
        tag = reader.text("the tag of an optional section", 8)
        if tag not in sizes:
            raise InputError(f"has an unknown or repeated section {tag!r}")
        reader.integers(tag, sizes.pop(tag))
        if tag == "LANEWID1":
            for index in lanes:
                points = parts.lines[index].shape[1]
                width = lane_widths(f"roads[{index}].width", reader.floats(tag, points), points)
                parts.roads[index] = parts.roads[index]._replace(width=width)


def _add_controls(parts: Parts, controls: list[_Control]) -> None:
    steps = parts.steps
    signals = sum(len(control.lanes) or 1 for control in controls if control.type == _LIGHT)
    conventions.check_lights(signals, steps)
    lights = parts.others["lights"] = []
    for index, control in enumerate(controls):
        if control.type == _STOP_SIGN:
            parts.lines.append(control.middle[:, None])
            parts.roads.append(RoadFields(RoadType.STOP_SIGN, lanes=tuple(control.lanes)))
        elif control.type == _LIGHT:
            states = np.zeros(steps, np.uint8)
            for code, state in _LIGHT_STATES.items():
                states[np.flatnonzero(control.states[:steps] == code)] = state
            try:
                lights += [
                    Light(control.middle[:2], states, lane) for lane in control.lanes or [-1]
                ]
            except InputError as error:
                raise InputError(f"controls[{index}]: {error}") from None


_LAYOUTS: dict[str, Callable[[BinaryReader], Parts]] = {
    "v1": _read_v1,
    "v2": partial(_read_v2, has_scenario_id=False),
    "v2b": partial(_read_v2, has_scenario_id=True),
    "v3": _read_v3,
}
