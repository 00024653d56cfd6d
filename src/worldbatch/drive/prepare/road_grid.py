"""A uniform grid over a scene, in which each cell lists the road segments nearest to its centre.

It is the spatial index of the observation, and the broadphase for road edges. A step looks up one
cell. It observes the head of each list, and tests only the few edges that a box in that cell could
touch. Cells far from any road share the list of the middle one of their block, which nearly halves
the grid.

A map too large for one grid of such cells gets a coarse one, whose cells near a road are
subdivided. Such a cell holds, in place of a list's start, the complement of its first subcell.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import float32 as f32

from worldbatch.drive.geometry import Segment, squared_distance_to_segment
from worldbatch.drive.prepare.roadmap import near_points
from worldbatch.drive.scene.fields import MAX_TABLE, check_limit
from worldbatch.drive.tables import CELL_HEADER, GRID_REACH, SUBDIVISIONS, SceneTables, Shorts
from worldbatch.jit import simd
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Floats, Ints

_CELL = 5.0  # metres
_MARGIN = 5.0  # metres of grid beyond the roads
_MOST_CELLS = 2**16  # before any is subdivided
_MOST_SUBCELLS = 20_000_000
_ROADSIDE = 30.0  # metres from a road within which coarse cells are subdivided
_BLOCK = 3  # cells along each side
_TILE = 10 * _BLOCK  # cells along each side of a part that is compared only with roads near it
_RANKS_IN_CELL = 20  # lists are sorted by distance in steps of this share of a cell
_BUFFER = 2**18  # entries; several times the longest list


class GridSpec(NamedTuple):
    """How much the lists hold."""

    lane_slots: int
    edge_slots: int
    radius: float

    def most_listed(self, cells: Any, other: Self, listed: Any) -> Any:
        """Bound the lists' entries, given how many are `listed` under another spec."""
        return listed if self == other else listed + cells * (self.lane_slots + self.edge_slots)


class _Grid(NamedTuple):
    corner: Floats
    size: float  # of a cell, in metres
    shape: Ints

    @property
    def is_coarse(self) -> bool:
        return self.size % (_CELL * SUBDIVISIONS) == 0

    def subdivided(self, cell: int) -> "_Grid":
        corner = self.corner + np.array(divmod(cell, self.shape[1])) * self.size
        return _Grid(corner, self.size / SUBDIVISIONS, np.full(2, SUBDIVISIONS, np.int32))


class _Job(NamedTuple):
    """What the kernel reads for one tile. Distances are in ranks."""

    centres: Floats  # of the cells
    middles: Ints  # the middle cell of each cell's block
    order: Ints  # of the tile's cells, with the middle ones first
    members: Ints  # the segments in sight of the tile
    columns: Floats  # their records, `[4, n]`
    lane_count: int
    edge_count: int
    lane_slots: int
    edge_slots: int
    per_metre: np.float32
    touch: int  # within which an edge can touch a box in the cell
    sight: int  # within which a car in the cell sees a segment
    shared_sight: int  # the same for a car anywhere in the block


class _Scratch(NamedTuple):
    distances: Floats
    found: Ints
    ranks: Ints
    is_far: Bools


