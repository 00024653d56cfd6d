"""Deals the scenes of a store out among worlds."""

import numpy as np

from worldbatch.drive.tables import Longs


def count_worlds(sizes: Longs, rows: int) -> int:
    """Return how many worlds share these rows, if each shows scenes of about its own size."""
    return max(round(rows / sizes.mean()), 1)


class Decks:
    """Each world goes round a shuffled deck of its own, and so every scene comes up in turn.

    A deck's scenes are alike in agents and in bytes, so that few rows and little room are spare.

    Args:
        sizes: The rows that each scene can fill, all of them positive.

    Attributes:
        cards: The decks one after another.
        bounds: Where each world's deck starts, and last where the last one ends.
    """

    def __init__(self, sizes: Longs, nbytes: Longs, rows: int, seed: int) -> None:
        worlds = count_worlds(sizes, rows)
        ranked = np.lexsort((nbytes, sizes))
        self.bounds = np.arange(worlds + 1) * len(sizes) // worlds
        self.lengths = np.diff(self.bounds)
        decks = np.repeat(np.arange(worlds), self.lengths)
        self.cards = ranked[np.argsort(decks + np.random.default_rng(seed).random(len(decks)))]
        # Every world has one row, and the others are shared out by what the decks can fill.
        more = np.cumsum(np.add.reduceat(sizes[self.cards], self.bounds[:-1]) / self.lengths - 1)
        ends = np.rint(more / more[-1] * (rows - worlds)) if more[-1] else np.zeros(worlds)
        self.world_rows = np.diff(ends, prepend=0).astype(np.int64) + 1

    def largest(self, values: Longs) -> Longs:
        """Return the maximum over each deck of `values [scenes, ...]`."""
        return np.maximum.reduceat(values[self.cards], self.bounds[:-1])

    def place(self, world: int, draw: int) -> int:
        """Return where in `cards` a world's draw lies."""
        return int(self.bounds.item(world) + draw % self.lengths.item(world))
