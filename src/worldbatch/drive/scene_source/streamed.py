"""Scenes that are streamed from a store, with double buffering.

Each world has two slots in the model. While it runs in one, a prefetch thread copies its next scene
into the other. Before a world can restart, the caller waits for that copy, or makes it itself.

Where the env's options differ from the stored ones, control is assigned or the road grid is built
again at each change of scene. Under `same_step` autoreset any step may end a world, so the step
after a restart waits for the copy.

Scenes are copied, and not read in place, so that a damaged file cannot crash a kernel and the same
path serves CUDA.
"""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from worldbatch.core.episodes import OVER
from worldbatch.drive.options import DriveOptions, prepare_options
from worldbatch.drive.prepare.control import without_violators
from worldbatch.drive.prepare.objects import count_unsized
from worldbatch.drive.scene_source.base import SceneBuffer, SceneSource
from worldbatch.drive.store import StoredScenes, format
from worldbatch.drive.store.format import checksum
from worldbatch.drive.store.reader import FITS_KERNELS, UNSTORED
from worldbatch.drive.tables import SIZES, Bytes, Longs, Model, State
from worldbatch.jit.atomics import copy_bytes
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Ints
from worldbatch.runtime.runner import Runner
from worldbatch.util.errors import Error
from worldbatch.util.locks import ForkSafeLock

_IDLE_SECONDS = 1.0  # after which the thread ends, so that an env that is dropped leaves none

_CELLS = SIZES.index("cells")
_LISTED = SIZES.index("listed")
_OBJECTS = SIZES.index("objects")
# These count each time that a scene is shown.
_COUNTED = "objects_dropped", "agents_starting_in_violation", "objects_without_size"


def count_worlds(sizes: Longs, rows: int) -> int:
    """Return how many worlds share these rows, if each shows scenes of about its own size."""
    return max(round(rows / sizes.mean()), 1)


class SceneSampler:
    """Samples without replacement: each world cycles through a shuffled bucket of its own.

    Scenes are bucketed by their count of agents and their size, to minimise padding.

    Args:
        sizes: The rows that each scene can fill, all of them positive.

    Attributes:
        order: The buckets one after another.
        bounds: Where each world's bucket starts, and last where the last one ends.
    """

    def __init__(self, sizes: Longs, nbytes: Longs, rows: int, seed: int) -> None:
        worlds = count_worlds(sizes, rows)
        ranked = np.lexsort((nbytes, sizes))
        self.bounds = np.arange(worlds + 1) * len(sizes) // worlds
        self.lengths = np.diff(self.bounds)
        buckets = np.repeat(np.arange(worlds), self.lengths)
        self.order = ranked[np.argsort(buckets + np.random.default_rng(seed).random(len(buckets)))]
        # Every world has one row, and the others are shared out by what the buckets can fill.
        more = np.cumsum(np.add.reduceat(sizes[self.order], self.bounds[:-1]) / self.lengths - 1)
        ends = np.rint(more / more[-1] * (rows - worlds)) if more[-1] else np.zeros(worlds)
        self.world_rows = np.diff(ends, prepend=0).astype(np.int64) + 1

    def largest(self, values: Longs) -> Longs:
        """Return the maximum over each bucket of `values [scenes, ...]`."""
        return np.maximum.reduceat(values[self.order], self.bounds[:-1])

    def place(self, world: int, draw: int) -> int:
        """Return where in `order` a world's draw lies."""
        return int(self.bounds.item(world) + draw % self.lengths.item(world))


class Prefetcher:
    """Runs tasks in order, on a thread that exists while there are any.

    This is best-effort: a task may be late, be lost in a fork, or fail silently. On a miss the
    caller loads synchronously.
    """

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._waiting: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()

    def add(self, task: Callable[[], object]) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._waiting = queue.SimpleQueue()
            self._thread = threading.Thread(
                target=_run, args=(self._waiting,), name="worldbatch-scenes", daemon=True
            )
            self._thread.start()
        self._waiting.put(task)

    def close(self) -> None:
        if self._thread and self._thread.is_alive():
            with contextlib.suppress(queue.Empty):
                while True:
                    self._waiting.get_nowait()
            self._waiting.put(None)
            self._thread.join()


def _run(waiting: queue.SimpleQueue[Callable[[], object] | None]) -> None:
    with contextlib.suppress(queue.Empty):
        while task := waiting.get(timeout=_IDLE_SECONDS):
            with contextlib.suppress(Error):
                task()
            del task


