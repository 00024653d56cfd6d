"""The means to give a function its own machine code."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
VOID = ir.VoidType()
GLOBAL = 1  # the address space of a GPU's main memory


class Call:
    """A call being compiled: its arguments as LLVM values, and their Numba types."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context = context
        self.builder = builder
        self.types = signature.args
        self.result = signature.return_type
        self.values = values

    def integer(self, argument: int) -> Any:
        return self.context.cast(
            self.builder, self.values[argument], self.types[argument], types.int64
        )

    def index(self, argument: int) -> list[Any]:
        """Return an argument that is an integer, or a tuple of them, as a list."""
        if not isinstance(self.types[argument], types.BaseTuple):
            return [self.integer(argument)]
        values = cgutils.unpack_tuple(self.builder, self.values[argument])
        return [
            self.context.cast(self.builder, value, kind, types.int64)
            for value, kind in zip(values, self.types[argument], strict=True)
        ]

    def address(self, argument: int, index: list[Any], check: bool = True) -> Any:
        """Return a pointer to an entry of an array argument. A negative index does not wrap."""
        kind = self.types[argument]
        array = self.context.make_array(kind)(self.context, self.builder, self.values[argument])
        checked = check and self.context.enable_boundscheck
        return cgutils.get_item_pointer(
            self.context, self.builder, kind, array, index, boundscheck=checked
        )

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        """Call one of LLVM's intrinsic functions."""
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), values
        )


Emitter: TypeAlias = Callable[[Call], Any]


def lowered(
    function: Callable[..., Any],
    result: Callable[..., Any],
    *accepted: Any,
    target: str = "generic",
) -> Callable[[Emitter], Emitter]:
    """Compile calls of `function` with the decorated emitter, in place of its Python body.

    Args:
        result: Maps the argument types to the result's type, or to None to decline the call.
        accepted: Tuples of argument types for the emitter, where Numba has others for `function`.
    """

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function
        metadata: ClassVar = {"target": target}

        def generic(self, args: Any, keywords: Any) -> Any:
            args = [types.unliteral(arg) for arg in args]
            kind = None if keywords else result(*args)
            return None if kind is None else kind(*args)

    def register(emit: Emitter) -> Emitter:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(Call(context, builder, signature, values))
            return context.get_dummy_value() if value is None else value

        infer_global(function, types.Function(Template))
        for kinds in accepted or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *kinds)(lower)
        return emit

    return register


on_cpu = functools.partial(lowered, target="cpu")
