"""Turns launches, and functions that Python calls, into cached machine code."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import numba
from numba.core import config, types
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from worldbatch.jit import lower_simd  # noqa: F401  (gives `jit.simd` its vector form)
from worldbatch.jit.cache import KernelCache
from worldbatch.jit.fingerprint import Fingerprint
from worldbatch.jit.guards import explain
from worldbatch.jit.lower_tables import Reach, TableType, opener, table_types, viewer
from worldbatch.jit.numba_internals import KERNEL_PREFIX, compile_whole, set_cache
from worldbatch.jit.stage import ARITHMETIC, Launch, Stage, StageOptions, always, define
from worldbatch.jit.tables import Table
from worldbatch.util.errors import InputError

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# A kernel takes the address of a pair of pointer tables, and a range of worlds.
KERNEL_ARGUMENTS = (types.int64, types.int64, types.int64)


class _Loaded(NamedTuple):
    code: Any  # which owns the memory at the address
    address: int


_loaded: dict[str, _Loaded] = {}  # by fingerprint

if hasattr(os, "register_at_fork"):  # or a child could inherit the lock from a compiling thread
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def host_kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python calls with arrays and numbers. It may call stages."""
    return cast(FunctionT, _dispatcher(function, function.__name__, lambda: Fingerprint(function)))


def host_helper(function: FunctionT) -> FunctionT:
    """Mark a host kernel's helper that may allocate. Python cannot call its compiled form."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **ARITHMETIC}
    return cast(FunctionT, register_jitable(**options)(function))


def _dispatcher(
    function: Callable[..., Any], name: str, fingerprint: Callable[[], Fingerprint], **options: Any
) -> Any:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **ARITHMETIC, **options)(function)
    set_cache(dispatcher, KernelCache(name, fingerprint))
    if not config.DISABLE_JIT:  # with which it is the plain function
        compile_whole(dispatcher)
    return dispatcher


class Kernel:
    """A launch on the types of its tables, which is all that compiling it takes."""

    def __init__(self, launch: Launch, model: TableType, state: TableType) -> None:
        self.launch = launch
        self.model = model
        self.state = state
        fields = (model.fields | state.fields).values()
        records = tuple(dict.fromkeys(field.record for field in fields))
        stages = launch.stage, launch.when, launch.items, launch.prepare
        self.fingerprint = Fingerprint(*stages, launch.over, model.name, state.name, records)

    @property
    def is_compiled(self) -> bool:
        """Whether this process or the disk cache holds its code."""
        cache = KernelCache(self.launch.name, lambda: self.fingerprint)
        return str(self.fingerprint) in _loaded or cache.holds(KERNEL_ARGUMENTS)

    def load(self) -> int:
        """Return the address of its machine code, which lives as long as the process."""
        key = str(self.fingerprint)
        if key not in _loaded:  # one that is must not wait for another thread's compile
            with global_compiler_lock:
                if key not in _loaded:
                    loop = _loop(self.launch, self.model, self.state)
                    _loaded[key] = _compile(loop, self.launch.name, self.fingerprint)
        return _loaded[key].address


# Stages are the package's own or frozen, so they cannot change and need no second fingerprint.
_cached_kernel = functools.cache(Kernel)


def kernel_of(launch: Launch, model: type[Table], state: type[Table]) -> Kernel:
    """Return a launch's kernel on these tables, unless it names its own."""
    model, state = launch.tables or (model, state)
    return _cached_kernel(replace(launch, tables=()), *table_types(model, state))


def _loop(launch: Launch, model_type: TableType, state_type: TableType) -> Callable[..., None]:
    stage = _on_all_items(launch, launch.items) if launch.items else launch.stage
    when = launch.when or always
    over_rows = launch.over == "rows"
    open_model = opener(model_type)
    open_state = opener(state_type)

    def loop(tables: int, first: int, last: int) -> None:
        model = open_model(tables, 0)
        state = open_state(tables, 1)
        if over_rows:
            first = model.first_row[first]
            last = model.first_row[last]
        # An index known not to be negative needs no code to wrap it around.
        for index in range(max(first, 0), last):
            if when(model, state, index):
                stage(model, state, index)

    view_model = viewer(model_type, Reach.LANE)
    view_state = viewer(state_type, Reach.BLOCK)

    def block(tables: int, first: int, last: int) -> None:
        model = view_model(open_model(tables, 0), 0)
        data = view_state(open_state(tables, 1), first)
        if when(model, data):
            stage(model, data)

    return block if launch.over == "blocks" else loop


def _on_all_items(launch: Launch, items: Stage) -> Stage:
    work = launch.stage
    prepare = launch.prepare or always

    def on_all_items(model: Any, state: Any, index: int) -> None:
        prepare(model, state, index)
        work(model, state, index, 0, items(model, state))

    return define(on_all_items, StageOptions(bounds_check=False))


def _compile(loop: Callable[..., None], name: str, fingerprint: Fingerprint) -> _Loaded:
    # Symbols are named after the function, and kernels of different processes meet in one.
    loop.__qualname__ = f"{KERNEL_PREFIX}{fingerprint}"
    dispatcher = _dispatcher(loop, name, lambda: fingerprint, _nrt=False, no_cpython_wrapper=True)
    # `print` needs Python objects, which the cache does not keep.
    if any(each.__globals__.get("print") for each in fingerprint.users_functions):
        set_cache(dispatcher, NullCache())
    with compiling(name, fingerprint):
        dispatcher.compile(KERNEL_ARGUMENTS)
    code = dispatcher.overloads[KERNEL_ARGUMENTS]
    return _Loaded(code, code.library.get_pointer_to_function(code.fndesc.llvm_func_name))


@contextlib.contextmanager
def compiling(name: str, fingerprint: Fingerprint) -> Iterator[None]:
    """Turn the failure of a kernel that holds a user's stage into one line."""
    try:
        yield
    except Exception as error:
        if not fingerprint.users_functions:
            raise
        code = fingerprint.users_functions[0].__code__
        cause = explain(error, code.co_filename, code.co_firstlineno)
        raise InputError(f"{name} does not compile: {cause}") from None
