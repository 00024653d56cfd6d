"""Spreads one touch over the patch where two shapes lie nearly flat on each other.

Which faces and edges count as flat, and which normal the patch takes, is as in MuJoCo.
"""

import math
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import HALF, ONE, TINY, ZERO, Vec3, dot, into, unit
from worldbatch.rigid.collision import outlines, touches
from worldbatch.rigid.collision.shapes import Shape, half_axis, radius_of, rim_direction, vertex_of
from worldbatch.rigid.records import BOX, CYLINDER, ELLIPSOID, SPHERE, Touch
from worldbatch.rigid.tables import Data, Model

_TILT = 0.0889  # radians
_COS_TILT = f32(math.cos(_TILT))
_SIN_TILT = f32(math.sin(_TILT))
_LEAST_SHARE = f32(1e-6)  # of an edge, for its two ends to be two touches
_NONE = -1


class Part(NamedTuple):
    """The corner, edge or face of a shape that touches, by three vertices that may repeat."""

    shape: Shape
    outward: Vec3  # toward the other shape
    vertices: tuple[int, int, int]  # the first two differ if any do
    distinct: int


@stage(inline=False)
def spread(
    model: Model, world: Data, first: Shape, second: Shape, touch: Touch, reach: tuple[Vec, Vec]
) -> None:
    """Add the patch around the touch that `convex.nearest` has just found, or else that touch.

    Args:
        reach: The margin, and the distance within which two touches are one.
    """
    if not (_is_curved(first) or _is_curved(second)):
        one = _part(world, first, touch.normal, 0)
        other = _part(world, second, -touch.normal, 1)
        face, other_face = _opposed_faces(model, one, other)
        if face != _NONE:
            if _add_overlap(model, world, first, face, second, other_face, reach):
                return
        else:
            if other.distinct < one.distinct:
                one, other = other, one
            for _ in range(2):
                face, start, end = _edge_on_face(model, one, other)
                if face != _NONE:
                    sign = ONE if dot(other.outward, touch.normal) > ZERO else -ONE
                    if _add_edge(model, world, other.shape, face, (start, end), sign, reach):
                        return
                    break
                one, other = other, one
    touches.add(world, touch, reach[1])


@stage
def _is_curved(shape: Shape) -> bool:
    return shape.kind == SPHERE or shape.kind == ELLIPSOID


@stage
def _part(world: Data, shape: Shape, outward: Vec3, side: int) -> Part:
    a = int(world.corner[0].vertices[side])
    b = int(world.corner[1].vertices[side])
    c = int(world.corner[2].vertices[side])
    return Part(shape, outward, (a, c if b == a else b, c), 1 + (b != a) + (c != a and c != b))


@stage
def _places_of_faces(model: Model, vertex: int) -> range:
    return range(model.hull_face_start[vertex], model.hull_face_start[vertex + 1])


@stage(inline=False)
def _holds(model: Model, face: int, vertices: tuple[int, int, int]) -> bool:
    found = 0
    for vertex in vertices:
        for at in _places_of_faces(model, vertex):
            found += model.hull_face[at] == face
    return found == len(vertices)


@stage
def _opposed_faces(model: Model, one: Part, other: Part) -> tuple[int, int]:
    """Return the face of each part that lies flattest on one of the other."""
    best = (_NONE, _NONE)
    most = _COS_TILT
    for at in _places_of_faces(model, one.vertices[0]):
        face = model.hull_face[at]
        normal = one.shape.axes @ model.face_normal[face]
        if dot(normal, one.outward) <= _SIN_TILT or not _holds(model, face, one.vertices):
            continue
        wanted = into(other.shape.axes, -normal)
        for other_at in _places_of_faces(model, other.vertices[0]):
            other_face = model.hull_face[other_at]
            alignment = dot(model.face_normal[other_face], wanted)
            if alignment > most and _holds(model, other_face, other.vertices):
                best = (face, other_face)
                most = alignment
    return best


