"""The greedy choices of block building: which rectangle is next, and which blocks suit it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_helper, host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.exact.bin_state import Limits, OrientedBox, Rect, overlap
from worldbatch.pack.exact.search import BoxTypes, variant_of

PLACED_BLOCK = np.dtype(
    [
        *[(name, np.int64) for name in ("variant", "nx", "ny", "nz")],
        *[(edge, np.float64) for edge in ("x", "y", "z", "x_end", "y_end", "top")],
    ],
    align=True,
)

_MAX_WASTE_CELLS = 2048
_ROWS_TRIED = 12  # counts of boxes along each axis, from the most that fit downwards


class Block(NamedTuple):
    score: float
    variant: int
    nx: int  # boxes along x
    ny: int
    nz: int


class Priorities(NamedTuple):
    """What the greedy choices favour."""

    merit: NDArray[np.float64]  # [variants], of one box
    worth: NDArray[np.float64]  # [boxes + 1]: of a block of so many, in boxes
    max_layers: NDArray[np.int64]  # [variants]
    strictness: int  # the power of the usable share in a block's score
    climb: float  # how much a rectangle's height adds to its distance from a corner
    level: float  # the factor on a block whose top is level with a neighbour's
    daring: float  # the share that is used of what the rules allow to go unsupported


class Catalogue(NamedTuple):
    """What stays the same over all the solutions of one search. Lengths are in fixed point."""

    types: BoxTypes
    limits: Limits
    floor: Rect
    narrowest: float  # of all the sides that may lie level
    span: float  # the widest gap between level tops that blocks may bridge
    cells_per_length: float
    level_waste: NDArray[np.float64]  # [cells]: what no row of boxes fills of a length
    upright_waste: NDArray[np.float64]  # [cells]: the same for a column
    density: float  # of the lightest boxes
    priorities: Priorities


def make_priorities(types, exponent=0.8, strictness=2, climb=1.0, level=1.0, daring=0.0, heavy=0.0, slender=1e9, flat=0.0):
    length, width, height, weight, max_load = types.variants.T
    with np.errstate(all="ignore"):
        layers = np.where(weight > 0, max_load / weight + 1 + 1e-9, 1e9).clip(max=1e9)
    layers = np.minimum(layers, np.maximum(slender * np.minimum(length, width) / height, 1))
    density = types.mass[types.type_of] / (length * width * height)
    merit = types.value[types.type_of] * (density / density.max()) ** heavy * (np.minimum(length, width) / height) ** flat
    return Priorities(merit, np.arange(types.quantity.max() + 1) ** float(exponent), layers.astype(np.int64), strictness, float(climb), float(level), float(daring))


def make_catalogue(types: BoxTypes, limits: Limits, overhang: float, priorities: Priorities) -> Catalogue:
    reach = overhang + limits.gap
    floor = Rect(0 - overhang, 0 - overhang, limits.length + reach, limits.width + reach, 0.0)
    length, width, upright, weight, _ = types.variants[types.quantity[types.type_of] > 0].T
    level = np.append(length, width) + limits.gap
    longest = max(floor.x_end - floor.x, floor.y_end - floor.y, limits.height)
    divisor = float(np.gcd.reduce(np.append(level, upright).astype(int)))
    cell = max(divisor, longest / _MAX_WASTE_CELLS)
    cells = int(longest / cell) + 2
    return Catalogue(
        types,
        limits,
        floor,
        narrowest=float(level.min()),
        span=float(level.min()) * min(2 * priorities.daring * (1 - limits.min_support), 0.9),
        cells_per_length=(1 + 1e-12) / cell,  # so that a whole number of cells is not rounded down
        level_waste=cell * _knapsack_waste(level / cell, cells),
        upright_waste=cell * _knapsack_waste(upright / cell, cells),
        density=max(float((weight / (length * width * upright)).min()), 1e-300),
        priorities=priorities,
    )


def _knapsack_waste(sides: NDArray[np.float64], cells: int) -> NDArray[np.int64]:
    """Solve the unbounded knapsack problem for every length: what no sum of sides fills of it."""
    filled = np.arange(cells) == 0
    for side in np.unique(sides.astype(int).clip(1)).tolist():
        while side < cells:
            filled[side:] |= filled[:-side]
            side *= 2
    lengths = np.arange(cells)
    return lengths - np.maximum.accumulate(lengths * filled)


@host_helper
def nearest_corner(catalogue: Catalogue, rects: list[Rect]) -> int:
    """Return the rectangle at the least Manhattan distance from a corner, then the largest.

    Filling from the floor's corners inwards keeps the free space in one piece. Behind a door the
    deepest rectangle comes first, since a block in front would close it off.
    """
    floor = catalogue.floor
    best = 0
    nearest = (math.inf, 0.0)
    for index, rect in enumerate(rects):
        along = min(rect.x - floor.x, floor.x_end - rect.x_end)
        across = min(rect.y - floor.y, floor.y_end - rect.y_end)
        if catalogue.limits.door:
            key = (rect.x, across + rect.z)
        else:
            key = (along + across + catalogue.priorities.climb * rect.z, (rect.x - rect.x_end) * (rect.y_end - rect.y))
        if key < nearest:
            best = index
            nearest = key
    return best


@stage
def _starts_low(catalogue: Catalogue, rect: Rect) -> tuple[bool, bool]:
    """Tell for x and y whether a block stands at the rectangle's low end: the one nearer a wall."""
    floor = catalogue.floor
    along = catalogue.limits.door or rect.x - floor.x <= floor.x_end - rect.x_end
    return along, rect.y - floor.y <= floor.y_end - rect.y_end


