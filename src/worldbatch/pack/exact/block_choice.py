"""The greedy choices of block building: which rectangle is next, and which blocks suit it.

A block of n boxes scores its variant's merit, times worth[n], times its snugness.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_helper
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
    loose: float  # the share of a box's side that may stick out beyond its rectangle


class Catalogue(NamedTuple):
    """What the greedy choices go by. Lengths are in fixed point."""

    types: BoxTypes
    limits: Limits
    floor: Rect
    narrowest: float  # of all the sides that may lie level
    cells_per_length: float
    level_waste: NDArray[np.float64]  # [cells]: what no row of boxes fills of a length
    upright_waste: NDArray[np.float64]  # [cells]: the same for a column
    density: float  # of the lightest boxes
    priorities: Priorities


def plain_priorities(types: BoxTypes) -> Priorities:
    """Favour blocks of a few large boxes, since small ones are needed for the last gaps."""
    *_, weight, max_load = types.variants.T
    most = types.quantity.max()
    borne = np.divide(max_load, weight, out=np.full_like(weight, most), where=weight > 0)
    return Priorities(
        merit=types.value[types.type_of],
        worth=np.arange(most + 1) ** 0.8,
        max_layers=(np.minimum(borne, most) + 1 + 1e-9).astype(np.int64),
        strictness=2,
        climb=1.0,
        loose=0.0,
    )


def tight_priorities(catalogue: Catalogue, random: np.random.Generator) -> Priorities:
    """Draw priorities that fill a bin well."""
    plain = plain_priorities(catalogue.types)
    return plain._replace(
        merit=plain.merit * random.lognormal(0, 0.05, len(plain.merit)),
        worth=plain.worth ** random.uniform(0.85, 1.2),
        strictness=int(random.integers(2, 7)),
        climb=random.uniform(0.3, 1.5),
        loose=random.uniform(0.5, 1) * (1 - catalogue.limits.min_support),
    )


def steady_priorities(catalogue: Catalogue, random: np.random.Generator) -> Priorities:
    """Draw priorities that load layer by layer: dense boxes first, flat, in no slender block."""
    types = catalogue.types
    tight = tight_priorities(catalogue, random)
    length, width, height, _, _ = types.variants.T
    density = types.mass[types.type_of] / (length * width * height)
    squatness = np.minimum(length, width) / height
    merit = tight.merit * random.lognormal(0, 0.15, len(density))
    merit *= (density / density.max()) ** random.uniform(0.5, 1.3)
    merit *= squatness ** random.uniform(0.2, 0.9)
    layers = np.minimum(tight.max_layers, np.maximum(random.uniform(2, 3.3) * squatness, 1))
    return tight._replace(
        merit=merit,
        max_layers=layers.astype(np.int64),
        strictness=int(random.integers(1, 4)),
        climb=tight.climb if catalogue.limits.door and np.ptp(types.stop) else random.uniform(2, 8),
    )


def make_catalogue(types: BoxTypes, limits: Limits, overhang: float) -> Catalogue:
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
        cells_per_length=(1 + 1e-12) / cell,  # so that a whole number of cells is not rounded down
        level_waste=_knapsack_waste(level, cell, cells),
        upright_waste=_knapsack_waste(upright, cell, cells),
        density=max(float((weight / (length * width * upright)).min()), 1e-300),
        priorities=plain_priorities(types),
    )


def _knapsack_waste(sides: NDArray[np.float64], cell: float, cells: int) -> NDArray[np.float64]:
    """Solve the unbounded knapsack problem for every length: what no sum of sides fills of it."""
    filled = np.arange(cells) == 0
    for side in np.unique((sides / cell).astype(int).clip(1)).tolist():
        while side < cells:
            filled[side:] |= filled[:-side]
            side *= 2
    lengths = np.arange(cells)
    return np.asarray(cell * (lengths - np.maximum.accumulate(lengths * filled)), np.float64)


@host_helper
def nearest_corner(catalogue: Catalogue, rects: list[Rect]) -> int:
    """Return the rectangle at the least Manhattan distance from a corner, then the largest.

    Filling from the floor's corners inwards keeps the free space in one piece. Behind a door the
    deepest rectangle comes first, since a block in front would close it off.
    """
    floor = catalogue.floor
    climb = catalogue.priorities.climb
    best = 0
    nearest = (math.inf, 0.0)
    for index, rect in enumerate(rects):
        along = min(rect.x - floor.x, floor.x_end - rect.x_end)
        across = min(rect.y - floor.y, floor.y_end - rect.y_end)
        if catalogue.limits.door:
            key = (rect.x + max(climb - 1, 0.0) * rect.z, across + rect.z)
        else:
            key = (along + across + climb * rect.z, (rect.x - rect.x_end) * (rect.y_end - rect.y))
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


class _Room(NamedTuple):
    """The space on a rectangle."""

    length: float
    width: float
    height: float
    free_x: float  # how far a block can stick out beyond its far end
    free_y: float


@stage
def _room_on(catalogue: Catalogue, placed: NDArray[Any], rect: Rect) -> _Room:
    floor = catalogue.floor
    low_x, low_y = _starts_low(catalogue, rect)
    free_x = floor.x_end - rect.x_end if low_x else rect.x - floor.x
    free_y = floor.y_end - rect.y_end if low_y else rect.y - floor.y
    for block in placed[: len(placed) if catalogue.priorities.loose else 0]:
        if block["top"] > rect.z:
            along = overlap(block["x"], block["x_end"], rect.x, rect.x_end)
            across = overlap(block["y"], block["y_end"], rect.y, rect.y_end)
            if across > 0 and (block["x"] > rect.x) == low_x:
                free_x = min(free_x, max(-along, 0.0))
            if along > 0 and (block["y"] > rect.y) == low_y:
                free_y = min(free_y, max(-across, 0.0))
    height = catalogue.limits.height - rect.z
    return _Room(rect.x_end - rect.x, rect.y_end - rect.y, height, free_x, free_y)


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
    """List up to `wanted` blocks of one stop for a rectangle, the best first. Return the work."""
    blocks.clear()
    types = catalogue.types
    priorities = catalogue.priorities
    room = _room_on(catalogue, placed, rect)
    work = 20 + len(types.variants) + len(placed)
    bar = 0.0  # the score to beat
    for variant, box_type in enumerate(types.type_of):
        if not left[box_type] or types.stop[box_type] != stop:
            continue
        box = variant_of(types, variant)
        fit_x, fit_y, fit_z = _fitting(catalogue, room, box)
        if not fit_z:
            continue
        count = _count_within(payload, box.weight, left[box_type])
        for nx in _downwards(min(fit_x, count)):
            for ny in _downwards(min(fit_y, count // nx)):
                work += 2
                for nz in _downwards(
                    min(fit_z, count // (nx * ny), priorities.max_layers[variant])
                ):
                    score = priorities.merit[variant] * priorities.worth[nx * ny * nz]
                    if score <= bar:
                        break
                    work += 4
                    score *= _snugness(catalogue, room, box, nx, ny, nz)
                    if score > bar:
                        bar = _rank(blocks, Block(score, variant, nx, ny, nz), wanted)
    return work


@stage
def _downwards(most: int) -> range:
    return range(most, max(most - _ROWS_TRIED, 0), -1)


@stage
def _fitting(catalogue: Catalogue, room: _Room, box: OrientedBox) -> tuple[int, int, int]:
    """Return how many boxes fit along each axis, or zeros."""
    loose = catalogue.priorities.loose
    length = box.length + catalogue.limits.gap
    width = box.width + catalogue.limits.gap
    reach_x = room.length + min(room.free_x, loose * box.length)
    reach_y = room.width + min(room.free_y, loose * box.width)
    if length > reach_x or width > reach_y or box.height > room.height:
        return 0, 0, 0
    return int(reach_x / length), int(reach_y / width), int(room.height / box.height)


@stage
def _snugness(
    catalogue: Catalogue, room: _Room, box: OrientedBox, nx: int, ny: int, nz: int
) -> float:
    """Return u^strictness, where u is the share of the room that a block leaves usable."""
    gap = catalogue.limits.gap
    usable = _usable(catalogue, catalogue.level_waste, room.length, nx * (box.length + gap))
    usable *= _usable(catalogue, catalogue.level_waste, room.width, ny * (box.width + gap))
    usable *= _usable_height(catalogue, box, nz, room.height)
    power = 1.0
    for _ in range(catalogue.priorities.strictness):
        power *= usable
    return max(power, 1e-30)  # a block that fits is always worth listing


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
