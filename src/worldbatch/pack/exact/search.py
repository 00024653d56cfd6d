"""Searches for the fullest bin: what they share, and a local search over the loading sequence.

A search counts work and not time, so that a plan repeats exactly. `blocks` has the other one.
"""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.exact.bin_state import (
    BinState,
    Limits,
    OrientedBox,
    add_box,
    can_tip,
    clear,
    empty_bin,
    find_support_polygon,
)
from worldbatch.pack.exact.heuristic import HeuristicWeights, find_positions

VALUE_DECIMALS = 9  # solutions whose values agree to this many are taken as equal

_CALL_WORK = 10_000  # what Python spends around one solution
_MAX_SEQUENCE_WORK = 5e7  # boxes that take longer one by one are better served by blocks
_LAYERS_FIRST = HeuristicWeights(base=-12.0, distance=-0.5)  # the default builds columns


class BoxTypes(NamedTuple):
    """The boxes that are still to be loaded. A type has a variant for each of its orientations."""

    variants: NDArray[np.float64]  # [variants, 5], the fields of `OrientedBox`
    type_of: NDArray[np.int64]  # [variants]
    first_variant: NDArray[np.int64]  # [types + 1]
    quantity: NDArray[np.int64]  # [types]
    value: NDArray[np.float64]  # [types]: one box's share of a bin's volume, plus of its payload


class Solution(NamedTuple):
    """One way to fill a bin. Lengths are in fixed point."""

    value: float  # the objective: the sum of its boxes' values
    variants: NDArray[np.int64]  # [boxes], in loading order
    corners: NDArray[np.float64]  # [boxes, 3]
    height: float


def make_box_types(
    types: Sequence[Sequence[OrientedBox]], quantities: Sequence[int], limits: Limits
) -> BoxTypes:
    """Return the table of box types, each of which is given as its variants."""
    counts = [len(variants) for variants in types]
    volume = limits.length * limits.width * limits.height
    payload = limits.max_weight or math.inf
    return BoxTypes(
        variants=np.array([variant for variants in types for variant in variants]),
        type_of=np.repeat(np.arange(len(types)), counts),
        first_variant=np.cumsum([0, *counts]),
        quantity=np.array(quantities),
        value=np.array([math.prod(box.size) / volume + box.weight / payload for box, *_ in types]),
    )


def select_types(types: BoxTypes, chosen: NDArray[np.intp]) -> tuple[BoxTypes, NDArray[np.intp]]:
    """Return the table of some types, given in rising order, and its variants' former indices."""
    indices = np.flatnonzero(np.isin(types.type_of, chosen))
    counts = np.diff(types.first_variant)[chosen]
    selected = BoxTypes(
        variants=types.variants[indices],
        type_of=np.repeat(np.arange(len(chosen)), counts),
        first_variant=np.append(0, counts.cumsum()),
        quantity=types.quantity[chosen],
        value=types.value[chosen],
    )
    return selected, indices


def first_variants(types: BoxTypes) -> NDArray[np.float64]:
    """Return the fields of each type's first variant, `[5, types]`."""
    return types.variants[types.first_variant[:-1]].T


@stage
def variant_of(types: BoxTypes, index: int) -> OrientedBox:
    fields = types.variants[index]
    return OrientedBox(fields[0], fields[1], fields[2], fields[3], fields[4])


class Search(abc.ABC):
    """An anytime search: it builds one solution after another, and keeps the best."""

    def __init__(self, types: BoxTypes, limits: Limits) -> None:
        self._types = types
        self._boxes = int(types.quantity.sum())
        self._state = empty_bin(limits, self._boxes)
        self._loaded = np.zeros(self._boxes, np.int64)  # the variant of each box in the bin
        self._values = self._explore()
        self.best = self._solution(0.0)

    @property
    def complete(self) -> bool:
        """Whether the best solution holds every box."""
        return len(self.best.variants) == self._boxes

    def run(self, work: float) -> None:
        """Go on for this much work, or until every box is in or nothing is left to try."""
        totals = self._state.totals[0]
        end = totals["work"] + work
        for value in self._values:
            totals["work"] += _CALL_WORK
            if value > self.best.value or totals["boxes"] == self._boxes:
                self.best = self._solution(value)
            if self.complete or totals["work"] >= end:
                return

    @abc.abstractmethod
    def _explore(self) -> Iterator[float]:
        """Fill the bin again and again, and yield the value each time."""

    def _solution(self, value: float) -> Solution:
        """Return a copy of what the bin holds."""
        boxes = self._state.boxes[: self._state.totals[0]["boxes"]]
        corners = np.stack([boxes["x"], boxes["y"], boxes["z"]], axis=1)
        height = float(boxes["top"].max(initial=0))
        return Solution(value, self._loaded[: len(boxes)].copy(), corners, height)


