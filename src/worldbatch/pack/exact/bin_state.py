"""A bin's contents and the loading constraints, as kernels.

They say where a lowered box comes to rest, and whether it may stay: by its supported area, the
load on the boxes beneath it, and static equilibrium. Lengths are whole numbers (see
`load.FixedPoint`), held in floats so that areas cannot overflow.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage

Points: TypeAlias = NDArray[np.float64]  # [..., 2]

_VERTICES = 8  # of a support polygon
_MAX_CLIPPED = 48  # vertices: rounding could make each of four cuts add a half
_ROUNDING = 1e-13  # the relative error of a sum of areas or of weights
_MARGIN = 0.02  # of a box's sides, by which its centre keeps inside its support polygon

_PLACED_BOX = np.dtype(
    [
        *[(edge, np.float64) for edge in ("x", "y", "z", "x_end", "y_end", "top")],
        ("spare_load", np.float64),  # the weight that it can still bear
        ("bare_area", np.float64),  # the area of its top on which nothing stands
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


class Verdict(IntEnum):
    FEASIBLE = 0
    OUTSIDE = 1
    TOO_HIGH = 2
    TOO_HEAVY = 3
    UNSUPPORTED = 4
    TIPPING = 5
    CRUSHING = 6
    BLOCKED = 7


class Limits(NamedTuple):
    """A bin's size and its `Rules`, in fixed point."""

    length: float
    width: float
    height: float
    max_weight: float
    min_support: float
    height_tolerance: float
    gap: float
    overhang: float
    equilibrium: bool
    door: bool = False


class OrientedBox(NamedTuple):
    """A box in one orientation."""

    length: float
    width: float
    height: float
    weight: float
    max_load: float

    @property
    def size(self) -> tuple[float, float, float]:
        return self.length, self.width, self.height


class Rect(NamedTuple):
    """A level rectangle at the height z."""

    x: float
    y: float
    x_end: float
    y_end: float
    z: float


class BinState(NamedTuple):
    """One bin's contents."""

    limits: Limits
    boxes: NDArray[Any]  # [capacity] of _PLACED_BOX, in loading order
    exposed: NDArray[np.int64]  # [capacity], the boxes that can be seen from above
    carrying: NDArray[np.bool_]  # [capacity], scratch: the boxes that would carry the next one
    totals: NDArray[Any]  # [1] of _TOTALS
    support_polygons: Points  # [capacity + 1, _VERTICES, 2]: each box's, then the next one's
    clipping: Points  # [2, _MAX_CLIPPED, 2], scratch


def empty_bin(limits: Limits, capacity: int) -> BinState:
    return BinState(
        limits,
        np.zeros(capacity, _PLACED_BOX),
        np.zeros(capacity, np.int64),
        np.zeros(capacity, np.bool_),
        np.zeros(1, _TOTALS),
        np.zeros((capacity + 1, _VERTICES, 2)),
        np.zeros((2, _MAX_CLIPPED, 2)),
    )


def with_capacity(state: BinState, capacity: int) -> BinState:
    """Return a copy of a state that can hold this many boxes."""
    larger = empty_bin(state.limits, capacity)
    copy_into(larger, state)
    larger.support_polygons[: len(state.support_polygons)] = state.support_polygons
    return larger


@stage
def clear(state: BinState) -> None:
    totals = state.totals[0]
    totals["boxes"] = totals["exposed"] = totals["fragile"] = totals["weight"] = 0


@host_kernel
def copy_into(target: BinState, source: BinState) -> None:
    """Copy all but the support polygons, which stay valid when a state goes back to a copy."""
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
def shared_area(placed: Any, x: float, y: float, x_end: float, y_end: float) -> float:
    """Return the area that a placed box's footprint shares with a rectangle."""
    along = overlap(placed["x"], placed["x_end"], x, x_end)
    across = overlap(placed["y"], placed["y_end"], y, y_end)
    return max(along, 0.0) * max(across, 0.0)


