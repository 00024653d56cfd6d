"""Starts worlds on a scene, and gives cars their starts and goals: logged, or along the lanes."""

import functools
import math
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import IDLE, STARTING, WAITING, rows_of
from worldbatch.drive.geometry import PlacedBox, Pose, magnitude, pose_at, rotate_into
from worldbatch.drive.scene import TIME_STEP, ObjectType
from worldbatch.drive.stages import dynamics, roads, violations
from worldbatch.drive.stages.boxes import add_car, first_box, logged_rows, pose_of
from worldbatch.drive.stages.collision import (
    collision_box,
    edge_box,
    overlaps_core,
    touches_box,
    touches_edge,
)
from worldbatch.drive.stages.logs import find_entry, logged_box, logged_ground_z
from worldbatch.drive.stages.roads import nearest_lane
from worldbatch.drive.stages.spawning import has_room_for_car
from worldbatch.drive.tables import FAR, LightMode, Model, State
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage

TRIP_STEPS = 90  # within which a trip along the lanes is due
_SHORTEST_TRIP = f32(3)  # metres beyond the goal's radius
_MIN_NEXT_TRIP = f32(40)  # metres along the lanes
_MAX_NEXT_TRIP = f32(80)
_GOAL_TRIES = 4
_AWKWARD_SHARE = f32(0.15)  # of random trips
_TRUCK_SHARE = f32(0.08)  # likewise

_TRIES = 4  # of a random start in one step
_BETWEEN_TRIES = 4  # steps, since to look for room takes as long as a car's whole step
_CYCLE_STARTS = 2**16


@stage
def distance_to_goal(state: State, row: int) -> Vec:
    return magnitude(state.goal_x[row] - state.x[row], state.goal_y[row] - state.y[row])


@stage
def seconds_left(model: Model, state: State, row: int) -> Vec:
    """Return the time until a trip is due, which is negative once it is overdue."""
    return f32(state.due[row] - state.clock[model.world[row]]) * f32(TIME_STEP)


@stage
def turn_to(state: State, row: int, heading: Vec) -> None:
    state.heading[row] = trig.wrap_angle(heading)
    state.cos[row], state.sin[row] = trig.cos_sin(state.heading[row])


@stage
def place(state: State, row: int, pose: Pose, ground_z: Vec) -> None:
    state.x[row], state.y[row], state.cos[row], state.sin[row] = pose
    state.heading[row] = math.atan2(pose.sin, pose.cos)
    state.ground_z[row] = ground_z
    state.acceleration[row] = state.yaw_rate[row] = 0


@stage
def take_logged_trip(model: Model, state: State, world: int, row: int) -> bool:
    """Put a row where its object's log starts, unless the object has no trip left from there."""
    scene = state.scene[world]
    row_in_world = row - model.first_row[world]
    frame = state.start_frame[world]
    if row_in_world >= logged_rows(model, state, world):
        return False
    index = model.object_of_row[model.first_object[scene] + row_in_world]
    entry = find_entry(model, scene, frame, index)
    at = model.first_object[scene] + index
    if entry < 0:
        return False
    pose = pose_at(model.log_poses, entry)
    box = logged_box(model, at, entry)
    place(state, row, pose, logged_ground_z(model, entry))
    state.length[row] = f32(2) * box.half_length
    state.width[row] = f32(2) * box.half_width
    state.speed[row] = rotate_into(pose, box.velocity_x, box.velocity_y).ahead
    if frame > 0:
        _warm_up(model, state, row, find_entry(model, scene, frame - 1, index))
    state.object_index[row] = index
    state.is_vehicle[row] = model.types[at] == ObjectType.VEHICLE
    state.goal_x[row] = model.goals[at, 0]
    state.goal_y[row] = model.goals[at, 1]
    state.due[row] = state.clock[world] + model.last_frame[scene] - 1 - frame
    return bool(frame == model.init_steps or distance_to_goal(state, row) > model.goal_radius)


@stage
def _warm_up(model: Model, state: State, row: int, before: int) -> None:
    """Take a car's acceleration and yaw rate from the entry before its start."""
    if before >= 0:
        pose = pose_at(model.log_poses, before)
        velocities = model.log_velocities
        speed = rotate_into(pose, velocities[before, 0], velocities[before, 1]).ahead
        state.acceleration[row] = (state.speed[row] - speed) * f32(1 / TIME_STEP)
        turn = rotate_into(pose, state.cos[row], state.sin[row]).left
        state.yaw_rate[row] = turn * f32(1 / TIME_STEP)


