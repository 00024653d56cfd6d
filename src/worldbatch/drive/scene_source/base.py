"""What a batch needs of its scenes, whether they are held in memory or streamed."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare import Prepared
from worldbatch.drive.scene import Scene
from worldbatch.drive.tables import SIZES, STARTS, Longs, Model, SceneTables
from worldbatch.jit import simd
from worldbatch.util.errors import InputError

logger = logging.getLogger("worldbatch")

_WANTED = {
    "vehicles": "a vehicle to control: one that is no expert, away from its goal,",
    "all": "an agent to control: one that is no expert, away from its goal,",
    "tracks_to_predict": "a track to predict that is",
    "sdc": "a self-driving car that is",
}


# The place in `SIZES` of each array's first dimension.
SIZE_OF = {name: SIZES.index(str(field.dims[0])) for name, field in SceneTables.fields.items()}


class SceneBuffer:
    """Divides the model's arrays into slots, one for each scene that it holds at a time.

    Args:
        capacities: `[slots, sizes]`, the entries that each slot has along each size of `STARTS`.
    """

    def __init__(self, capacities: Longs) -> None:
        self.capacities = np.column_stack([capacities, np.ones(len(capacities), np.int64)])
        self.starts = np.cumsum(self.capacities, axis=0) - self.capacities

    def sizes(self) -> dict[str, int]:
        totals = self.capacities.sum(axis=0) + simd.PADDING
        return dict(zip(SIZES, totals.tolist(), strict=True)) | {"scenes": len(self.capacities)}

    def most(self, size: str) -> int:
        return int(self.capacities[:, SIZES.index(size)].max())

    def lay_out(self, model: Model) -> None:
        for column, name in enumerate(STARTS.values()):
            getattr(model, name)[:] = self.starts[:, column]

    def put(self, model: Model, slot: int, tables: SceneTables) -> None:
        self.put_some(model, slot, tables.arrays())

    def put_some(self, model: Model, slot: int, arrays: Mapping[str, Any]) -> None:
        for name, array in arrays.items():
            first = self.starts.item(slot, SIZE_OF[name])
            getattr(model, name)[first : first + len(array)] = array

    def parts(self, slot: int) -> Iterator[tuple[str, slice]]:
        """Yield a slot's range of each array."""
        starts = self.starts[slot].tolist()
        sizes = self.capacities[slot].tolist()
        for name, size in SIZE_OF.items():
            yield name, slice(starts[size], starts[size] + sizes[size])


class SceneSource:
    """The scenes of a batch, and their share of its rows.

    Attributes:
        scenes: Every scene of the dataset, those with nobody to control too.
        numbers: The place in `scenes` of each scene that the model holds now.
        most_rows: The rows of the largest world.
        is_layered: Whether any scene is.
        shortest_log, longest_log: The fewest and the most entries of any scene in use.
    """

    scenes: Sequence[Scene]
    numbers: Longs
    buffer: SceneBuffer
    rows: int
    worlds: int
    most_rows: int
    is_layered: bool
    shortest_log: int
    longest_log: int
    counts: dict[str, int]

    def values(self) -> dict[str, int]:
        return {**self.buffer.sizes(), "streamed": False}

    def held_bytes(self) -> dict[str, int]:
        raise NotImplementedError

    def fill(self, model: Model) -> None:
        self.buffer.lay_out(model)
        if skipped := self.counts["scenes_skipped"]:
            logger.warning("skipped %d of %d scenes: nobody to control", skipped, len(self.scenes))
        if dropped := self.counts["objects_dropped"]:
            logger.warning("max_objects dropped %d objects", dropped)
        if unsized := self.counts["objects_without_size"]:
            logger.warning("%d objects of size zero got their type's usual size", unsized)


def nobody_to_control(options: DriveOptions, scenes: Sequence[Prepared]) -> InputError:
    if all(each.has_lanes and not each.tables.object_count[0] for each in scenes):
        return InputError(
            f"scenes: none of the {len(scenes)} has a logged object, as a bare map has only roads; "
            "set added_cars to place cars on the lanes"
        )
    return InputError(
        f"scenes: none of the {len(scenes)} has {_WANTED[options.controlled]} valid at entry "
        f"{options.init_steps} of its log, and clear of others and of road edges"
    )
