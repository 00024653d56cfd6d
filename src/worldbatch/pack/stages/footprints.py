"""What lies under a footprint on a bin's floor."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.pack.tables import Model

Floor: TypeAlias = NDArray[np.int16]  # one bin's heights, and padding


@stage
def cell_footings(model: Model, floor: Floor, first: int) -> Vec:
    """Return the footings of single cells."""
    return simd.load(floor, first) << model.count_bits | 1


@stage
def merge_footings(model: Model, a: Vec, b: Vec) -> Vec:
    """Return the footing of two footprints together."""
    counts = (1 << model.count_bits) - 1
    return simd.select((a ^ b) <= counts, a + (b & counts), simd.maximum(a, b))


@stage
def split_footing(model: Model, footing: Vec) -> tuple[Vec, Vec]:
    """Return the height of the base, and the number of cells that support it."""
    return footing >> model.count_bits, footing & (1 << model.count_bits) - 1


@stage
def rest(model: Model, floor: Floor, corner: int, length: int, width: int) -> tuple[int, int]:
    """Return the greatest height under a footprint, and how many cells have it."""
    footings = 0 * simd.indices(0)
    for first in range(0, width, simd.width()):
        inside = simd.indices(first) < width
        for line in range(length):
            under = cell_footings(model, floor, corner + line * model.width + first)
            footings = merge_footings(model, footings, simd.select(inside, under, 0))
    bases, supports = split_footing(model, footings)
    base = simd.largest(bases)
    return base, simd.total(simd.select(bases == base, supports, 0))


@stage
def volume_under(model: Model, floor: Floor, corner: int, length: int, width: int) -> int:
    """Return the sum of the heights under a footprint."""
    volume = 0 * simd.indices(0)
    for first in range(0, width, simd.width()):
        inside = simd.indices(first) < width
        for line in range(length):
            heights = simd.load(floor, corner + line * model.width + first)
            volume += simd.select(inside, heights, 0)
    return simd.total(volume)


@stage
def cover(model: Model, floor: Floor, corner: int, length: int, width: int, top: int) -> None:
    """Set the heights under a footprint."""
    for first in range(0, width, simd.width()):
        inside = simd.indices(first) < width
        for line in range(length):
            at = corner + line * model.width + first
            simd.store(floor, at, simd.select(inside, top, simd.load(floor, at)))
