"""Looks up the roads under a point, and keeps a car on its own level of them."""

from numpy import float32 as f32

from worldbatch.drive.geometry import level_at, magnitude, record, squared_distance_to_segment
from worldbatch.drive.tables import (
    EDGE_COUNT,
    FAR,
    LANE_COUNT,
    LEVEL_GAP,
    LIST_HEADER,
    Model,
    State,
)
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_SLOPE = f32(0.08)  # that a road in sight may have
_LANE_WIDTH = f32(3)  # metres


@stage
def list_at(model: Model, scene: int, x: Vec, y: Vec) -> int:
    """Return where the list starts of the grid's cell under a point, or of the nearest one."""
    density = model.grid_density[scene]
    height = model.grid_shape[scene, 1]
    column = (x - model.grid_corner[scene, 0]) * density
    line = (y - model.grid_corner[scene, 1]) * density
    column = simd.clip(column, f32(0), f32(model.grid_shape[scene, 0] - 1))
    line = simd.clip(line, f32(0), f32(height - 1))
    cell = max(model.first_cell[scene] + int(column) * height + int(line), 0)
    return int(max(model.first_listed[scene] + model.cells[cell], 0))


@stage
def is_in_sight(rise: Vec, squared_distance: Vec) -> Vec:
    """Tell whether something in a layered scene could be on the same road, however it slopes."""
    return abs(rise) < LEVEL_GAP + _SLOPE * simd.sqrt(squared_distance)


@stage
def ground_level(model: Model, scene: int, x: Vec, y: Vec, level: Vec) -> Vec:
    """Return the level of the nearest road. In a layered scene it must be close to `level`."""
    start = list_at(model, scene, x, y)
    base = model.first_segment[scene]
    least = FAR
    found = level
    count = int(model.listed[start + LANE_COUNT]) + int(model.listed[start + EDGE_COUNT])
    for place in range(start + LIST_HEADER, start + LIST_HEADER + count):
        at = base + model.listed[place]
        distance = squared_distance_to_segment(x, y, record(model.segments, at))
        if distance < least:
            there = level_at(x, y, record(model.segments, at), record(model.traits, at))
            if abs(there - level) < LEVEL_GAP or not model.is_layered[scene]:
                least = distance
                found = there
    return found


@stage
def follow_ground(model: Model, state: State, row: int) -> None:
    scene = state.scene[model.world[row]]
    if model.is_layered[scene]:
        state.level[row] = ground_level(model, scene, state.x[row], state.y[row], state.level[row])


@stage
def nearest_lane(model: Model, scene: int, pose: Records, level: Vec) -> tuple[int, Vec]:
    """Return the listed segment of a lane that fits a pose best, or -1, and how badly it does.

    The misfit is 0 on a lane's centre and along it, and 1 a lane's width away or across it.
    """
    (x, y, cos, sin) = pose
    base = model.first_segment[scene]
    start = list_at(model, scene, x, y)
    best = -1
    least = FAR
    for place in range(start + LIST_HEADER, start + LIST_HEADER + model.listed[start + LANE_COUNT]):
        index = int(model.listed[place])
        lane = record(model.segments, base + index)
        along = (lane[2] * cos + lane[3] * sin) / magnitude(lane[2], lane[3])
        aside = squared_distance_to_segment(x, y, lane) / (_LANE_WIDTH * _LANE_WIDTH)
        if aside + f32(1) - along < least and (
            not model.is_layered[scene]
            or abs(level_at(x, y, lane, record(model.traits, base + index)) - level) < LEVEL_GAP
        ):
            best = index
            least = aside + f32(1) - along
    return best, least
