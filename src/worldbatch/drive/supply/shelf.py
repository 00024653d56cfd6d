"""Shares out the model's arrays among scenes."""

from collections.abc import Iterator

import numpy as np

from worldbatch.drive.tables import SIZES, STARTS, Longs, Model, SceneTables
from worldbatch.jit import simd

# The place in `SIZES` of each array's first dimension.
SIZE_OF = {name: SIZES.index(str(field.dims[0])) for name, field in SceneTables.fields.items()}


class Shelf:
    """Has one room for each scene that the model holds.

    Args:
        rooms: `[scenes, sizes]`, the entries that each has along each size of `STARTS`.
    """

    def __init__(self, rooms: Longs) -> None:
        self.rooms = np.column_stack([rooms, np.ones(len(rooms), np.int64)])
        self.starts = np.cumsum(self.rooms, axis=0) - self.rooms

    def sizes(self) -> dict[str, int]:
        totals = self.rooms.sum(axis=0) + simd.PADDING
        return dict(zip(SIZES, totals.tolist(), strict=True)) | {"scenes": len(self.rooms)}

    def most(self, size: str) -> int:
        return int(self.rooms[:, SIZES.index(size)].max())

    def lay_out(self, model: Model) -> None:
        for column, name in enumerate(STARTS.values()):
            getattr(model, name)[:] = self.starts[:, column]

    def put(self, model: Model, room: int, tables: SceneTables) -> None:
        for name, part in self.parts(room):
            table = getattr(tables, name)
            getattr(model, name)[part][: len(table)] = table

    def parts(self, room: int) -> Iterator[tuple[str, slice]]:
        """Yield a room's range of each array."""
        starts = self.starts[room].tolist()
        sizes = self.rooms[room].tolist()
        for name, size in SIZE_OF.items():
            yield name, slice(starts[size], starts[size] + sizes[size])
