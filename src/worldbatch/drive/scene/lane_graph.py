"""How lanes connect: which follows which, and which cross in a junction.

A point or a direction is a complex number x + iy here, in metres.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.scene.fields import MAX_PAIRS, MAX_TABLE, Flags, Floats, check_limit
from worldbatch.drive.scene.roads import BIKE_LANE, Road
from worldbatch.jit.compiler import host_kernel

Indices = NDArray[np.intp]
Points = NDArray[np.complex128]

_GAP = 0.3  # metres between an end and the start that continues it; CARLA leaves up to 0.1
_KINK = np.radians(60)  # a coarse polyline of a tight turn leaves its street at an angle
_STOREY = 2.5  # metres; roads any closer in height are on one level
_LEAST_SEGMENT = 0.01  # metres; the direction of a shorter one is rounding error
_JUNCTION_WIDTH = 100.0  # metres, at most
_CROSSING_ANGLE = np.radians(20)  # lanes that meet at less only change places
_VOTERS = 24  # lane segments that are asked for the driving side
_MEDIAN = 15.0  # metres from a lane to an oncoming one of its street, at most


class Poses(NamedTuple):
    """Places on lanes."""

    point: Points
    direction: Points  # of travel, of length 1, or 0 on a lane with no length
    z: Floats  # NaN on a lane without heights

    def take(self, which: Indices | Flags) -> "Poses":
        return Poses(self.point[which], self.direction[which], self.z[which])


NOWHERE = Poses(np.empty(0, np.complex128), np.empty(0, np.complex128), np.empty(0))


class LaneTable:
    """The points of at least one lane in flat arrays, since a loop over lanes is slow."""

    def __init__(self, lanes: Sequence[Road]) -> None:
        counts = np.array([len(lane.points) for lane in lanes])
        self.last: Indices = counts.cumsum() - 1
        self.first: Indices = self.last + 1 - counts
        flat = np.concatenate([lane.points for lane in lanes])
        self.points: Points = np.ascontiguousarray(flat).view(np.complex128)[:, 0]
        self.z = _heights(lanes, len(flat))
        self.for_cars: Flags = np.array([lane.subtype != BIKE_LANE for lane in lanes])

        self.moves = np.zeros_like(self.points)  # from each point to the next of its lane
        np.subtract(self.points[1:], self.points[:-1], out=self.moves[:-1])
        self.moves[self.last] = 0
        distances = np.abs(self.moves)
        self.sound: Flags = distances > _LEAST_SEGMENT
        self.lengths: Floats = np.add.reduceat(distances, self.first)

        # The very last point has no move, so it stands in for a lane without a sound one.
        sound = np.append(np.flatnonzero(self.sound), len(flat) - 1)
        low = sound.searchsorted(self.first)
        high = sound.searchsorted(self.last)
        self.starts = self._poses(self.first, sound[np.where(low < high, low, -1)])
        self.ends = self._poses(self.last, sound[np.where(low < high, high - 1, -1)])

    def project(
        self, points: Points, owners: Indices, lanes: Indices, reach: float
    ) -> tuple[Indices, Poses]:
        """Return which points are within `reach` of a lane of theirs, and the nearest places.

        Each of `lanes` is a candidate for the point whose index is in `owners`.
        """
        pairs, segments = _spans(self.first[lanes], self.last[lanes])
        sound = self.sound[segments]
        owners = owners[pairs[sound]]
        segments = segments[sound]
        offsets = points[owners] - self.points[segments]
        moves = self.moves[segments]
        shares = np.minimum(np.maximum((offsets / moves).real, 0), 1)
        best = cheapest(owners, np.abs(offsets - shares * moves), reach)
        return owners[best], self._between(segments[best], shares[best])

    def nearest(self, points: Points, reach: float) -> tuple[Indices, Poses]:
        """Return which points are within `reach` of any lane, and the nearest places."""
        if not len(points):
            return np.empty(0, np.intp), NOWHERE
        check_limit(
            "lanes times lights or signs without one", len(self.first) * len(points), MAX_TABLE
        )
        # A lane stays within the ellipse that its two ends and its length span.
        starts = self.starts.point
        ends = self.ends.point
        longest = self.lengths + 2 * reach
        near = [(abs(starts - at) + abs(ends - at) <= longest).nonzero()[0] for at in points]
        _check_pairs(sum(map(len, near)))
        owners = np.arange(len(points)).repeat([len(lanes) for lanes in near])
        return self.project(points, owners, np.concatenate(near), reach)

    def along(self, lanes: Indices, metres: Floats) -> Poses:
        """Return the places that are so far along these lanes, which need a length."""
        lengths = np.abs(self.moves)
        before = lengths.cumsum() - lengths
        wanted = before[self.first[lanes]] + metres
        segments = before.searchsorted(wanted, side="right") - 1
        segments = segments.clip(self.first[lanes], self.last[lanes] - 1)
        shares = (wanted - before[segments]) / np.maximum(lengths[segments], _LEAST_SEGMENT)
        return self._between(segments, shares.clip(0, 1))

    def _between(self, segments: Indices, shares: Floats) -> Poses:
        moves = self.moves[segments]
        z = self.z[segments] + shares * (self.z[segments + 1] - self.z[segments])
        return Poses(self.points[segments] + shares * moves, _unit(moves), z)

    def _poses(self, points: Indices, segments: Indices) -> Poses:
        return Poses(self.points[points], _unit(self.moves[segments]), self.z[points])


def link_lanes(lanes: Sequence[Road]) -> Indices:
    """Return the sorted pairs (from, to) of places in `lanes`, as an array [links, 2].

    A lane's `successors` decide, less those missing from `lanes`. Where they are None, it leads to
    the lanes that start at its end, in about its direction and at its height.
    """
    places = places_by_id(lanes)
    named = [
        (source, places[successor])
        for source, lane in enumerate(lanes)
        for successor in lane.successors or ()
        if successor in places
    ]
    links = np.array(named, dtype=np.intp).reshape(-1, 2)
    unlinked = np.flatnonzero([lane.successors is None for lane in lanes])
    if len(unlinked):
        links = np.concatenate([links, _infer_links(LaneTable(lanes), unlinked)])
    codes = links[:, 0] * len(lanes) + links[:, 1]
    order = codes.argsort()
    return links[order[run_starts(codes[order])]]


def places_by_id(lanes: Sequence[Road]) -> dict[int, int]:
    return {lane.id: place for place, lane in enumerate(lanes) if lane.id != -1}


def label_junctions(table: LaneTable, links: Indices) -> Indices:
    """Return for each lane a label that those through one junction share, or -1 outside any.

    A junction is made of lanes that cross, and those that fork from them.
    """
    count = len(table.first)
    one, other = _crossings(table)
    inside = np.zeros(count, dtype=bool)
    inside[one] = inside[other] = True
    source, target = links.T
    feeds = np.zeros(count, dtype=bool)
    feeds[source[inside[target]]] = True
    inside[target[feeds[source] & (table.lengths[target] < _JUNCTION_WIDTH)]] = True
    return _group_lanes(inside, one, other, links)


def group_junctions(table: LaneTable, links: Indices, inside: Flags) -> Indices:
    """Return labels like those of `label_junctions`, given which lanes are in any junction."""
    pairs = np.concatenate([np.column_stack(_crossings(table)), links])
    one, other = pairs[inside[pairs].all(axis=1)].T
    return _group_lanes(inside, one, other, links)


def _group_lanes(inside: Flags, one: Indices, other: Indices, links: Indices) -> Indices:
    """Label the lanes inside junctions, joining these pairs and those that fork or merge."""
    count = len(inside)
    source, target = links.T
    # A lane's two ends are nodes of their own, or a street would join the junctions at both.
    forks = inside[target]
    merges = inside[source]
    labels = components(
        3 * count,
        np.concatenate([one, target[forks], source[merges]]),
        np.concatenate([other, count + source[forks], 2 * count + target[merges]]),
    )
    return np.where(inside, labels[:count], -1)


def driving_side(middles: Points, moves: Points) -> int:
    """Return 1 for right-hand traffic, -1 for left-hand, and 0 if these lane segments do not say.

    A sample of the segments votes, each by the side of the nearest oncoming one abreast of it.
    """
    return _vote_on_side(middles.astype(np.complex128), moves.astype(np.complex128))


@host_kernel
def _vote_on_side(middles: Points, moves: Points) -> int:
    votes = 0
    for voter in range(0, len(middles), len(middles) // _VOTERS + 1):
        into_frame = moves[voter].conjugate() / max(abs(moves[voter]), _LEAST_SEGMENT)
        nearest = _MEDIAN  # to the left
        for other in range(len(middles)):
            offset = (middles[other] - middles[voter]) * into_frame
            # Maps draw the two directions of a narrow street on top of each other.
            if 1 < abs(offset.imag) < abs(nearest):
                length = abs(moves[other])
                along = (moves[other] * into_frame).real / max(length, _LEAST_SEGMENT)
                if abs(offset.real) < length and along < -math.cos(_CROSSING_ANGLE):
                    nearest = offset.imag
        if abs(nearest) < _MEDIAN:
            votes += 1 if nearest > 0 else -1
    return int(np.sign(votes))


def near_pairs(these: Points, those: Points, reach: float) -> tuple[Indices, Indices]:
    """Return the indices of all pairs within `reach`, by a uniform grid of that size."""
    column = 2**32  # more cells than the largest map is high

    def cells(points: Points) -> NDArray[np.int64]:
        x = np.floor(points.real / reach)
        y = np.floor(points.imag / reach)
        return x.astype(np.int64) * column + y.astype(np.int64)

    theirs = cells(those)
    order = theirs.argsort()
    theirs = theirs[order]
    middles = (cells(these)[:, None] + np.array([-column, 0, column])).ravel()
    owners, places = _spans(theirs.searchsorted(middles - 1), theirs.searchsorted(middles + 2))
    one = owners // 3
    other = order[places]
    close = np.abs(these[one] - those[other]) <= reach
    return one[close], other[close]


def cheapest(owners: Indices, costs: Floats, most: float) -> Indices:
    """Return the index of each owner's lowest cost, for those that have one up to `most`."""
    fair = (costs <= most).nonzero()[0]
    order = fair[np.lexsort((costs[fair], owners[fair]))]
    return order[run_starts(owners[order])]


