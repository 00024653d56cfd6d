"""Plane curves. Multiplying by a direction turns a point, and `1j` turns it to the left."""

import cmath
import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.scene.fields import Floats

Points = NDArray[np.complex128]


class Pose(NamedTuple):
    point: complex
    direction: complex  # of length 1

    def moved(self, ahead: float = 0.0, left: float = 0.0) -> "Pose":
        return Pose(self.point + complex(ahead, left) * self.direction, self.direction)

    def turned(self, angle: float) -> "Pose":
        return Pose(self.point, self.direction * cmath.rect(1.0, angle))

    def reversed(self) -> "Pose":
        return Pose(self.point, -self.direction)

    def place(self, local: Points | list[complex]) -> Points:
        """Return points given in this pose's frame (x ahead, y left) in the town's frame."""
        return self.point + np.asarray(local, dtype=np.complex128) * self.direction


class Centreline(NamedTuple):
    """A street's middle, sampled every metre, so that an index is also a distance."""

    points: Points
    directions: Points

    @property
    def length(self) -> int:
        return len(self.points) - 1

    def pose(self, arc_length: float) -> Pose:
        """Return the pose this many metres from the start."""
        index = min(round(arc_length), self.length)
        return Pose(self.points.item(index), self.directions.item(index)).moved(arc_length - index)

    def shifted(self, left: float | Floats) -> Points:
        return self.points + 1j * left * self.directions

    def cut(self, length: int) -> "Centreline":
        return Centreline(self.points[: length + 1], self.directions[: length + 1])

    def reversed(self) -> "Centreline":
        return Centreline(self.points[::-1], -self.directions[::-1])


def straight(start: Pose, length: int) -> Centreline:
    return bend(start, np.zeros(length))


def bend(start: Pose, curvature: Floats) -> Centreline:
    """Return the centreline that turns left by `curvature[i]` radians over its i-th metre."""
    directions = start.direction * np.exp(1j * running_sum(curvature))
    moves = np.cumsum(directions[1:] + directions[:-1]) / 2
    return Centreline(start.point + np.concatenate(([0], moves)), directions)


def running_sum(values: Floats) -> Floats:
    """Return the sums of the first 0, 1, ... n values."""
    sums = np.zeros(len(values) + 1)
    np.add.accumulate(values, out=sums[1:])
    return sums


def smoothstep(share: Floats) -> Floats:
    """Rise from 0 to 1 as `share` does, with no slope at either end."""
    share = np.minimum(np.maximum(share, 0.0), 1.0)
    return share * share * (3 - 2 * share)


@functools.cache
def _bezier_weights(count: int) -> Points:
    share = np.linspace(0.0, 1.0, count)
    columns = [math.comb(3, k) * share**k * (1 - share) ** (3 - k) for k in range(4)]
    return np.stack(columns, axis=1).astype(np.complex128)


def join(start: Pose, end: Pose, count: int | None = None) -> Points:
    """Return a cubic Bézier curve between two poses: as nearly a circular arc as they allow."""
    chord = end.point - start.point
    turn = end.direction / start.direction
    angle = abs(cmath.phase(turn))
    # A cubic with handles of this length follows a circle through any angle.
    first = last = abs(chord) / (3 * math.cos(angle / 4) ** 2)
    if abs(turn.imag) > 0.5:
        # A corner with unequal legs would bulge, so each handle takes its leg's share.
        first_leg = -(chord / end.direction).imag / turn.imag
        last_leg = (chord / start.direction).imag / turn.imag
        if min(first_leg, last_leg) > 0:
            scale = 2 * first / (first_leg + last_leg)
            first = scale * first_leg
            last = scale * last_leg
    handles = start.point + first * start.direction, end.point - last * end.direction
    weights = _bezier_weights(count or (7 if abs(chord) < 5 else 21))
    curve: Points = weights @ np.array([start.point, *handles, end.point])
    return curve


def circle_round(start: Pose, end: Pose, centre: complex, radius: float, inset: float) -> Points:
    """Return a curve between two poses that goes anticlockwise round a circle.

    It meets the circle `inset` radians past `start`, and leaves it as much before `end`.
    """
    first = cmath.phase(start.point - centre)
    sweep = (cmath.phase(end.point - centre) - first) % math.tau
    if sweep < 2 * inset + 0.1:
        return join(start, end)
    count = math.ceil((sweep - 2 * inset) * radius) + 1
    spokes = np.exp(1j * np.linspace(first + inset, first + sweep - inset, count))
    arc = centre + radius * spokes
    onto = join(start, Pose(arc.item(0), 1j * spokes.item(0)))
    off = join(Pose(arc.item(-1), 1j * spokes.item(-1)), end)
    return np.concatenate((onto, arc[1:-1], off))


def round_corners(corners: list[complex], radius: float) -> Points:
    """Return a polyline whose inner corners are cut `radius` back and rounded."""
    pieces = [np.array(corners[:1])]
    for before, corner, after in zip(corners, corners[1:], corners[2:], strict=False):
        onto = Pose(corner, (corner - before) / abs(corner - before))
        off = Pose(corner, (after - corner) / abs(after - corner))
        pieces.append(join(onto.moved(-radius), off.moved(radius)))
    return np.concatenate((*pieces, corners[-1:]))


def arc_lengths(points: Points) -> Floats:
    """Return each point's distance along a polyline."""
    return running_sum(np.abs(points[1:] - points[:-1]))


def resample(points: Points, spacing: float) -> Points:
    """Return points along a polyline, `spacing` apart."""
    along = arc_lengths(points)
    samples: Points = np.interp(np.arange(0.0, along[-1], spacing), along, points)
    return samples


def nearest(points: Points, target: complex) -> int:
    return int(np.abs(points - target).argmin())
