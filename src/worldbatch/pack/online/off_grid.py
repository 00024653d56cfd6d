"""Online planning in real units, where no grid fits: rollouts of the exact placement heuristic."""

import math
import pickle
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.boxes import Box
from worldbatch.pack.exact.load import Load, Pose
from worldbatch.pack.online import search

_ROLLOUT_COST = 32  # in rollouts on a grid
_SAMPLED_BOXES = 24  # in a rollout. With room for more than this, none are sampled.
_MAX_LOOKAHEAD = 8
_PRIOR_WEIGHT = 0.1  # the volume, in mean boxes, by which a pose must beat the one ranked before it


class Choice(NamedTuple):
    """Where a box goes."""

    open_bin: int  # an index into the open bins, and not the bin's number
    pose: Pose


def choose_off_grid(
    loads: Sequence[Load], known: Sequence[Box], seen: Sequence[Box], budget: int, seed: int
) -> Choice | None:
    """Choose for the first known box, with later ones resampled from `seen`.

    A candidate's prior is its rank: earlier bins first, and then by the heuristic's score.
    """
    box = known[0]
    upcoming = known[1 : _MAX_LOOKAHEAD + 1]
    candidates = [
        Choice(index, pose) for index, load in enumerate(loads) for pose in load.candidates(box)
    ]
    mean_volume = math.fsum(each.volume for each in seen) / len(seen)
    free = sum((1 - load.utilisation) * math.prod(load.size) for load in loads)
    sampled = _SAMPLED_BOXES if free <= _SAMPLED_BOXES * mean_volume else 0
    if len(candidates) < 2 or not (upcoming or sampled):
        return candidates[0] if candidates else None
    rng = np.random.default_rng([seed, sum(map(len, loads))])
    frozen = pickle.dumps(loads)

    def roll_out(first: Choice, sequence: Sequence[Box]) -> float:
        copies = pickle.loads(frozen)
        copies[first.open_bin].add(box, first.pose)
        return _first_fit_volume(copies, sequence) / mean_volume

    def simulate(arms: NDArray[np.intp], count: int) -> search.Numbers:
        picks = rng.integers(len(seen), size=(count, sampled))
        sequences = [[*upcoming, *(seen[pick] for pick in row)] for row in picks]
        return np.array([[roll_out(candidates[arm], each) for each in sequences] for arm in arms])

    find = search.successive_halving if sampled else search.best_of_known
    scores = -np.arange(len(candidates), dtype=float)
    return candidates[find(scores, simulate, budget // _ROLLOUT_COST, _PRIOR_WEIGHT)]


def _first_fit_volume(loads: Sequence[Load], boxes: Sequence[Box]) -> float:
    """Load each box into the first bin that takes it, until one fits nowhere."""
    volume = 0.0
    for box in boxes:
        if not any(load.try_add(box) for load in loads):
            break
        volume += box.volume
    return volume
