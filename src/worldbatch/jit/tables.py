"""Tables: named arrays and numbers, declared once, that stages read and write."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from worldbatch.jit.traced import build, flatten, is_record
from worldbatch.util.errors import InputError

Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int32]
Bools: TypeAlias = NDArray[np.bool_]
Values: TypeAlias = Mapping[str, int | float]

EntryT = TypeVar("EntryT")
TableT = TypeVar("TableT", bound="Table")

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
_THREADED = ("rows", "final_rows", "scratch_slots", "worlds")
_NUMBERS: dict[type, type[np.generic]] = {int: np.int32, float: np.float32, bool: np.bool_}


@dataclass(frozen=True)
class Field:
    """An array, or a number if it has no `dims`. Named dims take their size from the values."""

    dtype: str
    dims: tuple[str | int, ...] = ()
    scratch: bool = False
    storage: Literal["plain", "columns", "lanes", "shared"] = "plain"  # see `jit.blocks`
    record: type | None = None  # of an entry, whose numbers lie along one more axis
    group: str = ""  # by which `lower_tables.flat_group` finds it
    varies: str = ""  # of a setting: the value that says whether each world has its own copy

    @property
    def is_block_scratch(self) -> bool:
        return self.storage in ("lanes", "shared")

    @property
    def is_per_thread(self) -> bool:
        """Whether a CPU thread's pointer table leads to its own entry along the first axis."""
        return self.is_block_scratch or self.dims[:1] == ("scratch_slots",)

    @property
    def interleaves(self) -> bool:
        """Whether a GPU stores this array of a state with its first axis last.

        A row or a world has a thread there, so neighbouring threads touch neighbouring numbers.
        """
        return self.storage == "plain" and len(self.axes) > 1 and self.dims[0] in _THREADED

    @property
    def own_dims(self) -> tuple[str | int, ...]:
        """The dims that a block's stage indexes."""
        return self.dims[1:] if self.storage == "columns" else self.dims

    @property
    def axes(self) -> tuple[str | int, ...]:
        """The dims of the NumPy array."""
        axes = (*self.dims, len(flatten(build(self.record, count())))) if self.record else self.dims
        return ("threads", *axes, self.storage) if self.is_block_scratch else axes

    def shape(self, values: Values) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) else int(values[dim]) for dim in self.axes)

    def is_common(self, values: Values) -> bool:
        """Whether this is a setting of which all worlds share one copy."""
        return bool(self.varies) and not values[self.varies]

    def nbytes(self, values: Values) -> int:
        return prod(self.stored_shape(values)) * np.dtype(self.dtype).itemsize

    def stored_shape(self, values: Values) -> tuple[int, ...]:
        first, *rest = self.shape(values)
        if self.is_block_scratch:  # no two threads write to one cache line
            return first, padded(prod(rest))
        if self.storage == "columns":
            return (*rest, 1 if self.is_common(values) else padded(first))
        return (first, *rest)


