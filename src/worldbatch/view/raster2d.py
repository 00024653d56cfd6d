"""The 2D rasteriser: anti-aliased polygons and lines, and alpha blending.

Pixels are `[rows, columns, 3]`. Points are in pixels, right and down.
"""

import math

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.view.shapes import Floats

Pixels = NDArray[np.uint8]

_SCANLINES = 4  # in each row of pixels. Along each, a polygon's coverage is exact.


@host_kernel
def fill_polygons(
    pixels: Pixels, points: Floats, bounds: NDArray[np.int64], colours: Floats
) -> None:
    """Fill polygons by scanlines, each by the even-odd rule.

    Polygon i is `points[bounds[i] : bounds[i + 1]]`. The polygons fall into as many equal runs as
    there are `colours [runs, 4]`. A run is painted once, as a union, so it has no seams.
    """
    rows, columns, _ = pixels.shape
    run_length = (len(bounds) - 1) // len(colours)
    coverage = np.zeros(columns + 1)
    row_ranges = np.empty((run_length, 2), np.int64)
    active = np.empty(run_length, np.int64)
    crossings = np.empty(len(points))
    starts = np.empty(len(points))
    ends = np.empty(len(points))
    for run in range(len(colours)):
        colour = colours[run]
        own = bounds[run * run_length : (run + 1) * run_length + 1]
        left, right = _pixel_range(points, own[0], own[-1], 0, columns)
        if left >= right:
            continue
        top, bottom = _pixel_range(points, own[0], own[-1], 1, rows)
        for index in range(run_length):
            row_ranges[index, 0], row_ranges[index, 1] = _pixel_range(
                points, own[index], own[index + 1], 1, rows
            )
        for row in range(top, bottom):
            count = 0
            for index in range(run_length):
                if row_ranges[index, 0] <= row < row_ranges[index, 1]:
                    active[count] = index
                    count += 1
            for line in range(_SCANLINES):
                y = row + (line + 0.5) / _SCANLINES
                spans = 0
                for slot in range(count):
                    first = own[active[slot]]
                    end = own[active[slot] + 1]
                    crossed = _cross(points, first, end, y, left, right, crossings)
                    for pair in range(0, crossed - 1, 2):
                        _insert_sorted(starts, spans, crossings[pair])
                        _insert_sorted(ends, spans, crossings[pair + 1])
                        spans += 1
                _cover_spans(coverage, starts, ends, spans)
            for column in range(left, right):
                if coverage[column]:
                    alpha = coverage[column] * colour[3] / (255 * _SCANLINES)
                    _blend(pixels, row, column, colour, alpha)
                    coverage[column] = 0


@host_kernel
def cover_segments(mask: Pixels, segments: Floats, width: float) -> None:
    """Raise a mask to the coverage of segments [segments, 4], by each pixel's distance to them."""
    half = width / 2
    for index in range(len(segments)):
        x, y, to_x, to_y = segments[index]
        left, right = _window(min(x, to_x) - half - 1, max(x, to_x) + half + 1, mask.shape[1])
        top, bottom = _window(min(y, to_y) - half - 1, max(y, to_y) + half + 1, mask.shape[0])
        run = to_x - x
        rise = to_y - y
        per_square = 1 / max(run * run + rise * rise, 1e-12)
        for row in range(top, bottom):
            for column in range(left, right):
                across = column + 0.5 - x
                down = row + 0.5 - y
                along = min(max((across * run + down * rise) * per_square, 0.0), 1.0)
                square = (across - along * run) ** 2 + (down - along * rise) ** 2
                if square < (half + 0.5) ** 2:
                    gap = math.sqrt(square)
                    share = min(gap + 0.5, half) - max(gap - 0.5, -half)
                    mask[row, column] = max(mask[row, column], int(255 * share + 0.5))


@host_kernel
def blend_mask(pixels: Pixels, mask: Pixels, left: int, top: int, colour: Floats) -> None:
    """Blend in one colour through a mask, which must lie within the pixels."""
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            if mask[row, column]:
                alpha = mask[row, column] * colour[3] / 255**2
                _blend(pixels, top + row, left + column, colour, alpha)


@host_kernel
def blend_layer(pixels: Pixels, layer: Pixels, left: int, top: int) -> None:
    """Blend in an RGBA layer [rows, columns, 4], which must lie within the pixels."""
    for row in range(layer.shape[0]):
        for column in range(layer.shape[1]):
            colour = layer[row, column]
            _blend(pixels, top + row, left + column, colour, colour[3] / 255)


@stage
def _window(low: float, high: float, size: int) -> tuple[int, int]:
    """Return the whole pixels that an interval touches, cut to the image."""
    if not (low < size and high >= 0):
        return 0, 0
    return int(max(low, 0.0)), int(min(high + 1, size))


@stage
def _pixel_range(points: Floats, first: int, end: int, axis: int, size: int) -> tuple[int, int]:
    """Return the pixels that `points[first:end]` span along an axis, cut to the image."""
    low = math.inf
    high = -math.inf
    for index in range(first, end):
        low = min(low, points[index, axis])
        high = max(high, points[index, axis])
    return _window(low, high, size)


@stage
def _cross(
    points: Floats, first: int, end: int, y: float, left: int, right: int, crossings: Floats
) -> int:
    """List in order where the outline `points[first:end]` crosses a scanline. Return how often."""
    count = 0
    x0 = points[end - 1, 0]
    y0 = points[end - 1, 1]
    for corner in range(max(first, 0), end):
        x1 = points[corner, 0]
        y1 = points[corner, 1]
        if (y0 <= y) != (y1 <= y):
            x = x0 + (x1 - x0) * (y - y0) / (y1 - y0)
            _insert_sorted(crossings, count, min(x, right) if x > left else left)
            count += 1
        x0 = x1
        y0 = y1
    return count


@stage
def _insert_sorted(rising: Floats, count: int, value: float) -> None:
    index = count
    while index and rising[index - 1] > value:
        rising[index] = rising[index - 1]
        index -= 1
    rising[index] = value


@stage
def _cover_spans(coverage: Floats, starts: Floats, ends: Floats, count: int) -> None:
    """Add the length that the union of spans has in each column.

    Starts and ends may be sorted apart from each other, since that leaves the union as it is.
    """
    reached = 0.0
    for span in range(count):
        start = max(starts[span], reached)
        reached = ends[span]
        for column in range(int(start), int(reached) + 1):
            coverage[column] += min(reached, column + 1.0) - max(start, float(column))


@stage
def _blend(pixels: Pixels, row: int, column: int, colour: NDArray[np.number], alpha: float) -> None:
    for channel in range(3):
        old = float(pixels[row, column, channel])
        pixels[row, column, channel] = int(old + alpha * (colour[channel] - old) + 0.5)
