"""A robot on its ground, as pictures."""

import functools

import numpy as np

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import mujoco
from worldbatch.rigid.legged.scene import Scene
from worldbatch.rigid.task.drawing import body_meshes, grid_triangles
from worldbatch.view import Mesh, Oblique, Picture, Solid

_SHADES = np.array([(176, 187, 203), (159, 171, 190)])  # of the ground's squares
_PATCHES = 5  # along each side of the ground that is drawn around the robot
_VIEW = 4.0  # the frame's height in the robot's own


class Renderer:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._meshes = body_meshes(scene.mj, scene.robot.base)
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
        triangles = grid_triangles(*heights.shape)
        squares = (points[triangles, :2].mean(axis=1) - ground.first) // square
        return Solid(Mesh(points, triangles, _SHADES[squares.sum(axis=1).astype(int) % 2]))
