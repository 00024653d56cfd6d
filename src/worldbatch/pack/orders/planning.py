"""From an order to a plan."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.orders.cargo import Cargo, Fill, cargo_of, part_of
from worldbatch.pack.orders.load import Load, Spot
from worldbatch.pack.orders.order import Order, Plan
from worldbatch.pack.orders.ruler import Ruler
from worldbatch.pack.orders.rules import Box, Rules, Size
from worldbatch.pack.orders.searches import BlockSearch, Search, SequenceSearch
from worldbatch.pack.orders.stack import Limits, Piece
from worldbatch.util.errors import InputError

Kind: TypeAlias = tuple[Piece, ...]

_WORK = 2.5e8  # for an order at an effort of 1: about a second
_LIDS = 4  # heights at which the last bin is tried, to make it low
# A bin is filled from the first so many kinds, or from as many more as would fill so many bins.
_KINDS_AT_HAND = 1024
_BINS_AT_HAND = 2


def plan_order(order: Order, *, effort: float = 1.0) -> Plan:
    """Load an order into as few bins as the search finds, in an order of its choice."""
    size, boxes, unplaced = _sorted_out(order)
    return Plan(order, list(_loads(boxes, size, order.rules, effort * _WORK)), unplaced)


def plan_online(order: Order, *, open_bins: int = 1) -> Plan:
    """Load boxes as they arrive, each into the oldest of the newest `open_bins` that takes it."""
    size, boxes, unplaced = _sorted_out(order)
    bins: list[Load] = []
    for box in boxes:
        if not any(_offer(load, box) for load in bins[-open_bins:]):
            bins.append(Load(size, order.rules))
            _offer(bins[-1], box)
    return Plan(order, bins, unplaced)


def _offer(load: Load, box: Box) -> bool:
    if spot := load.choose(box):
        load.add(box, spot)
    return spot is not None


def _sorted_out(order: Order) -> tuple[Size, list[Box], list[Box]]:
    """Return the bin's size, the boxes that an empty bin takes, and the others."""
    if order.bin is None:
        raise InputError(f"order {order.id} has no bin; give its size with --bin L W H")
    empty = Load(order.bin, order.rules)
    fits = {box: empty.choose(box) is not None for box in set(order.boxes)}
    unplaced = [box for box in order.boxes if not fits[box]]
    return empty.size, [box for box in order.boxes if fits[box]], unplaced


def _loads(boxes: Sequence[Box], size: Size, rules: Rules, work: float) -> Iterator[Load]:
    if not boxes:
        return
    ruler = Ruler(size, rules)
    queues = _by_kind(boxes, ruler)
    pieces = [(kind, piece) for kind in queues for piece in kind]
    cargo = cargo_of(list(queues), [len(queue) for queue in queues.values()], ruler.limits)
    work /= math.ceil(cargo.quantity @ cargo.worth)
    while cargo.quantity.any():
        at_hand, places = _at_hand(cargo)
        fill = _next_fill(at_hand, ruler.limits, work)
        used = np.bincount(cargo.kind[places[fill.pieces]], minlength=len(queues))
        upwards = np.lexsort(fill.corners[:, [1, 0, 2]].T)
        while (used <= cargo.quantity).all():  # a large order repeats its best bins
            cargo.quantity[:] -= used
            load = Load(size, rules)
            for index, corner in zip(fill.pieces[upwards], fill.corners[upwards], strict=True):
                kind, piece = pieces[places[index]]
                box = queues[kind].popleft()
                way = next(way for way in box.orientations() if ruler.piece(box, way) == piece)
                load.add(box, Spot(ruler.lengths(*corner), ruler.lengths(*piece[:3]), way))
            yield load


def _by_kind(boxes: Sequence[Box], ruler: Ruler) -> dict[Kind, deque[Box]]:
    """Group the boxes that differ only in name, or in which side is called the length."""
    queues: dict[Kind, deque[Box]] = {}
    kinds: dict[Box, Kind] = {}
    for box in boxes:
        if box not in kinds:
            pieces = {ruler.piece(box, way) for way in box.orientations()}
            kinds[box] = tuple(sorted(pieces, reverse=True))
        queues.setdefault(kinds[box], deque()).append(box)
    return queues


def _at_hand(cargo: Cargo) -> tuple[Cargo, NDArray[np.intp]]:
    """Return the part of a cargo from which to fill a bin. All of a long one would take ages."""
    if len(cargo.quantity) <= _KINDS_AT_HAND:
        return cargo, np.arange(len(cargo.pieces))
    kinds = np.flatnonzero(cargo.quantity)
    enough = np.searchsorted((cargo.quantity * cargo.worth)[kinds].cumsum(), _BINS_AT_HAND) + 1
    return part_of(cargo, kinds[: max(enough, _KINDS_AT_HAND)])


def _next_fill(cargo: Cargo, limits: Limits, work: float) -> Fill:
    """Return the fullest bin that is found or, if it takes all that is left, the lowest."""
    search = _best_search(cargo, limits, work)
    if not search.complete:
        return search.best
    fill = search.best
    volumes = cargo.pieces[cargo.first_piece[:-1], :3].prod(axis=1)
    too_low = cargo.quantity @ volumes / (limits.length * limits.width)
    for _ in range(_LIDS):
        if too_low >= fill.height:
            break
        lid = (too_low + fill.height) // 2
        search = _best_search(cargo, limits._replace(height=max(lid, 1.0)), work / 2 / _LIDS)
        fill, too_low = (search.best, too_low) if search.complete else (fill, lid)
    return fill


def _best_search(cargo: Cargo, limits: Limits, work: float) -> Search:
    """Share a third of the work among the searches, and give the rest to the one that leads."""
    searches: list[Search] = [BlockSearch(cargo, limits, each) for each in {0.0, limits.overhang}]
    searches.append(SequenceSearch(cargo, limits))
    for search in searches:
        search.run(work / 3 / len(searches))
        if search.complete:
            return search
    leader = max(searches, key=lambda search: search.best.worth)
    leader.run(work * 2 / 3)
    return leader
