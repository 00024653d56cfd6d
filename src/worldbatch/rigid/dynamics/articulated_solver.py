"""The constraint solver for long chains and uneven masses, whose mass matrix float32 cannot hold.

It minimises the same cost as `solver`, by preconditioned nonlinear conjugate gradients (Polak and
Ribière, 1969). The preconditioner P is the Hessian, factored by the articulated-body algorithm,
without the constraints that tie moving bodies or several dofs together. Where there is none of
those, this is Newton's method.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics import articulated, contacts, solver
from worldbatch.rigid.dynamics.constraint import efc_force
from worldbatch.rigid.dynamics.state import MAX_STATE
from worldbatch.rigid.dynamics.tendons import add_armature_force
from worldbatch.rigid.dynamics.welds import unit_wrench
from worldbatch.rigid.math import (
    HALF,
    HUGE,
    ONE,
    TINY,
    ZERO,
    Spatial,
    Vec3,
    force_from,
    motion_at,
    spatial_dot,
    spatial_outer,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import BODY_EQUALITIES

_MAX_ITERATIONS = 400
# Where rounding keeps the error above the tolerance, a world stops once the error has not halved
# for so many iterations: soon if it is small.
_SMALL_ERROR = f32(2e-4)
_SHORT_PATIENCE = f32(12)
_LONG_PATIENCE = f32(50)


@stage
def make_articulated_contact_constraint(model: Model, data: Data) -> None:
    """Fill the contacts' slots. Sweeps over the tree take the place of their Jacobians."""
    contacts.fill_slots(model, data)
    articulated.propagate_motion(model, data, data.qvel)
    for active in range(data.nbodypair[0]):
        contacts.add_damping(data, active, swept_motion(model, data, active))


@stage
def _from_com(model: Model, data: Data, active: int, body: int) -> Vec3:
    """Return the point that an active body pair's forces are about, from a centre of mass."""
    point = data.pose[model.bodypair_body[data.active_bodypair[active]]].position
    return (point - data.pose[body].position) - data.com_arm[body]


@stage
def _bodies_of(model: Model, data: Data, active: int) -> tuple[int, int]:
    return model.bodypair_base[data.active_bodypair[active]], model.bodypair_body[
        data.active_bodypair[active]
    ]


@stage(inline=False)
def swept_motion(model: Model, data: Data, active: int) -> Spatial:
    """Return the motion of an active pair's second body against the first, from `com_sweep`."""
    base, body = _bodies_of(model, data, active)
    carrier = motion_at(data.com_sweep[base], _from_com(model, data, active, base))
    return motion_at(data.com_sweep[body], _from_com(model, data, active, body)) - carrier


@stage
def add_bodypair_wrench(model: Model, data: Data, active: int, wrench: Spatial) -> None:
    """Add to `com_wrench` a wrench on an active pair's second body, and its reaction."""
    base, body = _bodies_of(model, data, active)
    data.com_wrench[base] -= force_from(_from_com(model, data, active, base), wrench)
    data.com_wrench[body] += force_from(_from_com(model, data, active, body), wrench)


@stage
def solve_articulated(model: Model, data: Data) -> None:
    """Find `step_qacc`. The first iteration only moves from zero to the warm start.

    A world that has converged still takes its last step, which a stiff contact's force needs.
    """
    for dof in range(len(data.qvel)):
        start = data.qacc_warmstart[dof]
        data.search[dof] = simd.select(abs(start) < MAX_STATE, start, ZERO)
        data.step_qacc[dof] = data.mass_qacc[dof] = data.preconditioned[dof] = ZERO
    unsolved = stepping = data.live[0] > 0
    miss = simd.full(ZERO)
    least = simd.full(HUGE)
    waited = simd.full(ZERO)
    decrement = simd.full(HUGE)
    for iteration in range(_MAX_ITERATIONS):
        curvature = _project_search(model, data)
        step = _linesearch(model, data, stepping, curvature) if iteration else simd.full(ONE)
        solver.take_step(data, step)
        for body in range(1, len(data.pose)):
            data.com_unbalanced[body] += data.com_inertia[body] @ data.com_sweep[body] * step
        _update_gradient(model, data)
        if not simd.bits(unsolved):
            break
        stepping = unsolved
        _factor_hessian(model, data)
        error, decrement = _update_search(model, data, decrement)
        has_halved = error < least * HALF
        least = simd.select(has_halved, error, least)
        waited = simd.select(has_halved, ZERO, waited + ONE)
        if iteration:
            miss = simd.select(unsolved, error, miss)
            patience = simd.select(error < _SMALL_ERROR, _SHORT_PATIENCE, _LONG_PATIENCE)
            unsolved &= (error > solver.TOLERANCE) & (waited < patience)
        for dof in range(len(data.qvel)):
            data.search[dof] = simd.select(stepping, data.search[dof], ZERO)
    solver.count_unconverged(data, miss)


