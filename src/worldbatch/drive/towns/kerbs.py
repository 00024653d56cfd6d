"""The outline of the paved area, and the places to park along it.

A kerb runs along the right of each way and round each corner to the next, so the road is always
on its left.
"""

import cmath
import math

import numpy as np

from worldbatch.drive.towns.curves import (
    Points,
    Pose,
    circle_round,
    join,
    resample,
    round_corners,
    smoothstep,
)
from worldbatch.drive.towns.streets import (
    HIGHWAY_SPEED,
    PARKING_WIDTH,
    Carriageway,
    Junction,
    Lane,
    Occupancy,
    ParkingSpot,
    Rng,
    StreetClass,
    TownMap,
)

_FLARE = 2.2  # radius of the corners at a driveway's mouth
_CLOCKWISE_CIRCLE: Points = np.exp(-1j * (np.arange(33) % 32) * (math.tau / 32))
_CLOCKWISE_TRIANGLE: Points = np.exp(-1j * np.radians([-15, 15, 105, 135, 225, 255, -15]))  # blunt
_LANE_CLEARANCE = 1.7  # metres between an island and the centre of any lane

_Span = tuple[int, int]  # first and last arc length along a way


def add_kerbs(rng: Rng, occupancy: Occupancy, town: TownMap) -> None:
    for street in town.streets:
        if street.section.street_class == StreetClass.AISLE:
            continue
        for way in (street, street.opposite):
            _add_side(rng, occupancy, town, way)
        if street.section.median and (street.section.speed > HIGHWAY_SPEED or rng.bernoulli(0.9)):
            town.edges.append(_median(rng, street))
    for junction in town.junctions:
        if all(arm.section.street_class != StreetClass.AISLE for arm in junction.arms):
            town.edges += _corners(junction) + _slip_islands(junction)
        if junction.island:
            town.edges.append(Pose(junction.centre, 1).place(junction.island * _CLOCKWISE_CIRCLE))


def _add_side(rng: Rng, occupancy: Occupancy, town: TownMap, way: Carriageway) -> None:
    """Add a way's kerb, with a bay or with driveways, and the parking that these leave."""
    section = way.section
    if way.centreline.length > 45 and rng.bernoulli(0.25):
        kerb, span = _kerb_with_bay(rng, way)
        spans = [span]
    else:
        kerb = way.centreline.shifted(-section.half_width)
        driveways = _driveways(rng, occupancy, town, way)
        for (first, last), outline in reversed(driveways.items()):
            kerb = np.concatenate((kerb[:first], outline, kerb[last + 1 :]))
        spans = list(driveways)
    town.edges.append(kerb)
    if section.shoulder >= PARKING_WIDTH:
        town.kerbside_rows.append(_kerbside_spots(rng, way, spans))


def _kerb_with_bay(rng: Rng, way: Carriageway) -> tuple[Points, _Span]:
    """Return a kerb that juts across a parking lane, or else falls back for a bus stop."""
    section = way.section
    length = way.centreline.length
    depth = 0.4 - section.shoulder if section.shoulder >= PARKING_WIDTH else 2.6
    first = rng.randint(2, length - 36)
    last = first + rng.randint(20, 34)
    taper = rng.uniform(4, 9)
    along = np.arange(length + 1.0)
    bay = depth * smoothstep(np.minimum(along - first, last - along) / taper)
    return way.centreline.shifted(-section.half_width - bay), (first, last)


def _driveways(
    rng: Rng, occupancy: Occupancy, town: TownMap, way: Carriageway
) -> dict[_Span, Points]:
    """Add driveways along a way, and return the outline that replaces each span of its kerb."""
    outlines: dict[_Span, Points] = {}
    if way.section.speed > HIGHWAY_SPEED or rng.bernoulli(0.3):
        return outlines
    spacing = (16, 45) if way.section.forward + way.section.backward <= 2 else (30, 110)
    arc_length = rng.randint(9, spacing[1])
    while arc_length < way.centreline.length - 9:
        half_width = rng.uniform(1.9, 3.3)
        depth = rng.uniform(7.5, 12.0)
        kerb = way.centreline.pose(arc_length).moved(left=-way.section.half_width)
        mouth = kerb.turned(-math.pi / 2)
        ground = mouth.place([6.5, depth])
        if not occupancy.is_taken(ground, half_width + 2).any():
            occupancy.claim(ground, half_width + 1)
            reach = math.ceil(half_width + _FLARE + 1)
            span = arc_length - reach, arc_length + reach
            box = mouth.place([0, depth, depth, 0] + half_width * np.array([-1j, -1j, 1j, 1j]))
            before, after = (
                way.centreline.pose(s).moved(left=-way.section.half_width) for s in span
            )
            outlines[span] = _driveway_outline(before.point, box.tolist(), after.point)
            town.driveways.append(box)
            town.driveway_spots.append(
                ParkingSpot(mouth.moved(depth - 3.4), way, run_in=depth - 5.0)
            )
        arc_length += rng.randint(*spacing)
    return outlines


