"""MuJoCo's convex cost for long chains and uneven masses, whose mass matrix float32 cannot hold.

It is preconditioned nonlinear conjugate gradients (Polak-Ribière). The preconditioner is the
Hessian, factored by `articulated`, without the constraints that tie moving bodies or several dofs
together. Where there is none of those, this is Newton's method.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    HALF,
    HUGE,
    ONE,
    TINY,
    UNTURNED,
    ZERO,
    Spatial,
    Vec3,
    cross,
    force_from,
    motion_at,
    power,
    stiffness_along,
)
from worldbatch.rigid.records import CONNECT
from worldbatch.rigid.stages import articulated, contacts, solver
from worldbatch.rigid.stages.kinematics import LARGEST_STATE
from worldbatch.rigid.stages.rows import connected_arm, row_force
from worldbatch.rigid.tables import Data, Model

_MOST_ITERATIONS = 400
# Where rounding keeps the error above the tolerance, a world stops once the error has not halved
# for so many iterations: soon if it is small.
_SMALL_ERROR = f32(2e-4)
_SHORT_PATIENCE = f32(8)
_LONG_PATIENCE = f32(50)


@stage
def line_up_body_contacts(model: Model, data: Data) -> None:
    contacts.fill_slots(model, data)
    articulated.spread_motion(model, data, data.qvel)
    for group in range(data.acting[1]):
        contacts.add_damping(data, group, _relative_motion(model, data, group))


@stage
def _from_com(model: Model, data: Data, group: int, body: int) -> Vec3:
    """Return the point that an acting group's forces are about, from a body's centre of mass."""
    point = data.pose[model.group_body[data.acting_group[group]]].position
    return (point - data.pose[body].position) - data.com_arm[body]


@stage
def _bodies_of(model: Model, data: Data, group: int) -> tuple[int, int]:
    return model.group_base[data.acting_group[group]], model.group_body[data.acting_group[group]]


@stage(inline=False)
def _relative_motion(model: Model, data: Data, group: int) -> Spatial:
    base, body = _bodies_of(model, data, group)
    carrier = motion_at(data.com_sweep[base], _from_com(model, data, group, base))
    return motion_at(data.com_sweep[body], _from_com(model, data, group, body)) - carrier


@stage
def solve_articulated(model: Model, data: Data) -> None:
    for dof in range(len(data.qvel)):
        start = data.qacc_warmstart[dof]
        data.direction[dof] = simd.select(abs(start) < LARGEST_STATE, start, ZERO)
        data.acceleration[dof] = data.inertial_force[dof] = data.preconditioned[dof] = ZERO
    unsolved = data.live[0] > 0
    miss = simd.full(ZERO)
    least = simd.full(HUGE)
    waited = simd.full(ZERO)
    decrement = simd.full(HUGE)
    for iteration in range(_MOST_ITERATIONS):
        curvature = _find_slopes(model, data)
        step = _search_line(model, data, unsolved, curvature) if iteration else simd.full(ONE)
        solver.advance(data, step)
        for body in range(1, len(data.pose)):
            data.com_unbalanced[body] += data.com_inertia[body] @ data.com_sweep[body] * step
        _find_gradient(model, data)
        _factor_hessian(model, data)
        error, decrement = _find_direction(model, data, decrement)
        has_halved = error < least * HALF
        least = simd.select(has_halved, error, least)
        waited = simd.select(has_halved, ZERO, waited + ONE)
        if iteration:
            miss = simd.select(unsolved, error, miss)
            patience = simd.select(error < _SMALL_ERROR, _SHORT_PATIENCE, _LONG_PATIENCE)
            unsolved &= (error > solver.TOLERANCE) & (waited < patience)
        if not simd.bits(unsolved):
            break
        for dof in range(len(data.qvel)):
            data.direction[dof] = simd.select(unsolved, data.direction[dof], ZERO)
    solver.count_unconverged(data, miss)


@stage(inline=False)
def _find_slopes(model: Model, data: Data) -> Vec:
    """Work out how everything changes along the direction d, and return dᵀMd."""
    articulated.spread_motion(model, data, data.direction)
    curvature = simd.full(ZERO)
    for body in range(1, len(data.pose)):
        curvature += power(data.com_sweep[body], data.com_inertia[body] @ data.com_sweep[body])
    for dof in range(len(data.qvel)):
        data.direction_force[dof] = data.dof_armature[dof] * data.direction[dof]
        curvature += data.direction_force[dof] * data.direction[dof]
    solver.find_row_slopes(model, data)
    for group in range(data.acting[1]):
        solver.find_slot_slopes(data, group, _relative_motion(model, data, group))
    return curvature


@stage(inline=False)
def _search_line(model: Model, data: Data, unsolved: Vec, curvature: Vec) -> Vec:
    start = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        start += data.direction[dof] * data.gradient[dof]
    constrained, _ = solver.constraint_slopes(model, data, simd.full(ZERO), unsolved)
    return solver.search_line(model, data, unsolved, (start, start - constrained, curvature))


@stage
def _connect_force(model: Model, data: Data, row: int, side: int) -> Spatial:
    """Return a connect's unit force on one of its bodies, about that body's centre of mass."""
    lever = connected_arm(model, data, row, side) - data.com_arm[model.row_object[row, side]]
    along = UNTURNED[int(model.row_value[row, 6])] * simd.full(-ONE if side else ONE)
    return Spatial(cross(lever, along), along)


@stage(inline=False)
def _find_gradient(model: Model, data: Data) -> None:
    """Balance the forces on each body first, where they are small, and only then sum them."""
    for body in range(len(data.pose)):
        data.com_wrench[body] = data.com_unbalanced[body]
    for dof in range(len(data.qvel)):
        data.gradient[dof] = data.inertial_force[dof] - data.smooth_force[dof]
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        force, _ = row_force(data.row[row], data.row_residual[row])
        if model.row_kind[row] != CONNECT:
            solver.subtract_row_force(model, data, row, force)
            continue
        for side in range(2):
            wrench = _connect_force(model, data, row, side) * force
            data.com_wrench[model.row_object[row, side]] -= wrench
    for group in range(data.acting[1]):
        base, body = _bodies_of(model, data, group)
        wrench = solver.group_wrench(model, data, group)
        data.com_wrench[base] += force_from(_from_com(model, data, group, base), wrench)
        data.com_wrench[body] -= force_from(_from_com(model, data, group, body), wrench)
    articulated.gather_forces(model, data, data.gradient)


@stage(inline=False)
def _factor_hessian(model: Model, data: Data) -> None:
    articulated.start_factor(data)
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        first = model.row_start[row]
        _, weight = row_force(data.row[row], data.row_residual[row])
        if model.row_kind[row] == CONNECT:
            for side in range(2):
                if model.body_last_dof[model.row_object[row, 1 - side]] < 0:
                    added = stiffness_along(_connect_force(model, data, row, side), weight)
                    data.articulated[model.row_object[row, side]] += added
        elif model.row_start[row + 1] == first + 1:
            slope = data.row_jacobian[first]
            data.pivot[model.row_dof[first]] += weight * slope * slope
    for group in range(data.acting[1]):
        base, body = _bodies_of(model, data, group)
        if model.body_last_dof[base] < 0:
            stiffness = solver.group_stiffness(model, data, group)
            data.articulated[body] += articulated.stiffness_from(-data.com_arm[body], stiffness)
    articulated.factor(model, data)


@stage(inline=False)
def _find_direction(model: Model, data: Data, last_decrement: Vec) -> tuple[Vec, Vec]:
    """Return the most by which a speed may still change in this step, and the Newton decrement."""
    overlap = decrement = slope = largest = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        overlap += data.gradient[dof] * data.preconditioned[dof]
    articulated.solve(model, data, data.gradient, data.preconditioned)
    for dof in range(len(data.qvel)):
        decrement += data.gradient[dof] * data.preconditioned[dof]
        slope += data.gradient[dof] * data.direction[dof]
        largest = simd.maximum(largest, abs(data.preconditioned[dof]))
    kept = simd.maximum((decrement - overlap) / (last_decrement + TINY), ZERO)
    kept = simd.select(kept * slope < decrement * HALF, kept, ZERO)  # or it would lead uphill
    for dof in range(len(data.qvel)):
        data.direction[dof] = data.direction[dof] * kept - data.preconditioned[dof]
    return largest * model.timestep, decrement