def grid_tables(tables: SceneTables, spec: GridSpec, has_grid: bool) -> dict[str, Any]:
    """Return the grid's tables. A scene that has a grid keeps its cells, by which stores plan."""
    lane_count = int(tables.lane_count[0])
    edge_count = int(tables.edge_count[0])
    segments = tables.segments[: lane_count + edge_count]
    outermost = _grid_of(tables) if has_grid else _covering(segments)
    grids = [outermost]  # which grows as cells are subdivided
    cell_count = int(outermost.shape.prod())
    span = outermost.size * outermost.shape.max() / 1000
    counted = f"cells of the road grid, whose roads span {span:,.0f} km"
    cells = []
    pieces = []
    total = 0
    for grid in grids:
        starts = np.zeros(grid.shape.prod(), np.int32)
        is_far = np.zeros(len(starts), bool)
        for job in _jobs(segments, lane_count, spec, grid):
            for piece in _list_cells(job, starts, is_far, total):
                pieces.append(piece)
                total += len(piece)
                check_limit("entries of the road grid", total, MAX_TABLE)
        for cell in np.flatnonzero(~is_far & grid.is_coarse).tolist():
            starts[cell] = ~cell_count
            cell_count += SUBDIVISIONS**2
            check_limit(counted, cell_count, _MOST_SUBCELLS)
            grids.append(grid.subdivided(cell))
        cells.append(starts)
    return {
        "grid_corner": [outermost.corner],
        "grid_density": [1 / outermost.size],
        "grid_shape": [outermost.shape],
        "cell_starts": np.concatenate(cells),
        "cell_lists": np.concatenate([*pieces, np.zeros(simd.PADDING, np.uint16)]),
    }


def _grid_of(tables: SceneTables) -> _Grid:
    size = float(f"{1 / tables.grid_density[0]:.6g}")  # without the rounding of float32
    return _Grid(tables.grid_corner[0], size, tables.grid_shape[0])


def _covering(segments: Floats) -> _Grid:
    middle = segments[:, :2]
    half = abs(segments[:, 2:])
    # A box outside the grid is farther from every edge than the nearest cell, so it may use that.
    corner = np.floor((middle - half).min(axis=0, initial=0) - _MARGIN)
    extent = (middle + half).max(axis=0, initial=0) + _MARGIN - corner
    size = _CELL
    while np.prod(np.ceil(extent / size)) > _MOST_CELLS:
        size *= SUBDIVISIONS
    return _Grid(corner, size, np.ceil(extent / size).astype(np.int32))


