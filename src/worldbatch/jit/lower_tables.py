"""Lowers tables and `jit.blocks`, on the CPU and on CUDA.

A kernel gets a table as one address, that of a pointer table with an entry for each array, number
and named size. Tuples of arrays would do, but compile time grows with a tuple's width. A block's
view of a table is that address and the index of a world.
"""

import enum
import functools
import hashlib
import operator
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model
from numba.np.numpy_support import from_dtype
from numpy.typing import NDArray

from worldbatch.jit import blocks, traced
from worldbatch.jit.lower_simd import FLOATS, INTS, WIDTH, positions
from worldbatch.jit.lowering import GLOBAL, I32, I64, Call, lowered, on_cpu
from worldbatch.jit.tables import ALIGNMENT, Field, Table, padded, read_only


def entry_indices(fields: dict[str, Field]) -> dict[tuple[str, str], int]:
    """Give each field, and each named size, an entry of the pointer table.

    The pointer table of a table starts with that of its last base, whose kernels so serve both.
    """
    keys = [("size", "columns")]
    for name, field in fields.items():
        keys += [("field", name), *(("size", dim) for dim in field.dims if isinstance(dim, str))]
        if field.varies:
            keys.append(("size", field.varies))
    return {key: index for index, key in enumerate(dict.fromkeys(keys))}


def pointer_table(
    table: Table, thread: int = 0, addresses: Mapping[str, int] | None = None
) -> NDArray[np.int64]:
    """Return the table's pointer table for one thread, which is good while its arrays live.

    With `addresses`, it is that of a copy whose arrays start there.
    """
    indices = entry_indices(table.fields)
    entries = np.zeros(len(indices), np.int64)
    for name, field in table.fields.items():
        value = getattr(table, name)
        index = indices["field", name]
        if not field.dims:
            entries[index:].view(field.dtype)[0] = value
            continue
        if field.is_block_scratch:
            value = value[thread]
        elif field.is_per_thread and addresses is None:
            value = value[thread:]
        entries[index] = value.ctypes.data if addresses is None else addresses[name]
        for dim, size in zip(field.dims, value.shape, strict=False):
            if isinstance(dim, str):
                entries[indices["size", dim]] = size
        if field.storage == "columns":
            entries[indices["size", "columns"]] = padded(len(value))
        if field.varies:  # how far apart its numbers lie, which is 1 only if it is common
            entries[indices["size", field.varies]] = table.storage[name].shape[-1]
    return entries


class TableType(types.Type):  # type: ignore[misc]
    """The Numba type of a pointer to a pointer table."""

    def __init__(
        self, label: str, fields: dict[str, Field], writable: bool, interleaved: bool = False
    ) -> None:
        self.label = label
        self.fields = fields
        self.writable = writable
        self.indices = entry_indices(fields)
        self.transposed = [
            name for name, field in fields.items() if interleaved and field.interleaves
        ]
        digest = hashlib.sha256(repr((fields, writable, self.transposed)).encode()).hexdigest()
        super().__init__(f"{label}_{digest[:12]}")

    def field_type(self, name: str) -> Any:
        field = self.fields[name]
        element = from_dtype(np.dtype(field.dtype))
        if not field.dims:
            return element
        order = "A" if field.storage == "columns" or name in self.transposed else "C"
        return types.Array(element, len(field.axes), order, readonly=not self.writable)


def table_types(
    model: type[Table], state: type[Table], interleaved: bool = False
) -> tuple[TableType, TableType]:
    read: type = model  # mypy takes `type[Table]` for unhashable
    written: type = state
    return _type_of(read, writable=False), _type_of(written, writable=True, interleaved=interleaved)


@functools.cache
def _type_of(table: type[Table], *, writable: bool, interleaved: bool = False) -> TableType:
    return TableType(table.__name__, table.fields, writable, interleaved)


