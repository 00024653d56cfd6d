"""Bins and their boxes as pictures."""

import colorsys
import functools
import math
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from worldbatch.view import Boxes, Lines, Oblique, Picture, Polygons, Shape
from worldbatch.view.shapes import Floats

_FLOOR = (196, 202, 212)
_WALL = (228, 232, 238)
_FRAME = (140, 149, 165)
_NEWEST = (255, 255, 255)
_CAPTION_BAND = 0.08  # of the bins' height in the frame, left free beneath them
# A unit bin's floor, and the two walls that lie behind its boxes.
_PANELS = np.array(
    [
        [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)],
        [(0, 0, 0), (1, 0, 0), (1, 0, 1), (0, 0, 1)],
        [(0, 0, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1)],
    ]
)


def picture(
    bin_size: ArrayLike,
    positions: ArrayLike,
    sizes: ArrayLike,
    caption: str = "",
    bins: ArrayLike | None = None,
) -> Picture:
    """Return a picture of one bin, or of several side by side.

    Args:
        bin_size: [3], or [bins, 3] to show that many bins, even empty ones.
        positions: [boxes, 3], each box's lowest corner in its bin.
        sizes: [boxes, 3], as turned.
        bins: [boxes], the bin that holds each box. By default the first.
    """
    positions = np.reshape(positions, (-1, 3))
    sizes = np.reshape(sizes, (-1, 3))
    holders = np.zeros(len(sizes), int) if bins is None else np.asarray(bins, int)
    bin_sizes = np.asarray(bin_size, float)
    if bin_sizes.ndim == 1:
        bin_sizes = np.tile(bin_sizes, (holders.max(initial=0) + 1, 1))
    origins, scenery, camera = _yard(tuple(map(tuple, bin_sizes.tolist())))
    return Picture([_boxes(positions + origins[holders], sizes)], scenery, camera, caption)


def loading(
    bin_size: ArrayLike,
    positions: ArrayLike,
    sizes: ArrayLike,
    captions: Sequence[str],
    stride: int,
) -> Iterator[Picture]:
    """Yield a bin's pictures as it fills, by `stride` boxes a step, and then the full bin.

    `captions` has one for each step, and one for the end.
    """
    positions = np.reshape(positions, (-1, 3))
    sizes = np.reshape(sizes, (-1, 3))
    _, scenery, camera = _yard((tuple(np.asarray(bin_size, float).tolist()),))
    settled: list[Shape] = []
    for first in range(0, len(sizes), stride):
        boxes = _boxes(positions[first : first + stride], sizes[first : first + stride])
        newest = Boxes(boxes.centre, boxes.size, colour=_NEWEST)
        yield Picture([*settled, newest], scenery, camera, captions[first // stride])
        settled.append(boxes)
    yield Picture(settled, scenery, camera, captions[-1])


def _boxes(positions: Floats, sizes: Floats) -> Boxes:
    colours = [_colour(*sides) for sides in np.sort(sizes).astype(float).tolist()]
    return Boxes(positions + sizes / 2, sizes, colour=colours)


@functools.lru_cache(maxsize=1024)
def _colour(*sides: float) -> tuple[float, ...]:
    """Return the same colour for the same size, however the box is turned."""
    hue, saturation, *_ = zlib.crc32(repr(sides).encode()).to_bytes(4)
    return tuple(
        255 * level for level in colorsys.hsv_to_rgb(hue / 256, 0.35 + saturation / 800, 0.97)
    )


@functools.lru_cache(maxsize=8)
def _yard(bin_sizes: tuple[tuple[float, ...], ...]) -> tuple[Floats, list[Shape], Oblique]:
    """Return each bin's origin, the empty bins, and a camera on them all."""
    sizes = np.array(bin_sizes)
    largest = sizes.max(axis=0)
    right, up, _ = Oblique((0, 0, 0), (1, 1)).axes
    across, down = 1.15 * np.abs([right, up]) @ largest
    # Rows run across the frame, as many as make it about twice as wide as it is high.
    columns = min(math.ceil(math.sqrt(2 * len(sizes) * down / across)), len(sizes))
    row, column = np.divmod(np.arange(len(sizes)), columns)
    forwards = -up * (1, 1, 0) / (up[:2] @ up[:2])
    origins = np.outer(column * across, right) + np.outer(row * down, forwards)
    panels = origins[:, None, None] + sizes[:, None, None] * _PANELS
    outlines = panels[:, :, [0, 1, 2, 3, 0]].reshape(-1, 5, 3)
    scenery: list[Shape] = [
        Polygons(panels[:, 1:].reshape(-1, 4, 3), _WALL),
        Polygons(panels[:, 0], _FLOOR),
        Lines(outlines, width=0.002 * max(across, down), colour=_FRAME),
    ]
    band = _CAPTION_BAND * (row[-1] + 1) * down
    middle = (columns - 1) * across * right + (row[-1] * down + band) * forwards + largest
    extent = (columns * across, (row[-1] + 1) * down + band)
    return origins, scenery, Oblique(tuple(middle / 2), extent)
