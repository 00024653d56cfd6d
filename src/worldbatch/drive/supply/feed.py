"""Scenes that are streamed from a store.

Each world has two rooms in the model. While it runs in one, a thread copies its next scene into
the other. Before a world can restart, the caller makes sure that this is done, or does it.
"""

import functools

import numpy as np

from worldbatch.core.episodes import OVER
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare import Recipe
from worldbatch.drive.prepare.objects import count_unsized
from worldbatch.drive.store import StoredScenes, version_1
from worldbatch.drive.store.layout import checksum
from worldbatch.drive.store.packing import FITS_KERNELS
from worldbatch.drive.supply.base import Supply
from worldbatch.drive.supply.decks import Decks
from worldbatch.drive.supply.errands import Errands
from worldbatch.drive.supply.shelf import Shelf
from worldbatch.drive.tables import SIZES, Bytes, Longs, Model, State
from worldbatch.jit.atomics import copy_bytes
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Ints
from worldbatch.runtime.runner import Runner
from worldbatch.util.locks import ForkSafeLock

_CELLS = SIZES.index("cells")
_LISTED = SIZES.index("listed")
_OBJECTS = SIZES.index("objects")
# These count each time that a scene is shown.
_COUNTED = "objects_dropped", "agents_starting_in_violation", "objects_without_size"


