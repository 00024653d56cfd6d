"""The vehicles that move. Each kind of trip proposes logs, which `Traffic` may turn down."""

import math
from itertools import accumulate
from typing import Generic, TypeVar

from worldbatch.drive.towns import routes
from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.lanes import STRAIGHT
from worldbatch.drive.towns.motion import DURATION, STEPS, Driver, Motion, Path, Pause, drive
from worldbatch.drive.towns.streets import HIGHWAY_SPEED, Lane, Plan, Rank, Spot
from worldbatch.drive.towns.traffic import Body, Traffic, car, vehicle

_Item = TypeVar("_Item")

_LAST_START = DURATION - 3.0  # seconds; a car that moves off later gets nowhere
_START_WAVE = 7.0  # metres a second at which moving off spreads back through a queue


def add_trips(chance: Chance, plan: Plan, traffic: Traffic) -> None:
    """Add the vehicles that are there at the start, and then a few that appear later."""
    trips = _Trips(chance, plan, traffic)
    main = plan.streets[0].profile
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
    wanted = chance.randint(9, min(28, 14 + 3 * (main.forward + main.backward)))
    for _ in range(4 * wanted):
        if len(traffic.bodies) < wanted:
            chance.pick(kinds)()
    for _ in range(chance.randint(1, 4)):
        trips.cruise(first_seen=chance.randint(5, STEPS - 20))


def centrality(point: complex) -> float:
    """Return a weight that gathers objects near the centre, where they meet one another."""
    return 1 / (1 + (abs(point) / 55) ** 3)


class _Urn(Generic[_Item]):
    """Items to draw from again and again, each with its own odds."""

    def __init__(self, chance: Chance, weighted: list[tuple[_Item, float]]) -> None:
        self._chance = chance
        self._items = [item for item, _ in weighted]
        self._totals = list(accumulate(weight for _, weight in weighted))

    def __len__(self) -> int:
        return len(self._items)

    def draw(self) -> _Item:
        return self._chance.choices(self._items, cum_weights=self._totals)[0]


