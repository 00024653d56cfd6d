"""Each row's queue of items, and the generators of Zhao et al. (2021) that fill it.

RS draws each side uniformly. CUT-1 and CUT-2 split the bin by random guillotine cuts, and send the
pieces in an order that could rebuild it: CUT-1 by the height of their underside, and CUT-2 at
random among those that are fully supported.

While blocks are cut, a corner or a size is one integer with `_AXIS_BITS` bits for each axis.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import random
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.boxes import ORIENTATIONS
from worldbatch.pack.tables import (
    ITEM_COLUMNS,
    MIXED_KINDS,
    BaseModel,
    BaseState,
    BlockColumn,
    DensityKind,
    ItemColumn,
    Model,
    PieceField,
    SourceKind,
    StabilityRule,
    State,
    as_int64,
    unsigned_divmod,
)

Item: TypeAlias = NDArray[Any]  # [ItemColumn]
ItemState: TypeAlias = Any  # a `BaseState` with `items`, whose type differs between the tasks

ANY_ORIENTATION = 2 ** len(ORIENTATIONS) - 1

_AXIS_BITS = 21
MAX_BLOCK_SIDE = 2 ** (_AXIS_BITS - 1) - 1  # which leaves the top bit of each axis spare


@stage
def reset_item_queue(model: Model, state: State, row: int) -> None:
    """Begin a sequence, and show as much of it as the row may know."""
    is_mixed = model.source == SourceKind.MIXED
    source = random.below(state, row, MIXED_KINDS) if is_mixed else model.source
    state.source[row] = source
    state.drawn[row] = 0
    if (source == SourceKind.CUT1) | (source == SourceKind.CUT2):
        _generate_cut(model, state, row)
    for index in range(state.items.shape[1]):
        _draw_item(model, state, row, index)


@stage
def advance_item_queue(model: Model, state: State, row: int) -> None:
    """Drop the item at the front, and draw one for the back."""
    last = state.items.shape[1] - 1
    for index in range(last):
        for column in range(ITEM_COLUMNS):
            state.items[row, index, column] = state.items[row, index + 1, column]
    for index in range(state.densities.shape[1] - 1):
        state.densities[row, index] = state.densities[row, index + 1]
    _draw_item(model, state, row, last)


@stage
def _draw_item(model: Model, state: State, row: int, index: int) -> None:
    item = state.items[row, index]
    drawn = state.drawn[row]
    source = state.source[row]
    if source == SourceKind.LISTED:
        copy_listed_item(model.sequences, state, row, item)
    elif source == SourceKind.RS:
        draw_uniform_item(model, state, row, item)
    elif (source == SourceKind.CUT1) | (source == SourceKind.CUT2):
        if state.pieces[row, drawn]:
            length, width, height = _piece_size(model, state.pieces[row, drawn])
            item[ItemColumn.LENGTH.value] = length
            item[ItemColumn.WIDTH.value] = width
            item[ItemColumn.HEIGHT.value] = height
            item[ItemColumn.ORIENTATIONS.value] = ANY_ORIENTATION
        else:
            for column in range(ITEM_COLUMNS):
                item[column] = 0
    if model.stability == StabilityRule.STACK:
        state.densities[row, index] = draw_density(model, state, row)
    if item[ItemColumn.LENGTH.value]:
        state.drawn[row] += 1


@stage
def _sequence_of(state: BaseState, row: int, sequences: int) -> int:
    return as_int64((row + state.episode[row] * len(state.count)) % sequences)


@stage
def copy_listed_item(sequences: NDArray[Any], state: BaseState, row: int, item: Item) -> None:
    sequence = _sequence_of(state, row, len(sequences))
    for column in range(ITEM_COLUMNS):
        item[column] = sequences[sequence, state.drawn[row], column]


@stage
def draw_uniform_item(model: BaseModel, state: BaseState, row: int, item: Item) -> None:
    for axis in range(3):
        steps = random.below(state, row, model.item_sizes[axis])
        item[axis] = model.min_item[axis] + steps * model.item_step[axis]
    item[ItemColumn.ORIENTATIONS.value] = ANY_ORIENTATION


@stage
def draw_density(model: BaseModel, state: BaseState, row: int) -> np.float32:
    if model.densities == DensityKind.UNIFORM:
        return np.float32(np.float32(1) - random.uniform(state, row))
    if model.densities == DensityKind.LISTED:
        sequence = _sequence_of(state, row, len(model.listed_densities))
        return np.float32(model.listed_densities[sequence, state.drawn[row]])
    return np.float32(1)


@stage
def oriented_size(state: ItemState, row: int, orientation: int) -> tuple[int, int, int]:
    """Return the size of the row's next item along x, y and z."""
    item = state.items[row, 0]
    x, y, z = ORIENTATIONS[orientation]
    return as_int64(item[x]), as_int64(item[y]), as_int64(item[z])


