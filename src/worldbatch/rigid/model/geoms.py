"""The geoms, and the capsules that bound them."""

import numpy as np

from worldbatch.rigid.model.arrays import Numbers, poses, rotated
from worldbatch.rigid.model.meshes import mesh_points
from worldbatch.rigid.model.source import Fields, MjModel
from worldbatch.rigid.records import CAPSULE, CYLINDER, ELLIPSOID, HEIGHTFIELD, MESH, PLANE, SPHERE

BOUNDLESS = 1e15  # whose square is still a float32
_SLACK = 1.001  # so that rounding culls no pair that touches
_WIDENINGS = np.linspace(1, 1.5, 11)[:, None]  # of the thinnest capsule around some points


def half_sizes(kinds: Numbers, sizes: Numbers) -> Numbers:
    """Return MuJoCo's sizes of geoms or sites as half of their boxes, less a capsule's caps."""
    halves = sizes.copy()
    is_round = np.isin(kinds, (SPHERE, CAPSULE, CYLINDER))
    halves[is_round] = sizes[is_round][:, [0, 0, 1]]
    halves[kinds == SPHERE, 2] = 0
    halves[(kinds == PLANE)[:, None] & (sizes <= 0)] = BOUNDLESS
    return halves


def geom_fields(mj: MjModel) -> Fields:
    sizes = half_sizes(mj.geom_type, mj.geom_size)
    bounds = np.zeros((mj.ngeom, 7))
    is_mesh = mj.geom_type == MESH
    for geom in np.flatnonzero(~is_mesh):
        bounds[geom] = _bound(mj.geom_type[geom], sizes[geom])
    for mesh in np.unique(mj.geom_dataid[is_mesh]):
        points = mesh_points(mj, mesh)
        users = is_mesh & (mj.geom_dataid == mesh)
        sizes[users] = np.abs(points).max(axis=0)
        bounds[users] = _mesh_bound(points)
    centre = bounds[:, :3]
    half = bounds[:, 3:6]
    radius = bounds[:, 6] * _SLACK
    opacity = np.append(mj.mat_rgba[:, 3], 0)[mj.geom_matid]
    return {
        "geom_type": mj.geom_type,
        "geom_bodyid": mj.geom_bodyid,
        "geom_dataid": mj.geom_dataid,
        "geom_visible": np.where(mj.geom_matid < 0, mj.geom_rgba[:, 3], opacity) > 0,
        "geom_group": np.clip(mj.geom_group, 0, 5),
        "geom_pose": poses(mj.geom_pos, mj.geom_quat),
        "geom_size": sizes,
        "geom_bound": np.column_stack(
            [mj.geom_pos + rotated(mj.geom_quat, centre), rotated(mj.geom_quat, half), radius]
        ),
        "geom_reach": np.where(
            mj.geom_type <= HEIGHTFIELD, BOUNDLESS, np.linalg.norm(half, axis=1) + radius
        ),
    }


def _bound(kind: int, size: Numbers) -> Numbers:
    """Return the centre, half axis and radius of a capsule around a geom, in its own frame."""
    axis = int(np.argmax(size))
    if kind <= HEIGHTFIELD:
        axis = 2
        half = 1.0
        radius = 0.0
    elif kind <= CAPSULE:
        axis = 2
        half = size[2]
        radius = size[0]
    elif kind == ELLIPSOID:
        half = size[axis] - np.median(size)
        radius = float(np.median(size))
    elif kind == CYLINDER:
        axis = 2
        (half, radius) = _around(size[None] * [1, 0, 1], 2)
    else:
        half, radius = _around(size[None], axis)
    return np.array([0, 0, 0, *np.eye(3)[axis] * half, radius])


def _mesh_bound(points: Numbers) -> Numbers:
    low = points.min(axis=0)
    high = points.max(axis=0)
    centre = (low + high) / 2
    axis = int(np.argmax(high - low))
    half, radius = _around(points - centre, axis)
    return np.array([*centre, *np.eye(3)[axis] * half, radius])


def _around(points: Numbers, axis: int) -> tuple[float, float]:
    """Return the half length and radius of the capsule of least mean width that holds points."""
    aside = np.linalg.norm(np.delete(points, axis, axis=1), axis=1)
    radii = aside.max() * _WIDENINGS
    halves = np.max(np.abs(points[:, axis]) - np.sqrt(radii**2 - aside**2), axis=1, initial=0)
    best = np.argmin(halves + 2 * radii[:, 0])
    return halves[best], radii[best, 0]
