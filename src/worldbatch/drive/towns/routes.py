"""Sequences of lanes for a car to follow."""

import numpy as np

from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.curves import Pose, join, nearest, smoothstep
from worldbatch.drive.towns.lanes import STRAIGHT
from worldbatch.drive.towns.motion import DURATION
from worldbatch.drive.towns.streets import Lane, Spot

_PARKING_SPEED = 3.0
_OVERHANG = 3.0  # metres past a parking spot, since smoothing shortens a path at both ends


def onwards(chance: Chance, lane: Lane) -> list[Lane]:
    """Return lanes that follow this one for as long as a log lasts, or until the town ends."""
    route: list[Lane] = []
    seconds = 0.0
    while lane.successors and seconds < DURATION:
        lane = _pick_lane(chance, lane.successors)
        route.append(lane)
        seconds += abs(lane.points.item(-1) - lane.points.item(0)) / (1.15 * lane.speed)
    return route


def leading_to(chance: Chance, lane: Lane) -> list[Lane]:
    """Return the street and the junction before a street's lane, if it has them."""
    if not lane.predecessors:
        return []
    turn = _pick_lane(chance, lane.predecessors)
    return [*turn.predecessors, turn]


def _pick_lane(chance: Chance, lanes: list[Lane]) -> Lane:
    if len(lanes) == 1:
        return lanes[0]
    return chance.pick({lane: _popularity(lane) for lane in lanes})


def _popularity(lane: Lane) -> float:
    return 1.0 if abs(lane.turn) < STRAIGHT else 0.2 if abs(lane.turn) < 3 else 0.03


def changing_lanes(source: Lane, target: Lane, first: int, length: float) -> Lane:
    """Return a lane that eases from one neighbour into the other, `first` metres along."""
    share = smoothstep((np.arange(len(source.points), dtype=np.float64) - first) / length)
    return Lane(source.points + share * (target.points - source.points), source.speed)


def into_spot(chance: Chance, spot: Spot) -> list[Lane]:
    """Return a route along the street that ends nose first in a parking spot."""
    lane = _lane_beside(chance, spot)
    index = nearest(lane.points, spot.pose.point) - _lead(lane, spot)
    if index < 1:
        return []
    mouth = spot.pose.moved(-spot.run_in)
    turn = np.append(join(_pose_on(lane, index), mouth), spot.pose.moved(_OVERHANG).point)
    approach = Lane(lane.points[:index], lane.speed)
    return [*leading_to(chance, lane), approach, Lane(turn, _PARKING_SPEED)]


def out_of_spot(chance: Chance, spot: Spot) -> list[Lane]:
    """Return a route that leaves a parking spot nose first, and goes on along the street."""
    lane = _lane_beside(chance, spot)
    index = nearest(lane.points, spot.pose.point) + _lead(lane, spot)
    if index > len(lane.points) - 2:
        return []
    parked = spot.pose if spot.parallel else spot.pose.reversed()
    turn = join(parked.moved(spot.run_in), _pose_on(lane, index))
    pull_out = Lane(np.append(parked.moved(-_OVERHANG).point, turn), _PARKING_SPEED + 1)
    return [pull_out, Lane(lane.points[index:], lane.speed), *onwards(chance, lane)]


def _lane_beside(chance: Chance, spot: Spot) -> Lane:
    """Return the lane next to a spot, or sometimes the one across a small street."""
    near = spot.way.lanes
    far = spot.way.opposite.lanes
    may_cross = len(far) == 1 and not (spot.parallel or spot.way.profile.median)
    return far[0] if not near or (may_cross and chance.happens(0.5)) else near[-1]


def _lead(lane: Lane, spot: Spot) -> int:
    """Return how many metres of the lane the turn to or from a spot takes."""
    if spot.parallel:
        return 12
    mouth = spot.pose.moved(-spot.run_in).point
    return max(5, round(float(np.abs(lane.points - mouth).min())))


def _pose_on(lane: Lane, index: int) -> Pose:
    chord = lane.points.item(index + 1) - lane.points.item(index - 1)
    return Pose(lane.points.item(index), chord / abs(chord))
