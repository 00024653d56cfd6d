"""Tables in a GPU's memory."""

import ctypes
import weakref
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numba import config
from numpy.typing import NDArray

from worldbatch.jit import blocks
from worldbatch.jit.lower_tables import (
    Reach,
    TableType,
    entry_indices,
    pointer_table,
    table_at,
    viewer,
)
from worldbatch.jit.tables import Table
from worldbatch.runtime.cuda.arrays import DeviceArray, allocate_like, to_device
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.cuda.dlpack import packed_strides

# The simulator runs plain Python, which needs the table itself behind a pointer table's address.
_by_address: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()


def opener(kind: TableType) -> Callable[[int], Any]:
    """Return what gives a kernel the table whose pointer table is at an address."""
    return _by_address.__getitem__ if config.ENABLE_CUDASIM else table_at(kind)


def world_viewer(kind: TableType) -> Callable[[Any, int], Any]:
    return blocks.world_view if config.ENABLE_CUDASIM else viewer(kind, Reach.GRID)


def _on_host(simulated: DeviceArray) -> NDArray[Any]:
    content = (ctypes.c_char * simulated.nbytes).from_address(simulated.address)
    return np.ndarray(simulated.shape, simulated.dtype, memoryview(content))


class DeviceTable:
    """A copy of a table. In a state, the arrays that `Field.interleaves` have their rows last.

    Attributes:
        address: That of the pointer table, which kernels take.
        stored: Each array as it lies in the GPU's memory.
    """

    def __init__(self, device: Device, host: Table, interleaved: bool) -> None:
        self.host = host
        self._device = device
        self._transposed = {
            name for name, field in host.fields.items() if interleaved and field.interleaves
        }
        self._mirrors: dict[str, NDArray[Any]] = {}
        self.stored: dict[str, DeviceArray] = {}
        self._pointers = to_device(device, np.zeros(len(entry_indices(host.fields)), np.int64))
        self.address = self._pointers.address
        self.reallocate(host.storage)

    def reallocate(self, names: Collection[str]) -> None:
        """Make new copies of these arrays of the host. The others stay where they are."""
        if not names:
            return
        host = self.host
        mirrors = {
            name: np.moveaxis(stored, 0, -1) if name in self._transposed else stored
            for name, stored in host.storage.items()
            if name in names
        }
        self._mirrors |= mirrors
        self.stored |= allocate_like(self._device, mirrors)
        addresses = {name: each.address for name, each in self.stored.items()}
        self._device.write(self.address, pointer_table(host, addresses=addresses))
        self.upload(name for name, stored in mirrors.items() if stored.any())
        if config.ENABLE_CUDASIM:
            views = {name: _on_host(each) for name, each in self.stored.items()}
            views |= {name: np.moveaxis(views[name], -1, 0) for name in self._transposed}
            self._simulated = _by_address[self.address] = host.over(views)

    def counterpart(self, name: str, view: NDArray[Any]) -> DeviceArray:
        """Return the GPU's entries for a view of the host's array, which is not interleaved."""
        offset = view.ctypes.data - self._mirrors[name].ctypes.data if view.size else 0
        whole = self.stored[name]
        return replace(
            whole, shape=view.shape, strides=view.strides, address=whole.address + offset
        )

    def rows_first(self, name: str) -> DeviceArray:
        """Return a view, in the host's shape, of a state's array that has an entry a row."""
        stored = self.stored[name]
        shape = getattr(self.host, name).shape
        size = stored.dtype.itemsize
        strides = size, *packed_strides(shape[1:], stored.shape[-1] * size)
        return replace(stored, shape=shape, strides=strides)

    def upload(self, names: Iterable[str], part: slice = slice(0, None)) -> None:
        for name in names:
            if (content := self._mirrors[name][part]).size:
                target = self.stored[name]
                self._device.write(target.address + part.start * target.strides[0], content)

    def download(self, names: Iterable[str]) -> None:
        for name in names:
            self._mirrors[name][...] = self.stored[name]
