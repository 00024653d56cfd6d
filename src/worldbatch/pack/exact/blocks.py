"""Block building on maximal rectangles, and the beam search over the choice of each block.

A block is a full grid of equal boxes in one orientation (Eley, 2002). Free space is the list of
maximal rectangles on the floor and on the blocks' tops. They overlap, and nothing stands above
them, so they are the floors of those empty maximal spaces (EMS; Parreño et al., 2008) that give
full support.

Boxes, rectangles and the floor are all taken as one gap longer and wider, so that blocks may touch.
"""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_helper, host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.exact.bin_state import (
    BinState,
    Limits,
    OrientedBox,
    Rect,
    Verdict,
    add_box,
    check_placement,
    clear,
    copy_into,
    empty_bin,
    overlap,
)
from worldbatch.pack.exact.search import VALUE_DECIMALS, BoxTypes, Search, variant_of

_MAX_WASTE_CELLS = 2048
_AXIS_ORDERS = ((0, 1, 2), (1, 0, 2), (0, 2, 1), (1, 2, 0), (2, 0, 1), (2, 1, 0))


class _Direction(IntEnum):
    LEVEL = 0
    UPRIGHT = 1


class Block(NamedTuple):
    score: float
    variant: int
    nx: int  # boxes along x
    ny: int
    nz: int


class SearchContext(NamedTuple):
    """What stays the same over all the solutions of one search. Lengths are in fixed point."""

    types: BoxTypes
    floor: Rect
    narrowest: float  # of all the sides that may lie level
    cell: float  # the length of one entry of `waste`
    waste: NDArray[np.float64]  # [_Direction, cells]: what no row of boxes fills of a length


class BlockSearch(Search):
    """Beam search with greedy rollouts and a growing width, after Araya and Riff (2014).

    A node is the rank of each block chosen so far, and its value is that of the solution which
    greedy choices after it lead to. It suits weakly heterogeneous orders: many equal boxes.
    """

    def __init__(self, types: BoxTypes, limits: Limits, overhang: float) -> None:
        super().__init__(types, limits)
        self._context = _make_context(types, limits, overhang)
        self._backup = empty_bin(limits, self._boxes)
        self._rollouts: dict[tuple[int, ...], tuple[float, int]] = {}  # value, count of blocks

    def _explore(self) -> Iterator[float]:
        width = 1
        known = -1
        while len(self._rollouts) > known:
            known = len(self._rollouts)
            yield from self._beam_search(width)
            width = math.ceil(1.5 * width)

    def _beam_search(self, width: int) -> Iterator[float]:
        beam: list[tuple[int, ...]] = [()]
        while beam:
            children: dict[float, tuple[int, ...]] = {}
            for parent in beam:
                for rank in range((width + 2) * (1 if parent else width)):
                    ranks = (*parent, rank)
                    yield from self._roll_out(ranks)
                    value, blocks = self._rollouts[ranks]
                    if blocks < len(ranks):
                        break
                    children.setdefault(value, ranks)  # an equal value is most often an equal load
            beam = [children[value] for value in sorted(children, reverse=True)[:width]]

    def _roll_out(self, ranks: tuple[int, ...]) -> Iterator[float]:
        if ranks[-1] == 0 and len(ranks) > 1:  # the parent's greedy rollout made this choice
            self._rollouts[ranks] = self._rollouts[ranks[:-1]]
        elif ranks not in self._rollouts:
            value, blocks = _fill_with_blocks(
                self._context, np.array(ranks), self._state, self._backup, self._loaded
            )
            self._rollouts[ranks] = round(value, VALUE_DECIMALS), blocks
            yield value


