"""Two boxes, by their fifteen separating axes. They touch at the same points as in MuJoCo."""

from numpy import float32 as f32

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    HALF,
    HUGE,
    ZERO,
    Vec3,
    absolute,
    cross,
    dot,
    into,
    unit,
)
from worldbatch.rigid.collision import outlines, touches
from worldbatch.rigid.collision.shapes import Shape, closest_on_segments, furthest, toward
from worldbatch.rigid.records import Touch
from worldbatch.rigid.tables import CUBE_FACES, Data, Model

_PARALLEL = f32(1e-7)  # the squared sine below which two edges span no plane
# A face wins over two edges whose normal is this close to its own, unless they are this much less
# deep. Or a stack would flicker between one touch and four.
_ALIGNED = f32(0.99)
_CLEARLY = f32(0.05)
_SPACING = f32(1e-5)  # of a box's size


@stage
def touch_boxes(model: Model, world: Data, first: Shape, second: Shape, margin: Vec) -> Vec3:
    """Add the touches, and return the direction in which the boxes are furthest apart."""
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
            if dot(across, across) > _PARALLEL and found > edge_gap:
                edge_gap = found
                edge_normal = along
                edges = (one, other)
    if edge_gap >= margin:
        return edge_normal
    if dot(edge_normal, normal) <= _ALIGNED or edge_gap > gap + abs(gap) * _CLEARLY:
        touches.add(
            world,
            Touch(_crossing(model, first, second, edges, edge_normal), edge_normal, edge_gap),
            ZERO,
        )
        return edge_normal
    base, other_box, up = (first, second, normal) if is_firsts else (second, first, -normal)
    faces = _face_toward(base, up), _face_toward(other_box, -up)
    for index in range(outlines.overlap(model, world, base, other_box, faces, margin)):
        point = world.outline[1, index]
        height = dot(point - world.outline[0, 0], up)
        touches.add(
            world, Touch(point - up * (height * HALF), normal, height), _SPACING * base.size.x
        )
    return normal


@stage(inline=False)
def _gap(first: Shape, second: Shape, axis: Vec3) -> tuple[Vec, Vec3]:
    """Return the gap along an axis, and that axis pointing from the first box to the second."""
    between = dot(second.centre - first.centre, axis)
    reach = dot(absolute(into(first.axes, axis)), first.size)
    reach += dot(absolute(into(second.axes, axis)), second.size)
    return abs(between) - reach, axis * toward(f32(1), between)


@stage
def _face_toward(box: Shape, direction: Vec3) -> int:
    local = into(box.axes, direction)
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
    end, _ = furthest(model, box, direction + box.axes[axis])
    half = box.axes[axis] * box.size[axis]
    return end - half, half
