"""Fills a bin with blocks of equal boxes, each set in a corner of a ledge.

Boxes, ledges and the floor are all taken as one gap longer and wider, so that blocks may touch.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.orders.cargo import Cargo, piece_of
from worldbatch.pack.orders.ledges import Ledge, cover, join, on_lists, take
from worldbatch.pack.orders.stack import (
    LEGAL,
    Limits,
    Piece,
    Stack,
    clear,
    copy_into,
    judge,
    put,
)

_CELLS = 2048  # at most, in the table of offcuts
_AXIS_ORDERS = ((0, 1, 2), (1, 0, 2), (0, 2, 1), (1, 2, 0), (2, 0, 1), (2, 1, 0))


class Block(NamedTuple):
    score: float
    piece: int
    columns: int  # along x
    rows: int
    layers: int


class Site(NamedTuple):
    """What stays the same over all the fills of one search."""

    cargo: Cargo
    floor: Ledge
    narrowest: float  # of all the sides that may lie level
    cell: float  # in ticks
    # [level or upright, cells]: what no row of boxes fills of a length
    offcuts: NDArray[np.float64]


def site_of(cargo: Cargo, limits: Limits, overhang: float) -> Site:
    reach = overhang + limits.gap
    floor = Ledge(0 - overhang, 0 - overhang, limits.length + reach, limits.width + reach, 0.0)
    pieces = cargo.pieces[cargo.quantity[cargo.kind] > 0]
    level = pieces[:, :2].ravel() + limits.gap
    upright = pieces[:, 2]
    longest = max(floor.x_end - floor.x, floor.y_end - floor.y, limits.height)
    cell = max(float(np.gcd.reduce(np.append(level, upright).astype(int))), longest / _CELLS)
    offcuts = [cell * _offcuts(sides / cell, int(longest / cell) + 1) for sides in (level, upright)]
    return Site(cargo, floor, float(level.min()), cell, np.array(offcuts))


def _offcuts(sides: NDArray[np.float64], cells: int) -> NDArray[np.int64]:
    filled = np.arange(cells) == 0
    for side in np.unique(sides.astype(int).clip(1)).tolist():
        while side < cells:
            filled[side:] |= filled[:-side]
            side *= 2
    lengths = np.arange(cells)
    return lengths - np.maximum.accumulate(lengths * filled)


@host_kernel
def fill_with_blocks(
    site: Site, ranks: NDArray[np.int64], stack: Stack, spare: Stack, loaded: NDArray[np.int64]
) -> tuple[float, int]:
    """Fill a bin afresh. Block `i` is the `ranks[i]`-th best, and those after them the best.

    The boxes go into `stack` and their pieces into `loaded`. Return their worth and the number of
    blocks, which is less than that of the ranks if one of them asked for too much.
    """
    clear(stack)
    cargo = site.cargo
    totals = stack.totals[0]
    left = cargo.quantity.copy()
    ledges = [site.floor]
    blocks = [Block(0.0, 0, 0, 0, 0)]
    worth = 0.0
    steps = 0
    while ledges:
        ledge = take(ledges, _nearest_corner(ledges, site.floor))
        _list_blocks(site, stack, left, ledge, blocks)
        totals["work"] += 40 * len(blocks) + 10 * len(cargo.pieces) + 20 * len(ledges) + 200
        if not blocks:
            continue
        rank = ranks[steps] if steps < len(ranks) else 0
        if rank >= len(blocks):
            break
        for _ in range(rank):
            _take_best(blocks)
        before = totals["boxes"]
        while blocks and totals["boxes"] == before:
            block = _take_best(blocks)
            base = _base(site, stack.limits, ledge, block)
            layers = _build(stack, spare, piece_of(cargo, block.piece), block, base)
            if layers:
                kind = cargo.kind[block.piece]
                count = totals["boxes"] - before
                loaded[before : before + count] = block.piece
                left[kind] -= count
                worth += count * cargo.worth[kind]
                steps += 1
                ledges.append(ledge)
                cover(ledges, base, site.narrowest)
                top = base.z + layers * cargo.pieces[block.piece, 2]
                join(ledges, Ledge(base.x, base.y, base.x_end, base.y_end, top))
    return worth, steps


@on_lists
def _nearest_corner(ledges: list[Ledge], floor: Ledge) -> int:
    """Filling from the floor's corners inwards keeps the free space in one piece."""
    best = 0
    nearest = (math.inf, 0.0)
    for index, ledge in enumerate(ledges):
        along = min(ledge.x - floor.x, floor.x_end - ledge.x_end)
        across = min(ledge.y - floor.y, floor.y_end - ledge.y_end)
        key = (along + across + ledge.z, (ledge.x - ledge.x_end) * (ledge.y_end - ledge.y))
        if key < nearest:
            best = index
            nearest = key
    return best


