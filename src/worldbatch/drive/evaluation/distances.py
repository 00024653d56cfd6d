"""Distances from points to the nearest road edge, and to the nearest other point."""

import math
from collections.abc import Iterable

import numpy as np

from worldbatch.drive.fields import Floats, Integers
from worldbatch.drive.roads import RoadType
from worldbatch.drive.scene import Scene
from worldbatch.jit.compiler import host_kernel

_RUN = 32  # segments that share a bounding box, and are passed over together


class Edges:
    """The road edges of some scenes, as they were logged."""

    def __init__(self, scenes: Iterable[Scene]) -> None:
        runs = [_runs(scene) for scene in scenes]
        self._first_run = np.cumsum([0, *map(len, runs)])
        self._runs = np.concatenate(runs)
        self._boxes = np.hstack([self._runs.min(axis=(1, 2)), self._runs.max(axis=(1, 2))])

    def distances(self, points: Floats, scenes: Integers) -> Floats:
        """Return each point's distance to the edges of its scene, or infinity without any."""
        ranges = np.stack([self._first_run[scenes], self._first_run[scenes + 1]], axis=1)
        distances = np.empty(len(points))
        _to_edges(np.ascontiguousarray(points), self._runs, self._boxes, ranges, distances)
        return distances


def _runs(scene: Scene) -> Floats:
    """Return `[runs, _RUN, 2, 2]`: the ends of segments, the last repeated to fill its run."""
    lines = [road.points for road in scene.roads if road.type == RoadType.EDGE]
    pairs = [np.stack([line[:-1], line[1:]], axis=1) for line in lines]
    segments = np.concatenate([np.zeros((0, 2, 2)), *pairs])
    filling = np.repeat(segments[-1:], -len(segments) % _RUN, axis=0)
    return np.concatenate([segments, filling]).reshape(-1, _RUN, 2, 2)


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
def _to_edges(points: Floats, runs: Floats, boxes: Floats, ranges: Integers, out: Floats) -> None:
    for point in range(len(points)):
        x = points[point, 0]
        y = points[point, 1]
        least = math.inf
        for run in range(ranges[point, 0], ranges[point, 1]):
            outside_x = max(boxes[run, 0] - x, x - boxes[run, 2], 0.0)
            outside_y = max(boxes[run, 1] - y, y - boxes[run, 3], 0.0)
            if outside_x**2 + outside_y**2 >= least:
                continue
            for segment in range(_RUN):
                start_x = runs[run, segment, 0, 0]
                start_y = runs[run, segment, 0, 1]
                end_x = runs[run, segment, 1, 0]
                end_y = runs[run, segment, 1, 1]
                span_x = end_x - start_x
                span_y = end_y - start_y
                to_x = x - start_x
                to_y = y - start_y
                # Maps repeat points, and so have segments of no length.
                along = (to_x * span_x + to_y * span_y) / max(span_x**2 + span_y**2, 1e-12)
                along = min(max(along, 0.0), 1.0)
                least = min(least, (to_x - along * span_x) ** 2 + (to_y - along * span_y) ** 2)
        out[point] = math.sqrt(least)


@host_kernel
def _to_others(points: Floats, asked: Integers, ranges: Integers, out: Floats) -> None:
    for place in range(len(asked)):
        own = asked[place]
        least = math.inf
        for other in range(ranges[place, 0], ranges[place, 1]):
            if other != own:
                x = points[other, 0] - points[own, 0]
                y = points[other, 1] - points[own, 1]
                least = min(least, x * x + y * y)
        out[place] = math.sqrt(least)
