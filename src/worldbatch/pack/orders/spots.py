"""The places where a box may go, and how good each is.

A box is tried on the floor and on each top in view, with its sides against the walls, against
higher boxes, and in line with the boxes beneath it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.orders.stack import (
    Piece,
    Stack,
    crushes,
    is_enough,
    is_too_heavy,
    landing,
    overlap,
    shared_area,
    support,
    tips,
)


class Taste(NamedTuple):
    """What each feature of a spot, from 0 to about 1, adds to its score.

    The defaults come from the cross-entropy method, on generated streams of cartons and crates.
    """

    base: float = -1.7  # the height of the box's base, over the bin's
    top: float = 0.6  # the same for its top
    walls: float = 1.4  # the share of its outline that lies along the floor's edge
    neighbours: float = 0.55  # the share of its sides that boxes touch
    level: float = 2.3  # the share of its outline where a neighbour's top continues its own
    distance: float = -3.2  # from the origin, along the floor
    tiling: float = 1.3  # the share of the floor that a grid of such boxes through it would cover
    snugness: float = 2.0  # the share that it covers of the tops on which it stands
    flatness: float = 2.0  # its base's area, over the floor's
    on_floor: float = 0.9


class Level(NamedTuple):
    """The floor or one box's top, as something that a piece must touch."""

    x: float
    y: float
    x_end: float
    y_end: float
    z: float


@host_kernel
def find_spots(
    stack: Stack, piece: Piece, taste: Taste, only_records: bool | np.bool_
) -> list[tuple[float, float, float, float]]:
    """Return the score, x, y and z of each legal spot, or of each that beats all before it.

    A spot that rests on several boxes comes up once for each.
    """
    limits = stack.limits
    totals = stack.totals[0]
    # the first only gives Numba the list's type
    spots = [(0.0, 0.0, 0.0, 0.0)]
    record = -math.inf
    spots.pop()
    if is_too_heavy(stack, piece.weight):
        return spots
    exposed = stack.exposed[: totals["exposed"]]
    lists = np.empty((2, totals["boxes"]), np.int64)
    starts = np.empty((2, 2 * totals["boxes"] + 4))
    for turn in range(-1, len(exposed)):
        level = _level(stack, exposed[turn] if turn >= 0 else -1)
        if level.z + piece.height > limits.height:
            continue
        around = lists[0, : _list_around(stack, piece, level, lists[0])]
        if level.z and not _may_carry(stack, around, piece, level.z):
            continue
        near = around if level.z else exposed
        for x in starts[0, : _list_starts(stack, around, level, piece.length, True, starts[0])]:
            strip = lists[1, : _list_strip(stack, around, x, x + piece.length, lists[1])]
            for y in starts[1, : _list_starts(stack, strip, level, piece.width, False, starts[1])]:
                totals["work"] += 2 * len(strip) + 2
                if landing(stack, strip, piece, x, y) != level.z:
                    continue
                if not is_enough(stack, support(stack, strip, piece, x, y, level.z)):
                    continue
                totals["work"] += 4 * len(near) + 20
                if not level.z and landing(stack, exposed, piece, x, y):
                    continue
                score = _score(stack, near, piece, taste, x, y, level.z)
                if only_records and score <= record:
                    continue
                if tips(stack, strip, piece, x, y, level.z):
                    continue
                if not crushes(stack, piece, x, y, level.z):
                    spots.append((score, x, y, level.z))
                    record = score
    return spots


@stage
def _level(stack: Stack, index: int) -> Level:
    if index < 0:
        return Level(0.0, 0.0, stack.limits.length, stack.limits.width, 0.0)
    box = stack.boxes[index]
    return Level(box["x"], box["y"], box["x_end"], box["y_end"], box["top"])


@stage
def _list_around(stack: Stack, piece: Piece, level: Level, out: NDArray[np.int64]) -> int:
    """List the boxes that could carry a piece on a level, or stand beside it. Return the count."""
    limits = stack.limits
    totals = stack.totals[0]
    count = 0
    looked_at = totals["exposed"] if level.z else totals["boxes"]
    totals["work"] += looked_at + 10
    for turn in range(looked_at):
        out[count] = stack.exposed[turn] if level.z else turn
        box = stack.boxes[out[count]]
        if level.z:
            along = overlap(box["x"], box["x_end"], level.x, level.x_end) + piece.length
            across = overlap(box["y"], box["y_end"], level.y, level.y_end) + piece.width
            high = box["top"] >= level.z - limits.height_tolerance
            count += high & (min(along, across) > -limits.gap)
        else:
            count += box["z"] < piece.height
    return count


@stage
def _may_carry(stack: Stack, around: NDArray[np.int64], piece: Piece, z: float) -> bool:
    """Tell whether the tops at a height are large enough together, wherever they lie."""
    area = 0.0
    for index in around:
        area += stack.boxes[index]["bare"] if stack.boxes[index]["top"] <= z else 0.0
    return is_enough(stack, area / (piece.length * piece.width) + 1e-9)


