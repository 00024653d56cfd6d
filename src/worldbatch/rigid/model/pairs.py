"""The pairs of geoms that may collide, by MuJoCo's filters, and their mixed parameters."""

import numpy as np

from worldbatch.rigid.model.arrays import Numbers, rotated, starts
from worldbatch.rigid.model.bodies import last_dofs, moving_dofs
from worldbatch.rigid.model.grids import Grids
from worldbatch.rigid.model.limits import MOST_GROUP_DOFS, MOST_PAIRS, check_count
from worldbatch.rigid.model.softness import mixed, softness
from worldbatch.rigid.model.source import Fields, MjModel, is_disabled, mujoco
from worldbatch.rigid.records import CAPSULE, HEIGHTFIELD

_MOST_SEPARATORS = 128
_FEWER_PAIRS = "; rule some out with contype, conaffinity or <exclude>"


def pair_fields(mj: MjModel, geoms: Fields) -> Fields:
    """Take the fields of the geoms, and return those of pairs, groups and grids."""
    pairs, explicit = _pairs(mj)
    parts = last_dofs(mj)[mj.geom_bodyid[pairs]]
    _, examples, group = np.unique(
        np.sort(parts) @ [mj.nv + 1, 1], return_index=True, return_inverse=True
    )
    bodies = np.take_along_axis(mj.geom_bodyid[pairs], np.argsort(parts), axis=1)[examples]
    order = np.argsort(group, kind="stable")
    pairs = pairs[order]
    explicit = explicit[order]
    group = group[order]
    parts = parts[order]
    fields = _parameters(mj, pairs, explicit) | _groups(mj, bodies)
    fields |= _memos(mj, geoms, pairs, fields["pair_margin"])
    return fields | {
        "colliders": np.unique(pairs),
        "pair_geom": pairs,
        "pair_reach": geoms["geom_reach"][pairs].sum(axis=1) + fields["pair_margin"],
        "pair_group": group,
        "pair_sign": np.sign(parts[:, 1] - parts[:, 0]),
        "pair_explicit": explicit,
        "condim": fields["pair_condim"].max(initial=2),
    }


def _pairs(mj: MjModel) -> tuple[Numbers, Numbers]:
    """Return the geoms of each pair, ordered by type, and its index if it is an explicit one."""
    parts = last_dofs(mj)[mj.geom_bodyid]
    named = np.column_stack([mj.pair_geom1, mj.pair_geom2])
    found = _filtered(mj, parts)
    found = found[~np.isin(found @ [mj.ngeom, 1], np.sort(named) @ [mj.ngeom, 1])]
    pairs = np.concatenate([named, found])
    explicit = np.concatenate([np.arange(mj.npair), np.full(len(found), -1)])
    pairs = np.take_along_axis(pairs, np.argsort(mj.geom_type[pairs], kind="stable"), axis=1)
    acts = (parts[pairs[:, 0]] != parts[pairs[:, 1]]) & (mj.geom_type[pairs[:, 1]] > HEIGHTFIELD)
    acts &= not is_disabled(mj, "constraint", "contact")
    return pairs[acts], explicit[acts]


def _filtered(mj: MjModel, parts: Numbers) -> Numbers:
    """Return the pairs that the filters let through, ascending. One geom of each pair moves."""
    geoms = np.flatnonzero(mj.geom_contype | mj.geom_conaffinity)
    geoms = geoms[: 0 if is_disabled(mj, "constraint", "contact") else None]
    types = mj.geom_contype[geoms]
    affinities = mj.geom_conaffinity[geoms]
    part = parts[geoms]
    bodies = mj.geom_bodyid[geoms].astype(np.int64)
    welds = mj.body_weldid[bodies]
    above = mj.body_weldid[mj.body_parentid[welds]]
    is_filtered = (welds > 0) & (not is_disabled(mj, "filterparent"))
    found = [np.zeros((0, 2), np.int64)]
    count = 0
    for one in np.flatnonzero(part >= 0):
        is_family = ((above == welds[one]) | (welds == above[one])) & is_filtered
        may_touch = (types[one] & affinities | affinities[one] & types) != 0
        others = np.flatnonzero(may_touch & (part < part[one]) & ~is_family)
        both = np.column_stack([np.minimum(others, one), np.maximum(others, one)])
        found.append(geoms[both[~np.isin(bodies[both] @ [1 << 16, 1], mj.exclude_signature)]])
        count += len(found[-1])
        check_count(count, MOST_PAIRS, "pairs of geoms that may collide", _FEWER_PAIRS)
    pairs = np.concatenate(found)
    return np.asarray(pairs[np.argsort(pairs @ [mj.ngeom, 1])])


