"""Runs programs on CPU threads."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.atomics import Words
from worldbatch.jit.compiler import kernel_of
from worldbatch.jit.fingerprint import Fingerprint
from worldbatch.jit.guards import line_of
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.lower_tables import pointer_table
from worldbatch.jit.parallel import compile_all
from worldbatch.jit.stage import Launch
from worldbatch.jit.tables import Ints, Table
from worldbatch.runtime.runner import Programs
from worldbatch.runtime.thread_pool import KernelError, ThreadPool
from worldbatch.util.errors import InputError

_LEAST_CHUNKS = 32  # enough to even out unequal worlds
_MOST_ROWS_IN_CHUNK = 128  # so that a chunk stays in the cache from one kernel to the next


class ChunkProgram(NamedTuple):
    """A compiled program, for another kernel to call as `kernel(tables, first, last)`.

    Attributes:
        tables: One address for each thread that may call at a time.
        chunks: Chunk `i` holds worlds `chunks[i]` to `chunks[i + 1]`.
    """

    launches: Sequence[Launch]
    kernels: Words
    tables: Words
    chunks: Words


def raise_failure(launches: Sequence[Launch], error: KernelError) -> NoReturn:
    """Raise an error that names the user's line, if a stage of theirs failed."""
    launch = launches[error.index]
    cause = error.__cause__
    what = f"{launch.name} raised {type(cause).__name__}: {cause}"
    functions = Fingerprint(launch.stage, launch.when).users_functions
    if line := line_of(error.status, functions):
        raise InputError(f"{what} ({line})") from None
    raise RuntimeError(f"a fault in worldbatch: {what}") from cause


class CpuRunner:
    """Takes each chunk of worlds through a whole program, on the host's own arrays.

    Where launches are over blocks a chunk is one block, for which the thread's scratch holds good
    from one launch to the next.
    """

    def __init__(
        self,
        model: Table,
        state: Table,
        programs: Programs,
        threads: int,
        later: Collection[str] = (),
    ) -> None:
        """Compile the programs, but for those in `later`, which wait for their first run."""
        self._model = model
        self._state = state
        self._threads = threads
        self._types = (type(model), type(state))
        self._load(programs, later)

    def _load(self, programs: Programs, later: Collection[str]) -> None:
        model = self._model
        state = self._state
        self._programs = programs
        self._kernels: dict[str, Words] = {}
        self._compile([name for name in programs if name not in later])
        pointer_tables = [
            (pointer_table(model), pointer_table(state, thread)) for thread in range(self._threads)
        ]
        pointers = np.array(
            [[each.ctypes.data for each in pair] for pair in pointer_tables], np.int64
        )
        # Kernels hold these by address only.
        self._kept = model.arrays(), state.arrays(), pointer_tables, pointers
        longest = max(map(len, programs.values()))
        if any(launch.over == "blocks" for launch in itertools.chain(*programs.values())):
            worlds = state.count_worlds()
            chunks = np.append(np.arange(0, worlds, WIDTH), worlds).astype(np.int64)
        else:
            chunks = _chunks(model.arrays()["first_row"])
        self._chunks = chunks
        self._tables = [pair.ctypes.data for pair in pointers]
        self._pool = ThreadPool(self._tables, chunks, longest)

    def reprogram(self, programs: Programs, resized: Collection[str]) -> None:
        self._pool.close()
        self._load(programs, later=programs)

    def _compile(self, names: Sequence[str]) -> None:
        kernels = {
            name: [kernel_of(launch, *self._types) for launch in self._programs[name]]
            for name in names
        }
        compile_all(itertools.chain(*kernels.values()))
        for name, program in kernels.items():
            self._kernels[name] = np.array([each.load() for each in program], np.int64)

    def _kernels_of(self, program: str) -> Words:
        if program not in self._kernels:
            self._compile([program])
        return self._kernels[program]

    def run(self, program: str, repeats: int = 1) -> None:
        try:
            self._pool.run(self._kernels_of(program), repeats)
        except KernelError as error:
            raise_failure(self._programs[program], error)

    def chunk_program(self, *programs: str) -> ChunkProgram:
        """Return these programs end to end. They may be called while this runner lives."""
        return ChunkProgram(
            launches=[launch for name in programs for launch in self._programs[name]],
            kernels=np.concatenate([self._kernels_of(name) for name in programs]),
            tables=np.array(self._tables, np.int64),
            chunks=self._chunks,
        )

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


def _chunks(first_row: Ints) -> Words:
    """Return the bounds of runs of worlds that hold about equally many rows.

    They ignore the number of threads. LLVM may vectorise a loop over rows, and fuse multiplications
    otherwise in its remainder, so a row's last bits can depend on its place in its chunk.
    """
    rows = int(first_row[-1])
    size = min(max(rows // _LEAST_CHUNKS, 1), _MOST_ROWS_IN_CHUNK)
    bounds = np.searchsorted(first_row, np.append(np.arange(0, rows, size), rows))
    return np.unique(bounds).astype(np.int64)
