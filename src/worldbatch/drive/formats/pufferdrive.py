"""PufferDrive's binary maps. They state no layout, so the one that fits the file is taken."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from worldbatch.drive.fields import MAX_COORDINATE
from worldbatch.drive.formats import conventions, pufferdrive_v3
from worldbatch.drive.formats.files import ForeignFileError, read_bytes, read_head
from worldbatch.drive.formats.pufferdrive_parts import Parts, Track
from worldbatch.drive.formats.words import Words
from worldbatch.drive.limits import MAX_OBJECTS, MAX_POINTS, MAX_ROADS, MAX_STATES
from worldbatch.drive.roads import RoadFields, RoadType
from worldbatch.drive.scene import Scene
from worldbatch.util.errors import InputError

_ROAD_TYPES = {4 + kind: kind for kind in RoadType}  # lane, line, edge, stop sign and so on
_SCENARIO_ID_BYTES = 16
_USUAL_NAME = re.compile(r"map_\d+")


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
        words = Words(content)
        try:
            parts = _LAYOUTS[layout](words)
            words.finish()
        except InputError as error:
            failures.append((words.position, f"{error} (PufferDrive's layout {layout})"))
        else:
            return parts.to_scene(name)
    raise InputError(max(failures)[1])  # of the layout that got furthest


def _starts_like(layout: str, head: bytes) -> bool:
    """Tell whether a header is followed by a type, a count and a coordinate."""
    words = Words(head)
    try:
        if layout == "v2b" and not words.text("", _SCENARIO_ID_BYTES).isprintable():
            return False
        if layout in ("v2", "v2b") and (
            words.integer("") < -1 or (words.listed("", 1000) < 0).any()
        ):
            return False
        counts = words.integers("", 4 if layout == "v3" else 2).tolist()
        if layout == "v1":
            kind, points = words.integers("", 2).tolist()
        elif layout == "v3":
            index, kind, points = words.integers("", 3).tolist()
            if index:
                return False
        else:
            _, kind, _, points = words.integers("", 4).tolist()
        x = abs(words.floats("", 1).item())
    except InputError:
        return False
    kinds = range(1, 5) if counts[0] else range(33) if layout == "v3" else _ROAD_TYPES
    # Small whole numbers, which other binary files are full of, read as tiny floats.
    is_coordinate = x == 0 or 1e-30 < x <= MAX_COORDINATE
    return min(counts) >= 0 and any(counts[:2]) and kind in kinds and points > 0 and is_coordinate


def _read_v1(words: Words) -> Parts:
    return _read_entities(words, Parts(may_hold_degrees=True), has_ids=False)


def _read_v2(words: Words, has_scenario_id: bool) -> Parts:
    scenario_id = words.text("scenario_id", _SCENARIO_ID_BYTES) if has_scenario_id else None
    sdc = words.integer("sdc_track_index")
    predicted = words.listed("tracks_to_predict", MAX_OBJECTS).tolist()
    had_metadata = sdc != -1 or bool(predicted)
    parts = _read_entities(words, Parts(may_hold_degrees=not had_metadata), has_ids=True)
    parts.others = {"scenario_id": scenario_id, "sdc": sdc}
    if had_metadata:
        objects = len(parts.tracks)
        parts.others["to_predict"] = conventions.chosen("tracks_to_predict", predicted, objects)
    return parts


def _read_entities(words: Words, parts: Parts, has_ids: bool) -> Parts:
    objects = words.count("the number of objects", MAX_OBJECTS)
    roads = words.count("the number of roads", MAX_ROADS)
    for index in range(objects):
        field = f"objects[{index}]"
        kind, id = _type_and_id(words, field, has_ids)
        steps = words.count(f"the steps of {field}", MAX_STATES)
        log = words.floats(field, 7 * steps).reshape(7, steps)
        valid = words.integers(f"{field}.valid", steps)
        width, length, height, *goal, _ = words.floats(field, 6)
        expert = words.integer(f"{field}.mark_as_expert") != 0
        log = log[[0, 1, 2, 6, 3, 4]]
        size = np.array([length, width, height])
        parts.tracks.append(Track(id, kind, log, valid, size, np.array(goal), expert))
    room = MAX_POINTS
    for index in range(roads):
        field = f"roads[{index}]"
        kind, id = _type_and_id(words, field, has_ids)
        points = words.count(f"the points of {field}", room)
        room -= points
        line = words.floats(field, 3 * points).reshape(3, points)
        words.integers(field, 7)  # a size, a goal and a flag, which only objects use
        parts.lines.append(line if kind in _ROAD_TYPES else line[:, :0])
        parts.roads.append(RoadFields(_ROAD_TYPES.get(kind, RoadType.LANE), id))
    if not any(road.id for road in parts.roads):
        parts.roads = [RoadFields(road.type) for road in parts.roads]
    return parts


def _type_and_id(words: Words, field: str, has_ids: bool) -> tuple[int, int]:
    if not has_ids:
        return words.integer(field), 0
    _map_number, kind, id = words.integers(field, 3).tolist()
    return kind, id


_LAYOUTS: dict[str, Callable[[Words], Parts]] = {
    "v1": _read_v1,
    "v2": partial(_read_v2, has_scenario_id=False),
    "v2b": partial(_read_v2, has_scenario_id=True),
    "v3": pufferdrive_v3.read,
}