@stage
def allows_orientation(model: BaseModel, state: ItemState, row: int, orientation: int) -> bool:
    """Tell whether the next item allows an orientation, and then fits an empty bin."""
    length, width, height = oriented_size(state, row, orientation)
    fits = length <= model.length and width <= model.width and height <= model.height
    return bool(state.items[row, 0, ItemColumn.ORIENTATIONS.value] >> orientation & 1) and fits


@stage
def is_new_orientation(model: BaseModel, state: ItemState, row: int, orientation: int) -> bool:
    """Tell whether an orientation is allowed, and no earlier one gives the same size."""
    for earlier in range(orientation):
        same = oriented_size(state, row, earlier) == oriented_size(state, row, orientation)
        if same and allows_orientation(model, state, row, earlier):
            return False
    return allows_orientation(model, state, row, orientation)


@stage
def can_be_cut(side: int, low: int, high: int) -> bool:
    """Tell whether a side is a sum of sides from `low` to `high`."""
    if 2 * low <= high + 1:  # the usual case, which needs no division
        return side >= low
    return side // low * high >= side


def max_pieces(side: int, low: int, high: int) -> int:
    """Return the most pieces into which a side is cut. Only one that is too long is cut again."""
    return 1 if side <= high else (side - max(high + 1, 2 * low)) // low + 2


@stage
def _piece_size(model: Model, code: int) -> tuple[int, int, int]:
    """Decode an entry of `State.pieces`."""
    footprint, height = unsigned_divmod(code - 1, model.height)
    length, width = unsigned_divmod(footprint, model.width)
    return length + 1, width + 1, height + 1


def piece_sizes(bin: tuple[int, int, int], pieces: Ints) -> NDArray[np.int64]:
    """Decode `pieces [rows, length]` into `[rows, length, 3]`, with zeros after a row's last."""
    present = np.logical_and.accumulate(pieces > 0, axis=1)
    sizes = np.stack(np.unravel_index((pieces - 1) * present, bin), axis=-1) + 1
    return np.asarray(sizes * present[..., None])


@stage
def _generate_cut(model: Model, state: State, row: int) -> None:
    """Write a new CUT-1 or CUT-2 sequence into the row's `pieces`."""
    scratch = scratch_slot(row)
    pieces = state.pieces[row]
    blocks = state.blocks[scratch]
    layers = state.layers[scratch]
    starts = state.layer_starts[scratch]
    count = _guillotine_cut(model, state, row, blocks)
    _sort_into_layers(model, blocks[:count], layers, starts)
    if state.source[row] == SourceKind.CUT1:
        for index in range(count):
            pieces[index] = layers[PieceField.CODE.value, index]
    elif state.source[row] == SourceKind.CUT2:
        _order_by_support(state, row, layers, starts, count)
    pieces[count] = 0


@stage
def _pack_axes(sides: Ints) -> int:
    x = as_int64(sides[0])
    y = as_int64(sides[1])
    z = as_int64(sides[2])
    return x | y << _AXIS_BITS | z << 2 * _AXIS_BITS


@stage
def _along(packed: int, axis: int) -> int:
    return packed >> axis * _AXIS_BITS & (1 << _AXIS_BITS) - 1


@stage
def _guillotine_cut(model: Model, state: State, row: int, blocks: NDArray[np.int64]) -> int:
    """Cut random blocks right through until all are small enough, and return their count.

    They are listed from the start of `blocks` as they become so. Those that are still too large
    wait at its far end.
    """
    spare_bits = (1 | 1 << _AXIS_BITS | 1 << 2 * _AXIS_BITS) << _AXIS_BITS - 1
    # Added to a size, this carries into the spare bit of each side that is too long.
    excess = spare_bits - (spare_bits >> _AXIS_BITS - 1) - _pack_axes(model.max_item)
    last = len(blocks) - 1
    whole = _pack_axes(model.block)
    blocks[0, BlockColumn.CORNER.value] = blocks[last, BlockColumn.CORNER.value] = 0
    blocks[0, BlockColumn.SIZE.value] = blocks[last, BlockColumn.SIZE.value] = whole
    waiting = 1 if whole + excess & spare_bits else 0
    done = 1 - waiting
    while waiting:
        chosen = blocks[last - random.below(state, row, waiting)]
        corner = chosen[BlockColumn.CORNER.value]
        size = chosen[BlockColumn.SIZE.value]
        waiting -= 1
        moved = blocks[last - waiting]
        chosen[BlockColumn.CORNER.value] = moved[BlockColumn.CORNER.value]
        chosen[BlockColumn.SIZE.value] = moved[BlockColumn.SIZE.value]
        axis = _random_axis(state, row, (size + excess & spare_bits) >> _AXIS_BITS - 1)
        side = _along(size, axis)
        shift = axis * _AXIS_BITS
        low = as_int64(model.min_item[axis])
        high = as_int64(model.max_item[axis])
        near = _random_cut(state, row, side, low, high) << shift
        halves = (corner, size - (side << shift) + near), (corner + near, size - near)
        for half_corner, half_size in halves:
            too_large = as_int64(half_size + excess & spare_bits != 0)
            index = done + too_large * (last - waiting - done)  # a branch here would mispredict
            blocks[index, BlockColumn.CORNER.value] = half_corner
            blocks[index, BlockColumn.SIZE.value] = half_size
            waiting = waiting + too_large
            done = done + 1 - too_large
    return done


