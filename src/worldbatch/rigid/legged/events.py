"""Resets: the terrain curriculum, the start pose, domain randomisation and commands."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.jit.trig import PI, cos_sin
from worldbatch.rigid.legged.tables import Model, State
from worldbatch.rigid.legged.terrain import ground_height
from worldbatch.rigid.math import ALONG_Z, HUGE, ONE, ZERO, Quat, axis_angle_to_quat

_JOINT_SPREAD = f32(0.2)  # of an action
_DROP = f32(0.05)  # of the robot's height
# The mean tracking error of an episode, as a fraction of the largest command, below which a robot
# moves up a terrain level, and above which it moves down.
_GOOD = f32(0.3)
_BAD = f32(0.45)


@stage
def start_episode(model: Model, state: State, row: int) -> None:
    """Reset a robot: its terrain level, its pose, its randomised dynamics and its command."""
    _choose_terrain_level(model, state, row)
    stand_at_home(model, state, row)
    _place(model, state, row)
    _randomise_domain(model, state, row)
    for joint in range(len(model.driven_qpos)):
        shift = random.between(state, row, -_JOINT_SPREAD, _JOINT_SPREAD) * model.action_scale
        if not model.driven_is_tied[joint]:
            state.qpos[row, model.driven_qpos[joint]] += shift
        state.applied_action[row, joint] = state.previous_action[row, joint] = ZERO
    for foot in range(len(model.foot_body)):
        state.wanted_height[row, foot] = state.swing_peak[row, foot] = ZERO
    state.gait_phase[row] = f32(random.below(state, row, 2)) * f32(0.5)
    state.mean_swing[row] = state.mean_slip[row] = ZERO
    state.error_sum[row] = state.error_steps[row] = ZERO
    state.swings[row] = state.footfalls[row] = state.steps[row, 0] = state.contact_count[row, 0] = 0
    state.has_fallen[row] = False
    sample_command(model, state, row)
    if state.reset_wanted[row]:  # a restart within a step keeps the ended episode's info
        clear_info(model, state, row)


@stage
def clear_info(model: Model, state: State, row: int) -> None:
    state.velocity_error[row] = state.yaw_error[row] = ZERO
    state.swing_height[row] = state.foot_slip[row] = ZERO
    state.standing[row] = state.fallen[row] = False


@stage
def stand_at_home(model: Model, state: State, row: int) -> None:
    """Put a robot at rest in its home pose, at the origin."""
    for index in range(len(model.home)):
        state.qpos[row, index] = model.home[index]
        state.qpos_remainder[row, index] = ZERO
    for dof in range(len(model.dof_parentid)):
        state.qvel[row, dof] = state.qacc_warmstart[row, dof] = state.qacc[row, dof] = ZERO
    for actuator in range(len(state.ctrl[row])):
        state.actuator_force[row, actuator] = ZERO
        state.ctrl[row, actuator] = model.home_ctrl[actuator]
    for act in range(len(state.act[row])):
        state.act[row, act] = ZERO
    state.has_collided[row] = False
    state.power[row] = ZERO
    state.diverged[row, 0] = 0
    state.unsensed[row] = 1


@stage
def sample_command(model: Model, state: State, row: int) -> None:
    """Sample a velocity command, unless the user steers. The same numbers are drawn either way."""
    stands = random.uniform(state, row) < model.standing_share
    for axis in range(3):
        drawn = random.between(state, row, -ONE, ONE) * model.command_range[axis]
        if not state.steered[row]:
            state.command[row, axis] = ZERO if stands else drawn


@stage
def _choose_terrain_level(model: Model, state: State, row: int) -> None:
    """Move a robot through the terrain curriculum (after Rudin et al., 2022) by tracking error.

    One that masters the hardest level draws any, so that it forgets none.
    """
    levels = len(model.start_spot)
    level = state.terrain_level[row]
    scale = state.error_steps[row] * max(model.command_range[0], model.command_range[1])
    if state.episode[row] == 0:
        level = 0
    elif state.has_fallen[row] or state.error_sum[row] > _BAD * scale:
        level = max(level - 1, 0)
    elif state.error_sum[row] < _GOOD * scale:
        level += 1
    state.terrain_level[row] = level if level < levels else random.below(state, row, levels)


@stage
def _place(model: Model, state: State, row: int) -> None:
    """Put a robot on a start spot of its level, with a random heading, just above the ground."""
    first = model.free_qpos
    spot = random.below(state, row, model.start_spot.shape[1])
    for axis in range(2):
        shift = random.between(state, row, -ONE, ONE) * model.start_spread[axis]
        state.qpos[row, first + axis] += (
            model.start_spot[state.terrain_level[row], spot, axis] + shift
        )
    x = state.qpos[row, first]
    y = state.qpos[row, first + 1]
    heading = random.between(state, row, -PI, PI)
    cos, sin = cos_sin(heading)
    highest = -HUGE
    for foot in range(len(model.foot_body)):
        ahead = model.footprint[foot, 0]
        aside = model.footprint[foot, 1]
        ground = ground_height(model, x + cos * ahead - sin * aside, y + sin * ahead + cos * aside)
        highest = max(highest, ground)
    state.qpos[row, first + 2] += highest + _DROP * model.home_height
    home = model.home[first + 3 :]
    turned = axis_angle_to_quat(ALONG_Z, heading) @ Quat(home[0], home[1], home[2], home[3])
    for index in range(4):
        state.qpos[row, first + 3 + index] = turned[index]


@stage
def _randomise_domain(model: Model, state: State, row: int) -> None:
    """Domain randomisation: draw the action latency, base mass, PD gains and friction."""
    state.delay[row] = random.below(state, row, model.max_delay + 1)
    added = random.between(state, row, -ONE, ONE) * model.max_added_mass
    state.body_mass[row, model.base] = model.base_mass + added
    for joint in range(len(model.driven_actuator)):
        actuator = model.driven_actuator[joint]
        scale = ONE + random.between(state, row, -ONE, ONE) * model.gain_spread
        state.actuator_gainprm[row, actuator, 0] = model.driven_kp[joint] * scale
        state.actuator_biasprm[row, actuator, 1] = -model.driven_kp[joint] * scale
        state.actuator_biasprm[row, actuator, 2] = -model.driven_kd[joint] * scale
    friction = random.between(state, row, model.friction_range[0], model.friction_range[1])
    for geom in model.gripping_geom:
        state.geom_friction[row, geom, 0] = friction
    for pair in model.gripping_pair:
        state.pair_friction[row, pair, 0] = state.pair_friction[row, pair, 1] = friction
