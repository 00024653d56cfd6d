"""Proposes the logs of a town's agents, which `Traffic` accepts or rejects.

The vehicles that move come first. Background agents then fit in round them: parked and waiting
cars, pedestrians and cyclists.
"""

import math
from itertools import accumulate
from typing import Generic, TypeVar

from worldbatch.drive.scene import ObjectType
from worldbatch.drive.towns.curves import Pose
from worldbatch.drive.towns.layout import STRAIGHT
from worldbatch.drive.towns.motion import (
    DURATION,
    STEPS,
    Driver,
    Motion,
    Path,
    Pause,
    changing_lanes,
    drive,
    glide,
    into_spot,
    leading_to,
    onwards,
    out_of_spot,
)
from worldbatch.drive.towns.streets import (
    HIGHWAY_SPEED,
    Carriageway,
    Lane,
    ParkingSpot,
    Rng,
    StreetClass,
    TownMap,
)
from worldbatch.drive.towns.traffic import Footprint, Traffic, car, vehicle

_Item = TypeVar("_Item")

_LAST_START = DURATION - 3.0  # seconds; a car that moves off later gets nowhere
_START_WAVE = 7.0  # metres a second at which moving off spreads back through a queue


def add_trips(rng: Rng, town: TownMap, traffic: Traffic) -> None:
    """Add the vehicles that are there at the start, and then a few that appear later."""
    trips = _Trips(rng, town, traffic)
    main = town.streets[0].section
    kinds = {
        trips.cruise: 12.0 if main.speed > HIGHWAY_SPEED else 3.5,
        trips.change_lanes: 1.3 if trips.wide_ways else 0.0,
        trips.turn: 3.0 if trips.turns else 0.0,
        trips.leave_queue: 0.8 if trips.departures else 0.0,
        trips.join_queue: 0.6 if trips.halts else 0.0,
        trips.creep: 0.3,
        trips.park: 0.8 if trips.spots else 0.0,
        trips.pull_out: 0.9 if trips.spots else 0.0,
        trips.back_out: 0.25 if trips.spots else 0.0,
    }
    wanted = rng.randint(9, min(28, 14 + 3 * (main.forward + main.backward)))
    for _ in range(4 * wanted):
        if len(traffic.footprints) < wanted:
            rng.weighted_choice(kinds)()
    for _ in range(rng.randint(1, 4)):
        trips.cruise(first_seen=rng.randint(5, STEPS - 20))


def centrality(point: complex) -> float:
    """Return a weight that gathers objects near the centre, where they meet one another."""
    return 1 / (1 + (abs(point) / 55) ** 3)


class _WeightedSampler(Generic[_Item]):
    """Items to draw from again and again, each with its own odds."""

    def __init__(self, rng: Rng, weighted: list[tuple[_Item, float]]) -> None:
        self._rng = rng
        self._items = [item for item, _ in weighted]
        self._totals = list(accumulate(weight for _, weight in weighted))

    def __len__(self) -> int:
        return len(self._items)

    def draw(self) -> _Item:
        return self._rng.choices(self._items, cum_weights=self._totals)[0]