@stage
def _edge_on_face(model: Model, edged: Part, flat: Part) -> tuple[int, Vec3, Vec3]:
    """Return the face of `flat` that an edge of `edged` lies on, and the ends of that edge."""
    best = (_NONE, flat.outward, flat.outward)
    most = _COS_TILT
    for at in _places_of_faces(model, flat.vertices[0]):
        face = model.hull_face[at]
        normal = flat.shape.axes @ model.face_normal[face]
        if dot(normal, flat.outward) > most and _holds(model, face, flat.vertices):
            is_level, start, end = _level_edge(model, edged, normal)
            if is_level:
                best = (face, start, end)
                most = dot(normal, flat.outward)
    return best


@stage
def _level_edge(model: Model, part: Part, up: Vec3) -> tuple[bool, Vec3, Vec3]:
    """Return whether a part has an edge across `up`, and that edge's ends."""
    shape = part.shape
    (vertex, other, _) = part.vertices
    if shape.kind < BOX:
        middle = shape.centre - up * radius_of(shape)
        if shape.kind == CYLINDER:
            middle += shape.axes @ rim_direction(into(shape.axes, -up)) * shape.size.x
        is_level = abs(dot(shape.axes.z, up)) < _SIN_TILT
        return is_level, middle - half_axis(shape), middle + half_axis(shape)
    start = vertex_of(model, shape, vertex)
    for at in _places_of_faces(model, vertex):
        if part.distinct == 1:
            other = _vertex_before(model, model.hull_face[at], vertex)
        end = vertex_of(model, shape, other)
        if part.distinct < 3 and other != vertex and abs(dot(unit(end - start), up)) < _SIN_TILT:
            return True, start, end
    return False, start, start


@stage
def _vertex_before(model: Model, face: int, vertex: int) -> int:
    first = model.face_start[face]
    end = model.face_start[face + 1]
    for at in range(first, end):
        if model.face_vertex[at] == vertex:
            return model.face_vertex[(at if at > first else end) - 1]
    return vertex


@stage
def _add_edge(
    model: Model,
    world: Data,
    flat: Shape,
    face: int,
    edge: tuple[Vec3, Vec3],
    sign: Vec,
    reach: tuple[Vec, Vec],
) -> bool:
    """Add the ends of what lies over a face of an edge. `sign` is 1 if the face is the first's."""
    (start, end) = edge
    (margin, spacing) = reach
    sides = outlines.trace(model, world, flat, face, 0)
    up = flat.axes @ model.face_normal[face]
    low = ZERO
    high = ONE
    is_added = False
    for side in range(sides):
        corner = world.outline[0, side]
        inward = outlines.inward_of(world, sides, side, up)
        before = dot(start - corner, inward)
        after = dot(end - corner, inward)
        if before < ZERO:
            low = max(low, before / min(before - after, -TINY))
        if after < ZERO:
            high = min(high, before / max(before - after, TINY))
    for index in range(int(high >= low) + int(high > low + _LEAST_SHARE)):
        point = start + (end - start) * (high if index else low)
        height = dot(point - world.outline[0, 0], up)
        if height < margin:
            touches.add(world, Touch(point - up * (height * HALF), up * sign, height), spacing)
            is_added = True
    return is_added


@stage
def _add_overlap(
    model: Model,
    world: Data,
    first: Shape,
    face: int,
    second: Shape,
    other_face: int,
    reach: tuple[Vec, Vec],
) -> bool:
    """Add up to four corners of what lies over the first's face of the second's."""
    up = first.axes @ model.face_normal[face]
    normal = -(second.axes @ model.face_normal[other_face])
    margin, spacing = reach
    near = outlines.overlap(model, world, first, second, (face, other_face), margin)
    base = world.outline[0, 0]
    corners = outlines.largest_quadrilateral(world, near, -normal, range(near))
    for index in range(min(near, 4)):
        point = world.outline[1, corners[index]]
        height = dot(point - base, up)
        distance = height * dot(up, normal)
        position = point - up * height + normal * (distance * HALF)
        touches.add(world, Touch(position, normal, distance), spacing)
    return near > 0
