"""The 3D rasteriser: one z-buffer, and the shading of boxes and of meshes.

Both have flat Lambertian shading and are supersampled. Boxes get dark edges, and meshes get
shadows. Screen space is right, down and towards the camera, so the greatest depth is the nearest.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.view.shapes import EDGE_SHADE, FACES, Floats, Oblique, Solid

if TYPE_CHECKING:
    from worldbatch.view.canvas import Canvas

_SAMPLES = 2  # along a pixel's side
_SEAM = 1e-9  # how far faces overlap, so that no sample falls between two

_BOX_LIGHT = np.array([0.35, -0.8, 0.49])  # in screen space
_BOX_AMBIENT = 0.62
_EDGE_WIDTH = 0.6 * _SAMPLES  # how far a face's dark edge reaches into it, in samples

_SUN = Oblique((0, 0, 0), (1, 1), azimuth=0.2, elevation=1.1).axes
_MESH_AMBIENT = 0.55
_SHADOW_MAP = 1024  # samples along its side, which spans the frame's width
_SHADOW_BIAS = 4.0  # in those samples, against shadow acne


@host_kernel
def z_buffer(
    faces: Floats, are_parallelograms: bool, rows: int, columns: int
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Return the depth at each sample, and the index of its nearest face or -1 (Catmull, 1974).

    Each of `faces [faces, 3, 3]` has the corners p, q and r, in samples. It holds the points
    p + a (q - p) + b (r - p) with a, b ≥ 0, and a + b ≤ 1 for a triangle or a, b ≤ 1 for a
    parallelogram. At equal depths the later face wins.
    """
    depths = np.full((rows, columns), -np.inf, np.float32)
    nearest = np.full((rows, columns), -1, np.int32)
    for index in range(len(faces)):
        (x, y, z), (x1, y1, z1), (x2, y2, z2) = faces[index]
        x3, y3 = (x1 + x2 - x, y1 + y2 - y) if are_parallelograms else (x, y)
        area = (x1 - x) * (y2 - y) - (y1 - y) * (x2 - x)
        left = max(min(x, x1, x2, x3), 0.0)
        right = min(max(x, x1, x2, x3) + 1, columns)
        top = max(min(y, y1, y2, y3), 0.0)
        bottom = min(max(y, y1, y2, y3) + 1, rows)
        if left >= right or top >= bottom or not abs(area) > 0:
            continue
        # The barycentric coordinates and the depth are linear along a row.
        a_step = (y2 - y) / area
        b_step = (y - y1) / area
        depth_step = a_step * (z1 - z) + b_step * (z2 - z)
        for row in range(int(top), int(bottom)):
            a = (0.5 - x) * a_step - (row + 0.5 - y) * (x2 - x) / area
            b = (0.5 - x) * b_step + (row + 0.5 - y) * (x1 - x) / area
            span = np.floor(left), np.floor(right) - 1
            span = _clip_span(_clip_span(span, a, a_step), b, b_step)
            if are_parallelograms:
                span = _clip_span(_clip_span(span, 1 - a, -a_step), 1 - b, -b_step)
            else:
                span = _clip_span(span, 1 - a - b, -a_step - b_step)
            first, last = span
            if not first <= last:
                continue
            start = z + a * (z1 - z) + b * (z2 - z)
            for column in range(max(int(first), 0), int(last) + 1):
                depth = start + column * depth_step
                if depth >= depths[row, column]:
                    depths[row, column] = depth
                    nearest[row, column] = index
    return depths, nearest


@stage
def _clip_span(span: tuple[float, float], start: float, step: float) -> tuple[float, float]:
    """Keep the columns, from first to last, at which the edge function start + column step ≥ 0."""
    first, last = span
    if step > 0:
        return max(first, np.ceil((-_SEAM - start) / step)), last
    if step < 0:
        return first, min(last, np.floor((-_SEAM - start) / step))
    return (first, -1.0) if start < -_SEAM else span


def paint_boxes(canvas: "Canvas", corners: Floats, colours: Floats) -> None:
    """Paint boxes by their corners [boxes, 8, 3], in pixels of screen space.

    The painter's algorithm would not do: three boxes can each hide a part of the next.
    """
    faces = corners[:, FACES].reshape(-1, 4, 3)
    normals = np.cross(faces[:, 3] - faces[:, 0], faces[:, 1] - faces[:, 0])
    front = normals[:, 2] > 1e-6  # back-face culling
    if not front.any():
        return
    faces = faces[front]
    normals = normals[front]
    colours = colours.repeat(len(FACES), axis=0)[front]
    light = normals @ _BOX_LIGHT / np.linalg.norm(normals, axis=1)
    colours[:, :3] *= _BOX_AMBIENT + (1 - _BOX_AMBIENT) * light.clip(0, 1)[:, None]
    window = np.floor(faces.min(axis=(0, 1))[:2]), np.ceil(faces.max(axis=(0, 1))[:2])
    low, high = np.clip(window, 0, canvas.size).astype(int)
    if not (low < high).all():
        return
    faces = np.ascontiguousarray((faces[:, [0, 1, 3]] - (*low, 0)) * _SAMPLES)
    columns, rows = ((high - low) * _SAMPLES).tolist()
    _, nearest = z_buffer(faces, True, rows, columns)
    shades = np.stack([colours, colours * (EDGE_SHADE, EDGE_SHADE, EDGE_SHADE, 1)], axis=1)
    _shade_boxes(nearest, faces, shades.astype(np.uint8).view(np.int32)[..., 0])
    left, top = low.tolist()
    canvas.blend(nearest.view(np.uint8).reshape(rows, columns, 4), left, top, _SAMPLES)


