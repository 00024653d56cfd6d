"""A logged scene: objects that move over a map. Every reader and generator ends here.

The map's `roads` are beside it, and what follows from them: the `lane_graph` and the `signals`.
"""

import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64

from worldbatch.drive.scene.fields import (
    MAX_COORDINATE,
    MAX_HEADING,
    MAX_SIZE,
    MAX_SPEED,
    Flags,
    Floats,
    Integers,
    ReadOnly,
    valid_entries,
)
from worldbatch.drive.scene.roads import Light, Road
from worldbatch.util.checks import check_magnitude, flags, integers, member, numbers, shaped
from worldbatch.util.errors import InputError

_NOT_DIGESTED = frozenset({"name", "scenario_id", "unsized", "roads", "lights"})
# Of roads and lights. Checkpoints hold digests, so the list must not grow.
_DIGESTED = (
    *("type", "points", "z", "id", "subtype", "speed_limit", "successors", "neighbours", "lanes"),
    *("point", "states", "lane"),
)
TIME_STEP = 0.1  # seconds between two entries of a log
_MAP_STEPS = 91  # of a bare map's empty log, which is how long its episodes last by default


class ObjectType(IntEnum):
    """What an object is, with the Waymo Open Motion Dataset's codes."""

    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OTHER = 4


# Length, width and height in metres, in the row of each `ObjectType`.
USUAL_SIZE = np.array(
    [(0.0, 0.0, 0.0), (4.6, 2.0, 1.6), (0.8, 0.8, 1.7), (1.8, 0.8, 1.7), (1.0, 1.0, 1.0)]
)

