"""A convex shape on a heightfield, which counts as one surface and not as many prisms.

The shape's low points collide with the triangles under them. The field's ridges and peaks collide
with the shape, but only along normals in which they stand out from their neighbours. So a flat seam
gives no ghost contact, and no contact pushes into the ground.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision import manifold
from worldbatch.rigid.collision.gjk import gjk_epa
from worldbatch.rigid.collision.manifold import Tolerances
from worldbatch.rigid.collision.primitives import find_low_points
from worldbatch.rigid.collision.shapes import (
    RIDGE,
    Shape,
    closest_on_segments,
    half_axis,
    is_rounded,
    radius_of,
    support,
    toward,
)
from worldbatch.rigid.math import (
    ALONG_Z,
    HALF,
    HUGE,
    ONE,
    TINY,
    ZERO,
    Mat3,
    Vec3,
    absolute,
    cross,
    dot,
    mul_transposed,
    norm,
    times,
    unit,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import ContactPoint, GeomType

# The six neighbours of a grid point, in order around it. Its own edges lead to the first three.
_NEXT_COLUMN = (1, 1, 0, -1, -1, 0)
_NEXT_ROW = (0, 1, 1, 0, -1, -1)
_SEAM = f32(1e-3)  # of a cell: how far a triangle reaches over its edges
_FOLD = f32(1e-4)  # of a cell: how far an edge must stand out to be a ridge
LEAN = f32(0.02)  # radians by which a ridge's normal may lean past its neighbours'
_SPACING = f32(0.05)  # of the shape's least size


class Heightfield(NamedTuple):
    """A heightfield, along its own axes and about some point."""

    first: int
    columns: int
    rows: int
    cell_x: Vec
    cell_y: Vec
    corner: Vec3  # the first grid point, at height zero


@stage
def field_about(model: Model, grid: int, centre: Vec3) -> Heightfield:
    half_x, half_y, cell_x, cell_y, _, _ = model.grid[grid]
    columns = model.grid_columns[grid]
    rows = model.grid_rows[grid]
    return Heightfield(
        model.grid_first[grid], columns, rows, cell_x, cell_y, centre - Vec3(half_x, half_y, ZERO)
    )


@stage
def grid_point(model: Model, field: Heightfield, column: int, row: int) -> Vec3:
    height = model.heights[field.first + row * field.columns + column]
    return field.corner + Vec3(f32(column) * field.cell_x, f32(row) * field.cell_y, height)


@stage
def cell_at(field: Heightfield, point: Vec3) -> tuple[int, int]:
    """Return the column and the row of the cell that is nearest to a point."""
    x, y, _ = point - field.corner
    column = simd.clip(x / field.cell_x, ZERO, f32(field.columns - 2))
    return int(column), int(simd.clip(y / field.cell_y, ZERO, f32(field.rows - 2)))


@stage
def height_at(model: Model, grid: int, x: Vec, y: Vec) -> Vec:
    """Return the height of the surface under each lane's point, or at the border nearest to it."""
    half_x, half_y, cell_x, cell_y, _, _ = model.grid[grid]
    columns = model.grid_columns[grid]
    x = simd.clip((x + half_x) / cell_x, ZERO, f32(columns - 1))
    y = simd.clip((y + half_y) / cell_y, ZERO, f32(model.grid_rows[grid] - 1))
    column = simd.minimum(simd.to_int(x), columns - 2)
    row = simd.minimum(simd.to_int(y), model.grid_rows[grid] - 2)
    x -= simd.to_float(column)
    y -= simd.to_float(row)
    at = row * columns + column + model.grid_first[grid]
    near = model.heights[at]
    side = model.heights[at + simd.select(x >= y, 1, columns)]
    far = model.heights[at + columns + 1]
    return near + (side - near) * simd.maximum(x, y) + (far - side) * simd.minimum(x, y)


@stage
def _exists(field: Heightfield, column: int, row: int) -> bool:
    return 0 <= column < field.columns and 0 <= row < field.rows


