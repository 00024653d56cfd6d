"""Cameras as parts of a task's observation, which come after its other parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.layout import Feature, Part
from worldbatch.core.terms import MOST_COLUMNS
from worldbatch.jit import blocks, simd
from worldbatch.jit.stage import Launch, per_item, per_row, stage
from worldbatch.jit.tables import Field, Floats
from worldbatch.rigid.forward import before_rays
from worldbatch.rigid.io.source import Fields
from worldbatch.rigid.math import HALF, ONE, TWO, ZERO, Pose, Quat, Vec3, normalised
from worldbatch.rigid.rendering.cameras import Packet, Views, aim, item_count, look, shade
from worldbatch.rigid.rendering.options import Cameras, view_of
from worldbatch.rigid.tables import Data
from worldbatch.rigid.task.options import ObservedCamera
from worldbatch.rigid.task.scene import Scene
from worldbatch.rigid.task.tables import Model, State
from worldbatch.rigid.task.vectors import quat, vec3
from worldbatch.rigid.types import Camera
from worldbatch.util.errors import InputError

_CHANNELS = {
    "position": (Feature("right", "max_depth"), Feature("up", "max_depth")),
    "depth": (Feature("depth", "max_depth", "along the optical axis"),),
    "rgb": (Feature("red"), Feature("green"), Feature("blue")),
    "segmentation": (Feature("geom", "", "its id plus 1, or 0 for none"),),
}
_POSITION, _DEPTH, _RGB, _SEGMENTATION = range(len(_CHANNELS))
_MILLIHERTZ = 1000
_FIRST_KEY = 2**24  # of the draws for pose noise, beyond those for the observation's noise

STATE_FIELDS = (
    *((name, field) for name, field in Views.fields.items() if name not in Data.fields),
    ("held_images", Field("float32", ("rows", "held_columns"))),
)
_VIEW_FIELDS = tuple(name for name, field in STATE_FIELDS if field.storage == "columns")


@dataclass(frozen=True)
class Rig:
    """A task's cameras.

    Attributes:
        fields: What they add to the task's model.
        facts: What a deployed policy needs to know of each.
    """

    parts: tuple[Part, ...]
    fields: Fields
    facts: dict[str, Any]

    @classmethod
    def of(cls, scene: Scene, given: Cameras) -> "Rig | None":
        if not (cameras := ObservedCamera.parse_all(given)):
            return None
        views = [view_of(scene.mj, cameras, n, c.width, c.height) for n, c in cameras.items()]
        first = {f"first_{name}": np.array([view[name] for view in views]) for name in _VIEW_FIELDS}
        parts = tuple(_part(name, camera) for name, camera in cameras.items())
        facts = {
            name: _facts(cameras[name], view) for name, view in zip(cameras, views, strict=True)
        }
        return cls(parts, _fields(scene.options, cameras, parts) | first, facts)

    def prepare(self, state: Any) -> None:
        for name in _VIEW_FIELDS:
            getattr(state, name)[...] = self.fields[f"first_{name}"]

    @property
    def start(self) -> list[Launch]:
        return [per_row(mount_cameras)] if self.fields["camera_pose_noise"].any() else []

    @property
    def observe(self) -> list[Launch]:
        render = per_item(render_cameras, _item_count, prepare=aim_cameras)
        show = [per_item(show_held_images, _held_count)] if self.fields["held_columns"] else []
        return [*before_rays(), render, *show]


def _facts(camera: ObservedCamera, view: Fields) -> dict[str, Any]:
    lens = Camera._make(view["view_lens"].tolist())
    added = {"quat": view["view_offset"][3:].tolist()} if camera.body else {}
    intrinsics = {"focal": (lens.focal_x, lens.focal_y), "centre": (lens.centre_x, lens.centre_y)}
    return camera.as_dict() | added | intrinsics


def _channels(camera: ObservedCamera) -> dict[str, tuple[Feature, ...]]:
    wanted = {*camera.channels, *(("position", "depth") if camera.point_cloud else ())}
    return {name: features if name in wanted else () for name, features in _CHANNELS.items()}


def _part(name: str, camera: ObservedCamera) -> Part:
    features = sum(_channels(camera).values(), ())
    pixels = camera.width * camera.height
    if len(features) * pixels > MOST_COLUMNS:
        raise InputError(
            f"cameras[{name!r}]: {len(features)} channels of {camera.width} x {camera.height} make "
            f"{len(features) * pixels:,} columns; a part has at most {MOST_COLUMNS:,}"
        )
    frame = "the camera's"
    if camera.point_cloud:
        return Part(name, features, "slots", (pixels,), frame, camera.critic_only)
    return Part(name, features, "raster", (camera.height, camera.width), frame, camera.critic_only)


def _fields(options: Any, named: Mapping[str, ObservedCamera], parts: tuple[Part, ...]) -> Fields:
    cameras = named.values()
    rates = np.array([min(each.rate or np.inf, options.control_rate) for each in cameras])
    first_column = np.cumsum([0, *(part.width for part in parts)])
    counts = np.array([[*map(len, _channels(each).values())] for each in cameras])
    pixels = np.array([each.width * each.height for each in cameras])
    columns = first_column[:-1, None] + (counts.cumsum(axis=1) - counts) * pixels[:, None]
    noise = np.array([(each.position_noise, each.angle_noise) for each in cameras])
    return {
        "views": len(parts),
        "held_columns": first_column[-1] if rates.min() < options.control_rate else 0,
        "control_millihertz": round(options.control_rate * _MILLIHERTZ),
        "camera_millihertz": np.round(rates * _MILLIHERTZ).astype(int),
        "camera_first_item": np.cumsum([0, *(item_count(c.width, c.height) for c in cameras)]),
        "camera_pixels": pixels,
        "camera_column": np.where(counts > 0, columns, -1),  # of each channel that it has
        "camera_max_depth": np.array([each.max_depth for each in cameras]),
        "camera_pose_noise": noise * options.camera_noise,
    }


@stage
def mount_cameras(model: Model, state: State, row: int) -> None:
    """Draw each camera's error of pose for an episode, and nothing from the world's stream."""
    world: Any = blocks.world_view(state, row)
    for view in range(model.views):
        shift = _draw(state, row, 2 * view) * model.camera_pose_noise[view, 0]
        x, y, z = _draw(state, row, 2 * view + 1) * (model.camera_pose_noise[view, 1] * HALF)
        mount = Pose(vec3(model.first_view_offset[view]), quat(model.first_view_offset[view, 3:]))
        world.view_offset[view] = mount @ Pose(shift, normalised(Quat(ONE, x, y, z)))


@stage
def _draw(state: State, row: int, index: int) -> Vec3:
    key = _FIRST_KEY + 3 * index
    x = random.peek(state, row, key)
    y = random.peek(state, row, key + 1)
    return Vec3(x, y, random.peek(state, row, key + 2)) * TWO - Vec3(ONE, ONE, ONE)


@stage
def _is_due(model: Model, state: State, row: int, view: int) -> bool:
    """Tell whether a frame falls within this step. An episode starts with one."""
    rate = np.uint64(model.camera_millihertz[view])
    return bool(np.uint64(state.clock[row]) * rate % np.uint64(model.control_millihertz) < rate)


@stage
def aim_cameras(model: Model, state: State, row: int) -> None:
    world: Any = blocks.world_view(state, row)
    for view in range(model.views):
        if _is_due(model, state, row, view):
            aim(blocks.world_view(model, 0), world, view)


@stage
def _item_count(model: Model, state: State) -> Any:
    return model.camera_first_item[model.views]


@stage
def _held_count(model: Model, state: State) -> Any:
    return model.held_columns


@stage
def _images(model: Model, state: State) -> slice:
    return slice(model.part_start[len(model.part_scale)], state.obs.shape[1])


@stage
def render_cameras(model: Model, state: Any, row: int, begin: int, end: int) -> None:
    scenery = blocks.world_view(model, 0)
    world = blocks.world_view(state, row)
    out = state.held_images[row] if model.held_columns else state.obs[row, _images(model, state)]
    for view in range(model.views):
        if not _is_due(model, state, row, view):
            continue
        start = model.camera_first_item[view]
        stop = min(end, model.camera_first_item[view + 1])
        for first in range(max(begin, start), stop, simd.width()):
            packet = look(scenery, world, view, first - start, model.camera_max_depth[view])
            colour = packet.point * ZERO
            if model.camera_column[view, _RGB] >= 0:
                colour = shade(scenery, packet)
            _write(model, view, packet, colour, out)


@stage
def _write(model: Model, view: int, packet: Packet, colour: Vec3, out: Floats) -> None:
    pixel, is_inside, point, _, (distance, geom, _) = packet
    column = model.camera_column[view]
    pixels = model.camera_pixels[view]
    scale = ONE / model.camera_max_depth[view]
    is_cloud = column[_POSITION] >= 0
    if is_cloud:  # in which a miss is an empty slot
        for axis in range(2):
            place = simd.select(geom >= 0, point[axis] * scale, ZERO)
            simd.scatter(out, column[_POSITION] + axis * pixels + pixel, is_inside, place)
    if column[_DEPTH] >= 0:
        depth = simd.select(geom >= 0, distance * scale, f32(not is_cloud))
        simd.scatter(out, column[_DEPTH] + pixel, is_inside, depth)
    for channel in range(3 if column[_RGB] >= 0 else 0):
        simd.scatter(out, column[_RGB] + channel * pixels + pixel, is_inside, colour[channel])
    if column[_SEGMENTATION] >= 0:
        simd.scatter(out, column[_SEGMENTATION] + pixel, is_inside, simd.to_float(geom + 1))


@stage
def show_held_images(model: Model, state: Any, row: int, begin: int, end: int) -> None:
    out = state.obs[row, _images(model, state)]
    for column in range(max(begin, 0), end):
        out[column] = state.held_images[row, column]
