"""Violations of traffic rules: driving the wrong way, and running red lights and stop signs."""

import math
from enum import IntEnum

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Segment,
    SegmentAttrs,
    ground_z_at,
    magnitude,
    pose_at,
    relative_pose,
    rotate_into,
    squared_distance_to_segment,
)
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.stages.boxes import pose_of
from worldbatch.drive.stages.roads import cell_at
from worldbatch.drive.stages.signals import (
    HALT_SPEED,
    HALT_ZONE,
    LEEWAY,
    LINE_REACH,
    approach,
    colour_of,
    is_stop_sign,
)
from worldbatch.drive.tables import FAR, LEVEL_GAP, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

HALF_LANE = f32(2)  # metres from a lane's centre within which a car is on it
_AGAINST = f32(-0.5)  # the cosine below which a lane is oncoming
WRONG_WAY = f32(6)  # metres in a row, as in nuPlan; less is a swerve
_CHECK_INTERVAL = f32(4)  # metres, outside oncoming lanes; a look at every step would slow it

_START_BRAKING = f32(3)  # m/s²
_ROAD_REACH = f32(15)  # metres to either side within which a line binds a car in an oncoming lane
_TURNING_SPEED = f32(6)  # m/s, up to which a car that passes a red light may be turning at the kerb

_CREEP = f32(4)  # metres of the nose past the line
_STRAIGHT_ON = f32(12)  # likewise


class LaneDirection(IntEnum):
    ALONG = 0
    ONCOMING = 1
    OFF_LANES = 2


@stage
def _directions(
    model: Model, state: State, row: int, lane: Segment, attrs: SegmentAttrs, counts: Vec
) -> tuple[bool, bool]:
    """Tell whether a car's last move was along, and whether against, any of a block of lanes."""
    x = state.x[row]
    y = state.y[row]
    moved_x = state.moved_x[row]
    moved_y = state.moved_y[row]
    is_on = counts & (squared_distance_to_segment(x, y, lane) < HALF_LANE * HALF_LANE)
    if model.is_layered[state.scene[model.world[row]]]:
        is_on &= abs(ground_z_at(x, y, lane, attrs) - state.ground_z[row]) < LEVEL_GAP
    along = lane.half_x * moved_x + lane.half_y * moved_y
    most = magnitude(lane.half_x, lane.half_y) * magnitude(moved_x, moved_y)
    return simd.count(is_on & (along > 0)) > 0, simd.count(is_on & (along < _AGAINST * most)) > 0


@stage
def _seems_oncoming(model: Model, state: State, row: int) -> bool:
    """Judge by the few lanes that the grid lists, which in a junction may lack the car's own."""
    scene = state.scene[model.world[row]]
    cell = cell_at(model, scene, state.x[row], state.y[row])
    base = model.first_segment[scene]
    is_oncoming = False
    for first in range(0, cell.lane_count, simd.width()):
        at = cell.start + first
        lane = Segment(*simd.gather_records(model.segments, base, model.cell_lists, at))
        attrs = SegmentAttrs(*simd.gather_records(model.segment_attrs, base, model.cell_lists, at))
        counts = simd.indices(first) < cell.lane_count
        is_along, is_against = _directions(model, state, row, lane, attrs, counts)
        if is_along:
            return False
        is_oncoming |= is_against
    return is_oncoming


@stage(inline=False)
def lane_direction(model: Model, state: State, row: int) -> LaneDirection:
    """Return whether a car's last move was along any lane that it is on, or else against one."""
    scene = state.scene[model.world[row]]
    base = model.first_segment[scene]
    count = model.lane_count[scene]
    is_oncoming = False
    for first in range(0, count, simd.width()):
        lane = Segment(*simd.load_records(model.segments, base + first))
        attrs = SegmentAttrs(*simd.load_records(model.segment_attrs, base + first))
        counts = simd.indices(first) < count
        is_along, is_against = _directions(model, state, row, lane, attrs, counts)
        if is_along:
            return LaneDirection.ALONG
        is_oncoming |= is_against
    return LaneDirection.ONCOMING if is_oncoming else LaneDirection.OFF_LANES


@stage
def check_wrong_way(model: Model, state: State, row: int) -> None:
    """Add up the distance that a car drives in oncoming lanes, and flag it beyond `WRONG_WAY`."""
    way = state.since_lane_check[row] + magnitude(state.moved_x[row], state.moved_y[row])
    if way >= (f32(0.5) if state.wrong_way_dist[row] > 0 else _CHECK_INTERVAL):
        # A car that is first seen there came in half way since the last look, on average.
        way = simd.minimum(way, _CHECK_INTERVAL)
        so_far = (
            state.wrong_way_dist[row] + way if state.wrong_way_dist[row] > 0 else way * f32(0.5)
        )
        is_oncoming = _seems_oncoming(model, state, row)
        if is_oncoming and state.wrong_way_dist[row] <= WRONG_WAY < so_far:
            is_oncoming = lane_direction(model, state, row) == LaneDirection.ONCOMING
        state.wrong_way_dist[row] = so_far if is_oncoming else f32(0)
        way = f32(0)
    state.since_lane_check[row] = way
    state.wrong_way[row] = state.wrong_way_dist[row] > WRONG_WAY


