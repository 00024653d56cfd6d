"""GPUDrive's scene JSON, current and older."""

import re
from itertools import compress
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from worldbatch.drive.formats import conventions, json_text
from worldbatch.drive.formats.files import ForeignFileError, read_bytes
from worldbatch.drive.formats.json_text import Id, Point, to_array
from worldbatch.drive.scene import USUAL_SIZE, ObjectType, Scene
from worldbatch.drive.scene.fields import (
    MAX_POINTS,
    MAX_ROADS,
    Flags,
    Floats,
    check_limit,
    check_logs,
)
from worldbatch.drive.scene.roads import Light, LightState, Road, RoadFields, RoadType, split_roads
from worldbatch.util.checks import member
from worldbatch.util.errors import InputError, unknown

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
_NO_SCENE = "is not a scene: it has no list of 'objects' or 'roads'"


class _Object(msgspec.Struct):
    position: list[Point]
    heading: list[float]
    velocity: list[Point]
    valid: list[bool]
    length: float
    width: float
    type: str
    height: float | None = None
    goal: Point | None = msgspec.field(default=None, name="goalPosition")
    id: Id | None = None
    mark_as_expert: bool = False


class _Road(msgspec.Struct):
    geometry: list[Point]
    type: str
    id: Id | None = None
    map_element_id: int | None = None


class _Signal(msgspec.Struct):
    state: list[str | int]
    x: list[float]
    y: list[float]
    time_index: list[Annotated[int, msgspec.Meta(ge=0)]] | None = None


class _Prediction(msgspec.Struct):
    track_index: int


class _Metadata(msgspec.Struct):
    sdc_track_index: int = -1
    tracks_to_predict: list[_Prediction | int] | None = None
    objects_of_interest: list[Id] | None = None


class _Document(msgspec.Struct):
    objects: list[_Object]
    roads: list[_Road] = []
    scenario_id: str | int | None = None
    tl_states: dict[str, _Signal] | tuple[()] | None = None  # some write [] for none
    metadata: _Metadata | None = None


def recognises(head: bytes) -> bool:
    return re.match(rb'\s*\{\s*("|$)', json_text.as_utf8(head)) is not None


def read(path: Path, name: str) -> Scene:
    content = json_text.as_utf8(read_bytes(path))
    if content and not _SCENE_KEY.search(content):
        raise ForeignFileError(_NO_SCENE)
    try:
        document = json_text.decode(content, _Document)
    except json_text.SchemaError:
        _refuse_foreign(json_text.decode(content, object))
        raise
    objects = document.objects
    metadata = document.metadata or _Metadata()
    shape = len(objects), _count_steps(objects)
    check_logs(*shape)
    valid = np.array([entry.valid for entry in objects], dtype=bool).reshape(shape)
    heading = np.array([entry.heading for entry in objects], dtype=np.float64).reshape(shape)
    centres = to_array([point for entry in objects for point in entry.position]).reshape(*shape, 3)
    velocity = to_array([point for entry in objects for point in entry.velocity])[:, :2]
    velocity = velocity.reshape(*shape, 2)
    if document.metadata is None:
        heading = conventions.in_radians(heading, velocity, valid)
    ground = to_array([point for road in document.roads for point in road.geometry])
    z, ground_z = conventions.heights(centres, valid, ground)
    types = [_object_type(index, entry) for index, entry in enumerate(objects)]
    ids = [index if entry.id is None else entry.id for index, entry in enumerate(objects)]
    return Scene(
        name=name,
        scenario_id=None if document.scenario_id is None else str(document.scenario_id),
        position=centres[..., :2],
        z=z,
        heading=heading,
        velocity=velocity,
        valid=valid,
        length=[entry.length for entry in objects],
        width=[entry.width for entry in objects],
        height=[
            entry.height or USUAL_SIZE[kind, 2] for entry, kind in zip(objects, types, strict=True)
        ],
        type=types,
        id=ids,
        goal=to_array([_goal(entry) for entry in objects])[:, :2],
        expert=[entry.mark_as_expert for entry in objects],
        sdc=metadata.sdc_track_index,
        to_predict=_to_predict(metadata, len(objects)),
        of_interest=np.isin(ids, metadata.objects_of_interest or []),
        roads=_roads(document.roads, ground[:, :2], ground_z),
        lights=None if document.tl_states is None else _lights(dict(document.tl_states), shape[1]),
    )


def _refuse_foreign(tree: object) -> None:
    keys = ("objects", "roads")
    parts = [tree[key] for key in keys if key in tree] if isinstance(tree, dict) else []
    if len(parts) < 2 and not any(
        isinstance(part, list) and part and isinstance(part[0], dict) and "type" in part[0]
        for part in parts
    ):
        raise ForeignFileError(_NO_SCENE)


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


def _goal(entry: _Object) -> Point:
    return entry.goal or [Point(0.0, 0.0), *compress(entry.position, entry.valid)][-1]


def _object_type(index: int, entry: _Object) -> ObjectType:
    if (kind := _OBJECT_TYPES.get(entry.type.lower())) is None:
        raise unknown(f"objects[{index}].type", entry.type, _OBJECT_TYPES)
    return kind


def _to_predict(metadata: _Metadata, objects: int) -> Flags | None:
    if (tracks := metadata.tracks_to_predict) is None:
        return None
    indices = [track if isinstance(track, int) else track.track_index for track in tracks]
    return conventions.chosen("metadata.tracks_to_predict", indices, objects)


def _roads(roads: list[_Road], points: Floats, z: Floats | None) -> list[Road]:
    check_limit("roads", len(roads), MAX_ROADS)
    check_limit("road points", len(points), MAX_POINTS)
    fields = [_road_fields(index, road) for index, road in enumerate(roads)]
    counts = [len(road.geometry) for road in roads]
    return split_roads("roads[{}].geometry".format, points, z, counts, fields)


def _road_fields(index: int, road: _Road) -> RoadFields:
    if (kind := _ROAD_TYPES.get(road.type.lower())) is None:
        raise unknown(f"roads[{index}].type", road.type, _ROAD_TYPES)
    coded, subtype = conventions.MAP_ELEMENTS.get(road.map_element_id or 0, (kind, 0))
    return RoadFields(kind, -1 if road.id is None else road.id, subtype if coded == kind else 0)


def _lights(signals: dict[str, _Signal], steps: int) -> list[Light]:
    conventions.check_lights(len(signals), steps)
    lights = []
    for lane, signal in signals.items():
        try:
            if signal.state:
                lights.append(_light(lane, signal, steps))
        except InputError as error:
            raise InputError(f"tl_states[{lane!r:.40}]: {error}") from None
    return lights


def _light(lane: str, signal: _Signal, steps: int) -> Light:
    times = range(len(signal.state)) if signal.time_index is None else signal.time_index
    for field, values in (("x", signal.x), ("y", signal.y), ("time_index", times)):
        if len(values) != len(signal.state):
            raise InputError(
                f"{field} has {len(values)} entries, but state has {len(signal.state)}"
            )
    states = np.zeros(steps, np.uint8)
    for step, state in zip(times, signal.state, strict=True):
        if step < steps:
            states[step] = member(LightState, "state", state)
    lane_id = int(lane) if re.fullmatch(r"[0-9]{1,18}", lane) else -1
    return Light((signal.x[0], signal.y[0]), states, lane_id)