class SequenceSearch(Search):
    """Hill climbing over the loading sequence and the weights of the placement heuristic.

    A greedy pass decodes a sequence into a solution, and a neighbour that is no worse is accepted.
    It suits strongly heterogeneous orders, since it can bridge gaps and use the height tolerance
    and the overhang.
    """

    def _explore(self) -> Iterator[float]:
        random = np.random.default_rng(0)
        best = -1.0
        best_sequence = np.zeros(0, np.int64)
        best_weights = HeuristicWeights()
        starts = list(itertools.product(self._sorted_sequences(), (best_weights, _LAYERS_FIRST)))
        for attempt in range(len(starts) + self._boxes**3):
            if attempt < len(starts):
                sequence, weights = starts[attempt]
            else:
                sequence, weights = _neighbour(best_sequence, best_weights, random)
            value = _fill_in_sequence(self._types, sequence, weights, self._state, self._loaded)
            if round(value, VALUE_DECIMALS) >= best:
                best = round(value, VALUE_DECIMALS)
                best_sequence = sequence
                best_weights = weights
            yield value

    def _sorted_sequences(self) -> list[NDArray[np.int64]]:
        """Return the boxes' types with the strong first, then the wide, the large or the high."""
        types = self._types
        length, width, height, _, max_load = first_variants(types)
        area = length * width
        keys = [(height, area, max_load), (types.value, max_load > 0), (area, height, max_load > 0)]
        orders = [np.lexsort(key)[::-1] for key in keys]
        return [np.repeat(order, types.quantity[order]) for order in orders]


def _neighbour(
    sequence: NDArray[np.int64], weights: HeuristicWeights, random: np.random.Generator
) -> tuple[NDArray[np.int64], HeuristicWeights]:
    """Perturb the weights, swap two boxes, or rotate a run of boxes."""
    move = random.random()
    sequence = sequence.copy()
    first, last = sorted(random.integers(len(sequence), size=2).tolist())
    if move < 0.2:
        factors = random.lognormal(0, 0.4, len(weights))
        return sequence, HeuristicWeights(*(weights * factors).tolist())
    if move < 0.6:
        sequence[[first, last]] = sequence[[last, first]]
    else:
        sequence[first : last + 1] = np.roll(sequence[first : last + 1], random.integers(-3, 4))
    return sequence, weights


@host_kernel
def _fill_in_sequence(
    types: BoxTypes,
    sequence: NDArray[np.int64],
    weights: HeuristicWeights,
    state: BinState,
    loaded: NDArray[np.int64],
) -> float:
    """Fill a bin afresh, each box at its best position or not at all. Return the value."""
    clear(state)
    totals = state.totals[0]
    only_improving = np.bool_(True)  # a literal would make Numba compile `find_positions` again
    value = 0.0
    refused = -1  # the type that last found no position, while the bin has not changed
    end = totals["work"] + _MAX_SEQUENCE_WORK
    for box_type in sequence:
        if totals["work"] > end:
            break
        if box_type == refused:
            continue
        best_score = -math.inf
        best_x = best_y = best_z = 0.0
        best_variant = -1
        for index in range(types.first_variant[box_type], types.first_variant[box_type + 1]):
            positions = find_positions(state, variant_of(types, index), weights, only_improving)
            if not positions:
                continue
            score, x, y, z = positions[-1]
            if score > best_score:
                best_score = score
                best_x = x
                best_y = y
                best_z = z
                best_variant = index
        if best_variant < 0:
            refused = box_type
            continue
        refused = -1
        box = variant_of(types, best_variant)
        if can_tip(state.limits):
            exposed = state.exposed[: totals["exposed"]]
            find_support_polygon(state, exposed, box, best_x, best_y, best_z)
        loaded[totals["boxes"]] = best_variant
        add_box(state, box, best_x, best_y, best_z)
        value += types.value[box_type]
    return value
