"""Thins a map's polylines into few segments, and finds those near a place."""

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.geometry import nearest_share, squared_distance_to_segment
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Bools, Floats

Indices = NDArray[np.intp]

_SHORTEST = 1e-3  # metres; a shorter segment has no direction to speak of
_LEVEL_TOLERANCE = 0.3  # metres
_LONGEST_RUN = 2048  # points between two that are kept; on a zigzag the work grows with its square


def thin(points: Floats, starts: Indices, tolerances: Floats) -> tuple[Indices, Indices]:
    """Return the points at which segments begin and end, that stay close to the polylines.

    Args:
        points: `[points, 3]`, of all the polylines one after another.
        starts: Where each polyline starts, and last where the last one ends.
        tolerances: Metres by which each one's segments may stray sideways.
    """
    kept = np.zeros(len(points), bool)
    kept[starts[:-1]] = kept[starts[1:] - 1] = True
    for line in np.flatnonzero(np.diff(starts) > _LONGEST_RUN):
        kept[starts[line] : starts[line + 1] : _LONGEST_RUN] = True
    _keep_corners(points, kept, np.repeat(tolerances, np.diff(starts)))
    corners = np.flatnonzero(kept)
    begin = corners[:-1]
    end = corners[1:]
    joined = starts[np.searchsorted(starts, end)] != end
    joined &= np.hypot(*(points[end, :2] - points[begin, :2]).T) > _SHORTEST
    return begin[joined], end[joined]


def near_points(segments: Floats, points: Floats, reach: float) -> Indices:
    """Return the segments that come within reach of the box round some points, along both axes."""
    (low_x, low_y) = points.min(axis=0) - reach
    (high_x, high_y) = points.max(axis=0) + reach
    (x, y) = segments[:, :2].T
    (half_x, half_y) = abs(segments[:, 2:].T)
    along_x = (x + half_x >= low_x) & (x - half_x <= high_x)
    return np.flatnonzero(along_x & (y + half_y >= low_y) & (y - half_y <= high_y))


@host_kernel
def _keep_corners(points: Floats, kept: Bools, tolerances: Floats) -> None:
    """Douglas and Peucker's method: between kept points, keep the one that strays most."""
    begin = 0
    while begin < len(points) - 1:
        end = begin + 1
        while not kept[end]:
            end += 1
        x = points[begin, 0]
        y = points[begin, 1]
        end_x = points[end, 0]
        end_y = points[end, 1]
        chord = (x + end_x) / 2, (y + end_y) / 2, (end_x - x) / 2, (end_y - y) / 2
        level = (points[end, 2] + points[begin, 2]) / 2
        rise = (points[end, 2] - points[begin, 2]) / 2
        corner = end
        most = tolerances[begin] ** 2
        per_level = tolerances[begin] / _LEVEL_TOLERANCE
        for point in range(begin + 1, end):
            x = points[point, 0]
            y = points[point, 1]
            above = points[point, 2] - level - nearest_share(x, y, chord) * rise
            stray = max(squared_distance_to_segment(x, y, chord), (above * per_level) ** 2)
            # The margin keeps rounding from choosing between points that stray equally.
            if stray > most * 1.001:
                corner = point
                most = stray
        kept[corner] = True
        if corner == end:
            begin = end
