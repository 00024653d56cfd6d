"""Where the next item may go: the feasibility mask, and the candidates among its actions."""

import functools

from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.stages.height_map import (
    HeightMap,
    cell_supports,
    centre_is_supported,
    meets_zhao_rule,
    merge_supports,
    split_support,
)
from worldbatch.pack.stages.item_queue import allows_orientation, is_new_orientation, oriented_size
from worldbatch.pack.stages.stack import cuboid_at, stands
from worldbatch.pack.tables import (
    INFEASIBLE,
    Model,
    MoveColumn,
    StabilityRule,
    State,
    Window,
    unsigned_divmod,
)


@functools.cache
def placement_finder(rule: StabilityRule) -> Stage:
    """Return `find_placements`, with the code of one stability rule alone."""
    by_centre = rule == StabilityRule.CENTRE
    by_stack = rule == StabilityRule.STACK

    @stage
    def find_placements(model: Model, state: State, row: int) -> None:
        """Write the feasibility mask (Zhao et al., 2021) and the candidates of the next item.

        At (x, y) an item of l x w x h rests at z = max H[x : x + l, y : y + w] of the height map H.
        That is feasible if the footprint is inside the bin, z + h is at most its height, and the
        stability rule holds.
        """
        scratch = scratch_slot(row)
        cells = model.length * model.width
        windows = state.windows[scratch]
        supports = state.supports[scratch]
        found = supports[_margin(model) :]
        candidates = state.all_candidates[scratch]
        feasible = count = 0
        for bin in range(model.bins):
            heights = state.heights[row, bin]
            for first in range(0, cells, simd.width()):
                simd.store(
                    windows, (Window.CELL.value, first), cell_supports(model, heights, first)
                )
            for orientation in range(model.orientations):
                first_action = (bin * model.orientations + orientation) * cells
                here = 0
                _clear(supports)
                if allows_orientation(model, state, row, orientation):
                    size = oriented_size(state, row, orientation)
                    here = _find_supports(model, size, windows, found)
                    if by_centre:
                        here -= _mask_tipping(model, heights, size, found)
                    if by_stack:
                        here -= _mask_toppling(model, state, row, bin, size, found)
                mask = state.action_mask[row, first_action:]
                for cell in range(cells):
                    mask[cell] = found[cell] >= 0
                if (
                    here
                    and model.placement_slots
                    and is_new_orientation(model, state, row, orientation)
                ):
                    count = _list_candidates(model, supports, first_action, candidates, count)
                    if not count:
                        _note_first_feasible(found, first_action, candidates)
                feasible += here
        state.stuck[row] = feasible == 0
        if feasible and model.placement_slots:
            count = max(count, 1)
        _keep_lowest(model, state, row, candidates, count)

    return find_placements


@stage
def _margin(model: Model) -> int:
    """Return the entries that come before the first corner's in `State.supports`."""
    return model.pitch * model.width


@stage
def _unstable(support: Vec) -> Vec:
    """Turn a support into a number below INFEASIBLE, which marks a corner that tips, and back."""
    return INFEASIBLE - 1 - support


@stage
def _clear(supports: Ints) -> None:
    for first in range(0, len(supports), simd.width()):
        simd.store(supports, first, INFEASIBLE)


@stage
def _sliding_window(model: Model, source: Ints, target: Ints, span: int, stride: int) -> None:
    """Merge each run of `span` supports along one axis. Runs double, so it takes log₂ passes."""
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
            merged = merge_supports(model, simd.load(runs, first), simd.load(runs, first + half))
            if run & 1:
                merged = merge_supports(model, merged, simd.load(source, first + 2 * half))
            simd.store(target, first, merged)
        runs = target


@stage
def _find_supports(model: Model, size: tuple[int, int, int], windows: Ints, supports: Ints) -> int:
    """Write the support at each corner that is feasible so far, and count them.

    The maximum over a footprint is separable: one sliding window along x, then one along y.
    """
    length, width, height = size
    counts = (1 << model.count_bits) - 1
    cells = windows[Window.CELL.value]
    strips = windows[Window.STRIP.value]
    footprints = windows[Window.FOOTPRINT.value]
    _sliding_window(model, cells, strips, length, model.width)
    _sliding_window(model, strips, footprints, width, 1)
    end = (model.length - length + 1) * model.width
    far = (length - 1) * model.width
    too_high = (model.height - height + 1) << model.count_bits
    found = 0
    for first in range(0, end - width + 1, simd.width()):
        support = simd.load(footprints, first)
        feasible = (simd.load(model.cell_y, first) <= model.width - width) & (support < too_high)
        feasible &= simd.indices(first) < end
        result = simd.select(feasible, support, INFEASIBLE)
        if model.stability == StabilityRule.ZHAO:
            corners = (
                simd.load(cells, first),
                simd.load(cells, first + width - 1),
                simd.load(cells, first + far),
                simd.load(cells, first + far + width - 1),
            )
            supported = support & counts
            base = support - supported + 1  # encoded as the corners are, as one cell's support
            is_stable = meets_zhao_rule(length * width, supported, base, corners)
            result = simd.select(is_stable, result, _unstable(result))
        simd.store(supports, first, result)
        found += simd.count(result >= 0)
    return found


