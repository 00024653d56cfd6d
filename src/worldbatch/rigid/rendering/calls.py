"""The stages that serve a `Simulation`'s `rays` and `camera`, with a launch over (world, ray)."""

from math import inf
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from worldbatch.jit import blocks, simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import per_item, stage
from worldbatch.jit.tables import Floats, Ints, array
from worldbatch.rigid.math import HALF, HUGE, ONE, ZERO, Vec3, absolute, norm
from worldbatch.rigid.rendering.bvh import Filter, cast_ray
from worldbatch.rigid.rendering.cameras import Views, aim, item_count, look, shade
from worldbatch.rigid.tables import Model
from worldbatch.rigid.types import Ray

_FAR = f32(inf)


class SimulationData(Views):
    """The arrays grow to what the largest call needed. Vectors lie entry after entry."""

    ray_request: Ints = array("worlds", 3, scratch=True)  # how many, their groups, a body to ignore
    ray_origin: Floats = array("worlds", "ray_numbers", scratch=True)
    ray_direction: Floats = array("worlds", "ray_numbers", scratch=True)
    ray_distance: Floats = array("worlds", "rays", scratch=True)
    ray_geom: Ints = array("worlds", "rays", scratch=True)

    depth: Floats = array("worlds", "pixels", scratch=True)
    segmentation: Ints = array("worlds", "pixels", scratch=True)
    rgb: NDArray[np.uint8] = array("worlds", "pixel_numbers", scratch=True)


def sizes(rays: int, pixels: int) -> dict[str, int]:
    """Return the sizes of `SimulationData`. `pixels` is an `item_count`."""
    numbers = {"ray_numbers": 3 * rays, "pixel_numbers": 3 * pixels}
    return {"views": 1, "rays": rays, "pixels": pixels, **numbers}


@stage
def _vectors(numbers: Floats, index: Vec) -> Vec3:
    x = simd.gather_floats(numbers, 3 * index)
    y = simd.gather_floats(numbers, 3 * index + 1)
    return Vec3(x, y, simd.gather_floats(numbers, 3 * index + 2))


@stage
def cast_rays(model: Model, data: SimulationData, index: int, begin: int, end: int) -> None:
    world = blocks.world_view(data, index)
    count = data.ray_request[index, 0]
    seen = Filter(data.ray_request[index, 1], data.ray_request[index, 2], True)
    for first in range(begin, min(end, count), simd.width()):
        ray = simd.minimum(simd.indices(first), count - 1)
        origin = _vectors(data.ray_origin[index], ray) - world.origin[0]
        direction = _vectors(data.ray_direction[index], ray)
        x, y, z = absolute(direction)
        scale = ONE / (x + y + z)  # since the square of a long one would overflow
        is_sound = (norm(direction * scale) > HALF) & (norm(origin * ZERO) <= ZERO)
        limit = simd.select(is_sound, HUGE, -ONE)
        hit = cast_ray(
            blocks.world_view(model, 0), world, Ray(origin, direction * scale), limit, seen
        )
        is_own = simd.indices(first) < count
        distance = simd.select(hit.geom >= 0, hit.distance * scale, -ONE)
        simd.scatter(data.ray_distance[index], ray, is_own, distance)
        simd.scatter(data.ray_geom[index], ray, is_own, hit.geom)


@stage
def aim_camera(model: Model, data: SimulationData, index: int) -> None:
    aim(blocks.world_view(model, 0), blocks.world_view(data, index), 0)


@stage
def render(model: Model, data: SimulationData, index: int, begin: int, end: int) -> None:
    scenery = blocks.world_view(model, 0)
    world = blocks.world_view(data, index)
    lens = world.view_lens[0]
    for first in range(
        begin, min(end, item_count(int(lens.width), int(lens.height))), simd.width()
    ):
        packet = look(scenery, world, 0, first, HUGE)
        pixel, is_inside, _, _, (depth, geom, _) = packet
        simd.scatter(data.depth[index], pixel, is_inside, simd.select(geom >= 0, depth, _FAR))
        simd.scatter(data.segmentation[index], pixel, is_inside, geom)
        colour = shade(scenery, packet) * f32(255)
        for channel in range(3):
            level = simd.to_int(colour[channel] + HALF)
            simd.scatter(data.rgb[index], 3 * pixel + channel, is_inside, level)


@stage
def _ray_capacity(model: Model, data: SimulationData) -> Any:
    return data.ray_distance.shape[1]


@stage
def _pixel_capacity(model: Model, data: SimulationData) -> Any:
    return data.depth.shape[1]


RAYS = per_item(cast_rays, _ray_capacity, over="worlds")
CAMERA = per_item(render, _pixel_capacity, over="worlds", prepare=aim_camera)
