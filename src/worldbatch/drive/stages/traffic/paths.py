"""A car's path: a short list of waypoints, which grows at its end and is used up at its start."""

from numpy import float32 as f32

from worldbatch.drive.geometry import magnitude, record, turn_into
from worldbatch.drive.stages.signals import LINE_REACH, RULED_WAY
from worldbatch.drive.stages.traffic.slots import level_gap, put_pose
from worldbatch.drive.tables import (
    COS,
    FAR,
    LEVEL,
    PATH_COLUMNS,
    SIN,
    SPAN,
    SPEED,
    STATION,
    WAYPOINTS,
    Model,
    State,
    X,
    Y,
)
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

# Marks other than the number of a signal: none, a fork, and a stop sign at which the car halted.
NO_MARK = -1
FORK = -2
SERVED = -3
_SIDEWAYS = f32(2)  # m/s² in a curve
_EASING = f32(1)  # m/s² before a slower stretch; IDM lags its desired speed, and so brakes harder
_BEND_SPANS = 5  # over which curvature is measured, since thinned lanes turn in kinks


@stage
def waypoint(state: State, slot: int, index: int) -> Records:
    paths = state.paths
    return (
        paths[slot, X, index],
        paths[slot, Y, index],
        paths[slot, COS, index],
        paths[slot, SIN, index],
    )


@stage
def column(state: State, slot: int, which: int, first: int) -> Vec:
    return simd.load(state.paths, (slot, which, first))


@stage
def last_index(state: State, slot: int) -> int:
    return int(max(state.path_counts[slot] - 1, 0))


@stage
def distance_to(state: State, slot: int, index: int) -> Vec:
    """Return the metres along the path from the car's centre to a waypoint."""
    return state.paths[slot, STATION, index] - state.path_progress[slot]


@stage
def first_marked(mask: Vec, first: int) -> int:
    """Return the lowest index that a block of waypoints marks, or `WAYPOINTS`."""
    return WAYPOINTS - simd.largest(simd.select(mask, WAYPOINTS - simd.indices(first), 0))


@stage
def begin(state: State, slot: int, pose: Records, level: Vec, speed: Vec) -> None:
    """Put a car down, with a path of one waypoint and no right of way."""
    put_pose(state, slot, pose)
    _write(state, slot, 0, pose, level, f32(0), f32(0), FAR, NO_MARK)
    state.traffic_levels[slot] = level
    state.traffic_speeds[slot] = speed
    state.path_counts[slot] = 1
    state.path_progress[slot] = 0
    state.path_offsets[slot, 0] = state.path_offsets[slot, 1] = 0
    state.wishes[slot] = 0
    state.claims[slot] = 0
    state.holds[slot] = FAR
    state.idle_steps[slot] = state.yielding_steps[slot] = 0
    state.yields_to[slot] = state.waits_for[slot] = -1


@stage
def _write(
    state: State,
    slot: int,
    index: int,
    pose: Records,
    level: Vec,
    span: Vec,
    station: Vec,
    speed: Vec,
    mark: int,
) -> None:
    values = (*pose, level, span, station, speed, f32(mark))
    for which in range(PATH_COLUMNS):
        state.paths[slot, which, index] = values[which]


@stage(inline=False)
def append(
    model: Model,
    state: State,
    world: int,
    slot: int,
    point: tuple[Vec, Vec, Vec],
    speed: Vec,
    forks: bool,
) -> None:
    """Add a waypoint at a point (x, y and level) that differs from the last."""
    last = last_index(state, slot)
    (x, y, level) = point
    to_x = x - state.paths[slot, X, last]
    to_y = y - state.paths[slot, Y, last]
    span = simd.maximum(magnitude(to_x, to_y), f32(1e-3))
    pose = (x, y, to_x / span, to_y / span)
    station = state.paths[slot, STATION, last] + span
    mark = _line_crossed(model, state, world, pose, span, level)
    mark = FORK if forks and mark == NO_MARK else mark
    _write(state, slot, last + 1, pose, level, span, station, speed, mark)
    state.path_counts[slot] = last + 2
    _slow_down(state, slot, last + 1)