class _Trips:
    def __init__(self, rng: Rng, town: TownMap, traffic: Traffic) -> None:
        self.rng = rng
        self.traffic = traffic
        self.congestion = 1.0 if rng.bernoulli(0.8) else rng.uniform(0.45, 0.8)

        busy = {
            way: way.centreline.length * way.section.speed * centrality(way.start.point)
            for way in town.ways
        }
        wide = [way for way in busy if len(way.lanes) > 1 and way.centreline.length > 25]
        streets = [way for way in busy if way.section.street_class != StreetClass.AISLE]
        ends = [lane for way in streets for lane in way.lanes if _meets_a_turn(lane)]
        turns = [lane for lane in town.turns if abs(lane.turn) > STRAIGHT]
        self.lanes = _WeightedSampler(
            rng, [(lane, busy[way]) for way in busy for lane in way.lanes]
        )
        self.wide_ways = _WeightedSampler(rng, [(way, busy[way]) for way in wide])
        approaches = [(lane, centrality(lane.points[-1])) for lane in ends]
        self.departures = _WeightedSampler(rng, [each for each in approaches if _lets_go(each[0])])
        self.halts = _WeightedSampler(rng, [each for each in approaches if _holds_back(each[0])])
        self.turns = _WeightedSampler(rng, [(lane, centrality(lane.points[0])) for lane in turns])
        self.spots = _WeightedSampler(rng, _weighted_spots(town))

    def cruise(self, first_seen: int = 0) -> None:
        """Follow the lanes from anywhere, often with a car or two behind on the same route."""
        lane = self.lanes.draw()
        path = Path([*leading_to(self.rng, lane), lane, *self._onwards(lane)])
        start = path.arc_length_of(self.rng.choice(lane.points))
        driver = self._driver()
        queue = 0.0
        for _ in range(1 if first_seen else self.rng.weighted_choice({1: 0.5, 2: 0.3, 3: 0.2})):
            last_seen = STEPS if self.rng.bernoulli(0.85) else self.rng.randint(30, STEPS)
            seen = first_seen, last_seen
            queue += self._go(path, driver, start, self._first_speed(lane), queue=queue, seen=seen)
            start -= 7 + lane.speed * driver.speed_ratio * self.rng.uniform(0.7, 2.0)

    def change_lanes(self) -> None:
        way = self.wide_ways.draw()
        inner = self.rng.randrange(len(way.lanes) - 1)
        source, target = self.rng.sample(way.lanes[inner : inner + 2], 2)
        length = min(
            way.centreline.length - 2, max(22.0, source.speed * self.rng.uniform(3.0, 5.0))
        )
        first = self.rng.randint(0, int(way.centreline.length - length))
        change = changing_lanes(source, target, first, length)
        path = Path([*leading_to(self.rng, source), change, *self._onwards(target)])
        start = path.arc_length_of(source.points[first]) - self.rng.uniform(0, 2 * source.speed)
        self._go(path, self._driver(), max(start, 0.0))

    def turn(self) -> None:
        """Turn or turn back at a junction: on the move, from rest, or from within it."""
        lane = self.turns.draw()
        path = Path([*lane.predecessors, lane, *self._onwards(lane)])
        entry = path.arc_length_of(lane.points[0])
        timing = lane.predecessors[0].timing
        if timing and timing.is_red(0.0):  # nobody is within the junction yet
            self._go(path, self._driver(), max(entry - self.rng.uniform(7, 30), 0.0))
        elif self.rng.bernoulli(0.3):
            start = entry + self.rng.uniform(-3, 5)
            wait = self.rng.uniform(0, 3)
            self._go(path, self._driver(), max(start, 0.0), first_speed=0.0, wait=wait)
        else:
            start = entry + self.rng.uniform(-3.5 * lane.speed, 8)
            self._go(path, self._driver(), max(start, 0.0))

    def leave_queue(self) -> None:
        """Move off from a stop line, one car after another."""
        lane = self.departures.draw()
        path, line = self._approach(lane)
        driver = self._driver()
        wait = self.rng.uniform(0, 3)
        if lane.timing:
            wait = max(lane.timing.green, 0.0) + self.rng.uniform(0.3, 1.0)
        for _ in range(self.rng.randint(2, 5)):
            footprint = vehicle(self.rng)
            motion = drive(path, driver, line - footprint.length / 2, first_speed=0.0, wait=wait)
            self.traffic.admit(footprint, motion)
            line -= footprint.length + self.rng.uniform(1.5, 3.5)
            wait += self.rng.uniform(0.7, 1.4)

    def join_queue(self) -> None:
        """Brake for a stop line, one car behind another."""
        path, line = self._approach(self.halts.draw())
        driver = self._driver()
        distance = self.rng.uniform(3, 25)
        for _ in range(self.rng.randint(1, 4)):
            footprint = vehicle(self.rng)
            stop = line - footprint.length / 2
            self.traffic.admit(footprint, drive(path, driver, stop - distance, stop))
            line -= footprint.length + self.rng.uniform(1.5, 3.5)
            distance += self.rng.uniform(5, 18)

    def creep(self) -> None:
        """Roll a few metres and halt."""
        lane = (self.halts or self.lanes).draw()
        path = Path([lane, *self._onwards(lane)])
        start = path.arc_length_of(self.rng.choice(lane.points[-30:]))
        stop = min(start + self.rng.uniform(3, 12), path.length - 1)
        wait = self.rng.uniform(0, 4)
        motion = drive(path, self._driver(), start, stop, first_speed=0.0, wait=wait)
        self.traffic.admit(vehicle(self.rng), motion)

    def park(self) -> None:
        spot = self.spots.draw()
        if route := into_spot(self.rng, spot):
            path = Path(route)
            stop = path.arc_length_of(spot.pose.point)
            start = max(stop - self.rng.uniform(6, 40), 0.0)
            self.traffic.admit(car(self.rng), drive(path, self._driver(), start, stop))

    def pull_out(self) -> None:
        spot = self.spots.draw()
        if route := out_of_spot(self.rng, spot):
            path = Path(route)
            start = path.arc_length_of(spot.pose.point)
            wait = self.rng.uniform(0, 3)
            motion = drive(path, self._driver(), start, first_speed=0.0, wait=wait)
            self.traffic.admit(car(self.rng), motion)

    def back_out(self) -> None:
        """Reverse out of a stall or a driveway, and halt in the lane."""
        spot = self.spots.draw()
        if not spot.parallel and (route := out_of_spot(self.rng, spot)):
            path = Path(route)
            start = path.arc_length_of(spot.pose.point)
            stop = min(start + spot.run_in + self.rng.uniform(4, 8), path.length - 1)
            motion = drive(path, Driver(0.45, 0.8, 1.0, 1.0), start, stop, first_speed=0.0)
            self.traffic.admit(car(self.rng), motion and motion.in_reverse())

    def _go(
        self,
        path: Path,
        driver: Driver,
        start: float,
        first_speed: float = math.inf,
        *,
        wait: float = 0.0,
        queue: float = 0.0,
        seen: tuple[int, int] = (0, STEPS),
    ) -> float:
        """Propose a drive that waits at a red light, behind `queue` metres of other vehicles.

        Returns the metres that it adds to that queue.
        """
        footprint = vehicle(self.rng)
        motion = drive(path, driver, start, None, first_speed, wait)
        pause = None
        if motion and (pause := self._pause(footprint, path, motion, queue)):
            motion = drive(path, driver, start, None, first_speed, wait, pause)
        motion = motion and motion.seen(*seen)
        # A log that leaves the town at once teaches nothing.
        admitted = motion and motion.valid.sum() >= 15 and self.traffic.admit(footprint, motion)
        return footprint.length + 2.5 if admitted and pause else 0.0

    def _pause(
        self, footprint: Footprint, path: Path, motion: Motion, queue: float
    ) -> Pause | None:
        """Return the halt that keeps a drive from running its first red light, if it runs one."""
        violation = self.traffic.red_lights.violation(footprint.length, motion)
        if not violation:
            return None
        at_line = path.arc_length_of(motion.position.item(violation.step)) - violation.depth
        green = violation.timing.green if violation.timing.green > 0 else math.inf
        until = green + self.rng.uniform(0.4, 1.0) + queue / _START_WAVE
        return Pause(at_line - queue - self.rng.uniform(1.1, 2.2), until)

    def _approach(self, lane: Lane) -> tuple[Path, float]:
        """Return a path through a junction, and the arc length at which the first nose waits."""
        path = Path([*leading_to(self.rng, lane), lane, *self._onwards(lane)])
        return path, path.arc_length_of(lane.points[-1]) - self.rng.uniform(1.1, 2.0)

    def _onwards(self, lane: Lane) -> list[Lane]:
        return onwards(self.rng, lane)

    def _first_speed(self, lane: Lane) -> float:
        return lane.speed * self.rng.uniform(0.3, 0.9) if self.rng.bernoulli(0.2) else math.inf

    def _driver(self) -> Driver:
        return Driver(
            speed_ratio=self.congestion * self.rng.uniform(0.8, 1.12),
            acceleration=self.rng.uniform(0.9, 2.3),
            braking=self.rng.uniform(1.2, 2.8),
            cornering=self.rng.uniform(1.8, 3.2),
        )


