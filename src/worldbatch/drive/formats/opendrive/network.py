"""An OpenDRIVE file's roads and junctions as records, before anything is sampled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from worldbatch.drive.formats.opendrive.reference_line import Cubics, ReferenceLine
from worldbatch.drive.formats.opendrive.xml import Element, within
from worldbatch.drive.scene.fields import MAX_ROADS, MAX_SPEED, check_limit
from worldbatch.drive.scene.roads import NO_JUNCTION

MAX_LANES = 64  # on one side of a road
MAX_LENGTH = 5_000_000  # metres of all geometries together

_NEWEST = 8  # minor version
METRES_A_SECOND = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
_CRAWL = 0.1  # m/s; SUMO gives 0.01 to some lanes in junctions, which no sign says
_KERB = 0.05  # metres; a lane that lies higher above the road is not driven on


class Surface(Enum):
    DRIVING = auto()
    PAVED = auto()  # level with the driving lanes, and open to a car in need
    RAISED = auto()
    OTHER = auto()


_SURFACES = {
    **dict.fromkeys(("driving", "bidirectional", "entry", "exit", "slipLane"), Surface.DRIVING),
    **dict.fromkeys(
        ("onRamp", "offRamp", "connectingRamp", "mwyEntry", "mwyExit"), Surface.DRIVING
    ),
    **dict.fromkeys(("bus", "taxi", "HOV"), Surface.DRIVING),
    **dict.fromkeys(
        ("shoulder", "stop", "parking", "restricted", "biking", "shared"), Surface.PAVED
    ),
    **dict.fromkeys(("sidewalk", "walking", "median", "curb"), Surface.RAISED),
    **dict.fromkeys(("none", "border", "roadWorks", "tram", "rail"), Surface.OTHER),
    **dict.fromkeys(("special1", "special2", "special3"), Surface.OTHER),
}


class SpeedLimit(NamedTuple):
    s: float  # from which it holds
    speed: float | None  # m/s


@dataclass(frozen=True, eq=False)
class LaneRecord:
    """A <lane>. Its id is positive to the left of the reference line, and 0 for the centre."""

    element: Element
    id: int
    s: float  # of its <laneSection>
    surface: Surface
    directions: tuple[int, ...]  # of traffic: 1 along s, and -1 against it
    width: Cubics | None
    border: Cubics | None  # t of its outer side, if it has no width
    limits: list[SpeedLimit]


class SectionRecord(NamedTuple):
    s: float
    lanes: dict[int, LaneRecord]


@dataclass(frozen=True, eq=False)
class RoadRecord:
    element: Element
    id: str
    junction: int  # numbered as in a `Road`
    line: ReferenceLine
    offset: Cubics  # t of the centre lane
    sections: list[SectionRecord]
    limits: list[SpeedLimit]


class Network(NamedTuple):
    roads: dict[str, RoadRecord]
    junctions: dict[str, Element]
    junction_numbers: dict[str, int]
    omissions: list[str]  # unknown lights and broken references, each with its road and element


def read_network(root: Element) -> Network:
    _check_version(root)
    junctions = _by_id(root.find_all("junction"))
    elements = _by_id(root.find_all("road"))
    check_limit("roads", len(elements), MAX_ROADS)
    _check_total_length(elements)
    numbers = _number_junctions(list(junctions))
    roads = {}
    for id, element in elements.items():
        with within(f"road {id}"):
            roads[id] = _road(element, numbers)
    return Network(roads, junctions, numbers, [])


def _by_id(elements: list[Element]) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for element in elements:
        id = element.text("id")
        if found.setdefault(id, element) is not element:
            raise element.error(f"{element.tag} {id:.40} is on line {found[id].line} too")
    return found


def _check_version(root: Element) -> None:
    for header in root.find_all("header"):
        major = header.integer("revMajor", "1")
        minor = header.integer("revMinor", "4")
        if major != 1 or minor > _NEWEST:
            raise header.error(
                f"OpenDRIVE {major}.{minor} is not supported, only up to 1.{_NEWEST}"
            )


def _check_total_length(roads: dict[str, Element]) -> None:
    total = 0.0
    for id, road in roads.items():
        with within(f"road {id}"):
            total += sum(
                abs(each.number("length")) for each in road.find_all("planView", "geometry")
            )
            check_limit("metres of <geometry> up to here", int(total), MAX_LENGTH)


def _number_junctions(ids: list[str]) -> dict[str, int]:
    """Keep the file's ids if all are numbers, and else count."""
    are_numbers = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", id) for id in ids)
    return {id: int(id) if are_numbers else place for place, id in enumerate(ids)}