@stage
def position_block(catalogue: Catalogue, rect: Rect, block: Block, placed: Any) -> None:
    """Write where a block stands on a rectangle into a `PLACED_BLOCK`."""
    box = variant_of(catalogue.types, block.variant)
    length = block.nx * (box.length + catalogue.limits.gap)
    width = block.ny * (box.width + catalogue.limits.gap)
    low_x, low_y = _starts_low(catalogue, rect)
    placed["variant"] = block.variant
    placed["nx"] = block.nx
    placed["ny"] = block.ny
    placed["nz"] = block.nz
    placed["x"] = rect.x if low_x else rect.x_end - length
    placed["y"] = rect.y if low_y else rect.y_end - width
    placed["z"] = rect.z
    placed["x_end"] = placed["x"] + length
    placed["y_end"] = placed["y"] + width
    placed["top"] = rect.z + block.nz * box.height


class _Surroundings(NamedTuple):
    free_x: float  # how far a block may stick out beyond a rectangle's far end
    free_y: float
    tops: tuple[float, float, float]  # of the latest blocks beside it


@stage
def _surroundings(catalogue: Catalogue, placed: NDArray[Any], rect: Rect) -> _Surroundings:
    floor = catalogue.floor
    low_x, low_y = _starts_low(catalogue, rect)
    free_x = floor.x_end - rect.x_end if low_x else rect.x - floor.x
    free_y = floor.y_end - rect.y_end if low_y else rect.y - floor.y
    tops = (0.0, 0.0, 0.0)
    for block in placed:
        if block["top"] <= rect.z:
            continue
        along = overlap(block["x"], block["x_end"], rect.x, rect.x_end)
        across = overlap(block["y"], block["y_end"], rect.y, rect.y_end)
        if across > 0 and (block["x"] > rect.x) == low_x:
            free_x = min(free_x, max(-along, 0.0))
        if along > 0 and (block["y"] > rect.y) == low_y:
            free_y = min(free_y, max(-across, 0.0))
        if min(along, across) >= -catalogue.span and max(along, across) > 0:
            tops = (block["top"], tops[0], tops[1])
    return _Surroundings(free_x, free_y, tops)