def _meets_a_turn(lane: Lane) -> bool:
    return any(abs(successor.turn) > STRAIGHT for successor in lane.successors)


def _lets_go(lane: Lane) -> bool:
    """Say whether a queue at the end of a lane has just been freed, or soon will be."""
    return not lane.timing or 0 < lane.timing.green < _LAST_START


def _holds_back(lane: Lane) -> bool:
    """Say whether a car has reason to stand at the end of a lane when the log ends."""
    return not lane.timing or lane.timing.is_red(DURATION - 1.0)


def _weighted_spots(town: TownMap) -> list[tuple[ParkingSpot, float]]:
    """Return the parking spots, weighted so that the many stalls do not crowd out the rest."""
    groups = (
        [spot for row in town.kerbside_rows for spot in row],
        [spot for row in town.stall_rows for spot in row],
        town.driveway_spots,
    )
    return [(spot, centrality(spot.pose.point) / len(group)) for group in groups for spot in group]


def add_background_agents(rng: Rng, town: TownMap, traffic: Traffic) -> None:
    _fill_rows(rng, traffic, town.kerbside_rows, rng.randint(8, 28))
    _fill_rows(rng, traffic, town.stall_rows, rng.randint(12, 26))
    _fill_rows(rng, traffic, [town.driveway_spots], 6)

    weights = {
        way: way.centreline.length * centrality(way.start.point)
        for way in town.ways
        if way.section.street_class != StreetClass.AISLE and way.section.speed < HIGHWAY_SPEED
    }
    if not weights:
        return
    for _ in range(rng.randint(0, 3)):
        _wait_in_queues(rng, traffic, rng.weighted_choice(weights).opposite)
    for _ in range(rng.randint(1, 6)):
        _walk_beside(rng, traffic, rng.weighted_choice(weights))
    for _ in range(rng.randint(0, 5) if town.crosswalks else 0):
        _cross(rng, traffic, *rng.choice(town.crosswalks).tolist()[:3])
    for _ in range(rng.randint(0, 3)):
        _cycle(rng, traffic, rng.weighted_choice(weights))


