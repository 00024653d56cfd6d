"""MuJoCo's noslip solver: projected Gauss-Seidel on the friction forces, without their softness.

It follows the main solver, and leaves all other forces as they are. The change of the forces so far
is in `gradient`, and the change of the acceleration that the articulated-body algorithm finds from
it in `correction`.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics import articulated, cones
from worldbatch.rigid.dynamics.articulated_solver import add_bodypair_wrench, swept_motion
from worldbatch.rigid.dynamics.constraint import efc_force, efc_rate
from worldbatch.rigid.dynamics.solver import subtract_efc_force
from worldbatch.rigid.math import HALF, LEAST, ONE, TINY, ZERO, Spatial, spatial_dot, zero_spatial
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import FRICTION_LOSSES

# The columns of `noslip_efc`.
_FORCE = 0
_INVERSE_MASS = 1
# `noslip_system` has a Cholesky factor in its rows 1 to 5, and these vectors in the others.
_RESIDUAL = 0
_RIGHT_SIDE = 6
_NEW_FORCE = 7
_HALF_SOLVED = 8
_MAX_MULTIPLIER_STEPS = 12
_ROUNDING = f32(1e-6)


@stage
def solve_noslip(model: Model, data: Data) -> None:
    """Sweep over friction losses and contacts, until the cost stops falling."""
    articulated.start_factor(data)
    articulated.factor(model, data)
    _start(model, data)
    unsolved = data.live[0] > 0
    for iteration in range(model.noslip_iterations):
        gain = simd.full(ZERO)
        for index in range(data.nefc[0]):
            if model.efc_type[data.efc_active[index]] in FRICTION_LOSSES:
                gain += _relax_loss(model, data, data.efc_active[index], unsolved)
        for active in range(data.nbodypair[0]):
            for slot in range(data.slot_start[active], data.slot_start[active + 1]):
                gain += _relax_contact(model, data, active, slot, unsolved)
        if iteration:  # the first sweep also counts the softness that it drops
            unsolved &= gain >= model.noslip_tolerance
        if not simd.bits(unsolved):
            break
    for dof in range(len(data.qvel)):
        data.step_qacc[dof] += data.correction[dof]
        data.mass_qacc[dof] += data.gradient[dof]
    for index in range(data.nefc[0]):  # so that `efc_force` gives the new forces
        efc = data.efc_active[index]
        if model.efc_type[efc] in FRICTION_LOSSES:
            weight = data.efc_params[efc].weight
            data.efc_residual[efc] = -data.noslip_efc[efc, _FORCE] / simd.maximum(weight, TINY)


@stage
def _start(model: Model, data: Data) -> None:
    """Take the main solver's friction forces, and find each constraint's block of J M⁻¹ Jᵀ."""
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        if model.efc_type[efc] in FRICTION_LOSSES:
            _clear(model, data)
            _push_loss(model, data, efc, simd.full(ONE))
            data.noslip_efc[efc, _FORCE], _ = efc_force(
                data.efc_params[efc], data.efc_residual[efc]
            )
            data.noslip_efc[efc, _INVERSE_MASS] = efc_rate(model, data, efc, data.correction)
    for active in range(data.nbodypair[0]):
        for slot in range(data.slot_start[active], data.slot_start[active + 1]):
            for axis in range(1, data.slot_dimensions[slot]):
                force, bound = cones.friction_force(data, slot, axis, model.elliptic)
                data.noslip_force[slot, axis] = force
                data.noslip_bound[slot, axis] = bound
                _clear(model, data)
                _push_contact(model, data, active, data.slot_axis[slot, axis])
                motion = swept_motion(model, data, active)
                for other in range(1, data.slot_dimensions[slot]):
                    mobility = spatial_dot(motion, data.slot_axis[slot, other])
                    data.noslip_inverse_mass[slot, axis, other] = mobility
    _clear(model, data)


@stage(inline=False)
def _clear(model: Model, data: Data) -> None:
    for dof in range(len(data.qvel)):
        data.gradient[dof] = data.correction[dof] = ZERO
    for body in range(len(data.pose)):
        data.com_sweep[body] = zero_spatial()


@stage(inline=False)
def _push_loss(model: Model, data: Data, efc: int, force: Vec) -> None:
    subtract_efc_force(model, data, efc, -force)
    articulated.solve(model, data, data.gradient, data.correction)


@stage(inline=False)
def _push_contact(model: Model, data: Data, active: int, wrench: Spatial) -> None:
    for body in range(len(data.pose)):
        data.com_wrench[body] = zero_spatial()
    add_bodypair_wrench(model, data, active, wrench)
    articulated.accumulate_forces(model, data, data.gradient)
    articulated.solve(model, data, data.gradient, data.correction)


@stage
def _relax_loss(model: Model, data: Data, efc: int, unsolved: Vec) -> Vec:
    """Give one friction loss its best force, and return by how much the cost falls."""
    residual = data.efc_residual[efc] + efc_rate(model, data, efc, data.correction)
    old = data.noslip_efc[efc, _FORCE]
    mobility = simd.maximum(data.noslip_efc[efc, _INVERSE_MASS], LEAST)
    weight, (low, high) = data.efc_params[efc]
    new = simd.clip(old - residual / mobility, low, high)
    change = simd.select(unsolved & (weight > ZERO), new - old, ZERO)
    data.noslip_efc[efc, _FORCE] = old + change
    if simd.bits(abs(change) > ZERO):
        _push_loss(model, data, efc, change)
    return -change * (residual + HALF * change * mobility)


@stage
def _relax_contact(model: Model, data: Data, active: int, slot: int, unsolved: Vec) -> Vec:
    """Give one contact its best friction, and return by how much the cost falls.

    A pyramid's pairs of opposite edges take their turns. An elliptic cone's friction moves as one.
    """
    system = data.noslip_system
    axes = range(1, data.slot_dimensions[slot])
    motion = swept_motion(model, data, active)
    for axis in axes:
        moved = spatial_dot(motion, data.slot_axis[slot, axis])
        system[_RESIDUAL, axis] = data.slot_residual[slot, axis] + moved
    if model.elliptic:
        _solve_in_ball(data, slot)
    gain = simd.full(ZERO)
    wrench = zero_spatial()
    for axis in axes:
        old = data.noslip_force[slot, axis]
        bound = data.noslip_bound[slot, axis]
        residual = system[_RESIDUAL, axis]
        mobility = data.noslip_inverse_mass[slot, axis, axis]
        new = system[_NEW_FORCE, axis]
        if not model.elliptic:
            new = simd.clip(old - residual / mobility, -bound, bound)
        change = simd.select(unsolved & (mobility > LEAST) & (bound > ZERO), new - old, ZERO)
        data.noslip_force[slot, axis] = old + change
        gain -= change * (residual + HALF * change * mobility)
        wrench += data.slot_axis[slot, axis] * change
        for other in axes:
            system[_RESIDUAL, other] += data.noslip_inverse_mass[slot, axis, other] * change
    data.slot_wrench[slot] += wrench
    _push_contact(model, data, active, wrench)
    return gain


@stage(inline=False)
def _solve_in_ball(data: Data, slot: int) -> None:
    """Minimise ½ fᵀAf + bᵀf over |f| ≤ the normal force, into the row `_NEW_FORCE`.

    Newton's method finds the multiplier λ of (A + λ) f = -b, on 1 / |f| (Moré and Sorensen, 1983).
    """
    system = data.noslip_system
    size = data.slot_dimensions[slot]
    radius = data.noslip_bound[slot, 1]
    floor = simd.full(TINY)  # of a pivot, along which the contact cannot move
    for row in range(1, size):
        total = -system[_RESIDUAL, row]
        for column in range(1, size):
            total += data.noslip_inverse_mass[slot, row, column] * data.noslip_force[slot, column]
        system[_RIGHT_SIDE, row] = total
        floor = simd.maximum(floor, data.noslip_inverse_mass[slot, row, row] * _ROUNDING)
    multiplier = length = simd.full(ZERO)
    for _ in range(_MAX_MULTIPLIER_STEPS):
        _factor(data, slot, multiplier, floor)
        _substitute_forward(data, size, _RIGHT_SIDE, _NEW_FORCE)
        square = simd.full(TINY)
        for row in range(size - 1, 0, -1):
            for column in range(row + 1, size):
                system[_NEW_FORCE, row] -= system[column, row] * system[_NEW_FORCE, column]
            system[_NEW_FORCE, row] /= system[row, row]
            square += system[_NEW_FORCE, row] * system[_NEW_FORCE, row]
        length = simd.sqrt(square)
        is_outside = (length > radius * (ONE + f32(10) * _ROUNDING)) & (radius > ZERO)
        if not simd.bits(is_outside):
            break
        bend = _substitute_forward(data, size, _NEW_FORCE, _HALF_SOLVED)
        multiplier += simd.select(is_outside, square / bend * (length - radius) / radius, ZERO)
    for row in range(1, size):
        system[_NEW_FORCE, row] *= simd.minimum(radius / length, ONE)


@stage
def _factor(data: Data, slot: int, multiplier: Vec, floor: Vec) -> None:
    system = data.noslip_system
    for row in range(1, data.slot_dimensions[slot]):
        for column in range(1, row + 1):
            total = data.noslip_inverse_mass[slot, row, column]
            for earlier in range(1, column):
                total -= system[row, earlier] * system[column, earlier]
            if column < row:
                system[row, column] = total / system[column, column]
            else:
                system[row, row] = simd.sqrt(simd.maximum(total, floor) + multiplier)


@stage
def _substitute_forward(data: Data, size: int, source: int, target: int) -> Vec:
    """Solve L target = source, and return |target|²."""
    system = data.noslip_system
    square = simd.full(TINY)
    for row in range(1, size):
        total = system[source, row]
        for column in range(1, row):
            total -= system[row, column] * system[target, column]
        system[target, row] = total / system[row, row]
        square += system[target, row] * system[target, row]
    return square
