"""Bins and their boxes as pictures, and plans as videos of their loading."""

import colorsys
import functools
import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from worldbatch.pack.boxes import Box, Order
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.plan import Plan, counted, describe_load
from worldbatch.util.text import printable
from worldbatch.view import Boxes, Lines, Oblique, Picture, Polygons, Shape
from worldbatch.view.shapes import Floats

_MAX_VIDEO_STEPS = 600
_MAX_VIDEO_STEPS_PER_BIN = 200
_MAX_BINS_SHOWN = 60  # side by side
_MAX_FILLS_LISTED = 6  # in their caption

_GOLDEN_ANGLE = 137.508  # degrees: each new hue falls into the widest gap
_FIRST_HUE = 210
_TONES = ((72, 60), (50, 50), (75, 74))  # saturation and lightness, which part close hues
_HUES_PER_TONE = 5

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


class Colour(NamedTuple):
    hue: int  # degrees
    saturation: int  # percent
    lightness: int  # percent

    @property
    def rgb(self) -> tuple[float, ...]:
        """Red, green and blue, from 0 to 255."""
        levels = colorsys.hls_to_rgb(self.hue / 360, self.lightness / 100, self.saturation / 100)
        return tuple(255 * level for level in levels)


def product_numbers(order: Order) -> dict[Box, int]:
    """Number the boxes from 0. Equal ones share a number, whatever their delivery stops."""
    numbers: dict[Box, int] = {}
    return {
        box: numbers.setdefault(replace(box, stop=None), len(numbers))
        for box in dict.fromkeys(order.boxes)
    }