class StreamedScenes(SceneSource):
    """Plans its worlds from `sizes`, the rows that the store expects each scene to fill."""

    scenes: StoredScenes

    def __init__(
        self, scenes: StoredScenes, sizes: Longs, rows: int, options: DriveOptions
    ) -> None:
        self.scenes = scenes
        self._store = scenes.store
        self._prepare_options = prepare_options(options)
        self._sizes = scenes.store.rows["sizes"]
        used = np.flatnonzero(sizes)
        index = scenes.store.rows[scenes.numbers[used]]
        self._sampler = SceneSampler(sizes[used], index["tables_bytes"], rows, options.seed)
        self._assigned = used[self._sampler.order]
        self.rows = rows
        self.worlds = len(self._sampler.lengths)
        self.most_rows = int(self._sampler.world_rows.max())
        needs = scenes.store.sizes(scenes.numbers[used])
        needs[:, _LISTED] = self._prepare_options.grid.most_listed(
            needs[:, _CELLS], format.STORED_OPTIONS.grid, needs[:, _LISTED]
        )
        self.buffer = SceneBuffer(np.repeat(self._sampler.largest(needs), 2, axis=0))
        self.is_layered = bool(index["is_layered"].any())
        self.shortest_log = int(index["steps"].min())
        self.longest_log = int(index["steps"].max())
        self.numbers = np.full(2 * self.worlds, -1)
        self.counts = {
            "scenes_skipped": len(sizes) - len(used),
            **dict.fromkeys(_COUNTED, 0),
        }
        self._wanted = [-1] * len(self.numbers)  # the scene that each slot is to hold
        self._left_out = [(0, 0, 0)] * len(self.numbers)  # by `_COUNTED`
        self._episodes = np.full(self.worlds, -1)  # that each world was last seen in
        self._is_ready = np.zeros(self.worlds, bool)  # for the episode after that
        self._may_have_restarted = False  # any world, since it was last seen
        control = replace(self._prepare_options.control, safety_margin=0.0)
        is_as_stored = self._prepare_options._replace(control=control) == format.STORED_OPTIONS
        self._uses_stored_tables = FITS_KERNELS and is_as_stored
        self._restarts_at_once = options.autoreset_mode in ("same_step", "SameStep")
        self._prefetcher = Prefetcher()
        self._locks = [ForkSafeLock() for _ in self.numbers]

    def values(self) -> dict[str, int]:
        assigned = self.scenes.numbers[self._assigned]
        return super().values() | {
            "streamed": True,
            "store": self._store.digest,
            "sample_order": checksum(assigned),
        }

    def held_bytes(self) -> dict[str, int]:
        return {"the store's index": 2 * self._store.rows.nbytes}

    def fill(self, model: Model) -> None:
        super().fill(model)
        model.first_row[1:] = np.cumsum(self._sampler.world_rows)
        if self._uses_stored_tables:
            self._sections = np.array([_located(model, each) for each in format.SECTIONS])

    def before_step(self, model: Model, state: State, runner: Runner) -> None:
        self.prefetch(model, state, runner)  # if Ctrl-C cut the last step short of it
        runner.download(("phase",))
        # Most steps restart nobody, and bytes tell so many times faster than NumPy does.
        if self._restarts_at_once or OVER in state.phase.tobytes():
            self._may_have_restarted = True
            due = ((state.phase == OVER) | self._restarts_at_once) & ~self._is_ready
            for world in due.nonzero()[0].tolist():
                self._ensure_loaded(model, state, runner, world, state.episode.item(world) + 1)
            self._is_ready |= due

    def before_reset(self, model: Model, state: State, runner: Runner) -> None:
        runner.download(("episode", "stream", "first_draw"))
        seeded = state.episode < 0
        state.first_draw[seeded] = state.stream[seeded] >> 16
        self._episodes[seeded] = -1
        runner.upload(("first_draw",))
        self._may_have_restarted = True
        for world in np.flatnonzero(state.reset_wanted).tolist():
            self._ensure_loaded(model, state, runner, world, state.episode.item(world) + 1)

    def after_restore(self, model: Model, state: State, runner: Runner) -> None:
        for world, episode in enumerate(state.episode.tolist()):
            self._ensure_loaded(model, state, runner, world, episode)
        self._episodes[:] = -1
        self._may_have_restarted = True
        self.prefetch(model, state, runner)

    def prefetch(self, model: Model, state: State, runner: Runner) -> None:
        """Request the next scene of each world that has just restarted."""
        if not self._may_have_restarted:
            return
        runner.download(("episode",))
        slots = []
        later = []
        for world in (state.episode != self._episodes).nonzero()[0].tolist():
            self._is_ready[world] = False
            self._episodes[world] = episode = state.episode.item(world)
            for name, count in zip(_COUNTED, self._left_out[_slot_of(world, episode)], strict=True):
                self.counts[name] += count
            slots.append(self._request(state, world, episode + 1))
            later.append(self._scene_of(state, world, episode + 2))
        if slots:
            self._prefetcher.add(functools.partial(self._load_ahead, model, slots, later))
        self._may_have_restarted = False

    def close(self) -> None:
        self._prefetcher.close()

    def _request(self, state: State, world: int, episode: int) -> int:
        """Note which scene an episode shows, and return its slot."""
        slot = _slot_of(world, episode)
        self._wanted[slot] = self._scene_of(state, world, episode)
        return slot

    def _scene_of(self, state: State, world: int, episode: int) -> int:
        draw = state.first_draw.item(world) + episode
        return self._assigned.item(self._sampler.place(world, draw))

    def _ensure_loaded(
        self, model: Model, state: State, runner: Runner, world: int, episode: int
    ) -> None:
        slot = self._request(state, world, episode)
        self._load(model, slot)
        runner.upload_model(self.buffer.parts(slot))

    def _load_ahead(self, model: Model, slots: list[int], later: list[int]) -> None:
        if self._uses_stored_tables:  # preparing a scene again would hold the GIL
            for slot in slots:
                self._load(model, slot)
        for number in later:
            self._store.expect(self.scenes.numbers.item(number))

    def _load(self, model: Model, slot: int) -> None:
        with self._locks[slot]:
            if (number := self._wanted[slot]) == self.numbers.item(slot):
                return
            stored = self.scenes.numbers.item(number)
            self.numbers[slot] = -1
            if self._uses_stored_tables:
                left_out = 0, self._copy_in(model, slot, stored)
            else:
                prepared = self._store.prepared(stored)
                prepared = prepared.with_options(self._prepare_options, lambda: self.scenes[number])
                self.buffer.put(model, slot, prepared.tables)
                left_out = prepared.dropped, prepared.violators
            first = self.buffer.starts.item(slot, _OBJECTS)
            flags = model.flags[first : first + model.object_count.item(slot)]
            self._left_out[slot] = *left_out, count_unsized(flags)
            self.numbers[slot] = number

    def _copy_in(self, model: Model, slot: int, stored: int) -> int:
        """Copy a record to a slot, add what it lacks, and return its count of violators."""
        content = self._store.tables(stored)
        record = np.frombuffer(content, np.uint8)
        _scatter(record, self._sections, self.buffer.starts[slot], self._sizes[stored])
        prepared = self._store.prepared(stored, content)
        self.buffer.put_some(
            model, slot, {name: getattr(prepared.tables, name) for name in UNSTORED}
        )
        if not self._prepare_options.control.safety_margin:
            return prepared.violators
        changed = without_violators(prepared.tables, self._prepare_options.control)
        self.buffer.put_some(model, slot, changed.tables)
        return prepared.violators + changed.violators


def _slot_of(world: int, episode: int) -> int:
    return 2 * world + episode % 2


def _located(model: Model, section: format.Section) -> tuple[int, int, int, int]:
    """Return what `_scatter` needs of a section."""
    address = getattr(model, section.field).ctypes.data
    in_index = (*format.SIZES, "scenes").index(section.size)
    return address, SIZES.index(section.size), in_index, section.entry_bytes


@host_kernel
def _scatter(record: Bytes, sections: Longs, starts: Longs, sizes: Ints) -> None:
    """Copy a record's arrays to a slot, which `starts` places. `sizes` are those of the index."""
    source = int(np.int64(record.ctypes.data))
    for address, in_starts, in_index, entry_bytes in sections:
        length = entry_bytes * (sizes[in_index] if in_index < len(sizes) else 1)
        copy_bytes(address + starts[in_starts] * entry_bytes, source, length)
        source += length
