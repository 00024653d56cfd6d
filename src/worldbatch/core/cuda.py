"""Runs programs on CUDA, one grid a launch. No other module imports numba-cuda."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from worldbatch.core import blocks
from worldbatch.core.cpu.tables import directory, directory_at, table_types
from worldbatch.core.cpu.views import Reach, viewer
from worldbatch.core.episodes import Model, State
from worldbatch.core.errors import InputError, require
from worldbatch.core.runner import Programs
from worldbatch.core.stage import Launch, always
from worldbatch.core.table import Table

require("numba_cuda", "cuda")
from numba import config, cuda  # noqa: E402

_BLOCK = 128


def free_memory() -> int:
    if not cuda.is_available():
        raise InputError("device is 'cuda', but no NVIDIA driver and GPU were found")
    free = cuda.current_context().get_memory_info().free
    return int(min(free, 2**62))  # the simulator's is infinite


def grid_function(launch: Launch, model: type[Table], state: type[Table]) -> Callable[..., None]:
    """Return the launch as a kernel with one thread an index. It takes `_OnDevice.handle`s."""
    stage, when = launch.stage, launch.when or always
    kinds: Any = table_types(*(launch.tables or (model, state)))
    open_model, open_state = (_itself if config.ENABLE_CUDASIM else directory_at(k) for k in kinds)
    view_model, view_state = (
        blocks.view if config.ENABLE_CUDASIM else viewer(kind, Reach.GRID) for kind in kinds
    )

    def grid(model: Any, state: Any, count: int) -> None:
        index = cuda.grid(1)
        if index < count and when(open_model(model), open_state(state), index):
            stage(open_model(model), open_state(state), index)

    def grid_of_worlds(model: Any, state: Any, count: int) -> None:
        world = cuda.grid(1)
        if world < count:
            stage(view_model(open_model(model), 0), view_state(open_state(state), world))

    return grid_of_worlds if launch.over == "blocks" else grid


def _itself(table: Table) -> Table:
    return table


@functools.cache
def _kernel(launch: Launch, model: type[Table], state: type[Table]) -> Any:
    return cuda.jit(grid_function(launch, model, state))


class _OnDevice:
    """A copy of a table.

    Attributes:
        handle: The address of its directory. The simulator, which runs Python, gets a table.
    """

    def __init__(self, table: Table) -> None:
        self.arrays = {name: cuda.to_device(stored) for name, stored in table.storage.items()}
        self.handle: Any
        if config.ENABLE_CUDASIM:
            self.handle = table.over({name: each._ary for name, each in self.arrays.items()})
            return
        addresses = {name: _address(each) for name, each in self.arrays.items()}
        self._directory = cuda.to_device(directory(table, addresses=addresses))
        self.handle = _address(self._directory)


def _address(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


class CudaRunner:
    """Keeps the model and the state on the GPU, and copies what the host asks for."""

    def __init__(self, model: Model, state: State, programs: Programs) -> None:
        self._programs, self._model, self._host = programs, model.storage, state.storage
        self._types: tuple[Any, Any] = type(model), type(state)
        self._rows, self._worlds = len(model.world), len(model.first_row) - 1
        self._tables = [_OnDevice(model), _OnDevice(state)]

    def run(self, program: str) -> None:
        handles = [table.handle for table in self._tables]
        for launch in self._programs[program]:
            count = self._rows if launch.over == "rows" else self._worlds
            block = min(count, _BLOCK)
            _kernel(launch, *self._types)[-(-count // block), block](*handles, count)

    def upload(self, names: Iterable[str]) -> None:
        for name in names:
            if self._host[name].size:
                self._tables[1].arrays[name].copy_to_device(self._host[name])

    def upload_model(self, parts: Iterable[tuple[str, slice]]) -> None:
        for name, part in parts:
            if self._model[name][part].size:
                self._tables[0].arrays[name][part].copy_to_device(self._model[name][part])

    def download(self, names: Iterable[str]) -> None:
        for name in names:
            if self._host[name].size:
                self._tables[1].arrays[name].copy_to_host(self._host[name])

    def close(self) -> None:
        self._tables.clear()
