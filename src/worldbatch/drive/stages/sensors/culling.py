"""Chooses what is near enough to a car to be observed, and transforms it into the ego frame."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Pose,
    Segment,
    SegmentAttrs,
    ground_z_at,
    relative_pose,
    relative_segment,
    squared_distance_to_segment,
)
from worldbatch.drive.stages.boxes import first_box, load_circles, load_ground_z, pose_of
from worldbatch.drive.stages.roads import is_on_visible_level
from worldbatch.drive.tables import FAR, Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_TIE = f32(1e-4)  # m² by which two squared distances may differ and count as equal


@stage
def view_pose(pose: Pose, mirror_sign: Vec, other: Pose) -> Pose:
    """Return a pose in the ego frame, with left and right swapped in a mirrored world."""
    x, y, cos, sin = relative_pose(pose, other)
    return Pose(x, y * mirror_sign, cos, sin * mirror_sign)


@stage
def view_segment(pose: Pose, mirror_sign: Vec, segment: Segment) -> Segment:
    """Return the same for a segment."""
    x, y, half_x, half_y = relative_segment(pose, segment)
    return Segment(x, y * mirror_sign, half_x, half_y * mirror_sign)


@stage
def boxes_in_range(model: Model, state: State, row: int, reach: Vec) -> int:
    """List in `candidates` the other boxes whose circles come within reach, and count them."""
    world = model.world[row]
    scratch = scratch_slot(row)
    picked = 0
    base = first_box(model, world)
    count = state.box_count[world]
    for first in range(0, count, simd.width()):
        x, y, radius = load_circles(state, base + first)
        to_x = x - state.x[row]
        to_y = y - state.y[row]
        index = simd.indices(first)
        distance = to_x * to_x + to_y * to_y
        near = distance <= (radius + reach) * (radius + reach)
        near &= (index < count) & (index != state.box_index[row])
        if model.is_layered[state.scene[world]]:
            near &= is_on_visible_level(
                load_ground_z(state, base + first) - state.ground_z[row], distance
            )
        picked += simd.append_indices(state.candidates, (scratch, picked), first, near)
    return _close_list(state, scratch, picked)


@stage
def segments_in_range(
    model: Model, state: State, row: int, begin: int, end: int, reach: Vec
) -> int:
    """List in `candidates` those of a range of the scene's segments that come within reach."""
    scene = state.scene[model.world[row]]
    scratch = scratch_slot(row)
    picked = 0
    base = max(model.first_segment[scene], 0)
    x, y, _, _ = pose_of(state, row)
    for first in range(begin, end, simd.width()):
        segments = Segment(*simd.load_records(model.segments, base + first))
        distance = squared_distance_to_segment(x, y, segments)
        near = (distance <= reach * reach) & (simd.indices(first) < end)
        if model.is_layered[scene]:
            ground_z = ground_z_at(
                x, y, segments, SegmentAttrs(*simd.load_records(model.segment_attrs, base + first))
            )
            near &= is_on_visible_level(ground_z - state.ground_z[row], distance)
        picked += simd.append_indices(state.candidates, (scratch, picked), first, near)
    return _close_list(state, scratch, picked)


@stage
def _close_list(state: State, scratch: int, count: int) -> int:
    """A SIMD gather reads past the end of a list, so pad it with an index that every table has."""
    simd.store(state.candidates, (scratch, count), 0)
    return count


class _Bound(NamedTuple):
    """One end of the bracket round the k-th nearest box."""

    radius_sq: Vec
    inside: int  # boxes


@stage
def list_nearest_partners(
    model: Model, state: State, row: int, scratch: int, ahead: Vec, occlusion: bool, layers: bool
) -> int:
    """List exactly the k nearest boxes in range of a point ahead, in no order, and return k.

    Sorting would branch on every comparison. This k-nearest-neighbour search looks instead for a
    radius that holds as many boxes as there are slots. The last step's radius usually still does.

    Args:
        occlusion: Whether to pass over `hidden` boxes. As a constant it costs nothing when false.
        layers: Likewise, whether any scene is layered.
    """
    count = state.box_count[model.world[row]]
    slots = model.partner_slots
    in_range, listed = _measure(model, state, row, scratch, ahead, occlusion, layers)
    if listed == min(in_range, slots):
        return listed
    if in_range <= slots:
        state.partner_radius_sq[row] = FAR
        return _list_between(state, scratch, count, 0, f32(0), FAR)
    farthest = model.radius + abs(ahead) + f32(1)
    last = state.partner_radius_sq[row]
    low = _Bound(last, listed) if listed < slots else _Bound(f32(0), 0)
    high = _Bound(farthest * farthest, in_range)
    if listed > slots and last < FAR:
        high = _Bound(last, listed)
    inner, outer = _narrow(state, scratch, count, slots, low, high)
    state.partner_radius_sq[row] = inner
    listed = _list_between(state, scratch, count, 0, f32(0), inner)
    if listed < slots:
        _list_between(state, scratch, count, listed, inner, outer)
    return slots


@stage
def _measure(
    model: Model, state: State, row: int, scratch: int, ahead: Vec, occlusion: bool, layers: bool
) -> tuple[int, int]:
    """Note squared distances, and count the boxes in range and, listed, in the last reach."""
    world = model.world[row]
    x, y, cos, sin = pose_of(state, row)
    base = first_box(model, world)
    count = state.box_count[world]
    itself = state.box_index[row]
    reach = state.partner_radius_sq[row]
    in_range = 0
    listed = 0
    is_layered = layers and model.is_layered[state.scene[world]]
    ground_z = state.ground_z[row]
    for first in range(0, count, simd.width()):
        other_x, other_y, _ = load_circles(state, base + first)
        to_x = other_x - x
        to_y = other_y - y
        index = simd.indices(first)
        seen = to_x * to_x + to_y * to_y <= model.radius * model.radius
        seen &= (index < count) & (index != itself)
        if is_layered:
            seen &= is_on_visible_level(
                load_ground_z(state, base + first) - ground_z, to_x * to_x + to_y * to_y
            )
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
    state: State, scratch: int, count: int, slots: int, low: _Bound, high: _Bound
) -> tuple[Vec, Vec]:
    """Narrow a bracket on the squared radius by regula falsi, and return its two ends."""
    while low.inside < slots and high.radius_sq - low.radius_sq > _TIE:
        share = (f32(slots - low.inside) + f32(0.5)) / f32(high.inside - low.inside + 1)
        middle = low.radius_sq + (high.radius_sq - low.radius_sq) * share
        within = 0
        if middle <= low.radius_sq or middle >= high.radius_sq:
            break
        for first in range(0, count, simd.width()):
            within += simd.count(simd.load(state.distances, (scratch, first)) < middle)
        if within <= slots:
            low = _Bound(middle, within)
        else:
            high = _Bound(middle, within)
    return low.radius_sq, high.radius_sq


@stage
def _list_between(state: State, scratch: int, count: int, listed: int, low: Vec, high: Vec) -> int:
    for first in range(0, count, simd.width()):
        distance = simd.load(state.distances, (scratch, first))
        between = (distance >= low) & (distance < high)
        listed += simd.append_indices(state.nearest, (scratch, listed), first, between)
    return listed
