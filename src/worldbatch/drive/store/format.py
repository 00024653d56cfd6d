"""The format of a store, which is a folder of three files.

    worldbatch-store.json   the version, and how much of the other two is complete
    index                   one `ROW` for each record
    records                 each scene's `SECTIONS`, as plain arrays, and then its extras

The last two are append-only, so a reader is safe while more is converted.

Arrays are little-endian, checksums are XXH3, and the extras are compressed MessagePack. Logs are
float32 relative to the first object, and objects' heights are kept within 327 m of that object's.
Version 1 lacks lanes' widths, junctions and sides, which are then inferred from the geometry.

Each version's sections are frozen, so a table that a later kernel needs is derived on load.
"""

import os
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from worldbatch.drive.prepare import PrepareOptions
from worldbatch.drive.prepare.control import Controlled, ControlOptions
from worldbatch.drive.prepare.road_grid import GridSpec
from worldbatch.util.errors import InputError

FORMAT = "worldbatch-store"
VERSION = 2  # adds fields to the extras, and kinds of road and of stop line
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


# The arrays that `SceneTables` calls otherwise than the format does.
_FIELD_NAMES = {
    "seats": "row_of_object",
    "seated": "object_of_row",
    "traits": "segment_attrs",
    "stations": "arc_lengths",
    "signal_levels": "signal_ground_z",
    "cells": "cell_starts",
    "log_levels": "log_ground_z",
    "listed": "cell_lists",
    "marks": "flags",
}


class Section(NamedTuple):
    """One array of a record."""

    name: str
    dtype: str
    size: str  # of its first axis: one of `SIZES`, or "scenes", which is 1
    entry_shape: tuple[int, ...] = ()

    @property
    def field(self) -> str:
        """The name that the array has in `SceneTables`."""
        return _FIELD_NAMES.get(self.name, self.name)

    @property
    def entry_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * prod(self.entry_shape)


# From here on is as in version 1, of which stores exist, so none of it may change. It repeats parts
# of the kernels' tables and of the options' defaults, which are free to change.

# The widest types come first, so that every array is aligned without any gaps.
SECTIONS = (
    Section("frame", "<f8", "scenes", (4,)),
    Section("ids", "<i8", "objects"),
    Section("origin", "<f4", "scenes", (4,)),
    Section("object_count", "<i4", "scenes"),
    Section("half_sizes", "<f4", "objects", (3,)),
    Section("goals", "<f4", "objects", (2,)),
    Section("agent_count", "<i4", "scenes"),
    Section("seats", "<i4", "objects"),
    Section("seated", "<i4", "objects"),
    Section("last_frame", "<i4", "scenes"),
    Section("frame_starts", "<i4", "frames"),
    Section("log_poses", "<f4", "entries", (4,)),
    Section("log_velocities", "<f4", "entries", (2,)),
    Section("lane_count", "<i4", "scenes"),
    Section("edge_count", "<i4", "scenes"),
    Section("paint_count", "<i4", "scenes"),
    Section("segments", "<f4", "segments", (4,)),
    Section("traits", "<f4", "segments", (4,)),
    Section("link_ranges", "<i4", "lane_segments", (2,)),
    Section("stations", "<f4", "lane_segments"),
    Section("entrance_count", "<i4", "scenes"),
    Section("signal_count", "<i4", "scenes"),
    Section("signal_poses", "<f4", "signals", (4,)),
    Section("signal_levels", "<f4", "signals"),
    Section("signal_cycles", "<i4", "signals", (3,)),
    Section("grid_corner", "<f4", "scenes", (2,)),
    Section("grid_density", "<f4", "scenes"),
    Section("grid_shape", "<i4", "scenes", (2,)),
    Section("cells", "<i4", "cells"),
    Section("log_objects", "<u2", "entries"),
    Section("log_levels", "<i2", "entries"),
    Section("links", "<u2", "links"),
    Section("entrances", "<u2", "entrances"),
    Section("listed", "<u2", "listed"),
    Section("has_heights", "?", "scenes"),
    Section("is_layered", "?", "scenes"),
    Section("types", "u1", "objects"),
    Section("marks", "u1", "objects"),
    Section("signal_kinds", "u1", "signals"),
    Section("logged_colours", "u1", "colours"),
)
SIZES = (
    "objects",
    "frames",
    "entries",
    "segments",
    "lane_segments",
    "links",
    "entrances",
    "signals",
    "colours",
    "cells",
    "listed",
)
CONTROLLED: tuple[Controlled, ...] = "vehicles", "all", "tracks_to_predict", "sdc"
FEATURES = "lane_links", "speed_limits", "lights", "heights", "tracks_to_predict", "sdc"

# The options for which the road grid and the control assignment are stored.
STORED_OPTIONS = PrepareOptions(
    GridSpec(lane_slots=8, edge_slots=16, radius=50.0),
    ControlOptions(
        controlled="vehicles",
        traffic="log",
        policy_share=1.0,
        drivers=None,
        init_steps=0,
        max_objects=None,
        core_scale=0.7,
        edge_scale=0.7,
        safety_margin=0.0,
        goal_radius=2.0,
    ),
)

ROW = np.dtype(
    [
        ("source", "<u8"),  # a digest of the file's path and the record's number
        ("stamp", "<u8"),  # a digest of that file's size and time of change
        ("offset", "<i8"),
        ("tables_bytes", "<i8"),
        ("extras_bytes", "<i8"),
        ("tables_checksum", "<u8"),
        ("extras_checksum", "<u8"),
        ("sizes", "<i4", len(SIZES)),
        ("agents", "<i4", len(CONTROLLED)),  # under each choice of `controlled`
        ("violators", "<i4"),
        ("steps", "<i4"),
        ("features", "u1"),  # a bit for each of `FEATURES`
        ("has_lanes", "?"),
        ("is_layered", "?"),
    ],
    align=True,
)
