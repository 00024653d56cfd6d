"""A warped grid of two-way streets, some of which gain or drop a lane on the way."""

import cmath
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from worldbatch.drive.towns.closed.network import Course, Network, Way, chain
from worldbatch.drive.towns.curves import Pose
from worldbatch.drive.towns.streets import Rng

Place = complex  # in the grid, with whole parts
STEPS = (1 + 0j, 1j, -1 + 0j, -1j)
_SPEEDS = {30 / 3.6: 0.2, 40 / 3.6: 0.3, 50 / 3.6: 0.35, 60 / 3.6: 0.15}  # m/s, and their odds
_ROUNDABOUT_FLARE = 12.0  # metres from a roundabout's circle to its streets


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


class Grid(NamedTuple):
    """It is centred on the origin."""

    nodes: dict[Place, Node]
    streets: list[tuple[Place, Place]]


def plan_grid(rng: Rng) -> Grid:
    columns = rng.randint(3, 4)
    rows = rng.randint(2, 4)
    places = [complex(x, y) for x in range(columns) for y in range(rows)]
    streets = [(at, at + step) for at in places for step in STEPS[:2] if at + step in places]
    _remove_some(rng, streets, places[-1])
    xs, ys = (_lines(rng, count) for count in (columns, rows))
    turn = cmath.rect(1, rng.uniform(0, cmath.tau))
    nodes = {}
    for at in places:
        shift = complex(rng.uniform(-9, 9), rng.uniform(-9, 9))
        point = (complex(xs[int(at.real)], ys[int(at.imag)]) + shift) * turn
        centre = Pose(point, turn).turned(rng.uniform(-0.15, 0.15))
        nodes[at] = _node(rng, centre, [street for street in streets if at in street])
    return Grid(nodes, streets)


def _lines(rng: Rng, count: int) -> list[float]:
    """Return where the streets of one direction lie, in metres from the town's centre."""
    lines = list(itertools.accumulate((rng.uniform(130, 170) for _ in range(count - 1)), initial=0))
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


def _node(rng: Rng, centre: Pose, streets: list[tuple[Place, Place]]) -> Node:
    if len(streets) == 2:
        return Node(centre, setback=rng.uniform(20, 30))
    if rng.bernoulli(0.25):
        radius = rng.uniform(13, 19)
        return Node(centre, radius + _ROUNDABOUT_FLARE, radius)
    return Node(centre, setback=rng.uniform(17, 20))


def add_streets(rng: Rng, network: Network, grid: Grid) -> None:
    wide_share = rng.uniform(0.1, 0.8)
    for one, other in grid.streets:
        first = grid.nodes[one]
        last = grid.nodes[other]
        course = Course.between(first.mouth(other - one), last.mouth(one - other).reversed())
        add_street(rng, network, course, first, last, lanes=1 + rng.bernoulli(wide_share))


def add_street(
    rng: Rng, network: Network, course: Course, first: Node, last: Node, lanes: int
) -> None:
    """Lay both directions. Each has one lane at a roundabout, and may change its count midway."""
    speed = rng.weighted_choice(_SPEEDS)
    median = rng.uniform(3.2, 4.0) if rng.bernoulli(0.2) else 0.0
    can_taper = len(course.z) > 60
    for own, source, target in (course, first, last), (course.reversed(), last, first):
        at_start = 1 if source.radius else lanes
        at_end = 3 - lanes if can_taper and rng.bernoulli(0.2) else lanes
        at_end = 1 if target.radius else at_end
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
