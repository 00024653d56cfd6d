"""The kinematic tree, the options, and the settings that each world has its own copy of."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, poses, ranges, starts
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco, word_for
from worldbatch.rigid.types import SCALAR_JOINTS, JointType

_COPIED = """body_parentid body_mocapid site_bodyid jnt_type jnt_qposadr jnt_dofadr
jnt_bodyid jnt_pos jnt_axis qpos0 qpos_spring dof_bodyid dof_parentid dof_invweight0"""


def integrator(mj: MjModel) -> str:
    return word_for(mujoco.mjtIntegrator, mj.opt.integrator)


def moving_dofs(mj: MjModel) -> Numbers:
    """Return whether each dof moves each body, `[bodies, nv]`."""
    moves = mj.dof_bodyid == np.arange(mj.nbody)[:, None]
    for body in range(1, mj.nbody):
        moves[body] |= moves[mj.body_parentid[body]]
    return np.asarray(moves)


def last_dofs(mj: MjModel) -> Numbers:
    """Return the last dof that moves each body, or -1."""
    last = np.where(mj.body_dofnum, mj.body_dofadr + mj.body_dofnum - 1, -1)
    for body in np.flatnonzero(last < 0):
        last[body] = last[mj.body_parentid[body]]
    return last


def reference_bodies(mj: MjModel) -> Numbers:
    """Return the topmost body at or above each that can turn, or else the body itself.

    Only slides lie above that one. They need no common point, and may carry it far from any.
    """
    roots = np.arange(mj.nbody)
    turns = np.isin(roots, mj.jnt_bodyid[mj.jnt_type != JointType.SLIDE])
    for body, parent in enumerate(mj.body_parentid):
        if turns[roots[parent]]:
            roots[body] = roots[parent]
    return roots


def option_fields(mj: MjModel) -> Fields:
    is_fast = integrator(mj) == "implicitfast"
    is_passive = _is_passive(mj)
    damps = integrator(mj) == "euler" and not is_disabled(mj, "eulerdamp", "damper")
    return {
        "timestep": mj.opt.timestep,
        "impratio": mj.opt.impratio,
        "density": mj.opt.density * is_passive,
        "viscosity": mj.opt.viscosity * is_passive,
        "friction_mix": mj.opt.fricmix,
        "elliptic": word_for(mujoco.mjtCone, mj.opt.cone) == "elliptic",
        "multiccd": not is_disabled(mj, "multiccd"),
        "implicit_damping": is_fast or damps,
        "implicit_forces": is_fast,
        "restarts_diverged": not is_disabled(mj, "autoreset"),
        "wind": mj.opt.wind[None],
        "magnetic": mj.opt.magnetic[None],
    }


def _is_passive(mj: MjModel) -> bool:
    """MuJoCo drops all passive forces once both springs and dampers are off."""
    return not (is_disabled(mj, "spring") and is_disabled(mj, "damper"))


def tree_fields(mj: MjModel) -> Fields:
    subtree_end = np.arange(mj.nbody) + 1
    for body in range(mj.nbody - 1, 0, -1):
        parent = mj.body_parentid[body]
        subtree_end[parent] = max(subtree_end[parent], subtree_end[body])
    free = np.flatnonzero(mj.jnt_type == JointType.FREE)
    last = last_dofs(mj)
    lone = [
        body for body in mj.jnt_bodyid[free] if last[body : subtree_end[body]].max() == last[body]
    ]
    joint = mj.dof_jntid
    place = np.arange(mj.nv) - mj.jnt_dofadr[joint]
    return {name: getattr(mj, name) for name in _COPIED.split()} | {
        "followed_qpos": mj.jnt_qposadr[free[0]] if len(free) else -1,
        "body_rootid": reference_bodies(mj),
        "body_joint_start": starts(mj.body_jntnum),
        "body_dof_start": starts(mj.body_dofnum),
        "body_last_dof": last,
        "body_subtree_end": subtree_end,
        "body_pose": poses(mj.body_pos, mj.body_quat),
        "body_inertial": poses(mj.body_ipos, mj.body_iquat),
        "body_gravcomp": mj.body_gravcomp * _is_passive(mj),
        "isolated_bodies": np.array(lone),
        "site_pose": poses(mj.site_pos, mj.site_quat),
        "jnt_stiffness": mj.jnt_stiffness * (not is_disabled(mj, "spring")),
        "dof_leads": np.isin(mj.jnt_type[joint], SCALAR_JOINTS) | (place % 3 == 0),
        "dof_actfrcrange": ranges(mj.jnt_actfrclimited, mj.jnt_actfrcrange)[joint]
        * (not is_disabled(mj, "actuation")),
        "dof_actgravcomp": mj.jnt_actgravcomp[joint],
        "dof_is_ancestor": moving_dofs(mj)[mj.dof_bodyid][np.tril_indices(mj.nv)],
    }


def world_settings(mj: MjModel) -> Fields:
    """Return what each world starts with, and may change for itself, with what follows from it."""
    gains = np.where(
        mj.actuator_gaintype[:, None],
        mj.actuator_gainprm[:, :3],
        mj.actuator_gainprm[:, :3] * [1, 0, 0],
    )
    return {
        "gravity": mj.opt.gravity * (not is_disabled(mj, "gravity")),
        "body_mass": mj.body_mass,
        "body_inertia": mj.body_inertia,
        "dof_damping": mj.dof_damping * (not is_disabled(mj, "damper")),
        "dof_armature": mj.dof_armature,
        "const_mass": mj.body_mass,
        "const_inertia": mj.body_inertia,
        "const_armature": mj.dof_armature,
        "body_invweight0": mj.body_invweight0[:, 0],
        "trn_invweight0": np.concatenate([mj.dof_invweight0, mj.tendon_invweight0]),
        "condition_growth": 1,
        "geom_friction": mj.geom_friction,
        "pair_friction": mj.pair_friction,
        "actuator_gainprm": gains,
        "actuator_biasprm": np.where(mj.actuator_biastype[:, None], mj.actuator_biasprm[:, :3], 0),
    }


def first_state(mj: MjModel, keyframe: int | None) -> Fields:
    """Return the state in the model's own pose, or in a keyframe."""
    if keyframe is None:
        mocaps = mj.body_mocapid >= 0
        return {
            "qpos": mj.qpos0,
            "mocap_pos": mj.body_pos[mocaps],
            "mocap_quat": mj.body_quat[mocaps],
        }
    return {
        "qpos": mj.key_qpos[keyframe],
        "qvel": mj.key_qvel[keyframe],
        "ctrl": mj.key_ctrl[keyframe],
        "mocap_pos": mj.key_mpos[keyframe].reshape(-1, 3),
        "mocap_quat": mj.key_mquat[keyframe].reshape(-1, 4),
        "steps": np.clip(round(mj.key_time[keyframe] / mj.opt.timestep), -(2**31), 2**31 - 1),
    }