@stage
def collide_surface(
    model: Model, world: Data, field: Heightfield, shape: Shape, margin: Vec
) -> None:
    """Add a shape's contacts with the triangles and the ridges under its bounding box."""
    radius = radius_of(shape)
    reach = absolute(half_axis(shape)) + Vec3(radius + margin, radius + margin, radius + margin)
    lowest = half_axis(shape) * toward(ONE, -shape.axes.z.z)
    if not is_rounded(shape):
        reach += absolute(shape.axes.x) * shape.size.x + absolute(shape.axes.y) * shape.size.y
        lowest = support(model, shape, -ALONG_Z)[0]
    floor = lowest.z - radius - margin
    first_column, first_row = cell_at(field, -reach)
    last_column, last_row = cell_at(field, reach)
    highest = -HUGE
    for row in range(first_row, last_row + 2):
        for column in range(first_column, last_column + 2):
            highest = max(highest, grid_point(model, field, column, row).z)
    if highest <= floor:
        return
    for row in range(first_row, last_row + 1):
        for column in range(first_column, last_column + 1):
            near = grid_point(model, field, column, row)
            far = grid_point(model, field, column + 1, row + 1)
            for half in range(2):
                side = grid_point(model, field, column + 1 - half, row + half)
                if max(near.z, side.z, far.z) > floor:
                    _collide_triangle(model, world, field, shape, (near, side, far), half, margin)
    for row in range(first_row, last_row + 2):
        for column in range(first_column, last_column + 2):
            start = grid_point(model, field, column, row)
            for edge in range(3):
                end_column = column + _NEXT_COLUMN[edge]
                end_row = row + _NEXT_ROW[edge]
                if end_column > last_column + 1 or end_row > last_row + 1:
                    continue
                end = grid_point(model, field, end_column, end_row)
                if (
                    max(start.z, end.z) > floor
                    and max(start.x, -end.x) < reach.x
                    and max(start.y, -end.y) < reach.y
                ):
                    _collide_edge(
                        model, world, field, shape, (column, row, edge), start, end, margin
                    )
    if world.manifold_size[0] == 0:
        _lift_out(model, world, field, lowest - ALONG_Z * radius)


@stage
def spacing_of(shape: Shape) -> Vec:
    """Return the distance within which two of a shape's contacts are one."""
    return _SPACING * min(shape.size.x, shape.size.y, shape.size.z + radius_of(shape))


@stage
def _collide_triangle(
    model: Model,
    world: Data,
    field: Heightfield,
    shape: Shape,
    corners: tuple[Vec3, Vec3, Vec3],
    half: int,
    margin: Vec,
) -> None:
    """Take the half of a cell that is before its diagonal, or with `half` 1, beyond it."""
    near, side, far = corners
    if not is_rounded(shape) and _is_under_box(shape, corners, margin):
        return
    normal = unit(cross(side - near, far - near)) * (-ONE if half else ONE)
    radius = radius_of(shape)
    for index in range(find_low_points(model, world, shape, normal, dot(near, normal) + margin)):
        point = world.low_point[index]
        height = dot(point - near, normal)
        if height - radius < margin:
            # A sunken point belongs to the triangle straight above it, so that it has one.
            foot = point - near - normal * max(height, ZERO)
            x = foot.x / field.cell_x
            y = foot.y / field.cell_y
            if min(x, y, ONE - x, ONE - y, y - x if half else x - y) >= -_SEAM:
                contact = manifold.contact_below(point, radius, normal, height - radius)
                manifold.add(world, contact, spacing_of(shape))


@stage
def _collide_edge(
    model: Model,
    world: Data,
    field: Heightfield,
    shape: Shape,
    place: tuple[int, int, int],
    start: Vec3,
    end: Vec3,
    margin: Vec,
) -> None:
    middle = (start + end) * HALF
    half = (end - start) * HALF
    if not is_rounded(shape):
        if not _is_under_box(shape, (start, end), margin) and _is_ridge(model, field, place):
            _collide_ridge(model, world, field, shape, place, middle, half, margin)
        return
    along, across = closest_on_segments(-middle, half, half_axis(shape))
    point = half_axis(shape) * across
    radius = radius_of(shape)
    gap = point - middle - half * along
    has_sunk = (
        gap.z < ZERO and max(abs(along), abs(across)) < ONE and shape.kind == GeomType.CAPSULE
    )
    is_near = dot(gap, gap) < (radius + margin) * (radius + margin)
    if (is_near or has_sunk) and _is_ridge(model, field, place):
        normal = unit(gap)
        stands_out = _stands_out(model, field, place, along, normal)
        if has_sunk and not stands_out:
            normal = -normal
            stands_out = _stands_out(model, field, place, along, normal)
        if stands_out and dot(gap, normal) - radius < margin:
            contact = manifold.contact_below(point, radius, normal, dot(gap, normal) - radius)
            manifold.add(world, contact, spacing_of(shape))


