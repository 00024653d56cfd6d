"""Euler and `implicitfast` for the articulated solver, without a mass matrix.

With C the time step times -∂force/∂qvel, it solves (M + C) x = M a. The unknown is x - a, whose
right side -C a is small. Conjugate gradients (Hestenes and Stiefel, 1952) take the terms of C that
tie several dofs together, and the articulated-body algorithm factors the rest.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics import articulated, integrators, linalg
from worldbatch.rigid.dynamics.fluid import fluid_damping_matrix
from worldbatch.rigid.dynamics.solver import TOLERANCE, count_unconverged
from worldbatch.rigid.dynamics.tendons import add_armature_force
from worldbatch.rigid.dynamics.transmission import add_trn_force, trn_rate
from worldbatch.rigid.math import ONE, TINY, ZERO
from worldbatch.rigid.tables import Data, Model

MAX_ITERATIONS = 100
CORRECTION_TOLERANCE = TOLERANCE * f32(0.1)


@stage
def articulated_euler(model: Model, data: Data) -> None:
    """Take a semi-implicit Euler step, with implicit damping if the model asks for it."""
    for dof in range(len(data.qvel)):
        data.correction[dof] = ZERO
    if model.implicit_damping:
        _solve_correction(model, data)
    advance_corrected(model, data)


@stage
def advance_corrected(model: Model, data: Data) -> None:
    for dof in range(len(data.qvel)):
        data.search[dof] = data.step_qacc[dof] + data.correction[dof]
    integrators.advance(model, data, data.search)


@stage
def _solve_correction(model: Model, data: Data) -> None:
    """Solve (M + C) correction = -C a by preconditioned conjugate gradients."""
    residual = data.gradient
    product = data.mass_search
    factor_damped(model, data)
    multiply_damped(model, data, data.step_qacc, ZERO)
    for dof in range(len(data.qvel)):
        residual[dof] = -product[dof]
    if model.implicit_forces and len(model.isolated_bodies):
        _implicit_gyroscopic(model, data)
    for dof in range(len(data.qvel)):
        data.search[dof] = ZERO
    unsolved = data.live[0] > 0
    last = simd.full(ONE)
    miss = simd.full(ZERO)
    for _ in range(MAX_ITERATIONS):
        articulated.solve(model, data, residual, data.preconditioned)
        size = largest = curvature = simd.full(ZERO)
        for dof in range(len(data.qvel)):
            size += residual[dof] * data.preconditioned[dof]
            largest = simd.maximum(largest, abs(data.preconditioned[dof]))
        if not simd.bits(unsolved):
            break
        for dof in range(len(data.qvel)):
            direction = data.preconditioned[dof] + data.search[dof] * (size / (last + TINY))
            data.search[dof] = simd.select(unsolved, direction, ZERO)
        multiply_damped(model, data, data.search, ONE)
        for dof in range(len(data.qvel)):
            curvature += data.search[dof] * product[dof]
        step = simd.select(unsolved & (curvature > TINY), size / curvature, ZERO)
        for dof in range(len(data.qvel)):
            data.correction[dof] += data.search[dof] * step
            residual[dof] -= product[dof] * step
        unsolved &= largest * model.timestep > CORRECTION_TOLERANCE
        miss = simd.select(unsolved, largest * model.timestep, ZERO)
        last = size
    count_unconverged(data, miss)


@stage(inline=False)
def factor_damped(model: Model, data: Data) -> None:
    """Factor the preconditioner: M, and the terms of C that belong to one dof or one body."""
    integrators.collect_damping(model, data)
    articulated.start_factor(data)
    for dof in range(len(data.qvel)):
        data.pivot[dof] += data.trn_damping[dof] * model.timestep
    for trn in integrators.damped_transmissions(model, data):
        first = model.trn_start[trn]
        if model.trn_start[trn + 1] == first + 1:
            weight = data.trn_moment[first] * data.trn_moment[first] * model.timestep
            data.pivot[model.trn_dof[first]] += data.trn_damping[trn] * weight
    if model.implicit_forces:
        for body in range(1, len(data.drag)):
            data.drag[body] = fluid_damping_matrix(model, data, body)
            data.articulated[body] += data.drag[body]
    articulated.factor(model, data)


@stage(inline=False)
def multiply_damped(model: Model, data: Data, vector: BlockArray[Vec], mass_share: Vec) -> None:
    """Write (mass_share M + C) times a vector into `mass_search`."""
    product = data.mass_search
    articulated.propagate_motion(model, data, vector)
    for body in range(len(data.pose)):
        data.com_wrench[body] = data.com_inertia[body] @ data.com_sweep[body] * mass_share
    if model.implicit_forces:
        for body in range(1, len(data.drag)):
            data.com_wrench[body] += data.drag[body] @ data.com_sweep[body]
    for dof in range(len(vector)):
        own = data.dof_armature[dof] * mass_share + data.trn_damping[dof] * model.timestep
        product[dof] = own * vector[dof]
    add_armature_force(model, data, vector, mass_share, product)
    for trn in integrators.damped_transmissions(model, data):
        if model.trn_is_chain[trn]:
            force = trn_rate(model, data, trn, vector) * data.trn_damping[trn] * model.timestep
            add_trn_force(model, data, trn, force, product)
    articulated.accumulate_forces(model, data, product)


@stage
def _implicit_gyroscopic(model: Model, data: Data) -> None:
    """Give `implicit_gyroscopic` its 6 x 6 blocks, and add what it changes to the right side."""
    for column in range(6):
        for dof in range(len(data.qvel)):
            data.search[dof] = ZERO
        for index in range(len(model.isolated_bodies)):
            data.search[model.body_dof_start[model.isolated_bodies[index]] + column] = ONE
        multiply_damped(model, data, data.search, ONE)
        for index in range(len(model.isolated_bodies)):
            first = model.body_dof_start[model.isolated_bodies[index]]
            for dof in range(first + column, first + 6):
                data.hessian[linalg.row_start(dof) + first + column] = data.mass_search[dof]
    multiply_damped(model, data, data.step_qacc, ONE)
    for dof in range(len(data.qvel)):
        data.search[dof] = data.mass_search[dof] + data.gradient[dof]  # M a
    integrators.implicit_gyroscopic(model, data)
    for index in range(len(model.isolated_bodies)):
        first = model.body_dof_start[model.isolated_bodies[index]]
        for dof in range(first, first + 6):
            data.gradient[dof] = data.search[dof] - data.mass_search[dof]
