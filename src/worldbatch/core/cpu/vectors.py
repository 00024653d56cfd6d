"""The vector type behind `core.lanes` on the CPU, and its arithmetic."""

import operator
import os
from typing import Any

from llvmlite import ir
from numba.core import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_cast, models, register_model

from worldbatch.core import lanes
from worldbatch.core.cpu.native import I32, I64, Call, on_cpu

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_NATIVE_WIDTH = 16 if "+avx512f" in CPU_FEATURES else 8 if "+avx" in CPU_FEATURES else 4
WIDTH = int(os.environ.get("WORLDBATCH_LANES", _NATIVE_WIDTH))

_ELEMENTS = {types.float32: ir.FloatType(), types.int32: I32, types.boolean: ir.IntType(1)}
_SCALARS = (types.Number, types.Boolean)
_FLAGS = ("contract", "nsz")


class Vector(types.Type):  # type: ignore[misc]
    """`WIDTH` numbers of one type. A scalar that meets a vector takes the vector's type."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.element], WIDTH)

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, _SCALARS) else None


FLOATS = Vector(types.float32)
INTS = Vector(types.int32)
MASK = Vector(types.boolean)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def positions(picks: Any) -> Any:
    """Return a constant vector of integers."""
    picks = list(picks)
    return ir.Constant(ir.VectorType(I32, len(picks)), picks)


@lower_cast(types.Number, Vector)  # type: ignore[untyped-decorator]
@lower_cast(types.Boolean, Vector)  # type: ignore[untyped-decorator]
def _broadcast(context: Any, builder: Any, source: Any, target: Vector, value: Any) -> Any:
    value = context.cast(builder, value, source, target.element)
    single = builder.insert_element(target.llvm(None), value, I32(0))
    return builder.shuffle_vector(single, single, positions([0] * WIDTH))


def as_vector(call: Call, argument: int, kind: Vector) -> Any:
    return call.context.cast(call.builder, call.values[argument], call.types[argument], kind)


def _common(*kinds: Any) -> Vector | None:
    """Return the one vector type among `kinds`, if the others are scalars that fit it."""
    vectors = {kind for kind in kinds if not isinstance(kind, _SCALARS)}
    if len(vectors) != 1 or not isinstance(vector := vectors.pop(), Vector):
        return None
    loses_fraction = vector != FLOATS and any(isinstance(kind, types.Float) for kind in kinds)
    return None if loses_fraction else vector


def _define_binary(functions: tuple[Any, ...], instructions: dict[Vector, str]) -> None:
    """Define operators by LLVM's instruction, or its comparison, for each vector type."""
    compares = not next(iter(instructions.values()))[0].isalpha()

    def result(*kinds: Any) -> Vector | None:
        kind = _common(*kinds)
        return None if kind not in instructions else MASK if compares else kind

    def emit(call: Call) -> Any:
        kind = _common(*call.types)
        builder = call.builder
        assert kind is not None
        operands = as_vector(call, 0, kind), as_vector(call, 1, kind)
        if compares:
            compare = builder.fcmp_ordered if kind == FLOATS else builder.icmp_signed
            return compare(instructions[kind], *operands)
        flags = _FLAGS if kind == FLOATS else ()
        return getattr(builder, instructions[kind])(*operands, flags=flags)

    pairs = [(Vector, Vector), *((Vector, s) for s in _SCALARS), *((s, Vector) for s in _SCALARS)]
    for function in functions:
        on_cpu(function, result, *pairs)(emit)


_define_binary((operator.add, operator.iadd), {FLOATS: "fadd", INTS: "add"})
_define_binary((operator.sub, operator.isub), {FLOATS: "fsub", INTS: "sub"})
_define_binary((operator.mul, operator.imul), {FLOATS: "fmul", INTS: "mul"})
_define_binary((operator.truediv, operator.itruediv), {FLOATS: "fdiv"})
_define_binary((operator.and_, operator.iand), {MASK: "and_", INTS: "and_"})
_define_binary((operator.or_, operator.ior), {MASK: "or_", INTS: "or_"})
_define_binary((operator.xor, operator.ixor), {MASK: "xor", INTS: "xor"})
_define_binary((operator.lshift, operator.ilshift), {INTS: "shl"})
_define_binary((operator.rshift, operator.irshift), {INTS: "ashr"})
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_binary((getattr(operator, _name),), {FLOATS: _symbol, INTS: _symbol})
_define_binary((operator.ne,), {INTS: "!="})


