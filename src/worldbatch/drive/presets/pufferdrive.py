"""PufferDrive's rules, its rewards and its observation."""

import math

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import box_touches_segment, magnitude, record, seen_from, turn_into
from worldbatch.drive.presets import actors
from worldbatch.drive.presets.sight import Sight
from worldbatch.drive.presets.tables import RINGS, SQUARE, Model, State
from worldbatch.drive.roads import RoadType
from worldbatch.drive.stages import plain
from worldbatch.drive.stages.bodies import body_of, first_body, pose_of, put_body
from worldbatch.drive.stages.collision import edge_body, touches_other
from worldbatch.drive.stages.logs import find_entry
from worldbatch.drive.stages.starts import take_bearings
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import Stage, stage

_EDGE = f32(RoadType.EDGE)
_TOUCHED_RINGS = 2  # a segment whose middle lies farther out is not hit, however long it is
_PER_RANGE = f32(1 / 50)
_PER_HUNDRED = f32(1 / 100)


@stage
def _square_under(model: Model, state: State, row: int) -> tuple[int, int]:
    """Return a car's square, or 0 off the grid, and the step from one line of squares to the next.

    Indices are cut toward zero, so the first column and the first line are twice as wide.
    """
    scene = state.scene[model.world[row]]
    x, y, _, _ = seen_from(record(model.square_corners, scene), pose_of(state, row))
    x = x / f32(SQUARE)
    y = y / f32(SQUARE)
    columns = model.square_counts[scene, 0]
    lines = model.square_counts[scene, 1]
    stride = columns + 2 * RINGS
    if min(columns, lines) == 0 or not (f32(-1) < x < f32(columns) and f32(-1) < y < f32(lines)):
        return 0, stride
    return model.first_square[scene] + (int(y) + RINGS) * stride + int(x) + RINGS, stride


@stage
def _crosses_side(pose: Records, body: Records, segment: Records) -> Vec:
    """A segment that lies wholly within the box does not count."""
    x, y, half_x, half_y = seen_from(pose, segment)
    sticks_out = (abs(x) + abs(half_x) >= body[0]) | (abs(y) + abs(half_y) >= body[1])
    return sticks_out & box_touches_segment(pose, body, segment)


@stage
def _crosses_edge(model: Model, state: State, row: int) -> bool:
    square, stride = _square_under(model, state, row)
    if square == 0:
        return False
    pose = pose_of(state, row)
    body = edge_body(model, state, row)
    crossed = False
    for line in range(-_TOUCHED_RINGS, _TOUCHED_RINGS + 1):
        left = max(square + line * stride - _TOUCHED_RINGS, 0)
        end = model.square_starts[left + 2 * _TOUCHED_RINGS + 1]
        for first in range(max(model.square_starts[left], 0), end, simd.width()):
            x, y, cos, sin = simd.load_records(model.piece_poses, first)
            half, _, _, kind = simd.load_records(model.piece_shapes, first)
            is_edge = (kind == _EDGE) & (simd.indices(first) < end)
            crossed |= is_edge & _crosses_side(pose, body, (x, y, cos * half, sin * half))
    return simd.count(crossed) > 0


@stage
def find_contacts(model: Model, state: State, row: int) -> None:
    """A ghost passes through others. A collision hides that a car is off the road too."""
    collided = not state.respawned[row] and touches_other(model, state, row)
    state.touches_other[row] = collided
    state.touches_road[row] = not collided and _crosses_edge(model, state, row)


@stage
def may_respawn(model: Model, state: State, row: int) -> bool:
    """Only a car with a log has a start to go back to, and one that follows it stays on it."""
    is_free = not (model.follows_log or state.stopped[row])
    return bool(state.reached_goal[row] and state.subject[row] >= 0 and is_free)


@stage
def respawn(model: Model, state: State, row: int) -> None:
    """Go back to the log's first entry, even if the world started from a later one."""
    world = model.world[row]
    subject = state.subject[row]
    entry = find_entry(model, state.scene[world], 0, subject)
    state.began[row] = state.clock[world] + (state.start_frame[world] if entry >= 0 else 0)
    if entry < 0:
        entry = state.start_entries[first_body(model, world) + subject]
    pose = record(model.log_poses, entry)
    velocities = model.log_velocities
    state.x[row], state.y[row], state.cos[row], state.sin[row] = pose
    state.heading[row] = math.atan2(pose[3], pose[2])
    state.respawned[row] = True
    state.speed[row] = turn_into(pose, velocities[entry, 0], velocities[entry, 1])[0]
    actors.take_logged_speed(model, state, row, entry)
    take_bearings(model, state, row)
    at = first_body(model, world) + state.body[row]
    put_body(state, at, subject, pose, body_of(state, row), state.level[row])
    actors.hide(state, at)