@host_kernel
def _shade_boxes(samples: NDArray[np.int32], faces: Floats, shades: NDArray[np.int32]) -> None:
    """Replace each sample's face by its packed RGBA: `shades [faces, 2]`, inside and at an edge."""
    rows, columns = samples.shape
    for row in range(rows):
        column = 0
        while column < columns:
            face = samples[row, column]
            if face < 0:
                samples[row, column] = 0
                column += 1
                continue
            x = faces[face, 0, 0]
            y = faces[face, 0, 1]
            ax = faces[face, 1, 0] - x
            ay = faces[face, 1, 1] - y
            bx = faces[face, 2, 0] - x
            by = faces[face, 2, 1] - y
            per_area = 1 / (ax * by - ay * bx)
            a_edge = _EDGE_WIDTH * np.sqrt(bx * bx + by * by) * abs(per_area)
            b_edge = _EDGE_WIDTH * np.sqrt(ax * ax + ay * ay) * abs(per_area)
            while column < columns and samples[row, column] == face:
                a = ((column + 0.5 - x) * by - (row + 0.5 - y) * bx) * per_area
                b = ((row + 0.5 - y) * ax - (column + 0.5 - x) * ay) * per_area
                on_edge = min(a, 1 - a) < a_edge or min(b, 1 - b) < b_edge
                samples[row, column] = shades[face, int(on_edge)]
                column += 1


def paint_solids(canvas: "Canvas", solids: Sequence[Solid], camera: Oblique, scale: float) -> None:
    """Paint meshes at `scale` pixels a unit, with shadow mapping (Williams, 1978)."""
    corners = np.concatenate([_triangles(solid, camera) for solid in solids])
    colours = np.concatenate([solid.mesh.colour[:, :3] for solid in solids])
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = (normals @ _SUN[2] / (np.linalg.norm(normals, axis=1) + 1e-30)).clip(0, 1)
    shades = np.empty((len(corners), 2, 3), np.uint8)  # in the sun, and in shadow
    shades[:, 0] = colours * (_MESH_AMBIENT + (1 - _MESH_AMBIENT) * light)[:, None]
    shades[:, 1] = colours * (_MESH_AMBIENT + 0.3 * (1 - _MESH_AMBIENT) * light)[:, None]

    columns, rows = (_SAMPLES * side for side in canvas.size)
    to_screen = _SAMPLES * scale * camera.axes.T * (1, -1, 1)
    middle = np.array([columns, rows, 0]) / 2
    to_sun = _SUN.T * (_SHADOW_MAP * _SAMPLES * scale / columns)
    sun_middle = np.array([_SHADOW_MAP / 2, _SHADOW_MAP / 2, 0])
    lit = _transform(corners[light > 0], to_sun, sun_middle)
    shadow_map, _ = z_buffer(lit, False, _SHADOW_MAP, _SHADOW_MAP)
    front = normals @ camera.axes[2] > 0
    depths, nearest = z_buffer(_transform(corners[front], to_screen, middle), False, rows, columns)
    screen_to_sun = np.linalg.solve(to_screen, to_sun)
    screen_to_sun = np.vstack([screen_to_sun, sun_middle - middle @ screen_to_sun])
    canvas.blend(_shade_meshes(depths, nearest, shades[front], shadow_map, screen_to_sun), 0, 0)


def _triangles(solid: Solid, camera: Oblique) -> Floats:
    return (solid.points - camera.centre).take(solid.mesh.triangles, axis=0)


def _transform(
    triangles: Floats, matrix: NDArray[np.floating], shift: NDArray[np.floating]
) -> Floats:
    """One long product is several times as fast as one for each triangle."""
    moved: Floats = (triangles.reshape(-1, 3) @ matrix + shift).reshape(-1, 3, 3)
    return moved


@host_kernel
def _shade_meshes(
    depths: NDArray[np.float32],
    nearest: NDArray[np.int32],
    shades: NDArray[np.uint8],
    shadow_map: NDArray[np.float32],
    screen_to_sun: NDArray[np.floating],
) -> NDArray[np.uint8]:
    """Return RGBA pixels: the mean over their samples of each triangle's lit or shadowed colour."""
    layer = np.zeros((len(nearest) // _SAMPLES, nearest.shape[1] // _SAMPLES, 4), np.uint8)
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz), (x0, y0, z0) = screen_to_sun
    for down in range(len(layer)):
        for across in range(layer.shape[1]):
            red = green = blue = covered = 0
            for sample in range(_SAMPLES**2):
                row = _SAMPLES * down + sample // _SAMPLES
                column = _SAMPLES * across + sample % _SAMPLES
                face = nearest[row, column]
                if face < 0:
                    continue
                depth = depths[row, column]
                x = column * xx + row * yx + depth * zx + x0
                y = column * xy + row * yy + depth * zy + y0
                z = column * xz + row * yz + depth * zz + z0
                is_mapped = 0 <= x < _SHADOW_MAP and 0 <= y < _SHADOW_MAP
                shade = int(is_mapped and shadow_map[int(y), int(x)] > z + _SHADOW_BIAS)
                red += shades[face, shade, 0]
                green += shades[face, shade, 1]
                blue += shades[face, shade, 2]
                covered += 1
            if covered:
                for channel, total in enumerate((red, green, blue)):
                    layer[down, across, channel] = int(total * (1 / covered) + 0.5)
                layer[down, across, 3] = 255 * covered // _SAMPLES**2
    return layer
