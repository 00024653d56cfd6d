"""Grows a street network outwards from the origin, adds parking lots, and joins the lanes."""

import cmath
import math
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from worldbatch.drive.towns.curves import (
    Centreline,
    Points,
    Pose,
    bend,
    circle_round,
    join,
    round_corners,
    straight,
)
from worldbatch.drive.towns.streets import (
    HIGHWAY_SPEED,
    Carriageway,
    CrossSection,
    Junction,
    Lane,
    Occupancy,
    ParkingSpot,
    Rng,
    StreetClass,
    TownMap,
    main_road,
    side_road,
)

_STUB = 9  # metres of every street that are reserved along with its junction
_VERGE = 4.0  # least ground between two streets, in metres
_STRIDE = 3  # metres between the points at which land is claimed and tested
_MAX_JUNCTIONS = 7
_LEAST_SETBACK = 5.5  # metres; any less and a wide road's own claim on the land blocks it

AISLE_SPEED = 4.5  # no street is this slow
_AISLE = CrossSection(StreetClass.AISLE, speed=AISLE_SPEED, lane_width=3.5)
_STALL_DEPTH = 5.5
_PITCH = 2 * (_AISLE.half_width + _STALL_DEPTH)  # between neighbouring aisles
_SETBACK = 6.5  # from the middle of a crossing to the start of its aisles
_PLANTER = np.array([2, 1.5 - 0.8j, -1.5 - 0.8j, -2, -1.5 + 0.8j, 1.5 + 0.8j, 2])  # clockwise

STRAIGHT = 0.6  # radians; a lane that turns less goes straight on
_U_TURN_WIDTH = 9.5  # metres between the two lanes that a car needs


class _Branch(NamedTuple):
    """A street that leaves a junction, before it has a place."""

    angle: float  # radians to the left of the direction of arrival
    section: CrossSection


class _PendingStreet(NamedTuple):
    """A street that is yet to grow."""

    start: Pose
    section: CrossSection
    junction: Junction
    stub: slice  # its claim on the ground


def grow_streets(rng: Rng, occupancy: Occupancy) -> TownMap:
    """Return a town with streets, junctions and parking lots."""
    return _Growth(rng, occupancy).run()


