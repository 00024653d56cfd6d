"""The constraint solver: Newton's method on MuJoCo's convex cost (Todorov, 2014).

It minimises ½ aᵀMa - aᵀqfrc_smooth + s(Ja - aref) over the acceleration a, where s is the
constraints' cost, starting from the last step's acceleration. Each iteration solves H p = -g for
the search direction p, and does a line search along it. The lanes iterate together, and a world
that has converged takes steps of length zero.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics import cones, linalg
from worldbatch.rigid.dynamics.constraint import efc_force, efc_rate
from worldbatch.rigid.dynamics.contacts import relative_motion
from worldbatch.rigid.dynamics.state import MAX_STATE
from worldbatch.rigid.math import (
    HALF,
    HUGE,
    ONE,
    TINY,
    ZERO,
    Spatial,
    SpatialMatrix,
    spatial_dot,
    spatial_outer,
    zero_spatial,
)
from worldbatch.rigid.tables import MAX_COUNT, Data, Model

_MAX_ITERATIONS = 50
_MAX_LINESEARCH_ITERATIONS = 20
TOLERANCE = f32(2e-5)  # the velocity that the gradient at any dof could add in a time step
_MIN_PROGRESS = f32(1e-7)  # of a velocity; less is rounding
_NOTABLE_MISS = f32(1e-3)  # of a velocity: the tolerance within which a step agrees with MuJoCo's
_FLAT = f32(0.02)  # the fraction of the first slope at which a line search ends


@stage
def solve_newton(model: Model, data: Data) -> None:
    """Find `step_qacc`. The first iteration only moves from zero to the warm start."""
    for dof in range(len(data.qvel)):
        start = data.qacc_warmstart[dof]
        data.search[dof] = simd.select(abs(start) < MAX_STATE, start, ZERO)
        data.step_qacc[dof] = data.mass_qacc[dof] = ZERO
    unsolved = data.live[0] > 0
    miss = simd.full(ZERO)
    for iteration in range(_MAX_ITERATIONS):
        _project_search(model, data)
        step = _linesearch(model, data, unsolved) if iteration else simd.full(ONE)
        newton_step = take_step(data, step) * model.timestep
        error = _update_gradient(model, data) * model.timestep
        if iteration:
            # The gradient overstates the error along a stiff constraint, and the step does not.
            miss = simd.select(unsolved, simd.minimum(error, newton_step), miss)
            unsolved &= (error > TOLERANCE) & (newton_step * step > _MIN_PROGRESS)
        if not simd.bits(unsolved):
            break
        _update_hessian(model, data, unsolved)
        for dof in range(len(data.qvel)):
            data.search[dof] = simd.select(unsolved, -data.gradient[dof], ZERO)
        linalg.factor_solve(data, data.factor_rownnz, data.factor_colind)
    count_unconverged(data, miss)


@stage
def count_unconverged(data: Data, miss: Vec) -> None:
    """Count a solve that stalled or ran out of iterations, `miss` from the right velocities."""
    counts = (miss > _NOTABLE_MISS) & (data.unconverged[0] < MAX_COUNT)
    data.unconverged[0] += simd.select(counts, 1, 0)


@stage(inline=False)
def _project_search(model: Model, data: Data) -> None:
    """Compute M p and J p for the line search along the direction p."""
    linalg.mul_m(model, data, data.search, data.mass_search)
    update_efc_jv(model, data)
    for active in range(data.nbodypair[0]):
        update_slot_jv(data, active, relative_motion(data, active, data.search))


@stage
def update_efc_jv(model: Model, data: Data) -> None:
    """Compute J p for the scalar constraints."""
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        data.efc_jv[efc] = efc_rate(model, data, efc, data.search)


@stage
def update_slot_jv(data: Data, active: int, motion: Spatial) -> None:
    """Compute J p for an active body pair's contacts, from its relative motion along p."""
    for slot in range(data.slot_start[active], data.slot_start[active + 1]):
        for axis in range(data.slot_dimensions[slot]):
            data.slot_jv[slot, axis] = spatial_dot(motion, data.slot_axis[slot, axis])


@stage(inline=False)
def _linesearch(model: Model, data: Data, unsolved: Vec) -> Vec:
    start = smooth = curvature = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        direction = data.search[dof]
        start += direction * data.gradient[dof]
        smooth += direction * (data.mass_qacc[dof] - data.qfrc_smooth[dof])
        curvature += direction * data.mass_search[dof]
    return linesearch(model, data, unsolved, start, smooth, curvature)


@stage
def linesearch(
    model: Model, data: Data, unsolved: Vec, start: Vec, smooth: Vec, curvature: Vec
) -> Vec:
    """Return the step that minimises the cost along p, by Newton's method within a bracket.

    Args:
        start: The cost's slope at a step of zero.
        smooth: That slope without the constraints.
        curvature: pᵀMp.
    """
    low = simd.full(ZERO)
    high = simd.full(HUGE)
    step = simd.select(unsolved, ONE, ZERO)
    searching = unsolved
    for _ in range(_MAX_LINESEARCH_ITERATIONS):
        first, second = constraint_derivatives(model, data, step, searching)
        first += smooth + step * curvature
        searching &= abs(first) > abs(start) * _FLAT
        if not simd.bits(searching):
            return step
        low = simd.select(first < ZERO, step, low)
        high = simd.select(first < ZERO, high, step)
        guess = step - first / (second + curvature + TINY)
        middle = (low + simd.minimum(high, low + low + ONE)) * HALF
        guess = simd.select((guess > low) & (guess < high), guess, middle)
        step = simd.select(searching, guess, step)
    return simd.select(searching, low, step)


