"""What happens to any task's world beside its physics: resets, randomisation and pushes."""

import functools

import numpy as np

from worldbatch.core import episodes, random
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage
from worldbatch.rigid.io.actuators import muscle_parts, parameter_settings
from worldbatch.rigid.io.geoms import colliding
from worldbatch.rigid.io.source import Fields
from worldbatch.rigid.math import HUGE, ONE, ZERO
from worldbatch.rigid.task.scene import Scene
from worldbatch.rigid.task.tables import Model, State
from worldbatch.rigid.task.terrain import GroundMap, ground_height
from worldbatch.util.errors import InputError

_PUSH_SECONDS = 5
_ON_A_PLATFORM = 0.2  # metres from a tile's middle
_NEAR_THE_MIDDLE = 0.25  # of the half width of any other ground
_FURTHEST_START = 2.0  # metres from the middle of such ground
_AFFINE_COLUMNS = (0, 3)
_MUSCLE_COLUMNS = (2, 4)  # its peak force, and the scale that gives it where that is negative
_LEVEL = GroundMap(np.zeros((2, 2)), np.zeros(2), np.ones(2), np.zeros(2), np.full(2, HUGE))


def start_fields(scene: Scene) -> Fields:
    """Return the home pose, the ground, and where on it episodes start."""
    mj = scene.mj
    joint = scene.free_joint
    ground = scene.ground or _LEVEL
    is_tiled = scene.starts is not None
    spread = np.minimum(_NEAR_THE_MIDDLE * ground.half, _FURTHEST_START)
    data = scene.posed()
    own = colliding(mj) & (mj.body_rootid[mj.geom_bodyid] == scene.root)
    footprint = (data.geom_xpos[own] - data.xpos[scene.root])[:, :2]
    return {
        "home": scene.home,
        "home_ctrl": scene.home_ctrl,
        "home_act": scene.home_act,
        "home_mocap": scene.home_mocap,
        "free_qpos": -1 if joint is None else mj.jnt_qposadr[joint],
        "free_dof": -1 if joint is None else mj.jnt_dofadr[joint],
        "ground": ground.heights.ravel(),
        "ground_rows": ground.heights.shape[0],
        "ground_columns": ground.heights.shape[1],
        "ground_first": ground.first,
        "ground_cell": ground.cell,
        "ground_centre": ground.centre,
        "ground_half": ground.half - np.abs(footprint).max(initial=0),
        "start_spot": scene.starts if is_tiled else ground.centre[None, None],
        "start_spread": np.full(2, _ON_A_PLATFORM) if is_tiled else spread,
        "footprint": np.concatenate([np.zeros((1, 2)), footprint]),
    }


def randomisation_fields(scene: Scene) -> Fields:
    """Return the ranges of domain randomisation."""
    mj = scene.mj
    options = scene.options
    if options.push and scene.free_joint is None:
        raise InputError(f"push={options.push}: the robot has no free joint to push")
    driven = scene.actions.actuators
    parameters = parameter_settings(mj)
    is_drawn = options.friction is not None
    weighed = np.flatnonzero(mj.body_weldid * mj.body_mass * options.mass_spread)
    return {
        "max_delay": min(round(options.delay / mj.opt.timestep), scene.substeps),
        "push": options.push or 0.0,
        "push_chance": 1 / options.control_rate / _PUSH_SECONDS,
        "friction_range": np.array(options.friction or (0, 0)),
        "gripping_geom": np.flatnonzero(colliding(mj) & is_drawn),
        "gripping_pair": np.arange(mj.npair * is_drawn),
        "weighed_body": weighed,
        "weighed_mass": mj.body_mass[weighed],
        "max_added_mass": mj.body_mass[weighed] * options.mass_spread,
        "gain_spread": options.gain_spread,
        "gain_columns": np.where(muscle_parts(mj)[driven, :1], _MUSCLE_COLUMNS, _AFFINE_COLUMNS),
        "driven_gainprm": parameters["actuator_gainprm"][driven],
        "driven_biasprm": parameters["actuator_biasprm"][driven],
    }


def randomised(fields: Fields) -> set[str]:
    """Return the settings that `start_episode` writes, given the model's fields."""
    is_written = {
        "body_mass": fields["max_added_mass"].any(),
        "geom_friction": len(fields["gripping_geom"]),
        "pair_friction": len(fields["gripping_pair"]),
        "actuator_gainprm": fields["gain_spread"],
        "actuator_biasprm": fields["gain_spread"],
    }
    return {name for name, written in is_written.items() if written}


@stage
def start_episode(model: Model, state: State, row: int) -> None:
    """Put a world at home, and draw its randomised dynamics."""
    _go_home(model, state, row)
    for index in range(len(state.applied_action[row])):
        state.applied_action[row, index] = state.previous_action[row, index] = ZERO
    for index in range(len(model.driven_actuator)):
        state.ctrl_base[row, index] = model.action_base[index]
    _randomise_domain(model, state, row)


@stage
def hold_controls(model: Model, state: State, row: int) -> None:
    """Let the controls with which an episode starts last through its first action's delay."""
    for index in range(len(model.driven_actuator)):
        state.next_ctrl[row, index] = state.ctrl[row, model.driven_actuator[index]]


@stage
def contain_divergence(model: Model, state: State, row: int) -> None:
    if state.diverged[row, 0]:
        _go_home(model, state, row)
        state.faulty[row] = True


