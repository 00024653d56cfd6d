"""Turns a route into a log that a car could drive."""

import math
from typing import NamedTuple

import numpy as np

from worldbatch.drive.fields import Flags, Floats
from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.towns.curves import Points, Pose, nearest, running_sum, stations
from worldbatch.drive.towns.streets import Lane

STEPS = 91
DURATION = (STEPS - 1) * TIME_STEP
TOP_SPEED = 30.0

_SPACING = 0.5  # metres between the samples of a path
_BLUR = np.array([1, 2, 3, 4, 3, 2, 1]) / 16  # smooths a path over 3 m, and a speed over 0.6 s
_BLUR_REACH = len(_BLUR) // 2
_ALWAYS = np.ones(STEPS, dtype=bool)
_TIMES = np.arange(-_BLUR_REACH, STEPS + _BLUR_REACH) * TIME_STEP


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
    """A temperament. Accelerations are in metres a second squared."""

    haste: float  # the speed kept, as a share of the lane's
    acceleration: float
    braking: float
    cornering: float


class Pause(NamedTuple):
    """A halt on the way."""

    station: float
    until: float  # seconds; may be infinite


class Path:
    """The smooth line along a route. A station is a distance along it, in metres."""

    def __init__(self, route: list[Lane]) -> None:
        corners = np.concatenate([lane.points for lane in route])
        along = stations(corners)
        samples = np.arange(0.0, along[-1], _SPACING)
        points = np.convolve(np.interp(samples, along, corners), _BLUR, "valid")
        chords = points[2:] - points[:-2]
        self.points: Points = points[1:-1]
        self.directions: Points = chords / np.abs(chords)
        self.stations = stations(self.points)
        self.length = float(self.stations[-1])

        # Twice the area of the triangle of three samples, over the product of its sides.
        bulge = ((points[1:-1] - points[:-2]) * chords.conj()).imag
        self.curvature: Floats = 2 * np.abs(bulge / chords) / _SPACING**2
        speeds = np.array([lane.speed for lane in route]).repeat(
            [len(lane.points) for lane in route]
        )
        self.speeds: Floats = np.interp(samples[_BLUR_REACH + 1 : -_BLUR_REACH - 1], along, speeds)

    def station_of(self, point: complex) -> float:
        return float(self.stations[nearest(self.points, point)])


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
        start: The station at time 0.
        stop: The station at which to halt. Without it, the log ends where the path does.
        first_speed: The most that the speed may be at time 0.
        wait: Seconds before the car moves off, if `first_speed` is 0.
        pause: Where to halt between `start` and `stop`, and for how long.
    """
    first, last = path.stations.searchsorted((start, math.inf if stop is None else stop))
    if start < 0 or last - first < 4 or path.curvature[first:last].max() > 0.28:
        return None
    along = path.stations[first:last]
    cruise = np.minimum(path.speeds[first:last] * driver.haste, TOP_SPEED)
    limit = np.minimum(cruise**2, driver.cornering / (path.curvature[first:last] + 1e-9))
    limit[0] = min(limit[0], first_speed**2)
    if stop is not None:
        limit[-1] = 0.0
    if pause:
        halt = int(along.searchsorted(pause.station))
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
    station = along[0] + running_sum(speed[1:] + speed[:-1]) * (TIME_STEP / 2)
    direction = np.interp(station, path.stations, path.directions)
    position = np.interp(station, path.stations, path.points)
    return Motion(position, direction / np.abs(direction), speed, station <= path.length)


def _fastest_speeds(along: Floats, squared_limit: Floats, driver: Driver) -> Floats:
    """Return the highest speeds under a limit that the driver's pedals allow.

    At constant acceleration the squared speed is linear in distance, so looking ahead to brake,
    and then back to speed up, are each a running minimum.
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
