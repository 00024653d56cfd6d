"""Continuous collision detection between a car and the other bodies, and who is at fault.

A SIMD test at constant velocities picks the few cars that may have touched anything. For those,
both boxes are moved and turned along the step.
"""

import math
from typing import TypeAlias

from numpy import float32 as f32

from worldbatch.core import lanes, maths
from worldbatch.core.episodes import LIVE
from worldbatch.core.lanes import Lanes, Records
from worldbatch.core.stage import stage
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
from worldbatch.drive.stages.bodies import circles_at, first_body, levels_at, pose_of, row_of_body
from worldbatch.drive.stages.collision import is_level_with, judged_body
from worldbatch.drive.stages.logs import find_entry, frame_of
from worldbatch.drive.stages.own_lane import lane_of
from worldbatch.drive.stages.traffic.slots import is_driven
from worldbatch.drive.tables import LEVEL_GAP, RATE, STEP, Model, State

Move: TypeAlias = tuple[Lanes, Lanes, Lanes]  # along x and y, and the turn
Mover: TypeAlias = tuple[Records, Records, Move]  # a pose, a body, and its move in the last step

_SLACK = f32(0.15)  # metres, for what a constant velocity misses of a step
_STRIDE, _MOST_STRIDES = f32(0.1), f32(8192)  # metres between the tests along a step
# PufferDrive's rules of fault, which follow nuPlan's.
_STANDING = f32(0.2)  # m/s
_BEHIND = f32(math.cos(math.radians(150)))
_LANE_REACH = f32(2.05)  # metres from a lane's centre, beyond which a car's side has left it


@stage
def may_touch(model: Model, state: State, row: int) -> bool:
    world, pose = model.world[row], pose_of(state, row)
    length, width, _, _ = judged_body(model, state, row)
    moved_x, moved_y = state.moved_x[row], state.moved_y[row]
    body = length + _SLACK, width + _SLACK, moved_x * RATE, moved_y * RATE
    ahead, aside = turn_into(pose, moved_x, moved_y)
    reach_x, reach_y = body[0] + abs(ahead), body[1] + abs(aside)
    base, count = first_body(model, world), state.body_count[world]
    for first in range(0, count, lanes.width()):
        x, y, radius = circles_at(state, base + first)
        x, y = turn_into(pose, x - pose[0], y - pose[1])
        near = (abs(x) <= reach_x + radius) & (abs(y) <= reach_y + radius)
        near &= (lanes.indices(first) < count) & (lanes.indices(first) != state.body[row])
        if lanes.count(near):
            if model.is_layered[state.scene[world]]:
                near &= abs(levels_at(state, base + first) - state.level[row]) < LEVEL_GAP
            poses = lanes.load_records(state.poses, base + first)
            bodies = lanes.load_records(state.bodies, base + first)
            if lanes.count(near & boxes_meet(pose, body, poses, bodies, -STEP)):
                return True
    return bool(state.has_leaper[world])


@stage(inline=False)
def find_contact(model: Model, state: State, row: int) -> tuple[bool, bool, bool]:
    """Return whether a car collided, whether by its fault, and whether its start still overlaps.

    An overlap that a car started with counts only once the boxes' cores touch. Fault is judged
    as a contact begins, or a car that is driven through would be blamed in the end.
    """
    world, pose, body = model.world[row], pose_of(state, row), judged_body(model, state, row)
    move, first = _move_of_row(state, row), first_body(model, world)
    collided = at_fault = is_entangled = False
    for at in range(first, first + state.body_count[world]):
        if at == first + state.body[row] or not _is_within_reach(model, state, row, at):
            continue
        its_pose, its = record(state.poses, at), record(state.bodies, at)
        its_move = _move_of_body(model, state, world, at)
        if boxes_touch(_back(pose, move, f32(1)), body, _back(its_pose, its_move, f32(1)), its):
            touches, share, is_new = boxes_touch(pose, body, its_pose, its), f32(0), False
            if touches and state.entangled[row]:
                core = model.core_ratio
                is_entangled = True
                touches = boxes_touch(pose, scaled(body, core), its_pose, scaled(its, core))
        else:
            share = _first_touch((pose, body, move), (its_pose, its, its_move))
            touches, is_new = share >= 0, True
        collided |= touches
        if touches and (is_new or not state.in_contact[row]):
            own, other = _back(pose, move, share), _back(its_pose, its_move, share)
            at_fault |= _is_at_fault(model, state, row, (own, body, move), (other, its, its_move))
    return collided, at_fault, is_entangled


@stage
def _is_within_reach(model: Model, state: State, row: int, at: int) -> bool:
    world = model.world[row]
    own = first_body(model, world) + state.body[row]
    reach = state.circles[2, at] + state.circles[2, own] + model.safety_margin + f32(2)
    for each in row, row_of_body(model, state, world, at):
        if each >= 0:
            reach += abs(state.moved_x[each]) + abs(state.moved_y[each])
    to_x, to_y = state.circles[0, at] - state.x[row], state.circles[1, at] - state.y[row]
    is_near = abs(to_x) <= reach and abs(to_y) <= reach
    return bool(is_near and is_level_with(model, state, world, state.level[row], at))


@stage
def _move_of_row(state: State, row: int) -> Move:
    if state.status[row] != LIVE:
        return f32(0), f32(0), f32(0)
    return state.moved_x[row], state.moved_y[row], state.yaw_rate[row] * STEP


@stage
def _move_of_body(model: Model, state: State, world: int, at: int) -> Move:
    row, owner = row_of_body(model, state, world, at), state.owners[at]
    if row >= 0:
        return _move_of_row(state, row)
    if is_driven(model, state, world, owner):
        return state.bodies[at, 2] * STEP, state.bodies[at, 3] * STEP, f32(0)
    entry = find_entry(model, state.scene[world], max(frame_of(state, world) - 1, 0), owner)
    if entry < 0:
        return f32(0), f32(0), f32(0)
    (x, y, cos, sin), before = record(state.poses, at), record(model.log_poses, entry)
    cos, sin = turn_into(before, cos, sin)
    # A tracker that swaps a box's ends has not seen it spin.
    return x - before[0], y - before[1], maths.angle_of(cos, sin) if cos > 0 else f32(0)


@stage
def _back(pose: Records, move: Move, share: Lanes) -> Records:
    """Return where a body was, this share of the step ago."""
    cos, sin = maths.cos_sin(move[2] * share)
    cos, sin = turn_into((f32(0), f32(0), cos, sin), pose[2], pose[3])
    return pose[0] - move[0] * share, pose[1] - move[1] * share, cos, sin


@stage
def _first_touch(own: Mover, other: Mover) -> Lanes:
    """Return the share of the step that was left when two boxes first touched, or -1."""
    (pose, body, move), (its_pose, its, its_move) = own, other
    way = magnitude(move[0] - its_move[0], move[1] - its_move[1])
    way += abs(move[2]) * body[0] + abs(its_move[2]) * its[0]
    strides = 1 + int(lanes.minimum(way / _STRIDE, _MOST_STRIDES))
    for left in range(strides - 1, -1, -1):
        share = f32(left) / f32(strides)
        if boxes_touch(_back(pose, move, share), body, _back(its_pose, its_move, share), its):
            return share
    return f32(-1)


@stage
def _is_at_fault(model: Model, state: State, row: int, own: Mover, other: Mover) -> bool:
    (pose, body, move), (its_pose, its, its_move) = own, other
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
    offset = lanes.sqrt(squared_distance_to_segment(x, y, record(model.segments, lane)))
    return bool(offset + body[1] > _LANE_REACH)
