"""Finds exactly the nearest bodies that fit a car's partner slots, in no order.

Sorting would branch on every comparison. These stages search instead for a distance within which
as many bodies lie as there are slots. The last step's distance usually still does.
"""

from numpy import float32 as f32

from worldbatch.drive.stages.bodies import circles_at, first_body, levels_at, pose_of
from worldbatch.drive.stages.ground import is_in_sight
from worldbatch.drive.tables import FAR, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_TIE = f32(1e-4)  # m² by which two squared distances may differ and count as equal


@stage
def list_partners(
    model: Model, state: State, row: int, scratch: int, ahead: Vec, occlusion: bool, layers: bool
) -> int:
    """List the bodies in range that are nearest to a point ahead, and return how many.

    Args:
        occlusion: Whether to pass over `hidden` bodies. As a constant it costs nothing when false.
        layers: Likewise, whether any scene is layered.
    """
    count = state.body_count[model.world[row]]
    slots = model.partner_slots
    in_range, listed = _measure(model, state, row, scratch, ahead, occlusion, layers)
    if listed == min(in_range, slots):
        return listed
    if in_range <= slots:
        state.partner_reach[row] = FAR
        return _list_between(state, scratch, count, 0, f32(0), FAR)
    farthest = model.radius + abs(ahead) + f32(1)
    last = state.partner_reach[row]
    low = (last, listed) if listed < slots else (f32(0), 0)
    high = (last, listed) if listed > slots and last < FAR else (farthest * farthest, in_range)
    inner, outer = _narrow(state, scratch, count, slots, low, high)
    state.partner_reach[row] = inner
    listed = _list_between(state, scratch, count, 0, f32(0), inner)
    if listed < slots:
        _list_between(state, scratch, count, listed, inner, outer)
    return slots


@stage
def _measure(
    model: Model, state: State, row: int, scratch: int, ahead: Vec, occlusion: bool, layers: bool
) -> tuple[int, int]:
    """Note squared distances, and count the bodies in range and, listed, in the last reach."""
    world = model.world[row]
    (x, y, cos, sin) = pose_of(state, row)
    base = first_body(model, world)
    count = state.body_count[world]
    itself = state.body[row]
    reach = state.partner_reach[row]
    in_range = 0
    listed = 0
    is_layered = layers and model.is_layered[state.scene[world]]
    level = state.level[row]
    for first in range(0, count, simd.width()):
        other_x, other_y, _ = circles_at(state, base + first)
        to_x = other_x - x
        to_y = other_y - y
        index = simd.indices(first)
        seen = to_x * to_x + to_y * to_y <= model.radius * model.radius
        seen &= (index < count) & (index != itself)
        if is_layered:
            seen &= is_in_sight(levels_at(state, base + first) - level, to_x * to_x + to_y * to_y)
        if occlusion:
            seen &= simd.load(state.hidden, (row, first)) == 0
        to_x = to_x - ahead * cos
        to_y = to_y - ahead * sin
        distance = simd.select(seen, to_x * to_x + to_y * to_y, FAR)
        simd.store(state.distances, (scratch, first), distance)
        in_range += simd.count(seen)
        listed += simd.append_indices(state.nearest, (scratch, listed), first, distance < reach)
    return in_range, listed


@stage
def _narrow(
    state: State,
    scratch: int,
    count: int,
    slots: int,
    low: tuple[Vec, int],
    high: tuple[Vec, int],
) -> tuple[Vec, Vec]:
    """Close in on the reach from two sides, each a squared distance and the bodies within it."""
    while low[1] < slots and high[0] - low[0] > _TIE:
        share = (f32(slots - low[1]) + f32(0.5)) / f32(high[1] - low[1] + 1)
        middle = low[0] + (high[0] - low[0]) * share
        within = 0
        if middle <= low[0] or middle >= high[0]:
            break
        for first in range(0, count, simd.width()):
            within += simd.count(simd.load(state.distances, (scratch, first)) < middle)
        low, high = ((middle, within), high) if within <= slots else (low, (middle, within))
    return low[0], high[0]


@stage
def _list_between(state: State, scratch: int, count: int, listed: int, low: Vec, high: Vec) -> int:
    for first in range(0, count, simd.width()):
        distance = simd.load(state.distances, (scratch, first))
        between = (distance >= low) & (distance < high)
        listed += simd.append_indices(state.nearest, (scratch, listed), first, between)
    return listed
