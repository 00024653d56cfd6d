"""Starts worlds on a scene, and cars on their trips."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import IDLE, STARTING, WAITING, rows_of
from worldbatch.drive.stages import dynamics, routes, stop_lines
from worldbatch.drive.stages.bodies import add_car, first_body, pose_of
from worldbatch.drive.stages.collision import (
    edge_body,
    judged_body,
    overlaps_core,
    touches_body,
    touches_edge,
)
from worldbatch.drive.stages.spawning import has_room_for_car
from worldbatch.drive.stages.trips import (
    distance_to_goal,
    take_logged_trip,
    take_random_trip,
    turn_to,
)
from worldbatch.drive.tables import CYCLED_LIGHTS, FAR, Model, State
from worldbatch.jit import simd
from worldbatch.jit.stage import stage

_TRIES = 4  # of a random start in one step
_BETWEEN_TRIES = 4  # steps, since to look for room takes as long as a car's whole step
_CYCLE_STARTS = 2**16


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
    scene = state.scene[world] = _draw_scene(model, state, world)
    frames = min(model.latest_start + 1, max(model.last_frame[scene] - model.init_steps, 1))
    state.start_frame[world] = model.init_steps + random.below(state, world, frames)
    state.is_mirrored[world] = random.uniform(state, world) < model.mirroring
    state.handedness[world] = -1 if state.is_mirrored[world] else 1
    if model.lasts_as_log:
        state.horizon[world] = max(model.last_frame[scene] - model.init_steps, 1)
    for at in range(first_body(model, world), first_body(model, world + 1)):
        state.shown_until[at] = 0
    cycles = random.uniform(state, world) < model.cycling
    state.cycles[world] = cycles or model.light_timing == CYCLED_LIGHTS
    state.cycle_start[world] = random.below(state, world, _CYCLE_STARTS)
    for row in rows_of(model, world):
        state.stopped[row] = state.arrived[row] = False
        state.next_try[row] = 0
        if state.reset_wanted[world]:
            clear_events(model, state, row)


@stage
def clear_events(model: Model, state: State, row: int) -> None:
    state.in_contact[row] = (
        state.collided[row] and state.clock[model.world[row]] > state.began[row] + 1
    )
    state.collided[row] = state.off_road[row] = state.reached_goal[row] = False
    state.ran_red_light[row] = state.ran_stop_sign[row] = state.wrong_way[row] = False
    state.at_fault[row] = state.met_light[row] = state.met_stop_sign[row] = False


@stage
def _jitter(state: State, world: int, row: int, amount: simd.Vec) -> None:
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
        if not logged and not (model.added_cars and routes.has_lanes(model, scene)):
            return IDLE
        if not logged and not take_random_trip(model, state, world, row):
            continue
        is_jittered = model.jitter > 0 and tries_left > 0
        if is_jittered:
            _jitter(state, world, row, model.jitter)
        if _may_start(model, state, row, logged and state.clock[world] == 0, is_jittered):
            return STARTING
        if logged and model.jitter == 0:
            break
    return WAITING


@stage
def _may_start(model: Model, state: State, row: int, with_log: bool, is_jittered: bool) -> bool:
    """A car that starts with its log is where the others' logs expect it, however tight that is."""
    world = model.world[row]
    pose = pose_of(state, row)
    level = state.level[row]
    body = judged_body(model, state, row)
    if with_log and not is_jittered:
        is_free = not overlaps_core(model, state, world, row)
    elif with_log or not model.safe_spawning:
        is_free = not touches_body(model, state, world, pose, body, level, -1)
    else:
        is_logged = state.subject[row] >= 0
        is_free = has_room_for_car(model, state, world, (pose, body, level), is_logged)
    if not (is_free and state.keeps_to_road[row]):
        return is_free
    return not touches_edge(model, state.scene[world], pose, edge_body(model, state, row), level)


@stage
def take_bearings(model: Model, state: State, row: int) -> None:
    """Work out anew what a car that was put somewhere knows of its surroundings."""
    state.goal_distance[row] = distance_to_goal(state, row)
    state.partner_reach[row] = FAR
    state.signal_clearance[row] = 0
    state.broadphase_hit[row] = False


@stage
def set_off(model: Model, state: State, world: int, row: int) -> None:
    state.began[row] = state.clock[world]
    state.sideways[row] = state.speed[row] * state.yaw_rate[row]
    state.commanded[row, 0] = simd.clip(
        state.acceleration[row], dynamics.HARDEST_BRAKING, dynamics.HARDEST_ACCELERATION
    )
    hardest = dynamics.HARDEST_TURN
    state.commanded[row, 1] = simd.clip(state.sideways[row], -hardest, hardest)
    state.moved_x[row] = state.moved_y[row] = state.progress[row] = 0
    state.oncoming[row] = state.since_look[row] = 0
    state.initial_overlap[row] = True
    state.jerk[row] = state.sideways_jerk[row] = 0
    stop_lines.begin_trip(state, world, row)
    take_bearings(model, state, row)
    add_car(model, state, world, row)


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
            state.status[row] = find_start(model, state, world, row)
            if state.status[row] == STARTING:
                set_off(model, state, world, row)
            elif model.safe_spawning:
                state.next_try[row] = state.clock[world] + _BETWEEN_TRIES


@stage
def has_starters(model: Model, state: State, world: int) -> bool:
    starters = 0
    for row in rows_of(model, world):
        starters += state.status[row] == STARTING
    return starters > 0
