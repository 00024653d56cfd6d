"""Rays against a heightfield, by grid traversal (DDA; Amanatides and Woo, 1987).

Each lane walks its own cells, and strides over a patch of them if it stays above their highest
point. It meets the surface where its clearance changes sign, so no ray slips through a seam.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import gather_pairs
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.math import ALONG_Z, HALF, HUGE, ONE, TINY, ZERO, Vec3, choose, times
from worldbatch.rigid.rendering.shapes import (
    LEVEL,
    SEAM,
    Crossing,
    face_normal,
    no_crossing,
    within_box,
)
from worldbatch.rigid.tables import PATCH_CELLS, Model
from worldbatch.rigid.types import Ray

_PATCH = f32(PATCH_CELLS)
_CELLS_BETWEEN_STRIDES = 4  # that a packet walks, once none of its rays clears its patch


class _Cell(NamedTuple):
    """The heights of a cell's corners. Its two triangles share the edge from `near` to `far`."""

    near: Vec
    along_x: Vec
    along_y: Vec
    far: Vec


class _Step(NamedTuple):
    """Where a ray leaves some cells, and the cell that it enters there."""

    end: Vec
    column: Vec
    row: Vec


@stage
def cross_heightfield(model: Model, grid: int, ray: Ray, limit: Vec) -> Crossing:
    """Meet the surface, the sides or the underside. What lies beyond `limit` may be missed."""
    half_x, half_y, cell_x, cell_y, bottom, top = model.grid[grid]
    middle = ALONG_Z * ((top + SEAM + bottom) * HALF)
    half = Vec3(half_x, half_y, top + SEAM - middle.z)
    low, high = within_box(half, Ray(ray.origin - middle, ray.direction))
    start = simd.maximum(low, ZERO)
    per_metre = Vec3(ONE / cell_x, ONE / cell_y, ONE)
    entry = times(ray.origin + ray.direction * start + times(half, LEVEL), per_metre)
    clearance = entry.z - top
    if simd.bits((clearance < ZERO) & (start <= high)):
        column, row = _cell_under(model, grid, entry)
        clearance = _clearance(_cell_at(model, grid, column, row), _from_cell(entry, column, row))

    # A ray that enters below the surface has met a side or the underside. For one that starts
    # there, as in MuJoCo, the top of the base is a surface too.
    to_base = -ray.origin.z / ray.direction.z
    way_out = simd.select((to_base >= ZERO) & (to_base < high), to_base, high)
    on_wall = simd.select(low >= ZERO, low, way_out)
    on_wall = simd.select((clearance < ZERO) & (start <= high), on_wall, HUGE)
    length = simd.minimum(simd.minimum(high, limit), on_wall) - start
    length = simd.select((clearance < ZERO) & (low >= ZERO), -ONE, length)
    side = simd.select(clearance < ZERO, -ONE, ONE)

    walked, normal = _walk(model, grid, Ray(entry, times(ray.direction, per_metre)), length, side)
    wall = face_normal(ray.origin + ray.direction * on_wall - middle, half)
    is_met = walked < HUGE
    return Crossing(
        simd.select(is_met, start + walked, on_wall), choose(is_met, times(normal, per_metre), wall)
    )


@stage
def _walk(model: Model, grid: int, ray: Ray, length: Vec, side: Vec) -> Crossing:
    """Follow rays whose x and y are in cells. `side` is 1 above the surface, and -1 below."""
    distance, normal = no_crossing(ray)
    last_column = f32(model.grid_columns[grid] - 2)
    last_row = f32(model.grid_rows[grid] - 2)
    column, row = _cell_under(model, grid, ray.origin)
    start = simd.minimum(abs(length), ZERO)
    is_walking = length >= ZERO
    is_long = (abs(ray.direction.x) + abs(ray.direction.y)) * length > _PATCH
    wait = 0 if simd.bits(is_long) else _CELLS_BETWEEN_STRIDES
    while simd.bits(is_walking):
        if not wait:
            step, moves = _stride(model, grid, ray, column, row, start, length)
            moves &= is_walking
            wait = 0 if simd.bits(moves) else _CELLS_BETWEEN_STRIDES
        if wait:
            wait -= 1
            moves = is_walking
            step = _step(ray, column, row, ONE, start, length)
            local = Ray(_from_cell(ray.origin, column, row), ray.direction)
            met = _cross_cell(_cell_at(model, grid, column, row), local, start, step.end, side)
            distance = simd.select(is_walking, met.distance, distance)
            normal = choose(is_walking, met.normal, normal)
        column = simd.select(moves, step.column, column)
        row = simd.select(moves, step.row, row)
        start = simd.select(moves, step.end, start)
        is_walking &= (distance >= HUGE) & (start < length)
        is_walking &= (column >= ZERO) & (row >= ZERO) & (column <= last_column) & (row <= last_row)
        column = simd.clip(column, ZERO, last_column)
        row = simd.clip(row, ZERO, last_row)
    return Crossing(distance, normal)


