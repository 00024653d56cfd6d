"""Fused CPU kernels for the Deep Sets encoder: normalisation, linear layer, ReLU and max pooling.

Torch would write `[rows, slots, channels]` and read it back twice. The forward kernel keeps a row's
scores in registers, and the backward one touches only each channel's argmax slot.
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
from worldbatch.learn.normaliser import CLIP_OBS, RunningMeanStd, filled_slots

Indices: TypeAlias = NDArray[np.uint32]  # unsigned, so that Numba adds no code to wrap them around
Block: TypeAlias = tuple[Vec, Vec, Vec, Vec]  # a number for each slot of a block

_CLIP_OBS = f32(CLIP_OBS)
_FLOATS_PER_CACHE_LINE = 16
_PREFETCH_ROWS = 2
_SLOT_BLOCK = 4  # times two vectors of channels: enough independent sums to keep the FMA units busy


def max_pool_slots(slots: Tensor, statistics: RunningMeanStd, linear: nn.Linear) -> Tensor:
    """Return the maximum of `relu(linear(slot))` over filled slots of `[rows, features, slots]`.

    A slot's features past those of `linear` only tell whether it is filled.
    """
    if slots.device.type != "cpu" or slots.requires_grad or torch.compiler.is_compiling():
        return max_pool_slots_unfused(slots, statistics, linear)
    if not torch.is_grad_enabled():
        return _run_forward(linear.weight, linear.bias, slots, statistics, saved_rows=0)[0]
    pooled: Tensor = _FusedPool.apply(linear.weight, linear.bias, slots, statistics)  # type: ignore[no-untyped-call]
    return pooled


def max_pool_slots_unfused(slots: Tensor, statistics: RunningMeanStd, linear: nn.Linear) -> Tensor:
    """Do the same in plain torch, for GPUs and for export."""
    scores = linear(statistics(slots[:, : linear.in_features].mT)) * filled_slots(slots)[..., None]
    return nn.functional.pad(scores, (0, 0, 1, 0)).max(dim=1).values


class _FusedPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor, slots: Tensor, statistics: RunningMeanStd
    ) -> Tensor:
        ctx.features = weight.shape[1]
        pooled, ctx.saved, ctx.argmax = _run_forward(
            weight, bias, slots, statistics, saved_rows=len(slots)
        )
        return pooled

    @staticmethod
    def backward(ctx: Any, *grad_output: Tensor) -> tuple[Tensor | None, ...]:
        gradient = torch.zeros(grad_output[0].shape[1], ctx.saved.shape[1])
        _backward(ctx.saved, ctx.argmax.view(np.uint32), grad_output[0].numpy(), gradient.numpy())
        return gradient[:, : ctx.features], gradient[:, ctx.features], None, None


def _run_forward(
    weight: Tensor, bias: Tensor, slots: Tensor, statistics: RunningMeanStd, saved_rows: int
) -> tuple[Tensor, Floats, Ints]:
    """Return the result and, for all rows or none, the `saved` and `argmax` of `_forward`."""
    channels, features = weight.shape
    weights = np.zeros((features + 1, _round_up(channels, 2 * WIDTH)), f32)
    weights[:-1, :channels] = weight.detach().numpy().T
    weights[-1, :channels] = bias.detach().numpy()
    shape = tuple(slots.shape)
    strides = slots.stride()
    last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    numbers = slots.as_strided((last + 1 if slots.numel() else 0,), (1,)).numpy()
    source = numbers, shape, strides, statistics.mean.numpy(), statistics.scale.numpy()
    pooled = np.empty((len(slots), weights.shape[1]), f32)
    saved = np.empty((1 + saved_rows * shape[2], _round_up(len(weights), WIDTH)), f32)
    argmax = np.empty((saved_rows, weights.shape[1]), np.int32)
    _forward(source, weights, pooled, saved, argmax)
    return torch.from_numpy(pooled[:, :channels]), saved, argmax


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
    _, features, slots = source.shape
    row_stride, feature_stride, slot_stride = source.strides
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
    for entry in range(0, features * slots, _FLOATS_PER_CACHE_LINE):
        simd.prefetch(own, _PREFETCH_ROWS * row_stride + entry)


@stage
def _normalise(source: _Source, raw: Floats, inputs: Floats, filled: Ints) -> int:
    """Write a row to `inputs [features, slots]`, list its filled slots, and count them."""
    count = 0
    _, features, slots = source.shape
    for first in range(0, slots, simd.width()):
        size = simd.full(f32(0))
        for feature in range(features):
            values = simd.load(raw, feature * slots + first)
            size += abs(values)
            if feature < len(inputs):
                normalised = (values - source.mean[feature]) * source.scale[feature]
                simd.store(inputs, (feature, first), simd.clip(normalised, -_CLIP_OBS, _CLIP_OBS))
        is_filled = (size > 0) & (simd.indices(first) < slots)
        count += simd.append_indices(filled, count, first, is_filled)
    return count


@stage
def _save_inputs(inputs: Floats, slot_ids: Indices, saved: Floats) -> None:
    """Write a slot to each row of `saved`: its features, a 1 for the bias, and zeros."""
    for index in range(len(saved)):
        slot = slot_ids[index]
        entry = saved[index]
        simd.store(entry, len(entry) - simd.width(), f32(0))
        for feature in range(len(inputs)):
            entry[feature] = inputs[feature, slot]
        entry[len(inputs)] = 1


@stage
def _fma(sums: Block, values: Block, weights: Vec) -> Block:
    return (
        sums[0] + values[0] * weights,
        sums[1] + values[1] * weights,
        sums[2] + values[2] * weights,
        sums[3] + values[3] * weights,
    )


@stage
def _linear(inputs: Floats, slot_ids: Indices, weights: Floats, left: int) -> tuple[Block, Block]:
    """Return two vectors of channels for each of a block of slots."""
    right = left + simd.width()
    bias = len(weights) - 1
    start = simd.load(weights, (bias, left))
    left_sums = start, start, start, start
    start = simd.load(weights, (bias, right))
    right_sums = start, start, start, start
    a = slot_ids[0]
    b = slot_ids[1]
    c = slot_ids[2]
    d = slot_ids[3]
    for feature in range(bias):
        values = inputs[feature, a], inputs[feature, b], inputs[feature, c], inputs[feature, d]
        left_sums = _fma(left_sums, values, simd.load(weights, (feature, left)))
        right_sums = _fma(right_sums, values, simd.load(weights, (feature, right)))
    return left_sums, right_sums


@stage
def _max(best: Vec, scores: Block) -> Vec:
    for offset in range(_SLOT_BLOCK):
        best = simd.maximum(scores[offset], best)
    return best


@stage
def _argmax(best: Vec, index: Vec, first: int, scores: Block) -> Vec:
    for offset in range(_SLOT_BLOCK):
        index = simd.select(scores[offset] > best, first + offset, index)
        best = simd.maximum(scores[offset], best)
    return index


@stage
def _pool_row(
    inputs: Floats, slot_ids: Indices, weights: Floats, pooled: Floats, argmax: Ints, entry: int
) -> None:
    """Find each channel's maximum. The argmax, if there is room for it, counts from `entry`."""
    for left in range(0, weights.shape[1], 2 * simd.width()):
        left_best = right_best = simd.full(f32(0))
        left_index = right_index = simd.indices(0) * 0
        for first in range(0, len(slot_ids), _SLOT_BLOCK):
            left_scores, right_scores = _linear(inputs, slot_ids[first:], weights, left)
            if len(argmax):
                left_index = _argmax(left_best, left_index, entry + first, left_scores)
                right_index = _argmax(right_best, right_index, entry + first, right_scores)
            left_best = _max(left_best, left_scores)
            right_best = _max(right_best, right_scores)
        simd.store(pooled, left, left_best)
        simd.store(pooled, left + simd.width(), right_best)
        if len(argmax):
            simd.store(argmax, left, left_index)
            simd.store(argmax, left + simd.width(), right_index)


