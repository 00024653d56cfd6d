"""The set encoder's linear layer and maximum over slots: fused on the CPU, plain elsewhere.

Torch would write `[rows, slots, channels]` and read it back twice. The kernels keep a row's scores
in registers, and the backward one touches only the slot that won each channel.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy import float32 as f32
from numpy.typing import NDArray
from torch import Tensor, nn

from worldbatch.jit import simd
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints
from worldbatch.learn.normaliser import LIMIT, Moments, filled_slots

Indices: TypeAlias = NDArray[np.uint32]  # unsigned, so that Numba adds no code to wrap them around
Block: TypeAlias = tuple[Vec, Vec, Vec, Vec]  # a number for each slot of a block

_LIMIT = f32(LIMIT)
# of prefetching
_ENTRIES_IN_LINE = 16
_ROWS_AHEAD = 2
_SLOT_BLOCK = 4  # times two vectors of channels: enough independent sums to keep the FMA units busy


def pool(slots: Tensor, moments: Moments, linear: nn.Linear) -> Tensor:
    """Return the greatest `relu(linear(slot))` over the filled ones of `[rows, features, slots]`.

    A slot's features past those of `linear` only tell whether it is filled.
    """
    if slots.device.type != "cpu" or slots.requires_grad or torch.compiler.is_compiling():
        return plain_pool(slots, moments, linear)
    if not torch.is_grad_enabled():
        return _pooled(linear.weight, linear.bias, slots, moments, kept_rows=0)[0]
    pooled: Tensor = _FusedPool.apply(linear.weight, linear.bias, slots, moments)  # type: ignore[no-untyped-call]
    return pooled


def plain_pool(slots: Tensor, moments: Moments, linear: nn.Linear) -> Tensor:
    scores = linear(moments(slots[:, : linear.in_features].mT)) * filled_slots(slots)[..., None]
    return nn.functional.pad(scores, (0, 0, 1, 0)).max(dim=1).values


class _FusedPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, slots: Tensor, moments: Moments) -> Tensor:
        ctx.features = weight.shape[1]
        pooled, ctx.kept, ctx.winners = _pooled(weight, bias, slots, moments, kept_rows=len(slots))
        return pooled

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradient = torch.zeros(upstream[0].shape[1], ctx.kept.shape[1])
        _backward(ctx.kept, ctx.winners.view(np.uint32), upstream[0].numpy(), gradient.numpy())
        return gradient[:, : ctx.features], gradient[:, ctx.features], None, None


def _pooled(
    weight: Tensor, bias: Tensor, slots: Tensor, moments: Moments, kept_rows: int
) -> tuple[Tensor, Floats, Ints]:
    """Return the result and, for all rows or none, the `kept` and `winners` of `_forward`."""
    channels, features = weight.shape
    table = np.zeros((features + 1, _round_up(channels, 2 * WIDTH)), f32)
    table[:-1, :channels] = weight.detach().numpy().T
    table[-1, :channels] = bias.detach().numpy()
    shape = tuple(slots.shape)
    strides = slots.stride()
    last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    numbers = slots.as_strided((last + 1 if slots.numel() else 0,), (1,)).numpy()
    source = numbers, shape, strides, moments.mean.numpy(), moments.scale.numpy()
    pooled = np.empty((len(slots), table.shape[1]), f32)
    kept = np.empty((1 + kept_rows * shape[2], _round_up(len(table), WIDTH)), f32)
    winners = np.empty((kept_rows, table.shape[1]), np.int32)
    _forward(source, table, pooled, kept, winners)
    return torch.from_numpy(pooled[:, :channels]), kept, winners


class _Source(NamedTuple):
    """The slots. Python passes a plain tuple, since Numba is slow to take in a named one.

    Attributes:
        numbers: Flat, so that a loop over a row vectorises.
        shape: Rows, features and slots.
        strides: How many numbers apart those are.
        mean: Of each feature that the linear layer reads, as is `scale`.
    """

    numbers: Floats
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    mean: Floats
    scale: Floats


@stage
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@stage
def _copy(source: _Source, row: int, raw: Floats) -> None:
    """Copy a row, feature by feature, to where whole vectors can be read."""
    (_, features, slots) = source.shape
    (row_stride, feature_stride, slot_stride) = source.strides
    own = source.numbers[row * row_stride :]
    if feature_stride == slots and slot_stride == 1:
        for entry in range(features * slots):
            raw[entry] = own[entry]
    else:
        for feature in range(features):
            values = own[feature * feature_stride :]
            out = raw[feature * slots :]
            for slot in range(slots):
                out[slot] = values[np.uint64(slot * slot_stride)]  # unsigned, as `Indices` are
    for entry in range(0, features * slots, _ENTRIES_IN_LINE):
        simd.prefetch(own, _ROWS_AHEAD * row_stride + entry)


@stage
def _standardise(source: _Source, raw: Floats, inputs: Floats, filled: Ints) -> int:
    """Write a row to `inputs [features, slots]`, list its filled slots, and count them."""
    count = 0
    (_, features, slots) = source.shape
    for first in range(0, slots, simd.width()):
        size = simd.full(f32(0))
        for feature in range(features):
            values = simd.load(raw, feature * slots + first)
            size += abs(values)
            if feature < len(inputs):
                standard = (values - source.mean[feature]) * source.scale[feature]
                simd.store(inputs, (feature, first), simd.clip(standard, -_LIMIT, _LIMIT))
        is_filled = (size > 0) & (simd.indices(first) < slots)
        count += simd.append_indices(filled, count, first, is_filled)
    return count


@stage
def _keep(inputs: Floats, picks: Indices, kept: Floats) -> None:
    """Write a slot to each row of `kept`: its features, a 1 for the bias, and zeros."""
    for place in range(len(kept)):
        slot = picks[place]
        entry = kept[place]
        simd.store(entry, len(entry) - simd.width(), f32(0))
        for feature in range(len(inputs)):
            entry[feature] = inputs[feature, slot]
        entry[len(inputs)] = 1


@stage
def _add_term(sums: Block, values: Block, weights: Vec) -> Block:
    return (
        sums[0] + values[0] * weights,
        sums[1] + values[1] * weights,
        sums[2] + values[2] * weights,
        sums[3] + values[3] * weights,
    )


@stage
def _score(inputs: Floats, picks: Indices, table: Floats, left: int) -> tuple[Block, Block]:
    """Return two vectors of channels for each of a block of slots."""
    right = left + simd.width()
    bias = len(table) - 1
    start = simd.load(table, (bias, left))
    left_sums = start, start, start, start
    start = simd.load(table, (bias, right))
    right_sums = start, start, start, start
    a = picks[0]
    b = picks[1]
    c = picks[2]
    d = picks[3]
    for feature in range(bias):
        values = inputs[feature, a], inputs[feature, b], inputs[feature, c], inputs[feature, d]
        left_sums = _add_term(left_sums, values, simd.load(table, (feature, left)))
        right_sums = _add_term(right_sums, values, simd.load(table, (feature, right)))
    return left_sums, right_sums


@stage
def _greatest(best: Vec, scores: Block) -> Vec:
    for offset in range(_SLOT_BLOCK):
        best = simd.maximum(scores[offset], best)
    return best


@stage
def _winner(best: Vec, winner: Vec, first: int, scores: Block) -> Vec:
    for offset in range(_SLOT_BLOCK):
        winner = simd.select(scores[offset] > best, first + offset, winner)
        best = simd.maximum(scores[offset], best)
    return winner


@stage
def _pool_row(
    inputs: Floats, picks: Indices, table: Floats, pooled: Floats, winners: Ints, entry: int
) -> None:
    """Find each channel's best score. Winners, if there is room for any, count from `entry`."""
    for left in range(0, table.shape[1], 2 * simd.width()):
        left_best = right_best = simd.full(f32(0))
        left_winner = right_winner = simd.indices(0) * 0
        for first in range(0, len(picks), _SLOT_BLOCK):
            left_scores, right_scores = _score(inputs, picks[first:], table, left)
            if len(winners):
                left_winner = _winner(left_best, left_winner, entry + first, left_scores)
                right_winner = _winner(right_best, right_winner, entry + first, right_scores)
            left_best = _greatest(left_best, left_scores)
            right_best = _greatest(right_best, right_scores)
        simd.store(pooled, left, left_best)
        simd.store(pooled, left + simd.width(), right_best)
        if len(winners):
            simd.store(winners, left, left_winner)
            simd.store(winners, left + simd.width(), right_winner)


