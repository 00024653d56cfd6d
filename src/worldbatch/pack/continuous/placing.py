"""The reset, the candidates of the next item, and its placing by an action."""

import numpy as np
from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.jit import simd
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.continuous.surface import (
    Rect,
    clear_surface,
    cover_tiles,
    overlaps,
    read_rect,
    split_spaces,
)
from worldbatch.pack.continuous.tables import Model, State
from worldbatch.pack.stages.item_queue import (
    copy_listed_item,
    draw_density,
    draw_uniform_item,
    is_new_orientation,
    oriented_size,
)
from worldbatch.pack.stages.placing import clear_info, write_info
from worldbatch.pack.stages.stack import (
    Cuboid,
    add_to_stack,
    bin_share,
    cuboid_at,
    find_contacts,
    has_room,
    read_cuboid,
    record_box,
    stands,
    write_cuboid,
)
from worldbatch.pack.tables import ItemColumn, SourceKind, StabilityRule, StackField, as_int64


@stage
def start_episode(model: Model, state: State, row: int) -> None:
    """Empty the row's bin, and begin a new sequence of items."""
    state.count[row] = state.drawn[row] = 0
    state.filled[row] = 0
    clear_surface(model, state, row)
    if state.reset_wanted[row]:
        write_info(state, row, f32(0), False)
    _draw_item(model, state, row)


@stage
def _draw_item(model: Model, state: State, row: int) -> None:
    item = state.items[row, 0]
    if model.source == SourceKind.LISTED:
        copy_listed_item(model.sequences, state, row, item)
    else:
        draw_uniform_item(model, state, row, item)
    state.densities[row, 0] = draw_density(model, state, row)
    state.drawn[row] += item[ItemColumn.LENGTH.value] > 0


@stage
def apply_action(model: Model, state: State, row: int) -> None:
    """Put a live row's item on the candidate that it chose. Clear the info of other rows."""
    if state.status[row] != LIVE:
        clear_info(state, row)
        return
    slot = as_int64(state.action[row, 0])
    is_illegal = slot >= state.candidate_count[row]
    state.gained[row] = 0
    if is_illegal:
        state.illegal_actions[row] += 1
    else:
        place_box(model, state, row, read_cuboid(state.candidates[row], slot))
        _draw_item(model, state, row)
    write_info(state, row, state.filled[row], is_illegal)


@stage
def place_box(model: Model, state: State, row: int, box: Cuboid) -> None:
    """Add the next item to the bin, without any check."""
    if model.stability == StabilityRule.STACK:
        add_to_stack(model, state, row, box, state.densities[row, 0])
    else:
        record_box(state, row, box)
    top = Rect(box.x, box.y, box.x_end, box.y_end, box.top)
    cover_tiles(state, row, top)
    split_spaces(model, state, row, top)
    state.gained[row] = bin_share(model, box)
    state.filled[row] += state.gained[row]
    state.count[row] += 1


@stage
def volume(model: Model, state: State, row: int) -> np.float32:
    return f32(state.gained[row])


@stage
def find_candidates(model: Model, state: State, row: int) -> None:
    """List where the next item may go: on the floor of a space that holds it, at a corner."""
    state.candidate_count[row] = 0
    for orientation in range(model.orientations if has_room(state, row) else 0):
        if not is_new_orientation(model, state, row, orientation):
            continue
        length, width, height = oriented_size(state, row, orientation)
        for index in range(state.space_count[row]):
            space = read_rect(state.spaces[row], index)
            fits = length <= space.x_end - space.x and width <= space.y_end - space.y
            if fits and space.z + height <= model.height:
                _offer_corners(model, state, row, space, (length, width, height))
    state.stuck[row] = state.candidate_count[row] == 0
    for slot in range(model.placement_slots):
        state.action_mask[row, slot] = slot < state.candidate_count[row]


@stage
def _offer_corners(
    model: Model, state: State, row: int, space: Rect, size: tuple[int, int, int]
) -> None:
    """Offer the corners of a space, and under the stack rule those of each top on its floor.

    A space reaches far beyond the boxes that bear it, so an item seldom stands at its corners.
    """
    length, width, _ = size
    tops = as_int64(state.count[row]) if model.stability == StabilityRule.STACK else 0
    for index in range(tops + 1):
        anchor = space
        if index < tops:
            if state.stack[row, StackField.TOP.value, index] != space.z:
                continue
            box = read_cuboid(state.stack[row], index)
            anchor = Rect(box.x, box.y, box.x_end, box.y_end, box.top)
            if not overlaps(anchor, space):
                continue
        for corner in range(4):
            x = anchor.x_end - length if corner & 1 else anchor.x
            y = anchor.y_end - width if corner & 2 else anchor.y
            x = min(max(x, space.x), space.x_end - length)
            y = min(max(y, space.y), space.y_end - width)
            _offer(model, state, row, cuboid_at(0, x, y, space.z, size))


@stage
def _offer(model: Model, state: State, row: int, box: Cuboid) -> None:
    """List a placement that is new and feasible. With no slot left, it replaces a higher one."""
    candidates = state.candidates[row]
    count = state.candidate_count[row]
    if _is_listed(candidates, count, box) or not _is_borne(model, state, row, box):
        return
    if count < model.placement_slots:
        write_cuboid(candidates, count, box)
        state.candidate_count[row] += 1
        return
    state.placements_dropped[row] += 1
    bases = candidates[StackField.BASE.value]
    highest = 0
    for slot in range(1, count):
        if bases[slot] > bases[highest]:
            highest = slot
    if box.base < bases[highest]:
        write_cuboid(candidates, highest, box)


@stage
def _is_borne(model: Model, state: State, row: int, box: Cuboid) -> bool:
    if model.stability == StabilityRule.STACK:
        return stands(model, state, row, box)
    return box.base == 0 or find_contacts(state, row, box) > 0


@stage
def _is_listed(candidates: Ints, count: int, box: Cuboid) -> bool:
    for first in range(0, count, simd.width()):
        same = simd.load(candidates, (StackField.X.value, first)) == box.x
        same &= simd.load(candidates, (StackField.Y.value, first)) == box.y
        same &= simd.load(candidates, (StackField.X_END.value, first)) == box.x_end
        same &= simd.load(candidates, (StackField.Y_END.value, first)) == box.y_end
        same &= simd.load(candidates, (StackField.TOP.value, first)) == box.top
        if simd.bits(same & (simd.indices(first) < count)):
            return True
    return False
