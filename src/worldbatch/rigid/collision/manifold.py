"""The contact manifold: the contact points of one pair of geoms.

Where two shapes lie nearly flat on each other, polygon clipping expands one contact into several.
Too many are reduced to a few that are far apart.
"""

from typing import NamedTuple

from numpy import float32 as f32
from numpy import int64, uint32

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision.shapes import (
    RIDGE,
    Shape,
    half_axis,
    radius_of,
    rim_direction,
    vertex_of,
)
from worldbatch.rigid.math import (
    HALF,
    HUGE,
    ONE,
    TINY,
    ZERO,
    Vec3,
    cross,
    dot,
    mul_transposed,
    unit,
)
from worldbatch.rigid.tables import MAX_MANIFOLD_POINTS, Data, Model
from worldbatch.rigid.types import ContactPoint, GeomType

# Of the tilt within which a face, or an edge, lies flat. They are MuJoCo's, and about 5 degrees.
_COS_TILT = f32(0.996)
_SIN_TILT = f32(0.0888)
_MIN_SHARE = f32(1e-6)  # of an edge, for its two ends to be two contacts
_NONE = -1


# The polygons of `world.polygon`, each anticlockwise about its normal.
REFERENCE = 0  # the face that is clipped against
INCIDENT = 1  # the face that is clipped, and then what is left of it
_SPARE = 2


@stage
def contact_below(point: Vec3, radius: Vec, normal: Vec3, distance: Vec) -> ContactPoint:
    """Return the contact at a point of the second shape's core."""
    return ContactPoint(point - normal * (radius + distance * HALF), normal, distance)