@host_kernel
def _forward(fields: Any, table: Floats, pooled: Floats, kept: Floats, winners: Ints) -> None:
    """Fill `pooled`. The last row of `table [features + 1, channels]` is the bias.

    If `winners` has rows, they point into `kept`, where the filled slots are packed. Its entry 0
    is zero, and wins where ReLU would give zero.
    """
    source = _Source(*fields)
    _, features, slots = source.shape
    raw = np.zeros(features * slots + simd.PADDING, f32)
    inputs = np.zeros((len(source.mean), _round_up(slots, simd.width())), f32)
    filled = np.zeros(slots + simd.PADDING, np.int32)
    picks = filled.view(np.uint32)
    kept[0] = 0
    end = 1
    for row in range(len(pooled)):
        _copy(source, row, raw)
        count = _standardise(source, raw, inputs, filled)
        for spare in range(_SLOT_BLOCK - 1):
            picks[count + spare] = picks[0]  # a repeat fills the last block, and never wins
        own_winners = winners[row] if len(winners) else filled[:0]
        _pool_row(
            inputs, picks[: _round_up(count, _SLOT_BLOCK)], table, pooled[row], own_winners, end
        )
        if len(winners):
            _keep(inputs, picks, kept[end : end + count])
            end += count


@host_kernel
def _backward(kept: Floats, winners: Indices, upstream: Floats, gradient: Floats) -> None:
    """Add to `gradient [channels, features + 1]`, which is padded to whole vectors."""
    for row in range(len(upstream)):
        for first in range(0, gradient.shape[1], simd.width()):
            for channel in range(len(gradient)):
                term = upstream[row, channel] * simd.load(kept, (winners[row, channel], first))
                total = simd.load(gradient, (channel, first)) + term
                simd.store(gradient, (channel, first), total)