@stage
def _list_starts(
    stack: Stack,
    near: NDArray[np.int64],
    level: Level,
    side: float,
    along_x: bool,
    out: NDArray[np.float64],
) -> int:
    """List where a side may start (at a wall, on a box or beside one), and return the count."""
    limits = stack.limits
    count = 0
    floor = limits.length if along_x else limits.width
    low, high = (level.x, level.x_end) if along_x else (level.y, level.y_end)
    first = max(-limits.overhang, low - side + 1)
    last = min(floor + limits.overhang - side, high - 1)
    stack.totals[0]["work"] += 8 * len(near) + 10
    for turn in range(-2, len(near)):
        if turn < 0:
            reach = limits.overhang if turn == -2 else 0.0
            starts = (0 - reach, floor + reach - side)
        else:
            box = stack.boxes[near[turn]]
            low, high = (box["x"], box["x_end"]) if along_x else (box["y"], box["y_end"])
            beside = (low - limits.gap - side, high + limits.gap)
            starts = beside if box["top"] > level.z else (low, high - side)
        for start in starts:
            if first <= start <= last:
                count = _insert(out, count, start)
    return count


@stage
def _insert(rising: NDArray[np.float64], count: int, value: float) -> int:
    """Add a value to the first `count`, unless it is among them. Return their new count."""
    place = count
    while place and rising[place - 1] > value:
        place -= 1
    if place and rising[place - 1] == value:
        return count
    for index in range(count, place, -1):
        rising[index] = rising[index - 1]
    rising[place] = value
    return count + 1


@stage
def _list_strip(
    stack: Stack, near: NDArray[np.int64], x: float, x_end: float, out: NDArray[np.int64]
) -> int:
    """List the boxes that a piece could touch between `x` and `x_end`, and return their count."""
    stack.totals[0]["work"] += len(near)
    count = 0
    for index in near:
        box = stack.boxes[index]
        if overlap(box["x"], box["x_end"], x, x_end) >= -stack.limits.gap:
            out[count] = index
            count += 1
    return count


@stage
def _score(
    stack: Stack, near: NDArray[np.int64], piece: Piece, taste: Taste, x: float, y: float, z: float
) -> float:
    limits = stack.limits
    outline = 2 * (piece.length + piece.width)
    walls = piece.width * (int(x <= 0) + int(x + piece.length >= limits.length))
    walls += piece.length * (int(y <= 0) + int(y + piece.width >= limits.width))
    touched, level = _neighbours(stack, near, piece, x, y, z)
    tiling = _tiled(stack, x, piece.length, limits.length)
    tiling *= _tiled(stack, y, piece.width, limits.width)
    return (
        (taste.base * z + taste.top * (z + piece.height)) / limits.height
        + (taste.walls * walls + taste.neighbours * touched + taste.level * level) / outline
        + taste.distance * (x + y) / (limits.length + limits.width)
        + taste.tiling * tiling
        + taste.flatness * piece.length * piece.width / (limits.length * limits.width)
        + (taste.snugness * _snugness(stack, near, piece, x, y, z) if z else taste.on_floor)
    )


@stage
def _snugness(
    stack: Stack, near: NDArray[np.int64], piece: Piece, x: float, y: float, z: float
) -> float:
    covered = whole = 0.0
    for index in near:
        box = stack.boxes[index]
        area = shared_area(box, x, y, x + piece.length, y + piece.width)
        if area > 0 and z - box["top"] <= stack.limits.height_tolerance:
            covered += area
            whole += box["bare"]
    return min(covered / whole, 1.0)


@stage
def _tiled(stack: Stack, start: float, side: float, floor: float) -> float:
    """Return the share of a floor's side that a row of equal boxes through this one covers."""
    overhang = stack.limits.overhang
    pitch = side + stack.limits.gap
    before = math.floor((start + overhang) / pitch)
    after = math.floor((floor + overhang - start - side) / pitch)
    return (before + 1 + after) * side / floor


@stage
def _neighbours(
    stack: Stack, near: NDArray[np.int64], piece: Piece, x: float, y: float, z: float
) -> tuple[float, float]:
    """Return the length of outline that boxes touch, weighted by height, and that level ones do."""
    limits = stack.limits
    top = z + piece.height
    touched = level = 0.0
    for index in near:
        box = stack.boxes[index]
        along = overlap(box["x"], box["x_end"], x, x + piece.length)
        across = overlap(box["y"], box["y_end"], y, y + piece.width)
        if min(along, across) == -limits.gap and box["top"] > z:
            shared = max(along, across, 0.0)
            touched += shared * (min(box["top"], top) - z) / piece.height
            level += shared if abs(box["top"] - top) <= limits.height_tolerance else 0.0
    return touched, level
