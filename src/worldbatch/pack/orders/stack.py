"""The rules of a load as kernels: where a lowered box comes to rest, and whether it may stay.

Lengths are whole numbers of ticks (see `ruler`), held in floats so that areas cannot overflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.orders import polygons

LEGAL, OUTSIDE, TOO_HIGH, TOO_HEAVY, UNSUPPORTED, TIPPING, CRUSHING = range(7)

_ROUNDING = 1e-13  # the relative error of a sum of areas or of weights
_MARGIN = 0.02  # of a box's sides, by which its centre keeps inside its bearing polygon

_RESTING = np.dtype(
    [
        *[(edge, np.float64) for edge in ("x", "y", "z", "x_end", "y_end", "top")],
        ("spare", np.float64),  # the weight that it can still bear
        ("bare", np.float64),  # the area of its top on which nothing stands
        ("first_support", np.int32),  # the range of the boxes that it rests on, if any is fragile
        ("supports_end", np.int32),
    ],
    align=True,
)
_TOTALS = np.dtype(
    [
        ("boxes", np.int64),
        ("exposed", np.int64),
        ("fragile", np.int64),  # boxes with a limit on their load
        ("weight", np.float64),
        ("work", np.int64),  # about one for each box looked at: a clock that repeats exactly
    ],
    align=True,
)


class Limits(NamedTuple):
    length: float
    width: float
    height: float
    max_weight: float
    min_support: float
    height_tolerance: float
    gap: float
    overhang: float
    equilibrium: bool


class Piece(NamedTuple):
    """A box as turned."""

    length: float
    width: float
    height: float
    weight: float
    max_load: float


class Stack(NamedTuple):
    """One bin's contents."""

    limits: Limits
    boxes: NDArray[Any]  # [capacity] of _RESTING, in loading order
    exposed: NDArray[np.int64]  # [capacity], the boxes that can be seen from above
    carrying: NDArray[np.bool_]  # [capacity], scratch: the boxes that carry the one in hand
    totals: NDArray[Any]  # [1] of _TOTALS
    bearing: polygons.Points  # [capacity + 1, VERTICES, 2], see `_find_bearing`; never rewritten
    clipping: polygons.Points  # [2, MOST_CLIPPED, 2], scratch


def empty_stack(limits: Limits, capacity: int) -> Stack:
    return Stack(
        limits,
        np.zeros(capacity, _RESTING),
        np.zeros(capacity, np.int64),
        np.zeros(capacity, np.bool_),
        np.zeros(1, _TOTALS),
        np.zeros((capacity + 1, polygons.VERTICES, 2)),
        np.zeros((2, polygons.MOST_CLIPPED, 2)),
    )


@stage
def clear(stack: Stack) -> None:
    totals = stack.totals[0]
    totals["boxes"] = totals["exposed"] = totals["fragile"] = totals["weight"] = 0


@host_kernel
def copy_into(target: Stack, source: Stack) -> None:
    """Copy all but the bearing polygons, which stay valid when a stack goes back to a copy."""
    totals = source.totals[0]
    for index in range(totals["boxes"]):
        target.boxes[index] = source.boxes[index]
    for index in range(totals["exposed"]):
        target.exposed[index] = source.exposed[index]
    totals["work"] = max(totals["work"], target.totals[0]["work"]) + totals["boxes"] // 2
    target.totals[0] = totals


@stage
def overlap(start: float, end: float, other_start: float, other_end: float) -> float:
    """Return the length that two intervals share, or minus the distance between them."""
    return min(end, other_end) - max(start, other_start)


@stage
def shared_area(box: Any, x: float, y: float, x_end: float, y_end: float) -> float:
    along = overlap(box["x"], box["x_end"], x, x_end)
    across = overlap(box["y"], box["y_end"], y, y_end)
    return max(along, 0.0) * max(across, 0.0)


@stage
def landing(stack: Stack, near: NDArray[np.int64], piece: Piece, x: float, y: float) -> float:
    """Return the height at which a lowered piece meets a box of `near`, or comes too close."""
    gap = stack.limits.gap
    z = 0.0
    for index in near:
        box = stack.boxes[index]
        along = overlap(box["x"], box["x_end"], x, x + piece.length)
        across = overlap(box["y"], box["y_end"], y, y + piece.width)
        z = max(z, box["top"] if min(along, across) > -gap else 0.0)
    return z


