"""The model and the state of the packing task, and the names of their columns.

Lengths are whole numbers of cells. Cell (x, y) of a height map is stored at `x * width + y`.
Stages index by a column's `.value`, since numba-cuda takes no enum as an index.

    support     the height on which a footprint rests, shifted left by `count_bits`, plus the
                number of its cells that have that height; negative where the item may not go
    candidate   a feasible placement that touches a wall or a step along both axes
    pitch       the greatest length that divides the floor's sides and those of every item
    grain       a fifth of the longest side of any item, rounded up to whole pitches: the unit of
                most features
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import episodes
from worldbatch.jit.blocks import thread_scratch
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Floats, Ints, array

INFEASIBLE = -1  # a number and not a mask, so that a SIMD comparison of supports covers it


class StabilityRule(IntEnum):
    ZHAO = 0  # the support area and corners of Zhao et al. (2021)
    CENTRE = 1  # the centre of mass lies in the support polygon
    NONE = 2
    STACK = 3  # that of PCT, with loads passed down


class DensityKind(IntEnum):
    EQUAL = 0
    UNIFORM = 1  # in (0, 1]
    LISTED = 2


class SourceKind(IntEnum):
    """Where items come from. MIXED draws one of the first `MIXED_KINDS` for each episode."""

    RS = 0
    CUT1 = 1
    CUT2 = 2
    MIXED = 3
    LISTED = 4


class ItemColumn(IntEnum):
    LENGTH = 0
    WIDTH = 1
    HEIGHT = 2
    ORIENTATIONS = 3  # a bit for each that the item allows


class BoxColumn(IntEnum):
    """A placed item: its bin, its lowest corner and its size as rotated."""

    BIN = 0
    X = 1
    Y = 2
    Z = 3
    LENGTH = 4
    WIDTH = 5
    HEIGHT = 6


class StackField(IntEnum):
    """The fields of `stages.stack.Cuboid`, in their order."""

    BIN = 0
    X = 1
    Y = 2
    X_END = 3
    Y_END = 4
    BASE = 5
    TOP = 6


class LoadColumn(IntEnum):
    MASS = 0
    MOMENT_X = 1
    MOMENT_Y = 2


class ContactColumn(IntEnum):
    X = 0
    Y = 1
    X_END = 2
    Y_END = 3


class MoveColumn(IntEnum):
    ACTION = 0
    SUPPORT = 1


class Window(IntEnum):
    """The supports of a window at each cell of a height map."""

    CELL = 0  # 1 x 1
    STRIP = 1  # the item's length x 1
    FOOTPRINT = 2  # its length x its width


class CandidateField(IntEnum):
    """The fields of `stages.candidates.Candidate`, in their order."""

    X = 0
    Y = 1
    BASE = 2
    LENGTH = 3
    WIDTH = 4
    HEIGHT = 5
    SUPPORTED = 6
    TRAPPED = 7
    ACTION = 8


class FlatMeasure(IntEnum):
    """Counts of the flat ground that a bin has after a candidate. Sizes are in grains."""

    LOW_FITS = 0  # footprints of 2 to 5 a side that fit somewhere, 2 high
    TALL_FITS = 1  # the same, 4 high
    SQUARES_2 = 2  # positions at which 2 x 2 x 2 fits
    SQUARES_3 = 3
    SQUARES_5 = 4
    CORNERS = 5  # of plateaus
    AREA_AT_BASE = 6  # left level with the candidate's base


class ScanField(IntEnum):
    """What the scan for flat ground keeps of each column."""

    HEIGHT = 0  # one line back
    SHAPES = 1  # the flat rectangles that end there
    TOP = 2  # the candidate's, if it covers the column


class BlockColumn(IntEnum):
    """A block that is being cut. Each column packs three axes into one integer."""

    CORNER = 0
    SIZE = 1


class PieceField(IntEnum):
    """The pieces of a cut, sorted by the height of their underside."""

    X = 0
    Y = 1
    X_END = 2
    Y_END = 3
    TOP = 4
    CODE = 5  # its entry in `State.pieces`
    UNSUPPORTED = 6  # the area of its underside that earlier pieces do not carry yet
    READY = 7  # a list of the pieces that may come next


MIXED_KINDS = 3
ITEM_COLUMNS = len(ItemColumn)
ITEM_WIDTHS = 3, 4, 5  # of a given item: its size, the sides that may be vertical, its density
MOVE_COLUMNS = len(MoveColumn)


class BaseModel(episodes.Model):
    """The bin, the rules and the source of items, on height maps or with continuous sizes."""

    length: int  # of a bin
    width: int
    height: int
    orientations: int  # 1, 2 or 6
    stability: int  # a `StabilityRule`
    placement_slots: int

    source: int  # a `SourceKind`
    min_item: Ints = array(3)
    item_step: Ints = array(3)
    item_sizes: Ints = array(3)  # how many RS draws among, along each axis
    densities: int  # a `DensityKind`
    listed_densities: Floats = array("density_sequences", "sequence_length")


class BaseState(episodes.State):
    """Each row's progress, and the boxes that the stack rule looks at."""

    count: Ints = array("rows")
    drawn: Ints = array("rows")  # how many items have come from the source
    stuck: Bools = array("rows")  # the next item fits nowhere, or there is none
    action_mask: Bools = array("rows", "actions")  # the feasibility mask

    # These three are the outcome of the last action, and so outlast a restart in the same step.
    utilisation: Floats = array("rows")
    items_packed: Ints = array("rows")
    illegal_action: Bools = array("rows")
    illegal_actions: Ints = array("rows")  # this and the next two are totals over all episodes
    placements_dropped: NDArray[np.int64] = array("rows")
    stacks_full: Ints = array("rows")

    densities: Floats = array("rows", "known_densities")  # of the queue's items
    stack: Ints = array("rows", len(StackField), "vector_stack")  # the boxes, in order
    loads: Floats = array("rows", "stack_slots", len(LoadColumn))  # each with its own mass

    supporters: Ints = thread_scratch("vector_stack")
    contacts: Ints = thread_scratch("contact_slots", len(ContactColumn))
    hull: Ints = thread_scratch("hull_vertices", 2)
    shares: Floats = thread_scratch("contact_slots")
    equations: Floats = thread_scratch("contact_bounds", "contact_bounds")
    waiting: Ints = thread_scratch("stack_slots")  # the boxes whose loads are about to change
    load_changes: Floats = thread_scratch("stack_slots", len(LoadColumn))


