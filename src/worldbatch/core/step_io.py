"""Where actions enter an env and results leave it, on the host or without leaving the GPU."""

import itertools
import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Space

from worldbatch.core.episodes import State
from worldbatch.core.spaces import ActionReader
from worldbatch.jit.lower_tables import table_types
from worldbatch.runtime.cuda import dlpack, io_kernels
from worldbatch.runtime.cuda.arrays import DeviceArray, allocate_like
from worldbatch.runtime.cuda.device import KernelCall
from worldbatch.runtime.cuda.runner import CudaRunner
from worldbatch.util.errors import Error, InputError


class StepIO(Protocol):
    def take(self, actions: Any) -> None:
        """Let the next step see these actions, or raise and change nothing."""

    def results(self) -> dict[str, Any]:
        """Return the state's outputs by name, as arrays of the device."""

    def own(self) -> dict[str, Any]:
        """Return them where they lie in the state, to be read before the next step."""

    def counts(self) -> dict[str, int]: ...


class HostIO:
    def __init__(self, state: State, space: Space[Any], names: Sequence[str], copy: bool) -> None:
        self._reader = ActionReader(space, state.action)
        self._copy = copy
        self._outputs = [(name, getattr(state, name)) for name in names]

    def take(self, actions: Any) -> None:
        self._reader.read(actions)

    def results(self) -> dict[str, Any]:
        return {name: each.copy() if self._copy else each.view() for name, each in self._outputs}

    def own(self) -> dict[str, Any]:
        return dict(self._outputs)

    def counts(self) -> dict[str, int]:
        return {}


class CudaIO:
    """A `StepIO` on a GPU. Results are row-major copies, apart from the state."""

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
        self._buffers = [_OutputBuffers(runner, names) for _ in range(1 + copy)]

    def take(self, actions: Any) -> None:
        if self._copy and self._device.is_capturing():
            raise Error("inside a CUDA graph's capture, an env needs copy=False")
        if not self._is_on_device(actions):
            self._reader.read(actions)
            self._runner.upload(["action"])
            return
        try:
            given = self._device.from_dlpack(actions)
        except (BufferError, RuntimeError) as error:
            raise InputError(f"actions cannot be read through DLPack: {error}") from None
        is_real = given.dtype in io_kernels.REALS
        kind = "f" if is_real else "i" if given.dtype in io_kernels.INTEGERS else "?"
        self._reader.check(kind, given.dtype, given.shape)
        tables = self._runner.model.address, self._runner.state.address
        words = *tables, given.address, given.strides[0], _column_stride(given)
        kernel = io_kernels.action_taker(given.dtype, *self._kinds)
        self._device.launch(KernelCall(kernel, given.shape[0], words))
        self._device.hold(given.capsule)

    def results(self) -> dict[str, Any]:
        buffers = next(
            (each for each in self._buffers if not (self._copy and each.is_in_use())), None
        )
        if buffers is None:
            self._buffers.append(buffers := _OutputBuffers(self._runner, self._names))
        buffers.fill()
        return buffers.hand_out()

    def own(self) -> dict[str, Any]:
        return {name: self._runner.state.rows_first(name) for name in self._names}

    def counts(self) -> dict[str, int]:
        self._runner.download(["bad_actions"])
        return {"bad_actions": int(self._state.bad_actions.sum())}

    def _is_on_device(self, actions: Any) -> bool:
        if isinstance(actions, np.ndarray) or not hasattr(actions, "__dlpack_device__"):
            return False
        kind, index = actions.__dlpack_device__()
        if kind == dlpack.CUDA and index != self._device.dl_device[1]:
            raise InputError(
                f"actions are on GPU {index}, and the env on {self._device.dl_device[1]}"
            )
        return bool(kind == self._device.dl_device[0])


def _column_stride(given: dlpack.ForeignArray) -> int:
    """Return the bytes from one number of a row's action to the next."""
    axes = [axis for axis in zip(given.shape[1:], given.strides[1:], strict=True) if axis[0] > 1]
    if any(outer[1] != math.prod(inner) for outer, inner in itertools.pairwise(axes)):
        raise InputError("actions with several axes in a row must be contiguous")
    return axes[-1][1] if axes else 0


class _InUse:
    """Lives while anybody holds one of a set of output buffers."""


class _OutputBuffers:
    """Room for one step's results."""

    def __init__(self, runner: CudaRunner, names: Sequence[str]) -> None:
        state = runner.state
        self._arrays = allocate_like(runner.device, {n: getattr(state.host, n) for n in names})
        calls = [
            io_kernels.copy_call(each, state.rows_first(name))
            for name, each in self._arrays.items()
            if each.nbytes
        ]
        self.fill = runner.device.record(calls)
        self._in_use: weakref.ref[_InUse] = weakref.ref(_InUse())

    def is_in_use(self) -> bool:
        return self._in_use() is not None

    def hand_out(self) -> dict[str, DeviceArray]:
        self._in_use = weakref.ref(in_use := _InUse())
        return {n: replace(each, owner=(each.owner, in_use)) for n, each in self._arrays.items()}