_Item = TypeVar("_Item", Road, Light)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Scene(ReadOnly):
    """Logs of objects, one entry every 0.1 s, and the roads under them.

    Only `position` is needed. Velocity and heading default to those of the motion, the goal to
    the last valid position, and a size that is left out or 0 to the usual one for the type. A
    single value for a per-object field, such as `length=4.5` or `type="cyclist"`, holds for every
    object. None stands for what the scene's format does not record.

    The arrays are read-only copies, with zeros wherever `valid` is false.

    Raises:
        InputError: a field has the wrong shape, or a valid entry is NaN, infinite or absurd.
    """

    name: str
    scenario_id: str  # the dataset's own, or else the name
    position: Floats  # [objects, steps, 2], metres, the box's centre in the dataset's frame
    z: Floats | None  # [objects, steps], metres, of the same centre
    heading: Floats  # [objects, steps], radians anticlockwise from x, in [-pi, pi]
    velocity: Floats  # [objects, steps, 2], metres a second
    valid: Flags  # [objects, steps], whether the object was seen
    length: Floats  # [objects], metres
    width: Floats  # [objects], metres
    height: Floats  # [objects], metres
    unsized: Flags  # [objects], whether a length or width was given as 0, and is the usual one
    type: Integers  # [objects], values of `ObjectType`
    id: Integers  # [objects], the dataset's own
    goal: Floats  # [objects, 2], metres
    expert: Flags  # [objects], whether the object must replay its log
    sdc: int  # index of the self-driving car, or -1 if unknown
    to_predict: Flags | None  # [objects], the dataset's tracks to predict
    of_interest: Flags  # [objects], those that the dataset marks as interacting
    roads: tuple[Road, ...]
    lights: tuple[Light, ...] | None

    _repr_png_: ClassVar[Callable[["Scene"], bytes | None]]  # for notebooks; `drive` sets it

    def __init__(
        self,
        *,
        position: ArrayLike,
        name: str = "scene",
        scenario_id: str | None = None,
        z: ArrayLike | None = None,
        heading: ArrayLike | None = None,
        velocity: ArrayLike | None = None,
        valid: ArrayLike = True,
        length: ArrayLike | None = None,
        width: ArrayLike | None = None,
        height: ArrayLike | None = None,
        unsized: ArrayLike = False,
        type: ArrayLike = ObjectType.VEHICLE,
        id: ArrayLike | None = None,
        goal: ArrayLike | None = None,
        expert: ArrayLike = False,
        sdc: int = -1,
        to_predict: ArrayLike | None = None,
        of_interest: ArrayLike = False,
        roads: Iterable[Road] = (),
        lights: Iterable[Light] | None = None,
    ) -> None:
        try:
            self.__setstate__(_logs(position, heading, velocity, valid))
            objects, steps = self.valid.shape
            seen = np.count_nonzero(self.valid, axis=1) > 0
            types = _object_types(type, objects)
            usual_length, usual_width, usual_height = USUAL_SIZE[types].T
            lengths, no_length = _sizes("length", length, usual_length, seen)
            widths, no_width = _sizes("width", width, usual_width, seen)
            state = {
                "name": str(name),
                "scenario_id": str(scenario_id or name),
                "z": None if z is None else _altitudes(z, self.valid),
                "length": lengths,
                "width": widths,
                "height": _sizes("height", height, usual_height, seen)[0],
                "unsized": flags("unsized", unsized, (objects,)) | no_length | no_width,
                "type": types,
                "id": integers("id", np.arange(objects) if id is None else id, (objects,)),
                "goal": _goals(goal, self.position, self.valid),
                "expert": flags("expert", expert, (objects,)),
                "sdc": _sdc(sdc, objects),
                "to_predict": None
                if to_predict is None
                else flags("to_predict", to_predict, (objects,)),
                "of_interest": flags("of_interest", of_interest, (objects,)),
                "roads": _items("roads", roads, Road),
                "lights": None if lights is None else _lights(lights, steps),
            }
        except InputError as error:
            raise InputError(f"scene {name!r}: {error}") from None
        self.__setstate__(state)

    @property
    def nbytes(self) -> int:
        """The memory that the scene takes, with about 600 bytes for each road's objects."""
        arrays = (value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))
        return sum(arrays) + sum(
            sum(each.nbytes for each in (road.points, road.z, road.width) if each is not None) + 600
            for road in self.roads
        )

    def digest(self) -> int:
        """Return a digest of the logs and the lines, without the names, which may be a file's."""
        content = xxh3_64()
        own = [value for key, value in sorted(vars(self).items()) if key not in _NOT_DIGESTED]
        parts: tuple[Any, ...] = (*self.roads, *(self.lights or ()))
        of_parts = (
            getattr(part, name) for part in parts for name in _DIGESTED if hasattr(part, name)
        )
        for value in (*own, *of_parts):
            content.update(
                value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
            )
        return content.intdigest()

    def key(self) -> int:
        """Return 32 bits that tell scenes apart, and outlast the rounding of a store."""
        facts = [self.id, self.valid, np.rint(self.goal).astype(np.int64)]
        if not len(self.id):
            facts.append(np.array([len(road.points) for road in self.roads], np.int64))
        return xxh3_64(b"".join(each.tobytes() for each in facts)).intdigest() >> 32

    def __repr__(self) -> str:
        objects, steps = self.valid.shape
        return f"<Scene {self.name!r}: {objects} objects, {steps} steps, {len(self.roads)} roads>"


def bare_map(name: str, roads: Iterable[Road], lights: Iterable[Light]) -> Scene:
    """Return a scene with heights and no objects."""
    z = np.zeros((0, _MAP_STEPS))
    return Scene(name=name, position=np.zeros((*z.shape, 2)), z=z, roads=roads, lights=lights)


def _logs(
    position: ArrayLike, heading: ArrayLike | None, velocity: ArrayLike | None, valid: ArrayLike
) -> dict[str, Floats | Flags]:
    """Check the fields that have an entry for every step, and derive the missing ones."""
    position = numbers("position", position, (None, None, 2))
    objects, steps, _ = position.shape
    if objects and not steps:
        raise InputError("position has no steps")
    if not steps:
        position = np.zeros((0, 1, 2))  # step 0 always exists
    valid = flags("valid", valid, position.shape[:2])
    position = valid_entries("position", position, valid, MAX_COORDINATE)

    if velocity is None:
        velocity = _velocity_of(position, valid)
        check_magnitude("the velocity that position implies", velocity, MAX_SPEED)
    else:
        velocity = numbers("velocity", velocity, position.shape)
        velocity = valid_entries("velocity", velocity, valid, MAX_SPEED)

    heading = _heading_of(velocity) if heading is None else heading
    heading = numbers("heading", heading, valid.shape)
    heading = valid_entries("heading", heading, valid, MAX_HEADING)
    heading -= 2 * np.pi * np.round(heading / (2 * np.pi))
    return {"position": position, "heading": heading, "velocity": velocity, "valid": valid}


