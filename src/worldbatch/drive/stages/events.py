"""Finds each car's events in a step (goals and infractions), and whether they end its episode.

This takes several short launches. A CPU then works on several rows at once, and waits less for the
road grid and for mispredicted branches.
"""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.drive.geometry import Segment, squared_distance_to_segment
from worldbatch.drive.stages.boxes import first_box, pose_of
from worldbatch.drive.stages.collision import (
    edge_box,
    find_contact,
    may_need_sweep,
    may_touch,
    sweeps_edge,
    touchable_edges,
    touches_listed_edge,
)
from worldbatch.drive.stages.starts import clear_events, distance_to_goal
from worldbatch.drive.stages.violations import check_stop_lines, check_wrong_way, nears_line
from worldbatch.drive.tables import GoalResponse, InfractionResponse, Model, State
from worldbatch.jit.stage import Stage, always, per_row, stage


@stage
def is_present(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == LIVE and not state.unseen[row])


@stage
def is_present_vehicle(model: Model, state: State, row: int) -> bool:
    return bool(is_present(model, state, row) and state.is_vehicle[row])


@stage
def check_goal(model: Model, state: State, row: int) -> None:
    """Clear the last step's events, and find whether a car has come to its goal."""
    clear_events(model, state, row)
    state.progress[row] = 0
    state.needs_exact_check[row] = False
    state.broadphase_hit[row] = False
    if not is_present(model, state, row):
        return
    distance = distance_to_goal(state, row)
    radius = model.goal_radius
    state.progress[row] = state.goal_distance[row] - distance
    state.goal_distance[row] = distance
    half_x = state.moved_x[row] * f32(0.5)
    half_y = state.moved_y[row] * f32(0.5)
    if distance < radius + f32(2) * (abs(half_x) + abs(half_y)) and not state.arrived[row]:
        path = Segment(state.x[row] - half_x, state.y[row] - half_y, half_x, half_y)
        missed_by = squared_distance_to_segment(state.goal_x[row], state.goal_y[row], path)
        state.arrived[row] = state.reached_goal[row] = missed_by < radius * radius


@stage
def edge_broadphase(model: Model, state: State, row: int) -> None:
    start, count = touchable_edges(model, state.scene[model.world[row]], pose_of(state, row))
    state.touchable_start[row] = start
    state.touchable_count[row] = count


@stage
def box_broadphase(model: Model, state: State, row: int) -> None:
    state.broadphase_hit[row] = may_touch(model, state, row)
    state.initial_overlap[row] &= state.broadphase_hit[row]


@stage
def is_broadphase_hit(model: Model, state: State, row: int) -> bool:
    return bool(state.broadphase_hit[row])


@stage
def box_narrowphase(model: Model, state: State, row: int) -> None:
    contact = find_contact(model, state, row)
    state.collided[row] = contact.collided
    state.at_fault[row] = contact.at_fault
    state.initial_overlap[row] = contact.initial_overlap


@stage
def edge_narrowphase(model: Model, state: State, row: int) -> None:
    scene = state.scene[model.world[row]]
    pose = pose_of(state, row)
    start = state.touchable_start[row]
    count = state.touchable_count[row]
    box = edge_box(model, state, row)
    state.off_road[row] = touches_listed_edge(model, scene, start, count, pose, box)


@stage
def flag_exact_check(model: Model, state: State, row: int) -> None:
    """Only flag the rare cases. Their code would slow this stage even where it never runs."""
    scene = state.scene[model.world[row]]
    pose = pose_of(state, row)
    near_line = model.signal_count[scene] > 0 and nears_line(state, row)
    box = edge_box(model, state, row)
    state.needs_exact_check[row] = near_line or may_need_sweep(model, state, scene, row, pose, box)


@stage
def needs_exact_check(model: Model, state: State, row: int) -> bool:
    return bool(state.needs_exact_check[row])


@stage
def exact_check(model: Model, state: State, row: int) -> None:
    """Sweep the box against the road edges if need be, and test the stop lines."""
    world = model.world[row]
    scene = state.scene[world]
    pose = pose_of(state, row)
    box = edge_box(model, state, row)
    if may_need_sweep(model, state, scene, row, pose, box):
        state.off_road[row] = sweeps_edge(model, state, scene, row)
    check_stop_lines(model, state, world, row)


@stage
def stop_offender(model: Model, state: State, row: int) -> None:
    if strongest_response(model, state, row) == InfractionResponse.STOP:
        at = first_box(model, model.world[row]) + state.box_index[row]
        state.stopped[row] = True
        state.speed[row] = 0
        state.boxes[at, 2] = state.boxes[at, 3] = 0  # its velocity


@stage
def _calls_for(model: Model, state: State, row: int, response: InfractionResponse) -> bool:
    return bool(
        (state.collided[row] & (model.collision_response == response))
        | (state.off_road[row] & (model.off_road_response == response))
        | (state.ran_red_light[row] & (model.red_light_response == response))
        | (state.ran_stop_sign[row] & (model.stop_sign_response == response))
        | (state.wrong_way[row] & (model.wrong_way_response == response))
    )


@stage
def strongest_response(model: Model, state: State, row: int) -> InfractionResponse:
    """Return the strongest response that the last step's infractions call for."""
    if _calls_for(model, state, row, InfractionResponse.REMOVE):
        return InfractionResponse.REMOVE
    if _calls_for(model, state, row, InfractionResponse.STOP):
        return InfractionResponse.STOP
    return InfractionResponse.IGNORE


@stage
def infraction(model: Model, state: State, row: int) -> bool:
    return strongest_response(model, state, row) != InfractionResponse.IGNORE


@stage
def last_goal(model: Model, state: State, row: int) -> bool:
    return bool(state.arrived[row] and model.goal_response != GoalResponse.DRIVE_ON)


LAUNCHES = (
    per_row(check_goal, always),
    per_row(edge_broadphase, is_present_vehicle),
    per_row(box_broadphase, is_present),
    per_row(box_narrowphase, is_broadphase_hit),
    per_row(check_wrong_way, is_present_vehicle),
    per_row(edge_narrowphase, is_present_vehicle),
    per_row(flag_exact_check, is_present_vehicle),
    per_row(exact_check, needs_exact_check),
)
TERMINATIONS: dict[str, Stage] = {"goal": last_goal, "infraction": infraction}
