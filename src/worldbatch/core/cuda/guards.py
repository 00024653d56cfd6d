"""The run-time checks of users' stages on a GPU, where numba-cuda leaves them out."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from llvmlite import ir
from numba.core import cgutils

from worldbatch.core.cpu.guards import Guards
from worldbatch.core.cpu.native import GLOBAL, I32, I64, VOID
from worldbatch.core.stage import Stage, is_built_in

_NANOSECOND_BITS = 30  # of a second, nearly


@contextlib.contextmanager
def guarded(kernel: Stage) -> Iterator[None]:
    """Guard users' functions, and let the kernel report their faults. Hold the compiler lock."""
    from numba.cuda.compiler import CUDANativeLowering
    from numba.cuda.lowering import CUDALower
    from numba.cuda.target import CUDATargetContext

    class Guarded(Guards, CUDALower):  # type: ignore[misc]
        def read_clock(self) -> Any:
            timer = "mov.u64 $0, %globaltimer;"
            now = self.builder.asm(ir.FunctionType(I64, []), timer, "=l", [], side_effect=True)
            return self.builder.lshr(now, I64(_NANOSECOND_BITS))

    class Reporting(CUDALower):  # type: ignore[misc]
        def post_lower(self) -> None:
            report = _reporter(self.module)
            builder = ir.IRBuilder()
            for block in self.function.blocks:
                if isinstance(leave := block.terminator, ir.Ret):
                    builder.position_before(leave)
                    builder.call(report, [leave.return_value, *self.fnargs[-2:]])
            super().post_lower()

    def lower(context: Any, library: Any, fndesc: Any, func_ir: Any, metadata: Any) -> Any:
        function = func_ir.func_id.func
        options = vars(function).get("stage_options")
        is_users = options is not None and not is_built_in(function)
        kind = Reporting if function is kernel else Guarded if is_users else CUDALower
        lowering = kind(context, library, fndesc, func_ir, metadata=metadata)
        lowering.context.enable_boundscheck = options is not None and options.bounds_check
        return lowering

    with (
        mock.patch.object(CUDANativeLowering, "lowering_class", staticmethod(lower)),
        mock.patch.object(CUDATargetContext, "enable_boundscheck", False),
    ):
        yield


def _reporter(module: Any) -> Any:
    """Define a function that stores a status at two addresses, if it is that of an exception."""
    report = ir.Function(module, ir.FunctionType(VOID, [I32, I64, I64]), "report_fault")
    report.linkage = "internal"
    status, *addresses = report.args
    builder = ir.IRBuilder(report.append_basic_block())
    with cgutils.if_unlikely(builder, builder.icmp_signed(">", status, I32(0))):
        for address in addresses:
            builder.store(status, builder.inttoptr(address, I32.as_pointer(GLOBAL)))
    builder.ret_void()
    return report