def _floats(kind: Any) -> Vector | None:
    return FLOATS if kind == FLOATS else None


@on_cpu(operator.neg, _floats, (Vector,))
def _negate(call: Call) -> Any:
    return call.builder.fneg(call.values[0])


@on_cpu(abs, lambda kind: kind if kind in (FLOATS, INTS) else None, (Vector,))
def _absolute(call: Call) -> Any:
    if call.result == INTS:
        return call.llvm(f"llvm.abs.v{WIDTH}i32", INTS.llvm, *call.values, ir.IntType(1)(0))
    return call.llvm(f"llvm.fabs.v{WIDTH}f32", FLOATS.llvm, *call.values)


@on_cpu(lanes.sqrt, _floats)
def _sqrt(call: Call) -> Any:
    return call.llvm(f"llvm.sqrt.v{WIDTH}f32", FLOATS.llvm, *call.values)


@on_cpu(lanes.floor, _floats)
def _floor(call: Call) -> Any:
    return call.llvm(f"llvm.floor.v{WIDTH}f32", FLOATS.llvm, *call.values)


@on_cpu(lanes.power, lambda value, exponent: _floats(value))
def _power(call: Call) -> Any:
    return call.llvm(
        f"llvm.pow.v{WIDTH}f32", FLOATS.llvm, call.values[0], as_vector(call, 1, FLOATS)
    )


@on_cpu(lanes.full, lambda value: FLOATS)
def _full(call: Call) -> Any:
    return as_vector(call, 0, FLOATS)


@on_cpu(lanes.to_int, lambda kind: INTS if kind == FLOATS else None)
def _to_int(call: Call) -> Any:
    return call.builder.fptosi(call.values[0], INTS.llvm)


@on_cpu(lanes.to_float, lambda kind: FLOATS if kind in (INTS, MASK) else None)
def _to_float(call: Call) -> Any:
    convert = call.builder.sitofp if call.types[0] == INTS else call.builder.uitofp
    return convert(call.values[0], FLOATS.llvm)


@on_cpu(lanes.width, lambda: types.int64)
def _width(call: Call) -> Any:
    return I64(WIDTH)


@on_cpu(lanes.indices, lambda first: INTS)
def _indices(call: Call) -> Any:
    return call.builder.add(as_vector(call, 0, INTS), positions(range(WIDTH)))


def mask_bits(call: Call, argument: int) -> Any:
    """Return a mask as an integer with one bit a lane."""
    return call.builder.zext(call.builder.bitcast(call.values[argument], ir.IntType(WIDTH)), I64)


@on_cpu(lanes.count, lambda mask: types.int64 if mask == MASK else None)
def _count(call: Call) -> Any:
    return call.builder.ctpop(mask_bits(call, 0))


@on_cpu(lanes.bits, lambda mask: types.int64 if mask == MASK else None)
def _bits(call: Call) -> Any:
    return mask_bits(call, 0)


def _define_reduction(function: Any, instruction: str) -> None:
    @on_cpu(function, lambda value: types.int64 if value == INTS else None)
    def reduce(call: Call) -> Any:
        result = call.llvm(f"llvm.vector.reduce.{instruction}.v{WIDTH}i32", I32, *call.values)
        return call.builder.sext(result, I64)


_define_reduction(lanes.total, "add")
_define_reduction(lanes.largest, "smax")


def _selected(mask: Any, if_true: Any, if_false: Any) -> Vector | None:
    if mask != MASK:
        return None
    if isinstance(if_true, Vector) or isinstance(if_false, Vector):
        return _common(if_true, if_false)
    return FLOATS if types.Float in (type(if_true), type(if_false)) else INTS


@on_cpu(lanes.select, _selected)
def _select(call: Call) -> Any:
    choices = as_vector(call, 1, call.result), as_vector(call, 2, call.result)
    return call.builder.select(call.values[0], *choices)
