"""The four sides and the underside of a heightfield, which make it a solid.

A shape that overlaps the field leaves by the shortest way. If that is through one of these faces,
its low points collide with the face, the edges around the face collide with it, and deeper contacts
with the surface are dropped.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision import manifold
from worldbatch.rigid.collision.heightfield import (
    LEAN,
    Heightfield,
    collide_surface,
    field_about,
    spacing_of,
    surface_under,
)
from worldbatch.rigid.collision.primitives import find_low_points
from worldbatch.rigid.collision.shapes import Shape, radius_of, support
from worldbatch.rigid.math import (
    HALF,
    HUGE,
    IDENTITY,
    ONE,
    ORIGIN,
    TWO,
    ZERO,
    Mat3,
    Vec3,
    dot,
    norm,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import ContactPoint, GeomType

_UNDERSIDE = 4  # after the sides that look along -x, +x, -y and +y
_SLACK = f32(0.4)  # of the contacts' spacing: a step that is lower is a seam between two tiles


# The two faces that meet in each edge. The edges at the top are the surface's.
_FIRST_FACE = (0, 0, 1, 1, 0, 1, 2, 3)
_SECOND_FACE = (2, 3, 2, 3, 4, 4, 4, 4)
EDGES = len(_FIRST_FACE)


class SolidField(NamedTuple):
    """A heightfield about a shape's centre, with two corners of its underside."""

    field: Heightfield
    low: Vec3
    high: Vec3


@stage
def _solid_of(model: Model, ground: Shape) -> SolidField:
    half_x, half_y, _, _, bottom, _ = model.grid[ground.asset]
    low = ground.centre + Vec3(-half_x, -half_y, bottom)
    high = ground.centre + Vec3(half_x, half_y, bottom)
    return SolidField(field_about(model, ground.asset, ground.centre), low, high)


@stage(inline=False)
def collide_heightfield(
    model: Model, world: Data, ground: Shape, shape: Shape, margin: Vec
) -> bool:
    """Add the contacts with the surface and the faces, and tell whether the edges may have any."""
    solid = _solid_of(model, ground)
    reach = norm(shape.size) + radius_of(shape) + margin
    face = _UNDERSIDE
    depth = HUGE
    is_at_side = max(solid.low.x, solid.low.y, -solid.high.x, -solid.high.y) > -reach
    if is_at_side or (solid.low.z > -reach and _height_at(model, solid.field, ORIGIN) > ZERO):
        face, depth = _nearest_face(model, world, solid, shape)
    if depth <= -margin:
        return False
    collide_surface(model, world, solid.field, shape, margin)
    if depth == HUGE or not _filter_contacts(model, world, solid, shape, depth):
        return False
    _collide_face(model, world, solid, shape, face, margin)
    return True


@stage
def _outward(face: int) -> Vec3:
    return IDENTITY[face >> 1] * (ONE if face & 1 else -ONE)


@stage
def _offset(solid: SolidField, face: int) -> Vec:
    return dot(solid.high if face & 1 else solid.low, _outward(face))


@stage(inline=False)
def _nearest_face(model: Model, world: Data, solid: SolidField, shape: Shape) -> tuple[int, Vec]:
    """Return the face that the shape reaches least far behind, and how far that is.

    It also notes the shape's lowest point, which is its inmost as seen from above.
    """
    nearest = 0
    least = HUGE
    for face in range(_UNDERSIDE + 2):
        inmost = dot(support(model, shape, -_outward(face))[0], _outward(face)) - radius_of(shape)
        if face > _UNDERSIDE:
            world.lowest[0] = inmost
        elif _offset(solid, face) - inmost < least:
            nearest = face
            least = _offset(solid, face) - inmost
    return nearest, least


@stage
def _height_at(model: Model, field: Heightfield, point: Vec3) -> Vec:
    on_surface, normal, _ = surface_under(model, field, point)
    return point.z + dot(on_surface - point, normal) / normal.z


@stage
def _sinking(model: Model, world: Data, solid: SolidField, point: Vec3) -> Vec:
    """Return how far the shape reaches below the surface, as that is next to a point."""
    x = simd.clip(point.x, solid.low.x, solid.high.x)
    y = simd.clip(point.y, solid.low.y, solid.high.y)
    return _height_at(model, solid.field, Vec3(x, y, ZERO)) - world.lowest[0]


