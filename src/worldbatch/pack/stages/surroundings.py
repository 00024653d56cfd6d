"""Walks round each candidate, and compares it with what stands beside it."""

from typing import NamedTuple

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.stages.spots import Spot, wall_height, walled_cell
from worldbatch.pack.tables import Model, wide

_NOTHING = 2**20  # a height that counts as nothing, for lanes whose side has ended


class Surroundings(NamedTuple):
    """Sums over the cells beside a spot's four sides. The last three count whole sides."""

    wall: Vec
    contact: Vec  # the area of the sides that touches boxes or walls
    drop: Vec  # how far they lie below its base
    flush: Vec  # with its top
    level: Vec  # with its base
    lower: Vec
    near_miss: Vec  # within a grain of its top, but not flush
    slit: Vec  # below its top, and a grain wide between it and something higher
    bridge: Vec  # such a slit whose far side is flush with its top
    narrow_ledge: Vec  # level with its base for one grain only
    wide_ledge: Vec  # and for two
    closed_sides: Vec  # nowhere lower than its top
    flush_sides: Vec
    level_sides: Vec


@stage
def look_around(model: Model, walled: Ints, spot: Spot) -> Surroundings:
    base = spot.base
    top = spot.base + spot.height
    reach = 2 * model.floor_grain
    wall = contact = flush = level = lower = near_miss = slit = zero = 0 * top
    drop = bridge = narrow_ledge = wide_ledge = closed_sides = flush_sides = level_sides = zero
    for side in range(4):
        start, onward, outward, span = _side(model, spot, side)
        # The three cells of a look share their indices, into floors that are shifted.
        shift = max(-reach * outward, 0)
        nearest = walled[shift:]
        start = start - shift
        next_ = walled[shift + model.floor_grain * outward :]
        farthest = walled[shift + reach * outward :]
        flush_before = flush
        level_before = level
        contact_before = contact
        for walked in range(simd.largest(span)):
            beside = span > walked
            cell = start + simd.select(span > walked, walked * onward, 0)
            near = simd.select(beside, simd.gather(nearest, cell), _NOTHING)
            beyond = simd.gather(next_, cell)
            far = simd.gather(farthest, cell)
            on_level = _ones(near == base)
            goes_on = beyond == near
            wall += _ones(near == wall_height(model))
            contact += simd.select(beside, simd.clip(near - base, 0, spot.height), 0)
            drop += simd.maximum(base - near, 0)
            flush += _ones(near == top)
            level += on_level
            lower += _ones(near < base)
            near_miss += _ones((abs(near - top) <= model.height_grain) & (near <= model.height))
            slit += _ones(near < simd.minimum(top, beyond))
            bridge += _ones((near < top) & (beyond == top))
            narrow_ledge += simd.select(goes_on, 0, on_level)
            wide_ledge += simd.select(goes_on & (far != near), on_level, 0)
        closed_sides += _ones(contact - contact_before == span * spot.height)
        flush_sides += _ones(flush - flush_before == span)
        level_sides += _ones(level - level_before == span)
    return Surroundings(
        wall,
        contact,
        drop,
        flush,
        level,
        lower,
        near_miss - flush,
        slit,
        bridge,
        narrow_ledge,
        wide_ledge,
        closed_sides,
        flush_sides,
        level_sides,
    )


@stage
def _side(model: Model, spot: Spot, side: int) -> tuple[Vec, int, int, Vec]:
    """Return the first cell beside a side, the strides along and away from it, and its length."""
    line = wide(model.width + model.wall)
    corner = walled_cell(model, spot.x, spot.y)
    if side == 0:
        return corner - line, 1, -line, spot.width
    if side == 1:
        return corner + spot.length * line, 1, line, spot.width
    if side == 2:
        return corner - 1, line, -1, spot.length
    return corner + spot.width, line, 1, spot.length


@stage
def _ones(mask: Vec) -> Vec:
    return simd.select(mask, 1, 0)
