"""Translates GPUDrive's actions.

One GPUDrive env takes both indices and plain values, whatever its action space says. So the native
env is always continuous, and indices are looked up here.

The dynamics are ours, so `bicycle` can reverse, and the head's tilt does nothing.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space, Tuple
from torch import Tensor

from worldbatch.adapters.gpudrive.config import EnvConfig
from worldbatch.adapters.peers import pick
from worldbatch.util.errors import InputError

_UNCLIPPED = 64.0  # beyond any car's means, and a power of two, so that scaling by it is exact
_STATE_WIDTH = 10  # x, y, z, heading, then the linear and the angular velocity


@dataclass(frozen=True)
class _Model:
    """One of GPUDrive's dynamics.

    Attributes:
        dynamics: Ours for it.
        grids: The fields of `EnvConfig` that an index picks from. The last runs fastest.
        limits: By our option for its grid, the value at which each number of an action is clipped.
        expert_limits: The same for expert actions, as GPUDrive has them.
    """

    dynamics: str
    grids: tuple[str, ...]
    limits: dict[str, float]
    expert_limits: tuple[float, ...]


_WHEELS = "accel_actions", "steer_actions", "head_tilt_actions"
_MODELS = {
    "classic": _Model(
        "gpudrive",
        _WHEELS,
        dict.fromkeys(("accelerations", "steering_angles"), _UNCLIPPED),
        (6.0, math.pi / 2),
    ),
    "bicycle": _Model("invertible", _WHEELS, {"accelerations": 6.0, "curvatures": 3.0}, (6.0, 0.3)),
    "delta_local": _Model(
        "delta",
        ("dx", "dy", "dyaw"),
        dict.fromkeys(("advances", "sidesteps", "turns"), _UNCLIPPED),
        (6.0, 6.0, math.pi),
    ),
    "state": _Model("state", (), {}, ()),
}


class Actions:
    """The actions of one config.

    Attributes:
        table: The values of each index, `[indices, 3]`. It is empty where an action is a state.
        width: How many values make an action.
    """

    def __init__(self, config: EnvConfig) -> None:
        self._model = pick("dynamics_model", config.dynamics_model, _MODELS)
        self._grids = [_grid(name, getattr(config, name)) for name in self._model.grids]
        self.table = torch.cartesian_prod(*self._grids) if self._grids else torch.zeros(0, 3)
        self.width = 3 if self._grids else _STATE_WIDTH

    @property
    def options(self) -> dict[str, Any]:
        grids = {name: (-limit, limit) for name, limit in self._model.limits.items()}
        return {"dynamics": self._model.dynamics, "action_type": "continuous", **grids}

    def space(self, action_type: str) -> Space[Any]:
        if pick("action_type", action_type, {"discrete": True, "continuous": False}):
            return Discrete(max(len(self.table), 1))
        if not self._grids:
            return Box(-np.inf, np.inf, (_STATE_WIDTH,))
        return Tuple(Box(float(grid.min()), float(grid.max()), (1,)) for grid in self._grids)

    def values(self, given: Tensor) -> Tensor:
        """Return the values `[rows, width]` of indices `[rows]` or `[rows, 1]`, or of values."""
        if given.shape[1:] == (self.width,):
            if not given.isfinite().all():
                raise InputError("the action of a controlled agent is NaN or infinite")
            return given.float()
        if not self._grids or given.shape[1:] not in ((), (1,)):
            indices = "an index or " * bool(self._grids)
            raise InputError(
                f"an agent's action has the shape {tuple(given.shape[1:])}; "
                f"expected {indices}{self.width} values"
            )
        indices_given = given.flatten().double().nan_to_num()
        outside = indices_given[(indices_given < 0) | (indices_given >= len(self.table))]
        if len(outside):
            raise InputError(f"the action {outside[0]:g} is outside 0 to {len(self.table) - 1}")
        return self.table.to(given.device)[indices_given.long()]

    def to_native(self, values: Tensor, centres: Tensor) -> Tensor:
        """`centres [rows, 2]` are the origins of GPUDrive's frames in the dataset's."""
        if self._grids:
            limits = values.new_tensor([*self._model.limits.values()])
            return (values[:, : len(limits)] / limits).clamp(-1, 1)
        heading = values[:, 3]
        speed = values[:, 4] * heading.cos() + values[:, 5] * heading.sin()
        return torch.column_stack([(values[:, :2] + centres).float(), heading, speed])

    def from_expert(self, native: Tensor, centres: Tensor) -> Tensor:
        values = native.new_zeros(len(native), self.width)
        if self._grids:
            most = native.new_tensor(self._model.expert_limits)
            scaled = native * native.new_tensor([*self._model.limits.values()])
            values[:, : len(most)] = scaled.clamp(-most, most)
            return values
        heading = native[:, 2]
        speed = native[:, 3]
        values[:, :2] = native[:, :2] - centres
        values[:, 2] = 1
        values[:, 3] = heading
        values[:, 4] = speed * heading.cos()
        values[:, 5] = speed * heading.sin()
        return values


def _grid(name: str, given: Any) -> Tensor:
    try:
        grid = torch.as_tensor(given, dtype=torch.float32, device="cpu")
    except (TypeError, ValueError, RuntimeError):
        grid = torch.zeros(0)
    if grid.dim() != 1 or not len(grid) or not grid.isfinite().all():
        raise InputError(f"{name}={given!r:.80}: expected a flat tensor of finite numbers")
    return grid