@stage
def _line_crossed(
    model: Model, state: State, world: int, pose: Records, span: Vec, level: Vec
) -> int:
    """Return the stop line that rules the way to a waypoint, as it would for a policy's car."""
    scene = state.scene[world]
    crossed = NO_MARK
    closest = LINE_REACH
    for signal in range(model.signal_count[scene]):
        at = model.first_signal[scene] + signal
        line = record(model.signal_poses, at)
        beyond, beside = turn_into(line, pose[0] - line[0], pose[1] - line[1])
        if abs(beside) < closest:
            facing = turn_into(line, pose[2], pose[3])[0]
            rise = model.signal_levels[at] - level
            # A line on a waypoint must not slip between two spans by rounding.
            crosses = facing > RULED_WAY and f32(-1e-3) <= beyond < span * facing - f32(1e-3)
            if crosses and abs(rise) < level_gap(model, state, world):
                crossed = signal
                closest = abs(beside)
    return crossed


@stage
def _slow_down(state: State, slot: int, last: int) -> None:
    """Lower the speeds before a new waypoint, for the bend that it ends and for its own speed."""
    paths = state.paths
    start = max(last - _BEND_SPANS, 0)
    turn = magnitude(
        paths[slot, COS, last] - paths[slot, COS, start],
        paths[slot, SIN, last] - paths[slot, SIN, start],
    )
    length = f32(_BEND_SPANS) * paths[slot, SPAN, last]
    in_bend = simd.sqrt(_SIDEWAYS * simd.maximum(length, f32(8)) / (turn + f32(1e-6)))
    for index in range(last - 1, -1, -1):
        after = paths[slot, SPEED, index + 1]
        speed = simd.sqrt(after * after + f32(2) * _EASING * paths[slot, SPAN, index + 1])
        if index > start:
            speed = simd.minimum(speed, in_bend)
        elif speed >= paths[slot, SPEED, index]:
            break
        paths[slot, SPEED, index] = simd.minimum(paths[slot, SPEED, index], speed)


@stage
def catch_up(state: State, slot: int) -> None:
    """Find how far along its path a car that has moved is, and forget what lies behind it."""
    x = state.traffic_poses[slot, 0]
    y = state.traffic_poses[slot, 1]
    while state.path_counts[slot] > 1:
        target = waypoint(state, slot, 1)
        span = state.paths[slot, SPAN, 1]
        beyond = turn_into(target, x - target[0], y - target[1])[0]
        state.path_progress[slot] = span + beyond
        rise = state.paths[slot, LEVEL, 1] - state.paths[slot, LEVEL, 0]
        share = simd.clip(beyond / span, f32(-1), f32(0))
        state.traffic_levels[slot] = state.paths[slot, LEVEL, 1] + share * rise
        if beyond < 0 or state.path_counts[slot] == 2:
            return
        _drop_first(state, slot)


@stage
def _drop_first(state: State, slot: int) -> None:
    paths = state.paths
    passed = state.paths[slot, STATION, 1]
    for which in range(PATH_COLUMNS):
        for index in range(WAYPOINTS - 1):
            paths[slot, which, index] = paths[slot, which, index + 1]
    for index in range(WAYPOINTS):
        paths[slot, STATION, index] -= passed
    state.path_counts[slot] -= 1


@stage
def point_ahead(state: State, slot: int, distance: Vec) -> tuple[Vec, Vec]:
    """Return a point of the path, which goes straight on beyond its end."""
    index = 0
    last = last_index(state, slot)
    while index < last and distance_to(state, slot, index) < distance:
        index += 1
    x, y, cos, sin = waypoint(state, slot, index)
    beyond = distance - distance_to(state, slot, index)
    return x + beyond * cos, y + beyond * sin
