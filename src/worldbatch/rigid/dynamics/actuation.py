"""Actuator forces, from an affine gain and bias."""

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.traced import traced
from worldbatch.rigid.dynamics.passive import add_gravcomp
from worldbatch.rigid.dynamics.smooth import actuator_trn, add_trn_force
from worldbatch.rigid.math import HALF, ZERO, Vec3
from worldbatch.rigid.tables import Data, Model


@stage
def actuation(model: Model, data: Data) -> None:
    """Compute the actuators' forces, and their sum in joint space, `qfrc_actuator`.

    force = gain ctrl + bias, where both are affine in the length and the velocity. The control,
    the force and the sum at each dof are each clamped to their range.
    """
    for dof in range(len(data.qvel)):
        data.qfrc_actuator[dof] = ZERO
    add_gravcomp(model, data, True, data.qfrc_actuator)
    for actuator in range(len(data.ctrl)):
        trn = actuator_trn(data, actuator)
        length = data.trn_length[trn]
        velocity = data.trn_velocity[trn]
        gain = data.actuator_gainprm[actuator]
        bias = data.actuator_biasprm[actuator]
        low, high = model.actuator_ctrlrange[actuator]
        control = simd.clip(data.ctrl[actuator], low, high)
        period = model.actuator_period[actuator]
        if period:  # a servo turns the short way to its target
            turns = simd.floor((control - length) / period + HALF)
            control -= simd.select(gain.x == -bias.y, turns * period, ZERO)
        force = _affine(gain, length, velocity) * control + _affine(bias, length, velocity)
        low, high = model.actuator_forcerange[actuator]
        is_unclamped = (force > low) & (force < high)
        data.actuator_force_slope[actuator] = simd.select(
            is_unclamped, bias.z + gain.z * control, ZERO
        )
        data.step_actuator_force[actuator] = simd.clip(force, low, high)
        add_trn_force(model, trn, data.step_actuator_force[actuator], data.qfrc_actuator)
    for dof in range(len(data.qvel)):
        low, high = model.dof_actfrcrange[dof]
        data.qfrc_actuator[dof] = simd.clip(data.qfrc_actuator[dof], low, high)


@traced
def _affine(terms: Vec3, length: Vec, velocity: Vec) -> Vec:
    return terms.x + terms.y * length + terms.z * velocity
