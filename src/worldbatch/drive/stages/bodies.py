"""Keeps each world's table of bodies: replayed objects and controlled cars, side by side."""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.tables import LEVEL_GAP, STEP, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_LEAP = f32(1)  # metres


@stage
def pose_of(state: State, row: int) -> Records:
    return state.x[row], state.y[row], state.cos[row], state.sin[row]


@stage
def body_of(state: State, row: int) -> Records:
    velocity_x = state.speed[row] * state.cos[row]
    velocity_y = state.speed[row] * state.sin[row]
    return state.length[row] * f32(0.5), state.width[row] * f32(0.5), velocity_x, velocity_y


@stage
def first_body(model: Model, world: int) -> int:
    return max(world * model.capacity, 0)


@stage
def circles_at(state: State, first: int) -> tuple[Vec, Vec, Vec]:
    x = simd.load(state.circles, (0, first))
    y = simd.load(state.circles, (1, first))
    return x, y, simd.load(state.circles, (2, first))


@stage
def levels_at(state: State, first: int) -> Vec:
    return simd.load(state.circles, (3, first))


@stage
def is_level_with(model: Model, state: State, world: int, level: Vec, at: int) -> bool:
    is_flat = not model.is_layered[state.scene[world]]
    return bool(is_flat or abs(state.circles[3, at] - level) < LEVEL_GAP)


@stage
def logged_rows(model: Model, state: State, world: int) -> int:
    """Return how many of a world's first rows drive objects of its scene."""
    rows = model.first_row[world + 1] - model.first_row[world]
    return int(min(rows, model.agent_count[state.scene[world]]))


@stage
def row_of_body(model: Model, state: State, world: int, at: int) -> int:
    """Return the row that drives a body, or -1."""
    owner = int(state.owners[at])
    scene = state.scene[world]
    if owner < 0:
        return ~owner
    if owner >= model.object_count[scene]:
        return -1
    seat = model.seats[model.first_object[scene] + owner]
    return (
        int(model.first_row[world] + seat) if 0 <= seat < logged_rows(model, state, world) else -1
    )


@stage
def _bound(body: Records) -> Vec:
    """Return a radius round a box and its last move. It takes no root, and so errs upward."""
    radius = simd.maximum(body[0], body[1]) + f32(0.42) * simd.minimum(body[0], body[1])
    return radius + (abs(body[2]) + abs(body[3])) * STEP


@stage
def put_body(state: State, at: int, owner: int, pose: Records, body: Records, level: Vec) -> None:
    state.owners[at] = owner
    state.circles[0, at] = pose[0]
    state.circles[1, at] = pose[1]
    state.circles[2, at] = _bound(body)
    state.circles[3, at] = level
    state.poses[at, 0], state.poses[at, 1], state.poses[at, 2], state.poses[at, 3] = pose
    state.bodies[at, 0], state.bodies[at, 1], state.bodies[at, 2], state.bodies[at, 3] = body


@stage
def add_car(model: Model, state: State, world: int, row: int) -> None:
    subject = state.subject[row]
    place = state.body_count[world]
    at = first_body(model, world) + max(place, 0)
    owner = subject if subject >= 0 else ~row
    put_body(state, at, owner, pose_of(state, row), body_of(state, row), state.level[row])
    state.body[row] = place
    state.body_count[world] = place + 1


@stage
def find_leapers(model: Model, state: State, world: int) -> None:
    """Note whether a car has moved far from where its velocity would take it."""
    leap = f32(0)
    for row in rows_of(model, world):
        _, _, velocity_x, velocity_y = body_of(state, row)
        off = abs(state.moved_x[row] - velocity_x * STEP) + abs(
            state.moved_y[row] - velocity_y * STEP
        )
        leap = simd.maximum(leap, off if state.status[row] == LIVE else f32(0))
    state.has_leaper[world] = leap > _LEAP
