"""Gymnasium's Ant."""

from dataclasses import dataclass

from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.rigid import (
    Body,
    Model,
    Observation,
    Scene,
    State,
    Task,
    ground_height,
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
from worldbatch.rigid.task.observations import copy_entries
from worldbatch.rigid.task.options import Rate


@dataclass(frozen=True, kw_only=True)
class AntOptions(GymOptions):
    """Gymnasium's Ant-v5: run forward on four legs."""

    control_rate: Rate = 20.0
    main_body: Body = "torso"
    """The body whose velocity is rewarded."""
    healthy_z_range: Range = (0.2, 1.0)
    """Of the torso's height."""


@stage
def note_x(model: Model, state: GymState, row: int) -> None:
    state.x_before[row] = state.xpos[row, model.main_body, 0]


@stage
def x_velocity(model: Model, state: GymState, row: int) -> float:
    return (state.xpos[row, model.main_body, 0] - state.x_before[row]) / model.period


@stage
def is_healthy(model: Model, state: State, row: int) -> bool:
    ground = ground_height(model, state.qpos[row, 0], state.qpos[row, 1])
    return gym.is_within(state.qpos[row, 2] - ground, model.healthy_z_range)


@stage
def is_unhealthy(model: Model, state: State, row: int) -> bool:
    return not is_healthy(model, state, row)


@stage
def contact(model: Model, state: State, row: int) -> float:
    total = ZERO
    for body in range(len(state.cfrc_ext[row])):
        for axis in range(6):
            force = state.cfrc_ext[row, body, axis]
            total += min(force * force, ONE)
    return total


@stage
def show_forces(model: Model, state: State, row: int, out: Floats) -> None:
    """Gymnasium computes none at a reset."""
    if state.clock[row]:
        copy_entries(state.cfrc_ext, row, 1, out)


class Ant(GymTask):
    options_type = AntOptions
    default_model = ASSETS / "ant.xml"
    on_reset = (gym.shift_qpos, gym.normal_qvel)
    before_physics = (note_x,)
    rewards = {
        "forward": (x_velocity, 1.0),
        "healthy": (is_healthy, 1.0),
        "control": (gym.control, -0.5),
        "contact": (contact, -5e-4),
    }
    terminations = {"unhealthy": is_unhealthy}
    info = {"x_velocity": x_velocity}
    training = {**Task.training, "reward_scale": 0.01, "ignored_parts": ("cfrc_ext",)}

    @classmethod
    def observed(cls, scene: Scene) -> dict[str, Observation]:
        return {
            "qpos": Observation("qpos", first=2, noise=POSITION_NOISE),
            "qvel": Observation("qvel", noise=VELOCITY_NOISE),
            "cfrc_ext": Observation(show_forces, (scene.mj.nbody - 1, 6), clip=1),
        }
