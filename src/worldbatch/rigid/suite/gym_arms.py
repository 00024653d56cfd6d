"""Gymnasium's Reacher and Pusher, whose last two joints slide the goal."""

import math
from dataclasses import dataclass

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.jit.trig import PI, cos_sin, wrap_angle
from worldbatch.rigid import (
    Body,
    Model,
    Observation,
    State,
    Task,
    distance,
)
from worldbatch.rigid.math import ZERO
from worldbatch.rigid.suite import gym
from worldbatch.rigid.suite.gym import (
    ASSETS,
    POSITION_NOISE,
    VELOCITY_NOISE,
    GymOptions,
    GymTask,
)
from worldbatch.rigid.task.options import Rate, Size
from worldbatch.util.settings import Steps

_REACH = f32(0.2)  # metres from the shoulder
_CLEARANCE = f32(0.17)  # metres between the object and the goal
_DRIFT = f32(0.005)  # of the arm's joints at a reset


@dataclass(frozen=True, kw_only=True)
class ReacherOptions(GymOptions):
    """Gymnasium's Reacher-v5: bring a fingertip to a target."""

    episode_length: Steps = 50
    fingertip: Body = "fingertip"
    """The body that is to reach."""
    goal: Body = "target"
    """The body that marks the target."""


@stage
def _drift(state: State, row: int, dofs: int) -> None:
    for dof in range(dofs):
        state.qvel[row, dof] = random.between(state, row, -_DRIFT, _DRIFT)


@stage
def place_target(model: Model, state: State, row: int) -> None:
    """Draw it uniformly from a disc."""
    radius = _REACH * math.sqrt(random.uniform(state, row))
    cos, sin = cos_sin(random.between(state, row, -PI, PI))
    state.qpos[row, -2] = radius * cos
    state.qpos[row, -1] = radius * sin
    _drift(state, row, len(state.qvel[row]) - 2)


@stage
def reach_error(model: Model, state: State, row: int) -> float:
    return distance(state.xpos[row, model.fingertip], state.xpos[row, model.goal])


@stage
def show_angles(model: Model, state: State, row: int, out: Floats) -> None:
    for joint in range(2):
        out[joint], out[2 + joint] = cos_sin(wrap_angle(state.qpos[row, joint]))


@stage
def show_offset(model: Model, state: State, row: int, out: Floats) -> None:
    for axis in range(2):
        out[axis] = state.xpos[row, model.fingertip, axis] - state.xpos[row, model.goal, axis]


class Reacher(GymTask):
    options_type = ReacherOptions
    default_model = ASSETS / "reacher.xml"
    fewest_dofs = 4
    on_reset = (gym.shift_qpos, place_target)
    observations = {
        "angles": Observation(show_angles, 4, noise=POSITION_NOISE),
        "target": Observation("qpos", 2, first=2),
        "qvel": Observation("qvel", 2, noise=VELOCITY_NOISE),
        "offset": Observation(show_offset, 2),
    }
    rewards = {"distance": (reach_error, -1.0), "control": (gym.control, -1.0)}
    training = {**Task.training, "reward_scale": 0.3, "action_std": 0.15, "final_action_std": 0.02}


@dataclass(frozen=True, kw_only=True)
class PusherOptions(GymOptions):
    """Gymnasium's Pusher-v5: push a cylinder to a goal."""

    episode_length: Steps = 100
    control_rate: Rate = 20.0
    reset_noise_scale: Size = 0.0
    fingertip: Body = "tips_arm"
    """The body that is to push."""
    pushed: Body = "object"
    """The cylinder."""
    goal: Body = "goal"
    """The body that marks the goal."""


@stage
def place_object(model: Model, state: State, row: int) -> None:
    first = second = ZERO
    while first * first + second * second <= _CLEARANCE * _CLEARANCE:
        first = random.between(state, row, f32(-0.3), ZERO)
        second = random.between(state, row, f32(-0.2), f32(0.2))
    state.qpos[row, -4] = first
    state.qpos[row, -3] = second
    state.qpos[row, -2] = state.qpos[row, -1] = ZERO
    _drift(state, row, len(state.qvel[row]) - 4)


@stage
def push_error(model: Model, state: State, row: int) -> float:
    return distance(state.xpos[row, model.pushed], state.xpos[row, model.goal])


@stage
def gap(model: Model, state: State, row: int) -> float:
    return distance(state.xpos[row, model.pushed], state.xpos[row, model.fingertip])


@stage
def show_bodies(model: Model, state: State, row: int, out: Floats) -> None:
    for axis in range(3):
        out[axis] = state.xpos[row, model.fingertip, axis]
        out[3 + axis] = state.xpos[row, model.pushed, axis]
        out[6 + axis] = state.xpos[row, model.goal, axis]


class Pusher(GymTask):
    options_type = PusherOptions
    default_model = ASSETS / "pusher_v5.xml"
    fewest_dofs = 11
    on_reset = (gym.shift_qpos, place_object)
    observations = {
        "qpos": Observation("qpos", 7, noise=POSITION_NOISE),
        "qvel": Observation("qvel", 7, noise=VELOCITY_NOISE),
        "bodies": Observation(show_bodies, 9),
    }
    rewards = {"distance": (push_error, -1.0), "near": (gap, -0.5), "control": (gym.control, -0.1)}
    training = {**Task.training, "reward_scale": 0.1, "action_std": 0.25, "final_action_std": 0.05}
