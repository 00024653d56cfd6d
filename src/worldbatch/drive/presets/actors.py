"""Starts a preset's actors, and lists them among the bodies in their peer's order."""

from numpy import float32 as f32

from worldbatch.core.episodes import IDLE, LIVE, STARTING, rows_of
from worldbatch.drive.geometry import magnitude, record
from worldbatch.drive.presets.tables import FROZEN, NOWHERE, Model, State
from worldbatch.drive.stages import starts
from worldbatch.drive.stages.bodies import add_car, first_body, logged_rows, put_body
from worldbatch.drive.stages.logs import entries_at, find_entry, logged_body, logged_level
from worldbatch.drive.stages.trips import take_logged_trip
from worldbatch.drive.tables import UNUSED
from worldbatch.jit.stage import stage


@stage
def enter_actors(model: Model, state: State, world: int) -> None:
    scene = state.scene[world]
    first = first_body(model, world)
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
            entry = state.start_entries[first_body(model, world) + state.subject[row]]
            take_logged_speed(model, state, row, entry)
        else:
            state.status[row] = starts.find_start(model, state, world, row)
        if state.status[row] == STARTING:
            starts.set_off(model, state, world, row)


@stage
def hide(state: State, at: int) -> None:
    """Move a body's circle away. Whatever looks for bodies goes by their circles."""
    state.circles[0, at] = NOWHERE


@stage
def _add_row(model: Model, state: State, world: int, row: int, least_status: int) -> None:
    is_away = state.unseen[row] or state.leaving[row]
    if (state.status[row] >= least_status and not is_away) or state.stopped[row]:
        add_car(model, state, world, row)
        if state.respawned[row]:
            hide(state, first_body(model, world) + state.body[row])


@stage
def _add_logged(model: Model, state: State, world: int, index: int) -> None:
    scene = state.scene[world]
    first = first_body(model, world)
    at = model.first_object[scene] + index
    entry = state.start_entries[first + index]
    is_frozen = model.seats[at] == FROZEN
    is_solid = True
    if model.frozen_fade or not is_frozen:
        frame = state.start_frame[world] + max(state.clock[world] - model.replay_lag, 0)
        now = find_entry(model, scene, frame, index)
        entry = entry if is_frozen else now
        is_solid = now >= 0
    if entry < 0:
        state.gone[first + index] = model.gaps_are_final
        return
    body = logged_body(model, at, entry)
    place = first + state.body_count[world]
    if is_frozen or model.hides_logged_speed:
        body = body[0], body[1], f32(0), f32(0)
    put_body(state, place, index, record(model.log_poses, entry), body, logged_level(model, entry))
    if not is_solid:
        state.circles[2, place] = -NOWHERE
    state.body_count[world] += 1


@stage
def _is_traffic(model: Model, state: State, world: int, index: int) -> bool:
    slots = model.traffic_slots
    return bool(slots > 0 and state.traffic_modes[world * slots + index] != UNUSED)


@stage(inline=False)
def _gather(model: Model, state: State, world: int, least_status: int) -> None:
    scene = state.scene[world]
    rows = logged_rows(model, state, world)
    objects = max(model.first_object[scene], 0)
    state.body_count[world] = 0
    for row in rows_of(model, world):
        state.body[row] = -1
    for actor in range(objects, objects + model.actor_count[scene]):
        index = max(model.actors[actor], 0)
        seat = model.seats[objects + index]
        is_gone = state.gone[first_body(model, world) + index]
        if 0 <= seat < rows and state.subject[model.first_row[world] + seat] == index:
            _add_row(model, state, world, model.first_row[world] + seat, least_status)
        elif seat >= rows and not (is_gone or _is_traffic(model, state, world, index)):
            _add_logged(model, state, world, index)
    for row in rows_of(model, world):
        if state.subject[row] < 0:
            _add_row(model, state, world, row, least_status)


@stage
def gather_actors(model: Model, state: State, world: int) -> None:
    _gather(model, state, world, int(LIVE))


@stage
def gather_with_starters(model: Model, state: State, world: int) -> None:
    """Give the cars that have just started their places in the order."""
    _gather(model, state, world, int(STARTING))