@stage
def support(
    stack: Stack, near: NDArray[np.int64], piece: Piece, x: float, y: float, z: float
) -> float:
    """Return the share of a piece's base that is supported, or 0 if it touches nothing."""
    limits = stack.limits
    x_end = x + piece.length
    y_end = y + piece.width
    if z == 0:
        along = overlap(0.0, limits.length, x, x_end)
        across = overlap(0.0, limits.width, y, y_end)
        return max(along, 0.0) * max(across, 0.0) / (piece.length * piece.width)
    touching = 0.0
    close = 0.0
    thin = False
    for index in near:
        box = stack.boxes[index]
        if 0 <= z - box["top"] <= limits.height_tolerance:
            area = shared_area(box, x, y, x_end, y_end)
            close += area
            touching += area if box["top"] == z else 0.0
            thin |= area > 0 and box["top"] - box["z"] <= limits.height_tolerance
    # A box thinner than the tolerance may hide another support, which would count twice.
    return (touching if thin or touching == 0 else close) / (piece.length * piece.width)


@stage
def is_enough(stack: Stack, share: float) -> bool:
    return share > 0 and share >= stack.limits.min_support - _ROUNDING


@stage(inline=False)
def _find_bearing(
    stack: Stack, near: NDArray[np.int64], piece: Piece, x: float, y: float, z: float
) -> None:
    """Find where on a piece any downward force is carried to the floor, with no counterweight.

    This is its load-bearable convex polygon: the convex hull of its base's
    overlaps with the polygons of its supports. A weight that acts inside it is balanced by
    non-negative contact forces all the way down. Such sets of forces add up, so if every box's
    centre lies in its polygon, the whole stack is in static equilibrium whatever the boxes weigh.
    """
    limits = stack.limits
    x_end = x + piece.length
    y_end = y + piece.width
    bearing = stack.bearing[stack.totals[0]["boxes"]]
    polygons.clear(bearing)
    if z == 0:
        for corner_x in max(x, 0.0), min(x_end, limits.length):
            for corner_y in max(y, 0.0), min(y_end, limits.width):
                polygons.extend(bearing, corner_x, corner_y)
        return
    for index in near:
        box = stack.boxes[index]
        is_close = 0 <= z - box["top"] <= limits.height_tolerance
        if is_close and shared_area(box, x, y, x_end, y_end) > 0:
            count = polygons.clip(stack.bearing[index], x, y, x_end, y_end, stack.clipping)
            for point in range(count):
                polygons.extend(bearing, stack.clipping[0, point, 0], stack.clipping[0, point, 1])


@stage
def _can_tip(limits: Limits) -> bool:
    return limits.min_support < 1 or limits.overhang > 0


@stage
def tips(stack: Stack, near: NDArray[np.int64], piece: Piece, x: float, y: float, z: float) -> bool:
    """Tell whether a piece could tip over, or tip the boxes beneath it."""
    if not (stack.limits.equilibrium and _can_tip(stack.limits)):
        return False
    _find_bearing(stack, near, piece, x, y, z)
    bearing = stack.bearing[stack.totals[0]["boxes"]]
    centre_x = x + piece.length / 2
    centre_y = y + piece.width / 2
    return not polygons.holds(
        bearing, centre_x, centre_y, _MARGIN * piece.length, _MARGIN * piece.width
    )


@stage
def is_too_heavy(stack: Stack, weight: float) -> bool:
    return bool(stack.totals[0]["weight"] + weight > stack.limits.max_weight * (1 + _ROUNDING))


@stage
def _mark_supports(
    stack: Stack, among: range, x: float, y: float, z: float, x_end: float, y_end: float
) -> tuple[int, int]:
    """Mark the boxes that a base rests on, and return the narrowest range that holds them."""
    first = 0
    end = 0
    for index in among:
        box = stack.boxes[index]
        close = 0 <= z - box["top"] <= stack.limits.height_tolerance
        if close and shared_area(box, x, y, x_end, y_end) > 0:
            stack.carrying[index] = True
            first = first if end else index
            end = index + 1
    stack.totals[0]["work"] += len(among)
    return first, end


