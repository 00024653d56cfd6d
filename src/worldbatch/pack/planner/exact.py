"""Plans in real units, on the exact contents of each bin."""

import math
import pickle
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.orders.load import Load, Spot
from worldbatch.pack.orders.rules import Box
from worldbatch.pack.planner import search

_COST = 32  # of a rollout here, in rollouts on a grid
_ENDGAME = 24  # the most boxes for which there may be room when futures are guessed
_LONGEST_PREVIEW = 8
_TRUST = 0.1  # the volume, in mean boxes, by which a spot must beat the one ranked before it


def choose(
    loads: Sequence[Load],
    known: Sequence[Box],
    seen: Sequence[Box],
    budget: int,
    seed: int,
) -> tuple[int, Spot] | None:
    """Return a place in `loads` and a spot for the first known box. Earlier bins come first."""
    box = known[0]
    upcoming = known[1 : _LONGEST_PREVIEW + 1]
    options = [(index, spot) for index, load in enumerate(loads) for spot in load.candidates(box)]
    mean_volume = math.fsum(each.volume for each in seen) / len(seen)
    free = sum((1 - load.utilisation) * math.prod(load.size) for load in loads)
    guessed = _ENDGAME if free <= _ENDGAME * mean_volume else 0
    if len(options) < 2 or not (upcoming or guessed):
        return options[0] if options else None
    rng = np.random.default_rng([seed, sum(map(len, loads))])
    frozen = pickle.dumps(loads)

    def outcome(option: int, future: Sequence[Box]) -> float:
        copies = pickle.loads(frozen)
        (index, spot) = options[option]
        copies[index].add(box, spot)
        return _volume_packed(copies, future) / mean_volume

    def play(field: NDArray[np.intp], count: int) -> search.Numbers:
        picks = rng.integers(len(seen), size=(count, guessed))
        futures = [[*upcoming, *(seen[pick] for pick in row)] for row in picks]
        return np.array([[outcome(option, future) for future in futures] for option in field])

    find = search.best_candidate if guessed else search.best_of_known
    return options[find(-np.arange(len(options), dtype=float), play, budget // _COST, _TRUST)]


def _volume_packed(loads: Sequence[Load], boxes: Sequence[Box]) -> float:
    """Give each box its best spot in the first bin that has one, until a box fits nowhere."""
    volume = 0.0
    for box in boxes:
        for load in loads:
            if spot := load.choose(box):
                load.add(box, spot)
                break
        else:
            break
        volume += box.volume
    return volume