class _Trips:
    def __init__(self, chance: Chance, plan: Plan, traffic: Traffic) -> None:
        self.chance = chance
        self.traffic = traffic
        self.congestion = 1.0 if chance.happens(0.8) else chance.uniform(0.45, 0.8)

        busy = {
            way: way.spine.length * way.profile.speed * centrality(way.start.point)
            for way in plan.ways
        }
        wide = [way for way in busy if len(way.lanes) > 1 and way.spine.length > 25]
        streets = [way for way in busy if way.profile.rank != Rank.AISLE]
        ends = [lane for way in streets for lane in way.lanes if _meets_a_turn(lane)]
        turns = [lane for lane in plan.turns if abs(lane.turn) > STRAIGHT]
        self.lanes = _Urn(chance, [(lane, busy[way]) for way in busy for lane in way.lanes])
        self.wide_ways = _Urn(chance, [(way, busy[way]) for way in wide])
        approaches = [(lane, centrality(lane.points[-1])) for lane in ends]
        self.departures = _Urn(chance, [each for each in approaches if _lets_go(each[0])])
        self.halts = _Urn(chance, [each for each in approaches if _holds_back(each[0])])
        self.turns = _Urn(chance, [(lane, centrality(lane.points[0])) for lane in turns])
        self.spots = _Urn(chance, _weighted_spots(plan))

    def cruise(self, first_seen: int = 0) -> None:
        """Follow the lanes from anywhere, often with a car or two behind on the same route."""
        lane = self.lanes.draw()
        path = Path([*routes.leading_to(self.chance, lane), lane, *self._onwards(lane)])
        start = path.station_of(self.chance.choice(lane.points))
        driver = self._driver()
        queue = 0.0
        for _ in range(1 if first_seen else self.chance.pick({1: 0.5, 2: 0.3, 3: 0.2})):
            last_seen = STEPS if self.chance.happens(0.85) else self.chance.randint(30, STEPS)
            seen = first_seen, last_seen
            queue += self._go(path, driver, start, self._first_speed(lane), queue=queue, seen=seen)
            start -= 7 + lane.speed * driver.haste * self.chance.uniform(0.7, 2.0)

    def change_lanes(self) -> None:
        way = self.wide_ways.draw()
        inner = self.chance.randrange(len(way.lanes) - 1)
        source, target = self.chance.sample(way.lanes[inner : inner + 2], 2)
        length = min(way.spine.length - 2, max(22.0, source.speed * self.chance.uniform(3.0, 5.0)))
        first = self.chance.randint(0, int(way.spine.length - length))
        change = routes.changing_lanes(source, target, first, length)
        path = Path([*routes.leading_to(self.chance, source), change, *self._onwards(target)])
        start = path.station_of(source.points[first]) - self.chance.uniform(0, 2 * source.speed)
        self._go(path, self._driver(), max(start, 0.0))

    def turn(self) -> None:
        """Turn or turn back at a junction: on the move, from rest, or from within it."""
        lane = self.turns.draw()
        path = Path([*lane.predecessors, lane, *self._onwards(lane)])
        entry = path.station_of(lane.points[0])
        timing = lane.predecessors[0].timing
        if timing and timing.is_red(0.0):  # nobody is within the junction yet
            self._go(path, self._driver(), max(entry - self.chance.uniform(7, 30), 0.0))
        elif self.chance.happens(0.3):
            start = entry + self.chance.uniform(-3, 5)
            wait = self.chance.uniform(0, 3)
            self._go(path, self._driver(), max(start, 0.0), first_speed=0.0, wait=wait)
        else:
            start = entry + self.chance.uniform(-3.5 * lane.speed, 8)
            self._go(path, self._driver(), max(start, 0.0))

    def leave_queue(self) -> None:
        """Move off from a stop line, one car after another."""
        lane = self.departures.draw()
        path, line = self._approach(lane)
        driver = self._driver()
        wait = self.chance.uniform(0, 3)
        if lane.timing:
            wait = max(lane.timing.green, 0.0) + self.chance.uniform(0.3, 1.0)
        for _ in range(self.chance.randint(2, 5)):
            body = vehicle(self.chance)
            motion = drive(path, driver, line - body.length / 2, first_speed=0.0, wait=wait)
            self.traffic.admit(body, motion)
            line -= body.length + self.chance.uniform(1.5, 3.5)
            wait += self.chance.uniform(0.7, 1.4)

    def join_queue(self) -> None:
        """Brake for a stop line, one car behind another."""
        path, line = self._approach(self.halts.draw())
        driver = self._driver()
        distance = self.chance.uniform(3, 25)
        for _ in range(self.chance.randint(1, 4)):
            body = vehicle(self.chance)
            stop = line - body.length / 2
            self.traffic.admit(body, drive(path, driver, stop - distance, stop))
            line -= body.length + self.chance.uniform(1.5, 3.5)
            distance += self.chance.uniform(5, 18)

    def creep(self) -> None:
        """Roll a few metres and halt."""
        lane = (self.halts or self.lanes).draw()
        path = Path([lane, *self._onwards(lane)])
        start = path.station_of(self.chance.choice(lane.points[-30:]))
        stop = min(start + self.chance.uniform(3, 12), path.length - 1)
        wait = self.chance.uniform(0, 4)
        motion = drive(path, self._driver(), start, stop, first_speed=0.0, wait=wait)
        self.traffic.admit(vehicle(self.chance), motion)

    def park(self) -> None:
        spot = self.spots.draw()
        if route := routes.into_spot(self.chance, spot):
            path = Path(route)
            stop = path.station_of(spot.pose.point)
            start = max(stop - self.chance.uniform(6, 40), 0.0)
            self.traffic.admit(car(self.chance), drive(path, self._driver(), start, stop))

    def pull_out(self) -> None:
        spot = self.spots.draw()
        if route := routes.out_of_spot(self.chance, spot):
            path = Path(route)
            start = path.station_of(spot.pose.point)
            wait = self.chance.uniform(0, 3)
            motion = drive(path, self._driver(), start, first_speed=0.0, wait=wait)
            self.traffic.admit(car(self.chance), motion)

    def back_out(self) -> None:
        """Reverse out of a stall or a driveway, and halt in the lane."""
        spot = self.spots.draw()
        if not spot.parallel and (route := routes.out_of_spot(self.chance, spot)):
            path = Path(route)
            start = path.station_of(spot.pose.point)
            stop = min(start + spot.run_in + self.chance.uniform(4, 8), path.length - 1)
            motion = drive(path, Driver(0.45, 0.8, 1.0, 1.0), start, stop, first_speed=0.0)
            self.traffic.admit(car(self.chance), motion and motion.in_reverse())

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
        body = vehicle(self.chance)
        motion = drive(path, driver, start, None, first_speed, wait)
        pause = None
        if motion and (pause := self._pause(body, path, motion, queue)):
            motion = drive(path, driver, start, None, first_speed, wait, pause)
        motion = motion and motion.seen(*seen)
        # A log that leaves the town at once teaches nothing.
        admitted = motion and motion.valid.sum() >= 15 and self.traffic.admit(body, motion)
        return body.length + 2.5 if admitted and pause else 0.0

    def _pause(self, body: Body, path: Path, motion: Motion, queue: float) -> Pause | None:
        """Return the halt that keeps a drive from running its first red light, if it runs one."""
        breach = self.traffic.red_lights.breach(body.length, motion)
        if not breach:
            return None
        at_line = path.station_of(motion.position.item(breach.step)) - breach.depth
        green = breach.timing.green if breach.timing.green > 0 else math.inf
        until = green + self.chance.uniform(0.4, 1.0) + queue / _START_WAVE
        return Pause(at_line - queue - self.chance.uniform(1.1, 2.2), until)

    def _approach(self, lane: Lane) -> tuple[Path, float]:
        """Return a path through a junction, and the station at which the first nose waits."""
        path = Path([*routes.leading_to(self.chance, lane), lane, *self._onwards(lane)])
        return path, path.station_of(lane.points[-1]) - self.chance.uniform(1.1, 2.0)

    def _onwards(self, lane: Lane) -> list[Lane]:
        return routes.onwards(self.chance, lane)

    def _first_speed(self, lane: Lane) -> float:
        return lane.speed * self.chance.uniform(0.3, 0.9) if self.chance.happens(0.2) else math.inf

    def _driver(self) -> Driver:
        return Driver(
            haste=self.congestion * self.chance.uniform(0.8, 1.12),
            acceleration=self.chance.uniform(0.9, 2.3),
            braking=self.chance.uniform(1.2, 2.8),
            cornering=self.chance.uniform(1.8, 3.2),
        )


def _meets_a_turn(lane: Lane) -> bool:
    return any(abs(successor.turn) > STRAIGHT for successor in lane.successors)


def _lets_go(lane: Lane) -> bool:
    """Say whether a queue at the end of a lane has just been freed, or soon will be."""
    return not lane.timing or 0 < lane.timing.green < _LAST_START


def _holds_back(lane: Lane) -> bool:
    """Say whether a car has reason to stand at the end of a lane when the log ends."""
    return not lane.timing or lane.timing.is_red(DURATION - 1.0)


def _weighted_spots(plan: Plan) -> list[tuple[Spot, float]]:
    """Return the parking spots, weighted so that the many stalls do not crowd out the rest."""
    groups = (
        [spot for row in plan.kerbside_rows for spot in row],
        [spot for row in plan.stall_rows for spot in row],
        plan.driveway_spots,
    )
    return [(spot, centrality(spot.pose.point) / len(group)) for group in groups for spot in group]
