"""The constructive placement heuristic: a box's candidate positions, and a linear score of each.

A box is tried on the floor and on each exposed top, with its sides against the walls, against
higher boxes, and in line with the boxes beneath it. This extends the idea of extreme points
(Crainic et al., 2008) to both ends of each axis.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.exact.bin_state import (
    BinState,
    OrientedBox,
    Rect,
    can_tip,
    crushes,
    find_support_polygon,
    is_balanced,
    is_blocked,
    is_too_heavy,
    meets_min_support,
    overlap,
    resting_height,
    shared_area,
    supported_share,
)

_FLOOR = -1  # in place of a box's index


class HeuristicWeights(NamedTuple):
    """The weight in a position's score of each of its features, which run from 0 to about 1.

    The defaults come from the cross-entropy method, on generated streams of cartons and crates.
    """

    base: float = -1.7  # the height of the box's base, over the bin's
    top: float = 0.6  # the same for its top
    walls: float = 1.4  # the share of its perimeter that lies along the floor's edge
    neighbours: float = 0.55  # the share of its sides that boxes touch
    level: float = 2.3  # the share of its perimeter where a neighbour's top continues its own
    distance: float = -3.2  # from the origin, along the floor
    tiling: float = 1.3  # the share of the floor that a grid of such boxes through it would cover
    snugness: float = 2.0  # the share that it covers of the tops on which it stands
    flatness: float = 2.0  # its base's area, over the floor's
    on_floor: float = 0.9


@host_kernel
def find_positions(
    state: BinState, box: OrientedBox, weights: HeuristicWeights, only_improving: bool | np.bool_
) -> list[tuple[float, float, float, float]]:
    """Return the score, x, y and z of each feasible position, or of each that beats all before it.

    A position that rests on several boxes comes up once for each. The tuples are plain, since a
    named one would take Numba 2 µs to hand to Python.
    """
    limits = state.limits
    totals = state.totals[0]
    positions = [(0.0, 0.0, 0.0, 0.0)]  # the entry only gives Numba the list's type
    positions.pop()
    best = -math.inf
    if is_too_heavy(state, box.weight):
        return positions
    exposed = state.exposed[: totals["exposed"]]
    indices = np.empty((2, totals["boxes"]), np.int64)
    around_out = indices[0]
    strip_out = indices[1]
    starts = np.empty((2, 2 * totals["boxes"] + 4))
    xs = starts[0]
    ys = starts[1]
    for turn in range(-1, len(exposed)):
        surface = _surface(state, exposed[turn] if turn >= 0 else _FLOOR)
        z = surface.z
        if z + box.height > limits.height:
            continue
        around = around_out[: _list_around(state, box, surface, around_out)]
        if z and not _may_carry(state, around, box, z):
            continue
        near = around if z else exposed
        for x in xs[: _list_starts(state, around, surface, box.length, True, xs)]:
            strip = strip_out[: _list_strip(state, around, x, x + box.length, strip_out)]
            for y in ys[: _list_starts(state, strip, surface, box.width, False, ys)]:
                totals["work"] += 2 * len(strip) + 2
                if resting_height(state, strip, box, x, y) != z:
                    continue
                if not meets_min_support(state, supported_share(state, strip, box, x, y, z)):
                    continue
                totals["work"] += 4 * len(near) + 20
                if not z and resting_height(state, exposed, box, x, y):
                    continue
                score = _score(state, near, box, weights, x, y, z)
                if (only_improving and score <= best) or is_blocked(state, box, x, y, z):
                    continue
                if limits.equilibrium and can_tip(limits):
                    find_support_polygon(state, strip, box, x, y, z)
                    if not is_balanced(state, box, x, y):
                        continue
                if not crushes(state, box, x, y, z):
                    positions.append((score, x, y, z))
                    best = score
    return positions


@stage
def _surface(state: BinState, index: int) -> Rect:
    """Return the floor, or a box's top."""
    if index == _FLOOR:
        return Rect(0.0, 0.0, state.limits.length, state.limits.width, 0.0)
    other = state.boxes[index]
    return Rect(other["x"], other["y"], other["x_end"], other["y_end"], other["top"])


@stage
def _list_around(state: BinState, box: OrientedBox, surface: Rect, out: NDArray[np.int64]) -> int:
    """List the boxes that could carry one on a surface, or stand beside it. Return the count."""
    limits = state.limits
    totals = state.totals[0]
    count = 0
    looked_at = totals["exposed"] if surface.z else totals["boxes"]
    totals["work"] += looked_at + 10
    for turn in range(looked_at):
        out[count] = state.exposed[turn] if surface.z else turn
        other = state.boxes[out[count]]
        if surface.z:
            along = overlap(other["x"], other["x_end"], surface.x, surface.x_end) + box.length
            across = overlap(other["y"], other["y_end"], surface.y, surface.y_end) + box.width
            high = other["top"] >= surface.z - limits.height_tolerance
            count += high & (min(along, across) > -limits.gap)
        else:
            count += other["z"] < box.height
    return count


