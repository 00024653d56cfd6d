"""Heightfields, and the ceilings over them that let a geom pass without a closer look."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from worldbatch.rigid.model.arrays import Numbers, joined, starts
from worldbatch.rigid.model.source import Fields, MjModel, name_of
from worldbatch.rigid.records import Grid
from worldbatch.util.errors import InputError


class Grids:
    def __init__(self, mj: MjModel) -> None:
        self._heights: list[Numbers] = []
        self._grids: list[Grid] = []
        self._ceilings: dict[tuple[int, int, int], int] = {}
        for field in range(mj.nhfield):
            half_x, half_y, scale, base = mj.hfield_size[field]
            heights = mj.hfield(field).data * np.float32(scale)
            rows, columns = heights.shape
            if min(rows, columns) < 2 or not min(half_x, half_y) > 0:
                name = name_of(mj, "hfield", field)
                raise InputError(f"hfield {name} needs a size, and at least 2 x 2 heights")
            cells = 2 * half_x / (columns - 1), 2 * half_y / (rows - 1)
            self._heights.append(heights)
            self._grids.append(
                Grid(half_x, half_y, *cells, min(heights.min(), 0) - base, heights.max())
            )

    def ceiling(self, field: int, reach: float) -> int:
        """Return the grid whose cells hold the greatest height within `reach` of them."""
        grid = self._grids[field]
        (rows, columns) = self._heights[field].shape
        wide = _cells_in(reach, grid.cell_x, columns)
        long = _cells_in(reach, grid.cell_y, rows)
        if (field, wide, long) not in self._ceilings:
            self._ceilings[field, wide, long] = len(self._grids)
            self._heights.append(_coarsened(_coarsened(self._heights[field], long).T, wide).T)
            self._grids.append(grid._replace(cell_x=grid.cell_x * wide, cell_y=grid.cell_y * long))
        return self._ceilings[field, wide, long]

    def fields(self) -> Fields:
        return {
            "grid": joined(self._grids, len(Grid._fields)),
            "grid_rows": np.array([len(heights) for heights in self._heights]),
            "grid_columns": np.array([heights.shape[1] for heights in self._heights]),
            "grid_first": starts(heights.size for heights in self._heights)[:-1],
            "heights": np.concatenate([np.zeros(0, np.float32), *map(np.ravel, self._heights)]),
        }


def _cells_in(reach: float, cell: float, most: int) -> int:
    """Round up to a power of two, so that geoms of about one size share a ceiling."""
    return 1 << math.ceil(math.log2(min(max(reach, cell), most * cell) / cell))


def _coarsened(heights: Numbers, rows: int) -> Numbers:
    """Return for each run of `rows` cells the greatest height in it and in the runs beside it."""
    cells = np.maximum(heights[:-1], heights[1:])
    runs = np.maximum.reduceat(cells, np.arange(0, len(cells), rows))
    return np.asarray(
        sliding_window_view(np.pad(runs, ((1, 1), (0, 0)), "edge"), 3, axis=0).max(axis=-1)
    )
