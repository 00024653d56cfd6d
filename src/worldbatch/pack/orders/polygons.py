"""Convex polygons of eight vertices, counterclockwise, some of which may coincide.

The vertices are the two ends of what reaches farthest south, east, north and west of a set of
points. So a polygon lies within the points' convex hull, and does not depend on their order.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.stage import stage

Points: TypeAlias = NDArray[np.float64]

VERTICES = 8
MOST_CLIPPED = 48  # vertices: rounding could make each of four cuts add a half


@stage
def clear(polygon: Points) -> None:
    polygon[:] = math.nan


@stage
def extend(polygon: Points, x: float, y: float) -> None:
    """Grow a polygon to take in a point."""
    for side, (out_x, out_y) in enumerate(((0, -1), (1, 0), (0, 1), (-1, 0))):
        for end, sign in enumerate((-1, 1)):
            vertex = polygon[2 * side + end]
            dx = x - vertex[0]
            dy = y - vertex[1]
            outward = dx * out_x + dy * out_y
            along = sign * (dy * out_x - dx * out_y)
            if math.isnan(outward) or outward > 0 or (outward == 0 and along > 0):
                vertex[0] = x
                vertex[1] = y


@stage
def clip(polygon: Points, x: float, y: float, x_end: float, y_end: float, out: Points) -> int:
    """Clip to a rectangle (Sutherland-Hodgman), into `out[0]`. Return the count of vertices."""
    if math.isnan(polygon[0, 0]):
        return 0
    for index in range(VERTICES):
        out[0, index, 0] = polygon[index, 0]
        out[0, index, 1] = polygon[index, 1]
    count = VERTICES
    for cut, (bound, sign) in enumerate(((x, 1.0), (x_end, -1.0), (y, 1.0), (y_end, -1.0))):
        count = _cut(out[cut % 2], count, cut // 2, bound, sign, out[1 - cut % 2])
    return count


@stage
def _cut(points: Points, count: int, axis: int, bound: float, sign: float, out: Points) -> int:
    """Keep the part in which `sign * (point[axis] - bound)` is not negative."""
    kept = 0
    for index in range(count):
        start = points[index - 1 if index else count - 1]
        end = points[index]
        start_depth = sign * (start[axis] - bound)
        end_depth = sign * (end[axis] - bound)
        if start_depth * end_depth < 0:
            share = start_depth / (start_depth - end_depth)
            out[kept, axis] = bound
            out[kept, 1 - axis] = start[1 - axis] + share * (end[1 - axis] - start[1 - axis])
            kept += 1
        if end_depth >= 0:
            out[kept, 0] = end[0]
            out[kept, 1] = end[1]
            kept += 1
    return kept


@stage
def holds(polygon: Points, x: float, y: float, margin_x: float, margin_y: float) -> bool:
    """Tell whether a polygon holds the rectangle that reaches so far to each side of a point."""
    has_edges = False
    for index in range(VERTICES):
        start = polygon[index - 1]
        end = polygon[index]
        dx = end[0] - start[0]
        dy = end[1] - start[1]
        if not dx * (y - start[1]) - dy * (x - start[0]) >= abs(dx) * margin_y + abs(dy) * margin_x:
            return False
        has_edges |= dx != 0 or dy != 0
    return has_edges
