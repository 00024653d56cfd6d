"""Closed-form contacts, at the same points as in MuJoCo.

They cover any convex shape on a plane, spheres and capsules against each other and against a box, a
sphere against a cylinder, and two boxes.
"""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision import manifold
from worldbatch.rigid.collision.manifold import (
    INCIDENT,
    REFERENCE,
    clip_faces,
    contact_below,
    wide_quadrilateral,
)
from worldbatch.rigid.collision.shapes import (
    Shape,
    closest_on_segments,
    half_axis,
    is_rounded,
    radius_of,
    rim_direction,
    support,
    support_vertex,
    toward,
)
from worldbatch.rigid.math import (
    ALONG_X,
    ALONG_Z,
    HALF,
    HUGE,
    ONE,
    ORIGIN,
    TINY,
    ZERO,
    Vec3,
    absolute,
    cross,
    dot,
    mul_transposed,
    norm,
    times,
    unit,
)
from worldbatch.rigid.tables import CUBE_FACES, Data, Model
from worldbatch.rigid.types import ContactPoint, GeomType

_SIN_60 = f32(math.sqrt(3) / 2)


_PARALLEL_CAPSULES = f32(1e-12)  # the squared sine between capsules that meet along a line
_PIERCED = f32(1e-4)  # of a capsule's radius: a core this close to a box has no normal of its own


_PARALLEL_EDGES = f32(1e-7)  # the squared sine below which two edges span no plane
# A face wins over two edges whose normal is this close to its own, unless they are this much less
# deep. Or a stack would flicker between one contact and four.
_ALIGNED = f32(0.99)
_CLEARLY = f32(0.05)
_BOX_SPACING = f32(1e-5)  # of a box's size


@stage
def collide_plane(model: Model, world: Data, plane: Shape, shape: Shape, margin: Vec) -> None:
    """Add the contacts of any convex shape with a plane."""
    radius = radius_of(shape)
    for index in range(find_low_points(model, world, shape, ALONG_Z, plane.centre.z + margin)):
        point = world.low_point[index]
        distance = point.z - plane.centre.z - radius
        if distance < margin:
            manifold.add(world, manifold.contact_below(point, radius, ALONG_Z, distance), ZERO)


@stage
def find_low_points(model: Model, world: Data, shape: Shape, up: Vec3, level: Vec) -> int:
    """List the points of a core, from its centre, that could stand on a plane. Count them.

    A hull that lies wholly above `level` has none.
    """
    if is_rounded(shape):
        world.low_point[0] = shape.axes.z * shape.size.z
        world.low_point[1] = -world.low_point[0]
        return 1 if shape.kind == GeomType.SPHERE else 2
    return _low_points_of_solid(model, world, shape, mul_transposed(shape.axes, -up), level)


@stage(inline=False)
def _low_points_of_solid(model: Model, world: Data, shape: Shape, down: Vec3, level: Vec) -> int:
    size = shape.size
    points = world.low_point
    count = 0
    if shape.kind == GeomType.ELLIPSOID:
        points[0] = times(size, unit(times(size, down)))
        count = 1
    elif shape.kind == GeomType.CYLINDER:
        cap = Vec3(ZERO, ZERO, toward(size.z, down.z))
        spoke = rim_direction(down) * size.x
        aside = cross(ALONG_Z, spoke) * _SIN_60
        points[0] = spoke + cap
        points[1] = spoke - cap
        points[2] = cap - spoke * HALF + aside
        points[3] = cap - spoke * HALF - aside
        count = 4
    elif shape.kind == GeomType.BOX:
        count = 4
        for index in range(count):  # the lower corner of each diagonal
            corner = times(size, Vec3(ONE if index & 1 else -ONE, ONE if index & 2 else -ONE, -ONE))
            points[index] = corner * toward(ONE, dot(corner, down))
    elif shape.kind == GeomType.MESH:
        count = _low_points_of_hull(model, world, shape.asset, down, level)
    for index in range(count):
        points[index] = shape.axes @ points[index]
    return count


@stage
def _low_points_of_hull(model: Model, world: Data, mesh: int, down: Vec3, level: Vec) -> int:
    """Take the lowest vertex, and the others of a wide quadrilateral in its lowest face."""
    lowest = support_vertex(model, mesh, down)
    if -dot(model.mesh_vert[lowest], down) >= level:
        return 0
    world.low_point[0] = model.mesh_vert[lowest]
    face = _facing(model, lowest, down)
    if face < 0:
        return 1
    first = model.face_start[face]
    anchor = 0
    count = 1
    sides = model.face_start[face + 1] - first
    for index in range(sides):
        world.polygon[INCIDENT, index] = model.mesh_vert[model.face_vertex[first + index]]
        anchor = index if model.face_vertex[first + index] == lowest else anchor
    corners = wide_quadrilateral(world, sides, anchor, 1, 1)
    for index in range(min(sides, 4)):
        point = world.polygon[INCIDENT, corners[index]]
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


