"""Searches for the fullest bin: what they share, and a local search over the loading sequence.

A search counts work and not time, so that a plan repeats exactly. `blocks` has another.
"""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_helper, host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.exact.bin_state import (
    BinState,
    Limits,
    OrientedBox,
    Verdict,
    add_box,
    check_placement,
    clear,
    empty_bin,
)
from worldbatch.pack.exact.heuristic import HeuristicWeights, find_positions

VALUE_DECIMALS = 9  # solutions whose values agree to this many are taken as equal

# A box in a loading sequence. Unless it is held, it may take any position and orientation.
STEP = np.dtype(
    [("variant", np.int64), ("x", np.float64), ("y", np.float64), ("is_held", np.bool_)], align=True
)

CALL_WORK = 10_000  # what Python spends around one call of a kernel
_MAX_SEQUENCE_WORK = 5e7  # boxes that take longer one by one are better served by blocks
LAYERS_FIRST = HeuristicWeights(base=-12.0, distance=-0.5)  # the default builds columns


class BoxTypes(NamedTuple):
    """The boxes that are still to be loaded. A type has a variant for each of its orientations."""

    variants: NDArray[np.float64]  # [variants, 5], the fields of `OrientedBox` before its stop
    type_of: NDArray[np.int64]  # [variants]
    first_variant: NDArray[np.int64]  # [types + 1]
    quantity: NDArray[np.int64]  # [types]
    value: NDArray[np.float64]  # [types]: one box's share of a bin's volume, plus of its payload
    mass: NDArray[np.float64]  # [types]: the weight, or what is assumed for it
    stop: NDArray[np.int64]  # [types]


class Solution(NamedTuple):
    """One way to fill a bin. Lengths are in fixed point."""

    value: float  # the objective: the sum of its boxes' values
    variants: NDArray[np.int64]  # [boxes], in loading order
    corners: NDArray[np.float64]  # [boxes, 3]


def make_box_types(
    types: Sequence[Sequence[OrientedBox]],
    quantities: Sequence[int],
    masses: Sequence[float],
    limits: Limits,
) -> BoxTypes:
    """Return the table of box types, each of which is given as its variants."""
    counts = [len(variants) for variants in types]
    volume = limits.length * limits.width * limits.height
    payload = limits.max_weight or math.inf
    return BoxTypes(
        variants=np.array([variant[:-1] for variants in types for variant in variants]),
        type_of=np.repeat(np.arange(len(types)), counts),
        first_variant=np.cumsum([0, *counts]),
        quantity=np.array(quantities),
        value=np.array([math.prod(box.size) / volume + box.weight / payload for box, *_ in types]),
        mass=np.array(masses, float),
        stop=np.array([box.stop for box, *_ in types], np.int64),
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
        mass=types.mass[chosen],
        stop=types.stop[chosen],
    )
    return selected, indices


def first_variants(types: BoxTypes) -> NDArray[np.float64]:
    """Return the fields of each type's first variant, `[5, types]`."""
    return types.variants[types.first_variant[:-1]].T


@stage
def variant_of(types: BoxTypes, index: int) -> OrientedBox:
    fields = types.variants[index]
    stop = types.stop[types.type_of[index]]
    return OrientedBox(fields[0], fields[1], fields[2], fields[3], fields[4], stop)


class Search(abc.ABC):
    """An anytime search: it builds one solution after another, and keeps the best."""

    def __init__(self, types: BoxTypes, limits: Limits, *, ends_when_complete: bool = True) -> None:
        self._types = types
        self._ends_when_complete = ends_when_complete
        self._boxes = int(types.quantity.sum())
        self._state = empty_bin(limits, self._boxes)
        self._progress = self._explore()
        self.best = Solution(0.0, np.zeros(0, np.int64), np.zeros((0, 3)))

    @property
    def complete(self) -> bool:
        """Whether the best solution holds every box."""
        return len(self.best.variants) == self._boxes

    def run(self, work: float) -> None:
        """Go on for this much work, or until the search ends."""
        totals = self._state.totals[0]
        end = totals["work"] + work
        for _ in self._progress:
            totals["work"] += CALL_WORK
            if (self._ends_when_complete and self.complete) or totals["work"] >= end:
                return

    @abc.abstractmethod
    def _explore(self) -> Iterator[None]:
        """Fill the bin again and again, update `best`, and yield after each call of a kernel."""


def solution_of(value: float, boxes: NDArray[Any], variants: NDArray[np.int64]) -> Solution:
    """Return a solution that shares no memory with its boxes, which are `PLACED_BOX`."""
    return Solution(value, variants.copy(), np.stack([boxes["x"], boxes["y"], boxes["z"]], axis=1))


