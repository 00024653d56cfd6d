"""Gymnasium's InvertedPendulum and InvertedDoublePendulum."""

from dataclasses import dataclass

from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.jit.trig import cos_sin, wrap_angle
from worldbatch.rigid import (
    Model,
    Observation,
    Site,
    State,
    Task,
    vec3,
)
from worldbatch.rigid.math import ONE, TWO
from worldbatch.rigid.suite import gym
from worldbatch.rigid.suite.gym import (
    ASSETS,
    POSITION_NOISE,
    VELOCITY_NOISE,
    GymOptions,
    GymTask,
)
from worldbatch.rigid.task.options import Rate, Size

_LEAN = f32(0.2)  # radians, at which the pole has fallen


@dataclass(frozen=True, kw_only=True)
class InvertedPendulumOptions(GymOptions):
    """Gymnasium's InvertedPendulum-v5: balance a pole on a cart."""

    control_rate: Rate = 25.0
    reset_noise_scale: Size = 0.01


@stage
def is_upright(model: Model, state: State, row: int) -> bool:
    return bool(abs(state.qpos[row, 1]) <= _LEAN)


@stage
def has_fallen(model: Model, state: State, row: int) -> bool:
    return not is_upright(model, state, row)


class InvertedPendulum(GymTask):
    options_type = InvertedPendulumOptions
    default_model = ASSETS / "inverted_pendulum.xml"
    fewest_dofs = 2
    on_reset = (gym.shift_qpos, gym.uniform_qvel)
    observations = {
        "qpos": Observation("qpos", noise=POSITION_NOISE),
        "qvel": Observation("qvel", noise=VELOCITY_NOISE),
    }
    rewards = {"healthy": (is_upright, 1.0)}
    terminations = {"unhealthy": has_fallen}
    # Once no pole falls, the advantages are noise and the policy drifts. Wide actions topple some.
    training = {**Task.training, "action_std": 1.5, "final_action_std": 1.0}


@dataclass(frozen=True, kw_only=True)
class InvertedDoublePendulumOptions(GymOptions):
    """Gymnasium's InvertedDoublePendulum-v5: balance two poles on a cart."""

    control_rate: Rate = 20.0
    tip: Site = "tip"
    """The site at the top."""


@stage
def is_high(model: Model, state: State, row: int) -> bool:
    return bool(state.site_xpos[row, model.tip, 2] > ONE)


@stage
def is_low(model: Model, state: State, row: int) -> bool:
    return not is_high(model, state, row)


@stage
def tip_error(model: Model, state: State, row: int) -> float:
    x, _, z = vec3(state.site_xpos[row, model.tip])
    return f32(0.01) * x * x + (z - TWO) * (z - TWO)


@stage
def spin(model: Model, state: State, row: int) -> float:
    lower = state.qvel[row, 1]
    upper = state.qvel[row, 2]
    return lower * lower + f32(5) * upper * upper


@stage
def show_angles(model: Model, state: State, row: int, out: Floats) -> None:
    for pole in range(2):
        out[2 + pole], out[pole] = cos_sin(wrap_angle(state.qpos[row, 1 + pole]))


class InvertedDoublePendulum(GymTask):
    options_type = InvertedDoublePendulumOptions
    default_model = ASSETS / "inverted_double_pendulum.xml"
    on_reset = (gym.shift_qpos, gym.normal_qvel)
    observations = {
        "cart": Observation("qpos", 1, noise=POSITION_NOISE),
        "angles": Observation(show_angles, 4, noise=POSITION_NOISE),
        "qvel": Observation("qvel", clip=10, noise=VELOCITY_NOISE),
        "qfrc_constraint": Observation("qfrc_constraint", 1, clip=10),
    }
    rewards = {"healthy": (is_high, 10.0), "distance": (tip_error, -1.0), "velocity": (spin, -1e-3)}
    terminations = {"unhealthy": is_low}
    training = {**Task.training, "reward_scale": 0.005}
