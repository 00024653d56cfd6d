"""Gymnasium's Humanoid and HumanoidStandup."""

from dataclasses import dataclass
from typing import Any

from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.rigid import (
    Model,
    Observation,
    Scene,
    State,
    Task,
    squared_norm,
)
from worldbatch.rigid.math import ONE, ZERO
from worldbatch.rigid.suite import gym
from worldbatch.rigid.suite.gym import (
    ASSETS,
    POSITION_NOISE,
    VELOCITY_NOISE,
    GymOptions,
    GymState,
    GymTask,
    Range,
)
from worldbatch.rigid.suite.gym_ant import is_healthy, is_unhealthy, show_forces
from worldbatch.rigid.task.options import Rate, Size

_MOST_IMPACT: Any = f32(2e7)  # at which its cost is 10


@dataclass(frozen=True, kw_only=True)
class HumanoidStandupOptions(GymOptions):
    """Gymnasium's HumanoidStandup-v5: get up from the floor."""

    control_rate: Rate = 1 / 0.015
    reset_noise_scale: Size = 0.01


@dataclass(frozen=True, kw_only=True)
class HumanoidOptions(HumanoidStandupOptions):
    """Gymnasium's Humanoid-v5: run forward."""

    healthy_z_range: Range = (1.0, 2.0)
    """Of the torso's height."""


@stage
def note_x(model: Model, state: GymState, row: int) -> None:
    state.x_before[row] = state.subtree_com[row, 0, 0]


@stage
def x_velocity(model: Model, state: GymState, row: int) -> float:
    return (state.subtree_com[row, 0, 0] - state.x_before[row]) / model.period


@stage
def impact(model: Model, state: State, row: int) -> float:
    total = ZERO
    for body in range(len(state.cfrc_ext[row])):
        total += squared_norm(state.cfrc_ext[row, body])
    return min(total, _MOST_IMPACT)


@stage
def height(model: Model, state: State, row: int) -> float:
    return state.qpos[row, 2] / model.timestep


@stage
def alive(model: Model, state: State, row: int) -> float:
    return ONE


class _Humanoid(GymTask):
    on_reset = (gym.shift_qpos, gym.uniform_qvel)

    @classmethod
    def observed(cls, scene: Scene) -> dict[str, Observation]:
        return {
            "qpos": Observation("qpos", first=2, noise=POSITION_NOISE),
            "qvel": Observation("qvel", noise=VELOCITY_NOISE),
            "cinert": Observation("cinert", first=1),
            "cvel": Observation("cvel", first=1),
            "qfrc_actuator": Observation("qfrc_actuator", first=6),
            "cfrc_ext": Observation(show_forces, (scene.mj.nbody - 1, 6)),
        }


_TRAINING = {
    **Task.training,
    "hidden": (256, 128),
    "critic_hidden": (256, 128),
    "ignored_parts": ("cinert", "cvel", "qfrc_actuator", "cfrc_ext"),
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "muon_rate": 0.003,
    "learning_rate": 0.0005,
}


class Humanoid(_Humanoid):
    options_type = HumanoidOptions
    default_model = ASSETS / "humanoid.xml"
    before_physics = (note_x,)
    rewards = {
        "forward": (x_velocity, 1.25),
        "healthy": (is_healthy, 5.0),
        "control": (gym.control, -0.1),
        "contact": (impact, -5e-7),
    }
    terminations = {"unhealthy": is_unhealthy}
    info = {"x_velocity": x_velocity}
    training = {**_TRAINING, "reward_scale": 0.003}


class HumanoidStandup(_Humanoid):
    options_type = HumanoidStandupOptions
    default_model = ASSETS / "humanoidstandup.xml"
    rewards = {
        "height": (height, 1.0),
        "alive": (alive, 1.0),
        "control": (gym.control, -0.1),
        "impact": (impact, -5e-7),
    }
    training = {**_TRAINING, "reward_scale": 1e-4}
