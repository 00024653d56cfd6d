"""Blocks: SIMD across worlds, for stages that read like the physics of one world.

A block's stage is `f(model, data)`. `data.qpos[i]` is that number in each world of the block, as
lanes: as many worlds as a vector has lanes on the CPU, and one on CUDA. Where worlds part ways,
`single(data, lane)` gives the same fields for one of them, as plain numbers.

```python
class Data(Table):
    position: Each[Vec3] = column("bodies")
    force: Each[Vec3] = workspace("bodies")
```

Indices do not wrap around. This module is how plain Python runs such stages, and
`core.cpu.views` compiles them.
"""

from typing import Any, cast

from worldbatch.core.lanes import Lanes
from worldbatch.core.table import Each, Field, Table, TableT, Values, padded


def column(*dims: str | int, scratch: bool = False) -> Any:
    """Declare an array that each world has. Outside a block it is `[worlds, *dims]`, strided."""
    return Field("", ("worlds", *dims), scratch, "columns")


def workspace(*dims: str | int, shared: bool = False) -> Any:
    """Declare scratch that belongs to a thread, and lasts while it takes a block through a step.

    Each world of the block has its own, unless it is `shared`, when it holds plain numbers.
    """
    return Field("", dims, True, "shared" if shared else "lanes")


def sizes(worlds: int, threads: int, width: int | None) -> Values:
    """Return the sizes of columns and workspaces. With no `width`, each world has a thread."""
    if width is None:
        return {"worlds": worlds, "teams": 1, "lanes": padded(worlds), "shared": padded(worlds)}
    return {"worlds": worlds, "teams": threads, "lanes": width, "shared": 1}


def single(data: TableT, lane: int) -> TableT:
    """Return the fields of one world of a block."""
    return data


def world_of(data: Table) -> Lanes:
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
            setattr(self, name, Each(value, field.record) if field.dims else value)


def view(table: TableT, world: int = 0) -> TableT:
    """Return a table, allocated with a thread for each world, as a block's stage sees it."""
    return cast(TableT, _View(table, world))
