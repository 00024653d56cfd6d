"""Finds where the next item may go: the action mask, and the candidates among those actions."""

from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.stages.conveyor import may_turn, turned
from worldbatch.pack.stages.footprints import Floor, cell_footings, merge_footings, split_footing
from worldbatch.pack.stages.stability import holds_centre, meets_paper_rule
from worldbatch.pack.tables import CENTRE, ILLEGAL, PAPER, Model, State


@stage
def survey(model: Model, state: State, row: int) -> None:
    space = scratch_slot(row)
    cells = model.length * model.width
    windows = state.windows[space]
    footings = state.footings[space]
    listed = state.listed[space]
    legal = count = 0
    for bin in range(model.bins):
        floor = state.heights[row, bin]
        for first in range(0, cells, simd.width()):
            simd.store(windows, (0, first), cell_footings(model, floor, first))
        for orientation in range(model.orientations):
            first_action = (bin * model.orientations + orientation) * cells
            here = 0
            _clear(footings)
            if may_turn(model, state, row, orientation):
                here = _find_footings(
                    model, floor, turned(state, row, orientation), windows, footings
                )
            mask = state.action_mask[row, first_action:]
            found = footings[model.width :]
            for cell in range(cells):
                mask[cell] = found[cell] != ILLEGAL
            if here and model.placement_slots and not _repeats(model, state, row, orientation):
                count = _list_snug(model, footings, first_action, listed, count)
            legal += here
    state.stuck[row] = legal == 0
    _keep_lowest(model, state, row, listed, count)


@stage
def _clear(footings: Ints) -> None:
    for first in range(0, len(footings), simd.width()):
        simd.store(footings, first, ILLEGAL)


@stage
def _slide(model: Model, source: Ints, target: Ints, span: int, stride: int) -> None:
    """Merge each run of `span` footings. Runs double, so the passes are logarithmic in it."""
    cells = model.length * model.width
    halvings = 0
    while span >> halvings > 1:
        halvings += 1
    if not halvings:
        for first in range(0, cells, simd.width()):
            simd.store(target, first, simd.load(source, first))
    runs = source
    for shift in range(halvings - 1, -1, -1):
        run = span >> shift
        half = (run >> 1) * stride
        for first in range(0, cells - (run - 1) * stride, simd.width()):
            merged = merge_footings(model, simd.load(runs, first), simd.load(runs, first + half))
            if run & 1:
                merged = merge_footings(model, merged, simd.load(source, first + 2 * half))
            simd.store(target, first, merged)
        runs = target


@stage
def _find_footings(
    model: Model, floor: Floor, size: tuple[int, int, int], windows: Ints, footings: Ints
) -> int:
    """Write the footing of each legal corner, after a margin of one line, and count them."""
    (length, width, height) = size
    counts = (1 << model.count_bits) - 1
    cells = windows[0]
    strips = windows[1]
    whole = windows[2]
    _slide(model, cells, strips, length, model.width)
    _slide(model, strips, whole, width, 1)
    end = (model.length - length + 1) * model.width
    far = (length - 1) * model.width
    too_high = (model.height - height + 1) << model.count_bits
    found = 0
    for first in range(0, end - width + 1, simd.width()):
        footing = simd.load(whole, first)
        legal = (simd.load(model.columns, first) <= model.width - width) & (footing < too_high)
        legal &= simd.indices(first) < end
        if model.stability == PAPER:
            corners = (
                simd.load(cells, first),
                simd.load(cells, first + width - 1),
                simd.load(cells, first + far),
                simd.load(cells, first + far + width - 1),
            )
            support = footing & counts
            legal &= meets_paper_rule(length * width, support, footing - support + 1, corners)
        simd.store(footings, model.width + first, simd.select(legal, footing, ILLEGAL))
        found += simd.count(legal)
    if model.stability == CENTRE:
        found -= _refuse_tipping(model, floor, length, width, footings[model.width :])
    return found


@stage
def _refuse_tipping(model: Model, floor: Floor, length: int, width: int, footings: Ints) -> int:
    refused = 0
    for corner in range(model.length * model.width):
        base, support = split_footing(model, footings[corner])
        # With more than half of the cells, two of them lie opposite each other.
        if footings[corner] == ILLEGAL or 2 * support > length * width:
            continue
        if not holds_centre(model, floor, corner, length, width, base):
            footings[corner] = ILLEGAL
            refused = refused + 1
    return refused


@stage
def _repeats(model: Model, state: State, row: int, orientation: int) -> bool:
    """Tell whether an earlier orientation gives the same size."""
    for earlier in range(orientation):
        same = turned(state, row, earlier) == turned(state, row, orientation)
        if same and may_turn(model, state, row, earlier):
            return True
    return False


@stage
def _list_snug(model: Model, footings: Ints, first_action: int, listed: Ints, count: int) -> int:
    """List the corners from which a shift along x, and one along y, changes the footing.

    There the item touches a wall or a step on both axes. The first legal corner always does.
    """
    line = model.width
    end = count
    for first in range(0, model.length * line, simd.width()):
        at = line + first
        y = simd.load(model.columns, first)
        here = simd.load(footings, at)
        along = (simd.load(footings, at - line) != here) | (simd.load(footings, at + line) != here)
        across = (simd.load(footings, at - 1) != here) | (simd.load(footings, at + 1) != here)
        snug = (here != ILLEGAL) & along & (across | (y == 0) | (y == line - 1))
        end += simd.append_indices(listed, (0, end), first_action + first, snug)
    for index in range(count, end):
        listed[1, index] = footings[line + listed[0, index] - first_action]
    return end


@stage
def _keep_lowest(model: Model, state: State, row: int, listed: Ints, count: int) -> None:
    """Give the slots to the listed actions, or if those are too many, to the lowest."""
    slots = model.placement_slots
    footings = listed[1]
    cutoff = model.height
    ties = 0
    if count > slots:
        state.placements_dropped[row] += count - slots
        low = 0
        while low < cutoff:
            middle = (low + cutoff) // 2
            if _count_below(model, footings, count, middle + 1) >= slots:
                cutoff = middle
            else:
                low = middle + 1
        ties = slots - _count_below(model, footings, count, cutoff)
    kept = 0
    for index in range(count):
        base = footings[index] >> model.count_bits
        ties -= base == cutoff
        if base < cutoff or (base == cutoff and ties >= 0):
            state.candidates[row, kept, 0] = listed[0, index]
            state.candidates[row, kept, 1] = footings[index]
            kept += 1
    state.candidate_count[row] = kept


@stage
def _count_below(model: Model, footings: Ints, count: int, base: int) -> int:
    below = 0
    for first in range(0, count, simd.width()):
        lower = simd.load(footings, first) < base << model.count_bits
        below += simd.count(lower & (simd.indices(first) < count))
    return below
