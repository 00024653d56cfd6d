"""Projects shapes through a camera, and hands them to the rasterisers."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from worldbatch.view.raster3d import paint_boxes, paint_solids
from worldbatch.view.shapes import (
    Boxes,
    Camera,
    Discs,
    Floats,
    Lines,
    Oblique,
    Polygons,
    Shape,
    Solid,
    TopDown,
    box_corners,
)

if TYPE_CHECKING:
    from worldbatch.view.canvas import Canvas

_CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 33))
_QUARTER_ARCS = np.exp(1j * np.pi / 2 * (np.arange(4)[:, None] + np.linspace(0, 1, 4))).ravel()
_CORNER_OF_ARC = np.repeat([(1, 1), (-1, 1), (-1, -1), (1, -1)], 4, axis=0)


def paint(canvas: "Canvas", shapes: Sequence[Shape], camera: Camera) -> None:
    """Paint shapes in their order."""
    width, height = canvas.size
    scale = min(width / camera.size[0], height / camera.size[1])  # pixels in a unit
    match camera:
        case TopDown():
            _paint_top_down(canvas, shapes, camera, scale)
        case Oblique():
            _paint_oblique(canvas, shapes, camera, scale)


def _paint_oblique(
    canvas: "Canvas", shapes: Sequence[Shape], camera: Oblique, scale: float
) -> None:
    """Each run of boxes, and each run of solids, shares a z-buffer."""
    turn = scale * camera.axes.T * (1, -1, 1)  # rows count downwards
    middle = np.array([*canvas.size, 0]) / 2

    def project(points: Floats) -> Floats:
        projected: Floats = (points - camera.centre) @ turn + middle
        return projected

    for kind, run in itertools.groupby(shapes, type):
        if kind is Solid:
            solids = [shape for shape in run if isinstance(shape, Solid)]
            paint_solids(canvas, solids, camera, scale)
        elif kind is Boxes:
            batches = [shape for shape in run if isinstance(shape, Boxes)]
            points = project(np.concatenate([box_corners(boxes) for boxes in batches]))
            paint_boxes(canvas, points, np.concatenate([boxes.colour for boxes in batches]))
        else:
            for shape in run:
                _paint_flat(canvas, shape, lambda points: project(points)[..., :2], scale)


def _paint_top_down(
    canvas: "Canvas", shapes: Sequence[Shape], camera: TopDown, scale: float
) -> None:
    cos = np.cos(camera.heading)
    sin = np.sin(camera.heading)
    turn = scale * np.array([[cos, sin], [sin, -cos]])  # flipped too: rows count downwards
    centre = np.array(camera.centre)
    middle = np.array(canvas.size) / 2

    def pixels(points: Floats) -> Floats:
        projected: Floats = (points[..., :2] - centre) @ turn + middle
        return projected

    for shape in shapes:
        _paint_flat(canvas, shape, pixels, scale)


def _paint_flat(
    canvas: "Canvas", shape: Shape, pixels: Callable[[Floats], Floats], scale: float
) -> None:
    """Paint a shape's outlines from the lowest up: the painter's algorithm."""
    match shape:
        case Boxes() if len(shape.centre):
            upwards = np.argsort(shape.centre[:, 2] + shape.size[:, 2] / 2, kind="stable")
            canvas.fill_each(pixels(_box_outlines(shape))[upwards], shape.colour[upwards])
        case Discs() if len(shape.centre):
            canvas.fill_each(pixels(disc_outlines(shape)), shape.colour)
        case Lines() if shape.paths:
            canvas.stroke(list(map(pixels, shape.paths)), shape.width * scale, shape.colour)
        case Polygons() if shape.outlines:
            canvas.fill_union(list(map(pixels, shape.outlines)), shape.colour)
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