def _road(element: Element, junction_numbers: dict[str, int]) -> RoadRecord:
    junction = element.text("junction", "-1")
    if junction != "-1" and junction not in junction_numbers:
        raise element.error(f"junction {junction:.40} is not in the file")
    line = ReferenceLine(element)
    keeps_right = element.choice("rule", ("RHT", "LHT"), "RHT") == "RHT"
    limits = [
        SpeedLimit(kind.number("s"), _speed(kind.find("speed")))
        for kind in element.find_all("type")
    ]
    return RoadRecord(
        element,
        element.text("id"),
        NO_JUNCTION if junction == "-1" else junction_numbers[junction],
        line,
        Cubics(element.find_all("lanes", "laneOffset")),
        list(_sections(element, line.length, keeps_right)),
        sorted(limits, key=lambda limit: limit.s),
    )


def _speed(element: Element | None) -> float | None:
    if element is None or element.text("max") in ("no limit", "undefined"):
        return None
    unit = element.choice("unit", METRES_A_SECOND, "m/s")
    speed = element.number("max") * METRES_A_SECOND[unit]
    if not 0 <= speed <= MAX_SPEED:
        raise element.error(f"max is {speed:g} m/s; it must be from 0 to {MAX_SPEED:g}")
    return speed if speed >= _CRAWL else None


def _sections(road: Element, length: float, keeps_right: bool) -> Iterator[SectionRecord]:
    elements = sorted(road.find_all("lanes", "laneSection"), key=lambda each: each.number("s"))
    if not elements:
        raise road.error("has no <lanes> with a <laneSection>")
    if (first := elements[0].number("s")) > 1:
        raise elements[0].error(f"s is {first:g}, but a road's lanes start at 0")
    lanes: dict[int, LaneRecord] = {}
    for element in elements:
        s = element.number("s")
        if not -1 <= s <= length + 1:
            raise element.error(f"s is {s:g}, on a road of {length:g} m")
        before = lanes
        centre = element.find("center", "lane")
        lanes = {0: _lane(centre, 0, s, keeps_right)} if centre else {}
        for tag, sign in ("left", 1), ("right", -1):
            if element.find(tag) or element.text("singleSide", "false") != "true":
                side = [
                    _lane(each, each.integer("id"), s, keeps_right)
                    for each in element.find_all(tag, "lane")
                ]
                _check_ids(element, tag, sign, side)
            else:  # the section is for the other side, and this one goes on
                side = [lane for lane in before.values() if lane.id * sign > 0]
            lanes |= {lane.id: lane for lane in side}
        yield SectionRecord(s, lanes)


def _check_ids(section: Element, tag: str, sign: int, lanes: list[LaneRecord]) -> None:
    check_limit(f"{section}: lanes on the {tag}", len(lanes), MAX_LANES)
    ids = sorted((lane.id for lane in lanes), key=abs)
    if ids != [sign * (place + 1) for place in range(len(lanes))]:
        raise section.error(f"the lanes of <{tag}> have the ids {ids}; they must count from {sign}")
    for lane in lanes:
        if not (lane.width or lane.border):
            raise lane.element.error("has neither a <width> nor a <border>")


def _lane(element: Element, id: int, s: float, keeps_right: bool) -> LaneRecord:
    kind = element.choice("type", _SURFACES, "none") if id else "none"
    surface = _SURFACES[kind]
    if surface is Surface.PAVED and any(_is_raised(each) for each in element.find_all("height")):
        surface = Surface.RAISED
    if surface is Surface.DRIVING and _bars_cars(element):
        surface = Surface.PAVED
    usual = 1 if (id < 0) == keeps_right else -1
    choices = {"standard": (usual,), "reversed": (-usual,), "both": (usual, -usual)}
    direction = element.choice(
        "direction", choices, "both" if kind == "bidirectional" else "standard"
    )
    widths = element.find_all("width")
    borders = element.find_all("border")
    limits = [
        SpeedLimit(s + each.number("sOffset"), _speed(each)) for each in element.find_all("speed")
    ]
    return LaneRecord(
        element,
        id,
        s,
        surface,
        choices[direction],
        Cubics(widths, "sOffset", s) if widths else None,
        Cubics(borders, "sOffset", s) if borders and not widths else None,
        sorted(limits, key=lambda limit: limit.s),
    )


def _bars_cars(lane: Element) -> bool:
    """Tell whether every <access> denies a lane to cars, or allows it to cyclists and walkers."""
    verdicts = []
    for access in lane.find_all("access"):
        users = {each.text("type", "") for each in access.find_all("restriction")}
        users |= {access.text("restriction", "")} - {""}
        if access.text("rule", "") == "allow":
            verdicts.append(bool(users) and users <= {"bicycle", "pedestrian"})
        else:
            verdicts.append(access.text("rule", "") == "deny" and "passengerCar" in users)
    return bool(verdicts) and all(verdicts)


def _is_raised(height: Element) -> bool:
    return height.number("inner", "0") > _KERB
