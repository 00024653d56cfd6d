"""Tests between boxes and segments. Each works on plain numbers and on SIMD lanes alike."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats


@stage
def record(table: Floats, index: int) -> Records:
    return table[index, 0], table[index, 1], table[index, 2], table[index, 3]


@stage
def turn_into(pose: Records, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    """Return how far a vector points ahead of a pose, and how far to its left."""
    _, _, cos, sin = pose
    return x * cos + y * sin, y * cos - x * sin


@stage
def seen_from(pose: Records, other: Records) -> Records:
    """Return another pose, or a segment, in the frame of `pose`."""
    x, y = turn_into(pose, other[0] - pose[0], other[1] - pose[1])
    along, across = turn_into(pose, other[2], other[3])
    return x, y, along, across


@stage
def boxes_touch(pose: Records, body: Records, other_pose: Records, other_body: Records) -> Vec:
    """Two boxes touch unless one of their four axes separates them."""
    relative = seen_from(pose, other_pose)
    x, y, cos, sin = relative
    along, across = turn_into(relative, x, y)
    cos = abs(cos)
    sin = abs(sin)
    length = body[0]
    width = body[1]
    other_length = other_body[0]
    other_width = other_body[1]
    return (
        (abs(x) <= length + other_length * cos + other_width * sin)
        & (abs(y) <= width + other_length * sin + other_width * cos)
        & (abs(along) <= other_length + length * cos + width * sin)
        & (abs(across) <= other_width + length * sin + width * cos)
    )


@stage
def boxes_meet(
    pose: Records, body: Records, other_pose: Records, other_body: Records, seconds: Vec
) -> Vec:
    """Tell whether two boxes touch within a time, which may be past, at constant velocities.

    This is the separating axis test of one box against the other's swept volume, whose fifth axis
    lies across their relative motion.
    """
    x, y, cos, sin = seen_from(pose, other_pose)
    half_x, half_y = turn_into(pose, other_body[2] - body[2], other_body[3] - body[3])
    half_x = half_x * (seconds * f32(0.5))
    half_y = half_y * (seconds * f32(0.5))
    x = x + half_x
    y = y + half_y
    along, across = turn_into((x, y, cos, sin), x, y)
    half_along, half_across = turn_into((x, y, cos, sin), half_x, half_y)
    cos = abs(cos)
    sin = abs(sin)
    half_along = abs(half_along)
    half_across = abs(half_across)
    length = body[0]
    width = body[1]
    other_length = other_body[0]
    other_width = other_body[1]
    breadth = length * abs(half_y) + width * abs(half_x)
    breadth += other_length * half_across + other_width * half_along
    return (
        (abs(x) <= length + other_length * cos + other_width * sin + abs(half_x))
        & (abs(y) <= width + other_length * sin + other_width * cos + abs(half_y))
        & (abs(along) <= other_length + length * cos + width * sin + half_along)
        & (abs(across) <= other_width + length * sin + width * cos + half_across)
        & (abs(x * half_y - y * half_x) <= breadth)
    )


@stage
def scaled(body: Records, ratio: Vec) -> Records:
    return body[0] * ratio, body[1] * ratio, body[2], body[3]


@stage
def box_touches_segment(pose: Records, body: Records, segment: Records) -> Vec:
    x, y, half_x, half_y = seen_from(pose, segment)
    return (
        (abs(x) <= body[0] + abs(half_x))
        & (abs(y) <= body[1] + abs(half_y))
        & (abs(x * half_y - y * half_x) <= body[0] * abs(half_y) + body[1] * abs(half_x))
    )


@stage
def nearest_share(x: Vec, y: Vec, segment: Records) -> Vec:
    """Return where a segment is nearest to a point, from -1 at its start to 1 at its end."""
    to_x = x - segment[0]
    to_y = y - segment[1]
    half_x = segment[2]
    half_y = segment[3]
    share = (to_x * half_x + to_y * half_y) / (half_x * half_x + half_y * half_y + f32(1e-12))
    return simd.clip(share, f32(-1), f32(1))


@stage
def squared_distance_to_segment(x: Vec, y: Vec, segment: Records) -> Vec:
    share = nearest_share(x, y, segment)
    to_x = x - segment[0] - share * segment[2]
    to_y = y - segment[1] - share * segment[3]
    return to_x * to_x + to_y * to_y


@stage
def level_at(x: Vec, y: Vec, segment: Records, traits: Records) -> Vec:
    """Return a segment's level where it is nearest to a point."""
    return traits[0] + nearest_share(x, y, segment) * traits[1]


@stage
def magnitude(x: Vec, y: Vec) -> Vec:
    return simd.sqrt(x * x + y * y)
