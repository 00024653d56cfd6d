"""Samples each road into sections, within which neither its lanes nor their limits change."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from worldbatch.drive.formats.opendrive.network import (
    LaneRecord,
    Network,
    RoadRecord,
    Surface,
)
from worldbatch.drive.formats.opendrive.xml import within
from worldbatch.drive.scene.fields import (
    MAX_COORDINATE,
    MAX_POINTS,
    MAX_ROADS,
    MAX_SIZE,
    Flags,
    Floats,
    check_limit,
)
from worldbatch.drive.scene.pavement import CAR_ROOM, merged_centre
from worldbatch.util.checks import is_within

MAX_SAMPLES = 50_000_000  # of all lanes' borders, before they are thinned
_OVERSHOOT = 0.5  # metres by which the cubic of a width may dip below 0
NO_WIDTH = 0.1  # metres; a lane this narrow has not begun, or has ended

_STEP = 0.5  # metres between samples
_TOLERANCE = 0.01  # metres by which a thinned line may stray from them
_LONGEST_STEP = 4.0  # metres between the samples that are kept
_LEAP = 50.0  # metres from one sample to the next
_SHORTEST_SECTION = 0.05  # metres; RoadRunner writes some of a micrometre
_HAIR = 1e-4  # metres; a section is sampled this far inside its ends, clear of the next records


@dataclass(eq=False)
class Lane:
    """One direction of a driving lane through one section."""

    record: LaneRecord
    direction: int  # 1 along s, and -1 against it
    centre: Floats  # [points, 3], in the direction of travel
    width: Floats  # [points], likewise
    junction: int
    speed_limit: float | None
    has_length: bool  # one without is left out of the scene, and links pass through it
    turn: float  # radians from 0 to π, between the directions of its road at its ends
    id: int = -1
    left: "Lane | None" = field(default=None, repr=False)
    right: "Lane | None" = field(default=None, repr=False)
    successors: list["Lane"] = field(default_factory=list, repr=False)
    predecessors: list["Lane"] = field(default_factory=list, repr=False)

    @property
    def travelled(self) -> Floats:
        """Metres along the centre line to each of its points."""
        return np.append(0, np.hypot(*np.diff(self.centre[:, :2], axis=0).T).cumsum())


@dataclass(eq=False)
class Section:
    road: RoadRecord
    records: dict[int, LaneRecord]
    s: Floats  # [points]
    borders: dict[int, Floats]  # the outer side of each lane by its id, [points, 3]
    lanes: list[Lane] = field(default_factory=list)

    def sides(self, id: int) -> tuple[Floats, Floats]:
        """Return a lane's left and right borders, looking along s."""
        inner = self.borders[id - 1 if id > 0 else id + 1]
        return (self.borders[id], inner) if id > 0 else (inner, self.borders[id])


Sections = dict[str, list[Section]]  # by the id of their road, in order of s


def all_lanes(sections: Sections) -> list[Lane]:
    return [lane for own in sections.values() for section in own for lane in section.lanes]


def first_with_length(lanes: Sequence[Lane]) -> list[Lane]:
    """Return these lanes, with its successors in the place of each that has no length."""
    found = list(lanes)
    for lane in found:  # which grows
        if not lane.has_length:
            found += [each for each in lane.successors if each not in found]
    return [lane for lane in found if lane.has_length]


def sample_sections(network: Network, speed_signs: Sequence[tuple[RoadRecord, float]]) -> Sections:
    """Return every road's sections, given the road and the s of each speed sign."""
    posts = defaultdict(set)
    for road, post in speed_signs:
        posts[road].add(post)
    sections: Sections = {id: [] for id in network.roads}
    samples = points = count = 0
    for id, road in network.roads.items():
        with within(f"road {id}"):
            for start, end, records in _spans(road, posts[road]):
                s = _samples(start, end)
                samples += len(s) * (len(records) + 1)
                count += 1
                check_limit("lane sections up to here", count, MAX_ROADS)
                check_limit("samples of one section", len(s) * len(records), MAX_POINTS)
                check_limit("samples of lanes up to here", samples, MAX_SAMPLES)
                section = _sample(road, records, s)
                points += len(section.s) * len(section.borders)
                check_limit("points of lanes' borders up to here", points, 2 * MAX_POINTS)
                sections[id].append(section)
    for number, lane in enumerate(lane for lane in all_lanes(sections) if lane.has_length):
        lane.id = number
    return sections


def _samples(start: float, end: float) -> Floats:
    hair = min(_HAIR, (end - start) / 100)
    return np.linspace(start + hair, end - hair, int((end - start) / _STEP) + 2)


def _spans(
    road: RoadRecord, posts: set[float]
) -> Iterator[tuple[float, float, dict[int, LaneRecord]]]:
    """Yield each <laneSection>, cut where a speed limit changes and at these signs' s."""
    ends = [*(section.s for section in road.sections[1:]), road.line.length]
    for (start, records), end in zip(road.sections, ends, strict=True):
        driven = [lane for lane in records.values() if lane.surface is Surface.DRIVING]
        changes = {limit.s for limit in itertools.chain(road.limits, *(it.limits for it in driven))}
        cuts = [start]
        for s in sorted(changes | posts):
            if cuts[-1] + _STEP < s < end - _STEP and (
                s in posts
                or any(
                    _limit(road, lane, s) != _limit(road, lane, cuts[-1] + _STEP) for lane in driven
                )
            ):
                cuts.append(s)
        for first, last in itertools.pairwise([*cuts, max(end, start)]):
            yield first, last, records


