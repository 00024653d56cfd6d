"""Numba's pipeline for users' stages, in which every mistake is an error with the user's line."""

import ctypes
import operator
import re
import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir as llvm_ir
from numba.core import cgutils, ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.errors import ForceLiteralArg, TypingError
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from worldbatch.jit.lowering import I32, I64

# Python handles no signal while a kernel runs, so Ctrl-C could not end an endless loop. A call
# gives up at the third tick of the clock that it sees, which a suspended process does not.
_MOST_TICKS = 3
_ITERATIONS_BETWEEN_LOOKS = 256
_CLOCK = "worldbatch_time"
_time = ctypes.cdll.ucrtbase._time64 if sys.platform == "win32" else ctypes.CDLL(None).time
llvm.add_symbol(_CLOCK, ctypes.cast(_time, ctypes.c_void_p).value)

_MARKED = 1 << 30  # in a status that tells a line; Numba's own exceptions count up from 1

# Numba nests a callee's error in the text of its caller's. These brackets find it again.
_LOCATED = re.compile("\N{LEFT CEILING}(.*?)\N{RIGHT CEILING}")
_INTEGER_DIVISIONS = operator.floordiv, operator.ifloordiv, operator.mod, operator.imod
_WRITING_METHODS = frozenset({"fill", "sort", "itemset"})
_READ_ONLY = "it would modify readonly data: the state, the model or a constant"
_PLAIN_WORDS = {
    "NRT required|scipy": "it needs a new array, list or string, and a stage cannot allocate",
    "Only accept returning of array": "it makes or returns an array, and a stage cannot allocate",
    "'NoneType' object has no attribute 'args'": "it does arithmetic in place on a readonly array",
    r"modify readonly|setitem\(readonly|read-only": _READ_ONLY,
}


def line_of(status: int, functions: Iterable[FunctionType]) -> str | None:
    """Return the place in these functions at which a kernel failed with this status."""
    for function in functions:
        file = function.__code__.co_filename
        for line in _lines(function.__code__):
            if _status_at(file, line) == status:
                return f"{file}, line {line}"
    return None


def explain(error: BaseException, file: str, line: int) -> str:
    """Return a compile error's innermost cause and its place, by default this one."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    if located := _LOCATED.search(text):
        return located[1]
    innermost = re.split(r"Failed in nopython mode pipeline.*\n|Error: (?!Failed)", text)[-1]
    cause = " ".join(
        re.split(r"\n\s*\n(?!\s*>>>)|During:|raised from", innermost.strip())[0].split()
    )
    cause = next((words for sign, words in _PLAIN_WORDS.items() if re.search(sign, text)), cause)
    return f"{cause or type(error).__name__} ({file}, line {line})"


def _located(error: Exception, file: str, line: int) -> TypingError:
    return TypingError(f"\N{LEFT CEILING}{explain(error, file, line)}\N{RIGHT CEILING}")


def _lines(code: CodeType) -> Iterator[int]:
    yield from (line for *_, line in code.co_lines() if line)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _lines(constant)


def _status_at(file: str, line: int) -> int:
    return zlib.crc32(ascii((file, line)).encode()) >> 2 | _MARKED


class Guards:
    """Mixed into a device's `Lower`, this adds the checks that a function makes as it runs."""

    # Numba's and numba-cuda's `Lower` both have these, but share no base.
    blocks: Any
    builder: Any
    call_conv: Any
    context: Any
    function: Any
    loadvar: Any
    typeof: Any

    def pre_lower(self) -> None:
        super().pre_lower()  # type: ignore[misc]
        heads = [self.blocks[label] for label in compute_cfg_from_blocks(self.blocks).loops()]
        if not self.context.enable_boundscheck:  # a `for` loop ends, and may then be vectorised
            heads = [head for head in heads if not any(head.find_exprs("iternext"))]
        self._loop_heads = {id(head) for head in heads}
        self._iterations, self._second, self._ticks = (
            cgutils.alloca_once_value(self.builder, I64(0)) for _ in range(3)
        )

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)  # type: ignore[misc]
        if id(block) in self._loop_heads:
            self._watch_clock(block.terminator.loc)

    def lower_inst(self, inst: Any) -> None:
        current = self.builder.block
        known = len(self.function.blocks)
        try:
            self.check(inst)
            super().lower_inst(inst)  # type: ignore[misc]
        except Exception as error:
            raise _located(error, inst.loc.filename, inst.loc.line) from None
        for block in current, *self.function.blocks[known:]:
            self._mark_exit(block, inst.loc)

    def _mark_exit(self, block: Any, loc: Any) -> None:
        """Let an exception that leaves by this block tell the line, unless a callee's does."""
        if isinstance(leave := block.terminator, llvm_ir.Ret):
            builder = llvm_ir.IRBuilder()
            builder.position_before(leave)
            status = leave.return_value
            is_unmarked = builder.and_(
                builder.icmp_signed(">", status, I32(0)),
                builder.icmp_signed("<", status, I32(_MARKED)),
            )
            marked = builder.select(is_unmarked, I32(_status_at(loc.filename, loc.line)), status)
            leave.replace_usage(status, marked)

    def read_clock(self) -> Any:
        """Return a number that changes every second."""
        raise NotImplementedError

    def _watch_clock(self, loc: Any) -> None:
        builder = self.builder
        iterations = builder.add(builder.load(self._iterations), I64(1))
        builder.store(iterations, self._iterations)
        since_look = builder.urem(iterations, I64(_ITERATIONS_BETWEEN_LOOKS))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, since_look)):
            second = self.read_clock()
            has_ticked = builder.icmp_signed("!=", second, builder.load(self._second))
            ticks = builder.add(builder.load(self._ticks), builder.zext(has_ticked, I64))
            builder.store(second, self._second)
            builder.store(ticks, self._ticks)
            # The first look counts as a tick too.
            with cgutils.if_unlikely(builder, builder.icmp_signed(">", ticks, I64(_MOST_TICKS))):
                message = f"a loop has not ended after {_MOST_TICKS - 1} seconds"
                self.call_conv.return_user_exc(builder, TimeoutError, (message,))
                self._mark_exit(builder.block, loc)

    def check(self, inst: Any) -> None:
        expr: Any = getattr(inst, "value", None)
        if hasattr(expr, "op") and self.context.enable_boundscheck:
            self._check_divisor(expr)
            self._check_broadcast(expr)

    def _check_divisor(self, expr: Any) -> None:
        """Raise for an integer division by zero, which NumPy's error model makes 0."""
        if expr.op not in ("binop", "inplace_binop") or expr.fn not in _INTEGER_DIVISIONS:
            return
        if all(isinstance(self.typeof(each.name), types.Integer) for each in (expr.lhs, expr.rhs)):
            is_zero = cgutils.is_null(self.builder, self.loadvar(expr.rhs.name))
            with cgutils.if_unlikely(self.builder, is_zero):
                message = "integer division or modulo by zero"
                self.call_conv.return_user_exc(self.builder, ZeroDivisionError, (message,))

    def _check_broadcast(self, expr: Any) -> None:
        """Check that operands broadcast to a given output, which Numba's ufuncs take on trust."""
        if expr.op == "inplace_binop":
            output = expr.lhs
            operands = [expr.rhs]
        elif expr.op == "call" and self._is_ufunc_with_output(expr):
            *operands, output = expr.args
        else:
            return
        wanted = self._shape(output)
        for operand in operands:
            for size, other in zip(reversed(self._shape(operand)), reversed(wanted), strict=False):
                differs = [self.builder.icmp_signed("!=", size, each) for each in (other, I64(1))]
                with cgutils.if_unlikely(self.builder, self.builder.and_(*differs)):
                    message = "operands could not be broadcast together"
                    self.call_conv.return_user_exc(self.builder, ValueError, (message,))

    def _is_ufunc_with_output(self, call: Any) -> bool:
        function = getattr(self.typeof(call.func.name), "typing_key", None)
        return isinstance(function, np.ufunc) and len(call.args) > function.nin

    def _shape(self, variable: Any) -> list[Any]:
        if not isinstance(kind := self.typeof(variable.name), types.Array):
            return []
        value = self.loadvar(variable.name)
        array = self.context.make_array(kind)(self.context, self.builder, value)
        return list(cgutils.unpack_tuple(self.builder, array.shape))


