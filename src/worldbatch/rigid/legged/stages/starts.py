"""The start of an episode: its grade of terrain, its pose, and what it draws at random."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.jit.trig import PI, cos_sin
from worldbatch.rigid.algebra import ALONG_Z, HUGE, ONE, ZERO, Quat, about_axis
from worldbatch.rigid.legged.stages.sensing import ground_height
from worldbatch.rigid.legged.tables import Model, State

_JOINT_SPREAD = f32(0.2)  # of an action
_DROP = f32(0.05)  # of the robot's height
# The mean error of an episode, as a share of the greatest command, that moves a robot up or down.
_GOOD = f32(0.3)
_BAD = f32(0.45)


@stage
def start_episode(model: Model, state: State, row: int) -> None:
    _choose_grade(model, state, row)
    stand_at_home(model, state, row)
    _place(model, state, row)
    _randomise(model, state, row)
    for joint in range(len(model.driven_qpos)):
        shift = random.between(state, row, -_JOINT_SPREAD, _JOINT_SPREAD) * model.action_scale
        if not model.driven_is_tied[joint]:
            state.qpos[row, model.driven_qpos[joint]] += shift
        state.applied_action[row, joint] = state.previous_action[row, joint] = ZERO
    for foot in range(len(model.foot_body)):
        state.wanted_height[row, foot] = state.swing_peak[row, foot] = ZERO
    state.gait_phase[row] = f32(random.below(state, row, 2)) * f32(0.5)
    state.mean_swing[row] = state.mean_slip[row] = ZERO
    state.episode_errors[row, 0] = state.episode_errors[row, 1] = ZERO
    state.swings[row] = state.footfalls[row] = state.steps[row, 0] = state.contact_count[row, 0] = 0
    state.has_fallen[row] = False
    draw_command(model, state, row)
    if state.reset_wanted[row]:  # a restart within a step keeps the ended episode's info
        clear_info(model, state, row)


@stage
def clear_info(model: Model, state: State, row: int) -> None:
    state.velocity_error[row] = state.yaw_error[row] = ZERO
    state.swing_height[row] = state.foot_slip[row] = ZERO
    state.fallen[row] = False


@stage
def stand_at_home(model: Model, state: State, row: int) -> None:
    for index in range(len(model.home)):
        state.qpos[row, index] = model.home[index]
        state.qpos_remainder[row, index] = ZERO
    for dof in range(len(model.dof_parentid)):
        state.qvel[row, dof] = state.qacc_warmstart[row, dof] = state.qacc[row, dof] = ZERO
    for actuator in range(len(state.ctrl[row])):
        state.actuator_force[row, actuator] = ZERO
        state.ctrl[row, actuator] = model.home_ctrl[actuator]
    state.has_collided[row] = False
    state.power[row] = ZERO
    state.diverged[row, 0] = 0
    state.unsensed[row] = 1


@stage
def draw_command(model: Model, state: State, row: int) -> None:
    stands = random.uniform(state, row) < model.standing_share
    for axis in range(3):
        drawn = random.between(state, row, -ONE, ONE) * model.command_range[axis]
        if not state.steered[row]:
            state.command[row, axis] = ZERO if stands else drawn


@stage
def _choose_grade(model: Model, state: State, row: int) -> None:
    """A robot that masters the hardest grade draws any, so that it forgets none."""
    grades = len(model.start_spot)
    grade = state.grade[row]
    scale = state.episode_errors[row, 1] * max(model.command_range[0], model.command_range[1])
    if state.episode[row] == 0:
        grade = 0
    elif state.has_fallen[row] or state.episode_errors[row, 0] > _BAD * scale:
        grade = max(grade - 1, 0)
    elif state.episode_errors[row, 0] < _GOOD * scale:
        grade += 1
    state.grade[row] = grade if grade < grades else random.below(state, row, grades)


@stage
def _place(model: Model, state: State, row: int) -> None:
    first = model.free_qpos
    spot = random.below(state, row, model.start_spot.shape[1])
    for axis in range(2):
        shift = random.between(state, row, -ONE, ONE) * model.start_spread[axis]
        state.qpos[row, first + axis] += model.start_spot[state.grade[row], spot, axis] + shift
    x = state.qpos[row, first]
    y = state.qpos[row, first + 1]
    heading = random.between(state, row, -PI, PI)
    (cos, sin) = cos_sin(heading)
    highest = -HUGE
    for foot in range(len(model.foot_body)):
        ahead = model.footprint[foot, 0]
        aside = model.footprint[foot, 1]
        ground = ground_height(model, x + cos * ahead - sin * aside, y + sin * ahead + cos * aside)
        highest = max(highest, ground)
    state.qpos[row, first + 2] += highest + _DROP * model.home_height
    home = model.home[first + 3 :]
    turned = about_axis(ALONG_Z, heading) @ Quat(home[0], home[1], home[2], home[3])
    for index in range(4):
        state.qpos[row, first + 3 + index] = turned[index]


@stage
def _randomise(model: Model, state: State, row: int) -> None:
    state.delay[row] = random.below(state, row, model.most_delay + 1)
    added = random.between(state, row, -ONE, ONE) * model.most_added_mass
    state.body_mass[row, model.base] = model.base_mass + added
    for joint in range(len(model.driven_actuator)):
        actuator = model.driven_actuator[joint]
        scale = ONE + random.between(state, row, -ONE, ONE) * model.gain_spread
        state.actuator_gainprm[row, actuator, 0] = model.driven_gains[joint, 0] * scale
        state.actuator_biasprm[row, actuator, 1] = -model.driven_gains[joint, 0] * scale
        state.actuator_biasprm[row, actuator, 2] = -model.driven_gains[joint, 1] * scale
    friction = random.between(state, row, model.friction_range[0], model.friction_range[1])
    for geom in model.gripping_geom:
        state.geom_friction[row, geom, 0] = friction
    for pair in model.gripping_pair:
        state.pair_friction[row, pair, 0] = state.pair_friction[row, pair, 1] = friction
