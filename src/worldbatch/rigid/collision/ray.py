"""Ray casting: where a ray first meets a geom, in multiples of its direction."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision.heightfield import cell_at, field_about, grid_point, surface_under
from worldbatch.rigid.dynamics.frames import geom_pose
from worldbatch.rigid.math import (
    ALONG_Z,
    HUGE,
    ONE,
    ORIGIN,
    TINY,
    ZERO,
    Pose,
    Vec3,
    absolute,
    cross,
    dot,
    mul_transposed,
    norm,
    quat_to_mat,
    rotate,
    times,
    unit,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import ROUNDED_GEOMS, GeomType, Range, Ray

_MISS = Range(HUGE, -HUGE)
_SEAM = f32(1e-5)  # how far a triangle reaches over its edges, so that no ray slips between two


@stage
def cast_rays(model: Model, data: Data) -> None:
    """Cast each world's `ray`s, into `ray_distance` and `ray_geom`."""
    for lane in range(simd.width()):
        world = single(data, lane)
        for index in range(world.ray_count[0]):
            origin, direction = world.ray[index]
            ray = Ray(origin - world.origin[0], direction)
            world.ray_distance[index], world.ray_geom[index] = cast_ray(
                model, world, ray, world.ray_ignored_body[0], world.ray_groups[0]
            )


@stage(inline=False)
def cast_ray(
    model: Model, world: Data, ray: Ray, ignored_body: int, groups: int
) -> tuple[Vec, int]:
    """Return the distance and the geom, or -1 for both. `groups` has a bit for each to be seen."""
    least = HUGE
    found = -1
    if not world.live[0]:
        return -ONE, found
    for geom in range(len(model.geom_type)):
        body = model.geom_bodyid[geom]
        kind = model.geom_type[geom]
        size = world.geom_extent[geom]
        if body == ignored_body or not (
            model.geom_visible[geom] & groups >> model.geom_group[geom]
        ):
            continue
        centre = world.pose[body].position + world.step_xmat[body] @ world.geom_bound[geom].centre
        aside = cross(centre - ray.origin, ray.direction)
        reach = world.geom_reach[geom]
        if dot(aside, aside) > reach * reach * dot(ray.direction, ray.direction):
            continue
        local = in_frame_of(geom_pose(model, world, geom), ray)
        if kind == GeomType.PLANE:
            distance = _ray_plane(size, local)
        elif kind == GeomType.HFIELD:
            distance = _ray_heightfield(model, model.geom_dataid[geom], local)
        elif kind == GeomType.MESH:
            distance, _ = _ray_mesh(model, world, model.geom_dataid[geom], local)
        else:
            distance = ray_primitive(kind, size, local)
        if distance < least:
            least = distance
            found = geom
    return least if found >= 0 else -ONE, found


@stage
def in_frame_of(pose: Pose, ray: Ray) -> Ray:
    axes = quat_to_mat(pose.orientation)
    return Ray(
        mul_transposed(axes, ray.origin - pose.position), mul_transposed(axes, ray.direction)
    )


@stage(inline=False)
def normal_at(model: Model, world: Data, geom: int, ray: Ray, distance: Vec) -> Vec3:
    """Return the outward normal where a ray meets a geom."""
    pose = geom_pose(model, world, geom)
    local = in_frame_of(pose, ray)
    point = local.origin + local.direction * distance
    kind = model.geom_type[geom]
    size = world.geom_extent[geom]
    normal = ALONG_Z
    if kind == GeomType.MESH:
        _, face = _ray_mesh(model, world, model.geom_dataid[geom], local)
        a, b, c = _corners(model, face)
        normal = cross(b - a, c - a)
    elif kind == GeomType.HFIELD:
        half_x, half_y, _, _, bottom, _ = model.grid[model.geom_dataid[geom]]
        field = field_about(model, model.geom_dataid[geom], ORIGIN)
        on_surface, normal, _ = surface_under(model, field, point)
        if dot(on_surface - point, normal) > _SEAM * (ONE + distance):  # a side, or the underside
            below = Vec3(point.x, point.y, min(point.z, ZERO))
            normal = _face_normal(below, Vec3(half_x, half_y, -bottom))
    elif kind == GeomType.BOX:
        normal = _face_normal(point, size)
    elif kind == GeomType.ELLIPSOID:
        inverse = Vec3(ONE / size.x, ONE / size.y, ONE / size.z)
        normal = times(times(point, inverse), inverse)
    elif kind == GeomType.CYLINDER:
        radial = Vec3(point.x, point.y, ZERO)
        is_cap = abs(point.z) - size.z > norm(radial) - size.x
        normal = Vec3(ZERO, ZERO, point.z) if is_cap else radial
    elif kind in ROUNDED_GEOMS:
        normal = Vec3(point.x, point.y, point.z - simd.clip(point.z, -size.z, size.z))
    return rotate(pose.orientation, unit(normal))


