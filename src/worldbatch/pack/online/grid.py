"""Online planning on height maps, with the env's own rules and features.

`GridPlanner` chooses an action. `Grid` lets a `Packer` use it for boxes in real units, and
`PlannerPolicy` lets `worldbatch eval pack` score it.

Rollouts ignore limits on weight, and give later boxes the mean density. The placement that is
chosen is checked against every rule.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.tables import Floats, Ints
from worldbatch.pack.boxes import ORIENTATIONS, Box, Size, int_if_whole
from worldbatch.pack.env import PackEnv
from worldbatch.pack.exact.load import Load
from worldbatch.pack.items import (
    GENERATORS,
    NO_SEQUENCES,
    ItemSource,
    is_generator,
    is_item,
    sizes_of,
)
from worldbatch.pack.online import search
from worldbatch.pack.online.critic import Critic, shipped_critic
from worldbatch.pack.online.off_grid import Choice
from worldbatch.pack.online.rollouts import (
    CRITIC_DEPTH,
    EMPTY_PATH,
    HORIZON,
    MAX_DEPTH,
    Rollouts,
    Stack,
)
from worldbatch.pack.online.samplers import (
    BootstrapSampler,
    Items,
    ItemSampler,
    sampler_for,
    volumes,
)
from worldbatch.pack.online.score import Score, score_name, shipped_score
from worldbatch.pack.options import Cells, PackOptions
from worldbatch.pack.tables import BoxColumn, MoveColumn, SourceKind, StackField
from worldbatch.pack.training import MANY_SLOTS
from worldbatch.util.errors import unknown

DEFAULT_BUDGET = 768  # the most rollouts for one box

_MAX_FLOOR_CELLS = 1024
_MAX_LAYERS = 128
_SLOTS_PER_BIN = 64
_STACK_GROWTH = 64  # slots
_LIGHTEST = 1e-6  # of the greatest density. A load of no mass would have no centre.
_BEAM_WIDTH = 32
# With room for more boxes than this, how the bins end is too far off to tell candidates apart.
_SAMPLING_BOXES = 32
# With room for more than this, rollouts are long and tell little, so fewer are played.
_FULL_BUDGET_BOXES = 8
_USABLE = 7 / 8  # of a bin: some of it always stays empty
# The volume, in mean items, that one unit of score is worth. A cut's score knows that items come
# to fit the holes that earlier ones left. Samples from other cuts do not, so it weighs more.
_PRIOR_WEIGHTS = {"rs": 0.03, "cut1": 0.2, "cut2": 0.1, None: 0.1}
_CRITIC_PRIOR_WEIGHTS = {"rs": 0.006, "cut1": 0.03, "cut2": 0.03}  # its returns are less noisy
_CRITIC_MARGIN = 12  # of score: with a critic, a candidate this far behind the best is not tried


class PlannerState(NamedTuple):
    """All that the planner may know, in cells."""

    heights: NDArray[np.int16]  # [bins, length, width]
    last_box: NDArray[np.int16]  # [BoxColumn]
    known: Items  # the item to be placed, and those that will follow it
    seen: Items  # to resample from, where no generator is named
    volume: int  # of what the bins hold
    stack: Stack


class GridPlanner:
    """A rollout algorithm (Tesauro and Galperin, 1996) on top of the trained policy's score.

    Beam search over the known items proposes paths of moves, and successive halving picks one by
    Monte Carlo rollouts. `options.items` names a generator, or is None. Without a `score` it
    takes a shipped one.
    """

    def __init__(self, options: PackOptions, budget: int, score: Score | None = None) -> None:
        slots = MANY_SLOTS if score and options.stability != "paper" else _SLOTS_PER_BIN
        self._options = replace(options, placement_slots=slots * options.bins, preview=1)
        self._budget = budget
        self._sampler: ItemSampler | None = None
        self._generator = options.items if options.items in _PRIOR_WEIGHTS else None
        self._score = score or shipped_score(score_name(self._generator, options.rotation))
        self._critic = None if score else shipped_critic(replace(options, items=self._generator))
        if self._generator:
            source = ItemSource.of(options)
            sizes = tuple(source.min_size), tuple(source.max_size), tuple(source.step)
            self._sampler = sampler_for(self._generator, options.bin, options.bins, *sizes)
        self._rollouts: dict[tuple[int, ...], Rollouts] = {}

    def choose(
        self, state: PlannerState, allowed: Callable[[int], bool] | None = None
    ) -> int | None:
        """Return a feasible action that is also `allowed`, or None if there is none."""
        rollouts = self._rollouts_for(state)
        rollouts.set_root(state.heights, state.last_box, state.known, state.stack)
        _, paths, scores = rollouts.expand(EMPTY_PATH)
        if allowed and len(paths):
            kept = np.array([allowed(action) for action in _first_actions(paths).tolist()])
            if not kept.any():
                return next(filter(allowed, rollouts.feasible_actions().tolist()), None)
            paths = paths[kept]
            scores = scores[kept]
        if len(paths) < 2:
            return int(_first_actions(paths)[0]) if len(paths) else None
        if self._critic and len(state.known) == 1:
            return self._search_with_critic(self._critic, state, rollouts, paths, scores)
        return self._search(state, rollouts, paths, scores)

    def _search_with_critic(
        self, critic: Critic, state: PlannerState, rollouts: Rollouts, paths: Ints, scores: Floats
    ) -> int:
        """Rollouts are short however empty the bin is, so every box gets the whole budget."""
        is_close = scores > scores.max() - _CRITIC_MARGIN
        paths = paths[is_close]
        play = functools.partial(rollouts.estimate, critic=critic, packed=state.volume)
        simulate = self._simulator(state, paths, CRITIC_DEPTH, play)
        logits = scores[is_close].astype(float)
        prior_weight = _CRITIC_PRIOR_WEIGHTS[self._options.items]
        best = search.successive_halving(logits, simulate, self._budget, prior_weight)
        return int(_first_actions(paths)[best])

    def _simulator(
        self,
        state: PlannerState,
        paths: Ints,
        sampled: int,
        play: Callable[[Ints, Items], search.Numbers],
    ) -> search.Simulate:
        """Return what plays some of the paths on common sequences of `sampled` items."""
        sampler = self._sampler or BootstrapSampler(state.seen)
        volume = state.volume + int(volumes(state.known).sum())
        # The stream follows from the state, so a plan repeats after an undo or a restore.
        rng = np.random.default_rng([self._options.seed, volume])

        def simulate(arms: NDArray[np.intp], count: int) -> search.Numbers:
            samples = sampler.sample(rng, (count, sampled), state.known[-1], volume)
            common = np.tile(samples, (len(arms), 1, 1))
            returns = play(paths[arms].repeat(count, axis=0), common)
            return returns.reshape(-1, count) / sampler.mean_volume

        return simulate

    def _search(self, state: PlannerState, rollouts: Rollouts, paths: Ints, scores: Floats) -> int:
        """Return the best action among paths of one move."""
        sampler = self._sampler or BootstrapSampler(state.seen)
        upcoming = state.known[1 : HORIZON + 1]
        free = _USABLE * self._options.bins * math.prod(self._options.bin) - state.heights.sum()
        boxes_left = max(free / sampler.mean_volume, _FULL_BUDGET_BOXES)
        sampled = HORIZON - len(upcoming) if boxes_left <= _SAMPLING_BOXES else 0
        prior_weight = _PRIOR_WEIGHTS[self._generator]
        if not sampled:
            prior_weight /= len(state.known) ** 2  # the score knows of one item only
            simulate = self._simulator(state, paths, sampled, rollouts.simulate)
            best = search.best_of_known(scores.astype(float), simulate, self._budget, prior_weight)
            return int(_first_actions(paths)[best])
        if self._budget:
            for _ in state.known[1:MAX_DEPTH]:
                paths, scores = _beam_search_step(rollouts, paths, scores)
        simulate = self._simulator(state, paths, sampled, rollouts.simulate)
        actions = _first_actions(paths)
        shared = actions if paths.shape[1] > 1 else None
        budget = math.ceil(self._budget * (_FULL_BUDGET_BOXES / boxes_left) ** 2)
        logits = scores.astype(float)
        best = search.successive_halving(logits, simulate, budget, prior_weight, shared)
        return int(actions[best])

    def _rollouts_for(self, state: PlannerState) -> Rollouts:
        """Features are measured in grains, which grow if larger items turn up."""
        options = self._options
        sizes = sizes_of(np.vstack([state.seen, state.known]))
        longest = sizes_of(state.seen).max(axis=0)
        if self._generator:
            sizes = np.vstack([sizes, options.min_item, options.item_step])
            longest = options.max_item
        if self._score.max_item and self._score.bin == options.bin:
            longest = np.maximum(longest, self._score.max_item)
        grains = [math.ceil(side / 5) for side in np.minimum(longest, max(options.bin))]
        step = np.gcd(np.gcd.reduce(sizes), grains).tolist()
        needed = len(state.stack.densities) + HORIZON + 1 if options.stability == "stack" else 0
        stack_slots = _STACK_GROWTH * math.ceil(needed / _STACK_GROWTH)
        key = *grains, *step, stack_slots
        if key not in self._rollouts:
            source = ItemSource(SourceKind.RS, step, [5 * n for n in grains], NO_SEQUENCES, step)
            self._rollouts = {key: Rollouts(options, source, self._score, stack_slots)}
        return self._rollouts[key]


def _first_actions(paths: Ints) -> Ints:
    return paths[:, 0, MoveColumn.ACTION]


def _beam_search_step(rollouts: Rollouts, paths: Ints, scores: Floats) -> tuple[Ints, Floats]:
    """Extend the best paths by the next known item, unless it fits after none of them.

    A path scores the sum of its moves' scores, so one in which every item sits well comes first.
    """
    beam = np.argsort(-scores, kind="stable")[:_BEAM_WIDTH]
    parents, children, gains = rollouts.expand(paths[beam])
    return (children, scores[beam][parents] + gains) if len(children) else (paths, scores)


class PlannerPolicy:
    """Plays each row of an env as a `Packer` would that is given the row's items one by one.

    It expects the env's generator, unless `expect` names another. Of sequences that were given it
    knows nothing, and resamples the items of the episode. `policy` is as for a `Packer`.
    """

    def __init__(
        self, env: Any, budget: int | None = None, expect: str | None = None, policy: Any = None
    ) -> None:
        if expect is not None and not is_generator(expect):
            raise unknown("generator to expect", expect, GENERATORS)
        items = expect or (env.options.items if is_generator(env.options.items) else None)
        options = replace(env.options, items=items, device="cpu")
        self._env: PackEnv = env
        score = None if policy is None else Score.of(policy)
        # With no rule, placements that keep the one of the shipped scores come first.
        is_free = options.stability == "none" and score is None
        rules: list[Any] = ["paper", "none"] if is_free else [options.stability]
        budget = DEFAULT_BUDGET if budget is None else budget
        self._planners = [GridPlanner(replace(options, stability=r), budget, score) for r in rules]
        self._densities: list[list[float]] = [[] for _ in range(env.num_envs)]
        self._seen: list[list[Items]] = [[] for _ in range(env.num_envs)]

    def __call__(self, obs: Any, info: Mapping[str, Any]) -> NDArray[np.int64]:
        heights = self._env.heights()
        actions = np.zeros(self._env.num_envs, np.int64)
        last_boxes, items, packed, counts = self._env.read("last_box", "items", "volume", "count")
        stacks, densities = self._env.read("stack", "densities")
        for row in np.flatnonzero(info["active"]):
            known = items[row][is_item(items[row])]
            past = self._seen[row][: counts[row]]
            self._seen[row] = [*past, known[0]]
            seen = np.array([*past, *known])
            self._densities[row][counts[row] :] = densities[row, :1]
            stack = Stack(stacks[row, :, : counts[row]], np.array(self._densities[row], np.float32))
            state = PlannerState(
                heights[row], last_boxes[row], known, seen, int(packed[row]), stack
            )
            chosen = (planner.choose(state) for planner in self._planners)
            actions[row] = next((action for action in chosen if action is not None), 0)
        return actions


@dataclass(frozen=True)
class Grid:
    """A discretisation of bins whose boxes are all whole numbers of one cell."""

    bin: Cells
    cell: Fraction  # in the user's unit

    @classmethod
    def fitting(
        cls, bin: Size, sides: Iterable[float], cell: Fraction | int | None = None
    ) -> Self | None:
        """Return the grid with this cell, or else the coarsest, if every side is whole on it."""
        exact = [_as_fraction(side) for side in {*bin, *sides}]
        scale = math.lcm(*(side.denominator for side in exact))
        common = Fraction(math.gcd(*(int(side * scale) for side in exact)), scale)
        size = Fraction(cell or common)
        length, width, height = (int(_as_fraction(side) / size) for side in bin)
        return None if common % size else cls((length, width, height), size)

    @classmethod
    def like(cls, cells: Cells, bin: Size, sides: Iterable[float]) -> Self | None:
        """Return the grid on which the bin has these cells, if every side is whole on it."""
        grid = cls.fitting(bin, sides, _as_fraction(bin[0]) / cells[0])
        return grid if grid and grid.bin == cells else None

    @property
    def is_small(self) -> bool:
        length, width, height = self.bin
        return length * width <= _MAX_FLOOR_CELLS and height <= _MAX_LAYERS

    def planner_state(
        self, loads: Sequence[Load], last: int | None, known: Sequence[Box], seen: Iterable[Box]
    ) -> PlannerState:
        """Describe bins in cells. `last` is the index in `loads` of the one last added to."""
        heights = np.zeros((len(loads), *self.bin[:2]), np.int16)
        last_box = np.zeros(len(BoxColumn), np.int16)
        volume = 0
        stacked = []
        for index, load in enumerate(loads):
            boxes = self._cells([(*pose.position, *pose.size) for pose in load.poses]).tolist()
            for x, y, z, length, width, height in boxes:
                heights[index, x : x + length, y : y + width] = z + height
                volume += length * width * height
                stacked.append((index, x, y, x + length, y + width, z, z + height))
            if index == last:
                last_box[:] = index, *boxes[-1]
        densities = _densities([*(box for load in loads for box in load.boxes), known[0]])
        stack = Stack(np.array(stacked, np.int32).reshape(-1, len(StackField)).T, densities)
        items = self._items(known), self._items(list(seen))
        return PlannerState(heights, last_box, *items, volume, stack)

    def decode(self, loads: Sequence[Load], box: Box, action: int, orientations: int) -> Choice:
        """Return where an action puts a box, in the user's unit."""
        shape = (len(loads), orientations, *self.bin[:2])
        index, orientation, *corner = map(int, np.unravel_index(action, shape))
        x, y = (int_if_whole(float(each * self.cell)) for each in corner)
        return Choice(index, loads[index].lower(box, x, y, orientation))

    def _items(self, boxes: Sequence[Box]) -> Items:
        # Any side that no bin can hold is as good as another, and this one fits in int16.
        sizes = self._cells([box.size for box in boxes]).clip(1, max(self.bin) + 1)
        bits = [_orientation_bits(box.vertical, box.turns) for box in boxes]
        return np.column_stack([sizes, bits]).astype(np.int16)

    def _cells(self, lengths: Sequence[Sequence[float]]) -> Items:
        return np.ceil(np.divide(lengths, float(self.cell)) - 1e-6).astype(np.int64)


def _densities(boxes: Sequence[Box]) -> Floats:
    """Return densities as shares of the greatest. Without weights they are equal."""
    densities = np.array([(box.weight or 0) / box.volume for box in boxes])
    return np.asarray(np.maximum(densities / (densities.max() or 1), _LIGHTEST), np.float32)


@functools.cache
def _orientation_bits(vertical: tuple[bool, bool, bool], turns: bool) -> int:
    box = Box((1, 1, 1), vertical=vertical, turns=turns)
    return sum(box.allows(index) << index for index in range(len(ORIENTATIONS)))


@functools.lru_cache(maxsize=4096)
def _as_fraction(side: float) -> Fraction:
    """Take a number for the decimal that it prints as."""
    return Fraction(str(side))
