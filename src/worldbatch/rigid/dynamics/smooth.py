"""Smooth dynamics: kinematics, transmissions, the mass matrix (CRB) and bias forces (RNE)."""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import world_of
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.linalg import row_start
from worldbatch.rigid.dynamics.state import is_finite, put_vector, quat_at, remainder, vector_at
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
    quat_to_rotvec,
    rotate,
    spatial_dot,
    splat,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import SCALAR_JOINTS, JointType

_ORIGIN_STEP = f32(8)  # a power of two, so that subtracting the origin is exact
_PERIOD = 4 * math.pi  # of a quaternion, in its angle
_SHORT_PERIOD = f32(12.5625)  # which has so few digits that its multiples are exact
_REST_OF_PERIOD = f32(_PERIOD - 12.5625)


@stage
def root_position(model: Model, data: Data, body: int) -> Vec3:
    """Return the point that a body's `cdof`, `cvel`, `cinert` and `cfrc` are about."""
    return data.pose[model.body_rootid[body]].position


@stage
def kinematics(model: Model, data: Data) -> None:
    """Forward kinematics: compute each body's pose from qpos, and each joint's anchor and axis.

    It also chooses the world's origin, and marks in `live` the lanes that hold a sound world.
    """
    is_sound = is_finite(data) & (data.condition_growth[0] <= model.growth_limit)
    data.live[0] = simd.select(is_sound & (world_of(data) < model.worlds), 1, 0)
    origin = _choose_origin(model, data)
    zero = simd.full(ZERO)
    data.origin[0] = origin
    data.xmat[0] = IDENTITY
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
        data.xmat[body] = quat_to_mat(orientation)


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
    anchor = position + rotate(orientation, model.jnt_pos[joint])
    axis = rotate(orientation, model.jnt_axis[joint])
    data.xanchor[joint] = anchor
    data.xaxis[joint] = axis
    if kind == JointType.SLIDE:
        return Pose(position + axis * (data.qpos[first] - model.qpos0[first]), orientation)
    if kind == JointType.HINGE:
        turn = axis_angle_to_quat(
            model.jnt_axis[joint], _hinge_angle(data, first) - model.qpos0[first]
        )
    else:  # a ball
        turn = quat_at(data.qpos, first)
    orientation = orientation @ turn
    return Pose(anchor - rotate(orientation, model.jnt_pos[joint]), orientation)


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
            _three_rotations(data, dof, data.xmat[body], lever)
        elif kind == JointType.FREE:
            for index in range(3):
                data.cdof[dof + index] = Spatial(ORIGIN, IDENTITY[index])
            _three_rotations(data, dof + 3, data.xmat[body], lever)


@stage
def _three_rotations(data: Data, dof: int, axes: Mat3, lever: Vec3) -> None:
    """Write the `cdof` of three rotations about a body's own axes."""
    data.cdof[dof] = Spatial(axes.x, cross(axes.x, lever))
    data.cdof[dof + 1] = Spatial(axes.y, cross(axes.y, lever))
    data.cdof[dof + 2] = Spatial(axes.z, cross(axes.z, lever))


@stage
def joint_coordinates(model: Model, data: Data) -> None:
    """Set each dof's own length and velocity.

    A ball joint's lengths are its rotation vector, and a free joint's are zero.
    """
    for joint in range(len(model.jnt_type)):
        kind = model.jnt_type[joint]
        dof = model.jnt_dofadr[joint]
        first = model.jnt_qposadr[joint]
        if kind in SCALAR_JOINTS:
            data.trn_length[dof] = data.qpos[first]
        elif kind == JointType.BALL:
            put_vector(data.trn_length, dof, quat_to_rotvec(quat_at(data.qpos, first)))
        elif kind == JointType.FREE:
            for index in range(6):
                data.trn_length[dof + index] = ZERO
    for dof in range(len(data.qvel)):
        data.trn_velocity[dof] = data.qvel[dof]


