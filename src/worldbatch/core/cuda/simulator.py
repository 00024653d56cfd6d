"""Stands in for a GPU under `NUMBA_ENABLE_CUDASIM=1 NUMBA_DISABLE_JIT=1`, in the host's memory."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import machine
from worldbatch.core.cuda import compiler, dlpack
from worldbatch.core.cuda.device import Call, Memory


@dataclass(eq=False)
class _HostMemory(Memory):
    content: NDArray[np.uint8]


class Simulator:
    """Runs each launch at once, as plain Python. See `Device`."""

    place = (dlpack.CPU, 0)
    after_wait: Callable[[], None] | None = None

    def free_memory(self) -> int:
        return machine.free_memory()

    def allocate(self, nbytes: int) -> Memory:
        content = np.zeros(nbytes, np.uint8)
        return _HostMemory(content.ctypes.data, content)

    allocate_pinned = allocate

    def clear(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def write(self, address: int, content: NDArray[Any]) -> None:
        ctypes.memmove(address, content.tobytes(), content.nbytes)

    def read(self, address: int, nbytes: int) -> NDArray[Any]:
        return np.frombuffer(bytearray(ctypes.string_at(address, nbytes)), np.uint8)

    def launch(self, call: Call) -> None:
        compiler.simulate(call)

    def record(self, calls: Sequence[Call]) -> Callable[[], None]:
        def replay() -> None:
            for call in calls:
                self.launch(call)

        return replay

    def is_capturing(self) -> bool:
        return False

    def borrow(self, array: Any) -> dlpack.Borrowed:
        return dlpack.borrow(array, None)

    def wait(self) -> None: ...

    def hand_over(self, stream: int | None) -> None: ...

    def hold(self, owner: object) -> None: ...
