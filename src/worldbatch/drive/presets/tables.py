"""What the presets add to the model and the state.

A preset has a map of its own, whose segments each have a `Pose` and a `RoadShape`. Its *agents* are
the objects that the peer creates, whether or not a row drives them.
"""

from typing import NamedTuple

import numpy as np

from worldbatch.drive import tables
from worldbatch.jit.blocks import thread_scratch
from worldbatch.jit.simd import Vec
from worldbatch.jit.tables import Bools, Floats, Ints, array

NOWHERE = np.float32(1e15)  # metres; its square is still finite
RINGS = 10  # of PufferDrive's cells that a car sees round its own; as many surround the grid


class RoadShape(NamedTuple):
    half_length: Vec
    half_width: Vec
    half_height: Vec
    kind: Vec  # the peer's own code


class Model(tables.Model):
    replay_lag: int  # steps by which replayed objects are behind their logs
    gaps_are_final: bool  # whether a replayed object stays away after a gap in its log
    frozen_fade: bool  # whether a frozen object can be hit only while its log is valid
    hides_logged_speed: bool
    starts_forward: bool  # whether a car starts at its logged speed, whichever way that points

    accel_grid: Floats = array("accel_choices")
    steer_grid: Floats = array("steering_choices")
    steer_effects: Floats = array("steering_choices", 3)  # each angle's `Steering`

    created_count: Ints = array("scenes")
    created: Ints = array("objects")  # the agents, in the order in which the peer lists them

    first_map_segment: Ints = array("scenes")
    map_segment_count: Ints = array("scenes")
    map_poses: Floats = array("map_segments", 4)
    map_shapes: Floats = array("map_segments", 4)
    map_x: Floats = array("map_segments")  # this and the next two are bounding circles
    map_y: Floats = array("map_segments")
    map_radius: Floats = array("map_segments")  # -NOWHERE for a segment that is not solid

    # PufferDrive's grid runs along the dataset's axes. Its segments are sorted by cell (CSR).
    map_corners: Floats = array("scenes", 4)  # the pose of the grid's least corner
    map_cell_counts: Ints = array("scenes", 2)  # columns and lines, without the empty rings
    first_map_cell: Ints = array("scenes")
    map_cell_starts: Ints = array("map_cells")  # the first segment of each, through all scenes

    road_slots: int


class State(tables.State):
    # Unlike `collided` and `off_road`, these two are also set where a car starts.
    touches_other: Bools = array("rows")
    touches_road: Bools = array("rows")
    leaving: Bools = array("rows")  # for an infraction in the step before
    respawned: Bools = array("rows")  # is a ghost since it reached its goal
    first_goal: Bools = array("rows")  # `reached_goal`, by a car that was no ghost

    observed: Ints = array("rows", "observed_slots")  # segments of the map
    observed_count: Ints = array("rows")
    observed_from: Ints = array("rows")  # the cell for which `observed` holds, or 0
    occupied_cells: Ints = thread_scratch((2 * RINGS + 1) ** 2)

    # A world's objects lie from `first_box` on, in the order of their file.
    start_entries: Ints = array("boxes")
    gone: Bools = array("boxes")  # until the world restarts
