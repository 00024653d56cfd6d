"""Distances from points to the nearest road edge, and to the nearest other point."""

import math

import numpy as np

from worldbatch.core.cpu.compiler import host_kernel
from worldbatch.drive.fields import Floats, Integers
from worldbatch.drive.roads import RoadType
from worldbatch.drive.scene import Scene


def edge_segments(scene: Scene) -> Floats:
    """Return the road edges as logged, `[segments, 4]`: x and y of a start, and of an end."""
    lines = [road.points for road in scene.roads if road.type == RoadType.EDGE]
    return np.vstack([np.zeros((0, 4)), *(np.hstack([line[:-1], line[1:]]) for line in lines)])


def edge_distances(points: Floats, segments: Floats, ranges: Integers) -> Floats:
    """Return each point's distance to its range of the segments, or infinity if that is empty."""
    distances = np.empty(len(points))
    _to_segments(np.ascontiguousarray(points), segments, ranges, distances)
    return distances


def spacings(points: Floats, worlds: Integers, asked: Integers) -> Floats:
    """Return how far each point in `asked` is from the nearest other of its world, or infinity.

    The points come world by world.
    """
    ranges = np.stack(
        [np.searchsorted(worlds, worlds[asked]), np.searchsorted(worlds, worlds[asked] + 1)], axis=1
    )
    distances = np.empty(len(asked))
    _to_others(np.ascontiguousarray(points), asked, ranges, distances)
    return distances


@host_kernel
def _to_segments(points: Floats, segments: Floats, ranges: Integers, out: Floats) -> None:
    for point in range(len(points)):
        least = math.inf
        for segment in range(ranges[point, 0], ranges[point, 1]):
            start_x, start_y = segments[segment, 0], segments[segment, 1]
            x, y = points[point, 0] - start_x, points[point, 1] - start_y
            run_x, run_y = segments[segment, 2] - start_x, segments[segment, 3] - start_y
            # Maps repeat points, and so have segments of no length.
            along = (x * run_x + y * run_y) / max(run_x * run_x + run_y * run_y, 1e-12)
            along = min(max(along, 0.0), 1.0)
            least = min(least, (x - along * run_x) ** 2 + (y - along * run_y) ** 2)
        out[point] = math.sqrt(least)


@host_kernel
def _to_others(points: Floats, asked: Integers, ranges: Integers, out: Floats) -> None:
    for place in range(len(asked)):
        own, least = asked[place], math.inf
        for other in range(ranges[place, 0], ranges[place, 1]):
            if other != own:
                x, y = points[other, 0] - points[own, 0], points[other, 1] - points[own, 1]
                least = min(least, x * x + y * y)
        out[place] = math.sqrt(least)
