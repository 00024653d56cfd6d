"""CUT-1 and CUT-2: a bin is cut into items, which arrive in an order that could rebuild it.

While blocks are cut, a corner or a size is one integer with `_FIELD` bits for each axis.
"""

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import random
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.tables import CUT1, Model, State, divide, wide

_FIELD = 21
LONGEST_BLOCK = 2 ** (_FIELD - 1) - 1  # which leaves the top bit of each field spare
_CORNER, _SIZE = range(2)  # columns of `blocks`
_X, _Y, _END_X, _END_Y, _TOP, _PIECE, _UNBUILT, _READY = range(8)  # rows of `layers`


@stage
def can_be_cut(side: int, least: int, most: int) -> bool:
    """Tell whether a side is a sum of sides in a range."""
    if 2 * least <= most + 1:  # the usual case, which needs no division
        return side >= least
    return side // least * most >= side


def most_pieces(side: int, least: int, most: int) -> int:
    """Return the most pieces into which a side is cut. Only one that is too long is cut again."""
    return 1 if side <= most else (side - max(most + 1, 2 * least)) // least + 2


@stage
def piece_size(model: Model, piece: int) -> tuple[int, int, int]:
    """Return the size for which an entry of `pieces` stands."""
    footprint, height = divide(piece - 1, model.height)
    length, width = divide(footprint, model.width)
    return length + 1, width + 1, height + 1


def piece_sizes(bin: tuple[int, int, int], pieces: Ints) -> NDArray[np.int64]:
    """The same for all of `pieces [rows, length]` at once, with zeros after each row's last."""
    present = np.logical_and.accumulate(pieces > 0, axis=1)
    sizes = np.stack(np.unravel_index((pieces - 1) * present, bin), axis=-1) + 1
    return np.asarray(sizes * present[..., None])


@stage
def cut_pieces(model: Model, state: State, row: int) -> None:
    """Write a new sequence into the row's `pieces`."""
    space = scratch_slot(row)
    pieces = state.pieces[row]
    blocks = state.blocks[space]
    layers = state.layers[space]
    starts = state.layer_starts[space]
    count = _cut(model, state, row, blocks)
    _sort_into_layers(model, blocks[:count], layers, starts)
    if state.source[row] == CUT1:
        for index in range(count):
            pieces[index] = layers[_PIECE, index]
    else:
        _order_by_support(state, row, layers, starts, count)
    pieces[count] = 0


@stage
def _pack(sides: Ints) -> int:
    return wide(sides[0]) | wide(sides[1]) << _FIELD | wide(sides[2]) << 2 * _FIELD


@stage
def _along(packed: int, axis: int) -> int:
    return packed >> axis * _FIELD & (1 << _FIELD) - 1


@stage
def _cut(model: Model, state: State, row: int, blocks: NDArray[np.int64]) -> int:
    """Cut random blocks in two until all are small enough, and list them as they become so.

    Those that are still too large wait at the far end of `blocks`.
    """
    spare_bits = (1 | 1 << _FIELD | 1 << 2 * _FIELD) << _FIELD - 1
    # Added to a size, this carries into the spare bit of each side that is too long.
    excess = spare_bits - (spare_bits >> _FIELD - 1) - _pack(model.max_item)
    last = len(blocks) - 1
    whole = _pack(model.block)
    blocks[0, _CORNER] = blocks[last, _CORNER] = 0
    blocks[0, _SIZE] = blocks[last, _SIZE] = whole
    waiting = 1 if whole + excess & spare_bits else 0
    done = 1 - waiting
    while waiting:
        chosen = blocks[last - random.below(state, row, waiting)]
        corner = chosen[_CORNER]
        size = chosen[_SIZE]
        waiting -= 1
        chosen[_CORNER], chosen[_SIZE] = blocks[last - waiting]
        axis = _random_axis(state, row, (size + excess & spare_bits) >> _FIELD - 1)
        side = _along(size, axis)
        shift = axis * _FIELD
        least = wide(model.min_item[axis])
        most = wide(model.max_item[axis])
        near = _random_cut(state, row, side, least, most) << shift
        for part in (corner, size - (side << shift) + near), (corner + near, size - near):
            too_large = wide(part[_SIZE] + excess & spare_bits != 0)
            place = done + too_large * (last - waiting - done)  # a branch here would mispredict
            blocks[place, _CORNER], blocks[place, _SIZE] = part
            waiting = waiting + too_large
            done = done + 1 - too_large
    return done


