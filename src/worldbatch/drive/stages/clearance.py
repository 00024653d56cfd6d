"""Tells whether a body may appear: only where neither it nor anyone else must brake hard."""

from numpy import float32 as f32

from worldbatch.core import lanes
from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.core.lanes import Lanes, Records
from worldbatch.core.stage import stage
from worldbatch.drive.geometry import boxes_meet, boxes_touch, magnitude, record, scaled
from worldbatch.drive.tables import DRIVING, LEVEL_GAP, STEP, Model, State

FIRM_BRAKING = f32(3.5)  # m/s², a little less than a car's actions allow
# Seconds before anyone need brake, and metres kept free at each end and side.
_CAR_NOTICE, _CAR_ENDS, _CAR_SIDES = f32(1.5), f32(1), f32(0.3)
_HEADWAY = f32(0.3)  # seconds, also before and behind a car that starts
_LOGGED_NOTICE, _LOGGED_BERTH = f32(0.4), f32(0.1)  # an object that is held back is missed


@stage
def _forces_braking(
    pose: Records, body: Records, its_pose: Records, its: Records, notice: Lanes
) -> Lanes:
    """Tell whether the time to collision is less than the notice and the braking take."""
    closing = magnitude(its[2] - body[2], its[3] - body[3])
    return boxes_meet(pose, body, its_pose, its, notice + closing / (f32(2) * FIRM_BRAKING))


@stage
def has_room_for_car(
    model: Model, state: State, world: int, car: tuple[Records, Records, Lanes], is_logged: bool
) -> bool:
    pose, body, level = car
    core = model.core_ratio if is_logged else f32(1)
    ends = _CAR_ENDS + _HEADWAY * magnitude(body[2], body[3])
    padded = body[0] + ends, body[1] + _CAR_SIDES, body[2], body[3]
    base, count = max(world * model.capacity, 0), state.body_count[world]
    for first in range(0, count, lanes.width()):
        poses = lanes.load_records(state.poses, base + first)
        bodies = lanes.load_records(state.bodies, base + first)
        # What stands still is the car's own business: its log may well lead round it.
        moves = abs(bodies[2]) + abs(bodies[3]) > f32(0.5)
        in_the_way = moves & _forces_braking(pose, padded, poses, bodies, _CAR_NOTICE)
        # A logged start may overlap it a little, and then only the cores count, as in a step.
        ratio = lanes.select(boxes_touch(pose, body, poses, bodies), core, f32(1))
        own, its = scaled(body, ratio), scaled(bodies, ratio)
        in_the_way |= _forces_braking(pose, own, poses, its, _LOGGED_NOTICE)
        if model.is_layered[state.scene[world]]:
            in_the_way &= abs(lanes.load(state.circles, (3, base + first)) - level) < LEVEL_GAP
        if lanes.count(in_the_way & (lanes.indices(first) < count)):
            return False
    return True


@stage
def has_room_for_logged(model: Model, state: State, world: int, at: int) -> bool:
    """Tell whether the replayed body at `at` is clear of all that do not follow the log."""
    for row in rows_of(model, world):
        if state.status[row] >= LIVE or state.stopped[row]:
            speed, cos, sin = state.speed[row], state.cos[row], state.sin[row]
            pose, half = (state.x[row], state.y[row], cos, sin), f32(0.5)
            body = state.length[row] * half, state.width[row] * half, speed * cos, speed * sin
            if _is_in_the_way(model, state, world, at, (pose, body, state.level[row])):
                return False
    for slot in range(world * model.traffic_slots, (world + 1) * model.traffic_slots):
        if state.traffic_modes[slot] == DRIVING:
            pose, speed = record(state.traffic_poses, slot), state.traffic_speeds[slot]
            length, width = state.traffic_sizes[slot, 0], state.traffic_sizes[slot, 1]
            body = length, width, speed * pose[2], speed * pose[3]
            if _is_in_the_way(model, state, world, at, (pose, body, state.traffic_levels[slot])):
                return False
    return True


@stage
def _is_in_the_way(
    model: Model, state: State, world: int, at: int, car: tuple[Records, Records, Lanes]
) -> bool:
    pose, (length, width, velocity_x, velocity_y), level = car
    if model.is_layered[state.scene[world]] and abs(state.circles[3, at] - level) >= LEVEL_GAP:
        return False
    body = length + _LOGGED_BERTH, width + _LOGGED_BERTH, velocity_x, velocity_y
    its_pose, its = record(state.poses, at), record(state.bodies, at)
    to_x, to_y = its_pose[0] - pose[0], its_pose[1] - pose[1]
    closing_x, closing_y = its[2] - velocity_x, its[3] - velocity_y
    miss, reach = to_x * closing_y - to_y * closing_x, body[0] + body[1] + its[0] + its[1]
    if miss * miss > reach * reach * (closing_x * closing_x + closing_y * closing_y):
        return False  # as for nearly all, their circles never meet
    just_met = boxes_meet(pose, body, its_pose, its, -STEP)
    return bool(just_met or _forces_braking(pose, body, its_pose, its, _LOGGED_NOTICE))
