"""GPUDrive's scene JSON, current and older."""

import codecs
import json
import re
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np

from worldbatch.core.errors import InputError, unknown
from worldbatch.drive.fields import Flags, Floats
from worldbatch.drive.formats.files import ForeignFileError, read_bytes
from worldbatch.drive.roads import Road, RoadType
from worldbatch.drive.scene import ObjectType, Scene

_OBJECT_TYPES = {
    "vehicle": ObjectType.VEHICLE,
    "pedestrian": ObjectType.PEDESTRIAN,
    "cyclist": ObjectType.CYCLIST,
    "other": ObjectType.OTHER,
    "unset": ObjectType.OTHER,
}
_ROAD_TYPES = {
    "lane": RoadType.LANE,
    "road_line": RoadType.LINE,
    "road_edge": RoadType.EDGE,
    "stop_sign": RoadType.STOP_SIGN,
    "crosswalk": RoadType.CROSSWALK,
    "speed_bump": RoadType.SPEED_BUMP,
    "driveway": RoadType.DRIVEWAY,
}
_SCENE_KEY = re.compile(rb'"(objects|roads|scenario_id)"')
_MAX_UNWRAPPED_RADIANS = 6 * np.pi  # Waymo's headings run past two turns


# A scene holds some 30,000 points, which the garbage collector need not track.
class _Point(msgspec.Struct, gc=False):
    x: float
    y: float


class _Object(msgspec.Struct):
    position: list[_Point]
    heading: list[float]
    velocity: list[_Point]
    valid: list[bool]
    length: float
    width: float
    type: str
    goal: _Point | None = msgspec.field(default=None, name="goalPosition")
    id: int | None = None
    mark_as_expert: bool = False


class _Road(msgspec.Struct):
    geometry: list[_Point]
    type: str


class _Metadata(msgspec.Struct):
    sdc_track_index: int = -1


class _Document(msgspec.Struct):
    objects: list[_Object]
    roads: list[_Road] = []
    metadata: _Metadata | None = None


def read(path: Path, name: str) -> list[Scene]:
    """Return the one scene that a JSON file holds."""
    document = _decode(read_bytes(path))
    objects = document.objects
    shape = len(objects), _count_steps(objects)
    valid = np.array([entry.valid for entry in objects], dtype=bool).reshape(shape)
    heading = np.array([entry.heading for entry in objects], dtype=np.float64).reshape(shape)
    position = _to_array([point for entry in objects for point in entry.position], *shape)
    velocity = _to_array([point for entry in objects for point in entry.velocity], *shape)
    if document.metadata is None and _is_in_degrees(heading, velocity, valid):
        heading = np.radians(heading)
    scene = Scene(
        name=name,
        position=position,
        heading=heading,
        velocity=velocity,
        valid=valid,
        length=[entry.length for entry in objects],
        width=[entry.width for entry in objects],
        type=[_object_type(index, entry) for index, entry in enumerate(objects)],
        id=[index if entry.id is None else entry.id for index, entry in enumerate(objects)],
        goal=_to_array([_goal(entry) for entry in objects], len(objects)),
        expert=[entry.mark_as_expert for entry in objects],
        sdc=document.metadata.sdc_track_index if document.metadata else -1,
        roads=[_road(index, road) for index, road in enumerate(document.roads) if road.geometry],
    )
    return [scene]


def _decode(content: bytes) -> _Document:
    try:
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=_Document)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return _decode_leniently(content)


def _decode_leniently(content: bytes) -> _Document:
    """Take the slow way, which tells a foreign file from a damaged one.

    It also reads the bare NaN that Python writes, which is harmless in an invalid entry and is
    otherwise reported with its field.
    """
    try:
        tree = json.loads(content)
    except (ValueError, RecursionError) as error:
        kind = InputError if not content or _SCENE_KEY.search(content) else ForeignFileError
        raise kind(f"is cut short or is not JSON: {error}") from None
    if not _resembles_scene(tree):
        raise ForeignFileError("is not a scene: it has no list of 'objects' or 'roads'")
    try:
        return msgspec.convert(tree, _Document, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None


def _resembles_scene(tree: object) -> bool:
    if not isinstance(tree, dict):
        return False
    parts = [tree[key] for key in ("objects", "roads") if key in tree]
    return len(parts) == 2 or any(
        isinstance(part, list) and part and isinstance(part[0], dict) and "type" in part[0]
        for part in parts
    )


def _count_steps(objects: list[_Object]) -> int:
    """Return the length that every log must share."""
    steps = len(objects[0].position) if objects else 1
    for index, entry in enumerate(objects):
        for field in ("position", "heading", "velocity", "valid"):
            if (found := len(getattr(entry, field))) != steps:
                raise InputError(
                    f"objects[{index}].{field} has {found} entries, "
                    f"but objects[0].position has {steps}"
                )
    return steps


def _is_in_degrees(heading: Floats, velocity: Floats, valid: Flags) -> bool:
    """Tell the unit of a file without metadata.

    GPUDrive wrote most of those in degrees, but a few in radians, as people who write their own
    files do. So where every heading could be either, the direction of travel decides.
    """
    angles, (along_x, along_y) = heading[valid], velocity[valid].T
    if not (np.abs(angles) <= _MAX_UNWRAPPED_RADIANS).all():
        return True
    speed, direction = np.hypot(along_x, along_y), np.arctan2(along_y, along_x)
    return bool(speed @ np.cos(np.radians(angles) - direction) > speed @ np.cos(angles - direction))


def _goal(entry: _Object) -> _Point:
    return entry.goal or [_Point(0.0, 0.0), *compress(entry.position, entry.valid)][-1]


def _object_type(index: int, entry: _Object) -> ObjectType:
    if (kind := _OBJECT_TYPES.get(entry.type.lower())) is None:
        raise unknown(f"objects[{index}].type", entry.type, _OBJECT_TYPES)
    return kind


def _road(index: int, road: _Road) -> Road:
    if (kind := _ROAD_TYPES.get(road.type.lower())) is None:
        raise unknown(f"roads[{index}].type", road.type, _ROAD_TYPES)
    try:
        return Road(kind, _to_array(road.geometry, len(road.geometry)))
    except InputError as error:
        raise InputError(f"roads[{index}].geometry: {error}") from None


def _to_array(points: list[_Point], *shape: int) -> Floats:
    """Return points as an array [*shape, 2]. Two flat lists convert faster than one of pairs."""
    array = np.empty((len(points), 2))
    array[:, 0] = [point.x for point in points]
    array[:, 1] = [point.y for point in points]
    return array.reshape(*shape, 2)