@stage(inline=False)
def _project_search(model: Model, data: Data) -> Vec:
    """Compute J p and the bodies' motions along the search direction p, and return pᵀMp."""
    articulated.propagate_motion(model, data, data.search)
    curvature = simd.full(ZERO)
    for body in range(1, len(data.pose)):
        curvature += spatial_dot(
            data.com_sweep[body], data.com_inertia[body] @ data.com_sweep[body]
        )
    for dof in range(len(data.qvel)):
        data.mass_search[dof] = data.dof_armature[dof] * data.search[dof]
    add_armature_force(model, data, data.search, ONE, data.mass_search)
    for dof in range(len(data.qvel)):
        curvature += data.mass_search[dof] * data.search[dof]
    solver.update_efc_jv(model, data)
    for active in range(data.nbodypair[0]):
        solver.update_slot_jv(data, active, swept_motion(model, data, active))
    return curvature


@stage(inline=False)
def _linesearch(model: Model, data: Data, unsolved: Vec, curvature: Vec) -> Vec:
    start = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        start += data.search[dof] * data.gradient[dof]
    constrained, _ = solver.constraint_derivatives(model, data, simd.full(ZERO), unsolved)
    return solver.linesearch(model, data, unsolved, start, start - constrained, curvature)


@stage
def _equality_force(model: Model, data: Data, efc: int, side: int) -> Spatial:
    """Return a connect's or a weld's unit force on one of its bodies, about its centre of mass."""
    return unit_wrench(model, data, efc, side, data.com_arm[model.efc_object[efc, side]])


@stage(inline=False)
def _update_gradient(model: Model, data: Data) -> None:
    """Balance the forces on each body first, where they are small, and only then sum them."""
    for body in range(len(data.pose)):
        data.com_wrench[body] = data.com_unbalanced[body]
    for dof in range(len(data.qvel)):
        data.gradient[dof] = data.mass_qacc[dof] - data.qfrc_smooth[dof]
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        force, _ = efc_force(data.efc_params[efc], data.efc_residual[efc])
        if model.efc_type[efc] not in BODY_EQUALITIES:
            solver.subtract_efc_force(model, data, efc, force)
            continue
        for side in range(2):
            wrench = _equality_force(model, data, efc, side) * force
            data.com_wrench[model.efc_object[efc, side]] -= wrench
    for active in range(data.nbodypair[0]):
        add_bodypair_wrench(model, data, active, solver.bodypair_wrench(model, data, active) * -ONE)
    articulated.accumulate_forces(model, data, data.gradient)


@stage(inline=False)
def _factor_hessian(model: Model, data: Data) -> None:
    """Factor the preconditioner: M, and the constraints on one dof or against a fixed body."""
    articulated.start_factor(data)
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        first = model.efc_start[efc]
        _, weight = efc_force(data.efc_params[efc], data.efc_residual[efc])
        if model.efc_type[efc] in BODY_EQUALITIES:
            for side in range(2):
                if model.body_last_dof[model.efc_object[efc, 1 - side]] < 0:
                    added = spatial_outer(_equality_force(model, data, efc, side), weight)
                    data.articulated[model.efc_object[efc, side]] += added
        elif model.efc_start[efc + 1] == first + 1:
            slope = data.efc_jacobian[first]
            data.pivot[model.efc_dof[first]] += weight * slope * slope
    for active in range(data.nbodypair[0]):
        base, body = _bodies_of(model, data, active)
        if model.body_last_dof[base] < 0:
            matrix = solver.bodypair_hessian(model, data, active)
            data.articulated[body] += articulated.shift_matrix(-data.com_arm[body], matrix)
    articulated.factor(model, data)


@stage(inline=False)
def _update_search(model: Model, data: Data, last_decrement: Vec) -> tuple[Vec, Vec]:
    """Update the search direction: p = β p - P⁻¹g, with Polak and Ribière's β.

    Returns:
        The most by which a velocity may still change in this step, and the Newton decrement.
    """
    overlap = decrement = slope = largest = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        overlap += data.gradient[dof] * data.preconditioned[dof]
    articulated.solve(model, data, data.gradient, data.preconditioned)
    for dof in range(len(data.qvel)):
        decrement += data.gradient[dof] * data.preconditioned[dof]
        slope += data.gradient[dof] * data.search[dof]
        largest = simd.maximum(largest, abs(data.preconditioned[dof]))
    beta = simd.maximum((decrement - overlap) / (last_decrement + TINY), ZERO)
    beta = simd.select(beta * slope < decrement * HALF, beta, ZERO)  # or it would lead uphill
    for dof in range(len(data.qvel)):
        data.search[dof] = data.search[dof] * beta - data.preconditioned[dof]
    return largest * model.timestep, decrement
