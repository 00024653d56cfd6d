"""Puts a batch of robots together from its options: the stages, in order, and the model."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from gymnasium.spaces import Box

from worldbatch.core.blueprint import Blueprint, names_in_terms
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.stage import always, per_block, per_row
from worldbatch.rigid.io.arrays import rotated, starts
from worldbatch.rigid.io.compiled import CompiledModel
from worldbatch.rigid.io.source import Fields, name_of
from worldbatch.rigid.legged import events, observations, step
from worldbatch.rigid.legged.observations import frame_noise
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.rewards import REWARDS, TERMINATIONS
from worldbatch.rigid.legged.scene import Scene, build
from worldbatch.rigid.legged.tables import Model, State
from worldbatch.rigid.legged.terrain import fixed_geoms
from worldbatch.rigid.task import physics

_ACTION_RANGE = 3.0
_DEFAULT_ROWS = 256
_RANDOMISED = (
    "body_mass",
    "geom_friction",
    "pair_friction",
    "actuator_gainprm",
    "actuator_biasprm",
)
_POSES = ("xpos", "xquat", "site_xpos", "site_xquat")  # which `read` gives, whatever stages name

_PUSH_SECONDS = 5
_ON_A_PLATFORM = 0.2  # metres from a tile's middle
_NEAR_THE_MIDDLE = 0.25  # of the half width of any other ground
_FURTHEST_START = 2.0  # metres from the middle of such ground


@dataclass(frozen=True, kw_only=True)
class LeggedBlueprint(Blueprint):
    scene: Scene
    reported: frozenset[str]  # the fields that the program `report` writes


def describe(options: LeggedOptions) -> LeggedBlueprint:
    scene = build(options)
    mj = scene.mj
    rows = options.num_envs or _DEFAULT_ROWS
    compiled = CompiledModel(mj, table=Model, more=_task_fields(scene, options))
    feet = [name_of(mj, "body", foot) for foot in scene.robot.feet]
    measure = per_block(observations.measure_state)
    pipeline = physics.pipeline_for(compiled, {*_RANDOMISED, *_POSES, *names_in_terms(options)})
    outputs = physics.outputs_on_demand(pipeline, options.engine)
    return LeggedBlueprint(
        scene=scene,
        reported=frozenset().union(*(each.only_for for each in outputs)),
        model=Model,
        state=State,
        rows=rows,
        parts=observations.parts(options, scene.joint_names, feet),
        action_space=Box(-_ACTION_RANGE, _ACTION_RANGE, (len(scene.joints),), np.float32),
        start=[
            events.start_episode,
            *pipeline.set_const(),
            measure,
            observations.update_history,
            *outputs,
        ],
        advance=[
            per_row(events.clear_info, when=always),
            step.apply_action,
            *physics.substeps(pipeline, options.engine, step.set_pd_targets, scene.substeps),
            step.post_physics,
            measure,
            *outputs,
            step.evaluate_step,
            observations.update_history,
        ],
        observe=[observations.write_observation],
        rewards=REWARDS,
        terminations=TERMINATIONS,
        values=compiled.values(rows, None if options.on_gpu else WIDTH, pipeline.asked),
        fill=compiled.fill,
        prepare=functools.partial(physics.prepare, compiled),
        info=("velocity_error", "yaw_error", "standing", "fallen", "swing_height", "foot_slip"),
        extra_programs={"report": [replace(each, only_for=frozenset()) for each in outputs]},
        unreadable=physics.unreadable(mj, State),
        held_bytes={"the robot and its ground": 2 * mj.nbuffer},
        rows_per_thread=WIDTH,
    )


def _task_fields(scene: Scene, options: LeggedOptions) -> Fields:
    """Return the values of the fields that the task adds to the model."""
    period = 1 / options.control_rate
    noise = frame_noise(len(scene.joints))
    settings = {
        "period": period,
        "substeps": scene.substeps,
        "action_scale": scene.action_scale,
        "gait_rate": scene.gait_rate,
        "swing_height": scene.swing_height,
        "command_range": np.array(options.command_range),
        "command_steps": max(round(options.command_seconds / period), 1),
        "standing_share": options.standing_share,
        "noise": noise * options.noise,
        "remembered": len(noise) * options.history,
    }
    return settings | _robot(scene) | _ground(scene) | _randomisation(scene, options)


def _robot(scene: Scene) -> Fields:
    mj = scene.mj
    robot = scene.robot
    soles = np.concatenate(scene.robot.soles)
    return {
        "base": robot.base,
        "free_qpos": mj.jnt_qposadr[robot.free_joint],
        "free_dof": mj.jnt_dofadr[robot.free_joint],
        "upright": robot.upright[None],
        "home": robot.home,
        "home_height": robot.height,
        "driven_actuator": robot.driven,
        "driven_qpos": mj.jnt_qposadr[scene.joints],
        "driven_dof": mj.jnt_dofadr[scene.joints],
        "driven_kp": -mj.actuator_biasprm[robot.driven, 1],
        "driven_kd": -mj.actuator_biasprm[robot.driven, 2],
        "driven_is_tied": robot.is_tied,
        "home_ctrl": scene.home_ctrl,
        "foot_body": np.array(robot.feet),
        "foot_phase": robot.phases,
        "sole_start": starts(map(len, robot.soles)),
        "sole_centre": soles[:, :3],
        "sole_radius": soles[:, 3],
        "footprint": rotated(robot.heading, np.pad(robot.footprints, ((0, 0), (0, 1))))[:, :2],
        "geom_is_foot": scene.foot_geoms,
    }


def _ground(scene: Scene) -> Fields:
    ground = scene.ground
    is_tiled = scene.starts is not None
    spread = np.minimum(_NEAR_THE_MIDDLE * ground.half, _FURTHEST_START)
    return {
        "ground": ground.heights.ravel(),
        "ground_rows": ground.heights.shape[0],
        "ground_columns": ground.heights.shape[1],
        "ground_first": ground.first,
        "ground_cell": ground.cell,
        "ground_centre": ground.centre,
        "ground_half": ground.half - scene.robot.height,
        "start_spot": scene.starts if is_tiled else ground.centre[None, None],
        "start_spread": np.full(2, _ON_A_PLATFORM) if is_tiled else spread,
    }


def _randomisation(scene: Scene, options: LeggedOptions) -> Fields:
    """Return the ranges of domain randomisation."""
    mj = scene.mj
    base = scene.robot.base
    grips = scene.foot_geoms
    grips[fixed_geoms(mj)] = True
    grips &= options.friction is not None
    added = options.mass_spread * mj.body_subtreemass[mj.body_rootid[base]]
    return {
        "max_delay": min(round(options.delay / mj.opt.timestep), scene.substeps),
        "push": scene.push,
        "push_chance": 1 / options.control_rate / _PUSH_SECONDS,
        "friction_range": np.array(options.friction or (0, 0)),
        "gripping_geom": np.flatnonzero(grips),
        "gripping_pair": np.flatnonzero(grips[mj.pair_geom1] & grips[mj.pair_geom2]),
        "base_mass": mj.body_mass[base],
        "max_added_mass": min(added, mj.body_mass[base] / 2),
        "gain_spread": options.gain_spread,
    }
