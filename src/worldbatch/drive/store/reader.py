"""Opens a store, and reads its scenes."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from worldbatch.drive.prepare import Prepared, remember, with_derived
from worldbatch.drive.scene import Scene
from worldbatch.drive.store.extras import unpack_name, unpack_scene
from worldbatch.drive.store.format import (
    INDEX,
    RECORDS,
    ROW,
    SECTIONS,
    SIZES,
    STORED_OPTIONS,
    Rows,
    checksum,
    current,
    read_manifest,
    record_end,
)
from worldbatch.drive.tables import STARTS, Longs, SceneTables
from worldbatch.util.errors import InputError


class SharedFile:
    """Open for as long as it lives.

    It is no memory map: that would end the process if the file shrank or its server went away,
    and Python holds the interpreter while it advises one.
    """

    def __init__(self, path: Path, size: int) -> None:
        """Refuse a file that has fewer than `size` bytes."""
        self.path = path
        self._seeking = threading.Lock()
        try:
            self._file = path.open("rb", buffering=0)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        weakref.finalize(self, self._file.close)
        if (found := os.fstat(self._file.fileno()).st_size) < size:
            raise InputError(f"{path} is cut short: it has {found} of {size} bytes")

    def read(self, offset: int, size: int) -> bytes:
        try:
            if sys.platform == "win32":  # which has no `pread`, and no fork to share a position
                with self._seeking:
                    self._file.seek(offset)
                    content = self._file.read(size)
            else:
                content = os.pread(self._file.fileno(), size, offset)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        if len(content) < size:
            raise InputError(f"{self.path} was cut short while it was open")
        return content

    def expect(self, offset: int, size: int) -> None:
        """Have the system fetch a part ahead of its reading, where it can be asked to."""
        if sys.platform == "linux":
            os.posix_fadvise(self._file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)


# Whether the kernels read each array of a record as it lies, so that to load it is to copy.
FITS_KERNELS = {
    section.field: (np.dtype(section.dtype), (section.size, *section.entry_shape))
    for section in SECTIONS
}.items() <= {
    n: (np.dtype(field.dtype), field.dims) for n, field in SceneTables.fields.items()
}.items()
UNSTORED = SceneTables.fields.keys() - {section.field for section in SECTIONS}


def unpack_tables(content: bytes, sizes: Mapping[str, int]) -> SceneTables:
    """Return the arrays that a record holds, and no others."""
    tables = SceneTables()
    offset = 0
    counts = {**sizes, "scenes": 1}
    for section in SECTIONS:
        shape = counts[section.size], *section.entry_shape
        array = np.ndarray(shape, section.dtype, content, offset)
        setattr(tables, section.field, array)
        offset += array.nbytes
    return tables


class Store:
    """A store's index, and its records.

    Attributes:
        rows: One for each scene.
        digest: Of the index, and so of every record.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        manifest = read_manifest(folder)
        if manifest.rows is None:
            raise InputError(
                f"{folder}: this store is cut short, as its conversion has not finished; "
                "run the same `worldbatch convert` again to go on"
            )
        if not manifest.rows:
            raise InputError(f"{folder}: this store holds no scenes")
        size = manifest.rows * ROW.itemsize
        rows: Rows = np.frombuffer(SharedFile(folder / INDEX, size).read(0, size), ROW)
        self.digest = checksum(rows.view(np.uint8))
        if f"{self.digest:016x}" != manifest.index_checksum:
            raise InputError(f"{folder / INDEX} is damaged: its checksum is wrong")
        self.rows = current(rows)
        self._records = SharedFile(folder / RECORDS, int(record_end(rows[-1])))
        places = "offset", "tables_bytes", "tables_checksum"
        self._tables = np.column_stack([self.rows[name].view(np.uint64) for name in places])

    def __len__(self) -> int:
        return len(self.rows)

    def expect(self, number: int) -> None:
        """Say that a scene's tables will be read soon."""
        self._records.expect(*self._tables[number, :2].tolist())

    def tables(self, number: int) -> bytes:
        return self._checked(number, *self._tables[number].tolist())

    def prepared(self, number: int, content: bytes | None = None) -> Prepared:
        """Return a scene as prepared for the stored options. `content` is what `tables` gave."""
        stored = self._stored_tables(number, content)
        return self._completed(number, stored, lambda: self._scene(number, stored))

    def scene(self, number: int) -> Scene:
        stored = self._stored_tables(number)
        scene = self._scene(number, stored)
        remember(scene, self._completed(number, stored, lambda: scene))
        return scene

    def name(self, number: int) -> str:
        return unpack_name(self._extras(number))

    def sizes(self, numbers: Longs) -> Longs:
        """Return `[scenes, STARTS]`. A size that the index lacks takes reading every scene."""
        if set(STARTS) <= set(SIZES):
            columns = [SIZES.index(size) for size in STARTS]
            return self.rows["sizes"][numbers][:, columns].astype(np.int64)
        return np.array([list(self.prepared(number).sizes.values()) for number in numbers])

    def _stored_tables(self, number: int, content: bytes | None = None) -> SceneTables:
        sizes = dict(zip(SIZES, self.rows["sizes"][number].tolist(), strict=True))
        return unpack_tables(content or self.tables(number), sizes)

    def _completed(self, number: int, stored: SceneTables, scene: Callable[[], Scene]) -> Prepared:
        return Prepared(
            with_derived(stored, scene), STORED_OPTIONS, self.rows["violators"].item(number)
        )

    def _scene(self, number: int, stored: SceneTables) -> Scene:
        return unpack_scene(stored, self._extras(number))

    def _extras(self, number: int) -> bytes:
        row = self.rows[number]
        place = row["offset"] + row["tables_bytes"], row["extras_bytes"], row["extras_checksum"]
        return self._checked(number, *map(int, place))

    def _checked(self, number: int, offset: int, size: int, expected: int) -> bytes:
        content = self._records.read(offset, size)
        if checksum(content) != expected:
            raise InputError(
                f"{self._records.path}: scene {number} is damaged: its checksum is wrong; copy the "
                "store again, or convert into a new folder"
            )
        return content


class StoredScene(NamedTuple):
    """Where one scene lies."""

    store: Store
    number: int

    @property
    def name(self) -> str:
        return self.store.name(self.number)


class StoredScenes(Sequence[Scene]):
    """Some scenes of a store, each read when it is indexed. The latest few are kept."""

    _KEPT = 16

    def __init__(self, store: Store, numbers: Longs) -> None:
        self.store = store
        self.numbers = numbers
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
