"""Collision detection between a car and other boxes or road edges, and who is at fault.

The broadphase for boxes culls by bounding circles, and then by a swept SAT at constant velocities.
The narrowphase is continuous collision detection (CCD): both boxes are moved and turned along the
step, in substeps. The broadphase for edges is the road grid, and their narrowphase is SAT.

`off_road` means touching a road edge. No car crosses one unflagged, but under
`on_infraction="ignore"` the flag clears once the car is wholly beyond.
"""

import math
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.drive.geometry import (
    Box,
    Pose,
    Segment,
    SegmentAttrs,
    box_at,
    box_touches_segment,
    boxes_touch,
    ground_z_at,
    magnitude,
    pose_at,
    rotate_into,
    scaled,
    segment_at,
    squared_distance_to_segment,
    swept_boxes_touch,
)
from worldbatch.drive.stages.boxes import (
    box_of,
    first_box,
    is_on_same_level,
    load_circles,
    load_ground_z,
    pose_of,
    row_of_box,
)
from worldbatch.drive.stages.logs import find_entry, frame_of
from worldbatch.drive.stages.roads import cell_at, lane_of
from worldbatch.drive.stages.traffic.slots import is_driven
from worldbatch.drive.tables import GRID_REACH, LEVEL_GAP, Model, State
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_MOST_EDGE_SUBSTEPS = f32(1024)

_SLACK = f32(1.5)  # m/s, for what a constant velocity misses of a step
_SUBSTEP = f32(0.1)  # metres between the tests along a step
_MOST_SUBSTEPS = f32(8192)
# PufferDrive's rules of fault, which follow nuPlan's.
_STANDING = f32(0.2)  # m/s
_BEHIND = f32(math.cos(math.radians(150)))
_LANE_REACH = f32(2.05)  # metres from a lane's centre, beyond which a car's side has left it


@stage
def _with_margin(model: Model, box: Box) -> Box:
    margin = model.safety_margin * f32(0.5)
    return Box(box.half_length + margin, box.half_width + margin, box.velocity_x, box.velocity_y)


@stage
def collision_box(model: Model, state: State, row: int) -> Box:
    """Return a car's box with the safety margin."""
    return _with_margin(model, box_of(state, row))


@stage
def edge_box(model: Model, state: State, row: int) -> Box:
    """Return the smaller box that must keep off road edges, which maps draw too tightly."""
    return _with_margin(model, scaled(box_of(state, row), model.edge_ratio))


@stage
def touches_box(
    model: Model, state: State, world: int, pose: Pose, box: Box, ground_z: Vec, itself: int
) -> bool:
    """Test a box where it is against a world's boxes but `itself`: bounding circles, then SAT."""
    base = first_box(model, world)
    count = state.box_count[world]
    for first in range(0, count, simd.width()):
        x, y, radius = load_circles(state, base + first)
        x, y = rotate_into(pose, x - pose.x, y - pose.y)
        near = (abs(x) <= box.half_length + radius) & (abs(y) <= box.half_width + radius)
        near &= (simd.indices(first) < count) & (simd.indices(first) != itself)
        if simd.count(near):
            if model.is_layered[state.scene[world]]:
                near &= abs(load_ground_z(state, base + first) - ground_z) < LEVEL_GAP
            poses = Pose(*simd.load_records(state.poses, base + first))
            boxes = Box(*simd.load_records(state.boxes, base + first))
            if simd.count(near & boxes_touch(pose, box, poses, boxes)):
                return True
    return False


@stage
def touches_other(model: Model, state: State, row: int) -> bool:
    pose = pose_of(state, row)
    box = collision_box(model, state, row)
    itself = state.box_index[row]
    return touches_box(model, state, model.world[row], pose, box, state.ground_z[row], itself)


@stage
def overlaps_core(model: Model, state: State, world: int, row: int) -> bool:
    """Tell whether a car that is not yet listed lies deep in another box."""
    pose = pose_of(state, row)
    core = _with_margin(model, scaled(box_of(state, row), model.core_ratio))
    if not touches_box(model, state, world, pose, core, state.ground_z[row], -1):
        return False
    for at in range(first_box(model, world), first_box(model, world) + state.box_count[world]):
        other_pose = pose_at(state.poses, at)
        other_box = scaled(box_at(state.boxes, at), model.core_ratio)
        is_level = is_on_same_level(model, state, world, state.ground_z[row], at)
        if is_level and boxes_touch(pose, core, other_pose, other_box):
            return True
    return False


