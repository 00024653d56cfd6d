"""A record's tables, which lie as kernels read them, so that loading them is a plain copy."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from worldbatch.drive.formats.contents import FEATURES, features_of
from worldbatch.drive.prepare import Prepared, Recipe, prepare
from worldbatch.drive.prepare.cast import Rules, candidates, in_violation, start_entries
from worldbatch.drive.scene import Scene
from worldbatch.drive.store.extras import pack_extras
from worldbatch.drive.store.layout import CASTS, ROW, checksum
from worldbatch.drive.tables import SIZES, SceneTables

_ALIGNMENT = 8  # bytes


class Section(NamedTuple):
    """One array of a record."""

    name: str
    size: int  # the place in `SIZES` of its first dimension
    entry_bytes: int


def _sections() -> Iterator[Section]:
    """Put the widest types first, so that every array is aligned without any gaps."""
    fields = SceneTables.fields
    for name in sorted(fields, key=lambda name: -np.dtype(fields[name].dtype).itemsize):
        size, *rest = fields[name].dims
        entry_bytes = np.dtype(fields[name].dtype).itemsize * prod(map(int, rest))
        yield Section(name, SIZES.index(str(size)), entry_bytes)


SECTIONS = tuple(_sections())


def pack(scene: Scene) -> tuple[Any, bytes]:
    """Return a scene's row of the index, without its source and offset, and its record."""
    prepared, extras = prepare(scene, Recipe()), pack_extras(scene)
    tables = b"".join(getattr(prepared.tables, section.name).data for section in SECTIONS)
    extras += bytes(-(len(tables) + len(extras)) % _ALIGNMENT)
    row = np.zeros((), ROW)
    row["tables_bytes"], row["tables_checksum"] = len(tables), checksum(tables)
    row["extras_bytes"], row["extras_checksum"] = len(extras), checksum(extras)
    row["sizes"], row["agents"] = prepared.sizes, _count_agents(prepared.tables)
    row["violators"], row["steps"] = prepared.violators, scene.valid.shape[1]
    row["features"] = sum(1 << FEATURES.index(name) for name in features_of(scene))
    row["has_lanes"], row["is_layered"] = prepared.has_lanes, prepared.tables.is_layered[0]
    return row, tables + extras


def _count_agents(tables: SceneTables) -> list[int]:
    entries = start_entries(tables, 0)
    wanted = np.array([candidates(tables, Rules(controlled=each), entries) for each in CASTS])
    clear = ~in_violation(tables, Rules(), entries, np.count_nonzero(wanted, axis=0) > 0)
    return list(np.count_nonzero(wanted & clear, axis=1))


def unpack_tables(content: bytes, sizes: Sequence[int], violators: int) -> Prepared:
    tables, offset, counts = SceneTables(), 0, (*sizes, 1)
    for name, size, entry_bytes in SECTIONS:
        field = SceneTables.fields[name]
        shape = counts[size], *map(int, field.dims[1:])
        setattr(tables, name, np.ndarray(shape, field.dtype, content, offset))
        offset += counts[size] * entry_bytes
    return Prepared(tables, Recipe(), violators)
