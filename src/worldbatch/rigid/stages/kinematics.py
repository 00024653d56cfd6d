"""Where the bodies are, and how each dof moves them."""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import world_of
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.algebra import (
    HALF,
    ONE,
    ORIGIN,
    UNTURNED,
    ZERO,
    Axes,
    Pose,
    Quat,
    Spatial,
    Vec3,
    about_axis,
    axes_of,
    cross,
    in_lanes,
    normalised,
    rotate,
    rotation_vector,
)
from worldbatch.rigid.records import BALL, FREE, HINGE, SLIDE
from worldbatch.rigid.tables import Data, Model

LARGEST_STATE = f32(1e10)  # beyond which a world has diverged, as in MuJoCo
_ORIGIN_STEP = f32(8)  # a power of two, so that subtracting the origin is exact
_PERIOD = 4 * math.pi  # of a quaternion, in its angle
_SHORT_PERIOD = f32(12.5625)  # which has so few digits that its multiples are exact
_REST_OF_PERIOD = f32(_PERIOD - 12.5625)


@stage
def vector_at(numbers: BlockArray[Vec], first: int) -> Vec3:
    return Vec3(numbers[first], numbers[first + 1], numbers[first + 2])


@stage
def quat_at(numbers: BlockArray[Vec], first: int) -> Quat:
    w = numbers[first]
    x = numbers[first + 1]
    y = numbers[first + 2]
    z = numbers[first + 3]
    return normalised(Quat(w, x, y, z))


@stage
def put_vector(numbers: BlockArray[Vec], first: int, vector: Vec3) -> None:
    numbers[first], numbers[first + 1], numbers[first + 2] = vector


@stage
def remainder(data: Data, index: int) -> Vec:
    """Return what float32 has dropped from a position. One that was overwritten since has none."""
    position = data.qpos[index]
    rest = data.qpos_remainder[index]
    return simd.select(position + rest == position, rest, ZERO)


@stage
def _hinge_angle(data: Data, index: int) -> Vec:
    """Take whole periods off a hinge's position without rounding, after Cody and Waite."""
    periods = simd.floor(data.qpos[index] * f32(1 / _PERIOD) + HALF)
    angle = data.qpos[index] - periods * _SHORT_PERIOD
    return angle + (remainder(data, index) - periods * _REST_OF_PERIOD)


@stage
def root_position(model: Model, data: Data, body: int) -> Vec3:
    """Return the point that a body's motions, forces and inertia are about."""
    return data.pose[model.body_rootid[body]].position


@stage
def is_finite(data: Data) -> Vec:
    size = simd.full(ZERO)
    for index in range(len(data.qpos)):
        size += abs(data.qpos[index])
    for dof in range(len(data.qvel)):
        size += abs(data.qvel[dof])
    return size < LARGEST_STATE


@stage
def place_bodies(model: Model, data: Data) -> None:
    is_sound = is_finite(data) & (data.unevenness[0] <= model.headroom)
    data.live[0] = simd.select(is_sound & (world_of(data) < model.worlds), 1, 0)
    origin = _choose_origin(model, data)
    zero = simd.full(ZERO)
    data.origin[0] = origin
    data.axes[0] = UNTURNED
    data.pose[0] = Pose(-origin, Quat(zero + ONE, zero, zero, zero))
    for body in range(1, len(data.pose)):
        pose = data.pose[model.body_parentid[body]] @ model.body_pose[body]
        mocap = model.body_mocapid[body]
        if mocap >= 0:
            pose = Pose(data.mocap_pos[mocap] - origin, data.mocap_quat[mocap])
        for joint in range(model.body_joint_start[body], model.body_joint_start[body + 1]):
            pose = apply_joint(model, data, joint, pose)
        orientation = normalised(pose.orientation)
        data.pose[body] = Pose(pose.position, orientation)
        data.axes[body] = axes_of(orientation)


@stage
def _choose_origin(model: Model, data: Data) -> Vec3:
    """Return a point near the first free body, so that float32 does as well a kilometre away."""
    if model.followed_qpos < 0:
        return in_lanes(ORIGIN)
    x, y, z = vector_at(data.qpos, model.followed_qpos) * (ONE / _ORIGIN_STEP)
    return Vec3(simd.floor(x + HALF), simd.floor(y + HALF), simd.floor(z + HALF)) * _ORIGIN_STEP


@stage
def apply_joint(model: Model, data: Data, joint: int, pose: Pose) -> Pose:
    kind = model.jnt_type[joint]
    first = model.jnt_qposadr[joint]
    position, orientation = pose
    if kind == FREE:
        position = vector_at(data.qpos, first) - data.origin[0]
        position += Vec3(
            remainder(data, first), remainder(data, first + 1), remainder(data, first + 2)
        )
        data.anchor[joint] = position
        return Pose(position, quat_at(data.qpos, first + 3))
    anchor = position + rotate(orientation, model.jnt_pos[joint])
    axis = rotate(orientation, model.jnt_axis[joint])
    data.anchor[joint] = anchor
    data.joint_axis[joint] = axis
    if kind == SLIDE:
        return Pose(position + axis * (data.qpos[first] - model.qpos0[first]), orientation)
    if kind == HINGE:
        turn = about_axis(model.jnt_axis[joint], _hinge_angle(data, first) - model.qpos0[first])
    else:
        turn = quat_at(data.qpos, first)
    orientation = orientation @ turn
    return Pose(anchor - rotate(orientation, model.jnt_pos[joint]), orientation)


@stage
def find_motions(model: Model, data: Data) -> None:
    """Work out each dof's motion, and the length and speed of every line."""
    zero = in_lanes(ORIGIN)
    for joint in range(len(model.jnt_type)):
        kind = model.jnt_type[joint]
        dof = model.jnt_dofadr[joint]
        body = model.jnt_bodyid[joint]
        lever = root_position(model, data, body) - data.anchor[joint]
        if kind >= SLIDE:
            axis = data.joint_axis[joint]
            turning = Spatial(axis, cross(axis, lever))
            data.motion[dof] = turning if kind == HINGE else Spatial(zero, axis)
            data.length[dof] = data.qpos[model.jnt_qposadr[joint]]
        elif kind == BALL:
            _turn_freely(data, dof, data.axes[body], lever)
            turn = rotation_vector(quat_at(data.qpos, model.jnt_qposadr[joint]))
            put_vector(data.length, dof, turn)
        else:
            for index in range(3):
                data.motion[dof + index] = Spatial(ORIGIN, UNTURNED[index])
                data.length[dof + index] = data.length[dof + 3 + index] = ZERO
            _turn_freely(data, dof + 3, data.axes[body], lever)
    for line in range(len(data.length)):
        length = speed = simd.full(ZERO)
        for term in range(model.line_start[line], model.line_start[line + 1]):
            length += data.length[model.line_dof[term]] * model.line_coefficient[term]
            speed += data.qvel[model.line_dof[term]] * model.line_coefficient[term]
        data.length[line] = length
        data.speed[line] = speed


@stage
def _turn_freely(data: Data, dof: int, axes: Axes, lever: Vec3) -> None:
    data.motion[dof] = Spatial(axes.x, cross(axes.x, lever))
    data.motion[dof + 1] = Spatial(axes.y, cross(axes.y, lever))
    data.motion[dof + 2] = Spatial(axes.z, cross(axes.z, lever))