@stage(inline=False)
def add(world: Data, contact: ContactPoint, spacing: Vec) -> None:
    """Add a contact to the manifold. Of two within `spacing` of each other, the deeper stays."""
    for index in range(world.manifold_size[0]):
        apart = world.manifold[index].position - contact.position
        if dot(apart, apart) < spacing * spacing:
            if contact.distance < world.manifold[index].distance:
                world.manifold[index] = contact
            return
    if world.manifold_size[0] == MAX_MANIFOLD_POINTS:
        reduce(world, MAX_MANIFOLD_POINTS // 2)
    world.manifold[world.manifold_size[0]] = contact
    world.manifold_size[0] += 1


@stage(inline=False)
def reduce(world: Data, most: int) -> None:
    """Reduce the manifold by farthest point sampling, starting from the deepest contact."""
    count = world.manifold_size[0]
    for kept in range(min(most, count - 1)):
        best = kept
        greatest = -HUGE
        for index in range(kept, count):
            worth = HUGE if kept else -world.manifold[index].distance
            for other in range(kept):
                apart = world.manifold[index].position - world.manifold[other].position
                worth = min(worth, dot(apart, apart))
            if worth > greatest:
                best = index
                greatest = worth
        world.manifold[kept], world.manifold[best] = world.manifold[best], world.manifold[kept]
    world.manifold_size[0] = min(count, most)


class Tolerances(NamedTuple):
    margin: Vec  # the distance below which a point is a contact
    spacing: Vec  # the distance within which two contacts are one


class ContactFeature(NamedTuple):
    """The vertex, edge or face of a shape that is in contact, by three vertices that may repeat."""

    shape: Shape
    outward: Vec3  # toward the other shape
    vertices: tuple[int, int, int]  # the first two differ if any do
    distinct: int


@stage(inline=False)
def expand(
    model: Model,
    world: Data,
    first: Shape,
    second: Shape,
    contact: ContactPoint,
    tolerances: Tolerances,
) -> None:
    """Add the manifold around the contact that `gjk_epa` has just found, or else that contact.

    This is MuJoCo's `multiccd`. Which faces and edges count as flat on each other, and which normal
    the manifold takes, is as there.
    """
    if not (_is_curved(first) or _is_curved(second)):
        one = _feature(world, first, contact.normal, 0)
        other = _feature(world, second, -contact.normal, 1)
        face, other_face = _opposed_faces(model, one, other)
        if face != _NONE:
            if _add_overlap(model, world, first, face, second, other_face, tolerances):
                return
        else:
            if other.distinct < one.distinct:
                one, other = other, one
            for _ in range(2):
                face, start, end = _edge_on_face(model, one, other)
                if face != _NONE:
                    sign = ONE if dot(other.outward, contact.normal) > ZERO else -ONE
                    if _add_edge(model, world, other.shape, face, (start, end), sign, tolerances):
                        return
                    break
                one, other = other, one
    add(world, contact, tolerances.spacing)


@stage
def _is_curved(shape: Shape) -> bool:
    return shape.kind == GeomType.SPHERE or shape.kind == GeomType.ELLIPSOID


@stage
def _feature(world: Data, shape: Shape, outward: Vec3, side: int) -> ContactFeature:
    a = int(world.polytope[0].vertices[side])
    b = int(world.polytope[1].vertices[side])
    c = int(world.polytope[2].vertices[side])
    return ContactFeature(
        shape, outward, (a, c if b == a else b, c), 1 + (b != a) + (c != a and c != b)
    )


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
def _opposed_faces(model: Model, one: ContactFeature, other: ContactFeature) -> tuple[int, int]:
    """Return the face of each feature that lies flattest on one of the other."""
    best = (_NONE, _NONE)
    most = _COS_TILT
    for at in _places_of_faces(model, one.vertices[0]):
        face = model.hull_face[at]
        normal = one.shape.axes @ model.face_normal[face]
        if dot(normal, one.outward) <= _SIN_TILT or not _holds(model, face, one.vertices):
            continue
        wanted = mul_transposed(other.shape.axes, -normal)
        for other_at in _places_of_faces(model, other.vertices[0]):
            other_face = model.hull_face[other_at]
            alignment = dot(model.face_normal[other_face], wanted)
            if alignment > most and _holds(model, other_face, other.vertices):
                best = (face, other_face)
                most = alignment
    return best


@stage
def _edge_on_face(
    model: Model, edged: ContactFeature, flat: ContactFeature
) -> tuple[int, Vec3, Vec3]:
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
def _level_edge(model: Model, feature: ContactFeature, up: Vec3) -> tuple[bool, Vec3, Vec3]:
    """Return whether a feature has an edge across `up`, and that edge's ends."""
    shape = feature.shape
    vertex, other, _ = feature.vertices
    if shape.kind == GeomType.CAPSULE or shape.kind == GeomType.CYLINDER or shape.kind == RIDGE:
        middle = shape.centre - up * radius_of(shape)
        if shape.kind == GeomType.CYLINDER:
            middle += shape.axes @ rim_direction(mul_transposed(shape.axes, -up)) * shape.size.x
        is_level = abs(dot(shape.axes.z, up)) < _SIN_TILT
        return is_level, middle - half_axis(shape), middle + half_axis(shape)
    start = vertex_of(model, shape, vertex)
    for at in _places_of_faces(model, vertex):
        if feature.distinct == 1:
            other = _vertex_before(model, model.hull_face[at], vertex)
        end = vertex_of(model, shape, other)
        if feature.distinct < 3 and other != vertex and abs(dot(unit(end - start), up)) < _SIN_TILT:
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
    tolerances: Tolerances,
) -> bool:
    """Add the ends of what lies over a face of an edge. `sign` is 1 if the face is the first's."""
    start, end = edge
    margin, spacing = tolerances
    sides = load_face(model, world, flat, face, REFERENCE)
    up = flat.axes @ model.face_normal[face]
    low = ZERO
    high = ONE
    is_added = False
    for side in range(sides):
        corner = world.polygon[REFERENCE, side]
        inward = inward_of(world, sides, side, up)
        before = dot(start - corner, inward)
        after = dot(end - corner, inward)
        if before < ZERO:
            low = max(low, before / min(before - after, -TINY))
        if after < ZERO:
            high = min(high, before / max(before - after, TINY))
    for index in range(int(high >= low) + int(high > low + _MIN_SHARE)):
        point = start + (end - start) * (high if index else low)
        height = dot(point - reference_point(model, world, face), up)
        if height < margin:
            add(world, ContactPoint(point - up * (height * HALF), up * sign, height), spacing)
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
    tolerances: Tolerances,
) -> bool:
    """Add up to four corners of what lies over the first's face of the second's."""
    up = first.axes @ model.face_normal[face]
    normal = -(second.axes @ model.face_normal[other_face])
    margin, spacing = tolerances
    near = clip_faces(model, world, first, second, (face, other_face), margin)
    base = reference_point(model, world, face)
    corners = wide_quadrilateral(world, near, near - 1, -1, near)
    for index in range(min(near, 4)):
        point = world.polygon[INCIDENT, corners[index]]
        height = dot(point - base, up)
        distance = height * dot(up, normal)
        position = point - up * height + normal * (distance * HALF)
        add(world, ContactPoint(position, normal, distance), spacing)
    return near > 0


@stage(inline=False)
def load_face(model: Model, world: Data, shape: Shape, face: int, slot: int) -> int:
    """Write a face of a shape into one of `world.polygon`, and count its points."""
    first = model.face_start[face]
    end = model.face_start[face + 1]
    for at in range(first, end):
        world.polygon[slot, at - first] = vertex_of(model, shape, model.face_vertex[at])
    return end - first


