"""Newton's method on MuJoCo's convex cost, from the last step's acceleration.

The lanes iterate together, and a world that has converged takes steps of length zero.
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
    ZERO,
    Spatial,
    Stiffness,
    no_motion,
    power,
    stiffness_along,
)
from worldbatch.rigid.stages import cones, matrices
from worldbatch.rigid.stages.contacts import relative_motion
from worldbatch.rigid.stages.kinematics import LARGEST_STATE
from worldbatch.rigid.stages.rows import row_force
from worldbatch.rigid.tables import Data, Model

_MOST_ITERATIONS = 50
_MOST_TRIALS = 20
TOLERANCE = f32(2e-5)  # the speed that the unbalanced force on any dof could add in a time step
_LEAST_PROGRESS = f32(1e-7)  # of a speed; less is rounding
_NOTABLE_MISS = f32(1e-3)  # of a speed: the tolerance within which a step agrees with MuJoCo's
_MOST_COUNTED = 2**31 - 1
_FLAT = f32(0.02)  # the share of the first slope at which a line search ends


@stage
def solve_constraints(model: Model, data: Data) -> None:
    for dof in range(len(data.qvel)):
        start = data.qacc_warmstart[dof]
        data.direction[dof] = simd.select(abs(start) < LARGEST_STATE, start, ZERO)
        data.acceleration[dof] = data.inertial_force[dof] = ZERO
    unsolved = data.live[0] > 0
    miss = simd.full(ZERO)
    for iteration in range(_MOST_ITERATIONS):
        _find_slopes(model, data)
        step = _search_line(model, data, unsolved) if iteration else simd.full(ONE)
        newton_step = advance(data, step) * model.timestep
        error = _find_gradient(model, data) * model.timestep
        if iteration:
            # The gradient overstates the error along a stiff constraint, and the step does not.
            miss = simd.select(unsolved, simd.minimum(error, newton_step), miss)
            unsolved &= (error > TOLERANCE) & (newton_step * step > _LEAST_PROGRESS)
        if not simd.bits(unsolved):
            break
        _find_hessian(model, data, unsolved)
        for dof in range(len(data.qvel)):
            data.direction[dof] = simd.select(unsolved, -data.gradient[dof], ZERO)
        matrices.solve(data)
    count_unconverged(data, miss)


@stage
def count_unconverged(data: Data, miss: Vec) -> None:
    """Count a solve that stalled or ran out of iterations, `miss` from the right speeds."""
    counts = (miss > _NOTABLE_MISS) & (data.unconverged[0] < _MOST_COUNTED)
    data.unconverged[0] += simd.select(counts, 1, 0)


@stage(inline=False)
def _find_slopes(model: Model, data: Data) -> None:
    """Work out how everything changes along the direction."""
    matrices.multiply_by_mass(data, data.direction, data.direction_force)
    find_row_slopes(model, data)
    for group in range(data.acting[1]):
        find_slot_slopes(data, group, relative_motion(data, group, data.direction))


@stage
def find_row_slopes(model: Model, data: Data) -> None:
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        slope = simd.full(ZERO)
        for term in range(model.row_start[row], model.row_start[row + 1]):
            slope += data.row_jacobian[term] * data.direction[model.row_dof[term]]
        data.row_slope[row] = slope


@stage
def find_slot_slopes(data: Data, group: int, motion: Spatial) -> None:
    for slot in range(data.slot_start[group], data.slot_start[group + 1]):
        for axis in range(data.slot_dimensions[slot]):
            data.slot_slope[slot, axis] = power(motion, data.slot_axis[slot, axis])


@stage(inline=False)
def _search_line(model: Model, data: Data, unsolved: Vec) -> Vec:
    start = smooth = curvature = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        direction = data.direction[dof]
        start += direction * data.gradient[dof]
        smooth += direction * (data.inertial_force[dof] - data.smooth_force[dof])
        curvature += direction * data.direction_force[dof]
    return search_line(model, data, unsolved, (start, smooth, curvature))


@stage
def search_line(model: Model, data: Data, unsolved: Vec, slopes: tuple[Vec, Vec, Vec]) -> Vec:
    """Return the step at which the cost is least, by Newton's method within a bracket.

    Args:
        slopes: The cost's slope at no step, and its slope and curvature without the constraints.
    """
    start, smooth, curvature = slopes
    low = simd.full(ZERO)
    high = simd.full(HUGE)
    step = simd.select(unsolved, ONE, ZERO)
    searching = unsolved
    for _ in range(_MOST_TRIALS):
        first, second = constraint_slopes(model, data, step, searching)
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
def constraint_slopes(model: Model, data: Data, step: Vec, searching: Vec) -> tuple[Vec, Vec]:
    first = second = simd.full(ZERO)
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        slope = data.row_slope[row]
        force, weight = row_force(data.row[row], data.row_residual[row] + step * slope)
        first = first - force * slope
        second = second + weight * slope * slope
    for slot in range(data.slot_start[data.acting[1]]):
        if not _is_used(data, slot, searching):
            continue
        if model.elliptic:
            slope, curvature = cones.elliptic_slopes(data, slot, step)
        else:
            slope, curvature = cones.pyramid_slopes(data, slot, step)
        first = first + slope
        second = second + curvature
    return first, second


@stage
def advance(data: Data, step: Vec) -> Vec:
    """Take a step along the direction, and return the direction's greatest entry."""
    largest = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        largest = simd.maximum(largest, abs(data.direction[dof]))
        data.acceleration[dof] += step * data.direction[dof]
        data.inertial_force[dof] += step * data.direction_force[dof]
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        data.row_residual[row] += step * data.row_slope[row]
    for slot in range(data.slot_start[data.acting[1]]):
        for axis in range(data.slot_dimensions[slot]):
            data.slot_residual[slot, axis] += step * data.slot_slope[slot, axis]
    return largest


