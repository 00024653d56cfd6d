"""The records of the driving task's 2D geometry, and overlap and distance tests between them.

A field is a float32, or a SIMD vector that holds it for several records. NumPy arrays work too in
the tests that take no branch. A table of records is `[n, 4]`, which `simd.load_records` transposes
in one piece: `Pose(*simd.load_records(poses, first))`.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats


class Pose(NamedTuple):
    """A position in metres, and the cosine and sine of a heading."""

    x: Vec
    y: Vec
    cos: Vec
    sin: Vec


class Box(NamedTuple):
    """The size in metres of an oriented bounding box (OBB) at a `Pose`, and its velocity in m/s."""

    half_length: Vec
    half_width: Vec
    velocity_x: Vec
    velocity_y: Vec


class PlacedBox(NamedTuple):
    pose: Pose
    box: Box
    ground_z: Vec


class Segment(NamedTuple):
    """A straight piece of road: its middle, and the vector from there to its end, in metres."""

    x: Vec
    y: Vec
    half_x: Vec
    half_y: Vec


class SegmentAttrs(NamedTuple):
    ground_z: Vec  # m, at the middle
    rise: Vec  # m, from the middle to the end
    speed_limit: Vec  # m/s, or 0 if unknown
    road_type: Vec  # a `RoadType`


class Local(NamedTuple):
    """A vector in the frame of a pose."""

    ahead: Vec
    left: Vec


@stage
def pose_at(table: Floats, index: int) -> Pose:
    return Pose(table[index, 0], table[index, 1], table[index, 2], table[index, 3])


@stage
def box_at(table: Floats, index: int) -> Box:
    return Box(table[index, 0], table[index, 1], table[index, 2], table[index, 3])


@stage
def segment_at(table: Floats, index: int) -> Segment:
    return Segment(table[index, 0], table[index, 1], table[index, 2], table[index, 3])


@stage
def attrs_at(table: Floats, index: int) -> SegmentAttrs:
    return SegmentAttrs(table[index, 0], table[index, 1], table[index, 2], table[index, 3])


@stage
def rotate_into(pose: Pose, x: Vec, y: Vec) -> Local:
    """Rotate a vector into the frame of a pose."""
    return Local(x * pose.cos + y * pose.sin, y * pose.cos - x * pose.sin)


@stage
def relative_pose(pose: Pose, other: Pose) -> Pose:
    """Return `other` in the frame of `pose`."""
    x, y = rotate_into(pose, other.x - pose.x, other.y - pose.y)
    cos, sin = rotate_into(pose, other.cos, other.sin)
    return Pose(x, y, cos, sin)


@stage
def relative_segment(pose: Pose, segment: Segment) -> Segment:
    """Return a segment in the frame of `pose`."""
    x, y = rotate_into(pose, segment.x - pose.x, segment.y - pose.y)
    half_x, half_y = rotate_into(pose, segment.half_x, segment.half_y)
    return Segment(x, y, half_x, half_y)


@stage
def boxes_touch(pose: Pose, box: Box, other_pose: Pose, other_box: Box) -> Vec:
    """Test two oriented boxes by the separating axis theorem (SAT; Gottschalk et al., 1996).

    They overlap if |d·n| <= r₁(n) + r₂(n) for each of their four axes n, where d joins the centres
    and r(n) is a box's half-extent along n.
    """
    relative = relative_pose(pose, other_pose)
    x, y, cos, sin = relative
    along, across = rotate_into(relative, x, y)
    cos = abs(cos)
    sin = abs(sin)
    length = box.half_length
    width = box.half_width
    other_length = other_box.half_length
    other_width = other_box.half_width
    return (
        (abs(x) <= length + other_length * cos + other_width * sin)
        & (abs(y) <= width + other_length * sin + other_width * cos)
        & (abs(along) <= other_length + length * cos + width * sin)
        & (abs(across) <= other_width + length * sin + width * cos)
    )


@stage
def swept_boxes_touch(pose: Pose, box: Box, other_pose: Pose, other_box: Box, seconds: Vec) -> Vec:
    """Tell whether two boxes touch within a time, which may be negative, at constant velocities.

    This is SAT between one box and the other's swept volume, whose fifth axis is normal to their
    relative motion.
    """
    x, y, cos, sin = relative_pose(pose, other_pose)
    half_x, half_y = rotate_into(
        pose, other_box.velocity_x - box.velocity_x, other_box.velocity_y - box.velocity_y
    )
    half_x = half_x * (seconds * f32(0.5))
    half_y = half_y * (seconds * f32(0.5))
    x = x + half_x
    y = y + half_y
    halfway = Pose(x, y, cos, sin)
    along, across = rotate_into(halfway, x, y)
    half_along, half_across = rotate_into(halfway, half_x, half_y)
    cos = abs(cos)
    sin = abs(sin)
    half_along = abs(half_along)
    half_across = abs(half_across)
    length = box.half_length
    width = box.half_width
    other_length = other_box.half_length
    other_width = other_box.half_width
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
def scaled(box: Box, ratio: Vec) -> Box:
    return Box(box.half_length * ratio, box.half_width * ratio, box.velocity_x, box.velocity_y)


@stage
def padded(box: Box, ends: Vec, sides: Vec) -> Box:
    """Return a box with these metres added at each end and at each side."""
    return Box(box.half_length + ends, box.half_width + sides, box.velocity_x, box.velocity_y)


@stage
def box_touches_segment(pose: Pose, box: Box, segment: Segment) -> Vec:
    """Test a box against a segment by SAT, on the box's two axes and the segment's normal."""
    x, y, half_x, half_y = relative_segment(pose, segment)
    length = box.half_length
    width = box.half_width
    return (
        (abs(x) <= length + abs(half_x))
        & (abs(y) <= width + abs(half_y))
        & (abs(x * half_y - y * half_x) <= length * abs(half_y) + width * abs(half_x))
    )


@stage
def project_onto(x: Vec, y: Vec, segment: Segment) -> Vec:
    """Return the parameter t of a segment's point nearest to p, from -1 at its start to 1.

    t = clip((p - middle)·half / |half|², -1, 1).
    """
    to_x = x - segment.x
    to_y = y - segment.y
    half_x = segment.half_x
    half_y = segment.half_y
    t = (to_x * half_x + to_y * half_y) / (half_x * half_x + half_y * half_y + f32(1e-12))
    return simd.clip(t, f32(-1), f32(1))


@stage
def squared_distance_to_segment(x: Vec, y: Vec, segment: Segment) -> Vec:
    t = project_onto(x, y, segment)
    to_x = x - segment.x - t * segment.half_x
    to_y = y - segment.y - t * segment.half_y
    return to_x * to_x + to_y * to_y


@stage
def ground_z_at(x: Vec, y: Vec, segment: Segment, attrs: SegmentAttrs) -> Vec:
    """Interpolate a segment's height where it is nearest to a point."""
    return attrs.ground_z + project_onto(x, y, segment) * attrs.rise


@stage
def magnitude(x: Vec, y: Vec) -> Vec:
    return simd.sqrt(x * x + y * y)