def _limit(road: RoadRecord, lane: LaneRecord, s: float) -> float | None:
    """Return the lane's own speed limit at s, or else its road's."""
    for limits in lane.limits, road.limits:
        if place := bisect.bisect_right(limits, s, key=lambda limit: limit.s):
            return limits[place - 1].speed
    return None


def _sample(road: RoadRecord, records: dict[int, LaneRecord], s: Floats) -> Section:
    origins, lefts = road.line.frames(s)
    if not (is_within(origins, MAX_COORDINATE) and np.isfinite(lefts).all()):
        raise road.element.error(f"its <planView> or <elevation> goes beyond {MAX_COORDINATE:g} m")
    t = _lateral_positions(road, records, s)
    borders = origins + np.array(list(t.values()))[..., None] * lefts
    _check_steps(road, s, borders)
    kept = _needed(s, borders)
    section = Section(road, records, s[kept], dict(zip(t, borders[:, kept], strict=True)))
    widths = {id: (t[id] - t[id - np.sign(id)])[kept] * np.sign(id) for id in t if id}
    first, last = lefts[[0, -1], :2] @ (1, 1j)
    section.lanes = _driving_lanes(section, widths, abs(float(np.angle(last * first.conj()))))
    return section


def _lateral_positions(
    road: RoadRecord, records: dict[int, LaneRecord], s: Floats
) -> dict[int, Floats]:
    """Return t of the outer side of each lane."""
    t = {0: np.where(s < road.offset.first - _STEP, 0, road.offset(s))}
    if not is_within(t[0], MAX_SIZE):
        raise road.element.error(f"its <laneOffset> goes beyond {MAX_SIZE:g} m")
    for id in sorted(records.keys() - {0}, key=abs):
        lane = records[id]
        sign = 1 if id > 0 else -1
        if lane.width:
            t[id] = t[id - sign] + sign * lane.width(s)
        elif lane.border:
            t[id] = lane.border(s)
            # Some writers give a right lane's distance from the reference line, without its sign.
            if id < 0 and t[id].min() > max(t[id + 1].max(), 0) + _OVERSHOOT:
                t[id] = -t[id]
        width = sign * (t[id] - t[id - sign])
        if not is_within(width, MAX_SIZE) or width.min() < -_OVERSHOOT:
            source = "<width>" if lane.width else "<border>"
            worst = width.min() if is_within(width, MAX_SIZE) else width[np.abs(width).argmax()]
            raise lane.element.error(f"its {source} gives a width of {worst:.3g} m")
    return t


def _check_steps(road: RoadRecord, s: Floats, borders: Floats) -> None:
    """Refuse a surface that leaps about, whose outline would take long to find."""
    steps = np.abs(np.diff(borders, axis=1)).max(axis=(0, 2))
    if steps.max() > _LEAP:
        raise road.element.error(
            f"its lanes leap by {steps.max():.3g} m at s={s[steps.argmax()]:.1f}; see its "
            "<geometry>, <elevation>, <laneOffset> and <width> there"
        )


def _needed(s: Floats, lines: Floats) -> Flags:
    """Mark the samples to keep. A chord of length h strays by h² |f''| / 8."""
    bends = np.linalg.norm(np.diff(lines, 2, axis=1), axis=2).max(axis=0)
    shares = np.maximum(np.sqrt(bends / (8 * _TOLERANCE)), (s[1] - s[0]) / _LONGEST_STEP)
    kept = np.ones(len(s), bool)
    kept[1:-1] = np.diff(np.floor(shares.cumsum()), prepend=0) > 0
    return kept


def _driving_lanes(section: Section, widths: dict[int, Floats], turn: float) -> list[Lane]:
    """Return the lanes that cars follow.

    A two-way lane beside one-way lanes is for waiting to turn, and is only pavement.
    """
    driven = [
        record
        for id, record in sorted(section.records.items())
        if record.surface is Surface.DRIVING and widths[id].max() > NO_WIDTH
    ]
    driven = [record for record in driven if len(record.directions) == 1] or driven
    middle = section.s.mean()
    lanes = [
        Lane(
            record,
            direction,
            np.mean(section.sides(record.id), axis=0)[::direction],
            widths[record.id].clip(0)[::direction],
            section.road.junction,
            _limit(section.road, record, middle),
            has_length=float(np.ptp(section.s)) > _SHORTEST_SECTION,
            turn=turn,
        )
        for direction in (1, -1)
        for record in driven[::direction]
        if direction in record.directions
    ]
    for right, left in itertools.pairwise(lanes):
        if right.direction == left.direction and _adjoin(right.record.id, left.record.id, widths):
            right.left = left
            left.right = right
    _merge_tapers(lanes)
    return lanes


def _adjoin(one: int, other: int, widths: dict[int, Floats]) -> bool:
    between = range(min(one, other) + 1, max(one, other))
    return all(widths[id].max() <= NO_WIDTH for id in between if id)


def _merge_tapers(lanes: list[Lane]) -> None:
    """Bend each tapering lane onto the neighbour that is wider where it is narrowest."""
    for lane in lanes:
        narrowest = lane.width.argmin()
        if np.ptp(lane.width) > _TOLERANCE and (neighbour := wider_neighbour(lane, narrowest)):
            lane.centre = merged_centre(lane.centre, lane.width, neighbour.centre)


def wider_neighbour(lane: Lane, point: int | np.intp) -> Lane | None:
    """Return the nearest lane alongside that has room for a car at this point, inner ones first."""
    beside = []
    for side in "left", "right":
        other = getattr(lane, side)
        while other and other.width[point] < CAR_ROOM:
            other = getattr(other, side)
        beside += [other] if other else []
    return min(beside, key=lambda other: abs(other.record.id), default=None)
