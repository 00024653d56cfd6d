"""Featherstone's articulated-body algorithm (ABA; Rigid Body Dynamics Algorithms, 2008, chapter 7).

Its sweeps over the kinematic tree take time in proportion to the bodies, and factor the mass matrix
as LᵀDL without forming it. Each body's quantities are about its own centre of mass, so float32
meets only the lengths of neighbouring links, and not the chain's.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.jit.traced import traced
from worldbatch.rigid.dynamics.frames import inertial_orientation, pose_in_parent
from worldbatch.rigid.dynamics.smooth import apply_joint
from worldbatch.rigid.math import (
    IDENTITY,
    ONE,
    ORIGIN,
    TINY,
    Mat3,
    Pose,
    Spatial,
    SpatialMatrix,
    Symmetric,
    Vec3,
    cross,
    dot,
    force_from,
    inertia_of,
    motion_at,
    motion_cross,
    motion_cross_force,
    quat_to_mat,
    spatial_dot,
    spatial_outer,
    splat,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import JointType

_MIN_PIVOT = f32(1e-7)  # of the terms that it is summed from, where rounding has lost it


@stage
def has_moving_parent(model: Model, body: int) -> bool:
    return model.body_last_dof[model.body_parentid[body]] >= 0


@stage
def dofs_of(model: Model, body: int) -> range:
    return range(model.body_dof_start[body], model.body_dof_start[body + 1])


@stage
def dofs_upward(model: Model, body: int) -> range:
    return range(model.body_dof_start[body + 1] - 1, model.body_dof_start[body] - 1, -1)


@stage
def com_frames(model: Model, data: Data) -> None:
    """Compute each body's offset, inertia and dof motions about its own centre of mass.

    Offsets come from the parent's frame, since differences of positions have lost digits.
    """
    data.com_arm[0] = ORIGIN
    for body in range(1, len(data.pose)):
        parent = model.body_parentid[body]
        pose = Pose(-data.com_arm[parent], data.pose[parent].orientation) @ pose_in_parent(
            data, body
        )
        joints = range(model.body_joint_start[body], model.body_joint_start[body + 1])
        for joint in joints:
            pose = apply_joint(model, data, joint, pose)
        arm = data.com_arm[body] = data.step_xmat[body] @ data.body_ipos[body]
        data.com_offset[body] = pose.position + arm
        axes = quat_to_mat(inertial_orientation(data, body))
        mass = data.body_mass[body]
        data.com_inertia[body] = inertia_of(mass, data.body_inertia[body], axes, ORIGIN)
        for joint in joints:
            _com_motions(model, data, joint, (pose.position - data.xanchor[joint]) + arm)


@stage
def _com_motions(model: Model, data: Data, joint: int, lever: Vec3) -> None:
    kind = model.jnt_type[joint]
    dof = model.jnt_dofadr[joint]
    if kind == JointType.SLIDE:
        data.com_motion[dof] = Spatial(splat(ORIGIN), data.xaxis[joint])
        return
    if kind == JointType.FREE:
        for axis in range(3):
            data.com_motion[dof + axis] = Spatial(ORIGIN, IDENTITY[axis])
        dof += 3
    for turning in range(dof, dof + (1 if kind == JointType.HINGE else 3)):
        axis_of_turn = data.cdof[turning].angular
        data.com_motion[turning] = Spatial(axis_of_turn, cross(axis_of_turn, lever))


@stage
def com_bias(model: Model, data: Data) -> None:
    """Compute each body's bias force, by RNE's forward pass with qacc = 0.

    It takes the place of `data.cfrc`, which is left to collect the fluid forces.
    """
    data.com_velocity[0] = zero_spatial()
    data.com_sweep[0] = Spatial(splat(ORIGIN), -data.gravity[0])
    for body in range(1, len(data.pose)):
        parent = model.body_parentid[body]
        offset = data.com_offset[body]
        velocity = carrier = motion_at(data.com_velocity[parent], offset)
        acceleration = motion_at(data.com_sweep[parent], offset)
        for dof in dofs_of(model, body):
            if model.dof_leads[dof]:
                carrier = velocity
            motion = data.com_motion[dof] * data.qvel[dof]
            acceleration += motion_cross(carrier, motion)
            velocity += motion
        data.com_velocity[body] = velocity
        data.com_sweep[body] = acceleration
        inertia = data.com_inertia[body]
        force, torque = data.xfrc_applied[body]
        inertial = inertia @ acceleration + motion_cross_force(velocity, inertia @ velocity)
        data.com_unbalanced[body] = inertial - Spatial(torque, force)
        data.cfrc[body] = zero_spatial()


@stage(inline=False)
def propagate_motion(model: Model, data: Data, rates: BlockArray[Vec]) -> None:
    """Write into `com_sweep` each body's spatial motion at these rates of the dofs."""
    data.com_sweep[0] = zero_spatial()
    for body in range(1, len(data.pose)):
        motion = motion_at(data.com_sweep[model.body_parentid[body]], data.com_offset[body])
        for dof in dofs_of(model, body):
            motion += data.com_motion[dof] * rates[dof]
        data.com_sweep[body] = motion


