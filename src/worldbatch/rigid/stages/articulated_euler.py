"""The implicit Euler step of the articulated solver.

With C the time step times -∂force/∂speed, it solves (M + C) x = M a. The unknown is x - a, whose
right side -C a is small. Conjugate gradients take the terms of C that tie several dofs together,
and `articulated` factors the rest.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.algebra import ONE, TINY, ZERO
from worldbatch.rigid.stages import articulated, fluid, integrators, matrices
from worldbatch.rigid.stages.solver import TOLERANCE, count_unconverged
from worldbatch.rigid.tables import Data, Model

_MOST_ITERATIONS = 100
_TOLERANCE = TOLERANCE * f32(0.1)


@stage
def take_articulated_step(model: Model, data: Data) -> None:
    for dof in range(len(data.qvel)):
        data.correction[dof] = ZERO
    if model.implicit_damping:
        _find_correction(model, data)
    for dof in range(len(data.qvel)):
        data.direction[dof] = data.acceleration[dof] + data.correction[dof]
    integrators.advance(model, data, data.direction)


@stage
def _find_correction(model: Model, data: Data) -> None:
    residual = data.gradient
    product = data.direction_force
    _factor(model, data)
    _multiply(model, data, data.acceleration, ZERO)
    for dof in range(len(data.qvel)):
        residual[dof] = -product[dof]
    if model.implicit_forces and len(model.lone_bodies):
        _steady_lone_bodies(model, data)
    for dof in range(len(data.qvel)):
        data.direction[dof] = ZERO
    unsolved = data.live[0] > 0
    last = simd.full(ONE)
    miss = simd.full(ZERO)
    for _ in range(_MOST_ITERATIONS):
        articulated.solve(model, data, residual, data.preconditioned)
        size = largest = curvature = simd.full(ZERO)
        for dof in range(len(data.qvel)):
            size += residual[dof] * data.preconditioned[dof]
            largest = simd.maximum(largest, abs(data.preconditioned[dof]))
        if not simd.bits(unsolved):
            break
        for dof in range(len(data.qvel)):
            direction = data.preconditioned[dof] + data.direction[dof] * (size / (last + TINY))
            data.direction[dof] = simd.select(unsolved, direction, ZERO)
        _multiply(model, data, data.direction, ONE)
        for dof in range(len(data.qvel)):
            curvature += data.direction[dof] * product[dof]
        step = simd.select(unsolved & (curvature > TINY), size / curvature, ZERO)
        for dof in range(len(data.qvel)):
            data.correction[dof] += data.direction[dof] * step
            residual[dof] -= product[dof] * step
        unsolved &= largest * model.timestep > _TOLERANCE
        miss = simd.select(unsolved, largest * model.timestep, ZERO)
        last = size
    count_unconverged(data, miss)


@stage
def _damped_lines(model: Model, data: Data) -> range:
    return range(len(data.qvel), len(data.length) if model.implicit_forces else 0)


@stage
def _immersed(model: Model, data: Data) -> range:
    return fluid.immersed(model, data) if model.implicit_forces else range(0)


@stage(inline=False)
def _factor(model: Model, data: Data) -> None:
    articulated.start_factor(data)
    for dof in range(len(data.qvel)):
        data.pivot[dof] += data.dof_damping[dof] * model.timestep
    for line in _damped_lines(model, data):
        first = model.line_start[line]
        if model.line_start[line + 1] == first + 1:
            weight = model.line_coefficient[first] * model.line_coefficient[first] * model.timestep
            data.pivot[model.line_dof[first]] += integrators.damping_of(model, data, line) * weight
    for body in _immersed(model, data):
        data.drag[body] = fluid.drag_stiffness(model, data, body)
        data.articulated[body] += data.drag[body]
    articulated.factor(model, data)


@stage(inline=False)
def _multiply(model: Model, data: Data, vector: BlockArray[Vec], mass_share: Vec) -> None:
    """Write (mass_share M + C) times a vector into `direction_force`."""
    product = data.direction_force
    articulated.spread_motion(model, data, vector)
    for body in range(len(data.pose)):
        data.com_wrench[body] = data.com_inertia[body] @ data.com_sweep[body] * mass_share
    for body in _immersed(model, data):
        data.com_wrench[body] += data.drag[body] @ data.com_sweep[body]
    for dof in range(len(vector)):
        own = data.dof_armature[dof] * mass_share + data.dof_damping[dof] * model.timestep
        product[dof] = own * vector[dof]
    for line in _damped_lines(model, data):
        terms = range(model.line_start[line], model.line_start[line + 1])
        if model.line_is_chain[line]:
            rate = simd.full(ZERO)
            for term in terms:
                rate += vector[model.line_dof[term]] * model.line_coefficient[term]
            force = rate * integrators.damping_of(model, data, line) * model.timestep
            for term in terms:
                product[model.line_dof[term]] += force * model.line_coefficient[term]
    articulated.gather_forces(model, data, product)


@stage
def _steady_lone_bodies(model: Model, data: Data) -> None:
    """Give `steady_lone_bodies` its 6 x 6 blocks, and add what it changes to the right side."""
    for column in range(6):
        for dof in range(len(data.qvel)):
            data.direction[dof] = ZERO
        for index in range(len(model.lone_bodies)):
            data.direction[model.body_dof_start[model.lone_bodies[index]] + column] = ONE
        _multiply(model, data, data.direction, ONE)
        for index in range(len(model.lone_bodies)):
            first = model.body_dof_start[model.lone_bodies[index]]
            for dof in range(first + column, first + 6):
                data.hessian[matrices.row_start(dof) + first + column] = data.direction_force[dof]
    _multiply(model, data, data.acceleration, ONE)
    for dof in range(len(data.qvel)):
        data.direction[dof] = data.direction_force[dof] + data.gradient[dof]  # M a
    integrators.steady_lone_bodies(model, data)
    for index in range(len(model.lone_bodies)):
        first = model.body_dof_start[model.lone_bodies[index]]
        for dof in range(first, first + 6):
            data.gradient[dof] = data.direction[dof] - data.direction_force[dof]
