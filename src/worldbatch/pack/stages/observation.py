"""The observation: the height maps, the known items, and the features of each candidate."""

from enum import IntEnum

from numpy import float32 as f32

from worldbatch.core.episodes import columns_of
from worldbatch.core.layout import Feature, Part
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec, to_float
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints
from worldbatch.pack.stages.candidates import (
    FLAT_SHAPES,
    Candidate,
    Surroundings,
    decode_candidates,
    load_candidates,
    measure_flat_ground,
    measure_surroundings,
    pad_with_walls,
)
from worldbatch.pack.stages.placing import utilisation
from worldbatch.pack.tables import BoxColumn, FlatMeasure, ItemColumn, Model, State

_PERIMETER = "its perimeter"
_SIDES = "4 sides"
_SHAPES = f"{FLAT_SHAPES} footprints"
_REACH = f32(10)  # grains beyond which a difference in height is not told apart

# Checkpoints store these names, units and meanings.
PLACEMENT_FEATURES = (
    Feature("length", "5 grains", "of the item as turned"),
    Feature("width", "5 grains"),
    Feature("height", "5 grains"),
    Feature("mean_height", "bin height", "of its bin now"),
    Feature("above_lowest", "10 grains", "base above the bin's lowest cell, up to 1"),
    Feature("above_mean", "10 grains", "top above the mean height, within ±1"),
    Feature("on_lowest", "", "1 if the base is the bin's lowest height"),
    Feature("headroom", "10 grains", "above its top, up to 1"),
    Feature("at_lid", "", "1 if there is no headroom"),
    Feature("under_lid", "", "1 if there is some headroom, but less than 2 grains"),
    Feature("support", "its footprint"),
    Feature("trapped", "25 cubic grains", "empty volume beneath it, up to 2"),
    Feature("by_last", "", "1 if it stands against the side of the last box"),
    Feature("aligned_with_last", "", "1 if that side is as long as its own, and in line"),
    Feature("level_with_last", "", "1 if its base is level with the last box's"),
    Feature("wall", _PERIMETER),
    Feature("contact", "its sides' area", "with boxes and walls"),
    Feature("drop", "its sides' area", "how far neighbours lie below its base, up to 1"),
    Feature("flush", _PERIMETER, "neighbours level with its top"),
    Feature("level", _PERIMETER, "neighbours level with its base"),
    Feature("lower", _PERIMETER, "neighbours below its base"),
    Feature("near_miss", _PERIMETER, "neighbours within a grain of its top, but not flush"),
    Feature("slit", "10 grains", "length of slits a grain wide beside it"),
    Feature("bridge", "10 grains", "of those, the ones that are flush with its top beyond"),
    Feature("narrow_ledge", "10 grains", "length of ledges a grain wide that it leaves"),
    Feature("wide_ledge", "10 grains", "the same for two grains"),
    Feature("closed_sides", _SIDES, "against a wall, or nowhere lower than its top"),
    Feature("flush_sides", _SIDES),
    Feature("level_sides", _SIDES),
    Feature("low_fits", _SHAPES, "of 2 to 5 grains that then fit somewhere flat, 2 grains high"),
    Feature("tall_fits", _SHAPES, "the same, 4 grains high"),
    Feature("fit_change", _SHAPES, "change in the mean of those two"),
    *(Feature(f"squares_{n}", "25 places", f"change in room for {n} x {n} x 2") for n in (2, 3, 5)),
    Feature("corners", "4 corners", "change in the corners of plateaus"),
    Feature("area_at_base", "50 square grains", "left level with its base, up to 1"),
    Feature("action"),
)
SUMMARY_FEATURES = (
    Feature("utilisation"),
    Feature("candidates", "32 placements"),
    Feature("mean_height", "bin height", "this and the rest count bins that have a candidate"),
    Feature("lowest", "bin height"),
    Feature("low_fits", _SHAPES),
    Feature("tall_fits", _SHAPES),
    *(Feature(f"squares_{n}", "places a square grain") for n in (2, 3, 5)),
    Feature("corners", "corners a square grain"),
)


class _Part(IntEnum):
    """In the order of `parts`."""

    HEIGHTS = 0
    ITEMS = 1
    PLACEMENTS = 2
    SUMMARY = 3


class _Summary(IntEnum):
    """In the order of `SUMMARY_FEATURES`."""

    UTILISATION = 0
    CANDIDATES = 1
    MEAN_HEIGHT = 2
    LOWEST = 3
    LOW_FITS = 4
    TALL_FITS = 5
    SQUARES_2 = 6
    SQUARES_3 = 7
    SQUARES_5 = 8
    CORNERS = 9


