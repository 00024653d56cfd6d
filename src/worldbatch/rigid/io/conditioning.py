"""How ill-conditioned a model's mass matrix is in float32, which decides on its solver."""

from typing import NamedTuple

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, ranges
from worldbatch.rigid.io.bodies import moving_dofs, reference_bodies
from worldbatch.rigid.io.source import Fields, MjModel, mujoco, name_of
from worldbatch.rigid.types import JointType
from worldbatch.util.errors import InputError

# Ratios of the terms that a pivot of the mass matrix is summed from to that pivot.
_MAX_WITH_MATRIX = 2e3
_MAX_ARTICULATED = 1e7
_WITH_LOOPS = 10  # times more with equalities, which take conjugate gradients many iterations
_RESERVE = 4  # by which a world's own masses may pass those
_DEEPEST_MATRIX = 32  # dofs in a chain, or twice that with equalities; then the cubic cost tells
_LONGEST_TRAVEL = 10.0  # metres that a slide without limits is taken to move


class Conditioning(NamedTuple):
    """For each dof, the ratio of the terms that its pivot is summed from to that pivot.

    `with_matrix` sums them about the tree's root, and `articulated` about neighbouring bodies.
    """

    with_matrix: Numbers
    articulated: Numbers
    max_with_matrix: float
    is_too_deep: bool

    @property
    def needs_articulated(self) -> bool:
        worst = self.with_matrix.max(initial=0)
        return bool(self.is_too_deep or worst > self.max_with_matrix)


def conditioning(mj: MjModel) -> Conditioning:
    """Bound the ratios by a tree that is stretched out, with the pivots of `qpos0`."""
    data = _at_qpos0(mj)
    moves = moving_dofs(mj)
    bodies = mj.dof_bodyid
    links = np.linalg.norm(data.xipos - data.xipos[mj.body_parentid], axis=1)
    slides = np.flatnonzero(mj.jnt_type == JointType.SLIDE)
    travel = np.abs(ranges(mj.jnt_limited, mj.jnt_range)[slides]).max(axis=1, initial=0)
    stretched = links + np.bincount(
        mj.jnt_bodyid[slides], travel.clip(max=_LONGEST_TRAVEL), mj.nbody
    )
    reach = np.zeros(mj.nbody)
    roots = reference_bodies(mj)
    for body in range(1, mj.nbody):
        own = np.linalg.norm(mj.body_ipos[body])
        reach[body] = (
            own if roots[body] == body else reach[mj.body_parentid[body]] + stretched[body]
        )
    own_inertia = mj.body_inertia.max(axis=1)
    about_root = (mj.body_mass * reach**2 + own_inertia) @ moves
    nearby = mj.body_subtreemass * links**2 + own_inertia
    children = np.bincount(mj.body_parentid[1:], nearby[1:], mj.nbody)
    lever = np.linalg.norm(_com_motions(mj, data)[:, 3:], axis=1)
    about_body = mj.body_subtreemass[bodies] * lever**2 + (own_inertia + children)[bodies]
    turns = data.cdof[:, :3].any(axis=1)
    ratios = (
        np.where(turns, each, mj.body_subtreemass[bodies]) * np.abs(data.qLDiagInv)
        for each in (about_root, about_body)
    )
    has_loops = bool(mj.neq)
    is_short = (mj.dof_M0 * data.qLDiagInv).max(initial=0) * 2 < _MAX_WITH_MATRIX
    most = _MAX_WITH_MATRIX * (_WITH_LOOPS if has_loops and is_short else 1)
    is_too_deep = moves.sum(axis=1).max() > _DEEPEST_MATRIX * (2 if has_loops else 1)
    return Conditioning(next(ratios), next(ratios), most, is_too_deep)


def check_solvable(mj: MjModel, remedy: str) -> None:
    """Refuse a model that is too ill-conditioned for either solver in float32."""
    ratios = conditioning(mj).articulated
    if not ratios.max(initial=0) <= _MAX_ARTICULATED:
        joint = name_of(mj, "joint", mj.dof_jntid[ratios.argmax()])
        raise InputError(
            f"float32 cannot solve the model: the joint {joint} carries {ratios.max():.1e} times "
            f"the inertia that it moves itself, and the most is {_MAX_ARTICULATED:.0e}. "
            f"Give it armature, or its body more mass{remedy}"
        )


def growth_limits(mj: MjModel) -> Fields:
    found = conditioning(mj)
    return {
        "matrix_growth_limit": _RESERVE * found.max_with_matrix / found.with_matrix.max(initial=1),
        "growth_limit": _RESERVE * _MAX_ARTICULATED / found.articulated.max(initial=1),
    }


def _at_qpos0(mj: MjModel) -> "mujoco.MjData":
    data = mujoco.MjData(mj)
    for compute in mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_makeM, mujoco.mj_factorM:
        compute(mj, data)
    return data


def _com_motions(mj: MjModel, data: "mujoco.MjData") -> Numbers:
    """Return each dof's motion about its body's centre of mass."""
    angular = data.cdof[:, :3]
    linear = data.cdof[:, 3:]
    offset = data.xipos[mj.dof_bodyid] - data.subtree_com[mj.body_rootid[mj.dof_bodyid]]
    return np.column_stack([angular, linear + np.cross(angular, offset)])
