"""Traffic lights with their controllers, and stop and yield signs."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from worldbatch.drive.formats.opendrive.catalogues import Sign, describe, sign_of
from worldbatch.drive.formats.opendrive.network import Network, RoadRecord
from worldbatch.drive.formats.opendrive.sections import Lane, Section, Sections, first_with_length
from worldbatch.drive.formats.opendrive.xml import Element, within
from worldbatch.drive.scene.fields import MAX_ROADS, MAX_SIZE, Floats, check_limit
from worldbatch.drive.scene.roads import NO_JUNCTION, Light, Road, RoadType


class _Kind(Enum):
    LIGHT = auto()
    STOP = auto()
    YIELD = auto()


_SIGNS = {Sign.STOP: _Kind.STOP, Sign.YIELD: _Kind.YIELD}
# Of <priority> in a signal's <semantics>, which say what it means in any country.
_MEANINGS = {
    "trafficLight": _Kind.LIGHT,
    "stop": _Kind.STOP,
    "4way": _Kind.STOP,
    "yield": _Kind.YIELD,
}
# For vehicles, and with a red lamp. The last is that lamp alone, of a light built of single ones.
_LIGHTS = {"1000001", "1000009", "1000010", "1000011", "1000020"}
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
    cycles = _without_lone_phases(_cycles(root, network), signals)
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
                elif _is_unknown(element):
                    omit(network, road, element, f"{describe(element)} is unknown")
    for road in network.roads.values():
        with within(f"road {road.id}"):
            for element in road.element.find_all("signals", "signalReference"):
                id = element.text("id")
                if id not in known:
                    omit(network, road, element, f"signal {id:.40} is not in the file")
                elif id in by_signal_id:
                    by_signal_id[id].stops.extend(_stops(element, sections[road.id], network))
    for control in root.find_all("controller", "control"):
        if (id := control.text("signalId")) not in known:
            network.omissions.append(f"{control}: signal {id:.40} is not in the file")
    return signals


def omit(network: Network, road: RoadRecord, element: Element, problem: str) -> None:
    network.omissions.append(f"road {road.id:.40}: {element}: {problem}")


def is_light(signal: Element) -> bool:
    """Tell whether a signal is one of the standard's lights, for vehicles or not."""
    return signal.text("type", "").replace(".", "").startswith("10000")


def _is_unknown(signal: Element) -> bool:
    """Tell whether a signal that was not read might be a light, or a stop or yield sign.

    The standard's own other lights are for pedestrians, cyclists and trams, or have no red.
    """
    if is_light(signal):
        return False
    has_code = signal.text("type", "-1") != "-1"
    is_foreign = has_code and sign_of(signal) is Sign.UNKNOWN and not signal.find("semantics")
    return is_foreign or signal.text("dynamic", "no") == "yes"


def _kind(signal: Element) -> _Kind | None:
    if signal.text("type", "").replace(".", "") in _LIGHTS:
        return _Kind.LIGHT
    for priority in signal.find_all("semantics", "priority"):
        if kind := _MEANINGS.get(priority.text("type", "")):
            return kind
    return _SIGNS.get(sign_of(signal))


def s_of(signal: Element, road: RoadRecord) -> float:
    s = signal.number("s")
    if not -_OVERHANG <= s <= road.line.length + _OVERHANG:
        raise signal.error(f"s is {s:g}, on a road of {road.line.length:g} m")
    return min(max(s, 0.0), road.line.length)


def _post(signal: Element, road: RoadRecord) -> Floats:
    t = signal.number("t")
    if abs(t) > MAX_SIZE:
        raise signal.error(f"t is {t:g}; it must be within ±{MAX_SIZE:g} m")
    origins, lefts = road.line.frames(np.array([s_of(signal, road)]))
    return np.asarray(origins[0] + t * lefts[0])


def _stops(signal: Element, sections: Sequence[Section], network: Network) -> Iterator[_Stop]:
    for lane, metres in places_ruled(signal, sections, network):
        yield from (_Stop(each, metres) for each in first_with_length([lane]))


def places_ruled(
    signal: Element, sections: Sequence[Section], network: Network
) -> Iterator[tuple[Lane, float]]:
    """Yield each lane of its road that a signal rules, and the metres along it to the signal."""
    s = s_of(signal, sections[0].road)
    place = bisect.bisect_right(sections, s, key=lambda section: section.s[0])
    section = sections[max(place - 1, 0)]
    for validity in signal.find_all("validity"):
        low, high = _lane_range(validity)
        if not any(low <= id <= high for id in {0, *section.records}):
            omit(network, section.road, validity, "the road has no such lane there")
    for lane in _ruled(signal, section.lanes):
        yield lane, float(np.interp(s, section.s, lane.travelled[:: lane.direction]))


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
    the file. A signal with several controllers follows the first. SUMO repeats a controller for
    each junction that it serves.
    """
    controllers = defaultdict(list)
    for element in root.find_all("controller"):
        controllers[element.text("id")].append(element)
    junctions: dict[str, int] = {}
    sequences = {id: own[0].integer("sequence", "0") for id, own in controllers.items()}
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
        for control in (
            each for element in controllers[id] for each in element.find_all("control")
        ):
            cycles.setdefault(control.text("signalId"), _Cycle(junctions.get(id), phase))
    return cycles


def _without_lone_phases(
    cycles: dict[str, _Cycle], signals: Sequence[_Signal]
) -> dict[str, _Cycle]:
    """Drop the phase of a controller that has every light of its junctions.

    SUMO writes one for all the lights of a junction, which must still take turns.
    """
    served: dict[int | None, set[int]] = defaultdict(set)
    for id, kind, _, stops in signals:
        if kind is _Kind.LIGHT:
            cycle = cycles.get(id, _Cycle())
            lanes = (each for stop in stops for each in (stop.lane, *stop.lane.successors))
            served[cycle.phase] |= {lane.junction for lane in lanes} - {NO_JUNCTION}
            if cycle.junction is not None:
                served[cycle.phase].add(cycle.junction)
    counts = Counter(junction for own in served.values() for junction in own)
    lone = {phase for phase, own in served.items() if {counts[each] for each in own} == {1}}
    return {
        id: cycle._replace(phase=None) if cycle.phase in lone else cycle
        for id, cycle in cycles.items()
    }
