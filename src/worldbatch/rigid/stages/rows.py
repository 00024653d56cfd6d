"""Constraints of one number each: friction loss, limits and equalities."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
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
from worldbatch.rigid.records import (
    BALL_LIMIT,
    CONNECT,
    COUPLING,
    FRICTION_LOSS,
    LIMIT,
    Range,
    Row,
    Softness,
)
from worldbatch.rigid.stages.kinematics import put_vector, root_position, vector_at
from worldbatch.rigid.tables import Data, Model

LEAST_INVWEIGHT = f32(1e-15)  # as in MuJoCo


@stage
def impedance(softness: Softness, violation: Vec) -> Vec:
    """Return the share of its reference acceleration that a constraint enforces."""
    low, high = softness.impedance
    progress = simd.minimum(abs(violation) / softness.width, ONE)
    early = progress <= softness.midpoint
    span = simd.select(early, softness.midpoint, ONE - softness.midpoint)
    share = simd.select(early, progress, ONE - progress) / span
    share = span * (share * share if softness.power == TWO else simd.power(share, softness.power))
    return low + (high - low) * simd.select(early, share, ONE - share)


@stage
def prepare_rows(model: Model, data: Data) -> None:
    """List the rows that act in any lane, each with its residual at no acceleration."""
    acting = 0
    live = data.live[0] > 0
    for row in range(len(model.row_kind)):
        kind = model.row_kind[row]
        line = model.row_object[row, 0]
        value = model.row_value[row, 0]
        violation = size = drift = simd.full(ZERO)
        acts = live
        force = Range(-HUGE, HUGE)
        if kind == FRICTION_LOSS:
            force = Range(-value, value)
            _copy_coefficients(model, data, row, size)
        elif kind == LIMIT:
            violation = size = data.length[line] * model.row_value[row, 1] - value
            acts = live & (violation < ZERO)
            force = Range(ZERO, HUGE)
            if simd.bits(acts):
                _copy_coefficients(model, data, row, drift)
        elif kind == BALL_LIMIT:
            turn = vector_at(data.length, line)
            violation = size = value - norm(turn)
            acts = live & (violation < ZERO)
            force = Range(ZERO, HUGE)
            put_vector(data.row_jacobian, model.row_start[row], -unit(turn))
        elif kind == COUPLING:
            violation, slope = _couple(model, data, row)
            size = violation
            _copy_coefficients(model, data, row, slope)
        else:
            violation, size, drift = _connect(model, data, row)
        if simd.bits(acts):
            data.acting_row[acting] = row
            acting = acting + 1
            softness = model.row_softness[row]
            share = impedance(softness, size)
            weight = share / ((ONE - share) * _invweight(model, data, row))
            data.row[row] = Row(simd.select(acts, weight, ZERO), force)
            speed = simd.full(ZERO)
            for term in range(model.row_start[row], model.row_start[row + 1]):
                speed += data.row_jacobian[term] * data.qvel[model.row_dof[term]]
            spring = violation * share * softness.stiffness
            data.row_residual[row] = spring + speed * softness.damping + drift
    data.acting[0] = acting


@stage
def _invweight(model: Model, data: Data, row: int) -> Vec:
    kind = model.row_kind[row]
    first = model.row_object[row, 0]
    second = model.row_object[row, 1]
    if kind == CONNECT:
        total = data.body_invweight0[first] + data.body_invweight0[second]
    else:
        total = data.line_invweight0[first]
        if kind == COUPLING and second != first:
            total += data.line_invweight0[second]
    return simd.maximum(total, LEAST_INVWEIGHT)


@stage
def _copy_coefficients(model: Model, data: Data, row: int, slope: Vec) -> None:
    """Make the row's Jacobian that of its first line, minus `slope` times that of its second."""
    for term in range(model.row_start[row], model.row_start[row + 1]):
        second = slope * model.row_coefficient[term, 1]
        data.row_jacobian[term] = model.row_coefficient[term, 0] - second


@stage
def _couple(model: Model, data: Data, row: int) -> tuple[Vec, Vec]:
    """Return how far a line is from a polynomial of another, and that polynomial's slope."""
    other = data.length[model.row_object[row, 1]] - model.row_value[row, 6]
    wanted = slope = simd.full(ZERO)
    for degree in range(4, -1, -1):
        wanted, slope = wanted * other + model.row_value[row, degree], slope * other + wanted
    return data.length[model.row_object[row, 0]] - model.row_value[row, 5] - wanted, slope


@stage
def connected_arm(model: Model, data: Data, row: int, side: int) -> Vec3:
    """Return where a connect holds one of its bodies, from that body's position."""
    values = model.row_value
    first = 3 * side
    anchor = Vec3(values[row, first], values[row, first + 1], values[row, first + 2])
    return data.axes[model.row_object[row, side]] @ anchor


@stage
def connected_point(model: Model, data: Data, row: int, side: int) -> Vec3:
    """Return the same point from that body's root."""
    body = model.row_object[row, side]
    from_root = data.pose[body].position - root_position(model, data, body)
    return from_root + connected_arm(model, data, row, side)


@stage
def _connect(model: Model, data: Data, row: int) -> tuple[Vec, Vec, Vec]:
    """Return the gap along the row's axis, its whole size, and its acceleration at no qacc."""
    first = model.row_object[row, 0]
    second = model.row_object[row, 1]
    axis = int(model.row_value[row, 6])
    on_first = connected_point(model, data, row, 0)
    on_second = connected_point(model, data, row, 1)
    for term in range(model.row_start[row], model.row_start[row + 1]):
        motion = data.motion[model.row_dof[term]]
        moved = motion_at(motion, on_first).linear * model.row_coefficient[term, 0]
        moved -= motion_at(motion, on_second).linear * model.row_coefficient[term, 1]
        data.row_jacobian[term] = moved[axis]
    gap = (
        root_position(model, data, first)
        - root_position(model, data, second)
        + on_first
        - on_second
    )
    drift = point_acceleration(data.velocity[first], data.body_acceleration[first], on_first)
    drift -= point_acceleration(data.velocity[second], data.body_acceleration[second], on_second)
    return gap[axis], norm(gap), drift[axis]


@stage
def row_force(row: Row, residual: Vec) -> tuple[Vec, Vec]:
    """Return a row's force, and how fast that falls as the residual grows."""
    force = -row.weight * residual
    (low, high) = row.force
    return simd.clip(force, low, high), simd.select(
        (force > low) & (force < high), row.weight, ZERO
    )
