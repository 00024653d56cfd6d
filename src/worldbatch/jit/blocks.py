"""Blocks: SIMD across worlds in a structure of arrays (SoA), for stages written for one world.

A block's stage is `f(model, data)`. `data.qpos[i]` is that number in each world of the block, as
lanes: as many worlds as a vector has lanes on the CPU, and one on CUDA. Where worlds part ways,
`single(data, lane)` gives the same fields for one of them, as plain numbers.

```python
class Data(Table):
    position: BlockArray[Vec3] = world_array("bodies")
    force: BlockArray[Vec3] = thread_scratch("bodies")
```

Indices do not wrap around. This module is how plain Python runs such stages, and
`jit.lower_tables` compiles them.
"""

from typing import Any, cast

import numpy as np

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray, EntryT, Field, Table, TableT, Values, padded


def world_array(*dims: str | int, scratch: bool = False, group: str = "") -> Any:
    """Declare an array that each world has. Outside a block it is `[worlds, *dims]`, strided."""
    return Field("", ("worlds", *dims), scratch, "columns", group=group)


def world_setting(*dims: str | int, group: str = "") -> Any:
    """Declare a world array that all worlds share, unless the value `{name}:varies` is set.

    Stages read it alike either way, and need no new compile. They may write it only if it varies.
    """
    return Field("", ("worlds", *dims), False, "columns", group=group, varies="{name}:varies")


def thread_scratch(*dims: str | int, shared: bool = False) -> Any:
    """Declare scratch that belongs to a thread.

    As a `BlockArray` it lasts while the thread takes a block through a step. Each world of the
    block has its own, unless it is `shared`, when it holds plain numbers.

    As a plain array it serves a row's stage for one call, and its first index is `scratch_slot`.
    """
    return Field("", dims, True, "shared" if shared else "lanes")


@stage
def scratch_slot(row: int) -> int:
    """Return a row's first index into plain `thread_scratch`.

    On CUDA each row has a thread. On the CPU this compiles to 0, since each thread's pointer table
    leads to its own entry.
    """
    return row


def sizes(worlds: int, threads: int, width: int | None, rows: int | None = None) -> Values:
    """Return the sizes of world arrays and thread scratch. With no `width`, those for a GPU."""
    if width is None:
        each = {"lanes": padded(worlds), "shared": padded(worlds)}
        return {"worlds": worlds, "threads": 1, "scratch_slots": rows or worlds, **each}
    each = {"lanes": width, "shared": 1}
    return {"worlds": worlds, "threads": threads, "scratch_slots": threads, **each}


def single(data: TableT, lane: int) -> TableT:
    """Return the fields of one world of a block."""
    return data


def put(array: BlockArray[EntryT], index: Any, entry: EntryT, mask: Vec) -> None:
    """Write an entry in the worlds that `mask` marks."""
    if mask:
        array[index] = entry


@stage
def gather_pairs(array: BlockArray[Vec], picks: Vec, offset: int) -> tuple[Vec, Vec]:
    """Read for each lane two neighbours in a model's flat array, from `picks + offset` on."""
    return array[picks + offset], array[picks + offset + 1]


def varies(array: BlockArray[Any]) -> bool:
    """Return whether each world has its own copy of a setting."""
    return not array.is_common


def flat(array: BlockArray[Any]) -> BlockArray[Vec]:
    """Return all of an array's numbers in a row, and none of a setting that does not vary.

    Integers come as the float32 of the same bits, which is good for moving them.
    """
    numbers = array.numbers.reshape(-1).view(np.float32)
    return BlockArray(numbers[: 0 if array.is_common else None], None)


def world_of(data: Table) -> Vec:
    """Return the index of each world. The last block may reach past the batch."""
    return cast(_View, data).world_index


class _View:
    def __init__(self, table: Table, world: int) -> None:
        self.world_index = world
        for name, field in table.fields.items():
            value = getattr(table, name)
            if field.storage == "columns":
                value = value[world, ...]
            elif field.storage != "plain":
                value = value[0, ..., world]
            if field.dims:
                value = BlockArray(value, field.record, field.is_common(table.values))
            setattr(self, name, value)


def world_view(table: TableT, world: int) -> TableT:
    """Return one world of a table, as `single` does, for a stage over rows, worlds or items.

    Its thread scratch is as the launches over blocks left it, earlier in the same program. Plain
    Python needs a table that was allocated with a thread for each world.
    """
    return cast(TableT, _View(table, world))
