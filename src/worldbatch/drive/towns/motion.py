"""Routes along the lanes, and logs that a car could drive along them."""

import math
from typing import NamedTuple

import numpy as np

from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.scene.fields import Flags, Floats
from worldbatch.drive.towns.curves import (
    Points,
    Pose,
    arc_lengths,
    join,
    nearest,
    running_sum,
    smoothstep,
)
from worldbatch.drive.towns.layout import STRAIGHT
from worldbatch.drive.towns.streets import Lane, ParkingSpot, Rng

STEPS = 91
DURATION = (STEPS - 1) * TIME_STEP
TOP_SPEED = 30.0

_SPACING = 0.5  # metres between the samples of a path
_BLUR = np.array([1, 2, 3, 4, 3, 2, 1]) / 16  # smooths a path over 3 m, and a speed over 0.6 s
_BLUR_REACH = len(_BLUR) // 2
_ALWAYS = np.ones(STEPS, dtype=bool)
_TIMES = np.arange(-_BLUR_REACH, STEPS + _BLUR_REACH) * TIME_STEP

_PARKING_SPEED = 3.0
_OVERHANG = 3.0  # metres past a parking spot, since smoothing shortens a path at both ends


class Motion(NamedTuple):
    """One object's log. Every field is [steps]."""

    position: Points
    direction: Points  # where the nose points, of length 1
    speed: Floats  # metres a second, negative in reverse
    valid: Flags

    def in_reverse(self) -> "Motion":
        return self._replace(direction=-self.direction, speed=-self.speed)

    def seen(self, first: int, last: int) -> "Motion":
        valid = self.valid.copy()
        valid[:first] = valid[last + 1 :] = False
        return self._replace(valid=valid)


class Driver(NamedTuple):
    """A driving style. Accelerations are in metres a second squared."""

    speed_ratio: float  # the speed kept, as a share of the lane's
    acceleration: float
    braking: float
    cornering: float


class Pause(NamedTuple):
    """A halt on the way."""

    arc_length: float
    until: float  # seconds; may be infinite


class Path:
    """The smooth line along a route. An arc length is in metres along it."""

    def __init__(self, route: list[Lane]) -> None:
        corners = np.concatenate([lane.points for lane in route])
        along = arc_lengths(corners)
        samples = np.arange(0.0, along[-1], _SPACING)
        points = np.convolve(np.interp(samples, along, corners), _BLUR, "valid")
        chords = points[2:] - points[:-2]
        self.points: Points = points[1:-1]
        self.directions: Points = chords / np.abs(chords)
        self.arc_lengths = arc_lengths(self.points)
        self.length = float(self.arc_lengths[-1])

        # Twice the area of the triangle of three samples, over the product of its sides.
        bulge = ((points[1:-1] - points[:-2]) * chords.conj()).imag
        self.curvature: Floats = 2 * np.abs(bulge / chords) / _SPACING**2
        speeds = np.array([lane.speed for lane in route]).repeat(
            [len(lane.points) for lane in route]
        )
        self.speeds: Floats = np.interp(samples[_BLUR_REACH + 1 : -_BLUR_REACH - 1], along, speeds)

    def arc_length_of(self, point: complex) -> float:
        return float(self.arc_lengths[nearest(self.points, point)])


def drive(
    path: Path,
    driver: Driver,
    start: float,
    stop: float | None = None,
    first_speed: float = math.inf,
    wait: float = 0.0,
    pause: Pause | None = None,
) -> Motion | None:
    """Return the log of a drive along a path, or None if it is too short or turns too tightly.

    Args:
        path: The line that the car's centre follows.
        driver: Sets the speed, within what the bends allow.
        start: The arc length at time 0.
        stop: The arc length at which to halt. Without it, the log ends where the path does.
        first_speed: The most that the speed may be at time 0.
        wait: Seconds before the car moves off, if `first_speed` is 0.
        pause: Where to halt between `start` and `stop`, and for how long.
    """
    first, last = path.arc_lengths.searchsorted((start, math.inf if stop is None else stop))
    if start < 0 or last - first < 4 or path.curvature[first:last].max() > 0.28:
        return None
    along = path.arc_lengths[first:last]
    cruise = np.minimum(path.speeds[first:last] * driver.speed_ratio, TOP_SPEED)
    limit = np.minimum(cruise**2, driver.cornering / (path.curvature[first:last] + 1e-9))
    limit[0] = min(limit[0], first_speed**2)
    if stop is not None:
        limit[-1] = 0.0
    if pause:
        halt = int(along.searchsorted(pause.arc_length))
        if not 2 <= halt < len(along) - 2:
            return None
        limit[halt] = 0.0
    speeds = _fastest_speeds(along, limit, driver)

    times = wait + running_sum(2 * (along[1:] - along[:-1]) / (speeds[1:] + speeds[:-1]))
    if pause:
        delay = max(min(pause.until, 2 * DURATION) - times[halt], TIME_STEP)
        times = np.concatenate((times[: halt + 1], times[halt:] + delay))
        speeds = np.concatenate((speeds[: halt + 1], speeds[halt:]))
    speed = np.convolve(np.interp(_TIMES, times, speeds), _BLUR, "valid")
    arc_length = along[0] + running_sum(speed[1:] + speed[:-1]) * (TIME_STEP / 2)
    direction = np.interp(arc_length, path.arc_lengths, path.directions)
    position = np.interp(arc_length, path.arc_lengths, path.points)
    return Motion(position, direction / np.abs(direction), speed, arc_length <= path.length)