@stage
def resting_height(
    state: BinState, near: NDArray[np.int64], box: OrientedBox, x: float, y: float
) -> float:
    """Return the height at which a lowered box meets one of `near`, or comes too close."""
    gap = state.limits.gap
    z = 0.0
    for index in near:
        other = state.boxes[index]
        along = overlap(other["x"], other["x_end"], x, x + box.length)
        across = overlap(other["y"], other["y_end"], y, y + box.width)
        z = max(z, other["top"] if min(along, across) > -gap else 0.0)
    return z


@stage
def is_blocked(state: BinState, box: OrientedBox, x: float, y: float, z: float) -> bool:
    """Tell whether something between a box and the door rises above the box's base."""
    if not state.limits.door:
        return False
    exposed = state.exposed[: state.totals[0]["exposed"]]
    corridor = OrientedBox(math.inf, box.width, box.height, box.weight, box.max_load)
    return resting_height(state, exposed, corridor, x, y) > z


@stage
def supported_share(
    state: BinState, near: NDArray[np.int64], box: OrientedBox, x: float, y: float, z: float
) -> float:
    """Return the share of a box's base that is supported, or 0 if it touches nothing."""
    limits = state.limits
    x_end = x + box.length
    y_end = y + box.width
    if z == 0:
        along = overlap(0.0, limits.length, x, x_end)
        across = overlap(0.0, limits.width, y, y_end)
        return max(along, 0.0) * max(across, 0.0) / (box.length * box.width)
    touching = 0.0
    close = 0.0
    thin = False
    for index in near:
        other = state.boxes[index]
        if 0 <= z - other["top"] <= limits.height_tolerance:
            area = shared_area(other, x, y, x_end, y_end)
            close += area
            touching += area if other["top"] == z else 0.0
            thin |= area > 0 and other["top"] - other["z"] <= limits.height_tolerance
    # A box thinner than the tolerance may hide another support, which would count twice.
    return (touching if thin or touching == 0 else close) / (box.length * box.width)


@stage
def meets_min_support(state: BinState, share: float) -> bool:
    return share > 0 and share >= state.limits.min_support - _ROUNDING


@stage(inline=False)
def find_support_polygon(
    state: BinState, near: NDArray[np.int64], box: OrientedBox, x: float, y: float, z: float
) -> None:
    """Write the next box's support polygon: where a force on it needs no counterweight.

    This is the load-bearable convex polygon, P = hull(union of (base ∩ Pᵢ)) over its supports i,
    and on the floor the base itself. A weight that acts inside it is balanced by non-negative
    contact forces all the way down. Such sets of forces add up, so if every box's centre of mass
    lies in its polygon, the whole load is in static equilibrium whatever the boxes weigh.
    """
    limits = state.limits
    x_end = x + box.length
    y_end = y + box.width
    polygon = state.support_polygons[state.totals[0]["boxes"]]
    polygon[:] = math.nan  # empty
    if z == 0:
        for corner_x in max(x, 0.0), min(x_end, limits.length):
            for corner_y in max(y, 0.0), min(y_end, limits.width):
                _extend_polygon(polygon, corner_x, corner_y)
        return
    for index in near:
        other = state.boxes[index]
        is_close = 0 <= z - other["top"] <= limits.height_tolerance
        if is_close and shared_area(other, x, y, x_end, y_end) > 0:
            count = _clip_polygon(state.support_polygons[index], x, y, x_end, y_end, state.clipping)
            for point in range(count):
                _extend_polygon(polygon, state.clipping[0, point, 0], state.clipping[0, point, 1])


@stage
def can_tip(limits: Limits) -> bool:
    """Tell whether support polygons are needed. Under full support nothing can tip."""
    return limits.min_support < 1 or limits.overhang > 0


@stage
def is_balanced(state: BinState, box: OrientedBox, x: float, y: float) -> bool:
    """Tell whether a box's centre of mass lies in the support polygon that was last found."""
    polygon = state.support_polygons[state.totals[0]["boxes"]]
    centre_x = x + box.length / 2
    centre_y = y + box.width / 2
    return _polygon_contains(polygon, centre_x, centre_y, _MARGIN * box.length, _MARGIN * box.width)


@stage
def is_too_heavy(state: BinState, weight: float) -> bool:
    return bool(state.totals[0]["weight"] + weight > state.limits.max_weight * (1 + _ROUNDING))


