"""Turns actuators into PD servos."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import MjModel, MjSpec, mujoco, word_for
from worldbatch.rigid.types import SCALAR_JOINTS

GRAVITY = 9.81
_SATURATION = 0.7  # radians: a servo is made no stiffer than gives its whole torque at this error
_DAMPING_TIME = 0.09  # of the time that a pendulum as long as the robot takes for a radian


def is_servo(mj: MjModel) -> Numbers:
    """Return whether each actuator pulls toward the length that its control gives."""
    is_affine = mj.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)
    is_affine &= mj.actuator_dyntype != int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    return np.asarray(is_affine & (mj.actuator_biasprm[:, 1] < 0))


def control_per_length(mj: MjModel) -> Numbers:
    """Return the control that moves each servo's target by a radian or a metre.

    That is 1 for a <position>. A gripper's control often runs from 0 to 255.
    """
    gains = mj.actuator_gainprm[:, 0]
    return np.divide(-mj.actuator_biasprm[:, 1], gains, out=np.ones(mj.nu), where=gains != 0)


def on_joints(mj: MjModel) -> Numbers:
    """Return the actuators that are on a hinge or a slide."""
    words = (word_for(mujoco.mjtTrn, each) for each in mj.actuator_trntype)
    actuators = np.flatnonzero([word.startswith("joint") for word in words])
    return actuators[np.isin(mj.jnt_type[mj.actuator_trnid[actuators, 0]], SCALAR_JOINTS)]


def usual_stiffness(mj: MjModel, servos: Numbers, root: int, height: float) -> Numbers:
    """Return what suits the joints of a robot that carries its own weight at this height."""
    weight = mj.body_subtreemass[root] * GRAVITY
    return np.asarray(np.minimum(weight * height, torque_limits(mj, servos) / _SATURATION))


def usual_damping(stiffness: Numbers, height: float) -> Numbers:
    return np.asarray(stiffness * _DAMPING_TIME * np.sqrt(height / GRAVITY))


def make_servos(
    spec: MjSpec, mj: MjModel, servos: Numbers, stiffness: Numbers, damping: Numbers
) -> str:
    """Make each a PD controller within its own torque limit, and return that change in words."""
    actuators = spec.actuators
    torques = torque_limits(mj, servos)
    for servo, kp, kd, torque in zip(servos, stiffness, damping, torques, strict=True):
        actuator = actuators[servo]
        actuator.set_to_position(kp, kv=kd)
        actuator.gear = (1, 0, 0, 0, 0, 0)
        actuator.ctrllimited = False
        actuator.forcelimited = bool(np.isfinite(torque))
        actuator.forcerange = (-torque, torque) if actuator.forcelimited else (0, 0)
    return f"the actuators to servos with stiffness {span(stiffness)} and damping {span(damping)}"


def torque_limits(mj: MjModel, servos: Numbers) -> Numbers:
    def limit(is_limited: Numbers, bounds: Numbers) -> Numbers:
        return np.where(is_limited, np.abs(bounds).max(axis=1), np.inf)

    is_motor = ~mj.actuator_biasprm.any(axis=1) & mj.actuator_ctrllimited
    by_control = limit(is_motor, mj.actuator_ctrlrange * mj.actuator_gainprm[:, :1])
    force = np.minimum(by_control, limit(mj.actuator_forcelimited, mj.actuator_forcerange))
    by_joint = limit(mj.jnt_actfrclimited, mj.jnt_actfrcrange)[mj.actuator_trnid[servos, 0]]
    return np.minimum(force[servos] * np.abs(mj.actuator_gear[servos, 0]), by_joint)


def span(values: Numbers) -> str:
    return " to ".join(dict.fromkeys(f"{end:.3g}" for end in (values.min(), values.max())))