@stage
def _stride(
    model: Model, grid: int, ray: Ray, column: Vec, row: Vec, start: Vec, length: Vec
) -> tuple[_Step, Vec]:
    """Cross the patch that a cell is in, and tell whether the ray clears it."""
    column = simd.floor(column * (ONE / _PATCH))
    row = simd.floor(row * (ONE / _PATCH))
    step = _step(ray, column * _PATCH, row * _PATCH, _PATCH, start, length)
    lowest = ray.origin.z + simd.minimum(ray.direction.z * start, ray.direction.z * step.end)
    return step, lowest > model.heights[_index(model, model.hfield_patches[grid], column, row)]


@stage
def _step(ray: Ray, column: Vec, row: Vec, span: Vec, start: Vec, length: Vec) -> _Step:
    """Cross the square of `span` cells a side that begins at a cell."""
    origin, direction = ray
    leave_x = _leave(column, span, origin.x, direction.x)
    leave_y = _leave(row, span, origin.y, direction.y)
    end = simd.clip(simd.minimum(leave_x, leave_y), start, length)
    x, y, _ = origin + direction * end
    column = _next(column, span, x, direction.x, leave_x < leave_y)
    return _Step(end, column, _next(row, span, y, direction.y, leave_x >= leave_y))


@stage
def _leave(first: Vec, span: Vec, start: Vec, rate: Vec) -> Vec:
    """Return where a ray leaves a span of cells along one axis."""
    border = simd.select(rate > ZERO, first + span, first)
    return simd.select(abs(rate) < TINY, HUGE, (border - start) * (ONE / rate))


@stage
def _next(first: Vec, span: Vec, place: Vec, rate: Vec, leaves: Vec) -> Vec:
    """Return the next cell along one axis: beyond the span if the ray leaves it, or else in it."""
    beyond = simd.select(rate > ZERO, first + span, first - ONE)
    return simd.select(leaves, beyond, simd.clip(simd.floor(place), first, first + span - ONE))


@stage
def _cross_cell(cell: _Cell, ray: Ray, start: Vec, end: Vec, side: Vec) -> Crossing:
    origin, direction = ray
    fold = simd.clip((origin.y - origin.x) / (direction.x - direction.y), start, end)
    at_fold = side * _clearance(cell, origin + direction * fold)
    at_start = side * _clearance(cell, origin + direction * start)
    at_end = side * _clearance(cell, origin + direction * end)
    is_early = at_fold <= ZERO
    other = simd.select(is_early, start, end)
    at_other = simd.select(is_early, at_start, at_end)
    distance = fold + (other - fold) * simd.clip(at_fold / (at_fold - at_other), ZERO, ONE)
    slope_x, slope_y = _slopes(cell, origin + direction * ((fold + other) * HALF))
    distance = simd.select(is_early | (at_end <= ZERO), distance, HUGE)
    return Crossing(distance, ALONG_Z - Vec3(slope_x, slope_y, ZERO))


@stage
def _slopes(cell: _Cell, point: Vec3) -> tuple[Vec, Vec]:
    is_first = point.x >= point.y
    slope_x = simd.select(is_first, cell.along_x - cell.near, cell.far - cell.along_y)
    return slope_x, simd.select(is_first, cell.far - cell.along_x, cell.along_y - cell.near)


@stage
def _clearance(cell: _Cell, point: Vec3) -> Vec:
    slope_x, slope_y = _slopes(cell, point)
    return point.z - cell.near - slope_x * point.x - slope_y * point.y


@stage
def _from_cell(point: Vec3, column: Vec, row: Vec) -> Vec3:
    return point - Vec3(column, row, ZERO)


@stage
def _cell_under(model: Model, grid: int, point: Vec3) -> tuple[Vec, Vec]:
    column = simd.clip(point.x, ZERO, f32(model.grid_columns[grid] - 2))
    row = simd.clip(point.y, ZERO, f32(model.grid_rows[grid] - 2))
    return simd.floor(column), simd.floor(row)


@stage
def _index(model: Model, grid: int, column: Vec, row: Vec) -> Vec:
    first = model.grid_first[grid]
    return first + simd.to_int(row) * model.grid_columns[grid] + simd.to_int(column)


@stage
def _cell_at(model: Model, grid: int, column: Vec, row: Vec) -> _Cell:
    first = _index(model, grid, column, row)
    near, along_x = gather_pairs(model.heights, first, 0)
    along_y, far = gather_pairs(model.heights, first, model.grid_columns[grid])
    return _Cell(near, along_x, along_y, far)
