"""Takes actions and hands out results without leaving the GPU."""

import itertools
import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from worldbatch.core.cpu.tables import table_types
from worldbatch.core.cuda import dlpack, transfers
from worldbatch.core.cuda.arrays import DeviceArray, allocate_like
from worldbatch.core.cuda.device import Call
from worldbatch.core.cuda.runner import CudaRunner
from worldbatch.core.episodes import State
from worldbatch.core.errors import Error, InputError
from worldbatch.core.spaces import ActionReader


class CudaPort:
    """See `core.ports.Port`. Results are copies in the usual order, apart from the state."""

    def __init__(
        self, runner: CudaRunner, state: State, space: Space[Any], names: Sequence[str], copy: bool
    ) -> None:
        self._runner = runner
        self._device = runner.device
        self._copy = copy
        self._reader = ActionReader(space, state.action)
        self._state = state
        self._names = names
        self._kinds = table_types(type(runner.model.host), type(state), interleaved=True)
        self._trays = [_Tray(runner, names) for _ in range(1 + copy)]

    def take(self, actions: Any) -> None:
        if self._copy and self._device.is_capturing():
            raise Error("inside a CUDA graph's capture, an env needs copy=False")
        if not self._is_on_device(actions):
            self._reader.read(actions)
            self._runner.upload(["action"])
            return
        try:
            given = self._device.borrow(actions)
        except (BufferError, RuntimeError) as error:
            raise InputError(f"actions cannot be read through DLPack: {error}") from None
        is_real = given.dtype in transfers.REALS
        kind = "f" if is_real else "i" if given.dtype in transfers.INTEGERS else "?"
        self._reader.check(kind, given.dtype, given.shape)
        tables = self._runner.model.address, self._runner.state.address
        words = *tables, given.address, given.strides[0], _column_stride(given)
        kernel = transfers.action_taker(given.dtype, *self._kinds)
        self._device.launch(Call(kernel, given.shape[0], words))
        self._device.hold(given.capsule)

    def results(self) -> dict[str, Any]:
        tray = next((each for each in self._trays if not (self._copy and each.is_lent())), None)
        if tray is None:
            self._trays.append(tray := _Tray(self._runner, self._names))
        tray.fill()
        return tray.lend()

    def counts(self) -> dict[str, int]:
        self._runner.download(["bad_actions"])
        return {"bad_actions": int(self._state.bad_actions.sum())}

    def _is_on_device(self, actions: Any) -> bool:
        if isinstance(actions, np.ndarray) or not hasattr(actions, "__dlpack_device__"):
            return False
        kind, index = actions.__dlpack_device__()
        if kind == dlpack.CUDA and index != self._device.place[1]:
            raise InputError(f"actions are on GPU {index}, and the env on {self._device.place[1]}")
        return bool(kind == self._device.place[0])


def _column_stride(given: dlpack.Borrowed) -> int:
    """Return the bytes from one number of a row's action to the next."""
    axes = [axis for axis in zip(given.shape[1:], given.strides[1:], strict=True) if axis[0] > 1]
    if any(outer[1] != math.prod(inner) for outer, inner in itertools.pairwise(axes)):
        raise InputError("actions with several axes in a row must be contiguous")
    return axes[-1][1] if axes else 0


class _Lease:
    """Lives while anybody holds an array of a tray."""


class _Tray:
    """Room for one step's results."""

    def __init__(self, runner: CudaRunner, names: Sequence[str]) -> None:
        state = runner.state
        self._arrays = allocate_like(runner.device, {n: getattr(state.host, n) for n in names})
        calls = [
            _delivery(each, state.stored[n]) for n, each in self._arrays.items() if each.nbytes
        ]
        self.fill = runner.device.record(calls)
        self._lease: weakref.ref[_Lease] = weakref.ref(_Lease())

    def is_lent(self) -> bool:
        return self._lease() is not None

    def lend(self) -> dict[str, DeviceArray]:
        self._lease = weakref.ref(lease := _Lease())
        return {n: replace(each, owner=(each.owner, lease)) for n, each in self._arrays.items()}


def _delivery(target: DeviceArray, source: DeviceArray) -> Call:
    """Return the call that copies an array whose rows are last to one whose rows are first."""
    rows = len(target)
    width = math.prod(target.shape[1:])
    size = target.dtype.itemsize
    if width == 1:
        return Call(transfers.copier(size), rows, (target.address, source.address))
    tiles = math.ceil(rows / transfers.TILE) * math.ceil(width / transfers.TILE)
    words = target.address, source.address, rows, width, source.shape[-1]
    return Call(transfers.transposer(size), tiles * transfers.TILE**2, words)
