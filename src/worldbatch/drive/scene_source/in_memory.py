"""Scenes that are all held in memory, and their assignment to worlds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare import Prepared
from worldbatch.drive.prepare.objects import count_unsized
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene_source.base import SceneBuffer, SceneSource, nobody_to_control
from worldbatch.drive.tables import Model

Counts = NDArray[np.int64]


class WorldAssignment:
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


class InMemoryScenes(SceneSource):
    """Puts every scene that has anyone to control into the model, once."""

    def __init__(
        self, scenes: Sequence[Scene], every: list[Prepared], options: DriveOptions
    ) -> None:
        self.scenes = scenes
        sizes = np.array([each.rows(options.added_cars) for each in every], np.int64)
        self.numbers = np.flatnonzero(sizes)
        if not len(self.numbers):
            raise nobody_to_control(options, every)
        self.prepared = [every[number] for number in self.numbers]
        self._assignment = WorldAssignment(sizes[self.numbers], options.num_envs)
        self.rows = self._assignment.rows
        self.worlds = self._assignment.worlds
        self.most_rows = int(sizes.max())
        self.buffer = SceneBuffer(np.array([list(each.sizes.values()) for each in self.prepared]))
        self.is_layered = any(each.tables.is_layered[0] for each in self.prepared)
        logs = [int(each.tables.last_frame[0]) for each in self.prepared]
        self.shortest_log = min(logs)
        self.longest_log = max(logs)
        self.counts = {
            "scenes_skipped": len(every) - len(self.numbers),
            "objects_dropped": sum(each.dropped for each in every),
            "agents_starting_in_violation": sum(each.violators for each in every),
            "objects_without_size": sum(count_unsized(each.tables.flags) for each in every),
        }

    def held_bytes(self) -> dict[str, int]:
        scenes = (
            sum(scene.nbytes for scene in set(self.scenes)) if isinstance(self.scenes, tuple) else 0
        )
        return {"loaded scenes": scenes + sum(each.nbytes for each in set(self.prepared))}

    def fill(self, model: Model) -> None:
        super().fill(model)
        assignment = self._assignment
        model.first_row[1:] = np.cumsum(assignment.world_rows())
        model.home_scene[:] = assignment.home_scenes()
        model.pool[:] = assignment.pools()
        model.scenes_by_size[:] = assignment.scenes_by_size()
        for slot, prepared in enumerate(self.prepared):
            self.buffer.put(model, slot, prepared.tables)
