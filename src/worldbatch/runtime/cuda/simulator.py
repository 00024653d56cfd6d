"""Stands in for a GPU under `NUMBA_ENABLE_CUDASIM=1 NUMBA_DISABLE_JIT=1`, in the host's memory."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.runtime.cuda import compiler, dlpack
from worldbatch.runtime.cuda.device import Allocation, KernelCall
from worldbatch.util import machine


@dataclass(eq=False)
class _HostMemory(Allocation):
    content: NDArray[np.uint8]


class Simulator:
    """Runs each launch at once, as plain Python. See `Device`."""

    dl_device = (dlpack.CPU, 0)
    after_wait: Callable[[], None] | None = None

    def free_memory(self) -> int:
        return machine.free_memory()

    def allocate(self, nbytes: int) -> Allocation:
        content = np.zeros(nbytes, np.uint8)
        return _HostMemory(content.ctypes.data, content)

    allocate_pinned = allocate

    def clear(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def write(self, address: int, content: NDArray[Any]) -> None:
        ctypes.memmove(address, content.tobytes(), content.nbytes)

    def read(self, address: int, nbytes: int) -> NDArray[Any]:
        return np.frombuffer(bytearray(ctypes.string_at(address, nbytes)), np.uint8)

    def launch(self, call: KernelCall) -> None:
        compiler.simulate(call)

    def record(self, calls: Sequence[KernelCall]) -> Callable[[], None]:
        def replay() -> None:
            for call in calls:
                self.launch(call)

        return replay

    def is_capturing(self) -> bool:
        return False

    def from_dlpack(self, array: Any) -> dlpack.ForeignArray:
        return dlpack.from_dlpack(array, None)

    def wait(self) -> None: ...

    def make_stream_wait(self, stream: int | None) -> None: ...

    def hold(self, owner: object) -> None: ...
