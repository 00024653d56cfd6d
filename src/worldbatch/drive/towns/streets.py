"""The parts of a street network, and the kinds of street."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.curves import Points, Pose, Spine

HIGHWAY_SPEED = 20.0  # a road this fast has few junctions, and no driveways or cyclists
PARKING_WIDTH = 2.2  # a shoulder at least this wide holds parked cars


class Rank(IntEnum):
    """Kinds of street, in the order in which they claim land."""

    MAIN = 0
    ACCESS = 1  # leads to a parking lot
    COLLECTOR = 2
    RESIDENTIAL = 3
    AISLE = 4  # within a parking lot, which has its own kerbs


@dataclass(frozen=True)
class Profile:
    """A street's cross-section, in metres. Traffic keeps right."""

    rank: Rank
    speed: float  # metres a second
    forward: int = 1  # lanes along the spine
    backward: int = 1  # lanes against it
    lane_width: float = 3.5
    median: float = 0.0
    shoulder: float = 0.0  # between the outer lane and the kerb

    @property
    def half_width(self) -> float:
        return ((self.forward + self.backward) * self.lane_width + self.median) / 2 + self.shoulder

    @property
    def divider(self) -> float:
        """How far to the left of the spine the two directions meet."""
        return (self.forward - self.backward) * self.lane_width / 2

    def offset(self, lanes: float) -> float:
        """Return how far to the left of the spine a line is, this many lanes from the median."""
        return self.divider - self.median / 2 - lanes * self.lane_width

    def reversed(self) -> "Profile":
        return replace(self, forward=self.backward, backward=self.forward)


class Timing(NamedTuple):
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
    timing: Timing | None = None  # of the light at its end


class Way:
    """One direction of a street between two junctions: its lanes, and the kerb on their right."""

    opposite: "Way"

    def __init__(self, spine: Spine, profile: Profile) -> None:
        self.spine = spine
        self.profile = profile
        self.start = spine.pose(0)
        self.end = spine.pose(spine.length)
        self.lanes = [  # from the median outwards
            Lane(spine.shifted(profile.offset(index + 0.5)), profile.speed)
            for index in range(profile.forward)
        ]


@dataclass
class Junction:
    """Where ways end. One with a single arm is a dead end."""

    centre: complex
    arms: list[Way] = field(default_factory=list)  # the ways that arrive
    radius: float = 0.0  # of the outer kerb, for a roundabout or a turning circle
    island: float = 0.0  # radius of the island in its middle
    lit: bool = False  # whether it has traffic lights


class StopSign(NamedTuple):
    points: Points  # just one
    way: Way  # at whose end it stands


class Spot(NamedTuple):
    """A place to park."""

    pose: Pose  # of a car that drove in forwards
    way: Way  # the way on whose right it lies
    run_in: float  # metres that a car goes straight before it stands here
    parallel: bool = False


@dataclass
class Plan:
    """A town's map, which the generator's steps fill in one after another."""

    streets: list[Way] = field(default_factory=list)  # one way of each
    junctions: list[Junction] = field(default_factory=list)
    turns: list[Lane] = field(default_factory=list)  # the lanes through junctions
    edges: list[Points] = field(default_factory=list)  # with the road on their left
    lines: list[Points] = field(default_factory=list)
    stop_signs: list[StopSign] = field(default_factory=list)
    crosswalks: list[Points] = field(default_factory=list)
    speed_bumps: list[Points] = field(default_factory=list)
    driveways: list[Points] = field(default_factory=list)
    kerbside_rows: list[list[Spot]] = field(default_factory=list)
    stall_rows: list[list[Spot]] = field(default_factory=list)
    driveway_spots: list[Spot] = field(default_factory=list)

    @property
    def ways(self) -> list[Way]:
        return [way for street in self.streets for way in (street, street.opposite)]

    def add_street(self, spine: Spine, profile: Profile) -> Way:
        """Add both directions of a street, and return the one along the spine."""
        way = Way(spine, profile)
        opposite = Way(spine.reversed(), profile.reversed())
        way.opposite, opposite.opposite = opposite, way
        self.streets.append(way)
        return way


def main_road(chance: Chance) -> Profile:
    """Draw the road that sets a town's character."""
    kinds = {_avenue: 0.48, _residential: 0.17, _collector: 0.13, _highway: 0.12, _one_way: 0.1}
    return replace(chance.pick(kinds)(chance), rank=Rank.MAIN)


def side_road(chance: Chance, parent: Profile, central: bool) -> Profile:
    """Draw a street that branches off `parent`. Two large roads cross only at the centre."""
    large = parent.forward + parent.backward > 3
    kinds = {
        _avenue: 1.0 if central and large else 0.0,
        _collector: 0.4 if parent.rank == Rank.MAIN else 0.0,
        _residential: 0.4 if large else 0.9,
        _access: 0.15 if central else 0.45,
    }
    return chance.pick(kinds)(chance)


def _avenue(chance: Chance) -> Profile:
    lanes = chance.pick({2: 0.55, 3: 0.35, 4: 0.1})
    return Profile(
        Rank.COLLECTOR,
        speed=chance.uniform(12, 20),
        forward=lanes,
        backward=lanes - chance.happens(0.15),
        lane_width=chance.uniform(3.2, 3.7),
        median=chance.uniform(1.6, 5.0) if chance.happens(0.65) else 0.0,
        shoulder=chance.pick({0.4: 0.45, 1.4: 0.3, 2.5: 0.25}),
    )


def _highway(chance: Chance) -> Profile:
    lanes = chance.randint(2, 4)
    return Profile(
        Rank.MAIN,
        speed=chance.uniform(21, 28),
        forward=lanes,
        backward=lanes,
        lane_width=3.7,
        median=chance.uniform(2.0, 6.0),
        shoulder=chance.uniform(0.6, 2.0),
    )


def _one_way(chance: Chance) -> Profile:
    return Profile(
        Rank.MAIN,
        speed=chance.uniform(9, 15),
        forward=chance.randint(2, 4),
        backward=0,
        lane_width=chance.uniform(3.1, 3.6),
        shoulder=chance.pick({0.5: 0.3, 2.4: 0.7}),
    )


def _collector(chance: Chance) -> Profile:
    median = chance.uniform(1.6, 3.5) if chance.happens(0.3) else 0.0
    return Profile(
        Rank.COLLECTOR,
        speed=chance.uniform(9, 14),
        lane_width=chance.uniform(3.6 if median else 3.2, 4.0),
        median=median,
        shoulder=chance.pick({0.5: 0.3, 1.4: 0.25, 2.5: 0.45}),
    )


def _residential(chance: Chance) -> Profile:
    parking = chance.happens(0.7)
    return Profile(
        Rank.RESIDENTIAL,
        speed=chance.uniform(6, 11),
        lane_width=chance.uniform(2.6 if parking else 2.9, 3.3),
        shoulder=2.3 if parking else 0.3,
    )


def _access(chance: Chance) -> Profile:
    return Profile(Rank.ACCESS, speed=6.0, lane_width=chance.uniform(3.2, 3.8), shoulder=0.3)
