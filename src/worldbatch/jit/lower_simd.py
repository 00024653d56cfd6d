"""Lowers `jit.simd` to LLVM's vector types on the CPU: arithmetic, then loads and stores."""

import operator
import os
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_cast, models, register_model

from worldbatch.jit import simd
from worldbatch.jit.lowering import I8, I32, I64, VOID, Call, on_cpu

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


@on_cpu(operator.invert, lambda kind: MASK if kind == MASK else None, (Vector,))
def _invert(call: Call) -> Any:
    return call.builder.not_(call.values[0])


@on_cpu(abs, lambda kind: kind if kind in (FLOATS, INTS) else None, (Vector,))
def _absolute(call: Call) -> Any:
    if call.result == INTS:
        return call.llvm(f"llvm.abs.v{WIDTH}i32", INTS.llvm, *call.values, ir.IntType(1)(0))
    return call.llvm(f"llvm.fabs.v{WIDTH}f32", FLOATS.llvm, *call.values)


@on_cpu(simd.sqrt, _floats)
def _sqrt(call: Call) -> Any:
    return call.llvm(f"llvm.sqrt.v{WIDTH}f32", FLOATS.llvm, *call.values)


@on_cpu(simd.floor, _floats)
def _floor(call: Call) -> Any:
    return call.llvm(f"llvm.floor.v{WIDTH}f32", FLOATS.llvm, *call.values)


@on_cpu(simd.power, lambda value, exponent: _floats(value))
def _power(call: Call) -> Any:
    return call.llvm(
        f"llvm.pow.v{WIDTH}f32", FLOATS.llvm, call.values[0], as_vector(call, 1, FLOATS)
    )


@on_cpu(simd.power_of_two, lambda kind: FLOATS if kind == INTS else None)
def _power_of_two(call: Call) -> Any:
    biased = call.builder.add(call.values[0], positions([127] * WIDTH))
    return call.builder.bitcast(call.builder.shl(biased, positions([23] * WIDTH)), FLOATS.llvm)


@on_cpu(simd.full, lambda value: FLOATS)
def _full(call: Call) -> Any:
    return as_vector(call, 0, FLOATS)


@on_cpu(simd.to_int, lambda kind: INTS if kind == FLOATS else None)
def _to_int(call: Call) -> Any:
    return call.builder.fptosi(call.values[0], INTS.llvm)


@on_cpu(simd.to_float, lambda kind: FLOATS if kind in (INTS, MASK) else None)
def _to_float(call: Call) -> Any:
    convert = call.builder.sitofp if call.types[0] == INTS else call.builder.uitofp
    return convert(call.values[0], FLOATS.llvm)


@on_cpu(simd.width, lambda: types.int64)
def _width(call: Call) -> Any:
    return I64(WIDTH)


@on_cpu(simd.indices, lambda first: INTS)
def _indices(call: Call) -> Any:
    return call.builder.add(as_vector(call, 0, INTS), positions(range(WIDTH)))


def mask_bits(call: Call, argument: int) -> Any:
    """Return a mask as an integer with one bit a lane."""
    return call.builder.zext(call.builder.bitcast(call.values[argument], ir.IntType(WIDTH)), I64)


@on_cpu(simd.count, lambda mask: types.int64 if mask == MASK else None)
def _count(call: Call) -> Any:
    return call.builder.ctpop(mask_bits(call, 0))


@on_cpu(simd.bits, lambda mask: types.int64 if mask == MASK else None)
def _bits(call: Call) -> Any:
    return mask_bits(call, 0)


@on_cpu(simd.first_bit, lambda marked: types.int64)
def _first_bit(call: Call) -> Any:
    return call.builder.cttz(call.integer(0), cgutils.true_bit)


def _define_reduction(function: Any, instruction: str) -> None:
    @on_cpu(function, lambda value: types.int64 if value == INTS else None)
    def reduce(call: Call) -> Any:
        result = call.llvm(f"llvm.vector.reduce.{instruction}.v{WIDTH}i32", I32, *call.values)
        return call.builder.sext(result, I64)


_define_reduction(simd.total, "add")
_define_reduction(simd.largest, "smax")


