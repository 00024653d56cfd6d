"""The observation: the height maps, the known items, and the features of each candidate."""

from numpy import float32 as f32

from worldbatch.core.episodes import columns_of
from worldbatch.core.layout import Feature, Part
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec, to_float
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints
from worldbatch.pack.stages import placing, plateaus
from worldbatch.pack.stages.spots import Spot, list_spots, load_spots, wall_in
from worldbatch.pack.stages.surroundings import Surroundings, look_around
from worldbatch.pack.tables import HEIGHTS, ITEMS, PLACEMENTS, SUMMARY, Model, State

_RIM = "its perimeter"
_SIDES = "4 sides"
_SHAPES = f"{plateaus.SHAPES} footprints"
_REACH = f32(10)  # grains beyond which a difference in height is not told apart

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
    Feature("wall", _RIM),
    Feature("contact", "its sides' area", "with boxes and walls"),
    Feature("drop", "its sides' area", "how far neighbours lie below its base, up to 1"),
    Feature("flush", _RIM, "neighbours level with its top"),
    Feature("level", _RIM, "neighbours level with its base"),
    Feature("lower", _RIM, "neighbours below its base"),
    Feature("near_miss", _RIM, "neighbours within a grain of its top, but not flush"),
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


def parts(floor: tuple[int, int], bins: int, preview: int, slots: int) -> tuple[Part, ...]:
    heights = tuple(Feature(f"bin_{bin}", "bin height") for bin in range(bins))
    items = tuple(
        Feature(f"{side}_{place}", "5 grains", "0 after the last item" if place else "")
        for place in range(preview)
        for side in ("length", "width", "height")
    )
    return (
        Part("heights", heights, "raster", floor, "indexed [x, y]"),
        Part("items", items),
        Part("placements", PLACEMENT_FEATURES, "choices", (slots,)),
        Part("summary", SUMMARY_FEATURES if slots else (), critic_only=True),
    )


@stage
def show_bins(model: Model, state: State, row: int) -> None:
    cells = model.length * model.width
    scale = f32(1) / f32(model.height)
    for bin in range(model.bins):
        out = state.obs[row, columns_of(model, HEIGHTS)][bin * cells :]
        floor = state.heights[row, bin]
        for cell in range(cells):
            out[cell] = f32(floor[cell]) * scale
    out = state.obs[row, columns_of(model, ITEMS)]
    for place in range(state.items.shape[1]):
        for axis, grain in enumerate((model.floor_grain, model.floor_grain, model.height_grain)):
            out[3 * place + axis] = f32(state.items[row, place, axis]) / f32(5 * grain)


@stage
def show_placements(model: Model, state: State, row: int) -> None:
    out = state.obs[row, columns_of(model, PLACEMENTS)]
    for column in range(len(out)):
        out[column] = 0
    describe_candidates(model, state, row, out, state.obs[row, columns_of(model, SUMMARY)])


@stage
def describe_candidates(model: Model, state: State, row: int, out: Floats, summary: Floats) -> None:
    """Write the features of the row's candidates into `out`, laid out `[features, slots]`."""
    space = scratch_slot(row)
    slots = model.placement_slots
    slot = 0
    for column in range(len(summary)):
        summary[column] = 0
    summary[0] = placing.filled(model, state, row)
    summary[1] = f32(state.candidate_count[row]) / f32(32)
    spots = state.spots[space]
    measures = state.measures[space]
    walled = state.walled[space]
    for bin in range(model.bins):
        count = list_spots(model, state, row, bin, slot, spots)
        if not count:
            continue
        lowest, mean = wall_in(model, state.heights[row, bin], walled)
        for first in range(0, count + 1, simd.width()):
            spot = load_spots(spots, first)
            plateaus.measure_plateaus(model, walled, spot, state.scan_line[space], measures, first)
        for first in range(0, count, simd.width()):
            spot = load_spots(spots, first)
            features = (
                _of_spot(model, spot, lowest, mean)
                + _of_last_box(state, row, bin, spot)
                + _of_surroundings(model, spot, look_around(model, walled, spot))
                + _of_plateaus(measures, first, count)
                + (to_float(spot.action),)
            )
            simd.write_slots(out, slots, slot + first, simd.indices(first) < count, features)
        _summarise(model, (mean, f32(lowest)), measures, count, summary)
        slot += count


@stage
def _summarise(
    model: Model, heights: tuple[Vec, Vec], measures: Ints, unchanged: int, summary: Floats
) -> None:
    """Add one bin's share to the features after the first two."""
    share = f32(1) / f32(model.bins)
    per_grain = f32(model.floor_grain * model.floor_grain) / f32(model.length * model.width)
    for index, height in enumerate(heights):
        summary[2 + index] += share * height / f32(model.height)
    for measure in range(plateaus.CORNERS + 1):
        unit = f32(1 / plateaus.SHAPES) if measure <= plateaus.TALL_FITS else per_grain
        summary[4 + measure] += share * unit * f32(measures[measure, unchanged])


