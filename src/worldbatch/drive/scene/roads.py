"""The features of a scene's map, and its traffic lights."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.drive.scene.fields import MAX_COORDINATE, MAX_SIZE, MAX_SPEED, Floats, ReadOnly
from worldbatch.util.checks import check_magnitude, integers, is_within, member, numbers
from worldbatch.util.errors import InputError

BIKE_LANE = 3  # the `subtype` of a lane that is not for cars
NO_JUNCTION = -1


class RoadType(IntEnum):
    """What the points of a `Road` describe."""

    LANE = 0  # a lane's centre line, in the direction of travel
    LINE = 1  # paint
    EDGE = 2  # the boundary of the drivable area, which lies to its left
    STOP_SIGN = 3  # one point
    CROSSWALK = 4  # this and the next two are polygons
    SPEED_BUMP = 5
    DRIVEWAY = 6
    YIELD_SIGN = 7  # one point


class LightState(IntEnum):
    """What a traffic light shows, with the Waymo Open Motion Dataset's codes."""

    UNKNOWN = 0
    ARROW_STOP = 1
    ARROW_CAUTION = 2
    ARROW_GO = 3
    STOP = 4
    CAUTION = 5
    GO = 6
    FLASHING_STOP = 7
    FLASHING_CAUTION = 8


@dataclass(frozen=True, eq=False, init=False)
class Road(ReadOnly):
    """One feature of the map, as in `Road("edge", [(0, -4), (90, -4)])`."""

    type: RoadType
    points: Floats  # [points, 2], metres, in the dataset's frame
    z: Floats | None  # [points], metres, of the ground
    id: int  # the dataset's own, or -1
    subtype: int  # Waymo's code for the kind of lane, line or edge, or 0 if unknown
    speed_limit: float | None  # metres a second, on a lane
    # The ids of other lanes. A map crops them, so some may be missing from the scene.
    successors: tuple[int, ...] | None  # None where the format has no links
    neighbours: tuple[int, ...]  # alongside a lane
    lanes: tuple[int, ...]  # that a sign rules
    stops: tuple[float, ...] | None  # metres along each of `lanes` to the sign's line
    # A lane's layout. `lane_layout.with_layout` infers what is None.
    width: Floats | None  # [points], metres
    junction: int | None  # an id that the lanes through one junction share, or `NO_JUNCTION`
    left: tuple[int, ...] | None  # the neighbours on that side, as the driver sees it
    right: tuple[int, ...] | None

    def __init__(
        self,
        type: RoadType | str | int,
        points: ArrayLike,
        *,
        z: ArrayLike | None = None,
        id: int = -1,
        subtype: int = 0,
        speed_limit: float | None = None,
        successors: Iterable[int] | None = None,
        neighbours: Iterable[int] = (),
        lanes: Iterable[int] = (),
        stops: ArrayLike | None = None,
        width: ArrayLike | None = None,
        junction: int | None = None,
        left: Iterable[int] | None = None,
        right: Iterable[int] | None = None,
    ) -> None:
        line = numbers("road points", points, (None, 2))
        if not len(line):
            raise InputError("a road needs at least one point")
        check_magnitude("road points", line, MAX_COORDINATE)
        if z is not None:
            z = numbers("road z", z, (len(line),))
            check_magnitude("road z", z, MAX_COORDINATE)
        ruled = _ids("lanes", lanes)
        left = None if left is None else _ids("left", left)
        right = None if right is None else _ids("right", right)
        state = {
            "type": member(RoadType, "road type", type),
            "points": line,
            "z": z,
            "id": _whole("road id", id),
            "subtype": _whole("subtype", subtype),
            "speed_limit": _speed_limit(speed_limit),
            "successors": None if successors is None else _ids("successors", successors),
            "neighbours": _ids("neighbours", neighbours) or (*(left or ()), *(right or ())),
            "lanes": ruled,
            "stops": None if stops is None else _stops(stops, len(ruled)),
            "width": None if width is None else lane_widths("width", width, len(line)),
            "junction": None if junction is None else _whole("junction", junction),
            "left": left,
            "right": right,
        }
        self.__setstate__(state)


class RoadFields(NamedTuple):
    """All of a `Road` but its points, already in the types that it keeps."""

    type: RoadType
    id: int = -1
    subtype: int = 0
    speed_limit: float | None = None
    successors: tuple[int, ...] | None = None
    neighbours: tuple[int, ...] = ()
    lanes: tuple[int, ...] = ()
    stops: tuple[float, ...] | None = None
    width: Floats | None = None  # from `lane_widths`
    junction: int | None = None
    left: tuple[int, ...] | None = None
    right: tuple[int, ...] | None = None


