"""The stages after the physics: contacts, tracking errors, falls and the gait clock."""

import math

from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.jit.trig import PI, TWO_PI, cos_sin
from worldbatch.rigid.legged.events import sample_command
from worldbatch.rigid.legged.tables import Model, State
from worldbatch.rigid.math import ONE, ZERO

_TOUCHING = f32(0.002)  # metres


@stage
def post_physics(model: Model, state: State, row: int) -> None:
    """Keep what the rewards need of the last time step."""
    state.unsensed[row] = 1
    state.has_collided[row] = _has_collided(model, state, row)
    state.power[row] = ZERO
    for index in range(len(model.driven_actuator) * (not state.faulty[row])):
        actuator = model.driven_actuator[index]
        if model.has_muscles:
            speed = state.actuator_velocity[row, actuator]
        else:
            speed = state.qvel[row, model.driven_dof[index]]
        state.power[row] += abs(state.actuator_force[row, actuator] * speed)


@stage
def _has_collided(model: Model, state: State, row: int) -> bool:
    for contact in range(state.contact_count[row, 0]):
        pair = state.contact_pair[row, contact]
        first = model.pair_geom[pair, 0]
        second = model.pair_geom[pair, 1]
        if model.geom_is_foot[first] == model.geom_is_foot[second]:
            return True
    return False


@stage
def is_moving(state: State, row: int) -> bool:
    """Tell whether the command is not zero."""
    return bool(state.command[row, 0] or state.command[row, 1] or state.command[row, 2])


@stage
def is_touching(state: State, row: int, foot: int) -> bool:
    return bool(state.foot_height[row, foot] < _TOUCHING)


@stage
def clock_signal(phase: float) -> tuple[float, float]:
    """Return the cosine and sine of a phase from 0 to 1."""
    cos, sin = cos_sin(f32(phase) * TWO_PI - PI)
    return -cos, -sin


@stage
def evaluate_step(model: Model, state: State, row: int) -> None:
    """Compute the tracking errors, detect falls and leaving the terrain, and resample commands."""
    ahead = state.linear_velocity[row, 0] - state.command[row, 0]
    aside = state.linear_velocity[row, 1] - state.command[row, 1]
    state.velocity_error[row] = math.sqrt(ahead * ahead + aside * aside)
    state.yaw_error[row] = abs(state.angular_velocity[row, 2] - state.command[row, 2])
    state.error_sum[row] += math.sqrt(ahead * ahead + aside * aside)
    state.error_steps[row] += ONE
    state.standing[row] = not is_moving(state, row)
    is_low = state.base_height[row] < model.fallen_share * model.home_height
    state.fallen[row] = state.has_fallen[row] = is_low or state.up[row][2] < model.fallen_share
    for axis in range(2):
        offset = state.base_position[row, axis] - model.ground_centre[axis]
        state.cut_short[row] |= abs(offset) > model.ground_half[axis]
    _follow_gait(model, state, row)
    if state.clock[row] % model.command_steps == 0:
        sample_command(model, state, row)


@stage
def _follow_gait(model: Model, state: State, row: int) -> None:
    """Advance the gait clock, set the feet's target heights, and update swing and slip metrics."""
    moving = is_moving(state, row)
    if moving:
        state.gait_phase[row] = (state.gait_phase[row] + model.gait_rate * model.period) % ONE
    for foot in range(len(model.foot_body)):
        cos, sin = clock_signal((state.gait_phase[row] + model.foot_phase[foot]) % ONE)
        wanted = max(sin, ZERO) * model.swing_height if moving else ZERO
        if wanted:
            state.swing_peak[row, foot] = max(
                state.swing_peak[row, foot], state.foot_height[row, foot]
            )
        elif state.wanted_height[row, foot]:
            state.swings[row] += 1
            change = state.swing_peak[row, foot] - state.mean_swing[row]
            state.mean_swing[row] += change / f32(state.swings[row])
            state.swing_peak[row, foot] = ZERO
        state.wanted_height[row, foot] = wanted
        state.wanted_reach[row, foot] = -cos
        if is_touching(state, row, foot):
            state.footfalls[row] += 1
            change = state.foot_speed[row, foot] - state.mean_slip[row]
            state.mean_slip[row] += change / f32(state.footfalls[row])
    state.swing_height[row] = state.mean_swing[row]
    state.foot_slip[row] = state.mean_slip[row]
