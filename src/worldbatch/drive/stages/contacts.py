"""Continuous collision detection between a car and the other bodies, and who is at fault.

A SIMD test at constant velocities picks the few cars that may have touched anything. For those,
both boxes are moved and turned along the step.
"""

import math
from typing import TypeAlias

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.drive.geometry import (
    box_touches_segment,
    boxes_meet,
    boxes_touch,
    magnitude,
    record,
    scaled,
    squared_distance_to_segment,
    turn_into,
)
from worldbatch.drive.stages.bodies import (
    circles_at,
    first_body,
    is_level_with,
    levels_at,
    pose_of,
    row_of_body,
)
from worldbatch.drive.stages.collision import judged_body
from worldbatch.drive.stages.logs import find_entry, frame_of
from worldbatch.drive.stages.own_lane import lane_of
from worldbatch.drive.stages.traffic.slots import is_driven
from worldbatch.drive.tables import LEVEL_GAP, RATE, STEP, Model, State
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

Move: TypeAlias = tuple[Vec, Vec, Vec]  # along x and y, and the turn
Mover: TypeAlias = tuple[Records, Records, Move]  # a pose, a body, and its move in the last step

_SLACK = f32(0.15)  # metres, for what a constant velocity misses of a step
# metres between the tests along a step
_STRIDE = f32(0.1)
_MOST_STRIDES = f32(8192)
# PufferDrive's rules of fault, which follow nuPlan's.
_STANDING = f32(0.2)  # m/s
_BEHIND = f32(math.cos(math.radians(150)))
_LANE_REACH = f32(2.05)  # metres from a lane's centre, beyond which a car's side has left it


@stage
def _suspects(model: Model, state: State, row: int, first: int) -> int:
    """Return a bit for each body from place `first` on that a car may have touched."""
    world = model.world[row]
    pose = pose_of(state, row)
    length, width, _, _ = judged_body(model, state, row)
    moved_x = state.moved_x[row]
    moved_y = state.moved_y[row]
    body = length + _SLACK, width + _SLACK, moved_x * RATE, moved_y * RATE
    ahead, aside = turn_into(pose, moved_x, moved_y)
    at = first_body(model, world) + first
    x, y, radius = circles_at(state, at)
    x, y = turn_into(pose, x - pose[0], y - pose[1])
    near = (abs(x) <= body[0] + abs(ahead) + radius) & (abs(y) <= body[1] + abs(aside) + radius)
    near &= simd.indices(first) < state.body_count[world]
    near &= simd.indices(first) != state.body[row]
    if not simd.bits(near):
        return 0
    if model.is_layered[state.scene[world]]:
        near &= abs(levels_at(state, at) - state.level[row]) < LEVEL_GAP
    poses = simd.load_records(state.poses, at)
    bodies = simd.load_records(state.bodies, at)
    return simd.bits(near & boxes_meet(pose, body, poses, bodies, -STEP))


@stage
def may_touch(model: Model, state: State, row: int) -> bool:
    world = model.world[row]
    for first in range(0, state.body_count[world], simd.width()):
        if _suspects(model, state, row, first):
            return True
    return bool(state.has_leaper[world])


@stage(inline=False)
def find_contact(model: Model, state: State, row: int) -> tuple[bool, bool, bool]:
    """Return whether a car collided, whether by its fault, and whether its start still overlaps.

    An overlap that a car started with counts only once the boxes' cores touch. Fault is judged
    as a contact begins, or a car that is driven through would be blamed in the end.
    """
    world = model.world[row]
    collided = False
    at_fault = False
    keeps_overlap = False
    for first in range(0, state.body_count[world], simd.width()):
        suspects = _suspects(model, state, row, first)
        at = first_body(model, world) + first
        if state.has_leaper[world]:
            suspects |= _rows_among(model, state, row, first)
        while suspects:
            if suspects & 1:
                touches, is_blamed, still_overlaps = _judge_pair(model, state, row, at)
                collided |= touches
                at_fault |= is_blamed
                keeps_overlap |= still_overlaps
            suspects >>= 1
            at += 1
    return collided, at_fault, keeps_overlap


@stage
def _rows_among(model: Model, state: State, row: int, first: int) -> int:
    """Return a bit for each other car with a row, which may have leapt from anywhere."""
    world = model.world[row]
    found = 0
    for place in range(first, min(first + simd.width(), state.body_count[world])):
        at = first_body(model, world) + place
        is_car = row_of_body(model, state, world, at) not in (-1, row)
        if is_car and is_level_with(model, state, world, state.level[row], at):
            found |= 1 << (place - first)
    return found


