"""Optimises a kernel and makes its machine code once, as a whole.

Numba does both for each function together with all that it calls, so a stage that lies five calls
deep goes through LLVM six times. Only the last result is ever run.
"""

import contextlib
from collections.abc import Iterator

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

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
    """Hold Numba's compiler lock around this."""
    codegen = cpu_target.target_context.codegen()
    before = codegen._library_class
    codegen._library_class = _Library
    try:
        yield
    finally:
        codegen._library_class = before
