"""The parts and the scales of an observation that an `EnvConfig` asks for."""

import math

import torch
from torch import Tensor

from worldbatch.adapters.gpudrive.config import EnvConfig
from worldbatch.core.layout import Layout, Part

_SWITCHES = {"ego": "ego_state", "partners": "partner_obs", "roads": "road_map_obs"}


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
