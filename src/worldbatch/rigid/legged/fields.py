"""The values of the task's own fields."""

import numpy as np

from worldbatch.rigid.legged.ground import fixed_geoms
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.scene import Scene
from worldbatch.rigid.legged.stages.observing import frame_noise
from worldbatch.rigid.model.arrays import rotated, starts
from worldbatch.rigid.model.source import Fields

_PUSH_SECONDS = 5
_ON_A_PLATFORM = 0.2  # metres from a tile's middle
# of any other ground: a share, and metres
_NEAR_THE_MIDDLE = 0.25
_FURTHEST_START = 2.0


def task_fields(scene: Scene, options: LeggedOptions) -> Fields:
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
        "driven_gains": -mj.actuator_biasprm[robot.driven, 1:3],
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
    mj = scene.mj
    base = scene.robot.base
    grips = scene.foot_geoms
    grips[fixed_geoms(mj)] = True
    grips &= options.friction is not None
    added = options.mass_spread * mj.body_subtreemass[mj.body_rootid[base]]
    return {
        "most_delay": min(round(options.delay / mj.opt.timestep), scene.substeps),
        "push": scene.push,
        "push_chance": 1 / options.control_rate / _PUSH_SECONDS,
        "friction_range": np.array(options.friction or (0, 0)),
        "gripping_geom": np.flatnonzero(grips),
        "gripping_pair": np.flatnonzero(grips[mj.pair_geom1] & grips[mj.pair_geom2]),
        "base_mass": mj.body_mass[base],
        "most_added_mass": min(added, mj.body_mass[base] / 2),
        "gain_spread": options.gain_spread,
    }
