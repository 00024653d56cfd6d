"""Joins the lanes of streets through their junctions."""

import cmath
from collections.abc import Iterator

from worldbatch.drive.towns.curves import Pose, circle_round, join
from worldbatch.drive.towns.streets import Junction, Lane, Plan, Way

STRAIGHT = 0.6  # radians; a lane that turns less goes straight on
_U_TURN_WIDTH = 9.5  # metres between the two lanes that a car needs


def connect_lanes(plan: Plan) -> None:
    for junction in plan.junctions:
        exits = [arm.opposite for arm in junction.arms if arm.opposite.lanes]
        for arrival in junction.arms:
            if arrival.lanes:
                plan.turns += _lanes_from(junction, arrival, exits)


def _lanes_from(junction: Junction, arrival: Way, exits: list[Way]) -> Iterator[Lane]:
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


def _allows_u_turn(junction: Junction, arrival: Way) -> bool:
    width = abs(arrival.lanes[0].points[-1] - arrival.opposite.lanes[-1].points[0])
    return junction.radius > 0 or (len(junction.arms) > 2 and width > _U_TURN_WIDTH)


def _link(
    junction: Junction, arrival: Way, source: Lane, departure: Way, target: Lane, turn: float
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
