"""Compiles kernels side by side, in helper processes that leave them in the disk cache.

Numba holds the GIL and a lock of its own while it compiles, so threads would gain nothing. The
helpers are fresh interpreters, since a fork is unsafe beside the threads of torch, JAX or a BLAS.
Nothing waits for a helper: the caller compiles whatever it does not find. A helper fingerprints
what it compiles anew, so one that fails, or runs other source, can only cost time.
"""

import contextlib
import importlib
import io
import marshal
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from types import CellType, FunctionType
from typing import Any

from worldbatch.jit.compiler import Kernel
from worldbatch.jit.stage import StageOptions, define, is_stage, options_of
from worldbatch.util import machine

_MOST_HELPERS = 3  # the longest kernel takes about a quarter of the time of all
_HELPER_BYTES = 2**29
# Compile time follows the bytecode. A second is about this many bytes, and a function adds some.
_LEAST_SHARE = 13_000
_FUNCTION_COST = 200
_PACKAGES = frozenset({"worldbatch", "numba", "numpy", *sys.stdlib_module_names})


def compile_all(kernels: Iterable[Kernel]) -> None:
    """Compile or load these kernels, with the help of the cores that this process may use."""
    kernels = list(dict.fromkeys(kernels))
    missing = [each for each in kernels if not each.is_compiled and _is_portable(each)]
    count = _helper_count(missing)
    own, *shares = share_out(missing, 1 + count) if count else [missing]
    with contextlib.ExitStack() as helpers:
        for share in filter(None, shares):
            with contextlib.suppress(OSError):  # no process can be started
                helpers.enter_context(_helper(share))
        unshared = [each for each in kernels if each not in missing]
        # A helper works from its longest kernel down, and is met from the other end.
        stolen = sorted((each for share in shares for each in share), key=_cost_alone)
        for kernel in *unshared, *own, *stolen:
            kernel.load()


def share_out(kernels: Sequence[Kernel], workers: int) -> list[list[Kernel]]:
    """Give each kernel, longest first, to the worker that would then be done soonest.

    A worker compiles a stage once, however many of its kernels call it.
    """
    shares: list[list[Kernel]] = [[] for _ in range(workers)]
    for kernel in sorted(kernels, key=_cost_alone, reverse=True):
        min(shares, key=lambda share: _cost([*share, kernel])).append(kernel)
    return shares


def _cost(kernels: Iterable[Kernel]) -> int:
    functions = {function for each in kernels for function in each.fingerprint.functions}
    return sum(len(function.__code__.co_code) + _FUNCTION_COST for function in functions)


def _cost_alone(kernel: Kernel) -> int:
    return _cost([kernel])


def _helper_count(kernels: Sequence[Kernel]) -> int:
    worthwhile = min(_cost(kernels) // _LEAST_SHARE - 1, _MOST_HELPERS)
    if worthwhile <= 0 or not sys.executable:
        return 0
    return min(worthwhile, machine.usable_cores() - 1, machine.free_memory() // _HELPER_BYTES)


@contextlib.contextmanager
def _helper(kernels: list[Kernel]) -> Iterator[None]:
    with tempfile.TemporaryFile() as job:
        _Pickler(job).dump([(each.launch, each.model, each.state) for each in kernels])
        job.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=job,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()


class _Pickler(pickle.Pickler):
    """Sends a stage that is a closure by value, and refuses all that is the user's."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            if value.__module__.partition(".")[0] not in _PACKAGES:
                raise pickle.PicklingError(f"a helper does not import {value.__module__}")
            if (
                isinstance(value, FunctionType)
                and is_stage(value)
                and "<locals>" in value.__qualname__
            ):
                cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
                names = value.__module__, value.__name__, value.__qualname__
                return _rebuild, (marshal.dumps(value.__code__), names, cells, options_of(value))
        return NotImplemented


def _rebuild(
    code: bytes, names: tuple[str, str, str], cells: tuple[Any, ...], options: StageOptions
) -> FunctionType:
    module, name, qualified_name = names
    space = vars(importlib.import_module(module))
    function = FunctionType(marshal.loads(code), space, name, None, tuple(map(CellType, cells)))
    function.__qualname__ = qualified_name
    vars(function)["stage_options"] = options
    return define(function, options)


def _is_portable(kernel: Kernel) -> bool:
    try:
        _Pickler(io.BytesIO()).dump((kernel.launch, kernel.model, kernel.state))
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return not kernel.fingerprint.users_functions


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)  # on a busy machine, the caller gains more from the core
    for parts in pickle.load(sys.stdin.buffer):
        Kernel(*parts).load()
