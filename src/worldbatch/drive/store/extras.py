"""A record's extras: what a `Scene` holds beyond its tables. No step reads them."""

import zlib
from collections.abc import Sequence

import msgspec
import numpy as np

from worldbatch.drive.prepare.objects import SceneFrame
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.scene.lane_layout import with_layout
from worldbatch.drive.scene.roads import Light, Road
from worldbatch.drive.tables import GROUND_Z_UNIT, ObjectFlag, SceneTables

_PER_METRE = 1000  # roads are kept in millimetres


class _Road(msgspec.Struct, array_like=True, gc=False):
    type: int
    points: int
    has_z: bool
    id: int
    subtype: int
    speed_limit: float | None
    successors: tuple[int, ...] | None
    neighbours: tuple[int, ...]
    lanes: tuple[int, ...]


class _Layout(msgspec.Struct, array_like=True, gc=False):
    """The rest of a road. Most have none of it, so it is listed apart."""

    road: int  # its index
    stops: tuple[float, ...] | None
    width: list[int] | None  # see `_delta_encode`
    junction: int | None
    left: tuple[int, ...] | None
    right: tuple[int, ...] | None


class _Extras(msgspec.Struct, array_like=True):
    name: bytes  # a file's name need not be valid text
    scenario_id: bytes
    has_z: bool
    has_to_predict: bool
    of_interest: list[int]
    roads: list[_Road]
    x: list[int]  # this and the next two run over all roads; see `_delta_encode`
    y: list[int]
    z: list[int]
    lights: list[tuple[tuple[float, float], bytes, int]] | None
    # A record of version 1 ends here.
    layouts: list[_Layout] | None = None
    cycles: list[tuple[int | None, int | None]] = []  # each light's junction and phase


def pack_extras(scene: Scene) -> bytes:
    x, y = np.concatenate([np.empty((0, 2)), *(road.points for road in scene.roads)]).T
    z = np.concatenate([[], *(road.z for road in scene.roads if road.z is not None)])
    lights = [
        ((*light.point.tolist(),), light.states.tobytes(), light.lane)
        for light in scene.lights or ()
    ]
    extras = _Extras(
        scene.name.encode(errors="surrogatepass"),
        scene.scenario_id.encode(errors="surrogatepass"),
        scene.z is not None,
        scene.to_predict is not None,
        np.flatnonzero(scene.of_interest).tolist(),
        [_describe(road) for road in scene.roads],
        _delta_encode(x),
        _delta_encode(y),
        _delta_encode(z),
        None if scene.lights is None else lights,
        _layouts(scene.roads),
        [(light.junction, light.phase) for light in scene.lights or ()],
    )
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # smaller than the default here, and far faster
    return packer.compress(msgspec.msgpack.encode(extras)) + packer.flush()


def _describe(road: Road) -> _Road:
    shape = int(road.type), len(road.points), road.z is not None
    links = road.successors, road.neighbours, road.lanes
    return _Road(*shape, road.id, road.subtype, road.speed_limit, *links)


def _layouts(roads: Sequence[Road]) -> list[_Layout]:
    layouts = []
    for index, road in enumerate(roads):
        width = None if road.width is None else _delta_encode(road.width)
        fields = road.stops, width, road.junction, road.left, road.right
        if fields.count(None) < len(fields):
            layouts.append(_Layout(index, *fields))
    return layouts


def _delta_encode(values: Floats) -> list[int]:
    """Return second differences (delta of delta), which on a smooth road take 2 or 3 bits each."""
    whole = np.rint(values * _PER_METRE).astype(np.int64)
    differences: list[int] = np.diff(whole, 2, prepend=(0, 0)).tolist()
    return differences


def _delta_decode(differences: Sequence[int]) -> Floats:
    return np.asarray(np.array(differences, np.int64).cumsum().cumsum() / _PER_METRE)


class _Header(msgspec.Struct, array_like=True):
    name: bytes


def unpack_name(content: bytes) -> str:
    header = msgspec.msgpack.decode(zlib.decompress(content), type=_Header)
    return header.name.decode(errors="surrogatepass")


def unpack_scene(tables: SceneTables, content: bytes) -> Scene:
    extras = msgspec.msgpack.decode(zlib.decompress(content), type=_Extras)
    frame = SceneFrame(*tables.frame[0])
    sizes = 2 * tables.half_sizes.astype(float)
    count = len(tables.ids)
    steps = int(tables.last_frame[0])
    logged = slice(tables.frame_starts[steps])
    frames = np.repeat(np.arange(steps), np.diff(tables.frame_starts[: steps + 1]))
    objects = tables.log_objects[logged]
    poses = tables.log_poses[logged].astype(float)

    def spread(values: np.ndarray) -> Floats:
        result = np.zeros((count, steps, *values.shape[1:]))
        result[objects, frames] = values
        return result

    z = spread(tables.log_ground_z[logged] * GROUND_Z_UNIT + sizes[objects, 2] / 2 + frame.z)
    return Scene(
        name=extras.name.decode(errors="surrogatepass"),
        scenario_id=extras.scenario_id.decode(errors="surrogatepass"),
        position=spread(frame.place_back(poses[:, :2])),
        z=z if extras.has_z else None,
        heading=spread(np.arctan2(poses[:, 3], poses[:, 2]) + frame.heading),
        velocity=spread(frame.turn_back(tables.log_velocities[logged].astype(float))),
        valid=spread(np.ones(len(objects))),
        length=sizes[:, 0],
        width=sizes[:, 1],
        height=sizes[:, 2],
        type=tables.types.astype(np.int64),
        id=tables.ids,
        goal=frame.place_back(tables.goals.astype(float)),
        expert=tables.flags & ObjectFlag.EXPERT > 0,
        unsized=tables.flags & ObjectFlag.UNSIZED > 0,
        sdc=int(np.flatnonzero(tables.flags & ObjectFlag.SELF_DRIVING).max(initial=-1)),
        to_predict=tables.flags & ObjectFlag.TO_PREDICT > 0 if extras.has_to_predict else None,
        of_interest=np.isin(np.arange(count), extras.of_interest),
        roads=with_layout(_roads(extras)) if extras.layouts is None else _roads(extras),
        lights=None if extras.lights is None else _lights(extras),
    )


def _lights(extras: _Extras) -> list[Light]:
    lights = extras.lights or []
    pairs = zip(lights, extras.cycles or [(None, None)] * len(lights), strict=True)
    return [
        Light(point, list(states), lane, junction=junction, phase=phase)
        for (point, states, lane), (junction, phase) in pairs
    ]


def _roads(extras: _Extras) -> list[Road]:
    points = np.column_stack([_delta_decode(extras.x), _delta_decode(extras.y)])
    z = _delta_decode(extras.z)
    roads = []
    layouts = {layout.road: layout for layout in extras.layouts or ()}
    for index, each in enumerate(extras.roads):
        layout = layouts.get(index) or _Layout(index, None, None, None, None, None)
        road = Road(
            each.type,
            points[: each.points],
            z=z[: each.points] if each.has_z else None,
            id=each.id,
            subtype=each.subtype,
            speed_limit=each.speed_limit,
            successors=each.successors,
            neighbours=each.neighbours,
            lanes=each.lanes,
            stops=layout.stops,
            width=None if layout.width is None else _delta_decode(layout.width),
            junction=layout.junction,
            left=layout.left,
            right=layout.right,
        )
        points = points[each.points :]
        if each.has_z:
            z = z[each.points :]
        roads.append(road)
    return roads
