"""How many contacts a world can have."""

import numpy as np

from worldbatch.rigid.collision.touches import MOST_KEPT
from worldbatch.rigid.model.arrays import Numbers
from worldbatch.rigid.model.source import Fields, MjModel
from worldbatch.rigid.records import BOX, CAPSULE, ELLIPSOID, HEIGHTFIELD, SPHERE

_SPARE = 16
_FOR_EACH_DOF = 2  # between the parts of one tree
_LARGE_NEIGHBOURS = 6  # that can touch a geom at once


def pair_capacities(fields: Fields) -> Numbers:
    kinds = fields["geom_type"][fields["pair_geom"]]
    is_curved = np.isin(kinds, (SPHERE, ELLIPSOID)).any(axis=1)
    is_wide = (kinds[:, 0] == HEIGHTFIELD) | (kinds == BOX).all(axis=1)
    return np.select([is_wide, is_curved, (kinds == CAPSULE).any(axis=1)], [MOST_KEPT, 1, 2], 4)


def default_budget(mj: MjModel, fields: Fields) -> int:
    """Count for each moving geom as many geoms of other trees as have room on its surface.

    A pair belongs to the geom that moves, or if both do, to the smaller one.
    """
    trees = mj.body_treeid[mj.geom_bodyid]
    pairs = fields["pair_geom"]
    is_outer = trees[pairs[:, 0]] != trees[pairs[:, 1]]
    claims = np.where(trees >= 0, fields["geom_reach"], np.inf)[pairs[is_outer]]
    owner, other = np.take_along_axis(pairs[is_outer], claims.argsort(axis=1), axis=1).T
    reach = fields["geom_reach"][owner]
    _, middle, longest = np.sort(fields["geom_size"][other], axis=1).T
    footprint = middle * np.minimum(longest, reach) / (2 * reach**2)
    share = np.minimum(footprint, 1 / _LARGE_NEIGHBOURS)
    contacts = np.bincount(owner, pair_capacities(fields)[is_outer], mj.ngeom)
    crowding = np.maximum(np.bincount(owner, share, mj.ngeom), 1)
    inner = _FOR_EACH_DOF * mj.nv + len(np.unique(pairs[~is_outer]))
    return int(_SPARE + inner + np.ceil(contacts / crowding).sum())
