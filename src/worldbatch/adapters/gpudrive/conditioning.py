"""The weights of collision, goal and off-road that each agent is conditioned on."""

from typing import Any

import torch
from torch import Tensor

from worldbatch.adapters.gpudrive.config import EnvConfig
from worldbatch.adapters.peer_settings import pick, weight
from worldbatch.util.errors import InputError

_TERMS = "collision", "goal_achieved", "off_road"
# Shares of the sternest penalties, and of the highest reward for a goal.
_CHARACTERS = {
    "cautious": (0.9, 0.7, 0.9),
    "aggressive": (0.5, 0.9, 0.6),
    "risk_taker": (0.3, 1.0, 0.4),
}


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
