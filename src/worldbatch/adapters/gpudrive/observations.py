"""An observation as an `EnvConfig` asks for it: its parts, scales and reward conditioning."""

import math
from typing import Any

import torch
from torch import Tensor

from worldbatch.adapters.gpudrive.config import EnvConfig
from worldbatch.adapters.peers import pick, weight
from worldbatch.core.layout import Layout, Part
from worldbatch.util.errors import InputError

_SWITCHES = {"ego": "ego_state", "partners": "partner_obs", "roads": "road_map_obs"}
_TERMS = "collision", "goal_achieved", "off_road"
# Shares of the sternest penalties, and of the highest reward for a goal.
_CHARACTERS = {
    "cautious": (0.9, 0.7, 0.9),
    "aggressive": (0.5, 0.9, 0.6),
    "risk_taker": (0.3, 1.0, 0.4),
}


def units(part: Part) -> list[float]:
    """Return the metres, metres a second or radians that a value of 1 is, for each feature."""
    sizes = (feature.unit.partition(" ")[0] or "1" for feature in part.features)
    return [math.tau if size == "2π" else float(size) for size in sizes]


def assemble(obs: Tensor, layout: Layout, config: EnvConfig, weights: Tensor | None) -> Tensor:
    """Return the config's columns of the preset's `obs`. Reward weights follow the ego's own."""
    parts = [part for part in layout if getattr(config, _SWITCHES[part.name])]
    if len(parts) == len(_SWITCHES) and config.norm_obs and weights is None:
        return obs
    pieces = []
    for part in parts:
        columns = obs[:, layout.slices[part.name]]
        if not config.norm_obs:
            columns = columns * obs.new_tensor(units(part) * math.prod(part.extent))
        pieces.append(columns)
        if part.name == "ego" and weights is not None:
            pieces.append(weights)
    return torch.cat(pieces, dim=1)


def _bounds(config: EnvConfig, end: str) -> Tensor:
    names = (f"{term}_weight_{end}" for term in _TERMS)
    return torch.tensor([weight(name, getattr(config, name)) for name in names])


def draw_weights(config: EnvConfig, shape: tuple[int, ...], mode: str, agent_type: Any) -> Tensor:
    """Return weights `[*shape, 3]`. Random ones come from torch's global stream."""
    low = _bounds(config, "lb")
    high = _bounds(config, "ub")
    pick("condition_mode", mode, dict.fromkeys(("random", "preset", "fixed")))
    if mode == "random":
        return torch.lerp(low, high, torch.rand(*shape, 3))
    if mode == "preset":
        utmost = torch.stack([low[0], high[1], low[2]])
        presets = {name: utmost * torch.tensor(shares) for name, shares in _CHARACTERS.items()}
        agent_type = pick("agent_type", str(agent_type), presets | {"balanced": (low + high) / 2})
    if not isinstance(agent_type, Tensor) or agent_type.shape != (3,):
        raise InputError(
            f"agent_type={agent_type!r:.80}: condition_mode='fixed' takes a tensor of three "
            "weights: collision, goal and off-road"
        )
    for each in agent_type.tolist():
        weight("a weight in agent_type", each)
    return agent_type.float().expand(*shape, 3)
