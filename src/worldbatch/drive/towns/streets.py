"""The parts of a street network, the kinds of street, and the ground that they occupy."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, TypeVar

import numpy as np

from worldbatch.drive.scene.fields import Flags
from worldbatch.drive.towns.curves import Centreline, Points, Pose

_Option = TypeVar("_Option")

HIGHWAY_SPEED = 20.0  # a road this fast has few junctions, and no driveways or cyclists
PARKING_WIDTH = 2.2  # a shoulder at least this wide holds parked cars


class Rng(random.Random):
    """A town takes thousands of single draws, which cost ten times as much in NumPy."""

    def bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def weighted_choice(self, weights: Mapping[_Option, float]) -> _Option:
        """Return a key, with odds in proportion to its value."""
        return self.choices(list(weights), list(weights.values()))[0]


class Occupancy:
    """The ground that is taken, as discs."""

    def __init__(self) -> None:
        self._centres: Points = np.empty(0, dtype=np.complex128)
        self._radii = np.empty(0)

    def claim(self, centres: Points, radius: float) -> slice:
        """Take discs of ground, and return the handle that gives them back."""
        first = len(self._radii)
        self._centres = np.concatenate((self._centres, centres))
        self._radii = np.concatenate((self._radii, np.full(len(centres), radius)))
        return slice(first, len(self._radii))

    def release(self, claim: slice) -> None:
        self._radii[claim] = -np.inf

    def is_taken(self, points: Points, margin: float) -> Flags:
        """Return whether each point is within `margin` of ground that is taken."""
        near = np.abs(points[:, None] - self._centres) < self._radii + margin
        return np.asarray(near.any(axis=1))


class StreetClass(IntEnum):
    """Kinds of street, in the order in which they claim land."""

    MAIN = 0
    ACCESS = 1  # leads to a parking lot
    COLLECTOR = 2
    RESIDENTIAL = 3
    AISLE = 4  # within a parking lot, which has its own kerbs


@dataclass(frozen=True)
class CrossSection:
    """A street's cross-section, in metres. Traffic keeps right."""

    street_class: StreetClass
    speed: float  # metres a second
    forward: int = 1  # lanes along the centreline
    backward: int = 1  # lanes against it
    lane_width: float = 3.5
    median: float = 0.0
    shoulder: float = 0.0  # between the outer lane and the kerb

    @property
    def half_width(self) -> float:
        return ((self.forward + self.backward) * self.lane_width + self.median) / 2 + self.shoulder

    @property
    def divider(self) -> float:
        """How far to the left of the centreline the two directions meet."""
        return (self.forward - self.backward) * self.lane_width / 2

    def offset(self, lanes: float) -> float:
        """Return how far left of the centreline a line is, this many lanes from the median."""
        return self.divider - self.median / 2 - lanes * self.lane_width

    def reversed(self) -> "CrossSection":
        return replace(self, forward=self.backward, backward=self.forward)


class LightTiming(NamedTuple):
    """A light is red outside these two times, in seconds of the log. They may be infinite."""

    green: float
    red: float

    def is_red(self, time: float) -> bool:
        return not self.green <= time < self.red


@dataclass(eq=False)
class Lane:
    """A centre line. It starts exactly where its predecessors end."""

    points: Points
    speed: float
    turn: float = 0.0  # radians to the left, for a lane through a junction
    successors: list["Lane"] = field(default_factory=list, repr=False)
    predecessors: list["Lane"] = field(default_factory=list, repr=False)
    timing: LightTiming | None = None  # of the light at its end


class Carriageway:
    """One direction of a street between two junctions: its lanes, and the kerb on their right."""

    opposite: "Carriageway"

    def __init__(self, centreline: Centreline, section: CrossSection) -> None:
        self.centreline = centreline
        self.section = section
        self.start = centreline.pose(0)
        self.end = centreline.pose(centreline.length)
        self.lanes = [  # from the median outwards
            Lane(centreline.shifted(section.offset(index + 0.5)), section.speed)
            for index in range(section.forward)
        ]


@dataclass
class Junction:
    """Where ways end. One with a single arm is a dead end."""

    centre: complex
    arms: list[Carriageway] = field(default_factory=list)  # the ways that arrive
    radius: float = 0.0  # of the outer kerb, for a roundabout or a turning circle
    island: float = 0.0  # radius of the island in its middle
    lit: bool = False  # whether it has traffic lights


class StopSign(NamedTuple):
    points: Points  # just one
    way: Carriageway  # at whose end it stands


class ParkingSpot(NamedTuple):
    """A place to park."""

    pose: Pose  # of a car that drove in forwards
    way: Carriageway  # the way on whose right it lies
    run_in: float  # metres that a car goes straight before it stands here
    parallel: bool = False


