"""Rasterises a bird's-eye view (BEV) of a car's surroundings, centred on it and facing up.

An image is flat, line after line. In pixels, x runs down and y to the right from its top left.

Each channel costs memory bandwidth, so things that seldom overlap share a channel, by sign. Stop
lines alone would also be so sparse that standardising clips all colours to one value.

Stop lines cover lanes, and the goal covers edges. Small objects cover vehicles, and every object
covers the car itself.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import (
    Box,
    Pose,
    Segment,
    attrs_at,
    box_at,
    magnitude,
    pose_at,
    rotate_into,
    segment_at,
)
from worldbatch.drive.scene import ObjectType
from worldbatch.drive.scene.roads import RoadType
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.stages.boxes import box_of, first_box, pose_of, type_of
from worldbatch.drive.stages.roads import is_on_visible_level
from worldbatch.drive.stages.sensors.culling import (
    boxes_in_range,
    segments_in_range,
    view_pose,
    view_segment,
)
from worldbatch.drive.stages.sensors.observing import items_observer
from worldbatch.drive.stages.signals import colour_of, is_stop_sign
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Launch, per_item, stage
from worldbatch.jit.tables import Floats

_STRIP_BITS = 2  # a SIMD block covers a strip of four columns, since most boxes are narrow
_STRIP = 1 << _STRIP_BITS

FRAME = "the car's own: ahead is up, and left is left"
TO_CORNER = f32(math.sqrt(2))  # times `raster_range`

_LANE = f32(RoadType.LANE)
_EDGE = f32(RoadType.EDGE)
_LINE = f32(RoadType.LINE)
_HALF_STOP_LINE = f32(1.75)  # metres
_HALF_GOAL = f32(1.5)  # pixels


class Band(NamedTuple):
    """The lines of an image of `size` x `size` that are to be drawn. Each line is an item."""

    size: int
    top: int
    bottom: int


@stage
def _span(middle: Vec, half: Vec, low: int, high: int) -> tuple[int, int]:
    """Return the pixels from `low` to `high` along one axis that an interval touches."""
    begin = simd.clip(middle - half, f32(low), f32(high))
    return int(begin), int(simd.clip(middle + half + f32(1), f32(low), f32(high)))


@stage
def _centre(pixel: Vec) -> Vec:
    return simd.to_float(pixel) + f32(0.5)


@stage
def draw_line(image: Floats, band: Band, segment: Segment, value: Vec) -> None:
    """Rasterise a segment by DDA: one pixel for each that it touches along its major axis."""
    is_steep = abs(segment.half_x) >= abs(segment.half_y)  # x runs down the image
    along, across, half, drift = segment
    size, top, bottom = band
    along_stride, across_stride = (size, 1) if is_steep else (1, size)
    low, high, least, most = (top, bottom, 0, size) if is_steep else (0, size, top, bottom)
    if not is_steep:
        along, across, half, drift = across, along, drift, half
    slope = drift / half if half != 0 else f32(0)
    half = abs(half)
    if across + abs(drift) + f32(1) < f32(least) or across - abs(drift) - f32(1) > f32(most):
        return
    begin, end = _span(along, half, low, high)
    for first in range(begin, end, simd.width()):
        step = simd.indices(first)
        at = across + slope * simd.clip(_centre(step) - along, -half, half)
        shows = (step < end) & (at >= f32(least)) & (at < f32(most))
        aside = simd.to_int(simd.select(shows, at, f32(0)))
        simd.scatter(image, step * along_stride + aside * across_stride, shows, value)


@stage(inline=False)
def draw_box(
    image: Floats, band: Band, pose: Pose, half_length: Vec, half_width: Vec, value: Vec
) -> None:
    """Paint the pixels whose centres a box holds, and the one under its own, however small."""
    down, right, cos, sin = pose
    size = band.size
    if f32(band.top) <= down < f32(band.bottom) and 0 <= right < f32(size):
        image[int(down) * size + int(right)] = value
    top, bottom = _span(down, half_length * abs(cos) + half_width * abs(sin), band.top, band.bottom)
    left, end = _span(right, half_length * abs(sin) + half_width * abs(cos), 0, size)
    for strip in range(left, end, _STRIP):
        for first in range(top * _STRIP, bottom * _STRIP, simd.width()):
            place = simd.indices(first)
            line = place >> _STRIP_BITS
            column = strip + (place & (_STRIP - 1))
            along, across = rotate_into(pose, _centre(line) - down, _centre(column) - right)
            inside = (abs(along) <= half_length) & (abs(across) <= half_width)
            inside &= (line < bottom) & (column < end)
            simd.scatter(image, line * size + column, inside, value)


RASTER = (
    Feature(
        "lanes",
        "",
        "lane centres, from 1 along the car's heading to 0.2 against it; "
        "stop lines: -1 red, -0.75 amber, -0.5 stop sign, -0.25 green",
    ),
    Feature(
        "edges", "", "1 road edge, 0.5 painted line, 0.25 crosswalk or speed bump; -1 the goal"
    ),
    Feature(
        "bodies",
        "",
        "1 vehicle, 0.5 other object, 0.25 the car itself; -1 pedestrian, -0.5 cyclist",
    ),
)

_CHANNELS = len(RASTER)


class _Channel(IntEnum):
    LANES = 0
    EDGES = 1
    BOXES = 2


def raster_launch(part: int) -> Launch:
    return per_item(items_observer(observe_raster, part), _line_count, prepare=_list_in_view)


@stage
def _line_count(model: Model, state: State) -> int:
    return model.raster_size


@stage
def _list_in_view(model: Model, state: State, row: int) -> None:
    """List the boxes in `nearest`, and the segments in `candidates`."""
    scratch = scratch_slot(row)
    scene = state.scene[model.world[row]]
    reach = model.raster_range * TO_CORNER
    state.boxes_listed[scratch] = boxes_in_range(model, state, row, reach)
    for pick in range(state.boxes_listed[scratch]):
        state.nearest[scratch, pick] = state.candidates[scratch, pick]
    end = model.lane_count[scene] + model.edge_count[scene] + model.paint_count[scene]
    state.segments_listed[scratch] = segments_in_range(model, state, row, 0, end, reach)


@stage
def observe_raster(
    model: Model, state: State, row: int, out: Floats, top: int, bottom: int
) -> None:
    size = model.raster_size
    band = Band(size, top, bottom)
    for channel in range(_CHANNELS):
        simd.clear(out[(channel * size + top) * size : (channel * size + bottom) * size])
    _draw_roads(model, state, row, out, band)
    _draw_stop_lines(model, state, row, out[_channel(model, _Channel.LANES)], band)
    _draw_goal(model, state, row, out[_channel(model, _Channel.EDGES)], band)
    _draw_objects(model, state, row, out[_channel(model, _Channel.BOXES)], band)


@stage
def _channel(model: Model, channel: _Channel) -> slice:
    pixels = model.raster_size * model.raster_size
    return slice(channel.value * pixels, (channel.value + 1) * pixels)


@stage
def _pixels_a_metre(model: Model) -> Vec:
    return f32(0.5) * f32(model.raster_size) / model.raster_range


@stage
def _seen(model: Model, state: State, row: int, other: Pose) -> Pose:
    return view_pose(pose_of(state, row), state.mirror_sign[model.world[row]], other)


@stage
def _on_image(model: Model, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    middle = f32(0.5) * f32(model.raster_size)
    scale = _pixels_a_metre(model)
    return middle - x * scale, middle - y * scale


@stage
def _draw_segment(model: Model, image: Floats, band: Band, segment: Segment, value: Vec) -> None:
    down, right = _on_image(model, segment.x, segment.y)
    scale = _pixels_a_metre(model)
    in_pixels = Segment(down, right, segment.half_x * scale, segment.half_y * scale)
    draw_line(image, band, in_pixels, value)


@stage
def _draw_object(model: Model, image: Floats, band: Band, pose: Pose, box: Box, value: Vec) -> None:
    down, right = _on_image(model, pose.x, pose.y)
    scale = _pixels_a_metre(model)
    in_pixels = Pose(down, right, pose.cos, pose.sin)
    draw_box(image, band, in_pixels, box.half_length * scale, box.half_width * scale, value)


@stage
def _draw_roads(model: Model, state: State, row: int, out: Floats, band: Band) -> None:
    """Go through the scene's segments backwards, so that edges cover paint."""
    world = model.world[row]
    scratch = scratch_slot(row)
    scene = state.scene[world]
    pose = pose_of(state, row)
    mirror_sign = state.mirror_sign[world]
    count = state.segments_listed[scratch]
    for drawn in range(count):
        simd.prefetch_share(out, state.obs.shape[1], drawn, count)
        at = max(model.first_segment[scene] + state.candidates[scratch, count - 1 - drawn], 0)
        segment = view_segment(pose, mirror_sign, segment_at(model.segments, at))
        kind = attrs_at(model.segment_attrs, at).road_type
        image = out[_channel(model, _Channel.LANES if kind == _LANE else _Channel.EDGES)]
        _draw_segment(model, image, band, segment, _road_value(segment, kind))


