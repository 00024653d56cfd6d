"""Measures the flat ground that a whole bin would have after each candidate.

One scan, grain by grain, finds every flat rectangle with sides of 2 to 5 grains. Each cell gets a
set of shapes, in which bit `4 * (length - 2) + (width - 2)` says that one of that size ends there
with headroom for a low item. The upper 16 bits say the same for a tall item.
"""

import numpy as np

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.stages.spots import Spot, walled_cell
from worldbatch.pack.tables import Model

LOW_FITS, TALL_FITS, TWOS, THREES, FIVES, CORNERS, AT_BASE = range(7)  # rows of `measures`
# how many there are; the grains that a low and a tall item need
SHAPES = 16
LOW = 2
TALL = 4

_HEIGHTS, _SHAPES, _TOPS = range(3)  # rows of `line`
_LOWER_HALF = 0xFFFF
_SHORTEST = 0x000F_000F
_NARROWEST = 0x1111_1111
_DIAGONALS = (0x8421, 0x0842, 0x0084, 0x0008)  # the shapes that are 0 to 3 grains wider than long


@stage
def measure_plateaus(
    model: Model, walled: Ints, spot: Spot, line: Ints, measures: Ints, first: int
) -> None:
    """Write the measures of a block of spots. `line` holds what the scan saw one line back."""
    grain = model.floor_grain
    zero = 0 * spot.x
    for_low, for_tall = _limits(model)
    columns = _start_line(model, spot, line)
    fits = twos = threes = fives = corners = at_base = zero
    for index in range((model.length - 1) // grain + 1):
        x = index * grain
        covering = simd.select((spot.x <= x) & (spot.x + spot.length > x), -1, 0)
        before = zero - 1
        diagonal = zero - 1
        run = zero
        cell = walled_cell(model, x, 0)
        for at in range(0, columns * simd.width(), simd.width()):
            height = simd.maximum(simd.load(line, (_TOPS, at)) & covering, walled[np.uint64(cell)])
            behind = simd.load(line, (_HEIGHTS, at))
            level = height == before
            level_behind = behind == diagonal
            flat = level & level_behind & (height == behind)
            room = simd.select(height <= for_low, _LOWER_HALF, 0) | simd.select(
                height <= for_tall, -1, 0
            )
            run = (run << 1 | _NARROWEST) & simd.select(flat, room, 0)
            shapes = run & (simd.load(line, (_SHAPES, at)) << 4 | _SHORTEST)
            simd.store(line, (_HEIGHTS, at), height)
            simd.store(line, (_SHAPES, at), shapes)
            before = height
            diagonal = behind
            cell = cell + grain

            fits |= shapes
            twos += shapes & 1
            threes += shapes >> 5 & 1
            fives += shapes >> 15 & 1
            corners += simd.select(level ^ level_behind, 1, 0)  # a step begins or ends
            at_base += simd.select(height == spot.base, 1, 0)
        if index == 0:
            corners = zero
    low = _count_shapes(model, fits & _LOWER_HALF)
    tall = _count_shapes(model, fits >> 16 & _LOWER_HALF)
    for row, measure in enumerate((low, tall, twos, threes, fives, corners, at_base)):
        simd.store(measures, (row, first), measure)


@stage
def _limits(model: Model) -> tuple[int, int]:
    """Return the greatest heights on which a low and a tall item fit."""
    return model.height - LOW * model.height_grain, model.height - TALL * model.height_grain


@stage
def _start_line(model: Model, spot: Spot, line: Ints) -> int:
    """Note which columns each spot covers, and return how many columns the scan has."""
    columns = (model.width - 1) // model.floor_grain + 1
    for column in range(columns):
        y = column * model.floor_grain
        at = column * simd.width()
        covered = (spot.y <= y) & (spot.y + spot.width > y)
        simd.store(line, (_TOPS, at), simd.select(covered, spot.base + spot.height, 0))
        simd.store(line, (_HEIGHTS, at), -1)
    return columns


@stage
def _count_shapes(model: Model, shapes: Vec) -> Vec:
    """Count the shapes that fit, turned if items may be."""
    either_way = shapes
    if model.orientations > 1:
        for wider in range(1, 4):
            diagonal = _DIAGONALS[wider]
            either_way |= (shapes & diagonal) << 3 * wider | shapes >> 3 * wider & diagonal
    return simd.count_bits(either_way)