def held_steps(variants: NDArray[np.int64], corners: NDArray[np.float64]) -> NDArray[Any]:
    """Return the steps that load these variants at these x and y."""
    steps = np.ones(len(variants), STEP)
    steps["variant"] = variants
    steps["x"] = corners[:, 0]
    steps["y"] = corners[:, 1]
    return steps


def free_steps(types: BoxTypes, sequence: NDArray[np.int64]) -> NDArray[Any]:
    """Return the steps that load boxes of these types, wherever they go best."""
    steps = np.zeros(len(sequence), STEP)
    steps["variant"] = types.first_variant[sequence]
    return steps


def by_stop(types: BoxTypes, steps: NDArray[Any]) -> NDArray[Any]:
    """Return steps with the last stop first, and otherwise in their order."""
    return steps[np.argsort(-types.stop[types.type_of[steps["variant"]]], kind="stable")]


class SequenceSearch(Search):
    """Hill climbing over the loading sequence and the weights of the placement heuristic.

    A greedy pass decodes a sequence into a solution, and a neighbour that is no worse is accepted.
    It suits strongly heterogeneous orders, since it can bridge gaps and use the height tolerance
    and the overhang.
    """

    def _explore(self) -> Iterator[None]:
        random = np.random.default_rng(0)
        loaded = np.zeros(self._boxes, STEP)
        best = -1.0
        best_sequence = np.zeros(0, np.int64)
        best_weights = HeuristicWeights()
        starts = list(itertools.product(self._sorted_sequences(), (best_weights, LAYERS_FIRST)))
        for attempt in range(len(starts) + self._boxes**3):
            if attempt < len(starts):
                sequence, weights = starts[attempt]
            else:
                sequence, weights = _neighbour(best_sequence, best_weights, random)
            steps = by_stop(self._types, free_steps(self._types, sequence))
            value = fill_in_sequence(self._types, steps, weights, self._state, loaded)
            count = self._state.totals[0]["boxes"]
            if value > self.best.value or count == self._boxes:
                self.best = solution_of(value, self._state.boxes[:count], loaded["variant"][:count])
            if round(value, VALUE_DECIMALS) >= best:
                best = round(value, VALUE_DECIMALS)
                best_sequence = sequence
                best_weights = weights
            yield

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
def fill_in_sequence(
    types: BoxTypes,
    steps: NDArray[Any],
    weights: HeuristicWeights,
    state: BinState,
    loaded: NDArray[Any],
) -> float:
    """Fill a bin afresh, write its boxes to `loaded` as held steps, and return their value.

    The steps' stops must not rise. Within a stop, the boxes that can keep their position go first.
    Each of the others takes its best position, or stays out.
    """
    clear(state)
    totals = state.totals[0]
    end = totals["work"] + _MAX_SEQUENCE_WORK
    waiting = np.empty(len(steps), np.int64)
    count = 0
    for index, step in enumerate(steps):
        if not step["is_held"] or not _load_at(types, state, step, loaded):
            waiting[count] = index
            count += 1
        stop = types.stop[types.type_of[step["variant"]]]
        if (
            index + 1 < len(steps)
            and types.stop[types.type_of[steps[index + 1]["variant"]]] == stop
        ):
            continue
        refused = -1  # the type that last found no position, while the bin has not changed
        for place in waiting[:count]:
            box_type = types.type_of[steps[place]["variant"]]
            if box_type != refused and totals["work"] <= end:
                refused = -1 if _load_at_best(types, state, box_type, weights, loaded) else box_type
        count = 0
    value = 0.0
    for step in loaded[: totals["boxes"]]:
        value += types.value[types.type_of[step["variant"]]]
    return value


@host_helper
def _load_at(types: BoxTypes, state: BinState, step: Any, loaded: NDArray[Any]) -> bool:
    box = variant_of(types, step["variant"])
    verdict, z = check_placement(state, box, step["x"], step["y"])
    if verdict == Verdict.FEASIBLE:
        loaded[state.totals[0]["boxes"]] = step
        add_box(state, box, step["x"], step["y"], z)
    return verdict == Verdict.FEASIBLE


@host_helper
def _load_at_best(
    types: BoxTypes,
    state: BinState,
    box_type: int,
    weights: HeuristicWeights,
    loaded: NDArray[Any],
) -> bool:
    only_improving = np.bool_(True)  # a literal would make Numba compile `find_positions` again
    step = loaded[state.totals[0]["boxes"]]
    step["is_held"] = True
    best = -math.inf
    for variant in range(types.first_variant[box_type], types.first_variant[box_type + 1]):
        positions = find_positions(state, variant_of(types, variant), weights, only_improving)
        if positions and positions[-1][0] > best:
            best, step["x"], step["y"], _ = positions[-1]
            step["variant"] = variant
    return best > -math.inf and _load_at(types, state, step, loaded)
