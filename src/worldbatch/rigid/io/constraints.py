"""The list of every scalar constraint that a model could have, whether or not it is active."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, joined, starts
from worldbatch.rigid.io.bodies import moving_dofs
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco, word_for
from worldbatch.rigid.io.transmissions import Transmissions
from worldbatch.rigid.types import BODY_EQUALITIES, SCALAR_JOINTS, ConstraintType, JointType

_NONE = -1


class _Constraint(NamedTuple):
    """`tables.Model` describes these fields, as `efc_*`."""

    kind: ConstraintType
    item: int
    objects: Sequence[int]
    axis: int = 0


def constraint_fields(mj: MjModel, transmissions: Transmissions) -> Fields:
    sources = {"equality": _equalities, "frictionloss": _losses, "limit": _limits}
    wanted = [source for flag, source in sources.items() if not is_disabled(mj, "constraint", flag)]
    listed = sorted((efc for each in wanted for efc in each(mj)), key=_is_between_bodies)
    moves = moving_dofs(mj)
    rows = [(efc, *_terms(efc, transmissions, moves)) for efc in listed]
    rows = [row for row in rows if len(row[1])]
    constraints = [efc for efc, _, _ in rows]
    objects = np.column_stack([mj.eq_obj1id, mj.eq_obj2id])
    of_sites = mj.eq_objtype[:, None] == int(mujoco.mjtObj.mjOBJ_SITE)
    of_joints = mj.eq_type[:, None] == int(mujoco.mjtEq.mjEQ_JOINT)
    between_bodies = sum(map(_is_between_bodies, constraints))
    return {
        "eq_active0": mj.eq_active0,
        "eq_site": np.where(of_sites, objects, _NONE),
        "eq_qposadr": np.append(mj.jnt_qposadr, _NONE)[np.where(of_joints, objects, _NONE)],
        "joint_space_constraints": len(constraints) - between_bodies,
        "directed_constraints": between_bodies,
        "efc_type": np.array([efc.kind for efc in constraints], int),
        "efc_id": np.array([efc.item for efc in constraints], int),
        "efc_object": joined([(*efc.objects, _NONE)[:2] for efc in constraints], 2),
        "efc_axis": np.array([efc.axis for efc in constraints], int),
        "efc_start": starts(len(dofs) for _, dofs, _ in rows),
        "efc_dof": joined([dofs for _, dofs, _ in rows]),
        "efc_term": joined([terms for _, _, terms in rows], 2),
    }


def _is_between_bodies(efc: _Constraint) -> bool:
    return efc.kind in BODY_EQUALITIES


def _terms(
    efc: _Constraint, transmissions: Transmissions, moves: Numbers
) -> tuple[Numbers, Numbers]:
    """Return a constraint's `efc_dof` and `efc_term`."""
    if _is_between_bodies(efc):
        dofs = np.flatnonzero(moves[efc.objects].any(axis=0))
        return dofs, np.where(moves[efc.objects][:, dofs].T, 0, _NONE)
    if efc.kind == ConstraintType.BALL_LIMIT:
        return efc.objects[0] + np.arange(3), np.full((3, 2), _NONE)
    dofs = np.unique(np.concatenate([transmissions.dofs(trn) for trn in efc.objects]))
    terms = np.full((len(dofs), 2), _NONE)
    for side, trn in enumerate(efc.objects):
        terms[:, side] = transmissions.terms(trn, dofs)
    return dofs, terms


def _losses(mj: MjModel) -> Iterator[_Constraint]:
    """List all, since any world may be given a friction loss."""
    for dof in range(mj.nv):
        yield _Constraint(ConstraintType.DOF_FRICTION, dof, [dof])
    for tendon in range(mj.ntendon):
        yield _Constraint(ConstraintType.TENDON_FRICTION, tendon, [mj.nv + tendon])


def _limits(mj: MjModel) -> Iterator[_Constraint]:
    for joint in map(int, np.flatnonzero(mj.jnt_limited)):
        dof = mj.jnt_dofadr[joint]
        if mj.jnt_type[joint] == JointType.BALL:
            yield _Constraint(ConstraintType.BALL_LIMIT, joint, [dof])
        elif mj.jnt_type[joint] in SCALAR_JOINTS:
            yield from (
                _Constraint(ConstraintType.JOINT_LIMIT, joint, [dof], end) for end in (0, 1)
            )
    for tendon in map(int, np.flatnonzero(mj.tendon_limited)):
        for end in 0, 1:
            yield _Constraint(ConstraintType.TENDON_LIMIT, tendon, [mj.nv + tendon], end)


def _equalities(mj: MjModel) -> Iterator[_Constraint]:
    for index in range(mj.neq):
        word = word_for(mujoco.mjtEq, mj.eq_type[index])
        objects = np.array(
            [each for each in (mj.eq_obj1id[index], mj.eq_obj2id[index]) if each >= 0]
        )
        if word in ("joint", "tendon"):
            owners = mj.jnt_dofadr[objects] if word == "joint" else mj.nv + objects
            yield _Constraint(ConstraintType.COUPLING, index, owners.tolist())
            continue
        if word_for(mujoco.mjtObj, mj.eq_objtype[index]) == "site":
            objects = mj.site_bodyid[objects]
        kind = ConstraintType[word.upper()]
        for axis in range(6 if kind == ConstraintType.WELD else 3):
            yield _Constraint(kind, index, objects.tolist(), axis)
