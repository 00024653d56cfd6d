"""The Deep Sets encoder of one row, fused: normalisation, linear layer, ReLU and max pooling.

The forward pass keeps a row's scores in registers, and the backward pass touches only each
channel's argmax slot. Both learners use these stages on the CPU.
"""

from typing import NamedTuple, TypeAlias

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints
from worldbatch.learn.native.linalg import Matrix, entry, from_row, round_up
from worldbatch.learn.network_spec import CLIP_OBS

_Block: TypeAlias = tuple[Vec, Vec, Vec, Vec]  # a number for each slot of a block
_SLOT_BLOCK = 4  # times two vectors of channels: enough independent sums to keep the FMA units busy
_CLIP_OBS = f32(CLIP_OBS)


class FilledSlots(NamedTuple):
    """One row's set, normalised.

    Attributes:
        inputs: `[features, slots]`.
        ids: The first `filled` are the slots that are not empty.
    """

    inputs: Matrix
    features: int
    ids: Ints
    filled: int


@stage
def normalised(values: Vec, mean: Vec, scale: Vec) -> Vec:
    return simd.clip((values - mean) * scale, -_CLIP_OBS, _CLIP_OBS)


@stage
def normalise_slots(
    raw: Floats, features: int, slots: int, mean: Floats, scale: Floats, scratch: Floats, ids: Ints
) -> FilledSlots:
    """Normalise `raw [features, slots]` into `scratch`, and list its filled slots in `ids`.

    Features past those of `mean` only tell whether a slot is filled. Each array needs padding.
    """
    inputs = Matrix(scratch, round_up(slots, simd.width()), 1)
    filled = 0
    for first in range(0, slots, simd.width()):
        size = simd.full(f32(0))
        for feature in range(features):
            values = simd.load(raw, feature * slots + first)
            size += abs(values)
            if feature < len(mean):
                at = feature * inputs.pitch + first
                simd.store(scratch, at, normalised(values, mean[feature], scale[feature]))
        is_filled = (size > 0) & (simd.indices(first) < slots)
        filled += simd.append_indices(ids, filled, first, is_filled)
    return FilledSlots(inputs, len(mean), ids, filled)


@stage
def copy_slot(slots: FilledSlots, slot: int, target: Floats) -> None:
    for feature in range(slots.features):
        target[feature] = entry(slots.inputs.numbers, feature * slots.inputs.pitch + slot)


@stage
def _fma(sums: _Block, values: _Block, weights: Vec) -> _Block:
    return (
        sums[0] + values[0] * weights,
        sums[1] + values[1] * weights,
        sums[2] + values[2] * weights,
        sums[3] + values[3] * weights,
    )


@stage
def _linear(
    slots: FilledSlots, first: int, weights: Matrix, bias: Floats, left: int
) -> tuple[_Block, _Block]:
    """Return two vectors of channels for each of a block of slots."""
    right = left + simd.width()
    start = simd.load(bias, left)
    left_sums = start, start, start, start
    start = simd.load(bias, right)
    right_sums = start, start, start, start
    last = slots.filled - 1  # whose repeats fill the last block, and never win
    a = slots.ids[max(first, 0)]
    b = slots.ids[max(min(first + 1, last), 0)]
    c = slots.ids[max(min(first + 2, last), 0)]
    d = slots.ids[max(min(first + 3, last), 0)]
    inputs = slots.inputs.numbers
    for feature in range(slots.features):
        at = feature * slots.inputs.pitch
        values = (
            entry(inputs, at + a),
            entry(inputs, at + b),
            entry(inputs, at + c),
            entry(inputs, at + d),
        )
        at = feature * weights.pitch
        left_sums = _fma(left_sums, values, simd.load(weights.numbers, at + left))
        right_sums = _fma(right_sums, values, simd.load(weights.numbers, at + right))
    return left_sums, right_sums


@stage
def _max(best: Vec, scores: _Block) -> Vec:
    for offset in range(_SLOT_BLOCK):
        best = simd.maximum(scores[offset], best)
    return best


@stage
def _argmax(best: Vec, index: Vec, first: int, scores: _Block) -> Vec:
    for offset in range(_SLOT_BLOCK):
        index = simd.select(scores[offset] > best, first + offset, index)
        best = simd.maximum(scores[offset], best)
    return index


@stage
def pool(slots: FilledSlots, weights: Matrix, bias: Floats, channels: int, pooled: Floats) -> None:
    """Write each channel's maximum of relu(slot @ weights + bias). `pooled` needs padding."""
    for left in range(0, channels, 2 * simd.width()):
        left_best = right_best = simd.full(f32(0))
        for first in range(0, slots.filled, _SLOT_BLOCK):
            left_scores, right_scores = _linear(slots, first, weights, bias, left)
            left_best = _max(left_best, left_scores)
            right_best = _max(right_best, right_scores)
        simd.store(pooled, left, left_best)
        simd.store(pooled, left + simd.width(), right_best)


class PoolArgmax(NamedTuple):
    """What the backward pass needs of one row.

    Attributes:
        saved: `[1 + slots, features]`: zeros, and then the filled slots.
        argmax: For each channel its row of `saved`, which is 0 where ReLU gave zero.
    """

    saved: Matrix
    argmax: Ints


@stage
def pool_and_save(
    slots: FilledSlots,
    weights: Matrix,
    bias: Floats,
    channels: int,
    pooled: Floats,
    kept: PoolArgmax,
) -> None:
    for left in range(0, channels, 2 * simd.width()):
        left_best = right_best = simd.full(f32(0))
        left_index = right_index = simd.indices(0) * 0
        for first in range(0, slots.filled, _SLOT_BLOCK):
            left_scores, right_scores = _linear(slots, first, weights, bias, left)
            left_index = _argmax(left_best, left_index, 1 + first, left_scores)
            right_index = _argmax(right_best, right_index, 1 + first, right_scores)
            left_best = _max(left_best, left_scores)
            right_best = _max(right_best, right_scores)
        simd.store(pooled, left, left_best)
        simd.store(pooled, left + simd.width(), right_best)
        simd.store(kept.argmax, left, left_index)
        simd.store(kept.argmax, left + simd.width(), right_index)
    for index in range(slots.filled):
        copy_slot(slots, slots.ids[index], from_row(kept.saved, 1 + index).numbers)


@stage
def add_pool_gradient(
    kept: PoolArgmax, deltas: Floats, features: int, channels: int, weights: Matrix, bias: Floats
) -> None:
    """Add one row's share to the gradients of `weights [channels, features]` and of `bias`."""
    for first in range(0, features, simd.width()):
        for channel in range(channels):
            winner = simd.load(kept.saved.numbers, kept.argmax[channel] * kept.saved.pitch + first)
            at = channel * weights.pitch + first
            total = simd.load(weights.numbers, at) + deltas[channel] * winner
            simd.store(weights.numbers, at, total)
    for first in range(0, channels, simd.width()):
        passed = simd.select(simd.load(kept.argmax, first) > 0, simd.load(deltas, first), f32(0))
        simd.store(bias, first, simd.load(bias, first) + passed)
