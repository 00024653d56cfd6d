"""Cameras: their poses, the rays through their pixels, and the shading of what those meet.

A camera looks along its -z, with y up, as in MuJoCo. A *view* is a camera with a size of image.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import thread_scratch, world_array
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.frames import point_on
from worldbatch.rigid.math import (
    ALONG_X,
    ALONG_Z,
    HALF,
    LEAST,
    ONE,
    ORIGIN,
    ZERO,
    Mat3,
    Pose,
    Vec3,
    cross,
    dot,
    norm,
    quat_to_mat,
    unit,
)
from worldbatch.rigid.rendering.bvh import Filter, Hit, cast_ray
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import Camera, CameraMode, Ray

_TILE_BITS = 2  # a packet of rays covers a tile of 4 x 4 pixels, or some lines of one
_TILE = 1 << _TILE_BITS
_TRACKING = (CameraMode.TRACK, CameraMode.TRACKCOM)
_TARGETING = (CameraMode.TARGETBODY, CameraMode.TARGETBODYCOM)
# Lambertian shading, whose three lights add up to 1.
_AMBIENT = f32(0.3)
_HEADLIGHT = f32(0.4)
_SKYLIGHT = f32(0.3)


class Frame(NamedTuple):
    position: Vec3
    axes: Mat3


class Views(Data):
    """The engine's data, and each world's views."""

    view_camera: BlockArray[int] = world_array("views")  # the model's, or -1 for one on a body
    view_body: BlockArray[int] = world_array("views")
    view_offset: BlockArray[Pose] = world_array("views")  # from that camera or body
    view_lens: BlockArray[Camera] = world_array("views")
    view_groups: BlockArray[int] = world_array("views")
    view_frame: BlockArray[Frame] = thread_scratch("views")


class Packet(NamedTuple):
    """Some pixels of an image, and what they show."""

    pixel: Vec  # its index, line by line from the top left
    is_inside: Vec  # whether the image has it
    point: Vec3  # in the camera's frame
    direction: Vec3  # of its ray, in the world
    hit: Hit  # whose distance is the depth


@stage
def item_count(width: int, height: int) -> int:
    """Return how many items make an image: its pixels in whole tiles."""
    return ((width + _TILE - 1) >> _TILE_BITS) * ((height + _TILE - 1) >> _TILE_BITS) * _TILE**2


@stage
def aim(model: Model, world: Views, view: int) -> None:
    """Compute `view_frame`, after `kinematics`."""
    camera = world.view_camera[view]
    if camera >= 0:
        position, axes = _camera_frame(model, world, camera)
    else:
        position, axes = _frame_of(world.pose[world.view_body[view]])
    offset, (x, y, z) = _frame_of(world.view_offset[view])
    world.view_frame[view] = Frame(position + axes @ offset, Mat3(axes @ x, axes @ y, axes @ z))


@stage
def _frame_of(pose: Pose) -> Frame:
    return Frame(pose.position, quat_to_mat(pose.orientation))


@stage
def _camera_frame(model: Model, world: Data, camera: int) -> Frame:
    """Follow `mj_camlight`."""
    body = model.cam_bodyid[camera]
    mode = model.cam_mode[camera]
    carrier = world.pose[body]
    if mode in _TRACKING:
        rest = model.cam_rest[camera]
        anchor = _centre(model, world, body, mode == CameraMode.TRACKCOM)
        carrier = Pose(anchor + rest.position, rest.orientation)
    frame = _frame_of(carrier @ Pose(world.cam_pos[camera], world.cam_quat[camera]))
    target = model.cam_targetbodyid[camera]
    if mode not in _TARGETING or target < 0:
        return frame
    z = _along(frame.position - _centre(model, world, target, mode == CameraMode.TARGETBODYCOM))
    x = _along(cross(ALONG_Z, z))
    return Frame(frame.position, Mat3(x, cross(z, x), z))


@stage
def _along(vector: Vec3) -> Vec3:
    return unit(vector) if norm(vector) >= LEAST else ALONG_X


@stage
def _centre(model: Model, world: Data, body: int, of_subtree: bool) -> Vec3:
    """Return a body's position, or the centre of mass of its subtree."""
    if not of_subtree:
        return world.pose[body].position
    moment = ORIGIN
    mass = ZERO
    for each in range(body, model.body_subtree_end[body]):
        moment += point_on(world, each, world.body_ipos[each]) * world.body_mass[each]
        mass += world.body_mass[each]
    return moment * (ONE / mass) if mass > LEAST else point_on(world, body, world.body_ipos[body])


@stage
def pixel_ray(lens: Camera, column: Vec, line: Vec) -> Ray:
    """Return the ray through a pixel's centre in the camera's frame, which goes 1 deep."""
    x = (column + HALF - lens.centre_x) * (ONE / lens.focal_x)
    y = (lens.centre_y - line - HALF) * (ONE / lens.focal_y)
    aside = Vec3(x, y, ZERO)
    return Ray(aside * lens.half_extent, aside * (ZERO if lens.half_extent else ONE) - ALONG_Z)


@stage
def look(model: Model, world: Views, view: int, first: int, max_depth: Vec) -> Packet:
    """Cast the rays of a packet of items, after `aim`. They pass through the backs of surfaces."""
    lens = world.view_lens[view]
    width = int(lens.width)
    across = max((width + _TILE - 1) >> _TILE_BITS, 1)
    tile = first >> 2 * _TILE_BITS
    place = simd.indices(first) & (_TILE**2 - 1)
    column = tile % across * _TILE + (place & (_TILE - 1))
    line = tile // across * _TILE + (place >> _TILE_BITS)
    local = pixel_ray(lens, simd.to_float(column), simd.to_float(line))
    position, axes = world.view_frame[view]
    ray = Ray(position + axes @ local.origin, axes @ local.direction)
    hit = cast_ray(model, world, ray, max_depth, Filter(world.view_groups[view], -1, False))
    is_inside = (column < width) & (line < int(lens.height))
    point = local.origin + local.direction * hit.distance
    return Packet(line * width + column, is_inside, point, ray.direction, hit)


@stage
def shade(model: Model, packet: Packet) -> Vec3:
    """Return red, green and blue from 0 to 1, lit from the camera and from above."""
    normal = packet.hit.normal
    facing = simd.clip(-dot(normal, unit(packet.direction)), ZERO, ONE)
    light = _AMBIENT + _HEADLIGHT * facing + _SKYLIGHT * simd.clip(normal.z, ZERO, ONE)
    first = 3 * (packet.hit.geom + 1)
    return Vec3(model.colours[first], model.colours[first + 1], model.colours[first + 2]) * light
