"""From an order to a plan: offline by search, bin after bin, or online by first fit."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.boxes import Box, Order, Rules, Size
from worldbatch.pack.exact.bin_state import Limits, OrientedBox
from worldbatch.pack.exact.blocks import BlockSearch
from worldbatch.pack.exact.load import FixedPoint, Load, Pose
from worldbatch.pack.exact.plan import Plan
from worldbatch.pack.exact.search import (
    BoxTypes,
    Search,
    SequenceSearch,
    Solution,
    first_variants,
    make_box_types,
    select_types,
)
from worldbatch.util.errors import InputError

BoxType: TypeAlias = tuple[OrientedBox, ...]  # its variants

_WORK = 2.5e8  # for an order at an effort of 1: about a second
_HEIGHT_BISECTIONS = 4  # that make the last bin low
# A bin is filled from a window of the first so many types, or of enough to fill so many bins.
_WINDOW_TYPES = 1024
_WINDOW_BINS = 2


def plan_order(order: Order, *, effort: float = 1.0) -> Plan:
    """Load an order offline: into as few bins as the search finds, in a sequence of its choice."""
    size, boxes, unplaced = _split_unplaceable(order)
    return Plan(order, list(_fill_bins(boxes, size, order.rules, effort * _WORK)), unplaced)


def plan_online(order: Order, *, open_bins: int = 1) -> Plan:
    """Load boxes as they arrive, by first fit among the newest `open_bins` bins."""
    size, boxes, unplaced = _split_unplaceable(order)
    bins: list[Load] = []
    for box in boxes:
        if not any(load.try_add(box) for load in bins[-open_bins:]):
            bins.append(Load(size, order.rules))
            bins[-1].try_add(box)
    return Plan(order, bins, unplaced)


def _split_unplaceable(order: Order) -> tuple[Size, list[Box], list[Box]]:
    """Return the bin's size, the boxes that an empty bin takes, and the others."""
    if order.bin is None:
        raise InputError(f"order {order.id} has no bin; give its size with --bin L W H")
    empty = Load(order.bin, order.rules)
    fits = {box: empty.choose(box) is not None for box in set(order.boxes)}
    unplaced = [box for box in order.boxes if not fits[box]]
    return empty.size, [box for box in order.boxes if fits[box]], unplaced


def _fill_bins(boxes: Sequence[Box], size: Size, rules: Rules, work: float) -> Iterator[Load]:
    if not boxes:
        return
    scale = FixedPoint(size, rules)
    queues = _group_by_type(boxes, scale)
    variants = [(box_type, variant) for box_type in queues for variant in box_type]
    types = make_box_types(list(queues), [len(queue) for queue in queues.values()], scale.limits)
    work /= math.ceil(types.quantity @ types.value)
    while types.quantity.any():
        window, indices = _type_window(types)
        solution = _solve_bin(window, scale.limits, work)
        loaded = indices[solution.variants]
        used = np.bincount(types.type_of[loaded], minlength=len(queues))
        x, y, z = solution.corners.T
        upwards = np.lexsort((y, x, z))
        while (used <= types.quantity).all():  # a large order repeats its best bins
            types.quantity[:] -= used
            load = Load(size, rules)
            for index, corner in zip(loaded[upwards], solution.corners[upwards], strict=True):
                box_type, variant = variants[index]
                box = queues[box_type].popleft()
                orientation = next(
                    each for each in box.orientations() if scale.oriented(box, each) == variant
                )
                load.add(box, Pose(scale.decode(*corner), scale.decode(*variant.size), orientation))
            yield load


def _group_by_type(boxes: Sequence[Box], scale: FixedPoint) -> dict[BoxType, deque[Box]]:
    """Group the boxes that differ only in name, or in which side is called the length."""
    queues: dict[BoxType, deque[Box]] = {}
    types: dict[Box, BoxType] = {}
    for box in boxes:
        if box not in types:
            variants = {scale.oriented(box, orientation) for orientation in box.orientations()}
            types[box] = tuple(sorted(variants, reverse=True))
        queues.setdefault(types[box], deque()).append(box)
    return queues


def _type_window(types: BoxTypes) -> tuple[BoxTypes, NDArray[np.intp]]:
    """Return the types from which to fill a bin, and their variants' indices in the whole.

    Without a window, the time for one bin would grow with the length of the order.
    """
    if len(types.quantity) <= _WINDOW_TYPES:
        return types, np.arange(len(types.variants))
    left = np.flatnonzero(types.quantity)
    enough = np.searchsorted((types.quantity * types.value)[left].cumsum(), _WINDOW_BINS) + 1
    return select_types(types, left[: max(enough, _WINDOW_TYPES)])


def _solve_bin(types: BoxTypes, limits: Limits, work: float) -> Solution:
    """Return the fullest bin that is found. If it takes all that is left, bisect on its height."""
    search = _run_portfolio(types, limits, work)
    best = search.best
    if not search.complete:
        return best
    length, width, height, _, _ = first_variants(types)
    too_low = types.quantity @ (length * width * height) / (limits.length * limits.width)
    for _ in range(_HEIGHT_BISECTIONS):
        if too_low >= best.height:
            break
        middle = (too_low + best.height) // 2
        lowered = limits._replace(height=max(middle, 1.0))
        search = _run_portfolio(types, lowered, work / 2 / _HEIGHT_BISECTIONS)
        if search.complete:
            best = search.best
        else:
            too_low = middle
    return best


def _run_portfolio(types: BoxTypes, limits: Limits, work: float) -> Search:
    """Share a third of the work among the searches, and give the rest to the one that leads."""
    searches: list[Search] = [BlockSearch(types, limits, each) for each in {0.0, limits.overhang}]
    searches.append(SequenceSearch(types, limits))
    for search in searches:
        search.run(work / 3 / len(searches))
        if search.complete:
            return search
    leader = max(searches, key=lambda search: search.best.value)
    leader.run(work * 2 / 3)
    return leader
