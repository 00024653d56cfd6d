"""Equalities in a robot's legs: gears, tendons and closed loops."""

from typing import Any

import numpy as np

from worldbatch.rigid.model.arrays import Numbers
from worldbatch.rigid.model.bodies import moving_dofs
from worldbatch.rigid.model.lines import line_matrix
from worldbatch.rigid.model.source import MjModel, is_disabled, mujoco, name_of, word_for

_ITERATIONS = 50
_DAMPING = 1e-10


def tied_dofs(mj: MjModel) -> Numbers:
    """Return which dofs each active equality ties together, `[equalities, nv]`."""
    if is_disabled(mj, "constraint", "equality"):
        return np.zeros((0, mj.nv), bool)
    ties = [_tied_by(mj, int(index)) for index in np.flatnonzero(mj.eq_active0)]
    return np.array(ties, bool).reshape(-1, mj.nv)


def _tied_by(mj: MjModel, equality: int) -> Numbers:
    kind = word_for(mujoco.mjtEq, mj.eq_type[equality])
    objects = [each for each in (mj.eq_obj1id[equality], mj.eq_obj2id[equality]) if each >= 0]
    if kind == "joint":
        return np.isin(mj.dof_jntid, objects)
    if kind == "tendon":
        return np.asarray(line_matrix(mj)[mj.nv + np.array(objects)].any(axis=0))
    if kind != "connect":  # which the engine refuses
        return np.zeros(mj.nv, bool)
    is_site = word_for(mujoco.mjtObj, mj.eq_objtype[equality]) == "site"
    first, second = moving_dofs(mj)[mj.site_bodyid[objects] if is_site else objects]
    return np.asarray(first != second)


def with_tied(ties: Numbers, dofs: Numbers) -> Numbers:
    """Add to masks `[..., nv]` every dof that equalities tie to theirs, directly or not."""
    while ((grown := dofs | (dofs @ ties.T @ ties)) != dofs).any():
        dofs = grown
    return dofs


def violations(mj: MjModel, data: Any) -> tuple[Numbers, Numbers]:
    """Return the equalities' residuals at `data.qpos`, and their Jacobian."""
    _make_constraints(mj, data)
    jacobian = np.zeros((data.ne, mj.nv))
    for row, unit in zip(jacobian, np.eye(data.ne, data.nefc), strict=True):
        mujoco.mj_mulJacTVec(mj, data, row, unit)
    return data.efc_pos[: data.ne].copy(), jacobian


def _make_constraints(mj: MjModel, data: Any) -> None:
    for compute in (
        mujoco.mj_kinematics,
        mujoco.mj_comPos,
        mujoco.mj_tendon,
        mujoco.mj_makeConstraint,
    ):
        compute(mj, data)


def closed(mj: MjModel, qpos: Numbers, free_dofs: Numbers) -> Numbers:
    """Move these dofs as little as closes the equalities, by Gauss-Newton steps."""
    data = mujoco.MjData(mj)
    data.qpos = qpos
    for _ in range(_ITERATIONS):
        residual, jacobian = violations(mj, data)
        if np.abs(residual).max(initial=0) < 1e-9:
            break
        jacobian = jacobian * free_dofs
        normal = jacobian @ jacobian.T + _DAMPING * np.eye(len(residual))
        mujoco.mj_integratePos(mj, data.qpos, -np.linalg.solve(normal, residual) @ jacobian, 1)
    return np.array(data.qpos)


def widest_gap(mj: MjModel, qpos: Numbers) -> tuple[float, str]:
    """Return the largest residual of an equality, and its name."""
    data = mujoco.MjData(mj)
    data.qpos = qpos
    _make_constraints(mj, data)
    if not data.ne:
        return 0.0, ""
    worst = np.abs(data.efc_pos[: data.ne]).argmax()
    return float(abs(data.efc_pos[worst])), name_of(mj, "equality", data.efc_id[worst])
