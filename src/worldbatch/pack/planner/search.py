"""Spends a budget of rollouts on finding the best of some candidates."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.float64]
# From some candidates and a number of new futures, the outcome of each candidate in each future:
# the volume that was packed, in mean items.
Play: TypeAlias = Callable[[NDArray[np.intp], int], Numbers]

_FIELDS = (8, 4, 2)  # the candidates in each round
_LINE_FIELDS = (32, 12, 4)  # the same where several candidates begin with one move
_HOPELESS = 0.8  # mean items: a candidate whose score is worth this much less is not even tried


def best_candidate(
    scores: Numbers, play: Play, budget: int, trust: float, moves: NDArray[np.int32] | None = None
) -> int:
    """Narrow the field round by round. All candidates meet the same futures, so luck cancels.

    Args:
        scores: The logarithm of each candidate's odds before any rollout.
        trust: The outcome that one unit of score is worth. Rollouts alone are too noisy.
        moves: Where candidates are lines of moves, the first of each. Only that one is made.
    """
    field = np.argsort(-scores, kind="stable")
    field = field[trust * (scores[field[0]] - scores[field]) <= _HOPELESS]
    totals = np.zeros(len(scores))
    futures = 0
    sizes = _FIELDS if moves is None else _LINE_FIELDS
    firsts = np.arange(len(scores)) if moves is None else moves
    for rounds_left, size in zip(range(len(sizes), 0, -1), sizes, strict=True):
        field = field[:size]
        count = budget // rounds_left // size
        if (firsts[field] == firsts[field[0]]).all() or not count:
            continue
        totals[field] += play(field, count).sum(axis=1)
        futures = futures + count
        budget = budget - count * size
        field = field[np.argsort(-totals[field] / futures - trust * scores[field], kind="stable")]
    return int(field[0])


def best_of_known(scores: Numbers, play: Play, budget: int, trust: float) -> int:
    """The same where there is only one future."""
    field = np.argsort(-scores, kind="stable")[: max(min(budget, _FIELDS[0]), 1)]
    if len(field) == 1:
        return int(field[0])
    return int(field[np.argmax(play(field, 1)[:, 0] + trust * scores[field])])
