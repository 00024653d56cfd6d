"""How actions become controls: direct, as position targets or deltas, or as muscle excitations."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from gymnasium.spaces import Box
from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.rigid.io.actuators import muscle_parts
from worldbatch.rigid.io.arrays import Numbers, ranges
from worldbatch.rigid.io.source import Fields, MjModel, name_of
from worldbatch.rigid.math import HALF, HUGE, ONE
from worldbatch.rigid.task.servos import control_per_length, is_servo, on_joints
from worldbatch.rigid.task.tables import Model, State
from worldbatch.util.errors import InputError, unknown

Mode: TypeAlias = Literal["auto", "direct", "position", "delta", "muscle"]

_USUAL_SCALE = {"position": 0.5, "delta": 0.04}
_STEEPNESS = f32(5)  # of MyoSuite's sigmoid


@dataclass(frozen=True)
class ActionMap:
    """Maps each action to base + gain f(action), where f is a sigmoid for an excitation.

    Attributes:
        actuators: The one that each action drives.
        bounds: `[actions, 2]`, of the action space.
    """

    mode: Mode | Literal["synergy"]
    actuators: Numbers
    bounds: Numbers
    base: Numbers
    gain: Numbers
    target_range: Numbers
    is_excitation: Numbers

    @property
    def space(self) -> Box:
        low, high = self.bounds.T.astype(np.float32)
        return Box(low, high)

    def fields(self) -> Fields:
        return {
            "driven_actuator": self.actuators,
            "action_base": self.base,
            "action_gain": self.gain,
            "target_range": self.target_range,
            "is_excitation": self.is_excitation,
            "accumulates": self.mode == "delta",
            "synergy_qpos": np.zeros(0, int),
            "synergy_dof": np.zeros(0, int),
            "synergy_weight": np.zeros((0, 2, len(self.actuators))),
            "synergy_scale": 0.0,
        }

    def facts(self, mj: MjModel) -> dict[str, Any]:
        """Return the map for JSON."""
        return {
            "action_mode": self.mode,
            "actuators": [name_of(mj, "actuator", each) for each in self.actuators],
            "action_base": self.base.tolist(),
            "action_gain": self.gain.tolist(),
            "target_range": self.target_range.tolist(),
            "is_excitation": self.is_excitation.tolist(),
        }


def action_map(
    mj: MjModel, mode: Mode, driven: Numbers, home_ctrl: Numbers, scale: float | None, bound: float
) -> ActionMap:
    """Return the map. `scale` and `bound` are those of a position target or a delta."""
    if mode not in get_args(Mode):
        raise unknown("kind of actions", mode, get_args(Mode))
    if not len(driven):
        raise InputError("the model has no actuator; add a <motor>, <position> or <muscle>")
    is_muscle = muscle_parts(mj)[driven, 0]
    if mode == "auto":
        mode = "muscle" if is_muscle.any() else "direct"
    limited = mj.actuator_ctrllimited[driven]
    limits = ranges(limited, mj.actuator_ctrlrange[driven])
    span = np.where(limited[:, None], limits, _usual_ranges(mj)[driven])
    ones = np.ones(len(driven))
    unit = np.outer(ones, [-1, 1])
    if mode in _USUAL_SCALE:
        _check_servos(mj, driven, mode)
        gain = control_per_length(mj)[driven] * (scale or _USUAL_SCALE[mode])
        return ActionMap(mode, driven, unit * bound, home_ctrl[driven], gain, limits, ones < 0)
    if scale is not None:
        raise InputError(f"action_scale={scale}: this task's actions are {mode}, and have no scale")
    if mode == "direct":
        return ActionMap(mode, driven, span, 0 * ones, ones, unit * HUGE, ones < 0)
    base = np.where(is_muscle, 0, span.mean(axis=1))
    gain = np.where(is_muscle, 1, np.ptp(span, axis=1) / 2)
    return ActionMap(mode, driven, unit, base, gain, limits, is_muscle)


def _usual_ranges(mj: MjModel) -> Numbers:
    """Return ±1 for each actuator, but for a servo on a joint that has a range, that range."""
    spans = np.tile([-1.0, 1.0], (mj.nu, 1))
    servos = on_joints(mj)
    servos = servos[
        is_servo(mj)[servos] & mj.jnt_limited[mj.actuator_trnid[servos, 0]].astype(bool)
    ]
    lengths = mj.jnt_range[mj.actuator_trnid[servos, 0]] * mj.actuator_gear[servos, :1]
    spans[servos] = np.sort(lengths)
    return spans


def _check_servos(mj: MjModel, driven: Numbers, mode: str) -> None:
    for actuator in driven[~is_servo(mj)[driven]]:
        raise InputError(
            f"{mode} actions need position servos, and the actuator "
            f"{name_of(mj, 'actuator', actuator)} is none; set stiffness to make them"
        )


@stage
def apply_action(model: Model, state: State, row: int) -> None:
    """Store the action and the one before it, and compute its controls."""
    keep_action(model, state, row)
    for index in range(len(model.driven_actuator)):
        action = state.action[row, index]
        if model.is_excitation[index]:
            action = ONE / (ONE + math.exp(_STEEPNESS * (HALF - action)))
        target = state.ctrl_base[row, index] + action * model.action_gain[index]
        target = min(max(target, model.target_range[index, 0]), model.target_range[index, 1])
        if model.accumulates:
            state.ctrl_base[row, index] = target
        set_control(model, state, row, index, target)


@stage
def keep_action(model: Model, state: State, row: int) -> None:
    for index in range(len(state.action[row])):
        state.previous_action[row, index] = state.applied_action[row, index]
        state.applied_action[row, index] = state.action[row, index]
    state.substep[row] = 0


@stage
def set_control(model: Model, state: State, row: int, index: int, control: float) -> None:
    """Give a driven actuator its control, now or once the episode's delay has passed."""
    held = state.next_ctrl[row, index] if state.delay[row] else control
    state.ctrl[row, model.driven_actuator[index]] = held
    state.next_ctrl[row, index] = control


@stage
def release_controls(model: Model, state: State, row: int) -> None:
    """After a time step, let the action's controls take over if the episode's delay has passed."""
    state.substep[row] += 1
    if state.substep[row] == state.delay[row]:
        for index in range(len(model.driven_actuator)):
            state.ctrl[row, model.driven_actuator[index]] = state.next_ctrl[row, index]
