"""A warped grid of two-way streets, some of which gain or drop a lane on the way."""

import cmath
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from worldbatch.drive.towns.closed.network import Course, Network, Way, chain
from worldbatch.drive.towns.curves import Pose
from worldbatch.drive.towns.streets import Rng

Place = complex  # in the grid, with whole parts
STEPS = (1 + 0j, 1j, -1 + 0j, -1j)
_SPEEDS = {30 / 3.6: 0.2, 40 / 3.6: 0.3, 50 / 3.6: 0.35, 60 / 3.6: 0.15}  # m/s, and their odds
_ROUNDABOUT_FLARE = 12.0  # metres from a roundabout's circle to its streets
_LEAST_EXTENT = 320.0  # metres; a town of short blocks has more of them
_RURAL_SPEEDUP = 1.7
_ROUNDABOUT_BLOCK = 110.0  # metres that a town's blocks must have for those


@dataclass(eq=False)
class Node:
    """Where streets end: a junction, a roundabout or a bend."""

    centre: Pose  # streets leave along its axes
    setback: float  # metres from the centre to each street
    radius: float = 0.0  # of a roundabout's lane
    arrivals: list[Way] = field(default_factory=list)
    departures: list[Way] = field(default_factory=list)

    def mouth(self, step: complex) -> Pose:
        """Return the start of the street that leaves in a direction of the grid."""
        return Pose(self.centre.point, self.centre.direction * step).moved(self.setback)


class Style(NamedTuple):
    """What the streets of a town share."""

    is_rural: bool  # with few junctions, far apart, and high speed limits
    block: float  # metres from one node to the next, roughly
    most_lanes: int  # each way
    wide_share: float  # of the streets that have more lanes than one
    median: float  # metres, on some streets
    half_width: float  # metres from the middle of the widest street to its outer lane's side


class Grid(NamedTuple):
    """It is centred on the origin."""

    style: Style
    nodes: dict[Place, Node]
    streets: list[tuple[Place, Place]]


def _draw_style(rng: Rng, lane_width: float) -> Style:
    most_lanes = rng.weighted_choice({1: 0.3, 2: 0.5, 3: 0.2})
    median = rng.uniform(1.0, 5.0) if most_lanes > 1 and rng.bernoulli(0.5) else 0.0
    half_width = most_lanes * lane_width + median / 2
    is_rural = rng.bernoulli(0.15)
    block = rng.uniform(280, 420) if is_rural else rng.uniform(60 + 2 * half_width, 170)
    return Style(is_rural, block, most_lanes, rng.uniform(0.3, 1.0), median, half_width)


def plan_grid(rng: Rng, lane_width: float) -> Grid:
    style = _draw_style(rng, lane_width)
    columns = max(rng.randint(3, 4), math.ceil(_LEAST_EXTENT / style.block))
    rows = max(rng.randint(2, 4), math.ceil(_LEAST_EXTENT / style.block) - 1)
    if style.is_rural:
        columns, rows = 3, 2
    places = [complex(x, y) for x in range(columns) for y in range(rows)]
    streets = [(at, at + step) for at in places for step in STEPS[:2] if at + step in places]
    _remove_some(rng, streets, places[-1])
    xs, ys = (_lines(rng, count, style.block) for count in (columns, rows))
    turn = cmath.rect(1, rng.uniform(0, cmath.tau))
    nodes = {}
    for at in places:
        shift = complex(rng.uniform(-1, 1), rng.uniform(-1, 1)) * 0.06 * style.block
        point = (complex(xs[int(at.real)], ys[int(at.imag)]) + shift) * turn
        centre = Pose(point, turn).turned(rng.uniform(-0.15, 0.15))
        nodes[at] = _node(rng, style, centre, sum(at in street for street in streets))
    return Grid(style, nodes, streets)


def _lines(rng: Rng, count: int, block: float) -> list[float]:
    """Return where the streets of one direction lie, in metres from the town's centre."""
    blocks = (block * rng.uniform(0.9, 1.2) for _ in range(count - 1))
    lines = list(itertools.accumulate(blocks, initial=0))
    return [line - lines[-1] / 2 for line in lines]


def _remove_some(rng: Rng, streets: list[tuple[Place, Place]], corner: Place) -> None:
    """Take out up to two inner streets that share no node.

    The rim stays, and so does a street across it, so a car can turn round by a loop.
    """

    def is_inner(at: Place) -> bool:
        return 0 < at.real < corner.real and 0 < at.imag < corner.imag

    touched: set[Place] = set()
    inner = [street for street in streets if is_inner(sum(street) / 2)]
    for street in rng.sample(inner, min(rng.randint(0, 2), len(inner) - 1)):
        if touched.isdisjoint(street):
            touched.update(street)
            streets.remove(street)


def _node(rng: Rng, style: Style, centre: Pose, streets: int) -> Node:
    if streets > 2 and style.block > _ROUNDABOUT_BLOCK and rng.bernoulli(0.25):
        radius = rng.uniform(13, 19)
        return Node(centre, radius + _ROUNDABOUT_FLARE, radius)
    kerb_radius = 2.5 + 8 * rng.uniform(0, 1) ** 2
    if streets == 2 and (style.is_rural or rng.bernoulli(0.5)):
        kerb_radius += rng.uniform(0, 0.35 if style.is_rural else 0.1) * style.block
    return Node(centre, style.half_width + kerb_radius)


def add_streets(rng: Rng, network: Network, grid: Grid) -> None:
    for one, other in grid.streets:
        first = grid.nodes[one]
        last = grid.nodes[other]
        course = Course.between(first.mouth(other - one), last.mouth(one - other).reversed())
        add_street(rng, network, grid.style, course, first, last)


def add_street(
    rng: Rng, network: Network, style: Style, course: Course, first: Node, last: Node
) -> None:
    """Lay both directions. Each has one lane at a roundabout, and may change its count midway."""
    most = min(style.most_lanes, 2) if first.radius or last.radius else style.most_lanes
    lanes = rng.randint(min(most, 2), most) if rng.bernoulli(style.wide_share) else 1
    speed = rng.weighted_choice(_SPEEDS) * (_RURAL_SPEEDUP if style.is_rural else 1)
    median = style.median if rng.bernoulli(0.4) else 0.0
    can_taper = len(course.z) > 60 and most > 1
    for own, source, target in (course, first, last), (course.reversed(), last, first):
        at_start = 1 if source.radius else lanes
        at_end = 1 if target.radius else lanes
        if can_taper and not target.radius and rng.bernoulli(0.2):
            at_end = at_start - 1 if at_start == most else at_start + 1
        ways = _add_carriageway(network, own.shifted(-median / 2), at_start, at_end, speed)
        source.departures.append(ways[0])
        target.arrivals.append(ways[-1])


def _add_carriageway(
    network: Network, course: Course, first: int, last: int, speed: float
) -> list[Way]:
    if first == last:
        return [network.add_way(course, first, last, speed)]
    end = len(course.z) - 1
    low = round(0.28 * end)
    high = round(0.72 * end)
    ways = [
        network.add_way(course.part(0, low), first, first, speed),
        network.add_way(course.part(low, high), first, last, speed),
        network.add_way(course.part(high, end), last, last, speed),
    ]
    chain(*ways)
    return ways