@stage
def _judge_pair(model: Model, state: State, row: int, at: int) -> tuple[bool, bool, bool]:
    pose = pose_of(state, row)
    body = judged_body(model, state, row)
    move = _move_of_row(state, row)
    its_pose = record(state.poses, at)
    its = record(state.bodies, at)
    its_move = _move_of_body(model, state, model.world[row], at)
    still_overlaps = False
    if boxes_touch(_back(pose, move, f32(1)), body, _back(its_pose, its_move, f32(1)), its):
        touches = boxes_touch(pose, body, its_pose, its)
        share = f32(0)
        is_new = not state.in_contact[row]
        if touches and state.initial_overlap[row]:
            core = model.core_ratio
            still_overlaps = True
            touches = boxes_touch(pose, scaled(body, core), its_pose, scaled(its, core))
    else:
        share = _first_touch((pose, body, move), (its_pose, its, its_move))
        touches = share >= 0
        is_new = True
    if not (touches and is_new):
        return touches, False, still_overlaps
    own = _back(pose, move, share)
    other = _back(its_pose, its_move, share)
    is_blamed = _is_at_fault(model, state, row, (own, body, move), (other, its, its_move))
    return True, is_blamed, still_overlaps


@stage
def _move_of_row(state: State, row: int) -> Move:
    if state.status[row] != LIVE:
        return f32(0), f32(0), f32(0)
    return state.moved_x[row], state.moved_y[row], state.yaw_rate[row] * STEP


@stage
def _move_of_body(model: Model, state: State, world: int, at: int) -> Move:
    row = row_of_body(model, state, world, at)
    owner = state.owners[at]
    if row >= 0:
        return _move_of_row(state, row)
    if is_driven(model, state, world, owner):
        return state.bodies[at, 2] * STEP, state.bodies[at, 3] * STEP, f32(0)
    entry = find_entry(model, state.scene[world], max(frame_of(state, world) - 1, 0), owner)
    if entry < 0:
        return f32(0), f32(0), f32(0)
    (x, y, cos, sin) = record(state.poses, at)
    before = record(model.log_poses, entry)
    cos, sin = turn_into(before, cos, sin)
    # A tracker that swaps a box's ends has not seen it spin.
    return x - before[0], y - before[1], trig.angle_of(cos, sin) if cos > 0 else f32(0)


@stage
def _back(pose: Records, move: Move, share: Vec) -> Records:
    """Return where a body was, this share of the step ago."""
    cos, sin = trig.cos_sin(move[2] * share)
    cos, sin = turn_into((f32(0), f32(0), cos, sin), pose[2], pose[3])
    return pose[0] - move[0] * share, pose[1] - move[1] * share, cos, sin


@stage
def _first_touch(own: Mover, other: Mover) -> Vec:
    """Return the share of the step that was left when two boxes first touched, or -1."""
    (pose, body, move) = own
    (its_pose, its, its_move) = other
    swing = abs(move[2]) * body[0] + abs(its_move[2]) * its[0]
    way = magnitude(move[0] - its_move[0], move[1] - its_move[1]) + swing
    reach = body[0] + body[1] + its[0] + its[1]
    if magnitude(pose[0] - its_pose[0], pose[1] - its_pose[1]) > way + reach:
        return f32(-1)
    strides = 1 + int(simd.minimum(way / _STRIDE, _MOST_STRIDES))
    for first in range(0, strides, simd.width()):
        left = strides - 1 - simd.indices(first)
        shares = simd.to_float(left) / f32(strides)
        then = _back(pose, move, shares)
        its_then = _back(its_pose, its_move, shares)
        earliest = simd.largest(simd.select(boxes_touch(then, body, its_then, its), left, -1))
        if earliest >= 0:
            return f32(earliest) / f32(strides)
    return f32(-1)


@stage
def _is_at_fault(model: Model, state: State, row: int, own: Mover, other: Mover) -> bool:
    (pose, body, move) = own
    (its_pose, its, its_move) = other
    if magnitude(move[0], move[1]) * RATE <= _STANDING:
        return False
    if magnitude(its_move[0], its_move[1]) * RATE <= _STANDING:
        return True
    x, y, cos, sin = pose
    ahead, aside = turn_into(pose, its_pose[0] - x, its_pose[1] - y)
    if ahead + body[0] < _BEHIND * magnitude(ahead + body[0], aside):
        return False
    bumper = x + body[0] * cos, y + body[0] * sin, -sin * body[1], cos * body[1]
    lane, misfit = lane_of(model, state, row)
    if misfit >= 1 or box_touches_segment(its_pose, its, bumper):
        return True
    offset = simd.sqrt(squared_distance_to_segment(x, y, record(model.segments, lane)))
    return bool(offset + body[1] > _LANE_REACH)
