"""A motorway round the town on a viaduct, with diamond interchanges."""

import cmath
import itertools
import math
from typing import NamedTuple

import numpy as np

from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.towns.closed.grid import STEPS, Grid, Node, Style, add_street
from worldbatch.drive.towns.closed.network import Course, Network, Way, chain
from worldbatch.drive.towns.curves import Pose, smoothstep
from worldbatch.drive.towns.streets import Rng

_HEIGHT = 6.0  # metres
_CLEARANCE = 75.0  # metres from the town's farthest node
_SPACING = 3.0  # metres between points, in which the lengths below are counted
_MEDIAN = 4.0  # metres
_RAMP_OFFSET = 38.0  # metres from the motorway's middle to the junctions at the ramps' feet
_SETBACK = 16.0  # metres, of those junctions
_RAMP_SPEED = 50 / 3.6  # m/s
# Points from the bridge to the foot of a ramp, its head, and the two ends of its taper.
_FOOT = 7
_HEAD = 45
_TAPER_START = 57
_TAPER_END = 75


class _Interchange(NamedTuple):
    angle: float  # radians round the town
    inner: Node
    outer: Node


def add_ring_road(rng: Rng, network: Network, grid: Grid) -> list[Node]:
    """Lay the motorway and its access roads. Return the junctions at the ramps' feet."""
    farthest = max(abs(node.centre.point) for node in grid.nodes.values())
    gates = _gates(rng, grid)
    radius = max(farthest + _CLEARANCE, *(abs(mouth.point) + 120 for _, mouth in gates))
    interchanges = [_add_access(rng, network, grid.style, *gate, radius) for gate in gates]
    lanes = rng.weighted_choice({2: 0.7, 3: 0.3})
    speed = rng.choice((70, 80, 90, 100)) / 3.6
    for sense in 1, -1:
        _add_carriageway(network, radius, sense, interchanges, lanes, speed)
    return [node for each in interchanges for node in (each.inner, each.outer)]


def _gates(rng: Rng, grid: Grid) -> list[tuple[Node, Pose]]:
    """Pick a node on each of two opposite sides of the town, and the way out from it."""
    sides = {
        step: [
            node
            for at, node in grid.nodes.items()
            if at + step not in grid.nodes and {at + 1j * step, at - 1j * step} <= grid.nodes.keys()
        ]
        for step in STEPS
    }
    axis = rng.choice([step for step in STEPS[:2] if sides[step]])
    nodes = {step: rng.choice(sides[step]) for step in (axis, -axis)}
    return [(node, node.mouth(step)) for step, node in nodes.items()]


def _add_access(
    rng: Rng, network: Network, style: Style, node: Node, mouth: Pose, radius: float
) -> _Interchange:
    """Lay a street from the town to the motorway, and on under it."""
    angle = cmath.phase(mouth.moved(radius - abs(mouth.point)).point)
    bridge = Pose(cmath.rect(radius, angle), cmath.rect(1, angle))
    inner = Node(bridge.moved(-_RAMP_OFFSET), _SETBACK)
    outer = Node(bridge.moved(_RAMP_OFFSET), _SETBACK)
    style = style._replace(most_lanes=min(style.most_lanes, 2))
    approach = Course.between(mouth, inner.mouth(-1).reversed())
    add_street(rng, network, style, approach, node, inner)
    underpass = Course.between(inner.mouth(1), outer.mouth(-1).reversed())
    add_street(rng, network, style, underpass, inner, outer)
    return _Interchange(angle, inner, outer)


def _add_carriageway(
    network: Network,
    radius: float,
    sense: int,
    interchanges: list[_Interchange],
    lanes: int,
    speed: float,
) -> None:
    """Lay one direction: anticlockwise on the outside for a `sense` of 1, or else clockwise."""
    step = sense * _SPACING / radius  # radians
    stretches = []
    for own, following in zip(interchanges, interchanges[::-1], strict=True):
        near = _arc(radius, sense, own.angle + step * np.arange(-_TAPER_END, _TAPER_END + 1))
        node = own.outer if sense > 0 else own.inner
        start, end = _add_interchange(network, near, node, lanes, speed)
        first = own.angle + step * _TAPER_END
        sweep = sense * (following.angle - step * _TAPER_END - first) % math.tau
        angles = first + sense * np.linspace(0, sweep, round(sweep * radius / _SPACING) + 2)
        onward = network.add_way(_arc(radius, sense, angles), lanes, lanes, speed)
        chain(end, onward)
        stretches.append((start, onward))
    for (_, onward), (start, _) in itertools.permutations(stretches):
        chain(onward, start)


def _arc(radius: float, sense: int, angles: Floats) -> Course:
    """Return a piece of a carriageway's left side."""
    spokes = np.exp(1j * angles)
    middle = Course(radius * spokes, 1j * sense * spokes, np.full(len(spokes), _HEIGHT))
    return middle.shifted(-_MEDIAN / 2)


def _add_interchange(
    network: Network, course: Course, node: Node, lanes: int, speed: float
) -> tuple[Way, Way]:
    """Lay a deceleration lane and its off-ramp, and then an on-ramp and its acceleration lane.

    The course has the bridge in its middle. Return the first way along it and the last.
    """

    def part(first: int, last: int) -> Course:
        return course.part(_TAPER_END + first, _TAPER_END + last)

    wide = lanes + 1
    widening = network.add_way(part(-_TAPER_END, -_TAPER_START), lanes, wide, speed)
    before = network.add_way(part(-_TAPER_START, -_HEAD), wide, wide, speed)
    bridge = network.add_way(part(-_HEAD, _HEAD), lanes, lanes, speed)
    after = network.add_way(part(_HEAD, _TAPER_START), wide, wide, speed)
    narrowing = network.add_way(part(_TAPER_START, _TAPER_END), wide, lanes, speed)
    descent = np.linspace(0, 1, _HEAD - _FOOT + 1)
    off_ramp = _add_ramp(network, part(-_HEAD, -_FOOT), descent, lanes)
    on_ramp = _add_ramp(network, part(_FOOT, _HEAD), descent[::-1], lanes)
    node.arrivals.append(off_ramp)
    node.departures.append(on_ramp)
    chain(widening, before, bridge + off_ramp)
    chain(bridge + on_ramp, after, narrowing)
    return widening, narrowing


def _add_ramp(network: Network, beside: Course, descent: Floats, lanes: int) -> Way:
    """`descent` is 0 at the motorway and 1 at the foot. A ramp veers off before it drops."""
    head = lanes * network.lane_width
    foot = _RAMP_OFFSET - (_MEDIAN + network.lane_width) / 2
    offset = head + (foot - head) * smoothstep(descent / 0.9)
    z = _HEIGHT * (1 - smoothstep((descent - 0.25) / 0.7))
    course = Course.through(beside.points - 1j * offset * beside.directions, z)
    course.directions[[0, -1]] = beside.directions[[0, -1]]
    return network.add_way(course, 1, 1, _RAMP_SPEED)
