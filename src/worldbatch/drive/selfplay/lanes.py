"""The tables of a map's lanes that routes need: junctions, neighbours, lines and route lengths.

Route lengths are kept from every lane to a fixed number of destinations, so their memory grows
with the map and not with its square.
"""

import heapq
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.geometry import Segment, SegmentAttrs
from worldbatch.drive.prepare.objects import SceneFrame
from worldbatch.drive.prepare.roadmap import Indices, near_points, road_segments
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.lane_graph import link_lanes, places_by_id
from worldbatch.drive.scene.lane_layout import with_layout
from worldbatch.drive.scene.roads import BIKE_LANE, NO_JUNCTION, Road, RoadType
from worldbatch.drive.scene.signals import find_yield_lines
from worldbatch.drive.selfplay.tables import (
    FORK,
    LANE_CHANGE,
    NO_LANE,
    UNREACHABLE,
    YIELD_LINE,
    Model,
)
from worldbatch.drive.stages.signals import RULED_WAY
from worldbatch.drive.tables import LEVEL_GAP, SceneTables
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Bools, Floats

_STREET_SPEED = 12.0  # m/s; faster lanes get fewer starts, or a motorway would get most
_ABREAST = 6.0  # metres within which a neighbour lies beside a lane's end
_PARALLEL = 0.9  # the cosine from which it runs the same way
_ON_LANE = 1.5  # metres from a lane's centre to the middle of a line across it
_LINE_LEEWAY = 0.3  # metres by which a line may lie beyond a lane's ends, as thinning moves both


class LaneTables(NamedTuple):
    """One scene's share of the `Model`'s tables of like names."""

    lengths: Floats
    starts: Floats
    in_junction: Bools
    spawn_weights: Floats  # not cumulative
    beside_lanes: Indices
    beside_alongs: Floats
    line_lanes: Indices  # sorted
    line_signals: Indices
    line_alongs: Floats

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self)


_made: weakref.WeakKeyDictionary[Scene, LaneTables] = weakref.WeakKeyDictionary()


def lane_tables(scene: Scene, tables: SceneTables) -> LaneTables:
    """Return the tables, which are kept for as long as the scene lives."""
    if scene not in _made:
        _made[scene] = _lane_tables(scene, tables)
    return _made[scene]


def _lane_tables(scene: Scene, tables: SceneTables) -> LaneTables:
    lanes = [road for road in scene.roads if road.type is RoadType.LANE]
    if any(None in (lane.junction, lane.left, lane.right) for lane in lanes):
        lanes = with_layout(lanes)
    frame = SceneFrame(*tables.frame[0])
    segments, attrs, owners = road_segments(lanes, frame, bool(tables.has_heights[0]))
    lengths = 2 * np.hypot(*segments[:, 2:].T)
    in_junction = np.array([lane.junction != NO_JUNCTION for lane in lanes], bool)[owners]
    for_cars = np.array([lane.subtype != BIKE_LANE for lane in lanes], bool)[owners]
    limits = np.maximum(SegmentAttrs(*attrs.T).speed_limit, _STREET_SPEED)
    is_street = for_cars & ~in_junction
    lines = _lines(segments, attrs, *_line_poses(scene, lanes, tables))
    beside_lanes, beside_alongs = _neighbours(lanes, segments, owners, is_street)
    return LaneTables(
        lengths,
        np.hstack([segments[:, :2] - segments[:, 2:], 2 * segments[:, 2:] / lengths[:, None]]),
        in_junction,
        lengths * is_street * (_STREET_SPEED / limits) ** 2,
        beside_lanes,
        beside_alongs,
        *lines,
    )


def _neighbours(
    lanes: Sequence[Road], segments: Floats, owners: Indices, is_street: Bools
) -> tuple[Indices, Floats]:
    """Return on each side of each segment's end the nearest place on a neighbouring lane."""
    beside = np.full((len(segments), 2), NO_LANE)
    alongs = np.zeros((len(segments), 2), np.float32)
    middles, halves = segments.view(np.complex64).T
    places = places_by_id(lanes)
    of_lane = np.split(np.arange(len(owners)), owners.searchsorted(np.arange(1, len(lanes))))
    of_lane = [own[is_street[own]] for own in of_lane]
    for lane, own in zip(lanes, of_lane, strict=False):
        for side, ids in enumerate((lane.left, lane.right)):
            others = np.array(
                [at for id in ids or () if id in places for at in of_lane[places[id]]]
            )
            if not (len(own) and len(others)):
                continue
            offsets = (middles[own] + halves[own])[:, None] - middles[others]
            shares = (offsets / halves[others]).real.clip(-1, 1)
            distances = abs(offsets - shares * halves[others])
            nearest = np.arange(len(own)), distances.argmin(axis=1)
            found = others[nearest[1]]
            is_parallel = np.cos(np.angle(halves[found] / halves[own])) > _PARALLEL
            beside[own, side] = np.where(
                is_parallel & (distances[nearest] < _ABREAST), found, NO_LANE
            )
            alongs[own, side] = (shares[nearest] + 1) * abs(halves[found])
    return beside, alongs


