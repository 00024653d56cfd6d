"""DLPack capsules, which carry an array from one library to another."""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

# types of device
CPU = 1
CUDA = 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
# By a capsule's name, the bytes ahead of its tensor: a version, a context, a deleter and flags.
_HEADER_BYTES = {b"dltensor": 0, b"dltensor_versioned": 32}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("dl_device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


class ForeignArray(NamedTuple):
    """Another library's array, which is good while `capsule` lives. Strides are in bytes."""

    capsule: object
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Keeper(np.ndarray[Any, Any]):
    owner: object


def to_dlpack(
    owner: object,
    dl_device: tuple[int, int],
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    max_version: tuple[int, int] | None,
) -> object:
    """Return a capsule that keeps `owner` alive. It is NumPy's own, pointed at the device."""
    keeper = _Keeper(shape, dtype, bytearray(dtype.itemsize), strides=(0,) * len(shape))
    keeper.owner = owner
    capsule = keeper.__dlpack__(max_version=max_version)
    tensor = _tensor_in(capsule)
    tensor.data = address
    tensor.offset = 0
    tensor.dl_device[:] = dl_device
    for axis, stride in enumerate(strides if tensor.strides else ()):
        tensor.strides[axis] = stride // dtype.itemsize
    return capsule


def packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def from_dlpack(array: Any, stream: int | None) -> ForeignArray:
    """Take an array, which is ready for work on `stream`."""
    capsule = array.__dlpack__(stream=stream)
    tensor = _tensor_in(capsule)
    shape = tuple(tensor.shape[: tensor.ndim])
    size = tensor.bits // 8
    strides = tensor.strides[: tensor.ndim] if tensor.strides else packed_strides(shape, 1)
    dtype = f"{_KINDS.get(tensor.kind, 'other')}{tensor.bits}"
    address = tensor.data + tensor.offset
    return ForeignArray(capsule, address, dtype, shape, tuple(size * each for each in strides))


def _tensor_in(capsule: object) -> _Tensor:
    name = _name_of(capsule)
    return _Tensor.from_address(_pointer_in(capsule, name) + _HEADER_BYTES[name])
