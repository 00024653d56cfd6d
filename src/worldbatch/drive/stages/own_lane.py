"""The lane that a car is on, and its speed limit."""

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.stages.bodies import pose_of
from worldbatch.drive.stages.ground import nearest_lane
from worldbatch.drive.tables import Model, State
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats


@stage
def lane_of(model: Model, state: State, row: int) -> tuple[int, Vec]:
    """Return the model's segment of the lane that fits a car best, or -1, and the misfit."""
    scene = state.scene[model.world[row]]
    lane, misfit = nearest_lane(model, scene, pose_of(state, row), state.level[row])
    return model.first_segment[scene] + lane if lane >= 0 else -1, misfit


@stage
def speed_limit_of(model: Model, state: State, row: int) -> Vec:
    lane, misfit = lane_of(model, state, row)
    return model.traits[lane, 2] if misfit < 1 else f32(0)


SPEED_LIMIT = (Feature("speed_limit", "10 m/s", "of the car's lane, and 0 where none is known"),)


@stage
def observe_speed_limit(model: Model, state: State, row: int, out: Floats) -> None:
    out[0] = speed_limit_of(model, state, row) * f32(1 / 10)
