"""Plans on height maps, with the env's own rules and features."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.tables import Floats, Ints
from worldbatch.pack import tables
from worldbatch.pack.items import Supply
from worldbatch.pack.options import PackOptions
from worldbatch.pack.planner import forecasts, search
from worldbatch.pack.planner.forecasts import Forecast, Items
from worldbatch.pack.planner.rollouts import DEPTH, HORIZON, NO_MOVES, Rollouts
from worldbatch.pack.planner.score import score_name, shipped_score

BUDGET = 768  # the most rollouts for one box
_SLOTS = 64  # a bin
_BEAM = 32  # the lines that are continued by the next known item
# With room for more boxes than this, how the bins end is too far off to tell candidates apart.
_ENDGAME = 32
_CRUNCH = 8  # with room for more, rollouts are long and tell little, so fewer are played
_USABLE = 7 / 8  # of a bin: some of it always stays empty
# The volume, in mean items, that one unit of score is worth. A cut's score knows that items come
# to fit the holes that earlier ones left. Futures from other cuts do not, so it is trusted more.
TRUST = {"rs": 0.03, "cut1": 0.2, "cut2": 0.1, None: 0.1}


class Situation(NamedTuple):
    """All that the planner may know.

    Attributes:
        last_box: As in `tables.State`.
        known: The item to be placed, and those that will follow it.
        seen: Items to draw futures from, where no generator is named.
        volume: Of what the bins hold.
    """

    heights: NDArray[np.int16]
    last_box: NDArray[np.int16]
    known: Items
    seen: Items
    volume: int


class GridPlanner:
    """Chooses an env's action. `options.items` names a generator, or is None."""

    def __init__(self, options: PackOptions, budget: int) -> None:
        self._options = replace(options, placement_slots=_SLOTS * options.bins, preview=1)
        self._budget = budget
        self._forecast: Forecast | None = None
        self._kind = options.items if options.items in TRUST else None
        if self._kind:
            supply = Supply.of(options)
            ranges = tuple(supply.least), tuple(supply.most)
            self._forecast = forecasts.of_generator(self._kind, options.bin, options.bins, *ranges)
        self._rollouts: dict[tuple[int, ...], Rollouts] = {}

    def choose(
        self,
        situation: Situation,
        allowed: Callable[[int], bool] | None = None,
    ) -> int | None:
        """Return a legal action that is also `allowed`, or None if there is none."""
        rollouts = self._rollouts_for(situation)
        rollouts.start(situation.heights, situation.last_box, situation.known)
        _, lines, scores = rollouts.extend(NO_MOVES)
        if allowed and len(lines):
            kept = np.array([allowed(action) for action in lines[:, 0, 0].tolist()])
            if not kept.any():
                return next(filter(allowed, rollouts.legal_actions().tolist()), None)
            lines = lines[kept]
            scores = scores[kept]
        if len(lines) < 2:
            return int(lines[0, 0, 0]) if len(lines) else None

        forecast = self._forecast or forecasts.Resampled(situation.seen)
        upcoming = situation.known[1 : HORIZON + 1]
        free = _USABLE * self._options.bins * math.prod(self._options.bin) - situation.heights.sum()
        room = max(free / forecast.mean_volume, _CRUNCH)
        guessed = HORIZON - len(upcoming) if room <= _ENDGAME else 0
        volume = situation.volume + int(forecasts.volumes(situation.known).sum())

        # The stream follows from the situation, so a plan repeats after an undo or a restore.
        rng = np.random.default_rng([self._options.seed, volume])

        def play(field: NDArray[np.intp], count: int) -> search.Numbers:
            guesses = forecast.draw(rng, (count, guessed), situation.known[-1], volume)
            volumes = rollouts.play(
                lines[field].repeat(count, axis=0), np.tile(guesses, (len(field), 1, 1))
            )
            return volumes.reshape(-1, count) / forecast.mean_volume

        trust = TRUST[self._kind]
        budget = self._budget
        if not guessed:
            trust /= len(situation.known) ** 2  # the score knows of one item only
            return int(lines[search.best_of_known(scores.astype(float), play, budget, trust), 0, 0])
        for _ in situation.known[1:DEPTH] if budget else ():
            lines, scores = _continued(rollouts, lines, scores)
        moves = lines[:, 0, 0] if lines.shape[1] > 1 else None
        budget = math.ceil(budget * (_CRUNCH / room) ** 2)
        best = search.best_candidate(scores.astype(float), play, budget, trust, moves)
        return int(lines[best, 0, 0])

    def _rollouts_for(self, situation: Situation) -> Rollouts:
        """Features are measured in grains, which grow if larger items turn up."""
        options = self._options
        longest = options.max_item if self._kind else situation.seen[:, :3].max(axis=0)
        most = tuple(5 * math.ceil(side / 5) for side in np.minimum(longest, max(options.bin)))
        if most not in self._rollouts:
            name = score_name(self._kind, options.rotation)
            supply = Supply(tables.RS, (1, 1, 1), most, np.zeros((0, 0, 4), np.int16))
            self._rollouts = {most: Rollouts(options, supply, shipped_score(name))}
        return self._rollouts[most]


def _continued(rollouts: Rollouts, lines: Ints, scores: Floats) -> tuple[Ints, Floats]:
    """Continue the best lines by the next known item, unless it fits after none of them.

    A line scores the sum of its moves' scores, so one in which every item sits well comes first.
    """
    beam = np.argsort(-scores, kind="stable")[:_BEAM]
    parents, longer, gains = rollouts.extend(lines[beam])
    return (longer, scores[beam][parents] + gains) if len(longer) else (lines, scores)
