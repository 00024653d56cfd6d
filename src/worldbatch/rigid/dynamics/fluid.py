"""Fluid forces by MuJoCo's inertia model. `ellipsoid_fluid` has its other one."""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.traced import traced
from worldbatch.rigid.dynamics.frames import inertial_orientation
from worldbatch.rigid.dynamics.linalg import row_start
from worldbatch.rigid.math import (
    LEAST,
    ORIGIN,
    TINY,
    TWO,
    ZERO,
    Mat3,
    Spatial,
    SpatialMatrix,
    Vec3,
    absolute,
    force_from,
    motion_at,
    mul_transposed,
    quat_to_mat,
    spatial_dot,
    spatial_outer,
    splat,
    times,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model


@traced
def in_frame(axes: Mat3, centre: Vec3, motion: Spatial) -> Spatial:
    """Return a motion about `centre`, along these axes."""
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
def _resistance(model: Model, data: Data, body: int) -> tuple[Mat3, Spatial, Spatial, Spatial]:
    """Return a body's principal axes, and along them its velocity and two kinds of damping."""
    axes = quat_to_mat(inertial_orientation(data, body))
    velocity = data.step_cvel[body] - Spatial(ORIGIN, data.wind[0])
    velocity = in_frame(axes, data.body_com[body], velocity)
    x, y, z = data.body_inertia[body]
    mass = data.body_mass[body]
    scale = simd.select(
        mass > LEAST, f32(0 if model.body_has_fluid_geoms[body] else 6) / mass, ZERO
    )
    box = Vec3(
        simd.sqrt(simd.maximum(y + z - x, TINY) * scale),
        simd.sqrt(simd.maximum(z + x - y, TINY) * scale),
        simd.sqrt(simd.maximum(x + y - z, TINY) * scale),
    )
    speed = Spatial(absolute(velocity.angular), absolute(velocity.linear))
    quadratic = _scaled(_quadratic(box, data.density[0]), speed)
    return axes, velocity, _viscous(box, data.viscosity[0]), quadratic


@stage
def fluid_forces(model: Model, data: Data) -> None:
    """Add fluid drag to `cfrc`, by MuJoCo's inertia model.

    Each body counts as the box that has its inertia. Along each principal axis the force is
    -(viscous + quadratic |v|) v, with v relative to the wind.
    """
    for body in range(1, len(data.pose)):
        axes, velocity, viscous, quadratic = _resistance(model, data, body)
        torque, force = _scaled(viscous + quadratic, velocity)
        data.cfrc[body] += force_from(data.body_com[body], Spatial(axes @ torque, axes @ force))


@stage
def deriv_fluid_vel(model: Model, data: Data) -> None:
    """Add -h ∂drag/∂qvel to the matrix of an implicit step of length h."""
    for body in range(1, len(data.pose)):
        axes, _, viscous, quadratic = _resistance(model, data, body)
        centre = data.body_com[body]
        dof = model.body_last_dof[body]
        slopes = (viscous + quadratic * TWO) * model.timestep
        while dof >= 0:
            torque, force = _scaled(slopes, in_frame(axes, centre, data.cdof[dof]))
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
