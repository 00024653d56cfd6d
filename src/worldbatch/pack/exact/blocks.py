"""The search over blocks: beams of growing width, and ruin and recreate between them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.exact.bin_state import Limits, empty_bin
from worldbatch.pack.exact.block_choice import (
    PLACED_BLOCK,
    make_catalogue,
    steady_priorities,
    tight_priorities,
)
from worldbatch.pack.exact.block_rollouts import TALLY, Checker, roll_out_children, unpacked
from worldbatch.pack.exact.search import CALL_WORK, VALUE_DECIMALS, BoxTypes, Search, solution_of
from worldbatch.pack.exact.steadiness import unsteadiness, work_to_judge

_MAX_CHILDREN = 256
_MAX_KEPT_BLOCKS = 500_000  # in the rollouts of one node's children
_MAX_RUINED = 0.7  # of the blocks, beside those that they carry
_CAUTION = 0.2  # the weight of `unsteadiness` against a solution's value


class _Schedule(NamedTuple):
    growth: float  # of the width, from one beam to the next
    repair_share: float  # of a beam's work, that ruin and recreate gets after it
    repair_width: int


_TO_FILL = _Schedule(growth=1.5, repair_share=0.7, repair_width=3)
_TO_STEADY = _Schedule(growth=2.0, repair_share=0.3, repair_width=5)


class _Rollout(NamedTuple):
    score: float
    blocks: NDArray[Any]  # of PLACED_BLOCK


class BlockSearch(Search):
    """Beam search with greedy rollouts and a growing width, after Araya and Riff (2014).

    A node is the blocks chosen so far, and its score is that of the solution which greedy choices
    after it lead to. Each beam draws its own priorities for those choices. After it, parts of the
    leading solution are taken out, and narrow beams fill them again.

    Args:
        overhang: How far blocks may reach beyond the floor.
        steady: Whether to score steadiness too, and so to go on when every box is in.
    """

    def __init__(
        self, types: BoxTypes, limits: Limits, overhang: float, *, steady: bool = False
    ) -> None:
        super().__init__(types, limits, ends_when_complete=not steady)
        self._is_steady = steady
        self._random = np.random.default_rng(0)
        self._catalogue = make_catalogue(types, limits, overhang)
        has_load_limits = bool(np.isfinite(types.variants[:, -1]).any())
        is_loose = limits.gap > 0 or overhang > 0 or limits.min_support < 1
        is_checked = has_load_limits or is_loose or limits.door
        self._checker = Checker(
            is_checked, self._state, empty_bin(limits, self._boxes), empty_bin(limits, self._boxes)
        )
        children = min(max(_MAX_KEPT_BLOCKS // self._boxes, 2), _MAX_CHILDREN)
        self._rollouts = np.empty((children, self._boxes + 1), PLACED_BLOCK)
        self._tallies = np.zeros(children, TALLY)
        self._leader = _Rollout(-math.inf, self._rollouts[0, :0])
        self._best_rank = (False, -math.inf)  # whether it is complete, and its score
        self._is_exhaustive = False  # whether the last beam left no node out

    def _explore(self) -> Iterator[None]:
        totals = self._state.totals[0]
        schedule = _TO_STEADY if self._is_steady else _TO_FILL
        width = 1
        while True:
            start = totals["work"]
            if width > 1 or self._is_steady:
                self._draw_priorities()
            yield from self._beam_search(self._leader.blocks[:0], width)
            if self._is_exhaustive and width > 1:
                return
            end = totals["work"] + schedule.repair_share * (totals["work"] - start)
            while totals["work"] < end and len(self._leader.blocks):
                self._draw_priorities()
                yield from self._beam_search(self._ruined(), min(width, schedule.repair_width))
            width = math.ceil(schedule.growth * width)

    def _draw_priorities(self) -> None:
        draw = steady_priorities if self._is_steady else tight_priorities
        self._catalogue = self._catalogue._replace(priorities=draw(self._catalogue, self._random))
        self._state.totals[0]["work"] += 2 * CALL_WORK

    def _ruined(self) -> NDArray[Any]:
        """Return the leading solution without the blocks around a point, and all above them."""
        random = self._random
        blocks = self._leader.blocks
        count = 1 + int(len(blocks) * _MAX_RUINED * random.random() ** 2)
        if self._state.limits.door or np.ptp(self._types.stop):  # only the end can be loaded anew
            return blocks[:-count]
        x, y, x_end, y_end = (blocks[edge] for edge in ("x", "y", "x_end", "y_end"))
        seed = random.integers(len(blocks))
        distance = np.abs((x + x_end) / 2 - random.uniform(x[seed], x_end[seed]))
        distance += np.abs((y + y_end) / 2 - random.uniform(y[seed], y_end[seed]))
        is_ruined = np.zeros(len(blocks), bool)
        is_ruined[
            np.argsort(distance - random.uniform(0, 1.5) * blocks["top"], kind="stable")[:count]
        ] = True
        for index in range(len(blocks)):
            if is_ruined[index]:
                crosses = (
                    (x < x_end[index])
                    & (x_end > x[index])
                    & (y < y_end[index])
                    & (y_end > y[index])
                )
                is_ruined[index:] |= crosses[index:]
        return blocks[~is_ruined]

    def _beam_search(self, root: NDArray[Any], width: int) -> Iterator[None]:
        self._is_exhaustive = True
        beam = [root]
        while beam:
            children: dict[float, NDArray[Any]] = {}
            for parent in beam:
                rows = self._rollouts[: width + 1 if len(parent) else width * width]
                count = roll_out_children(
                    self._catalogue, self._checker, parent, rows, self._tallies
                )
                self._is_exhaustive &= count < len(rows)
                for child in range(count):
                    score = self._judge(child)
                    if score not in children:  # an equal score is most often an equal load
                        children[score] = rows[child, : len(parent) + 1].copy()
                yield
            self._is_exhaustive &= len(children) <= width
            beam = [children[score] for score in sorted(children, reverse=True)[:width]]

    def _judge(self, child: int) -> float:
        """Return the score of a child's rollout, and keep the rollout if it leads."""
        types = self._types
        limits = self._state.limits
        count, boxes, value, _, _ = self._tallies[child].tolist()
        blocks = self._rollouts[child, :count]
        score: float = value
        if self._is_steady:
            placed, variants = unpacked(blocks, types.variants, limits.gap)
            score -= _CAUTION * unsteadiness(placed, types.mass[types.type_of[variants]], limits)
            self._state.totals[0]["work"] += work_to_judge(boxes)
        score = round(score, VALUE_DECIMALS)
        if score >= self._leader.score:
            self._leader = _Rollout(score, blocks.copy())
        if (rank := (boxes == self._boxes, score)) > self._best_rank:
            self._best_rank = rank
            self.best = solution_of(value, *unpacked(blocks, types.variants, limits.gap))
        return score