def run_starts(values: Indices) -> Flags:
    """Mark each value that differs from the one before, and the first."""
    starts = np.ones(len(values), dtype=bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def components(count: int, one: Indices, other: Indices) -> Indices:
    """Label connected components: return the lowest node that these edges join each node to."""
    labels = np.arange(count)
    while np.count_nonzero(one != other):
        np.minimum.at(labels, np.maximum(one, other), np.minimum(one, other))
        while np.count_nonzero((roots := labels[labels]) != labels):
            labels = roots
        one = labels[one]
        other = labels[other]
    return labels


def is_same_level(z: Floats, other: Floats) -> Flags:
    """Say whether two heights are on one level, which an unknown one is with any."""
    return ~(np.abs(z - other) > _STOREY)


def _infer_links(table: LaneTable, sources: Indices) -> Indices:
    source, target = near_pairs(table.ends.point[sources], table.starts.point, _GAP)
    source = sources[source]
    end = table.ends.take(source)
    start = table.starts.take(target)
    turn = start.direction * end.direction.conj()
    smooth = turn.real >= np.cos(_KINK) * np.abs(turn)  # true too where a lane has no direction
    # The end of a tiny lane is near its own start, but only a ring leads into itself.
    onward = (source != target) | (table.lengths[source] > 2 * _GAP)
    links: Indices = np.column_stack([source, target])[
        smooth & onward & is_same_level(end.z, start.z)
    ]
    return links


def _crossings(table: LaneTable) -> tuple[Indices, Indices]:
    """Return the pairs of lanes that cross.

    Two lanes through a junction cross if their ends alternate round its rim, and then so do the
    straight lines between their ends, which are far cheaper to test.
    """
    lanes = np.flatnonzero(table.for_cars & (table.lengths < _JUNCTION_WIDTH))
    starts = table.starts.point[lanes]
    chords = table.ends.point[lanes] - starts
    middles = starts + chords / 2
    z = (table.starts.z + table.ends.z)[lanes] / 2
    one, other = near_pairs(middles, middles, _JUNCTION_WIDTH / 5)
    one, other = one[one < other], other[one < other]

    own = chords[one]
    theirs = chords[other]
    gap = middles[other] - middles[one]
    sizes = np.abs(chords)
    area = np.abs((own * theirs.conj()).imag)
    # Each end must be well past the other chord, or lanes that fork or merge would count.
    crosses = (
        (np.abs((gap * theirs.conj()).imag) + _GAP * sizes[other] < area / 2)
        & (np.abs((gap * own.conj()).imag) + _GAP * sizes[one] < area / 2)
        & (area > np.sin(_CROSSING_ANGLE) * sizes[one] * sizes[other])
        & is_same_level(z[one], z[other])
    )
    return lanes[one[crosses]], lanes[other[crosses]]


def _heights(lanes: Sequence[Road], points: int) -> Floats:
    if all(lane.z is None for lane in lanes):
        return np.full(points, np.nan)
    return np.concatenate(
        [np.full(len(lane.points), np.nan) if lane.z is None else lane.z for lane in lanes]
    )


def _spans(low: Indices, high: Indices) -> tuple[Indices, Indices]:
    """Return which range each number of the ranges [low, high) is from, and those numbers."""
    counts = high - low
    _check_pairs(int(counts.sum()))
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (high - counts.cumsum())[owners]


def _check_pairs(count: int) -> None:
    check_limit("pairs of lanes, lights and signs that are near one another", count, MAX_PAIRS)


def _unit(moves: Points) -> Points:
    directions: Points = moves / np.maximum(np.abs(moves), _LEAST_SEGMENT)
    return directions
