"""The lanes through junctions, roundabouts and bends, and the lights and signs before them."""

import cmath
import itertools
import math

import numpy as np

from worldbatch.drive.scene.roads import NO_JUNCTION, Light, Road, RoadType
from worldbatch.drive.towns.closed.grid import Node
from worldbatch.drive.towns.closed.network import (
    Course,
    Lane,
    Network,
    Way,
    paired,
    point_count,
    set_side_by_side,
)
from worldbatch.drive.towns.layout import STRAIGHT
from worldbatch.drive.towns.streets import Rng

_U_TURN = 2.6  # radians
_CIRCLING_SPEED = 30 / 3.6  # m/s
_MERGE_ANGLE = 0.6  # radians round a roundabout from a street's axis to its entry, and its exit
_YIELD_SHARE = 0.35  # of the lane into a roundabout, which lies before its yield line

_Approach = tuple[Way, list[Lane]]  # a way that arrives, and the lanes on from it


def add_junction(rng: Rng, network: Network, node: Node, number: int) -> None:
    if node.radius:
        _add_roundabout(network, node, number)
    elif len(node.arrivals) == 2 and _is_bend(node):
        for way in node.arrivals:
            _add_turns(network, way, node.departures, NO_JUNCTION)
    else:
        approaches = [
            (way, _add_turns(network, way, node.departures, number)) for way in node.arrivals
        ]
        _add_controls(rng, network, node, approaches, number)


def _turn(arrival: Way, departure: Way) -> float:
    return cmath.phase(departure[0].start.direction / arrival[0].end.direction)


def _is_bend(node: Node) -> bool:
    """Tell whether only two streets meet, so that each arrival has one way on."""
    pairs = itertools.product(node.arrivals, node.departures)
    return sum(abs(_turn(*pair)) < _U_TURN for pair in pairs) == len(node.arrivals)


def _add_turns(network: Network, arrival: Way, departures: list[Way], number: int) -> list[Lane]:
    """Where a street goes straight on, only its inner lane turns left and its outer one right.

    Where it ends in a T, the inner half of its lanes turn left and the others right.
    """
    exits = [(way, turn) for way in departures if abs(turn := _turn(arrival, way)) < _U_TURN]
    goes_on = any(abs(turn) < STRAIGHT for _, turn in exits)
    lanes = []
    for way, turn in exits:
        sources = arrival
        if abs(turn) > STRAIGHT and (goes_on or len(exits) > 1):
            count = 1 if goes_on else math.ceil(len(arrival) / 2)
            sources = arrival[:count] if turn > 0 else arrival[-count:]
        turns = [network.connect(*pair, number) for pair in paired(sources, way)]
        if len(sources) == len(way):
            set_side_by_side(turns)
        lanes += turns
    return lanes


def _add_controls(
    rng: Rng, network: Network, node: Node, approaches: list[_Approach], number: int
) -> None:
    """Put lights or stop signs on all approaches, or signs on those of the minor axis."""
    axes = [
        int(abs((way[0].end.direction / node.centre.direction).imag) > 0.7) for way, _ in approaches
    ]
    control = rng.weighted_choice({"lights": 0.55, "all stop": 0.1, "stop": 0.2, "yield": 0.15})
    if control == "lights":
        phases = axes if rng.bernoulli(0.4) else range(len(approaches))
        for (_, lanes), phase in zip(approaches, phases, strict=True):
            network.lights += [
                Light(lane.centre[0, :2], (), lane.id, junction=number, phase=phase)
                for lane in lanes
            ]
        return
    major = int(sum(axes) > len(axes) / 2)
    for (way, lanes), axis in zip(approaches, axes, strict=True):
        if control == "all stop" or axis != major:
            kind = RoadType.YIELD_SIGN if control == "yield" else RoadType.STOP_SIGN
            _add_sign(network, kind, way, lanes, 0.0)


def _add_sign(network: Network, kind: RoadType, way: Way, lanes: list[Lane], metres: float) -> None:
    post = way[-1].end.moved(left=-network.lane_width / 2 - network.shoulder - 1).point
    ids = [lane.id for lane in lanes]
    network.furniture.append(Road(kind, [(post.real, post.imag)], z=0.0, lanes=ids, stops=metres))


def _add_roundabout(network: Network, node: Node, number: int) -> None:
    """Lay a circle of arcs, with an exit before each street and an entry after it."""
    centre = node.centre.point
    gates = [
        ((cmath.phase(-way[0].end.direction) + _MERGE_ANGLE) % math.tau, way, True)
        for way in node.arrivals
    ] + [
        ((cmath.phase(way[0].start.direction) - _MERGE_ANGLE) % math.tau, way, False)
        for way in node.departures
    ]
    gates.sort(key=lambda gate: gate[0])
    angles = [angle for angle, *_ in gates]
    arcs = []
    for first, last in itertools.pairwise([*angles, angles[0] + math.tau]):
        spokes = np.exp(1j * np.linspace(first, last, point_count(node.radius * (last - first))))
        course = Course(centre + node.radius * spokes, 1j * spokes, np.zeros(len(spokes)))
        arcs.append(network.add_lane(course, _CIRCLING_SPEED, number))
    for index, (_, way, is_entry) in enumerate(gates):
        arcs[index - 1].successors.append(arcs[index].id)
        if is_entry:
            entry = network.connect(way[0], arcs[index], number)
            _add_sign(network, RoadType.YIELD_SIGN, way, [entry], _YIELD_SHARE * entry.length)
        else:
            network.connect(arcs[index - 1], way[0], number)
