"""Smooth dynamics: kinematics, the mass matrix (CRB) and bias forces (RNE)."""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.frames import inertial_orientation, pose_in_parent, root_position
from worldbatch.rigid.dynamics.linalg import row_start
from worldbatch.rigid.dynamics.state import (
    is_chosen,
    is_finite,
    quat_at,
    remainder,
    vector_at,
)
from worldbatch.rigid.math import (
    HALF,
    IDENTITY,
    ONE,
    ORIGIN,
    ZERO,
    Mat3,
    Pose,
    Quat,
    Spatial,
    Vec3,
    axis_angle_to_quat,
    cross,
    force_from,
    inertia_of,
    motion_cross,
    motion_cross_force,
    normalised,
    quat_to_mat,
    rotate,
    spatial_dot,
    splat,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import JointType

_ORIGIN_STEP = f32(8)  # a power of two, so that subtracting the origin is exact
_PERIOD = 4 * math.pi  # of a quaternion, in its angle
_SHORT_PERIOD = f32(12.5625)  # which has so few digits that its multiples are exact
_REST_OF_PERIOD = f32(_PERIOD - 12.5625)


@stage
def kinematics(model: Model, data: Data) -> None:
    """Forward kinematics: compute each body's pose from qpos, and each joint's anchor and axis.

    It also chooses the world's origin, and marks in `live` the sound worlds that are not skipped.
    """
    is_sound = is_finite(data) & (data.condition_growth[0] <= model.growth_limit)
    data.live[0] = simd.select(is_sound & is_chosen(model, data), 1, 0)
    origin = _choose_origin(model, data)
    zero = simd.full(ZERO)
    data.origin[0] = origin
    data.step_xmat[0] = IDENTITY
    data.pose[0] = Pose(-origin, Quat(zero + ONE, zero, zero, zero))
    for body in range(1, len(data.pose)):
        pose = data.pose[model.body_parentid[body]] @ pose_in_parent(data, body)
        mocap = model.body_mocapid[body]
        if mocap >= 0:
            pose = Pose(data.mocap_pos[mocap] - origin, data.mocap_quat[mocap])
        for joint in range(model.body_joint_start[body], model.body_joint_start[body + 1]):
            pose = apply_joint(model, data, joint, pose)
        orientation = normalised(pose.orientation)
        data.pose[body] = Pose(pose.position, orientation)
        data.step_xmat[body] = quat_to_mat(orientation)


@stage
def _choose_origin(model: Model, data: Data) -> Vec3:
    """Return a point near the first free body, so that float32 does as well a kilometre away."""
    if model.followed_qpos < 0:
        return splat(ORIGIN)
    x, y, z = vector_at(data.qpos, model.followed_qpos) * (ONE / _ORIGIN_STEP)
    return Vec3(simd.floor(x + HALF), simd.floor(y + HALF), simd.floor(z + HALF)) * _ORIGIN_STEP


@stage
def apply_joint(model: Model, data: Data, joint: int, pose: Pose) -> Pose:
    """Return a pose as a joint moves it, and write that joint's anchor and axis."""
    kind = model.jnt_type[joint]
    first = model.jnt_qposadr[joint]
    position, orientation = pose
    if kind == JointType.FREE:
        position = vector_at(data.qpos, first) - data.origin[0]
        position += Vec3(
            remainder(data, first), remainder(data, first + 1), remainder(data, first + 2)
        )
        data.xanchor[joint] = position
        return Pose(position, quat_at(data.qpos, first + 3))
    anchor = position + rotate(orientation, data.jnt_pos[joint])
    axis = rotate(orientation, data.jnt_axis[joint])
    data.xanchor[joint] = anchor
    data.xaxis[joint] = axis
    if kind == JointType.SLIDE:
        return Pose(position + axis * (data.qpos[first] - data.qpos0[first]), orientation)
    if kind == JointType.HINGE:
        turn = axis_angle_to_quat(
            data.jnt_axis[joint], _hinge_angle(data, first) - data.qpos0[first]
        )
    else:  # a ball
        turn = quat_at(data.qpos, first)
    orientation = orientation @ turn
    return Pose(anchor - rotate(orientation, data.jnt_pos[joint]), orientation)


@stage
def _hinge_angle(data: Data, index: int) -> Vec:
    """Take whole periods off a hinge's position without rounding (Cody and Waite, 1980)."""
    periods = simd.floor(data.qpos[index] * f32(1 / _PERIOD) + HALF)
    angle = data.qpos[index] - periods * _SHORT_PERIOD
    return angle + (remainder(data, index) - periods * _REST_OF_PERIOD)


@stage
def com_pos(model: Model, data: Data) -> None:
    """Compute `cdof`: each dof's column of the joint's motion subspace, about the body's root.

    A rotation about the axis a through the point p is (a, a x (root - p)), and a slide is (0, a).
    """
    zero = splat(ORIGIN)
    for joint in range(len(model.jnt_type)):
        kind = model.jnt_type[joint]
        dof = model.jnt_dofadr[joint]
        body = model.jnt_bodyid[joint]
        lever = root_position(model, data, body) - data.xanchor[joint]
        if kind == JointType.HINGE:
            axis = data.xaxis[joint]
            data.cdof[dof] = Spatial(axis, cross(axis, lever))
        elif kind == JointType.SLIDE:
            data.cdof[dof] = Spatial(zero, data.xaxis[joint])
        elif kind == JointType.BALL:
            _three_rotations(data, dof, data.step_xmat[body], lever)
        elif kind == JointType.FREE:
            for index in range(3):
                data.cdof[dof + index] = Spatial(ORIGIN, IDENTITY[index])
            _three_rotations(data, dof + 3, data.step_xmat[body], lever)


@stage
def _three_rotations(data: Data, dof: int, axes: Mat3, lever: Vec3) -> None:
    """Write the `cdof` of three rotations about a body's own axes."""
    data.cdof[dof] = Spatial(axes.x, cross(axes.x, lever))
    data.cdof[dof + 1] = Spatial(axes.y, cross(axes.y, lever))
    data.cdof[dof + 2] = Spatial(axes.z, cross(axes.z, lever))


@stage
def crb(model: Model, data: Data) -> None:
    """Build the mass matrix by the composite rigid body algorithm (Walker and Orin, 1982).

    M[i, j] = cdof[j]ᵀ crb[body of i] cdof[i] for j at or above i, plus the armature on the
    diagonal. A world whose masses make M too ill-conditioned for float32 stops being `live`.
    """
    composite_inertia(model, data)
    data.live[0] = simd.select(
        data.condition_growth[0] > model.matrix_growth_limit, 0, data.live[0]
    )
    for dof in range(len(data.qvel)):
        first = row_start(dof)
        other = dof
        momentum = data.crb[model.dof_bodyid[dof]] @ data.cdof[dof]
        while other >= 0:
            data.mass_matrix[first + other] = spatial_dot(data.cdof[other], momentum)
            other = model.dof_parentid[other]
        data.mass_matrix[first + dof] += data.dof_armature[dof]


@stage
def composite_inertia(model: Model, data: Data) -> None:
    """Compute each body's spatial inertia `cinert`, and `crb`, the sum of its subtree's."""
    for body in range(1, len(data.pose)):
        from_root = data.pose[body].position - root_position(model, data, body)
        centre = from_root + data.step_xmat[body] @ data.body_ipos[body]
        axes = quat_to_mat(inertial_orientation(data, body))
        inertia = inertia_of(data.body_mass[body], data.body_inertia[body], axes, centre)
        data.body_com[body] = centre
        data.step_cinert[body] = data.crb[body] = inertia
    for body in range(len(data.pose) - 1, 0, -1):
        if model.body_parentid[body]:
            data.crb[model.body_parentid[body]] += data.crb[body]


@stage
def com_vel(model: Model, data: Data) -> None:
    """Compute each body's spatial velocity `cvel`, and do RNE's forward pass in the same sweep.

    With qacc = 0, cacc = the parent's cacc + Σ cvel x (cdof qvel). The world accelerates at
    -gravity. `rne` takes the forces `cfrc` from here.
    """
    data.step_cvel[0] = zero_spatial()
    data.cacc[0] = Spatial(splat(ORIGIN), -data.gravity[0])
    for body in range(1, len(data.pose)):
        velocity = carrier = data.step_cvel[model.body_parentid[body]]
        acceleration = data.cacc[model.body_parentid[body]]
        for dof in range(model.body_dof_start[body], model.body_dof_start[body + 1]):
            if model.dof_leads[dof]:
                carrier = velocity
            motion = data.cdof[dof] * data.qvel[dof]
            acceleration += motion_cross(carrier, motion)
            velocity += motion
        data.step_cvel[body] = velocity
        data.cacc[body] = acceleration
        data.cfrc[body] = inertial_force(data, body) - applied_force(data, body)


@stage
def inertial_force(data: Data, body: int) -> Spatial:
    """Return the Newton-Euler force cinert cacc + cvel x* (cinert cvel)."""
    inertia = data.step_cinert[body]
    velocity = data.step_cvel[body]
    return inertia @ data.cacc[body] + motion_cross_force(velocity, inertia @ velocity)


@stage
def applied_force(data: Data, body: int) -> Spatial:
    """Return `xfrc_applied` about the body's root."""
    force, torque = data.xfrc_applied[body]
    return force_from(data.body_com[body], Spatial(torque, force))


@stage
def sum_toward_root(model: Model, data: Data) -> None:
    """Add each body's `cfrc` to its parent's, from the leaves up."""
    for body in range(len(data.pose) - 1, 0, -1):
        if model.body_parentid[body]:
            data.cfrc[model.body_parentid[body]] += data.cfrc[body]


@stage
def rne(model: Model, data: Data) -> None:
    """Start `qfrc_smooth` as qfrc_applied - qfrc_bias.

    This is the backward pass of the recursive Newton-Euler algorithm (Luh, Walker and Paul, 1980):
    each body's force is added to its parent's, and a dof's bias force is cdofᵀ cfrc. `cfrc` already
    holds `xfrc_applied` and the fluid forces.
    """
    sum_toward_root(model, data)
    for dof in range(len(data.qvel)):
        bias = spatial_dot(data.cdof[dof], data.cfrc[model.dof_bodyid[dof]])
        data.qfrc_smooth[dof] = data.qfrc_applied[dof] - bias
