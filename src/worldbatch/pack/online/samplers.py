"""Samplers of the item sequences that rollouts play after the known items."""

import functools
import math
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.env import PackEnv
from worldbatch.pack.items import is_item, sizes_of
from worldbatch.pack.options import Cells
from worldbatch.pack.stages.item_queue import ANY_ORIENTATION, piece_sizes
from worldbatch.pack.tables import ITEM_COLUMNS, ItemColumn

Items: TypeAlias = NDArray[np.int16]  # [..., ItemColumn]

_LIBRARY_ITEMS = 2**17
_NEIGHBOURS = 128


class ItemSampler(Protocol):
    mean_volume: float

    def sample(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        """Return `[sequences, length]` items to follow `last`, with which `volume` has arrived."""


class UniformSampler:
    """Independent sides, each uniform in its range, as in RS."""

    def __init__(self, min_size: Cells, max_size: Cells, step: Cells) -> None:
        self._least = *min_size, ANY_ORIENTATION
        self._step = *step, 0
        self._counts = *(np.subtract(max_size, min_size) // step + 1), 1
        self.mean_volume = math.prod(np.add(min_size, max_size) / 2)

    def sample(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        steps = rng.integers(self._counts, size=(*shape, ITEM_COLUMNS))
        return np.asarray(self._least + steps * self._step, np.int16)


class BootstrapSampler:
    """Draws with replacement from some items, such as those seen so far."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self.mean_volume = float(volumes(items).mean())

    def sample(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        return self._items[rng.integers(len(self._items), size=shape)]


class NearestNeighbourSampler:
    """The rest of other sequences, from where they had the same item after about the same volume.

    In a cut, sizes depend on what came before and on how much is left.
    """

    def __init__(self, sequences: Items) -> None:
        self._sequences = sequences
        owners, steps = np.nonzero(is_item(sequences))
        keys = _size_keys(sequences[owners, steps])
        so_far = volumes(sequences).cumsum(axis=1)[owners, steps]
        order = np.lexsort((so_far, keys))
        self._owners = owners[order]
        self._steps = steps[order]
        self._keys = keys[order]
        self._volumes = so_far[order]
        self.mean_volume = float(volumes(sequences).sum() / len(order))

    def sample(
        self, rng: np.random.Generator, shape: tuple[int, int], last: Items, volume: int
    ) -> Items:
        count, length = shape
        first, end = np.searchsorted(self._keys, _size_keys(last) + np.arange(2))
        if first == end:  # no sequence has that item
            first = 0
            end = len(self._keys)
        nearest = np.argsort(abs(self._volumes[first:end] - volume), kind="stable")[:_NEIGHBOURS]
        picks = first + rng.choice(nearest, count)
        steps = self._steps[picks, None] + 1 + np.arange(length)
        steps = steps.clip(max=self._sequences.shape[1] - 1)
        return np.asarray(self._sequences[self._owners[picks, None], steps])


def volumes(items: Items) -> NDArray[np.int64]:
    return np.asarray(sizes_of(items).prod(axis=-1, dtype=np.int64))


def _size_keys(items: Items) -> NDArray[np.int64]:
    """Return one number for each size, which a rotation about the vertical does not change."""
    sides = items.astype(np.int64)
    length = sides[..., ItemColumn.LENGTH]
    width = sides[..., ItemColumn.WIDTH]
    footprint = np.minimum(length, width) << 32 | np.maximum(length, width) << 16
    return np.asarray(footprint | sides[..., ItemColumn.HEIGHT])


@functools.lru_cache(maxsize=8)
def sampler_for(
    generator: str, bin: Cells, bins: int, min_size: Cells, max_size: Cells, step: Cells = (1, 1, 1)
) -> ItemSampler:
    """Return the sampler of a named generator. For a cut, the env generates a library."""
    if generator == "rs":
        return UniformSampler(min_size, max_size, step)
    count = _LIBRARY_ITEMS * math.prod(np.add(min_size, max_size) / 2) / (bins * math.prod(bin))
    with PackEnv(
        items=generator,
        bin=bin,
        bins=bins,
        min_item=min_size,
        max_item=max_size,
        num_envs=max(round(count), 1),
        placement_slots=0,
        threads=1,
    ) as env:
        env.reset(seed=0)
        (pieces,) = env.read("pieces")
    sizes = piece_sizes(bin, pieces)
    library = np.dstack([sizes, ANY_ORIENTATION * is_item(sizes)])
    return NearestNeighbourSampler(library.astype(np.int16))
