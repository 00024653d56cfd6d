"""The objects of a town. One is admitted only if its whole log touches nothing and heeds lights."""

from typing import NamedTuple

import numpy as np

from worldbatch.drive.scene import ObjectType
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.towns.controls import RedLights
from worldbatch.drive.towns.curves import Points, resample
from worldbatch.drive.towns.motion import STEPS, Motion
from worldbatch.drive.towns.streets import Rng

_CAPACITY = 160  # objects; more than any town asks for
_HEADWAY = 0.2  # seconds of travel kept free before and behind each object
_CLEARANCE = 0.12  # metres kept free round each object

# An edge is tested as points. One that cuts a box's corner leaves a point within the margin.
_EDGE_SPACING = 0.4
_EDGE_MARGIN = 0.16


class Footprint(NamedTuple):
    type: ObjectType
    length: float
    width: float


def car(rng: Rng) -> Footprint:
    """Draw anything from a small car to a pickup."""
    length = rng.triangular(3.7, 5.7, 4.6)
    return Footprint(ObjectType.VEHICLE, length, 1.05 + 0.21 * length + rng.uniform(-0.1, 0.1))


def vehicle(rng: Rng) -> Footprint:
    """Draw a car, or now and then a van, a truck or a bus."""
    if rng.bernoulli(0.91):
        return car(rng)
    length = rng.uniform(5.8, 8.0) if rng.bernoulli(0.55) else rng.uniform(8.0, 14.0)
    return Footprint(ObjectType.VEHICLE, length, min(1.8 + 0.09 * length, 2.9))


class Traffic:
    def __init__(self, edges: list[Points], red_lights: RedLights) -> None:
        self.red_lights = red_lights
        self.footprints: list[Footprint] = []
        self.motions: list[Motion] = []
        self._edge_points = np.concatenate([resample(edge, _EDGE_SPACING) for edge in edges])
        self._edge_points.sort()  # from west to east
        # [objects, steps]. A position is NaN while its object is absent, and so is near nothing.
        self._position = np.empty((_CAPACITY, STEPS), dtype=np.complex128)
        self._direction = np.empty_like(self._position)
        self._extent = np.empty_like(self._position)  # half length + i half width, with room
        self._reach = np.empty((_CAPACITY, STEPS))  # from the centre of that box to a corner

    def admit(self, footprint: Footprint, motion: Motion | None) -> bool:
        """Add an object if there is room for it, and say whether there was."""
        count = len(self.footprints)
        if motion is None or count == _CAPACITY or not np.count_nonzero(motion.valid):
            return False
        extent = complex(footprint.length / 2 + _CLEARANCE, footprint.width / 2 + _CLEARANCE)
        self._position[count] = np.where(motion.valid, motion.position, np.nan)
        self._direction[count] = motion.direction
        self._extent[count] = extent + _HEADWAY * np.abs(motion.speed)
        self._reach[count] = np.abs(self._extent[count])
        if self._meets_earlier_object(count):
            return False
        if footprint.type != ObjectType.PEDESTRIAN and (
            self._touches_edge(footprint, motion)
            or self.red_lights.violation(footprint.length, motion)
        ):
            return False
        self.footprints.append(footprint)
        self.motions.append(motion)
        return True

    def _meets_earlier_object(self, new: int) -> bool:
        gaps = self._position[:new] - self._position[new]
        others, steps = np.nonzero(np.abs(gaps) < self._reach[:new] + self._reach[new])
        if not len(others):
            return False
        gap = gaps[others, steps]
        own = self._direction[new, steps].conj()
        theirs = self._direction[others, steps].conj()
        own_extent = self._extent[new, steps]
        their_extent = self._extent[others, steps]
        turn = own * theirs.conj()
        cos = np.abs(turn.real)
        sin = np.abs(turn.imag)
        clearance = np.maximum(
            _clearance(gap * own, own_extent, their_extent, cos, sin),
            _clearance(gap * theirs, their_extent, own_extent, cos, sin),
        )
        return bool(clearance.min() < 0)

    def _touches_edge(self, footprint: Footprint, motion: Motion) -> bool:
        half_length = footprint.length / 2 + _EDGE_MARGIN
        half_width = footprint.width / 2 + _EDGE_MARGIN
        if np.count_nonzero(motion.speed):
            position = motion.position[motion.valid]
            direction = motion.direction[motion.valid]
            near = self._edge_points_along(position, direction, half_length, half_width)
            if not len(near):
                return False
            local = (near - position[:, None]) * direction.conj()[:, None]
        else:
            centre = motion.position.item(0)
            reach = half_length + half_width
            near = self._edge_points_between(centre.real - reach, centre.real + reach)
            local = (near - centre) * motion.direction.item(0).conjugate()
        return bool(((np.abs(local.real) < half_length) & (np.abs(local.imag) < half_width)).any())

    def _edge_points_between(self, west: float, east: float) -> Points:
        first, last = self._edge_points.searchsorted((west, east))
        return self._edge_points[first:last]

    def _edge_points_along(
        self, position: Points, direction: Points, half_length: float, half_width: float
    ) -> Points:
        """Return the edge points within a strip, along the trip, that holds all its boxes."""
        reach = half_length + half_width
        points = self._edge_points_between(position.real.min() - reach, position.real.max() + reach)
        frame = direction.item(len(direction) // 2).conjugate()
        track = (position * frame).imag
        left = (points * frame).imag
        aside = half_width + half_length * np.abs((direction * frame).imag).max()
        near: Points = points[(left > track.min() - aside) & (left < track.max() + aside)]
        return near


def _clearance(gap: Points, own: Points, other: Points, cos: Floats, sin: Floats) -> Floats:
    """Return the wider of the gaps between two boxes along the first one's two axes (SAT)."""
    ahead = np.abs(gap.real) - own.real - other.real * cos - other.imag * sin
    aside = np.abs(gap.imag) - own.imag - other.real * sin - other.imag * cos
    return np.maximum(ahead, aside)