@stage
def _aim_along(model: Model, state: State, world: int, row: int, lane: int, along: Vec) -> bool:
    """Set the goal some way down the lanes, and tell whether that makes a trip."""
    lane, along, _ = roads.walk(model, state, world, lane, along)
    (x, y, _, _), _ = roads.pose_on(model, state.scene[world], lane, along)
    if magnitude(x - state.x[row], y - state.y[row]) < model.goal_radius + _SHORTEST_TRIP:
        return False
    state.goal_x[row] = x
    state.goal_y[row] = y
    state.due[row] = state.clock[world] + TRIP_STEPS
    return True


class _Range(NamedTuple):
    low: Vec
    high: Vec


@stage(inline=False)
def take_random_trip(model: Model, state: State, world: int, row: int) -> bool:
    """Start anywhere on a lane. Some starts are awkward: short, slow, and facing any way."""
    lane, along = roads.random_place(model, state, world)
    pose, ground_z = roads.pose_on(model, state.scene[world], lane, along)
    place(state, row, pose, ground_z)
    awkward = random.uniform(state, world) < _AWKWARD_SHARE
    truck = random.uniform(state, world) < _TRUCK_SHARE
    length = _Range(f32(6), f32(12)) if truck else _Range(f32(3.8), f32(5.8))
    width = _Range(f32(2.3), f32(2.8)) if truck else _Range(f32(1.7), f32(2.3))
    distance = _Range(f32(5), f32(25)) if awkward else _Range(f32(10), f32(130))
    if awkward:
        turn_to(state, row, random.between(state, world, -trig.PI, trig.PI))
    state.length[row] = (
        random.between(state, world, length.low, length.high) * model.collision_scale
    )
    state.width[row] = random.between(state, world, width.low, width.high) * model.collision_scale
    state.object_index[row] = -1
    state.is_vehicle[row] = True
    along += random.between(state, world, distance.low, distance.high)
    found = _aim_along(model, state, world, row, lane, along)
    fastest = f32(2) if awkward else distance_to_goal(state, row) * f32(1 / 8)
    speed_ratio = random.between(state, world, f32(-0.2), f32(1))  # so that a sixth start at rest
    state.speed[row] = simd.maximum(speed_ratio, f32(0)) * fastest
    return found


@stage
def renew_goals(model: Model, state: State, world: int) -> None:
    """Give each car that has arrived its next goal. At a dead end there is none."""
    scene = state.scene[world]
    for row in rows_of(model, world):
        if not state.reached_goal[row]:
            continue
        lane, _ = nearest_lane(model, scene, pose_of(state, row), state.ground_z[row])
        if lane < 0:
            continue
        for _ in range(_GOAL_TRIES):
            along = roads.along_lane(model, scene, lane, state.x[row], state.y[row])
            along += random.between(state, world, _MIN_NEXT_TRIP, _MAX_NEXT_TRIP)
            if _aim_along(model, state, world, row, lane, along):
                state.arrived[row] = False
                state.goal_distance[row] = distance_to_goal(state, row)
                break


@stage
def _draw_scene(model: Model, state: State, world: int) -> int:
    first = model.pool[world, 0]
    last = model.pool[world, 1]
    drawn = model.scenes_by_size[first + random.below(state, world, max(last - first, 1))]
    if model.streamed:
        return int(2 * world + state.episode[world] % 2)
    return int(drawn if state.episode[world] else model.home_scene[world])


@stage
def start_world(model: Model, state: State, world: int) -> None:
    """Choose a world's scene, and draw its domain randomisation: start, mirroring and lights."""
    scene = state.scene[world] = _draw_scene(model, state, world)
    frames = min(model.latest_start + 1, max(model.last_frame[scene] - model.init_steps, 1))
    state.start_frame[world] = model.init_steps + random.below(state, world, frames)
    state.is_mirrored[world] = random.uniform(state, world) < model.mirroring
    state.mirror_sign[world] = -1 if state.is_mirrored[world] else 1
    if model.lasts_as_log:
        state.horizon[world] = max(model.last_frame[scene] - model.init_steps, 1)
    for at in range(first_box(model, world), first_box(model, world + 1)):
        state.shown_until[at] = 0
    cycles = random.uniform(state, world) < model.cycling
    state.cycles[world] = cycles or model.light_mode == LightMode.CYCLED
    state.cycle_start[world] = random.below(state, world, _CYCLE_STARTS)
    for row in rows_of(model, world):
        state.stopped[row] = state.arrived[row] = False
        state.next_try[row] = 0
        if state.reset_wanted[world]:
            clear_events(model, state, row)


@stage
def clear_events(model: Model, state: State, row: int) -> None:
    state.in_contact[row] = (
        state.collided[row] and state.clock[model.world[row]] > state.start_clock[row] + 1
    )
    state.collided[row] = state.off_road[row] = state.reached_goal[row] = False
    state.ran_red_light[row] = state.ran_stop_sign[row] = state.wrong_way[row] = False
    state.at_fault[row] = state.met_light[row] = state.met_stop_sign[row] = False


