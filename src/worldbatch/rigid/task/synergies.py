"""Muscle synergies: a fixed map from the errors of joint targets to excitations.

A joint's synergy is the smallest change of excitations that turns that joint alone: a column of
the damped pseudo-inverse of the muscles' peak torques at home. The muscles still make every force.
A policy learns far sooner on these few targets than on the excitations of redundant muscles.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import Fields, MjModel, mujoco, name_of
from worldbatch.rigid.math import ONE, ZERO
from worldbatch.rigid.task.actions import ActionMap, keep_action, set_control
from worldbatch.rigid.task.scene import follow_couplings
from worldbatch.rigid.task.tables import Model, State

_SATURATION = 0.8  # radians of error at which a synergy fully excites its first muscle
_LEAD = f32(0.04)  # seconds, which make up for the activation's lag
_TONE = 0.03  # the excitation at no error
_DAMPING = 0.05  # of the pseudo-inverse
_WEAKEST = 0.2  # of a joint's stronger direction, below which the weaker is boosted no more
_PROBE = 0.02  # radians by which a joint is turned to find the moment arms


@dataclass(frozen=True)
class SynergyMap(ActionMap):
    """Maps actions to the excitations base + weights (home + scale action - q - lead dq/dt).

    Attributes:
        weights: `[joints, 2, muscles]`, per radian: for a positive error, and for a negative one.
    """

    joint_qpos: Numbers
    joint_dof: Numbers
    weights: Numbers
    scale: float

    def fields(self) -> Fields:
        return super().fields() | {
            "synergy_qpos": self.joint_qpos,
            "synergy_dof": self.joint_dof,
            "synergy_weight": self.weights,
            "synergy_scale": self.scale,
        }

    def facts(self, mj: MjModel) -> dict[str, Any]:
        joints = [name_of(mj, "joint", joint) for joint in mj.dof_jntid[self.joint_dof]]
        own = {"joints": joints, "weights": self.weights.tolist(), "scale": self.scale}
        return super().facts(mj) | {"synergies": own | {"lead": float(_LEAD)}}


def synergy_map(
    mj: MjModel, muscles: Numbers, joints: Numbers, home: Numbers, scale: float, bound: float
) -> SynergyMap:
    torques = _moment_arms(mj, joints, home)[:, muscles] * _peak_forces(mj)[muscles]
    torques /= np.linalg.norm(torques, axis=1, keepdims=True) + mujoco.mjMINVAL
    synergies = np.linalg.solve(torques @ torques.T + _DAMPING * np.eye(len(joints)), torques)
    # Muscles only pull, and a joint's flexors may be far weaker than its extensors.
    peaks = np.stack([synergies.max(axis=1), -synergies.min(axis=1)], axis=1)
    peaks = np.maximum(peaks, _WEAKEST * peaks.max(axis=1, keepdims=True) + mujoco.mjMINVAL)
    ones = np.ones(len(muscles))
    return SynergyMap(
        mode="synergy",
        actuators=muscles,
        bounds=np.tile([-bound, bound], (len(joints), 1)),
        base=_TONE * ones,
        gain=ones,
        target_range=np.outer(ones, [0, 1]),
        is_excitation=ones < 0,
        joint_qpos=mj.jnt_qposadr[joints],
        joint_dof=mj.jnt_dofadr[joints],
        weights=synergies[:, None] / (_SATURATION * peaks[..., None]),
        scale=scale,
    )


def _moment_arms(mj: MjModel, joints: Numbers, home: Numbers) -> Numbers:
    """Return `[joints, nu]`: how each actuator shortens as a joint turns, with its followers."""
    data = mujoco.MjData(mj)

    def lengths(joint: int, turn: float) -> Numbers:
        data.qpos = home
        data.qpos[mj.jnt_qposadr[joint]] += turn
        follow_couplings(mj, data.qpos)
        mujoco.mj_fwdPosition(mj, data)
        return np.array(data.actuator_length)

    return (
        np.array([lengths(each, -_PROBE) - lengths(each, _PROBE) for each in joints]) / _PROBE / 2
    )


def _peak_forces(mj: MjModel) -> Numbers:
    force, scale = mj.actuator_gainprm[:, 2:4].T
    return np.where(force < 0, scale / np.maximum(mj.actuator_acc0, mujoco.mjMINVAL), force)


@stage
def apply_synergies(model: Model, state: State, row: int) -> None:
    """Store the action and the one before it, and compute the muscles' excitations."""
    keep_action(model, state, row)
    excitation = state.excitation[row]
    for muscle in range(len(excitation)):
        excitation[muscle] = state.ctrl_base[row, muscle]
    for joint in range(len(model.synergy_qpos)):
        place = model.synergy_qpos[joint]
        target = model.home[place] + model.synergy_scale * state.action[row, joint]
        error = target - state.qpos[row, place] - _LEAD * state.qvel[row, model.synergy_dof[joint]]
        weights = model.synergy_weight[joint, int(error < 0)]
        for muscle in range(len(excitation)):
            excitation[muscle] += weights[muscle] * error
    for muscle in range(len(excitation)):
        set_control(model, state, row, muscle, min(max(excitation[muscle], ZERO), ONE))
