"""Two searches for the fullest bin. Both count work, not time, so that a plan repeats exactly."""

import abc
import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.pack.orders.blocks import fill_with_blocks, site_of
from worldbatch.pack.orders.cargo import Cargo, fill_of, piece_of
from worldbatch.pack.orders.spots import Taste, find_spots
from worldbatch.pack.orders.stack import Limits, Stack, clear, empty_stack, put

_CALL = 10_000  # the work that Python spends around one fill
_LONGEST_FILL = 5e7  # in work; boxes that take longer one by one are better served by blocks
_LOW_FIRST = Taste(base=-12.0, distance=-0.5)  # builds layers, where the default builds columns
_SAME = 9  # fills whose worths agree to this many decimals are taken as equal


class Search(abc.ABC):
    """Tries one fill after another, and keeps the best."""

    def __init__(self, cargo: Cargo, limits: Limits) -> None:
        self._cargo = cargo
        self._boxes = int(cargo.quantity.sum())
        self._stack = empty_stack(limits, self._boxes)
        self._loaded = np.zeros(self._boxes, np.int64)
        self._tries = self._explore()
        self.best = fill_of(self._stack, self._loaded, 0.0)

    @property
    def complete(self) -> bool:
        """Whether the best fill holds every box."""
        return len(self.best.pieces) == self._boxes

    def run(self, work: float) -> None:
        """Go on for this much work, or until every box is in or nothing is left to try."""
        totals = self._stack.totals[0]
        end = totals["work"] + work
        for worth in self._tries:
            totals["work"] += _CALL
            if worth > self.best.worth or totals["boxes"] == self._boxes:
                self.best = fill_of(self._stack, self._loaded, worth)
            if self.complete or totals["work"] >= end:
                return

    @abc.abstractmethod
    def _explore(self) -> Iterator[float]:
        """Fill the stack again and again, and yield the worth each time."""


class BlockSearch(Search):
    """A beam search, ever wider, over the choice of each block. It suits many equal boxes.

    A choice is judged by the fill that greedy choices after it lead to.
    """

    def __init__(self, cargo: Cargo, limits: Limits, overhang: float) -> None:
        super().__init__(cargo, limits)
        self._site = site_of(cargo, limits, overhang)
        self._spare = empty_stack(limits, self._boxes)
        self._known: dict[tuple[int, ...], tuple[float, int]] = {}

    def _explore(self) -> Iterator[float]:
        width = 1
        known = -1
        while len(self._known) > known:
            known = len(self._known)
            yield from self._beam(width)
            width = math.ceil(1.5 * width)

    def _beam(self, width: int) -> Iterator[float]:
        beam: list[tuple[int, ...]] = [()]
        while beam:
            children: dict[float, tuple[int, ...]] = {}
            for parent in beam:
                for rank in range((width + 2) * (1 if parent else width)):
                    ranks = (*parent, rank)
                    yield from self._try(ranks)
                    worth, blocks = self._known[ranks]
                    if blocks < len(ranks):
                        break
                    children.setdefault(worth, ranks)  # an equal worth is most often an equal fill
            beam = [children[worth] for worth in sorted(children, reverse=True)[:width]]

    def _try(self, ranks: tuple[int, ...]) -> Iterator[float]:
        if ranks[-1] == 0 and len(ranks) > 1:
            self._known[ranks] = self._known[ranks[:-1]]
        elif ranks not in self._known:
            worth, blocks = fill_with_blocks(
                self._site, np.array(ranks), self._stack, self._spare, self._loaded
            )
            self._known[ranks] = round(worth, _SAME), blocks
            yield worth


class SequenceSearch(Search):
    """A local search over the order in which single boxes take their best spot.

    It suits mixed boxes, since it can bridge gaps and use the tolerance and the overhang.
    """

    def _explore(self) -> Iterator[float]:
        random = np.random.default_rng(0)
        best = -1.0
        best_sequence = np.zeros(0, np.int64)
        best_taste = Taste()
        starts = list(itertools.product(self._starts(), (Taste(), _LOW_FIRST)))
        for attempt in range(len(starts) + self._boxes**3):
            if attempt < len(starts):
                sequence, taste = starts[attempt]
            else:
                sequence, taste = _varied(best_sequence, best_taste, random)
            worth = _fill_in_sequence(self._cargo, sequence, taste, self._stack, self._loaded)
            if round(worth, _SAME) >= best:
                best = round(worth, _SAME)
                best_sequence = sequence
                best_taste = taste
            yield worth

    def _starts(self) -> list[NDArray[np.int64]]:
        """Return the boxes' kinds with the strong first, then the wide, the large or the high."""
        cargo = self._cargo
        length, width, height, _, max_load = cargo.pieces[cargo.first_piece[:-1]].T
        area = length * width
        keys = [(height, area, max_load), (cargo.worth, max_load > 0), (area, height, max_load > 0)]
        orders = [np.lexsort(key)[::-1] for key in keys]
        return [np.repeat(kinds, cargo.quantity[kinds]) for kinds in orders]


def _varied(
    sequence: NDArray[np.int64], taste: Taste, random: np.random.Generator
) -> tuple[NDArray[np.int64], Taste]:
    """Return a neighbour: another taste, two boxes swapped, or a run of boxes moved."""
    chance = random.random()
    sequence = sequence.copy()
    first, last = sorted(random.integers(len(sequence), size=2).tolist())
    if chance < 0.2:
        return sequence, Taste(*(taste * random.lognormal(0, 0.4, len(taste))).tolist())
    if chance < 0.6:
        sequence[[first, last]] = sequence[[last, first]]
    else:
        sequence[first : last + 1] = np.roll(sequence[first : last + 1], random.integers(-3, 4))
    return sequence, taste


@host_kernel
def _fill_in_sequence(
    cargo: Cargo, kinds: NDArray[np.int64], taste: Taste, stack: Stack, loaded: NDArray[np.int64]
) -> float:
    """Fill a bin afresh, passing over the boxes that find no spot. Return the others' worth."""
    clear(stack)
    only_records = np.bool_(True)  # a literal would make Numba compile `find_spots` a second time
    worth = 0.0
    refused = -1
    end = stack.totals[0]["work"] + _LONGEST_FILL
    for kind in kinds:
        if stack.totals[0]["work"] > end:
            break
        if kind == refused:
            continue
        best = (-math.inf, 0.0, 0.0, 0.0)
        best_piece = -1
        for index in range(cargo.first_piece[kind], cargo.first_piece[kind + 1]):
            spots = find_spots(stack, piece_of(cargo, index), taste, only_records)
            if spots and spots[-1][0] > best[0]:
                best = spots[-1]
                best_piece = index
        refused = kind if best_piece < 0 else -1
        if best_piece >= 0:
            loaded[stack.totals[0]["boxes"]] = best_piece
            put(stack, piece_of(cargo, best_piece), best[1], best[2], best[3])
            worth += cargo.worth[kind]
    return worth
