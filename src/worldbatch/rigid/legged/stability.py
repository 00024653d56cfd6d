"""Finds a time step at which a robot's simulation is stable, by trying it in MuJoCo C."""

import copy
import math

import numpy as np

from worldbatch.rigid.legged.anatomy import Anatomy
from worldbatch.rigid.legged.options import MOST_SUBSTEPS, LeggedOptions
from worldbatch.rigid.model.source import MjModel, mujoco, name_of
from worldbatch.util.errors import InputError

_SECONDS = 1.0
_FASTEST = 200.0  # rad/s or m/s, beyond which a joint has blown up
_GROWTH = 1.5  # of the number of substeps, from one try to the next


def stable_substeps(
    mj: MjModel, robot: Anatomy, action_scale: float, options: LeggedOptions
) -> int:
    """Return the fewest time steps in a step of the env that will do. Refuse if none does."""
    substeps = options.fewest_substeps
    while trouble := _trouble(mj, robot, action_scale, options.control_rate, substeps):
        if options.timestep is not None or substeps == MOST_SUBSTEPS:
            remedy = "leave timestep out" if options.timestep else "give that joint armature"
            raise InputError(
                f"the robot is unstable at a time step of {1 / options.control_rate / substeps:g} "
                f"s: {trouble}; {remedy}, or lower its stiffness"
            )
        substeps = _more(substeps)
    # A robot that was unstable once is near its limit, and contacts would push it over.
    return substeps if substeps == options.fewest_substeps else _more(substeps)


def _more(substeps: int) -> int:
    return min(math.ceil(substeps * _GROWTH), MOST_SUBSTEPS)


def _trouble(
    mj: MjModel, robot: Anatomy, action_scale: float, rate: float, substeps: int
) -> str | None:
    """Shake the robot with random actions, in the air, since its ground may be anywhere."""
    mj = copy.copy(mj)
    mj.opt.timestep = 1 / rate / substeps
    mj.opt.gravity = 0
    mj.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data = mujoco.MjData(mj)
    rng = np.random.default_rng(0)
    data.qpos = robot.home
    data.ctrl[robot.servos] = robot.home[mj.jnt_qposadr[mj.actuator_trnid[robot.servos, 0]]]
    home = data.ctrl[robot.driven].copy()
    for step in range(round(_SECONDS / mj.opt.timestep)):
        if step % substeps == 0:
            data.ctrl[robot.driven] = home + rng.uniform(-1, 1, len(home)) * min(action_scale, 0.5)
        mujoco.mj_step(mj, data)
        if not (speeds := np.abs(data.qvel)).max() < _FASTEST:
            return f"the joint {name_of(mj, 'joint', mj.dof_jntid[speeds.argmax()])} blows up"
    return None