@stage
def _of_spot(model: Model, spot: Spot, lowest: int, mean: Vec) -> tuple[Vec, ...]:
    across = f32(1) / f32(model.floor_grain)
    up = f32(1) / f32(model.height_grain)
    top = spot.base + spot.height
    headroom = model.height - top
    one = f32(1)
    return (
        to_float(spot.length) * (across / f32(5)),
        to_float(spot.width) * (across / f32(5)),
        to_float(spot.height) * (up / f32(5)),
        to_float(spot.height > 0) * (mean / f32(model.height)),
        simd.minimum(to_float(spot.base - lowest) * (up / _REACH), one),
        simd.clip((to_float(top) - mean) * (up / _REACH), -one, one),
        to_float(spot.base == lowest),
        simd.minimum(to_float(headroom) * (up / _REACH), one),
        to_float(headroom == 0),
        to_float((headroom > 0) & (headroom < 2 * model.height_grain)),
        to_float(spot.support) / to_float(spot.length * spot.width),
        simd.minimum(to_float(spot.trapped) * (across * across * up / f32(25)), f32(2)),
    )


@stage
def _of_last_box(state: State, row: int, bin: int, spot: Spot) -> tuple[Vec, ...]:
    """Items that were cut from one block tend to arrive one after the other."""
    last = state.last_box[row]
    x = last[placing.X]
    y = last[placing.Y]
    length = last[placing.LENGTH]
    width = last[placing.WIDTH]
    shared_x = simd.minimum(spot.x + spot.length, x + length) - simd.maximum(spot.x, x)
    shared_y = simd.minimum(spot.y + spot.width, y + width) - simd.maximum(spot.y, y)
    by = ((shared_x == 0) & (shared_y > 0)) | ((shared_y == 0) & (shared_x > 0))
    in_line = ((spot.x == x) & (spot.length == length)) | ((spot.y == y) & (spot.width == width))
    present = f32(length > 0 and last[placing.BIN] == bin)
    return (
        to_float(by) * present,
        to_float(by & in_line) * present,
        to_float(spot.base == last[placing.Z]) * present,
    )


@stage
def _of_surroundings(model: Model, spot: Spot, around: Surroundings) -> tuple[Vec, ...]:
    per_rim = f32(0.5) / to_float(spot.length + spot.width)
    per_area = per_rim / to_float(spot.height)
    per_length = f32(0.1) / f32(model.floor_grain)
    return (
        to_float(around.wall) * per_rim,
        to_float(around.contact) * per_area,
        simd.minimum(to_float(around.drop) * per_area, f32(1)),
        to_float(around.flush) * per_rim,
        to_float(around.level) * per_rim,
        to_float(around.lower) * per_rim,
        to_float(around.near_miss) * per_rim,
        to_float(around.slit) * per_length,
        to_float(around.bridge) * per_length,
        to_float(around.narrow_ledge) * per_length,
        to_float(around.wide_ledge) * per_length,
        to_float(around.closed_sides) * f32(0.25),
        to_float(around.flush_sides) * f32(0.25),
        to_float(around.level_sides) * f32(0.25),
    )


@stage
def _of_plateaus(measures: Ints, first: int, unchanged: int) -> tuple[Vec, ...]:
    """`unchanged` is the column of `measures` that describes the bin as it is."""
    low = _change(measures, plateaus.LOW_FITS, first, unchanged)
    tall = _change(measures, plateaus.TALL_FITS, first, unchanged)
    return (
        _after(measures, plateaus.LOW_FITS, first) * f32(1 / plateaus.SHAPES),
        _after(measures, plateaus.TALL_FITS, first) * f32(1 / plateaus.SHAPES),
        (low + tall) * f32(0.5 / plateaus.SHAPES),
        _change(measures, plateaus.TWOS, first, unchanged) * f32(1 / 25),
        _change(measures, plateaus.THREES, first, unchanged) * f32(1 / 25),
        _change(measures, plateaus.FIVES, first, unchanged) * f32(1 / 25),
        _change(measures, plateaus.CORNERS, first, unchanged) * f32(1 / 4),
        simd.minimum(_after(measures, plateaus.AT_BASE, first) * f32(1 / 50), f32(1)),
    )


@stage
def _after(measures: Ints, measure: int, first: int) -> Vec:
    return to_float(simd.load(measures, (measure, first)))


@stage
def _change(measures: Ints, measure: int, first: int, unchanged: int) -> Vec:
    return to_float(simd.load(measures, (measure, first)) - measures[measure, unchanged])
