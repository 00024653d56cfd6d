"""Compiled loops that paint pixels [rows, columns, 3]. Points are in pixels, right and down."""

import math

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.view.shapes import Floats

Pixels = NDArray[np.uint8]

_LINES = 4  # that cross each row of pixels, and along which a polygon's cover is exact


@host_kernel
def fill_each(pixels: Pixels, outlines: Floats, colours: Floats) -> None:
    """Fill polygons [polygons, corners, 2] in turn, each with its own colour and opacity."""
    rows, columns, _ = pixels.shape
    cover = np.zeros(columns + 1)
    crossings = np.empty(outlines.shape[1])
    for index in range(len(outlines)):
        outline = outlines[index]
        colour = colours[index]
        left, right = _window(outline[:, 0].min(), outline[:, 0].max(), columns)
        top, bottom = _window(outline[:, 1].min(), outline[:, 1].max(), rows)
        for row in range(top, bottom if left < right else top):
            for line in range(_LINES):
                count = _cross(outline, row + (line + 0.5) / _LINES, left, right, crossings)
                for pair in range(0, count - 1, 2):
                    start = crossings[pair]
                    end = crossings[pair + 1]
                    for column in range(int(start), int(end) + 1):
                        cover[column] += min(end, column + 1.0) - max(start, float(column))
            for column in range(left, right):
                _mix(pixels, row, column, colour, cover[column] * colour[3] / (255 * _LINES))
                cover[column] = 0


@host_kernel
def cover_segments(mask: Pixels, segments: Floats, width: float) -> None:
    """Raise a mask [rows, columns] to the cover of segments [segments, 4] with round ends."""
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
def paint_through(pixels: Pixels, mask: Pixels, left: int, top: int, colour: Floats) -> None:
    """Paint one colour through a mask, which must lie within the pixels."""
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            if mask[row, column]:
                share = mask[row, column] * colour[3] / 255**2
                _mix(pixels, top + row, left + column, colour, share)


@host_kernel
def lay(pixels: Pixels, layer: Pixels, left: int, top: int) -> None:
    """Paint a layer [rows, columns, 4], which must lie within the pixels."""
    for row in range(layer.shape[0]):
        for column in range(layer.shape[1]):
            _mix(pixels, top + row, left + column, layer[row, column], layer[row, column, 3] / 255)


@stage
def _window(low: float, high: float, size: int) -> tuple[int, int]:
    """Return the whole pixels that an interval touches, cut to the image."""
    if not (low < size and high >= 0):
        return 0, 0
    return int(max(low, 0.0)), int(min(high + 1, size))


@stage
def _cross(outline: Floats, y: float, left: int, right: int, crossings: Floats) -> int:
    """List in order where an outline crosses a level line, and return how often."""
    count = 0
    for corner in range(len(outline)):
        x0 = outline[corner - 1, 0]
        y0 = outline[corner - 1, 1]
        x1 = outline[corner, 0]
        y1 = outline[corner, 1]
        if (y0 <= y) != (y1 <= y):
            x = x0 + (x1 - x0) * (y - y0) / (y1 - y0)
            place = count
            x = min(x, right) if x > left else left
            while place and crossings[place - 1] > x:
                crossings[place] = crossings[place - 1]
                place -= 1
            crossings[place] = x
            count += 1
    return count


@stage
def _mix(pixels: Pixels, row: int, column: int, colour: NDArray[np.number], share: float) -> None:
    for channel in range(3):
        old = float(pixels[row, column, channel])
        pixels[row, column, channel] = int(old + share * (colour[channel] - old) + 0.5)