@stage
def _random_axis(state: State, row: int, marked: int) -> int:
    """Draw among the axes at which `marked` holds a 1."""
    x = _along(marked, 0)
    y = _along(marked, 1)
    z = _along(marked, 2)
    pick = random.below(state, row, x + y + z)
    return as_int64(pick >= x) + as_int64(pick >= x + y)


@stage
def _random_cut(state: State, row: int, side: int, low: int, high: int) -> int:
    """Draw, by rejection, a cut after which both parts can still be cut into items."""
    while True:
        near = low + random.below(state, row, side - 2 * low + 1)
        if can_be_cut(near, low, high) and can_be_cut(side - near, low, high):
            return near


@stage
def _sort_into_layers(model: Model, blocks: NDArray[np.int64], layers: Ints, starts: Ints) -> None:
    """Counting sort by the height z of the underside. A layer runs from `starts[z]` to the next.

    Ties keep the order of cutting, as they do in the test sets of Zhao et al.
    """
    for z in range(len(starts)):
        starts[z] = 0
    for index in range(len(blocks)):
        starts[_along(blocks[index, BlockColumn.CORNER.value], 2) + 2] += 1
    for z in range(1, len(starts)):
        starts[z] += starts[z - 1]
    for index in range(len(blocks)):
        corner, size = blocks[index]
        x = _along(corner, 0)
        y = _along(corner, 1)
        z = _along(corner, 2)
        length = _along(size, 0)
        width = _along(size, 1)
        height = _along(size, 2)
        at = max(starts[z + 1], 0)
        starts[z + 1] += 1
        layers[PieceField.X.value, at] = x
        layers[PieceField.Y.value, at] = y
        layers[PieceField.X_END.value, at] = x + length
        layers[PieceField.Y_END.value, at] = y + width
        layers[PieceField.TOP.value, at] = z + height
        footprint = (length - 1) * model.width + width - 1
        layers[PieceField.CODE.value, at] = footprint * model.height + height
        layers[PieceField.UNSUPPORTED.value, at] = length * width


@stage
def _order_by_support(state: State, row: int, layers: Ints, starts: Ints, count: int) -> None:
    """Draw a random topological order: each piece among those that are fully supported."""
    ready = as_int64(starts[1])
    for index in range(ready):
        layers[PieceField.READY.value, index] = index
    for index in range(count):
        pick = random.below(state, row, ready)
        piece = max(layers[PieceField.READY.value, pick], 0)
        ready = ready - 1
        layers[PieceField.READY.value, pick] = layers[PieceField.READY.value, ready]
        state.pieces[row, index] = layers[PieceField.CODE.value, piece]
        first = as_int64(starts[layers[PieceField.TOP.value, piece]])
        end = starts[layers[PieceField.TOP.value, piece] + 1]
        while True:  # once even for an empty layer, which keeps the loop predictable
            along = _overlap(layers, PieceField.X.value, PieceField.X_END.value, piece, first)
            across = _overlap(layers, PieceField.Y.value, PieceField.Y_END.value, piece, first)
            carried = simd.select(simd.indices(first) < end, along * across, 0)
            unsupported = simd.load(layers, (PieceField.UNSUPPORTED.value, first)) - carried
            simd.store(layers, (PieceField.UNSUPPORTED.value, first), unsupported)
            freed = (carried > 0) & (unsupported == 0)
            ready += simd.append_indices(layers, (PieceField.READY.value, ready), first, freed)
            first += simd.width()
            if first >= end:
                break


@stage
def _overlap(layers: Ints, low: int, high: int, piece: int, first: int) -> simd.Vec:
    """Return the length that one piece shares with each from `first` on, along one axis."""
    start = simd.maximum(simd.load(layers, (low, first)), layers[low, piece])
    end = simd.minimum(simd.load(layers, (high, first)), layers[high, piece])
    return simd.maximum(end - start, 0)
