"""Triangulates flat shapes for the browser, by ear clipping. This needs Shapely and earcut."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import mapbox_earcut
import numpy as np
import shapely
from numpy.typing import NDArray

from worldbatch.view.shapes import Floats

Surface: TypeAlias = tuple[Floats, NDArray[np.int64]]  # points, and the triangles between them

_TOLERANCE = 1e-4  # by which an outline may move, in a world that is about one unit across


def is_level(paths: Sequence[Floats]) -> bool:
    return bool(np.ptp(np.concatenate(paths)[:, 2]) == 0)


def ribbons(paths: Sequence[Floats], width: float) -> Surface:
    """Return the union of level polylines."""
    # A path of one point is a dot, and Shapely wants two.
    lines = [shapely.LineString(np.concatenate([path[:1], path])[:, :2]) for path in paths]
    bands = shapely.buffer(shapely.simplify(lines, _TOLERANCE), width / 2, quad_segs=4)
    return _level(shapely.union_all(bands), paths[0][0, 2])


def faces(outlines: Sequence[Floats]) -> Surface:
    """Return polygons. Level ones are united, or a road of a thousand discs would draw slowly."""
    outlines = [outline for outline in outlines if len(outline) > 2]
    if not outlines or not is_level(outlines):
        return each_face(outlines)
    areas = shapely.make_valid([shapely.Polygon(outline[:, :2]) for outline in outlines])
    return _level(shapely.simplify(shapely.union_all(areas), _TOLERANCE), outlines[0][0, 2])


def each_face(outlines: Iterable[Floats]) -> Surface:
    """Triangulate each polygon as seen along the axis that it faces most, with its front up it."""
    pieces = []
    for outline in outlines:
        facing = np.abs(np.cross(outline, np.roll(outline, 1, axis=0)).sum(axis=0)).argmax()
        pieces.append((outline, _triangles([outline[:, [(facing + 1) % 3, (facing + 2) % 3]]])))
    return _joined(pieces)


def _level(area: shapely.Geometry, z: float) -> Surface:
    pieces = []
    for part in shapely.get_parts(area):
        if isinstance(part, shapely.Polygon) and not part.is_empty:
            rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(part)]
            points = np.pad(np.concatenate(rings), ((0, 0), (0, 1)), constant_values=z)
            pieces.append((points, _triangles(rings)))
    return _joined(pieces)


def _triangles(rings: Sequence[Floats]) -> NDArray[np.int64]:
    """Triangulate the first ring, with the others as holes."""
    ends = np.cumsum([len(ring) for ring in rings], dtype=np.uint32)
    points = np.ascontiguousarray(np.concatenate(rings))
    return mapbox_earcut.triangulate_float64(points, ends).reshape(-1, 3).astype(np.int64)


def _joined(pieces: Sequence[Surface]) -> Surface:
    if not pieces:
        return np.empty((0, 3)), np.empty((0, 3), np.int64)
    firsts = np.cumsum([0, *(len(points) for points, _ in pieces)])
    shifted = [triangles + first for (_, triangles), first in zip(pieces, firsts, strict=False)]
    return np.concatenate([points for points, _ in pieces]), np.concatenate(shifted)
