"""Rearranges the boxes of one bin to make the load steady."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.exact.bin_state import Limits
from worldbatch.pack.exact.blocks import BlockSearch
from worldbatch.pack.exact.heuristic import HeuristicWeights
from worldbatch.pack.exact.layers import Layers
from worldbatch.pack.exact.search import (
    CALL_WORK,
    LAYERS_FIRST,
    STEP,
    BoxTypes,
    Search,
    Solution,
    by_stop,
    fill_in_sequence,
    held_steps,
    solution_of,
)
from worldbatch.pack.exact.steadiness import centring_shift, unsteadiness, work_to_judge

# Shares of the work.
_LAYER_SHARE = 0.2
_MOVE_SHARE = 0.2

_PATIENCE = 40  # variations of a stack of layers in a row, that gain nothing
_GAIN = 1e-6  # in cost, below which a load is left as it is
_MISSING_COST = 4.0  # of the value that a load leaves out


def steadiest(
    types: BoxTypes, limits: Limits, grain: float, start: Solution, work: float
) -> Solution:
    """Return the steadiest arrangement found of all the boxes, centred. `start` is one of them.

    Stacks of layers and loads of blocks compete, and then single boxes of the best are moved.

    Args:
        grain: The length of which positions are multiples.
    """
    search = _MoveSearch(types, limits, grain, start)
    if work > work_to_judge(len(start.variants)):
        layers = _LayerSearch(types, limits, grain)
        layers.run(_LAYER_SHARE * work)
        rivals: list[Search] = [layers]
        overhangs = sorted({0.0, limits.overhang})
        for overhang in overhangs:
            rivals.append(BlockSearch(types, limits, overhang, steady=True))
            rivals[-1].run(
                (1 - _MOVE_SHARE - _LAYER_SHARE * layers.applies) * work / len(overhangs)
            )
        for rival in rivals:
            if rival.complete:
                search.consider(held_steps(rival.best.variants, rival.best.corners))
        search.run(_MOVE_SHARE * work)
    return search.centred()


class _Arrangement(NamedTuple):
    cost: float
    steps: NDArray[Any]  # of STEP, all held
    boxes: NDArray[Any]  # of PLACED_BOX


class _SteadySearch(Search):
    """Keeps the steadiest of the sequences that load every box."""

    def __init__(self, types: BoxTypes, limits: Limits) -> None:
        super().__init__(types, limits, ends_when_complete=False)
        self._random = np.random.default_rng(0)
        self._loaded = np.zeros(self._boxes, STEP)
        self._kept = _Arrangement(np.inf, self._loaded[:0], self._state.boxes[:0])

    def consider(self, steps: NDArray[Any]) -> float:
        """Load a sequence, keep it if it is the best, and return its cost."""
        types = self._types
        factors = self._random.lognormal(0, 0.6, len(LAYERS_FIRST))
        weights = HeuristicWeights(*(LAYERS_FIRST * factors).tolist())
        value = fill_in_sequence(types, by_stop(types, steps), weights, self._state, self._loaded)
        totals = self._state.totals[0]
        count = totals["boxes"]
        totals["work"] += CALL_WORK + work_to_judge(count)
        boxes = self._state.boxes[:count]
        loaded = self._loaded[:count]
        cost = unsteadiness(boxes, self._masses(loaded), self._state.limits) if count else np.inf
        if count == self._boxes and cost < self._kept.cost - _GAIN:
            self._kept = _Arrangement(cost, loaded.copy(), boxes.copy())
            self.best = solution_of(value, boxes, loaded["variant"])
        return float(cost + _MISSING_COST * (types.quantity @ types.value - value))

    def _masses(self, steps: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self._types.mass[self._types.type_of[steps["variant"]]])


class _LayerSearch(_SteadySearch):
    """Hill climbing over the patterns of whole layers, with restarts."""

    def __init__(self, types: BoxTypes, limits: Limits, grain: float) -> None:
        super().__init__(types, limits)
        self._layers = Layers(types, limits, grain, self._random)
        self.applies = bool(self._layers.layered_types)

    def _explore(self) -> Iterator[None]:
        layers = self._layers
        for _ in range(self._boxes // 2 if self.applies else 0):
            cycles = {each: layers.draw_cycle(each) for each in layers.layered_types}
            cost = self.consider(layers.stack(cycles))
            yield
            failures = 0
            while failures < _PATIENCE:
                chosen = self._random.choice(layers.layered_types)
                is_fresh = self._random.random() < 0.2
                cycle = layers.draw_cycle(chosen) if is_fresh else layers.vary(cycles[chosen])
                varied = cycles | {chosen: cycle}
                self._state.totals[0]["work"] += CALL_WORK
                trial = self.consider(layers.stack(varied))
                failures = 0 if trial < cost - _GAIN else failures + 1
                if trial <= cost:
                    cycles = varied
                    cost = trial
                yield


class _MoveSearch(_SteadySearch):
    """Hill climbing over moves of single boxes. Those above a box that moves drop onto the next."""

    def __init__(self, types: BoxTypes, limits: Limits, grain: float, start: Solution) -> None:
        super().__init__(types, limits)
        self._grain = grain
        self.consider(held_steps(start.variants, start.corners))

    def centred(self) -> Solution:
        """Return the best solution, moved as a whole towards the middle of the floor."""
        shift = centring_shift(self._kept.boxes, self._masses(self._kept.steps), self._state.limits)
        whole = np.trunc(np.array([*shift, 0.0]) / self._grain + 1e-6 * np.sign([*shift, 0.0]))
        return self.best._replace(corners=self.best.corners + whole * self._grain)

    def _explore(self) -> Iterator[None]:
        moves = (self._swap, self._lift, self._nudge)
        for attempt in range(3 * self._boxes**2):
            steps = self._kept.steps.copy()
            moves[attempt % len(moves)](steps, int(self._random.integers(len(steps))))
            self.consider(steps)
            yield

    def _lift(self, steps: NDArray[Any], index: int) -> None:
        steps["is_held"][index] = False

    def _nudge(self, steps: NDArray[Any], index: int) -> None:
        axis = self._random.integers(2)
        side = self._types.variants[steps["variant"][index], axis]
        steps["xy"[axis]][index] += (
            round(self._random.normal(0, 0.08) * side / self._grain) * self._grain
        )

    def _swap(self, steps: NDArray[Any], index: int) -> None:
        """Exchange a box with one of another type and much the same size."""
        types = self._types
        box_types = types.type_of[steps["variant"]]
        sizes = types.variants[steps["variant"], :3]
        sides = np.log(np.sort(sizes))
        unlike = np.abs(sides - sides[index]).sum(axis=1) + self._random.exponential(
            0.5, len(steps)
        )
        other = np.where(box_types == box_types[index], np.inf, unlike).argmin()
        for place, box_type in (index, box_types[other]), (other, box_types[index]):
            first, end = types.first_variant[box_type : box_type + 2]
            misfit = np.abs(types.variants[first:end, :3] - sizes[place]).sum(axis=1)
            steps["variant"][place] = first + misfit.argmin()