@stage
def _is_under_box(shape: Shape, points: tuple[Vec3, ...], margin: Vec) -> bool:
    """Return whether points are all beyond one face, that looks down, of the box around a shape."""
    up = mul_transposed(shape.axes, ALONG_Z)
    down = Vec3(toward(-ONE, up.x), toward(-ONE, up.y), toward(-ONE, up.z))
    x = y = z = HUGE
    for point in points:
        beyond = times(mul_transposed(shape.axes, point), down) - shape.size
        x = min(x, beyond.x)
        y = min(y, beyond.y)
        z = min(z, beyond.z)
    return bool(max(x, y, z) > margin)


@stage(inline=False)
def _collide_ridge(
    model: Model,
    world: Data,
    field: Heightfield,
    shape: Shape,
    place: tuple[int, int, int],
    middle: Vec3,
    half: Vec3,
    margin: Vec,
) -> None:
    along = unit(half)
    across = unit(cross(ALONG_Z, along))
    size = Vec3(ZERO, max(middle.z, ZERO) + abs(half.z) + norm(shape.size), norm(half))
    ridge = Shape(RIDGE, 0, size, Mat3(across, cross(along, across), along), middle)
    contact = gjk_epa(model, world, ridge, shape, margin)
    if contact.distance < margin:
        on_ridge = contact.position - contact.normal * (contact.distance * HALF)
        if _stands_out(model, field, place, dot(on_ridge - middle, along) / size.z, contact.normal):
            manifold.expand(
                model, world, ridge, shape, contact, Tolerances(margin, spacing_of(shape))
            )


@stage(inline=False)
def _is_ridge(model: Model, field: Heightfield, place: tuple[int, int, int]) -> bool:
    """Return whether an edge is at the field's border, or higher than the points beside it."""
    column, row, edge = place
    fold = grid_point(model, field, column, row).z
    for turn in (-1, 0, 1):
        other = (column + _NEXT_COLUMN[(edge + turn) % 6], row + _NEXT_ROW[(edge + turn) % 6])
        if not _exists(field, *other):
            return True
        fold += grid_point(model, field, *other).z * (-ONE if turn else ONE)
    return bool(fold > _FOLD * min(field.cell_x, field.cell_y))


@stage(inline=False)
def _stands_out(
    model: Model, field: Heightfield, place: tuple[int, int, int], along: Vec, normal: Vec3
) -> bool:
    """Return whether no neighbour of a point on an edge lies further along a normal than it."""
    column, row, edge = place
    at_end = abs(along) > ONE - _SEAM
    if at_end and along > ZERO:
        column = column + _NEXT_COLUMN[edge]
        row = row + _NEXT_ROW[edge]
    start = grid_point(model, field, column, row)
    least_rise = TINY
    for turn in range(0, 6, 1) if at_end else range(edge + 5, edge + 8, 2):
        other = (column + _NEXT_COLUMN[turn % 6], row + _NEXT_ROW[turn % 6])
        if _exists(field, *other):
            offset = grid_point(model, field, *other) - start
            if dot(offset, normal) > LEAN * norm(offset):
                return False
        else:
            least_rise = -LEAN  # the field's side is below
    return bool(normal.z > least_rise)


@stage(inline=False)
def surface_under(model: Model, field: Heightfield, point: Vec3) -> tuple[Vec3, Vec3, bool]:
    """Return a point and the normal of the triangle nearest below, and if it is straight below."""
    column, row = cell_at(field, point)
    near = grid_point(model, field, column, row)
    far = grid_point(model, field, column + 1, row + 1)
    x = (point.x - near.x) / field.cell_x
    y = (point.y - near.y) / field.cell_y
    side = grid_point(model, field, column + (x >= y), row + (x < y))
    normal = unit(cross(side - near, far - near)) * (ONE if x >= y else -ONE)
    return near, normal, min(x, y, ONE - x, ONE - y) >= -_SEAM


@stage
def _lift_out(model: Model, world: Data, field: Heightfield, lowest: Vec3) -> None:
    """Catch a shape that is in the ground although no triangle and no ridge has claimed it."""
    on_surface, normal, is_inside = surface_under(model, field, lowest)
    distance = dot(lowest - on_surface, normal)
    if is_inside and distance < ZERO:
        manifold.add(
            world, ContactPoint(lowest - normal * (distance * HALF), normal, distance), ZERO
        )
