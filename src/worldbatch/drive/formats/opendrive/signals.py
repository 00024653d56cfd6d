"""Traffic lights with their controllers, and stop and yield signs."""

import bisect
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from worldbatch.drive.formats.opendrive.network import METRES_A_SECOND, Network, RoadRecord, by_id
from worldbatch.drive.formats.opendrive.sections import Lane, Section, Sections, first_with_length
from worldbatch.drive.formats.opendrive.xml import Element, within
from worldbatch.drive.scene.fields import MAX_ROADS, MAX_SIZE, Floats, check_limit
from worldbatch.drive.scene.roads import Light, Road, RoadType


class _Kind(Enum):
    LIGHT = auto()
    STOP = auto()
    YIELD = auto()


# The standard's own catalogue has Germany's numbers for signs. The others are the MUTCD's.
_SIGNS = {"206": _Kind.STOP, "205": _Kind.YIELD, "R1-1": _Kind.STOP, "R1-2": _Kind.YIELD}
_SPEED_SIGNS = {"274": "km/h", "R2-1": "mph"}  # with the unit of one that names none
_SAME_SPEED = 0.5  # m/s
# Of <priority> in a signal's <semantics>, which say what it means in any country.
_MEANINGS = {
    "trafficLight": _Kind.LIGHT,
    "stop": _Kind.STOP,
    "4way": _Kind.STOP,
    "yield": _Kind.YIELD,
}
_LIGHTS = {"1000001", "1000009", "1000010", "1000011"}  # for vehicles, and with a red lamp
_ROAD_TYPES = {_Kind.STOP: RoadType.STOP_SIGN, _Kind.YIELD: RoadType.YIELD_SIGN}
_ORIENTATIONS = {"+": (1,), "-": (-1,), "none": (1, -1)}
_FORK_LENGTH = 30.0  # metres beyond which a second line is one of its own
_OVERHANG = 50.0  # metres that a signal may stand beyond an end of its road


class _Stop(NamedTuple):
    """Where traffic halts on one lane."""

    lane: Lane
    metres: float  # along the lane

    @property
    def point(self) -> list[float]:
        travelled = self.lane.travelled
        return [float(np.interp(self.metres, travelled, each)) for each in self.lane.centre.T[:2]]


class _Signal(NamedTuple):
    id: str
    kind: _Kind
    post: Floats  # [3]
    stops: list[_Stop]


class _Cycle(NamedTuple):
    junction: int | None = None
    phase: int | None = None


def place_signals(
    root: Element, network: Network, sections: Sections
) -> tuple[list[Road], list[Light]]:
    """Return the signs, and a light for each lane that one rules."""
    found = _signals(root, network, sections)
    signals = [each._replace(stops=_aligned(each.stops)) for each in found]
    check_limit("lanes of signals", sum(len(signal.stops) for signal in signals), MAX_ROADS)
    cycles = _cycles(root, network)
    signs = [
        Road(
            _ROAD_TYPES[kind],
            [post[:2]],
            z=post[2],
            lanes=[stop.lane.id for stop in stops],
            stops=[stop.metres for stop in stops],
        )
        for _, kind, post, stops in signals
        if kind is not _Kind.LIGHT and stops
    ]
    lights = [
        Light(stop.point, (), stop.lane.id, **cycles.get(id, _Cycle())._asdict())
        for id, kind, _, stops in signals
        if kind is _Kind.LIGHT
        for stop in stops
    ]
    return signs, lights


def _signals(root: Element, network: Network, sections: Sections) -> list[_Signal]:
    """Return each signal, with the stops of its own road and of the roads that refer to it."""
    known = set()
    signals = []
    by_signal_id = {}
    for road in network.roads.values():
        with within(f"road {road.id}"):
            for element in road.element.find_all("signals", "signal"):
                id = element.text("id", "")
                known.add(id)
                if kind := _kind(element):
                    stops = list(_stops(element, sections[road.id], network))
                    by_signal_id[id] = _Signal(id, kind, _post(element, road), stops)
                    signals.append(by_signal_id[id])
                elif element.text("type", "") in _SPEED_SIGNS:
                    _check_speed_sign(element, sections[road.id])
                elif _is_unknown_light(element):
                    _omit(
                        network, road, element, f"type {element.text('type', '')!r:.40} is unknown"
                    )
    for road in network.roads.values():
        with within(f"road {road.id}"):
            for element in road.element.find_all("signals", "signalReference"):
                id = element.text("id")
                if id not in known:
                    _omit(network, road, element, f"signal {id:.40} is not in the file")
                elif id in by_signal_id:
                    by_signal_id[id].stops.extend(_stops(element, sections[road.id], network))
    for control in root.find_all("controller", "control"):
        if (id := control.text("signalId")) not in known:
            network.omissions.append(f"{control}: signal {id:.40} is not in the file")
    return signals


def _omit(network: Network, road: RoadRecord, element: Element, problem: str) -> None:
    network.omissions.append(f"road {road.id:.40}: {element}: {problem}")


