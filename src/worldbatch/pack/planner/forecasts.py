"""Guesses at the items that will follow the known ones."""

import functools
import math
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.env import PackEnv
from worldbatch.pack.options import Cells
from worldbatch.pack.stages.conveyor import ANY_ORIENTATION
from worldbatch.pack.stages.cutting import piece_sizes

Items: TypeAlias = NDArray[np.int16]  # [..., 4], as in `tables`

_LIBRARY_ITEMS = 2**17
_NEIGHBOURS = 128


class Forecast(Protocol):
    mean_volume: float

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        """Return `[futures, length, 4]` items to follow `last`, with which `volume` has come."""


class Uniform:
    """Independent sides, each uniform in its range."""

    def __init__(self, least: Cells, most: Cells) -> None:
        self._range = (*least, ANY_ORIENTATION), (*most, ANY_ORIENTATION)
        self.mean_volume = math.prod(np.add(least, most) / 2)

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        return rng.integers(*self._range, (*shape, 4), endpoint=True).astype(np.int16)


class Resampled:
    """Independent draws from some items, such as those seen so far."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self.mean_volume = float(volumes(items).mean())

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        return self._items[rng.integers(len(self._items), size=shape)]


class Continued:
    """The rest of other sequences, from where they had the same item after about the same volume.

    In a cut, sizes depend on what came before and on how much is left.
    """

    def __init__(self, sequences: Items) -> None:
        self._sequences = sequences
        owners, places = np.nonzero(sequences[..., 0])
        kinds = _kinds(sequences[owners, places])
        so_far = volumes(sequences).cumsum(axis=1)[owners, places]
        order = np.lexsort((so_far, kinds))
        self._owners = owners[order]
        self._places = places[order]
        self._kinds = kinds[order]
        self._volumes = so_far[order]
        self.mean_volume = float(volumes(sequences).sum() / len(order))

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        first, end = np.searchsorted(self._kinds, _kinds(last) + np.arange(2))
        if first == end:
            first = 0
            end = len(self._kinds)
        nearest = np.argsort(abs(self._volumes[first:end] - volume), kind="stable")[:_NEIGHBOURS]
        picks = first + rng.choice(nearest, shape[0])
        places = self._places[picks, None] + 1 + np.arange(shape[1])
        places = places.clip(max=self._sequences.shape[1] - 1)
        return np.asarray(self._sequences[self._owners[picks, None], places])


def volumes(items: Items) -> NDArray[np.int64]:
    return np.asarray(items[..., :3].prod(axis=-1, dtype=np.int64))


def _kinds(items: Items) -> NDArray[np.int64]:
    """Return one number for each size, which a turn about the vertical does not change."""
    sides = items.astype(np.int64)
    return np.asarray(sides[..., :2].min(-1) << 32 | sides[..., :2].max(-1) << 16 | sides[..., 2])


@functools.lru_cache(maxsize=8)
def of_generator(name: str, bin: Cells, bins: int, least: Cells, most: Cells) -> Forecast:
    if name == "rs":
        return Uniform(least, most)
    count = _LIBRARY_ITEMS * math.prod(np.add(least, most) / 2) / (bins * math.prod(bin))
    options = {"bin": bin, "bins": bins, "min_item": least, "max_item": most, "items": name}
    with PackEnv(num_envs=max(round(count), 1), placement_slots=0, threads=1, **options) as env:
        env.reset(seed=0)
        sizes = piece_sizes(bin, env.read("pieces")[0])
    return Continued(np.dstack([sizes, ANY_ORIENTATION * (sizes[..., 0] > 0)]).astype(np.int16))
