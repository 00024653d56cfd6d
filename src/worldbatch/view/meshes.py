"""Solids of triangles as seen from a slant, with the shadows that they cast."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.view import brushes
from worldbatch.view.shapes import Floats, Oblique, Solid

if TYPE_CHECKING:
    from worldbatch.view.canvas import Canvas

_FINE = 2  # samples along a pixel's side
_SUN = Oblique((0, 0, 0), (1, 1), azimuth=0.2, elevation=1.1).axes
_AMBIENT = 0.55
_SEAM = 1e-9  # how far triangles overlap, so that no sample falls between two
_SHADOW_MAP = 1024  # samples along its side, which spans the frame's width
_SHADOW_BIAS = 4.0  # in those samples, or a surface would shade itself


def paint_solids(
    canvas: "Canvas", solids: Sequence[Solid], camera: Oblique, size: tuple[int, int]
) -> None:
    corners = np.concatenate([_corners(solid, camera) for solid in solids])
    colours = np.concatenate([solid.mesh.colour[:, :3] for solid in solids])
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = (normals @ _SUN[2] / (np.linalg.norm(normals, axis=1) + 1e-30)).clip(0, 1)
    inks = np.empty((len(corners), 2, 3), np.uint8)
    inks[:, 0] = colours * (_AMBIENT + (1 - _AMBIENT) * light)[:, None]
    inks[:, 1] = colours * (_AMBIENT + 0.3 * (1 - _AMBIENT) * light)[:, None]

    scale = _FINE * min(size[0] / camera.size[0], size[1] / camera.size[1])
    turn = scale * camera.axes.T * (1, -1, 1)
    middle = np.array([*size, 0]) * _FINE / 2
    to_sun = _SUN.T * (_SHADOW_MAP * scale / (_FINE * size[0]))
    sun_middle = np.array([_SHADOW_MAP / 2, _SHADOW_MAP / 2, 0])
    shadows, _ = _nearest(_moved(corners[light > 0], to_sun, sun_middle), _SHADOW_MAP, _SHADOW_MAP)
    seen = normals @ camera.axes[2] > 0
    depths, owners = _nearest(_moved(corners[seen], turn, middle), _FINE * size[1], _FINE * size[0])
    onward = np.linalg.solve(turn, to_sun)
    onward = np.vstack([onward, sun_middle - middle @ onward])
    brushes.lay(canvas.pixels, _shade(depths, owners, inks[seen], shadows, onward), 0, 0)


def _corners(solid: Solid, camera: Oblique) -> Floats:
    return (solid.points - camera.centre).take(solid.mesh.triangles, axis=0)


def _moved(triangles: Floats, turn: NDArray[np.floating], shift: NDArray[np.floating]) -> Floats:
    """One long product is several times as fast as one for each triangle."""
    moved: Floats = (triangles.reshape(-1, 3) @ turn + shift).reshape(-1, 3, 3)
    return moved


@host_kernel
def _nearest(
    triangles: Floats, rows: int, columns: int
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Return the greatest depth at each sample, and its triangle or -1."""
    depths = np.full((rows, columns), -np.inf, np.float32)
    owners = np.full((rows, columns), -1, np.int32)
    for index in range(len(triangles)):
        (x, y, z), (x1, y1, z1), (x2, y2, z2) = triangles[index]
        area = (x1 - x) * (y2 - y) - (y1 - y) * (x2 - x)
        left = max(min(x, x1, x2), 0.0)
        right = min(max(x, x1, x2) + 1, columns)
        top = max(min(y, y1, y2), 0.0)
        bottom = min(max(y, y1, y2) + 1, rows)
        if left >= right or top >= bottom or not abs(area) > 0:
            continue
        # The weights of the second and third corners, and the depth, are linear along a row.
        a_step = (y2 - y) / area
        b_step = (y - y1) / area
        depth_step = a_step * (z1 - z) + b_step * (z2 - z)
        for row in range(int(top), int(bottom)):
            a = (0.5 - x) * a_step - (row + 0.5 - y) * (x2 - x) / area
            b = (0.5 - x) * b_step + (row + 0.5 - y) * (x1 - x) / area
            first = np.floor(left)
            last = np.floor(right) - 1
            for weight, step in (a, a_step), (b, b_step), (1 - a - b, -a_step - b_step):
                if step > 0:
                    first = max(first, np.ceil((-_SEAM - weight) / step))
                elif step < 0:
                    last = min(last, np.floor((-_SEAM - weight) / step))
                elif weight < -_SEAM:
                    last = -1.0
            if not first <= last:
                continue
            start = z + a * (z1 - z) + b * (z2 - z)
            for column in range(max(int(first), 0), int(last) + 1):
                depth = start + column * depth_step
                if depth > depths[row, column]:
                    depths[row, column] = depth
                    owners[row, column] = index
    return depths, owners


@host_kernel
def _shade(
    depths: NDArray[np.float32],
    owners: NDArray[np.int32],
    inks: NDArray[np.uint8],
    shadows: NDArray[np.float32],
    to_sun: NDArray[np.floating],
) -> NDArray[np.uint8]:
    """Return pixels: the means of their triangles' first inks, or of the second in shadow."""
    layer = np.zeros((len(owners) // _FINE, owners.shape[1] // _FINE, 4), np.uint8)
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz), (x0, y0, z0) = to_sun
    for down in range(len(layer)):
        for across in range(layer.shape[1]):
            red = green = blue = covered = 0
            for sample in range(_FINE**2):
                row = _FINE * down + sample // _FINE
                column = _FINE * across + sample % _FINE
                owner = owners[row, column]
                if owner < 0:
                    continue
                depth = depths[row, column]
                x = column * xx + row * yx + depth * zx + x0
                y = column * xy + row * yy + depth * zy + y0
                z = column * xz + row * yz + depth * zz + z0
                is_mapped = 0 <= x < _SHADOW_MAP and 0 <= y < _SHADOW_MAP
                ink = int(is_mapped and shadows[int(y), int(x)] > z + _SHADOW_BIAS)
                red += inks[owner, ink, 0]
                green += inks[owner, ink, 1]
                blue += inks[owner, ink, 2]
                covered += 1
            if covered:
                for channel, total in enumerate((red, green, blue)):
                    layer[down, across, channel] = int(total * (1 / covered) + 0.5)
                layer[down, across, 3] = 255 * covered // _FINE**2
    return layer
