"""Dofs, fixed tendons and actuators, each as a weighted sum of joint coordinates."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, ranges, starts
from worldbatch.rigid.io.bodies import moving_dofs
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco, word_for
from worldbatch.rigid.types import JointType


def moment_matrix(mj: MjModel) -> Numbers:
    """Return the moment arms `[nv + ntendon + nu, nv]`: an identity, `ten_J`, `actuator_moment`."""
    moments = np.eye(mj.nv + mj.ntendon + mj.nu, mj.nv)
    for tendon in range(mj.ntendon):
        for term in mj.tendon_adr[tendon] + np.arange(mj.tendon_num[tendon]):
            moments[mj.nv + tendon, mj.jnt_dofadr[mj.wrap_objid[term]]] += mj.wrap_prm[term]
    for actuator, moment in enumerate(moments[mj.nv + mj.ntendon :]):
        target = mj.actuator_trnid[actuator, 0]
        gear = mj.actuator_gear[actuator]
        if word_for(mujoco.mjtTrn, mj.actuator_trntype[actuator]) == "tendon":
            moment[:] = moments[mj.nv + target] * gear[0]
        else:
            dofs = np.flatnonzero(mj.dof_jntid == target)
            moment[dofs] = gear[: len(dofs)]
    return moments


def _is_chain(carries: Numbers, moment: Numbers) -> bool:
    dofs = np.flatnonzero(moment)
    return bool(carries[dofs[-1:, None], dofs].all())


def _periods(mj: MjModel) -> Numbers:
    """Return a whole turn for each actuator on a ball joint that may be a position servo."""
    balls = np.flatnonzero(mj.jnt_type == JointType.BALL)
    wraps = mj.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    wraps &= np.isin(mj.actuator_trnid[:, 0], balls)
    wraps &= mj.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_FIXED)
    return np.asarray(wraps * 2 * np.pi * np.linalg.norm(mj.actuator_gear[:, :3], axis=1))


def transmission_fields(mj: MjModel) -> Fields:
    moments = moment_matrix(mj)
    carries = moving_dofs(mj)[mj.dof_bodyid]
    group = np.clip(mj.actuator_group, -1, 31)
    is_on = np.array(
        [each not in range(31) or not mj.opt.disableactuator >> each & 1 for each in group], bool
    )
    return {
        "trn_start": starts(np.count_nonzero(moments, axis=1)),
        "trn_is_chain": np.array([_is_chain(carries, moment) for moment in moments]),
        "trn_dof": moments.nonzero()[1],
        "trn_moment": moments[moments != 0],
        "tendon_stiffness": mj.tendon_stiffness * (not is_disabled(mj, "spring")),
        "tendon_damping": mj.tendon_damping * (not is_disabled(mj, "damper")),
        "tendon_lengthspring": mj.tendon_lengthspring,
        "actuator_period": _periods(mj),
        "actuator_ctrlrange": ranges(
            mj.actuator_ctrllimited & (not is_disabled(mj, "clampctrl")), mj.actuator_ctrlrange
        ),
        "actuator_forcerange": ranges(mj.actuator_forcelimited, mj.actuator_forcerange)
        * is_on[:, None]
        * (not is_disabled(mj, "actuation")),
    }