class _Growth:
    def __init__(self, rng: Rng, occupancy: Occupancy) -> None:
        self.rng = rng
        self.occupancy = occupancy
        self.town = TownMap()
        self.pending_streets: list[_PendingStreet] = []
        self.junctions_left = _MAX_JUNCTIONS
        self.lots_left = rng.weighted_choice({1: 0.8, 2: 0.2})

    def run(self) -> TownMap:
        main = main_road(self.rng)
        branches = [_Branch(math.pi, main.reversed()), _Branch(0.0, main)]
        if main.speed < HIGHWAY_SPEED or self.rng.bernoulli(0.3):
            branches += self._side_branches(main, central=True)
        centre = Pose(0j, 1 + 0j).turned(self.rng.uniform(0, math.tau))
        sweeping = main.forward > 1 and len(branches) == 4 and self.rng.bernoulli(0.35)
        radius = self.rng.uniform(14, 22) if sweeping else self._corner_radius(main)
        setbacks = _setbacks(branches, radius)
        self._open(Junction(0j), _starts(centre, branches, setbacks), branches)
        while self.pending_streets:
            self.pending_streets.sort(key=lambda pending: pending.section.street_class)
            self._grow(self.pending_streets.pop(0))
        return self.town

    def _grow(self, pending: _PendingStreet) -> None:
        """Lay a street, and end it in a junction, a lot, a dead end or the town's border."""
        section = pending.section
        self.occupancy.release(pending.stub)
        reach = max(130.0, 9 * section.speed) if section.street_class == StreetClass.MAIN else 110.0
        room = round(reach - abs(pending.start.point))
        length = self._block_length(section)
        leaves_town = length + 30 > room and section.street_class != StreetClass.ACCESS
        wanted = self._wander(pending.start, section, max(room, 35) if leaves_town else length)
        centreline = self._until_blocked(wanted, section)
        way = self.town.add_street(centreline, section)
        pending.junction.arms.append(way.opposite)
        if centreline.length < wanted.length or not (leaves_town or self._go_on(way)):
            self._dead_end(way)
        self.occupancy.claim(centreline.points[::-_STRIDE], section.half_width)

    def _block_length(self, section: CrossSection) -> int:
        if section.street_class == StreetClass.ACCESS:
            return self.rng.randint(_STUB, 18)
        if section.speed > HIGHWAY_SPEED:
            return self.rng.randint(90, 300)
        return self.rng.randint(22, 85)

    def _wander(self, start: Pose, section: CrossSection, length: int) -> Centreline:
        """Return a centreline that is straight, or bends once or twice as traffic can follow."""
        if self.rng.bernoulli(0.25):
            return straight(start, length)
        bends = self.rng.weighted_choice({1: 0.7, 2: 0.3})
        sharpest = min(
            3.0 / section.speed**2,
            0.2 / section.half_width,
            (1.2 if section.street_class == StreetClass.MAIN else 2.2) * bends / length,
        )
        peak = sharpest * self.rng.uniform(0.2, 1.0) * self.rng.choice((-1, 1))
        return bend(start, peak * np.sin(np.arange(0.5, length) * (bends * math.pi / length)))

    def _until_blocked(self, centreline: Centreline, section: CrossSection) -> Centreline:
        sides = _sides(centreline, section)[:, _STUB::_STRIDE]
        blocked = self.occupancy.is_taken(sides.ravel(), _VERGE).reshape(2, -1).any(axis=0)
        if not blocked.any():
            return centreline
        return centreline.cut(max(_STUB, _STUB + _STRIDE * (int(blocked.argmax()) - 2)))

    def _go_on(self, way: Carriageway) -> bool:
        """Try to put a lot or a junction at the end of a way."""
        street_class = way.section.street_class
        if street_class == StreetClass.ACCESS:
            built = self.lots_left > 0 and try_lot(self.rng, self.occupancy, self.town, way)
            self.lots_left -= built
            return built
        if street_class != StreetClass.MAIN and (
            self.junctions_left <= 0 or self.rng.bernoulli(0.15)
        ):
            return False
        ahead = _Branch(0.0, way.section)
        branches = self._side_branches(way.section, central=False)
        goes_through = (
            street_class == StreetClass.MAIN or way.section.forward > 1 or len(branches) < 2
        )
        if goes_through or self.rng.bernoulli(0.5):
            branches.append(ahead)
        return self._try_junction(way, branches) or self._try_junction(way, [ahead])

    def _side_branches(self, parent: CrossSection, central: bool) -> list[_Branch]:
        skew = self.rng.uniform(-0.45, 0.45) if self.rng.bernoulli(0.5) else 0.0
        side = self.rng.choice((-1, 1)) * math.pi / 2
        first = side_road(self.rng, parent, central)
        branches = [_Branch(side + skew, first)]
        if first.forward > 1 or self.rng.bernoulli(0.7 if central else 0.4):
            crosses = first.street_class != StreetClass.ACCESS and self.rng.bernoulli(0.8)
            second = first.reversed() if crosses else side_road(self.rng, parent, central)
            branches.append(_Branch(skew - side, second))
        return branches

    def _corner_radius(self, section: CrossSection) -> float:
        return self.rng.uniform(3.5, 6.0 if section.shoulder > 2 else 9.0)

    def _try_junction(self, way: Carriageway, branches: list[_Branch]) -> bool:
        every = [_Branch(math.pi, way.section.reversed()), *branches]
        small = all(branch.section.half_width < 6.5 for branch in every)
        two_way = way.section.forward == way.section.backward == 1
        radius = island = 0.0
        if small and two_way and len(every) > 2 and self.rng.bernoulli(0.15):
            radius = self.rng.uniform(12.0, 16.0)
            island = radius - self.rng.uniform(6.5, 7.5)
            setbacks = [radius + 3.5] * len(every)
        else:
            setbacks = _setbacks(every, self._corner_radius(way.section))
        centre = way.end.moved(setbacks[0])
        starts = _starts(centre, branches, setbacks[1:])
        outline = [
            start.moved(ahead, side * branch.section.half_width).point
            for start, branch in zip(starts, branches, strict=True)
            for ahead in (0, _STUB)
            for side in (-1, 1)
        ]
        if self.occupancy.is_taken(np.array([centre.point, *outline]), _VERGE + 2).any():
            return False
        self._open(Junction(centre.point, [way], radius, island), starts, branches)
        return True

    def _open(self, junction: Junction, starts: list[Pose], branches: list[_Branch]) -> None:
        """Add a junction, and reserve the first metres of the streets that leave it."""
        self.town.junctions.append(junction)
        self.junctions_left -= 1
        widest = max(branch.section.half_width for branch in branches)
        self.occupancy.claim(np.array([junction.centre]), max(junction.radius, widest))
        for start, (_, section) in zip(starts, branches, strict=True):
            stub = self.occupancy.claim(start.place([0, _STUB / 2, _STUB]), section.half_width)
            self.pending_streets.append(_PendingStreet(start, section, junction, stub))

    def _dead_end(self, way: Carriageway) -> None:
        """Close a way with a turning circle if one fits, and else with a plain kerb."""
        radius = self.rng.uniform(9.5, 13.0)
        centre = way.end.moved(radius + 4).point
        disc = np.array([centre])
        suits = way.section.half_width < 7 and way.section.backward and way.centreline.length > 18
        if suits and not self.occupancy.is_taken(disc, radius + _VERGE).any():
            island = radius - 8.0 if radius > 11 and self.rng.bernoulli(0.5) else 0.0
            self.occupancy.claim(disc, radius)
            self.town.junctions.append(Junction(centre, [way], radius, island))
        else:
            self.town.junctions.append(Junction(way.end.moved(1).point, [way]))