@stage
def jitter(state: State, world: int, row: int, amount: simd.Vec) -> None:
    """Domain randomisation of a start's position, speed and heading."""
    state.x[row] += random.between(state, world, -amount, amount)
    state.y[row] += random.between(state, world, -amount, amount)
    state.speed[row] *= f32(1) + f32(0.2) * random.between(state, world, -amount, amount)
    turn = f32(0.1) * random.between(state, world, -amount, amount)
    turn_to(state, row, state.heading[row] + turn)


@stage
def find_start(model: Model, state: State, world: int, row: int) -> int:
    """Place a row, and return its new status. The last try goes without jitter."""
    scene = state.scene[world]
    for tries_left in range(_TRIES - 1, -1, -1):
        logged = take_logged_trip(model, state, world, row)
        if not logged and not (model.added_cars and roads.has_lanes(model, scene)):
            return IDLE
        if not logged and not take_random_trip(model, state, world, row):
            continue
        is_jittered = model.jitter > 0 and tries_left > 0
        if is_jittered:
            jitter(state, world, row, model.jitter)
        if may_start(model, state, row, logged and state.clock[world] == 0, is_jittered):
            return STARTING
        if logged and model.jitter == 0:
            break
    return WAITING


@stage
def may_start(model: Model, state: State, row: int, with_log: bool, is_jittered: bool) -> bool:
    """A car that starts with its log is where the others' logs expect it, however tight that is."""
    world = model.world[row]
    pose = pose_of(state, row)
    ground_z = state.ground_z[row]
    box = collision_box(model, state, row)
    if with_log and not is_jittered:
        is_free = not overlaps_core(model, state, world, row)
    elif with_log or not model.safe_spawning:
        is_free = not touches_box(model, state, world, pose, box, ground_z, -1)
    else:
        is_logged = state.object_index[row] >= 0
        is_free = has_room_for_car(model, state, world, PlacedBox(pose, box, ground_z), is_logged)
    if not (is_free and state.is_vehicle[row]):
        return is_free
    return not touches_edge(model, state.scene[world], pose, edge_box(model, state, row), ground_z)


@stage
def reset_caches(model: Model, state: State, row: int) -> None:
    """Forget what was worked out for a car's last place, after it was put somewhere else."""
    state.goal_distance[row] = distance_to_goal(state, row)
    state.partner_radius_sq[row] = FAR
    state.signal_clearance[row] = 0
    state.broadphase_hit[row] = False


@stage
def begin_episode(model: Model, state: State, world: int, row: int) -> None:
    """Reset what a row carries from step to step, and list its car."""
    state.start_clock[row] = state.clock[world]
    state.sideways[row] = state.speed[row] * state.yaw_rate[row]
    state.commanded_acceleration[row] = simd.clip(
        state.acceleration[row], dynamics.HARDEST_BRAKING, dynamics.HARDEST_ACCELERATION
    )
    hardest = dynamics.HARDEST_TURN
    state.commanded_sideways[row] = simd.clip(state.sideways[row], -hardest, hardest)
    state.moved_x[row] = state.moved_y[row] = state.progress[row] = 0
    state.wrong_way_dist[row] = state.since_lane_check[row] = 0
    state.initial_overlap[row] = True
    state.jerk[row] = state.sideways_jerk[row] = 0
    violations.begin_trip(state, world, row)
    reset_caches(model, state, row)
    add_car(model, state, world, row)


@functools.cache
def starter(find: Stage) -> Stage:
    """Return the stage that starts a world's rows, given one like `find_start`."""

    @stage
    def start_cars(model: Model, state: State, world: int) -> None:
        """Start the rows that may, one after another, so that none starts on top of another."""
        for row in rows_of(model, world):
            if state.status[row] == STARTING and state.stopped[row]:
                state.status[row] = IDLE
            if state.status[row] == STARTING and state.clock[world] < state.next_try[row]:
                state.status[row] = WAITING
            if state.status[row] == STARTING:
                state.arrived[row] = state.unseen[row] = False
                state.status[row] = find(model, state, world, row)
                if state.status[row] == STARTING:
                    begin_episode(model, state, world, row)
                elif model.safe_spawning:
                    state.next_try[row] = state.clock[world] + _BETWEEN_TRIES

    return start_cars


start_cars = starter(find_start)


@stage
def has_starters(model: Model, state: State, world: int) -> bool:
    starters = 0
    for row in rows_of(model, world):
        starters += state.status[row] == STARTING
    return starters > 0
