"""Starts each car at rest on a lane outside junctions, with its size, its gains and its goal."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import STARTING, WAITING
from worldbatch.drive.selfplay.stages import goals, routes
from worldbatch.drive.selfplay.tables import NO_DESTINATION, Model, State
from worldbatch.drive.stages import roads, starts
from worldbatch.jit.stage import stage

_FIRST_TRIES = 256  # as a world starts, so that every car finds room on a crowded map
_LATER_TRIES = 4


@stage
def draw_limits(model: Model, state: State, world: int) -> None:
    """Raise a world's speed limits, mostly by little."""
    share = random.uniform(state, world)
    state.limit_scale[world] = f32(1) + model.limit_spread * share * share


@stage
def _draw_car(model: Model, state: State, world: int, row: int) -> None:
    scale = model.collision_scale
    low = f32(1) - model.dynamics_spread
    high = f32(1) + model.dynamics_spread
    state.object_index[row] = row - model.first_row[world]
    state.is_vehicle[row] = True
    state.length[row] = random.between(state, world, model.shortest_car, model.longest_car) * scale
    state.width[row] = random.between(state, world, model.narrowest_car, model.widest_car) * scale
    state.throttle_gain[row] = random.between(state, world, low, high)
    state.brake_gain[row] = random.between(state, world, low, high)
    state.steering_gain[row] = random.between(state, world, low, high)
    state.is_blind[row] = random.uniform(state, world) < model.blind_share
    state.is_erratic[row] = random.uniform(state, world) < model.erratic_share
    state.speed[row] = state.braking_left[row] = state.route_progress[row] = 0
    state.stall_time[row] = 0
    state.passed_destination[row] = False


@stage
def find_start(model: Model, state: State, world: int, row: int) -> int:
    """Place a row, and return its new status."""
    scene = state.scene[world]
    _draw_car(model, state, world, row)
    for _ in range(_LATER_TRIES if state.clock[world] else _FIRST_TRIES):
        lane, _ = roads.random_lane(model, state, world, model.spawn_weights)
        along = random.uniform(state, world) * roads.lane_length(model, scene, lane)
        pose, ground_z = roads.pose_on(model, scene, lane, along)
        starts.place(state, row, pose, ground_z)
        starts.jitter(state, world, row, model.jitter)
        if not starts.may_start(model, state, row, False, False):
            continue
        destination = goals.draw_destination(
            model, state, world, routes.Place(routes.widened(lane), along)
        )
        if destination != NO_DESTINATION:
            routes.put_on_lane(model, state, row, lane)
            goals.head_for(model, state, world, row, destination)
            goals.set_goal(model, state, world, row)
            return STARTING
    return WAITING


start_cars = starts.starter(find_start)
