"""What an action means under each kind of dynamics."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from worldbatch.drive.options import DriveOptions
from worldbatch.drive.presets import PRESETS
from worldbatch.drive.presets.stages import inverse_preset_bicycle
from worldbatch.drive.scene.fields import MAX_COORDINATE, MAX_HEADING, MAX_SPEED
from worldbatch.drive.stages import dynamics, experts
from worldbatch.drive.tables import Model
from worldbatch.jit.stage import Stage


@dataclass(frozen=True)
class Dynamics:
    """A dynamics model.

    Attributes:
        expert: Its inverse dynamics, which finds the action that follows the log, if any.
        grids: The option that holds the grid of each number in an action. Without any, an action
            is a state.
    """

    move: Stage
    expert: Stage | None
    grids: tuple[str, ...] = ()

    def space(self, options: DriveOptions) -> Space[Any]:
        if not self.grids:
            limits = np.array([MAX_COORDINATE, MAX_COORDINATE, MAX_HEADING, MAX_SPEED], np.float32)
            return Box(-limits, limits)
        if options.action_type == "continuous":
            return Box(-1, 1, (len(self.grids),), np.float32)
        return MultiDiscrete([len(grid) for grid in self._grids(options)])

    def values(self, options: DriveOptions) -> dict[str, int]:
        return {
            "continuous": options.action_type == "continuous" or not self.grids,
            "steering_choices": len(options.steering_angles),
            "choices": max(map(len, self._grids(options)), default=0),
        }

    def fill(self, options: DriveOptions, model: Model) -> None:
        model.slips[:] = [dynamics.slip_of(np.float32(each)) for each in options.steering_angles]
        for control, grid in enumerate(self._grids(options)):
            model.action_grids[control] = grid[-1]
            model.action_grids[control, : len(grid)] = grid
            model.action_ranges[control] = max(map(abs, grid))

    def _grids(self, options: DriveOptions) -> list[tuple[float, ...]]:
        return [getattr(options, name) for name in self.grids]


@dataclass(frozen=True)
class PresetDynamics(Dynamics):
    """A preset's bicycle. One index picks from both grids, and the steering runs fastest."""

    steering: Stage = field(kw_only=True)

    def space(self, options: DriveOptions) -> Space[Any]:
        space = super().space(options)
        return Discrete(int(space.nvec.prod())) if isinstance(space, MultiDiscrete) else space

    def values(self, options: DriveOptions) -> dict[str, int]:
        return super().values(options) | {"accel_choices": len(options.accelerations)}

    def fill(self, options: DriveOptions, model: Any) -> None:
        if options.action_type == "continuous":
            super().fill(options, model)
        model.accel_grid[:] = options.accelerations
        model.steer_grid[:] = options.steering_angles
        model.steer_effects[:] = [self.steering(angle) for angle in model.steer_grid]


_BICYCLE = "accelerations", "steering_angles"
DYNAMICS = {
    "bicycle": Dynamics(dynamics.drive_bicycle, experts.inverse_bicycle, _BICYCLE),
    "invertible": Dynamics(
        dynamics.drive_invertible, experts.inverse_invertible, ("accelerations", "curvatures")
    ),
    "jerk": Dynamics(dynamics.drive_jerk, experts.inverse_jerk, ("jerks", "sideways_jerks")),
    "delta": Dynamics(
        dynamics.drive_delta, experts.inverse_delta, ("advances", "sidesteps", "turns")
    ),
    "state": Dynamics(dynamics.drive_state, experts.inverse_state),
    "log": Dynamics(dynamics.follow_log, experts.inverse_bicycle, _BICYCLE),
    **{
        name: PresetDynamics(
            preset.move, inverse_preset_bicycle, _BICYCLE, steering=preset.steering
        )
        for name, preset in PRESETS.items()
    },
}
