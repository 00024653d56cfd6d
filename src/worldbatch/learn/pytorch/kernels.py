"""The Deep Sets encoder for torch, which on the CPU runs the fused stages of `native.slots`.

Plain torch writes `[rows, slots, channels]` and reads it back twice.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from worldbatch.jit import simd
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints
from worldbatch.learn.native import slots as fused
from worldbatch.learn.native.linalg import Matrix, copy, round_up
from worldbatch.learn.native.network import argmax_pitch, saved_pitch
from worldbatch.learn.pytorch.normaliser import RunningMeanStd, filled_slots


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
        rows, channels = grad_output[0].shape
        deltas = torch.zeros(rows, ctx.argmax.shape[1])
        deltas[:, :channels] = grad_output[0]
        weight = torch.zeros(channels, saved_pitch(ctx.features))
        bias = torch.zeros(deltas.shape[1])
        _backward(ctx.saved, ctx.argmax, deltas.numpy(), weight.numpy(), bias.numpy())
        return weight[:, : ctx.features], bias[:channels], None, None


def _run_forward(
    weight: Tensor, bias: Tensor, slots: Tensor, statistics: RunningMeanStd, saved_rows: int
) -> tuple[Tensor, Floats, Ints]:
    """Return the result and, for all rows or none, what `fused.PoolArgmax` holds."""
    channels, features = weight.shape
    weights = np.zeros((features + 1, argmax_pitch(channels)), f32)
    weights[:-1, :channels] = weight.detach().numpy().T
    weights[-1, :channels] = bias.detach().numpy()
    shape = tuple(slots.shape)
    strides = slots.stride()
    last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    numbers = slots.as_strided((last + 1 if slots.numel() else 0,), (1,)).numpy()
    pooled = np.empty((len(slots), weights.shape[1]), f32)
    saved = np.zeros((saved_rows, (1 + shape[2]) * saved_pitch(features)), f32)
    argmax = np.empty((saved_rows, weights.shape[1]), np.int32)
    moments = statistics.mean.numpy(), statistics.scale.numpy()
    _forward((numbers, shape, strides, *moments, weights, channels, pooled, saved, argmax))
    return torch.from_numpy(pooled[:, :channels]), saved, argmax


class _Arrays(NamedTuple):
    """Of the forward pass. Python passes a plain tuple, since Numba is slow to take in a named one.

    Attributes:
        numbers: The slots, flat. Their `shape` and `strides` are by rows, features and slots.
        weights: `[features + 1, channels]`, padded, with the bias last.
    """

    numbers: Floats
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    mean: Floats
    scale: Floats
    weights: Floats
    channels: int
    pooled: Floats
    saved: Floats
    argmax: Ints


@stage
def _pool_rows(given: _Arrays, weights: Matrix, raw: Floats, scratch: Floats, ids: Ints) -> None:
    rows, features, slots = given.shape
    row_stride, feature_stride, slot_stride = given.strides
    bias = given.weights[-1]
    for row in range(rows):
        own = given.numbers[row * row_stride :]
        if feature_stride == slots and slot_stride == 1:
            copy(raw, own, features * slots)
        else:
            for feature in range(features):
                for slot in range(slots):
                    raw[feature * slots + slot] = own[feature * feature_stride + slot * slot_stride]
        filled = fused.normalise_slots(raw, features, slots, given.mean, given.scale, scratch, ids)
        if len(given.saved):
            saved = Matrix(given.saved[row], saved_pitch(filled.features), 1)
            kept = fused.PoolArgmax(saved, given.argmax[row])
            fused.pool_and_save(filled, weights, bias, given.channels, given.pooled[row], kept)
        else:
            fused.pool(filled, weights, bias, given.channels, given.pooled[row])


@host_kernel
def _forward(fields: Any) -> None:
    given = _Arrays(*fields)
    _, features, slots = given.shape
    raw = np.zeros(features * slots + simd.PADDING, f32)
    scratch = np.zeros(features * round_up(slots, simd.PADDING), f32)
    ids = np.zeros(slots + simd.PADDING, np.int32)
    _pool_rows(
        given, Matrix(given.weights.reshape(-1), given.weights.shape[1], 1), raw, scratch, ids
    )


@host_kernel
def _backward(saved: Floats, argmax: Ints, deltas: Floats, weight: Floats, bias: Floats) -> None:
    channels, pitch = weight.shape
    matrix = Matrix(weight.reshape(-1), pitch, 1)
    for row in range(len(deltas)):
        kept = fused.PoolArgmax(Matrix(saved[row], pitch, 1), argmax[row])
        fused.add_pool_gradient(kept, deltas[row], pitch, channels, matrix, bias)
