"""Kernels that move numbers between the state and other libraries' arrays."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.lower_tables import TableType
from worldbatch.jit.lowering import GLOBAL, I32, Call, lowered
from worldbatch.jit.stage import stage
from worldbatch.runtime.cuda.arrays import DeviceArray
from worldbatch.runtime.cuda.device import GridKernel, KernelCall
from worldbatch.runtime.cuda.runner import facts_of
from worldbatch.runtime.cuda.tables import opener

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_REALS = {"float16": ir.HalfType(), "float32": ir.FloatType(), "float64": ir.DoubleType()}
REALS = (*_REALS, "bfloat16")
TILE = 8  # entries, which at four bytes each fill one of the memory's sectors


def _pointer(call: Call, argument: int, kind: Any) -> Any:
    return call.builder.inttoptr(call.integer(argument), kind.as_pointer(GLOBAL))


def _reader(dtype: str) -> Callable[[int], Any]:
    """Return a function that reads the number at an address as a float32."""

    def read(address: int) -> Any:
        if dtype == "bfloat16":  # the upper half of a float32
            return np.frombuffer(bytes(2) + ctypes.string_at(address, 2), f32)[0]
        return f32(np.frombuffer(ctypes.string_at(address, np.dtype(dtype).itemsize), dtype)[0])

    @lowered(read, lambda _: types.float32)
    def emit(call: Call) -> Any:
        builder = call.builder
        single = ir.FloatType()
        if dtype == "bfloat16":
            upper = builder.zext(builder.load(_pointer(call, 0, ir.IntType(16))), I32)
            return builder.bitcast(builder.shl(upper, I32(16)), single)
        if dtype in _REALS:
            value = builder.load(_pointer(call, 0, _REALS[dtype]))
            return (builder.fptrunc if dtype == "float64" else builder.fpext)(value, single)
        value = builder.load(_pointer(call, 0, ir.IntType(8 * np.dtype(dtype).itemsize)))
        return (builder.uitofp if dtype.startswith("u") else builder.sitofp)(value, single)

    return read


def _mover(size: int) -> Callable[[int, int], None]:
    def move(target: int, source: int) -> None:
        ctypes.memmove(int(target), int(source), size)

    @lowered(move, lambda *_: types.none)
    def emit(call: Call) -> None:
        kind = ir.IntType(8 * size)
        call.builder.store(call.builder.load(_pointer(call, 1, kind)), _pointer(call, 0, kind))

    return move


@functools.cache
def action_taker(dtype: str, model_kind: TableType, state_kind: TableType) -> GridKernel:
    """Return a kernel over rows, which gives a bad action the nearest good value and counts it."""
    read = _reader(dtype)
    open_model = opener(model_kind)
    open_state = opener(state_kind)

    def take(row: int, models: int, states: int, source: int, down: int, across: int) -> None:
        model = open_model(models)
        state = open_state(states)
        is_bad = False
        for column in range(state.action.shape[1]):
            given = read(int(source + row * down + column * across))
            low = model.action_bounds[0, column]
            high = model.action_bounds[1, column]
            action = simd.clip(given if given == given else f32(0), low, high)
            state.action[row, column] = action
            is_bad = is_bad or action != given
        state.bad_actions[row] += is_bad

    return GridKernel("take_actions", stage(take), facts_of(model_kind, state_kind))


@functools.cache
def transposer(size: int, inward: bool = False) -> GridKernel:
    """Return a kernel that copies `[width, stride]` to `[rows, width]`, or if `inward`, back.

    Each block has a tile, so a warp reads and writes neighbouring entries without shared memory.
    """
    move = _mover(size)

    def transpose(index: int, target: int, source: int, rows: int, width: int, stride: int) -> None:
        tile = index // (TILE * TILE)
        across = (width + TILE - 1) // TILE
        down = int(np.int64(np.uint32(tile) // np.uint32(across)))  # faster than in 64 bits
        row = down * TILE + index // TILE % TILE
        column = (tile - down * across) * TILE + index % TILE
        if row < rows and column < width:
            by_rows = (row * width + column) * size
            by_columns = (column * stride + row) * size
            if inward:
                move(target + by_columns, source + by_rows)
            else:
                move(target + by_rows, source + by_columns)

    return GridKernel("transpose", stage(transpose))


@functools.cache
def copier(size: int) -> GridKernel:
    move = _mover(size)

    def copy(index: int, target: int, source: int, _c: int, _d: int, _e: int) -> None:
        move(target + index * size, source + index * size)

    return GridKernel("copy", stage(copy))


def copy_call(target: DeviceArray, source: DeviceArray) -> KernelCall:
    """Return the call that copies a row-major array to one stored with its rows last, or back."""
    rows = len(target)
    width = math.prod(target.shape[1:])
    size = target.dtype.itemsize
    if width == 1:
        return KernelCall(copier(size), rows, (target.address, source.address))
    inward = target.strides[0] == size
    stride = (target if inward else source).strides[-1] // size
    tiles = math.ceil(rows / TILE) * math.ceil(width / TILE)
    words = target.address, source.address, rows, width, stride
    return KernelCall(transposer(size, inward), tiles * TILE**2, words)


def _store_int(address: int, value: int) -> None:
    ctypes.c_int32.from_address(int(address)).value = int(value)


@lowered(_store_int, lambda *_: types.none)
def _emit_store_int(call: Call) -> None:
    call.builder.store(call.builder.trunc(call.integer(1), I32), _pointer(call, 0, I32))


@functools.cache
def negator() -> GridKernel:
    """Return a kernel that writes an int32 for each boolean: 0 for true, and 1 for false."""
    read = _reader("uint8")

    def negate(index: int, target: int, source: int, stride: int, _d: int, _e: int) -> None:
        _store_int(target + 4 * index, 0 if read(int(source + index * stride)) else 1)

    return GridKernel("negate", stage(negate))