@stage
def _road_value(segment: Segment, kind: Vec) -> Vec:
    if kind == _LANE:
        return f32(0.6) + f32(0.4) * segment.half_x / (
            magnitude(segment.half_x, segment.half_y) + f32(1e-9)
        )
    if kind == _EDGE:
        return f32(1)
    return f32(0.5) if kind == _LINE else f32(0.25)


@stage
def _draw_stop_lines(model: Model, state: State, row: int, image: Floats, band: Band) -> None:
    world = model.world[row]
    scene = state.scene[world]
    reach = model.raster_range + _HALF_STOP_LINE
    for signal in range(model.signal_count[scene]):
        at = model.first_signal[scene] + signal
        x, y, cos, sin = _seen(model, state, row, pose_at(model.signal_poses, at))
        rise = model.signal_ground_z[at] - state.ground_z[row]
        on_level = not model.is_layered[scene] or is_on_visible_level(rise, x * x + y * y)
        if on_level and abs(x) <= reach and abs(y) <= reach:
            line = Segment(x, y, -sin * _HALF_STOP_LINE, cos * _HALF_STOP_LINE)
            value = _signal_value(model, state, world, signal)
            if value != 0:
                _draw_segment(model, image, band, line, value)


@stage
def _signal_value(model: Model, state: State, world: int, signal: int) -> Vec:
    colour = colour_of(model, state, world, signal)
    if colour == LightColour.DARK:
        return f32(-0.5) if is_stop_sign(model, state.scene[world], signal) else f32(0)
    if colour == LightColour.RED:
        return f32(-1)
    return f32(-0.75) if colour == LightColour.AMBER else f32(-0.25)