@dataclass
class TownMap:
    """A town's map, which the generator's steps fill in one after another."""

    streets: list[Carriageway] = field(default_factory=list)  # one way of each
    junctions: list[Junction] = field(default_factory=list)
    turns: list[Lane] = field(default_factory=list)  # the lanes through junctions
    edges: list[Points] = field(default_factory=list)  # with the road on their left
    lines: list[Points] = field(default_factory=list)
    stop_signs: list[StopSign] = field(default_factory=list)
    crosswalks: list[Points] = field(default_factory=list)
    speed_bumps: list[Points] = field(default_factory=list)
    driveways: list[Points] = field(default_factory=list)
    kerbside_rows: list[list[ParkingSpot]] = field(default_factory=list)
    stall_rows: list[list[ParkingSpot]] = field(default_factory=list)
    driveway_spots: list[ParkingSpot] = field(default_factory=list)

    @property
    def ways(self) -> list[Carriageway]:
        return [way for street in self.streets for way in (street, street.opposite)]

    def add_street(self, centreline: Centreline, section: CrossSection) -> Carriageway:
        """Add both directions of a street, and return the one along the centreline."""
        way = Carriageway(centreline, section)
        opposite = Carriageway(centreline.reversed(), section.reversed())
        way.opposite, opposite.opposite = opposite, way
        self.streets.append(way)
        return way


def main_road(rng: Rng) -> CrossSection:
    """Draw the road that sets a town's character."""
    kinds = {_avenue: 0.48, _residential: 0.17, _collector: 0.13, _highway: 0.12, _one_way: 0.1}
    return replace(rng.weighted_choice(kinds)(rng), street_class=StreetClass.MAIN)


def side_road(rng: Rng, parent: CrossSection, central: bool) -> CrossSection:
    """Draw a street that branches off `parent`. Two large roads cross only at the centre."""
    large = parent.forward + parent.backward > 3
    kinds = {
        _avenue: 1.0 if central and large else 0.0,
        _collector: 0.4 if parent.street_class == StreetClass.MAIN else 0.0,
        _residential: 0.4 if large else 0.9,
        _access: 0.15 if central else 0.45,
    }
    return rng.weighted_choice(kinds)(rng)


def _avenue(rng: Rng) -> CrossSection:
    lanes = rng.weighted_choice({2: 0.55, 3: 0.35, 4: 0.1})
    return CrossSection(
        StreetClass.COLLECTOR,
        speed=rng.uniform(12, 20),
        forward=lanes,
        backward=lanes - rng.bernoulli(0.15),
        lane_width=rng.uniform(3.2, 3.7),
        median=rng.uniform(1.6, 5.0) if rng.bernoulli(0.65) else 0.0,
        shoulder=rng.weighted_choice({0.4: 0.45, 1.4: 0.3, 2.5: 0.25}),
    )


def _highway(rng: Rng) -> CrossSection:
    lanes = rng.randint(2, 4)
    return CrossSection(
        StreetClass.MAIN,
        speed=rng.uniform(21, 28),
        forward=lanes,
        backward=lanes,
        lane_width=3.7,
        median=rng.uniform(2.0, 6.0),
        shoulder=rng.uniform(0.6, 2.0),
    )


def _one_way(rng: Rng) -> CrossSection:
    return CrossSection(
        StreetClass.MAIN,
        speed=rng.uniform(9, 15),
        forward=rng.randint(2, 4),
        backward=0,
        lane_width=rng.uniform(3.1, 3.6),
        shoulder=rng.weighted_choice({0.5: 0.3, 2.4: 0.7}),
    )


def _collector(rng: Rng) -> CrossSection:
    median = rng.uniform(1.6, 3.5) if rng.bernoulli(0.3) else 0.0
    return CrossSection(
        StreetClass.COLLECTOR,
        speed=rng.uniform(9, 14),
        lane_width=rng.uniform(3.6 if median else 3.2, 4.0),
        median=median,
        shoulder=rng.weighted_choice({0.5: 0.3, 1.4: 0.25, 2.5: 0.45}),
    )


def _residential(rng: Rng) -> CrossSection:
    parking = rng.bernoulli(0.7)
    return CrossSection(
        StreetClass.RESIDENTIAL,
        speed=rng.uniform(6, 11),
        lane_width=rng.uniform(2.6 if parking else 2.9, 3.3),
        shoulder=2.3 if parking else 0.3,
    )


def _access(rng: Rng) -> CrossSection:
    return CrossSection(
        StreetClass.ACCESS, speed=6.0, lane_width=rng.uniform(3.2, 3.8), shoulder=0.3
    )
