"""Fluid forces by MuJoCo's ellipsoid model: added mass, Magnus and Kutta lift, and drag."""

import math

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.trig import PI
from worldbatch.rigid.dynamics.fluid import in_frame
from worldbatch.rigid.dynamics.frames import geom_pose, root_position
from worldbatch.rigid.math import (
    IDENTITY,
    LEAST,
    ONE,
    ORIGIN,
    TINY,
    ZERO,
    Mat3,
    Spatial,
    Vec3,
    cross,
    dot,
    force_from,
    norm,
    quat_to_mat,
    splat,
    times,
    unit,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import GeomType

# Of the speeds, for central differences. The forces are nearly quadratic, so it can be this large.
_NUDGE = f32(0.004)
_SLOWEST = f32(1e-3)  # m/s or rad/s


@stage
def ellipsoid_forces(model: Model, data: Data) -> None:
    """Subtract each geom's fluid wrench from `cfrc`."""
    for index in range(len(model.fluid_geoms)):
        geom = model.fluid_geoms[index]
        axes, offset, velocity = _motion(model, data, geom)
        torque, force = _wrench(model, data, geom, velocity)
        wrench = force_from(offset, Spatial(axes @ torque, axes @ force))
        data.cfrc[model.geom_bodyid[geom]] -= wrench


@stage
def ellipsoid_slopes(model: Model, data: Data) -> None:
    """Compute `fluid_slope`, a column for each component of the body's velocity."""
    for index in range(len(model.fluid_geoms)):
        geom = model.fluid_geoms[index]
        axes, offset, velocity = _motion(model, data, geom)
        arm = offset - data.body_com[model.geom_bodyid[geom]]
        spin = (norm(velocity.angular) + _SLOWEST) * _NUDGE
        speed = (norm(velocity.linear) + _SLOWEST) * _NUDGE
        for column in range(6):
            along = splat(IDENTITY[column % 3])
            moved = Spatial(along, splat(ORIGIN)) if column < 3 else Spatial(splat(ORIGIN), along)
            turn, shift = in_frame(axes, arm, moved)
            change = Spatial(splat(ORIGIN), splat(ORIGIN))
            for part in range(4):  # back and forth, for the turn and for the shift
                size = (spin if part < 2 else speed / (norm(shift) + _SLOWEST)) * f32(
                    part % 2 * 2 - 1
                )
                nudge = Spatial(turn, shift * ZERO) if part < 2 else Spatial(turn * ZERO, shift)
                change += _wrench(model, data, geom, velocity + nudge * size) * (ONE / size)
            torque, force = change * (model.timestep * f32(-0.5))
            data.fluid_slope[index, column] = force_from(arm, Spatial(axes @ torque, axes @ force))


@stage
def _motion(model: Model, data: Data, geom: int) -> tuple[Mat3, Vec3, Spatial]:
    """Return a geom's axes, its offset from its root, and along them its velocity in the wind."""
    body = model.geom_bodyid[geom]
    position, orientation = geom_pose(model, data, geom)
    axes = quat_to_mat(orientation)
    offset = position - root_position(model, data, body)
    velocity = data.step_cvel[body] - Spatial(ORIGIN, data.wind[0])
    return axes, offset, in_frame(axes, offset, velocity)


@stage
def _semi_axes(model: Model, data: Data, geom: int) -> Vec3:
    kind = model.geom_type[geom]
    x, y, z = data.geom_size[geom]
    if kind == GeomType.SPHERE:
        return Vec3(x, x, x)
    if kind == GeomType.CAPSULE:
        return Vec3(x, x, y + x)
    if kind == GeomType.CYLINDER:
        return Vec3(x, x, y)
    return Vec3(x, y, z)


@stage(inline=False)
def _wrench(model: Model, data: Data, geom: int, velocity: Spatial) -> Spatial:
    """Return the fluid's torque and force on a geom, along its axes."""
    shape = data.geom_fluid[geom]
    density = data.density[0]
    spin, flow = velocity
    x, y, z = _semi_axes(model, data, geom)
    longest = simd.maximum(simd.maximum(x, y), z)
    middle = x + y + z - longest - simd.minimum(simd.minimum(x, y), z)

    momentum = times(shape.virtual_mass, flow)
    torque = cross(momentum, flow) + cross(times(shape.virtual_inertia, spin), spin)
    volume = f32(4 / 3 * math.pi) * x * y * z
    force = cross(momentum, spin) + cross(spin, flow) * (shape.magnus_lift * volume)

    # The normal of the section that the flow meets, and that section's projected area.
    sections = Vec3(y * z, z * x, x * y) * (ONE / (longest * middle + TINY))
    heading = unit(flow)
    normal = times(times(sections, sections), heading)
    facing = dot(normal, heading)
    largest_area = PI * longest * middle
    area = largest_area * simd.sqrt(dot(normal, normal) / (facing + TINY))
    lift = shape.kutta_lift * area * facing / (dot(normal, normal) + TINY)
    force += cross(cross(normal, flow), flow) * lift

    diameter = f32(2 / 3) * (x + y + z)
    drag = area * shape.blunt_drag + (largest_area - area) * shape.slender_drag
    moments = Vec3(
        _moment(x, simd.maximum(y, z)),
        _moment(y, simd.maximum(z, x)),
        _moment(z, simd.maximum(x, y)),
    )
    largest = _moment(middle, longest) * shape.slender_drag
    resistances = moments * (shape.angular_drag - shape.slender_drag) + Vec3(
        largest, largest, largest
    )
    scale = ONE / (_moment(middle, longest) + TINY)  # lest the squares underflow
    torque -= spin * (norm(times(resistances * scale, spin)) / scale)
    force -= flow * (drag * norm(flow))

    stokes = PI * diameter * data.viscosity[0]
    viscous = Spatial(spin * (diameter * diameter), flow * f32(3)) * stokes
    has_mass = data.body_mass[model.geom_bodyid[geom]] >= LEAST
    return (Spatial(torque, force) * density - viscous) * simd.select(has_mass, shape.share, ZERO)


@stage
def _moment(along: Vec, across: Vec) -> Vec:
    """Return the moment of inertia of a spheroid of density 1 about its axis."""
    return f32(8 / 15 * math.pi) * along * (across * across) * (across * across)