@stage
def _random_axis(state: State, row: int, marked: int) -> int:
    x = _along(marked, 0)
    y = _along(marked, 1)
    z = _along(marked, 2)
    pick = random.below(state, row, x + y + z)
    return wide(pick >= x) + wide(pick >= x + y)


@stage
def _random_cut(state: State, row: int, side: int, least: int, most: int) -> int:
    """Draw among the cuts after which both parts can still be cut into items."""
    while True:
        near = least + random.below(state, row, side - 2 * least + 1)
        if can_be_cut(near, least, most) and can_be_cut(side - near, least, most):
            return near


@stage
def _sort_into_layers(model: Model, blocks: NDArray[np.int64], layers: Ints, starts: Ints) -> None:
    """Sort by the height z of the underside, so that a layer runs from `starts[z]` to the next.

    Ties keep the order of cutting, as they do in the paper's benchmark.
    """
    for z in range(len(starts)):
        starts[z] = 0
    for index in range(len(blocks)):
        starts[_along(blocks[index, _CORNER], 2) + 2] += 1
    for z in range(1, len(starts)):
        starts[z] += starts[z - 1]
    for index in range(len(blocks)):
        corner, size = blocks[index]
        z = _along(corner, 2)
        length = _along(size, 0)
        width = _along(size, 1)
        at = max(starts[z + 1], 0)
        starts[z + 1] += 1
        layers[_X, at] = _along(corner, 0)
        layers[_Y, at] = _along(corner, 1)
        for axis in range(3):
            layers[_END_X + axis, at] = _along(corner + size, axis)
        layers[_PIECE, at] = ((length - 1) * model.width + width - 1) * model.height + _along(
            size, 2
        )
        layers[_UNBUILT, at] = length * width


@stage
def _order_by_support(state: State, row: int, layers: Ints, starts: Ints, count: int) -> None:
    """Draw each piece among those whose whole underside is built up."""
    ready = wide(starts[1])
    for index in range(ready):
        layers[_READY, index] = index
    for place in range(count):
        pick = random.below(state, row, ready)
        piece = max(layers[_READY, pick], 0)
        ready = ready - 1
        layers[_READY, pick] = layers[_READY, ready]
        state.pieces[row, place] = layers[_PIECE, piece]
        first = wide(starts[layers[_TOP, piece]])
        end = starts[layers[_TOP, piece] + 1]
        while True:  # once even for an empty layer, which keeps the loop predictable
            along = _overlap(layers, _X, piece, first)
            across = _overlap(layers, _Y, piece, first)
            built = simd.select(simd.indices(first) < end, along * across, 0)
            unbuilt = simd.load(layers, (_UNBUILT, first)) - built
            simd.store(layers, (_UNBUILT, first), unbuilt)
            freed = (built > 0) & (unbuilt == 0)
            ready += simd.append_indices(layers, (_READY, ready), first, freed)
            first += simd.width()
            if first >= end:
                break


@stage
def _overlap(layers: Ints, axis: int, piece: int, first: int) -> simd.Vec:
    start = simd.maximum(simd.load(layers, (_X + axis, first)), layers[_X + axis, piece])
    end = simd.minimum(simd.load(layers, (_END_X + axis, first)), layers[_END_X + axis, piece])
    return simd.maximum(end - start, 0)
