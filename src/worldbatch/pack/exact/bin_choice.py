"""Which sizes of bin to use: the fewest bins, and then the least volume."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from worldbatch.pack.boxes import Box, Rules, Size
from worldbatch.pack.exact.filling import fill_bins
from worldbatch.pack.exact.load import Load

_LARGEST_SAVING = 8  # one bin in so many is tried at once, or the time would grow with their square


class BinChooser:
    """Loads boxes into bins of the sizes on offer.

    Each size in turn takes all the boxes that it can. Every bin of such a plan is then exchanged
    for the smallest that holds its boxes, and the two emptiest for one, or for a smaller pair.
    """

    def __init__(self, sizes: Iterable[Size], rules: Rules, work: float) -> None:
        self._sizes = sorted(dict.fromkeys(sizes), key=_rank)
        self._rules = rules
        self._work = work
        self._trial_work = work / len(self._sizes) / 2
        empty = {size: Load(size, rules) for size in self._sizes}
        self._takes = functools.cache(lambda size, box: empty[size].choose(box) is not None)

    def is_placeable(self, box: Box) -> bool:
        return any(self._takes(size, box) for size in self._sizes)

    def fewest(self, boxes: Sequence[Box]) -> list[Load]:
        """Return loads that hold these boxes, each of which must be placeable."""
        *smaller, largest = self._sizes
        best = self._mostly(largest, boxes)
        if not smaller:
            return best
        best = self._improved(best)
        for size in reversed(smaller):
            taken = [box for box in boxes if self._takes(size, box)]
            least = math.ceil(self._bins_needed(taken, size)) + (len(taken) < len(boxes))
            if taken and least <= len(best) > 1:
                best = min(best, self._improved(self._mostly(size, boxes)), key=_price_of)
        return best

    def in_one(self, boxes: Sequence[Box], size: Size, work: float) -> Load | None:
        """Return a bin of this size that holds all the boxes, if one is found."""
        if self._bins_needed(boxes, size) > 1 or not all(self._takes(size, box) for box in boxes):
            return None
        load = next(fill_bins(boxes, size, self._rules, work))
        return load if len(load) == len(boxes) else None

    def dealt(self, loads: Sequence[Load], count: int) -> list[Load]:
        """Return `count` bins with equal shares of the boxes, or none if a share does not fit."""
        boxes = [box for load in loads for box in load.boxes]
        boxes.sort(
            key=lambda box: (box.max_load == 0, box.volume, box.size, box.weight or 0), reverse=True
        )
        shares: list[list[Box]] = [[] for _ in range(count)]
        for box, share in zip(boxes, itertools.cycle([*shares, *reversed(shares)])):
            share.append(box)
        tried = (self.in_one(share, loads[0].size, self._work / count) for share in shares)
        dealt = list(filter(None, itertools.takewhile(bool, tried)))
        return dealt if len(dealt) == count else []

    def _bins_needed(self, boxes: Iterable[Box], size: Size) -> float:
        """Return a lower bound, by volume."""
        length, width, height = size
        reach = 2 * self._rules.overhang
        room = (length + reach) * (width + reach) * height
        return math.fsum(box.volume for box in boxes) / room * (1 - 1e-9)

    def _mostly(self, favourite: Size, boxes: Sequence[Box]) -> list[Load]:
        """Use one size, and for each box that it does not take, the largest that does."""
        groups: dict[Size, list[Box]] = {size: [] for size in (favourite, *reversed(self._sizes))}
        for box in boxes:
            groups[next(size for size in groups if self._takes(size, box))].append(box)
        return [load for size, group in groups.items() for load in self._filled(group, size)]

    def _filled(self, boxes: Sequence[Box], size: Size) -> list[Load]:
        loads = list(fill_bins(boxes, size, self._rules, self._work))
        # Bins filled to the brim leave the boxes that bear little for the last ones, where they
        # cover the floor and nothing can go on them.
        if all(box.max_load is None for box in boxes):
            return loads
        saving = max(len(loads) // _LARGEST_SAVING, 1)
        while saving:
            if fewer := self._fewer(loads, saving):
                loads = fewer
            else:
                saving //= 2
        return loads

    def _fewer(self, loads: list[Load], saving: int) -> list[Load]:
        """Deal ever more of the last bins into `saving` fewer. Return none if they never fit."""
        count = saving
        while count < len(loads):
            count = min(2 * count, len(loads))
            if dealt := self.dealt(loads[-count:], count - saving):
                return [*loads[:-count], *dealt]
        return []

    def _improved(self, loads: list[Load]) -> list[Load]:
        loads = [self._shrunk(load, self._trial_work / len(loads)) for load in loads]
        while len(loads) > 1:
            *rest, one, other = sorted(
                loads, key=lambda load: -load.utilisation * math.prod(load.size)
            )
            better = self._repacked(one, other)
            if not better:
                break
            loads = [*rest, *better]
            if len(better) == 2:
                break
        return loads

    def _shrunk(self, load: Load, work: float) -> Load:
        smaller = (size for size in self._sizes if _rank(size) < _rank(load.size))
        return next(filter(None, (self.in_one(load.boxes, size, work) for size in smaller)), load)

    def _repacked(self, one: Load, other: Load) -> list[Load] | None:
        """Return the boxes of two bins in one, or in two of less volume, if that is found."""
        boxes = [*one.boxes, *other.boxes]
        for size in self._sizes:
            if load := self.in_one(boxes, size, self._trial_work):
                return [load]

        @functools.cache
        def fullest(size: Size) -> Load | None:
            taken = [box for box in boxes if self._takes(size, box)]
            return next(fill_bins(taken, size, self._rules, self._trial_work), None)

        for pair in sorted(itertools.combinations_with_replacement(self._sizes, 2), key=_price):
            if _price(pair) >= _price_of([one, other]):
                break
            small, large = pair
            has_room = sum(1 / self._bins_needed(boxes, size) for size in pair) >= 1
            if has_room and (first := fullest(large)):
                rest = _without(boxes, first.boxes)
                if rest and (second := self.in_one(rest, small, self._trial_work)):
                    return [first, second]
        return None


def _rank(size: Size) -> tuple[float, float, Size]:
    """Order sizes by volume, and equal ones by how far a load in them is from a tower."""
    length, width, height = size
    return float(f"{math.prod(size):.12g}"), height / min(length, width), size


def _price(sizes: Sequence[Size]) -> tuple[int, float]:
    return len(sizes), math.fsum(map(math.prod, sizes))


def _price_of(loads: Sequence[Load]) -> tuple[int, float]:
    return _price([load.size for load in loads])


def _without(boxes: Sequence[Box], taken: Sequence[Box]) -> list[Box]:
    """Return the boxes that are left. Equal ones from other rows of the file are told apart."""
    left = Counter((box, box.row) for box in boxes) - Counter((box, box.row) for box in taken)
    return [box for box, _ in left.elements()]
