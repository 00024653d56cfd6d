"""From an order to a plan: offline by search, or online by first fit."""

import itertools
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from worldbatch.pack.boxes import Box, Order, Rules, Size, checked_size, weights_matter
from worldbatch.pack.exact.bin_choice import BinChooser
from worldbatch.pack.exact.filling import steadied
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.plan import Plan
from worldbatch.pack.exact.steadiness import DESIGN_PUSH
from worldbatch.util.errors import InputError, unknown

MAX_EFFORT = 1e6

# For an order at an effort of 1. 1e8 is about a second.
FILLING_WORK = 1.5e8
_GLANCE_WORK = 5e7  # to steady every bin
_STEADYING_WORK = 1e9  # for those that would still tip


def plan_boxes(
    boxes: Iterable[Box],
    bins: Iterable[Sequence[float]],
    *,
    effort: float = 1.0,
    spread: bool = True,
    **rules: Any,
) -> Plan:
    """Plan how to load boxes into the fewest bins, then the smallest, then the steadiest.

    Args:
        bins: The length, width and height of each size on offer.
        effort: Scales the search's budget.
        spread: Whether boxes may be spread evenly over the bins, where full ones would tip.
        rules: The fields of `Rules`, such as `max_weight` and `door`.
    """
    if not (isinstance(boxes, Iterable) and isinstance(bins, Iterable)):
        raise InputError("boxes and bins must be lists: of Box, and of three lengths")
    boxes = list(boxes)
    sizes = [checked_size("each of bins", size) for size in bins]
    if not sizes:
        raise InputError("bins is empty; give the length, width and height of one or more")
    if not all(isinstance(box, Box) for box in boxes):
        raise InputError("each of boxes must be a Box, such as Box((400, 300, 250), weight=8)")
    if not isinstance(effort, Real) or not 0 <= float(effort) <= MAX_EFFORT:
        raise InputError(f"effort is {effort!r:.80}; expected a number from 0 to {MAX_EFFORT:g}")
    for name in rules.keys() - vars(Rules()).keys():
        raise unknown("rule", name, list(vars(Rules())))
    order = Order("", boxes, sizes[0], Rules(**rules), other_bins=tuple(sizes[1:]), spread=spread)
    if weights_matter(order.rules, boxes) and any(box.weight is None for box in boxes):
        raise InputError("a limit on weight or load applies, so every box needs a weight")
    return plan_order(order, effort=effort)


def plan_order(order: Order, *, effort: float = 1.0) -> Plan:
    """Load an order offline, in a sequence of the search's choice."""
    chooser, boxes, unplaced = _split_unplaceable(order, effort * FILLING_WORK)
    loads = steadied(chooser.fewest(boxes), effort * _GLANCE_WORK)
    if order.spread and len({box.stop for box in boxes}) == 1:
        loads = _spread_if_steadier(loads, chooser, effort)
    # Without spreading, all bins but the last are too full for a longer search to pay.
    roomy = range(len(loads))[0 if order.spread else -1 :]
    tipping = [index for index in roomy if loads[index].push < DESIGN_PUSH]
    again = steadied([loads[index] for index in tipping], effort * _STEADYING_WORK)
    for index, load in zip(tipping, again, strict=True):
        loads[index] = load
    return Plan(order, loads, unplaced)


def plan_online(order: Order, *, open_bins: int = 1) -> Plan:
    """Load boxes as they arrive, by first fit among the newest `open_bins` bins."""
    _, boxes, unplaced = _split_unplaceable(order, work=0)
    for earlier, later in itertools.pairwise(box.stop or 0 for box in boxes):
        if later > earlier:
            raise InputError(
                f"order {order.id!r:.60} lists stop {later} after stop {earlier}, so boxes loaded "
                "as they come would bury it; list the last stop first, or leave out --online"
            )
    bins: list[Load] = []
    for box in boxes:
        if not any(load.try_add(box) for load in bins[-open_bins:]):
            bins.append(Load(_first_size(order), order.rules))
            bins[-1].try_add(box)
    return Plan(order, bins, unplaced)


def _first_size(order: Order) -> Size:
    if order.bin is None:
        raise InputError(f"order {order.id} has no bin; give its size with --bin L W H")
    return checked_size("the bin", order.bin)


def _split_unplaceable(order: Order, work: float) -> tuple[BinChooser, list[Box], list[Box]]:
    """Return the bins on offer, the boxes that an empty one takes, and the others."""
    if order.has_stops and any(box.stop is None for box in order.boxes):
        raise InputError("some boxes have a stop and others none; give each its stop")
    chooser = BinChooser([_first_size(order), *order.other_bins], order.rules, work)
    unplaced = [box for box in order.boxes if not chooser.is_placeable(box)]
    return chooser, list(filter(chooser.is_placeable, order.boxes)), unplaced


def _spread_if_steadier(loads: list[Load], chooser: BinChooser, effort: float) -> list[Load]:
    """Deal the boxes out evenly among the bins of each size, if the weakest then stands better."""
    result: list[Load] = []
    for size in dict.fromkeys(load.size for load in loads):
        group = [load for load in loads if load.size == size]
        weakest = min(load.push for load in group)
        if len(group) > 1 and weakest < DESIGN_PUSH:
            even = steadied(chooser.dealt(group, len(group)), effort * _GLANCE_WORK)
            if even and min(load.push for load in even) > weakest:
                group = even
        result += group
    return result
