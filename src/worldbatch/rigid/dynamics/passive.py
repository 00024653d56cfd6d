"""Passive forces: springs, dampers, gravity compensation and fluid drag."""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.jit.traced import traced
from worldbatch.rigid.dynamics.linalg import row_start
from worldbatch.rigid.dynamics.smooth import add_trn_force
from worldbatch.rigid.dynamics.state import put_vector, quat_at, vector_at
from worldbatch.rigid.math import (
    ORIGIN,
    TINY,
    TWO,
    ZERO,
    Mat3,
    Spatial,
    SpatialMatrix,
    Vec3,
    absolute,
    cross,
    force_from,
    motion_at,
    mul_transposed,
    quat_inv,
    quat_to_mat,
    quat_to_rotvec,
    spatial_dot,
    spatial_outer,
    splat,
    times,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import SCALAR_JOINTS, JointType

_MIN_MASS = f32(1e-15)


@stage
def passive(model: Model, data: Data) -> None:
    """Add to `qfrc_smooth` the dampers and springs of joints and tendons, and gravity compensation.

    Each spring and damper gives -stiffness (length - rest length) - damping velocity.
    """
    for dof in range(len(data.qvel)):
        data.qfrc_smooth[dof] -= data.dof_damping[dof] * data.qvel[dof]
    for joint in range(len(model.jnt_type)):
        if model.jnt_stiffness[joint]:
            _add_joint_spring(model, data, joint)
    for tendon in range(len(model.tendon_stiffness)):
        trn = len(data.qvel) + tendon
        short, long = model.tendon_lengthspring[tendon]
        stretch = data.trn_length[trn] - simd.clip(data.trn_length[trn], short, long)
        pull = (
            stretch * model.tendon_stiffness[tendon]
            + data.trn_velocity[trn] * model.tendon_damping[tendon]
        )
        add_trn_force(model, trn, -pull, data.qfrc_smooth)
    add_gravcomp(model, data, False, data.qfrc_smooth)


@stage
def _add_joint_spring(model: Model, data: Data, joint: int) -> None:
    kind = model.jnt_type[joint]
    stiffness = model.jnt_stiffness[joint]
    first = model.jnt_qposadr[joint]
    dof = model.jnt_dofadr[joint]
    forces = data.qfrc_smooth
    if kind in SCALAR_JOINTS:
        forces[dof] -= (data.qpos[first] - model.qpos_spring[first]) * stiffness
        return
    if kind == JointType.FREE:
        stretch = vector_at(data.qpos, first) - vector_at(model.qpos_spring, first)
        put_vector(forces, dof, vector_at(forces, dof) - stretch * stiffness)
        first += 3
        dof += 3
    twist = quat_to_rotvec(quat_inv(quat_at(model.qpos_spring, first)) @ quat_at(data.qpos, first))
    put_vector(forces, dof, vector_at(forces, dof) - twist * stiffness)


@stage
def add_gravcomp(model: Model, data: Data, by_actuators: bool, forces: BlockArray[Vec]) -> None:
    """Add gravity compensation at the dofs whose `actuatorgravcomp` equals `by_actuators`."""
    for body in range(1, len(data.pose)):
        if model.body_gravcomp[body]:
            lift = data.gravity[0] * (data.body_mass[body] * -model.body_gravcomp[body])
            wrench = Spatial(cross(data.body_com[body], lift), lift)
            dof = model.body_last_dof[body]
            while dof >= 0:
                if bool(model.dof_actgravcomp[dof]) == by_actuators:
                    forces[dof] += spatial_dot(data.cdof[dof], wrench)
                dof = model.dof_parentid[dof]


@traced
def _in_frame(axes: Mat3, centre: Vec3, motion: Spatial) -> Spatial:
    return Spatial(
        mul_transposed(axes, motion.angular), mul_transposed(axes, motion_at(motion, centre).linear)
    )


@traced
def _scaled(a: Spatial, b: Spatial) -> Spatial:
    return Spatial(times(a.angular, b.angular), times(a.linear, b.linear))


@traced
def _viscous(box: Vec3, viscosity: Vec) -> Spatial:
    """Return the Stokes drag coefficients of the sphere whose diameter is the box's mean side."""
    diameter = (box.x + box.y + box.z) / 3
    turning = diameter * diameter * diameter * viscosity * math.pi
    moving = diameter * viscosity * (3 * math.pi)
    return Spatial(Vec3(turning, turning, turning), Vec3(moving, moving, moving))


@traced
def _quadratic(box: Vec3, density: Vec) -> Spatial:
    """Return the coefficients of the drag that grows with the square of the speed."""
    x, y, z = box
    x4, y4, z4 = times(times(box, box), times(box, box))
    turning = Vec3(x * (y4 + z4), y * (z4 + x4), z * (x4 + y4)) * (density / 64)
    return Spatial(turning, Vec3(y * z, z * x, x * y) * (density / 2))


@stage
def has_fluid(model: Model) -> bool:
    return bool(model.density + model.viscosity > ZERO)


@stage
def _resistance(model: Model, data: Data, body: int) -> tuple[Mat3, Spatial, Spatial, Spatial]:
    """Return a body's principal axes, and along them its velocity and two kinds of damping."""
    axes = quat_to_mat(data.pose[body].orientation @ model.body_inertial[body].orientation)
    velocity = data.cvel[body] - Spatial(model.wind[0] * ZERO, model.wind[0])
    velocity = _in_frame(axes, data.body_com[body], velocity)
    x, y, z = data.body_inertia[body]
    mass = data.body_mass[body]
    scale = simd.select(mass > _MIN_MASS, f32(6) / mass, ZERO)
    box = Vec3(
        simd.sqrt(simd.maximum(y + z - x, TINY) * scale),
        simd.sqrt(simd.maximum(z + x - y, TINY) * scale),
        simd.sqrt(simd.maximum(x + y - z, TINY) * scale),
    )
    speed = Spatial(absolute(velocity.angular), absolute(velocity.linear))
    quadratic = _scaled(_quadratic(box, model.density), speed)
    return axes, velocity, _viscous(box, model.viscosity), quadratic


@stage
def fluid_forces(model: Model, data: Data) -> None:
    """Add fluid drag to `cfrc`, by MuJoCo's inertia model.

    Each body counts as the box that has its inertia. Along each principal axis the force is
    -(viscous + quadratic |v|) v, with v relative to the wind.
    """
    if not has_fluid(model):
        return
    for body in range(1, len(data.pose)):
        axes, velocity, viscous, quadratic = _resistance(model, data, body)
        torque, force = _scaled(viscous + quadratic, velocity)
        data.cfrc[body] += force_from(data.body_com[body], Spatial(axes @ torque, axes @ force))


@stage
def deriv_fluid_vel(model: Model, data: Data) -> None:
    """Add -h ∂drag/∂qvel to the matrix of an implicit step of length h."""
    if not has_fluid(model):
        return
    for body in range(1, len(data.pose)):
        axes, _, viscous, quadratic = _resistance(model, data, body)
        centre = data.body_com[body]
        dof = model.body_last_dof[body]
        slopes = (viscous + quadratic * TWO) * model.timestep
        while dof >= 0:
            torque, force = _scaled(slopes, _in_frame(axes, centre, data.cdof[dof]))
            drag = force_from(centre, Spatial(axes @ torque, axes @ force))
            other = dof
            while other >= 0:
                data.hessian[row_start(dof) + other] += spatial_dot(data.cdof[other], drag)
                other = model.dof_parentid[other]
            dof = model.dof_parentid[dof]


@stage
def fluid_damping_matrix(model: Model, data: Data, body: int) -> SpatialMatrix:
    """Return -h ∂drag/∂velocity of one body, about its centre of mass."""
    axes, _, viscous, quadratic = _resistance(model, data, body)
    turning, moving = (viscous + quadratic * TWO) * model.timestep
    zero = splat(ORIGIN)
    total = spatial_outer(zero_spatial(), ZERO)
    for axis in range(3):
        total += spatial_outer(Spatial(axes[axis], zero), turning[axis])
        total += spatial_outer(Spatial(zero, axes[axis]), moving[axis])
    return total
