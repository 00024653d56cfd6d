"""The observation: the next item, and the features of each candidate, one in each SIMD lane."""

from enum import IntEnum
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core.episodes import columns_of
from worldbatch.core.layout import Feature, Part
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec, to_float
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints
from worldbatch.pack.continuous.surface import Rect, read_rect
from worldbatch.pack.continuous.tables import Model, State
from worldbatch.pack.stages.stack import Cuboid
from worldbatch.pack.tables import StackField

_WIDEST = "widest item"
_TALLEST = "tallest item"
_PERIMETER = "its perimeter"
_GRAINS = f32(5)  # in the widest item, and in the tallest

# Checkpoints store these names, units and meanings.
PLACEMENT_FEATURES = (
    Feature("length", _WIDEST, "of the item as turned"),
    Feature("width", _WIDEST),
    Feature("height", _TALLEST),
    Feature("mean_height", "bin height", "of the bin now"),
    Feature("above_mean", "2 tallest items", "base above the mean height, within ±1"),
    Feature("headroom", "2 tallest items", "above its top, up to 1"),
    Feature("lost_headroom", _TALLEST, "the same if no item is that low, and else 0"),
    Feature("on_floor"),
    Feature("support", "its footprint"),
    Feature("off_centre", "its sides", "distance from its centre to that of its support"),
    Feature("trapped", _TALLEST, "mean depth of the empty volume beneath it"),
    Feature("trapped_volume", "largest item"),
    Feature("wall", _PERIMETER),
    Feature("contact", "its sides' area", "with boxes and walls"),
    Feature("near_contact", "its sides' area", "the same, fading over a gap of a grain"),
    Feature("slit", "largest item", "volume of gaps beside it that no item is narrow enough for"),
    Feature("flush", _PERIMETER, "tops level with its own, fading over a gap of two grains"),
    Feature("near_flush", _PERIMETER, "the same, also fading over a grain of height"),
    Feature("level", _PERIMETER, "neighbours level with its base"),
    Feature("lower", _PERIMETER, "neighbours below its base"),
    Feature("higher", _PERIMETER, "neighbours above its top"),
    Feature("bumpiness", "widest x tallest", "change in the area of the steps around it"),
    Feature("area_at_top", "widest squared", "of all other tops level with its own, up to 1"),
    Feature("area_at_base", "widest squared", "left level with its base, up to 1"),
    Feature("near_gap_x", _WIDEST, "free distance on its closer side along x, up to 1"),
    Feature("far_gap_x", _WIDEST, "and on the other"),
    Feature("near_gap_y", _WIDEST),
    Feature("far_gap_y", _WIDEST),
    Feature("best_fit", "", "greatest fit of any space that is then left"),
    Feature("best_fit_change"),
    Feature("low_fit", "", "the same among those below its top"),
    Feature("fit_change", "", "change in the sum of the spaces' fits"),
    Feature("largest_space", "8 largest items", "volume of the largest that is then left, up to 1"),
    Feature("largest_space_change", "8 largest items"),
    Feature("action"),
)
SUMMARY_FEATURES = (
    Feature("utilisation"),
    Feature("candidates", "32 placements"),
    Feature("mean_height", "bin height"),
    Feature("best_fit"),
    Feature("fits", "", "sum of the spaces' fits"),
    Feature("largest_space", "8 largest items"),
)
ITEM_FEATURES = (
    Feature("length", _WIDEST),
    Feature("width", _WIDEST),
    Feature("height", _TALLEST),
    Feature("density"),
)


class _Part(IntEnum):
    """In the order of `parts`."""

    ITEMS = 0
    PLACEMENTS = 1
    SUMMARY = 2


class _Room(NamedTuple):
    """Measures of a set of spaces."""

    best_fit: Vec
    total_fit: Vec
    largest: Vec


def parts(slots: int) -> tuple[Part, ...]:
    return (
        Part("items", ITEM_FEATURES),
        Part("placements", PLACEMENT_FEATURES, "choices", (slots,)),
        Part("summary", SUMMARY_FEATURES, critic_only=True),
    )


@stage
def observe(model: Model, state: State, row: int) -> None:
    """Write the next item, the features of the candidates, and the critic's summary."""
    item = state.obs[row, columns_of(model, _Part.ITEMS.value)]
    for axis, unit in enumerate((model.widest, model.widest, model.tallest)):
        item[axis] = f32(state.items[row, 0, axis]) / f32(unit)
    item[len(item) - 1] = state.densities[row, 0] if state.items[row, 0, 0] else f32(0)
    out = state.obs[row, columns_of(model, _Part.PLACEMENTS.value)]
    for column in range(len(out)):
        out[column] = 0
    summary = state.obs[row, columns_of(model, _Part.SUMMARY.value)]
    candidate_features(model, state, row, out, summary)