@stage
def _mask_tipping(
    model: Model, heights: HeightMap, size: tuple[int, int, int], supports: Ints
) -> int:
    """Mask the corners that leave the centre of mass outside the support polygon. Count them."""
    length, width, _ = size
    masked = 0
    for corner in range(model.length * model.width):
        base, supported = split_support(model, supports[corner])
        # With more than half of the cells, two of them lie opposite each other.
        if supports[corner] == INFEASIBLE or 2 * supported > length * width:
            continue
        if not centre_is_supported(model, heights, corner, length, width, base):
            supports[corner] = _unstable(supports[corner])
            masked = masked + 1
    return masked


@stage
def _mask_toppling(
    model: Model, state: State, row: int, bin: int, size: tuple[int, int, int], supports: Ints
) -> int:
    """Mask the corners at which the item, or a box beneath it, would tip. Count them."""
    masked = 0
    for corner in range(model.length * model.width):
        if supports[corner] != INFEASIBLE:
            base, _ = split_support(model, supports[corner])
            x, y = unsigned_divmod(corner, model.width)
            if not stands(model, state, row, cuboid_at(bin, x, y, base, size)):
                supports[corner] = _unstable(supports[corner])
                masked = masked + 1
    return masked


@stage
def _list_candidates(
    model: Model, supports: Ints, first_action: int, candidates: Ints, count: int
) -> int:
    """Append the corners at which the item touches a wall or a step along both axes.

    These are the corner points of constructive heuristics. Only multiples of the pitch count, so
    scaling the bin and its items scales the candidates. Returns the new count.
    """
    line = model.width
    end = count
    for first in range(0, model.length * line, simd.width()):
        at = _margin(model) + first
        y = simd.load(model.cell_y, first)
        here = simd.load(supports, at)
        along = _meets_step(model, supports, at, _margin(model))
        across = _meets_step(model, supports, at, model.pitch)
        touches = (here >= 0) & along & (across | (y == 0) | (y == line - model.pitch))
        touches &= simd.load(model.on_pitch, first) != 0
        end += simd.append_indices(
            candidates, (MoveColumn.ACTION.value, end), first_action + first, touches
        )
    for index in range(count, end):
        corner = candidates[MoveColumn.ACTION.value, index] - first_action
        candidates[MoveColumn.SUPPORT.value, index] = supports[_margin(model) + corner]
    return end


@stage
def _meets_step(model: Model, supports: Ints, at: int, stride: int) -> Vec:
    """Tell whether a shift by a pitch along one axis changes the support.

    Where a grain has several pitches, that holds all the way across a step. There the rate of the
    change must change, which it does where an edge of the item lines up with the step.
    """
    before = simd.load(supports, at - stride)
    here = simd.load(supports, at)
    after = simd.load(supports, at + stride)
    if model.floor_grain == model.pitch:
        return (before != here) | (after != here)
    before = simd.maximum(before, _unstable(before))
    after = simd.maximum(after, _unstable(after))
    return (here - before != after - here) | (simd.minimum(before, after) == INFEASIBLE)


@stage
def _note_first_feasible(supports: Ints, first_action: int, candidates: Ints) -> None:
    """Keep a feasible corner as the only candidate, in case none touches a step."""
    corner = 0
    while supports[corner] < 0:
        corner += 1
    candidates[MoveColumn.ACTION.value, 0] = first_action + corner
    candidates[MoveColumn.SUPPORT.value, 0] = supports[corner]


@stage
def _keep_lowest(model: Model, state: State, row: int, candidates: Ints, count: int) -> None:
    """Give the slots to the candidates. If they are too many, bisect for the lowest."""
    slots = model.placement_slots
    supports = candidates[MoveColumn.SUPPORT.value]
    cutoff = model.height
    ties = 0
    if count > slots:
        state.placements_dropped[row] += count - slots
        low = 0
        while low < cutoff:
            middle = (low + cutoff) // 2
            if _count_below(model, supports, count, middle + 1) >= slots:
                cutoff = middle
            else:
                low = middle + 1
        ties = slots - _count_below(model, supports, count, cutoff)
    kept = 0
    for index in range(count):
        base = supports[index] >> model.count_bits
        ties -= base == cutoff
        if base < cutoff or (base == cutoff and ties >= 0):
            state.candidates[row, kept, MoveColumn.ACTION.value] = candidates[
                MoveColumn.ACTION.value, index
            ]
            state.candidates[row, kept, MoveColumn.SUPPORT.value] = supports[index]
            kept += 1
    state.candidate_count[row] = kept


@stage
def _count_below(model: Model, supports: Ints, count: int, base: int) -> int:
    below = 0
    for first in range(0, count, simd.width()):
        lower = simd.load(supports, first) < base << model.count_bits
        below += simd.count(lower & (simd.indices(first) < count))
    return below