@stage
def transmission(model: Model, data: Data) -> None:
    """Compute the length and velocity of fixed tendons and of actuators.

    With a constant moment arm J, the length is J q and the velocity J qvel. So this one stage is
    MuJoCo's `tendon` and `transmission`.
    """
    for trn in range(len(data.qvel), len(data.trn_length)):
        length = velocity = simd.full(ZERO)
        for term in range(model.trn_start[trn], model.trn_start[trn + 1]):
            length += data.trn_length[model.trn_dof[term]] * model.trn_moment[term]
            velocity += data.qvel[model.trn_dof[term]] * model.trn_moment[term]
        data.trn_length[trn] = length
        data.trn_velocity[trn] = velocity


@stage
def actuator_trn(data: Data, actuator: int) -> int:
    """Return the index of an actuator's transmission."""
    return len(data.trn_length) - len(data.ctrl) + actuator


@stage
def add_trn_force(model: Model, trn: int, force: Vec, forces: BlockArray[Vec]) -> None:
    """Add Jᵀ force for one transmission."""
    for term in range(model.trn_start[trn], model.trn_start[trn + 1]):
        forces[model.trn_dof[term]] += force * model.trn_moment[term]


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
        pose = data.pose[body]
        inertial = model.body_inertial[body]
        centre = (
            pose.position - root_position(model, data, body) + data.xmat[body] @ inertial.position
        )
        axes = quat_to_mat(pose.orientation @ inertial.orientation)
        inertia = inertia_of(data.body_mass[body], data.body_inertia[body], axes, centre)
        data.body_com[body] = centre
        data.cinert[body] = data.crb[body] = inertia
    for body in range(len(data.pose) - 1, 0, -1):
        if model.body_parentid[body]:
            data.crb[model.body_parentid[body]] += data.crb[body]


@stage
def com_vel(model: Model, data: Data) -> None:
    """Compute each body's spatial velocity `cvel`, and do RNE's forward pass in the same sweep.

    With qacc = 0, cacc = the parent's cacc + Σ cvel x (cdof qvel). The world accelerates at
    -gravity. `rne` takes the forces `cfrc` from here.
    """
    data.cvel[0] = zero_spatial()
    data.cacc[0] = Spatial(splat(ORIGIN), -data.gravity[0])
    for body in range(1, len(data.pose)):
        velocity = carrier = data.cvel[model.body_parentid[body]]
        acceleration = data.cacc[model.body_parentid[body]]
        for dof in range(model.body_dof_start[body], model.body_dof_start[body + 1]):
            if model.dof_leads[dof]:
                carrier = velocity
            motion = data.cdof[dof] * data.qvel[dof]
            acceleration += motion_cross(carrier, motion)
            velocity += motion
        data.cvel[body] = velocity
        data.cacc[body] = acceleration
        data.cfrc[body] = newton_euler_force(data, body)


@stage
def newton_euler_force(data: Data, body: int) -> Spatial:
    """Return the Newton-Euler force cinert cacc + cvel x* (cinert cvel), less `xfrc_applied`."""
    inertia = data.cinert[body]
    velocity = data.cvel[body]
    force, torque = data.xfrc_applied[body]
    inertial = inertia @ data.cacc[body] + motion_cross_force(velocity, inertia @ velocity)
    return inertial - force_from(data.body_com[body], Spatial(torque, force))


@stage
def rne(model: Model, data: Data) -> None:
    """Start `qfrc_smooth` as qfrc_applied - qfrc_bias.

    This is the backward pass of the recursive Newton-Euler algorithm (Luh, Walker and Paul, 1980):
    each body's force is added to its parent's, and a dof's bias force is cdofᵀ cfrc. `cfrc` already
    holds `xfrc_applied` and the fluid forces.
    """
    for body in range(len(data.pose) - 1, 0, -1):
        if model.body_parentid[body]:
            data.cfrc[model.body_parentid[body]] += data.cfrc[body]
    for dof in range(len(data.qvel)):
        bias = spatial_dot(data.cdof[dof], data.cfrc[model.dof_bodyid[dof]])
        data.qfrc_smooth[dof] = data.qfrc_applied[dof] - bias