def _setbacks(branches: list[_Branch], corner_radius: float) -> list[float]:
    """Return how far from the centre each street must start to leave room for round corners."""
    setbacks = [_LEAST_SETBACK] * len(branches)
    for pair in combinations(range(len(branches)), 2):
        angle = math.acos(math.cos(branches[pair[0]].angle - branches[pair[1]].angle))
        if angle > 2.5:  # the two go on as one street
            continue
        for this, other in (pair, pair[::-1]):
            own = branches[this].section.half_width
            crossing = branches[other].section.half_width
            kerbs_meet = (crossing + own * math.cos(angle)) / math.sin(angle)
            setbacks[this] = max(setbacks[this], kerbs_meet + corner_radius)
    return setbacks


def _starts(centre: Pose, branches: list[_Branch], setbacks: list[float]) -> list[Pose]:
    pairs = zip(branches, setbacks, strict=True)
    return [centre.turned(branch.angle).moved(setback) for branch, setback in pairs]


def _sides(centreline: Centreline, section: CrossSection) -> Points:
    return np.array(
        [centreline.shifted(section.half_width), centreline.shifted(-section.half_width)]
    )


class _Lot(NamedTuple):
    """A lot in the frame of its entrance, x inwards and y to the left."""

    entrance: Pose
    aisles: list[float]  # y of each, ascending; one is in line with the entrance
    length: int  # of an aisle, between its crossings

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The front, back, right and left kerbs."""
        front = _SETBACK - _AISLE.half_width
        back = 3 * _SETBACK + self.length + _AISLE.half_width
        return front, back, self.aisles[0] - _PITCH / 2, self.aisles[-1] + _PITCH / 2


def try_lot(rng: Rng, occupancy: Occupancy, town: TownMap, access: Carriageway) -> bool:
    """Build a lot at the end of a way if one fits, trying smaller ones after larger."""
    for count, longest in ((rng.randint(2, 3), 38), (2, 26), (2, 18)):
        first = -rng.randrange(count)
        aisles = [(first + index) * _PITCH for index in range(count)]
        lot = _Lot(access.end, aisles, rng.randint(16, longest))
        front, back, right, left = lot.bounds
        grid = np.linspace(front + 4, back - 4, 8)[:, None] + 1j * np.linspace(
            right + 4, left - 4, 7
        )
        ground = lot.entrance.place(grid.ravel())
        if not occupancy.is_taken(ground, 8.0).any():
            occupancy.claim(ground, 5.5)
            _add_aisles(rng, town, lot, access)
            _add_kerbs(rng, town, lot, access.section.half_width)
            return True
    return False


def _add_aisles(rng: Rng, town: TownMap, lot: _Lot, access: Carriageway) -> None:
    stall_width = rng.uniform(2.55, 2.9)
    fronts = []
    backs = []
    for left in lot.aisles:
        start = lot.entrance.moved(2 * _SETBACK, left)
        aisle = town.add_street(straight(start, lot.length), _AISLE)
        arms = [aisle.opposite] if left else [aisle.opposite, access]
        fronts.append(Junction(start.moved(-_SETBACK).point, arms))
        backs.append(Junction(aisle.end.moved(_SETBACK).point, [aisle]))
        for way in (aisle, aisle.opposite):
            _add_stalls(rng, town, way, stall_width)
    for right_end, left_end in (*pairwise(fronts), *pairwise(backs)):
        start = Pose(right_end.centre, 1j * lot.entrance.direction).moved(_SETBACK)
        link = town.add_street(straight(start, round(_PITCH - 2 * _SETBACK)), _AISLE)
        right_end.arms.append(link.opposite)
        left_end.arms.append(link)
    town.junctions += fronts + backs


def _add_stalls(rng: Rng, town: TownMap, way: Carriageway, width: float) -> None:
    count = int(way.centreline.length // width)
    first = way.start.moved((way.centreline.length - count * width) / 2, -_AISLE.half_width)
    into = Pose(first.point, -1j * first.direction)
    town.lines += [
        into.moved(left=index * width).place([0.4, _STALL_DEPTH]) for index in range(count + 1)
    ]
    middles = [into.moved(_STALL_DEPTH / 2 - 0.2, (index + 0.5) * width) for index in range(count)]
    if rng.bernoulli(0.5):  # a planter takes the place of a stall
        corners = _PLANTER * rng.uniform(0.5, 1.0)
        town.edges.append(middles.pop(rng.randrange(1, count - 1)).place(corners))
    town.stall_rows.append([ParkingSpot(pose, way, run_in=0.0) for pose in middles])


def _add_kerbs(rng: Rng, town: TownMap, lot: _Lot, mouth: float) -> None:
    """Add the lot's outline, and an island at each end of every double row of stalls."""
    front, back, right, left = lot.bounds
    flare = [rng.uniform(0, 3) for _ in range(4)]  # so that no two sides are parallel
    corners = [(0, -mouth), (front, -mouth), (front, right), (back + flare[0], right - flare[1])]
    corners += [(back + flare[2], left + flare[3]), (front, left), (front, mouth), (0, mouth)]
    town.edges.append(lot.entrance.place(round_corners([complex(*xy) for xy in corners], 2.0)))

    side = 1j * (_STALL_DEPTH - 0.9)
    island = round_corners([-1, side - 1, side + 1, 1 - side, -1 - side, -1], 0.95)  # clockwise
    for aisle in lot.aisles[:-1]:
        for ahead in (2 * _SETBACK - 1.2, 2 * _SETBACK + lot.length + 1.2):
            town.edges.append(lot.entrance.moved(ahead, aisle + _PITCH / 2).place(island))