@stage
def _go_home(model: Model, state: State, row: int) -> None:
    for index in range(len(model.home)):
        state.qpos[row, index] = model.home[index]
        state.qpos_remainder[row, index] = ZERO
    for dof in range(len(state.qvel[row])):
        state.qvel[row, dof] = state.qfrc_applied[row, dof] = ZERO
        state.qacc[row, dof] = state.qacc_warmstart[row, dof] = ZERO
    for actuator in range(len(model.home_ctrl)):
        state.actuator_force[row, actuator] = ZERO
        state.ctrl[row, actuator] = model.home_ctrl[actuator]
    for act in range(len(state.act[row])):
        state.act[row, act] = model.home_act[act]
    for body in range(len(state.xfrc_applied[row])):
        for axis in range(6):
            state.xfrc_applied[row, body, axis] = ZERO
    for mocap in range(len(model.home_mocap)):
        for axis in range(3):
            state.mocap_pos[row, mocap, axis] = model.home_mocap[mocap, axis]
        for axis in range(4):
            state.mocap_quat[row, mocap, axis] = model.home_mocap[mocap, 3 + axis]
    for equality in range(len(model.eq_active0)):
        state.eq_active[row, equality] = model.eq_active0[equality]
    state.diverged[row, 0] = state.steps[row, 0] = state.contact_count[row, 0] = 0


@stage
def _randomise_domain(model: Model, state: State, row: int) -> None:
    """Draw the action latency, masses, gains and friction. A setting that worlds share stays."""
    state.delay[row] = random.below(state, row, model.max_delay + 1)
    for index in range(len(model.weighed_body)):
        added = random.between(state, row, -ONE, ONE) * model.max_added_mass[index]
        if model.max_added_mass[index]:
            state.body_mass[row, model.weighed_body[index]] = model.weighed_mass[index] + added
    for index in range(len(model.driven_actuator)):
        scale = ONE + random.between(state, row, -ONE, ONE) * model.gain_spread
        if model.gain_spread:
            _scale_gains(model, state, row, index, scale)
    friction = random.between(state, row, model.friction_range[0], model.friction_range[1])
    for geom in model.gripping_geom:
        state.geom_friction[row, geom, 0] = friction
    for pair in model.gripping_pair:
        state.pair_friction[row, pair, 0] = state.pair_friction[row, pair, 1] = friction


@stage
def _scale_gains(model: Model, state: State, row: int, index: int, scale: float) -> None:
    actuator = model.driven_actuator[index]
    for column in range(model.gain_columns[index, 0], model.gain_columns[index, 1]):
        state.actuator_gainprm[row, actuator, column] = model.driven_gainprm[index, column] * scale
        state.actuator_biasprm[row, actuator, column] = model.driven_biasprm[index, column] * scale


@stage
def push(model: Model, state: State, row: int) -> None:
    if random.uniform(state, row) < model.push_chance:
        for axis in range(2):
            change = random.between(state, row, -model.push, model.push)
            state.qvel[row, model.free_dof + axis] += change


@stage
def move_to_spot(model: Model, state: State, row: int, level: int) -> None:
    """Move the robot sideways to somewhere near a start spot of a terrain level."""
    spot = random.below(state, row, model.start_spot.shape[1])
    for axis in range(2):
        shift = random.between(state, row, -ONE, ONE) * model.start_spread[axis]
        state.qpos[row, model.free_qpos + axis] += model.start_spot[level, spot, axis] + shift


@stage
def highest_ground(model: Model, state: State, row: int, cos: float, sin: float) -> float:
    """Return the greatest height under the robot's footprint, turned by this angle."""
    x = state.qpos[row, model.free_qpos]
    y = state.qpos[row, model.free_qpos + 1]
    highest: Vec = -HUGE
    for point in range(len(model.footprint)):
        ahead = model.footprint[point, 0]
        aside = model.footprint[point, 1]
        ground = ground_height(model, x + cos * ahead - sin * aside, y + sin * ahead + cos * aside)
        highest = max(highest, ground)
    return highest


@stage
def place_on_terrain(model: Model, state: State, row: int) -> None:
    move_to_spot(model, state, row, 0)
    state.qpos[row, model.free_qpos + 2] += highest_ground(model, state, row, ONE, ZERO)


@stage
def stay_on_terrain(model: Model, state: State, row: int) -> None:
    """Truncate the episode of a robot that has reached the edge."""
    for axis in range(2):
        offset = state.qpos[row, model.free_qpos + axis] - model.ground_centre[axis]
        state.cut_short[row] |= abs(offset) > model.ground_half[axis]


@functools.cache
def due(interval: int) -> Stage:
    """Return the condition under which an interval's event runs."""

    @stage
    def is_due(model: Model, state: State, row: int) -> bool:
        is_time = state.clock[row] % model.interval_steps[interval] == 0
        return bool(is_time and episodes.is_live(model, state, row))

    return is_due


@stage
def choose_due(model: Model, state: State, row: int) -> None:
    """Have the physics skip the worlds in which no interval's event has just run."""
    state.skipped[row, 0] = 1
    for steps in model.interval_steps:
        if state.clock[row] % steps == 0:
            state.skipped[row, 0] = 0


@stage
def choose_starting(model: Model, state: State, row: int) -> None:
    state.skipped[row, 0] = not episodes.is_starting(model, state, row)


@stage
def is_reset_on_request(model: Model, state: State, row: int) -> bool:
    """A restart within a step is none, since it keeps the ended episode's `info`."""
    return bool(state.reset_wanted[row])
