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
    """Fill polygons by scanlines with active edge lists, each by the even-odd rule.

    Polygon i is `points[bounds[i] : bounds[i + 1]]`. The polygons fall into as many equal runs as
    there are `colours [runs, 4]`. A run is painted once, as a union, so it has no seams.
    """
    rows, columns, _ = pixels.shape
    run_length = (len(bounds) - 1) // len(colours)
    coverage = np.zeros(columns + 1)
    # Each polygon's active edges lie at its own bounds, and hold until a scanline passes a vertex.
    active = np.empty(len(points), np.int64)
    active_count = np.empty(run_length, np.int64)
    valid_until = np.empty(run_length)
    crossings = np.empty(len(points))
    starts = np.empty(len(points))
    ends = np.empty(len(points))
    for run in range(len(colours)):
        colour = colours[run]
        own = bounds[run * run_length : (run + 1) * run_length + 1]
        left, right = _pixel_range(points[own[0] : own[-1], 0], columns)
        if left >= right:
            continue
        top, bottom = _pixel_range(points[own[0] : own[-1], 1], rows)
        valid_until[:] = -math.inf
        for row in range(top, bottom):
            for line in range(_SCANLINES):
                y = row + (line + 0.5) / _SCANLINES
                spans = 0
                for index in range(run_length):
                    if y >= valid_until[index]:
                        active_count[index], valid_until[index] = _find_active_edges(
                            points, own[index], own[index + 1], y, active
                        )
                    count = active_count[index]
                    if not count:
                        continue
                    _cross(points, own[index], own[index + 1], active, count, y, crossings)
                    for pair in range(0, count - 1, 2):
                        start = max(crossings[pair], left)
                        end = min(crossings[pair + 1], right)
                        if start < end:
                            spans = _unite_span(starts, ends, spans, start, end)
                for span in range(spans):
                    start = starts[span]
                    end = ends[span]
                    for column in range(int(start), int(end) + 1):
                        coverage[column] += min(end, column + 1.0) - max(start, float(column))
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
def _pixel_range(coordinates: Floats, size: int) -> tuple[int, int]:
    low = math.inf
    high = -math.inf
    for coordinate in coordinates:
        low = min(low, coordinate)
        high = max(high, coordinate)
    return _window(low, high, size)


@stage
def _find_active_edges(
    points: Floats, first: int, end: int, y: float, active: NDArray[np.int64]
) -> tuple[int, float]:
    """List in `active[first:]` the vertices at which an edge that crosses the scanline y ends.

    Return their count, and the y of the polygon's next vertex further down.
    """
    count = 0
    next_y = math.inf
    was_above = points[end - 1, 1] <= y
    for vertex in range(first, end):
        is_above = points[vertex, 1] <= y
        if is_above != was_above:
            active[first + count] = vertex
            count += 1
        if not is_above:
            next_y = min(next_y, points[vertex, 1])
        was_above = is_above
    return count, next_y


@stage
def _cross(
    points: Floats,
    first: int,
    end: int,
    active: NDArray[np.int64],
    count: int,
    y: float,
    crossings: Floats,
) -> None:
    """List in rising order the x at which a polygon's active edges cross the scanline y."""
    for edge in range(count):
        vertex = active[first + edge]
        previous = vertex - 1 if vertex > first else end - 1
        x0 = points[previous, 0]
        y0 = points[previous, 1]
        x = x0 + (points[vertex, 0] - x0) * (y - y0) / (points[vertex, 1] - y0)
        index = edge
        while index and crossings[index - 1] > x:
            crossings[index] = crossings[index - 1]
            index -= 1
        crossings[index] = x


@stage
def _unite_span(starts: Floats, ends: Floats, count: int, start: float, end: float) -> int:
    """Add a span to `count` disjoint ones, merged with those that it meets. Return their count."""
    kept = 0
    for index in range(count):
        if starts[index] <= end and start <= ends[index]:
            start = min(start, starts[index])
            end = max(end, ends[index])
        else:
            starts[kept] = starts[index]
            ends[kept] = ends[index]
            kept += 1
    starts[kept] = start
    ends[kept] = end
    return kept + 1


@stage
def _blend(pixels: Pixels, row: int, column: int, colour: NDArray[np.number], alpha: float) -> None:
    for channel in range(3):
        old = float(pixels[row, column, channel])
        pixels[row, column, channel] = int(old + alpha * (colour[channel] - old) + 0.5)
