"""Shapes as seen from a slant."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.view.meshes import paint_solids
from worldbatch.view.shapes import Boxes, Floats, Oblique, Shape, Solid
from worldbatch.view.solids import EDGE_SHADE, FACES, corners
from worldbatch.view.top_down import paint_flat

if TYPE_CHECKING:
    from worldbatch.view.canvas import Canvas

_FINE = 2  # samples along a pixel's side
_EDGE = 0.6 * _FINE  # how far a face's dark edge reaches into it, in samples
_LIGHT = np.array([0.35, -0.8, 0.49])  # in the frame: right, down and out of it
_AMBIENT = 0.62


def paint(
    canvas: "Canvas", shapes: Sequence[Shape], camera: Oblique, size: tuple[int, int]
) -> None:
    """Paint shapes in their order on a canvas of this size."""
    scale = min(size[0] / camera.size[0], size[1] / camera.size[1])
    turn = scale * camera.axes.T * (1, -1, 1)  # rows count downwards
    middle = np.array([0.5 * size[0], 0.5 * size[1], 0])

    def project(points: Floats) -> Floats:
        projected: Floats = (points - camera.centre) @ turn + middle
        return projected

    for kind, run in itertools.groupby(shapes, type):
        if kind is Solid:
            paint_solids(canvas, [shape for shape in run if isinstance(shape, Solid)], camera, size)
        elif kind is Boxes:
            batches = [shape for shape in run if isinstance(shape, Boxes)]
            points = project(np.concatenate([corners(boxes) for boxes in batches]))
            _paint_boxes(canvas, points, np.concatenate([boxes.colour for boxes in batches]), size)
        else:
            for shape in run:
                paint_flat(canvas, shape, lambda points: project(points)[..., :2], scale)


def _paint_boxes(canvas: "Canvas", points: Floats, colours: Floats, size: tuple[int, int]) -> None:
    """Paint boxes by their corners [boxes, 8, 3], in pixels right, down and out of the frame."""
    faces = points[:, FACES].reshape(-1, 4, 3)
    colours = colours.repeat(len(FACES), axis=0)
    normals = np.cross(faces[:, 3] - faces[:, 0], faces[:, 1] - faces[:, 0])
    seen = normals[:, 2] > 1e-6
    faces = faces[seen]
    colours = colours[seen]
    normals = normals[seen]
    if not len(faces):
        return
    light = normals @ _LIGHT / np.linalg.norm(normals, axis=1)
    colours[:, :3] *= _AMBIENT + (1 - _AMBIENT) * light.clip(0, 1)[:, None]
    window = np.floor(faces.min(axis=(0, 1))[:2]), np.ceil(faces.max(axis=(0, 1))[:2])
    low, high = np.clip(window, 0, size).astype(int)
    if (low < high).all():
        layer = np.zeros((*((high - low) * _FINE)[::-1], 4), np.uint8)
        inks = np.stack([colours, colours * (EDGE_SHADE, EDGE_SHADE, EDGE_SHADE, 1)], axis=1)
        packed = inks.astype(np.uint8).view(np.uint32)[..., 0]
        _fill_nearest(layer.view(np.uint32)[..., 0], (faces - (*low, 0)) * _FINE, packed)
        canvas.lay(layer, (int(low[0]), int(low[1])), _FINE)


@host_kernel
def _fill_nearest(layer: NDArray[np.uint32], faces: Floats, inks: NDArray[np.uint32]) -> None:
    """Give each sample the ink of the nearest parallelogram, or its second ink at its edge.

    No order of painting would do: three boxes can each hide a part of the next.
    """
    rows, columns = layer.shape
    nearest = np.full((rows, columns), -np.inf, np.float32)
    for index in range(len(faces)):
        face = faces[index]
        x = face[0, 0]
        y = face[0, 1]
        depth = face[0, 2]
        ax = face[1, 0] - x
        ay = face[1, 1] - y
        a_depth = face[1, 2] - depth
        bx = face[3, 0] - x
        by = face[3, 1] - y
        b_depth = face[3, 2] - depth
        area = ax * by - ay * bx
        a_edge = _EDGE * math.hypot(bx, by) / abs(area)
        b_edge = _EDGE * math.hypot(ax, ay) / abs(area)
        left, right = _span(x, ax, bx, columns)
        top, bottom = _span(y, ay, by, rows)
        for row in range(top, bottom):
            for column in range(left, right):
                # How far along each side the sample lies, from 0 to 1.
                a = ((column + 0.5 - x) * by - (row + 0.5 - y) * bx) * (1 / area)
                b = ((row + 0.5 - y) * ax - (column + 0.5 - x) * ay) * (1 / area)
                near = depth + a * a_depth + b * b_depth
                if 0 <= a <= 1 and 0 <= b <= 1 and near >= nearest[row, column]:
                    on_edge = min(a, 1 - a) < a_edge or min(b, 1 - b) < b_edge
                    nearest[row, column] = near
                    layer[row, column] = inks[index, int(on_edge)]


@stage
def _span(start: float, first_side: float, second_side: float, samples: int) -> tuple[int, int]:
    low = start + min(first_side, 0.0) + min(second_side, 0.0)
    high = start + max(first_side, 0.0) + max(second_side, 0.0)
    return int(min(max(low, 0.0), samples)), int(min(max(high + 1, 0.0), samples))