@stage
def touches_edge(model: Model, scene: int, pose: Pose, box: Box, ground_z: Vec) -> bool:
    """Test a box where it is against the road edges of its level."""
    start, count = touchable_edges(model, scene, pose)
    touching = touches_listed_edge(model, scene, start, count, pose, box)
    if _is_listing_enough(model, scene, box, touching):
        return touching
    return _touches_any_edge(model, scene, pose, box, ground_z)


@stage
def _is_listing_enough(model: Model, scene: int, box: Box, touching: bool) -> bool:
    if touching:
        return not model.is_layered[scene]
    return bool(
        box.half_length * box.half_length + box.half_width * box.half_width
        <= GRID_REACH * GRID_REACH
    )


@stage
def touchable_edges(model: Model, scene: int, pose: Pose) -> tuple[int, int]:
    """Return where the grid lists the edges that a box at a pose could touch, and how many."""
    cell = cell_at(model, scene, pose.x, pose.y)
    return cell.start + cell.lane_count, cell.touchable_count


@stage
def touches_listed_edge(
    model: Model, scene: int, start: int, count: int, pose: Pose, box: Box
) -> bool:
    """Test the `touchable_edges`, whatever their level."""
    start = max(start, 0)
    base = model.first_segment[scene]
    touching = False
    for first in range(0, count, simd.width()):
        edges = Segment(*simd.gather_records(model.segments, base, model.cell_lists, start + first))
        touching |= box_touches_segment(pose, box, edges) & (simd.indices(first) < count)
    return simd.count(touching) > 0


@stage(inline=False)
def _touches_any_edge(model: Model, scene: int, pose: Pose, box: Box, ground_z: Vec) -> bool:
    """Take the slow way, for a box that the grid is not made for, or where levels matter."""
    base = model.first_segment[scene] + model.lane_count[scene]
    count = model.edge_count[scene]
    for first in range(0, count, simd.width()):
        edges = Segment(*simd.load_records(model.segments, base + first))
        touching = box_touches_segment(pose, box, edges) & (simd.indices(first) < count)
        if simd.count(touching) and model.is_layered[scene]:
            attrs = SegmentAttrs(*simd.load_records(model.segment_attrs, base + first))
            touching &= abs(ground_z_at(pose.x, pose.y, edges, attrs) - ground_z) < LEVEL_GAP
        if simd.count(touching):
            return True
    return False


@stage
def may_need_sweep(model: Model, state: State, scene: int, row: int, pose: Pose, box: Box) -> bool:
    """Tell whether `sweeps_edge` could overrule what the listed edges gave as `off_road`."""
    ahead, aside = rotate_into(pose, state.moved_x[row], state.moved_y[row])
    has_jumped = (abs(ahead) > f32(2) * box.half_length) | (abs(aside) > f32(2) * box.half_width)
    return bool(has_jumped or not _is_listing_enough(model, scene, box, state.off_road[row]))


@stage
def sweeps_edge(model: Model, state: State, scene: int, row: int) -> bool:
    """CCD against edges: test the box in substeps that are too short to tunnel through one."""
    end = pose_of(state, row)
    box = edge_box(model, state, row)
    moved_x = state.moved_x[row]
    moved_y = state.moved_y[row]
    ahead, aside = rotate_into(end, moved_x, moved_y)
    box_lengths = simd.maximum(abs(ahead) / box.half_length, abs(aside) / box.half_width) * f32(0.5)
    substeps = 1 + int(simd.minimum(box_lengths, _MOST_EDGE_SUBSTEPS))
    for substep in range(substeps):
        back = f32(substep) / f32(substeps)
        pose = Pose(end.x - back * moved_x, end.y - back * moved_y, end.cos, end.sin)
        if touches_edge(model, scene, pose, box, state.ground_z[row]):
            return True
    return False


class Move(NamedTuple):
    """How a box moved in the last step."""

    x: Vec
    y: Vec
    turn: Vec


class MovingBox(NamedTuple):
    pose: Pose
    box: Box
    move: Move


class Contact(NamedTuple):
    collided: bool
    at_fault: bool
    initial_overlap: bool  # an overlap from the car's start goes on