@stage
def candidate_features(model: Model, state: State, row: int, out: Floats, summary: Floats) -> None:
    """Write the features of the row's candidates into `out`, laid out `[features, slots]`."""
    count = state.candidate_count[row]
    mean = _mean_height(model, state, row)
    room = _Room(f32(0), f32(0), f32(0))
    for index in range(state.space_count[row]):
        space = read_rect(state.spaces[row], index)
        room = _with_space(
            model, room, space.x_end - space.x, space.y_end - space.y, model.height - space.z
        )
    for first in range(0, count, simd.width()):
        box = _load_candidates(state.candidates[row], first)
        features = (
            _placement_features(model, box, mean)
            + _footprint_features(model, state, row, box)
            + _side_features(model, state, row, box)
            + _level_features(model, state, row, box)
            + _gap_features(model, state, row, box)
            + _space_features(model, state, row, box, room)
            + (to_float(simd.indices(first)),)
        )
        simd.write_slots(out, model.placement_slots, first, simd.indices(first) < count, features)
    totals = state.filled[row], f32(count) / f32(32), mean / f32(model.height)
    for column, value in enumerate((*totals, room.best_fit, room.total_fit, room.largest)):
        summary[column] = value


@stage
def _load_candidates(candidates: Ints, first: int) -> Cuboid:
    return Cuboid(
        0,
        simd.load(candidates, (StackField.X.value, first)),
        simd.load(candidates, (StackField.Y.value, first)),
        simd.load(candidates, (StackField.X_END.value, first)),
        simd.load(candidates, (StackField.Y_END.value, first)),
        simd.load(candidates, (StackField.BASE.value, first)),
        simd.load(candidates, (StackField.TOP.value, first)),
    )


@stage
def _area(tile: Rect) -> Vec:
    return f32(tile.x_end - tile.x) * f32(tile.y_end - tile.y)


@stage
def _mean_height(model: Model, state: State, row: int) -> Vec:
    volume = f32(0)
    for index in range(state.tile_count[row]):
        tile = read_rect(state.tiles[row], index)
        volume += _area(tile) * f32(tile.z)
    return volume / (f32(model.length) * f32(model.width))


@stage
def _shared(box: Cuboid, rect: Rect) -> tuple[Vec, Vec]:
    """Return the lengths that two footprints share along x and y, or minus the gap between them."""
    along = simd.minimum(box.x_end, rect.x_end) - simd.maximum(box.x, rect.x)
    return along, simd.minimum(box.y_end, rect.y_end) - simd.maximum(box.y, rect.y)


@stage
def _where(mask: Vec, value: Vec) -> Vec:
    return simd.select(mask, value, f32(0))


@stage
def _per_largest_item(model: Model) -> Vec:
    return f32(1) / (f32(model.widest) * f32(model.widest) * f32(model.tallest))


@stage
def _placement_features(model: Model, box: Cuboid, mean: Vec) -> tuple[Vec, ...]:
    across = f32(1) / f32(model.widest)
    up = f32(1) / f32(model.tallest)
    headroom = model.height - box.top
    return (
        to_float(box.x_end - box.x) * across,
        to_float(box.y_end - box.y) * across,
        to_float(box.top - box.base) * up,
        simd.full(mean / f32(model.height)),
        simd.clip((to_float(box.base) - mean) * (f32(0.5) * up), f32(-1), f32(1)),
        simd.minimum(to_float(headroom) * (f32(0.5) * up), f32(1)),
        _where(headroom < model.lowest, to_float(headroom) * up),
        to_float(box.base == 0),
    )


