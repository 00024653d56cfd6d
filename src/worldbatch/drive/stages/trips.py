"""Gives a car its start and its goal: from its log, or along the lanes."""

import math

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import rows_of
from worldbatch.drive.geometry import magnitude, record, turn_into
from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.stages import routes
from worldbatch.drive.stages.bodies import logged_rows, pose_of
from worldbatch.drive.stages.ground import nearest_lane
from worldbatch.drive.stages.logs import find_entry, logged_body, logged_level
from worldbatch.drive.tables import VEHICLE, Model, State
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

TRIP_STEPS = 90  # within which a trip along the lanes is due
_SHORTEST_TRIP = f32(3)  # metres beyond the goal's radius
_NEXT_TRIP = f32(40), f32(80)  # metres along the lanes
_TRIES = 4
# of random trips
_AWKWARD_SHARE = f32(0.15)
_TRUCK_SHARE = f32(0.08)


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
def _place(state: State, row: int, pose: Records, level: Vec) -> None:
    state.x[row], state.y[row], state.cos[row], state.sin[row] = pose
    state.heading[row] = math.atan2(pose[3], pose[2])
    state.level[row] = level
    state.acceleration[row] = state.yaw_rate[row] = 0


@stage
def take_logged_trip(model: Model, state: State, world: int, row: int) -> bool:
    """Put a row where its object's log starts, unless the object has no trip left from there."""
    scene = state.scene[world]
    seat = row - model.first_row[world]
    frame = state.start_frame[world]
    if seat >= logged_rows(model, state, world):
        return False
    index = model.seated[model.first_object[scene] + seat]
    entry = find_entry(model, scene, frame, index)
    at = model.first_object[scene] + index
    if entry < 0:
        return False
    pose = record(model.log_poses, entry)
    body = logged_body(model, at, entry)
    _place(state, row, pose, logged_level(model, entry))
    state.length[row] = f32(2) * body[0]
    state.width[row] = f32(2) * body[1]
    state.speed[row] = turn_into(pose, body[2], body[3])[0]
    if frame > 0:
        _warm_up(model, state, row, find_entry(model, scene, frame - 1, index))
    state.subject[row] = index
    state.keeps_to_road[row] = model.types[at] == VEHICLE
    state.goal_x[row] = model.goals[at, 0]
    state.goal_y[row] = model.goals[at, 1]
    state.due[row] = state.clock[world] + model.last_frame[scene] - 1 - frame
    return bool(frame == model.init_steps or distance_to_goal(state, row) > model.goal_radius)


@stage
def _warm_up(model: Model, state: State, row: int, before: int) -> None:
    """Take a car's acceleration and yaw rate from the entry before its start."""
    if before >= 0:
        pose = record(model.log_poses, before)
        velocities = model.log_velocities
        speed = turn_into(pose, velocities[before, 0], velocities[before, 1])[0]
        state.acceleration[row] = (state.speed[row] - speed) * f32(1 / TIME_STEP)
        turn = turn_into(pose, state.cos[row], state.sin[row])[1]
        state.yaw_rate[row] = turn * f32(1 / TIME_STEP)


@stage
def _aim_along(model: Model, state: State, world: int, row: int, lane: int, along: Vec) -> bool:
    """Set the goal some way down the lanes, and tell whether that makes a trip."""
    lane, along, _ = routes.walk(model, state, world, lane, along)
    (x, y, _, _), _ = routes.pose_on(model, state.scene[world], lane, along)
    if magnitude(x - state.x[row], y - state.y[row]) < model.goal_radius + _SHORTEST_TRIP:
        return False
    state.goal_x[row] = x
    state.goal_y[row] = y
    state.due[row] = state.clock[world] + TRIP_STEPS
    return True


@stage(inline=False)
def take_random_trip(model: Model, state: State, world: int, row: int) -> bool:
    """Start anywhere on a lane. Some starts are awkward: short, slow, and facing any way."""
    lane, along = routes.random_place(model, state, world)
    pose, level = routes.pose_on(model, state.scene[world], lane, along)
    _place(state, row, pose, level)
    awkward = random.uniform(state, world) < _AWKWARD_SHARE
    truck = random.uniform(state, world) < _TRUCK_SHARE
    length = (f32(3.8), f32(5.8))
    width = (f32(1.7), f32(2.3))
    distance = (f32(10), f32(130))
    if truck:
        length = (f32(6), f32(12))
        width = (f32(2.3), f32(2.8))
    if awkward:
        distance = f32(5), f32(25)
        turn_to(state, row, random.between(state, world, -trig.PI, trig.PI))
    state.length[row] = random.between(state, world, length[0], length[1]) * model.collision_scale
    state.width[row] = random.between(state, world, width[0], width[1]) * model.collision_scale
    state.subject[row] = -1
    state.keeps_to_road[row] = True
    along += random.between(state, world, distance[0], distance[1])
    found = _aim_along(model, state, world, row, lane, along)
    fastest = f32(2) if awkward else distance_to_goal(state, row) * f32(1 / 8)
    haste = random.between(state, world, f32(-0.2), f32(1))  # so that a sixth start at rest
    state.speed[row] = simd.maximum(haste, f32(0)) * fastest
    return found


@stage
def renew_goals(model: Model, state: State, world: int) -> None:
    """Give each car that has arrived its next goal. At a dead end there is none."""
    scene = state.scene[world]
    for row in rows_of(model, world):
        if not state.reached_goal[row]:
            continue
        lane, _ = nearest_lane(model, scene, pose_of(state, row), state.level[row])
        for _ in range(_TRIES if lane >= 0 else 0):
            along = routes.along_lane(model, scene, lane, state.x[row], state.y[row])
            along += random.between(state, world, _NEXT_TRIP[0], _NEXT_TRIP[1])
            if _aim_along(model, state, world, row, lane, along):
                state.arrived[row], state.goal_distance[row] = False, distance_to_goal(state, row)
                break
