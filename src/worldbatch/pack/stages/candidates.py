"""The geometry of a bin's candidates, with one candidate in each SIMD lane.

This measures what stands beside each, and the flat ground that the bin would have after it.
`observation` scales those counts into features.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.stages.height_map import HeightMap, split_support, volume_under
from worldbatch.pack.stages.item_queue import oriented_size
from worldbatch.pack.stages.placing import decode_action
from worldbatch.pack.tables import (
    CandidateField,
    FlatMeasure,
    Model,
    MoveColumn,
    ScanField,
    State,
    as_int64,
)

FLAT_SHAPES = 16  # rectangles with sides of 2 to 5 grains

_LOW_GRAINS = 2  # the headroom that a low item needs
_TALL_GRAINS = 4
_PAST_SIDE = 2**20  # a height that adds to no sum, for the lanes whose side has ended

# Masks of sets of shapes. See `measure_flat_ground`.
_LOWER_HALF = 0xFFFF
_SHORTEST = 0x000F_000F
_NARROWEST = 0x1111_1111
_DIAGONALS = (0x8421, 0x0842, 0x0084, 0x0008)  # the shapes that are 0 to 3 grains wider than long


class Candidate(NamedTuple):
    """The next item at rest in one placement, in cells. Its size is as rotated."""

    x: Vec
    y: Vec
    base: Vec
    length: Vec
    width: Vec
    height: Vec
    supported: Vec  # cells of its footprint
    trapped: Vec  # the empty volume beneath it
    action: Vec


@stage
def decode_candidates(
    model: Model, state: State, row: int, bin: int, first: int, fields: Ints
) -> int:
    """Write the fields of a bin's candidates from slot `first` on, and return how many there are.

    Candidates of no size follow them, which stand for the bin as it is.
    """
    count = 0
    moves = state.candidates[row]
    for slot in range(max(first, 0), state.candidate_count[row]):
        action = moves[slot, MoveColumn.ACTION.value]
        its_bin, orientation, x, y = decode_action(model, action)
        if its_bin != bin:
            break
        length, width, height = oriented_size(state, row, orientation)
        base, supported = split_support(model, moves[slot, MoveColumn.SUPPORT.value])
        trapped = 0
        if supported < length * width:
            heights = state.heights[row, bin]
            corner = x * model.width + y
            trapped = base * length * width - volume_under(model, heights, corner, length, width)
        # In the order of `CandidateField`.
        values = x, y, base, length, width, height, supported, trapped, as_int64(action)
        for field, value in enumerate(values):
            fields[field, count] = value
        count += 1
    for field in range(len(fields)):
        simd.store(fields, (field, count), 0)
    return count


@stage
def load_candidates(fields: Ints, first: int) -> Candidate:
    return Candidate(
        simd.load(fields, (CandidateField.X.value, first)),
        simd.load(fields, (CandidateField.Y.value, first)),
        simd.load(fields, (CandidateField.BASE.value, first)),
        simd.load(fields, (CandidateField.LENGTH.value, first)),
        simd.load(fields, (CandidateField.WIDTH.value, first)),
        simd.load(fields, (CandidateField.HEIGHT.value, first)),
        simd.load(fields, (CandidateField.SUPPORTED.value, first)),
        simd.load(fields, (CandidateField.TRAPPED.value, first)),
        simd.load(fields, (CandidateField.ACTION.value, first)),
    )


@stage
def _wall_height(model: Model) -> int:
    return model.height + 1


@stage
def _walled_cell(model: Model, x: Vec, y: Vec) -> Vec:
    """Return the index of a cell in the height map that `pad_with_walls` writes."""
    return (x + model.wall) * (model.width + model.wall) + y


@stage
def pad_with_walls(model: Model, heights: HeightMap, walled: Ints) -> tuple[int, Vec]:
    """Copy a height map between walls, so that a read beyond its edge needs no check.

    Returns its lowest and its mean height.
    """
    for first in range(0, len(walled), simd.width()):
        simd.store(walled, first, _wall_height(model))
    deepest = free = 0 * simd.indices(0)
    for first in range(0, model.width, simd.width()):
        inside = simd.indices(first) < model.width
        for x in range(model.length):
            at = _walled_cell(model, x, first)
            line = simd.load(heights, x * model.width + first)
            simd.store(walled, at, simd.select(inside, line, simd.load(walled, at)))
            depth = simd.select(inside, model.height - line, 0)
            deepest = simd.maximum(deepest, depth)
            free = free + depth
    mean = f32(model.height) - f32(simd.total(free)) / f32(model.length * model.width)
    return model.height - simd.largest(deepest), mean


class Surroundings(NamedTuple):
    """Sums over the cells beside a candidate's four sides. The last three count whole sides."""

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
def measure_surroundings(model: Model, walled: Ints, candidate: Candidate) -> Surroundings:
    """Walk the perimeter, and read the three heights that lie 0, 1 and 2 grains beyond it."""
    base = candidate.base
    top = candidate.base + candidate.height
    reach = 2 * model.floor_grain
    wall = contact = flush = level = lower = near_miss = slit = zero = 0 * top
    drop = bridge = narrow_ledge = wide_ledge = closed_sides = flush_sides = level_sides = zero
    for side in range(4):
        start, onward, outward, span = _side(model, candidate, side)
        # The three reads share their indices, into views of the map that are shifted.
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
            near = simd.select(beside, simd.gather(nearest, cell), _PAST_SIDE)
            beyond = simd.gather(next_, cell)
            far = simd.gather(farthest, cell)
            on_level = _ones(near == base)
            goes_on = beyond == near
            wall += _ones(near == _wall_height(model))
            contact += simd.select(beside, simd.clip(near - base, 0, candidate.height), 0)
            drop += simd.maximum(base - near, 0)
            flush += _ones(near == top)
            level += on_level
            lower += _ones(near < base)
            near_miss += _ones((abs(near - top) <= model.height_grain) & (near <= model.height))
            slit += _ones(near < simd.minimum(top, beyond))
            bridge += _ones((near < top) & (beyond == top))
            narrow_ledge += simd.select(goes_on, 0, on_level)
            wide_ledge += simd.select(goes_on & (far != near), on_level, 0)
        closed_sides += _ones(contact - contact_before == span * candidate.height)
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
def _side(model: Model, candidate: Candidate, side: int) -> tuple[Vec, int, int, Vec]:
    """Return the first cell beside a side, the strides along and away from it, and its length."""
    line = as_int64(model.width + model.wall)
    corner = _walled_cell(model, candidate.x, candidate.y)
    if side == 0:
        return corner - line, 1, -line, candidate.width
    if side == 1:
        return corner + candidate.length * line, 1, line, candidate.width
    if side == 2:
        return corner - 1, line, -1, candidate.length
    return corner + candidate.width, line, 1, candidate.length


