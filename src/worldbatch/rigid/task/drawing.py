"""A task's world as pictures: its bodies, its tendons and its ground."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import mujoco
from worldbatch.rigid.task.meshes import ball, body_meshes, grid_triangles
from worldbatch.rigid.task.scene import Scene
from worldbatch.rigid.task.terrain import GroundMap
from worldbatch.rigid.types import GROUND_GEOMS, JointType
from worldbatch.view import Lines, Mesh, Oblique, Picture, Shape, Solid

_SHADES = np.array([(176, 187, 203), (159, 171, 190)])  # of the ground's squares
_PATCHES = 5  # along each side of the ground that is drawn around the robot
_MARGIN = 1.5  # the frame's height in the robot's greatest width
_GOAL = (40, 180, 90)
_TENDONS = np.linspace((110, 130, 190), (235, 40, 40), 4)  # from at rest to fully active
_TENDON_WIDTH = 0.004  # of the frame's height
_LINK = (235, 235, 240)
_LINK_WIDTH = 0.02
_PULLEY = -2  # in `wrap_obj`


def picture_with(picture: Picture, solids: Iterable[Solid]) -> Picture:
    """Return the picture with more solids, which hide and are hidden by its own."""
    return replace(picture, shapes=[*solids, *picture.shapes])


class Renderer:
    """Follows a robot that can travel, and looks at any other from one place.

    Args:
        view: The frame's height in metres. By default it fits the model at home.
        shows_fixed: Whether to draw fixed geoms, which the ground's height map may hold already.
    """

    def __init__(
        self,
        scene: Scene,
        view: float | None = None,
        *,
        azimuth: float = -1.1,
        elevation: float = 0.42,
        shows_fixed: bool = True,
    ) -> None:
        self.scene = scene
        mj = scene.mj
        data = scene.posed()
        joints = np.flatnonzero(mj.jnt_bodyid == scene.root)
        slides = (mj.jnt_type[joints] == JointType.SLIDE) & ~mj.jnt_limited[joints].astype(bool)
        self._follows = scene.free_joint is not None or slides.any() or len(scene.base_joints) > 0
        seen = (mj.body_weldid[mj.geom_bodyid] > 0) & ~np.isin(mj.geom_type, GROUND_GEOMS)
        seen &= mj.body_mocapid[mj.geom_bodyid] < 0
        if self._follows:
            seen &= mj.body_rootid[mj.geom_bodyid] == scene.root
        centres = np.vstack([data.xpos[scene.root], data.geom_xpos[seen]])
        radii = np.r_[0.01, mj.geom_rbound[seen]][:, None]
        low = (centres - radii).min(axis=0)
        high = (centres + radii).max(axis=0)
        self._view = view or _MARGIN * (high - low).max()
        self._centre = (low + high) / 2 - data.xpos[scene.root] * self._follows
        self._angles = azimuth, elevation
        self._meshes = body_meshes(mj, scene.root, self._view * shows_fixed)
        self._goal = ball(self._view / 60, _GOAL)
        self._patch = functools.lru_cache(4 * _PATCHES**2)(self._make_patch)

    def picture(self, row: Mapping[str, Any]) -> Picture:
        """Return the picture of a world with this `qpos`, `act` and these mocap poses."""
        mj = self.scene.mj
        data = mujoco.MjData(mj)
        for name in "qpos", "act", "mocap_pos", "mocap_quat":
            setattr(data, name, row[name])
        mujoco.mj_kinematics(mj, data)
        centre = self._centre + data.xpos[self.scene.root] * self._follows
        camera = Oblique(tuple(centre), (self._view, self._view), *self._angles)
        shapes: list[Shape] = [
            *self._ground(centre),
            *self._bodies(data, self._meshes),
            *self._links(data),
            *self._tendons(data),
        ]
        return Picture(shapes, camera=camera)

    @property
    def beside(self) -> Numbers:
        """An offset to the right of the picture's middle, at which there is room for a ghost."""
        azimuth, _ = self._angles
        return np.array([-np.sin(azimuth), np.cos(azimuth), 0]) * self._view / 2

    def goal(self, position: Numbers) -> Solid:
        """Return a small green ball."""
        return Solid(self._goal, position)

    def ghost(self, qpos: Numbers) -> list[Solid]:
        """Return the robot in another pose, in green."""
        return self._bodies(self.scene.posed(qpos), self._ghost)

    @functools.cached_property
    def _ghost(self) -> dict[int, Mesh]:
        mj = self.scene.mj
        return {
            body: Mesh(mesh.points, mesh.triangles, _GOAL)
            for body, mesh in self._meshes.items()
            if mj.body_rootid[body] == self.scene.root and mj.body_weldid[body]
        }

    def _bodies(self, data: Any, meshes: Mapping[int, Mesh]) -> list[Solid]:
        return [Solid(mesh, data.xpos[body], data.xquat[body]) for body, mesh in meshes.items()]

    def _links(self, data: Any) -> list[Lines]:
        """Return rods for the moving bodies that have no shape, if most of them have none."""
        mj = self.scene.mj
        parents = mj.body_parentid
        is_bare = (mj.body_weldid > 0) & ~np.isin(mj.body_weldid, mj.body_weldid[[*self._meshes]])
        rods = [data.xpos[[parents[body], body]] for body in np.flatnonzero(is_bare[parents])]
        return (
            [Lines(rods, _LINK_WIDTH * self._view, _LINK)]
            if 2 * len(rods) > len(np.unique(mj.body_weldid)) - 1
            else []
        )

    def _tendons(self, data: Any) -> Iterator[Lines]:
        """Yield the spatial tendons, which are the redder the more active their muscles are."""
        mj = self.scene.mj
        mujoco.mj_comPos(mj, data)
        mujoco.mj_tendon(mj, data)
        active = np.zeros(mj.ntendon)
        pulling = (mj.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON)) & (
            mj.actuator_actadr >= 0
        )
        active[mj.actuator_trnid[pulling, 0]] = data.act[mj.actuator_actadr[pulling]]
        shades = (active * len(_TENDONS)).clip(0, len(_TENDONS) - 1).astype(int)
        points = data.wrap_xpos.reshape(-1, 3)
        is_pulley = data.wrap_obj.ravel() == _PULLEY
        for shade, colour in enumerate(_TENDONS):
            paths = [
                points[list(run)]
                for tendon in np.flatnonzero(shades == shade)
                for skipped, run in itertools.groupby(
                    data.ten_wrapadr[tendon] + np.arange(data.ten_wrapnum[tendon]),
                    is_pulley.__getitem__,
                )
                if not skipped
            ]
            if paths:
                yield Lines(paths, _TENDON_WIDTH * self._view, colour)

    def _ground(self, centre: Numbers) -> list[Solid]:
        if self.scene.ground is None:
            return []
        first = np.floor(centre[:2] / self._view).astype(int) - _PATCHES // 2
        # A patch keeps its place in the list while it is shown, so that a replay stores it once.
        columns, rows = ((np.arange(_PATCHES) - each) % _PATCHES + each for each in first)
        return [self._patch(column, row) for column in columns for row in rows]

    def _make_patch(self, column: int, row: int) -> Solid:
        ground: GroundMap = self.scene.ground  # type: ignore[assignment]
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