@stage
def _face_normal(point: Vec3, size: Vec3) -> Vec3:
    x, y, z = absolute(point) - size
    if x >= max(y, z):
        return Vec3(point.x, ZERO, ZERO)
    return Vec3(ZERO, point.y, ZERO) if y >= z else Vec3(ZERO, ZERO, point.z)


@stage
def _ray_plane(size: Vec3, ray: Ray) -> Vec:
    distance = -ray.origin.z / ray.direction.z
    x, y, _ = ray.origin + ray.direction * distance
    meets = ray.direction.z < ZERO <= distance and abs(x) <= size.x and abs(y) <= size.y
    return distance if meets else HUGE


@stage(inline=False)
def ray_primitive(kind: int, size: Vec3, ray: Ray) -> Vec:
    """Meet a primitive shape from outside or inside. A miss gives `HUGE`."""
    if kind == GeomType.BOX:
        low, high = _within_box(size, ray)
    elif kind == GeomType.ELLIPSOID:
        low, high = _within_ball(Vec3(ONE / size.x, ONE / size.y, ONE / size.z), ray)
    else:  # a cylinder, to which a capsule and a sphere add two balls
        scale = ONE / size.x
        low, high = _overlap(
            _within_ball(Vec3(scale, scale, ZERO), ray),
            _within_slab(size.z, ray.origin.z, ray.direction.z),
        )
        if kind != GeomType.CYLINDER:
            for end in range(2):
                start = ray.origin + Vec3(ZERO, ZERO, size.z if end else -size.z)
                cap = _within_ball(Vec3(scale, scale, scale), Ray(start, ray.direction))
                low = min(low, cap.low)
                high = max(high, cap.high)
    if high < max(low, ZERO):
        return HUGE
    return low if low >= ZERO else high


@stage
def _overlap(a: Range, b: Range) -> Range:
    low = max(a.low, b.low)
    high = min(a.high, b.high)
    return Range(low, high) if low <= high else _MISS


@stage
def _within_slab(half: Vec, start: Vec, rate: Vec) -> Range:
    if abs(rate) < TINY:
        return Range(-HUGE, HUGE) if abs(start) <= half else _MISS
    middle = -start / rate
    span = half / abs(rate)
    return Range(middle - span, middle + span)


@stage(inline=False)
def _within_box(size: Vec3, ray: Ray) -> Range:
    """Return the stretch of a ray that is in a box, by the slab method (Kay and Kajiya, 1986)."""
    inside = Range(-HUGE, HUGE)
    for axis in range(3):
        inside = _overlap(inside, _within_slab(size[axis], ray.origin[axis], ray.direction[axis]))
    return inside


@stage(inline=False)
def _within_ball(scale: Vec3, ray: Ray) -> Range:
    """Return the stretch of a ray that is in the unit ball, once scaled along the axes."""
    start = times(ray.origin, scale)
    rate = times(ray.direction, scale)
    middle = -dot(start, rate) / (dot(rate, rate) + TINY)
    closest = start + rate * middle
    if dot(closest, closest) > ONE:
        return _MISS
    span = simd.sqrt((ONE - dot(closest, closest)) / (dot(rate, rate) + TINY))
    return Range(middle - span, middle + span)


