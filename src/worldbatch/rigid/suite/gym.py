"""What Gymnasium's MuJoCo v5 tasks share. Their models are the files that Gymnasium ships."""

import warnings
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import ClassVar, TypeAlias

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, array
from worldbatch.rigid import OUTPUTS, Model, Scene, State, Task, TaskOptions, squared_norm
from worldbatch.rigid.task.options import Size
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Weight

Range: TypeAlias = tuple[Weight, Weight]

ASSETS = Path(str(resources.files("gymnasium")), "envs", "mujoco", "assets")
ANY = 1e6  # an end of a range that is no limit
# At noise=1, in the units of qpos and qvel.
POSITION_NOISE = 0.01
VELOCITY_NOISE = 0.1


@dataclass(frozen=True, kw_only=True)
class GymOptions(TaskOptions):
    """One of Gymnasium's MuJoCo v5 tasks."""

    noise: Size = 0.0
    """Scale of the observation noise."""
    reset_noise_scale: Size = 0.1
    """How far a reset moves qpos and qvel."""


class GymState(State):
    x_before: Floats = array("rows")


class GymTask(Task):
    """Gymnasium reads outputs straight after `mj_step`, so here they lag as they do there."""

    fewest_dofs: ClassVar[int] = 3
    state_type = GymState
    lagging = OUTPUTS

    @classmethod
    def load(cls, options: GymOptions) -> Scene:
        """Another model must have the joints that the stages index."""
        with warnings.catch_warnings():  # of what Gymnasium's own HalfCheetah uses
            warnings.filterwarnings("ignore", "compiler attribute 'settotalmass'")
            scene = super().load(options)
        if scene.mj.nv < cls.fewest_dofs:
            raise InputError(f"model: {cls.__name__} needs at least {cls.fewest_dofs} dofs")
        return scene


@stage
def shift_qpos(model: Model, state: State, row: int) -> None:
    scale = model.reset_noise_scale
    for index in range(len(state.qpos[row])):
        state.qpos[row, index] += random.between(state, row, -scale, scale)


@stage
def uniform_qvel(model: Model, state: State, row: int) -> None:
    scale = model.reset_noise_scale
    for dof in range(len(state.qvel[row])):
        state.qvel[row, dof] = random.between(state, row, -scale, scale)


@stage
def normal_qvel(model: Model, state: State, row: int) -> None:
    for dof in range(len(state.qvel[row])):
        state.qvel[row, dof] = random.normal(state, row) * model.reset_noise_scale


@stage
def control(model: Model, state: State, row: int) -> float:
    return squared_norm(state.applied_action[row])


@stage
def is_within(value: float, bounds: Floats) -> bool:
    return bool(bounds[0] < value < bounds[1])