def _jobs(segments: Floats, lane_count: int, spec: GridSpec, grid: _Grid) -> Iterator[_Job]:
    corner, size, shape = grid
    places = np.indices(tuple(shape)).reshape(2, -1).T
    centres = np.ascontiguousarray(corner + (places + 0.5) * size, f32)
    middles = np.minimum(places // _BLOCK * _BLOCK + _BLOCK // 2, shape - 1) @ (shape[1], 1)
    middles = middles.astype(np.int32)
    numbers = np.arange(len(places), dtype=np.int32)
    per_metre = _RANKS_IN_CELL / size
    slack = size * math.sqrt(0.5)
    touch = (_ROADSIDE if grid.is_coarse else float(GRID_REACH)) + slack
    sight = spec.radius + slack
    farthest = sight + (_BLOCK - 1) * slack
    reaches = [math.ceil(metres * per_metre) for metres in (touch, sight, farthest)]
    for x, y in itertools.product(range(0, shape[0], _TILE), range(0, shape[1], _TILE)):
        own = numbers.reshape(shape)[x : x + _TILE, y : y + _TILE].ravel()
        members = near_points(segments, centres[own[[0, -1]]], farthest + size).astype(np.int32)
        columns = np.zeros((4, len(members) + simd.PADDING), f32)
        columns[0] = 1e18
        columns[:, : len(members)] = segments[members].T
        own_lanes = int(members.searchsorted(lane_count))
        yield _Job(
            centres,
            middles,
            own[np.argsort(middles[own] != own, kind="stable")],
            members,
            columns,
            own_lanes,
            len(members) - own_lanes,
            spec.lane_slots,
            spec.edge_slots,
            f32(per_metre),
            *reaches,
        )


def _list_cells(job: _Job, cells: Ints, is_far: Bools, before: int) -> Iterator[Shorts]:
    """Yield a tile's lists in pieces, and note in `cells` where each starts."""
    room = job.columns.shape[1] + simd.PADDING
    done = 0
    buffer = np.empty(_BUFFER, np.uint16)
    ranks = np.empty(job.shared_sight + 2, np.int32)
    scratch = _Scratch(np.empty(room, f32), np.empty(room, np.int32), ranks, is_far)
    while done < len(job.order):
        done, used = _fill(job, scratch, cells, buffer, done, before)
        before += used
        yield buffer[:used].copy()


@host_kernel
def _fill(
    job: _Job, scratch: _Scratch, cells: Ints, listed: Shorts, done: int, before: int
) -> tuple[int, int]:
    """List cells until `listed` is nearly full. Return how many are done, and the entries used."""
    used = 0
    longest = CELL_HEADER + job.lane_count + job.edge_count
    while done < len(job.order) and used + longest <= len(listed):
        cell = job.order[done]
        middle = job.middles[cell]
        done += 1
        scratch.is_far[cell] = is_far = _measure(job, scratch, cell) == 0
        if is_far and cell != middle and scratch.is_far[middle]:
            cells[cell] = cells[middle]
            continue
        sight = job.shared_sight if is_far and cell == middle else job.sight
        lane_span = (0, job.lane_count)
        edge_span = (job.lane_count, longest - CELL_HEADER)
        touchable = _count(scratch, edge_span, job.touch)
        at = used + CELL_HEADER
        lane_count = _list_nearest(job, scratch, lane_span, job.lane_slots, sight, listed[at:])
        at += lane_count
        wanted = max(job.edge_slots, touchable)
        edge_count = _list_nearest(job, scratch, edge_span, wanted, sight, listed[at:])
        listed[used] = lane_count  # the header, which `stages.roads.cell_at` reads
        listed[used + 1] = edge_count
        listed[used + 2] = touchable
        cells[cell] = before + used
        used = at + edge_count
    return done, used


@stage
def _measure(job: _Job, scratch: _Scratch, cell: int) -> int:
    """Note every segment's distance from a cell's centre, and count those within touch."""
    x = job.centres[cell, 0]
    y = job.centres[cell, 1]
    columns = job.columns
    near = 0
    for first in range(0, job.lane_count + job.edge_count, simd.width()):
        segments = Segment(
            simd.load(columns, (0, first)),
            simd.load(columns, (1, first)),
            simd.load(columns, (2, first)),
            simd.load(columns, (3, first)),
        )
        distance = simd.sqrt(squared_distance_to_segment(x, y, segments)) * job.per_metre
        simd.store(scratch.distances, first, distance)
        near += simd.count(distance < f32(job.touch))
    return near


@stage
def _within(scratch: _Scratch, first: int, end: int, limit: int) -> simd.Vec:
    return (simd.load(scratch.distances, first) < f32(limit)) & (simd.indices(first) < end)


@stage
def _count(scratch: _Scratch, span: tuple[int, int], limit: int) -> int:
    count = 0
    for first in range(span[0], span[1], simd.width()):
        count += simd.count(_within(scratch, first, span[1], limit))
    return count


@stage
def _list_nearest(
    job: _Job, scratch: _Scratch, span: tuple[int, int], wanted: int, sight: int, out: Shorts
) -> int:
    """List the nearest segments of a span with a counting sort, which rounding cannot reorder."""
    limit = min(2 * _RANKS_IN_CELL, sight)
    total = 0
    found = scratch.found
    ranks = scratch.ranks
    while limit < sight and _count(scratch, span, limit) < wanted:
        limit = min(limit + limit // 2, sight)
    for first in range(span[0], span[1], simd.width()):
        total += simd.append_indices(found, total, first, _within(scratch, first, span[1], limit))
    for rank in range(limit + 1):
        ranks[rank] = 0
    for index in range(total):
        ranks[int(scratch.distances[found[index]]) + 1] += 1
    for rank in range(limit):
        ranks[rank + 1] += ranks[rank]
    for index in range(total):
        rank = int(scratch.distances[found[index]])
        if ranks[rank] < wanted:
            out[ranks[rank]] = job.members[found[index]]
        ranks[rank] += 1
    return min(total, wanted)