@stage
def _mark_supports(
    state: BinState, among: range, x: float, y: float, z: float, x_end: float, y_end: float
) -> tuple[int, int]:
    """Mark the boxes that a base rests on, and return the narrowest range that holds them."""
    first = 0
    end = 0
    for index in among:
        other = state.boxes[index]
        close = 0 <= z - other["top"] <= state.limits.height_tolerance
        if close and shared_area(other, x, y, x_end, y_end) > 0:
            state.carrying[index] = True
            first = first if end else index
            end = index + 1
    state.totals[0]["work"] += len(among)
    return first, end


@stage
def _mark_carriers(
    state: BinState, box: OrientedBox, x: float, y: float, z: float
) -> tuple[int, int]:
    """Mark all that would carry a box, and return the range of those that it would rest on.

    How a box shares its weight among its supports depends on how each gives way. So it counts in
    full on every one of them.
    """
    count = state.totals[0]["boxes"]
    state.carrying[:count] = False
    first, end = _mark_supports(state, range(count), x, y, z, x + box.length, y + box.width)
    for index in range(end - 1, -1, -1):
        if state.carrying[index]:
            other = state.boxes[index]
            among = range(other["first_support"], other["supports_end"])
            _mark_supports(
                state, among, other["x"], other["y"], other["z"], other["x_end"], other["y_end"]
            )
    return first, end


@stage
def crushes(state: BinState, box: OrientedBox, x: float, y: float, z: float) -> bool:
    """Tell whether a box would exceed the load-bearing limit of one that carries it."""
    if not state.totals[0]["fragile"] or z == 0:
        return False
    spare = math.inf
    _, end = _mark_carriers(state, box, x, y, z)
    for index in range(end):
        if state.carrying[index]:
            spare = min(spare, state.boxes[index]["spare_load"])
    return spare < box.weight or spare == 0  # a limit of 0 bars boxes of unknown weight too


@host_kernel
def check_placement(state: BinState, box: OrientedBox, x: float, y: float) -> tuple[int, float]:
    """Lower a box. Return the value of its `Verdict`, and the height of its base.

    An enum's member would take Numba 2 µs to hand to Python, a third of the call.
    """
    limits = state.limits
    near = state.exposed[: state.totals[0]["exposed"]]
    state.totals[0]["work"] += 3 * len(near) + 20
    z = resting_height(state, near, box, x, y)
    reach = max(-x, -y, x + box.length - limits.length, y + box.width - limits.width)
    if reach > limits.overhang:
        return Verdict.OUTSIDE.value, z
    if z + box.height > limits.height:
        return Verdict.TOO_HIGH.value, z
    if is_too_heavy(state, box.weight):
        return Verdict.TOO_HEAVY.value, z
    if not meets_min_support(state, supported_share(state, near, box, x, y, z)):
        return Verdict.UNSUPPORTED.value, z
    if is_blocked(state, box, x, y, z):
        return Verdict.BLOCKED.value, z
    if can_tip(limits):
        find_support_polygon(state, near, box, x, y, z)  # `add_box` keeps it, whatever the rules
        if limits.equilibrium and not is_balanced(state, box, x, y):
            return Verdict.TIPPING.value, z
    if crushes(state, box, x, y, z):
        return Verdict.CRUSHING.value, z
    return Verdict.FEASIBLE.value, z


@host_kernel
def add_box(state: BinState, box: OrientedBox, x: float, y: float, z: float) -> None:
    """Add a box at a feasible position, to a state that has the capacity for it.

    The box keeps the support polygon that was last found. So call this straight after
    `check_placement` or `find_support_polygon` for the same position.
    """
    totals = state.totals[0]
    first, end = _mark_carriers(state, box, x, y, z) if totals["fragile"] else (0, 0)
    for index in range(end):
        if state.carrying[index]:
            state.boxes[index]["spare_load"] -= box.weight
    placed = state.boxes[totals["boxes"]]
    placed["first_support"] = first
    placed["supports_end"] = end
    placed["x"] = x
    placed["x_end"] = x + box.length
    placed["y"] = y
    placed["y_end"] = y + box.width
    placed["z"] = z
    placed["top"] = z + box.height
    placed["spare_load"] = box.max_load * (1 + _ROUNDING)
    placed["bare_area"] = box.length * box.width
    _update_exposed(state, placed)
    state.exposed[totals["exposed"]] = totals["boxes"]
    totals["exposed"] += 1
    totals["boxes"] += 1
    totals["fragile"] += box.max_load < math.inf
    totals["weight"] += box.weight