def lane_widths(field: str, value: ArrayLike, points: int) -> Floats:
    """Return a checked, read-only width for each of a lane's points."""
    widths = numbers(field, value, (points,))
    check_magnitude(field, widths, MAX_SIZE)
    if (widths < 0).any():
        raise InputError(f"{field}[{widths.argmin()}] is {widths.min():g}; it cannot be negative")
    widths.setflags(write=False)
    return widths


def split_roads(
    label: Callable[[int], str],
    points: ArrayLike,
    z: ArrayLike | None,
    counts: Sequence[int],
    fields: Sequence[RoadFields],
) -> list[Road]:
    """Make a map's roads from all their points end to end, many times faster than one by one.

    The points are checked and copied once, and `fields` are trusted. A road without points is
    left out. `label` names a road by its index in an error.
    """
    line = numbers("road points", points, (sum(counts), 2))
    ground = None if z is None else numbers("road z", z, (len(line),))
    arrays = {"road points": line} if ground is None else {"road points": line, "road z": ground}
    for field, array in arrays.items():
        array.setflags(write=False)
        if not is_within(array, MAX_COORDINATE):
            for index, part in enumerate(np.split(array, np.cumsum(counts)[:-1])):
                check_magnitude(f"{label(index)}: {field}", part, MAX_COORDINATE)
    roads = []
    end = 0
    for count, own in zip(counts, fields, strict=True):
        if count:
            kind, id, subtype, limit, successors, neighbours, lanes = own[:7]
            start = end
            end = end + count
            state = {
                "type": kind,
                "points": line[start:end],
                "z": None if ground is None else ground[start:end],
                "id": id,
                "subtype": subtype,
                "speed_limit": limit,
                "successors": successors,
                "neighbours": neighbours,
                "lanes": lanes,
                "stops": own.stops,
                "width": own.width,
                "junction": own.junction,
                "left": own.left,
                "right": own.right,
            }
            road = object.__new__(Road)
            object.__setattr__(road, "__dict__", state)
            roads.append(road)
    return roads


@dataclass(frozen=True, eq=False, init=False)
class Light(ReadOnly):
    """The traffic light of one lane, as in `Light((40, -2), ["stop"] * 30 + ["go"] * 61)`.

    One with no states has no log, and always cycles.
    """

    point: Floats  # [2], metres, where traffic stops
    states: NDArray[np.uint8]  # [steps], values of `LightState`
    lane: int  # the id of the lane, or -1 for the one nearest to `point`
    junction: int | None  # an id that the lights which take turns share
    phase: int | None  # they turn green in its order, and together where it is the same

    def __init__(
        self,
        point: ArrayLike,
        states: ArrayLike,
        lane: int = -1,
        *,
        junction: int | None = None,
        phase: int | None = None,
    ) -> None:
        place = numbers("light point", point, (2,))
        check_magnitude("light point", place, MAX_COORDINATE)
        state = {
            "point": place,
            "states": _light_states(states),
            "lane": _whole("light lane", lane),
            "junction": None if junction is None else _whole("light junction", junction),
            "phase": None if phase is None else _whole("light phase", phase),
        }
        self.__setstate__(state)


def split_lights(points: Floats, states: NDArray[np.uint8], lanes: Sequence[int]) -> list[Light]:
    """Make a light of each row, faster than one by one. Only the points are checked."""
    check_magnitude("light point", points, MAX_COORDINATE)
    lights = [object.__new__(Light) for _ in lanes]
    for light, point, own, lane in zip(lights, points.copy(), states.copy(), lanes, strict=True):
        light.__setstate__(
            {"point": point, "states": own, "lane": lane, "junction": None, "phase": None}
        )
    return lights


def _light_states(states: Any) -> NDArray[np.uint8]:
    if isinstance(states, list | tuple) and any(isinstance(each, str) for each in states):
        states = [member(LightState, "light state", each) for each in states]
    codes = integers("light states", states, (None,))
    for code in (codes.min(initial=0), codes.max(initial=0)):
        member(LightState, "light state", int(code))
    return codes.astype(np.uint8)


def _whole(field: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or not -(2**63) <= value < 2**63:
        raise InputError(f"{field} is {value!r:.80}; it must be a whole number of 64 bits")
    return operator.index(value)


def _ids(field: str, value: object) -> tuple[int, ...]:
    if not isinstance(value, Iterable):
        raise InputError(f"{field} is {value!r:.80}; it must be a list of ids")
    return tuple(_whole(f"an id in {field}", each) for each in value)


def _stops(value: ArrayLike, lanes: int) -> tuple[float, ...]:
    stops = numbers("stops", value, (lanes,))
    check_magnitude("stops", stops, MAX_COORDINATE)
    return tuple(stops.tolist())


def _speed_limit(value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) <= MAX_SPEED:
        raise InputError(f"speed_limit is {value!r:.80}; it must be positive, in m/s, or None")
    return float(value)
