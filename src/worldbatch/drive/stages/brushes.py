"""Draws lines and boxes on a square image that is stored flat, line by line.

Records are in pixels, down and then to the right from the image's top left corner. Where two
values meet, a negative one covers a positive one, and else the larger in size stays. So the order
of drawing does not matter.
"""

from numpy import float32 as f32

from worldbatch.core import lanes
from worldbatch.core.lanes import Lanes, Records
from worldbatch.core.stage import stage
from worldbatch.core.table import Floats
from worldbatch.drive.geometry import turn_into


@stage
def _paint(image: Floats, pixel: int, value: Lanes) -> None:
    pixel = max(pixel, 0)
    least, most = lanes.minimum(image[pixel], value), lanes.maximum(image[pixel], value)
    image[pixel] = lanes.select(least < 0, least, most)


@stage
def _span(middle: Lanes, half: Lanes, size: int) -> range:
    """Return the pixels along one axis that an interval touches."""
    first = lanes.clip(middle - half, f32(0), f32(size))
    return range(int(first), int(lanes.clip(middle + half + f32(1), f32(0), f32(size))))


@stage
def draw_line(image: Floats, size: int, segment: Records, value: Lanes) -> None:
    """Paint one pixel for each that a segment touches along the axis that it is closer to."""
    is_steep = abs(segment[2]) >= abs(segment[3])
    along, across, half, drift = segment
    along_stride, across_stride = (size, 1) if is_steep else (1, size)
    if not is_steep:
        along, across, half, drift = across, along, drift, half
    slope, half = drift / half if half != 0 else f32(0), abs(half)
    for step in _span(along, half, size):
        at = across + slope * lanes.clip(f32(step) + f32(0.5) - along, -half, half)
        if 0 <= at < f32(size):
            _paint(image, step * along_stride + int(at) * across_stride, value)


@stage(inline=False)
def draw_box(
    image: Floats, size: int, pose: Records, half: tuple[Lanes, Lanes], value: Lanes
) -> None:
    """Paint the pixels whose centres a box holds, and the one under its own, however small."""
    down, right, cos, sin = pose
    if 0 <= down < f32(size) and 0 <= right < f32(size):
        _paint(image, int(down) * size + int(right), value)
    for line in _span(down, half[0] * abs(cos) + half[1] * abs(sin), size):
        for column in _span(right, half[0] * abs(sin) + half[1] * abs(cos), size):
            to_line, to_column = f32(line) + f32(0.5) - down, f32(column) + f32(0.5) - right
            along, across = turn_into(pose, to_line, to_column)
            inside = (abs(along) <= half[0]) & (abs(across) <= half[1])
            _paint(image, line * size + column, lanes.select(inside, value, f32(0)))
