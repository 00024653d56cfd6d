"""Every constraint of one number that a model could have. A row's values are, by its kind:

| kind | objects | values |
|---|---|---|
| `FRICTION_LOSS` | a line | the greatest force |
| `LIMIT` | a line | the bound times the sign, plus the margin; the sign, 1 for a lower bound |
| `BALL_LIMIT` | the first dof | the greatest angle, less the margin |
| `COUPLING` | two lines | five coefficients of a polynomial; each line's reference length |
| `CONNECT` | two bodies | the point in each one's frame; the world's axis that the row holds |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from worldbatch.rigid.model.arrays import Numbers, joined, starts
from worldbatch.rigid.model.bodies import moving_dofs
from worldbatch.rigid.model.lines import line_matrix
from worldbatch.rigid.model.softness import softness
from worldbatch.rigid.model.source import Fields, MjModel, is_disabled, mujoco, word_for
from worldbatch.rigid.records import BALL, BALL_LIMIT, CONNECT, COUPLING, FREE, FRICTION_LOSS, LIMIT
from worldbatch.rigid.tables import ROW_VALUES


@dataclass(frozen=True)
class _Row:
    kind: int
    objects: Sequence[int]
    values: Sequence[float]
    softness: Numbers
    coefficients: Numbers  # [objects, nv]


def row_fields(mj: MjModel) -> Fields:
    lines = line_matrix(mj)
    sources = {"equality": _equalities, "frictionloss": _losses, "limit": _limits}
    wanted = [source for flag, source in sources.items() if not is_disabled(mj, "constraint", flag)]
    rows = [row for source in wanted for row in source(mj, lines) if row.coefficients.any()]
    dofs = [np.flatnonzero(row.coefficients.any(axis=0)) for row in rows]
    terms = [_padded(row.coefficients[:, own].T, 2) for row, own in zip(rows, dofs, strict=True)]
    return {
        "row_kind": np.array([row.kind for row in rows]),
        "row_object": joined([_padded(np.array([row.objects]), 2) for row in rows], 2),
        "row_value": joined(
            [_padded(np.array([row.values]), ROW_VALUES) for row in rows], ROW_VALUES
        ),
        "row_softness": joined([row.softness for row in rows], 7),
        "row_start": starts(map(len, dofs)),
        "row_dof": joined(dofs),
        "row_coefficient": joined(terms, 2),
    }


def _padded(table: Numbers, columns: int) -> Numbers:
    return np.pad(table, ((0, 0), (0, columns - table.shape[1])))


def _losses(mj: MjModel, lines: Numbers) -> Iterator[_Row]:
    losses = np.concatenate([mj.dof_frictionloss, mj.tendon_frictionloss])
    solref = np.concatenate([mj.dof_solref, mj.tendon_solref_fri])
    solimp = np.concatenate([mj.dof_solimp, mj.tendon_solimp_fri])
    yielding = softness(mj, solref, solimp)
    for line in map(int, np.flatnonzero(losses)):
        yield _Row(FRICTION_LOSS, [line], [losses[line]], yielding[line], lines[[line]])


def _limits(mj: MjModel, lines: Numbers) -> Iterator[_Row]:
    limited = np.concatenate([mj.jnt_limited & (mj.jnt_type != FREE), mj.tendon_limited])
    owners = np.concatenate([mj.jnt_dofadr, mj.nv + np.arange(mj.ntendon)])
    bounds = np.concatenate([mj.jnt_range, mj.tendon_range])
    margins = np.concatenate([mj.jnt_margin, mj.tendon_margin])
    solref = np.concatenate([mj.jnt_solref, mj.tendon_solref_lim])
    solimp = np.concatenate([mj.jnt_solimp, mj.tendon_solimp_lim])
    yielding = softness(mj, solref, solimp)
    for index in np.flatnonzero(limited):
        line = owners[index]
        margin = margins[index]
        if index < mj.njnt and mj.jnt_type[index] == BALL:
            dofs = lines[line : line + 3].sum(axis=0, keepdims=True)
            yield _Row(BALL_LIMIT, [line], [bounds[index].max() - margin], yielding[index], dofs)
            continue
        for sign, bound in zip((1, -1), bounds[index], strict=True):
            yield _Row(
                LIMIT, [line], [sign * bound + margin, sign], yielding[index], sign * lines[[line]]
            )


def _equalities(mj: MjModel, lines: Numbers) -> Iterator[_Row]:
    moves = moving_dofs(mj)
    for index in map(int, np.flatnonzero(mj.eq_active0)):
        is_connect = word_for(mujoco.mjtEq, mj.eq_type[index]) == "connect"
        yield from _connect(mj, index, moves) if is_connect else [_coupling(mj, index, lines)]


def _coupling(mj: MjModel, index: int, lines: Numbers) -> _Row:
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
    yielding = softness(mj, mj.eq_solref[index], mj.eq_solimp[index])
    return _Row(COUPLING, owners, [*polynomial, *references], yielding, lines[used])


def _connect(mj: MjModel, index: int, moves: Numbers) -> Iterator[_Row]:
    bodies = [mj.eq_obj1id[index], mj.eq_obj2id[index]]
    points = mj.eq_data[index, :6]
    if word_for(mujoco.mjtObj, mj.eq_objtype[index]) == "site":
        bodies, points = mj.site_bodyid[bodies], mj.site_pos[bodies].ravel()
    yielding = softness(mj, mj.eq_solref[index], mj.eq_solimp[index])
    for axis in range(3):
        yield _Row(CONNECT, bodies, [*points, axis], yielding, moves[bodies])
