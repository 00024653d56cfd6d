"""Inverse dynamics: the expert actions that keep a car on its log, under each dynamics model.

Each is closed-loop, worked out from where the car is now. So errors do not add up, and a car that a
policy has driven away is steered back. Cars that cannot move sideways use pure pursuit of a point
some steps ahead, which smooths the log's noise.
"""

import math

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.drive.geometry import magnitude, pose_at, relative_pose, rotate_into
from worldbatch.drive.stages.boxes import pose_of
from worldbatch.drive.stages.dynamics import steering_speed, wheelbase
from worldbatch.drive.stages.logs import own_entry
from worldbatch.drive.tables import STEP, Model, State
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_BICYCLE_AIM = 5  # steps
_JERK_AIM = 8  # steps
_LONGEST_GAP = 30  # steps of a log across which a car is guided
_BLUR = f32(0.5)  # metres; the bearing of a nearer point is mostly noise


@stage
def mark_experts(model: Model, state: State, row: int) -> None:
    """Note whether a row has a next entry in its log, and give it the action that does nothing."""
    live = state.status[row] == LIVE
    state.expert_valid[row] = live and own_entry(model, state, row, 1) >= 0
    for which in range(state.expert_action.shape[1]):
        set_expert_control(model, state, row, which, f32(0))


@stage
def set_expert_control(model: Model, state: State, row: int, which: int, value: Vec) -> None:
    """Write the action that comes closest to a control's value."""
    if which > 0:
        value *= state.mirror_sign[model.world[row]]
    if model.continuous:
        share = value / simd.maximum(model.action_ranges[which], f32(1e-30))
        state.expert_action[row, which] = simd.clip(share, f32(-1), f32(1))
        return
    grids = model.action_grids
    best = 0
    for choice in range(grids.shape[1]):
        if abs(grids[which, choice] - value) < abs(grids[which, best] - value):
            best = choice
    state.expert_action[row, which] = best


@stage
def _logged_ahead(model: Model, state: State, row: int, steps: int) -> tuple[int, int]:
    """Return the entry this many steps ahead, or the first after a gap there, or the last before.

    With it comes how many steps ahead it is. It is -1 if there is none.
    """
    for tried in range(_LONGEST_GAP + steps):
        ahead = steps + tried if tried < _LONGEST_GAP else steps - 1 - (tried - _LONGEST_GAP)
        entry = own_entry(model, state, row, ahead)
        if entry >= 0:
            return entry, ahead
    return -1, steps


@stage
def _aim(model: Model, state: State, row: int, steps: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Return a point of the log in the car's frame, the arc to it, and the seconds until then."""
    entry, ahead = _logged_ahead(model, state, row, steps)
    seconds = f32(max(ahead, steps)) * STEP
    pose = pose_of(state, row)
    if entry < 0:
        return state.speed[row] * seconds, f32(0), state.speed[row] * seconds, seconds
    beyond = seconds - f32(ahead) * STEP  # the log's end
    logged = pose_at(model.log_poses, entry)
    to_x = logged.x + model.log_velocities[entry, 0] * beyond - pose.x
    to_y = logged.y + model.log_velocities[entry, 1] * beyond - pose.y
    x, y = rotate_into(pose, to_x, to_y)
    return x, y, x * (f32(1) + f32(2 / 3) * y * y / (x * x + y * y + f32(4))), seconds


@stage
def _acceleration(state: State, row: int, arc: Vec, seconds: Vec) -> Vec:
    """Return the constant acceleration that covers an arc on time: 2 (s - v t) / t²."""
    return f32(2) * (arc - state.speed[row] * seconds) / (seconds * seconds)


@stage
def _curvature(x: Vec, y: Vec) -> Vec:
    """Return pure pursuit's curvature 2 y / (x² + y²) (Coulter, 1992), faded for a near point."""
    squared = x * x + y * y
    return f32(2) * y * squared / (squared * squared + _BLUR * _BLUR * _BLUR * _BLUR)


@stage
def bicycle_controls(model: Model, state: State, row: int, base: Vec) -> tuple[Vec, Vec]:
    """Return the acceleration and the steering angle, for a car with this wheelbase."""
    x, y, arc, seconds = _aim(model, state, row, _BICYCLE_AIM)
    # The point's bearing is the slip angle, and half the turn that this slip makes on the way.
    bearing = y * x / (x * x + _BLUR * _BLUR)
    slip = bearing * base / (base + magnitude(x, y))
    return _acceleration(state, row, arc, seconds), f32(math.atan(f32(2) * slip))


@stage
def inverse_bicycle(model: Model, state: State, row: int) -> None:
    acceleration, steering = bicycle_controls(model, state, row, wheelbase(model, state, row))
    set_expert_control(model, state, row, 0, acceleration)
    set_expert_control(model, state, row, 1, steering)


@stage
def inverse_invertible(model: Model, state: State, row: int) -> None:
    x, y, arc, seconds = _aim(model, state, row, _BICYCLE_AIM)
    set_expert_control(model, state, row, 0, _acceleration(state, row, arc, seconds))
    set_expert_control(model, state, row, 1, _curvature(x, y))


@stage
def inverse_jerk(model: Model, state: State, row: int) -> None:
    """Choose the steady jerks that arrive on time. A jerk has a third of the effect."""
    x, y, arc, seconds = _aim(model, state, row, _JERK_AIM)
    ahead = _acceleration(state, row, arc, seconds) - state.commanded_acceleration[row]
    aside = _curvature(x, y) * steering_speed(state.speed[row]) - state.commanded_sideways[row]
    set_expert_control(model, state, row, 0, f32(3) * ahead / seconds)
    set_expert_control(model, state, row, 1, f32(3) * aside / seconds)


@stage
def _next_pose(model: Model, state: State, row: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Return how far ahead and aside the next logged pose is, the turn to it, and its speed."""
    entry, ahead = _logged_ahead(model, state, row, 1)
    if entry < 0 or ahead == 0:
        return state.speed[row] * STEP, f32(0), f32(0), state.speed[row]
    logged = pose_at(model.log_poses, entry)
    share = f32(1) / f32(ahead)
    x, y, cos, sin = relative_pose(pose_of(state, row), logged)
    speed = rotate_into(
        logged, model.log_velocities[entry, 0], model.log_velocities[entry, 1]
    ).ahead
    return x * share, y * share, f32(math.atan2(sin, cos)) * share, speed


@stage
def inverse_delta(model: Model, state: State, row: int) -> None:
    controls = _next_pose(model, state, row)[:3]  # ahead, aside and turn
    for which in range(3):
        set_expert_control(model, state, row, which, controls[which])


@stage
def inverse_state(model: Model, state: State, row: int) -> None:
    ahead, aside, turn, speed = _next_pose(model, state, row)
    x, y, cos, sin = pose_of(state, row)
    x = x + ahead * cos - aside * sin
    y = y + ahead * sin + aside * cos
    origin_x, origin_y, cos, sin = pose_at(model.origin, state.scene[model.world[row]])
    out = state.expert_action
    out[row, 0] = origin_x + (x * cos - y * sin)
    out[row, 1] = origin_y + (x * sin + y * cos)
    out[row, 2] = trig.wrap_angle(state.heading[row] + turn + f32(math.atan2(sin, cos)))
    out[row, 3] = speed