@stage(inline=False)
def _filter_contacts(
    model: Model, world: Data, solid: SolidField, shape: Shape, depth: Vec
) -> bool:
    """Drop the contacts that are deeper than the nearest face, and tell whether that face acts."""
    slack = spacing_of(shape) * _SLACK
    kept = 0
    rests = is_buried = False
    for index in range(world.manifold_size[0]):
        contact = world.manifold[index]
        if -contact.distance > depth + slack:
            is_buried = True
        elif contact.normal.z > LEAN or _is_on_rim(model, world, solid, shape, contact):
            rests |= contact.normal.z > HALF
            world.manifold[kept] = contact
            kept += 1
    world.manifold_size[0] = kept
    return is_buried or not rests


@stage
def _is_on_rim(
    model: Model, world: Data, solid: SolidField, shape: Shape, contact: ContactPoint
) -> bool:
    """Tell whether a level contact is at a side's upper edge, and that edge is more than a seam."""
    below = _height_at(model, solid.field, contact.position) - contact.position.z
    is_step = _sinking(model, world, solid, contact.position) > spacing_of(shape) * _SLACK
    return bool(is_step and below < spacing_of(shape))


@stage(inline=False)
def _collide_face(
    model: Model, world: Data, solid: SolidField, shape: Shape, face: int, margin: Vec
) -> None:
    outward = _outward(face)
    radius = radius_of(shape)
    spacing = spacing_of(shape)
    for index in range(find_low_points(model, world, shape, outward, HUGE)):
        point = world.low_point[index]
        height = dot(point, outward) - _offset(solid, face)
        foot = point - outward * height
        distance = height - radius
        beyond = max(
            max(solid.low.x - foot.x, foot.x - solid.high.x) * (ONE - abs(outward.x)),
            max(solid.low.y - foot.y, foot.y - solid.high.y) * (ONE - abs(outward.y)),
            max(solid.low.z - foot.z, foot.z - _height_at(model, solid.field, foot))
            * (ONE - abs(outward.z)),
        )
        is_shortest = _sinking(model, world, solid, foot) > spacing * _SLACK - distance
        if distance < margin and beyond <= ZERO and is_shortest:
            manifold.add(world, manifold.contact_below(point, radius, outward, distance), spacing)


@stage(inline=False)
def edge_near(model: Model, ground: Shape, edge: int, reach: Vec) -> Shape:
    """Return what is within reach of an edge, as a capsule of no radius, and perhaps no length."""
    solid = _solid_of(model, ground)
    first = _FIRST_FACE[edge]
    second = _SECOND_FACE[edge]
    axis = 3 - (first >> 1) - (second >> 1)
    nearest = _outward(first) * _offset(solid, first) + _outward(second) * _offset(solid, second)
    top = _height_at(model, solid.field, nearest) if axis == 2 else solid.high[axis]
    start = max(solid.low[axis], -TWO * reach)
    end = min(top, TWO * reach)
    half = max((end - start) * HALF, ZERO) if norm(nearest) < reach else ZERO
    axes = Mat3(IDENTITY[(axis + 1) % 3], IDENTITY[(axis + 2) % 3], IDENTITY[axis])
    return Shape(
        GeomType.CAPSULE.value, 0, Vec3(ZERO, ZERO, half), axes, nearest + axes.z * (start + half)
    )


@stage(inline=False)
def filter_edge_contacts(
    model: Model, world: Data, ground: Shape, shape: Shape, edge: int, old: int
) -> None:
    """Of the contacts after the first `old`, keep those that push away from both faces."""
    solid = _solid_of(model, ground)
    a = _outward(_FIRST_FACE[edge])
    b = _outward(_SECOND_FACE[edge])
    for index in range(old, world.manifold_size[0]):
        position, normal, distance = world.manifold[index]
        leans_out = min(dot(normal, a), dot(normal, b), -normal.z) > -LEAN
        sinking = _sinking(model, world, solid, position)
        if leans_out and sinking > spacing_of(shape) * _SLACK - distance:
            world.manifold[old] = world.manifold[index]
            old += 1
    world.manifold_size[0] = old