def _driveway_outline(before: complex, box: list[complex], after: complex) -> Points:
    """Return a kerb with wide corners at the street and tight ones at the far end."""
    first = (box[0] + box[1]) / 2
    last = (box[2] + box[3]) / 2
    return np.concatenate(
        (
            round_corners([before, box[0], first], _FLARE)[:-1],
            round_corners([first, box[1], box[2], last], 0.6),
            round_corners([last, box[3], after], _FLARE)[1:],
        )
    )


def _kerbside_spots(rng: Rng, way: Carriageway, no_parking: list[_Span]) -> list[ParkingSpot]:
    offset = PARKING_WIDTH / 2 + 0.22 - way.section.half_width
    poses = [
        way.centreline.pose(arc_length).moved(left=offset)
        for arc_length in np.arange(5.0, way.centreline.length - 5, rng.uniform(5.9, 7.5)).tolist()
        if not any(first - 1 < arc_length < last + 1 for first, last in no_parking)
    ]
    # On the left of a one-way street, cars park facing against this way's direction.
    return [ParkingSpot(pose if way.lanes else pose.reversed(), way, 1.0, True) for pose in poses]


def _median(rng: Rng, street: Carriageway) -> Points:
    """Return a closed, clockwise island with round noses."""
    half_width = street.section.median / 2 - 0.3
    nose = math.ceil(half_width) + 1
    ways = street, street.opposite
    sides = [_median_side(rng, way, half_width)[nose:-nose] for way in ways]
    pieces = []
    for way, side, following in zip(ways, sides, sides[::-1], strict=True):
        direction = way.centreline.pose(way.centreline.length - nose).direction
        tip = join(Pose(side.item(-1), direction), Pose(following.item(0), -direction))
        pieces += [side, tip[1:-1]]
    return np.concatenate((*pieces, pieces[0][:1]))


def _median_side(rng: Rng, way: Carriageway, half_width: float) -> Points:
    """Return the side that oncoming traffic passes, perhaps with a pocket for its left turns."""
    length = way.centreline.length
    pocket = np.zeros(way.centreline.length + 1)
    if (
        half_width > 1.2
        and length > 40
        and way.section.speed < HIGHWAY_SPEED
        and rng.bernoulli(0.7)
    ):
        reach = rng.uniform(0.3, 0.48) * length
        pocket = (2 * half_width - 0.8) * smoothstep((reach - np.arange(length + 1.0)) / 10)
    return way.centreline.shifted(way.section.divider + half_width - pocket)


def _slip_island(turn: Lane, lanes: Points) -> Points | None:
    """Return a clockwise triangle between a wide right turn and the other lanes, if one fits."""
    start, middle, end = (turn.points.item(index) for index in (0, len(turn.points) // 2, -1))
    outwards = middle - (start + end) / 2
    candidates = middle + outwards * np.linspace(0.3, 1.2, 10)
    room = np.abs(candidates[:, None] - lanes).min(axis=1) - _LANE_CLEARANCE
    if room.max() < 0.7:
        return None
    centre = Pose(candidates.item(room.argmax()), outwards / abs(outwards))
    return centre.place(room.max() * _CLOCKWISE_TRIANGLE)


def _slip_islands(junction: Junction) -> list[Points]:
    turns = [turn for arm in junction.arms for lane in arm.lanes for turn in lane.successors]
    wide = [
        turn
        for turn in turns
        if -2.2 < turn.turn < -1.0 and abs(turn.points[-1] - turn.points[0]) > 20
    ]
    if junction.radius or len(junction.arms) < 4 or not wide:
        return []
    lanes = np.concatenate([resample(turn.points, 0.5) for turn in turns])
    return [island for turn in wide if (island := _slip_island(turn, lanes)) is not None]


def _corners(junction: Junction) -> list[Points]:
    """Return the kerbs that lead from each arm of a junction to the next on its right."""
    arms = sorted(junction.arms, key=lambda arm: cmath.phase(-arm.end.direction))
    corners = []
    for arrival, following in zip(arms, arms[1:] + arms[:1], strict=True):
        start = arrival.end.moved(left=-arrival.section.half_width)
        end = following.opposite.start.moved(left=-following.section.half_width)
        if junction.radius:
            corners.append(circle_round(start, end, junction.centre, junction.radius, inset=0.33))
        elif arrival is following:
            corners.append(_blunt_end(start, end))
        else:
            corners.append(join(start, end))
    return corners


def _blunt_end(start: Pose, end: Pose) -> Points:
    return round_corners([start.point, start.moved(2).point, end.moved(-2).point, end.point], 1.5)