@stage
def collide_capsules(world: Data, first: Shape, second: Shape, margin: Vec) -> None:
    """Add the contact of two spheres or capsules, or two contacts if capsules are parallel."""
    offset = second.centre - first.centre
    half = half_axis(first)
    askew = cross(first.axes.z, second.axes.z)
    is_line = first.kind == GeomType.CAPSULE and dot(askew, askew) < _PARALLEL_CAPSULES
    for end in range(2 if is_line else 1):
        along, across = closest_on_segments(offset, half, half_axis(second))
        if is_line:
            across = closest_on_segments(
                offset - (-half if end else half), ORIGIN, half_axis(second)
            )[1]
            along = closest_on_segments(offset + half_axis(second) * across, half, ORIGIN)[0]
        point = second.centre + half_axis(second) * across
        gap = point - first.centre - half * along
        normal = gap if dot(gap, gap) > TINY else askew
        normal = unit(normal) if dot(normal, normal) > TINY else ALONG_X
        distance = norm(gap) - first.size.x - second.size.x
        if distance < margin:
            manifold.add(
                world,
                contact_below(point, second.size.x, normal, distance),
                _PIERCED * first.size.x,
            )


@stage(inline=False)
def collide_sphere_solid(centre: Vec3, radius: Vec, solid: Shape) -> ContactPoint:
    """Return the contact of a sphere with a cylinder or a box."""
    point = mul_transposed(solid.axes, centre - solid.centre)
    size = solid.size
    if solid.kind == GeomType.BOX:
        outward, distance = _leave_box(point, size)
    else:
        spoke = rim_direction(point)
        section = Vec3(dot(point, spoke), ZERO, point.z)
        outward, distance = _leave_box(section, Vec3(size.x, HUGE, size.z))
        outward = spoke * outward.x + Vec3(ZERO, ZERO, outward.z)
    surface = solid.centre + solid.axes @ (point - outward * distance)
    return contact_below(surface, ZERO, -(solid.axes @ outward), distance - radius)


@stage
def closest_along(capsule: Shape, box: Shape) -> tuple[Vec, bool]:
    """Return where a capsule's core is closest to a box, and whether it pierces the box."""
    half = mul_transposed(box.axes, half_axis(capsule))
    centre = mul_transposed(box.axes, capsule.centre - box.centre)
    along = _closest_to_box(centre, half, box.size)
    return along, norm(_beyond_box(centre + half * along, box.size)) < _PIERCED * capsule.size.x


@stage
def collide_capsule_box(
    world: Data, capsule: Shape, box: Shape, along: Vec, lift: Vec3, margin: Vec
) -> Vec3:
    """Add the contacts of up to two spheres in the capsule, and return the nearest one's normal.

    As in MuJoCo, a capsule whose core pierces the box is lifted out first, and put back after.
    """
    half = mul_transposed(box.axes, half_axis(capsule))
    radius = capsule.size.x
    centre = mul_transposed(box.axes, capsule.centre - box.centre) + mul_transposed(box.axes, lift)
    if dot(lift, lift) > ZERO:
        along = _closest_to_box(centre, half, box.size)
    count, further = _rest_on_box(centre + half * along, half, along, box.size)
    for index in range(count - 1, -1, -1):
        point = capsule.centre + lift + half_axis(capsule) * (further if index else along)
        position, normal, distance = collide_sphere_solid(point, radius, box)
        if distance - norm(lift) < margin:
            manifold.add(
                world, ContactPoint(position - lift * HALF, normal, distance - norm(lift)), ZERO
            )
    return normal


@stage
def _rest_on_box(point: Vec3, half: Vec3, along: Vec, size: Vec3) -> tuple[int, Vec]:
    """Follow a segment from its closest point over the face or edge that it runs closest to.

    Returns:
        How many spheres it rests on, and where along it the second is.
    """
    beyond = _beyond_box(point, size)
    outside = 0
    rising = ZERO
    falling = ZERO
    for axis in range(3):
        outside += beyond[axis] != ZERO
        rising += half[axis] * half[axis] if beyond[axis] * half[axis] > ZERO else ZERO
        falling += half[axis] * half[axis] if beyond[axis] * half[axis] < ZERO else ZERO
    way = toward(ONE, -along if outside == 1 else falling - rising)
    room = ONE - way * along
    on_box = point - beyond
    for axis in range(3):
        rate = way * half[axis]
        if beyond[axis] == ZERO or (beyond[axis] * rate < ZERO and outside > 1):
            room = min(room, (size[axis] - toward(on_box[axis], rate)) / (abs(rate) + TINY))
    return 1 + int(outside == 1 or min(rising, falling) > ZERO), along + way * room


@stage
def _beyond_box(point: Vec3, size: Vec3) -> Vec3:
    x, y, z = size
    return point - Vec3(
        simd.clip(point.x, -x, x), simd.clip(point.y, -y, y), simd.clip(point.z, -z, z)
    )