def _make_context(types: BoxTypes, limits: Limits, overhang: float) -> SearchContext:
    reach = overhang + limits.gap
    floor = Rect(0 - overhang, 0 - overhang, limits.length + reach, limits.width + reach, 0.0)
    length, width, upright, _, _ = types.variants[types.quantity[types.type_of] > 0].T
    level = np.append(length, width) + limits.gap
    longest = max(floor.x_end - floor.x, floor.y_end - floor.y, limits.height)
    divisor = float(np.gcd.reduce(np.append(level, upright).astype(int)))
    cell = max(divisor, longest / _MAX_WASTE_CELLS)
    cells = int(longest / cell) + 1
    waste = [cell * _knapsack_waste(sides / cell, cells) for sides in (level, upright)]
    return SearchContext(types, floor, float(level.min()), cell, np.array(waste))


def _knapsack_waste(sides: NDArray[np.float64], cells: int) -> NDArray[np.int64]:
    """Solve the unbounded knapsack problem for every length: what no sum of sides fills of it."""
    filled = np.arange(cells) == 0
    for side in np.unique(sides.astype(int).clip(1)).tolist():
        while side < cells:
            filled[side:] |= filled[:-side]
            side *= 2
    lengths = np.arange(cells)
    return lengths - np.maximum.accumulate(lengths * filled)


@host_kernel
def _fill_with_blocks(
    context: SearchContext,
    ranks: NDArray[np.int64],
    state: BinState,
    backup: BinState,
    loaded: NDArray[np.int64],
) -> tuple[float, int]:
    """Fill a bin afresh. Block `i` is the `ranks[i]`-th best, and those after them the best.

    The boxes go into `state` and their variants into `loaded`. Return their value and the number of
    blocks, which is less than that of the ranks if one of them asked for too much.
    """
    clear(state)
    types = context.types
    totals = state.totals[0]
    left = types.quantity.copy()
    rects = [context.floor]
    blocks = [Block(0.0, 0, 0, 0, 0)]  # the entry only gives Numba the list's type
    value = 0.0
    steps = 0
    while rects:
        rect = _swap_remove(rects, _nearest_corner(rects, context.floor))
        _list_blocks(context, state, left, rect, blocks)
        totals["work"] += 40 * len(blocks) + 10 * len(types.variants) + 20 * len(rects) + 200
        if not blocks:
            continue
        rank = ranks[steps] if steps < len(ranks) else 0
        if rank >= len(blocks):
            break
        for _ in range(rank):
            _pop_best(blocks)
        before = totals["boxes"]
        while blocks and totals["boxes"] == before:
            block = _pop_best(blocks)
            box = variant_of(types, block.variant)
            base = _block_base(context.floor, state.limits, rect, box, block)
            layers = _add_block(state, backup, box, block, base)
            if layers:
                box_type = types.type_of[block.variant]
                count = totals["boxes"] - before
                loaded[before : before + count] = block.variant
                left[box_type] -= count
                value += count * types.value[box_type]
                steps += 1
                rects.append(rect)
                _split_maximal_rects(rects, base, context.narrowest)
                top = base.z + layers * box.height
                _merge_maximal_rects(rects, Rect(base.x, base.y, base.x_end, base.y_end, top))
    return value, steps


@host_helper
def _nearest_corner(rects: list[Rect], floor: Rect) -> int:
    """Return the rectangle at the least Manhattan distance from a corner, then the largest.

    Filling from the floor's corners inwards keeps the free space in one piece.
    """
    best = 0
    nearest = (math.inf, 0.0)
    for index, rect in enumerate(rects):
        along = min(rect.x - floor.x, floor.x_end - rect.x_end)
        across = min(rect.y - floor.y, floor.y_end - rect.y_end)
        key = (along + across + rect.z, (rect.x - rect.x_end) * (rect.y_end - rect.y))
        if key < nearest:
            best = index
            nearest = key
    return best


