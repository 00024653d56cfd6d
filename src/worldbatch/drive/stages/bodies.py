"""Keeps each world's table of bodies: replayed objects and controlled cars, side by side."""

from numpy import float32 as f32

from worldbatch.core import lanes
from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.core.lanes import Lanes, Records
from worldbatch.core.stage import stage
from worldbatch.drive.geometry import record
from worldbatch.drive.stages.logs import entries_at, frame_of, logged_body, logged_level
from worldbatch.drive.tables import Model, State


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
def put_body(state: State, at: int, owner: int, pose: Records, body: Records, level: Lanes) -> None:
    state.owners[at] = owner
    state.circles[0, at], state.circles[1, at] = pose[0], pose[1]
    state.circles[2, at], state.circles[3, at] = body[0] + body[1], level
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
    for row in rows_of(model, world):
        if state.status[row] >= LIVE and state.unseen[row]:
            state.body[row] = -1
        elif state.status[row] >= LIVE or state.stopped[row]:
            add_car(model, state, world, row)


@stage
def has_stale_bodies(model: Model, state: State, world: int) -> bool:
    return bool(state.rows_left[world])
