"""What the presets add to the model and the state.

A *piece* is a part of the map as a peer sees it. It has a pose and a *shape*, which is a record
of half its length, width and height, and its peer's code for its kind. An *actor* is an object
that the peer creates.
"""

import numpy as np

from worldbatch.drive import tables
from worldbatch.jit.tables import Bools, Floats, Ints, array

FROZEN = tables.REPLAYED + 1  # the seat of an object that stays where it started
NOWHERE = np.float32(1e15)  # metres; its square is still finite
SQUARE = 5  # metres along a side of a square of PufferDrive's grid
RINGS = 10  # of squares that a car sees round its own. As many empty ones surround the grid.


class Model(tables.Model):
    replay_lag: int  # steps by which replayed objects are behind their logs
    gaps_are_final: bool  # whether a replayed object stays away after a gap in its log
    frozen_fade: bool  # whether a frozen object can be hit only while its log is valid
    hides_logged_speed: bool
    starts_forward: bool  # whether a car starts at its logged speed, whichever way that points

    pedals: Floats = array("pedal_choices")  # the accelerations
    wheels: Floats = array("steering_choices", 4)  # see `bicycles`; the last is the angle

    actor_count: Ints = array("scenes")
    actors: Ints = array("objects")  # in the order in which the peer lists them

    first_piece: Ints = array("scenes")
    piece_count: Ints = array("scenes")
    piece_poses: Floats = array("pieces", 4)
    piece_shapes: Floats = array("pieces", 4)
    piece_circles: Floats = array(3, "pieces")  # x, y, and a radius if it is solid, or -NOWHERE

    # PufferDrive's grid runs along the dataset's axes. Its pieces are sorted by square.
    square_corners: Floats = array("scenes", 4)  # the pose of the grid's least corner
    square_counts: Ints = array("scenes", 2)  # columns and lines, without the empty rings
    first_square: Ints = array("scenes")
    square_starts: Ints = array("squares")  # the first piece of each, counted through all scenes

    road_slots: int


class State(tables.State):
    # Unlike `collided` and `off_road`, these two are also judged where a car starts.
    touches_other: Bools = array("rows")
    touches_road: Bools = array("rows")
    leaving: Bools = array("rows")  # for an infraction in the step before
    respawned: Bools = array("rows")  # is a ghost since it reached its goal
    first_goal: Bools = array("rows")  # `reached_goal`, by a car that was no ghost

    sighted: Ints = array("rows", "sighted_pieces")
    sighted_count: Ints = array("rows")
    sighted_from: Ints = array("rows")  # the square for which `sighted` holds, or 0

    # A world's objects lie from `first_body` on, in the order of their file.
    start_entries: Ints = array("bodies")
    gone: Bools = array("bodies")  # until the world restarts
