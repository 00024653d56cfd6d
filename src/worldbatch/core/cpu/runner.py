"""Runs programs on CPU threads."""

import itertools
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.cpu.compiler import kernel_address
from worldbatch.core.cpu.fingerprint import Fingerprint
from worldbatch.core.cpu.guards import line_of
from worldbatch.core.cpu.pool import KernelError, Pool
from worldbatch.core.cpu.system import Words
from worldbatch.core.cpu.tables import directory
from worldbatch.core.cpu.vectors import WIDTH
from worldbatch.core.errors import InputError
from worldbatch.core.runner import Programs
from worldbatch.core.table import Ints, Table

_CHUNKS_PER_THREAD = 16  # enough to even out unequal worlds
_MOST_ROWS_IN_CHUNK = 128  # so that a chunk stays in the cache from one kernel to the next


class CpuRunner:
    """Takes each chunk of worlds through a whole program, on the host's own arrays.

    A chunk starts at a multiple of `together` worlds. Where launches are over blocks it is one
    block, for which the thread's workspace holds good from one launch to the next.
    """

    def __init__(
        self,
        model: Table,
        state: Table,
        programs: Programs,
        threads: int,
        together: int = 1,
        later: Collection[str] = (),
    ) -> None:
        """Compile the programs, but for those in `later`, which wait for their first run."""
        self._programs = programs
        self._types = (type(model), type(state))
        self._kernels = {name: self._compile(name) for name in programs if name not in later}
        directories = [(directory(model), directory(state, team)) for team in range(threads)]
        pointers = np.array([[each.ctypes.data for each in pair] for pair in directories], np.int64)
        # Kernels hold these by address only.
        self._kept = model.arrays(), state.arrays(), directories, pointers
        longest = max(map(len, programs.values()))
        if any(launch.over == "blocks" for launch in itertools.chain(*programs.values())):
            worlds = state.count_worlds()
            chunks = np.append(np.arange(0, worlds, WIDTH), worlds).astype(np.int64)
        else:
            chunks = _chunks(model.arrays()["first_row"], threads, together)
        self._pool = Pool([pair.ctypes.data for pair in pointers], chunks, longest)

    def _compile(self, program: str) -> Words:
        addresses = [kernel_address(launch, *self._types) for launch in self._programs[program]]
        return np.array(addresses, np.int64)

    def run(self, program: str, repeats: int = 1) -> None:
        if program not in self._kernels:
            self._kernels[program] = self._compile(program)
        try:
            self._pool.run(self._kernels[program], repeats)
        except KernelError as error:
            launch = self._programs[program][error.index]
            cause = error.__cause__
            what = f"{launch.name} raised {type(cause).__name__}: {cause}"
            functions = Fingerprint(launch.stage, launch.when).users_functions
            if line := line_of(error.status, functions):
                raise InputError(f"{what} ({line})") from None
            raise RuntimeError(f"a fault in worldbatch: {what}") from cause

    def upload(self, names: Iterable[str]) -> None:
        pass

    def upload_model(self, parts: Iterable[tuple[str, slice]]) -> None:
        pass

    def download(self, names: Iterable[str]) -> None:
        pass

    def live(self, name: str, view: NDArray[Any]) -> NDArray[Any]:
        return view

    def close(self) -> None:
        self._pool.close()


def _chunks(first_row: Ints, threads: int, together: int) -> Words:
    """Return the bounds of runs of worlds that hold about equally many rows."""
    rows = int(first_row[-1])
    size = min(max(rows // (threads * _CHUNKS_PER_THREAD), 1), _MOST_ROWS_IN_CHUNK)
    bounds = np.searchsorted(first_row, np.append(np.arange(0, rows, size), rows))
    bounds[:-1] -= bounds[:-1] % together
    return np.unique(bounds).astype(np.int64)
