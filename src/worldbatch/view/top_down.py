"""Shapes as seen from straight above."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from worldbatch.view.shapes import Boxes, Discs, Floats, Lines, Polygons, Shape, Solid, TopDown

if TYPE_CHECKING:
    from worldbatch.view.canvas import Canvas

_CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 33))
_QUARTER_ARCS = np.exp(1j * np.pi / 2 * (np.arange(4)[:, None] + np.linspace(0, 1, 4))).ravel()
_CORNER_OF_ARC = np.repeat([(1, 1), (-1, 1), (-1, -1), (1, -1)], 4, axis=0)


def paint(
    canvas: "Canvas", shapes: Sequence[Shape], camera: TopDown, size: tuple[int, int]
) -> None:
    """Paint shapes in their order on a canvas of this size."""
    scale = min(size[0] / camera.size[0], size[1] / camera.size[1])
    cos = np.cos(camera.heading)
    sin = np.sin(camera.heading)
    turn = scale * np.array([[cos, sin], [sin, -cos]])  # flipped too: rows count downwards
    centre = np.array(camera.centre)
    middle = np.array(size) / 2

    def pixels(points: Floats) -> Floats:
        projected: Floats = (points[..., :2] - centre) @ turn + middle
        return projected

    for shape in shapes:
        paint_flat(canvas, shape, pixels, scale)


def paint_flat(
    canvas: "Canvas", shape: Shape, pixels: Callable[[Floats], Floats], scale: float
) -> None:
    """Paint a shape's outlines, given what takes points to pixels and the pixels in a unit."""
    match shape:
        case Boxes() if len(shape.centre):
            upwards = np.argsort(shape.centre[:, 2] + shape.size[:, 2] / 2, kind="stable")
            canvas.fill_each(pixels(_box_outlines(shape))[upwards], shape.colour[upwards])
        case Discs() if len(shape.centre):
            canvas.fill_each(pixels(disc_outlines(shape)), shape.colour)
        case Lines() if shape.paths:
            canvas.stroke(list(map(pixels, shape.paths)), shape.width * scale, shape.colour)
        case Polygons() if shape.outlines:
            canvas.fill(list(map(pixels, shape.outlines)), shape.colour)
        case Solid() if len(shape.mesh.triangles):
            corners = shape.points[shape.mesh.triangles]
            normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
            upwards = np.argsort(corners[..., 2].mean(axis=1))
            seen = upwards[normals[upwards, 2] > 1e-12]
            if len(seen):
                canvas.fill_each(pixels(corners[seen]), shape.mesh.colour[seen])


def camera_over(shapes: Sequence[Shape]) -> TopDown:
    """Return a camera that takes in all of the shapes, with a margin."""
    points = [part[..., :2].reshape(-1, 2) for shape in shapes for part in _outlines(shape)]
    if not points:
        return TopDown((0.0, 0.0), (1.0, 1.0))
    low = np.concatenate(points).min(axis=0)
    high = np.concatenate(points).max(axis=0)
    margin = 0.1 * (high - low).max() or 1.0
    return TopDown(tuple((low + high) / 2), tuple(high - low + margin))


def _outlines(shape: Shape) -> Sequence[Floats]:
    match shape:
        case Boxes():
            return list(_box_outlines(shape))
        case Discs():
            return list(disc_outlines(shape))
        case Lines():
            return [path + side * shape.width / 2 for path in shape.paths for side in (-1, 1)]
        case Polygons():
            return shape.outlines
        case Solid():
            return [shape.points]


def _box_outlines(boxes: Boxes) -> Floats:
    half = boxes.size[:, None, :2] / 2
    radius = boxes.rounding * half.min(axis=2, keepdims=True)
    arc_centres = (half - radius) * _CORNER_OF_ARC @ np.array([1, 1j])
    outlines = (arc_centres + radius[..., 0] * _QUARTER_ARCS) * np.exp(1j * boxes.heading[:, None])
    return _placed(outlines, boxes.centre)


def disc_outlines(discs: Discs) -> Floats:
    # A ring is one polygon: round the outside, then back round the hole.
    unit = np.concatenate([_CIRCLE, discs.hole * _CIRCLE[::-1]]) if discs.hole else _CIRCLE
    return _placed(discs.radius[:, None] * unit, discs.centre)


def _placed(outlines: NDArray[np.complex128], centre: Floats) -> Floats:
    """Move outlines, held as x + iy so that a product turns them, to their centres."""
    level: Floats = np.stack([outlines.real, outlines.imag, np.zeros(outlines.shape)], axis=-1)
    return level + centre[:, None]
