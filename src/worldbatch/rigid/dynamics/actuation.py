"""Actuator forces, force = gain input + bias, and the activations that are some inputs."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.jit.trig import TWO_PI
from worldbatch.rigid.dynamics.muscles import activation_rate
from worldbatch.rigid.dynamics.passive import add_gravcomp
from worldbatch.rigid.dynamics.transmission import add_trn_force, gear_ratio
from worldbatch.rigid.math import HALF, LEAST, ONE, ZERO, Vec3, dot, norm
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import DynType, TrnType

_HALVINGS = 8
_FRACTION = f32(0.5**_HALVINGS)
_FULLY_DECAYED = f32(32)


@stage
def _decayed(x: Vec) -> Vec:
    """Return 1 - exp(-x) without cancellation: a series for a fraction of x, doubled back."""
    y = simd.minimum(x, _FULLY_DECAYED) * _FRACTION
    share = y * (ONE - y * (HALF - y * (f32(1 / 6) - y * (f32(1 / 24) - y * f32(1 / 120)))))
    for _ in range(_HALVINGS):
        share *= f32(2) - share
    return share


@stage
def actuation(model: Model, data: Data) -> None:
    """Compute the actuators' forces, and their sum in joint space, `qfrc_actuator`.

    The control, the sum on a tendon, the force and the sum at a joint are clamped in that order.
    """
    for dof in range(len(data.qvel)):
        data.step_qfrc_actuator[dof] = ZERO
    if not model.actuates:
        return
    add_gravcomp(model, data, True, data.step_qfrc_actuator)
    for actuator in range(len(data.ctrl)):
        force = slope = simd.full(ZERO)
        if model.actuator_is_on[actuator]:
            force, slope = _force(model, data, actuator)
        data.step_actuator_force[actuator] = force
        data.actuator_force_slope[actuator] = slope
    for index in range(len(model.force_limited_tendons)):
        _clamp_tendon(model, data, model.force_limited_tendons[index])
    for actuator in range(len(data.ctrl)):
        force = data.step_actuator_force[actuator]
        if model.actuator_forcelimited[actuator]:
            low, high = data.actuator_forcerange[actuator]
            slope = data.actuator_force_slope[actuator]
            is_unclamped = (force > low) & (force < high)
            data.actuator_force_slope[actuator] = simd.select(is_unclamped, slope, ZERO)
            force = data.step_actuator_force[actuator] = simd.clip(force, low, high)
        force *= gear_ratio(model, data, actuator)
        add_trn_force(model, data, model.actuator_trn[actuator], force, data.step_qfrc_actuator)
    for index in range(len(model.force_limited_joints)):
        joint = model.force_limited_joints[index]
        dof = model.jnt_dofadr[joint]
        low, high = data.jnt_actfrcrange[joint]
        force = data.step_qfrc_actuator[dof]
        data.dof_is_saturated[dof] = simd.select((force > low) & (force < high), 0, 1)
        data.step_qfrc_actuator[dof] = simd.clip(force, low, high)


@stage
def _force(model: Model, data: Data, actuator: int) -> tuple[Vec, Vec]:
    """Return the force and ∂force/∂velocity. Any gain or bias but a muscle's is affine."""
    act = model.actuator_actadr[actuator]
    given = data.step_act[act] if act >= 0 else _control(model, data, actuator)
    if model.actuator_turns[actuator]:
        given = _nearest_turn(model, data, actuator, given)
    trn = model.actuator_trn[actuator]
    gear = gear_ratio(model, data, actuator)
    state = Vec3(simd.full(ONE), data.trn_length[trn] * gear, data.trn_velocity[trn] * gear)
    muscle = model.actuator_muscle[actuator]
    gain = gain_slope = bias = bias_slope = simd.full(ZERO)
    if muscle >= 0:
        gain, gain_slope, bias = data.muscle_force[muscle]
    if muscle < 0 or not model.muscle_has[muscle, 0]:
        gain, gain_slope = _affine(data.actuator_gainprm, actuator, state)
    if muscle < 0 or not model.muscle_has[muscle, 1]:
        bias, bias_slope = _affine(data.actuator_biasprm, actuator, state)
    return gain * given + bias, gain_slope * given + bias_slope


