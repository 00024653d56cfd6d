"""The peers' networks, for acting alone. Attributes have the names and the order of their files."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

ACCELERATIONS = 7
STEERING_ANGLES = 13
ACTIONS = ACCELERATIONS * STEERING_ANGLES


class PeerNetwork(nn.Module):
    """Maps the parts of an observation, and a memory, to logits and the next memory.

    Attributes:
        options: What the env needs beside the preset.
        memory_width: The numbers that each row carries from step to step.
    """

    preset: ClassVar[str]
    options: Mapping[str, Any] = {}
    memory_width = 0


def _pooled(encoder: nn.Module, slots: Tensor) -> Tensor:
    """Encode `[rows, features, slots]`. Empty slots take part in the maximum, as in training."""
    encoded: Tensor = encoder(slots.transpose(1, 2))
    return encoded.amax(dim=1)


class GPUDriveNetwork(PeerNetwork):
    """Late fusion. A conditioned one reads three reward weights with the car's own features."""

    preset = "gpudrive"

    def __init__(self, channels: int, hidden: int, is_conditioned: bool) -> None:
        super().__init__()

        def encoder(features: int) -> nn.Module:
            first = nn.Linear(features, channels)
            last = nn.Linear(channels, channels)
            return nn.Sequential(first, nn.LayerNorm(channels), nn.Tanh(), nn.Identity(), last)

        self.ego_embed = encoder(6 + 3 * is_conditioned)
        self.partner_embed = encoder(6)
        self.road_map_embed = encoder(13)
        self.shared_embed = nn.Sequential(nn.Linear(3 * channels, hidden))
        self.actor = nn.Linear(hidden, ACTIONS)
        self.critic = nn.Linear(hidden, 1)
        # The files hold no settings. These are those of GPUDrive's published runs.
        self.is_conditioned = is_conditioned
        self.options = {"on_infraction": "ignore"}
        if is_conditioned:
            balanced = {"collision": -0.5, "goal": 1.5, "off_road": -0.5}
            self.options |= {"reward_ranges": {name: (w, w) for name, w in balanced.items()}}
        else:
            self.options |= {"rewards": {"collision": -0.75, "off_road": -0.75}}

    def forward(self, parts: Mapping[str, Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        ego = (
            torch.cat([parts["ego"], parts["weights"]], 1) if self.is_conditioned else parts["ego"]
        )
        partners = _pooled(self.partner_embed, parts["partners"])
        joined = [self.ego_embed(ego), partners, _pooled(self.road_map_embed, parts["roads"])]
        return self.actor(self.shared_embed(torch.cat(joined, dim=1))), memory


class PufferDriveNetwork(PeerNetwork):
    """Recurrent. It has a logit for each action, or one for each acceleration and each angle."""

    preset = "pufferdrive"
    _CHANNELS = 64
    _HIDDEN = 256
    _ROAD_KINDS = 7
    memory_width = 2 * _HIDDEN

    def __init__(self, logits: int) -> None:
        super().__init__()
        channels = self._CHANNELS
        hidden = self._HIDDEN

        def encoder(features: int) -> nn.Module:
            first = nn.Linear(features, channels)
            last = nn.Linear(channels, channels)
            return nn.Sequential(first, nn.LayerNorm(channels), last)

        self.ego = encoder(7)
        self.roads = encoder(6 + self._ROAD_KINDS)
        self.partners = encoder(7)
        self.shared = nn.Sequential(nn.GELU(), nn.Linear(3 * channels, hidden), nn.ReLU())
        self.actor = nn.Linear(hidden, logits)
        self.critic = nn.Linear(hidden, 1)
        self.lstm = nn.LSTMCell(hidden, hidden)

    def forward(self, parts: Mapping[str, Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        numbers = parts["roads"][:, :-1]
        kinds = parts["roads"][:, -1:]
        one_hot = kinds == torch.arange(self._ROAD_KINDS, device=kinds.device)[:, None]
        roads = _pooled(self.roads, torch.cat([numbers, one_hot], dim=1))
        joined = [self.ego(parts["ego"]), roads, _pooled(self.partners, parts["partners"])]
        output, cell = self.lstm(self.shared(torch.cat(joined, dim=1)), memory.chunk(2, dim=1))
        logits = self.actor(output)
        if logits.shape[1] != ACTIONS:  # a sum of logits is a product of independent choices
            logits = (logits[:, :ACCELERATIONS, None] + logits[:, None, ACCELERATIONS:]).flatten(1)
        return logits, torch.cat([output, cell], dim=1)