@register_model(TableType)
class _TableModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: TableType) -> None:
        super().__init__(manager, kind, I64.as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = TableType

    def generic_resolve(self, table: TableType, name: str) -> Any:
        field = table.fields.get(name)
        return table.field_type(name) if field and not field.is_block_scratch else None


def read_entry(builder: Any, entries: Any, index: int, kind: Any = I64) -> Any:
    """Load an entry that LLVM may hoist out of any loop, since no stage changes it."""
    # On a GPU, loads and stores are faster through a pointer that is known to be global.
    is_global = kind.is_pointer and builder.module.triple.startswith("nvptx")
    stored = kind.pointee.as_pointer(GLOBAL) if is_global else kind
    value = builder.load(builder.bitcast(builder.gep(entries, [I64(index)]), stored.as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return builder.addrspacecast(value, kind) if is_global else value


def read_number(context: Any, builder: Any, table: TableType, entries: Any, name: str) -> Any:
    kind = table.field_type(name)
    index = table.indices["field", name]
    stored = read_entry(builder, entries, index, context.get_data_type(kind))
    return context.data_model_manager[kind].from_data(builder, stored)


def _is_common(builder: Any, stride: Any) -> Any:
    return builder.icmp_unsigned("==", stride, I64(1))


@lower_getattr_generic(TableType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, table: TableType, entries: Any, name: str) -> Any:
    indices = table.indices
    kind = table.field_type(name)
    field = table.fields[name]
    if not field.dims:
        return read_number(context, builder, table, entries, name)
    shape = [
        I64(dim) if isinstance(dim, int) else read_entry(builder, entries, indices["size", dim])
        for dim in field.axes
    ]
    in_columns = field.storage == "columns"
    itemsize = I64(np.dtype(field.dtype).itemsize)
    columns = indices["size", field.varies or "columns"]
    first = read_entry(builder, entries, columns) if in_columns else shape[0]
    is_transposed = in_columns or name in table.transposed
    strides = [itemsize]
    for size in reversed([*shape[1:], first][1:] if is_transposed else shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    if is_transposed:
        strides.insert(0, strides.pop())
    if field.varies:
        strides[0] = builder.select(_is_common(builder, first), I64(0), strides[0])
    model = context.data_model_manager[kind]
    pointer = context.get_value_type(model.get_type("data"))
    members = {
        "nitems": functools.reduce(builder.mul, shape),
        "itemsize": itemsize,
        "data": read_entry(builder, entries, indices["field", name], pointer),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    array = model.get_value_type()(None)  # `make_array` would take three times the instructions
    for member, value in members.items():
        array = model.set(builder, array, value, member)
    return array


@lowered(
    read_only, lambda table: TableType(table.label, table.fields, False, bool(table.transposed))
)
def _read_only(call: Call) -> Any:
    return call.values[0]


@functools.cache
def field_getter(name: str) -> Callable[[Any], Any]:
    """Return a function by which a stage reads the field of this name from a table."""

    def get_field(table: Any) -> Any:
        return getattr(table, name)

    @lowered(get_field, lambda table: table.field_type(name))
    def emit(call: Call) -> Any:
        return _get_field(call.context, call.builder, call.types[0], call.values[0], name)

    return get_field


def table_at(kind: TableType) -> Any:
    """Return a compiled function that gives the table whose pointer table is at an address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries = builder.inttoptr(values[0], I64.as_pointer(GLOBAL))
        return builder.addrspacecast(entries, I64.as_pointer())

    return intrinsic(lambda context, address: (kind(types.int64), emit))


def opener(kind: TableType) -> Any:
    """Return a compiled function `(address, n)`: the table of the nth pointer at `address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Or vectors that spill to the stack straddle cache lines, by the luck of its address.
        builder.function.attributes.alignstack = ALIGNMENT
        builder.function.attributes.add("noinline")  # llvmlite prints no alignment on its own
        pointer = I64.as_pointer()
        pointers = builder.inttoptr(values[0], pointer.as_pointer())
        entries = builder.load(cgutils.gep(builder, pointers, values[1]))
        size = builder.module.add_metadata([I64(8 * len(kind.indices))])
        # These let LLVM read the pointer table ahead of a branch that guards its use.
        entries.set_metadata("dereferenceable", size)
        entries.set_metadata("align", builder.module.add_metadata([I64(8)]))
        return entries

    return intrinsic(lambda context, address, n: (kind(types.int64, types.int64), emit))


class Reach(enum.Enum):
    BLOCK = enum.auto()  # the worlds of a block, as vectors
    LANE = enum.auto()  # one of those worlds
    GRID = enum.auto()  # the world of a CUDA thread


class ViewType(types.Type):  # type: ignore[misc]
    def __init__(self, table: TableType, reach: Reach) -> None:
        self.table = table
        self.reach = reach
        super().__init__(f"{table.name}_{reach.name}")


class BlockArrayType(types.Type):  # type: ignore[misc]
    """A field of a view: where it starts, how far apart its numbers lie, and its shape."""

    def __init__(self, field: Field, view: ViewType) -> None:
        self.stored = from_dtype(np.dtype(field.dtype))
        self.record = field.record
        self.dims = len(field.own_dims)
        self.writable = view.table.writable
        self.in_lanes = view.reach == Reach.BLOCK and field.storage in ("columns", "lanes")
        self.is_setting = bool(field.varies)
        facts = (self.stored, self.record, self.dims, self.writable, self.in_lanes, self.is_setting)
        super().__init__(f"Each{facts}")

    @property
    def number(self) -> Any:
        """The type in which numbers are loaded and stored."""
        return (
            {types.float32: FLOATS, types.int32: INTS}[self.stored]
            if self.in_lanes
            else self.stored
        )


@register_model(ViewType)
class _ViewModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: ViewType) -> None:
        super().__init__(manager, kind, [("entries", kind.table), ("world", types.int64)])


@register_model(BlockArrayType)
class _BlockArrayModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: BlockArrayType) -> None:
        sizes = [(f"size{axis}", types.int64) for axis in range(kind.dims)]
        members = [("start", types.CPointer(kind.stored)), ("stride", types.int64), *sizes]
        super().__init__(manager, kind, members)


@infer_getattr
class _ViewAttributes(AttributeTemplate):  # type: ignore[misc]
    key = ViewType

    def generic_resolve(self, view: ViewType, name: str) -> Any:
        field = None if name in view.table.transposed else view.table.fields.get(name)
        return field and (
            BlockArrayType(field, view) if field.dims else view.table.field_type(name)
        )


@lower_getattr_generic(ViewType)  # type: ignore[untyped-decorator]
def _get_view_field(context: Any, builder: Any, view: ViewType, value: Any, name: str) -> Any:
    entries, world = cgutils.unpack_tuple(builder, value, 2)
    field = view.table.fields[name]
    indices = view.table.indices
    if not field.dims:
        return read_number(context, builder, view.table, entries, name)

    def size(dim: str | int) -> Any:
        if isinstance(dim, int):
            return I64(dim)
        # On a GPU the lower half alone takes one register, and multiplies in one instruction.
        kind = I32 if view.reach == Reach.GRID else I64
        return builder.zext(read_entry(builder, entries, indices["size", dim], kind), I64)

    if field.varies:
        stride = size(field.varies)
        offset = builder.select(_is_common(builder, stride), I64(0), world)
    elif field.storage == "columns" or (field.storage != "plain" and view.reach == Reach.GRID):
        offset = world
        stride = size("columns")
    elif field.storage == "lanes":
        offset = I64(0) if view.reach == Reach.BLOCK else builder.and_(world, I64(WIDTH - 1))
        stride = I64(WIDTH)
    else:
        offset = I64(0)
        stride = I64(1)
    pointer = context.get_data_type(BlockArrayType(field, view).stored).as_pointer()
    start = builder.gep(read_entry(builder, entries, indices["field", name], pointer), [offset])
    return cgutils.pack_struct(builder, [start, stride, *map(size, field.own_dims)])


def _pointers(call: Call, index: list[Any]) -> list[Any]:
    """Return a pointer to each number of an entry."""
    kind = call.types[0]
    builder = call.builder
    start, stride, *sizes = cgutils.unpack_tuple(builder, call.values[0], 2 + kind.dims)
    flat = I64(0)
    for at, size in zip(index, sizes, strict=True):
        if call.context.enable_boundscheck:
            cgutils.do_boundscheck(call.context, builder, at, size)
        flat = builder.add(builder.mul(flat, size), at)
    numbers = len(traced.flatten(traced.build(kind.record, count())))
    first = builder.gep(start, [builder.mul(flat, builder.mul(stride, I64(numbers)))])
    pointer = call.context.get_data_type(kind.number).as_pointer()
    return [
        builder.bitcast(builder.gep(first, [builder.mul(stride, I64(number))]), pointer)
        for number in range(numbers)
    ]


def _fits(each: Any, index: Any) -> bool:
    parts = list(index) if isinstance(index, types.BaseTuple) else [index]
    whole = all(isinstance(part, types.Integer) for part in parts)
    return isinstance(each, BlockArrayType) and whole and len(parts) == each.dims


def _entry_type(each: Any, index: Any) -> Any:
    if index == INTS and _fits(each, types.int64) and each.number == types.float32:
        return FLOATS
    if not _fits(each, index):
        return None
    number = types.int64 if isinstance(each.number, types.Integer) else each.number
    return traced.type_of(traced.build(each.record, count()), number)


def _load(call: Call, pointer: Any) -> Any:
    value = call.builder.load(pointer)
    if not call.types[0].writable:  # so no store makes LLVM read it again
        value.set_metadata("invariant.load", call.builder.module.add_metadata([]))
    return value


def _load_setting(call: Call, pointers: list[Any]) -> list[Any]:
    """Load vectors, or where the setting is common, broadcast single numbers."""
    builder = call.builder
    kind = call.types[0]
    single = call.context.get_data_type(kind.stored).as_pointer()
    is_common = _is_common(builder, builder.extract_value(call.values[0], 1))
    with builder.if_else(is_common, likely=True) as (common, own):
        with common:
            scalars = (builder.load(builder.bitcast(pointer, single)) for pointer in pointers)
            shared = [call.context.cast(builder, n, kind.stored, kind.number) for n in scalars]
            after_common = builder.block
        with own:
            vectors = [builder.load(pointer) for pointer in pointers]
            after_own = builder.block
    merged = [builder.phi(vector.type) for vector in vectors]
    for phi, broadcast, vector in zip(merged, shared, vectors, strict=True):
        phi.add_incoming(broadcast, after_common)
        phi.add_incoming(vector, after_own)
    return merged


@lowered(operator.getitem, _entry_type, (BlockArrayType, types.Any))
def _get_entry(call: Call) -> Any:
    builder = call.builder
    if call.types[1] == INTS:  # each lane picks its own entry
        result = FLOATS.llvm(None)
        for lane in map(I32, range(WIDTH)):
            pick = builder.sext(builder.extract_element(call.values[1], lane), I64)
            result = builder.insert_element(result, _load(call, *_pointers(call, [pick])), lane)
        return result
    pointers = _pointers(call, call.index(1))
    if call.types[0].is_setting and call.types[0].in_lanes:
        numbers = _load_setting(call, pointers)
    else:
        numbers = [_load(call, pointer) for pointer in pointers]
    if call.result == types.int64:
        return call.context.cast(builder, numbers[0], call.types[0].stored, types.int64)
    return traced.pack(call, call.result, iter(numbers))


@on_cpu(
    blocks.gather_pairs,
    lambda each, picks, offset: types.UniTuple(FLOATS, 2) if picks == INTS else None,
)
def _gather_pairs(call: Call) -> Any:
    builder = call.builder
    pairs = ir.VectorType(ir.DoubleType(), WIDTH)(None)
    for lane in map(I32, range(WIDTH)):
        pick = builder.zext(builder.extract_element(call.values[1], lane), I64)
        (second,) = _pointers(call, [builder.add(builder.add(pick, call.integer(2)), I64(1))])
        pair = builder.bitcast(builder.gep(second, [I64(-1)]), ir.DoubleType().as_pointer())
        pairs = builder.insert_element(pairs, builder.load(pair, align=4), lane)
    both = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * WIDTH))
    halves = [builder.shuffle_vector(both, both, positions(range(n, 2 * WIDTH, 2))) for n in (0, 1)]
    return call.context.make_tuple(builder, call.result, halves)


def _storable(each: Any, index: Any, value: Any) -> Any:
    fits = _fits(each, index) and each.writable
    return types.none if fits and getattr(value, "instance_class", None) is each.record else None


@lowered(operator.setitem, _storable, (BlockArrayType, types.Any, types.Any))
def _set_entry(call: Call) -> None:
    value = traced.unpack(call, call.types[2], call.values[2], call.types[0].number)
    for number, pointer in zip(traced.flatten(value), _pointers(call, call.index(1)), strict=True):
        call.builder.store(number, pointer)


@lowered(blocks.put, lambda each, index, value, mask: _storable(each, index, value))
def _put(call: Call) -> None:
    builder = call.builder
    value = traced.unpack(call, call.types[2], call.values[2], call.types[0].number)
    for number, pointer in zip(traced.flatten(value), _pointers(call, call.index(1)), strict=True):
        builder.store(builder.select(call.values[3], number, builder.load(pointer)), pointer)


@lowered(blocks.varies, lambda each: types.boolean)
def _varies(call: Call) -> Any:
    stride = call.builder.extract_value(call.values[0], 1)
    return call.builder.not_(_is_common(call.builder, stride))


@functools.cache
def flat_group(table: type[Table], group: str) -> Callable[[Any], Any]:
    """Return a function by which a block's stage gets `blocks.flat` of each field of a group."""
    names = tuple(name for name, field in table.fields.items() if field.group == group)

    def flat_fields(data: Any) -> Any:
        return tuple(blocks.flat(getattr(data, name)) for name in names)

    def result(view: ViewType) -> Any:
        row = Field("float32", ("worlds", "numbers"), storage="columns")
        return types.UniTuple(BlockArrayType(row, view), len(names))

    @lowered(flat_fields, result)
    def emit(call: Call) -> Any:
        return call.context.make_tuple(call.builder, call.result, [_flat(call, n) for n in names])

    return flat_fields


def _flat(call: Call, name: str) -> Any:
    builder = call.builder
    field = call.types[0].table.fields[name]
    array = _get_view_field(call.context, builder, call.types[0], call.values[0], name)
    start, stride, *sizes = cgutils.unpack_tuple(builder, array, 2 + len(field.own_dims))
    numbers = I64(len(traced.flatten(traced.build(field.record, count()))))
    length = functools.reduce(builder.mul, sizes, numbers)
    if field.varies:
        length = builder.select(_is_common(builder, stride), I64(0), length)
    floats = builder.bitcast(start, call.context.get_data_type(types.float32).as_pointer())
    return cgutils.pack_struct(builder, [floats, stride, length])


@lowered(
    len, lambda each: types.int64 if isinstance(each, BlockArrayType) else None, (BlockArrayType,)
)
def _length(call: Call) -> Any:
    return call.builder.extract_value(call.values[0], 2)


@lowered(
    blocks.single,
    lambda view, lane: ViewType(view.table, Reach.LANE) if view.reach == Reach.BLOCK else view,
)
def _single(call: Call) -> Any:
    world = call.builder.add(call.builder.extract_value(call.values[0], 1), call.integer(1))
    return call.builder.insert_value(call.values[0], world, 1)


@lowered(blocks.world_of, lambda view: INTS if view.reach == Reach.BLOCK else types.int64)
def _world_of(call: Call) -> Any:
    world = call.builder.extract_value(call.values[0], 1)
    if call.result != INTS:
        return world
    first = call.context.cast(call.builder, world, types.int64, INTS)
    return call.builder.add(first, positions(range(WIDTH)))


def viewer(table: TableType, reach: Reach) -> Any:
    """Return a compiled function `(table, world)` that gives a view of a table."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_struct(builder, values)

    return intrinsic(
        lambda context, entries, world: (ViewType(table, reach)(table, types.int64), emit)
    )


@lowered(
    blocks.world_view,
    lambda table, world: ViewType(table, Reach.GRID if table.transposed else Reach.LANE),
)
def _view(call: Call) -> Any:
    return cgutils.pack_struct(call.builder, [call.values[0], call.integer(1)])


@on_cpu(blocks.scratch_slot, lambda row: types.int64)
def _scratch_slot(call: Call) -> Any:
    return I64(0)
