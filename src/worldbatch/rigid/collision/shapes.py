"""Convex shapes, and their support functions.

A shape is a core, grown by a radius. The core of a capsule is a segment, and that of a sphere a
segment of no length. The other shapes are all core.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.math import (
    ALONG_X,
    HALF,
    HUGE,
    ONE,
    TINY,
    ZERO,
    Mat3,
    Vec3,
    cross,
    dot,
    mul_transposed,
    times,
    unit,
)
from worldbatch.rigid.tables import CAP_VERTICES, CUBE_MAP_SIDE, CUBE_VERTICES, Model
from worldbatch.rigid.types import GeomType

# An edge of a heightfield, with a curtain `size.y` deep below it, so that nothing slips under it.
RIDGE = GeomType.HFIELD.value

_UPRIGHT = f32(1e-12)  # the squared tilt below which a cylinder's rim has no lowest point


class Shape(NamedTuple):
    kind: int  # a `GeomType`, or `RIDGE`
    asset: int  # its mesh or its heightfield
    size: Vec3
    axes: Mat3
    centre: Vec3


@stage
def is_rounded(shape: Shape) -> bool:
    return shape.kind == GeomType.SPHERE or shape.kind == GeomType.CAPSULE


@stage
def radius_of(shape: Shape) -> Vec:
    return shape.size.x if shape.kind == GeomType.SPHERE or shape.kind == GeomType.CAPSULE else ZERO


@stage
def half_axis(shape: Shape) -> Vec3:
    return shape.axes.z * shape.size.z


@stage
def toward(length: Vec, sign: Vec) -> Vec:
    """Return `length` with the sign of `sign`. Zero counts as positive."""
    return -length if sign < ZERO else length


@stage
def closest_on_segments(offset: Vec3, first: Vec3, second: Vec3) -> tuple[Vec, Vec]:
    """Return where two segments are closest, each from -1 to 1.

    Args:
        offset: From the first one's centre to the second one's.
        first: From its centre to its end.
    """
    own = dot(first, first) + TINY
    shared = dot(first, second)
    other = dot(second, second) + TINY
    ahead = dot(first, offset)
    behind = dot(second, offset)
    normal = cross(first, second)
    along = dot(cross(offset, second), normal) / (dot(normal, normal) + TINY)
    across = simd.clip((shared * simd.clip(along, -ONE, ONE) - behind) / other, -ONE, ONE)
    return simd.clip((ahead + shared * across) / own, -ONE, ONE), across


@stage(inline=False)
def support_vertex(model: Model, mesh: int, direction: Vec3) -> int:
    """Return a convex hull's support vertex, by hill climbing from a cube map's guess."""
    x, y, z = direction
    if abs(x) >= max(abs(y), abs(z)):
        face = 0
        ahead = x
        across = y
        up = z
    elif abs(y) >= abs(z):
        face = 2
        ahead = y
        across = z
        up = x
    else:
        face = 4
        ahead = z
        across = x
        up = y
    cell = (face + (ahead < ZERO)) * CUBE_MAP_SIDE + _cube_map_cell(across / abs(ahead))
    best = model.hull_first_guess[mesh, cell * CUBE_MAP_SIDE + _cube_map_cell(up / abs(ahead))]
    vertex = -1
    height = dot(model.mesh_vert[best], direction)
    while best != vertex:
        vertex = best
        for at in range(model.hull_neighbour_start[vertex], model.hull_neighbour_start[vertex + 1]):
            other = dot(model.mesh_vert[model.hull_neighbour[at]], direction)
            if other > height:
                best = model.hull_neighbour[at]
                height = other
    if model.hull_face_start[vertex + 1] - model.hull_face_start[vertex] != 1:
        return vertex
    # It lies inside a face that MuJoCo has merged from nearly flat ones, whose polygon counts.
    face = model.hull_face[model.hull_face_start[vertex]]
    height = -HUGE
    for at in range(model.face_start[face], model.face_start[face + 1]):
        other = dot(model.mesh_vert[model.face_vertex[at]], direction)
        if other > height:
            best = model.face_vertex[at]
            height = other
    return best


@stage
def _cube_map_cell(slope: Vec) -> int:
    return int(simd.clip((slope + ONE) * HALF * f32(CUBE_MAP_SIDE), ZERO, f32(CUBE_MAP_SIDE - 1)))


@stage(inline=False)
def support(model: Model, shape: Shape, direction: Vec3) -> tuple[Vec3, int]:
    """Return the point of a shape's core that lies furthest in a direction, and its vertex."""
    local = mul_transposed(shape.axes, direction)
    size = shape.size
    point = Vec3(ZERO, ZERO, toward(size.z, local.z))
    vertex = int(local.z < ZERO)
    if shape.kind == GeomType.MESH:
        vertex = support_vertex(model, shape.asset, local)
        point = model.mesh_vert[vertex]
    elif shape.kind == GeomType.BOX:
        point = Vec3(toward(size.x, local.x), toward(size.y, local.y), point.z)
        vertex += CUBE_VERTICES + 2 * (local.y < ZERO) + 4 * (local.x < ZERO)
    elif shape.kind == GeomType.CYLINDER:
        point += unit(Vec3(local.x, local.y, ZERO)) * size.x
        vertex += CAP_VERTICES
    elif shape.kind == GeomType.ELLIPSOID:
        point = times(size, unit(times(size, local)))
    hangs = shape.kind == RIDGE and direction.z < ZERO
    return shape.centre + shape.axes @ point - Vec3(ZERO, ZERO, size.y if hangs else ZERO), vertex


@stage
def vertex_of(model: Model, shape: Shape, vertex: int) -> Vec3:
    point = model.mesh_vert[vertex]
    return shape.centre + shape.axes @ (
        point if shape.kind == GeomType.MESH else times(point, shape.size)
    )


@stage
def rim_direction(local: Vec3) -> Vec3:
    """Return the spoke of a cylinder that leans furthest in a direction, in its own frame."""
    spoke = Vec3(local.x, local.y, ZERO)
    return unit(spoke) if dot(spoke, spoke) > _UPRIGHT else ALONG_X
