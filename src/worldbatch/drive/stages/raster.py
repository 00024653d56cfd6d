"""Draws a car's surroundings from above, with the car in the middle and facing up.

Each channel costs memory bandwidth, so things that seldom overlap share a channel, by
sign. Stop lines alone would also be so sparse that standardising clips all colours to one value.
"""

import math

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import magnitude, record
from worldbatch.drive.roads import RoadType
from worldbatch.drive.signals import AMBER, DARK, RED
from worldbatch.drive.stages.bodies import body_of, first_body, pose_of
from worldbatch.drive.stages.brushes import draw_box, draw_line
from worldbatch.drive.stages.ground import is_in_sight
from worldbatch.drive.stages.signals import colour_of, is_stop_sign
from worldbatch.drive.stages.surroundings import pick_bodies, pick_segments, type_of, view
from worldbatch.drive.tables import CYCLIST, PEDESTRIAN, VEHICLE, Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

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
FRAME = "the car's own: ahead is up, and left is left"
TO_CORNER = f32(math.sqrt(2))  # times `raster_range`

_LANES, _EDGES, _BODIES = range(3)
_LANE = f32(RoadType.LANE)
_EDGE = f32(RoadType.EDGE)
_LINE = f32(RoadType.LINE)
_HALF_STOP_LINE = f32(1.75)  # metres
_HALF_GOAL = f32(1.5)  # pixels


@stage
def observe_raster(model: Model, state: State, row: int, out: Floats) -> None:
    simd.clear(out)
    _draw_roads(model, state, row, out)
    _draw_stop_lines(model, state, row, out[_channel(model, _LANES)])
    _draw_goal(model, state, row, out[_channel(model, _EDGES)])
    _draw_bodies(model, state, row, out[_channel(model, _BODIES)])


@stage
def _channel(model: Model, channel: int) -> slice:
    pixels = model.raster_size * model.raster_size
    return slice(channel * pixels, (channel + 1) * pixels)


@stage
def _pixels_a_metre(model: Model) -> Vec:
    return f32(0.5) * f32(model.raster_size) / model.raster_range


@stage
def _seen(model: Model, state: State, row: int, other: Records) -> Records:
    return view(pose_of(state, row), state.handedness[model.world[row]], other)


@stage
def _on_image(model: Model, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    middle = f32(0.5) * f32(model.raster_size)
    scale = _pixels_a_metre(model)
    return middle - x * scale, middle - y * scale


@stage
def _draw_segment(model: Model, image: Floats, segment: Records, value: Vec) -> None:
    (down, right) = _on_image(model, segment[0], segment[1])
    scale = _pixels_a_metre(model)
    in_pixels = down, right, segment[2] * scale, segment[3] * scale
    draw_line(image, model.raster_size, in_pixels, value)


@stage
def _draw_body(model: Model, image: Floats, pose: Records, body: Records, value: Vec) -> None:
    (down, right) = _on_image(model, pose[0], pose[1])
    scale = _pixels_a_metre(model)
    half = body[0] * scale, body[1] * scale
    draw_box(image, model.raster_size, (down, right, pose[2], pose[3]), half, value)


@stage
def _draw_roads(model: Model, state: State, row: int, out: Floats) -> None:
    """Go through the scene's segments backwards, so that edges cover paint."""
    world = model.world[row]
    scratch = scratch_slot(row)
    scene = state.scene[world]
    pose = pose_of(state, row)
    handedness = state.handedness[world]
    end = model.lane_count[scene] + model.edge_count[scene] + model.paint_count[scene]
    count = pick_segments(model, state, row, 0, end, model.raster_range * TO_CORNER)
    for drawn in range(count):
        simd.prefetch_share(out, state.obs.shape[1], drawn, count)
        at = max(model.first_segment[scene] + state.picks[scratch, count - 1 - drawn], 0)
        segment = view(pose, handedness, record(model.segments, at))
        kind = model.traits[at, 3]
        image = out[_channel(model, _LANES if kind == _LANE else _EDGES)]
        _draw_segment(model, image, segment, _road_value(segment, kind))


@stage
def _road_value(segment: Records, kind: Vec) -> Vec:
    if kind == _LANE:
        return f32(0.6) + f32(0.4) * segment[2] / (magnitude(segment[2], segment[3]) + f32(1e-9))
    return f32(1) if kind == _EDGE else f32(0.5) if kind == _LINE else f32(0.25)


@stage
def _draw_stop_lines(model: Model, state: State, row: int, image: Floats) -> None:
    world = model.world[row]
    scene = state.scene[world]
    reach = model.raster_range + _HALF_STOP_LINE
    for signal in range(model.signal_count[scene]):
        at = model.first_signal[scene] + signal
        x, y, cos, sin = _seen(model, state, row, record(model.signal_poses, at))
        rise = model.signal_levels[at] - state.level[row]
        on_level = not model.is_layered[scene] or is_in_sight(rise, x * x + y * y)
        if on_level and abs(x) <= reach and abs(y) <= reach:
            line = x, y, -sin * _HALF_STOP_LINE, cos * _HALF_STOP_LINE
            value = _signal_value(model, state, world, signal)
            if value != 0:
                _draw_segment(model, image, line, value)


@stage
def _signal_value(model: Model, state: State, world: int, signal: int) -> Vec:
    colour = colour_of(model, state, world, signal)
    if colour == DARK:
        return f32(-0.5) if is_stop_sign(model, state.scene[world], signal) else f32(0)
    return f32(-1) if colour == RED else f32(-0.75) if colour == AMBER else f32(-0.25)


@stage
def _draw_goal(model: Model, state: State, row: int, image: Floats) -> None:
    """Draw a goal that lies beyond the image on its border, where it still gives the bearing."""
    x, y, _, _ = _seen(model, state, row, (state.goal_x[row], state.goal_y[row], f32(1), f32(0)))
    share = model.raster_range / simd.maximum(simd.maximum(abs(x), abs(y)), model.raster_range)
    down, right = _on_image(model, x * share, y * share)
    pose = down, right, f32(1), f32(0)
    draw_box(image, model.raster_size, pose, (_HALF_GOAL, _HALF_GOAL), f32(-1))


@stage
def _draw_bodies(model: Model, state: State, row: int, image: Floats) -> None:
    world = model.world[row]
    scratch = scratch_slot(row)
    _draw_body(model, image, (f32(0), f32(0), f32(1), f32(0)), body_of(state, row), f32(0.25))
    count = pick_bodies(model, state, row, model.raster_range * TO_CORNER)
    for vehicles in True, False:  # so that no vehicle covers a pedestrian's only pixel
        for pick in range(count):
            place = state.picks[scratch, pick]
            at = first_body(model, world) + place
            kind = type_of(model, state, world, place)
            if (kind == VEHICLE) == vehicles and not (model.occlusion and state.hidden[row, place]):
                pose = _seen(model, state, row, record(state.poses, at))
                _draw_body(model, image, pose, record(state.bodies, at), _body_value(kind))


@stage
def _body_value(kind: int) -> Vec:
    if kind == VEHICLE:
        return f32(1)
    return f32(-1) if kind == PEDESTRIAN else f32(-0.5) if kind == CYCLIST else f32(0.5)