@stage
def _broadphase(model: Model, state: State, row: int, first: int) -> int:
    """Return a bit for each box of a SIMD block that a car may have touched in the last step."""
    world = model.world[row]
    pose = pose_of(state, row)
    length, width, _, _ = collision_box(model, state, row)
    moved_x = state.moved_x[row]
    moved_y = state.moved_y[row]
    slack = _SLACK * model.time_step
    box = Box(length + slack, width + slack, moved_x * model.step_rate, moved_y * model.step_rate)
    ahead, aside = rotate_into(pose, moved_x, moved_y)
    at = first_box(model, world) + first
    x, y, radius = load_circles(state, at)
    x, y = rotate_into(pose, x - pose.x, y - pose.y)
    near = (abs(x) <= box.half_length + abs(ahead) + radius) & (
        abs(y) <= box.half_width + abs(aside) + radius
    )
    near &= simd.indices(first) < state.box_count[world]
    near &= simd.indices(first) != state.box_index[row]
    if not simd.bits(near):
        return 0
    if model.is_layered[state.scene[world]]:
        near &= abs(load_ground_z(state, at) - state.ground_z[row]) < LEVEL_GAP
    poses = Pose(*simd.load_records(state.poses, at))
    boxes = Box(*simd.load_records(state.boxes, at))
    return simd.bits(near & swept_boxes_touch(pose, box, poses, boxes, -model.time_step))


@stage
def may_touch(model: Model, state: State, row: int) -> bool:
    """Tell whether the broadphase finds any box for the narrowphase to test."""
    world = model.world[row]
    for first in range(0, state.box_count[world], simd.width()):
        if _broadphase(model, state, row, first):
            return True
    return bool(state.has_teleport[world])


@stage(inline=False)
def find_contact(model: Model, state: State, row: int) -> Contact:
    """Return whether a car collided, whether by its fault, and whether its start still overlaps.

    An overlap that a car started with counts only once the boxes' cores touch. Fault is judged
    as a contact begins, or a car that is driven through would be blamed in the end.
    """
    world = model.world[row]
    collided = False
    at_fault = False
    keeps_overlap = False
    for first in range(0, state.box_count[world], simd.width()):
        candidates = _broadphase(model, state, row, first)
        if state.has_teleport[world]:
            candidates |= _rows_among(model, state, row, first)
        while candidates:
            at = first_box(model, world) + first + simd.first_bit(candidates)
            candidates &= candidates - 1
            touches, is_blamed, still_overlaps = _collide_pair(model, state, row, at)
            collided |= touches
            at_fault |= is_blamed
            keeps_overlap |= still_overlaps
    return Contact(collided, at_fault, keeps_overlap)


@stage
def _rows_among(model: Model, state: State, row: int, first: int) -> int:
    """Return a bit for each other car with a row, which may have leapt from anywhere."""
    world = model.world[row]
    found = 0
    for place in range(first, min(first + simd.width(), state.box_count[world])):
        at = first_box(model, world) + place
        is_car = row_of_box(model, state, world, at) not in (-1, row)
        if is_car and is_on_same_level(model, state, world, state.ground_z[row], at):
            found |= 1 << (place - first)
    return found


@stage
def _collide_pair(model: Model, state: State, row: int, at: int) -> tuple[bool, bool, bool]:
    """The narrowphase for one pair. It returns the fields of a `Contact`."""
    pose = pose_of(state, row)
    box = collision_box(model, state, row)
    move = _move_of_row(model, state, row)
    other_pose = pose_at(state.poses, at)
    other_box = box_at(state.boxes, at)
    other_move = _move_of_box(model, state, model.world[row], at)
    still_overlaps = False
    if boxes_touch(
        _rewind(pose, move, f32(1)), box, _rewind(other_pose, other_move, f32(1)), other_box
    ):
        touches = boxes_touch(pose, box, other_pose, other_box)
        share = f32(0)
        is_new = not state.in_contact[row]
        if touches and state.initial_overlap[row]:
            core = model.core_ratio
            still_overlaps = True
            touches = boxes_touch(pose, scaled(box, core), other_pose, scaled(other_box, core))
    else:
        share = _time_of_impact(
            MovingBox(pose, box, move), MovingBox(other_pose, other_box, other_move)
        )
        touches = share >= 0
        is_new = True
    if not (touches and is_new):
        return touches, False, still_overlaps
    own = MovingBox(_rewind(pose, move, share), box, move)
    other = MovingBox(_rewind(other_pose, other_move, share), other_box, other_move)
    return True, _is_at_fault(model, state, row, own, other), still_overlaps