def _check_speed_sign(sign: Element, sections: Sequence[Section]) -> None:
    """Limits come from <speed>, so refuse a sign whose limit none on or after its road gives."""
    lanes = _ruled(sign, [lane for section in sections for lane in section.lanes])
    nearby = (each for lane in lanes for each in (lane, *lane.successors))
    limits = [lane.speed_limit for lane in nearby if lane.speed_limit]
    if (value := sign.number("value", "-1")) > 0:
        unit = sign.choice("unit", METRES_A_SECOND, _SPEED_SIGNS[sign.text("type")])
        posted = value * METRES_A_SECOND[unit]
        limits = [limit for limit in limits if abs(limit - posted) < _SAME_SPEED]
    if lanes and not limits:
        raise sign.error(
            "no <speed> gives this sign's limit; add one to the road's <type> or lanes"
        )


def _is_unknown_light(signal: Element) -> bool:
    """The standard's own other lights are for pedestrians, cyclists and trams, or have no red."""
    is_standard = signal.text("type", "").replace(".", "").startswith("10000")
    return signal.text("dynamic", "no") == "yes" and not is_standard


def _kind(signal: Element) -> _Kind | None:
    code = signal.text("type", "")
    if code.replace(".", "") in _LIGHTS:
        return _Kind.LIGHT
    for priority in signal.find_all("semantics", "priority"):
        if kind := _MEANINGS.get(priority.text("type", "")):
            return kind
    return _SIGNS.get(code)


def _s_of(signal: Element, road: RoadRecord) -> float:
    s = signal.number("s")
    if not -_OVERHANG <= s <= road.line.length + _OVERHANG:
        raise signal.error(f"s is {s:g}, on a road of {road.line.length:g} m")
    return min(max(s, 0.0), road.line.length)


def _post(signal: Element, road: RoadRecord) -> Floats:
    t = signal.number("t")
    if abs(t) > MAX_SIZE:
        raise signal.error(f"t is {t:g}; it must be within ±{MAX_SIZE:g} m")
    origins, lefts = road.line.frames(np.array([_s_of(signal, road)]))
    return np.asarray(origins[0] + t * lefts[0])


def _stops(signal: Element, sections: Sequence[Section], network: Network) -> Iterator[_Stop]:
    s = _s_of(signal, sections[0].road)
    place = bisect.bisect_right(sections, s, key=lambda section: section.s[0])
    section = sections[max(place - 1, 0)]
    for validity in signal.find_all("validity"):
        low, high = _lane_range(validity)
        if not any(low <= id <= high for id in {0, *section.records}):
            _omit(network, section.road, validity, "the road has no such lane there")
    for lane in _ruled(signal, section.lanes):
        metres = float(np.interp(s, section.s, lane.travelled[:: lane.direction]))
        yield from (_Stop(each, metres) for each in first_with_length([lane]))


def _aligned(stops: Sequence[_Stop]) -> list[_Stop]:
    """Give the lanes that fork from one lane a single stop line, the first of theirs."""
    first: dict[Lane, float] = {}
    for lane, metres in stops:
        for source in lane.predecessors:
            first[source] = min(metres, first.get(source, metres))
    aligned = []
    for lane, metres in stops:
        shared = min((first[source] for source in lane.predecessors), default=metres)
        aligned.append(_Stop(lane, shared if metres - shared < _FORK_LENGTH else metres))
    return aligned


def _lane_range(validity: Element) -> list[int]:
    return sorted([validity.integer("fromLane"), validity.integer("toLane")])


def _ruled(signal: Element, lanes: list[Lane]) -> list[Lane]:
    """Return the lanes of a signal's <validity>, or without one all that it faces.

    Where all those of a validity run one way, they count whichever way it faces, as RoadRunner
    writes the orientation of a reference the other way round.
    """
    directions = _ORIENTATIONS[signal.choice("orientation", _ORIENTATIONS, "none")]
    ranges = [_lane_range(each) for each in signal.find_all("validity")]
    if ranges:
        lanes = [
            lane for lane in lanes if any(low <= lane.record.id <= high for low, high in ranges)
        ]
        is_one_side = len({np.sign(id) for ids in ranges for id in ids} - {0}) == 1
        if is_one_side and len({lane.direction for lane in lanes}) == 1:
            return lanes
    return [lane for lane in lanes if lane.direction in directions]


def _cycles(root: Element, network: Network) -> dict[str, _Cycle]:
    """Return the junction and the phase of each signal that has a controller, by its id.

    A controller is one phase. They take turns in the order of their `sequence`, and else in that of
    the file. A signal with several controllers follows the first.
    """
    controllers = by_id(root.find_all("controller"))
    junctions: dict[str, int] = {}
    sequences = {id: each.integer("sequence", "0") for id, each in controllers.items()}
    for junction, element in network.junctions.items():
        with within(f"junction {junction}"):
            for entry in element.find_all("controller"):
                id = entry.text("id")
                if id not in controllers:
                    problem = f"controller {id:.40} is not in the file"
                    network.omissions.append(f"junction {junction:.40}: {entry}: {problem}")
                    continue
                junctions.setdefault(id, network.junction_numbers[junction])
                sequences[id] = entry.integer("sequence", str(sequences[id]))
    cycles: dict[str, _Cycle] = {}
    for phase, id in enumerate(sorted(controllers, key=sequences.__getitem__)):
        for control in controllers[id].find_all("control"):
            cycles.setdefault(control.text("signalId"), _Cycle(junctions.get(id), phase))
    return cycles
