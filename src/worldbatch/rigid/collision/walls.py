"""The four sides and the underside of a heightfield, which make it a solid.

A shape that overlaps the field leaves by the shortest way. If that is through one of these faces,
its low points touch the face, the edges around the face touch it, and deeper touches with the
surface are void.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core import lanes
from worldbatch.core.lanes import Lanes
from worldbatch.core.stage import stage
from worldbatch.rigid.algebra import (
    ALONG_Z,
    HALF,
    HUGE,
    ONE,
    TWO,
    UNTURNED,
    ZERO,
    Axes,
    Vec3,
    dot,
    norm,
)
from worldbatch.rigid.collision import convex, patches, touches
from worldbatch.rigid.collision.heightfields import (
    LEAN,
    Field,
    field_about,
    spacing_of,
    surface_under,
    touch_surface,
)
from worldbatch.rigid.collision.planes import find_low_points
from worldbatch.rigid.collision.shapes import Shape, furthest, radius_of
from worldbatch.rigid.records import CAPSULE, Touch
from worldbatch.rigid.tables import Data, Model

_UNDERSIDE = 4  # after the sides that look along -x, +x, -y and +y
_SLACK = f32(0.4)  # of the touches' spacing: a step that is lower is a seam between two tiles


class Solid(NamedTuple):
    """A heightfield about a shape's centre, with two corners of its underside."""

    field: Field
    low: Vec3
    high: Vec3


@stage(inline=False)
def touch_heightfield(
    model: Model, world: Data, ground: Shape, shape: Shape, margin: Lanes
) -> None:
    half_x, half_y, _, _, bottom, _ = model.grid[ground.asset]
    low = ground.centre + Vec3(-half_x, -half_y, bottom)
    high = ground.centre + Vec3(half_x, half_y, bottom)
    solid = Solid(field_about(model, ground.asset, ground.centre), low, high)
    reach = norm(shape.size) + radius_of(shape) + margin
    face, depth = _UNDERSIDE, HUGE
    if max(low.x, low.y, -high.x, -high.y, low.z) > -reach:
        face, depth = _nearest_face(model, solid, shape)
    if depth <= -margin:
        return
    touch_surface(model, world, solid.field, shape, margin)
    if depth < HUGE and _sift(model, world, solid, shape, depth):
        _touch_face(model, world, solid, shape, face, margin)
        _touch_edges(model, world, solid, shape, margin)


@stage
def _outward(face: int) -> Vec3:
    return UNTURNED[face >> 1] * (ONE if face & 1 else -ONE)


@stage
def _offset(solid: Solid, face: int) -> Lanes:
    return dot(solid.high if face & 1 else solid.low, _outward(face))


@stage(inline=False)
def _nearest_face(model: Model, solid: Solid, shape: Shape) -> tuple[int, Lanes]:
    """Return the face that the shape reaches least far behind, and how far that is."""
    nearest, least = 0, HUGE
    for face in range(_UNDERSIDE + 1):
        inmost = furthest(model, shape, -_outward(face))[0]
        depth = _offset(solid, face) - dot(inmost, _outward(face)) + radius_of(shape)
        if depth < least:
            nearest, least = face, depth
    return nearest, least


@stage
def _height_at(model: Model, field: Field, point: Vec3) -> Lanes:
    on_surface, normal, _ = surface_under(model, field, point)
    return point.z + dot(on_surface - point, normal) / normal.z


@stage
def _sinking(model: Model, solid: Solid, shape: Shape, point: Vec3) -> Lanes:
    """Return how far the shape reaches below the surface, as that is next to a point."""
    x = lanes.clip(point.x, solid.low.x, solid.high.x)
    y = lanes.clip(point.y, solid.low.y, solid.high.y)
    lowest = furthest(model, shape, -ALONG_Z)[0].z - radius_of(shape)
    return _height_at(model, solid.field, Vec3(x, y, ZERO)) - lowest


@stage(inline=False)
def _sift(model: Model, world: Data, solid: Solid, shape: Shape, depth: Lanes) -> bool:
    """Drop the touches that are deeper than the nearest face, and tell whether that face acts."""
    slack, kept = spacing_of(shape) * _SLACK, 0
    rests = is_buried = False
    for index in range(world.touches[0]):
        touch = world.touch[index]
        if -touch.distance > depth + slack:
            is_buried = True
        elif touch.normal.z > LEAN or _is_on_rim(model, solid, shape, touch):
            rests |= touch.normal.z > HALF
            world.touch[kept] = touch
            kept += 1
    world.touches[0] = kept
    return is_buried or not rests


@stage
def _is_on_rim(model: Model, solid: Solid, shape: Shape, touch: Touch) -> bool:
    """Tell whether a level touch is at a side's upper edge, and that edge is more than a seam."""
    below = _height_at(model, solid.field, touch.position) - touch.position.z
    is_step = _sinking(model, solid, shape, touch.position) > spacing_of(shape) * _SLACK
    return bool(is_step and below < spacing_of(shape))


@stage(inline=False)
def _touch_face(
    model: Model, world: Data, solid: Solid, shape: Shape, face: int, margin: Lanes
) -> None:
    outward, radius, spacing = _outward(face), radius_of(shape), spacing_of(shape)
    for index in range(find_low_points(model, world, shape, outward)):
        point = world.low_point[index]
        height = dot(point, outward) - _offset(solid, face)
        foot, distance = point - outward * height, height - radius
        beyond = max(
            max(solid.low.x - foot.x, foot.x - solid.high.x) * (ONE - abs(outward.x)),
            max(solid.low.y - foot.y, foot.y - solid.high.y) * (ONE - abs(outward.y)),
            max(solid.low.z - foot.z, foot.z - _height_at(model, solid.field, foot))
            * (ONE - abs(outward.z)),
        )
        is_shortest = _sinking(model, solid, shape, foot) > spacing * _SLACK - distance
        if distance < margin and beyond <= ZERO and is_shortest:
            touches.add(world, touches.touch_below(point, radius, outward, distance), spacing)


@stage(inline=False)
def _touch_edges(model: Model, world: Data, solid: Solid, shape: Shape, margin: Lanes) -> None:
    """Take the edges where two of the five faces meet. Those at the top are the surface's."""
    reach = norm(shape.size) + radius_of(shape) + margin
    for first in range(_UNDERSIDE):
        for second in range((first | 1) + 1, _UNDERSIDE + 1):
            a, b, axis = _outward(first), _outward(second), 3 - (first >> 1) - (second >> 1)
            nearest = a * _offset(solid, first) + b * _offset(solid, second)
            top = _height_at(model, solid.field, nearest) if axis == 2 else solid.high[axis]
            start, end = max(solid.low[axis], -TWO * reach), min(top, TWO * reach)
            if start >= end or dot(nearest, nearest) > reach * reach:
                continue
            axes = Axes(UNTURNED[(axis + 1) % 3], UNTURNED[(axis + 2) % 3], UNTURNED[axis])
            size = Vec3(ZERO, ZERO, (end - start) * HALF)
            edge = Shape(CAPSULE, 0, size, axes, nearest + axes.z * ((start + end) * HALF))
            touch = convex.nearest(model, world, edge, shape, margin)
            leans_out = min(dot(touch.normal, a), dot(touch.normal, b), -touch.normal.z) > -LEAN
            sinking = _sinking(model, solid, shape, touch.position)
            is_shortest = sinking > spacing_of(shape) * _SLACK - touch.distance
            if touch.distance < margin and leans_out and is_shortest:
                patches.spread(model, world, edge, shape, touch, (margin, spacing_of(shape)))