@stage
def _affine(table: BlockArray[Vec], actuator: int, state: Vec3) -> tuple[Vec, Vec]:
    terms = Vec3(table[actuator, 0], table[actuator, 1], table[actuator, 2])
    return dot(terms, state), terms.z


@stage
def _control(model: Model, data: Data, actuator: int) -> Vec:
    if not model.actuator_ctrllimited[actuator]:
        return data.ctrl[actuator]
    low, high = data.actuator_ctrlrange[actuator]
    return simd.clip(data.ctrl[actuator], low, high)


@stage
def _nearest_turn(model: Model, data: Data, actuator: int, target: Vec) -> Vec:
    """Move a servo's target by whole turns, so that it turns the short way."""
    on_ball, on_site = data.actuator_gear[actuator]
    period = TWO_PI * norm(on_site if model.actuator_trntype[actuator] == TrnType.SITE else on_ball)
    turns = simd.floor((target - data.trn_length[model.actuator_trn[actuator]]) / period + HALF)
    is_servo = data.actuator_gainprm[actuator, 0] == -data.actuator_biasprm[actuator, 1]
    return target - simd.select(is_servo & (period > ZERO), turns * period, ZERO)


@stage
def tendon_actuator_force(model: Model, data: Data, trn: int) -> Vec:
    """Return the sum of the forces of the actuators on a tendon."""
    total = simd.full(ZERO)
    for actuator in range(len(data.ctrl)):
        if model.actuator_trn[actuator] == trn:
            total += data.step_actuator_force[actuator]
    return total


@stage
def _clamp_tendon(model: Model, data: Data, tendon: int) -> None:
    """Scale the forces on a tendon so that their sum is within its `actfrcrange`."""
    trn = len(data.qvel) + tendon
    total = tendon_actuator_force(model, data, trn)
    low, high = data.tendon_actfrcrange[tendon]
    is_clamped = ((total < low) | (total > high)) & (abs(total) > ZERO)
    scale = simd.select(is_clamped, simd.clip(total, low, high) / total, ONE)
    for actuator in range(len(data.ctrl)):
        if model.actuator_trn[actuator] == trn:
            data.step_actuator_force[actuator] *= scale
            slope = data.actuator_force_slope[actuator]
            data.actuator_force_slope[actuator] = simd.select(is_clamped, ZERO, slope)


@stage
def activation_dynamics(model: Model, data: Data) -> None:
    """Compute `act_dot`, and the activation that each force follows in this step."""
    for act in range(len(data.act)):
        actuator = model.act_actuatorid[act]
        kind = model.act_dyntype[act]
        rate = _control(model, data, actuator)  # of an integrator
        if kind == DynType.MUSCLE:
            rate = activation_rate(data, actuator, rate, data.act[act])
        elif kind in (DynType.FILTER, DynType.FILTEREXACT):
            rate = (rate - data.act[act]) / simd.maximum(data.actuator_dynprm[actuator, 0], LEAST)
        data.act_dot[act] = rate
        data.step_act[act] = _next(model, data, act) if model.act_early[act] else data.act[act]


@stage
def _next(model: Model, data: Data, act: int) -> Vec:
    """Return an activation after a time step at `act_dot`, within its range."""
    actuator = model.act_actuatorid[act]
    span = simd.full(model.timestep if model.actuator_is_on[actuator] else ZERO)
    if model.act_dyntype[act] == DynType.FILTEREXACT:
        time = simd.maximum(data.actuator_dynprm[actuator, 0], LEAST)
        span = time * _decayed(span / time)
    value = data.act[act] + data.act_dot[act] * span
    if model.act_limited[act]:
        low, high = data.actuator_actrange[actuator]
        value = simd.clip(value, low, high)
    return value


@stage
def advance_activations(model: Model, data: Data) -> None:
    """Take a time step of `act`. A turning servo's target stays within half a turn of it."""
    for act in range(len(data.act)):
        actuator = model.act_actuatorid[act]
        value = _next(model, data, act)
        if model.actuator_turns[actuator]:
            value = _nearest_turn(model, data, actuator, value)
        data.act[act] = value
