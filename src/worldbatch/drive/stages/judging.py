"""Finds what happened to each car in a step, and whether that ends its episode."""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.core.stage import Stage, stage
from worldbatch.drive.geometry import squared_distance_to_segment
from worldbatch.drive.stages.bodies import first_body, pose_of
from worldbatch.drive.stages.collision import (
    judged_body,
    may_need_sweep,
    sweeps_edge,
    touches_body,
    touches_listed_edge,
)
from worldbatch.drive.stages.signals import judge_crossing, nears_line
from worldbatch.drive.stages.starts import clear_events
from worldbatch.drive.stages.trips import distance_to_goal
from worldbatch.drive.tables import DRIVE_ON, IGNORE, STOP, Model, State


@stage
def judge_car(model: Model, state: State, row: int) -> None:
    """Clear a row's events, and find them anew if its car drives.

    Rare cases are only marked here. Their code would slow this stage even where it never runs.
    """
    clear_events(state, row)
    state.progress[row], state.doubtful[row] = 0, False
    if state.status[row] != LIVE or state.unseen[row]:
        return
    world = model.world[row]
    scene = state.scene[world]
    pose, body, level = pose_of(state, row), judged_body(model, state, row), state.level[row]
    state.collided[row] = touches_body(model, state, world, pose, body, level, state.body[row])
    if state.keeps_to_road[row]:
        state.off_road[row] = touches_listed_edge(model, scene, pose, body)
        near_line = model.signal_count[scene] > 0 and nears_line(state, row)
        state.doubtful[row] = near_line or may_need_sweep(model, state, scene, row, pose, body)
    _judge_goal(model, state, row)


@stage
def is_doubtful(model: Model, state: State, row: int) -> bool:
    return bool(state.doubtful[row])


@stage
def judge_closely(model: Model, state: State, row: int) -> None:
    world = model.world[row]
    scene, pose, body = state.scene[world], pose_of(state, row), judged_body(model, state, row)
    if may_need_sweep(model, state, scene, row, pose, body):
        state.off_road[row] = sweeps_edge(model, state, scene, row)
    judge_crossing(model, state, world, row)


@stage
def stop_offender(model: Model, state: State, row: int) -> None:
    if sternest_response(model, state, row) == STOP:
        at = first_body(model, model.world[row]) + state.body[row]
        state.stopped[row] = True
        state.speed[row] = state.bodies[at, 2] = state.bodies[at, 3] = 0


@stage
def _judge_goal(model: Model, state: State, row: int) -> None:
    distance, radius = distance_to_goal(state, row), model.goal_radius
    state.progress[row], state.goal_distance[row] = state.goal_distance[row] - distance, distance
    half_x, half_y = state.moved_x[row] * f32(0.5), state.moved_y[row] * f32(0.5)
    if distance < radius + f32(2) * (abs(half_x) + abs(half_y)) and not state.arrived[row]:
        path = state.x[row] - half_x, state.y[row] - half_y, half_x, half_y
        missed_by = squared_distance_to_segment(state.goal_x[row], state.goal_y[row], path)
        state.arrived[row] = state.reached_goal[row] = missed_by < radius * radius


@stage
def sternest_response(model: Model, state: State, row: int) -> int:
    """Return the sternest response that the last step's infractions call for."""
    return int(
        max(
            model.collision_response if state.collided[row] else IGNORE,
            model.off_road_response if state.off_road[row] else IGNORE,
            model.red_light_response if state.ran_red_light[row] else IGNORE,
        )
    )


@stage
def infraction(model: Model, state: State, row: int) -> bool:
    return sternest_response(model, state, row) != IGNORE


@stage
def last_goal(model: Model, state: State, row: int) -> bool:
    return bool(state.arrived[row] and model.goal_response != DRIVE_ON)


TERMINATIONS: dict[str, Stage] = {"goal": last_goal, "infraction": infraction}
