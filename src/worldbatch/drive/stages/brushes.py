"""Draws lines and boxes over what a square image holds. The image is flat, line after line.

Records are in pixels, down and then to the right from the image's top left corner.
"""

from numpy import float32 as f32

from worldbatch.drive.geometry import turn_into
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

_STRIP_BITS = 2  # lanes cover a box in strips of four columns, since most boxes are narrow
_STRIP = 1 << _STRIP_BITS


@stage
def _span(middle: Vec, half: Vec, size: int) -> tuple[int, int]:
    """Return the range of pixels along one axis that an interval touches."""
    begin = simd.clip(middle - half, f32(0), f32(size))
    return int(begin), int(simd.clip(middle + half + f32(1), f32(0), f32(size)))


@stage
def _centre(pixel: Vec) -> Vec:
    return simd.to_float(pixel) + f32(0.5)


@stage
def draw_line(image: Floats, size: int, segment: Records, value: Vec) -> None:
    """Paint one pixel for each that a segment touches along the axis that it is closer to."""
    is_steep = abs(segment[2]) >= abs(segment[3])
    along, across, half, drift = segment
    along_stride, across_stride = (size, 1) if is_steep else (1, size)
    if not is_steep:
        along, across, half, drift = across, along, drift, half
    slope = drift / half if half != 0 else f32(0)
    half = abs(half)
    begin, end = _span(along, half, size)
    for first in range(begin, end, simd.width()):
        step = simd.indices(first)
        at = across + slope * simd.clip(_centre(step) - along, -half, half)
        shows = (step < end) & (at >= 0) & (at < f32(size))
        aside = simd.to_int(simd.select(shows, at, f32(0)))
        simd.scatter(image, step * along_stride + aside * across_stride, shows, value)


@stage(inline=False)
def draw_box(image: Floats, size: int, pose: Records, half: tuple[Vec, Vec], value: Vec) -> None:
    """Paint the pixels whose centres a box holds, and the one under its own, however small."""
    down, right, cos, sin = pose
    if 0 <= down < f32(size) and 0 <= right < f32(size):
        image[int(down) * size + int(right)] = value
    top, bottom = _span(down, half[0] * abs(cos) + half[1] * abs(sin), size)
    left, end = _span(right, half[0] * abs(sin) + half[1] * abs(cos), size)
    for strip in range(left, end, _STRIP):
        for first in range(top * _STRIP, bottom * _STRIP, simd.width()):
            place = simd.indices(first)
            line = place >> _STRIP_BITS
            column = strip + (place & (_STRIP - 1))
            along, across = turn_into(pose, _centre(line) - down, _centre(column) - right)
            inside = (abs(along) <= half[0]) & (abs(across) <= half[1])
            inside &= (line < bottom) & (column < end)
            simd.scatter(image, line * size + column, inside, value)
