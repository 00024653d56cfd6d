"""Matrix products and elementwise functions on flat float32 buffers.

Kernels work on whole tiles, so a matrix needs room for `padded_rows` by `pitch_of` numbers. What
they write into that padding is junk, which no product sums over.
"""

from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.jit.trig import exp

# A tile is 6 rows by 2 vectors. Its 12 sums and their operands fill AVX2's 16 registers.
TILE_ROWS = 6
_Pair: TypeAlias = tuple[Vec, Vec]

CACHE_LINE = 16  # numbers


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    ELU = 2
    TANH = 3


class Matrix(NamedTuple):
    """Entry (row, column) is `numbers[row * pitch + column * stride]`."""

    numbers: Floats
    pitch: int
    stride: int


@stage
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@stage
def padded_rows(rows: int) -> int:
    return round_up(rows, TILE_ROWS)


@stage
def pitch_of(columns: int) -> int:
    """Return the numbers from row to row: an odd count of cache lines, so rows share no set."""
    return (round_up(columns, 2 * simd.PADDING) // CACHE_LINE | 1) * CACHE_LINE


@stage
def matrix_at(numbers: Floats, first: int, columns: int) -> Matrix:
    return Matrix(numbers[first:], pitch_of(columns), 1)


@stage
def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.numbers, matrix.stride, matrix.pitch)


@stage
def from_column(matrix: Matrix, column: int) -> Matrix:
    return Matrix(matrix.numbers[column:], matrix.pitch, matrix.stride)


@stage
def from_row(matrix: Matrix, row: int) -> Matrix:
    return Matrix(matrix.numbers[row * matrix.pitch :], matrix.pitch, matrix.stride)


@stage
def entry(numbers: Floats, index: int) -> Vec:
    """Read a number by an unsigned index, for which Numba adds no code to wrap it around."""
    return numbers[np.uint64(index)]


@stage
def _load_pair(numbers: Floats, at: int) -> _Pair:
    return simd.load(numbers, at), simd.load(numbers, at + simd.width())


@stage
def _fma(sums: _Pair, factor: Vec, vectors: _Pair) -> _Pair:
    return sums[0] + factor * vectors[0], sums[1] + factor * vectors[1]


@stage(inline=False)
def multiply_add(
    out: Matrix, left: Matrix, right: Matrix, rows: int, depth: int, columns: int
) -> None:
    """GEMM: `out [rows, columns] += left [rows, depth] @ right [depth, columns]`.

    Only `left` may be transposed. A tile of `out` stays in registers through the whole depth.
    """
    for column in range(0, columns, 2 * simd.width()):
        for row in range(0, rows, TILE_ROWS):
            corner = row * out.pitch + column
            a = _load_pair(out.numbers, corner)
            b = _load_pair(out.numbers, corner + out.pitch)
            c = _load_pair(out.numbers, corner + 2 * out.pitch)
            d = _load_pair(out.numbers, corner + 3 * out.pitch)
            e = _load_pair(out.numbers, corner + 4 * out.pitch)
            f = _load_pair(out.numbers, corner + 5 * out.pitch)
            for level in range(depth):
                vectors = _load_pair(right.numbers, level * right.pitch + column)
                at = row * left.pitch + level * left.stride
                # One factor at a time: with all six loaded first, the sums would spill.
                a = _fma(a, entry(left.numbers, at), vectors)
                b = _fma(b, entry(left.numbers, at + left.pitch), vectors)
                c = _fma(c, entry(left.numbers, at + 2 * left.pitch), vectors)
                d = _fma(d, entry(left.numbers, at + 3 * left.pitch), vectors)
                e = _fma(e, entry(left.numbers, at + 4 * left.pitch), vectors)
                f = _fma(f, entry(left.numbers, at + 5 * left.pitch), vectors)
            tile = a, b, c, d, e, f
            for offset in range(TILE_ROWS):
                at = corner + offset * out.pitch
                simd.store(out.numbers, at, tile[offset][0])
                simd.store(out.numbers, at + simd.width(), tile[offset][1])


@stage
def dot(left: Floats, right: Floats, count: int) -> Vec:
    """Past `count`, one of the two must hold zeros and the other finite numbers."""
    total = simd.full(f32(0))
    for at in range(0, count, simd.width()):
        total += simd.load(left, at) * simd.load(right, at)
    return simd.float_total(total)


@stage
def add_to(target: Floats, source: Floats, count: int) -> None:
    for at in range(0, count, simd.width()):
        simd.store(target, at, simd.load(target, at) + simd.load(source, at))


@stage
def fill_zeros(target: Floats, count: int) -> None:
    for at in range(count):
        target[at] = 0


@stage
def copy(target: Floats, source: Floats, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@stage
def activated(x: Vec, activation: int) -> Vec:
    """Apply an activation function. A NaN stays one, so that the loss shows it."""
    if activation == Activation.RELU:
        return simd.select(x < f32(0), f32(0), x)
    if activation == Activation.ELU:
        return simd.select(x < f32(0), exp(x) - f32(1), x)
    if activation == Activation.TANH:
        decay = exp(f32(-2) * abs(x))
        size = (f32(1) - decay) / (f32(1) + decay)
        return simd.select(x < f32(0), -size, simd.select(x > f32(0), size, x))
    return x


@stage
def slope(y: Vec, activation: int) -> Vec:
    """Return an activation function's derivative, from its output."""
    if activation == Activation.RELU:
        return simd.to_float(y > f32(0))
    if activation == Activation.ELU:
        return simd.minimum(y + f32(1), f32(1))
    if activation == Activation.TANH:
        return f32(1) - y * y
    return simd.full(f32(1))