def _line_poses(
    scene: Scene, lanes: Sequence[Road], tables: SceneTables
) -> tuple[Floats, Floats, Indices]:
    """Return the poses, heights and signals of the stop lines and then of the yield lines."""
    frame = SceneFrame(*tables.frame[0])
    lines = find_yield_lines(scene, lanes, link_lanes(lanes)) if lanes else None
    signals = np.arange(len(tables.signal_poses))
    if lines is None or not len(lines.point):
        return tables.signal_poses, tables.signal_ground_z, signals
    points = frame.place(np.column_stack([lines.point.real, lines.point.imag]))
    directions = frame.turn(np.column_stack([lines.direction.real, lines.direction.imag]))
    ground_z = np.nan_to_num(lines.z - frame.z) * tables.has_heights[0]
    return (
        np.vstack([tables.signal_poses, np.hstack([points, directions])], dtype=np.float32),
        np.concatenate([tables.signal_ground_z, ground_z], dtype=np.float32),
        np.append(signals, np.full(len(points), YIELD_LINE)),
    )


def _lines(
    segments: Floats, attrs: Floats, poses: Floats, ground_z: Floats, signals: Indices
) -> tuple[Indices, Indices, Floats]:
    """Return each lane that a line crosses, with that line's signal and how far along it lies."""
    found = []
    for pose, height, signal in zip(poses, ground_z, signals.tolist(), strict=True):
        near = near_points(segments, pose[None, :2], _ON_LANE)
        lanes = Segment(*segments[near].T)
        half = np.hypot(lanes.half_x, lanes.half_y)
        direction = (lanes.half_x + 1j * lanes.half_y) / half
        offset = (complex(*pose[:2]) - lanes.x - 1j * lanes.y) / direction
        levels = SegmentAttrs(*attrs[near].T)
        crosses = (abs(offset.real) <= half + _LINE_LEEWAY) & (abs(offset.imag) < _ON_LANE)
        crosses &= (direction / complex(*pose[2:])).real > RULED_WAY
        crosses &= abs(levels.ground_z + levels.rise * offset.real / half - height) < LEVEL_GAP
        alongs = (offset.real + half)[crosses]
        found += [(lane, along, signal) for lane, along in zip(near[crosses], alongs, strict=True)]
    lane, along, signal = np.reshape(sorted(found), (-1, 3)).T
    return lane.astype(np.intp), signal.astype(np.intp), along.astype(np.float32)


def fill_lanes(model: Model, every: Sequence[LaneTables], seed: int) -> None:
    """Write the tables of each scene, and those of its routes."""
    first_line = 0
    for scene, lanes in enumerate(every):
        count = len(lanes.lengths)
        own = slice(model.first_lane[scene], model.first_lane[scene] + count)
        model.lane_lengths[own] = lanes.lengths
        model.lane_starts[own] = lanes.starts
        model.in_junction[own] = lanes.in_junction
        model.spawn_weights[own] = lanes.spawn_weights.cumsum(dtype=float)
        model.beside_lanes[own] = lanes.beside_lanes
        model.beside_alongs[own] = lanes.beside_alongs
        bounds = first_line + lanes.line_lanes.searchsorted(np.arange(count + 1))
        model.line_ranges[own] = np.column_stack([bounds[:-1], bounds[1:]])
        model.line_signals[first_line : bounds[-1]] = lanes.line_signals
        model.line_alongs[first_line : bounds[-1]] = lanes.line_alongs
        first_line = bounds[-1]
        _fill_routes(model, scene, own, lanes, np.random.default_rng([seed, scene]))


def _fill_routes(
    model: Model, scene: int, own: slice, lanes: LaneTables, rng: np.random.Generator
) -> None:
    """Spread a scene's destinations by stratified sampling, and find the routes to them."""
    first, end = model.link_ranges[own].T
    links = model.links[model.first_link[scene] :]  # which ends in padding
    sole = np.where(end - first == 1, links[first].astype(int), FORK)
    model.sole_successors[own] = np.where(end == first, NO_LANE, sole)

    weights = model.spawn_weights[own]
    shares = (
        np.arange(model.destinations) + 1 - rng.random(model.destinations)
    ) / model.destinations
    model.destination_lanes[scene] = targets = weights.searchsorted(shares * weights[-1])
    graph = _reversed_graph(lanes, end - first, links[: end[-1]])
    for number, target in enumerate(targets):
        model.route_lengths[number, own] = _dijkstra(*graph, target)


def _reversed_graph(
    lanes: LaneTables, link_counts: NDArray[np.int32], successors: NDArray[np.uint16]
) -> tuple[Indices, Indices, NDArray[np.float64]]:
    """Return, in CSR form, the lanes from whose ends each lane's end is reached, and how far."""
    changing, side = np.nonzero(lanes.beside_lanes != NO_LANE)
    sources = np.append(np.arange(len(link_counts)).repeat(link_counts), changing)
    targets = np.concatenate([successors, lanes.beside_lanes[changing, side]], dtype=np.intp)
    costs = lanes.lengths[targets].astype(float)
    costs[len(successors) :] += LANE_CHANGE - lanes.beside_alongs[changing, side]
    order = targets.argsort(kind="stable")
    starts = targets[order].searchsorted(np.arange(len(link_counts) + 1))
    return starts, sources[order], costs[order]


@host_kernel
def _dijkstra(
    starts: Indices, sources: Indices, costs: NDArray[np.float64], target: int
) -> NDArray[np.float64]:
    """Return the length of the shortest path from each node to one (Dijkstra, 1959)."""
    lengths = np.full(len(starts) - 1, float(UNREACHABLE), np.float64)
    lengths[target] = 0
    frontier = [(0.0, target)]
    while frontier:
        length, node = heapq.heappop(frontier)
        if length > lengths[node]:
            continue
        for link in range(starts[node], starts[node + 1]):
            source = sources[link]
            if length + costs[link] < lengths[source]:
                lengths[source] = length + costs[link]
                heapq.heappush(frontier, (lengths[source], source))
    return lengths
