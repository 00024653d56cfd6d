"""Closed forms for a sphere or a capsule against a capsule, a cylinder or a box."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    ALONG_X,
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
    into,
    norm,
    unit,
)
from worldbatch.rigid.collision import touches
from worldbatch.rigid.collision.shapes import (
    Shape,
    closest_on_segments,
    half_axis,
    rim_direction,
    toward,
)
from worldbatch.rigid.collision.touches import touch_below
from worldbatch.rigid.records import BOX, CAPSULE, Touch
from worldbatch.rigid.tables import Data

_PARALLEL = f32(1e-12)  # the squared sine between two capsules that touch along a line
_PIERCED = f32(1e-4)  # of a capsule's radius: a core this close to a box has no normal of its own


@stage
def touch_capsules(world: Data, first: Shape, second: Shape, margin: Vec) -> None:
    offset = second.centre - first.centre
    half = half_axis(first)
    askew = cross(first.axes.z, second.axes.z)
    is_line = first.kind == CAPSULE and dot(askew, askew) < _PARALLEL
    for end in range(1 + is_line):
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
            touches.add(
                world, touch_below(point, second.size.x, normal, distance), _PIERCED * first.size.x
            )


@stage(inline=False)
def against_solid(centre: Vec3, radius: Vec, solid: Shape) -> Touch:
    """Return the touch of a sphere and a cylinder or a box."""
    point = into(solid.axes, centre - solid.centre)
    size = solid.size
    if solid.kind == BOX:
        outward, distance = _leave_box(point, size)
    else:
        spoke = rim_direction(point)
        section = Vec3(dot(point, spoke), ZERO, point.z)
        outward, distance = _leave_box(section, Vec3(size.x, HUGE, size.z))
        outward = spoke * outward.x + Vec3(ZERO, ZERO, outward.z)
    surface = solid.centre + solid.axes @ (point - outward * distance)
    return touch_below(surface, ZERO, -(solid.axes @ outward), distance - radius)


@stage
def closest_along(capsule: Shape, box: Shape) -> tuple[Vec, bool]:
    """Return where a capsule's core is closest to a box, and whether it pierces the box."""
    half = into(box.axes, half_axis(capsule))
    centre = into(box.axes, capsule.centre - box.centre)
    along = _closest_to_box(centre, half, box.size)
    return along, norm(_beyond_box(centre + half * along, box.size)) < _PIERCED * capsule.size.x


@stage
def touch_capsule_and_box(
    world: Data, capsule: Shape, box: Shape, along: Vec, lift: Vec3, margin: Vec
) -> Vec3:
    """Add the touches of up to two spheres in the capsule, and return the nearest one's normal.

    As in MuJoCo, a capsule whose core pierces the box is lifted out first, and put back after.
    """
    half = into(box.axes, half_axis(capsule))
    radius = capsule.size.x
    centre = into(box.axes, capsule.centre - box.centre) + into(box.axes, lift)
    if dot(lift, lift) > ZERO:
        along = _closest_to_box(centre, half, box.size)
    count, further = _rest_on_box(centre + half * along, half, along, box.size)
    for index in range(count - 1, -1, -1):
        point = capsule.centre + lift + half_axis(capsule) * (further if index else along)
        position, normal, distance = against_solid(point, radius, box)
        if distance - norm(lift) < margin:
            touches.add(world, Touch(position - lift * HALF, normal, distance - norm(lift)), ZERO)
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