def _fastest_speeds(along: Floats, squared_limit: Floats, driver: Driver) -> Floats:
    """Return the fastest speed profile under a limit, by a backward and a forward pass.

    At constant acceleration the squared speed is linear in distance, so each pass is a running
    minimum.
    """
    braking = 2 * driver.braking * along
    gaining = 2 * driver.acceleration * along
    squared = np.minimum.accumulate((squared_limit + braking)[::-1])[::-1] - braking
    squared = np.minimum.accumulate(squared - gaining) + gaining
    return np.sqrt(np.maximum(squared, 0.0))


def glide(pose: Pose, speed: float) -> Motion:
    """Return the log of a straight walk, or at speed 0 of standing still."""
    position = pose.point + pose.direction * speed * _TIMES[_BLUR_REACH:-_BLUR_REACH]
    return Motion(position, _ALWAYS * pose.direction, _ALWAYS * speed, _ALWAYS)


def onwards(rng: Rng, lane: Lane) -> list[Lane]:
    """Return lanes that follow this one for as long as a log lasts, or until the town ends."""
    route: list[Lane] = []
    seconds = 0.0
    while lane.successors and seconds < DURATION:
        lane = _pick_lane(rng, lane.successors)
        route.append(lane)
        seconds += abs(lane.points.item(-1) - lane.points.item(0)) / (1.15 * lane.speed)
    return route


def leading_to(rng: Rng, lane: Lane) -> list[Lane]:
    """Return the street and the junction before a street's lane, if it has them."""
    if not lane.predecessors:
        return []
    turn = _pick_lane(rng, lane.predecessors)
    return [*turn.predecessors, turn]


def _pick_lane(rng: Rng, lanes: list[Lane]) -> Lane:
    if len(lanes) == 1:
        return lanes[0]
    return rng.weighted_choice({lane: _popularity(lane) for lane in lanes})


def _popularity(lane: Lane) -> float:
    return 1.0 if abs(lane.turn) < STRAIGHT else 0.2 if abs(lane.turn) < 3 else 0.03


def changing_lanes(source: Lane, target: Lane, first: int, length: float) -> Lane:
    """Return a lane that eases from one neighbour into the other, `first` metres along."""
    share = smoothstep((np.arange(len(source.points), dtype=np.float64) - first) / length)
    return Lane(source.points + share * (target.points - source.points), source.speed)


def into_spot(rng: Rng, spot: ParkingSpot) -> list[Lane]:
    """Return a route along the street that ends nose first in a parking spot."""
    lane = _lane_beside(rng, spot)
    index = nearest(lane.points, spot.pose.point) - _lead(lane, spot)
    if index < 1:
        return []
    mouth = spot.pose.moved(-spot.run_in)
    turn = np.append(join(_pose_on(lane, index), mouth), spot.pose.moved(_OVERHANG).point)
    approach = Lane(lane.points[:index], lane.speed)
    return [*leading_to(rng, lane), approach, Lane(turn, _PARKING_SPEED)]


def out_of_spot(rng: Rng, spot: ParkingSpot) -> list[Lane]:
    """Return a route that leaves a parking spot nose first, and goes on along the street."""
    lane = _lane_beside(rng, spot)
    index = nearest(lane.points, spot.pose.point) + _lead(lane, spot)
    if index > len(lane.points) - 2:
        return []
    parked = spot.pose if spot.parallel else spot.pose.reversed()
    turn = join(parked.moved(spot.run_in), _pose_on(lane, index))
    pull_out = Lane(np.append(parked.moved(-_OVERHANG).point, turn), _PARKING_SPEED + 1)
    return [pull_out, Lane(lane.points[index:], lane.speed), *onwards(rng, lane)]


def _lane_beside(rng: Rng, spot: ParkingSpot) -> Lane:
    """Return the lane next to a spot, or sometimes the one across a small street."""
    near = spot.way.lanes
    far = spot.way.opposite.lanes
    may_cross = len(far) == 1 and not (spot.parallel or spot.way.section.median)
    return far[0] if not near or (may_cross and rng.bernoulli(0.5)) else near[-1]


def _lead(lane: Lane, spot: ParkingSpot) -> int:
    """Return how many metres of the lane the turn to or from a spot takes."""
    if spot.parallel:
        return 12
    mouth = spot.pose.moved(-spot.run_in).point
    return max(5, round(float(np.abs(lane.points - mouth).min())))


def _pose_on(lane: Lane, index: int) -> Pose:
    chord = lane.points.item(index + 1) - lane.points.item(index - 1)
    return Pose(lane.points.item(index), chord / abs(chord))
