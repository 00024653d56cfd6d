"""Packs scenes into records and appends them, so that a kill loses only the last few."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from worldbatch.drive.prepare import prepare
from worldbatch.drive.prepare.control import candidates, in_violation, start_entries
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.features import features_of
from worldbatch.drive.store.extras import pack_extras
from worldbatch.drive.store.format import (
    CONTROLLED,
    FEATURES,
    INDEX,
    MANIFEST,
    RECORDS,
    ROW,
    SECTIONS,
    SIZES,
    STORED_OPTIONS,
    Manifest,
    Rows,
    checksum,
    current,
    is_store,
    read_manifest,
    record_end,
)
from worldbatch.drive.store.reader import Store
from worldbatch.drive.tables import SceneTables
from worldbatch.util.errors import InputError
from worldbatch.util.files import make_folder, remove_drafts, write_file

_ALIGNMENT = 8  # bytes

_LOCK = ".lock"
_SECONDS_BETWEEN_SYNCS = 0.5


def pack(scene: Scene) -> tuple[Any, bytes]:
    """Return a scene's row of the index, without its source and offset, and its record."""
    prepared = prepare(scene, STORED_OPTIONS)
    extras = pack_extras(scene)
    arrays = prepared.tables.arrays()
    tables = b"".join(np.asarray(arrays[each.field], each.dtype).data for each in SECTIONS)
    extras += bytes(-(len(tables) + len(extras)) % _ALIGNMENT)
    row = np.zeros((), ROW)
    row["tables_bytes"] = len(tables)
    row["tables_checksum"] = checksum(tables)
    row["extras_bytes"] = len(extras)
    row["extras_checksum"] = checksum(extras)
    row["sizes"] = [prepared.sizes[size] for size in SIZES]
    row["agents"] = _count_agents(prepared.tables)
    row["violators"] = prepared.violators
    row["steps"] = scene.valid.shape[1]
    row["features"] = sum(1 << FEATURES.index(name) for name in features_of(scene))
    row["has_lanes"] = prepared.has_lanes
    row["is_layered"] = prepared.tables.is_layered[0]
    return row, tables + extras


def _count_agents(tables: SceneTables) -> list[int]:
    entries = start_entries(tables, STORED_OPTIONS.control.init_steps)
    choices = [replace(STORED_OPTIONS.control, controlled=each) for each in CONTROLLED]
    wanted = np.array([candidates(tables, control, entries) for control in choices])
    clear = ~in_violation(
        tables, STORED_OPTIONS.control, entries, np.count_nonzero(wanted, axis=0) > 0
    )
    return list(np.count_nonzero(wanted & clear, axis=1))


class Writer:
    """Takes a new folder, or a store that is to be resumed or to grow.

    A row goes into the index only once its record is on the disk.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open = ExitStack()
        self._synced = time.monotonic()
        self._waiting: list[bytes] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._claim(stack)
            finished = read_manifest(self._folder).rows or 0
            if finished:
                Store(self._folder)  # refuses a damaged one
            self._index = stack.enter_context((self._folder / INDEX).open("a+b"))
            self._records = stack.enter_context((self._folder / RECORDS).open("a+b"))
            rows = self._sound_rows(finished)
            self._end = int(record_end(rows[-1])) if len(rows) else 0
            self._index.truncate(rows.nbytes)
            self._records.truncate(self._end)
            self._stamps = dict(zip(rows["source"].tolist(), rows["stamp"].tolist(), strict=True))
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._open:
            self._sync()

    def holds(self, source: int, stamp: int) -> bool:
        """Tell whether the store has this version of a source."""
        return self._stamps.get(source) == stamp

    def add(self, row: Any, record: bytes, source: int, stamp: int) -> bool:
        """Append a record unless the store holds it, and say whether it was new."""
        if self.holds(source, stamp):
            return False
        row["source"] = source
        row["stamp"] = stamp
        row["offset"] = self._end
        self._records.write(record)
        self._end += len(record)
        self._waiting.append(row.tobytes())
        self._stamps[source] = stamp
        if time.monotonic() > self._synced + _SECONDS_BETWEEN_SYNCS:
            self._sync()
        return True

    def _sync(self) -> None:
        self._records.flush()
        os.fsync(self._records.fileno())
        rows = b"".join(self._waiting)
        self._waiting = []
        self._index.write(rows)
        self._index.flush()
        self._synced = time.monotonic()

    def finish(self) -> tuple[int, int]:
        """Make all that was added visible to readers. Return the store's scenes and bytes."""
        self._sync()
        os.fsync(self._index.fileno())
        rows = self._rows()
        digest = f"{checksum(rows.view(np.uint8)):016x}"
        self._write_manifest(Manifest(rows=len(rows), index_checksum=digest))
        return len(current(rows)), self._end + rows.nbytes

    def _claim(self, stack: ExitStack) -> None:
        folder = self._folder
        make_folder(folder)
        if not is_store(folder) and any(not each.name.startswith(".") for each in folder.iterdir()):
            raise InputError(f"{folder} holds other files; a store needs a folder of its own")
        try:
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise InputError(f"{folder} is in use by another conversion") from None
        remove_drafts(folder)
        if not is_store(folder):
            self._write_manifest(Manifest())

    def _rows(self) -> Rows:
        self._index.seek(0)
        content = self._index.read()
        return np.frombuffer(content, ROW, len(content) // ROW.itemsize)

    def _sound_rows(self, finished: int) -> Rows:
        """Return the rows up to the first that a crash left torn, or without its record."""
        rows = self._rows()
        size = os.fstat(self._records.fileno()).st_size
        ends = record_end(rows)
        sound = (
            (rows["offset"] == np.append(0, ends[:-1])) & (rows["offset"] < ends) & (ends <= size)
        )
        return rows[: max(finished, int(np.append(sound, False).argmin()))]

    def _write_manifest(self, manifest: Manifest) -> None:
        content = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
        write_file(self._folder / MANIFEST, content)