class Model(BaseModel):
    """The bins, the rules and the source of items."""

    bins: int
    count_bits: int  # of a support
    pitch: int
    floor_grain: int
    height_grain: int
    wall: int  # its thickness in `State.walled_map`

    max_item: Ints = array(3)
    block: Ints = array(3)  # the size of what CUT-1 and CUT-2 cut up: all the bins side by side
    # Items, then zeros.
    sequences: NDArray[np.int16] = array("sequences", "sequence_length", ITEM_COLUMNS)
    cell_y: Ints = array("vector_cells")
    on_pitch: Ints = array("vector_cells")  # 1 where x and y are multiples of the pitch


class State(BaseState):
    """The height maps of each row, and its item queue."""

    heights: NDArray[np.int16] = array("rows", "bins", "padded_cells")
    # The queue: the next item first, and zeros after the last.
    items: NDArray[np.int16] = array("rows", "preview", ITEM_COLUMNS)
    volume: Ints = array("rows")  # of all that was packed
    last_box: NDArray[np.int16] = array("rows", len(BoxColumn))
    boxes: NDArray[np.int16] = array("rows", "box_slots", len(BoxColumn))  # the first, in order

    source: NDArray[np.uint8] = array("rows")  # this episode's `SourceKind`, never MIXED
    pieces: Ints = array("rows", "piece_slots")  # the sizes of a cut as one number each, then 0

    candidate_count: Ints = array("rows")
    candidates: Ints = array("rows", "placement_slots", MOVE_COLUMNS)  # sorted by action

    windows: Ints = thread_scratch(len(Window), "vector_cells")
    supports: Ints = thread_scratch("margined_cells")  # with a pitch of INFEASIBLE on each side
    all_candidates: Ints = thread_scratch(MOVE_COLUMNS, "vector_actions")
    walled_map: Ints = thread_scratch("walled_cells")
    candidate_fields: Ints = thread_scratch(len(CandidateField), "vector_slots")
    flat_measures: Ints = thread_scratch(len(FlatMeasure), "vector_slots")
    scan_line: Ints = thread_scratch(len(ScanField), "scan_entries")
    blocks: NDArray[np.int64] = thread_scratch("piece_slots", len(BlockColumn))
    layers: Ints = thread_scratch(len(PieceField), "padded_pieces")
    layer_starts: Ints = thread_scratch("layer_bounds")


@stage
def as_int64(number: Any) -> int:
    """Widen an integer. In Numba `int` would keep the number's own type."""
    return int(np.int64(number))


@stage
def unsigned_divmod(number: int, divisor: int) -> tuple[int, int]:
    """Return `divmod` of numbers that are not negative, by one 32-bit division."""
    quotient = as_int64(np.uint32(number) // np.uint32(divisor))
    return quotient, number - quotient * divisor
