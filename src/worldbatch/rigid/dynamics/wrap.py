"""The shortest path between two points around a circle at the origin of a plane.

Points are `Vec3` with z = 0. A sphere is cut by the plane through its centre and both points, and a
cylinder is seen along its axis.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.traced import traced
from worldbatch.jit.trig import TWO_PI, angle_of
from worldbatch.rigid.math import HALF, ONE, TINY, ZERO, Vec3, choose, unit

_NEWTON_STEPS = 5


class Detour(NamedTuple):
    """Where `wraps` is false, the path is straight, and the rest means nothing."""

    wraps: Vec
    length: Vec
    leaving: Vec3  # the path's direction at its start
    arriving: Vec3  # and at its end


@traced
def _inner(a: Vec3, b: Vec3) -> Vec:
    return a.x * b.x + a.y * b.y


@traced
def _outer(a: Vec3, b: Vec3) -> Vec:
    """Return the cross product, which is positive if b lies anticlockwise of a."""
    return a.x * b.y - a.y * b.x


@traced
def _turned(a: Vec3, cos: Vec, sin: Vec) -> Vec3:
    return Vec3(a.x * cos - a.y * sin, a.y * cos + a.x * sin, a.z)


@stage
def detour(a: Vec3, b: Vec3, radius: Vec, side: Vec3, is_inside: Vec) -> Detour:
    """Return the path from a to b that passes the circle as a path through `side` does.

    A `side` at the centre leaves the choice open. If the side site `is_inside` the geom, the path
    must pass through the circle instead. A path with an end in the circle is straight.
    """
    square_a = _inner(a, a)
    square_b = _inner(b, b)
    square = radius * radius
    turning = simd.select(_outer(a, b) < ZERO, -ONE, ONE)  # the short way round
    # The triangle of a, `side` and b holds the centre. The last test is for three points in line.
    is_long = (_outer(a, side) * turning < ZERO) & (_outer(side, b) * turning < ZERO) & ~is_inside
    is_long &= simd.minimum(_inner(a, side), _inner(b, side)) < ZERO
    turning = simd.select(is_long, -turning, turning)
    # Tangents: their lengths, and the radii to their points, each scaled by its end's square.
    to_circle = simd.sqrt(simd.maximum(square_a - square, ZERO))
    from_circle = simd.sqrt(simd.maximum(square_b - square, ZERO))
    first = _turned(a, radius, to_circle * turning)
    last = _turned(b, radius, -from_circle * turning)
    sin = _outer(first, last) * turning
    is_outside = (square_a > square) & (square_b > square) & (radius > ZERO)
    goes_around = is_outside & ~is_inside & (is_long | (sin > ZERO))
    goes_through = is_outside & is_inside & (sin < ZERO)
    length = to_circle + from_circle
    leaving = arriving = a
    if simd.bits(goes_around):
        arc = angle_of(_inner(first, last), sin)
        length += radius * simd.select(arc < ZERO, arc + TWO_PI, arc)
        leaving = _turned(first, ZERO, turning / square_a)
        arriving = _turned(last, ZERO, turning / square_b)
    if simd.bits(goes_through):
        point = _reflection_point(a, b, radius)
        before = simd.sqrt(_inner(point - a, point - a) + TINY)
        after = simd.sqrt(_inner(b - point, b - point) + TINY)
        length = simd.select(goes_through, before + after, length)
        leaving = choose(goes_through, (point - a) * (ONE / before), leaving)
        arriving = choose(goes_through, (b - point) * (ONE / after), arriving)
    return Detour(goes_around | goes_through, length, leaving, arriving)


@stage
def _reflection_point(a: Vec3, b: Vec3, radius: Vec) -> Vec3:
    """Return the point of the circle that the shortest path from a to b touches: Alhazen's problem.

    There the offsets x along the tangent and the heights h above it obey xa hb + xb ha = 0.
    Newton's method starts from the solution for a flat mirror.
    """
    far_a = simd.sqrt(_inner(a, a))
    far_b = simd.sqrt(_inner(b, b))
    normal = unit(a * ((far_b - radius) / far_a) + b * ((far_a - radius) / far_b))
    for _ in range(_NEWTON_STEPS):
        up_a = _inner(normal, a)
        up_b = _inner(normal, b)
        along_a = _outer(normal, a)
        along_b = _outer(normal, b)
        miss = along_a * (up_b - radius) + along_b * (up_a - radius)
        slope = up_a * (up_b - radius) + up_b * (up_a - radius) - f32(2) * along_a * along_b
        normal = unit(_turned(normal, ONE, simd.clip(miss / (abs(slope) + TINY), -HALF, HALF)))
    return normal * radius
