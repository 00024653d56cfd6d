"""Scenes that are streamed from a store.

Each world has two rooms in the model. While it runs in one, the other gets its next scene, so a
world can restart in the middle of a step.
"""

import numpy as np

from worldbatch.core.runner import Runner
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare import Recipe
from worldbatch.drive.store import StoredScenes
from worldbatch.drive.store.layout import checksum
from worldbatch.drive.store.packing import SECTIONS
from worldbatch.drive.supply.base import Supply
from worldbatch.drive.supply.decks import Decks
from worldbatch.drive.supply.shelf import Shelf
from worldbatch.drive.tables import SIZES, Longs, Model, State

_CELLS, _LISTED = SIZES.index("cells"), SIZES.index("listed")


class Feed(Supply):
    """Plans its worlds from `sizes`, the rows that the store expects each scene to fill."""

    is_streamed = True
    scenes: StoredScenes

    def __init__(
        self, scenes: StoredScenes, sizes: Longs, rows: int, options: DriveOptions
    ) -> None:
        self.scenes, self._store, self._recipe = scenes, scenes.store, Recipe.of(options)
        self._used = np.flatnonzero(sizes)
        index = scenes.store.rows[scenes.numbers[self._used]]
        self._decks = Decks(sizes[self._used], index["tables_bytes"], rows, options.seed)
        self.rows, self.worlds = rows, len(self._decks.lengths)
        self.most_rows = int(self._decks.world_rows.max())
        needs = index["sizes"].astype(np.int64)
        needs[:, _LISTED] = self._recipe.grid.most_listed(needs[:, _CELLS], needs[:, _LISTED])
        self.shelf = Shelf(np.repeat(self._decks.largest(needs), 2, axis=0))
        self.is_layered = bool(index["is_layered"].any())
        self.shortest_log = int(index["steps"].min())
        self.numbers = np.full(2 * self.worlds, -1)
        self._episodes = np.full(self.worlds, -1)  # for which each world's rooms were stocked
        self._is_ready_made = self._recipe == Recipe()
        self._dropped = self._violators = 0
        self._first_counts = {"scenes_skipped": len(sizes) - len(self._used)}

    @property
    def counts(self) -> dict[str, int]:  # type: ignore[override]
        """Objects are counted each time that their scene is brought in."""
        brought = {
            "objects_dropped": self._dropped,
            "agents_starting_in_violation": self._violators,
        }
        return self._first_counts | brought

    def values(self) -> dict[str, int]:
        dealt = self.scenes.numbers[self._used[self._decks.cards]]
        return super().values() | {"store": self._store.digest, "decks": checksum(dealt)}

    def held_bytes(self) -> dict[str, int]:
        return {"the store's index": 2 * self._store.rows.nbytes}

    def fill(self, model: Model) -> None:
        super().fill(model)
        model.first_row[1:] = np.cumsum(self._decks.world_rows)
        self._targets = [
            getattr(model, each.name).reshape(-1).view(np.uint8).data for each in SECTIONS
        ]

    def stock(self, model: Model, state: State, runner: Runner, *, anew: bool) -> None:
        runner.download(("episode",))
        if anew:
            runner.download(("stream", "first_draw"))
            seeded = state.episode < 0
            state.first_draw[seeded] = state.stream[seeded] >> 16
            runner.upload(("first_draw",))
        for world in np.flatnonzero((state.episode != self._episodes) | anew).tolist():
            episode, first = int(state.episode[world]), int(state.first_draw[world])
            for each in range(max(episode, 0), episode + 2):
                room, number = 2 * world + each % 2, self._drawn(world, first + each)
                if self.numbers[room] != number:
                    self._bring_in(model, room, number)
                    runner.upload_model(self.shelf.parts(room))
                    self._store.read_ahead(
                        self.scenes.numbers[self._drawn(world, first + each + 1)]
                    )
            self._episodes[world] = episode

    def _drawn(self, world: int, draw: int) -> int:
        return int(self._used[self._decks.card(world, draw)])

    def _bring_in(self, model: Model, room: int, number: int) -> None:
        stored, self.numbers[room] = int(self.scenes.numbers[number]), -1
        if self._is_ready_made:
            self._copy(room, stored)
            self._violators += int(self._store.rows["violators"][stored])
        else:
            prepared = self._store.prepared(stored).fitted(
                self._recipe, lambda: self.scenes[number]
            )
            self.shelf.put(model, room, prepared.tables)
            self._violators += prepared.violators
            self._dropped += prepared.dropped
        self.numbers[room] = number

    def _copy(self, room: int, stored: int) -> None:
        counts, starts = (
            [*self._store.rows["sizes"][stored].tolist(), 1],
            self.shelf.starts[room].tolist(),
        )
        with self._store.tables(stored) as content:
            offset = 0
            for target, (_, size, entry_bytes) in zip(self._targets, SECTIONS, strict=True):
                start, length = starts[size] * entry_bytes, counts[size] * entry_bytes
                target[start : start + length] = content[offset : offset + length]
                offset += length