@stage
def _draw_goal(model: Model, state: State, row: int, image: Floats, band: Band) -> None:
    """Draw a goal that lies beyond the image on its border, where it still gives the bearing."""
    goal = Pose(state.goal_x[row], state.goal_y[row], f32(1), f32(0))
    x, y, _, _ = _seen(model, state, row, goal)
    share = model.raster_range / simd.maximum(simd.maximum(abs(x), abs(y)), model.raster_range)
    down, right = _on_image(model, x * share, y * share)
    pose = Pose(down, right, f32(1), f32(0))
    draw_box(image, band, pose, _HALF_GOAL, _HALF_GOAL, f32(-1))


@stage
def _draw_objects(model: Model, state: State, row: int, image: Floats, band: Band) -> None:
    world = model.world[row]
    scratch = scratch_slot(row)
    _draw_object(
        model, image, band, Pose(f32(0), f32(0), f32(1), f32(0)), box_of(state, row), f32(0.25)
    )
    for vehicles in True, False:  # so that no vehicle covers a pedestrian's only pixel
        for pick in range(state.boxes_listed[scratch]):
            place = state.nearest[scratch, pick]
            at = first_box(model, world) + place
            kind = type_of(model, state, world, place)
            if (kind == ObjectType.VEHICLE) == vehicles and not (
                model.occlusion and state.hidden[row, place]
            ):
                pose = _seen(model, state, row, pose_at(state.poses, at))
                _draw_object(model, image, band, pose, box_at(state.boxes, at), _object_value(kind))


@stage
def _object_value(kind: int) -> Vec:
    if kind == ObjectType.VEHICLE:
        return f32(1)
    if kind == ObjectType.PEDESTRIAN:
        return f32(-1)
    return f32(-0.5) if kind == ObjectType.CYCLIST else f32(0.5)