@stage
def _footprint_features(model: Model, state: State, row: int, box: Cuboid) -> tuple[Vec, ...]:
    supported = trapped = moment_x = moment_y = simd.full(f32(0))
    for index in range(state.tile_count[row]):
        tile = read_rect(state.tiles[row], index)
        along, across = _shared(box, tile)
        area = _where((along > 0) & (across > 0), to_float(along) * to_float(across))
        touching = _where(box.base == tile.z, area)
        supported += touching
        trapped += area * to_float(box.base - tile.z)
        moment_x += touching * to_float(2 * simd.maximum(box.x, tile.x) + along - box.x - box.x_end)
        moment_y += touching * to_float(
            2 * simd.maximum(box.y, tile.y) + across - box.y - box.y_end
        )
    length = to_float(box.x_end - box.x)
    width = to_float(box.y_end - box.y)
    offset = simd.maximum(abs(moment_x) / length, abs(moment_y) / width)
    return (
        supported / (length * width),
        f32(0.5) * offset / simd.maximum(supported, f32(1)),
        trapped / (length * width * f32(model.tallest)),
        trapped * _per_largest_item(model),
    )


@stage
def _side_features(model: Model, state: State, row: int, box: Cuboid) -> tuple[Vec, ...]:
    """Sum over the tiles that face a side, by the length along which they do."""
    height = to_float(box.top - box.base)
    per_grain = _GRAINS / f32(model.widest)
    wall, near_wall, slit = _wall_lengths(model, box)
    contact = wall * height
    near_contact = near_wall * height
    slit = slit * height
    flush = near_flush = level = lower = higher = bumpiness = simd.full(f32(0))
    for index in range(state.tile_count[row]):
        tile = read_rect(state.tiles[row], index)
        along, across = _shared(box, tile)
        gap = to_float(0 - simd.minimum(along, across))
        facing = _where(gap >= 0, to_float(simd.maximum(simd.maximum(along, across), 0)))
        rise = to_float(tile.z - box.base)
        step = abs(rise - height)
        face = facing * simd.clip(rise, f32(0), height)
        contact += _where(gap == 0, face)
        near_contact += face * _fade(gap * per_grain)
        slit += _where(gap < f32(model.narrowest), face * gap)
        reach = facing * _fade(gap * (f32(0.5) * per_grain))
        flush += _where(box.top == tile.z, reach)
        near_flush += reach * _fade(step * (_GRAINS / f32(model.tallest)))
        beside = _bordering(box, tile, along, across)
        level += _where(box.base == tile.z, beside)
        lower += _where(box.base > tile.z, beside)
        higher += _where(box.top < tile.z, beside)
        bumpiness += beside * (step - abs(rise))
    per_perimeter = f32(0.5) / to_float(box.x_end - box.x + box.y_end - box.y)
    return (
        wall * per_perimeter,
        contact * per_perimeter / height,
        near_contact * per_perimeter / height,
        slit * _per_largest_item(model),
        flush * per_perimeter,
        near_flush * per_perimeter,
        level * per_perimeter,
        lower * per_perimeter,
        higher * per_perimeter,
        bumpiness * (f32(1) / (f32(model.widest) * f32(model.tallest))),
    )


@stage
def _bordering(box: Cuboid, tile: Rect, along: Vec, across: Vec) -> Vec:
    """Return the length of a footprint's perimeter that has this tile just outside it."""
    ends = to_float((box.x > tile.x) & (box.x <= tile.x_end))
    ends += to_float((box.x_end >= tile.x) & (box.x_end < tile.x_end))
    sides = to_float((box.y > tile.y) & (box.y <= tile.y_end))
    sides += to_float((box.y_end >= tile.y) & (box.y_end < tile.y_end))
    return ends * to_float(simd.maximum(across, 0)) + sides * to_float(simd.maximum(along, 0))


@stage
def _fade(distance: Vec) -> Vec:
    return simd.maximum(f32(1) - distance, f32(0))


@stage
def _wall_lengths(model: Model, box: Cuboid) -> tuple[Vec, Vec, Vec]:
    """Return the perimeter at a wall, that near one, and the area of slits along the walls."""
    length = to_float(box.x_end - box.x)
    width = to_float(box.y_end - box.y)
    touching = near = slit = simd.full(f32(0))
    for gap, side in (
        (to_float(box.x), width),
        (to_float(model.length - box.x_end), width),
        (to_float(box.y), length),
        (to_float(model.width - box.y_end), length),
    ):
        touching += _where(gap == 0, side)
        near += side * _fade(gap * (_GRAINS / f32(model.widest)))
        slit += _where(gap < f32(model.narrowest), side * gap)
    return touching, near, slit