@host_helper
def list_blocks(
    catalogue: Catalogue,
    placed: NDArray[Any],
    left: NDArray[np.int64],
    stop: int,
    payload: float,
    rect: Rect,
    wanted: int,
    blocks: list[Block],
) -> int:
    """List up to `wanted` blocks of one stop for a rectangle, the best first. Return the work.

    A block of n boxes scores worth[n] * merit * u^strictness, where u is the share of the space
    that it leaves usable.
    """
    blocks.clear()
    types = catalogue.types
    taste = catalogue.priorities
    gap = catalogue.limits.gap
    room_x = rect.x_end - rect.x
    room_y = rect.y_end - rect.y
    room_z = catalogue.limits.height - rect.z
    around = _surroundings(catalogue, placed, rect)
    loose = taste.daring * (1 - catalogue.limits.min_support)
    work = 20 + len(left) + 2 * len(placed)
    bar = 0.0  # the score to beat
    for box_type in range(len(left)):
        if not left[box_type] or types.stop[box_type] != stop:
            continue
        for variant in range(types.first_variant[box_type], types.first_variant[box_type + 1]):
            box = variant_of(types, variant)
            length = box.length + gap
            width = box.width + gap
            work += 1
            reach_x = room_x + min(around.free_x, loose * box.length)
            reach_y = room_y + min(around.free_y, loose * box.width)
            if length > reach_x or width > reach_y or box.height > room_z:
                continue
            count = _count_within(payload, box.weight, left[box_type])
            layers = min(int(room_z / box.height), taste.max_layers[variant])
            most_x = min(int(reach_x / length), count)
            rows = min(int(reach_y / width), count)
            for nx in range(most_x, max(most_x - _ROWS_TRIED, 0), -1):
                most_y = min(rows, count // nx)
                for ny in range(most_y, max(most_y - _ROWS_TRIED, 0), -1):
                    most_z = min(layers, count // (nx * ny))
                    work += 2
                    for nz in range(most_z, max(most_z - _ROWS_TRIED, 0), -1):
                        score = taste.merit[variant] * taste.worth[nx * ny * nz]
                        if score * taste.level <= bar:
                            break
                        work += 4
                        usable = _usable(catalogue, catalogue.level_waste, room_x, nx * length)
                        usable *= _usable(catalogue, catalogue.level_waste, room_y, ny * width)
                        usable *= _usable_height(catalogue, box, nz, room_z)
                        if rect.z + nz * box.height in around.tops:
                            score *= taste.level
                        for _ in range(taste.strictness):
                            score *= usable
                        if score > bar:
                            bar = _rank(blocks, Block(score, variant, nx, ny, nz), wanted)
    return work


@host_helper
def _rank(blocks: list[Block], block: Block, wanted: int) -> float:
    """Put a block in its place among the best, and return the score that the next must beat."""
    if len(blocks) < wanted:
        blocks.append(block)
    place = len(blocks) - 1
    while place and blocks[place - 1].score < block.score:
        blocks[place] = blocks[place - 1]
        place -= 1
    blocks[place] = block
    return blocks[-1].score if len(blocks) == wanted else 0.0


@stage
def _count_within(limit: float, weight: float, count: int) -> int:
    """Return how many boxes, up to `count`, weigh no more than a limit, to a rounding error."""
    return count if weight * count <= limit or weight == 0 else max(int(limit / weight + 1e-9), 0)


@stage
def _usable(catalogue: Catalogue, waste: NDArray[np.float64], length: float, taken: float) -> float:
    """Return the share of a length that a block and the best row of boxes after it fill."""
    return float(1 - waste[int(max(length - taken, 0.0) * catalogue.cells_per_length)] / length)


@stage
def _usable_height(catalogue: Catalogue, box: OrientedBox, nz: int, room: float) -> float:
    """Return the same for a height, of which a weak block leaves only what it can bear."""
    usable = _usable(catalogue, catalogue.upright_waste, room, nz * box.height)
    if box.max_load == math.inf:
        return usable
    spare = box.max_load - (nz - 1) * box.weight
    borne = spare / (catalogue.density * box.length * box.width)
    return min(usable, (nz * box.height + borne) / room)