@stage
def goal(model: Model, state: State, row: int) -> bool:
    return bool(state.first_goal[row])


@stage
def goal_after_respawn(model: Model, state: State, row: int) -> bool:
    return bool(state.reached_goal[row] and not state.first_goal[row])


@stage
def collision(model: Model, state: State, row: int) -> bool:
    """The first goal erases the penalty of its step."""
    return bool(state.collided[row] and not state.first_goal[row])


@stage
def off_road(model: Model, state: State, row: int) -> bool:
    return bool(state.off_road[row] and not state.first_goal[row])


_WEIGHTS = {goal: 1.0, goal_after_respawn: 0.25, collision: -0.5, off_road: -0.2}
REWARDS: dict[str, tuple[Stage, float]] = {
    term.__name__: (term, weight) for term, weight in _WEIGHTS.items()
}


@stage(inline=False)
def _walk_spiral(model: Model, state: State, row: int, square: int, stride: int) -> int:
    """List the pieces square by square: along x, along y, back along each, and so on outwards."""
    listed = 0
    step = 1
    next_step = stride
    for leg in range(4 * RINGS + 1):
        for _ in range(leg // 2 + 1):
            begin = model.square_starts[square]
            end = model.square_starts[square + 1]
            # Most squares are empty, but to write regardless is cheaper than a branch.
            simd.store(state.sighted, (row, listed), simd.indices(begin))
            count = min(end - begin, model.road_slots - listed)
            for more in range(simd.width(), count, simd.width()):
                simd.store(state.sighted, (row, listed + more), simd.indices(begin + more))
            listed = listed + count
            square = square + step
        if listed == model.road_slots:
            break
        step, next_step = next_step, -step
    return listed


@stage
def _list_roads(model: Model, state: State, row: int) -> int:
    """A list holds for as long as the car stays in its square."""
    square, stride = _square_under(model, state, row)
    if square != state.sighted_from[row]:
        count = _walk_spiral(model, state, row, square, stride) if square else 0
        state.sighted_from[row] = square
        state.sighted_count[row] = count
    return int(state.sighted_count[row])


_EGO = (
    Feature("goal_x", "200 m", "how far ahead the goal lies"),
    Feature("goal_y", "200 m", "how far to the left it lies"),
    Feature("speed", "100 m/s", "without a sign"),
    Feature("width", "15 m", "as used for collisions"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("collided", "", "1 while the car touches an object or an edge"),
    Feature("respawned", "", "1 for a ghost"),
)


@stage
def _ego(state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
    return (
        goal_x * f32(1 / 200),
        goal_y * f32(1 / 200),
        abs(state.speed[row]) * _PER_HUNDRED,
        state.width[row] * f32(1 / 15),
        state.length[row] * f32(1 / 30),
        f32(state.touches_other[row] | state.touches_road[row]),
        f32(state.respawned[row]),
    )


_PARTNER = (
    *plain.PARTNER[:-1],
    Feature("speed", "100 m/s", "without a sign; 0 if it replays its log"),
)


@stage
def _partner(pose: Records, body: Records) -> tuple[Vec, ...]:
    (x, y, cos, sin) = pose
    speed = magnitude(body[2], body[3]) * _PER_HUNDRED
    width = body[1] * f32(2 / 15)
    length = body[0] * f32(2 / 30)
    return x * _PER_RANGE, y * _PER_RANGE, width, length, cos, sin, speed


_ROAD = (
    Feature("x", "50 m", "how far ahead the segment's middle lies"),
    Feature("y", "50 m", "how far to the left"),
    Feature("half_length", "100 m", "of the segment"),
    Feature("width", "100 m", "always 0.1 m"),
    Feature("cos", "", "of its direction less the car's heading"),
    Feature("sin", "", "of the same"),
    Feature("kind", "", "0 for a lane, 1 for a line and 2 for an edge"),
)


@stage
def _road(pose: Records, shape: Records) -> tuple[Vec, ...]:
    (x, y, cos, sin) = pose
    (half, width, _, kind) = shape
    return x * _PER_RANGE, y * _PER_RANGE, half * _PER_HUNDRED, width * _PER_HUNDRED, cos, sin, kind


SIGHT = Sight(_ego, _partner, _road, _list_roads, _EGO, _PARTNER, _ROAD, (0.0,) * len(_ROAD))
