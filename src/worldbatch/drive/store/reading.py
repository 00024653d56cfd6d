"""Opens a store, and reads its scenes."""

import mmap
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar, overload

import numpy as np

from worldbatch.core.errors import InputError
from worldbatch.drive.prepare import Prepared, remember
from worldbatch.drive.scene import Scene
from worldbatch.drive.store.extras import unpack_scene
from worldbatch.drive.store.layout import (
    INDEX,
    RECORDS,
    ROW,
    Rows,
    checksum,
    current,
    read_manifest,
    record_end,
)
from worldbatch.drive.store.packing import unpack_tables
from worldbatch.drive.tables import Longs

T = TypeVar("T")

_MAPPED_AT_ONCE = 2**21  # bytes; the system may map as much round each page that is touched


class Store:
    """A store's index, and a memory map of its records.

    Attributes:
        rows: One for each scene.
        digest: Of the index, and so of every record.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, manifest = folder.absolute(), read_manifest(folder)
        if manifest.rows is None:
            raise InputError(
                f"{folder}: this store is cut short, as its conversion has not finished; "
                "run the same `worldbatch convert` again to go on"
            )
        if manifest.rows <= 0:
            raise InputError(f"{folder}: this store holds no scenes")
        with self._map(INDEX, manifest.rows * ROW.itemsize) as index:
            rows: Rows = np.frombuffer(bytes(index), ROW)
        self.digest = checksum(rows.view(np.uint8))
        if f"{self.digest:016x}" != manifest.index_checksum:
            raise InputError(f"{folder / INDEX} is damaged: its checksum is wrong")
        self.rows = current(rows)
        self._records = self._map(RECORDS, int(record_end(rows[-1])))
        places = "offset", "tables_bytes", "tables_checksum"
        self._tables = np.column_stack([self.rows[name].view(np.uint64) for name in places])

    def __len__(self) -> int:
        return len(self.rows)

    def _map(self, name: str, size: int) -> mmap.mmap:
        path = self.folder / name
        try:
            with path.open("rb") as file:
                if (found := path.stat().st_size) < size:
                    raise InputError(f"{path} is cut short: it has {found} of {size} bytes")
                return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    def check_size(self) -> None:
        """Refuse to go on if the file was cut meanwhile, since a map ends the process there."""
        if self._records.size() < len(self._records):
            raise InputError(f"{self.folder / RECORDS} was cut short while it was open")

    def expect(self, number: int) -> None:
        """Have the system fetch a scene's tables, in one read and without a wait."""
        if sys.platform != "win32":
            offset, size, _ = self._tables[number].tolist()
            self._advise(mmap.MADV_WILLNEED, offset, size, mmap.PAGESIZE)

    def tables(self, number: int, take: Callable[[memoryview], T]) -> T:
        """Lend `take` the bytes of a scene's tables, which it may only copy."""
        offset, size, expected = self._tables[number].tolist()
        return self._part(number, take, offset, size, expected)

    def _part(
        self, number: int, take: Callable[[memoryview], T], offset: int, size: int, expected: int
    ) -> T:
        self.check_size()
        content = memoryview(self._records)[offset : offset + size]
        taken = take(content)  # first, as the checksum would wait for pages with the GIL held
        if checksum(content) != expected:
            raise InputError(
                f"{self.folder / RECORDS}: scene {number} is damaged: its checksum is wrong"
            )
        if sys.platform != "win32":  # or every page that was ever read would count as in use
            self._advise(mmap.MADV_DONTNEED, offset, size, _MAPPED_AT_ONCE)
        return taken

    def _advise(self, advice: int, offset: int, size: int, unit: int) -> None:
        length = size + offset % unit
        self._records.madvise(advice, offset - offset % unit, length + -length % unit)

    def prepared(self, number: int) -> Prepared:
        row = self.rows[number]
        content = self.tables(number, bytes)
        return unpack_tables(content, row["sizes"].tolist(), int(row["violators"]))

    def scene(self, number: int) -> Scene:
        prepared, row = self.prepared(number), self.rows[number]
        place = row["offset"] + row["tables_bytes"], row["extras_bytes"], row["extras_checksum"]
        scene = unpack_scene(prepared.tables, self._part(number, bytes, *map(int, place)))
        remember(scene, prepared)
        return scene


class StoredScene(NamedTuple):
    """Where one scene lies."""

    store: Store
    number: int


class StoredScenes(Sequence[Scene]):
    """Some scenes of a store, each read when it is indexed. The latest few are kept."""

    _KEPT = 16

    def __init__(self, store: Store, numbers: Longs) -> None:
        self.store, self.numbers = store, numbers
        self._kept: dict[int, Scene] = {}

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Scene: ...
    @overload
    def __getitem__(self, index: slice) -> "StoredScenes": ...
    def __getitem__(self, index: int | slice) -> "Scene | StoredScenes":
        if isinstance(index, slice):
            return StoredScenes(self.store, self.numbers[index])
        number = int(self.numbers[index])
        scene = self._kept.get(number) or self.store.scene(number)
        self._kept = dict([*self._kept.items(), (number, scene)][-self._KEPT :])
        return scene