@stage
def _may_carry(state: BinState, around: NDArray[np.int64], box: OrientedBox, z: float) -> bool:
    """Tell whether the tops at a height are large enough together, wherever they lie."""
    area = 0.0
    for index in around:
        area += state.boxes[index]["bare_area"] if state.boxes[index]["top"] <= z else 0.0
    return meets_min_support(state, area / (box.length * box.width) + 1e-9)


@stage
def _list_starts(
    state: BinState,
    near: NDArray[np.int64],
    surface: Rect,
    side: float,
    along_x: bool,
    out: NDArray[np.float64],
) -> int:
    """List where a side may start (at a wall, on a box or beside one), and return the count."""
    limits = state.limits
    count = 0
    floor = limits.length if along_x else limits.width
    low, high = (surface.x, surface.x_end) if along_x else (surface.y, surface.y_end)
    first = max(-limits.overhang, low - side + 1)
    last = min(floor + limits.overhang - side, high - 1)
    state.totals[0]["work"] += 8 * len(near) + 10
    for turn in range(-2, len(near)):
        if turn < 0:
            reach = limits.overhang if turn == -2 else 0.0
            starts = (0 - reach, floor + reach - side)
        else:
            other = state.boxes[near[turn]]
            low, high = (other["x"], other["x_end"]) if along_x else (other["y"], other["y_end"])
            beside = (low - limits.gap - side, high + limits.gap)
            starts = beside if other["top"] > surface.z else (low, high - side)
        for start in starts:
            if first <= start <= last:
                count = _insert_sorted(out, count, start)
    return count


@stage
def _insert_sorted(rising: NDArray[np.float64], count: int, value: float) -> int:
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
    state: BinState, near: NDArray[np.int64], x: float, x_end: float, out: NDArray[np.int64]
) -> int:
    """List the boxes that one could touch between `x` and `x_end`, and return their count."""
    state.totals[0]["work"] += len(near)
    count = 0
    for index in near:
        other = state.boxes[index]
        if overlap(other["x"], other["x_end"], x, x_end) >= -state.limits.gap:
            out[count] = index
            count += 1
    return count


@stage
def _score(
    state: BinState,
    near: NDArray[np.int64],
    box: OrientedBox,
    weights: HeuristicWeights,
    x: float,
    y: float,
    z: float,
) -> float:
    """Return the sum of weight x feature over the fields of `HeuristicWeights`."""
    limits = state.limits
    perimeter = 2 * (box.length + box.width)
    walls = box.width * (int(x <= 0) + int(x + box.length >= limits.length))
    walls += box.length * (int(y <= 0) + int(y + box.width >= limits.width))
    touched, level = _neighbours(state, near, box, x, y, z)
    tiling = _tiled(state, x, box.length, limits.length)
    tiling *= _tiled(state, y, box.width, limits.width)
    return (
        (weights.base * z + weights.top * (z + box.height)) / limits.height
        + (weights.walls * walls + weights.neighbours * touched + weights.level * level) / perimeter
        + weights.distance * (x + y) / (limits.length + limits.width)
        + weights.tiling * tiling
        + weights.flatness * box.length * box.width / (limits.length * limits.width)
        + (weights.snugness * _snugness(state, near, box, x, y, z) if z else weights.on_floor)
    )


@stage
def _snugness(
    state: BinState, near: NDArray[np.int64], box: OrientedBox, x: float, y: float, z: float
) -> float:
    """Return the share that a box covers of the bare tops on which it stands."""
    covered = whole = 0.0
    for index in near:
        other = state.boxes[index]
        area = shared_area(other, x, y, x + box.length, y + box.width)
        if area > 0 and z - other["top"] <= state.limits.height_tolerance:
            covered += area
            whole += other["bare_area"]
    return min(covered / whole, 1.0)


@stage
def _tiled(state: BinState, start: float, side: float, floor: float) -> float:
    """Return the share of a floor's side that a row of equal boxes through this one covers."""
    overhang = state.limits.overhang
    pitch = side + state.limits.gap
    before = math.floor((start + overhang) / pitch)
    after = math.floor((floor + overhang - start - side) / pitch)
    return (before + 1 + after) * side / floor


@stage
def _neighbours(
    state: BinState, near: NDArray[np.int64], box: OrientedBox, x: float, y: float, z: float
) -> tuple[float, float]:
    """Return the perimeter that boxes touch, weighted by height, and that which level ones do."""
    limits = state.limits
    top = z + box.height
    touched = level = 0.0
    for index in near:
        other = state.boxes[index]
        along = overlap(other["x"], other["x_end"], x, x + box.length)
        across = overlap(other["y"], other["y_end"], y, y + box.width)
        if min(along, across) == -limits.gap and other["top"] > z:
            shared = max(along, across, 0.0)
            touched += shared * (min(other["top"], top) - z) / box.height
            level += shared if abs(other["top"] - top) <= limits.height_tolerance else 0.0
    return touched, level
