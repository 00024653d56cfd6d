"""Finds the cars that drive the wrong way, in an oncoming lane."""

from numpy import float32 as f32

from worldbatch.drive.geometry import level_at, magnitude, squared_distance_to_segment
from worldbatch.drive.stages.ground import list_at
from worldbatch.drive.tables import LANE_COUNT, LEVEL_GAP, LIST_HEADER, Model, State
from worldbatch.jit import simd
from worldbatch.jit.stage import stage

ALONG, ONCOMING, OFF_LANES = range(3)
HALF_LANE = f32(2)  # metres from a lane's centre within which a car is on it
_AGAINST = f32(-0.5)  # the cosine below which a lane is oncoming
WRONG_WAY = f32(6)  # metres in a row, as in nuPlan; less is a swerve
_BETWEEN_LOOKS = f32(4)  # metres, outside oncoming lanes; a look at every step would slow it


@stage
def lane_direction(model: Model, state: State, row: int) -> int:
    """Return whether a car's last move was along any lane that it is on, or else against one."""
    scene = state.scene[model.world[row]]
    x = state.x[row]
    y = state.y[row]
    moved_x = state.moved_x[row]
    moved_y = state.moved_y[row]
    cell = list_at(model, scene, x, y)
    base = model.first_segment[scene]
    count = int(model.listed[cell + LANE_COUNT])
    start = cell + LIST_HEADER
    is_against = False
    for first in range(0, count, simd.width()):
        lane = simd.gather_records(model.segments, base, model.listed, start + first)
        is_on = squared_distance_to_segment(x, y, lane) < HALF_LANE * HALF_LANE
        is_on &= simd.indices(first) < count
        if model.is_layered[scene]:
            traits = simd.gather_records(model.traits, base, model.listed, start + first)
            is_on &= abs(level_at(x, y, lane, traits) - state.level[row]) < LEVEL_GAP
        along = lane[2] * moved_x + lane[3] * moved_y
        if simd.count(is_on & (along > 0)):
            return ALONG
        most = magnitude(lane[2], lane[3]) * magnitude(moved_x, moved_y)
        is_against |= simd.count(is_on & (along < _AGAINST * most)) > 0
    return ONCOMING if is_against else OFF_LANES


@stage
def judge_direction(model: Model, state: State, row: int) -> None:
    way = state.since_look[row] + magnitude(state.moved_x[row], state.moved_y[row])
    if way >= (f32(0.5) if state.oncoming[row] > 0 else _BETWEEN_LOOKS):
        # A car that is first seen there came in half way since the last look, on average.
        way = simd.minimum(way, _BETWEEN_LOOKS)
        so_far = state.oncoming[row] + way if state.oncoming[row] > 0 else way * f32(0.5)
        state.oncoming[row] = so_far if lane_direction(model, state, row) == ONCOMING else f32(0)
        way = f32(0)
    state.since_look[row] = way
    state.wrong_way[row] = state.oncoming[row] > WRONG_WAY
