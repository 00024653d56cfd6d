"""Finds the cars that meet a light or a stop sign, and those that run it."""

import math

from numpy import float32 as f32

from worldbatch.drive.geometry import magnitude, record, seen_from, turn_into
from worldbatch.drive.signals import DARK, RED
from worldbatch.drive.stages.bodies import pose_of
from worldbatch.drive.stages.direction import HALF_LANE, OFF_LANES, ONCOMING, lane_direction
from worldbatch.drive.stages.signals import (
    HALT_SPEED,
    HALT_ZONE,
    LEEWAY,
    LINE_REACH,
    approach,
    colour_of,
    is_stop_sign,
)
from worldbatch.drive.tables import FAR, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_START_BRAKING = f32(3)  # m/s²
_ROAD_REACH = f32(15)  # metres to either side within which a line binds a car in an oncoming lane
_TURNING_SPEED = f32(6)  # m/s, up to which a car that passes a red light may be turning at the kerb
_TURNED, _TURNING = (f32(math.sin(math.radians(degrees))) for degrees in (20, 4))
# metres of the nose past the line
_CREEP = f32(4)
_STRAIGHT_ON = f32(12)


@stage
def begin_trip(state: State, world: int, row: int) -> None:
    state.since_halt[row] = f32(0) if abs(state.speed[row]) < HALT_SPEED else FAR
    state.has_met_line[row] = False
    state.red_line[row] = -1
    # A cycle knows nothing of the log, so a car may start too fast to stop for its red.
    speed = state.speed[row] if state.cycles[world] else f32(0)
    state.excused[row] = speed * speed / (f32(2) * _START_BRAKING)


@stage
def nears_line(state: State, row: int) -> bool:
    """Count a step's way, and tell whether it may have crossed a stop line or halted for one."""
    travel = magnitude(state.moved_x[row], state.moved_y[row])
    halted = abs(state.speed[row]) < HALT_SPEED
    has_just_halted = halted and state.since_halt[row] > 0
    state.since_halt[row] = f32(0) if halted else state.since_halt[row] + travel
    state.excused[row] -= travel
    state.signal_clearance[row] -= travel
    return bool(state.signal_clearance[row] <= 0 or has_just_halted)


@stage
def judge_crossing(model: Model, state: State, world: int, row: int) -> None:
    """Find the line that a car's nose has just crossed, and how far the next one can be."""
    scene = state.scene[world]
    crossed = -1
    closest = _ROAD_REACH
    clearance = FAR
    for signal in range(model.signal_count[scene]):
        at = model.first_signal[scene] + signal
        gap, beside, rules = approach(model, state, row, at)
        clearance = simd.minimum(clearance, simd.maximum(abs(gap), abs(beside) - _ROAD_REACH))
        advance = turn_into(record(model.signal_poses, at), state.moved_x[row], state.moved_y[row])
        if rules and gap < 0 <= gap + advance[0] and abs(beside) < closest:
            crossed = signal
            closest = abs(beside)
        if rules and state.since_halt[row] == 0 <= gap < HALT_ZONE and abs(beside) < HALF_LANE:
            _meet(model, state, row, signal)
    if crossed >= 0 and _is_bound(model, state, row, closest):
        _cross(model, state, row, crossed)
    if state.red_line[row] >= 0:
        _follow_up_red(model, state, row)
    state.signal_clearance[row] = f32(0) if state.red_line[row] >= 0 else clearance - f32(0.01)


@stage
def _is_bound(model: Model, state: State, row: int, beside: Vec) -> bool:
    """A line binds its own lane and oncoming ones, but no other lane of its direction."""
    if beside < HALF_LANE:
        return True
    direction = lane_direction(model, state, row)
    return bool(direction == ONCOMING or (direction == OFF_LANES and beside < LINE_REACH))


@stage
def _meet(model: Model, state: State, row: int, signal: int) -> None:
    if not state.has_met_line[row]:
        world = model.world[row]
        state.met_stop_sign[row] = is_stop_sign(model, state.scene[world], signal)
        state.met_light[row] = colour_of(model, state, world, signal) != DARK
        state.has_met_line[row] = state.met_stop_sign[row] or state.met_light[row]


@stage
def _cross(model: Model, state: State, row: int, signal: int) -> None:
    world = model.world[row]
    state.has_met_line[row] &= state.since_halt[row] < HALT_ZONE + LINE_REACH  # or it was another
    _meet(model, state, row, signal)
    state.has_met_line[row] = False
    rolled = state.since_halt[row] > HALT_ZONE
    state.ran_stop_sign[row] = rolled and is_stop_sign(model, state.scene[world], signal)
    excused = state.excused[row] + magnitude(state.moved_x[row], state.moved_y[row]) > LEEWAY
    if colour_of(model, state, world, signal) == RED and not excused:
        if model.turn_on_red and abs(state.speed[row]) < _TURNING_SPEED:
            state.red_line[row] = signal
        else:
            state.ran_red_light[row] = True


@stage
def _follow_up_red(model: Model, state: State, row: int) -> None:
    """Judge a car that passed a red light slowly, once it shows where it is going."""
    world = model.world[row]
    signal = state.red_line[row]
    line = record(model.signal_poses, model.first_signal[state.scene[world]] + signal)
    along, _, _, turn = seen_from(line, pose_of(state, row))
    beyond = along + state.length[row] * f32(0.5)
    # On a map of one-way streets alone, the kerb is on the right as the policy sees it.
    side = model.driving_side[state.scene[world]]
    turn *= f32(side) if side else state.handedness[world]
    is_over = state.reached_goal[row] or state.clock[world] >= state.horizon[world]
    is_red = colour_of(model, state, world, signal) == RED
    if turn < -(_TURNING if is_over else _TURNED) or (beyond < _CREEP and (is_over or not is_red)):
        state.red_line[row] = -1
    elif turn > _TURNED or beyond > _STRAIGHT_ON or is_over:
        state.red_line[row] = -1
        state.ran_red_light[row] = True
