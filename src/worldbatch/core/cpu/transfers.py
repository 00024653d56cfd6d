"""How `core.lanes` moves vectors to and from memory on the CPU."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from worldbatch.core import lanes
from worldbatch.core.cpu.native import I8, I32, I64, VOID, Call, on_cpu
from worldbatch.core.cpu.vectors import FLOATS, INTS, WIDTH, Vector, as_vector, mask_bits, positions

_RECORD = ir.VectorType(ir.FloatType(), 4)
_COLUMNS = types.UniTuple(FLOATS, 4)
_LANES_OF = {types.float32: FLOATS, types.int32: INTS, types.int16: INTS}
_SHORTS = ir.VectorType(ir.IntType(16), WIDTH)


def _vector_of(array: Any, *_: Any) -> Vector | None:
    return _LANES_OF.get(array.dtype) if array.layout == "C" else None


def _writes(array: Any, *_: Any) -> Any:
    return types.none if array.mutable and _vector_of(array) else None


def _span(call: Call, argument: int, index: list[Any], kind: Any) -> Any:
    """Return a pointer to a vector that starts at an array's entry."""
    if call.context.enable_boundscheck:
        call.address(argument, [*index[:-1], call.builder.add(index[-1], I64(kind.count - 1))])
    return call.builder.bitcast(call.address(argument, index), kind.as_pointer())


@on_cpu(lanes.load, _vector_of)
def _load(call: Call) -> Any:
    if call.types[0].dtype == types.int16:
        shorts = call.builder.load(_span(call, 0, call.index(1), _SHORTS), align=2)
        return call.builder.sext(shorts, INTS.llvm)
    return call.builder.load(_span(call, 0, call.index(1), call.result.llvm), align=4)


@on_cpu(lanes.store, _writes)
def _store(call: Call) -> None:
    element = call.types[0].dtype
    value = as_vector(call, 2, _LANES_OF[element])
    if element == types.int16:
        value = call.builder.trunc(value, _SHORTS)
    call.builder.store(
        value, _span(call, 0, call.index(1), value.type), align=element.bitwidth // 8
    )


@on_cpu(lanes.gather, lambda array, picks: INTS if picks == INTS else None)
def _gather(call: Call) -> Any:
    builder = call.builder
    result = INTS.llvm(None)
    for lane in map(I32, range(WIDTH)):
        pick = builder.zext(builder.extract_element(call.values[1], lane), I64)
        value = builder.load(call.address(0, [pick]))
        value = call.context.cast(builder, value, call.types[0].dtype, types.int32)
        result = builder.insert_element(result, value, lane)
    return result


@on_cpu(lanes.scatter, lambda array, picks, *_: _writes(array) if picks == INTS else None)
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
    targets = builder.add(starts, builder.mul(builder.sext(picks, longs), longs([4] * WIDTH)))
    targets = builder.inttoptr(targets, ir.VectorType(start.type, WIDTH))
    name = f"llvm.masked.scatter.v{WIDTH}f32.v{WIDTH}p0"
    call.llvm(name, VOID, as_vector(call, 3, FLOATS), targets, I32(4), mask)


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


@on_cpu(lanes.load_records, lambda *_: _COLUMNS)
def _load_records(call: Call) -> Any:
    return _transpose(call, call.integer(1), [I64(lane) for lane in range(WIDTH)])


@on_cpu(lanes.gather_records, lambda *_: _COLUMNS)
def _gather_records(call: Call) -> Any:
    builder = call.builder
    (*outer, at) = call.index(3)
    rows = []
    for lane in range(WIDTH):
        pick = builder.load(call.address(2, [*outer, builder.add(at, I64(lane))]))
        rows.append(call.context.cast(builder, pick, call.types[2].dtype, types.int64))
    return _transpose(call, call.integer(1), rows)


@on_cpu(lanes.append_indices, lambda *_: types.int64)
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


@on_cpu(lanes.write_slots, _writes)
def _write_slots(call: Call) -> None:
    builder = call.builder
    filled = call.values[3]
    values = [builder.select(filled, value, FLOATS.llvm(None)) for value in _vectors(call, 4)]
    _write_block(call, lambda put: [put(I64(index), value) for index, value in enumerate(values)])


def _interleave(builder: Any, features: list[Any], start: int) -> Any:
    """Return a vector's worth of the features laid out `[lanes, features]`, from entry `start`."""
    sources = [divmod(start + at, len(features)) for at in range(WIDTH)]
    mixed = FLOATS.llvm(None)
    for index, values in enumerate(features):
        picks = (WIDTH + lane if own == index else at for at, (lane, own) in enumerate(sources))
        mixed = builder.shuffle_vector(mixed, values, positions(picks))
    return mixed


@on_cpu(lanes.write_interleaved, _writes)
def _write_interleaved(call: Call) -> None:
    builder = call.builder
    pairs = zip(_vectors(call, 4), _vectors(call, 5), strict=True)
    features = [builder.select(call.values[3], *pair) for pair in pairs]
    count = len(features)
    pieces = {at: _interleave(builder, features, at) for at in range(0, count * WIDTH, WIDTH)}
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


@on_cpu(lanes.clear_slots, _writes)
def _clear_slots(call: Call) -> None:
    def write(put: Any) -> None:
        with cgutils.for_range(call.builder, call.integer(3)) as feature:
            put(feature.index, FLOATS.llvm(None))

    _write_block(call, write)


@on_cpu(lanes.prefetch, lambda *_: types.none)
def _prefetch(call: Call) -> None:
    target = call.builder.bitcast(call.address(0, call.index(1), check=False), cgutils.voidptr_t)
    for_writing = I32(1)
    keep_close = I32(3)
    data_cache = I32(1)
    call.llvm("llvm.prefetch.p0", VOID, target, for_writing, keep_close, data_cache)
