"""Ray casting from a car's centre against boxes and segments, and occlusion between boxes.

All is in the ego frame. A box is visible if any point of its facing sides is. A sweep along each
side jumps from a covered point to the end of the longest shadow, until it finds an uncovered one.

A box that overlaps the car's centre hides nothing, and a gap under 2 mm may count as closed.
"""

import math
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import Box, Pose, Segment, box_at, magnitude, pose_at, rotate_into
from worldbatch.drive.stages.boxes import first_box, pose_of
from worldbatch.drive.stages.sensors.culling import boxes_in_range, view_pose
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.jit.trig import cos_sin, wrap_angle

# Where a box's two occluders start along the first axis of `box_occluders`.
END = 0
FLANK = 4
# Metres by which an occluder is lengthened, so that no ray slips through a joint. One whose line
# passes this close to the car's centre is seen edge-on, where rounding would put a hit anywhere.
_SLACK = f32(1e-3)

SECTORS = 12

_SECTOR = f32(2 * math.pi / SECTORS)
_STEPS = 2048  # along a side; a gap between covers that is narrower than one may go unnoticed
_BEHIND = f32(1 + 1e-4)  # the depth from which an occluder covers, so that twin boxes both show


class Occluder(NamedTuple):
    """A segment as something that stops rays from the origin, the ego car's centre.

    Write a point as p = depth · middle + side · half, in terms of the `Segment`. These are the two
    linear forms that give `depth` and `side`. The ray through p meets the segment if
    |side| <= depth, at 1 / depth of the way to p, so a ray-segment test needs no division.
    """

    depth_x: Vec
    depth_y: Vec
    side_x: Vec
    side_y: Vec


@stage
def occluder_of(segment: Segment) -> Occluder:
    """Return a segment's occluder. That of one which is seen edge-on is zeros, and stops no ray."""
    x, y, half_x, half_y = segment
    length = magnitude(half_x, half_y)
    area = x * half_y - y * half_x
    stands = (abs(area) > _SLACK * length) | (x * x + y * y < length * length)
    inverse = simd.select(stands, _sign(area) / simd.maximum(abs(area), _SLACK * length), f32(0))
    lengthened = inverse * length / (length + _SLACK)
    return Occluder(half_y * inverse, -half_x * inverse, -y * lengthened, x * lengthened)


@stage
def _sign(value: Vec) -> Vec:
    return simd.select(value < 0, f32(-1), f32(1))


