"""Drag in a fluid. Each body counts as the box that has its inertia, as in MuJoCo."""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.traced import traced
from worldbatch.rigid.algebra import (
    ORIGIN,
    TINY,
    TWO,
    ZERO,
    Axes,
    Spatial,
    Stiffness,
    Vec3,
    absolute,
    axes_of,
    force_from,
    in_lanes,
    into,
    motion_at,
    no_motion,
    power,
    stiffness_along,
    times,
)
from worldbatch.rigid.stages.matrices import row_start
from worldbatch.rigid.tables import Data, Model

_LEAST_MASS = f32(1e-15)


@traced
def _in_frame(axes: Axes, centre: Vec3, motion: Spatial) -> Spatial:
    return Spatial(into(axes, motion.angular), into(axes, motion_at(motion, centre).linear))


@traced
def _scaled(a: Spatial, b: Spatial) -> Spatial:
    return Spatial(times(a.angular, b.angular), times(a.linear, b.linear))


@traced
def _viscous(box: Vec3, viscosity: Vec) -> Spatial:
    diameter = (box.x + box.y + box.z) / 3
    turning = diameter * diameter * diameter * viscosity * math.pi
    moving = diameter * viscosity * (3 * math.pi)
    return Spatial(Vec3(turning, turning, turning), Vec3(moving, moving, moving))


@traced
def _quadratic(box: Vec3, density: Vec) -> Spatial:
    x, y, z = box
    x4, y4, z4 = times(times(box, box), times(box, box))
    turning = Vec3(x * (y4 + z4), y * (z4 + x4), z * (x4 + y4)) * (density / 64)
    return Spatial(turning, Vec3(y * z, z * x, x * y) * (density / 2))


@stage
def immersed(model: Model, data: Data) -> range:
    return range(1, len(data.pose) if model.density + model.viscosity > ZERO else 1)


@stage
def _resistance(model: Model, data: Data, body: int) -> tuple[Axes, Spatial, Spatial, Spatial]:
    """Return a body's principal axes, and along them its velocity and two kinds of damping."""
    axes = axes_of(data.pose[body].orientation @ model.body_inertial[body].orientation)
    velocity = data.velocity[body] - Spatial(model.wind[0] * ZERO, model.wind[0])
    velocity = _in_frame(axes, data.mass_centre[body], velocity)
    (x, y, z) = data.body_inertia[body]
    mass = data.body_mass[body]
    scale = simd.select(mass > _LEAST_MASS, f32(6) / mass, ZERO)
    box = Vec3(
        simd.sqrt(simd.maximum(y + z - x, TINY) * scale),
        simd.sqrt(simd.maximum(z + x - y, TINY) * scale),
        simd.sqrt(simd.maximum(x + y - z, TINY) * scale),
    )
    speed = Spatial(absolute(velocity.angular), absolute(velocity.linear))
    quadratic = _scaled(_quadratic(box, model.density), speed)
    return axes, velocity, _viscous(box, model.viscosity), quadratic


@stage
def drag_bodies(model: Model, data: Data) -> None:
    for body in immersed(model, data):
        axes, velocity, viscous, quadratic = _resistance(model, data, body)
        torque, force = _scaled(viscous + quadratic, velocity)
        data.wrench[body] += force_from(
            data.mass_centre[body], Spatial(axes @ torque, axes @ force)
        )


@stage
def add_drag_slopes(model: Model, data: Data) -> None:
    """Add to the Hessian what drag contributes to an implicit step."""
    for body in immersed(model, data):
        axes, _, viscous, quadratic = _resistance(model, data, body)
        centre = data.mass_centre[body]
        dof = model.body_last_dof[body]
        slopes = (viscous + quadratic * TWO) * model.timestep
        while dof >= 0:
            torque, force = _scaled(slopes, _in_frame(axes, centre, data.motion[dof]))
            drag = force_from(centre, Spatial(axes @ torque, axes @ force))
            other = dof
            while other >= 0:
                data.hessian[row_start(dof) + other] += power(data.motion[other], drag)
                other = model.dof_parentid[other]
            dof = model.dof_parentid[dof]


@stage
def drag_stiffness(model: Model, data: Data, body: int) -> Stiffness:
    """Return the same for one body, as a matrix about its centre of mass."""
    axes, _, viscous, quadratic = _resistance(model, data, body)
    turning, moving = (viscous + quadratic * TWO) * model.timestep
    zero = in_lanes(ORIGIN)
    total = stiffness_along(no_motion(), ZERO)
    for axis in range(3):
        total += stiffness_along(Spatial(axes[axis], zero), turning[axis])
        total += stiffness_along(Spatial(zero, axes[axis]), moving[axis])
    return total