@stage(inline=False)
def _find_gradient(model: Model, data: Data) -> Vec:
    """Find the unbalanced forces, and return the greatest acceleration that one could cause."""
    for dof in range(len(data.qvel)):
        data.gradient[dof] = data.inertial_force[dof] - data.smooth_force[dof]
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        force, _ = row_force(data.row[row], data.row_residual[row])
        subtract_row_force(model, data, row, force)
    for group in range(data.acting[1]):
        total = group_wrench(model, data, group)
        for link in range(data.link_start[group], data.link_start[group + 1]):
            data.gradient[data.link_dof[link]] -= power(data.link_motion[link], total)
    error = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        error = simd.maximum(error, abs(data.gradient[dof]) * data.line_invweight0[dof])
    return error


@stage(inline=False)
def _find_hessian(model: Model, data: Data, unsolved: Vec) -> None:
    matrices.start_from_mass(data)
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        _, weight = row_force(data.row[row], data.row_residual[row])
        for term in range(model.row_start[row], model.row_start[row + 1]):
            first = matrices.row_start(model.row_dof[term])
            force = data.row_jacobian[term] * weight
            for other in range(model.row_start[row], term + 1):
                data.hessian[first + model.row_dof[other]] += data.row_jacobian[other] * force
    # A group's contacts sum to one 6 x 6 matrix, so that its dofs are gone through only once.
    for group in range(data.acting[1]):
        if not _is_used(data, data.slot_start[group], unsolved):  # slots fill from the first
            continue
        stiffness = group_stiffness(model, data, group)
        for link in range(data.link_start[group], data.link_start[group + 1]):
            first = matrices.row_start(data.link_dof[link])
            wrench = stiffness @ data.link_motion[link]
            for other in range(data.link_start[group], link + 1):
                data.hessian[first + data.link_dof[other]] += power(data.link_motion[other], wrench)


@stage
def subtract_row_force(model: Model, data: Data, row: int, force: Vec) -> None:
    for term in range(model.row_start[row], model.row_start[row + 1]):
        data.gradient[model.row_dof[term]] -= data.row_jacobian[term] * force


@stage
def group_wrench(model: Model, data: Data, group: int) -> Spatial:
    """Find the wrench of each slot of an acting group, and return their sum."""
    total = no_motion()
    for slot in range(data.slot_start[group], data.slot_start[group + 1]):
        if model.elliptic:
            wrench = cones.elliptic_wrench(data, slot)
        else:
            wrench = cones.pyramid_wrench(data, slot)
        data.slot_wrench[slot] = wrench
        total = total + wrench
    return total


@stage
def group_stiffness(model: Model, data: Data, group: int) -> Stiffness:
    stiffness = stiffness_along(no_motion(), ZERO)
    for slot in range(data.slot_start[group], data.slot_start[group + 1]):
        if model.elliptic:
            stiffness = cones.add_elliptic_stiffness(data, slot, stiffness)
        else:
            stiffness = cones.add_pyramid_stiffness(data, slot, stiffness)
    return stiffness
