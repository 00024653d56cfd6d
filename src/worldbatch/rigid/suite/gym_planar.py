"""Gymnasium's HalfCheetah, Hopper, Walker2d and Swimmer, whose first joint slides forward."""

from dataclasses import dataclass

from worldbatch.jit.stage import stage
from worldbatch.rigid import (
    Model,
    Observation,
    State,
    Task,
)
from worldbatch.rigid.suite import gym
from worldbatch.rigid.suite.gym import (
    ANY,
    ASSETS,
    POSITION_NOISE,
    VELOCITY_NOISE,
    GymOptions,
    GymState,
    GymTask,
    Range,
)
from worldbatch.rigid.task.options import Rate, Size


@stage
def note_x(model: Model, state: GymState, row: int) -> None:
    state.x_before[row] = state.qpos[row, 0]


@stage
def x_velocity(model: Model, state: GymState, row: int) -> float:
    return (state.qpos[row, 0] - state.x_before[row]) / model.period


@stage
def is_healthy(model: Model, state: State, row: int) -> bool:
    healthy = gym.is_within(state.qpos[row, 1], model.healthy_z_range)
    healthy &= gym.is_within(state.qpos[row, 2], model.healthy_angle_range)
    for index in range(len(state.qvel[row])):
        healthy &= gym.is_within(state.qvel[row, index], model.healthy_state_range)
        healthy &= index < 2 or gym.is_within(state.qpos[row, index], model.healthy_state_range)
    return healthy


@stage
def is_unhealthy(model: Model, state: State, row: int) -> bool:
    return not is_healthy(model, state, row)


@dataclass(frozen=True, kw_only=True)
class HalfCheetahOptions(GymOptions):
    """Gymnasium's HalfCheetah-v5: run forward."""

    control_rate: Rate = 20.0


class HalfCheetah(GymTask):
    options_type = HalfCheetahOptions
    default_model = ASSETS / "half_cheetah.xml"
    on_reset = (gym.shift_qpos, gym.normal_qvel)
    before_physics = (note_x,)
    observations = {
        "qpos": Observation("qpos", first=1, noise=POSITION_NOISE),
        "qvel": Observation("qvel", noise=VELOCITY_NOISE),
    }
    rewards = {"forward": (x_velocity, 1.0), "control": (gym.control, -0.1)}
    info = {"x_velocity": x_velocity}
    training = {**Task.training, "reward_scale": 0.01}


@dataclass(frozen=True, kw_only=True)
class SwimmerOptions(GymOptions):
    """Gymnasium's Swimmer-v5: swim forward."""

    control_rate: Rate = 25.0


class Swimmer(GymTask):
    options_type = SwimmerOptions
    default_model = ASSETS / "swimmer.xml"
    on_reset = (gym.shift_qpos, gym.uniform_qvel)
    before_physics = (note_x,)
    observations = {
        "qpos": Observation("qpos", first=2, noise=POSITION_NOISE),
        "qvel": Observation("qvel", noise=VELOCITY_NOISE),
    }
    rewards = {"forward": (x_velocity, 1.0), "control": (gym.control, -1e-4)}
    info = {"x_velocity": x_velocity}
    # A stroke pays off late, so a short horizon finds a gait that stalls.
    training = {**Task.training, "gamma": 0.999, "gae_lambda": 0.98, "env": {"num_envs": 64}}


@dataclass(frozen=True, kw_only=True)
class HopperOptions(GymOptions):
    """Gymnasium's Hopper-v5: hop forward."""

    control_rate: Rate = 125.0
    reset_noise_scale: Size = 0.005
    healthy_z_range: Range = (0.7, ANY)
    """Of the torso's height."""
    healthy_angle_range: Range = (-0.2, 0.2)
    """Of the torso's pitch."""
    healthy_state_range: Range = (-100.0, 100.0)
    """Of each angle and each velocity."""


class Hopper(GymTask):
    options_type = HopperOptions
    default_model = ASSETS / "hopper.xml"
    on_reset = (gym.shift_qpos, gym.uniform_qvel)
    before_physics = (note_x,)
    observations = {
        "qpos": Observation("qpos", first=1, noise=POSITION_NOISE),
        "qvel": Observation("qvel", clip=10, noise=VELOCITY_NOISE),
    }
    rewards = {
        "forward": (x_velocity, 1.0),
        "healthy": (is_healthy, 1.0),
        "control": (gym.control, -1e-3),
    }
    terminations = {"unhealthy": is_unhealthy}
    info = {"x_velocity": x_velocity}
    training = {**Task.training, "gamma": 0.995, "gae_lambda": 0.95, "reward_scale": 0.005}


@dataclass(frozen=True, kw_only=True)
class Walker2dOptions(HopperOptions):
    """Gymnasium's Walker2d-v5: walk forward."""

    healthy_z_range: Range = (0.8, 2.0)
    healthy_angle_range: Range = (-1.0, 1.0)
    healthy_state_range: Range = (-ANY, ANY)


class Walker2d(Hopper):
    options_type = Walker2dOptions
    default_model = ASSETS / "walker2d_v5.xml"
