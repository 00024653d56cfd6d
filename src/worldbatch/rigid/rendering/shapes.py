"""Where rays meet a shape in its own frame, in multiples of their directions. A miss is `HUGE`."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.math import (
    ALONG_Z,
    HUGE,
    ONE,
    TINY,
    ZERO,
    Pose,
    Vec3,
    absolute,
    choose,
    cross,
    dot,
    mul_transposed,
    norm,
    quat_to_mat,
    times,
)
from worldbatch.rigid.types import GeomType, Range, Ray

SEAM = f32(1e-5)  # how far a triangle reaches over its edges, so that no ray slips between two
LEVEL = Vec3(ONE, ONE, ZERO)


class Crossing(NamedTuple):
    distance: Vec
    normal: Vec3  # outward, and of any length


@stage
def in_frame_of(pose: Pose, ray: Ray) -> Ray:
    axes = quat_to_mat(pose.orientation)
    return Ray(
        mul_transposed(axes, ray.origin - pose.position), mul_transposed(axes, ray.direction)
    )


@stage
def no_crossing(ray: Ray) -> Crossing:
    """Return a miss, in lanes if the rays are."""
    normal = ray.direction * ZERO
    return Crossing(normal.x + HUGE, normal)


@stage
def cross_plane(size: Vec3, ray: Ray) -> Crossing:
    distance = -ray.origin.z / ray.direction.z
    x, y, _ = absolute(ray.origin + ray.direction * distance)
    meets = (ray.direction.z < ZERO) & (distance >= ZERO) & (x <= size.x) & (y <= size.y)
    return Crossing(simd.select(meets, distance, HUGE), ray.direction * ZERO + ALONG_Z)


@stage
def cross_primitive(kind: int, size: Vec3, ray: Ray) -> Crossing:
    distance = ray_primitive(kind, size, ray)
    point = ray.origin + ray.direction * distance
    radial = times(point, LEVEL)
    if kind == GeomType.BOX:
        normal = face_normal(point, size)
    elif kind == GeomType.ELLIPSOID:
        normal = times(times(point, _inverse(size)), _inverse(size))
    elif kind == GeomType.CYLINDER:
        is_cap = abs(point.z) - size.z > norm(radial) - size.x
        normal = choose(is_cap, point - radial, radial)
    else:
        normal = point - ALONG_Z * simd.clip(point.z, -size.z, size.z)
    return Crossing(distance, normal)


@stage
def _inverse(size: Vec3) -> Vec3:
    return Vec3(ONE / size.x, ONE / size.y, ONE / size.z)


@stage
def face_normal(point: Vec3, size: Vec3) -> Vec3:
    """Return the normal of the face of a box that a point is on."""
    x, y, z = absolute(point) - size
    most = simd.maximum(x, simd.maximum(y, z))
    flags = Vec3(simd.to_float(x >= most), simd.to_float(y >= most), simd.to_float(z >= most))
    return times(point, flags)


@stage
def ray_primitive(kind: int, size: Vec3, ray: Ray) -> Vec:
    """Meet a primitive shape from outside or inside. `size` is as in `geom_extent`."""
    if kind == GeomType.BOX:
        low, high = within_box(size, ray)
    elif kind == GeomType.ELLIPSOID:
        low, high = _within_ball(_inverse(size), ray)
    else:  # a cylinder, to which a capsule and a sphere add two balls
        scale = ONE / size.x
        low, high = _overlap(
            _within_ball(LEVEL * scale, ray), _within_slab(size.z, ray.origin.z, ray.direction.z)
        )
        for end in range(0 if kind == GeomType.CYLINDER else 2):
            start = ray.origin + ALONG_Z * (size.z if end else -size.z)
            cap = _within_ball(Vec3(scale, scale, scale), Ray(start, ray.direction))
            low = simd.minimum(low, cap.low)
            high = simd.maximum(high, cap.high)
    meets = high >= simd.maximum(low, ZERO)
    return simd.select(meets, simd.select(low >= ZERO, low, high), HUGE)


@stage
def _range_if(is_met: Vec, low: Vec, high: Vec) -> Range:
    return Range(simd.select(is_met, low, HUGE), simd.select(is_met, high, -HUGE))


@stage
def _overlap(a: Range, b: Range) -> Range:
    low = simd.maximum(a.low, b.low)
    high = simd.minimum(a.high, b.high)
    return _range_if(low <= high, low, high)


@stage
def _within_slab(half: Vec, start: Vec, rate: Vec) -> Range:
    is_parallel = abs(rate) < TINY
    inverse = ONE / rate
    middle = simd.select(is_parallel, ZERO, -start * inverse)
    always = simd.select(abs(start) <= half, HUGE, -HUGE)
    span = simd.select(is_parallel, always, half * abs(inverse))
    return Range(middle - span, middle + span)


@stage
def within_box(size: Vec3, ray: Ray) -> Range:
    """Return the stretch of a ray that is in a box, by the slab method (Kay and Kajiya, 1986)."""
    origin, direction = ray
    x = _within_slab(size.x, origin.x, direction.x)
    y = _within_slab(size.y, origin.y, direction.y)
    return _overlap(_overlap(x, y), _within_slab(size.z, origin.z, direction.z))


@stage
def _within_ball(scale: Vec3, ray: Ray) -> Range:
    """Return the stretch of a ray that is in the unit ball, once scaled along the axes."""
    start = times(ray.origin, scale)
    rate = times(ray.direction, scale)
    inverse = ONE / (dot(rate, rate) + TINY)
    middle = -dot(start, rate) * inverse
    closest = start + rate * middle
    room = ONE - dot(closest, closest)
    span = simd.sqrt(abs(room) * inverse)
    return _range_if(room >= ZERO, middle - span, middle + span)


@stage
def cross_triangle(a: Vec3, b: Vec3, c: Vec3, ray: Ray) -> Crossing:
    """Intersect by barycentric coordinates (Möller and Trumbore, 1997)."""
    normal = cross(b - a, c - a)
    offset = a - ray.origin
    scale = ONE / dot(normal, ray.direction)
    swept = cross(offset, ray.direction)
    u = dot(swept, a - c) * -scale
    v = dot(swept, a - b) * scale
    distance = dot(normal, offset) * scale
    meets = (u >= -SEAM) & (v >= -SEAM) & (u + v <= ONE + SEAM) & (distance >= ZERO)
    return Crossing(simd.select(meets, distance, HUGE), normal)
