"""How the host learns, without waiting, that a user's stage failed on a GPU."""

import ctypes
from collections.abc import Iterable
from typing import Any

from numba.core import types

from worldbatch.core.cpu.fingerprint import Fingerprint
from worldbatch.core.cpu.guards import line_of
from worldbatch.core.cpu.native import GLOBAL, I32, Call, lowered
from worldbatch.core.cuda.device import Device
from worldbatch.core.errors import InputError
from worldbatch.core.stage import Launch


def status_at(address: int) -> int:
    return ctypes.c_int32.from_address(int(address)).value


@lowered(status_at, lambda _: types.int32)
def _load_status(call: Call) -> Any:
    return call.builder.load(call.builder.inttoptr(call.integer(0), I32.as_pointer(GLOBAL)))


class Faults:
    """The status of a failed stage, which stays: the steps queued behind it cannot be undone.

    Attributes:
        words: The status's address on the GPU, where it stops the users' stages that follow, and
            in pinned memory, where the host polls it.
    """

    def __init__(self, device: Device, launches: Iterable[Launch]) -> None:
        self._launches = list(launches)
        self._memory = device.allocate(4), device.allocate_pinned(4)
        self.words = tuple(each.address for each in self._memory)

    def check(self) -> None:
        if not (status := status_at(self.words[1])):
            return
        for launch in self._launches:
            if line := line_of(status, Fingerprint(launch.stage, launch.when).users_functions):
                raise InputError(
                    f"{launch.name} failed on the GPU in this step or an earlier one, as by an "
                    f"index out of range or an endless loop ({line}); device='cpu' names the cause"
                )
        raise RuntimeError(f"a fault in worldbatch: a kernel ended with the status {status}")
