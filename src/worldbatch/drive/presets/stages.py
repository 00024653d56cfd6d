"""The stages that both presets share: their actions, their order of boxes, and their events.

Both peers' bicycles forget the sign of the speed in each step, so no car keeps reversing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core.episodes import IDLE, LIVE, STARTING, rows_of
from worldbatch.drive.geometry import Box, magnitude, pose_at
from worldbatch.drive.presets.tables import NOWHERE, Model, State
from worldbatch.drive.stages import StepStages, dynamics, experts, starts
from worldbatch.drive.stages.boxes import add_car, first_box, logged_rows, put_box
from worldbatch.drive.stages.collision import find_contact
from worldbatch.drive.stages.events import needs_exact_check
from worldbatch.drive.stages.logs import entries_at, find_entry, logged_box, logged_ground_z
from worldbatch.drive.stages.starts import clear_events, distance_to_goal, take_logged_trip
from worldbatch.drive.stages.violations import check_stop_lines, check_wrong_way, nears_line
from worldbatch.drive.tables import NoRow, TrafficMode
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Launch, Stage, always, per_row, per_world, stage
from worldbatch.jit.tables import Floats


class Steering(NamedTuple):
    """What a steering angle does to a kinematic bicycle."""

    slip_cos: Vec
    slip_sin: Vec
    turn: Vec  # radians for each wheelbase of the way


def action_reader(steering_of: Stage) -> Stage:
    """Return a stage that decodes a row's action into an acceleration and a `Steering`."""

    @stage
    def read_action(model: Model, state: State, row: int) -> tuple[Vec, Steering]:
        if model.continuous:
            acceleration = dynamics.control(model, state, row, 0)
            cos, sin, turn = steering_of(dynamics.control(model, state, row, 1))
        else:
            index = max(int(state.action[row, 0]), 0)
            choices = len(model.steer_grid)
            acceleration = model.accel_grid[index // choices]
            cos = model.steer_effects[index % choices, 0]
            sin = model.steer_effects[index % choices, 1]
            turn = model.steer_effects[index % choices, 2]
        mirror_sign = state.mirror_sign[model.world[row]]
        return acceleration, Steering(cos, sin * mirror_sign, turn * mirror_sign)

    return read_action


@stage
def inverse_preset_bicycle(model: Model, state: State, row: int) -> None:
    """Find the action that follows the log."""
    wheelbase = dynamics.wheelbase(model, state, row)
    acceleration, steering = experts.bicycle_controls(model, state, row, wheelbase)
    if model.continuous:
        experts.set_expert_control(model, state, row, 0, acceleration)
        experts.set_expert_control(model, state, row, 1, steering)
        return
    steering *= state.mirror_sign[model.world[row]]
    accel = _nearest_choice(model.accel_grid, acceleration)
    steer = _nearest_choice(model.steer_grid, steering)
    state.expert_action[row, 0] = accel * len(model.steer_grid) + steer


@stage
def _nearest_choice(grid: Floats, value: Vec) -> int:
    best = 0
    for choice in range(len(grid)):
        if abs(grid[choice] - value) < abs(grid[best] - value):
            best = choice
    return best


@stage
def reset_agents(model: Model, state: State, world: int) -> None:
    scene = state.scene[world]
    first = first_box(model, world)
    for at in range(first, first + model.object_count[scene]):
        state.start_entries[at] = -1
        state.gone[at] = False
    for entry in entries_at(model, scene, state.start_frame[world]):
        state.start_entries[first + model.log_objects[entry]] = entry


@stage
def take_logged_speed(model: Model, state: State, row: int, entry: int) -> None:
    if model.starts_forward:
        state.speed[row] = magnitude(model.log_velocities[entry, 0], model.log_velocities[entry, 1])


@stage
def start_cars(model: Model, state: State, world: int) -> None:
    """Start a world's logged cars whatever they touch. Any other start waits for a clear place."""
    is_exact = state.clock[world] == 0 and model.jitter == 0
    for row in rows_of(model, world):
        if state.status[row] != STARTING:
            continue
        state.arrived[row] = state.unseen[row] = state.leaving[row] = state.respawned[row] = False
        if state.stopped[row]:
            state.status[row] = IDLE
        elif is_exact and take_logged_trip(model, state, world, row):
            entry = state.start_entries[first_box(model, world) + state.object_index[row]]
            take_logged_speed(model, state, row, entry)
        else:
            state.status[row] = starts.find_start(model, state, world, row)
        if state.status[row] == STARTING:
            starts.begin_episode(model, state, world, row)


@stage
def hide(state: State, at: int) -> None:
    """Move a box's circle away. Whatever looks for boxes goes by their circles."""
    state.circle_x[at] = NOWHERE


@stage
def _add_row(model: Model, state: State, world: int, row: int, least_status: int) -> None:
    is_away = state.unseen[row] or state.leaving[row]
    if (state.status[row] >= least_status and not is_away) or state.stopped[row]:
        add_car(model, state, world, row)
        if state.respawned[row]:
            hide(state, first_box(model, world) + state.box_index[row])


@stage
def _add_logged(model: Model, state: State, world: int, index: int) -> None:
    scene = state.scene[world]
    first = first_box(model, world)
    at = model.first_object[scene] + index
    entry = state.start_entries[first + index]
    is_frozen = model.row_of_object[at] == NoRow.FROZEN
    is_solid = True
    if model.frozen_fade or not is_frozen:
        frame = state.start_frame[world] + max(state.clock[world] - model.replay_lag, 0)
        now = find_entry(model, scene, frame, index)
        entry = entry if is_frozen else now
        is_solid = now >= 0
    if entry < 0:
        state.gone[first + index] = model.gaps_are_final
        return
    box = logged_box(model, at, entry)
    place = first + state.box_count[world]
    if is_frozen or model.hides_logged_speed:
        box = Box(box.half_length, box.half_width, f32(0), f32(0))
    put_box(
        model,
        state,
        place,
        index,
        pose_at(model.log_poses, entry),
        box,
        logged_ground_z(model, entry),
    )
    if not is_solid:
        state.circle_radius[place] = -NOWHERE
    state.box_count[world] += 1


@stage
def _is_traffic(model: Model, state: State, world: int, index: int) -> bool:
    slots = model.traffic_slots
    return bool(slots > 0 and state.traffic_modes[world * slots + index] != TrafficMode.UNUSED)


@stage(inline=False)
def _gather(model: Model, state: State, world: int, least_status: int) -> None:
    scene = state.scene[world]
    rows = logged_rows(model, state, world)
    objects = max(model.first_object[scene], 0)
    state.box_count[world] = 0
    for row in rows_of(model, world):
        state.box_index[row] = -1
    for at in range(objects, objects + model.created_count[scene]):
        index = max(model.created[at], 0)
        row_in_world = model.row_of_object[objects + index]
        is_gone = state.gone[first_box(model, world) + index]
        if (
            0 <= row_in_world < rows
            and state.object_index[model.first_row[world] + row_in_world] == index
        ):
            _add_row(model, state, world, model.first_row[world] + row_in_world, least_status)
        elif row_in_world >= rows and not (is_gone or _is_traffic(model, state, world, index)):
            _add_logged(model, state, world, index)
    for row in rows_of(model, world):
        if state.object_index[row] < 0:
            _add_row(model, state, world, row, least_status)


@stage
def gather_agents(model: Model, state: State, world: int) -> None:
    _gather(model, state, world, int(LIVE))


@stage
def gather_with_starters(model: Model, state: State, world: int) -> None:
    """Give the cars that have just started their places in the order."""
    _gather(model, state, world, int(STARTING))


@stage
def is_driving(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == LIVE and not state.leaving[row])


@stage
def note_events(model: Model, state: State, row: int) -> None:
    """Clear a row's events, and find those of a live one. A goal counts at the step's end alone."""
    clear_events(model, state, row)
    state.progress[row] = 0
    state.first_goal[row] = False
    state.needs_exact_check[row] = False
    if state.status[row] != LIVE or state.unseen[row]:
        return
    state.collided[row] = state.touches_other[row]
    state.off_road[row] = state.touches_road[row]
    if state.leaving[row]:
        return
    if state.collided[row]:
        state.initial_overlap[row] = False
        is_new = not state.in_contact[row]
        state.at_fault[row] = is_new and find_contact(model, state, row).at_fault
    if state.is_vehicle[row]:
        check_wrong_way(model, state, row)
    distance = distance_to_goal(state, row)
    state.progress[row] = state.goal_distance[row] - distance
    state.goal_distance[row] = distance
    if state.respawned[row] or not state.arrived[row]:
        state.arrived[row] = state.reached_goal[row] = distance < model.goal_radius
        state.first_goal[row] = state.reached_goal[row] and not state.respawned[row]
    if state.is_vehicle[row] and model.signal_count[state.scene[model.world[row]]] > 0:
        state.needs_exact_check[row] = nears_line(state, row)


@stage
def check_signals(model: Model, state: State, row: int) -> None:
    """Neither peer knows lights or signs, but their rates can be told all the same."""
    check_stop_lines(model, state, model.world[row], row)


@stage
def report_contacts(model: Model, state: State, world: int) -> None:
    """Let `agents()` show for the controlled cars what the peer's rules found."""
    for row in rows_of(model, world):
        if state.box_index[row] >= 0 and state.status[row] >= LIVE:
            at = first_box(model, world) + state.box_index[row]
            state.box_collided[at] = state.touches_other[row]
            state.box_off_road[at] = state.touches_road[row]


def step_stages(
    find_contacts: Stage,
    *,
    before_moving: Sequence[Launch] = (),
    after_contacts: Sequence[Launch] = (),
    ghosts: Sequence[Launch] = (),
) -> StepStages:
    """Return a preset's places in the step. `find_contacts` writes what a car touches."""
    return StepStages(
        after_world_start=[per_world(reset_agents)],
        gather=gather_agents,
        start_cars=start_cars,
        gather_with_starters=gather_with_starters,
        after_starts=[per_row(find_contacts), *after_contacts],
        before_moving=before_moving,
        is_moving=is_driving,
        is_continuous=False,
        events=[
            per_row(find_contacts, is_driving),
            *after_contacts,
            per_row(note_events, always),
            per_row(check_signals, needs_exact_check),
        ],
        ghosts=ghosts,
        after_inspection=[per_world(report_contacts)],
    )
