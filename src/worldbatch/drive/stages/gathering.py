"""Lists the boxes that are present in each world, anew in every step."""

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.geometry import box_at, pose_at
from worldbatch.drive.stages.boxes import add_car, first_box, logged_rows, put_box
from worldbatch.drive.stages.logs import entries_at, frame_of, logged_box, logged_ground_z
from worldbatch.drive.stages.spawning import has_room_for_logged
from worldbatch.drive.tables import Model, State
from worldbatch.jit.stage import stage


@stage
def gather_boxes(model: Model, state: State, world: int) -> None:
    """List a world's replayed objects, and then the cars of its rows."""
    scene = state.scene[world]
    first = first_box(model, world)
    count = 0
    objects = max(model.first_object[scene], 0)
    rows = logged_rows(model, state, world)
    for entry in entries_at(model, scene, frame_of(state, world)):
        index = int(model.log_objects[entry])
        pose = pose_at(model.log_poses, entry)
        box = logged_box(model, objects + index, entry)
        # The next object overwrites one that does not replay. That is cheaper than a branch.
        put_box(
            model, state, first + max(count, 0), index, pose, box, logged_ground_z(model, entry)
        )
        count += model.row_of_object[objects + index] >= rows
    state.box_count[world] = count
    if model.safe_spawning and not model.follows_log:
        _hold_back_arrivals(model, state, world)
    for row in rows_of(model, world):
        if state.status[row] >= LIVE and state.unseen[row]:
            state.box_index[row] = -1
        elif state.status[row] >= LIVE or state.stopped[row]:
            add_car(model, state, world, row)


@stage
def _hold_back_arrivals(model: Model, state: State, world: int) -> None:
    """Take out of the list the replayed objects that were absent, and have no room to appear."""
    first = first_box(model, world)
    clock = state.clock[world]
    for at in range(first + state.box_count[world] - 1, first - 1, -1):
        shown = first + max(state.owners[max(at, 0)], 0)
        if state.shown_until[shown] >= clock or _admit(model, state, world, at):
            state.shown_until[shown] = clock + 1


@stage(inline=False)
def _admit(model: Model, state: State, world: int, at: int) -> bool:
    if has_room_for_logged(model, state, world, at):
        return True
    state.box_count[world] -= 1
    last = first_box(model, world) + state.box_count[world]
    pose = pose_at(state.poses, last)
    box = box_at(state.boxes, last)
    put_box(model, state, at, state.owners[last], pose, box, state.box_ground_z[last])
    return False


@stage
def has_stale_boxes(model: Model, state: State, world: int) -> bool:
    return bool(state.rows_left[world])