@stage(inline=False)
def _leave_box(point: Vec3, size: Vec3) -> tuple[Vec3, Vec]:
    """Return the normal of a box where it is closest to a point, and the signed distance."""
    beyond = _beyond_box(point, size)
    if dot(beyond, beyond) > TINY:
        return unit(beyond), norm(beyond)
    x, y, z = absolute(point) - size
    if x >= max(y, z):
        return Vec3(toward(ONE, point.x), ZERO, ZERO), x
    if y >= z:
        return Vec3(ZERO, toward(ONE, point.y), ZERO), y
    return Vec3(ZERO, ZERO, toward(ONE, point.z)), z


@stage
def _closest_to_box(centre: Vec3, half: Vec3, size: Vec3) -> Vec:
    """Return where a segment is closest to a box, from -1 to 1.

    The slope of the squared distance rises, and is linear between the planes of the box's faces.
    """
    low = -ONE
    high = ONE
    falling = ZERO
    rising = ZERO
    for index in range(8):
        side = ONE if index & 1 else -ONE
        axis = (index >> 1) - 1
        at = side if axis < 0 else (side * size[axis] - centre[axis]) / half[axis]
        if low <= at <= high:
            slope = dot(_beyond_box(centre + half * at, size), half)
            if slope < ZERO:
                low = at
                falling = slope
            else:
                high = at
                rising = slope
    return low + (high - low) * falling / (falling - rising - TINY)


@stage
def collide_boxes(model: Model, world: Data, first: Shape, second: Shape, margin: Vec) -> Vec3:
    """Add the contacts of two boxes, and return the axis along which they are furthest apart.

    It is the separating axis test (SAT; Gottschalk, Lin and Manocha, 1996) on 6 face normals and 9
    cross products of edges. Two edges give one contact, and a face gives a clipped polygon.
    """
    gap = -HUGE
    normal = first.axes.x
    is_firsts = True
    for index in range(6):
        found, along = _gap(
            first, second, first.axes[index] if index < 3 else second.axes[index - 3]
        )
        if found > gap:
            gap = found
            normal = along
            is_firsts = index < 3
    if gap >= margin:
        return normal
    edge_gap = gap
    edge_normal = normal
    edges = (0, 0)
    for one in range(3):
        for other in range(3):
            across = cross(first.axes[one], second.axes[other])
            found, along = _gap(first, second, unit(across))
            if dot(across, across) > _PARALLEL_EDGES and found > edge_gap:
                edge_gap = found
                edge_normal = along
                edges = (one, other)
    if edge_gap >= margin:
        return edge_normal
    if dot(edge_normal, normal) <= _ALIGNED or edge_gap > gap + abs(gap) * _CLEARLY:
        manifold.add(
            world,
            ContactPoint(
                _crossing(model, first, second, edges, edge_normal), edge_normal, edge_gap
            ),
            ZERO,
        )
        return edge_normal
    base, other_box, up = (first, second, normal) if is_firsts else (second, first, -normal)
    faces = _face_toward(base, up), _face_toward(other_box, -up)
    for index in range(clip_faces(model, world, base, other_box, faces, margin)):
        point = world.polygon[INCIDENT, index]
        height = dot(point - world.polygon[REFERENCE, 0], up)
        manifold.add(
            world,
            ContactPoint(point - up * (height * HALF), normal, height),
            _BOX_SPACING * base.size.x,
        )
    return normal


@stage(inline=False)
def _gap(first: Shape, second: Shape, axis: Vec3) -> tuple[Vec, Vec3]:
    """Return the gap along an axis, and that axis pointing from the first box to the second."""
    between = dot(second.centre - first.centre, axis)
    reach = dot(absolute(mul_transposed(first.axes, axis)), first.size)
    reach += dot(absolute(mul_transposed(second.axes, axis)), second.size)
    return abs(between) - reach, axis * toward(f32(1), between)


@stage
def _face_toward(box: Shape, direction: Vec3) -> int:
    local = mul_transposed(box.axes, direction)
    x, y, z = absolute(local)
    axis = 0 if x >= max(y, z) else 1 + (z > y)
    return CUBE_FACES + axis + 3 * int(local[axis] < ZERO)


@stage
def _crossing(
    model: Model, first: Shape, second: Shape, edges: tuple[int, int], normal: Vec3
) -> Vec3:
    """Return the point between two edges where they come closest."""
    middle, half = _edge(model, first, edges[0], normal)
    other_middle, other_half = _edge(model, second, edges[1], -normal)
    along, across = closest_on_segments(other_middle - middle, half, other_half)
    return (middle + half * along + other_middle + other_half * across) * HALF


@stage
def _edge(model: Model, box: Shape, axis: int, direction: Vec3) -> tuple[Vec3, Vec3]:
    """Return the middle of the edge along an axis that is furthest in a direction, and its half."""
    end, _ = support(model, box, direction + box.axes[axis])
    half = box.axes[axis] * box.size[axis]
    return end - half, half
