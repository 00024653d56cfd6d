"""The pairs of geoms that pass MuJoCo's collision filters, their parameters and their contacts."""

import numpy as np

from worldbatch.jit.traced import flatten
from worldbatch.rigid.dynamics.softness import contact_softness, mixed_solimp, mixed_solref
from worldbatch.rigid.io.arrays import Numbers, joined, rotated, starts
from worldbatch.rigid.io.bodies import averages_softness, last_dofs, moving_dofs, shortest_time
from worldbatch.rigid.io.geoms import Grids
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco
from worldbatch.rigid.io.support import MAX_BODYPAIR_DOFS, MAX_PAIRS, check_count
from worldbatch.rigid.tables import MAX_PAIR_CONTACTS
from worldbatch.rigid.types import GROUND_GEOMS, ROUNDED_GEOMS, GeomType, SolImp, SolRef, TrnType

_SOFTNESS = 8  # numbers: a `SolParams`, and the friction's damping
_MAX_CACHED_AXES = 128
_FEWER_PAIRS = "; rule some out with contype, conaffinity or <exclude>"


_SPARE = 16
_FOR_EACH_DOF = 2  # between the parts of one tree
_LARGE_NEIGHBOURS = 6  # that can touch a geom at once


def pair_fields(mj: MjModel, geoms: Fields) -> Fields:
    """Take the fields of the geoms, and return those of pairs, body pairs and grids."""
    pairs, explicit = _pairs(mj)
    parts = last_dofs(mj)[mj.geom_bodyid[pairs]]
    _, examples, bodypair = np.unique(
        np.sort(parts) @ [mj.nv + 1, 1], return_index=True, return_inverse=True
    )
    bodies = np.take_along_axis(mj.geom_bodyid[pairs], np.argsort(parts), axis=1)[examples]
    order = np.argsort(bodypair, kind="stable")
    pairs = pairs[order]
    explicit = explicit[order]
    bodypair = bodypair[order]
    parts = parts[order]
    fields = _parameters(mj, pairs, explicit) | _bodypairs(mj, bodies)
    fields |= _culling_fields(mj, geoms, pairs, fields["pair_clearance"])
    clearances = np.zeros(len(bodies))
    is_ground = np.isin(mj.geom_type[pairs[:, 0]], GROUND_GEOMS)  # which has no AABB
    np.maximum.at(clearances, bodypair, np.where(is_ground, np.inf, fields["pair_clearance"]))
    _, first_bodies, part = np.unique(last_dofs(mj), return_index=True, return_inverse=True)
    return fields | {
        "bodypair_first_pair": starts(np.bincount(bodypair)),
        "bodypair_clearance": clearances,
        "body_part": first_bodies[part],
        "colliders": np.unique(pairs),
        "pair_geom": pairs,
        "pair_reach": geoms["geom_reach"][pairs].sum(axis=1) + fields["pair_clearance"],
        "pair_bodypair": bodypair,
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
    acts = (parts[pairs[:, 0]] != parts[pairs[:, 1]]) & ~np.isin(
        mj.geom_type[pairs[:, 1]], GROUND_GEOMS
    )
    acts &= not is_disabled(mj, "constraint", "contact")
    return pairs[acts], explicit[acts]


def _filtered(mj: MjModel, parts: Numbers) -> Numbers:
    """Return the pairs that the filters let through, ascending. One geom of each pair moves."""
    if is_disabled(mj, "constraint", "contact"):
        return np.zeros((0, 2), np.int64)
    geoms = np.flatnonzero(mj.geom_contype | mj.geom_conaffinity)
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
        check_count(count, MAX_PAIRS, "pairs of geoms that may collide", _FEWER_PAIRS)
    pairs = np.concatenate(found)
    return np.asarray(pairs[np.argsort(pairs @ [mj.ngeom, 1])])


def _parameters(mj: MjModel, pairs: Numbers, explicit: Numbers) -> Fields:
    priority = mj.geom_priority[pairs]
    ruling = np.where(priority >= priority[:, ::-1], pairs, pairs[:, ::-1])
    condim = mj.geom_condim[ruling].max(axis=1)
    margin = mj.geom_margin[pairs].sum(axis=1)
    gap = mj.geom_gap[pairs].sum(axis=1)
    named = explicit >= 0
    own = explicit[named]
    condim[named] = mj.pair_dim[own]
    margin[named] = mj.pair_margin[own]
    gap[named] = mj.pair_gap[own]
    softness = _mixed_softness(mj, ruling)
    softness[named] = joined([_explicit_softness(mj, pair) for pair in own], _SOFTNESS)
    sticky = mj.actuator_trnid[mj.actuator_trntype == TrnType.BODY, 0]
    sees_gap = np.isin(mj.geom_bodyid[pairs], sticky).any(axis=1)
    sees_gap |= (mj.sensor_type == int(mujoco.mjtSensor.mjSENS_CONTACT)).any()
    return {
        "pair_condim": condim,
        "pair_sees_gap": sees_gap,
        "pair_clearance": margin + gap * sees_gap,
        "pair_ruling_geom": ruling,
        "pair_solparams": softness[:, :-1],
        "pair_friction_damping": softness[:, -1],
    }


def _mixed_softness(mj: MjModel, geoms: Numbers) -> Numbers:
    """Mix each pair of materials once. A material is a `solref` with a `solimp`."""
    numbers = np.column_stack([mj.geom_solref, mj.geom_solimp])
    materials, material = np.unique(numbers, axis=0, return_inverse=True)
    mixtures, mixture = np.unique(material[geoms], axis=0, return_inverse=True)
    averages = averages_softness(mj)
    mixed = []
    for a, b in materials[mixtures]:
        solref = mixed_solref(SolRef(*a[:2]), SolRef(*b[:2]), averages)
        solimp = mixed_solimp(SolImp(*a[2:]), SolImp(*b[2:]), averages)
        mixed.append(flatten(contact_softness(solref, SolRef(0, 0), solimp, shortest_time(mj))))
    return joined(mixed, _SOFTNESS)[mixture]


def _explicit_softness(mj: MjModel, pair: int) -> list[float]:
    is_elliptic = mj.opt.cone == int(mujoco.mjtCone.mjCONE_ELLIPTIC)
    sideways = SolRef(*mj.pair_solreffriction[pair] * is_elliptic)
    solref = SolRef(*mj.pair_solref[pair])
    solimp = SolImp(*mj.pair_solimp[pair])
    return flatten(contact_softness(solref, sideways, solimp, shortest_time(mj)))


def _bodypairs(mj: MjModel, bodies: Numbers) -> Fields:
    things = f"pairs of parts that may collide, the most for {mj.nv} dofs"
    check_count(len(bodies), MAX_BODYPAIR_DOFS // max(mj.nv, 1), things, _FEWER_PAIRS)
    moves = moving_dofs(mj).astype(np.int8)
    signs = moves[bodies[:, 1]] - moves[bodies[:, 0]]
    return {
        "bodypair_base": bodies[:, 0],
        "bodypair_body": bodies[:, 1],
        "bodypair_start": starts(np.count_nonzero(signs, axis=1)),
        "bodypair_dof": signs.nonzero()[1],
        "bodypair_sign": signs[signs != 0],
    }


def _culling_fields(mj: MjModel, geoms: Fields, pairs: Numbers, margins: Numbers) -> Fields:
    """Give pairs on heightfields a max-height map, and costly pairs a cached separating axis.

    Where the cache is too small, pairs that start far apart share an entry with near ones.
    """
    grids = Grids(mj)
    max_height_maps = np.full(len(pairs), -1)
    cached_axes = np.full(len(pairs), -1)
    kinds = mj.geom_type[pairs]
    reach = geoms["geom_reach"]
    for pair in np.flatnonzero(kinds[:, 0] == GeomType.HFIELD):
        ground, geom = pairs[pair]
        max_height_maps[pair] = grids.max_height_map(
            mj.geom_dataid[ground], reach[geom] + margins[pair]
        )
    data = mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    centres = data.xpos[mj.geom_bodyid] + rotated(
        data.xquat[mj.geom_bodyid], geoms["geom_bound"][:, :3]
    )
    is_cheap = np.isin(kinds[:, 0], GROUND_GEOMS) | np.isin(kinds[:, 1], ROUNDED_GEOMS)
    costly = np.flatnonzero(~is_cheap)
    first, second = pairs[costly].T
    gaps = np.linalg.norm(centres[first] - centres[second], axis=1) - reach[first] - reach[second]
    cached_axes[costly[np.argsort(gaps)]] = np.arange(len(costly)) % _MAX_CACHED_AXES
    return grids.fields() | {
        "pair_max_height_map": max_height_maps,
        "pair_cached_axis": cached_axes,
        "cached_axes": min(len(costly), _MAX_CACHED_AXES),
    }


def pair_capacities(fields: Fields) -> Numbers:
    """Return the most contacts that each pair of geoms can have."""
    kinds = fields["geom_type"][fields["pair_geom"]]
    is_curved = np.isin(kinds, (GeomType.SPHERE, GeomType.ELLIPSOID)).any(axis=1)
    is_wide = (kinds[:, 0] == GeomType.HFIELD) | (kinds == GeomType.BOX).all(axis=1)
    return np.select(
        [is_wide, is_curved, (kinds == GeomType.CAPSULE).any(axis=1)], [MAX_PAIR_CONTACTS, 1, 2], 4
    )


def default_budget(mj: MjModel, fields: Fields) -> int:
    """Return the default `max_contacts`.

    It counts for each moving geom as many geoms of other trees as have room on its surface. A pair
    belongs to the geom that moves, or if both do, to the smaller one.
    """
    trees = mj.body_treeid[mj.geom_bodyid]
    pairs = fields["pair_geom"]
    is_outer = trees[pairs[:, 0]] != trees[pairs[:, 1]]
    claims = np.where(trees >= 0, fields["geom_reach"], np.inf)[pairs[is_outer]]
    owner, other = np.take_along_axis(pairs[is_outer], claims.argsort(axis=1), axis=1).T
    reach = fields["geom_reach"][owner]
    _, middle, longest = np.sort(fields["geom_extent"][other], axis=1).T
    footprint = middle * np.minimum(longest, reach) / (2 * reach**2)
    share = np.minimum(footprint, 1 / _LARGE_NEIGHBOURS)
    contacts = np.bincount(owner, pair_capacities(fields)[is_outer], mj.ngeom)
    crowding = np.maximum(np.bincount(owner, share, mj.ngeom), 1)
    inner = _FOR_EACH_DOF * mj.nv + len(np.unique(pairs[~is_outer]))
    return int(_SPARE + inner + np.ceil(contacts / crowding).sum())
