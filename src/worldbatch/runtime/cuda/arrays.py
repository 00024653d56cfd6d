"""The arrays that an env on a GPU hands out."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from worldbatch.runtime.cuda import dlpack
from worldbatch.runtime.cuda.device import Device

_ALIGNMENT = 256  # bytes, as DLPack asks


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Numbers on a GPU. It does no arithmetic: hand it to the library of your choice.

    `torch.from_dlpack`, `jax.dlpack.from_dlpack` and `cupy.from_dlpack` take it without a copy or
    a wait. `numpy.asarray` waits for the GPU, and copies it to the host.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] = field(repr=False)  # bytes
    address: int = field(repr=False)
    device: Device = field(repr=False)
    owner: object = field(repr=False)  # keeps the memory

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a NumPy array."""
        return np.asarray, (np.asarray(self),)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dl_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device and dl_device[0] == dlpack.CPU and copy is not False:
            return np.asarray(self).__dlpack__(max_version=max_version)
        if copy or tuple(dl_device or self.device.dl_device) != self.device.dl_device:
            raise BufferError("a DeviceArray supports only zero-copy export on its own device")
        self.device.make_stream_wait(stream)
        layout = self.address, self.dtype, self.shape, self.strides
        return dlpack.to_dlpack(self.owner, self.device.dl_device, *layout, max_version)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        if not self.nbytes:
            return np.zeros(self.shape, dtype or self.dtype)
        last = int(np.dot(np.subtract(self.shape, 1), self.strides))
        content = self.device.read(self.address, last + self.dtype.itemsize)
        array = np.ndarray(self.shape, self.dtype, content, strides=self.strides)
        return np.ascontiguousarray(array, dtype)


def allocate_like(device: Device, arrays: Mapping[str, NDArray[Any]]) -> dict[str, DeviceArray]:
    """Return zeroed, contiguous arrays of the same shapes and types, in one allocation."""
    sizes = [each.nbytes + -each.nbytes % _ALIGNMENT for each in arrays.values()]
    memory = device.allocate(sum(sizes))
    addresses = itertools.accumulate(sizes, initial=memory.address)
    return {
        name: DeviceArray(
            like.shape,
            like.dtype,
            dlpack.packed_strides(like.shape, like.itemsize),
            address,
            device,
            memory,
        )
        for (name, like), address in zip(arrays.items(), addresses, strict=False)
    }


def to_device(device: Device, content: NDArray[Any]) -> DeviceArray:
    array = allocate_like(device, {"": content})[""]
    device.write(array.address, content)
    return array


def as_device_array(device: Device, array: Any) -> DeviceArray:
    """Return another library's array on this device as one of ours, without a copy."""
    given = device.from_dlpack(array)
    device.hold(given.capsule)  # which also marks the work that made it, for `make_stream_wait`
    dtype = np.dtype(given.dtype)
    return DeviceArray(given.shape, dtype, given.strides, given.address, device, given.capsule)
