"""Lays a grid over bins whose boxes are whole numbers of a common cell."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from worldbatch.pack.options import Cells
from worldbatch.pack.orders.load import Load, Spot
from worldbatch.pack.orders.rules import ORIENTATIONS, Box, Size, plain
from worldbatch.pack.planner.forecasts import Items
from worldbatch.pack.planner.grid import Situation

MOST_FLOOR_CELLS = 1024
MOST_LAYERS = 128


@dataclass(frozen=True)
class Grid:
    """A bin's size in cells, and a cell's size in the user's unit."""

    bin: Cells
    cell: Fraction

    @classmethod
    def fitting(cls, bin: Size, sides: Iterable[float], cell: int | None = None) -> Self | None:
        """Return the grid with this cell, or else the coarsest, if every side is whole on it."""
        exact = [_exact(side) for side in {*bin, *sides}]
        scale = math.lcm(*(side.denominator for side in exact))
        common = Fraction(math.gcd(*(int(side * scale) for side in exact)), scale)
        size = Fraction(cell or common)
        length, width, height = (int(_exact(side) / size) for side in bin)
        return None if common % size else cls((length, width, height), size)

    @property
    def is_small(self) -> bool:
        return self.bin[0] * self.bin[1] <= MOST_FLOOR_CELLS and self.bin[2] <= MOST_LAYERS

    def situation(
        self, loads: Sequence[Load], last: int | None, known: Sequence[Box], seen: Iterable[Box]
    ) -> Situation:
        """Describe bins in cells. `last` is the place in `loads` of the one last added to."""
        heights = np.zeros((len(loads), *self.bin[:2]), np.int16)
        last_box = np.zeros(7, np.int16)
        volume = 0
        for index, load in enumerate(loads):
            boxes = self._cells([(*spot.position, *spot.size) for spot in load.spots]).tolist()
            for x, y, z, length, width, height in boxes:
                heights[index, x : x + length, y : y + width] = z + height
                volume += length * width * height
            if index == last:
                last_box[:] = index, *boxes[-1]
        return Situation(heights, last_box, self._items(known), self._items(list(seen)), volume)

    def spot(
        self, loads: Sequence[Load], box: Box, action: int, orientations: int
    ) -> tuple[int, Spot]:
        """Return the place in `loads`, and the spot, for which an action stands."""
        shape = (len(loads), orientations, *self.bin[:2])
        index, orientation, *corner = map(int, np.unravel_index(action, shape))
        x, y = (plain(float(each * self.cell)) for each in corner)
        return index, loads[index].lower(box, x, y, orientation)

    def _items(self, boxes: Sequence[Box]) -> Items:
        # Any side that no bin can hold is as good as another, and this one fits in int16.
        sizes = self._cells([box.size for box in boxes]).clip(1, max(self.bin) + 1)
        bits = [_orientation_bits(box.vertical, box.turns) for box in boxes]
        return np.column_stack([sizes, bits]).astype(np.int16)

    def _cells(self, lengths: Sequence[Sequence[float]]) -> Items:
        return np.ceil(np.divide(lengths, float(self.cell)) - 1e-6).astype(np.int64)


@functools.cache
def _orientation_bits(vertical: tuple[bool, bool, bool], turns: bool) -> int:
    box = Box((1, 1, 1), vertical=vertical, turns=turns)
    return sum(box.allows(index) << index for index in range(len(ORIENTATIONS)))


@functools.lru_cache(maxsize=4096)
def _exact(side: float) -> Fraction:
    """Take a number for the decimal that it prints as."""
    return Fraction(str(side))
