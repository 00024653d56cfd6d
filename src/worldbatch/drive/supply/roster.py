"""Shares a batch's rows out among worlds, and says which scenes each world shows."""

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


class Roster:
    """Fills rows scene by scene, over and over. The last world takes the rows that are left.

    Args:
        sizes: The rows that each scene can fill, all of them positive.
        rows: By default, one world for each scene.
    """

    def __init__(self, sizes: Counts, rows: int | None) -> None:
        self.sizes = sizes
        ends = np.cumsum(sizes)
        self.rows = rows or int(ends[-1])
        # Plain arithmetic, so that planning a huge batch takes no memory.
        rounds, rest = divmod(self.rows - 1, int(ends[-1]))
        self.last_scene = int(np.searchsorted(ends, rest, side="right"))
        self.worlds = rounds * len(sizes) + self.last_scene + 1
        self.last_rows = rest + 1 - int(ends[self.last_scene] - sizes[self.last_scene])

    def home_scenes(self) -> Counts:
        return np.arange(self.worlds) % len(self.sizes)

    def world_rows(self) -> Counts:
        return np.append(self.sizes[self.home_scenes()[:-1]], self.last_rows)

    def scenes_by_size(self) -> Counts:
        return np.argsort(self.sizes, kind="stable")

    def pools(self) -> Counts:
        """Return the range of `scenes_by_size` that each world draws from, `[worlds, 2]`.

        Where scenes outnumber worlds, each scene goes to the worlds whose size is closest to its
        own. So every scene comes up, and few rows are spare.
        """
        own = np.argsort(self.scenes_by_size())[self.home_scenes()]
        pools = np.stack([own, own + 1], axis=1)
        if self.worlds >= len(self.sizes):
            return pools
        world_sizes, group = np.unique(self.world_rows(), return_inverse=True)
        borders = np.sqrt(world_sizes[:-1] * world_sizes[1:])
        cuts = np.array([0, *np.searchsorted(np.sort(self.sizes), borders), len(self.sizes)])
        drawn = np.stack([cuts[group], cuts[group + 1]], axis=1)
        return np.where(np.diff(drawn) > 0, drawn, pools)
