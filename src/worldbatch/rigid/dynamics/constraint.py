"""Scalar constraints in joint space: friction loss, limits, and couplings of joints or tendons.

They are MuJoCo's soft constraints (Todorov, 2014). `efc` is the index of one in the model's list.
`welds` and `contacts` have the others.
"""

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.softness import impedance, sol_params
from worldbatch.rigid.dynamics.state import put_vector, vector_at
from worldbatch.rigid.math import HUGE, LEAST, ONE, ZERO, norm, unit
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import (
    FRICTION_LOSSES,
    LIMITS,
    ConstraintType,
    EfcParams,
    Range,
    SolParams,
)


@stage
def make_constraint(model: Model, data: Data) -> None:
    """List the constraints that are active in any lane, with J, D and the residual."""
    data.nefc[0] = 0
    live = data.live[0] > 0
    for efc in range(model.joint_space_constraints):
        kind = model.efc_type[efc]
        item = model.efc_id[efc]
        violation = slope = simd.full(ZERO)
        low = simd.full(-HUGE)
        high = simd.full(HUGE)
        if kind in FRICTION_LOSSES:
            is_dof = kind == ConstraintType.DOF_FRICTION
            high = data.dof_frictionloss[item] if is_dof else data.tendon_frictionloss[item]
            low = -high
            is_active = live & (high > ZERO)
        elif kind in LIMITS:
            violation = limit_violation(model, data, efc)
            low = simd.full(ZERO)
            is_active = live & (violation < ZERO)
        else:  # a coupling
            violation, slope = _couple(model, data, efc)
            is_active = live & (data.eq_active[item] != 0)
        if not simd.bits(is_active):
            continue
        _write_jacobian(model, data, efc, slope)
        invweight = data.trn_invweight0[model.efc_object[efc, 0]]
        if model.efc_object[efc, 1] >= 0:
            invweight += data.trn_invweight0[model.efc_object[efc, 1]]
        params = _softness(model, data, efc)
        imp = impedance(params, violation)
        add_efc(model, data, efc, is_active, params, imp, violation, invweight, Range(low, high))


@stage
def add_efc(
    model: Model,
    data: Data,
    efc: int,
    is_active: Vec,
    params: SolParams,
    imp: Vec,
    violation: Vec,
    invweight: Vec,
    force: Range,
) -> None:
    """List a constraint whose Jacobian is written.

    For a violation r and an impedance d, the reference acceleration is aref = -b J qvel - k d r,
    and the weight is D = d / ((1 - d) invweight), where invweight is J M⁻¹ Jᵀ roughly, at qpos0.
    The residual J qacc - aref starts at qacc = 0.
    """
    data.efc_active[data.nefc[0]] = efc
    data.nefc[0] += 1
    weight = imp / ((ONE - imp) * simd.maximum(invweight, LEAST))
    data.efc_params[efc] = EfcParams(simd.select(is_active, weight, ZERO), force)
    damper = efc_rate(model, data, efc, data.qvel) * params.damping
    data.efc_residual[efc] = violation * imp * params.stiffness + damper


@stage
def efc_rate(model: Model, data: Data, efc: int, rates: BlockArray[Vec]) -> Vec:
    """Return J times these rates of the dofs."""
    total = simd.full(ZERO)
    for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
        total += data.efc_jacobian[term] * rates[model.efc_dof[term]]
    return total


@stage
def _softness(model: Model, data: Data, efc: int) -> SolParams:
    kind = model.efc_type[efc]
    if kind == ConstraintType.DOF_FRICTION:
        solref, solimp = data.dof_solref, data.dof_solimp
    elif kind == ConstraintType.TENDON_FRICTION:
        solref, solimp = data.tendon_solref_fri, data.tendon_solimp_fri
    elif kind == ConstraintType.TENDON_LIMIT:
        solref, solimp = data.tendon_solref_lim, data.tendon_solimp_lim
    elif kind == ConstraintType.COUPLING:
        solref, solimp = data.eq_solref, data.eq_solimp
    else:  # the limit of any joint
        solref, solimp = data.jnt_solref, data.jnt_solimp
    item = model.efc_id[efc]
    return sol_params(solref[item], solimp[item], model.shortest_time)


@stage
def limit_violation(model: Model, data: Data, efc: int) -> Vec:
    """Return the distance to a limit less its margin, which is negative while the limit acts."""
    kind = model.efc_type[efc]
    item = model.efc_id[efc]
    trn = model.efc_object[efc, 0]
    is_tendon = kind == ConstraintType.TENDON_LIMIT
    low, high = (data.tendon_range if is_tendon else data.jnt_range)[item]
    margin = (data.tendon_margin if is_tendon else data.jnt_margin)[item]
    if kind == ConstraintType.BALL_LIMIT:
        return simd.maximum(low, high) - norm(vector_at(data.trn_length, trn)) - margin
    length = data.trn_length[trn]
    return (high - length if model.efc_axis[efc] else length - low) - margin


@stage
def _write_jacobian(model: Model, data: Data, efc: int, slope: Vec) -> None:
    """Make it that of the first transmission, minus `slope` times the second's."""
    if model.efc_type[efc] == ConstraintType.BALL_LIMIT:
        turn = vector_at(data.trn_length, model.efc_object[efc, 0])
        put_vector(data.efc_jacobian, model.efc_start[efc], -unit(turn))
        return
    sign = -ONE if model.efc_axis[efc] else ONE
    for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
        moment = simd.full(ZERO)
        if model.efc_term[term, 0] >= 0:
            moment = data.trn_moment[model.efc_term[term, 0]] * sign
        if model.efc_term[term, 1] >= 0:
            moment -= data.trn_moment[model.efc_term[term, 1]] * slope
        data.efc_jacobian[term] = moment


@stage
def _couple(model: Model, data: Data, efc: int) -> tuple[Vec, Vec]:
    """Return how far a length is from a polynomial of another, and that polynomial's slope."""
    wanted = slope = other = simd.full(ZERO)
    if model.efc_object[efc, 1] >= 0:
        other = _displacement(model, data, efc, 1)
    for degree in range(4, -1, -1):
        slope = slope * other + wanted
        wanted = wanted * other + data.eq_data[model.efc_id[efc], degree]
    return _displacement(model, data, efc, 0) - wanted, slope


@stage
def coupling_slope(model: Model, data: Data, efc: int) -> Vec:
    return _couple(model, data, efc)[1]


@stage
def _displacement(model: Model, data: Data, efc: int, side: int) -> Vec:
    """Return the length of a coupled joint or tendon, less its length at qpos0."""
    trn = model.efc_object[efc, side]
    if trn >= len(data.qvel):
        return data.trn_length[trn] - data.tendon_length0[trn - len(data.qvel)]
    return data.trn_length[trn] - data.qpos0[model.eq_qposadr[model.efc_id[efc], side]]


@stage
def efc_force(params: EfcParams, residual: Vec) -> tuple[Vec, Vec]:
    """Return a constraint's force, and its cost's second derivative: D, or 0 while clamped."""
    force = -params.weight * residual
    low, high = params.force
    is_unclamped = (force > low) & (force < high)
    return simd.clip(force, low, high), simd.select(is_unclamped, params.weight, ZERO)