def _parameters(mj: MjModel, pairs: Numbers, explicit: Numbers) -> Fields:
    priority = mj.geom_priority[pairs]
    ruling = np.where(priority >= priority[:, ::-1], pairs, pairs[:, ::-1])
    solref, solimp = mixed(mj, *ruling.T)
    condim = mj.geom_condim[ruling].max(axis=1)
    margin = mj.geom_margin[pairs].sum(axis=1)
    named = explicit >= 0
    own = explicit[explicit >= 0]
    solref[named] = mj.pair_solref[own]
    solimp[named] = mj.pair_solimp[own]
    condim[named] = mj.pair_dim[own]
    margin[named] = mj.pair_margin[own]
    sideways = solref.copy()
    if mj.opt.cone == int(mujoco.mjtCone.mjCONE_ELLIPTIC):
        given = mj.pair_solreffriction[own]
        sideways[named] = np.where(given.any(axis=1, keepdims=True), given, solref[named])
    return {
        "pair_condim": condim,
        "pair_margin": margin,
        "pair_friction_geom": ruling,
        "pair_softness": softness(mj, solref, solimp),
        "pair_friction_damping": softness(mj, sideways, solimp)[:, 1],
    }


def _groups(mj: MjModel, bodies: Numbers) -> Fields:
    things = f"pairs of parts that may collide, the most for {mj.nv} dofs"
    check_count(len(bodies), MOST_GROUP_DOFS // max(mj.nv, 1), things, _FEWER_PAIRS)
    moves = moving_dofs(mj).astype(np.int8)
    signs = moves[bodies[:, 1]] - moves[bodies[:, 0]]
    return {
        "group_base": bodies[:, 0],
        "group_body": bodies[:, 1],
        "group_start": starts(np.count_nonzero(signs, axis=1)),
        "group_dof": signs.nonzero()[1],
        "group_sign": signs[signs != 0],
    }


def _memos(mj: MjModel, geoms: Fields, pairs: Numbers, margins: Numbers) -> Fields:
    """Give pairs on heightfields a ceiling, and the dearest of the others a separator each.

    Where there are too few separators, pairs that start far apart share with those that start near.
    """
    grids = Grids(mj)
    memo = np.full(len(pairs), -1)
    kinds = mj.geom_type[pairs]
    reach = geoms["geom_reach"]
    for pair in np.flatnonzero(kinds[:, 0] == HEIGHTFIELD):
        ground, geom = pairs[pair]
        memo[pair] = grids.ceiling(mj.geom_dataid[ground], reach[geom] + margins[pair])
    data = mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    centres = data.xpos[mj.geom_bodyid] + rotated(
        data.xquat[mj.geom_bodyid], geoms["geom_bound"][:, :3]
    )
    dear = np.flatnonzero((kinds[:, 0] > HEIGHTFIELD) & (kinds[:, 1] > CAPSULE))
    first, second = pairs[dear].T
    gaps = np.linalg.norm(centres[first] - centres[second], axis=1) - reach[first] - reach[second]
    memo[dear[np.argsort(gaps)]] = np.arange(len(dear)) % _MOST_SEPARATORS
    return grids.fields() | {"pair_memo": memo, "separators": min(len(dear), _MOST_SEPARATORS)}