class Feed(Supply):
    """Plans its worlds from `sizes`, the rows that the store expects each scene to fill."""

    scenes: StoredScenes

    def __init__(
        self, scenes: StoredScenes, sizes: Longs, rows: int, options: DriveOptions
    ) -> None:
        self.scenes = scenes
        self._store = scenes.store
        self._recipe = Recipe.of(options)
        self._sizes = scenes.store.rows["sizes"]
        self._violators = scenes.store.rows["violators"]
        used = np.flatnonzero(sizes)
        index = scenes.store.rows[scenes.numbers[used]]
        self._decks = Decks(sizes[used], index["tables_bytes"], rows, options.seed)
        self._dealt = used[self._decks.cards]
        self.rows = rows
        self.worlds = len(self._decks.lengths)
        self.most_rows = int(self._decks.world_rows.max())
        needs = scenes.store.sizes(scenes.numbers[used])
        needs[:, _LISTED] = self._recipe.grid.most_listed(
            needs[:, _CELLS], version_1.RECIPE.grid, needs[:, _LISTED]
        )
        self.shelf = Shelf(np.repeat(self._decks.largest(needs), 2, axis=0))
        self.is_layered = bool(index["is_layered"].any())
        self.shortest_log = int(index["steps"].min())
        self.longest_log = int(index["steps"].max())
        self.numbers = np.full(2 * self.worlds, -1)
        self.counts = {
            "scenes_skipped": len(sizes) - len(used),
            **dict.fromkeys(_COUNTED, 0),
        }
        self._wanted = [-1] * len(self.numbers)  # the scene that each room is to hold
        self._left_out = [(0, 0, 0)] * len(self.numbers)  # by `_COUNTED`
        self._episodes = np.full(self.worlds, -1)  # that each world was last seen in
        self._is_ready = np.zeros(self.worlds, bool)  # for the episode after that
        self._must_look = False  # whether a world may have restarted since it was last seen
        self._is_ready_made = FITS_KERNELS and self._recipe == version_1.RECIPE
        self._restarts_at_once = options.autoreset_mode in ("same_step", "SameStep")
        self._errands = Errands()
        self._locks = [ForkSafeLock() for _ in self.numbers]

    def values(self) -> dict[str, int]:
        dealt = self.scenes.numbers[self._dealt]
        return super().values() | {
            "streamed": True,
            "store": self._store.digest,
            "decks": checksum(dealt),
        }

    def held_bytes(self) -> dict[str, int]:
        return {"the store's index": 2 * self._store.rows.nbytes}

    def fill(self, model: Model) -> None:
        super().fill(model)
        model.first_row[1:] = np.cumsum(self._decks.world_rows)
        if self._is_ready_made:
            self._sections = np.array([_located(model, each) for each in version_1.SECTIONS])

    def before_step(self, model: Model, state: State, runner: Runner) -> None:
        self.look_ahead(model, state, runner)  # if Ctrl-C cut the last step short of it
        runner.download(("phase",))
        # Most steps restart nobody, and bytes tell so many times faster than NumPy does.
        if self._restarts_at_once or OVER in state.phase.tobytes():
            self._must_look = True
            due = ((state.phase == OVER) | self._restarts_at_once) & ~self._is_ready
            for world in due.nonzero()[0].tolist():
                self._furnish(model, state, runner, world, state.episode.item(world) + 1)
            self._is_ready |= due

    def before_reset(self, model: Model, state: State, runner: Runner) -> None:
        runner.download(("episode", "stream", "first_draw"))
        seeded = state.episode < 0
        state.first_draw[seeded] = state.stream[seeded] >> 16
        self._episodes[seeded] = -1
        runner.upload(("first_draw",))
        self._must_look = True
        for world in np.flatnonzero(state.reset_wanted).tolist():
            self._furnish(model, state, runner, world, state.episode.item(world) + 1)

    def after_restore(self, model: Model, state: State, runner: Runner) -> None:
        for world, episode in enumerate(state.episode.tolist()):
            self._furnish(model, state, runner, world, episode)
        self._episodes[:] = -1
        self._must_look = True
        self.look_ahead(model, state, runner)

    def look_ahead(self, model: Model, state: State, runner: Runner) -> None:
        """Order the next scene of each world that has just restarted."""
        if not self._must_look:
            return
        runner.download(("episode",))
        rooms = []
        later = []
        for world in (state.episode != self._episodes).nonzero()[0].tolist():
            self._is_ready[world] = False
            self._episodes[world] = episode = state.episode.item(world)
            for name, count in zip(_COUNTED, self._left_out[_room(world, episode)], strict=True):
                self.counts[name] += count
            rooms.append(self._order(state, world, episode + 1))
            later.append(self._scene_of(state, world, episode + 2))
        if rooms:
            self._errands.add(functools.partial(self._work_ahead, model, rooms, later))
        self._must_look = False

    def close(self) -> None:
        self._errands.close()

    def _order(self, state: State, world: int, episode: int) -> int:
        """Note which scene an episode shows, and return its room."""
        room = _room(world, episode)
        self._wanted[room] = self._scene_of(state, world, episode)
        return room

    def _scene_of(self, state: State, world: int, episode: int) -> int:
        return self._dealt.item(self._decks.place(world, state.first_draw.item(world) + episode))

    def _furnish(
        self, model: Model, state: State, runner: Runner, world: int, episode: int
    ) -> None:
        room = self._order(state, world, episode)
        self._bring_in(model, room)
        runner.upload_model(self.shelf.parts(room))

    def _work_ahead(self, model: Model, rooms: list[int], later: list[int]) -> None:
        if self._is_ready_made:  # fitting a scene would hold the interpreter
            for room in rooms:
                self._bring_in(model, room)
        for number in later:
            self._store.expect(self.scenes.numbers.item(number))

    def _bring_in(self, model: Model, room: int) -> None:
        with self._locks[room]:
            if (number := self._wanted[room]) == self.numbers.item(room):
                return
            stored = self.scenes.numbers.item(number)
            self.numbers[room] = -1
            if self._is_ready_made:
                record = np.frombuffer(self._store.tables(stored), np.uint8)
                _scatter(record, self._sections, self.shelf.starts[room], self._sizes[stored])
                left_out = 0, self._violators.item(stored)
            else:
                prepared = self._store.prepared(stored)
                prepared = prepared.fitted(self._recipe, lambda: self.scenes[number])
                self.shelf.put(model, room, prepared.tables)
                left_out = prepared.dropped, prepared.violators
            first = self.shelf.starts.item(room, _OBJECTS)
            marks = model.marks[first : first + model.object_count.item(room)]
            self._left_out[room] = *left_out, count_unsized(marks)
            self.numbers[room] = number


def _room(world: int, episode: int) -> int:
    return 2 * world + episode % 2


def _located(model: Model, section: version_1.Section) -> tuple[int, int, int, int]:
    """Return what `_scatter` needs of a section."""
    address = getattr(model, section.name).ctypes.data
    in_index = (*version_1.SIZES, "scenes").index(section.size)
    return address, SIZES.index(section.size), in_index, section.entry_bytes


@host_kernel
def _scatter(record: Bytes, sections: Longs, starts: Longs, sizes: Ints) -> None:
    """Copy a record's arrays to a room, which `starts` places. `sizes` are those of the index."""
    source = int(np.int64(record.ctypes.data))
    for address, in_starts, in_index, entry_bytes in sections:
        length = entry_bytes * (sizes[in_index] if in_index < len(sizes) else 1)
        copy_bytes(address + starts[in_starts] * entry_bytes, source, length)
        source += length