@stage
def _update_exposed(state: BinState, cover: Any) -> None:
    """Forget the boxes that no later one can meet, so that a deep load costs only its surface."""
    kept = 0
    for index in state.exposed[: state.totals[0]["exposed"]]:
        other = state.boxes[index]
        whole = (other["x_end"] - other["x"]) * (other["y_end"] - other["y"])
        area = shared_area(other, cover["x"], cover["y"], cover["x_end"], cover["y_end"])
        if other["top"] == cover["z"]:
            other["bare_area"] -= area
        if area < whole and other["bare_area"] > whole * _ROUNDING:
            state.exposed[kept] = index
            kept += 1
    state.totals[0]["exposed"] = kept


@stage
def _extend_polygon(polygon: Points, x: float, y: float) -> None:
    """Grow a polygon to take in a point.

    Its eight vertices, anticlockwise, are the two ends of what reaches farthest south, east, north
    and west. So it lies within the points' convex hull, and does not depend on their order.
    """
    for side, (out_x, out_y) in enumerate(((0, -1), (1, 0), (0, 1), (-1, 0))):
        for end, sign in enumerate((-1, 1)):
            vertex = polygon[2 * side + end]
            dx = x - vertex[0]
            dy = y - vertex[1]
            outward = dx * out_x + dy * out_y
            along = sign * (dy * out_x - dx * out_y)
            if math.isnan(outward) or outward > 0 or (outward == 0 and along > 0):
                vertex[0] = x
                vertex[1] = y


@stage
def _clip_polygon(
    polygon: Points, x: float, y: float, x_end: float, y_end: float, out: Points
) -> int:
    """Clip to a rectangle (Sutherland and Hodgman, 1974) into `out[0]`, and count the vertices."""
    if math.isnan(polygon[0, 0]):
        return 0
    for index in range(_VERTICES):
        out[0, index, 0] = polygon[index, 0]
        out[0, index, 1] = polygon[index, 1]
    count = _VERTICES
    for cut, (bound, sign) in enumerate(((x, 1.0), (x_end, -1.0), (y, 1.0), (y_end, -1.0))):
        count = _clip_half_plane(out[cut % 2], count, cut // 2, bound, sign, out[1 - cut % 2])
    return count


@stage
def _clip_half_plane(
    points: Points, count: int, axis: int, bound: float, sign: float, out: Points
) -> int:
    """Keep the part in which `sign * (point[axis] - bound)` is not negative."""
    kept = 0
    for index in range(count):
        start = points[index - 1 if index else count - 1]
        end = points[index]
        start_depth = sign * (start[axis] - bound)
        end_depth = sign * (end[axis] - bound)
        if start_depth * end_depth < 0:
            share = start_depth / (start_depth - end_depth)
            out[kept, axis] = bound
            out[kept, 1 - axis] = start[1 - axis] + share * (end[1 - axis] - start[1 - axis])
            kept += 1
        if end_depth >= 0:
            out[kept, 0] = end[0]
            out[kept, 1] = end[1]
            kept += 1
    return kept


@stage
def _polygon_contains(
    polygon: Points, x: float, y: float, margin_x: float, margin_y: float
) -> bool:
    """Tell whether a polygon contains the rectangle that reaches so far to each side of a point."""
    has_edges = False
    for index in range(_VERTICES):
        start = polygon[index - 1]
        end = polygon[index]
        dx = end[0] - start[0]
        dy = end[1] - start[1]
        if not dx * (y - start[1]) - dy * (x - start[0]) >= abs(dx) * margin_y + abs(dy) * margin_x:
            return False
        has_edges |= dx != 0 or dy != 0
    return has_edges