@stage(inline=False)
def accumulate_forces(model: Model, data: Data, forces: BlockArray[Vec]) -> None:
    """Add Jᵀ times the wrenches in `com_wrench`, which are used up, to `forces`."""
    for body in range(len(data.pose) - 1, 0, -1):
        wrench = data.com_wrench[body]
        for dof in dofs_of(model, body):
            forces[dof] += spatial_dot(data.com_motion[dof], wrench)
        if has_moving_parent(model, body):
            data.com_wrench[model.body_parentid[body]] += force_from(data.com_offset[body], wrench)


@stage(inline=False)
def start_factor(data: Data) -> None:
    """Start from the mass matrix. Callers may add to `articulated` and `pivot` before `factor`."""
    for body in range(len(data.pose)):
        rotational, _, mass = data.com_inertia[body]
        linear = Symmetric(Vec3(mass, mass, mass), ORIGIN)
        data.articulated[body] = SpatialMatrix(rotational, linear, Mat3(ORIGIN, ORIGIN, ORIGIN))
    for dof in range(len(data.qvel)):
        data.pivot[dof] = data.dof_armature[dof]


@stage(inline=False)
def factor(model: Model, data: Data) -> None:
    """Find each dof's U = IS and 1 / D, with D = SᵀU, and hand I - U Uᵀ / D to the parent."""
    for body in range(len(data.pose) - 1, 0, -1):
        inertia = data.articulated[body]
        for dof in dofs_upward(model, body):
            motion = data.com_motion[dof]
            momentum = inertia @ motion
            pivot = spatial_dot(motion, momentum) + data.pivot[dof]
            scale = ONE / simd.maximum(pivot, _magnitude(inertia, motion) * _MIN_PIVOT + TINY)
            data.com_momentum[dof] = momentum
            data.pivot[dof] = scale
            inertia += spatial_outer(momentum, -scale)
        if has_moving_parent(model, body):
            offset = data.com_offset[body]
            data.articulated[model.body_parentid[body]] += shift_matrix(offset, inertia)


@traced
def _magnitude(inertia: SpatialMatrix, motion: Spatial) -> Vec:
    angular = inertia.angular.diagonal
    linear = inertia.linear.diagonal
    turning = (angular.x + angular.y + angular.z) * dot(motion.angular, motion.angular)
    return turning + (linear.x + linear.y + linear.z) * dot(motion.linear, motion.linear)


@traced
def shift_matrix(offset: Vec3, matrix: SpatialMatrix) -> SpatialMatrix:
    """Return, about the present point, a matrix that is about a point at `offset` from it."""
    (xx, yy, zz), (yz, zx, xy) = matrix.linear
    old = matrix.mixed
    x, y, z = offset
    mixed = Mat3(
        old.x + cross(offset, Vec3(xx, xy, zx)),
        old.y + cross(offset, Vec3(xy, yy, yz)),
        old.z + cross(offset, Vec3(zx, yz, zz)),
    )
    about_x = mixed.z * y - mixed.y * z + cross(offset, Vec3(old.x.x, old.y.x, old.z.x))
    about_y = mixed.x * z - mixed.z * x + cross(offset, Vec3(old.x.y, old.y.y, old.z.y))
    about_z = mixed.y * x - mixed.x * y + cross(offset, Vec3(old.x.z, old.y.z, old.z.z))
    added = Symmetric(Vec3(about_x.x, about_y.y, about_z.z), Vec3(about_y.z, about_z.x, about_x.y))
    return SpatialMatrix(matrix.angular + added, matrix.linear, mixed)


@stage(inline=False)
def eliminate(model: Model, data: Data, forces: BlockArray[Vec], reduced: BlockArray[Vec]) -> None:
    """Write D⁻¹ L⁻ᵀ times these forces into `reduced`: the first half of `solve`."""
    for body in range(len(data.pose)):
        data.com_wrench[body] = zero_spatial()
    for body in range(len(data.pose) - 1, 0, -1):
        wrench = data.com_wrench[body]
        for dof in dofs_upward(model, body):
            reduced[dof] = (forces[dof] - spatial_dot(data.com_motion[dof], wrench)) * data.pivot[
                dof
            ]
            wrench += data.com_momentum[dof] * reduced[dof]
        if has_moving_parent(model, body):
            data.com_wrench[model.body_parentid[body]] += force_from(data.com_offset[body], wrench)


@stage(inline=False)
def solve(model: Model, data: Data, forces: BlockArray[Vec], rates: BlockArray[Vec]) -> None:
    """Solve LᵀDL rates = forces, with the factor that `factor` left."""
    eliminate(model, data, forces, rates)
    data.com_sweep[0] = zero_spatial()
    for body in range(1, len(data.pose)):
        motion = motion_at(data.com_sweep[model.body_parentid[body]], data.com_offset[body])
        for dof in dofs_of(model, body):
            rates[dof] -= spatial_dot(motion, data.com_momentum[dof]) * data.pivot[dof]
            motion += data.com_motion[dof] * rates[dof]
        data.com_sweep[body] = motion
