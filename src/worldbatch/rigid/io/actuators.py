"""The actuators' kinds, limits and activations."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco
from worldbatch.rigid.types import DynType, JointType, TrnType

_GROUPS = 31  # that `disableactuator` has a bit for
_AFFINE_TERMS = 3


def muscle_parts(mj: MjModel) -> Numbers:
    """Return whether each actuator has a muscle's gain, and a muscle's bias, `[nu, 2]`."""
    gains = mj.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_MUSCLE)
    return np.column_stack([gains, mj.actuator_biastype == int(mujoco.mjtBias.mjBIAS_MUSCLE)])


def parameter_count(mj: MjModel) -> int:
    """Return how many columns of `actuator_gainprm` and its like a `Simulation` has."""
    return int(mujoco.mjNGAIN if muscle_parts(mj).any() else _AFFINE_TERMS)


def parameter_settings(mj: MjModel) -> Fields:
    """Zero what MuJoCo ignores, so that fixed gains and missing biases can count as affine."""
    count = parameter_count(mj)
    is_fixed = mj.actuator_gaintype[:, None] == int(mujoco.mjtGain.mjGAIN_FIXED)
    return {
        "actuator_gainprm": np.where(
            is_fixed & (np.arange(count) > 0), 0, mj.actuator_gainprm[:, :count]
        ),
        "actuator_biasprm": np.where(
            mj.actuator_biastype[:, None], mj.actuator_biasprm[:, :count], 0
        ),
        "actuator_dynprm": mj.actuator_dynprm[:, :count],
    }


def actuator_fields(mj: MjModel) -> Fields:
    parts = muscle_parts(mj)
    is_muscle = parts.any(axis=1)
    stateful = np.flatnonzero(mj.actuator_actadr >= 0)
    off = [group for group in range(_GROUPS) if mj.opt.disableactuator >> group & 1]
    return {
        "parameters": parameter_count(mj),
        "actuates": not is_disabled(mj, "actuation"),
        "actuator_trntype": mj.actuator_trntype,
        "actuator_trnid": mj.actuator_trnid,
        "actuator_actadr": mj.actuator_actadr,
        "actuator_muscle": np.where(is_muscle, np.cumsum(is_muscle) - 1, -1),
        "actuator_is_on": ~np.isin(mj.actuator_group, off),
        "actuator_ctrllimited": mj.actuator_ctrllimited & (not is_disabled(mj, "clampctrl")),
        "actuator_forcelimited": mj.actuator_forcelimited,
        "actuator_turns": _turning(mj),
        "muscles": np.flatnonzero(is_muscle),
        "muscle_has": parts[is_muscle],
        "act_actuatorid": stateful,
        "act_dyntype": mj.actuator_dyntype[stateful],
        "act_limited": mj.actuator_actlimited[stateful],
        "act_early": mj.actuator_actearly[stateful],
        "force_limited_joints": np.flatnonzero(mj.jnt_actfrclimited),
        "force_limited_tendons": np.flatnonzero(mj.tendon_actfrclimited),
    }


def _turning(mj: MjModel) -> Numbers:
    """Return which actuators may be position servos of a ball joint, or of a site's orientation."""
    target, reference = mj.actuator_trnid.T
    on_joint = np.isin(mj.actuator_trntype, (TrnType.JOINT, TrnType.JOINTINPARENT))
    on_ball = on_joint & np.isin(target, np.flatnonzero(mj.jnt_type == JointType.BALL))
    on_site = (mj.actuator_trntype == TrnType.SITE) & (reference >= 0)
    on_site &= ~mj.actuator_gear[:, :3].any(axis=1)
    is_fixed = mj.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_FIXED)
    is_direct = np.isin(mj.actuator_dyntype, (DynType.NONE, DynType.INTEGRATOR))
    return np.asarray((on_ball | on_site) & is_fixed & is_direct)
