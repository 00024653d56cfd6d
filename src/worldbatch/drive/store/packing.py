"""A record's tables, which lie one after another as plain arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from worldbatch.drive.formats.contents import features_of
from worldbatch.drive.prepare import prepare
from worldbatch.drive.prepare.cast import candidates, in_violation, start_entries
from worldbatch.drive.scene import Scene
from worldbatch.drive.store.extras import pack_extras
from worldbatch.drive.store.layout import checksum
from worldbatch.drive.store.version_1 import CASTS, FEATURES, RECIPE, ROW, SECTIONS, SIZES
from worldbatch.drive.tables import SceneTables

_ALIGNMENT = 8  # bytes

# Whether a record's arrays are just those that the kernels read, so that to load them is to copy.
FITS_KERNELS = {
    section.name: (np.dtype(section.dtype), (section.size, *section.entry_shape))
    for section in SECTIONS
} == {name: (np.dtype(field.dtype), field.dims) for name, field in SceneTables.fields.items()}


def pack(scene: Scene) -> tuple[Any, bytes]:
    """Return a scene's row of the index, without its source and offset, and its record."""
    prepared = prepare(scene, RECIPE)
    extras = pack_extras(scene)
    arrays = prepared.tables.arrays()
    tables = b"".join(np.asarray(arrays[each.name], each.dtype).data for each in SECTIONS)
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
    entries = start_entries(tables, RECIPE.rules.init_steps)
    choices = [replace(RECIPE.rules, controlled=each) for each in CASTS]
    wanted = np.array([candidates(tables, rules, entries) for rules in choices])
    clear = ~in_violation(tables, RECIPE.rules, entries, np.count_nonzero(wanted, axis=0) > 0)
    return list(np.count_nonzero(wanted & clear, axis=1))


def unpack_tables(content: bytes, sizes: Mapping[str, int]) -> SceneTables:
    """Return the arrays that a record holds, and no others."""
    tables = SceneTables()
    offset = 0
    counts = {**sizes, "scenes": 1}
    for name, dtype, size, entry_shape in SECTIONS:
        array = np.ndarray((counts[size], *entry_shape), dtype, content, offset)
        setattr(tables, name, array)
        offset += array.nbytes
    return tables