@stage
def depth_and_side(occluder: Occluder, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    return occluder.depth_x * x + occluder.depth_y * y, occluder.side_x * x + occluder.side_y * y


@stage
def inverse_range(occluder: Occluder, cos: Vec, sin: Vec) -> Vec:
    """Return 1 over the metres at which a ray meets an occluder, or 0 if it misses."""
    depth, side = depth_and_side(occluder, cos, sin)
    return simd.select(abs(side) <= depth, depth, f32(0))


@stage
def facing_sides(pose: Pose, box: Box) -> tuple[Segment, Segment]:
    """Return the end and the flank of a box that face the car. One that does not has no length."""
    x, y, cos, sin = pose
    along, across = rotate_into(pose, x, y)
    to_end = _sign(along) * box.half_length
    to_flank = _sign(across) * box.half_width
    width = simd.select(abs(along) > box.half_length, box.half_width, f32(0))
    length = simd.select(abs(across) > box.half_width, box.half_length, f32(0))
    end = Segment(x - to_end * cos, y - to_end * sin, -width * sin, width * cos)
    return end, Segment(x + to_flank * sin, y - to_flank * cos, length * cos, length * sin)


@stage
def holds_centre(pose: Pose, box: Box) -> Vec:
    """Tell whether the car's centre is inside a box, which then has no facing side."""
    along, across = rotate_into(pose, pose.x, pose.y)
    return (abs(along) <= box.half_length) & (abs(across) <= box.half_width)


@stage
def load_candidates(model: Model, state: State, row: int, first: int) -> tuple[Pose, Box]:
    """Return the poses, in the ego frame, and the boxes of a SIMD block of `candidates`."""
    world = model.world[row]
    at = (scratch_slot(row), first)
    poses = Pose(*simd.gather_records(state.poses, first_box(model, world), state.candidates, at))
    boxes = Box(*simd.gather_records(state.boxes, first_box(model, world), state.candidates, at))
    return view_pose(pose_of(state, row), state.mirror_sign[world], poses), boxes


@stage
def store_box(occluders: Floats, first: int, poses: Pose, boxes: Box) -> None:
    end, flank = facing_sides(poses, boxes)
    store_occluder(occluders, END, first, occluder_of(end))
    store_occluder(occluders, FLANK, first, occluder_of(flank))


@stage
def store_occluder(occluders: Floats, line: int, first: int, occluder: Occluder) -> None:
    simd.store(occluders, (line, first), occluder.depth_x)
    simd.store(occluders, (line + 1, first), occluder.depth_y)
    simd.store(occluders, (line + 2, first), occluder.side_x)
    simd.store(occluders, (line + 3, first), occluder.side_y)


@stage
def occluder_at(occluders: Floats, line: int, at: int) -> Occluder:
    return Occluder(
        occluders[line, at],
        occluders[line + 1, at],
        occluders[line + 2, at],
        occluders[line + 3, at],
    )


@stage
def box_inverse_range(occluders: Floats, at: int, cos: Vec, sin: Vec) -> Vec:
    end = occluder_at(occluders, END, at)
    flank = occluder_at(occluders, FLANK, at)
    return simd.maximum(inverse_range(end, cos, sin), inverse_range(flank, cos, sin))


SIGHT = tuple(
    Feature(f"free_{angle}", "radius", f"to the nearest box within 15° of {angle}° left; up to 1")
    for angle in range(0, 360, 360 // SECTORS)
)


@stage
def observe_sight(model: Model, state: State, row: int, out: Floats) -> None:
    """Write the free distances, and fill the row of `hidden` that the other sensors read."""
    world = model.world[row]
    scratch = scratch_slot(row)
    count = boxes_in_range(model, state, row, _farthest_corner(model, state, row))
    for first in range(0, count, simd.width()):
        poses, boxes = load_candidates(model, state, row, first)
        store_box(state.box_occluders[scratch], first, poses, boxes)
    for first in range(0, state.box_count[world], simd.width()):
        simd.store(state.hidden, (row, first), 0)
    for at in range(count):
        pose, box = _candidate_at(model, state, row, at)
        if magnitude(pose.x, pose.y) <= model.sight_range + box.half_length + box.half_width:
            hidden = _is_hidden(state.box_occluders[scratch], count, at, pose, box)
            state.hidden[row, state.candidates[scratch, at]] = hidden
    for block in range(0, SECTORS, simd.width()):
        first = simd.slot_block(block, SECTORS)
        free = _free_share(model, state, row, count, simd.indices(first))
        simd.write_slots(out, SECTORS, first, simd.indices(first) < SECTORS, (free,))


@stage
def _farthest_corner(model: Model, state: State, row: int) -> Vec:
    """Bound the distance of any point of a box in range, which one out of range may cover."""
    base = first_box(model, model.world[row])
    scratch = scratch_slot(row)
    farthest = model.sight_range
    for at in range(boxes_in_range(model, state, row, model.sight_range)):
        index = base + state.candidates[scratch, at]
        x = state.circle_x[index]
        y = state.circle_y[index]
        radius = state.circle_radius[index]
        farthest = simd.maximum(farthest, magnitude(x - state.x[row], y - state.y[row]) + radius)
    return farthest


@stage
def _candidate_at(model: Model, state: State, row: int, at: int) -> tuple[Pose, Box]:
    world = model.world[row]
    index = max(first_box(model, world) + state.candidates[scratch_slot(row), at], 0)
    pose = view_pose(pose_of(state, row), state.mirror_sign[world], pose_at(state.poses, index))
    return pose, box_at(state.boxes, index)


@stage
def _is_hidden(occluders: Floats, count: int, itself: int, pose: Pose, box: Box) -> bool:
    for side in facing_sides(pose, box):
        step = 0 if side.half_x != 0 or side.half_y != 0 else _STEPS + 1
        while step <= _STEPS:
            covered = _covered_steps(occluders, count, itself, side, step)
            if covered == 0:
                return False
            step += covered
    return not holds_centre(pose, box)


@stage
def _covered_steps(occluders: Floats, count: int, itself: int, side: Segment, step: int) -> int:
    """Return the most points of a side in a row, from this one on, that one occluder covers."""
    stride_x = side.half_x * f32(2 / _STEPS)
    stride_y = side.half_y * f32(2 / _STEPS)
    from_middle = f32(step - _STEPS // 2)
    x = side.x + from_middle * stride_x
    y = side.y + from_middle * stride_y
    longest = simd.full(f32(0))
    for first in range(0, count, simd.width()):
        is_other = (simd.indices(first) < count) & (simd.indices(first) != itself)
        for line in END, FLANK:
            occluder = _load_occluders(occluders, line, first)
            depth, aside = depth_and_side(occluder, x, y)
            covers = is_other & (depth > _BEHIND) & (abs(aside) <= depth)
            if simd.bits(covers):
                steps = _cover_left(occluder, depth, aside, stride_x, stride_y)
                longest = simd.maximum(longest, simd.select(covers, steps, f32(0)))
    return simd.largest(simd.to_int(longest))


@stage
def _load_occluders(occluders: Floats, line: int, first: int) -> Occluder:
    return Occluder(
        simd.load(occluders, (line, first)),
        simd.load(occluders, (line + 1, first)),
        simd.load(occluders, (line + 2, first)),
        simd.load(occluders, (line + 3, first)),
    )


@stage
def _cover_left(occluder: Occluder, depth: Vec, aside: Vec, stride_x: Vec, stride_y: Vec) -> Vec:
    """Return the strides, at least one, that take a point out of an occluder's shadow."""
    deeper, further = depth_and_side(occluder, stride_x, stride_y)
    strides = _strides_to_use_up(depth - _BEHIND, deeper)
    strides = simd.minimum(strides, _strides_to_use_up(depth - aside, deeper - further))
    strides = simd.minimum(strides, _strides_to_use_up(depth + aside, deeper + further))
    return simd.clip(strides, f32(0), f32(_STEPS)) + f32(1)


@stage
def _strides_to_use_up(margin: Vec, gain: Vec) -> Vec:
    return simd.select(gain < 0, -margin / gain, f32(_STEPS))


@stage
def _free_share(model: Model, state: State, row: int, count: int, sector: Vec) -> Vec:
    """Within a sector a box is nearest on one of the two borders, or else where it is nearest."""
    right_cos, right_sin = cos_sin(wrap_angle((simd.to_float(sector) - f32(0.5)) * _SECTOR))
    left_cos, left_sin = cos_sin(wrap_angle((simd.to_float(sector) + f32(0.5)) * _SECTOR))
    occluders = state.box_occluders[scratch_slot(row)]
    at_full_range = f32(1) / model.radius
    nearest = simd.full(at_full_range)
    for at in range(count):
        pose, box = _candidate_at(model, state, row, at)
        x, y = _nearest_point(pose, box)
        within = (right_cos * y > right_sin * x) & (left_cos * y < left_sin * x)
        inner = simd.select(within, f32(1) / magnitude(x, y), f32(0))
        on_right = box_inverse_range(occluders, at, right_cos, right_sin)
        on_left = box_inverse_range(occluders, at, left_cos, left_sin)
        nearest = simd.maximum(simd.maximum(nearest, inner), simd.maximum(on_right, on_left))
    return simd.select(nearest > at_full_range, at_full_range / nearest, f32(1))


@stage
def _nearest_point(pose: Pose, box: Box) -> tuple[Vec, Vec]:
    along, across = rotate_into(pose, pose.x, pose.y)
    along -= simd.clip(along, -box.half_length, box.half_length)
    across -= simd.clip(across, -box.half_width, box.half_width)
    return along * pose.cos - across * pose.sin, along * pose.sin + across * pose.cos
