"""Brings each row its items, and turns them."""

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.pack.orders.rules import ORIENTATIONS
from worldbatch.pack.stages.cutting import cut_pieces, piece_size
from worldbatch.pack.tables import LISTED, MIXED, RS, Model, State, wide

ANY_ORIENTATION = 2 ** len(ORIENTATIONS) - 1


@stage
def start_conveyor(model: Model, state: State, row: int) -> None:
    """Begin a sequence, and show as much of it as the row may know."""
    source = random.below(state, row, MIXED) if model.source == MIXED else model.source
    state.source[row] = source
    state.drawn[row] = 0
    if source != RS and source != LISTED:
        cut_pieces(model, state, row)
    for place in range(state.items.shape[1]):
        _draw(model, state, row, place)


@stage
def advance_conveyor(model: Model, state: State, row: int) -> None:
    last = state.items.shape[1] - 1
    for place in range(last):
        for column in range(4):
            state.items[row, place, column] = state.items[row, place + 1, column]
    _draw(model, state, row, last)


@stage
def _draw(model: Model, state: State, row: int, place: int) -> None:
    item = state.items[row, place]
    drawn = state.drawn[row]
    if state.source[row] == LISTED:
        sequence = (row + state.episode[row] * len(state.items)) % len(model.sequences)
        for column in range(4):
            item[column] = model.sequences[sequence, drawn, column]
    elif state.source[row] == RS:
        for axis in range(3):
            least = model.min_item[axis]
            item[axis] = least + random.below(state, row, model.max_item[axis] - least + 1)
        item[3] = ANY_ORIENTATION
    elif state.pieces[row, drawn]:
        item[0], item[1], item[2] = piece_size(model, state.pieces[row, drawn])
        item[3] = ANY_ORIENTATION
    else:
        item[0] = item[1] = item[2] = item[3] = 0
    if item[0]:
        state.drawn[row] += 1


@stage
def turned(state: State, row: int, orientation: int) -> tuple[int, int, int]:
    """Return the size of the row's next item along x, y and z."""
    item = state.items[row, 0]
    (x, y, z) = ORIENTATIONS[orientation]
    return wide(item[x]), wide(item[y]), wide(item[z])


@stage
def may_turn(model: Model, state: State, row: int, orientation: int) -> bool:
    """Tell whether the next item allows an orientation, and then fits an empty bin."""
    length, width, height = turned(state, row, orientation)
    fits = length <= model.length and width <= model.width and height <= model.height
    return bool(state.items[row, 0, 3] >> orientation & 1) and fits
