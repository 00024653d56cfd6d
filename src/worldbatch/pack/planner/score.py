"""A trained policy's score of each candidate, as a stage that needs no torch."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.pack.stages.features import PLACEMENT_FEATURES

SCORES = Path(__file__).parent / "scores"
INPUTS = len(PLACEMENT_FEATURES) - 1  # the last feature is the action
HIDDEN = 32
GENERAL = "cut2-rotation"  # the score of the shipped policy

_LIMIT = f32(10)  # deviations at which the trainer cuts off a standardised feature
_GROUP = 8  # sums in flight, which hides the latency of each multiply-add


def score_arrays(weights: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    """Return the arrays of a score from the weights of a policy with pack's default network.

    A layer is `[inputs + 1, outputs]`, with the biases last.
    """

    def layer(name: str) -> Floats:
        return np.vstack([weights[f"head.{name}.weight"].T, weights[f"head.{name}.bias"]])

    return {
        "moments": np.stack(
            [weights[f"normaliser.moments.0.{name}"] for name in ("mean", "scale")]
        ),
        "first_layer": layer("own"),
        "second_layer": layer("layers.1"),
        "last_layer": layer("score")[:-1, 0],
    }


def score_name(generator: str | None, rotation: bool | str) -> str:
    """Name the score that was trained on a generator, or else the general one."""
    return f"{generator}{'-rotation' if rotation else ''}" if generator else GENERAL


@functools.cache
def shipped_score(name: str) -> dict[str, Floats]:
    with np.load(SCORES / f"{name}.npz") as arrays:
        return dict(arrays)


@stage
def score_slots(model: Any, features: Floats, first: int, units: Floats) -> Vec:
    """Return the scores of a block of slots. `units [2, inputs or hidden, lanes]` is scratch."""
    for index in range(INPUTS):
        value = simd.load(features, index * model.placement_slots + first)
        standard = (value - model.moments[0, index]) * model.moments[1, index]
        simd.store(units, (0, index, 0), simd.clip(standard, -_LIMIT, _LIMIT))
    _apply(model.first_layer, units[0], units[1])
    _apply(model.second_layer, units[1], units[0])
    score = f32(0)
    for index in range(HIDDEN):
        score += simd.load(units, (0, index, 0)) * model.last_layer[index]
    return score


@stage
def _apply(layer: Floats, inputs: Floats, outputs: Floats) -> None:
    """Compute a layer and its ReLU."""
    zero = simd.to_float(simd.indices(0) * 0)
    for group in range(0, HIDDEN, _GROUP):
        a = b = c = d = e = f = g = h = zero
        for index in range(len(layer) - 1):
            x = simd.load(inputs, (index, 0))
            w = layer[index, group:]
            a = a + x * w[0]
            b = b + x * w[1]
            c = c + x * w[2]
            d = d + x * w[3]
            e = e + x * w[4]
            f = f + x * w[5]
            g = g + x * w[6]
            h = h + x * w[7]
        for unit, total in enumerate((a, b, c, d, e, f, g, h)):
            output = simd.maximum(total + layer[len(layer) - 1, group + unit], zero)
            simd.store(outputs, (group + unit, 0), output)
