"""The three files of a store.

    worldbatch-store.json   the version, and how much of the other two is complete
    index                   one `version_1.ROW` for each record
    records                 each scene's tables, and then its extras

The last two only ever grow, so a reader is safe while more is converted.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from worldbatch.util.errors import InputError

FORMAT = "worldbatch-store"
VERSION = 1
MANIFEST = "worldbatch-store.json"
INDEX = "index"
RECORDS = "records"

Rows = NDArray[np.void]


def checksum(content: Any) -> int:
    return xxh3_64_intdigest(content)


def record_end(rows: Any) -> Any:
    return rows["offset"] + rows["tables_bytes"] + rows["extras_bytes"]


def current(rows: Rows) -> Rows:
    """Return the last row of each source, in the order in which sources were first converted."""
    sources, first = np.unique(rows["source"], return_index=True)
    if len(sources) == len(rows):
        return rows
    last = len(rows) - 1 - np.unique(rows["source"][::-1], return_index=True)[1]
    return rows[last[np.argsort(first)]]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """`rows` counts those of the index at the end of the last conversion, if any has ended."""

    format: str = FORMAT
    version: Annotated[int, msgspec.Meta(ge=1)] = VERSION
    rows: Annotated[int, msgspec.Meta(ge=0)] | None = None
    index_checksum: str = ""


def is_store(folder: Path) -> bool:
    return os.path.isfile(folder / MANIFEST)  # noqa: PTH113 (never raises)


def read_manifest(folder: Path) -> Manifest:
    try:
        tree = msgspec.json.decode((folder / MANIFEST).read_bytes())
        if not isinstance(tree, dict) or tree.get("format") != FORMAT:
            raise InputError(f"{folder / MANIFEST} does not describe a scene store")
        if isinstance(version := tree.get("version"), int) and version > VERSION:
            raise InputError(
                f"{folder}: this store has the format version {version}, and this worldbatch "
                f"reads up to {VERSION}; upgrade it"
            )
        return msgspec.convert(tree, Manifest)
    except OSError as error:
        raise InputError(f"{folder / MANIFEST}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from None
