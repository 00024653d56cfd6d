"""Every use of a private attribute of Numba. `tests/test_private_apis.py` asserts that each exists.

Read this file first when raising the cap on Numba's version, and then `jit.guards`, which extends
Numba's compiler pipeline.
"""

import contextlib
import gc
import pickle
import re
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from llvmlite.binding import Linkage, create_new_function_pass_manager
from numba.core import serialize
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.np.ufunc.dufunc import DUFunc

KERNEL_PREFIX = "loop_"  # of the name of a function that is called by its address
# The symbols by which Python, C and the thread pool call in.
_ENTRY = re.compile(rf"^_ZN7cpython|^cfunc\.|\d{KERNEL_PREFIX}[0-9a-f]{{32}}")


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """A function's code. One that only compiled code calls is kept as it was lowered."""

    _is_callee = False
    _environment: tuple[str, Any] | None = None  # its symbol, and the objects that `print` needs

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        builder = self._codegen._pass_builder()
        for function in module.functions:
            if not function.is_declaration:
                passes.run(function, builder)

    def finalize(self) -> None:
        names = [function.name for function in self._final_module.functions]
        self._is_callee = self._finalized = not any(map(_ENTRY.search, names))
        if self._is_callee:
            return
        super().finalize()
        for library in self._reached():
            if _is_callee(library) and library._environment:
                self._codegen.set_env(*library._environment)

    @property
    def codegen(self) -> Any:
        """Numba asks this to set the environment, for which a callee has no memory yet."""
        return self if self._is_callee else self._codegen

    def set_env(self, name: str, environment: Any) -> None:
        self._environment = name, environment

    def _reached(self) -> list[Any]:
        """Return what this calls, directly or through callees, each once."""
        reached = list(dict.fromkeys(self._linking_libraries))
        for library in reached:
            if _is_callee(library):
                reached += (each for each in library._linking_libraries if each not in reached)
        return reached

    def _get_module_for_linking(self) -> Any:
        if not self._is_callee:
            return super()._get_module_for_linking()
        module = self._final_module.clone()
        # The linker takes from any other library only what has been called so far.
        for library in sorted(self._reached(), key=_is_callee, reverse=True):
            part = (
                library._final_module if _is_callee(library) else library._get_module_for_linking()
            )
            module.link_in(part, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr
        return module

    def _optimize_final_module(self) -> None:
        # Kernels of several processes meet in one, and their callees' symbols may be alike.
        for function in self.get_defined_functions():
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


def _is_callee(library: Any) -> bool:
    return isinstance(library, _Library) and library._is_callee


@contextlib.contextmanager
def whole_kernels() -> Iterator[None]:
    """Link, optimise and emit a kernel once, as a whole. Hold the compiler lock.

    Numba does all three for each function together with all that it calls, so a stage that lies
    five calls deep goes through LLVM six times. Only the last result is ever run.
    """
    codegen = cpu_target.target_context.codegen()
    before = codegen._library_class
    collects = gc.isenabled()
    codegen._library_class = _Library
    gc.disable()  # or it takes an eighth of the time, to walk objects that Numba keeps anyway
    try:
        yield
    finally:
        codegen._library_class = before
        if collects:
            gc.enable()


def compile_whole(dispatcher: Any) -> None:
    """Have a dispatcher compile under `whole_kernels`, whenever it does."""
    compiler = dispatcher._compiler
    compiler.compile = whole_kernels()(compiler.compile)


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