class _GuardedLower(Guards, Lower):  # type: ignore[misc]
    def read_clock(self) -> Any:
        kind = llvm_ir.FunctionType(I64, [cgutils.voidptr_t])
        clock = cgutils.get_or_insert_function(self.builder.module, kind, _CLOCK)
        return self.builder.call(clock, [cgutils.voidptr_t(None)])

    def check(self, inst: Any) -> None:
        self._refuse_unsafe(inst)
        super().check(inst)

    def _refuse_unsafe(self, inst: Any) -> None:
        """Refuse the uses of arrays in which Numba checks neither bounds nor write access."""
        is_checked = self.context.enable_boundscheck
        if isinstance(inst, ir.SetItem | ir.StaticSetItem):
            self._refuse_flat(inst.target)
        if not (isinstance(inst, ir.Assign) and isinstance(expr := inst.value, ir.Expr)):
            return
        if expr.op in ("getitem", "static_getitem") and is_checked:
            self._refuse_flat(expr.value)
        if expr.op == "getattr" and isinstance(kind := self.typeof(expr.value.name), types.Array):
            if expr.attr in _WRITING_METHODS and not kind.mutable:
                raise TypingError(_READ_ONLY)
            if expr.attr == "ctypes" and is_checked:
                raise TypingError(".ctypes cannot be bounds-checked; index the array")

    def _refuse_flat(self, variable: Any) -> None:
        if isinstance(self.typeof(variable.name), types.NumpyFlatType):
            raise TypingError(".flat[...] cannot be bounds-checked; index the array")


@register_pass(mutates_CFG=True, analysis_only=False)
class _GuardedLowering(NativeLowering):  # type: ignore[misc]
    _name = "worldbatch_guarded_lowering"
    lowering_class = _GuardedLower


class GuardedCompiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_GuardedLowering if each is NativeLowering else each, description)
            for each, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: FunctionType) -> Any:
        try:
            return super().compile_extra(function)
        except ForceLiteralArg:  # which is how Numba asks for another try
            raise
        except Exception as error:
            code = function.__code__
            raise _located(error, code.co_filename, _failed_line(error, code)) from None


def _failed_line(error: Exception, code: CodeType) -> int:
    """Return the line that the error names, or else that on which Numba was working."""
    if named := re.search(rf'{re.escape(code.co_filename)}(?:", line | \()(\d+)', str(error)):
        return int(named[1])
    line = code.co_firstlineno
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for name in "inst", "constraint", "expr":
            place = getattr(frame.f_locals.get(name), "loc", None)
            if place and place.filename == code.co_filename:
                line = place.line
    return line
