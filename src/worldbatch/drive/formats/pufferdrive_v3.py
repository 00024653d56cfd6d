"""The layout of PufferDrive's maps that has lane links and traffic controls."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.fields import MAX_SPEED
from worldbatch.drive.formats import conventions
from worldbatch.drive.formats.pufferdrive_parts import Parts, Singles, Track
from worldbatch.drive.formats.words import Words
from worldbatch.drive.limits import (
    MAX_OBJECTS,
    MAX_POINTS,
    MAX_ROADS,
    MAX_STATES,
)
from worldbatch.drive.roads import Light, LightState, RoadFields, RoadType
from worldbatch.util.errors import InputError

# The type and subtype for each code. Waymo has no subtype for a bus lane, which is 4.
_ROAD_TYPES = {
    **{code: (RoadType.LANE, code if code < 4 else 0) for code in range(10)},
    **{10 + subtype: (RoadType.LINE, subtype) for subtype in range(10)},
    **{20 + subtype: (RoadType.EDGE, subtype) for subtype in range(10)},
    31: (RoadType.CROSSWALK, 0),
    32: (RoadType.SPEED_BUMP, 0),
}
_LIGHT = 1
_STOP_SIGN = 2
_LIGHT_STATES = {1: LightState.STOP, 2: LightState.CAUTION, 3: LightState.GO}
_MAX_LINKS = 64  # lanes that enter one, that leave one, or that one control rules


class _Control(NamedTuple):
    type: int
    middle: Singles  # [3], of the stop line
    states: NDArray[np.int32]
    lanes: list[int]


def read(words: Words) -> Parts:
    agents = words.count("the number of agents", MAX_OBJECTS)
    roads = words.count("the number of roads", MAX_ROADS)
    control_count = words.count("the number of traffic controls", MAX_ROADS)
    props = words.count("the number of objects", MAX_OBJECTS)
    parts = Parts(tracks=[_read_agent(words, f"agents[{index}]") for index in range(agents)])
    room = MAX_POINTS
    for index in range(roads):
        line, fields = _read_road(words, f"roads[{index}]", room)
        room -= line.shape[1]
        parts.lines.append(line)
        parts.roads.append(fields)
    controls = [_read_control(words, f"controls[{index}]") for index in range(control_count)]
    for index in range(props):  # PufferDrive does not simulate these either
        words.integers(f"objects[{index}]", 2)
        steps = words.count(f"the steps of objects[{index}]", MAX_STATES)
        words.integers(f"objects[{index}]", 10 * steps)
    words.floats("lane_graph", len(words.listed("lane_graph", MAX_ROADS)) ** 2)
    _read_metadata(words, parts)
    _skip_tails(words, parts, control_count)
    _add_controls(parts, controls)
    return parts


def _read_agent(words: Words, field: str) -> Track:
    id, kind = words.integers(field, 2).tolist()
    steps = words.count(f"the steps of {field}", MAX_STATES)
    log = words.floats(field, 9 * steps).reshape(9, steps)
    valid = words.integers(f"{field}.valid", steps)
    words.listed(f"{field}.route", MAX_ROADS)
    words.integer(f"{field}.route_gt_len")
    goal = words.floats(f"{field}.goal", 3)[:2]
    expert = words.integer(f"{field}.mark_as_expert") != 0
    seen = np.flatnonzero(valid)
    size = log[6:, seen[-1]] if len(seen) else np.zeros(3, np.float32)
    return Track(id, kind, log[:6], valid, size, goal, expert)


def _read_road(words: Words, field: str, room: int) -> tuple[Singles, RoadFields]:
    id, code = words.integers(field, 2).tolist()
    points = words.count(f"the points of {field}", room)
    line = words.floats(field, 4 * points).reshape(4, points)[:3]
    if code not in _ROAD_TYPES:
        return line[:, :0], RoadFields(RoadType.LINE)
    kind, subtype = _ROAD_TYPES[code]
    if kind != RoadType.LANE:
        return line, RoadFields(kind, id, subtype)
    words.listed(f"{field}.entry_lanes", _MAX_LINKS)
    exits = tuple(words.listed(f"{field}.exit_lanes", _MAX_LINKS).tolist())
    limit = words.floats(f"{field}.speed_limit", 1).item()
    if not limit <= MAX_SPEED:
        raise InputError(f"{field}.speed_limit is {limit:g}")
    words.floats(f"{field}.length", 1 + points)
    return line, RoadFields(kind, id, subtype, limit if limit > 0 else None, exits)


def _read_control(words: Words, field: str) -> _Control:
    _, kind = words.integers(field, 2).tolist()
    middle = words.floats(f"{field}.stop_line", 6).reshape(2, 3).mean(axis=0)
    words.floats(f"{field}.heading", 1)
    states = words.listed(f"{field}.states", MAX_STATES)
    return _Control(kind, middle, states, words.listed(f"{field}.lanes", _MAX_LINKS).tolist())


def _read_metadata(words: Words, parts: Parts) -> None:
    parts.others["scenario_id"] = words.text("scenario_id", 128)
    words.text("dataset", 32)
    words.integer("log_length")
    seconds = words.floats("log_dt", 1).item()
    if parts.steps > 1:
        conventions.check_time_step("log_dt", seconds)
    for name, field in (
        ("of_interest", "objects_of_interest"),
        ("to_predict", "tracks_to_predict"),
    ):
        indices = words.listed(field, MAX_OBJECTS).tolist()
        parts.others[name] = conventions.chosen(field, indices, len(parts.tracks))
    parts.others["sdc"] = 0 if parts.tracks else -1


def _skip_tails(words: Words, parts: Parts, controls: int) -> None:
    """Pass over the optional sections: phases of lights, widths of lanes and speed zones."""
    roads = zip(parts.lines, parts.roads, strict=True)
    lanes = [line.shape[1] for line, road in roads if road.type == RoadType.LANE]
    sizes = {"TLPHASE1": 2 * controls, "LANEWID1": sum(lanes), "SPDZONE1": len(lanes)}
    while words.bytes_left:
        tag = words.text("the tag of an optional section", 8)
        if tag not in sizes:
            raise InputError(f"has an unknown or repeated section {tag!r}")
        words.integers(tag, sizes.pop(tag))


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
