"""What version 1 of the format holds. Stores of it exist, so nothing here may ever change.

It repeats parts of the kernels' tables and of the options' defaults, which are free to change.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from worldbatch.drive.options import Controlled
from worldbatch.drive.prepare import Recipe
from worldbatch.drive.prepare.cast import Rules
from worldbatch.drive.prepare.road_grid import GridSpec


class Section(NamedTuple):
    """One array of a record."""

    name: str
    dtype: str
    size: str  # of its first axis: one of `SIZES`, or "scenes", which is 1
    entry_shape: tuple[int, ...] = ()

    @property
    def entry_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * prod(self.entry_shape)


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
CASTS: tuple[Controlled, ...] = "vehicles", "all", "tracks_to_predict", "sdc"
FEATURES = "lane_links", "speed_limits", "lights", "heights", "tracks_to_predict", "sdc"

# The options for which the road grid and the cast are stored.
RECIPE = Recipe(
    GridSpec(lane_slots=8, edge_slots=16, radius=50.0),
    Rules(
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
        ("agents", "<i4", len(CASTS)),  # under each choice of `controlled`
        ("violators", "<i4"),
        ("steps", "<i4"),
        ("features", "u1"),  # a bit for each of `FEATURES`
        ("has_lanes", "?"),
        ("is_layered", "?"),
    ],
    align=True,
)
