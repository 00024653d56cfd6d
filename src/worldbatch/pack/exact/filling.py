"""From boxes to loaded bins of one size, by the searches."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.boxes import Box, Rules, Size
from worldbatch.pack.exact.bin_state import Limits, OrientedBox
from worldbatch.pack.exact.blocks import BlockSearch
from worldbatch.pack.exact.load import FixedPoint, Load, Pose
from worldbatch.pack.exact.search import (
    BoxTypes,
    Search,
    SequenceSearch,
    Solution,
    make_box_types,
    select_types,
)
from worldbatch.pack.exact.steadiness import masses_of
from worldbatch.pack.exact.steadying import steadiest

# What boxes share that differ only in name, or in which side is called the length: the variants.
_BoxType: TypeAlias = tuple[OrientedBox, ...]

# A bin is filled from a window of the first so many types, or of enough to fill so many bins.
_WINDOW_TYPES = 1024
_WINDOW_BINS = 2


def fill_bins(boxes: Sequence[Box], size: Size, rules: Rules, work: float) -> Iterator[Load]:
    """Fill one bin after another as full as can be, with boxes that an empty one takes."""
    if not boxes:
        return
    cargo = _Cargo(boxes, size, rules)
    types = cargo.types
    work /= math.ceil(types.quantity @ types.value)
    while types.quantity.any():
        window, indices = _type_window(types)
        solution = _run_portfolio(window, cargo.scale.limits, work).best
        solution = solution._replace(variants=indices[solution.variants])
        used = np.bincount(types.type_of[solution.variants], minlength=len(types.quantity))
        while (used <= types.quantity).all():  # a large order repeats its best bins
            types.quantity[:] -= used
            yield cargo.load(solution)


def steadied(loads: Sequence[Load], work: float) -> list[Load]:
    """Rearrange the boxes of each bin. Bins with the same contents share one search."""
    cargoes = [_Cargo(load.boxes, load.size, load.rules) for load in loads]
    distinct = {cargo.contents: (cargo, load) for cargo, load in zip(cargoes, loads, strict=True)}
    solutions = {
        contents: steadiest(
            cargo.types,
            cargo.scale.limits,
            cargo.grain(),
            cargo.solution(load),
            work / len(distinct),
        )
        for contents, (cargo, load) in distinct.items()
    }
    return [cargo.load(solutions[cargo.contents]) for cargo in cargoes]


class _Cargo:
    """Boxes for bins of one size, as the searches' table of types."""

    def __init__(self, boxes: Sequence[Box], size: Size, rules: Rules) -> None:
        self.scale = FixedPoint(size, rules)
        self._size = size
        self._rules = rules
        self._type_of = {box: self._box_type(box) for box in dict.fromkeys(boxes)}
        self._queues: dict[_BoxType, deque[Box]] = {}
        masses = {}
        for box, mass in zip(boxes, masses_of(boxes).tolist(), strict=True):
            self._queues.setdefault(self._type_of[box], deque()).append(box)
            masses[self._type_of[box]] = mass
        self._variants = [(each, variant) for each in self._queues for variant in each]
        quantities = [len(queue) for queue in self._queues.values()]
        self.contents = (size, *zip(self._queues, quantities, strict=True))
        self.types = make_box_types(
            list(self._queues),
            quantities,
            list(masses.values()),
            self.scale.limits,
        )

    def grain(self) -> float:
        """Return the length in whose multiples boxes may be shifted, and keep round positions."""
        return self.scale.last_digit(self.types.variants[:, :3].ravel().tolist())

    def solution(self, load: Load) -> Solution:
        """Return a load of these boxes as the searches hold it."""
        indices = {variant: index for index, variant in enumerate(self._variants)}
        variants = [
            indices[self._type_of[box], self.scale.oriented(box, pose.orientation)]
            for box, pose in zip(load.boxes, load.poses, strict=True)
        ]
        value = float(self.types.value[self.types.type_of[variants]].sum())
        return Solution(value, np.array(variants), load.fixed_corners())

    def load(self, solution: Solution) -> Load:
        """Take a solution's boxes out of the cargo, and return them loaded."""
        scale = self.scale
        load = Load(self._size, self._rules)
        for step in _loading_order(self.types, scale.limits, solution):
            box_type, variant = self._variants[solution.variants[step]]
            box = self._queues[box_type].popleft()
            orientation = next(
                each for each in box.orientations() if scale.oriented(box, each) == variant
            )
            position = scale.decode(*solution.corners[step])
            load.add(box, Pose(position, scale.decode(*variant.size), orientation))
        return load

    def _box_type(self, box: Box) -> _BoxType:
        variants = {self.scale.oriented(box, orientation) for orientation in box.orientations()}
        return tuple(sorted(variants, reverse=True))


def _loading_order(types: BoxTypes, limits: Limits, solution: Solution) -> NDArray[np.intp]:
    """Sort by stop, and then upwards. Behind a door, go wall by wall from the far end."""
    x, y, z = solution.corners.T
    stops = types.stop[types.type_of[solution.variants]]
    if not limits.door:
        return np.lexsort((y, x, z, -stops))
    x_end, y_end = (solution.corners[:, :2] + types.variants[solution.variants, :2] + limits.gap).T
    wall = x.copy()
    for step in range(1, len(x)):  # a box waits for those beneath it and behind it
        before = (x[:step] < x_end[step]) & (y[:step] < y_end[step]) & (y_end[:step] > y[step])
        wall[step] = wall[:step][before].max(initial=x[step])
    return np.lexsort((wall, -stops))


def _type_window(types: BoxTypes) -> tuple[BoxTypes, NDArray[np.intp]]:
    """Return the types from which to fill a bin, and their variants' indices in the whole.

    Without a window, the time for one bin would grow with the length of the order.
    """
    if len(types.quantity) <= _WINDOW_TYPES:
        return types, np.arange(len(types.variants))
    left = np.flatnonzero(types.quantity)
    enough = np.searchsorted((types.quantity * types.value)[left].cumsum(), _WINDOW_BINS) + 1
    return select_types(types, left[: max(enough, _WINDOW_TYPES)])


def _run_portfolio(types: BoxTypes, limits: Limits, work: float) -> Search:
    """Share a third of the work among the searches, and give the rest to the one that leads."""
    searches: list[Search] = [
        BlockSearch(types, limits, each) for each in sorted({0.0, limits.overhang})
    ]
    searches.append(SequenceSearch(types, limits))
    for search in searches:
        search.run(work / 3 / len(searches))
        if search.complete:
            return search
    leader = max(searches, key=lambda search: search.best.value)
    leader.run(work * 2 / 3)
    return leader
