"""Runs programs on a GPU, each as one CUDA graph, and learns without waiting of a failed stage."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numba import config
from numba.core import types
from numpy.typing import NDArray

from worldbatch.jit.compiler import kernel_of
from worldbatch.jit.fingerprint import Fingerprint
from worldbatch.jit.guards import line_of
from worldbatch.jit.lower_tables import TableType, table_types
from worldbatch.jit.lowering import GLOBAL, I32, Call, lowered
from worldbatch.jit.stage import Launch, always, stage
from worldbatch.jit.tables import Table
from worldbatch.runtime.cuda.arrays import DeviceArray
from worldbatch.runtime.cuda.device import Device, GridKernel, KernelCall
from worldbatch.runtime.cuda.tables import DeviceTable, opener, world_viewer
from worldbatch.runtime.runner import Programs
from worldbatch.util.errors import InputError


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


class CudaRunner:
    """Keeps the model and the state on the GPU, and copies only what the host asks for."""

    def __init__(
        self,
        device: Device,
        model: Table,
        state: Table,
        programs: Programs,
        later: Collection[str] = (),
    ) -> None:
        """Compile the programs, but for those in `later`, which wait for their first run."""
        self.device = device
        self._programs = programs
        self._types = (type(model), type(state))
        self.model = DeviceTable(device, model, interleaved=False)
        self.state = DeviceTable(device, state, interleaved=True)
        self._faults = Faults(device, itertools.chain(*programs.values()))
        device.after_wait = self._faults.check
        self._graphs = {name: self._record(name) for name in programs if name not in later}

    def _record(self, program: str) -> Callable[[], None]:
        launches = (each for launch in self._programs[program] for each in launch.on_grid())
        calls = map(self._call, launches)
        return self.device.record([call for call in calls if call.threads])

    def _call(self, launch: Launch) -> KernelCall:
        count = int(self.state.host.values["rows" if launch.over == "rows" else "worlds"])
        items = int(launch.items(self.model.host, self.state.host)) if launch.items else 1
        words = self.model.address, self.state.address, count, *self._faults.words
        return KernelCall(grid_kernel_of(launch, *self._types), count * items, words)

    def run(self, program: str, repeats: int = 1) -> None:
        self._faults.check()
        if program not in self._graphs:
            self._graphs[program] = self._record(program)
        for _ in range(repeats):
            self._graphs[program]()

    def reprogram(self, programs: Programs, resized: Collection[str]) -> None:
        self.state.reallocate(resized)
        self._programs = programs
        self._graphs.clear()

    def upload(self, names: Iterable[str]) -> None:
        self.state.upload(names)

    def upload_model(self, parts: Iterable[tuple[str, slice]]) -> None:
        for name, part in parts:
            self.model.upload([name], part)

    def download(self, names: Iterable[str]) -> None:
        self.state.download(names)

    def live(self, name: str, view: NDArray[Any]) -> DeviceArray:
        return self.state.counterpart(name, view)

    def close(self) -> None:
        self._graphs.clear()
        self.device.after_wait = None
        del self.model, self.state, self._faults


def facts_of(*kinds: TableType) -> tuple[object, ...]:
    records = (field.record for kind in kinds for field in kind.fields.values())
    return (*(kind.name for kind in kinds), *records)


def grid_kernel_of(launch: Launch, model: type[Table], state: type[Table]) -> GridKernel:
    """Return the launch with a thread for each row, world or item.

    It takes the tables' addresses, and the count of rows or worlds.
    """
    model, state = launch.tables or (model, state)
    is_users = bool(Fingerprint(launch.stage, launch.when).users_functions)
    if is_users and not config.DISABLE_JIT:  # what the CPU refuses would go wrong here unseen
        kernel_of(launch, model, state).load()
    return _kernel(launch, *table_types(model, state, interleaved=True), is_users)


@functools.cache
def _kernel(
    launch: Launch, model_kind: TableType, state_kind: TableType, is_users: bool
) -> GridKernel:
    work = launch.stage
    when = launch.when or always
    open_model = opener(model_kind)
    open_state = opener(state_kind)
    view_model = world_viewer(model_kind)
    view_state = world_viewer(state_kind)

    def for_index(index: int, model: int, state: int, _c: int, _d: int, _e: int) -> None:
        if when(open_model(model), open_state(state), index):
            work(open_model(model), open_state(state), index)

    def for_world(world: int, model: int, state: int, _c: int, _d: int, _e: int) -> None:
        constants = view_model(open_model(model), 0)
        data = view_state(open_state(state), world)
        if when(constants, data):
            work(constants, data)

    def for_item(thread: int, model: int, state: int, count: int, _d: int, _e: int) -> None:
        # A warp has one item of neighbouring rows, whose numbers lie side by side.
        item = int(np.int64(np.uint64(thread) // np.uint64(count)))
        index = thread - item * count
        if when(open_model(model), open_state(state), index):
            work(open_model(model), open_state(state), index, item, item + 1)

    body = stage(for_item if launch.items else for_world if launch.over == "blocks" else for_index)

    def until_fault(index: int, model: int, state: int, count: int, status: int, _e: int) -> None:
        if not status_at(status):
            body(index, model, state, count, 0, 0)

    facts = facts_of(model_kind, state_kind)
    return GridKernel(launch.name, stage(until_fault) if is_users else body, facts, is_users)
