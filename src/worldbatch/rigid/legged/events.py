"""Resets: the terrain curriculum, the start pose and commands."""

from typing import Any

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.jit.trig import PI, TWO_PI, cos_sin
from worldbatch.rigid.legged.tables import Model, State
from worldbatch.rigid.math import ALONG_Z, ONE, ZERO, Quat, axis_angle_to_quat
from worldbatch.rigid.task.events import highest_ground, move_to_spot

_DROP = f32(0.05)  # of the robot's height
# The mean tracking error of an episode, as a fraction of the largest command, below which a robot
# moves up a terrain level, and above which it moves down.
_GOOD = f32(0.3)
_BAD = f32(0.45)


@stage
def start_episode(model: Model, state: State, row: int) -> None:
    """Reset a robot: its terrain level, its pose and its command."""
    _choose_terrain_level(model, state, row)
    heading = _place(model, state, row)
    for joint in range(len(model.driven_qpos)):
        shift = random.between(state, row, -ONE, ONE) * model.joint_spread
        if not model.driven_is_tied[joint]:
            state.qpos[row, model.driven_qpos[joint]] += shift
    for foot in range(len(model.foot_body)):
        state.wanted_height[row, foot] = state.swing_peak[row, foot] = ZERO
    state.gait_phase[row] = f32(random.below(state, row, 2)) * f32(0.5)
    state.mean_swing[row] = state.mean_slip[row] = ZERO
    state.error_sum[row] = state.error_steps[row] = ZERO
    state.swings[row] = state.footfalls[row] = 0
    state.has_fallen[row] = state.has_collided[row] = False
    state.power[row] = ZERO
    state.unsensed[row] = 1
    sample_command(model, state, row)
    if model.moving_starts and random.uniform(state, row) < model.moving_starts:
        _set_off(model, state, row, heading)


@stage
def _set_off(model: Model, state: State, row: int, heading: float) -> None:
    """Spread the feet as the walking pattern has them now, and move at the commanded speed."""
    speed = state.command[row, 0]
    reach = stance_reach(model, state, row)
    for foot in range(len(model.foot_body)):
        cos, _ = cos_sin(PI - TWO_PI * ((state.gait_phase[row] + model.foot_phase[foot]) % ONE))
        for joint in range(len(model.driven_qpos)):
            if not model.driven_is_tied[joint]:
                turn = reach * cos * model.pattern_sweep[foot, joint]
                state.qpos[row, model.driven_qpos[joint]] += turn
    cos, sin = cos_sin(heading)
    x = speed * model.home_forward[0]
    y = speed * model.home_forward[1]
    state.qvel[row, model.free_dof] = cos * x - sin * y
    state.qvel[row, model.free_dof + 1] = sin * x + cos * y


@stage
def stance_reach(model: Model, state: State, row: int) -> Any:
    """Return half of the way that the base goes in a foot's stance, at the commanded speed."""
    return state.command[row, 0] / (f32(4) * model.gait_rate)


@stage
def sample_command(model: Model, state: State, row: int) -> None:
    """Sample a velocity command, unless the user steers. The same numbers are drawn either way."""
    stands = random.uniform(state, row) < model.standing_share
    for axis in range(3):
        drawn = random.between(state, row, -ONE, ONE) * model.command_range[axis]
        if not state.steered[row]:
            state.command[row, axis] = ZERO if stands else model.command_centre[axis] + drawn


@stage
def _choose_terrain_level(model: Model, state: State, row: int) -> None:
    """Move a robot through the terrain curriculum (after Rudin et al., 2022) by tracking error.

    One that masters the hardest level draws any, so that it forgets none.
    """
    levels = len(model.start_spot)
    level = state.terrain_level[row]
    scale = state.error_steps[row] * model.fastest_command
    if state.episode[row] == 0:
        level = 0
    elif state.has_fallen[row] or state.error_sum[row] > _BAD * scale:
        level = max(level - 1, 0)
    elif state.error_sum[row] < _GOOD * scale:
        level += 1
    state.terrain_level[row] = level if level < levels else random.below(state, row, levels)


@stage
def _place(model: Model, state: State, row: int) -> float:
    """Put a robot just above a start spot of its level, and return its random heading."""
    first = model.free_qpos
    move_to_spot(model, state, row, state.terrain_level[row])
    heading = random.between(state, row, -PI, PI)
    cos, sin = cos_sin(heading)
    highest = highest_ground(model, state, row, cos, sin)
    state.qpos[row, first + 2] += highest + _DROP * model.home_height
    home = model.home[first + 3 :]
    turned = axis_angle_to_quat(ALONG_Z, heading) @ Quat(home[0], home[1], home[2], home[3])
    for index in range(4):
        state.qpos[row, first + 3 + index] = turned[index]
    return heading
