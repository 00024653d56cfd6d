"""The ground of a model: replacing its floor, and mapping its height."""

import copy
from dataclasses import dataclass

import numpy as np

from worldbatch.rigid.algebra import HUGE
from worldbatch.rigid.legged.anatomy import colliding
from worldbatch.rigid.legged.terrain import Terrain
from worldbatch.rigid.model.arrays import Numbers
from worldbatch.rigid.model.source import MjModel, MjSpec, mujoco
from worldbatch.rigid.records import HEIGHTFIELD, PLANE
from worldbatch.util.errors import require

_INHERITED = "contype conaffinity condim priority friction solref solimp margin gap"
_DEPTH = 1.0  # metres of a heightfield below its lowest point
# of a map that is made with rays
_CELL = 0.05
_MOST_POINTS = 1024
_AROUND = 2.0  # metres of it beyond the geoms


@dataclass(frozen=True)
class GroundMap:
    """Heights `[y, x]`, whose edges hold outside them.

    Attributes:
        first: The x and y of `heights[0, 0]`. `cell` is the distance to the next.
        centre: Of the ground, which ends at `half` from it along x and y.
    """

    heights: Numbers
    first: Numbers
    cell: Numbers
    centre: Numbers
    half: Numbers


def fixed_geoms(mj: MjModel) -> Numbers:
    return np.flatnonzero(colliding(mj) & (mj.body_weldid[mj.geom_bodyid] == 0))


def replace_floor(spec: MjSpec, mj: MjModel, terrain: Terrain | None) -> None:
    """Put a heightfield, or else a plane, in the place of the model's own.

    The floor that is in most explicit pairs lives on, with its name and its contact settings.
    """
    floors = [spec.geoms[geom] for geom in fixed_geoms(mj) if mj.geom_type[geom] <= HEIGHTFIELD]
    paired = [name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)]
    floors.sort(key=lambda geom: -paired.count(geom.name))
    floor = spec.worldbody.add_geom(contype=1, conaffinity=1, condim=3)
    if floors:
        for name in _INHERITED.split():
            setattr(floor, name, getattr(floors[0], name))
    names = [geom.name for geom in floors]
    for pair in spec.pairs:
        if {pair.geomname1, pair.geomname2} & {*names[1:]}:
            spec.delete(pair)
    for geom in floors:
        spec.delete(geom)
    for field in spec.hfields:
        spec.delete(field)
    floor.name = names[0] if names else ""
    floor.type = mujoco.mjtGeom.mjGEOM_PLANE
    floor.size = (0, 0, 1)
    floor.pos = (0, 0, 0)
    if terrain:
        heights = terrain.heights
        (rows, columns) = terrain.heights.shape
        half = np.array([columns - 1, rows - 1]) * terrain.cell / 2
        rise = np.ptp(heights)
        field = spec.add_hfield(name="terrain", nrow=rows, ncol=columns)
        field.size = (*half, rise or 1, _DEPTH)
        field.userdata = heights.ravel()
        floor.type = mujoco.mjtGeom.mjGEOM_HFIELD
        floor.hfieldname = field.name
        floor.pos = 0, 0, heights.min()


def map_ground(mj: MjModel) -> GroundMap:
    data = mujoco.MjData(mj)
    geoms = fixed_geoms(mj)
    mujoco.mj_kinematics(mj, data)
    position = data.geom_xpos[geoms]
    kinds = mj.geom_type[geoms]
    if len(geoms) == 1 and np.allclose(data.geom_xmat[geoms[0]], np.eye(3).ravel()):
        centre = position[0, :2]
        z = position[0, 2]
        if kinds[0] == PLANE:
            return GroundMap(np.full((2, 2), z), centre, np.ones(2), centre, np.full(2, HUGE))
        if kinds[0] == HEIGHTFIELD:
            field = mj.hfield(mj.geom_dataid[geoms[0]])
            half = field.size[:2].copy()
            heights = field.data * field.size[2] + z
            cell = 2 * half / (np.array(heights.shape[::-1]) - 1)
            return GroundMap(heights.astype(np.float32), centre - half, cell, centre, half)
    reach = np.abs(data.geom_xmat[geoms].reshape(-1, 3, 3)) @ mj.geom_aabb[geoms, 3:, None]
    reach = np.where(kinds[:, None] == PLANE, 0, reach[..., 0])
    low = (position - reach).min(axis=0)
    high = (position + reach).max(axis=0)
    half = np.full(2, HUGE) if PLANE in kinds else (high - low)[:2] / 2
    first = low[:2] - _AROUND
    last = high[:2] + _AROUND
    points = np.clip((last - first) // _CELL + 1, 2, _MOST_POINTS).astype(int)
    x, y = np.meshgrid(*map(np.linspace, first, last, points))
    heights = _cast_down(mj, geoms, np.stack([x, y, np.full_like(x, 2 * high[2] + 10)], -1), low[2])
    return GroundMap(heights, first, (last - first) / (points - 1), (first + last) / 2, half)


def _cast_down(mj: MjModel, geoms: Numbers, origins: Numbers, lowest: float) -> Numbers:
    """Return the height of these geoms under each origin, or `lowest` where there is none."""
    seen = copy.copy(mj)
    seen.geom_group = 1
    seen.geom_matid = -1
    seen.geom_rgba = 1
    seen.geom_group[geoms] = 0
    seen.geom_size[seen.geom_type == PLANE, :2] = 0
    rays = origins.reshape(1, -1, 3)
    down = np.broadcast_to([0.0, 0, -1], rays.shape)
    groups = np.arange(6) == 0
    distance, _ = require("mujoco.batch", "rigid").Batch(seen, 1, 1).ray(rays, down, groups)
    return np.where(distance < 0, lowest, rays[..., 2] - distance).reshape(origins.shape[:2])
