"""What a bin looks like from above: its tiles, and its empty maximal spaces.

Items come from above, so every space reaches the lid, and is given by its floor.
"""

from typing import NamedTuple

from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.continuous.tables import Model, RectField, State
from worldbatch.pack.tables import as_int64


class Rect(NamedTuple):
    """A level rectangle at the height z."""

    x: int
    y: int
    x_end: int
    y_end: int
    z: int


@stage
def read_rect(rects: Ints, index: int) -> Rect:
    return Rect(
        as_int64(rects[RectField.X.value, index]),
        as_int64(rects[RectField.Y.value, index]),
        as_int64(rects[RectField.X_END.value, index]),
        as_int64(rects[RectField.Y_END.value, index]),
        as_int64(rects[RectField.Z.value, index]),
    )


@stage
def _write_rect(rects: Ints, index: int, rect: Rect) -> None:
    rects[RectField.X.value, index] = rect.x
    rects[RectField.Y.value, index] = rect.y
    rects[RectField.X_END.value, index] = rect.x_end
    rects[RectField.Y_END.value, index] = rect.y_end
    rects[RectField.Z.value, index] = rect.z


@stage
def _append(state: State, row: int, rects: Ints, count: int, rect: Rect) -> int:
    if count == rects.shape[1]:
        state.rects_dropped[row] += 1
        return count
    _write_rect(rects, count, rect)
    return count + 1


@stage
def overlaps(one: Rect, other: Rect) -> bool:
    along = one.x < other.x_end and other.x < one.x_end
    return along and one.y < other.y_end and other.y < one.y_end


@stage
def clear_surface(model: Model, state: State, row: int) -> None:
    floor = Rect(0, 0, as_int64(model.length), as_int64(model.width), 0)
    _write_rect(state.spaces[row], 0, floor)
    _write_rect(state.tiles[row], 0, floor)
    state.space_count[row] = state.tile_count[row] = 1


@stage
def cover_tiles(state: State, row: int, top: Rect) -> None:
    """Cut a box's footprint out of the tiles, and add its top."""
    tiles = state.tiles[row]
    covered = state.covered[scratch_slot(row)]
    count, cut = _take_covered(tiles, state.tile_count[row], top, covered)
    for index in range(cut):
        tile = read_rect(covered, index)
        x = max(tile.x, top.x)
        x_end = min(tile.x_end, top.x_end)
        for side in range(4):
            whole = tile if side < 2 else Rect(x, tile.y, x_end, tile.y_end, tile.z)
            part = _part_beside(whole, top, side)
            if part.x < part.x_end and part.y < part.y_end:
                count = _append(state, row, tiles, count, part)
    state.tile_count[row] = _append(state, row, tiles, count, top)


@stage
def split_spaces(model: Model, state: State, row: int, top: Rect) -> None:
    """Replace each space that a box cuts by its parts beside and above it, if those are maximal."""
    spaces = state.spaces[row]
    covered = state.covered[scratch_slot(row)]
    count, cut = _take_covered(spaces, state.space_count[row], top, covered)
    for index in range(cut):
        space = read_rect(covered, index)
        for side in range(5):
            part = _part_beside(space, top, side)
            is_wide = min(part.x_end - part.x, part.y_end - part.y) >= model.narrowest
            if is_wide and model.height - part.z >= model.lowest:
                count = _insert_if_maximal(state, row, count, part)
    state.space_count[row] = count


@stage
def _part_beside(rect: Rect, top: Rect, side: int) -> Rect:
    """Return what lies before and after a box along x, then along y, and last above it."""
    if side == 0:
        return Rect(rect.x, rect.y, top.x, rect.y_end, rect.z)
    if side == 1:
        return Rect(top.x_end, rect.y, rect.x_end, rect.y_end, rect.z)
    if side == 2:
        return Rect(rect.x, rect.y, rect.x_end, top.y, rect.z)
    if side == 3:
        return Rect(rect.x, top.y_end, rect.x_end, rect.y_end, rect.z)
    return Rect(rect.x, rect.y, rect.x_end, rect.y_end, top.z)


@stage
def _take_covered(rects: Ints, count: int, top: Rect, covered: Ints) -> tuple[int, int]:
    """Move the rectangles that lie under a top to `covered`. Return how many stay and go."""
    kept = cut = 0
    for index in range(count):
        rect = read_rect(rects, index)
        if rect.z < top.z and overlaps(rect, top):
            _write_rect(covered, cut, rect)
            cut += 1
        else:
            _write_rect(rects, kept, rect)
            kept += 1
    return kept, cut


@stage
def _insert_if_maximal(state: State, row: int, count: int, new: Rect) -> int:
    """Add a space that no other contains, and drop those that it contains."""
    spaces = state.spaces[row]
    for index in range(count):
        if _contains(read_rect(spaces, index), new):
            return count
    kept = 0
    for index in range(count):
        space = read_rect(spaces, index)
        if not _contains(new, space):
            _write_rect(spaces, kept, space)
            kept += 1
    return _append(state, row, spaces, kept, new)


@stage
def _contains(outer: Rect, inner: Rect) -> bool:
    along = (outer.x <= inner.x) & (inner.x_end <= outer.x_end)
    return along & (outer.y <= inner.y) & (inner.y_end <= outer.y_end) & (outer.z <= inner.z)