@stage
def inward_of(world: Data, sides: int, side: int, up: Vec3) -> Vec3:
    """Return the direction from a side of the reference polygon into it."""
    return cross(up, _point(world, REFERENCE, sides, side + 1) - world.polygon[REFERENCE, side])


@stage(inline=False)
def clip_faces(
    model: Model, world: Data, base: Shape, other: Shape, faces: tuple[int, int], margin: Vec
) -> int:
    """Clip a face of `other` to one of `base` (Sutherland and Hodgman, 1974).

    The base's face becomes the reference polygon, and the points within the margin the incident
    one. It returns how many those are.
    """
    up = base.axes @ model.face_normal[faces[0]]
    source = INCIDENT
    target = _SPARE
    sides = load_face(model, world, base, faces[0], REFERENCE)
    count = load_face(model, world, other, faces[1], INCIDENT)
    for turn in range(sides):  # in MuJoCo's order, on which `wide_quadrilateral` depends
        side = sides - 2 - turn if turn < sides - 1 else turn
        inward = inward_of(world, sides, side, up)
        count = _clip(world, source, target, count, world.polygon[REFERENCE, side], inward)
        source, target = target, source
    near = 0
    for index in range(count):
        point = world.polygon[INCIDENT, near] = world.polygon[source, index]
        near += dot(point - reference_point(model, world, faces[0]), up) < margin
    return near


@stage
def _clip(world: Data, source: int, target: int, count: int, start: Vec3, inward: Vec3) -> int:
    """Copy the part of a polygon that is on the inner side of a plane, and count its points."""
    kept = 0
    for index in range(count):
        if kept + 2 > world.polygon_points:
            break
        last = world.polygon[source, (index or count) - 1]
        point = world.polygon[source, index]
        before = dot(last - start, inward)
        after = dot(point - start, inward)
        if before >= ZERO:
            world.polygon[target, kept] = last
            kept += 1
        if min(before, after) < ZERO < max(before, after):
            world.polygon[target, kept] = last + (point - last) * (before / (before - after))
            kept += 1
    return kept


@stage(inline=False)
def wide_quadrilateral(
    world: Data, sides: int, start: int, step: int, anchors: int
) -> tuple[int, int, int, int]:
    """Return four corners of the incident polygon that span much of it, or first all of fewer.

    It is MuJoCo's greedy search, so that both choose alike. Four neighbours from `start` on, in the
    direction `step`, move ahead one by one while the area grows. The first takes `anchors` places.
    """
    b = 1
    c = 2
    d = 3
    best = (0, b, c, d)
    walk = (sides, start, step)
    largest = _area(world, walk, best)
    for a in range(anchors if sides > 4 else 0):
        b = max(b, a + 1)
        c = max(c, b + 1)
        d = max(d, c + 1)
        moving = 3  # the last corner; after each of its moves, the third and then the second
        while True:
            trial = (a, b + (moving == 1), c + (moving == 2), d + (moving == 3))
            is_ordered = trial[1] < trial[2] < trial[3] < a + sides
            area = _area(world, walk, trial) if is_ordered else ZERO
            if area > largest:
                largest = area
                _, b, c, d = best = trial
                moving = min(moving, 2)
            elif moving == 3:
                break
            else:
                moving = 1 if moving == 2 else 3
    a, b, c, d = best
    return _corner(walk, a), _corner(walk, b), _corner(walk, c), _corner(walk, d)


@stage
def _corner(walk: tuple[int, int, int], steps: int) -> int:
    sides, start, step = walk
    return int(int64(uint32(start + step * steps + 4 * sides) % uint32(max(sides, 1))))


@stage
def _area(world: Data, walk: tuple[int, int, int], corners: tuple[int, int, int, int]) -> Vec:
    """Return four times the squared area of a quadrilateral, by its diagonals."""
    a, b, c, d = corners
    points = world.polygon
    one = points[INCIDENT, _corner(walk, c)] - points[INCIDENT, _corner(walk, a)]
    normal = cross(one, points[INCIDENT, _corner(walk, d)] - points[INCIDENT, _corner(walk, b)])
    return dot(normal, normal)


@stage
def reference_point(model: Model, world: Data, face: int) -> Vec3:
    """Return the last corner of the reference polygon, which is this face.

    MuJoCo merges nearly flat triangles into one face, and puts its plane through that corner.
    """
    return world.polygon[REFERENCE, model.face_start[face + 1] - model.face_start[face] - 1]


@stage
def _point(world: Data, slot: int, sides: int, index: int) -> Vec3:
    """Count on into a second lap."""
    return world.polygon[slot, index if index < sides else index - sides]
