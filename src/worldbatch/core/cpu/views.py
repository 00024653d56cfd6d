"""What `core.blocks` compiles to, on the CPU and on CUDA: a directory and a world's index."""

import enum
import operator
from itertools import count
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model
from numba.np.numpy_support import from_dtype

from worldbatch.core import blocks, formula
from worldbatch.core.cpu.native import I32, I64, Call, lowered
from worldbatch.core.cpu.tables import TableType, read_number, read_word
from worldbatch.core.cpu.vectors import FLOATS, INTS, WIDTH, positions
from worldbatch.core.table import Field


class Reach(enum.Enum):
    BLOCK = enum.auto()  # the worlds of a block, as vectors
    LANE = enum.auto()  # one of those worlds
    GRID = enum.auto()  # the world of a CUDA thread


class ViewType(types.Type):  # type: ignore[misc]
    def __init__(self, table: TableType, reach: Reach) -> None:
        self.table = table
        self.reach = reach
        super().__init__(f"{table.name}_{reach.name}")


class EachType(types.Type):  # type: ignore[misc]
    """A field of a view: where it starts, how far apart its numbers lie, and its shape."""

    def __init__(self, field: Field, view: ViewType) -> None:
        self.stored = from_dtype(np.dtype(field.dtype))
        self.record = field.record
        self.dims = len(field.own_dims)
        self.writable = view.table.writable
        self.in_lanes = view.reach == Reach.BLOCK and field.storage in ("columns", "lanes")
        facts = (self.stored, self.record, self.dims, self.writable, self.in_lanes)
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
        super().__init__(manager, kind, [("words", kind.table), ("world", types.int64)])


@register_model(EachType)
class _EachModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: EachType) -> None:
        sizes = [(f"size{axis}", types.int64) for axis in range(kind.dims)]
        members = [("start", types.CPointer(kind.stored)), ("stride", types.int64), *sizes]
        super().__init__(manager, kind, members)


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = ViewType

    def generic_resolve(self, view: ViewType, name: str) -> Any:
        field = None if name in view.table.turned else view.table.fields.get(name)
        return field and (EachType(field, view) if field.dims else view.table.field_type(name))


@lower_getattr_generic(ViewType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, view: ViewType, value: Any, name: str) -> Any:
    words, world = cgutils.unpack_tuple(builder, value, 2)
    field = view.table.fields[name]
    places = view.table.places
    if not field.dims:
        return read_number(context, builder, view.table, words, name)

    def size(dim: str | int) -> Any:
        if isinstance(dim, int):
            return I64(dim)
        # On a GPU the lower half alone takes one register, and multiplies in one instruction.
        kind = I32 if view.reach == Reach.GRID else I64
        return builder.zext(read_word(builder, words, places["size", dim], kind), I64)

    if field.storage == "columns" or (field.storage != "plain" and view.reach == Reach.GRID):
        offset = world
        stride = size("columns")
    elif field.storage == "lanes":
        offset = I64(0) if view.reach == Reach.BLOCK else builder.and_(world, I64(WIDTH - 1))
        stride = I64(WIDTH)
    else:
        offset = I64(0)
        stride = I64(1)
    pointer = context.get_data_type(EachType(field, view).stored).as_pointer()
    start = builder.gep(read_word(builder, words, places["field", name], pointer), [offset])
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
    numbers = len(formula.flatten(formula.build(kind.record, count())))
    first = builder.gep(start, [builder.mul(flat, builder.mul(stride, I64(numbers)))])
    pointer = call.context.get_data_type(kind.number).as_pointer()
    return [
        builder.bitcast(builder.gep(first, [builder.mul(stride, I64(number))]), pointer)
        for number in range(numbers)
    ]


def _fits(each: Any, index: Any) -> bool:
    parts = list(index) if isinstance(index, types.BaseTuple) else [index]
    whole = all(isinstance(part, types.Integer) for part in parts)
    return isinstance(each, EachType) and whole and len(parts) == each.dims


def _entry_type(each: Any, index: Any) -> Any:
    if index == INTS and _fits(each, types.int64) and each.number == types.float32:
        return FLOATS
    if not _fits(each, index):
        return None
    number = types.int64 if isinstance(each.number, types.Integer) else each.number
    return formula.type_of(formula.build(each.record, count()), number)


def _load(call: Call, pointer: Any) -> Any:
    value = call.builder.load(pointer)
    if not call.types[0].writable:  # so no store makes LLVM read it again
        value.set_metadata("invariant.load", call.builder.module.add_metadata([]))
    return value


@lowered(operator.getitem, _entry_type, (EachType, types.Any))
def _get_entry(call: Call) -> Any:
    builder = call.builder
    if call.types[1] == INTS:  # each lane picks its own entry
        result = FLOATS.llvm(None)
        for lane in map(I32, range(WIDTH)):
            pick = builder.sext(builder.extract_element(call.values[1], lane), I64)
            result = builder.insert_element(result, _load(call, *_pointers(call, [pick])), lane)
        return result
    numbers = [_load(call, pointer) for pointer in _pointers(call, call.index(1))]
    if call.result == types.int64:
        return call.context.cast(builder, numbers[0], call.types[0].stored, types.int64)
    return formula.pack(call, call.result, iter(numbers))


def _storable(each: Any, index: Any, value: Any) -> Any:
    fits = _fits(each, index) and each.writable
    return types.none if fits and getattr(value, "instance_class", None) is each.record else None


@lowered(operator.setitem, _storable, (EachType, types.Any, types.Any))
def _set_entry(call: Call) -> None:
    value = formula.unpack(call, call.types[2], call.values[2], call.types[0].number)
    for number, pointer in zip(formula.flatten(value), _pointers(call, call.index(1)), strict=True):
        call.builder.store(number, pointer)


@lowered(len, lambda each: types.int64 if isinstance(each, EachType) else None, (EachType,))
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
        lambda context, words, world: (ViewType(table, reach)(table, types.int64), emit)
    )