def parts(
    floor: tuple[int, int], bins: int, preview: int, slots: int, has_densities: bool
) -> tuple[Part, ...]:
    heights = tuple(Feature(f"bin_{bin}", "bin height") for bin in range(bins))
    items = tuple(
        Feature(f"{side}_{index}", "5 grains", "0 after the last item" if index else "")
        for index in range(preview)
        for side in ("length", "width", "height")
    )
    if has_densities:
        items += tuple(Feature(f"density_{index}") for index in range(preview))
    return (
        Part("heights", heights, "raster", floor, "indexed [x, y]"),
        Part("items", items),
        Part("placements", PLACEMENT_FEATURES, "choices", (slots,)),
        Part("summary", SUMMARY_FEATURES if slots else (), critic_only=True),
    )


@stage
def observe_bins(model: Model, state: State, row: int) -> None:
    """Write the height maps and the sizes and densities of the known items."""
    cells = model.length * model.width
    scale = f32(1) / f32(model.height)
    for bin in range(model.bins):
        out = state.obs[row, columns_of(model, _Part.HEIGHTS.value)][bin * cells :]
        heights = state.heights[row, bin]
        for block in range(0, cells, simd.width()):
            first = simd.slot_block(block, cells)
            scaled = to_float(simd.load(heights, first)) * scale
            simd.write_slots(out, cells, first, simd.indices(first) < cells, (scaled,))
    out = state.obs[row, columns_of(model, _Part.ITEMS.value)]
    for index in range(state.items.shape[1]):
        for axis, grain in enumerate((model.floor_grain, model.floor_grain, model.height_grain)):
            out[3 * index + axis] = f32(state.items[row, index, axis]) / f32(5 * grain)
    for index in range(state.densities.shape[1]):
        is_item = state.items[row, index, ItemColumn.LENGTH.value] > 0
        out[3 * state.items.shape[1] + index] = state.densities[row, index] if is_item else f32(0)


@stage
def observe_placements(model: Model, state: State, row: int) -> None:
    """Write the features of the candidates, and the critic's summary."""
    out = state.obs[row, columns_of(model, _Part.PLACEMENTS.value)]
    for column in range(len(out)):
        out[column] = 0
    summary = state.obs[row, columns_of(model, _Part.SUMMARY.value)]
    candidate_features(model, state, row, out, summary)


@stage
def candidate_features(model: Model, state: State, row: int, out: Floats, summary: Floats) -> None:
    """Write the features of the row's candidates into `out`, laid out `[features, slots]`."""
    scratch = scratch_slot(row)
    slots = model.placement_slots
    slot = 0
    for column in range(len(summary)):
        summary[column] = 0
    summary[_Summary.UTILISATION.value] = utilisation(model, state, row)
    summary[_Summary.CANDIDATES.value] = f32(state.candidate_count[row]) / f32(32)
    fields = state.candidate_fields[scratch]
    measures = state.flat_measures[scratch]
    walled = state.walled_map[scratch]
    for bin in range(model.bins):
        count = decode_candidates(model, state, row, bin, slot, fields)
        if not count:
            continue
        lowest, mean = pad_with_walls(model, state.heights[row, bin], walled)
        for first in range(0, count + 1, simd.width()):
            candidate = load_candidates(fields, first)
            measure_flat_ground(model, walled, candidate, state.scan_line[scratch], measures, first)
        for first in range(0, count, simd.width()):
            candidate = load_candidates(fields, first)
            around = measure_surroundings(model, walled, candidate)
            features = (
                _placement_features(model, candidate, lowest, mean)
                + _last_box_features(state, row, bin, candidate)
                + _surroundings_features(model, candidate, around)
                + _flat_ground_features(measures, first, count)
                + (to_float(candidate.action),)
            )
            simd.write_slots(out, slots, slot + first, simd.indices(first) < count, features)
        _add_to_summary(model, mean, f32(lowest), measures, count, summary)
        slot += count


@stage
def _add_to_summary(
    model: Model, mean: Vec, lowest: Vec, measures: Ints, unchanged: int, summary: Floats
) -> None:
    """Add one bin's share to the features that are means over the bins."""
    share = f32(1) / f32(model.bins)
    per_grain = f32(model.floor_grain * model.floor_grain) / f32(model.length * model.width)
    per_shape = share * f32(1 / FLAT_SHAPES)
    per_area = share * per_grain
    summary[_Summary.MEAN_HEIGHT.value] += share * mean / f32(model.height)
    summary[_Summary.LOWEST.value] += share * lowest / f32(model.height)
    summary[_Summary.LOW_FITS.value] += per_shape * f32(
        measures[FlatMeasure.LOW_FITS.value, unchanged]
    )
    summary[_Summary.TALL_FITS.value] += per_shape * f32(
        measures[FlatMeasure.TALL_FITS.value, unchanged]
    )
    summary[_Summary.SQUARES_2.value] += per_area * f32(
        measures[FlatMeasure.SQUARES_2.value, unchanged]
    )
    summary[_Summary.SQUARES_3.value] += per_area * f32(
        measures[FlatMeasure.SQUARES_3.value, unchanged]
    )
    summary[_Summary.SQUARES_5.value] += per_area * f32(
        measures[FlatMeasure.SQUARES_5.value, unchanged]
    )
    summary[_Summary.CORNERS.value] += per_area * f32(
        measures[FlatMeasure.CORNERS.value, unchanged]
    )


