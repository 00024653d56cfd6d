"""Lists the bodies that are present in each world, anew in every step."""

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.geometry import record
from worldbatch.drive.stages.bodies import add_car, first_body, logged_rows, put_body
from worldbatch.drive.stages.logs import entries_at, frame_of, logged_body, logged_level
from worldbatch.drive.stages.spawning import has_room_for_logged
from worldbatch.drive.tables import Model, State
from worldbatch.jit.stage import stage


@stage
def gather_bodies(model: Model, state: State, world: int) -> None:
    scene = state.scene[world]
    first = first_body(model, world)
    count = 0
    objects = max(model.first_object[scene], 0)
    rows = logged_rows(model, state, world)
    for entry in entries_at(model, scene, frame_of(state, world)):
        index = int(model.log_objects[entry])
        pose = record(model.log_poses, entry)
        body = logged_body(model, objects + index, entry)
        # The next object overwrites one that does not replay. That is cheaper than a branch.
        put_body(state, first + max(count, 0), index, pose, body, logged_level(model, entry))
        count += model.seats[objects + index] >= rows
    state.body_count[world] = count
    if model.safe_spawning and not model.follows_log:
        _hold_back_arrivals(model, state, world)
    for row in rows_of(model, world):
        if state.status[row] >= LIVE and state.unseen[row]:
            state.body[row] = -1
        elif state.status[row] >= LIVE or state.stopped[row]:
            add_car(model, state, world, row)


@stage
def _hold_back_arrivals(model: Model, state: State, world: int) -> None:
    """Take out of the list the replayed objects that were absent, and have no room to appear."""
    first = first_body(model, world)
    clock = state.clock[world]
    for at in range(first + state.body_count[world] - 1, first - 1, -1):
        shown = first + max(state.owners[max(at, 0)], 0)
        if state.shown_until[shown] >= clock or _admit(model, state, world, at):
            state.shown_until[shown] = clock + 1


@stage(inline=False)
def _admit(model: Model, state: State, world: int, at: int) -> bool:
    if has_room_for_logged(model, state, world, at):
        return True
    state.body_count[world] -= 1
    last = first_body(model, world) + state.body_count[world]
    pose = record(state.poses, last)
    body = record(state.bodies, last)
    put_body(state, at, state.owners[last], pose, body, state.circles[3, last])
    return False


@stage
def has_stale_bodies(model: Model, state: State, world: int) -> bool:
    return bool(state.rows_left[world])
