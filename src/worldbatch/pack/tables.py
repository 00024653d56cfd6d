"""The model and the state of the packing task.

Lengths are whole numbers of cells. Cell (x, y) of a floor is stored at `x * width + y`.

    item      length, width, height, and a bit for each orientation that it allows
    footing   the height on which a footprint rests, shifted left by `count_bits`, plus how many
              of its cells have that height; ILLEGAL where the item may not go
    grain     a fifth of the longest side of any item, rounded up: the unit of most features
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import episodes
from worldbatch.jit.blocks import thread_scratch
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Floats, Ints, array

PAPER, CENTRE, ANYWHERE = range(3)  # rules of stability
RS, CUT1, CUT2, MIXED, LISTED = range(5)  # sources of items
HEIGHTS, ITEMS, PLACEMENTS, SUMMARY = range(4)  # parts of the observation
ILLEGAL = -1
# rows of `State.spots` and `State.measures`
SPOT_FIELDS = 9
MEASURES = 7


class Model(episodes.Model):
    """The bins, the rules and the source of items."""

    length: int  # of a bin
    width: int
    height: int
    bins: int
    orientations: int  # 1, 2 or 6
    stability: int
    count_bits: int
    floor_grain: int
    height_grain: int
    wall: int  # its thickness in `walled`
    placement_slots: int

    source: int
    min_item: Ints = array(3)
    max_item: Ints = array(3)
    block: Ints = array(3)  # the size of what CUT-1 and CUT-2 cut up: all the bins side by side
    sequences: NDArray[np.int16] = array("sequences", "sequence_length", 4)  # items, then zeros
    columns: Ints = array("floor_room")  # the y of each cell


class State(episodes.State):
    """The bins of each row, and its items."""

    heights: NDArray[np.int16] = array("rows", "bins", "padded_cells")
    items: NDArray[np.int16] = array("rows", "preview", 4)  # the next one first; zeros for none
    volume: Ints = array("rows")  # of all that was packed
    count: Ints = array("rows")
    last_box: NDArray[np.int16] = array("rows", 7)  # bin, x, y, z and the size as turned
    boxes: NDArray[np.int16] = array("rows", "box_slots", 7)  # the first of them, in order
    stuck: Bools = array("rows")  # the next item fits nowhere, or there is none
    action_mask: Bools = array("rows", "actions")

    # These three are the outcome of the last action, and so outlast a restart in the same step.
    utilisation: Floats = array("rows")
    items_packed: Ints = array("rows")
    illegal_action: Bools = array("rows")
    illegal_actions: Ints = array("rows")  # this and the next are totals over all episodes
    placements_dropped: NDArray[np.int64] = array("rows")

    source: NDArray[np.uint8] = array("rows")  # of this episode
    drawn: Ints = array("rows")  # how many items have come from it
    pieces: Ints = array("rows", "piece_room")  # the sizes of a cut as one number each, then 0

    candidate_count: Ints = array("rows")
    candidates: Ints = array("rows", "placement_slots", 2)  # action and footing, by action

    # What follows is shared by a run of rows on the CPU. See `workspace`.
    windows: Ints = thread_scratch(3, "floor_room")
    footings: Ints = thread_scratch("margined_floor")
    listed: Ints = thread_scratch(2, "list_room")  # actions, and footings
    walled: Ints = thread_scratch("walled_room")
    spots: Ints = thread_scratch(SPOT_FIELDS, "slot_room")
    measures: Ints = thread_scratch(MEASURES, "slot_room")
    scan_line: Ints = thread_scratch(3, "line_room")
    blocks: NDArray[np.int64] = thread_scratch("piece_room", 2)
    layers: Ints = thread_scratch(8, "layer_room")
    layer_starts: Ints = thread_scratch("layer_bounds")


@stage
def wide(number: Any) -> int:
    """Return a plain integer. In Numba `int` would keep the number's own type."""
    return int(np.int64(number))


@stage
def divide(number: int, divisor: int) -> tuple[int, int]:
    """Return the quotient and the rest of numbers that are not negative, faster than `divmod`."""
    quotient = wide(np.uint32(number) // np.uint32(divisor))
    return quotient, number - quotient * divisor