@host_kernel
def _forward(fields: Any, weights: Floats, pooled: Floats, saved: Floats, argmax: Ints) -> None:
    """Fill `pooled`. The last row of `weights [features + 1, channels]` is the bias.

    If `argmax` has rows, they point into `saved`, where the filled slots are packed for the
    backward pass. Its entry 0 is zero, and is the argmax where ReLU gives zero.
    """
    source = _Source(*fields)
    _, features, slots = source.shape
    raw = np.zeros(features * slots + simd.PADDING, f32)
    inputs = np.zeros((len(source.mean), _round_up(slots, simd.width())), f32)
    filled = np.zeros(slots + simd.PADDING, np.int32)
    slot_ids = filled.view(np.uint32)
    saved[0] = 0
    end = 1
    for row in range(len(pooled)):
        _copy(source, row, raw)
        count = _normalise(source, raw, inputs, filled)
        for spare in range(_SLOT_BLOCK - 1):
            slot_ids[count + spare] = slot_ids[0]  # a repeat fills the last block, and never wins
        row_argmax = argmax[row] if len(argmax) else filled[:0]
        _pool_row(
            inputs, slot_ids[: _round_up(count, _SLOT_BLOCK)], weights, pooled[row], row_argmax, end
        )
        if len(argmax):
            _save_inputs(inputs, slot_ids, saved[end : end + count])
            end += count


@host_kernel
def _backward(saved: Floats, argmax: Indices, grad_output: Floats, gradient: Floats) -> None:
    """Add to `gradient [channels, features + 1]`, which is padded to whole vectors."""
    for row in range(len(grad_output)):
        for first in range(0, gradient.shape[1], simd.width()):
            for channel in range(len(gradient)):
                term = grad_output[row, channel] * simd.load(saved, (argmax[row, channel], first))
                total = simd.load(gradient, (channel, first)) + term
                simd.store(gradient, (channel, first), total)
