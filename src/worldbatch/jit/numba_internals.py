"""Every use of a private attribute of Numba. `tests/test_private_apis.py` asserts that each exists.

Read this file first when raising the cap on Numba's version, and then `jit.guards`, which extends
Numba's compiler pipeline.
"""

import contextlib
import pickle
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from llvmlite.binding import Linkage
from numba.core import serialize
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.np.ufunc.dufunc import DUFunc

_WRAPPERS = ("_ZN7cpython", "cfunc.")  # how the symbols start by which Python and C call in


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _is_callee(self) -> bool:
        return not any(each.name.startswith(_WRAPPERS) for each in self._final_module.functions)

    def _optimize_final_module(self) -> None:
        if self._is_callee():
            self._finalized = True
            self._get_module_for_linking()  # sets aside the copy that callers get
            for function in self.get_defined_functions():
                function.linkage = "available_externally"  # for which LLVM makes no code
        else:
            # Kernels of several processes meet in one, and their callees' symbols may be alike.
            for function in self.get_defined_functions():
                if function.linkage == Linkage.linkonce_odr:
                    function.linkage = Linkage.internal
            super()._optimize_final_module()


@contextlib.contextmanager
def whole_kernels() -> Iterator[None]:
    """Optimise a kernel and make its machine code once, as a whole. Hold the compiler lock.

    Numba does both for each function together with all that it calls, so a stage that lies five
    calls deep goes through LLVM six times. Only the last result is ever run.
    """
    codegen = cpu_target.target_context.codegen()
    before = codegen._library_class
    codegen._library_class = _Library
    try:
        yield
    finally:
        codegen._library_class = before


def set_cache(dispatcher: Any, cache: Any) -> None:
    dispatcher._cache = cache


def dump_compiled(result: Any) -> bytes:
    # The last entry names the callees' modules, which another process may know by other names.
    return bytes(serialize.dumps((*result._reduce()[:-1], ())))


def load_compiled(context: Any, payload: bytes) -> Any:
    rtsys.initialize(context)
    return CompileResult._rebuild(context, *pickle.loads(payload))


def exception_slot(context: Any, function: Any) -> Any:
    """Return the argument through which a compiled function hands its caller an exception."""
    return context.call_conv._get_excinfo_argument(function)


class Decorated(NamedTuple):
    """The Python function behind `njit`, `vectorize` or `cfunc`, with its declared types."""

    function: Any
    signatures: tuple[Any, ...]
    variables: tuple[tuple[str, Any], ...] = ()  # Numba's `locals`


def undecorate(value: Any) -> Decorated | None:
    if isinstance(value, DUFunc):
        declared = value._dispatcher.overloads if value._frozen else ()
        return Decorated(value._dispatcher.py_func, tuple(declared))
    if isinstance(value, CFunc):
        return Decorated(value._pyfunc, (value._sig,))
    if type(value).__module__.startswith("numba") and hasattr(value, "py_func"):
        declared = () if getattr(value, "_can_compile", True) else value.nopython_signatures
        variables = tuple(getattr(value, "locals", {}).items())
        return Decorated(value.py_func, tuple(declared), variables)
    return None


def overloads_of(function: FunctionType) -> list[FunctionType]:
    """Return what `overload` or `register_jitable` has registered for a user's function."""
    if str(function.__module__).partition(".")[0] in {"numba", "numpy"}:
        return []
    context = cpu_target.typing_context
    context.refresh()
    templates = getattr(context._get_global_type(function), "templates", ())
    return [each._overload_func for each in templates if hasattr(each, "_overload_func")]
