"""Atomics, and copies and calls by address. These functions exist in compiled code only."""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.callconv import RETCODE_USEREXC
from numpy.typing import NDArray

from worldbatch.jit.compiler import KERNEL_ARGUMENTS
from worldbatch.jit.lowering import I8, I32, I64, Call, on_cpu
from worldbatch.jit.numba_internals import exception_slot

Words: TypeAlias = NDArray[np.int64]


def _atomic(operation: str) -> Any:
    def change(words: Words, at: int, value: int) -> int:
        """Change a word atomically, and return what it held."""
        raise NotImplementedError

    @on_cpu(change, lambda *_: types.int64)
    def emit(call: Call) -> Any:
        target = call.address(0, call.index(1))
        return call.builder.atomic_rmw(operation, target, call.integer(2), "acq_rel")

    return change


add = _atomic("add")
swap = _atomic("xchg")


def peek(words: Words, at: int) -> int:
    """Read a word that other threads change."""
    raise NotImplementedError


@on_cpu(peek, lambda *_: types.int64)
def _emit_peek(call: Call) -> Any:
    return call.builder.load_atomic(call.address(0, call.index(1)), "acquire", 8)


def copy_bytes(target: int, source: int, length: int) -> None:
    raise NotImplementedError


@on_cpu(copy_bytes, lambda *_: types.none)
def _emit_copy_bytes(call: Call) -> None:
    target, source = (call.builder.inttoptr(call.integer(at), I8.as_pointer()) for at in (0, 1))
    cgutils.raw_memcpy(call.builder, target, source, call.integer(2), 1)


def call_system(address: int) -> None:
    """Call a C function of no arguments."""
    raise NotImplementedError


@on_cpu(call_system, lambda *_: types.none)
def _emit_call_system(call: Call) -> None:
    kind = ir.FunctionType(I32, []).as_pointer()
    call.builder.call(call.builder.inttoptr(call.values[0], kind), [])


def call_kernel(address: int, tables: int, first: int, last: int) -> tuple[int, int]:
    """Call a kernel. Return its status and the address of its exception, or two zeros."""
    raise NotImplementedError


@on_cpu(call_kernel, lambda *_: types.UniTuple(types.int64, 2))
def _emit_call_kernel(call: Call) -> Any:
    builder = call.builder
    convention = call.context.call_conv
    kind = convention.get_function_type(types.none, KERNEL_ARGUMENTS).as_pointer()
    kernel = builder.inttoptr(call.values[0], kind)
    status, _ = convention.call_function(
        builder, kernel, types.none, KERNEL_ARGUMENTS, call.values[1:]
    )
    words = builder.sext(status.code, I64), builder.ptrtoint(status.excinfoptr, I64)
    results = [builder.select(status.is_user_exc, word, I64(0)) for word in words]
    return call.context.make_tuple(builder, call.result, results)


def throw(exception: int) -> None:
    """Raise an exception that `call_kernel` returned."""
    raise NotImplementedError


@on_cpu(throw, lambda *_: types.none)
def _emit_throw(call: Call) -> None:
    builder = call.builder
    slot = exception_slot(call.context, builder.function)
    with builder.if_then(builder.icmp_unsigned("!=", call.values[0], I64(0))):
        builder.store(builder.inttoptr(call.values[0], slot.type.pointee), slot)
        builder.ret(RETCODE_USEREXC)
