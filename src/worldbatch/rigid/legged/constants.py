"""The values of the fields that the task adds to the model, or sets in its own way."""

import numpy as np

from worldbatch.rigid.io.arrays import rotated, starts
from worldbatch.rigid.io.source import Fields
from worldbatch.rigid.legged.observations import frame_noise
from worldbatch.rigid.legged.pattern import pattern
from worldbatch.rigid.legged.scene import LeggedScene
from worldbatch.rigid.task.terrain import fixed_geoms

_JOINT_SPREAD = 0.2  # of an action
_FALLEN = 0.5
_FALLEN_WITH_MUSCLES = 0.75  # which do not recover from lower down


def constants(scene: LeggedScene) -> Fields:
    options = scene.options
    noise = frame_noise(scene)
    settings = {
        "joint_spread": _JOINT_SPREAD * scene.action_scale,
        "gait_rate": scene.gait_rate,
        "swing_height": scene.swing_height,
        "command_steps": max(round(options.command_seconds * options.control_rate), 1),
        "fastest_command": np.add(options.command_range, np.abs(options.command_centre))[:2].max(),
        "frame_noise": noise,
        "remembered": len(noise) * options.history,
        "ground_half": scene.ground.half - scene.robot.height,
    }
    return settings | _robot(scene) | pattern(scene) | _randomisation(scene)


def _robot(scene: LeggedScene) -> Fields:
    mj = scene.mj
    robot = scene.robot
    soles = np.concatenate(robot.soles)
    return {
        "base": robot.base,
        "upright": robot.upright[None],
        "home_forward": rotated(robot.heading, np.eye(3))[0],
        "home_height": robot.height,
        "has_muscles": robot.has_muscles,
        "fallen_share": _FALLEN_WITH_MUSCLES if robot.has_muscles else _FALLEN,
        "driven_qpos": mj.jnt_qposadr[robot.joints],
        "driven_dof": mj.jnt_dofadr[robot.joints],
        "driven_is_tied": robot.is_tied,
        "foot_body": np.array(robot.feet),
        "foot_phase": robot.phases,
        "sole_start": starts(map(len, robot.soles)),
        "sole_body": np.concatenate(robot.sole_bodies),
        "sole_centre": soles[:, :3],
        "sole_radius": soles[:, 3],
        "footprint": rotated(robot.heading, np.pad(robot.footprints, ((0, 0), (0, 1))))[:, :2],
        "geom_is_foot": scene.foot_geoms,
    }


def _randomisation(scene: LeggedScene) -> Fields:
    """Friction is drawn for the feet and the ground, and a load for the base."""
    mj = scene.mj
    base = scene.robot.base
    grips = scene.foot_geoms
    grips[fixed_geoms(mj)] = True
    grips &= scene.options.friction is not None
    added = scene.options.mass_spread * mj.body_subtreemass[scene.root]
    return {
        "push": scene.push,
        "gripping_geom": np.flatnonzero(grips),
        "gripping_pair": np.flatnonzero(grips[mj.pair_geom1] & grips[mj.pair_geom2]),
        "weighed_body": np.array([base]),
        "weighed_mass": mj.body_mass[[base]],
        "max_added_mass": np.minimum(added, mj.body_mass[[base]] / 2),
    }
