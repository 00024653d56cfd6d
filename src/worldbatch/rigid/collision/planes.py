"""A convex shape on a plane. It stands on the same points as in MuJoCo."""

import math

from numpy import float32 as f32

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import ALONG_Z, HALF, ONE, ZERO, Vec3, cross, dot, into, times, unit
from worldbatch.rigid.collision import touches
from worldbatch.rigid.collision.outlines import largest_quadrilateral
from worldbatch.rigid.collision.shapes import (
    Shape,
    furthest_vertex,
    radius_of,
    rim_direction,
    toward,
)
from worldbatch.rigid.records import BOX, CAPSULE, CYLINDER, ELLIPSOID, SPHERE
from worldbatch.rigid.tables import Data, Model

_SIN_60 = f32(math.sqrt(3) / 2)


@stage
def touch_plane(model: Model, world: Data, plane: Shape, shape: Shape, margin: Vec) -> None:
    radius = radius_of(shape)
    for index in range(find_low_points(model, world, shape, ALONG_Z)):
        point = world.low_point[index]
        distance = point.z - plane.centre.z - radius
        if distance < margin:
            touches.add(world, touches.touch_below(point, radius, ALONG_Z, distance), ZERO)


@stage
def find_low_points(model: Model, world: Data, shape: Shape, up: Vec3) -> int:
    """List the points of a core, from its centre, that could stand on a plane. Count them."""
    if shape.kind <= CAPSULE:
        world.low_point[0] = shape.axes.z * shape.size.z
        world.low_point[1] = -world.low_point[0]
        return 1 if shape.kind == SPHERE else 2
    return _low_points_of_solid(model, world, shape, into(shape.axes, -up))


@stage(inline=False)
def _low_points_of_solid(model: Model, world: Data, shape: Shape, down: Vec3) -> int:
    size = shape.size
    points = world.low_point
    count = 0
    if shape.kind == ELLIPSOID:
        points[0] = times(size, unit(times(size, down)))
        count = 1
    elif shape.kind == CYLINDER:
        cap = Vec3(ZERO, ZERO, toward(size.z, down.z))
        spoke = rim_direction(down) * size.x
        aside = cross(ALONG_Z, spoke) * _SIN_60
        points[0] = spoke + cap
        points[1] = spoke - cap
        count = 4
        points[2] = cap - spoke * HALF + aside
        points[3] = cap - spoke * HALF - aside
    elif shape.kind == BOX:
        count = 4
        for index in range(count):  # the lower corner of each diagonal
            corner = times(size, Vec3(ONE if index & 1 else -ONE, ONE if index & 2 else -ONE, -ONE))
            points[index] = corner * toward(ONE, dot(corner, down))
    else:
        count = _low_points_of_hull(model, world, shape.asset, down)
    for index in range(count):
        points[index] = shape.axes @ points[index]
    return count


@stage
def _low_points_of_hull(model: Model, world: Data, mesh: int, down: Vec3) -> int:
    """Take the lowest vertex, and the others of the largest quadrilateral in its lowest face."""
    lowest = furthest_vertex(model, mesh, down)
    world.low_point[0] = model.mesh_vert[lowest]
    face = _facing(model, lowest, down)
    if face < 0:
        return 1
    first = model.face_start[face]
    anchor = 0
    count = 1
    sides = model.face_start[face + 1] - first
    for index in range(sides):
        world.outline[1, index] = model.mesh_vert[model.face_vertex[first + index]]
        anchor = index if model.face_vertex[first + index] == lowest else anchor
    corners = largest_quadrilateral(
        world, sides, model.face_normal[face], range(anchor, anchor + 1)
    )
    for index in range(min(sides, 4)):
        point = world.outline[1, corners[index]]
        if corners[index] != anchor and count < 4 and dot(point, down) >= ZERO:
            world.low_point[count] = point
            count = count + 1
    return count


@stage
def _facing(model: Model, vertex: int, direction: Vec3) -> int:
    """Return the face at a vertex of a hull that looks most in a direction, or -1."""
    best = -1
    most = -ONE
    for at in range(model.hull_face_start[vertex], model.hull_face_start[vertex + 1]):
        alignment = dot(model.face_normal[model.hull_face[at]], direction)
        if alignment > most:
            best = model.hull_face[at]
            most = alignment
    return best
