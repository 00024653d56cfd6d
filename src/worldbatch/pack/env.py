"""The packing environment on height maps, and what it shares with the continuous one."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from worldbatch.core.blueprint import Blueprint
from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import Metric
from worldbatch.pack import blueprint, drawing, training
from worldbatch.pack.items import given_sequences, is_generator, is_item, sizes_of
from worldbatch.pack.options import AnyOptions, PackOptions
from worldbatch.pack.tables import BoxColumn
from worldbatch.view import Frames, Picture

_EVALUATION_ROWS = 2048


class BasePackEnv(BatchEnv):
    """An env whose rows each pack a sequence of items."""

    options: AnyOptions
    metrics = (
        Metric("utilisation", "utilisation", "last"),
        Metric("items_packed", "items_packed", "last"),
    )
    metadata: dict[str, Any] = BatchEnv.metadata | {"render_fps": 3}

    @classmethod
    def evaluation_batches(cls, options: AnyOptions) -> Iterator[AnyOptions]:
        """Play each given sequence once. `num_envs` bounds a batch of them."""
        if is_generator(options.items):
            yield options
            return
        sequences = given_sequences(options)
        batch = options.num_envs or _EVALUATION_ROWS
        for first in range(0, len(sequences), batch):
            yield replace(options, items=sequences[first : first + batch], num_envs=None)

    @property
    def counts(self) -> dict[str, int]:
        with self._lock:
            counts = super().counts
            names = self._counted()
            self._instance.sync(names)
            return counts | {name: int(getattr(self._state, name).sum()) for name in names}

    def data_digests(self) -> dict[str, set[int]]:
        with self._lock:
            self._require(started=False)
            sequences = self._blueprint.sequences
        digests = {xxh3_64_intdigest(each[is_item(each)].tobytes()) for each in sequences}
        return {"items": digests} if digests else {}

    def _counted(self) -> tuple[str, ...]:
        """Name the state's totals that `counts` reports."""
        return "illegal_actions", "placements_dropped", "stacks_full"

    def _portable_options(self) -> AnyOptions:
        sequences = self._blueprint.sequences
        return replace(self.options, items=sequences) if len(sequences) else self.options


class PackEnv(BasePackEnv):
    """Online 3D bin packing: each item is placed as it arrives. A row is a group of bins."""

    options_type = PackOptions
    options: PackOptions
    training = training.TRAINING

    @classmethod
    def training_for(cls, options: PackOptions) -> Mapping[str, Any]:
        return training.changes_for(options)

    @classmethod
    def describe(cls, options: PackOptions) -> Blueprint:
        return blueprint.describe(options)

    def heights(self) -> NDArray[np.int32]:
        """Return the height maps, `[rows, bins, length, width]`."""
        length, width, _ = self.options.bin
        heights = self.read("heights")[0][..., : length * width]
        return heights.reshape(self.num_envs, -1, length, width).astype(np.int32)

    def items(self) -> NDArray[np.int32]:
        """Return the sizes of the known items, `[rows, preview, 3]`, the next one first."""
        return sizes_of(self.read("items")[0]).astype(np.int32)

    def boxes(self) -> list[NDArray[np.int32]]:
        """Return each row's first `box_slots` boxes: bin, x, y, z and the size as rotated."""
        boxes, counts = self.read("boxes", "count")
        return [row[:count].astype(np.int32) for row, count in zip(boxes, counts, strict=True)]

    def render(self) -> Frames:  # type: ignore[override]
        """Return one frame a row. Where not every box was kept, it shows the height map."""
        size = self.options.bin
        bins = self.options.bins
        heights, boxes, counts, volumes = self.read("heights", "boxes", "count", "volume")

        def picture(row: int) -> Picture:
            kept = counts[row] <= boxes.shape[1]
            shown = (
                boxes[row, : counts[row]] if kept else _boxes_of_height_map(heights[row], size[1])
            )
            caption = f"{counts[row]} items   {volumes[row] / (bins * math.prod(size)):.1%}"
            corners = shown[:, [BoxColumn.X, BoxColumn.Y, BoxColumn.Z]]
            sizes = shown[:, [BoxColumn.LENGTH, BoxColumn.WIDTH, BoxColumn.HEIGHT]]
            return drawing.picture([size] * bins, corners, sizes, caption, shown[:, BoxColumn.BIN])

        return Frames(self.num_envs, picture)


def _boxes_of_height_map(heights: NDArray[np.int16], width: int) -> NDArray[np.int64]:
    """Return a box on each cell of `heights [bins, cells]` that is not bare."""
    bins, cells = np.nonzero(heights)
    ones = np.ones_like(cells)
    return np.column_stack(
        [bins, *divmod(cells, width), 0 * ones, ones, ones, heights[bins, cells]]
    )
