"""Best-arm identification: spends a budget of Monte Carlo rollouts on the best candidate."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.float64]
# From some arms (indices of candidates) and a number of item sequences to sample, the return of
# each arm on each sequence, `[arms, sequences]`: the packed volume, in mean items.
Simulate: TypeAlias = Callable[[NDArray[np.intp], int], Numbers]

_ARMS = (8, 4, 2)  # in each round
_PATH_ARMS = (32, 12, 4)  # the same where several arms begin with one action
_PRUNE_MARGIN = 0.8  # mean items: an arm whose prior is this far behind the best is never tried


def successive_halving(
    scores: Numbers,
    simulate: Simulate,
    budget: int,
    prior_weight: float,
    first_actions: NDArray[np.int32] | None = None,
) -> int:
    """Return the best arm, by successive halving (Karnin et al., 2013) with common random numbers.

    Each round takes an equal share of the budget that is left, and ranks its arms by
    mean return + prior_weight · score. They all meet the same sampled item sequences, so most of
    the noise cancels in their differences.

    Args:
        scores: The policy's logit for each arm.
        budget: The most rollouts.
        prior_weight: The return that one unit of score is worth. Rollouts alone are too noisy.
        first_actions: Where arms are paths of moves, the first of each. Only that one is made, so
            a round whose arms agree on it is skipped.
    """
    arms = np.argsort(-scores, kind="stable")
    arms = arms[prior_weight * (scores[arms[0]] - scores[arms]) <= _PRUNE_MARGIN]
    totals = np.zeros(len(scores))
    samples = 0
    sizes = _ARMS if first_actions is None else _PATH_ARMS
    actions = np.arange(len(scores)) if first_actions is None else first_actions
    for rounds_left, size in zip(range(len(sizes), 0, -1), sizes, strict=True):
        arms = arms[:size]
        count = budget // rounds_left // size
        if (actions[arms] == actions[arms[0]]).all() or not count:
            continue
        totals[arms] += simulate(arms, count).sum(axis=1)
        samples += count
        budget -= count * size
        values = totals[arms] / samples + prior_weight * scores[arms]
        arms = arms[np.argsort(-values, kind="stable")]
    return int(arms[0])


def best_of_known(scores: Numbers, simulate: Simulate, budget: int, prior_weight: float) -> int:
    """Return the best arm where only known items are played, so one rollout each is exact."""
    arms = np.argsort(-scores, kind="stable")[: max(min(budget, _ARMS[0]), 1)]
    if len(arms) == 1:
        return int(arms[0])
    return int(arms[np.argmax(simulate(arms, 1)[:, 0] + prior_weight * scores[arms])])