@stage
def _is_used(data: Data, slot: int, worlds: Vec) -> bool:
    """Return whether a slot holds a contact of any of these worlds."""
    return simd.bits(worlds & (data.slot_cone[slot].dimensions > ZERO)) != 0


@stage
def constraint_derivatives(model: Model, data: Data, step: Vec, searching: Vec) -> tuple[Vec, Vec]:
    """Return the first and second derivatives of the constraints' cost, a `step` along p."""
    first = second = simd.full(ZERO)
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        slope = data.efc_jv[efc]
        force, weight = efc_force(data.efc_params[efc], data.efc_residual[efc] + step * slope)
        first = first - force * slope
        second = second + weight * slope * slope
    for slot in range(data.slot_start[data.nbodypair[0]]):
        if not _is_used(data, slot, searching):
            continue
        if model.elliptic:
            slope, curvature = cones.elliptic_derivatives(data, slot, step)
        else:
            slope, curvature = cones.pyramidal_derivatives(data, slot, step)
        first = first + slope
        second = second + curvature
    return first, second


@stage
def take_step(data: Data, step: Vec) -> Vec:
    """Take a step along p, and return the largest entry of p."""
    largest = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        largest = simd.maximum(largest, abs(data.search[dof]))
        data.step_qacc[dof] += step * data.search[dof]
        data.mass_qacc[dof] += step * data.mass_search[dof]
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        data.efc_residual[efc] += step * data.efc_jv[efc]
    for slot in range(data.slot_start[data.nbodypair[0]]):
        for axis in range(data.slot_dimensions[slot]):
            data.slot_residual[slot, axis] += step * data.slot_jv[slot, axis]
    return largest


@stage(inline=False)
def _update_gradient(model: Model, data: Data) -> Vec:
    """Compute M qacc - qfrc_smooth - Jᵀf, and return the largest acceleration that it implies."""
    for dof in range(len(data.qvel)):
        data.gradient[dof] = data.mass_qacc[dof] - data.qfrc_smooth[dof]
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        force, _ = efc_force(data.efc_params[efc], data.efc_residual[efc])
        subtract_efc_force(model, data, efc, force)
    for active in range(data.nbodypair[0]):
        total = bodypair_wrench(model, data, active)
        for column in range(data.jac_start[active], data.jac_start[active + 1]):
            data.gradient[data.jac_dof[column]] -= spatial_dot(data.jac_motion[column], total)
    error = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        error = simd.maximum(error, abs(data.gradient[dof]) * data.trn_invweight0[dof])
    return error


@stage(inline=False)
def _update_hessian(model: Model, data: Data, unsolved: Vec) -> None:
    """Compute H = M + Jᵀ (∂²s/∂r²) J."""
    linalg.copy_mass_to_hessian(data, data.factor_rownnz, data.factor_colind)
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        _, weight = efc_force(data.efc_params[efc], data.efc_residual[efc])
        for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
            first = linalg.row_start(model.efc_dof[term])
            force = data.efc_jacobian[term] * weight
            for other in range(model.efc_start[efc], term + 1):
                data.hessian[first + model.efc_dof[other]] += data.efc_jacobian[other] * force
    # A body pair's contacts sum to one 6 x 6 matrix, so that its dofs are gone through only once.
    for active in range(data.nbodypair[0]):
        if not _is_used(data, data.slot_start[active], unsolved):  # slots fill from the first
            continue
        matrix = bodypair_hessian(model, data, active)
        for column in range(data.jac_start[active], data.jac_start[active + 1]):
            first = linalg.row_start(data.jac_dof[column])
            wrench = matrix @ data.jac_motion[column]
            for other in range(data.jac_start[active], column + 1):
                data.hessian[first + data.jac_dof[other]] += spatial_dot(
                    data.jac_motion[other], wrench
                )


@stage
def subtract_efc_force(model: Model, data: Data, efc: int, force: Vec) -> None:
    """Subtract Jᵀf of one scalar constraint from the gradient."""
    for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
        data.gradient[model.efc_dof[term]] -= data.efc_jacobian[term] * force


@stage
def bodypair_wrench(model: Model, data: Data, active: int) -> Spatial:
    """Compute the wrench of each slot of an active body pair, and return their sum."""
    total = zero_spatial()
    for slot in range(data.slot_start[active], data.slot_start[active + 1]):
        if model.elliptic:
            wrench = cones.elliptic_wrench(data, slot)
        else:
            wrench = cones.pyramidal_wrench(data, slot)
        data.slot_wrench[slot] = wrench
        total = total + wrench
    return total


@stage
def bodypair_hessian(model: Model, data: Data, active: int) -> SpatialMatrix:
    """Return the Hessian of an active body pair's contacts, in its relative spatial motion."""
    matrix = spatial_outer(zero_spatial(), ZERO)
    for slot in range(data.slot_start[active], data.slot_start[active + 1]):
        if model.elliptic:
            matrix = cones.add_elliptic_hessian(data, slot, matrix)
        else:
            matrix = cones.add_pyramidal_hessian(data, slot, matrix)
    return matrix