_TURNED, _TURNING = (f32(math.sin(math.radians(degrees))) for degrees in (20, 4))


@stage
def begin_trip(state: State, world: int, row: int) -> None:
    state.since_halt[row] = f32(0) if abs(state.speed[row]) < HALT_SPEED else FAR
    state.has_met_line[row] = False
    state.red_line[row] = -1
    # A cycle knows nothing of the log, so a car may start too fast to stop for its red.
    speed = state.speed[row] if state.cycles[world] else f32(0)
    state.stop_grace[row] = speed * speed / (f32(2) * _START_BRAKING)


@stage
def nears_line(state: State, row: int) -> bool:
    """Count a step's way, and tell whether it may have crossed a stop line or halted for one."""
    travel = magnitude(state.moved_x[row], state.moved_y[row])
    halted = abs(state.speed[row]) < HALT_SPEED
    has_just_halted = halted and state.since_halt[row] > 0
    state.since_halt[row] = f32(0) if halted else state.since_halt[row] + travel
    state.stop_grace[row] -= travel
    state.signal_clearance[row] -= travel
    return bool(state.signal_clearance[row] <= 0 or has_just_halted)


@stage
def check_stop_lines(model: Model, state: State, world: int, row: int) -> None:
    """Find the line that a car's nose has just crossed, and how far the next one can be."""
    scene = state.scene[world]
    crossed = -1
    closest = _ROAD_REACH
    clearance = FAR
    for signal in range(model.signal_count[scene]):
        at = model.first_signal[scene] + signal
        gap, beside, rules = approach(model, state, row, at)
        clearance = simd.minimum(clearance, simd.maximum(abs(gap), abs(beside) - _ROAD_REACH))
        advance = rotate_into(
            pose_at(model.signal_poses, at), state.moved_x[row], state.moved_y[row]
        )
        if rules and gap < 0 <= gap + advance.ahead and abs(beside) < closest:
            crossed = signal
            closest = abs(beside)
        if rules and state.since_halt[row] == 0 <= gap < HALT_ZONE and abs(beside) < HALF_LANE:
            _meet(model, state, row, signal)
    if crossed >= 0 and _is_bound(model, state, row, closest):
        _cross(model, state, row, crossed)
    if state.red_line[row] >= 0:
        _follow_up_red(model, state, row)
    state.signal_clearance[row] = f32(0) if state.red_line[row] >= 0 else clearance - f32(0.01)


@stage
def _is_bound(model: Model, state: State, row: int, beside: Vec) -> bool:
    """A line binds its own lane and oncoming ones, but no other lane of its direction."""
    if beside < HALF_LANE:
        return True
    direction = lane_direction(model, state, row)
    if direction == LaneDirection.OFF_LANES:
        return bool(beside < LINE_REACH)
    return direction == LaneDirection.ONCOMING


@stage
def _meet(model: Model, state: State, row: int, signal: int) -> None:
    if not state.has_met_line[row]:
        world = model.world[row]
        state.met_stop_sign[row] = is_stop_sign(model, state.scene[world], signal)
        state.met_light[row] = colour_of(model, state, world, signal) != LightColour.DARK
        state.has_met_line[row] = state.met_stop_sign[row] or state.met_light[row]


@stage
def _cross(model: Model, state: State, row: int, signal: int) -> None:
    world = model.world[row]
    state.has_met_line[row] &= state.since_halt[row] < HALT_ZONE + LINE_REACH  # or it was another
    _meet(model, state, row, signal)
    state.has_met_line[row] = False
    rolled = state.since_halt[row] > HALT_ZONE
    state.ran_stop_sign[row] = rolled and is_stop_sign(model, state.scene[world], signal)
    is_excused = state.stop_grace[row] + magnitude(state.moved_x[row], state.moved_y[row]) > LEEWAY
    if colour_of(model, state, world, signal) == LightColour.RED and not is_excused:
        if model.turn_on_red and abs(state.speed[row]) < _TURNING_SPEED:
            state.red_line[row] = signal
        else:
            state.ran_red_light[row] = True


@stage
def _follow_up_red(model: Model, state: State, row: int) -> None:
    """Judge a car that passed a red light slowly, once it shows where it is going."""
    world = model.world[row]
    signal = state.red_line[row]
    line = pose_at(model.signal_poses, model.first_signal[state.scene[world]] + signal)
    along, _, _, turn = relative_pose(line, pose_of(state, row))
    beyond = along + state.length[row] * f32(0.5)
    # On a map of one-way streets alone, the kerb is on the right as the policy sees it.
    side = model.driving_side[state.scene[world]]
    turn *= f32(side) if side else state.mirror_sign[world]
    is_over = state.reached_goal[row] or state.clock[world] >= state.horizon[world]
    is_red = colour_of(model, state, world, signal) == LightColour.RED
    if turn < -(_TURNING if is_over else _TURNED) or (beyond < _CREEP and (is_over or not is_red)):
        state.red_line[row] = -1
    elif turn > _TURNED or beyond > _STRAIGHT_ON or is_over:
        state.red_line[row] = -1
        state.ran_red_light[row] = True
