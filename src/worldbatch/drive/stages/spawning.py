"""Safe spawning: a body appears only where neither it nor anyone else must brake hard."""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.geometry import boxes_meet, boxes_touch, magnitude, record, scaled
from worldbatch.drive.stages.bodies import body_of, first_body, is_level_with, levels_at, pose_of
from worldbatch.drive.stages.traffic.slots import body_in
from worldbatch.drive.tables import DRIVING, LEVEL_GAP, STEP, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

SPAWN_BRAKING = f32(3.5)  # m/s², a little less than a car's actions allow
# Seconds before anyone need brake, and metres kept free at each end and side.
_CAR_NOTICE = f32(1.5)
_CAR_ENDS = f32(1)
_CAR_SIDES = f32(0.3)
_HEADWAY = f32(0.3)  # seconds, also before and behind a car that starts
# an object that is held back is missed
_LOGGED_NOTICE = f32(0.4)
_LOGGED_BERTH = f32(0.1)


@stage
def _forces_braking(
    pose: Records, body: Records, its_pose: Records, its: Records, notice: Vec
) -> Vec:
    """Tell whether the time to collision is less than the notice and the braking take."""
    closing = magnitude(its[2] - body[2], its[3] - body[3])
    return boxes_meet(pose, body, its_pose, its, notice + closing / (f32(2) * SPAWN_BRAKING))


@stage
def has_room_for_car(
    model: Model, state: State, world: int, car: tuple[Records, Records, Vec], is_logged: bool
) -> bool:
    pose, body, level = car
    core = model.core_ratio if is_logged else f32(1)
    ends = _CAR_ENDS + _HEADWAY * magnitude(body[2], body[3])
    padded = body[0] + ends, body[1] + _CAR_SIDES, body[2], body[3]
    base = first_body(model, world)
    count = state.body_count[world]
    for first in range(0, count, simd.width()):
        poses = simd.load_records(state.poses, base + first)
        bodies = simd.load_records(state.bodies, base + first)
        # What stands still is the car's own business: its log may well lead round it.
        moves = abs(bodies[2]) + abs(bodies[3]) > f32(0.5)
        in_the_way = moves & _forces_braking(pose, padded, poses, bodies, _CAR_NOTICE)
        # A logged start may overlap it a little, and then only the cores count, as in a step.
        ratio = simd.select(boxes_touch(pose, body, poses, bodies), core, f32(1))
        own = scaled(body, ratio)
        its = scaled(bodies, ratio)
        in_the_way |= _forces_braking(pose, own, poses, its, _LOGGED_NOTICE)
        if model.is_layered[state.scene[world]]:
            in_the_way &= abs(levels_at(state, base + first) - level) < LEVEL_GAP
        if simd.count(in_the_way & (simd.indices(first) < count)):
            return False
    return True


@stage
def has_room_for_logged(model: Model, state: State, world: int, at: int) -> bool:
    """Tell whether the replayed body at `at` is clear of all that do not follow the log."""
    for row in rows_of(model, world):
        if state.status[row] >= LIVE or state.stopped[row]:
            car = pose_of(state, row), body_of(state, row), state.level[row]
            if _is_in_the_way(model, state, world, at, car):
                return False
    for slot in range(world * model.traffic_slots, (world + 1) * model.traffic_slots):
        if state.traffic_modes[slot] == DRIVING:
            pose = record(state.traffic_poses, slot)
            car = pose, body_in(state, slot), state.traffic_levels[slot]
            if _is_in_the_way(model, state, world, at, car):
                return False
    return True


@stage
def _is_in_the_way(
    model: Model, state: State, world: int, at: int, car: tuple[Records, Records, Vec]
) -> bool:
    pose, (length, width, velocity_x, velocity_y), level = car
    if not is_level_with(model, state, world, level, at):
        return False
    body = length + _LOGGED_BERTH, width + _LOGGED_BERTH, velocity_x, velocity_y
    its_pose = record(state.poses, at)
    its = record(state.bodies, at)
    to_x = its_pose[0] - pose[0]
    to_y = its_pose[1] - pose[1]
    closing_x = its[2] - velocity_x
    closing_y = its[3] - velocity_y
    miss = to_x * closing_y - to_y * closing_x
    reach = body[0] + body[1] + its[0] + its[1]
    if miss * miss > reach * reach * (closing_x * closing_x + closing_y * closing_y):
        return False  # as for nearly all, their circles never meet
    just_met = boxes_meet(pose, body, its_pose, its, -STEP)
    return bool(just_met or _forces_braking(pose, body, its_pose, its, _LOGGED_NOTICE))
