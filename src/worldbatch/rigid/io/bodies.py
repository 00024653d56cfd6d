"""The kinematic tree, the options and the keyframes."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, poses, starts
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco, word_for
from worldbatch.rigid.types import SCALAR_JOINTS, JointType

_COPIED = """body_parentid body_mocapid body_subtreemass site_bodyid site_type jnt_type
jnt_qposadr jnt_dofadr jnt_bodyid dof_bodyid dof_jntid dof_parentid dof_invweight0"""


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
    is_implicit = integrator(mj) in ("implicit", "implicitfast")
    damps = integrator(mj) == "euler" and not is_disabled(mj, "eulerdamp", "damper")
    return {
        "timestep": mj.opt.timestep,
        "shortest_time": shortest_time(mj),
        "averages_softness": averages_softness(mj),
        "noslip_iterations": mj.opt.noslip_iterations,
        "noslip_tolerance": mj.opt.noslip_tolerance * mj.stat.meaninertia * max(mj.nv, 1),
        "friction_mix": mj.opt.fricmix,
        "elliptic": word_for(mujoco.mjtCone, mj.opt.cone) == "elliptic",
        "multiccd": not is_disabled(mj, "multiccd"),
        "implicit_damping": is_implicit or damps,
        "implicit_forces": is_implicit,
        "implicit_bias": integrator(mj) == "implicit",
        "restarts_diverged": not is_disabled(mj, "autoreset"),
    }


def shortest_time(mj: MjModel) -> float:
    """Return the least time constant of a `solref`."""
    return 0.0 if is_disabled(mj, "refsafe") else float(2 * mj.opt.timestep)


def averages_softness(mj: MjModel) -> bool:
    return word_for(mujoco.mjtSolMix, mj.opt.solmix) == "average"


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
    fluid_geoms = np.flatnonzero((mj.geom_fluid[:, 0] > 0) & (last[mj.geom_bodyid] >= 0))
    ancestors = np.tril(moving_dofs(mj)[mj.dof_bodyid], -1)
    joint = mj.dof_jntid
    place = np.arange(mj.nv) - mj.jnt_dofadr[joint]
    return {name: getattr(mj, name) for name in _COPIED.split()} | {
        "followed_qpos": mj.jnt_qposadr[free[0]] if len(free) else -1,
        "body_rootid": reference_bodies(mj),
        "body_joint_start": starts(mj.body_jntnum),
        "body_dof_start": starts(mj.body_dofnum),
        "body_last_dof": last,
        "body_subtree_end": subtree_end,
        "body_topid": mj.body_rootid,
        "body_geom_start": starts(mj.body_geomnum),
        "body_only_slides": mj.body_simple == 2,
        "body_is_isolated": np.isin(mj.body_weldid, lone),
        "body_has_fluid_geoms": np.isin(np.arange(mj.nbody), mj.geom_bodyid[fluid_geoms]),
        "fluid_geoms": fluid_geoms,
        "isolated_bodies": np.array(lone),
        "dof_leads": np.isin(mj.jnt_type[joint], SCALAR_JOINTS) | (place % 3 == 0),
        "dof_actgravcomp": mj.jnt_actgravcomp[joint],
        "mass_rownnz": ancestors.sum(axis=1),
        "mass_colind": np.argsort(~ancestors, axis=1, kind="stable")[np.tril_indices(mj.nv)],
    }


def keyframe_fields(mj: MjModel) -> Fields:
    places = mj.key_mpos.reshape(mj.nkey, mj.nmocap, 3)
    return {
        "key_qpos": mj.key_qpos,
        "key_qvel": mj.key_qvel,
        "key_act": mj.key_act,
        "key_ctrl": mj.key_ctrl,
        "key_mocap": poses(places, mj.key_mquat.reshape(mj.nkey, mj.nmocap, 4)),
        "key_steps": np.clip(np.round(mj.key_time / mj.opt.timestep), -(2**31), 2**31 - 1),
    }