@stage(inline=False)
def _ray_triangle(a: Vec3, b: Vec3, c: Vec3, ray: Ray) -> Vec:
    """Intersect by barycentric coordinates (Möller and Trumbore, 1997). A miss gives `HUGE`."""
    normal = cross(b - a, c - a)
    offset = a - ray.origin
    scale = ONE / dot(normal, ray.direction)
    swept = cross(offset, ray.direction)
    u = dot(swept, a - c) * -scale
    v = dot(swept, a - b) * scale
    distance = dot(normal, offset) * scale
    meets = u >= -_SEAM and v >= -_SEAM and u + v <= ONE + _SEAM and distance >= ZERO
    return distance if meets else HUGE


@stage
def _ray_mesh(model: Model, world: Data, mesh: int, ray: Ray) -> tuple[Vec, int]:
    """Return the distance and the triangle, by a depth-first walk of the mesh's BVH."""
    least = HUGE
    found = 0
    waiting = 1
    world.bvh_stack[0] = model.mesh_bvhadr[mesh]
    while waiting:
        waiting -= 1
        node = world.bvh_stack[waiting]
        centre, half = model.bvh_aabb[node]
        low, high = _within_box(half, Ray(ray.origin - centre, ray.direction))
        if high < ZERO or low > least:
            continue
        face = model.bvh_face[node]
        if face >= 0:
            a, b, c = _corners(model, face)
            distance = _ray_triangle(a, b, c, ray)
            if distance < least:
                least = distance
                found = face
        else:
            world.bvh_stack[waiting] = model.bvh_child[node, 0]
            world.bvh_stack[waiting + 1] = model.bvh_child[node, 1]
            waiting += 2
    return least, found


@stage
def _corners(model: Model, face: int) -> tuple[Vec3, Vec3, Vec3]:
    points = model.mesh_vert
    corners = model.mesh_face
    return points[corners[face, 0]], points[corners[face, 1]], points[corners[face, 2]]


@stage
def _ray_heightfield(model: Model, grid: int, ray: Ray) -> Vec:
    """Intersect a heightfield, after trying its sides and its underside.

    It walks the cells under the ray by grid traversal (DDA; Amanatides and Woo, 1987).
    """
    half_x, half_y, _, _, bottom, top = model.grid[grid]
    field = field_about(model, grid, ORIGIN)
    origin, direction = ray
    middle = Vec3(ZERO, ZERO, (top + _SEAM + bottom) * f32(0.5))
    low, high = _within_box(
        Vec3(half_x, half_y, top - middle.z + _SEAM), Ray(origin - middle, direction)
    )
    if high < ZERO:
        return HUGE
    entry = origin + direction * max(low, ZERO)
    on_surface, normal, _ = surface_under(model, field, entry)
    is_buried = dot(entry - on_surface, normal) < ZERO
    if is_buried and low >= ZERO:
        return low
    if is_buried and ZERO <= -origin.z / direction.z < high:
        high = -origin.z / direction.z  # as in MuJoCo, the top of the base is a surface too
    column, row = cell_at(field, entry)
    while 0 <= column < field.columns - 1 and 0 <= row < field.rows - 1:
        near = grid_point(model, field, column, row)
        far = grid_point(model, field, column + 1, row + 1)
        least = HUGE
        for half in range(2):
            side = grid_point(model, field, column + 1 - half, row + half)
            least = min(least, _ray_triangle(near, side, far, ray))
        if least < HUGE:
            return min(least, high) if is_buried else least
        next_x = _leave_span(near.x - origin.x, far.x - origin.x, direction.x)
        next_y = _leave_span(near.y - origin.y, far.y - origin.y, direction.y)
        if min(next_x, next_y) > high:
            break
        if next_x < next_y:
            column += 1 if direction.x > ZERO else -1
        else:
            row += 1 if direction.y > ZERO else -1
    return high if is_buried else HUGE


@stage
def _leave_span(low: Vec, high: Vec, rate: Vec) -> Vec:
    return abs((high if rate > ZERO else low) / rate) if rate else HUGE