def connect_lanes(town: TownMap) -> None:
    for junction in town.junctions:
        exits = [arm.opposite for arm in junction.arms if arm.opposite.lanes]
        for arrival in junction.arms:
            if arrival.lanes:
                town.turns += _lanes_from(junction, arrival, exits)


def _lanes_from(
    junction: Junction, arrival: Carriageway, exits: list[Carriageway]
) -> Iterator[Lane]:
    turns = {way: cmath.phase(way.start.direction / arrival.end.direction) for way in exits}
    goes_on = any(abs(turn) < STRAIGHT for turn in turns.values())
    for way, turn in turns.items():
        if way is not arrival.opposite:
            for source, target in _pair_lanes(arrival.lanes, way.lanes, turn, goes_on):
                yield _link(junction, arrival, source, way, target, turn)
        elif _allows_u_turn(junction, arrival):
            yield _link(junction, arrival, arrival.lanes[0], way, way.lanes[-1], cmath.pi)


def _pair_lanes(
    sources: list[Lane], targets: list[Lane], turn: float, goes_on: bool
) -> list[tuple[Lane, Lane]]:
    """Return which lane leads to which. Where the street goes on, only one lane turns off it."""
    if turn < -STRAIGHT:
        sources = sources[::-1]
        targets = targets[::-1]
    if abs(turn) > STRAIGHT and goes_on:
        sources = sources[:1]
    return [(lane, targets[min(index, len(targets) - 1)]) for index, lane in enumerate(sources)]


def _allows_u_turn(junction: Junction, arrival: Carriageway) -> bool:
    width = abs(arrival.lanes[0].points[-1] - arrival.opposite.lanes[-1].points[0])
    return junction.radius > 0 or (len(junction.arms) > 2 and width > _U_TURN_WIDTH)


def _link(
    junction: Junction,
    arrival: Carriageway,
    source: Lane,
    departure: Carriageway,
    target: Lane,
    turn: float,
) -> Lane:
    start = Pose(source.points.item(-1), arrival.end.direction)
    end = Pose(target.points.item(0), departure.start.direction)
    if junction.radius:
        points = circle_round(start, end, junction.centre, junction.radius - 3.6, inset=0.7)
    else:
        points = join(start, end)
    lane = Lane(points, min(source.speed, target.speed), turn, [target], [source])
    source.successors.append(lane)
    target.predecessors.append(lane)
    return lane