def _velocity_of(position: Floats, valid: Flags) -> Floats:
    """Return the mean of the differences to the valid steps before and after."""
    joined = (valid[:, 1:] & valid[:, :-1])[..., None]
    ends = ((0, 0), (1, 1), (0, 0))
    moves = np.pad(np.diff(position, axis=1) * joined, ends)
    counts = np.pad(joined.astype(np.float64), ends)
    neighbours = np.maximum(counts[:, 1:] + counts[:, :-1], 1)
    velocity: Floats = (moves[:, 1:] + moves[:, :-1]) / (neighbours * TIME_STEP)
    return velocity


def _heading_of(velocity: Floats) -> Floats:
    """Return the direction of motion. At rest it is that of the last move, or else the first."""
    moving = np.linalg.norm(velocity, axis=-1) > 0.05
    steps = np.where(moving, np.arange(moving.shape[1]), moving.argmax(axis=1)[:, None])
    direction = np.arctan2(velocity[..., 1], velocity[..., 0])
    return np.take_along_axis(direction, np.maximum.accumulate(steps, axis=1), axis=1)


def _goals(goal: ArrayLike | None, position: Floats, valid: Flags) -> Floats:
    objects, steps = valid.shape
    if goal is None:
        goal = position[np.arange(objects), steps - 1 - valid[:, ::-1].argmax(axis=1)]
    points = numbers("goal", goal, (objects, 2))
    return valid_entries("goal", points, np.count_nonzero(valid, axis=1) > 0, MAX_COORDINATE)


def _sizes(field: str, value: ArrayLike | None, usual: Floats, seen: Flags) -> tuple[Floats, Flags]:
    """Return sizes, and which were 0. Those, and the markers of objects never seen, get `usual`."""
    sizes = np.where(seen, numbers(field, usual if value is None else value, seen.shape), usual)
    check_magnitude(field, sizes, MAX_SIZE)
    if (sizes < 0).any():
        raise InputError(f"{field}[{sizes.argmin()}] is {sizes.min():g}; it must be positive")
    return np.where(sizes == 0, usual, sizes), sizes == 0


def _object_types(value: ArrayLike, objects: int) -> Integers:
    if isinstance(value, np.ndarray) and value.dtype.kind == "i":
        codes = integers("type", value, (objects,))
        if set(codes.tolist()) <= set(ObjectType):
            return codes
    kinds = shaped("type", np.array(value, dtype=object), (objects,))
    return np.array([member(ObjectType, "object type", kind) for kind in kinds], dtype=np.int64)


def _sdc(index: object, objects: int) -> int:
    if not isinstance(index, int | np.integer) or not -1 <= index < objects:
        raise InputError(
            f"sdc is {index!r}; it must be -1 or the index of one of {objects} objects"
        )
    return int(index)


def _altitudes(z: ArrayLike, valid: Flags) -> Floats:
    return valid_entries("z", numbers("z", z, valid.shape), valid, MAX_COORDINATE)


def _items(field: str, value: object, kind: type[_Item]) -> tuple[_Item, ...]:
    items = tuple(value) if isinstance(value, Iterable) else (value,)
    for index, item in enumerate(items):
        if not isinstance(item, kind):
            raise InputError(f"{field}[{index}] is {reprlib.repr(item)}, not a {kind.__name__}")
    return items


def _lights(value: object, steps: int) -> tuple[Light, ...]:
    lights = _items("lights", value, Light)
    for index, light in enumerate(lights):
        if len(light.states) not in (0, steps):
            raise InputError(f"lights[{index}] has {len(light.states)} states for {steps} steps")
    return lights
