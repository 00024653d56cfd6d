"""Implicit steps with an unsymmetric matrix: `implicit`, and `implicitfast` with fluid ellipsoids.

As `articulated_integrator` does, it solves (M + C) (x - a) = -C a without a matrix. Here C also has
the derivatives of the bias forces and of the ellipsoid fluid model, so the method is BiCGSTAB
(van der Vorst, 1992), with the same preconditioner.
"""

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics import articulated
from worldbatch.rigid.dynamics.articulated_integrator import (
    CORRECTION_TOLERANCE,
    MAX_ITERATIONS,
    advance_corrected,
    factor_damped,
    multiply_damped,
)
from worldbatch.rigid.dynamics.solver import count_unconverged
from worldbatch.rigid.math import (
    HALF,
    ONE,
    TINY,
    ZERO,
    Spatial,
    Vec3,
    motion_at,
    motion_cross,
    motion_cross_force,
    spatial_dot,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model


@stage
def implicit_euler(model: Model, data: Data) -> None:
    """Take a step that is implicit in the velocities.

    All vectors are preconditioned, and so are accelerations.
    """
    residual = data.gradient
    image = data.preconditioned
    factor_damped(model, data)
    _apply(model, data, data.step_qacc, ZERO)
    for dof in range(len(data.qvel)):
        residual[dof] = data.shadow[dof] = data.search[dof] = -image[dof]
        data.correction[dof] = ZERO
    unsolved = data.live[0] > 0
    overlap = _inner(data.shadow, residual)
    miss = simd.full(ZERO)
    for _ in range(MAX_ITERATIONS):
        _apply(model, data, data.search, ONE)
        step = _ratio(overlap, _inner(data.shadow, image), unsolved)
        for dof in range(len(data.qvel)):
            data.search_image[dof] = image[dof]
            data.correction[dof] += data.search[dof] * step
            residual[dof] -= image[dof] * step
        _apply(model, data, residual, ONE)
        smoothing = _ratio(_inner(image, residual), _inner(image, image), unsolved)
        largest = simd.full(ZERO)
        for dof in range(len(data.qvel)):
            data.correction[dof] += residual[dof] * smoothing
            residual[dof] -= image[dof] * smoothing
            largest = simd.maximum(largest, abs(residual[dof]))
        unsolved &= largest * model.timestep > CORRECTION_TOLERANCE
        miss = simd.select(unsolved, largest * model.timestep, ZERO)
        if not simd.bits(unsolved):
            break
        last = overlap
        overlap = _inner(data.shadow, residual)
        kept = _ratio(overlap, last, unsolved) * _ratio(step, smoothing, unsolved)
        for dof in range(len(data.qvel)):
            older = data.search[dof] - data.search_image[dof] * smoothing
            data.search[dof] = residual[dof] + older * kept
    count_unconverged(data, miss)
    advance_corrected(model, data)


@stage
def _inner(a: BlockArray[Vec], b: BlockArray[Vec]) -> Vec:
    total = simd.full(ZERO)
    for dof in range(len(a)):
        total += a[dof] * b[dof]
    return total


@stage
def _ratio(numerator: Vec, denominator: Vec, unsolved: Vec) -> Vec:
    return simd.select(unsolved & (abs(denominator) > TINY), numerator / denominator, ZERO)


@stage(inline=False)
def _apply(model: Model, data: Data, vector: BlockArray[Vec], mass_share: Vec) -> None:
    """Write P⁻¹ (mass_share M + C) times a vector into `preconditioned`."""
    multiply_damped(model, data, vector, mass_share)
    _bias_slopes(model, data, vector)
    for index in range(len(model.fluid_geoms)):
        _add_fluid_slope(model, data, index)
    articulated.accumulate_forces(model, data, data.mass_search)
    articulated.solve(model, data, data.mass_search, data.preconditioned)


@stage
def _bias_slopes(model: Model, data: Data, vector: BlockArray[Vec]) -> None:
    """Write into `com_wrench` the timestep times the change of RNE's forces along a vector.

    `com_sweep` holds the bodies' motions along it. `implicitfast` takes only isolated bodies.
    """
    data.com_bias_slope[0] = data.com_velocity[0] = zero_spatial()
    for body in range(1, len(data.pose)):
        parent = model.body_parentid[body]
        offset = data.com_offset[body]
        velocity = carrier = motion_at(data.com_velocity[parent], offset)
        change = carrier_change = motion_at(data.com_sweep[parent], offset)
        slope = motion_at(data.com_bias_slope[parent], offset)
        for dof in articulated.dofs_of(model, body):
            if model.dof_leads[dof]:
                carrier = velocity
                carrier_change = change
            motion = data.com_motion[dof] * data.qvel[dof]
            nudge = data.com_motion[dof] * vector[dof]
            slope += motion_cross(carrier_change, motion) + motion_cross(carrier, nudge)
            velocity += motion
            change += nudge
        data.com_velocity[body] = velocity
        data.com_bias_slope[body] = slope
        inertia = data.com_inertia[body]
        force = inertia @ slope + motion_cross_force(change, inertia @ velocity)
        force += motion_cross_force(velocity, inertia @ change)
        is_implicit = model.implicit_bias or model.body_is_isolated[body] != 0
        data.com_wrench[body] = force * (model.timestep if is_implicit else ZERO)


@stage
def _add_fluid_slope(model: Model, data: Data, index: int) -> None:
    """As in MuJoCo, `implicitfast` takes only the symmetric part, but for an isolated body."""
    body = model.geom_bodyid[model.fluid_geoms[index]]
    motion = data.com_sweep[body]
    slopes = data.fluid_slope
    wrench = zero_spatial()
    for axis in range(3):
        wrench += slopes[index, axis] * motion.angular[axis]
        wrench += slopes[index, 3 + axis] * motion.linear[axis]
    if not (model.implicit_bias or model.body_is_isolated[body]):
        mirrored = Spatial(_powers(data, index, 0, motion), _powers(data, index, 3, motion))
        wrench = (wrench + mirrored) * HALF
    data.com_wrench[body] += wrench


@stage
def _powers(data: Data, index: int, first: int, motion: Spatial) -> Vec3:
    x = spatial_dot(motion, data.fluid_slope[index, first])
    y = spatial_dot(motion, data.fluid_slope[index, first + 1])
    return Vec3(x, y, spatial_dot(motion, data.fluid_slope[index, first + 2]))
