"""Scalar constraints: friction loss, limits and equalities. `contacts` has the others.

They are MuJoCo's soft constraints (Todorov, 2014). `efc` is the index of one in the model's list.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.smooth import root_position
from worldbatch.rigid.dynamics.state import put_vector, vector_at
from worldbatch.rigid.math import (
    HUGE,
    ONE,
    TWO,
    ZERO,
    Vec3,
    motion_at,
    norm,
    point_acceleration,
    unit,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import ConstraintType, EfcParams, Range, SolParams

MIN_INVWEIGHT = f32(1e-15)  # as in MuJoCo


@stage
def impedance(params: SolParams, violation: Vec) -> Vec:
    """Return the impedance d: the fraction of its reference acceleration that a constraint gets.

    It is `solimp`'s sigmoid of the violation.
    """
    low, high = params.impedance
    progress = simd.minimum(abs(violation) / params.width, ONE)
    early = progress <= params.midpoint
    span = simd.select(early, params.midpoint, ONE - params.midpoint)
    fraction = simd.select(early, progress, ONE - progress) / span
    fraction = span * (
        fraction * fraction if params.power == TWO else simd.power(fraction, params.power)
    )
    return low + (high - low) * simd.select(early, fraction, ONE - fraction)


@stage
def make_constraint(model: Model, data: Data) -> None:
    """List the scalar constraints that are active in any lane, with J, D and the residual.

    For a violation r and an impedance d, the reference acceleration is aref = -b J qvel - k d r,
    and the weight is D = d / ((1 - d) invweight). The residual J qacc - aref starts at qacc = 0.
    """
    active = 0
    live = data.live[0] > 0
    for efc in range(len(model.efc_type)):
        kind = model.efc_type[efc]
        trn = model.efc_object[efc, 0]
        violation = size = drift = simd.full(ZERO)
        is_active = live
        force = Range(-HUGE, HUGE)
        if kind == ConstraintType.FRICTION_LOSS:
            force = Range(-model.efc_frictionloss[efc], model.efc_frictionloss[efc])
            _copy_coefficients(model, data, efc, simd.full(ZERO))
        elif kind == ConstraintType.LIMIT:
            limit = model.efc_limit[efc]
            violation = size = data.trn_length[trn] * limit.sign - limit.bound
            is_active = live & (violation < ZERO)
            force = Range(ZERO, HUGE)
            if simd.bits(is_active):
                _copy_coefficients(model, data, efc, simd.full(ZERO))
        elif kind == ConstraintType.BALL_LIMIT:
            turn = vector_at(data.trn_length, trn)
            violation = size = model.efc_limit[efc].bound - norm(turn)
            is_active = live & (violation < ZERO)
            force = Range(ZERO, HUGE)
            put_vector(data.efc_jacobian, model.efc_start[efc], -unit(turn))
        elif kind == ConstraintType.COUPLING:
            violation, slope = _couple(model, data, efc)
            size = violation
            _copy_coefficients(model, data, efc, slope)
        elif kind == ConstraintType.CONNECT:
            violation, size, drift = _connect(model, data, efc)
        if simd.bits(is_active):
            data.efc_active[active] = efc
            active += 1
            params = model.efc_solparams[efc]
            imp = impedance(params, size)
            weight = imp / ((ONE - imp) * _invweight(model, data, efc))
            data.efc_params[efc] = EfcParams(simd.select(is_active, weight, ZERO), force)
            velocity = simd.full(ZERO)
            for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
                velocity += data.efc_jacobian[term] * data.qvel[model.efc_dof[term]]
            spring = violation * imp * params.stiffness
            data.efc_residual[efc] = spring + velocity * params.damping + drift
    data.nefc[0] = active


@stage
def _invweight(model: Model, data: Data, efc: int) -> Vec:
    """Return the approximation of J M⁻¹ Jᵀ that MuJoCo takes from qpos0."""
    kind = model.efc_type[efc]
    first = model.efc_object[efc, 0]
    second = model.efc_object[efc, 1]
    if kind == ConstraintType.CONNECT:
        total = data.body_invweight0[first] + data.body_invweight0[second]
    else:
        total = data.trn_invweight0[first]
        if kind == ConstraintType.COUPLING and second != first:
            total += data.trn_invweight0[second]
    return simd.maximum(total, MIN_INVWEIGHT)


@stage
def _copy_coefficients(model: Model, data: Data, efc: int, slope: Vec) -> None:
    """Make the Jacobian that of the first transmission, minus `slope` times the second's."""
    for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
        second = slope * model.efc_coefficient[term, 1]
        data.efc_jacobian[term] = model.efc_coefficient[term, 0] - second


@stage
def _couple(model: Model, data: Data, efc: int) -> tuple[Vec, Vec]:
    """Return how far a length is from a polynomial of another, and that polynomial's slope."""
    other = data.trn_length[model.efc_object[efc, 1]] - model.efc_reference[efc, 1]
    wanted = slope = simd.full(ZERO)
    for degree in range(4, -1, -1):
        slope = slope * other + wanted
        wanted = wanted * other + model.efc_polycoef[efc, degree]
    return data.trn_length[model.efc_object[efc, 0]] - model.efc_reference[efc, 0] - wanted, slope


@stage
def connected_arm(model: Model, data: Data, efc: int, side: int) -> Vec3:
    """Return a connect's anchor on one of its bodies, from that body's position."""
    return data.xmat[model.efc_object[efc, side]] @ model.efc_anchor[efc, side]


@stage
def connected_point(model: Model, data: Data, efc: int, side: int) -> Vec3:
    """Return a connect's anchor on one of its bodies, from that body's root."""
    body = model.efc_object[efc, side]
    from_root = data.pose[body].position - root_position(model, data, body)
    return from_root + connected_arm(model, data, efc, side)


@stage
def _connect(model: Model, data: Data, efc: int) -> tuple[Vec, Vec, Vec]:
    """Write the Jacobian. Return the gap along the axis, its whole length, and J̇ qvel."""
    first = model.efc_object[efc, 0]
    second = model.efc_object[efc, 1]
    axis = model.efc_axis[efc]
    on_first = connected_point(model, data, efc, 0)
    on_second = connected_point(model, data, efc, 1)
    for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
        motion = data.cdof[model.efc_dof[term]]
        moved = motion_at(motion, on_first).linear * model.efc_coefficient[term, 0]
        moved -= motion_at(motion, on_second).linear * model.efc_coefficient[term, 1]
        data.efc_jacobian[term] = moved[axis]
    gap = (
        root_position(model, data, first)
        - root_position(model, data, second)
        + on_first
        - on_second
    )
    drift = point_acceleration(data.cvel[first], data.cacc[first], on_first)
    drift -= point_acceleration(data.cvel[second], data.cacc[second], on_second)
    return gap[axis], norm(gap), drift[axis]


@stage
def efc_force(params: EfcParams, residual: Vec) -> tuple[Vec, Vec]:
    """Return a constraint's force, and its cost's second derivative: D, or 0 while clamped."""
    force = -params.weight * residual
    low, high = params.force
    is_unclamped = (force > low) & (force < high)
    return simd.clip(force, low, high), simd.select(is_unclamped, params.weight, ZERO)
