"""The model and the state of packing with continuous sizes.

Lengths are in decimal fixed point (see `blueprint.Scale`), so sums and comparisons are exact.

    space   an empty maximal space (EMS) that reaches up to the lid. Spaces overlap.
    tile    a part of the floor, or of a box's top, that can be seen from above. Tiles are disjoint.

Both are level rectangles, kept as lists `[RectField, slots]`.
"""

from enum import IntEnum

from worldbatch.jit.blocks import thread_scratch
from worldbatch.jit.tables import Floats, Ints, array
from worldbatch.pack.tables import ITEM_COLUMNS, BaseModel, BaseState, StackField


class RectField(IntEnum):
    """The fields of `surface.Rect`, in their order."""

    X = 0
    Y = 1
    X_END = 2
    Y_END = 3
    Z = 4


class Model(BaseModel):
    """The bin, the rules and the source of items."""

    narrowest: int  # the least side that an item can have along x or y
    widest: int
    lowest: int  # and the same along z
    tallest: int
    sequences: Ints = array("sequences", "sequence_length", ITEM_COLUMNS)  # items, then zeros


class State(BaseState):
    """The boxes, the spaces and the tiles of each row, and its next item."""

    items: Ints = array("rows", 1, ITEM_COLUMNS)  # zeros after the last
    filled: Floats = array("rows")  # the share of the bin
    gained: Floats = array("rows")  # by the last action

    space_count: Ints = array("rows")
    spaces: Ints = array("rows", len(RectField), "rect_slots")
    tile_count: Ints = array("rows")
    tiles: Ints = array("rows", len(RectField), "rect_slots")
    rects_dropped: Ints = array("rows")  # for want of slots, over all episodes

    candidate_count: Ints = array("rows")
    candidates: Ints = array("rows", len(StackField), "vector_slots")

    covered: Ints = thread_scratch(len(RectField), "rect_slots")  # the spaces that a box cuts