@stage
def _ones(mask: Vec) -> Vec:
    return simd.select(mask, 1, 0)


@stage
def measure_flat_ground(
    model: Model, walled: Ints, candidate: Candidate, line: Ints, measures: Ints, first: int
) -> None:
    """Write each `FlatMeasure` of a vector of candidates.

    One scan, grain by grain, finds every flat rectangle with sides of 2 to 5 grains, by
    bit-parallel dynamic programming. Each cell gets a set of shapes, in which bit
    4 (length - 2) + (width - 2) says that one of that size ends there with headroom for a low
    item. The upper 16 bits say the same for a tall item.
    """
    grain = model.floor_grain
    zero = 0 * candidate.x
    for_low, for_tall = _highest_bases(model)
    columns = _start_scan(model, candidate, line)
    fits = twos = threes = fives = corners = at_base = zero
    for index in range((model.length - 1) // grain + 1):
        x = index * grain
        covering = simd.select((candidate.x <= x) & (candidate.x + candidate.length > x), -1, 0)
        before = zero - 1
        diagonal = zero - 1
        run = zero
        cell = _walled_cell(model, x, 0)
        for at in range(0, columns * simd.width(), simd.width()):
            height = simd.maximum(
                simd.load(line, (ScanField.TOP.value, at)) & covering, walled[np.uint64(cell)]
            )
            behind = simd.load(line, (ScanField.HEIGHT.value, at))
            level = height == before
            level_behind = behind == diagonal
            flat = level & level_behind & (height == behind)
            headroom = simd.select(height <= for_tall, -1, _LOWER_HALF)
            run = simd.select(flat & (height <= for_low), (run << 1 | _NARROWEST) & headroom, zero)
            shapes = run & (simd.load(line, (ScanField.SHAPES.value, at)) << 4 | _SHORTEST)
            simd.store(line, (ScanField.HEIGHT.value, at), height)
            simd.store(line, (ScanField.SHAPES.value, at), shapes)
            before = height
            diagonal = behind
            cell = cell + grain

            fits |= shapes
            twos += shapes & 1
            threes += shapes >> 5 & 1
            fives += shapes >> 15 & 1
            corners += simd.select(level ^ level_behind, 1, 0)  # a step begins or ends
            at_base += simd.select(height == candidate.base, 1, 0)
        if index == 0:
            corners = zero
    low = _count_shapes(model, fits & _LOWER_HALF)
    tall = _count_shapes(model, fits >> 16 & _LOWER_HALF)
    simd.store(measures, (FlatMeasure.LOW_FITS.value, first), low)
    simd.store(measures, (FlatMeasure.TALL_FITS.value, first), tall)
    simd.store(measures, (FlatMeasure.SQUARES_2.value, first), twos)
    simd.store(measures, (FlatMeasure.SQUARES_3.value, first), threes)
    simd.store(measures, (FlatMeasure.SQUARES_5.value, first), fives)
    simd.store(measures, (FlatMeasure.CORNERS.value, first), corners)
    simd.store(measures, (FlatMeasure.AREA_AT_BASE.value, first), at_base)


@stage
def _highest_bases(model: Model) -> tuple[int, int]:
    """Return the greatest heights on which a low and a tall item fit."""
    grain = model.height_grain
    return model.height - _LOW_GRAINS * grain, model.height - _TALL_GRAINS * grain


@stage
def _start_scan(model: Model, candidate: Candidate, line: Ints) -> int:
    """Note which columns each candidate covers, and return how many columns the scan has."""
    columns = (model.width - 1) // model.floor_grain + 1
    for column in range(columns):
        y = column * model.floor_grain
        at = column * simd.width()
        covered = (candidate.y <= y) & (candidate.y + candidate.width > y)
        simd.store(
            line,
            (ScanField.TOP.value, at),
            simd.select(covered, candidate.base + candidate.height, 0),
        )
        simd.store(line, (ScanField.HEIGHT.value, at), -1)
    return columns


@stage
def _count_shapes(model: Model, shapes: Vec) -> Vec:
    """Count the shapes that fit, rotated if items may be."""
    either_way = shapes
    if model.orientations > 1:
        for wider in range(1, 4):
            diagonal = _DIAGONALS[wider]
            either_way |= (shapes & diagonal) << 3 * wider | shapes >> 3 * wider & diagonal
    return simd.count_bits(either_way)