def product_colour(number: int) -> Colour:
    hue = round(_FIRST_HUE + number * _GOLDEN_ANGLE) % 360
    return Colour(hue, *_TONES[number // _HUES_PER_TONE % len(_TONES)])


def picture(
    bin_size: ArrayLike,
    positions: ArrayLike,
    sizes: ArrayLike,
    caption: str = "",
    bins: ArrayLike | None = None,
    colours: ArrayLike | None = None,
) -> Picture:
    """Return a picture of one bin, or of several side by side.

    Args:
        bin_size: [3], or [bins, 3] to show that many bins, even empty ones.
        positions: [boxes, 3], each box's lowest corner in its bin.
        sizes: [boxes, 3], as rotated.
        bins: [boxes], the bin that holds each box. By default the first.
        colours: [boxes, 3], from 0 to 255. By default each size has its own.
    """
    positions = np.reshape(positions, (-1, 3))
    sizes = np.reshape(sizes, (-1, 3))
    bin_of_box = np.zeros(len(sizes), int) if bins is None else np.asarray(bins, int)
    bin_sizes = np.asarray(bin_size, float)
    if bin_sizes.ndim == 1:
        bin_sizes = np.tile(bin_sizes, (bin_of_box.max(initial=0) + 1, 1))
    origins, scenery, camera = _lay_out_bins(tuple(map(tuple, bin_sizes.tolist())))
    corners = positions + origins[bin_of_box]
    boxes = Boxes(corners + sizes / 2, sizes, colour=_given_or_by_size(colours, sizes))
    return Picture([boxes], scenery, camera, caption)


def loading(
    bin_size: ArrayLike,
    positions: ArrayLike,
    sizes: ArrayLike,
    captions: Sequence[str],
    stride: int,
    colours: ArrayLike | None = None,
) -> Iterator[Picture]:
    """Yield a bin's pictures as it fills, by `stride` boxes a step, and then the full bin.

    `captions` has one for each step, and one for the end. `colours` is as in `picture`.
    """
    positions = np.reshape(positions, (-1, 3))
    sizes = np.reshape(sizes, (-1, 3))
    _, scenery, camera = _lay_out_bins((tuple(np.asarray(bin_size, float).tolist()),))
    colours = _given_or_by_size(colours, sizes)
    settled: list[Shape] = []
    for first in range(0, len(sizes), stride):
        step = slice(first, first + stride)
        boxes = Boxes(positions[step] + sizes[step] / 2, sizes[step], colour=colours[step])
        newest = Boxes(boxes.centre, boxes.size, colour=_NEWEST)
        yield Picture([*settled, newest], scenery, camera, captions[first // stride])
        settled.append(boxes)
    yield Picture(settled, scenery, camera, captions[-1])


def overview(plans: Sequence[Plan]) -> Picture:
    """Return the plans' bins side by side."""
    loads = [load for plan in plans for load in plan.bins]
    shown = loads[:_MAX_BINS_SHOWN]
    poses = [pose for load in shown for pose in load.poses]
    fills = []
    for plan in plans:
        owner = f" ({printable(plan.order.id):.16})" if len(plans) > 1 else ""
        fills += [f"{load.utilisation:.1%}{owner}" for load in plan.bins]
    if len(fills) > _MAX_FILLS_LISTED:
        fills[_MAX_FILLS_LISTED:] = ["..."]
    caption = f"{counted(len(loads), 'bin', 'bins')}, filled to {', '.join(fills)}"
    if len(shown) < len(loads):
        caption = f"the first {len(shown)} of {caption}"
    return picture(
        [load.size for load in shown],
        [pose.position for pose in poses],
        [pose.size for pose in poses],
        caption,
        [number for number, load in enumerate(shown) for _ in load.poses],
        [colour for plan in plans for each in _product_colours(plan) for colour in each][
            : len(poses)
        ],
    )


def video_pictures(plans: Sequence[Plan], pause: int) -> Iterator[Picture]:
    """Yield the loading, in which a large plan takes several boxes a step.

    Each full bin stays for `pause` pictures, and so does the count of unplaced boxes.
    """
    bins = max(sum(len(plan.bins) for plan in plans), 1)
    steps = min(max(_MAX_VIDEO_STEPS // bins, 1), _MAX_VIDEO_STEPS_PER_BIN)
    for plan in plans:
        yield from _plan_loading(plan, steps, min(pause, steps))
        if plan.unplaced:
            unplaced = f"{counted(len(plan.unplaced), 'box', 'boxes')} unplaced"
            yield from itertools.repeat(_empty_bin(plan, unplaced), min(pause, steps))


def _plan_loading(plan: Plan, max_steps: int, pause: int) -> Iterator[Picture]:
    colours = _product_colours(plan)
    for number, load in enumerate(plan.bins, start=1):
        title = f"order {printable(plan.order.id)}, bin {number} of {len(plan.bins)}"
        stride = math.ceil(len(load) / max_steps)
        firsts = range(0, len(load), stride)
        captions = [f"{title}\n{_step_caption(load, first, stride)}" for first in firsts]
        captions.append(f"{title}\n{describe_load(load, plan.order)}")
        positions, sizes, _ = zip(*load.poses, strict=True)
        for step in loading(load.size, positions, sizes, captions, stride, colours[number - 1]):
            yield step
        yield from itertools.repeat(step, pause - 1)


def _step_caption(load: Load, first: int, stride: int) -> str:
    boxes = load.boxes[first : first + stride]
    names = {box.name for box in boxes}
    steps = f"{first + 1} to {first + len(boxes)}" if len(boxes) > 1 else first + 1
    what = printable(boxes[0].name) if len(names) == 1 else f"{len(names)} products"
    return f"{steps} of {len(load)}: {what}"


def _empty_bin(plan: Plan, caption: str) -> Picture:
    assert plan.order.bin is not None  # or it could not have been planned
    return picture(plan.order.bin, [], [], f"order {printable(plan.order.id)}\n{caption}")


def _product_colours(plan: Plan) -> list[list[tuple[float, ...]]]:
    """Return the colours of each bin's boxes, as the loading sheet shows them."""
    colours = {box: product_colour(each).rgb for box, each in product_numbers(plan.order).items()}
    return [[colours[box] for box in load.boxes] for load in plan.bins]


def _given_or_by_size(colours: ArrayLike | None, sizes: Floats) -> Floats:
    if colours is None:
        colours = [_colour(*sides) for sides in np.sort(sizes).astype(float).tolist()]
    return np.asarray(colours, float).reshape(-1, 3)


@functools.lru_cache(maxsize=1024)
def _colour(*sides: float) -> tuple[float, ...]:
    """Return the same colour for the same size, however the box is rotated."""
    hue, saturation, *_ = zlib.crc32(repr(sides).encode()).to_bytes(4)
    return tuple(
        255 * level for level in colorsys.hsv_to_rgb(hue / 256, 0.35 + saturation / 800, 0.97)
    )


@functools.lru_cache(maxsize=8)
def _lay_out_bins(bin_sizes: tuple[tuple[float, ...], ...]) -> tuple[Floats, list[Shape], Oblique]:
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
