"""The score: the logit that a trained policy's MLP gives a candidate. It runs as a stage."""

import functools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta
from numpy import float32 as f32

from worldbatch.core import registry
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints, array
from worldbatch.pack import tables
from worldbatch.pack.items import is_generator
from worldbatch.pack.options import Cells, Stability
from worldbatch.pack.stages.observation import PLACEMENT_FEATURES
from worldbatch.util.errors import InputError

SCORES = Path(__file__).parent / "scores"
GENERAL_SCORE = "general"  # that of the shipped policy
INPUTS = len(PLACEMENT_FEATURES) - 1  # the last feature is the action
CLIP = f32(10)  # standard deviations, as the trainer's observation normaliser has it

_UNROLL = 8  # sums in flight, which hides the latency of each multiply-add
_LARGEST = 1e9  # of a saved weight

Numbers = list[Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]]


class _Activation(IntEnum):
    RELU = 0
    ELU = 1
    TANH = 2


class _Moment(IntEnum):
    MEAN = 0
    SCALE = 1  # 1 over the standard deviation


class Model(tables.Model):
    """The task's model, and the MLP."""

    activation: int  # an `_Activation`
    moments: Floats = array(len(_Moment), INPUTS)
    widths: Ints = array("layer_inputs")  # of each hidden layer's input, and then of the last's
    weights: Floats = array("hidden_layers", "units", "units")  # [layer, input, output]
    biases: Floats = array("hidden_layers", "units")
    last_layer: Floats = array("units")


@dataclass(frozen=True, kw_only=True)
class Score:
    """An MLP as plain lists, which a saved packer can hold, and what it was trained on.

    Attributes:
        moments: The mean of each feature, and 1 over its standard deviation.
        layers: For each hidden layer, a row of weights for each input and then a row of biases.
        last_layer: It has no bias, which would move all scores alike.
        max_item: That of its generator, if it had one.
    """

    moments: list[Numbers]
    layers: list[list[Numbers]]
    last_layer: Numbers
    activation: Literal["relu", "elu", "tanh"] = "relu"
    bin: Cells = (10, 10, 10)
    max_item: Cells | None = None
    stability: Stability = "paper"

    def __post_init__(self) -> None:
        widths = self._widths
        shapes = [{len(row) for row in rows} for rows in (self.moments, *self.layers)]
        is_chained = shapes == [{width} for width in widths] and widths[0] == INPUTS
        if not is_chained or not self.layers or len(self.moments) != len(_Moment):
            raise InputError("the layers of its policy do not fit together")

    @classmethod
    def of(cls, policy: Any) -> Self:
        """Return the head of a policy of `pack`, which is loaded if it is a path or a name."""
        if isinstance(policy, str | os.PathLike):
            policy = registry.load_policy(policy)
        _check_scores_candidates(policy)
        weights = {name: np.array(each.tolist()) for name, each in policy.state_dict().items()}
        trained = policy.manifest.env
        options = trained.completed_options
        config = policy.config
        # The checkpoint format fixes these names.
        read = [part.name for part in trained.layout if part.name not in config.ignored_parts]
        moments = f"normaliser.moments.{read.index('placements')}"
        deeper = (f"head.layers.{2 * depth - 1}" for depth in range(1, len(config.choice_hidden)))
        return cls(
            moments=[weights[f"{moments}.{name}"].tolist() for name in ("mean", "scale")],
            layers=[
                [*weights[f"{name}.weight"].T.tolist(), weights[f"{name}.bias"].tolist()]
                for name in ("head.own", *deeper)
            ],
            last_layer=weights["head.score.weight"][0].tolist(),
            activation=config.activation,
            bin=tuple(options["bin"]),
            max_item=tuple(options["max_item"]) if is_generator(options.get("items")) else None,
            stability=options["stability"],
        )

    @property
    def _widths(self) -> list[int]:
        return [*(len(layer) - 1 for layer in self.layers), len(self.last_layer)]

    def table_values(self) -> dict[str, int]:
        return {
            "activation": _Activation[self.activation.upper()].value,
            "hidden_layers": len(self.layers),
            "layer_inputs": len(self.layers) + 1,
            "units": _UNROLL * math.ceil(max(self._widths) / _UNROLL),
        }

    def fill(self, model: Model) -> None:
        model.moments[:] = self.moments
        model.widths[:] = self._widths
        for depth, (*weights, biases) in enumerate(self.layers):
            model.weights[depth, : len(weights), : len(biases)] = weights
            model.biases[depth, : len(biases)] = biases
        model.last_layer[: len(self.last_layer)] = self.last_layer