@on_cpu(simd.float_total, lambda value: types.float32 if value == FLOATS else None)
def _float_total(call: Call) -> Any:
    """Add halves, since LLVM's own reduction of floats goes lane by lane."""
    builder = call.builder
    (value,) = call.values
    while (half := value.type.count // 2) > 0:
        low = builder.shuffle_vector(value, value, positions(range(half)))
        high = builder.shuffle_vector(value, value, positions(range(half, 2 * half)))
        value = builder.fadd(low, high)
    return builder.extract_element(value, I32(0))


def _selected(mask: Any, if_true: Any, if_false: Any) -> Vector | None:
    if mask != MASK:
        return None
    if isinstance(if_true, Vector) or isinstance(if_false, Vector):
        return _common(if_true, if_false)
    return FLOATS if types.Float in (type(if_true), type(if_false)) else INTS


@on_cpu(simd.select, _selected)
def _select(call: Call) -> Any:
    choices = as_vector(call, 1, call.result), as_vector(call, 2, call.result)
    return call.builder.select(call.values[0], *choices)


_RECORD = ir.VectorType(ir.FloatType(), 4)
_COLUMNS = types.UniTuple(FLOATS, 4)
_LANES_OF = {types.float32: FLOATS, types.int32: INTS, types.int16: INTS, types.uint8: INTS}


def _vector_of(array: Any, *_: Any) -> Vector | None:
    return _LANES_OF.get(array.dtype) if array.layout == "C" else None


def _writes(array: Any, *_: Any) -> Any:
    return types.none if array.mutable and _vector_of(array) else None


def _span(call: Call, argument: int, index: list[Any], kind: Any) -> Any:
    """Return a pointer to a vector that starts at an array's entry."""
    if call.context.enable_boundscheck:
        call.address(argument, [*index[:-1], call.builder.add(index[-1], I64(kind.count - 1))])
    return call.builder.bitcast(call.address(argument, index), kind.as_pointer())


def _stored(call: Call, element: Any) -> Any:
    return ir.VectorType(call.context.get_data_type(element), WIDTH)


def _narrowed(call: Call, argument: int, element: Any) -> Any:
    """Return an argument as a vector of an array's elements."""
    return call.builder.trunc(as_vector(call, argument, _LANES_OF[element]), _stored(call, element))


@on_cpu(simd.load, _vector_of)
def _load(call: Call) -> Any:
    builder = call.builder
    element = call.types[0].dtype
    span = _span(call, 0, call.index(1), _stored(call, element))
    widen = builder.zext if element == types.uint8 else builder.sext
    return widen(builder.load(span, align=element.bitwidth // 8), call.result.llvm)


@on_cpu(simd.store, _writes)
def _store(call: Call) -> None:
    element = call.types[0].dtype
    value = _narrowed(call, 2, element)
    call.builder.store(
        value, _span(call, 0, call.index(1), value.type), align=element.bitwidth // 8
    )


@on_cpu(simd.gather, lambda array, picks: INTS if picks == INTS else None)
@on_cpu(simd.gather_floats, lambda array, picks: FLOATS if picks == INTS else None)
def _gather(call: Call) -> Any:
    builder = call.builder
    result = call.result.llvm(None)
    for lane in map(I32, range(WIDTH)):
        pick = builder.zext(builder.extract_element(call.values[1], lane), I64)
        value = builder.load(call.address(0, [pick]))
        value = call.context.cast(builder, value, call.types[0].dtype, call.result.element)
        result = builder.insert_element(result, value, lane)
    return result


@on_cpu(simd.scatter, lambda array, picks, *_: _writes(array) if picks == INTS else None)
def _scatter(call: Call) -> None:
    builder = call.builder
    (_, picks, mask, _) = call.values
    for lane in map(I32, range(WIDTH)) if call.context.enable_boundscheck else ():
        with builder.if_then(builder.extract_element(mask, lane)):
            call.address(0, [builder.sext(builder.extract_element(picks, lane), I64)])
    start = call.address(0, [I64(0)], check=False)
    longs = ir.VectorType(I64, WIDTH)
    starts = builder.insert_element(longs(None), builder.ptrtoint(start, I64), I32(0))
    starts = builder.shuffle_vector(starts, starts, positions([0] * WIDTH))
    element = call.types[0].dtype
    size = element.bitwidth // 8
    targets = builder.add(starts, builder.mul(builder.sext(picks, longs), longs([size] * WIDTH)))
    targets = builder.inttoptr(targets, ir.VectorType(start.type, WIDTH))
    name = f"{'f' if element == types.float32 else 'i'}{element.bitwidth}"
    value = _narrowed(call, 3, element)
    call.llvm(
        f"llvm.masked.scatter.v{WIDTH}{name}.v{WIDTH}p0", VOID, value, targets, I32(size), mask
    )


def _transpose(call: Call, base: Any, rows: list[Any]) -> Any:
    """Load rows of four floats, counted from `base`, and return their columns.

    This beats a hardware gather for each column: every shuffle stays within 128 bits.
    """
    builder = call.builder

    def join(vectors: list[Any]) -> Any:
        while len(vectors) > 1:
            both = positions(range(2 * vectors[0].type.count))
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [builder.shuffle_vector(low, high, both) for low, high in pairs]
        return vectors[0]

    def mix(a: Any, b: Any, picks: tuple[int, ...]) -> Any:
        """Shuffle each group of four: 0-3 pick from `a`, and 4-7 from `b`."""
        order = (g + p % 4 + p // 4 * WIDTH for g in range(0, WIDTH, 4) for p in picks)
        return builder.shuffle_vector(a, b, positions(order))

    for row in rows if call.context.enable_boundscheck else ():
        call.address(0, [builder.add(base, row), I64(3)])
    table = builder.bitcast(call.address(0, [base, I64(0)]), _RECORD.as_pointer())
    records = [builder.load(builder.gep(table, [row]), align=4) for row in rows]
    a, b, c, d = (join(records[start::4]) for start in range(4))
    columns = []
    for half in (0, 4, 1, 5), (2, 6, 3, 7):
        ab = mix(a, b, half)
        cd = mix(c, d, half)
        columns += [mix(ab, cd, (0, 1, 4, 5)), mix(ab, cd, (2, 3, 6, 7))]
    return call.context.make_tuple(builder, _COLUMNS, columns)


@on_cpu(simd.load_records, lambda *_: _COLUMNS)
def _load_records(call: Call) -> Any:
    return _transpose(call, call.integer(1), [I64(lane) for lane in range(WIDTH)])


@on_cpu(simd.gather_records, lambda *_: _COLUMNS)
def _gather_records(call: Call) -> Any:
    builder = call.builder
    (*outer, at) = call.index(3)
    rows = []
    for lane in range(WIDTH):
        pick = builder.load(call.address(2, [*outer, builder.add(at, I64(lane))]))
        rows.append(call.context.cast(builder, pick, call.types[2].dtype, types.int64))
    return _transpose(call, call.integer(1), rows)


@on_cpu(simd.append_indices, lambda *_: types.int64)
def _append_indices(call: Call) -> Any:
    """Look up where the set bits are, eight lanes at a time."""
    builder = call.builder
    (*outer, at) = call.index(1)
    group = min(WIDTH, 8)
    patterns = (np.arange(2**group)[:, None] >> np.arange(group)) & 1
    set_bits = np.argsort(-patterns, axis=1, kind="stable").astype(np.uint8)
    table = call.context.insert_const_bytes(builder.module, set_bits.tobytes(), "set_bits")
    table = builder.bitcast(table, ir.VectorType(I8, group).as_pointer())
    kind = ir.VectorType(I32, group)
    first = as_vector(call, 2, INTS)
    total = I64(0)
    first = builder.shuffle_vector(first, first, positions(range(group)))
    for lane in range(0, WIDTH, group):
        bits = builder.and_(builder.lshr(mask_bits(call, 3), I64(lane)), I64(2**group - 1))
        found = builder.zext(builder.load(builder.gep(table, [bits]), align=1), kind)
        found = builder.add(builder.add(found, first), positions([lane] * group))
        builder.store(found, _span(call, 0, [*outer, builder.add(at, total)], kind), align=4)
        total = builder.add(total, builder.ctpop(bits))
    return total


def _write_block(call: Call, write: Any) -> None:
    """Emit `write(put)` twice: for a whole block of slots, and for one that is cut short."""
    builder = call.builder
    slots = call.integer(1)
    first = call.integer(2)
    left = builder.sub(slots, first)

    def start(feature: Any) -> list[Any]:
        return [builder.add(builder.mul(feature, slots), first)]

    def put_whole(feature: Any, value: Any) -> None:
        builder.store(value, _span(call, 0, start(feature), FLOATS.llvm), align=4)

    def put_masked(feature: Any, value: Any) -> None:
        limit = call.context.cast(builder, left, types.int64, INTS)
        inside = builder.icmp_signed("<", positions(range(WIDTH)), limit)
        target = call.address(0, start(feature))
        call.llvm(f"llvm.masked.store.v{WIDTH}f32.p0", VOID, value, target, I32(4), inside)

    with builder.if_else(builder.icmp_signed(">=", left, I64(WIDTH)), likely=True) as (whole, part):
        with whole:
            write(put_whole)
        with part:
            write(put_masked)


def _vectors(call: Call, argument: int) -> list[Any]:
    """Return each entry of a tuple as a vector of floats."""
    values = cgutils.unpack_tuple(call.builder, call.values[argument])
    return [
        call.context.cast(call.builder, value, kind, FLOATS)
        for value, kind in zip(values, call.types[argument], strict=True)
    ]


@on_cpu(simd.write_slots, _writes)
def _write_slots(call: Call) -> None:
    builder = call.builder
    filled = call.values[3]
    values = [builder.select(filled, value, FLOATS.llvm(None)) for value in _vectors(call, 4)]
    _write_block(call, lambda put: [put(I64(index), value) for index, value in enumerate(values)])


def _interleave(builder: Any, features: list[Any]) -> list[Any]:
    """Return the vectors that hold the features laid out `[lanes, features]`."""
    count = len(features)
    if count % 2:
        return _interleave_odd(builder, features)
    pieces = []
    for start in range(0, count * WIDTH, WIDTH):
        sources = [divmod(start + at, count) for at in range(WIDTH)]
        mixed = FLOATS.llvm(None)
        for index, values in enumerate(features):
            picks = (WIDTH + lane if own == index else at for at, (lane, own) in enumerate(sources))
            mixed = builder.shuffle_vector(mixed, values, positions(picks))
        pieces.append(mixed)
    return pieces


def _interleave_odd(builder: Any, features: list[Any]) -> list[Any]:
    """No two lanes of a feature end in the same lane, so one permutation of each is enough.

    A barrel shifter of blends then rotates the vectors, in each lane by that lane's index.
    """
    count = len(features)
    inverse = pow(count, -1, WIDTH)
    vectors = [
        builder.shuffle_vector(
            values, values, positions((at - index) * inverse % WIDTH for at in range(WIDTH))
        )
        for index, values in enumerate(features)
    ]
    for bit in range((count - 1).bit_length()):
        picks = positions(at + WIDTH * (at % count >> bit & 1) for at in range(WIDTH))
        vectors = [
            builder.shuffle_vector(vector, vectors[(index + (1 << bit)) % count], picks)
            for index, vector in enumerate(vectors)
        ]
    return [vectors[start % count] for start in range(0, count * WIDTH, WIDTH)]


@on_cpu(simd.write_interleaved, _writes)
def _write_interleaved(call: Call) -> None:
    builder = call.builder
    pairs = zip(_vectors(call, 4), _vectors(call, 5), strict=True)
    features = [builder.select(call.values[3], *pair) for pair in pairs]
    count = len(features)
    pieces = dict(zip(range(0, count * WIDTH, WIDTH), _interleave(builder, features), strict=True))
    end, start = (builder.mul(call.integer(argument), I64(count)) for argument in (1, 2))
    left = builder.sub(end, start)
    is_whole = builder.icmp_signed(">=", left, I64(count * WIDTH))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            for at, piece in pieces.items():
                target = _span(call, 0, [builder.add(start, I64(at))], FLOATS.llvm)
                builder.store(piece, target, align=4)
        with part:
            limit = call.context.cast(builder, left, types.int64, INTS)
            for at, piece in pieces.items():
                inside = builder.icmp_signed("<", positions(range(at, at + WIDTH)), limit)
                target = call.address(0, [builder.add(start, I64(at))], check=False)
                call.llvm(f"llvm.masked.store.v{WIDTH}f32.p0", VOID, piece, target, I32(4), inside)


@on_cpu(simd.clear_slots, _writes)
def _clear_slots(call: Call) -> None:
    def write(put: Any) -> None:
        with cgutils.for_range(call.builder, call.integer(3)) as feature:
            put(feature.index, FLOATS.llvm(None))

    _write_block(call, write)


@on_cpu(simd.prefetch, lambda *_: types.none)
def _prefetch(call: Call) -> None:
    target = call.builder.bitcast(call.address(0, call.index(1), check=False), cgutils.voidptr_t)
    for_writing = I32(1)
    keep_close = I32(3)
    data_cache = I32(1)
    call.llvm("llvm.prefetch.p0", VOID, target, for_writing, keep_close, data_cache)