@stage
def _move_of_row(model: Model, state: State, row: int) -> Move:
    if state.status[row] != LIVE:
        return Move(f32(0), f32(0), f32(0))
    return Move(state.moved_x[row], state.moved_y[row], state.yaw_rate[row] * model.time_step)


@stage
def _move_of_box(model: Model, state: State, world: int, at: int) -> Move:
    row = row_of_box(model, state, world, at)
    owner = state.owners[at]
    if row >= 0:
        return _move_of_row(model, state, row)
    if is_driven(model, state, world, owner) or not model.has_logs:
        box = box_at(state.boxes, at)
        return Move(box.velocity_x * model.time_step, box.velocity_y * model.time_step, f32(0))
    entry = find_entry(model, state.scene[world], max(frame_of(state, world) - 1, 0), owner)
    if entry < 0:
        return Move(f32(0), f32(0), f32(0))
    x, y, cos, sin = pose_at(state.poses, at)
    before = pose_at(model.log_poses, entry)
    cos, sin = rotate_into(before, cos, sin)
    # A tracker that swaps a box's ends has not seen it spin.
    return Move(x - before.x, y - before.y, trig.angle_of(cos, sin) if cos > 0 else f32(0))


@stage
def _rewind(pose: Pose, move: Move, share: Vec) -> Pose:
    """Return where a box was, this share of the step ago."""
    cos, sin = trig.cos_sin(move.turn * share)
    cos, sin = rotate_into(Pose(f32(0), f32(0), cos, sin), pose.cos, pose.sin)
    return Pose(pose.x - move.x * share, pose.y - move.y * share, cos, sin)


@stage
def _time_of_impact(own: MovingBox, other: MovingBox) -> Vec:
    """Return the fraction of the step that was left when two boxes first touched, or -1.

    Substeps of at most 0.1 m of relative motion are tested by SAT, a SIMD block at a time.
    """
    pose, box, move = own
    other_pose, other_box, other_move = other
    swing = abs(move.turn) * box.half_length + abs(other_move.turn) * other_box.half_length
    way = magnitude(move.x - other_move.x, move.y - other_move.y) + swing
    reach = box.half_length + box.half_width + other_box.half_length + other_box.half_width
    if magnitude(pose.x - other_pose.x, pose.y - other_pose.y) > way + reach:
        return f32(-1)
    substeps = 1 + int(simd.minimum(way / _SUBSTEP, _MOST_SUBSTEPS))
    for first in range(0, substeps, simd.width()):
        left = substeps - 1 - simd.indices(first)
        shares = simd.to_float(left) / f32(substeps)
        then = _rewind(pose, move, shares)
        its_then = _rewind(other_pose, other_move, shares)
        earliest = simd.largest(simd.select(boxes_touch(then, box, its_then, other_box), left, -1))
        if earliest >= 0:
            return f32(earliest) / f32(substeps)
    return f32(-1)


@stage
def _is_at_fault(model: Model, state: State, row: int, own: MovingBox, other: MovingBox) -> bool:
    """Apply PufferDrive's rules of fault to two boxes at their time of impact."""
    pose, box, move = own
    other_pose, other_box, other_move = other
    if magnitude(move.x, move.y) * model.step_rate <= _STANDING:
        return False
    if magnitude(other_move.x, other_move.y) * model.step_rate <= _STANDING:
        return True
    x, y, cos, sin = pose
    ahead, aside = rotate_into(pose, other_pose.x - x, other_pose.y - y)
    if ahead + box.half_length < _BEHIND * magnitude(ahead + box.half_length, aside):
        return False
    bumper = Segment(
        x + box.half_length * cos,
        y + box.half_length * sin,
        -sin * box.half_width,
        cos * box.half_width,
    )
    lane, misfit = lane_of(model, state, row)
    if misfit >= 1 or box_touches_segment(other_pose, other_box, bumper):
        return True
    offset = simd.sqrt(squared_distance_to_segment(x, y, segment_at(model.segments, lane)))
    return bool(offset + box.half_width > _LANE_REACH)