@host_helper
def _list_blocks(
    context: SearchContext,
    state: BinState,
    left: NDArray[np.int64],
    rect: Rect,
    blocks: list[Block],
) -> None:
    """List for each variant the blocks that fill the space on `rect` one axis after another."""
    blocks.clear()
    limits = state.limits
    types = context.types
    space = (rect.x_end - rect.x, rect.y_end - rect.y, limits.height - rect.z)
    payload = limits.max_weight - state.totals[0]["weight"]
    shape = np.empty(3, np.int64)
    for variant in range(len(types.variants)):
        box = variant_of(types, variant)
        count = left[types.type_of[variant]]
        pitch = (box.length + limits.gap, box.width + limits.gap, box.height)
        if not count or pitch[0] > space[0] or pitch[1] > space[1] or pitch[2] > space[2]:
            continue
        count = _count_within(payload, box.weight, count)
        layers = _count_within(box.max_load, box.weight, count) + 1
        fitting = (
            int(space[0] / pitch[0]),
            int(space[1] / pitch[1]),
            min(int(space[2] / pitch[2]), layers),
        )
        first = len(blocks)
        for axes in _AXIS_ORDERS:
            rest = count
            for axis in axes:
                shape[axis] = min(fitting[axis], rest)
                rest //= max(shape[axis], 1)
            nx = shape[0]
            ny = shape[1]
            nz = shape[2]
            _append_block(context, blocks, first, variant, space, pitch, nx, ny, nz)
            # One row fewer may leave room for boxes in another orientation.
            _append_block(context, blocks, first, variant, space, pitch, nx - 1, ny, nz)
            _append_block(context, blocks, first, variant, space, pitch, nx, ny - 1, nz)
            _append_block(context, blocks, first, variant, space, pitch, nx, ny, nz - 1)
            if count // fitting[0] // fitting[1] >= fitting[2]:
                break  # there are boxes enough for every order of the axes to give this block


@stage
def _count_within(limit: float, weight: float, count: int) -> int:
    """Return how many boxes, up to `count`, weigh no more than a limit, to a rounding error."""
    return count if weight * count <= limit or weight == 0 else max(int(limit / weight + 1e-9), 0)


@host_helper
def _append_block(
    context: SearchContext,
    blocks: list[Block],
    first: int,
    variant: int,
    space: tuple[float, float, float],
    pitch: tuple[float, float, float],
    nx: int,
    ny: int,
    nz: int,
) -> None:
    """Append a block, unless it is empty or among those from `first` on."""
    if min(nx, ny, nz) < 1:
        return
    for index in range(first, len(blocks)):
        other = blocks[index]
        if (other.nx, other.ny, other.nz) == (nx, ny, nz):
            return
    score = _block_score(context, variant, space, pitch, nx, ny, nz)
    blocks.append(Block(score, variant, nx, ny, nz))


@stage
def _block_score(
    context: SearchContext,
    variant: int,
    space: tuple[float, float, float],
    pitch: tuple[float, float, float],
    nx: int,
    ny: int,
    nz: int,
) -> float:
    """Return n^0.8 v u² for n boxes of value v, where u is the share of the space left usable.

    The exponent favours few large boxes, since small ones are needed for the last gaps.
    """
    usable = _usable(context, _Direction.LEVEL, space[0], nx * pitch[0])
    usable *= _usable(context, _Direction.LEVEL, space[1], ny * pitch[1])
    usable *= _usable(context, _Direction.UPRIGHT, space[2], nz * pitch[2])
    value = context.types.value[context.types.type_of[variant]]
    return float((nx * ny * nz) ** 0.8 * value * usable**2)


@stage
def _usable(context: SearchContext, direction: _Direction, length: float, taken: float) -> float:
    """Return the share of a length that a block and the best row of boxes after it fill."""
    return float(1 - context.waste[direction, int((length - taken) / context.cell)] / length)


@host_helper
def _pop_best(blocks: list[Block]) -> Block:
    best = 0
    for index in range(len(blocks)):
        if blocks[index].score > blocks[best].score:
            best = index
    taken = blocks[best]
    blocks[best] = blocks[-1]
    blocks.pop()
    return taken