@stage
def _placement_features(
    model: Model, candidate: Candidate, lowest: int, mean: Vec
) -> tuple[Vec, ...]:
    across = f32(1) / f32(model.floor_grain)
    up = f32(1) / f32(model.height_grain)
    top = candidate.base + candidate.height
    headroom = model.height - top
    one = f32(1)
    return (
        to_float(candidate.length) * (across / f32(5)),
        to_float(candidate.width) * (across / f32(5)),
        to_float(candidate.height) * (up / f32(5)),
        to_float(candidate.height > 0) * (mean / f32(model.height)),
        simd.minimum(to_float(candidate.base - lowest) * (up / _REACH), one),
        simd.clip((to_float(top) - mean) * (up / _REACH), -one, one),
        to_float(candidate.base == lowest),
        simd.minimum(to_float(headroom) * (up / _REACH), one),
        to_float(headroom == 0),
        to_float((headroom > 0) & (headroom < 2 * model.height_grain)),
        to_float(candidate.supported) / to_float(candidate.length * candidate.width),
        simd.minimum(to_float(candidate.trapped) * (across * across * up / f32(25)), f32(2)),
    )


@stage
def _last_box_features(state: State, row: int, bin: int, candidate: Candidate) -> tuple[Vec, ...]:
    """Compare with the last box, since neighbours in a cut tend to arrive one after the other."""
    last = state.last_box[row]
    x = last[BoxColumn.X.value]
    y = last[BoxColumn.Y.value]
    length = last[BoxColumn.LENGTH.value]
    width = last[BoxColumn.WIDTH.value]
    x_end = simd.minimum(candidate.x + candidate.length, x + length)
    y_end = simd.minimum(candidate.y + candidate.width, y + width)
    shared_x = x_end - simd.maximum(candidate.x, x)
    shared_y = y_end - simd.maximum(candidate.y, y)
    by = ((shared_x == 0) & (shared_y > 0)) | ((shared_y == 0) & (shared_x > 0))
    in_line = (candidate.x == x) & (candidate.length == length)
    in_line |= (candidate.y == y) & (candidate.width == width)
    present = f32(length > 0 and last[BoxColumn.BIN.value] == bin)
    return (
        to_float(by) * present,
        to_float(by & in_line) * present,
        to_float(candidate.base == last[BoxColumn.Z.value]) * present,
    )


@stage
def _surroundings_features(
    model: Model, candidate: Candidate, around: Surroundings
) -> tuple[Vec, ...]:
    per_perimeter = f32(0.5) / to_float(candidate.length + candidate.width)
    per_area = per_perimeter / to_float(candidate.height)
    per_length = f32(0.1) / f32(model.floor_grain)
    return (
        to_float(around.wall) * per_perimeter,
        to_float(around.contact) * per_area,
        simd.minimum(to_float(around.drop) * per_area, f32(1)),
        to_float(around.flush) * per_perimeter,
        to_float(around.level) * per_perimeter,
        to_float(around.lower) * per_perimeter,
        to_float(around.near_miss) * per_perimeter,
        to_float(around.slit) * per_length,
        to_float(around.bridge) * per_length,
        to_float(around.narrow_ledge) * per_length,
        to_float(around.wide_ledge) * per_length,
        to_float(around.closed_sides) * f32(0.25),
        to_float(around.flush_sides) * f32(0.25),
        to_float(around.level_sides) * f32(0.25),
    )


@stage
def _flat_ground_features(measures: Ints, first: int, unchanged: int) -> tuple[Vec, ...]:
    """`unchanged` is the column of `measures` that describes the bin as it is."""
    low = _change(measures, FlatMeasure.LOW_FITS.value, first, unchanged)
    tall = _change(measures, FlatMeasure.TALL_FITS.value, first, unchanged)
    return (
        _after(measures, FlatMeasure.LOW_FITS.value, first) * f32(1 / FLAT_SHAPES),
        _after(measures, FlatMeasure.TALL_FITS.value, first) * f32(1 / FLAT_SHAPES),
        (low + tall) * f32(0.5 / FLAT_SHAPES),
        _change(measures, FlatMeasure.SQUARES_2.value, first, unchanged) * f32(1 / 25),
        _change(measures, FlatMeasure.SQUARES_3.value, first, unchanged) * f32(1 / 25),
        _change(measures, FlatMeasure.SQUARES_5.value, first, unchanged) * f32(1 / 25),
        _change(measures, FlatMeasure.CORNERS.value, first, unchanged) * f32(1 / 4),
        simd.minimum(_after(measures, FlatMeasure.AREA_AT_BASE.value, first) * f32(1 / 50), f32(1)),
    )


@stage
def _after(measures: Ints, measure: int, first: int) -> Vec:
    return to_float(simd.load(measures, (measure, first)))


@stage
def _change(measures: Ints, measure: int, first: int, unchanged: int) -> Vec:
    return to_float(simd.load(measures, (measure, first)) - measures[measure, unchanged])
