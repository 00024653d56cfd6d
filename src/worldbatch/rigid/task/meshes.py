"""A model's geoms as meshes to draw."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, rotated
from worldbatch.rigid.io.geoms import colliding, mesh_points
from worldbatch.rigid.io.rendering import SHOWN_GROUPS
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.types import GROUND_GEOMS, GeomType
from worldbatch.view import Mesh
from worldbatch.view.shapes import CORNERS, TRIANGLES

_AROUND = 16  # points around a round geom
_UP = 10  # rings of such points


def body_meshes(mj: MjModel, focus: int, widest_fixed: float) -> dict[int, Mesh]:
    """Return each body's visual geoms as one mesh in its own frame, but for floors.

    If the tree of the body `focus` has none, the collision geoms are drawn. Fixed geoms with a
    greater radius than `widest_fixed` are left out, since a room's walls would hide the robot.
    """
    fits = (mj.body_weldid[mj.geom_bodyid] > 0) | (mj.geom_rbound < widest_fixed)
    solid = fits & ~np.isin(mj.geom_type, GROUND_GEOMS)
    shown = solid & (mj.geom_group < SHOWN_GROUPS) & (mj.geom_rgba[:, 3] > 0)
    moving = mj.body_weldid[mj.geom_bodyid] > 0
    if not shown[moving & (mj.body_rootid[mj.geom_bodyid] == mj.body_rootid[focus])].any():
        shown |= solid & colliding(mj)
    return {
        body: Mesh.joined(
            _geom(mj, geom) for geom in np.flatnonzero(shown & (mj.geom_bodyid == body)).tolist()
        )
        for body in np.unique(mj.geom_bodyid[shown])
    }


def ball(radius: float, colour: tuple[int, int, int]) -> Mesh:
    points = _round(GeomType.SPHERE, np.full(3, radius))
    return Mesh(points, grid_triangles(_UP, _AROUND + 1), colour)


def grid_triangles(rows: int, columns: int) -> Numbers:
    """Return the triangles of a grid of points, cut as a heightfield's are."""
    first = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    return (first + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])).reshape(-1, 3)


def _geom(mj: MjModel, geom: int) -> Mesh:
    """Return a geom in its body's frame."""
    kind = mj.geom_type[geom]
    size = mj.geom_size[geom]
    if kind >= GeomType.MESH:  # an SDF has a mesh too
        mesh = mj.geom_dataid[geom]
        points = mesh_points(mj, mesh)
        triangles = mj.mesh_face[mj.mesh_faceadr[mesh] :][: mj.mesh_facenum[mesh]]
    elif kind == GeomType.BOX:
        points = 2 * CORNERS * size
        triangles = TRIANGLES
    else:
        points = _round(kind, size)
        triangles = grid_triangles(_UP, _AROUND + 1)
    material = mj.geom_matid[geom]
    colour = mj.geom_rgba[geom, :3] if material < 0 else mj.mat_rgba[material, :3]
    points = rotated(mj.geom_quat[geom], points) + mj.geom_pos[geom]
    return Mesh(points, triangles, 255 * colour.clip(0.2, 1))


def _round(kind: int, size: Numbers) -> Numbers:
    """Return rings of points from the bottom of a shape to its top."""
    half = np.linspace(0, np.pi / 2, _UP // 2)
    latitude = np.r_[-half[::-1], half]
    turn = np.linspace(0, 2 * np.pi, _AROUND + 1)
    wide = np.cos(latitude)
    high = np.sin(latitude)
    side = np.repeat([-1, 1], _UP // 2)
    high = high * (0 if kind == GeomType.CYLINDER else size[2 if kind == GeomType.ELLIPSOID else 0])
    high = high + side * (size[1] if kind in (GeomType.CAPSULE, GeomType.CYLINDER) else 0)
    x = np.outer(wide, np.cos(turn)) * size[0]
    y = np.outer(wide, np.sin(turn)) * size[1 if kind == GeomType.ELLIPSOID else 0]
    return np.dstack([x, y, np.broadcast_to(high[:, None], x.shape)]).reshape(-1, 3)
