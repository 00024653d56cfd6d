"""Traced functions: arithmetic on records, such as vectors and quaternions, that costs nothing to
call.

A record is a named tuple of float32 numbers, of lanes, or of records. A traced function is run once
on tracers while its caller compiles, and what it does to them becomes the caller's code. That is
many times quicker to compile than a stage, but a traced function can only add, subtract, multiply,
divide and call other traced functions. Its constants are float32. The operators that a record's
class defines are traced too.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_type_hints

from numba.core import cgutils, types

from worldbatch.jit.lower_simd import FLOATS, Vector
from worldbatch.jit.lowering import Call, lowered

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_OPERATORS: dict[str, tuple[Callable[..., Any], ...]] = {
    "__add__": (operator.add, operator.iadd),
    "__sub__": (operator.sub, operator.isub),
    "__mul__": (operator.mul, operator.imul),
    "__matmul__": (operator.matmul,),
    "__neg__": (operator.neg,),
}
_RECORDS = (types.NamedUniTuple, types.NamedTuple)


def _instruction(name: str, reverse: bool = False) -> Callable[..., "_Tracer"]:
    def apply(self: "_Tracer", *others: Any) -> "_Tracer":
        if self.value is None:
            return self
        operands = [self.value, *map(self.constant, others)]
        emit = getattr(self.builder, name)
        return _Tracer(
            self.builder, emit(*operands[:: -1 if reverse else 1], flags=("contract", "nsz"))
        )

    return apply


class _Tracer:
    """A number whose arithmetic emits instructions. Without a value, it only takes part."""

    __array_ufunc__ = None

    def __init__(self, builder: Any = None, value: Any = None) -> None:
        self.builder = builder
        self.value = value

    def constant(self, other: Any) -> Any:
        return other.value if isinstance(other, _Tracer) else self.value.type(float(other))

    __add__ = __radd__ = _instruction("fadd")
    __mul__ = __rmul__ = _instruction("fmul")
    __sub__ = _instruction("fsub")
    __rsub__ = _instruction("fsub", reverse=True)
    __truediv__ = _instruction("fdiv")
    __rtruediv__ = _instruction("fdiv", reverse=True)

    def __neg__(self) -> "_Tracer":
        return 0 - self  # NVVM does not read `fneg`


@functools.cache
def _parts(record: type) -> tuple[Any, ...]:
    return tuple(get_type_hints(record).values())


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple)


def build(record: Any, numbers: Iterator[Any]) -> Any:
    """Return a record, or a number if it is no record, filled from `numbers`."""
    if not is_record(record):
        return next(numbers)
    return record(*(build(part, numbers) for part in _parts(record)))


def flatten(value: Any) -> list[Any]:
    """Return the numbers in a record, in order."""
    return [n for part in value for n in flatten(part)] if isinstance(value, tuple) else [value]


def type_of(value: Any, number: Any) -> Any:
    """Return the Numba type of a record shaped like `value` that holds the type `number`."""
    if not isinstance(value, tuple):
        return number
    return types.BaseTuple.from_types([type_of(part, number) for part in value], type(value))


def unpack(call: Call, kind: Any, value: Any, number: Any) -> Any:
    """Return an LLVM value as a Python record of LLVM values, each cast to the type `number`."""
    if not isinstance(kind, _RECORDS):
        return call.context.cast(call.builder, value, kind, number)
    parts = zip(kind, cgutils.unpack_tuple(call.builder, value, len(kind)), strict=True)
    return kind.instance_class(*(unpack(call, *part, number) for part in parts))


def pack(call: Call, kind: Any, numbers: Iterator[Any]) -> Any:
    """Return the LLVM value of the type `kind` that holds `numbers`."""
    if not isinstance(kind, types.BaseTuple):
        return next(numbers)
    return call.context.make_tuple(call.builder, kind, [pack(call, p, numbers) for p in kind])


def _number_types(kind: Any) -> list[Any]:
    return [n for p in kind for n in _number_types(p)] if isinstance(kind, _RECORDS) else [kind]


def _widest(*kinds: Any) -> Any:
    """Return lanes if any argument holds lanes, and else float32; None for foreign arguments."""
    found = {number for kind in kinds for number in _number_types(kind)}
    if not all(number == FLOATS or isinstance(number, types.Number) for number in found):
        return None
    return FLOATS if FLOATS in found else types.float32


def _stand_ins(kind: Any, make: Callable[[], _Tracer]) -> Any:
    if not isinstance(kind, _RECORDS):
        return make()
    return kind.instance_class(*(_stand_ins(part, make) for part in kind))


def _result_type(function: Callable[..., Any], *kinds: Any) -> Any:
    number = _widest(*kinds)
    return number and type_of(function(*(_stand_ins(kind, _Tracer) for kind in kinds)), number)


def _emit(function: Callable[..., Any], call: Call) -> Any:
    number = _widest(*call.types)
    values = (
        each
        for argument in zip(call.types, call.values, strict=True)
        for each in flatten(unpack(call, *argument, number))
    )
    arguments = [_stand_ins(k, lambda: _Tracer(call.builder, next(values))) for k in call.types]
    zero = _Tracer(call.builder, call.context.get_value_type(number)(None))
    return pack(call, call.result, map(zero.constant, flatten(function(*arguments))))


def traced(function: FunctionT) -> FunctionT:
    """Let stages call a function of records and numbers. It stays callable from Python."""
    result = functools.partial(_result_type, function)
    lowered(function, result)(functools.partial(_emit, function))
    return function


def _define_operator(method: str, function: Callable[..., Any]) -> None:
    """Give stages an operator on the records that define it, as a traced function."""

    def result(first: Any, *others: Any) -> Any:
        defined = isinstance(first, _RECORDS) and method in vars(first.instance_class)
        return _result_type(function, first, *others) if defined else None

    seconds = (
        [()] if function is operator.neg else [(k,) for k in (*_RECORDS, Vector, types.Number)]
    )
    accepted = [(first, *second) for first in _RECORDS for second in seconds]
    lowered(function, result, *accepted)(functools.partial(_emit, function))


for _method, _functions in _OPERATORS.items():
    for _function in _functions:
        _define_operator(_method, _function)