@stage
def _level_features(model: Model, state: State, row: int, box: Cuboid) -> tuple[Vec, ...]:
    at_top = at_base = simd.full(f32(0))
    for index in range(state.tile_count[row]):
        tile = read_rect(state.tiles[row], index)
        along, across = _shared(box, tile)
        hidden = _where((along > 0) & (across > 0), to_float(along) * to_float(across))
        at_top += _where(box.top == tile.z, _area(tile))
        at_base += _where(box.base == tile.z, _area(tile) - hidden)
    per_area = f32(1) / (f32(model.widest) * f32(model.widest))
    return simd.minimum(at_top * per_area, f32(1)), simd.minimum(at_base * per_area, f32(1))


@stage
def _gap_features(model: Model, state: State, row: int, box: Cuboid) -> tuple[Vec, ...]:
    """Find how far each side is from a wall, or from a tile that is higher than the base."""
    left = box.x
    right = model.length - box.x_end
    front = box.y
    back = model.width - box.y_end
    for index in range(state.tile_count[row]):
        tile = read_rect(state.tiles[row], index)
        along, across = _shared(box, tile)
        in_line = (across > 0) & (box.base < tile.z)
        abreast = (along > 0) & (box.base < tile.z)
        left = _nearer(left, box.x - tile.x_end, in_line)
        right = _nearer(right, tile.x - box.x_end, in_line)
        front = _nearer(front, box.y - tile.y_end, abreast)
        back = _nearer(back, tile.y - box.y_end, abreast)
    return _gap_pair(model, left, right) + _gap_pair(model, front, back)


@stage
def _nearer(nearest: Vec, gap: Vec, blocks: Vec) -> Vec:
    return simd.select(blocks & (gap >= 0), simd.minimum(nearest, gap), nearest)


@stage
def _gap_pair(model: Model, one: Vec, other: Vec) -> tuple[Vec, Vec]:
    per_length = f32(1) / f32(model.widest)
    near = simd.minimum(simd.minimum(one, other), model.widest)
    far = simd.minimum(simd.maximum(one, other), model.widest)
    return to_float(near) * per_length, to_float(far) * per_length


@stage
def _space_features(
    model: Model, state: State, row: int, box: Cuboid, before: _Room
) -> tuple[Vec, ...]:
    """Measure the spaces that a candidate leaves. Parts count even if they are not maximal."""
    zero = simd.full(f32(0))
    room = _Room(zero, zero, zero)
    low_fit = zero
    for index in range(state.space_count[row]):
        space = read_rect(state.spaces[row], index)
        along, across = _shared(box, space)
        is_low = box.top > space.z
        is_cut = (along > 0) & (across > 0) & is_low
        length = space.x_end - space.x
        width = space.y_end - space.y
        headroom = model.height - space.z
        # Of the two parts along an axis, only the larger one is measured.
        rest_x = simd.maximum(box.x - space.x, space.x_end - box.x_end)
        rest_y = simd.maximum(box.y - space.y, space.y_end - box.y_end)
        parts = _Room(zero, zero, zero)
        parts = _with_space(model, parts, simd.select(is_cut, rest_x, length), width, headroom)
        parts = _with_space(model, parts, length, simd.select(is_cut, rest_y, 0), headroom)
        low_fit = simd.maximum(low_fit, _where(is_low, parts.best_fit))
        parts = _with_space(
            model, parts, length, width, simd.select(is_cut, model.height - box.top, 0)
        )
        room = _Room(
            simd.maximum(room.best_fit, parts.best_fit),
            room.total_fit + parts.best_fit,
            simd.maximum(room.largest, parts.largest),
        )
    return (
        room.best_fit,
        room.best_fit - before.best_fit,
        low_fit,
        room.total_fit - before.total_fit,
        room.largest,
        room.largest - before.largest,
    )


@stage
def _with_space(model: Model, room: _Room, length: Vec, width: Vec, headroom: Vec) -> _Room:
    """Add a space. Its fit is the chance that it holds an item whose sides are uniform."""
    fit = _share_within(length, model.narrowest, model.widest)
    fit = fit * _share_within(width, model.narrowest, model.widest)
    fit = fit * _share_within(headroom, model.lowest, model.tallest)
    volume = to_float(length) * to_float(width) * to_float(headroom)
    volume = _where(fit > 0, simd.minimum(volume * (f32(0.125) * _per_largest_item(model)), f32(1)))
    return _Room(
        simd.maximum(room.best_fit, fit), room.total_fit + fit, simd.maximum(room.largest, volume)
    )


@stage
def _share_within(side: Vec, least: int, most: int) -> Vec:
    return simd.clip(to_float(side - least + 1) * (f32(1) / f32(most - least + 1)), f32(0), f32(1))