def _fill_rows(rng: Rng, traffic: Traffic, rows: list[list[ParkingSpot]], cars: int) -> None:
    """Park cars row by row, the central ones first, so that they stand close together."""
    rows = [row for row in rows if row]
    rows.sort(key=lambda row: abs(row[len(row) // 2].pose.point) * rng.uniform(0.6, 1.4))
    for row in rows:
        fill_share = rng.uniform(0.4, 0.95)
        for spot in row:
            if cars and rng.bernoulli(fill_share):
                cars -= traffic.admit(car(rng), glide(_parked(rng, spot), 0.0))


def _parked(rng: Rng, spot: ParkingSpot) -> Pose:
    pose = spot.pose.moved(rng.uniform(-0.25, 0.15), rng.uniform(-0.05, 0.15))
    backed_in = not spot.parallel and rng.bernoulli(0.25)
    return (pose.reversed() if backed_in else pose).turned(rng.uniform(-0.025, 0.025))


def _wait_in_queues(rng: Rng, traffic: Traffic, way: Carriageway) -> None:
    """Stand before a junction for the whole log, as at a red light, and leave one lane open."""
    timing = way.lanes[0].timing if way.lanes else None
    if timing and not (timing.is_red(1.0) and timing.is_red(DURATION - 1.0)):
        return
    for lane in rng.sample(range(len(way.lanes)), max(len(way.lanes) - 1, 0)):
        arc_length = way.centreline.length - rng.uniform(3, 6)
        for _ in range(min(rng.randint(1, 4), int(arc_length // 9))):
            pose = way.centreline.pose(arc_length).moved(left=way.section.offset(lane + 0.5))
            traffic.admit(car(rng), glide(pose, 0.0))
            arc_length -= rng.uniform(6.5, 9)


def _walker(rng: Rng) -> Footprint:
    return Footprint(ObjectType.PEDESTRIAN, rng.uniform(0.7, 1.1), rng.uniform(0.7, 1.0))


def _walk_beside(rng: Rng, traffic: Traffic, way: Carriageway) -> None:
    """Walk along the pavement, or now and then straight across the street."""
    kerb = way.centreline.pose(rng.uniform(0, way.centreline.length)).moved(
        left=-way.section.half_width
    )
    speed = rng.uniform(0.9, 1.7)
    if way.section.speed < 12 and rng.bernoulli(0.2):
        crossing = Pose(kerb.moved(left=-1).point, 1j * kerb.direction)
        traffic.admit(_walker(rng), glide(crossing.turned(rng.uniform(-0.4, 0.4)), speed))
    else:
        pavement = way.centreline.shifted(-way.section.half_width - rng.uniform(1.0, 2.5))
        _follow(rng, traffic, _walker(rng), Lane(pavement[:: rng.choice((1, -1))], speed))


def _cross(rng: Rng, traffic: Traffic, left: complex, right: complex, far: complex) -> None:
    """Walk over the crosswalk that has these three corners."""
    start, end = (left, right) if rng.bernoulli(0.5) else (right, left)
    pose = Pose(start + (far - right) * rng.uniform(0.2, 0.8), (end - start) / abs(end - start))
    pose = pose.moved(rng.uniform(-4, 0.6 * abs(end - start)))
    traffic.admit(_walker(rng), glide(pose, rng.uniform(1.0, 1.7)))


def _cycle(rng: Rng, traffic: Traffic, way: Carriageway) -> None:
    section = way.section
    if way.lanes:
        footprint = Footprint(ObjectType.CYCLIST, rng.uniform(1.6, 2.0), rng.uniform(0.7, 0.9))
        in_bike_lane = 1 < section.shoulder < 2
        offset = section.offset(section.forward) + (-0.6 if in_bike_lane else 0.7)
        _follow(
            rng, traffic, footprint, Lane(way.centreline.shifted(offset), rng.uniform(3.0, 6.5))
        )


def _follow(rng: Rng, traffic: Traffic, footprint: Footprint, line: Lane) -> None:
    """Go along a line at its speed, and halt at its end."""
    path = Path([line])
    start = rng.uniform(0, max(path.length - 6 * line.speed, 0.0))
    traffic.admit(footprint, drive(path, Driver(1.0, 1.0, 1.0, 2.0), start, path.length - 0.5))
