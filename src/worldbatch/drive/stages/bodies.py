"""Keeps each world's table of bodies: replayed objects and controlled cars, side by side."""

from numpy import float32 as f32

from worldbatch.core import lanes
from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.core.lanes import Lanes, Records
from worldbatch.core.stage import stage
from worldbatch.drive.geometry import record
from worldbatch.drive.stages.clearance import has_room_for_logged
from worldbatch.drive.stages.logs import entries_at, frame_of, logged_body, logged_level
from worldbatch.drive.tables import STEP, Model, State

_LEAP = f32(1)  # metres


@stage
def pose_of(state: State, row: int) -> Records:
    return state.x[row], state.y[row], state.cos[row], state.sin[row]


@stage
def body_of(state: State, row: int) -> Records:
    velocity_x, velocity_y = state.speed[row] * state.cos[row], state.speed[row] * state.sin[row]
    return state.length[row] * f32(0.5), state.width[row] * f32(0.5), velocity_x, velocity_y


@stage
def first_body(model: Model, world: int) -> int:
    return max(world * model.capacity, 0)


@stage
def circles_at(state: State, first: int) -> tuple[Lanes, Lanes, Lanes]:
    x, y = lanes.load(state.circles, (0, first)), lanes.load(state.circles, (1, first))
    return x, y, lanes.load(state.circles, (2, first))


@stage
def levels_at(state: State, first: int) -> Lanes:
    return lanes.load(state.circles, (3, first))


@stage
def logged_rows(model: Model, state: State, world: int) -> int:
    """Return how many of a world's first rows drive objects of its scene."""
    rows = model.first_row[world + 1] - model.first_row[world]
    return int(min(rows, model.agent_count[state.scene[world]]))


@stage
def row_of_body(model: Model, state: State, world: int, at: int) -> int:
    """Return the row that drives a body, or -1."""
    owner, scene = int(state.owners[at]), state.scene[world]
    if owner < 0:
        return ~owner
    if owner >= model.object_count[scene]:
        return -1
    seat = model.seats[model.first_object[scene] + owner]
    return (
        int(model.first_row[world] + seat) if 0 <= seat < logged_rows(model, state, world) else -1
    )


@stage
def _bound(body: Records) -> Lanes:
    """Return a radius round a box and its last move. It takes no root, and so errs upward."""
    radius = lanes.maximum(body[0], body[1]) + f32(0.42) * lanes.minimum(body[0], body[1])
    return radius + (abs(body[2]) + abs(body[3])) * STEP


@stage
def put_body(state: State, at: int, owner: int, pose: Records, body: Records, level: Lanes) -> None:
    state.owners[at] = owner
    state.circles[0, at], state.circles[1, at] = pose[0], pose[1]
    state.circles[2, at], state.circles[3, at] = _bound(body), level
    state.poses[at, 0], state.poses[at, 1], state.poses[at, 2], state.poses[at, 3] = pose
    state.bodies[at, 0], state.bodies[at, 1], state.bodies[at, 2], state.bodies[at, 3] = body


@stage
def add_car(model: Model, state: State, world: int, row: int) -> None:
    subject, place = state.subject[row], state.body_count[world]
    at, owner = first_body(model, world) + max(place, 0), subject if subject >= 0 else ~row
    put_body(state, at, owner, pose_of(state, row), body_of(state, row), state.level[row])
    state.body[row], state.body_count[world] = place, place + 1


@stage
def gather_bodies(model: Model, state: State, world: int) -> None:
    scene, first, count = state.scene[world], first_body(model, world), 0
    objects, rows = max(model.first_object[scene], 0), logged_rows(model, state, world)
    for entry in entries_at(model, scene, frame_of(state, world)):
        index = int(model.log_objects[entry])
        pose, body = record(model.log_poses, entry), logged_body(model, objects + index, entry)
        # The next object overwrites one that does not replay. That is cheaper than a branch.
        put_body(state, first + max(count, 0), index, pose, body, logged_level(model, entry))
        count += model.seats[objects + index] >= rows
    state.body_count[world] = count
    if model.safe_arrivals and not model.follows_log:
        _hold_back_arrivals(model, state, world)
    for row in rows_of(model, world):
        if state.status[row] >= LIVE and state.unseen[row]:
            state.body[row] = -1
        elif state.status[row] >= LIVE or state.stopped[row]:
            add_car(model, state, world, row)


@stage
def _hold_back_arrivals(model: Model, state: State, world: int) -> None:
    """Take out of the list the replayed objects that were absent, and have no room to appear."""
    first, clock = first_body(model, world), state.clock[world]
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
    pose, body = record(state.poses, last), record(state.bodies, last)
    put_body(state, at, state.owners[last], pose, body, state.circles[3, last])
    return False


@stage
def find_leapers(model: Model, state: State, world: int) -> None:
    """Note whether a car has moved far from where its velocity would take it."""
    leap = f32(0)
    for row in rows_of(model, world):
        _, _, velocity_x, velocity_y = body_of(state, row)
        off = abs(state.moved_x[row] - velocity_x * STEP) + abs(
            state.moved_y[row] - velocity_y * STEP
        )
        leap = lanes.maximum(leap, off if state.status[row] == LIVE else f32(0))
    state.has_leaper[world] = leap > _LEAP


@stage
def has_stale_bodies(model: Model, state: State, world: int) -> bool:
    return bool(state.rows_left[world])