def _check_scores_candidates(policy: Any) -> None:
    if not hasattr(policy, "manifest"):
        raise InputError(f"policy={policy!r:.80}: expected a run's folder, or wb.load_policy's")
    trained = policy.manifest.env
    parts = {part.name: part for part in trained.layout if part.width}
    names = [each.name for each in parts["placements"].features] if "placements" in parts else []
    if names != [each.name for each in PLACEMENT_FEATURES]:
        raise InputError(
            f"policy: it was trained on {trained.task!r}, and must score the candidates of 'pack'"
        )
    config = policy.config
    if policy.manifest.network or config.hidden or "placements" in config.ignored_parts:
        raise InputError(
            "policy: it must score each candidate from that one's features alone, as the default "
            "network does; train it with no network= and with hidden=()"
        )


def score_name(generator: str | None, rotation: bool | str) -> str:
    """Name the score that was trained on a generator, or else the general one."""
    if not generator:
        return GENERAL_SCORE
    return f"{generator}-rotation" if rotation else generator


def score_arrays(score: Score) -> dict[str, Floats]:
    """Return what a file of `SCORES` holds."""
    first, second = score.layers
    lists: Mapping[str, Any] = {
        "moments": score.moments,
        "first_layer": first,
        "second_layer": second,
        "last_layer": score.last_layer,
    }
    return {name: np.array(each, f32) for name, each in lists.items()}


@functools.cache
def shipped_score(name: str) -> Score:
    with np.load(SCORES / f"{name}.npz") as arrays:
        return Score(
            moments=arrays["moments"].tolist(),
            layers=[arrays["first_layer"].tolist(), arrays["second_layer"].tolist()],
            last_layer=arrays["last_layer"].tolist(),
        )


@stage
def mlp_scores(model: Model, features: Floats, first: int, activations: Floats) -> Vec:
    """Return the scores of a vector of candidates. Layers write to the two `activations` in turn.

    The MLP's input is x = clip((features - mean) / std, ±10).
    """
    for index in range(INPUTS):
        value = simd.load(features, index * model.placement_slots + first)
        centred = value - model.moments[_Moment.MEAN, index]
        standard = centred * model.moments[_Moment.SCALE, index]
        simd.store(activations, (0, index, 0), simd.clip(standard, -CLIP, CLIP))
    layers = len(model.weights)
    for depth in range(layers):
        outputs = activations[1 - depth % 2]
        _linear(model, depth, activations[depth % 2], outputs)
        for unit in range(model.widths[depth + 1]):
            simd.store(outputs, (unit, 0), _activated(model, simd.load(outputs, (unit, 0))))
    score = f32(0)
    for index in range(model.widths[layers]):
        score += simd.load(activations, (layers % 2, index, 0)) * model.last_layer[index]
    return score


@stage
def _linear(model: Model, depth: int, inputs: Floats, outputs: Floats) -> None:
    zero = simd.full(f32(0))
    for group in range(0, model.widths[depth + 1], _UNROLL):
        a = b = c = d = e = f = g = h = zero
        for index in range(model.widths[depth]):
            x = simd.load(inputs, (index, 0))
            w = model.weights[depth, index, group:]
            a = a + x * w[0]
            b = b + x * w[1]
            c = c + x * w[2]
            d = d + x * w[3]
            e = e + x * w[4]
            f = f + x * w[5]
            g = g + x * w[6]
            h = h + x * w[7]
        for unit, total in enumerate((a, b, c, d, e, f, g, h)):
            simd.store(outputs, (group + unit, 0), total + model.biases[depth, group + unit])


@stage
def _activated(model: Model, x: Vec) -> Vec:
    if model.activation == _Activation.RELU:
        return simd.maximum(x, f32(0))
    growth = simd.power(simd.full(f32(math.e)), x)
    if model.activation == _Activation.ELU:
        return simd.select(x > 0, x, growth - f32(1))
    return f32(1) - f32(2) / (growth * growth + f32(1))