@stage
def _block_base(floor: Rect, limits: Limits, rect: Rect, box: OrientedBox, block: Block) -> Rect:
    """Return where a block stands: in the corner of `rect` nearest to one of the floor's."""
    length = block.nx * (box.length + limits.gap)
    width = block.ny * (box.width + limits.gap)
    x = rect.x if rect.x - floor.x <= floor.x_end - rect.x_end else rect.x_end - length
    y = rect.y if rect.y - floor.y <= floor.y_end - rect.y_end else rect.y_end - width
    return Rect(x, y, x + length, y + width, rect.z)


@host_helper
def _add_block(
    state: BinState, backup: BinState, box: OrientedBox, block: Block, base: Rect
) -> int:
    """Load as many whole layers of a block as the rules allow, and return their number."""
    for layer in range(block.nz):
        copy_into(backup, state)
        for index in range(block.nx * block.ny):
            x = base.x + index // block.ny * (box.length + state.limits.gap)
            y = base.y + index % block.ny * (box.width + state.limits.gap)
            verdict, z = check_placement(state, box, x, y)
            if verdict != Verdict.FEASIBLE:
                copy_into(state, backup)
                return layer
            add_box(state, box, x, y, z)
    return block.nz


@host_helper
def _split_maximal_rects(rects: list[Rect], base: Rect, narrowest: float) -> None:
    """Cut a block's base out of the rectangles. Each leaves up to four, on the block's sides."""
    parts = rects[:0]
    for index in range(len(rects) - 1, -1, -1):
        if rects[index].z == base.z and min(_overlaps(rects[index], base)) > 0:
            x, y, x_end, y_end, z = _swap_remove(rects, index)
            parts.append(Rect(x, y, base.x, y_end, z))
            parts.append(Rect(base.x_end, y, x_end, y_end, z))
            parts.append(Rect(x, y, x_end, base.y, z))
            parts.append(Rect(x, base.y_end, x_end, y_end, z))
    for part in parts:
        if min(part.x_end - part.x, part.y_end - part.y) >= narrowest:
            _insert_if_maximal(rects, part)


@host_helper
def _merge_maximal_rects(rects: list[Rect], top: Rect) -> None:
    """Add a block's top, and the rectangles that span it and its level neighbours."""
    waiting = [top]
    while waiting:
        new = _swap_remove(waiting, len(waiting) - 1)
        if not _insert_if_maximal(rects, new):
            continue
        for old in rects:
            along, across = _overlaps(old, new)
            if old.z != new.z or min(along, across) < 0:
                continue
            if across > 0:
                y = max(old.y, new.y)
                y_end = min(old.y_end, new.y_end)
                waiting.append(Rect(min(old.x, new.x), y, max(old.x_end, new.x_end), y_end, new.z))
            if along > 0:
                x = max(old.x, new.x)
                x_end = min(old.x_end, new.x_end)
                waiting.append(Rect(x, min(old.y, new.y), x_end, max(old.y_end, new.y_end), new.z))


@host_helper
def _swap_remove(rects: list[Rect], index: int) -> Rect:
    """Remove a rectangle, and move the last one into its place."""
    taken = rects[index]
    rects[index] = rects[-1]
    rects.pop()
    return taken


@host_helper
def _insert_if_maximal(rects: list[Rect], new: Rect) -> bool:
    """Add a rectangle in place of those that it contains, unless one contains it."""
    for index in range(len(rects) - 1, -1, -1):
        if _contains(rects[index], new):
            return False
        if _contains(new, rects[index]):
            _swap_remove(rects, index)
    rects.append(new)
    return True


@stage
def _contains(outer: Rect, inner: Rect) -> bool:
    along = outer.x <= inner.x and inner.x_end <= outer.x_end
    return outer.z == inner.z and along and outer.y <= inner.y and inner.y_end <= outer.y_end


@stage
def _overlaps(one: Rect, other: Rect) -> tuple[float, float]:
    along = overlap(one.x, one.x_end, other.x, other.x_end)
    return along, overlap(one.y, one.y_end, other.y, other.y_end)
