"""Finds what happened to each car in a step, and whether that ends its episode.

Judging takes several short launches. A CPU then works on several rows at once, and waits less for
the road grid and for branches that it guessed wrong.
"""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.drive.geometry import squared_distance_to_segment
from worldbatch.drive.stages.bodies import first_body, pose_of
from worldbatch.drive.stages.collision import (
    edge_body,
    may_need_sweep,
    sweeps_edge,
    touchable_edges,
    touches_listed_edge,
)
from worldbatch.drive.stages.contacts import find_contact, may_touch
from worldbatch.drive.stages.direction import judge_direction
from worldbatch.drive.stages.starts import clear_events
from worldbatch.drive.stages.stop_lines import judge_crossing, nears_line
from worldbatch.drive.stages.trips import distance_to_goal
from worldbatch.drive.tables import DRIVE_ON, IGNORE, STOP, Model, State
from worldbatch.jit.stage import Stage, always, per_row, stage


@stage
def is_judged(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == LIVE and not state.unseen[row])


@stage
def is_judged_vehicle(model: Model, state: State, row: int) -> bool:
    return bool(is_judged(model, state, row) and state.keeps_to_road[row])


@stage
def judge_goal(model: Model, state: State, row: int) -> None:
    """Clear the last step's events, and find whether a car has come to its goal."""
    clear_events(model, state, row)
    state.progress[row] = 0
    state.doubtful[row] = False
    state.broadphase_hit[row] = False
    if not is_judged(model, state, row):
        return
    distance = distance_to_goal(state, row)
    radius = model.goal_radius
    state.progress[row] = state.goal_distance[row] - distance
    state.goal_distance[row] = distance
    half_x = state.moved_x[row] * f32(0.5)
    half_y = state.moved_y[row] * f32(0.5)
    if distance < radius + f32(2) * (abs(half_x) + abs(half_y)) and not state.arrived[row]:
        path = state.x[row] - half_x, state.y[row] - half_y, half_x, half_y
        missed_by = squared_distance_to_segment(state.goal_x[row], state.goal_y[row], path)
        state.arrived[row] = state.reached_goal[row] = missed_by < radius * radius


@stage
def find_edges(model: Model, state: State, row: int) -> None:
    listing = touchable_edges(model, state.scene[model.world[row]], pose_of(state, row))
    state.touchable[row, 0], state.touchable[row, 1] = listing


@stage
def judge_bodies(model: Model, state: State, row: int) -> None:
    state.broadphase_hit[row] = may_touch(model, state, row)
    state.initial_overlap[row] &= state.broadphase_hit[row]


@stage
def is_broadphase_hit(model: Model, state: State, row: int) -> bool:
    return bool(state.broadphase_hit[row])


@stage
def judge_contact(model: Model, state: State, row: int) -> None:
    state.collided[row], state.at_fault[row], state.initial_overlap[row] = find_contact(
        model, state, row
    )


@stage
def judge_edges(model: Model, state: State, row: int) -> None:
    scene = state.scene[model.world[row]]
    pose = pose_of(state, row)
    listing = (state.touchable[row, 0], state.touchable[row, 1])
    body = edge_body(model, state, row)
    state.off_road[row] = touches_listed_edge(model, scene, listing, pose, body)


@stage
def mark_doubtful(model: Model, state: State, row: int) -> None:
    """Rare cases are only marked here. Their code would slow a stage even where it never runs."""
    scene = state.scene[model.world[row]]
    pose = pose_of(state, row)
    near_line = model.signal_count[scene] > 0 and nears_line(state, row)
    body = edge_body(model, state, row)
    state.doubtful[row] = near_line or may_need_sweep(model, state, scene, row, pose, body)


@stage
def is_doubtful(model: Model, state: State, row: int) -> bool:
    return bool(state.doubtful[row])


@stage
def judge_closely(model: Model, state: State, row: int) -> None:
    world = model.world[row]
    scene = state.scene[world]
    pose = pose_of(state, row)
    body = edge_body(model, state, row)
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


LAUNCHES = (
    per_row(judge_goal, always),
    per_row(find_edges, is_judged_vehicle),
    per_row(judge_bodies, is_judged),
    per_row(judge_contact, is_broadphase_hit),
    per_row(judge_direction, is_judged_vehicle),
    per_row(judge_edges, is_judged_vehicle),
    per_row(mark_doubtful, is_judged_vehicle),
    per_row(judge_closely, is_doubtful),
)
TERMINATIONS: dict[str, Stage] = {"goal": last_goal, "infraction": infraction}
