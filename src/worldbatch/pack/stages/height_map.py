"""A bin's height map: the support under a footprint, and the stability rules that judge it."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.pack.tables import Model

HeightMap: TypeAlias = NDArray[np.int16]  # [padded_cells], of one bin


@stage
def cell_supports(model: Model, heights: HeightMap, first: int) -> Vec:
    """Return the supports of single cells, as `tables` encodes them."""
    return simd.load(heights, first) << model.count_bits | 1


@stage
def merge_supports(model: Model, a: Vec, b: Vec) -> Vec:
    """Return the support of two disjoint footprints: the higher, or if level, with both counts."""
    counts = (1 << model.count_bits) - 1
    return simd.select((a ^ b) <= counts, a + (b & counts), simd.maximum(a, b))


@stage
def split_support(model: Model, support: Vec) -> tuple[Vec, Vec]:
    """Return the height of the base, and the number of supported cells."""
    return support >> model.count_bits, support & (1 << model.count_bits) - 1


@stage
def _vectors_under(model: Model, corner: int, length: int, width: int) -> range:
    """Return the whole vectors that hold a footprint. A load across two stores would stall."""
    end = corner + (length - 1) * model.width + width
    return range(max(corner & -simd.width(), 0), end, simd.width())


@stage
def _is_under(model: Model, corner: int, length: int, width: int, first: int) -> Vec:
    cells = simd.indices(first) - corner
    across = simd.load(model.cell_y, first) - model.cell_y[corner]
    return (cells >= 0) & (cells < length * model.width) & (across >= 0) & (across < width)


@stage
def support_under(
    model: Model, heights: HeightMap, corner: int, length: int, width: int
) -> tuple[int, int]:
    """Return the greatest height under a footprint, and how many cells have it."""
    supports = 0 * simd.indices(0)
    for first in _vectors_under(model, corner, length, width):
        inside = _is_under(model, corner, length, width, first)
        under = simd.select(inside, cell_supports(model, heights, first), 0)
        supports = merge_supports(model, supports, under)
    bases, counts = split_support(model, supports)
    base = simd.largest(bases)
    return base, simd.total(simd.select(bases == base, counts, 0))


@stage
def volume_under(model: Model, heights: HeightMap, corner: int, length: int, width: int) -> int:
    """Return the sum of the heights under a footprint."""
    volume = 0 * simd.indices(0)
    for first in range(0, width, simd.width()):
        inside = simd.indices(first) < width
        for x in range(length):
            under = simd.load(heights, corner + x * model.width + first)
            volume += simd.select(inside, under, 0)
    return simd.total(volume)


@stage
def raise_footprint(
    model: Model, heights: HeightMap, corner: int, length: int, width: int, top: int
) -> None:
    """Set the height of every cell under a footprint to `top`."""
    for first in _vectors_under(model, corner, length, width):
        inside = _is_under(model, corner, length, width, first)
        simd.store(heights, first, simd.select(inside, top, simd.load(heights, first)))


@stage
def meets_zhao_rule(area: int, supported: Vec, base: Vec, corners: Records) -> Vec:
    """Apply the stability rule of Zhao et al. (2021), which is `stability="paper"`.

    With s = supported / area, an item stands if s > 0.5 and four corners are supported, if
    s > 0.85 and three are, or if s > 0.95 and its three highest corners are level. These are the
    thresholds of the authors' code, on which their results rest. Their text gives others.
    """
    a, b, c, d = corners
    highest = simd.maximum(simd.maximum(a, b), simd.maximum(c, d))
    level = 0
    for corner in corners:
        level += simd.select(corner == highest, 1, 0)
    on_corners = simd.select(level == 4, area // 2, 17 * area // 20)
    return (level >= 3) & (supported > simd.select(highest == base, on_corners, 19 * area // 20))


@stage
def centre_is_supported(
    model: Model, heights: HeightMap, corner: int, length: int, width: int, base: int
) -> bool:
    """Tell whether a footprint's centre of mass lies in its support polygon.

    That is the convex hull of the centres of the supporting cells. The centre lies outside it
    exactly if, seen from there, they all lie within less than half a turn. So one pass widens the
    cone between two rays, and the hull is never built.
    """
    right_x = right_y = left_x = left_y = 0  # the rays that bound the cells so far
    for along in range(length):
        for across in range(width):
            if heights[corner + along * model.width + across] != base:
                continue
            x = 2 * along + 1 - length  # in half cells from the centre
            y = 2 * across + 1 - width
            if right_x == 0 and right_y == 0:
                right_x = left_x = x
                right_y = left_y = y
            past_right = right_x * y - right_y * x
            short_of_left = x * left_y - y * left_x
            on_both = past_right == 0 and short_of_left == 0
            if past_right > 0 > short_of_left:
                left_x = x
                left_y = y
            elif past_right < 0 < short_of_left:
                right_x = x
                right_y = y
            elif past_right + short_of_left < 0 or (on_both and x * left_x + y * left_y <= 0):
                return True  # opposite the others, or on the centre itself
    return False
