"""A model's scalar constraints, and what `solref` and `solimp` come to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from worldbatch.rigid.io.arrays import Numbers, joined, starts
from worldbatch.rigid.io.bodies import moving_dofs
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco, word_for
from worldbatch.rigid.io.transmissions import moment_matrix
from worldbatch.rigid.types import ConstraintType, JointType, Limit

_NO_LIMIT = Limit(0, 0)


_LEAST = 1e-15
_IMPEDANCE_RANGE = (1e-4, 0.9999)  # which holds for a midpoint too


@dataclass(frozen=True)
class _Constraint:
    """One scalar constraint. `tables.Model` describes its fields, as `efc_*`."""

    kind: ConstraintType
    objects: Sequence[int]
    solparams: Numbers
    coefficients: Numbers  # [objects, nv]
    frictionloss: float = 0
    limit: Limit = _NO_LIMIT
    polycoef: ArrayLike = (0,) * 5
    references: ArrayLike = (0, 0)
    anchors: ArrayLike = (0,) * 6
    axis: int = 0


def constraint_fields(mj: MjModel) -> Fields:
    """Return every scalar constraint that the model could have, whether or not it is active."""
    moments = moment_matrix(mj)
    sources = {"equality": _equalities, "frictionloss": _losses, "limit": _limits}
    wanted = [source for flag, source in sources.items() if not is_disabled(mj, "constraint", flag)]
    constraints = [
        efc for source in wanted for efc in source(mj, moments) if efc.coefficients.any()
    ]
    dofs = [np.flatnonzero(efc.coefficients.any(axis=0)) for efc in constraints]
    terms = [
        _padded(efc.coefficients[:, own].T, 2) for efc, own in zip(constraints, dofs, strict=True)
    ]
    return {
        "efc_type": np.array([efc.kind for efc in constraints], int),
        "efc_object": joined([_padded(np.array([efc.objects]), 2) for efc in constraints], 2),
        "efc_solparams": joined([efc.solparams for efc in constraints], 7),
        "efc_start": starts(map(len, dofs)),
        "efc_dof": joined(dofs),
        "efc_coefficient": joined(terms, 2),
        "efc_frictionloss": joined([efc.frictionloss for efc in constraints]),
        "efc_limit": joined([efc.limit for efc in constraints], 2),
        "efc_polycoef": joined([efc.polycoef for efc in constraints], 5),
        "efc_reference": joined([efc.references for efc in constraints], 2),
        "efc_anchor": joined([efc.anchors for efc in constraints], 2, 3),
        "efc_axis": np.array([efc.axis for efc in constraints], int),
    }


def _padded(table: Numbers, columns: int) -> Numbers:
    return np.pad(table, ((0, 0), (0, columns - table.shape[1])))


def _losses(mj: MjModel, moments: Numbers) -> Iterator[_Constraint]:
    losses = np.concatenate([mj.dof_frictionloss, mj.tendon_frictionloss])
    solref = np.concatenate([mj.dof_solref, mj.tendon_solref_fri])
    solimp = np.concatenate([mj.dof_solimp, mj.tendon_solimp_fri])
    solparams = sol_params(mj, solref, solimp)
    for trn in map(int, np.flatnonzero(losses)):
        yield _Constraint(
            ConstraintType.FRICTION_LOSS,
            [trn],
            solparams[trn],
            moments[[trn]],
            frictionloss=losses[trn],
        )


def _limits(mj: MjModel, moments: Numbers) -> Iterator[_Constraint]:
    limited = np.concatenate([mj.jnt_limited & (mj.jnt_type != JointType.FREE), mj.tendon_limited])
    owners = np.concatenate([mj.jnt_dofadr, mj.nv + np.arange(mj.ntendon)])
    bounds = np.concatenate([mj.jnt_range, mj.tendon_range])
    margins = np.concatenate([mj.jnt_margin, mj.tendon_margin])
    solref = np.concatenate([mj.jnt_solref, mj.tendon_solref_lim])
    solimp = np.concatenate([mj.jnt_solimp, mj.tendon_solimp_lim])
    solparams = sol_params(mj, solref, solimp)
    for index in np.flatnonzero(limited):
        trn = owners[index]
        margin = margins[index]
        if index < mj.njnt and mj.jnt_type[index] == JointType.BALL:
            dofs = moments[trn : trn + 3].sum(axis=0, keepdims=True)
            limit = Limit(bounds[index].max() - margin, sign=0)
            yield _Constraint(ConstraintType.BALL_LIMIT, [trn], solparams[index], dofs, limit=limit)
            continue
        for sign, bound in zip((1, -1), bounds[index], strict=True):
            limit = Limit(sign * bound + margin, sign)
            yield _Constraint(
                ConstraintType.LIMIT, [trn], solparams[index], sign * moments[[trn]], limit=limit
            )


def _equalities(mj: MjModel, moments: Numbers) -> Iterator[_Constraint]:
    moves = moving_dofs(mj)
    for index in map(int, np.flatnonzero(mj.eq_active0)):
        kind = word_for(mujoco.mjtEq, mj.eq_type[index])
        if kind == "connect":
            yield from _connect(mj, index, moves)
        elif kind in ("joint", "tendon"):
            yield _coupling(mj, index, moments)
        else:
            raise ValueError(f"no constraint for {kind} equalities")


def _coupling(mj: MjModel, index: int, moments: Numbers) -> _Constraint:
    first = mj.eq_obj1id[index]
    second = mj.eq_obj2id[index]
    objects = np.array([first, first if second < 0 else second])
    if word_for(mujoco.mjtEq, mj.eq_type[index]) == "joint":
        owners = mj.jnt_dofadr[objects]
        references = mj.qpos0[mj.jnt_qposadr[objects]]
    else:
        owners = mj.nv + objects
        references = mj.tendon_length0[objects]
    polynomial = mj.eq_data[index, :5].copy()
    used = owners[: 1 if second < 0 else 2]
    polynomial[1:] *= second >= 0
    solparams = sol_params(mj, mj.eq_solref[index], mj.eq_solimp[index])
    return _Constraint(
        ConstraintType.COUPLING,
        owners,
        solparams,
        moments[used],
        polycoef=polynomial,
        references=references,
    )


def _connect(mj: MjModel, index: int, moves: Numbers) -> Iterator[_Constraint]:
    bodies = [mj.eq_obj1id[index], mj.eq_obj2id[index]]
    points = mj.eq_data[index, :6]
    if word_for(mujoco.mjtObj, mj.eq_objtype[index]) == "site":
        points = mj.site_pos[bodies].ravel()
        bodies = mj.site_bodyid[bodies]
    solparams = sol_params(mj, mj.eq_solref[index], mj.eq_solimp[index])
    for axis in range(3):
        yield _Constraint(
            ConstraintType.CONNECT, bodies, solparams, moves[bodies], anchors=points, axis=axis
        )


def sol_params(mj: MjModel, solref: Numbers, solimp: Numbers) -> Numbers:
    """Return `solref` and `solimp` as `SolParams` records, `[..., 7]`."""
    low, high, midpoint = (np.clip(solimp[..., index], *_IMPEDANCE_RANGE) for index in (0, 1, 3))
    shortest = 0 if is_disabled(mj, "refsafe") else 2 * mj.opt.timestep
    stiffness, damping = _spring(solref, shortest)
    is_flat = solimp[..., 2] <= _LEAST
    mean = (low + high) / 2
    columns = (
        stiffness / high**2,
        damping / high,
        np.where(is_flat, mean, low),
        np.where(is_flat, mean, high),
        np.where(is_flat, 1, solimp[..., 2]),
        midpoint,
        np.maximum(solimp[..., 4], 1),
    )
    return np.stack(columns, axis=-1)


def _spring(solref: Numbers, shortest: float = 0) -> tuple[Numbers, Numbers]:
    """Return stiffness and damping, from a time constant and a ratio, or from their negatives."""
    time = np.maximum(solref[..., 0], max(shortest, _LEAST))
    ratio = solref[..., 1]
    is_timed = solref[..., 0] > 0
    stiffness = np.where(is_timed, 1 / np.maximum((time * ratio) ** 2, _LEAST), -solref[..., 0])
    return stiffness, np.where(is_timed, 2 / time, -ratio)


def mixed_solref_solimp(mj: MjModel, first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
    """Return the `solref` and `solimp` of pairs of geoms. A geom with itself keeps its own."""
    a = mj.geom_solref[first]
    b = mj.geom_solref[second]
    c = mj.geom_solimp[first]
    d = mj.geom_solimp[second]
    are_timed = (a[:, :1] > 0) & (b[:, :1] > 0)
    solimp = (c + d) / 2
    if word_for(mujoco.mjtSolMix, mj.opt.solmix) == "average":
        return np.where(are_timed, (a + b) / 2, np.minimum(a, b)), solimp
    solimp[:, :2] = _harmonic_mean(c[:, :2], d[:, :2])
    k1, b1 = _spring(a)
    k2, b2 = _spring(b)
    k1 = np.maximum(k1, _LEAST)
    k2 = np.maximum(k2, _LEAST)
    stiffness = _harmonic_mean(k1, k2)
    ratio = (k2 * b1 / np.sqrt(k1) + k1 * b2 / np.sqrt(k2)) / (2 * (k1 + k2))
    damping = np.select(
        [k1 + k2 == 2 * _LEAST, k1 == _LEAST, k2 == _LEAST],
        [_harmonic_mean(b1, b2), b1, b2],
        2 * np.sqrt(stiffness) * ratio,
    )
    timed = np.column_stack([2 / np.maximum(damping, _LEAST), ratio])
    return np.where(are_timed, timed, -np.column_stack([stiffness, damping])), solimp


def _harmonic_mean(a: Numbers, b: Numbers) -> Numbers:
    return np.asarray(2 * a * b / np.maximum(a + b, _LEAST))
