"""Rearranges the boxes of one bin to make it steady, by simulated annealing."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.exact.bin_state import Limits, empty_bin
from worldbatch.pack.exact.heuristic import HeuristicWeights
from worldbatch.pack.exact.layers import LayerStacks
from worldbatch.pack.exact.search import *
from worldbatch.pack.exact.steadiness import unsteadiness

P = dict(T0=0.01, T1=0.001, miss=4.0, start=0.2, ruin=6, log=None)


class _Trial(NamedTuple):
    cost: float
    steps: NDArray[Any]  # of the boxes in the bin
    boxes: NDArray[Any]  # where those are
    missing: NDArray[np.int64]  # the types of the others


class Steadying:
    def __init__(self, types, limits, grain, start, seed=0):
        self._types = types
        self._limits = limits
        self._grain = grain
        self._count = int(types.quantity.sum())
        self._state = empty_bin(limits, self._count)
        self._loaded = np.zeros(self._count, STEP)
        self._random = np.random.default_rng(seed)
        self._layers = LayerStacks(types, limits, grain, self._random)
        steps = np.zeros(self._count, STEP)
        steps["variant"] = start.variants
        steps["hold"] = Hold.POSITION
        steps["x"], steps["y"], _ = start.corners.T
        self.best = None
        self.n = 0
        self._current = self._try(steps, HeuristicWeights())

    @property
    def _work(self):
        return self._state.totals[0]["work"]

    def _try(self, steps, weights):
        types = self._types
        self.n += 1
        value = fill_in_sequence(types, steps, weights, self._state, self._loaded)
        totals = self._state.totals[0]
        count = totals["boxes"]
        totals["work"] += 2 * CALL_WORK + count * (100 + count // 4)
        boxes = self._state.boxes[:count].copy()
        loaded = self._loaded[:count].copy()
        kinds = types.type_of[loaded["variant"]]
        cost = unsteadiness(boxes, types.mass[kinds], self._limits)
        missing = kinds[:0]
        if count < self._count:
            left = types.quantity - np.bincount(kinds, minlength=len(types.quantity))
            missing = np.repeat(np.arange(len(left)), left)
            cost += P["miss"] * (types.value @ left + 0.005*len(missing))
        trial = _Trial(cost, loaded, boxes, missing)
        if not len(missing) and (self.best is None or cost < self.best.cost):
            self.best = trial
        return trial

    def run(self, work):
        random = self._random
        while self._work < P["start"] * work:
            if self._layers.has_layers and random.random() < 0.7:
                steps = self._layers.draw()
            else:
                steps = self._sorted(np.repeat(np.arange(len(self._types.quantity)), self._types.quantity))
            trial = self._try(by_stop(self._types, steps), self._weights())
            if trial.cost < self._current.cost:
                self._current = trial
        s = self._current
        moves = [self._ruin, self._ruin, self._swap, self._lift, self._nudge, self._sink]
        stats = np.zeros((6, 3))
        while self._work < work:
            temperature = P["T0"] * (P["T1"] / P["T0"]) ** (self._work / work)
            k = random.integers(len(moves)); w = self._work
            steps = moves[k](self._current)
            trial = self._try(by_stop(self._types, steps), self._weights())
            stats[k] += 1, trial.cost < self._current.cost - 1e-4, (self._work - w) / 1e6
            if trial.cost < self._current.cost - temperature * math.log(1 - random.random()):
                self._current = trial
        self.info = (round(s.cost,3), len(s.missing), round(self._current.cost,3), len(self._current.missing), self.n), stats.astype(int).tolist()

    def _weights(self):
        random = self._random
        weights = np.array(LAYERS_FIRST) * random.lognormal(0, 0.6, len(LAYERS_FIRST))
        w = HeuristicWeights(*weights.tolist())
        return w if self._limits.door else w._replace(distance=random.normal(0, 1))

    def _sorted(self, kinds):
        types = self._types
        length, width, height, _, max_load = first_variants(types)
        random = self._random
        volume = length * width * height
        a, b = random.random(2)
        key = a * np.log(types.mass / volume) + b * np.log(volume) + 0.2 * random.normal(size=len(volume)) - 10 * (max_load == 0)
        steps = free_steps(types, kinds[np.argsort(-key[kinds], kind="stable")])
        if random.random() < 0.5:
            counts = np.diff(types.first_variant)
            pick = types.first_variant[:-1] + (random.random(len(counts)) * counts).astype(int)
            k = types.type_of[steps["variant"]]
            steps["variant"] = pick[k]
            steps["hold"] = (random.random(len(counts)) < 0.5)[k]
        return steps

    def _refill(self, trial, steps, removed):
        kinds = np.append(self._types.type_of[steps["variant"][removed]], trial.missing)
        return np.concatenate([steps[~removed], self._sorted(kinds)])

    def _ruin(self, trial):
        b = trial.boxes
        random = self._random
        seed = b[random.integers(len(b))]
        px = random.uniform(seed["x"], seed["x_end"]); py = random.uniform(seed["y"], seed["y_end"])
        d = np.abs(b["x"] + b["x_end"] - 2 * px) + np.abs(b["y"] + b["y_end"] - 2 * py) - b["z"] * random.uniform(0.5, 3)
        removed = np.zeros(len(b), bool)
        removed[np.argsort(d)[: 1 + int(random.exponential(P["ruin"]))]] = True
        return self._refill(trial, trial.steps, removed)

    def _lift(self, trial):
        removed = np.zeros(len(trial.steps), bool)
        removed[self._random.integers(len(removed), size=self._random.integers(1, 3))] = True
        return self._refill(trial, trial.steps, removed)

    def _swap(self, trial):
        random = self._random
        types = self._types
        steps = trial.steps.copy()
        i = random.integers(len(steps))
        sizes = types.variants[steps["variant"], :3]
        ss = np.sort(sizes, axis=1)
        d = np.abs(np.log(ss / ss[i])).sum(axis=1) + random.exponential(0.5, len(steps))
        kinds = types.type_of[steps["variant"]]
        d[kinds == kinds[i]] = np.inf
        j = d.argmin()
        for a, b in (i, j), (j, i):
            lo, hi = types.first_variant[kinds[b] : kinds[b] + 2]
            v = lo + np.abs(types.variants[lo:hi, :3] - sizes[a]).sum(axis=1).argmin()
            steps["variant"][a] = v
            for axis, name, side in (0, "x", self._limits.length), (1, "y", self._limits.width):
                if 2 * steps[name][a] + sizes[a, axis] > side:
                    steps[name][a] += sizes[a, axis] - types.variants[v, axis]
        return self._refill(trial, steps, np.zeros(len(steps), bool))

    def _sink(self, trial):
        random = self._random
        steps = trial.steps
        b = trial.boxes
        i = random.integers(len(steps))
        under = np.flatnonzero((b["top"] <= b["z"][i]) & (b["x"] < b["x_end"][i]) & (b["x_end"] > b["x"][i]) & (b["y"] < b["y_end"][i]) & (b["y_end"] > b["y"][i]))
        if not len(under):
            return self._lift(trial)
        j = random.choice(under)
        key = b["z"].copy(); key[i] = key[j] - 0.5
        return self._refill(trial, steps[np.argsort(key, kind="stable")], np.zeros(len(steps), bool))

    def _nudge(self, trial):
        random = self._random
        steps = trial.steps.copy()
        b = trial.boxes
        i = random.integers(len(steps))
        name, side = (("x", self._limits.length), ("y", self._limits.width))[random.integers(2)]
        size = b[name + "_end"][i] - b[name][i]
        shift = round(random.normal(0, 0.08) * size / self._grain) * self._grain
        steps[name][i] = min(max(steps[name][i] + shift, 0), side - size)
        return self._refill(trial, steps, np.zeros(len(steps), bool))