@stage
def _mark_carriers(stack: Stack, piece: Piece, x: float, y: float, z: float) -> tuple[int, int]:
    """Mark all that would carry a piece, and return the range of those that it would rest on.

    How a box shares its weight among its supports depends on how each gives way. So it counts in
    full on every one of them.
    """
    count = stack.totals[0]["boxes"]
    stack.carrying[:count] = False
    first, end = _mark_supports(stack, range(count), x, y, z, x + piece.length, y + piece.width)
    for index in range(end - 1, -1, -1):
        if stack.carrying[index]:
            box = stack.boxes[index]
            among = range(box["first_support"], box["supports_end"])
            _mark_supports(stack, among, box["x"], box["y"], box["z"], box["x_end"], box["y_end"])
    return first, end


@stage
def crushes(stack: Stack, piece: Piece, x: float, y: float, z: float) -> bool:
    if not stack.totals[0]["fragile"] or z == 0:
        return False
    spare = math.inf
    for index in range(_mark_carriers(stack, piece, x, y, z)[1]):
        if stack.carrying[index]:
            spare = min(spare, stack.boxes[index]["spare"])
    return spare < piece.weight or spare == 0  # a limit of 0 bars boxes of unknown weight too


@host_kernel
def judge(stack: Stack, piece: Piece, x: float, y: float) -> tuple[int, float]:
    """Lower a piece. Return `LEGAL` or the rule that it breaks, and the height of its base."""
    limits = stack.limits
    near = stack.exposed[: stack.totals[0]["exposed"]]
    stack.totals[0]["work"] += 3 * len(near) + 20
    z = landing(stack, near, piece, x, y)
    reach = max(-x, -y, x + piece.length - limits.length, y + piece.width - limits.width)
    if reach > limits.overhang:
        return OUTSIDE, z
    if z + piece.height > limits.height:
        return TOO_HIGH, z
    if is_too_heavy(stack, piece.weight):
        return TOO_HEAVY, z
    if not is_enough(stack, support(stack, near, piece, x, y, z)):
        return UNSUPPORTED, z
    if tips(stack, near, piece, x, y, z):
        return TIPPING, z
    return (CRUSHING if crushes(stack, piece, x, y, z) else LEGAL), z


@host_kernel
def put(stack: Stack, piece: Piece, x: float, y: float, z: float) -> None:
    """Add a piece where it has been found legal. The stack must have room for it."""
    totals = stack.totals[0]
    if _can_tip(stack.limits):
        _find_bearing(stack, stack.exposed[: totals["exposed"]], piece, x, y, z)
    first, end = _mark_carriers(stack, piece, x, y, z) if totals["fragile"] else (0, 0)
    for index in range(end):
        if stack.carrying[index]:
            stack.boxes[index]["spare"] -= piece.weight
    box = stack.boxes[totals["boxes"]]
    box["first_support"] = first
    box["supports_end"] = end
    box["x"] = x
    box["x_end"] = x + piece.length
    box["y"] = y
    box["y_end"] = y + piece.width
    box["z"] = z
    box["top"] = z + piece.height
    box["spare"] = piece.max_load * (1 + _ROUNDING)
    box["bare"] = piece.length * piece.width
    _hide_beneath(stack, box)
    stack.exposed[totals["exposed"]] = totals["boxes"]
    totals["exposed"] += 1
    totals["boxes"] += 1
    totals["fragile"] += piece.max_load < math.inf
    totals["weight"] += piece.weight


@stage
def _hide_beneath(stack: Stack, cover: Any) -> None:
    """Forget the boxes that no later one can meet, so that a deep load costs only its surface."""
    kept = 0
    for index in stack.exposed[: stack.totals[0]["exposed"]]:
        box = stack.boxes[index]
        whole = (box["x_end"] - box["x"]) * (box["y_end"] - box["y"])
        area = shared_area(box, cover["x"], cover["y"], cover["x_end"], cover["y_end"])
        if box["top"] == cover["z"]:
            box["bare"] -= area
        if area < whole and box["bare"] > whole * _ROUNDING:
            stack.exposed[kept] = index
            kept += 1
    stack.totals[0]["exposed"] = kept
