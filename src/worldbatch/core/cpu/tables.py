"""Tables in kernels: one pointer to a directory of their arrays and numbers.

Tuples of arrays would do, but compile time grows with a tuple's width.
"""

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import from_dtype
from numpy.typing import NDArray

from worldbatch.core.cpu.native import GLOBAL, I64, Call, lowered
from worldbatch.core.table import ALIGNMENT, Field, Table, padded, read_only


def word_places(fields: dict[str, Field]) -> dict[tuple[str, str], int]:
    """Give each field, and each named size, a word of the directory.

    The directory of a table starts with that of its last base, whose kernels so serve both.
    """
    keys = [("size", "columns")]
    for name, field in fields.items():
        keys += [("field", name), *(("size", dim) for dim in field.dims if isinstance(dim, str))]
    return {key: word for word, key in enumerate(dict.fromkeys(keys))}


def directory(
    table: Table, team: int = 0, addresses: Mapping[str, int] | None = None
) -> NDArray[np.int64]:
    """Return the table's directory for one thread, which is good while its arrays live.

    With `addresses`, it is that of a copy whose arrays start there.
    """
    places = word_places(table.fields)
    words = np.zeros(len(places), np.int64)
    for name, field in table.fields.items():
        value = getattr(table, name)
        place = places["field", name]
        if not field.dims:
            words[place:].view(field.dtype)[0] = value
            continue
        value = value[team] if field.is_workspace else value
        words[place] = value.ctypes.data if addresses is None else addresses[name]
        for dim, size in zip(field.dims, value.shape, strict=False):
            if isinstance(dim, str):
                words[places["size", dim]] = size
        if field.storage == "columns":
            words[places["size", "columns"]] = padded(len(value))
    return words


class TableType(types.Type):  # type: ignore[misc]
    """The Numba type of a pointer to a directory."""

    def __init__(
        self, label: str, fields: dict[str, Field], writable: bool, interleaved: bool = False
    ) -> None:
        self.label = label
        self.fields = fields
        self.writable = writable
        self.places = word_places(fields)
        self.turned = [name for name, field in fields.items() if interleaved and field.interleaves]
        digest = hashlib.sha256(repr((fields, writable, self.turned)).encode()).hexdigest()
        super().__init__(f"{label}_{digest[:12]}")

    def field_type(self, name: str) -> Any:
        field = self.fields[name]
        element = from_dtype(np.dtype(field.dtype))
        if not field.dims:
            return element
        order = "A" if field.storage == "columns" or name in self.turned else "C"
        return types.Array(element, len(field.axes), order, readonly=not self.writable)


def table_types(
    model: type[Table], state: type[Table], interleaved: bool = False
) -> tuple[TableType, TableType]:
    return (
        TableType(model.__name__, model.fields, writable=False),
        TableType(state.__name__, state.fields, writable=True, interleaved=interleaved),
    )


@register_model(TableType)
class _TableModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: TableType) -> None:
        super().__init__(manager, kind, I64.as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = TableType

    def generic_resolve(self, table: TableType, name: str) -> Any:
        field = table.fields.get(name)
        return table.field_type(name) if field and not field.is_workspace else None


def read_word(builder: Any, words: Any, place: int, kind: Any = I64) -> Any:
    """Load a word that LLVM may hoist out of any loop, since no stage changes it."""
    # On a GPU, loads and stores are faster through a pointer that is known to be global.
    is_global = kind.is_pointer and builder.module.triple.startswith("nvptx")
    stored = kind.pointee.as_pointer(GLOBAL) if is_global else kind
    value = builder.load(builder.bitcast(builder.gep(words, [I64(place)]), stored.as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return builder.addrspacecast(value, kind) if is_global else value


def read_number(context: Any, builder: Any, table: TableType, words: Any, name: str) -> Any:
    kind = table.field_type(name)
    place = table.places["field", name]
    stored = read_word(builder, words, place, context.get_data_type(kind))
    return context.data_model_manager[kind].from_data(builder, stored)


@lower_getattr_generic(TableType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, table: TableType, words: Any, name: str) -> Any:
    places = table.places
    kind = table.field_type(name)
    field = table.fields[name]
    if not field.dims:
        return read_number(context, builder, table, words, name)
    shape = [
        I64(dim) if isinstance(dim, int) else read_word(builder, words, places["size", dim])
        for dim in field.axes
    ]
    in_columns = field.storage == "columns"
    itemsize = I64(np.dtype(field.dtype).itemsize)
    first = read_word(builder, words, places["size", "columns"]) if in_columns else shape[0]
    is_turned = in_columns or name in table.turned
    strides = [itemsize]
    for size in reversed([*shape[1:], first][1:] if is_turned else shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    if is_turned:
        strides.insert(0, strides.pop())
    array = context.make_array(kind)(context, builder)
    data = read_word(builder, words, places["field", name], array.data.type)
    populate_array(array, data, shape, strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()


@lowered(read_only, lambda table: TableType(table.label, table.fields, False, bool(table.turned)))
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


def directory_at(kind: TableType) -> Any:
    """Return a compiled function that gives the table whose directory is at an address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.inttoptr(values[0], I64.as_pointer(GLOBAL))
        return builder.addrspacecast(words, I64.as_pointer())

    return intrinsic(lambda context, address: (kind(types.int64), emit))


def opener(kind: TableType) -> Any:
    """Return a compiled function `(address, n)`: the table of the nth pointer at `address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Or vectors that spill to the stack straddle cache lines, by the luck of its address.
        builder.function.attributes.alignstack = ALIGNMENT
        builder.function.attributes.add("noinline")  # llvmlite prints no alignment on its own
        pointer = I64.as_pointer()
        pointers = builder.inttoptr(values[0], pointer.as_pointer())
        words = builder.load(cgutils.gep(builder, pointers, values[1]))
        size = builder.module.add_metadata([I64(8 * len(kind.places))])
        # These let LLVM read the directory ahead of a branch that guards its use.
        words.set_metadata("dereferenceable", size)
        words.set_metadata("align", builder.module.add_metadata([I64(8)]))
        return words

    return intrinsic(lambda context, address, n: (kind(types.int64, types.int64), emit))
