"""Turns the parts of an observation into one vector a row."""

import itertools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from worldbatch.core.layout import Part
from worldbatch.learn.config import NetworkConfig
from worldbatch.learn.normaliser import Moments, Normaliser, input_features
from worldbatch.learn.pooling import pool


def activation(config: NetworkConfig) -> nn.Module:
    return {"relu": nn.ReLU(inplace=True), "elu": nn.ELU(), "tanh": nn.Tanh()}[config.activation]


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def layers(widths: Sequence[int], config: NetworkConfig) -> nn.Sequential:
    """Return linear layers from `widths[0]` to `widths[-1]`, each with its activation."""
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(each for pair in pairs for each in (linear(*pair), activation(config))))


class VectorEncoder(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self.width = part.width

    def forward(self, values: Tensor, moments: Moments) -> Tensor:
        return moments.forward(values)


class SetEncoder(nn.Module):
    """Each channel reports the filled slot that excites it most, so any number of slots will do."""

    def __init__(self, part: Part, channels: int) -> None:
        super().__init__()
        self.width = channels
        self.linear = nn.Linear(input_features(part), channels)

    def forward(self, slots: Tensor, moments: Moments) -> Tensor:
        return pool(slots, moments, self.linear)


class RasterEncoder(nn.Module):
    def __init__(self, part: Part, config: NetworkConfig) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        channels = itertools.pairwise((len(part.features), *config.raster_channels))
        for depth, (inputs, outputs) in enumerate(channels):
            self.convolutions.append(nn.Conv2d(inputs, outputs, 3, 2 if depth else 1, padding=1))
            self.convolutions.append(activation(config))
        shrinking = 2 ** (len(config.raster_channels) - 1)
        cells = math.prod(math.ceil(side / shrinking) for side in part.extent)
        self.width = config.raster_channels[-1] * cells

    def forward(self, images: Tensor, moments: Moments) -> Tensor:
        standard = moments(images.movedim(1, -1)).movedim(-1, 1)
        encoded: Tensor = self.convolutions(standard)
        return encoded.flatten(1)


class Encoder(nn.Module):
    """Encodes each part by its kind, and joins the results."""

    def __init__(self, parts: Sequence[Part], config: NetworkConfig) -> None:
        super().__init__()
        channels = itertools.chain(config.slot_channels, itertools.repeat(config.slot_channels[-1]))
        encoders: list[VectorEncoder | RasterEncoder | SetEncoder] = []
        for part in parts:
            if part.kind == "vector":
                encoders.append(VectorEncoder(part))
            elif part.kind == "raster":
                encoders.append(RasterEncoder(part, config))
            else:
                encoders.append(SetEncoder(part, next(channels)))
        self.names = [part.name for part in parts]
        self.parts = nn.ModuleList(encoders)
        self.width = sum(encoder.width for encoder in encoders)

    def forward(self, parts: Mapping[str, Tensor], normaliser: Normaliser) -> Tensor:
        pairs = zip(self.names, self.parts, strict=True)
        return torch.cat([encode(parts[name], normaliser[name]) for name, encode in pairs], dim=1)
