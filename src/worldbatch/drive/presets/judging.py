"""Turns what a car touches into the events of a step, as both peers do."""

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.presets.tables import Model, State
from worldbatch.drive.stages.bodies import first_body
from worldbatch.drive.stages.contacts import find_contact
from worldbatch.drive.stages.direction import judge_direction
from worldbatch.drive.stages.starts import clear_events
from worldbatch.drive.stages.stop_lines import judge_crossing, nears_line
from worldbatch.drive.stages.trips import distance_to_goal
from worldbatch.jit.stage import stage


@stage
def is_driving(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == LIVE and not state.leaving[row])


@stage
def note_events(model: Model, state: State, row: int) -> None:
    """Clear a row's events, and find those of a live one. A goal counts at the step's end alone."""
    clear_events(model, state, row)
    state.progress[row] = 0
    state.first_goal[row] = False
    state.doubtful[row] = False
    if state.status[row] != LIVE or state.unseen[row]:
        return
    state.collided[row] = state.touches_other[row]
    state.off_road[row] = state.touches_road[row]
    if state.leaving[row]:
        return
    if state.collided[row]:
        state.initial_overlap[row] = False
        state.at_fault[row] = not state.in_contact[row] and find_contact(model, state, row)[1]
    if state.keeps_to_road[row]:
        judge_direction(model, state, row)
    distance = distance_to_goal(state, row)
    state.progress[row] = state.goal_distance[row] - distance
    state.goal_distance[row] = distance
    if state.respawned[row] or not state.arrived[row]:
        state.arrived[row] = state.reached_goal[row] = distance < model.goal_radius
        state.first_goal[row] = state.reached_goal[row] and not state.respawned[row]
    if state.keeps_to_road[row] and model.signal_count[state.scene[model.world[row]]] > 0:
        state.doubtful[row] = nears_line(state, row)


@stage
def judge_stop_lines(model: Model, state: State, row: int) -> None:
    """Neither peer knows lights or signs, but their rates can be told all the same."""
    judge_crossing(model, state, model.world[row], row)


@stage
def report_contacts(model: Model, state: State, world: int) -> None:
    """Let `agents()` show for the controlled cars what the peer's rules found."""
    for row in rows_of(model, world):
        if state.body[row] >= 0 and state.status[row] >= LIVE:
            at = first_body(model, world) + state.body[row]
            state.body_collided[at] = state.touches_other[row]
            state.body_off_road[at] = state.touches_road[row]