@on_lists
def _list_blocks(
    site: Site, stack: Stack, left: NDArray[np.int64], ledge: Ledge, blocks: list[Block]
) -> None:
    """List for each piece the blocks that fill a ledge along one axis, then the next."""
    blocks.clear()
    limits = stack.limits
    cargo = site.cargo
    room = (ledge.x_end - ledge.x, ledge.y_end - ledge.y, limits.height - ledge.z)
    payload = limits.max_weight - stack.totals[0]["weight"]
    shape = np.empty(3, np.int64)
    for index in range(len(cargo.pieces)):
        piece = piece_of(cargo, index)
        count = left[cargo.kind[index]]
        pitch = (piece.length + limits.gap, piece.width + limits.gap, piece.height)
        if not count or pitch[0] > room[0] or pitch[1] > room[1] or pitch[2] > room[2]:
            continue
        count = _how_many(payload, piece.weight, count)
        layers = _how_many(piece.max_load, piece.weight, count) + 1
        most = (
            int(room[0] / pitch[0]),
            int(room[1] / pitch[1]),
            min(int(room[2] / pitch[2]), layers),
        )
        first = len(blocks)
        for axes in _AXIS_ORDERS:
            rest = count
            for axis in axes:
                shape[axis] = min(most[axis], rest)
                rest //= max(shape[axis], 1)
            _offer(site, blocks, first, index, room, pitch, shape[0], shape[1], shape[2])
            # One row fewer may leave room for boxes that are turned another way.
            _offer(site, blocks, first, index, room, pitch, shape[0] - 1, shape[1], shape[2])
            _offer(site, blocks, first, index, room, pitch, shape[0], shape[1] - 1, shape[2])
            _offer(site, blocks, first, index, room, pitch, shape[0], shape[1], shape[2] - 1)
            if count // most[0] // most[1] >= most[2]:
                break  # there are boxes enough for every order of the axes to give this block


@stage
def _how_many(limit: float, weight: float, most: int) -> int:
    """Return how many boxes, up to `most`, weigh no more than a limit, or a rounding error more."""
    return most if weight * most <= limit or weight == 0 else max(int(limit / weight + 1e-9), 0)


@on_lists
def _offer(
    site: Site,
    blocks: list[Block],
    first: int,
    piece: int,
    room: tuple[float, float, float],
    pitch: tuple[float, float, float],
    columns: int,
    rows: int,
    layers: int,
) -> None:
    if min(columns, rows, layers) < 1:
        return
    for index in range(first, len(blocks)):
        if blocks[index][2:] == (columns, rows, layers):
            return
    usable = _usable(site, 0, room[0], columns * pitch[0]) * _usable(
        site, 0, room[1], rows * pitch[1]
    )
    usable *= _usable(site, 1, room[2], layers * pitch[2])
    count = columns * rows * layers
    # Of two equal blocks, take the one of fewer boxes: small boxes are needed for the last gaps.
    score = count**0.8 * site.cargo.worth[site.cargo.kind[piece]] * usable**2
    blocks.append(Block(score, piece, columns, rows, layers))


@stage
def _usable(site: Site, upright: int, room: float, taken: float) -> float:
    """Return the share of a length that a block and the best row of boxes after it fill."""
    return float(1 - site.offcuts[upright, int((room - taken) / site.cell)] / room)


@on_lists
def _take_best(blocks: list[Block]) -> Block:
    best = 0
    for index in range(len(blocks)):
        if blocks[index].score > blocks[best].score:
            best = index
    taken = blocks[best]
    blocks[best] = blocks[-1]
    blocks.pop()
    return taken


@stage
def _base(site: Site, limits: Limits, ledge: Ledge, block: Block) -> Ledge:
    """Return where a block stands: in the ledge's corner that is nearest to one of the floor's."""
    piece = piece_of(site.cargo, block.piece)
    floor = site.floor
    length = block.columns * (piece.length + limits.gap)
    width = block.rows * (piece.width + limits.gap)
    x = ledge.x if ledge.x - floor.x <= floor.x_end - ledge.x_end else ledge.x_end - length
    y = ledge.y if ledge.y - floor.y <= floor.y_end - ledge.y_end else ledge.y_end - width
    return Ledge(x, y, x + length, y + width, ledge.z)


@on_lists
def _build(stack: Stack, spare: Stack, piece: Piece, block: Block, base: Ledge) -> int:
    """Load as many whole layers of a block as the rules allow, and return their number."""
    for layer in range(block.layers):
        copy_into(spare, stack)
        for index in range(block.columns * block.rows):
            x = base.x + index // block.rows * (piece.length + stack.limits.gap)
            y = base.y + index % block.rows * (piece.width + stack.limits.gap)
            fault, z = judge(stack, piece, x, y)
            if fault != LEGAL:
                copy_into(stack, spare)
                return layer
            put(stack, piece, x, y, z)
    return block.layers
