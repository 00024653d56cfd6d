"""A robot on its ground, as pictures."""

import functools

import numpy as np

from worldbatch.rigid.legged.anatomy import colliding
from worldbatch.rigid.legged.scene import Scene
from worldbatch.rigid.model.arrays import Numbers, rotated
from worldbatch.rigid.model.meshes import mesh_points
from worldbatch.rigid.model.source import MjModel, mujoco
from worldbatch.rigid.records import BOX, CAPSULE, CYLINDER, ELLIPSOID, HEIGHTFIELD, MESH
from worldbatch.view import Mesh, Oblique, Picture, Solid
from worldbatch.view.shapes import CORNERS, TRIANGLES

_SHOWN_GROUPS = 3  # as in MuJoCo's viewer
_SHADES = np.array([(176, 187, 203), (159, 171, 190)])  # of the ground's squares
_PATCHES = 5  # along each side of the ground that is drawn around the robot
# points of a round geom
_AROUND = 16
_UP = 10
_VIEW = 4.0  # the frame's height in the robot's own


class Artist:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        mj = scene.mj
        moves = (mj.body_weldid[mj.geom_bodyid] > 0) & (mj.geom_type > HEIGHTFIELD)
        shown = moves & (mj.geom_group < _SHOWN_GROUPS)
        if not shown[mj.body_rootid[mj.geom_bodyid] == mj.body_rootid[scene.robot.base]].any():
            shown = moves & colliding(mj)
        self._meshes = {
            body: Mesh.joined(
                _geom(mj, geom)
                for geom in np.flatnonzero(shown & (mj.geom_bodyid == body)).tolist()
            )
            for body in np.unique(mj.geom_bodyid[shown])
        }
        self._view = min(_VIEW * scene.robot.height, 1.4 + 1.5 * scene.robot.height)
        self._patch = functools.lru_cache(4 * _PATCHES**2)(self._make_patch)

    def picture(self, qpos: Numbers, command: Numbers, velocity: Numbers) -> Picture:
        mj = self._scene.mj
        data = mujoco.MjData(self._scene.mj)
        data.qpos = qpos
        mujoco.mj_kinematics(mj, data)
        centre = data.xpos[self._scene.robot.base] - (0, 0, 0.2 * self._scene.robot.height)
        first = np.floor(centre[:2] / self._view).astype(int) - _PATCHES // 2
        # A patch keeps its place in the list while it is shown, so that a replay stores it once.
        columns, rows = ((np.arange(_PATCHES) - each) % _PATCHES + each for each in first)
        ground = [self._patch(column, row) for column in columns for row in rows]
        bodies = [
            Solid(mesh, data.xpos[body], data.xquat[body]) for body, mesh in self._meshes.items()
        ]
        caption = (
            f"asked {command[0]:+.1f} {command[1]:+.1f} m/s {command[2]:+.1f} rad/s"
            f"    going {velocity[0]:+.1f} {velocity[1]:+.1f} m/s"
        )
        camera = Oblique(tuple(centre), (self._view, self._view), azimuth=-1.1, elevation=0.42)
        return Picture([*ground, *bodies], camera=camera, caption=caption)

    def _make_patch(self, column: int, row: int) -> Solid:
        ground = self._scene.ground
        square = np.maximum(np.round(self._view / 4 / ground.cell), 1) * ground.cell
        cell = ground.cell if np.ptp(ground.heights) else np.full(2, self._view / 4)
        square = square if np.ptp(ground.heights) else cell
        ends = (np.array([[column, row], [column + 1, row + 1]]) * self._view).clip(
            ground.centre - ground.half, ground.centre + ground.half
        )
        low, high = np.round((ends - ground.first) / cell).astype(int)
        across, along = np.meshgrid(*map(np.arange, low, high + 1))
        last_row, last_column = np.array(ground.heights.shape) - 1
        heights = ground.heights[along.clip(0, last_row), across.clip(0, last_column)]
        level = np.stack([across, along], axis=-1) * cell + ground.first
        points = np.dstack([level, heights]).reshape(-1, 3)
        triangles = _sheet(*heights.shape)
        squares = (points[triangles, :2].mean(axis=1) - ground.first) // square
        return Solid(Mesh(points, triangles, _SHADES[squares.sum(axis=1).astype(int) % 2]))


def _sheet(rows: int, columns: int) -> Numbers:
    """Return the triangles of a grid of points, cut as a heightfield's are."""
    first = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    return (first + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])).reshape(-1, 3)


def _geom(mj: MjModel, geom: int) -> Mesh:
    """Return a geom in its body's frame."""
    kind = mj.geom_type[geom]
    size = mj.geom_size[geom]
    if kind == MESH:
        mesh = mj.geom_dataid[geom]
        points = mesh_points(mj, mesh)
        triangles = mj.mesh_face[mj.mesh_faceadr[mesh] :][: mj.mesh_facenum[mesh]]
    elif kind == BOX:
        points = 2 * CORNERS * size
        triangles = TRIANGLES
    else:
        points = _round(kind, size)
        triangles = _sheet(_UP, _AROUND + 1)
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
    high = high * (0 if kind == CYLINDER else size[2 if kind == ELLIPSOID else 0])
    high = high + side * (size[1] if kind in (CAPSULE, CYLINDER) else 0)
    x = np.outer(wide, np.cos(turn)) * size[0]
    y = np.outer(wide, np.sin(turn)) * size[1 if kind == ELLIPSOID else 0]
    return np.dstack([x, y, np.broadcast_to(high[:, None], x.shape)]).reshape(-1, 3)
