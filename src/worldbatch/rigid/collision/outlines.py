"""Convex polygons in `world.outline`, anticlockwise about their normal."""

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import ZERO, Vec3, cross, dot
from worldbatch.rigid.collision.shapes import Shape, vertex_of
from worldbatch.rigid.tables import Data, Model


@stage(inline=False)
def trace(model: Model, world: Data, shape: Shape, face: int, slot: int) -> int:
    """Write a face of a shape, and count its points."""
    first = model.face_start[face]
    end = model.face_start[face + 1]
    for at in range(first, end):
        world.outline[slot, at - first] = vertex_of(model, shape, model.face_vertex[at])
    return end - first


@stage
def inward_of(world: Data, sides: int, side: int, up: Vec3) -> Vec3:
    """Return the direction from a side of the first outline into it."""
    return cross(up, _point(world, 0, sides, side + 1) - world.outline[0, side])


@stage(inline=False)
def overlap(
    model: Model, world: Data, base: Shape, other: Shape, faces: tuple[int, int], margin: Vec
) -> int:
    """Clip a face of the other shape to one of the base, and count the points within the margin.

    They become the second outline, and the base's face the first.
    """
    up = base.axes @ model.face_normal[faces[0]]
    source = 1
    target = 2
    sides = trace(model, world, base, faces[0], 0)
    count = trace(model, world, other, faces[1], 1)
    for side in range(sides):
        inward = inward_of(world, sides, side, up)
        count = _clip(world, source, target, count, world.outline[0, side], inward)
        source, target = target, source
    near = 0
    for index in range(count):
        point = world.outline[1, near] = world.outline[source, index]
        near += dot(point - world.outline[0, 0], up) < margin
    return near


@stage
def _clip(world: Data, source: int, target: int, count: int, start: Vec3, inward: Vec3) -> int:
    """Copy the part of an outline that is on the inner side of a plane, and count its points."""
    kept = 0
    for index in range(count):
        if kept + 2 > world.outline_points:
            break
        last = world.outline[source, (index or count) - 1]
        point = world.outline[source, index]
        before = dot(last - start, inward)
        after = dot(point - start, inward)
        if min(before, after) < ZERO < max(before, after):
            world.outline[target, kept] = last + (point - last) * (before / (before - after))
            kept += 1
        if after >= ZERO:
            world.outline[target, kept] = point
            kept += 1
    return kept


@stage(inline=False)
def largest_quadrilateral(
    world: Data, sides: int, normal: Vec3, anchors: range
) -> tuple[int, int, int, int]:
    """Return the corners of the largest one in the second outline that starts at an anchor.

    Of a shorter outline, the first few are all its corners.
    """
    best = (0, 1, 2, 3)
    largest = ZERO
    for anchor in anchors:
        # which only advance as the diagonal does
        right = anchor + 1
        left = anchor + 3
        for opposite in range(anchor + 2, anchor + sides - 1):
            aside = cross(normal, _point(world, 1, sides, opposite) - world.outline[1, anchor])
            right, low = _climb(world, sides, -aside, right, opposite)
            left, high = _climb(world, sides, aside, max(left, opposite + 1), anchor + sides)
            if low + high > largest:
                best = (anchor, right % sides, opposite % sides, left % sides)
                largest = low + high
    return best


@stage
def _point(world: Data, slot: int, sides: int, index: int) -> Vec3:
    """Count on into a second lap."""
    return world.outline[slot, index if index < sides else index - sides]


@stage
def _climb(world: Data, sides: int, aside: Vec3, index: int, end: int) -> tuple[int, Vec]:
    height = dot(_point(world, 1, sides, index), aside)
    while index + 1 < end:
        further = dot(_point(world, 1, sides, index + 1), aside)
        if further <= height:
            break
        index = index + 1
        height = further
    return index, height
