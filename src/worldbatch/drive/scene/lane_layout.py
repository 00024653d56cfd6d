"""Lanes' widths, junctions and neighbours, inferred from the centre lines where a map has none."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from worldbatch.drive.scene.fields import Flags, Floats
from worldbatch.drive.scene.lane_graph import (
    Indices,
    LaneTable,
    Points,
    cheapest,
    is_same_level,
    label_junctions,
    link_lanes,
    places_by_id,
)
from worldbatch.drive.scene.roads import Road, RoadType

USUAL_WIDTH = 3.5  # metres, of a lane with no other beside it

_PROBES = 8  # along each lane, on each side
_NEAREST = 2.0  # metres between the centre lines of lanes that lie side by side
_FARTHEST = 5.0
_PARALLEL = np.cos(np.radians(10))
_LEAST_HITS = 3  # of a lane's probes on one side, for the lane that they hit to be its neighbour
_LEFT = 1
_RIGHT = -1


class _Hits(NamedTuple):
    """The nearest parallel lane that each probe found, among those that found one."""

    lane: Indices
    side: Indices  # `_LEFT` or `_RIGHT`
    other: Indices
    distance: Floats
    same_way: Flags


def with_layout(roads: Sequence[Road]) -> list[Road]:
    """Return the roads with a `width`, `junction`, `left` and `right` on every lane.

    What a lane records is kept, and where the map has `neighbours`, only their sides are inferred.
    A width is the median distance to the lanes alongside. A lane with no id is nobody's neighbour.
    """
    lanes = [road for road in roads if road.type is RoadType.LANE]
    if not lanes:
        return list(roads)
    table = LaneTable(lanes)
    hits = _probe(table)
    widths = _widths(hits, len(lanes))
    junctions = label_junctions(table, link_lanes(lanes)).tolist()
    has_neighbours = any(lane.neighbours for lane in lanes)
    beside = _sides(table, lanes) if has_neighbours else _neighbours(hits, lanes)
    completed = (
        replace(
            lane,
            width=np.full(len(lane.points), widths[place]) if lane.width is None else lane.width,
            junction=junctions[place] if lane.junction is None else lane.junction,
            left=tuple(beside[place, _LEFT]) if lane.left is None else lane.left,
            right=tuple(beside[place, _RIGHT]) if lane.right is None else lane.right,
        )
        for place, lane in enumerate(lanes)
    )
    return [next(completed) if road.type is RoadType.LANE else road for road in roads]


def _probe(table: LaneTable) -> _Hits:
    """Cast rays to both sides from places along each lane."""
    lanes = np.flatnonzero(table.starts.direction != 0).repeat(2 * _PROBES)
    order = np.arange(len(lanes))
    sides = np.where(order % 2, _LEFT, _RIGHT)
    poses = table.along(lanes, table.lengths[lanes] * (order // 2 % _PROBES + 0.5) / _PROBES)
    outward = 1j * sides * poses.direction
    segments = np.flatnonzero(table.sound)
    tree = shapely.STRtree(_lines(table.points[segments], table.points[segments + 1]))
    rays = _lines(poses.point + _NEAREST * outward, poses.point + _FARTHEST * outward)
    ray, found = tree.query(rays, predicate="intersects")
    segment = segments[found]

    move = table.moves[segment] / np.abs(table.moves[segment])
    cosine = (move * poses.direction[ray].conj()).real
    distance = np.abs(((table.points[segment] - poses.point[ray]) * move.conj()).imag)
    fits = (np.abs(cosine) > _PARALLEL) & is_same_level(poses.z[ray], table.z[segment])
    best = cheapest(ray, np.where(fits, distance, np.inf), _FARTHEST)
    other = table.last.searchsorted(segment[best])
    return _Hits(lanes[ray[best]], sides[ray[best]], other, distance[best], cosine[best] > 0)


def _lines(starts: Points, ends: Points) -> np.ndarray:
    pairs = np.column_stack([starts, ends])
    return np.asarray(shapely.linestrings(np.stack([pairs.real, pairs.imag], axis=-1)))


def _widths(hits: _Hits, lanes: int) -> list[float]:
    parts = np.split(hits.distance, hits.lane.searchsorted(np.arange(1, lanes)))
    return [float(np.median(part)) if len(part) >= _LEAST_HITS else USUAL_WIDTH for part in parts]


def _sides(table: LaneTable, lanes: Sequence[Road]) -> dict[tuple[int, int], list[int]]:
    """Sort each lane's `neighbours` into its two sides, by where they lie while they are near."""
    places = places_by_id(lanes)
    shares = np.linspace(0, 1, 4 * _PROBES)
    beside = defaultdict(list)
    for place, lane in enumerate(lanes):
        ids = [id for id in lane.neighbours if id in places and table.lengths[places[id]]]
        if not (ids and table.lengths[place]):
            continue
        poses = table.along(np.full(len(shares), place), shares * table.lengths[place])
        probes = shapely.points(poses.point.real, poses.point.imag)
        for id in ids:
            joins = shapely.shortest_line(probes, shapely.LineString(lanes[places[id]].points))
            nearest = shapely.get_coordinates(joins)[1::2] @ np.array([1, 1j])
            offsets = (nearest - poses.point) * poses.direction.conj()
            leftward = (offsets.imag / (_NEAREST**2 + np.abs(offsets) ** 2) ** 2).sum()
            beside[place, _LEFT if leftward > 0 else _RIGHT].append(id)
    return beside


def _neighbours(hits: _Hits, lanes: Sequence[Road]) -> dict[tuple[int, int], list[int]]:
    """Return the ids on each side of each lane. A short lane speaks for a long one beside it."""
    found = np.column_stack([hits.lane, hits.side, hits.other])[hits.same_way]
    counts = Counter(map(tuple, found.tolist()))
    pairs = {key for key, count in counts.items() if count >= _LEAST_HITS}
    pairs |= {(other, -side, lane) for lane, side, other in pairs}
    beside = defaultdict(list)
    for lane, side, other in sorted(pairs):
        if lane != other and lanes[other].id != -1:
            beside[lane, side].append(lanes[other].id)
    return beside
