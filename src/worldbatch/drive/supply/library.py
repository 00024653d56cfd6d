"""Scenes that are all held in memory."""

from collections.abc import Sequence

import numpy as np

from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare import Prepared
from worldbatch.drive.prepare.objects import count_unsized
from worldbatch.drive.scene import Scene
from worldbatch.drive.supply.base import Supply, nobody_to_control
from worldbatch.drive.supply.roster import Roster
from worldbatch.drive.supply.shelf import Shelf
from worldbatch.drive.tables import Model


class Library(Supply):
    """Puts every scene that has anyone to control into the model, once."""

    def __init__(
        self, scenes: Sequence[Scene], every: list[Prepared], options: DriveOptions
    ) -> None:
        self.scenes = scenes
        sizes = np.array([each.rows(options.added_cars) for each in every], np.int64)
        self.numbers = np.flatnonzero(sizes)
        if not len(self.numbers):
            raise nobody_to_control(options, len(every))
        self.prepared = [every[number] for number in self.numbers]
        self._roster = Roster(sizes[self.numbers], options.num_envs)
        self.rows = self._roster.rows
        self.worlds = self._roster.worlds
        self.most_rows = int(sizes.max())
        self.shelf = Shelf(np.array([list(each.sizes.values()) for each in self.prepared]))
        self.is_layered = any(each.tables.is_layered[0] for each in self.prepared)
        logs = [int(each.tables.last_frame[0]) for each in self.prepared]
        self.shortest_log = min(logs)
        self.longest_log = max(logs)
        self.counts = {
            "scenes_skipped": len(every) - len(self.numbers),
            "objects_dropped": sum(each.dropped for each in every),
            "agents_starting_in_violation": sum(each.violators for each in every),
            "objects_without_size": sum(count_unsized(each.tables.marks) for each in every),
        }

    def held_bytes(self) -> dict[str, int]:
        scenes = (
            sum(scene.nbytes for scene in set(self.scenes)) if isinstance(self.scenes, tuple) else 0
        )
        return {"loaded scenes": scenes + sum(each.nbytes for each in set(self.prepared))}

    def fill(self, model: Model) -> None:
        super().fill(model)
        roster = self._roster
        model.first_row[1:] = np.cumsum(roster.world_rows())
        model.home_scene[:] = roster.home_scenes()
        model.pool[:] = roster.pools()
        model.scenes_by_size[:] = roster.scenes_by_size()
        for room, prepared in enumerate(self.prepared):
            self.shelf.put(model, room, prepared.tables)
