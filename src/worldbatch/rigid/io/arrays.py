"""The shapes in which the tables hold runs, ranges and poses."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.rigid.math import HUGE

Numbers: TypeAlias = NDArray[Any]


def starts(lengths: Iterable[int]) -> Numbers:
    """Return CSR offsets: where each run starts, and then where the last one ends."""
    return np.cumsum([0, *lengths])


def joined(runs: Sequence[ArrayLike], *entry: int) -> Numbers:
    """Return runs end to end, even if there are none. `entry` is the shape of an entry."""
    return np.concatenate([np.zeros((0, *entry)), *(np.reshape(run, (-1, *entry)) for run in runs)])


def ranges(limited: Numbers, bounds: Numbers) -> Numbers:
    """Return bounds `[n, 2]`, which are ±`HUGE` where they are not limited."""
    return np.where(limited[:, None], bounds.clip(-HUGE, HUGE), [-HUGE, HUGE])


def poses(position: Numbers, orientation: Numbers) -> Numbers:
    return np.concatenate([position, orientation], axis=-1)


def rotated(quat: Numbers, vector: Numbers) -> Numbers:
    twice = 2 * np.cross(quat[..., 1:], vector)
    return np.asarray(vector + quat[..., :1] * twice + np.cross(quat[..., 1:], twice))
