"""Where the next item may go: the feasibility mask, and the candidates among its actions."""

from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.stages.height_map import (
    HeightMap,
    cell_supports,
    centre_is_supported,
    meets_zhao_rule,
    merge_supports,
    split_support,
)
from worldbatch.pack.stages.item_queue import allows_orientation, oriented_size
from worldbatch.pack.tables import INFEASIBLE, Model, MoveColumn, StabilityRule, State, Window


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
    candidates = state.all_candidates[scratch]
    feasible = count = 0
    for bin in range(model.bins):
        heights = state.heights[row, bin]
        for first in range(0, cells, simd.width()):
            simd.store(windows, (Window.CELL.value, first), cell_supports(model, heights, first))
        for orientation in range(model.orientations):
            first_action = (bin * model.orientations + orientation) * cells
            here = 0
            _clear(supports)
            if allows_orientation(model, state, row, orientation):
                size = oriented_size(state, row, orientation)
                here = _find_supports(model, heights, size, windows, supports)
            mask = state.action_mask[row, first_action:]
            found = supports[model.width :]
            for cell in range(cells):
                mask[cell] = found[cell] != INFEASIBLE
            if here and model.placement_slots and not _repeats_size(model, state, row, orientation):
                count = _list_candidates(model, supports, first_action, candidates, count)
            feasible += here
    state.stuck[row] = feasible == 0
    _keep_lowest(model, state, row, candidates, count)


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
def _find_supports(
    model: Model, heights: HeightMap, size: tuple[int, int, int], windows: Ints, supports: Ints
) -> int:
    """Write the support at each feasible corner, after a margin of one line, and count them.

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
        if model.stability == StabilityRule.ZHAO:
            corners = (
                simd.load(cells, first),
                simd.load(cells, first + width - 1),
                simd.load(cells, first + far),
                simd.load(cells, first + far + width - 1),
            )
            supported = support & counts
            base = support - supported + 1  # encoded as the corners are, as one cell's support
            feasible &= meets_zhao_rule(length * width, supported, base, corners)
        simd.store(supports, model.width + first, simd.select(feasible, support, INFEASIBLE))
        found += simd.count(feasible)
    if model.stability == StabilityRule.CENTRE:
        found -= _mask_tipping(model, heights, length, width, supports[model.width :])
    return found


@stage
def _mask_tipping(model: Model, heights: HeightMap, length: int, width: int, supports: Ints) -> int:
    """Mask the corners that leave the centre of mass outside the support polygon. Count them."""
    masked = 0
    for corner in range(model.length * model.width):
        base, supported = split_support(model, supports[corner])
        # With more than half of the cells, two of them lie opposite each other.
        if supports[corner] == INFEASIBLE or 2 * supported > length * width:
            continue
        if not centre_is_supported(model, heights, corner, length, width, base):
            supports[corner] = INFEASIBLE
            masked = masked + 1
    return masked


@stage
def _repeats_size(model: Model, state: State, row: int, orientation: int) -> bool:
    """Tell whether an earlier orientation gives the same size."""
    for earlier in range(orientation):
        same = oriented_size(state, row, earlier) == oriented_size(state, row, orientation)
        if same and allows_orientation(model, state, row, earlier):
            return True
    return False


@stage
def _list_candidates(
    model: Model, supports: Ints, first_action: int, candidates: Ints, count: int
) -> int:
    """Append the corners from which a shift along x, and one along y, changes the support.

    There the item touches a wall or a step on both axes, as at the corner points of constructive
    heuristics. The first feasible corner always does. Returns the new count.
    """
    line = model.width
    end = count
    for first in range(0, model.length * line, simd.width()):
        at = line + first
        y = simd.load(model.cell_y, first)
        here = simd.load(supports, at)
        along = (simd.load(supports, at - line) != here) | (simd.load(supports, at + line) != here)
        across = (simd.load(supports, at - 1) != here) | (simd.load(supports, at + 1) != here)
        touches = (here != INFEASIBLE) & along & (across | (y == 0) | (y == line - 1))
        end += simd.append_indices(
            candidates, (MoveColumn.ACTION.value, end), first_action + first, touches
        )
    for index in range(count, end):
        corner = candidates[MoveColumn.ACTION.value, index] - first_action
        candidates[MoveColumn.SUPPORT.value, index] = supports[line + corner]
    return end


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