def padded(numbers: int) -> int:
    """Round up to an odd count of cache lines, so that rows this long share no cache set."""
    line = ALIGNMENT // 4
    return (-(-numbers // line) | 1) * line


class BlockArray(Generic[EntryT]):
    """An array as a block's stage sees it, whose entries are ints, float32 or records.

    A row's stage sees the same field as a plain array, with the row as its first index.
    """

    def __init__(self, numbers: NDArray[Any], record: type | None, is_common: bool = False) -> None:
        self.numbers = numbers
        self.is_common = is_common
        self._record = record

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> EntryT:
        entry: EntryT = build(self._record, iter(np.ravel(self.numbers[index])))
        return entry

    def __setitem__(self, index: Any, entry: EntryT) -> None:
        self.numbers[index] = flatten(entry) if self._record else entry


def array(*dims: str | int, scratch: bool = False) -> Any:
    """Declare an array of a table. `scratch` ones carry nothing from one step to the next."""
    return Field("", dims, scratch)


class Table:
    """Base of models and states. An annotated attribute is an `array(...)` or a number.

    ```python
    class State(wb.State):
        x: Floats = array("rows")
    ```
    """

    fields: ClassVar[dict[str, Field]] = {}

    def __init__(self) -> None:
        self.values: Values = {}
        self.storage: dict[str, NDArray[Any]] = {}  # each array as it lies in memory, with padding

    def __init_subclass__(cls) -> None:
        cls.fields = {}
        for name, hint in get_type_hints(cls).items():
            declared = getattr(cls, name, None)
            if isinstance(declared, Field):
                cls.fields[name] = _typed(_named(declared, name), hint)
            elif hint in _NUMBERS:
                cls.fields[name] = Field(np.dtype(_NUMBERS[hint]).name)
            elif get_origin(hint) is not ClassVar:
                raise InputError(f"{cls.__name__}.{name} is no int, float, bool or array(...)")

    @classmethod
    def check(cls, values: Values) -> None:
        """Make sure that every size and number of the table has a value."""
        for name, field in cls.fields.items():
            for needed in field.axes or (name,):
                if isinstance(needed, str) and needed not in values:
                    raise InputError(f"{cls.__name__}.{name} needs a value for {needed!r}")

    @classmethod
    def scratch_sizes(cls) -> set[str | int]:
        """Return the named sizes that only scratch arrays have."""
        fields = cls.fields.values()
        kept = {axis for field in fields if not field.scratch for axis in field.axes}
        return {axis for field in fields for axis in field.axes} - kept

    @classmethod
    def allocate(cls, values: Values, resident: bool = True) -> Self:
        """Return a table of zeroed arrays and of its numbers.

        Args:
            resident: Whether to take the pages now, so that a later step cannot run out of them.
                The host's copy of a state on a GPU takes only those that are read back.
        """
        table = cls()
        table.values = values
        return table.over(
            {n: _zeros(field, values, resident) for n, field in cls.fields.items() if field.dims}
        )

    def over(self, storage: dict[str, NDArray[Any]]) -> Self:
        """Return a table of the same sizes and numbers, whose arrays lie in these."""
        table = type(self)()
        values = self.values
        table.values = values
        table.storage = storage
        for name, field in self.fields.items():
            content = (
                _shaped(field, values, storage[name])
                if field.dims
                else np.dtype(field.dtype).type(values[name])
            )
            setattr(table, name, content)
        return table

    def resize(self, values: Values, resident: bool = True) -> list[str]:
        """Take other values, allocate anew the arrays whose size they change, and name those.

        A setting that starts to vary keeps its value in every world. Other new arrays are zero.
        """
        resized = [
            name
            for name, stored in self.storage.items()
            if stored.shape != self.fields[name].stored_shape(values)
        ]
        for name in resized:
            field = self.fields[name]
            stored = _zeros(field, values, resident)
            if field.is_common(self.values):
                stored[...] = self.storage[name]
            self.storage[name] = stored
            setattr(self, name, _shaped(field, values, stored))
        self.values = values
        return resized

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name, field in self.fields.items() if field.dims}

    def count_worlds(self) -> int:
        """Return the length of the table's world arrays."""
        return next(len(getattr(self, n)) for n, f in self.fields.items() if f.storage == "columns")


def _named(field: Field, name: str) -> Field:
    """Put a field's own name for `{name}` in the names of its values."""
    dims = tuple(dim.format(name=name) if isinstance(dim, str) else dim for dim in field.dims)
    return replace(field, dims=dims, varies=field.varies.format(name=name))


def _typed(field: Field, hint: Any) -> Field:
    """Give a field the `T` of its `NDArray[T]` or `BlockArray[T]`."""
    if field.is_block_scratch and get_origin(hint) is not BlockArray:
        field = Field("", ("scratch_slots", *field.dims), scratch=True)
    while get_args(hint):
        hint = get_args(hint)[-1]
    if hint is Any or is_record(hint):
        return replace(field, dtype="float32", record=hint if is_record(hint) else None)
    return replace(field, dtype=np.dtype(_NUMBERS.get(hint, hint)).name)


def _zeros(field: Field, values: Values, resident: bool) -> NDArray[Any]:
    size = field.nbytes(values)
    block = np.zeros(size + ALIGNMENT, np.uint8)
    if resident:
        block.fill(0)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size].view(field.dtype).reshape(field.stored_shape(values))


def _shaped(field: Field, values: Values, stored: NDArray[Any]) -> NDArray[Any]:
    shape = field.shape(values)
    if field.is_block_scratch:
        return stored[:, : prod(shape[1:])].reshape(shape)
    if field.is_common(values):
        return as_strided(stored, shape, (0, *stored.strides[:-1]))
    return np.moveaxis(stored[..., : shape[0]], -1, 0) if field.storage == "columns" else stored


def read_only(table: TableT) -> TableT:
    """Return the table as one whose arrays a stage cannot write."""
    shown = copy.copy(table)
    for name, array in table.arrays().items():
        setattr(shown, name, np.broadcast_to(array, array.shape))
    return shown
