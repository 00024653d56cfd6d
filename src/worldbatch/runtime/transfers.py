"""Moves the first entries of each row of a state's array in and out, without leaving the device."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from worldbatch.runtime.cuda import dlpack, io_kernels
from worldbatch.runtime.cuda.arrays import DeviceArray, allocate_like
from worldbatch.runtime.cuda.runner import CudaRunner
from worldbatch.runtime.instance import Instance


def copy_out(instance: Instance[Any, Any], name: str, shape: tuple[int, ...]) -> Any:
    """Return a new array of this shape, on the device of the instance."""
    host = getattr(instance.state, name)
    width = math.prod(shape[1:])
    if not isinstance(runner := instance.runner, CudaRunner):
        return host[:, :width].reshape(shape).copy()
    like = np.broadcast_to(host.dtype.type(0), shape)
    copy = allocate_like(runner.device, {name: like})[name]
    _copy(_flattened(copy), _first_entries(runner, name, width))
    return copy


def copy_in(instance: Instance[Any, Any], name: str, values: Any) -> None:
    """Write a NumPy array, or a row-major `DeviceArray` of the array's own type."""
    width = math.prod(values.shape[1:])
    runner = instance.runner
    if isinstance(runner, CudaRunner) and isinstance(values, DeviceArray):
        _copy(_first_entries(runner, name, width), _flattened(values))
    else:
        getattr(instance.state, name)[:, :width] = values.reshape(len(values), width)
        runner.upload([name])


def _copy(target: DeviceArray, source: DeviceArray) -> None:
    if target.nbytes:
        target.device.launch(io_kernels.copy_call(target, source))


def _first_entries(runner: CudaRunner, name: str, width: int) -> DeviceArray:
    whole = runner.state.rows_first(name)
    return replace(whole, shape=(len(whole), width))


def _flattened(array: DeviceArray) -> DeviceArray:
    shape = len(array), math.prod(array.shape[1:])
    return replace(array, shape=shape, strides=dlpack.packed_strides(shape, array.dtype.itemsize))
