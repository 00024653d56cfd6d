"""A car's path: a short list of waypoints, which grows at its end and is used up at its start.

It is laid along the car's log, and from where that ends along the lane graph.

It follows both even where they touch a road edge, and takes bike lanes that a file does not mark.
"""

from enum import IntEnum

from numpy import float32 as f32

from worldbatch.drive.geometry import Box, Pose, attrs_at, magnitude, pose_at, rotate_into
from worldbatch.drive.stages import roads
from worldbatch.drive.stages.boxes import put_pose
from worldbatch.drive.stages.logs import find_entry, logged_box, logged_ground_z
from worldbatch.drive.stages.roads import nearest_lane
from worldbatch.drive.stages.signals import LINE_REACH, RULED_WAY
from worldbatch.drive.stages.traffic.slots import first_slot, is_vehicle, level_gap
from worldbatch.drive.tables import (
    FAR,
    PATH_COLUMNS,
    WAYPOINTS,
    Model,
    PathColumn,
    PathSource,
    State,
)
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_SIDEWAYS = f32(2)  # m/s² in a curve
_EASING = f32(1)  # m/s² before a slower stretch; IDM lags its desired speed, and so brakes harder
_BEND_SPANS = 5  # over which curvature is measured, since thinned lanes turn in kinks

_AT_REST = f32(0.5)  # m/s
_SLOWEST = f32(1)  # m/s that a car wants at least
LEAST_SPAN = f32(0.3)  # metres
_AHEAD = f32(0.5)  # the cosine within which a logged position lies ahead
_JOINING = f32(0.12)  # metres toward a lane's centre for each metre along it
# The misfits (see `nearest_lane`) up to which a car is on a lane. One that rests within 1.6 m of
# the centre would block it, and so is taken to be queueing.
_RESTING_MISFIT = f32(0.28)
_MOVING_MISFIT = f32(0.8)


class PathMark(IntEnum):
    """What a waypoint's mark holds if it is not the number of a stop line."""

    NONE = -1
    FORK = -2
    SERVED = -3  # a stop sign at which the car has halted
    YIELD = -4  # the last waypoint before a yield line; only `selfplay` marks these


@stage
def waypoint(state: State, slot: int, index: int) -> Pose:
    paths = state.paths
    return Pose(
        paths[slot, PathColumn.X.value, index],
        paths[slot, PathColumn.Y.value, index],
        paths[slot, PathColumn.COS.value, index],
        paths[slot, PathColumn.SIN.value, index],
    )


@stage
def column(state: State, slot: int, which: PathColumn, first: int) -> Vec:
    """Load a SIMD block of one column of a path."""
    return simd.load(state.paths, (slot, which.value, first))


@stage
def last_index(state: State, slot: int) -> int:
    return int(max(state.path_counts[slot] - 1, 0))


@stage
def distance_to(state: State, slot: int, index: int) -> Vec:
    """Return the metres along the path from the car's centre to a waypoint."""
    return state.paths[slot, PathColumn.ARC_LENGTH.value, index] - state.path_progress[slot]


@stage
def is_within(state: State, slot: int, first: int, distance: Vec) -> Vec:
    """Mark a block's waypoints that are at most a distance ahead of the car."""
    ahead = column(state, slot, PathColumn.ARC_LENGTH, first) - state.path_progress[slot]
    return (ahead <= distance) & (simd.indices(first) < state.path_counts[slot])


@stage
def strips_along(
    state: State, slot: int, first: int, overlap: Vec, half_width: Vec
) -> tuple[Pose, Box]:
    """Return a box round each span of a SIMD block, longer by `overlap` at both ends."""
    cos = column(state, slot, PathColumn.COS, first)
    sin = column(state, slot, PathColumn.SIN, first)
    half = column(state, slot, PathColumn.SPAN, first) * f32(0.5)
    x = column(state, slot, PathColumn.X, first) - half * cos
    y = column(state, slot, PathColumn.Y, first) - half * sin
    return Pose(x, y, cos, sin), Box(half + overlap, half_width, f32(0), f32(0))


@stage
def corridor_of(state: State, slot: int, margin: Vec) -> tuple[Pose, Box]:
    """Return a box round a car's path, with a margin on all sides."""
    half_length = state.corridor_half_length[slot] + margin
    half_width = state.corridor_half_width[slot] + margin
    return pose_at(state.corridor_poses, slot), Box(half_length, half_width, f32(0), f32(0))


@stage
def fit_corridor(state: State, slot: int) -> None:
    """Bound a path along its chord, for the broadphase. It holds until a waypoint is added."""
    count = state.path_counts[slot]
    start = waypoint(state, slot, 0)
    end = waypoint(state, slot, last_index(state, slot))
    chord = magnitude(end.x - start.x, end.y - start.y)
    frame = start
    if chord > LEAST_SPAN:
        frame = Pose(start.x, start.y, (end.x - start.x) / chord, (end.y - start.y) / chord)
    ahead = behind = left = right = longest = simd.full(f32(0))
    for first in range(0, count, simd.width()):
        used = simd.indices(first) < count
        x = simd.select(used, column(state, slot, PathColumn.X, first) - start.x, f32(0))
        y = simd.select(used, column(state, slot, PathColumn.Y, first) - start.y, f32(0))
        span = simd.select(used, column(state, slot, PathColumn.SPAN, first), f32(0))
        x, y = rotate_into(frame, x, y)
        ahead = simd.maximum(ahead, x)
        behind = simd.maximum(behind, -x)
        left = simd.maximum(left, y)
        right = simd.maximum(right, -y)
        longest = simd.maximum(longest, span)
    along = (_ceiling(ahead) - _ceiling(behind)) * f32(0.5)
    across = (_ceiling(left) - _ceiling(right)) * f32(0.5)
    x = start.x + along * frame.cos - across * frame.sin
    y = start.y + along * frame.sin + across * frame.cos
    put_pose(state.corridor_poses, slot, Pose(x, y, frame.cos, frame.sin))
    state.corridor_half_length[slot] = _ceiling(ahead) - along
    state.corridor_half_width[slot] = _ceiling(left) - across
    state.longest_span[slot] = _ceiling(longest)


@stage
def _ceiling(metres: Vec) -> Vec:
    """Return a little more than the greatest of the lanes."""
    return f32(simd.largest(simd.to_int(metres * f32(16))) + 2) * f32(1 / 16)


@stage
def begin(state: State, slot: int, pose: Pose, ground_z: Vec, speed: Vec) -> None:
    """Put a car down, with a path of one waypoint and no right of way."""
    put_pose(state.traffic_poses, slot, pose)
    _write(state, slot, 0, pose, ground_z, f32(0), f32(0), FAR, PathMark.NONE.value)
    state.traffic_ground_z[slot] = ground_z
    state.traffic_speeds[slot] = speed
    state.path_counts[slot] = 1
    state.path_progress[slot] = 0
    state.path_offsets[slot, 0] = state.path_offsets[slot, 1] = 0
    state.requested_dist[slot] = 0
    state.reserved_dist[slot] = 0
    state.stop_dist[slot] = FAR
    state.idle_steps[slot] = state.yielding_steps[slot] = 0
    state.yields_to[slot] = state.waits_for[slot] = -1


@stage
def _write(
    state: State,
    slot: int,
    index: int,
    pose: Pose,
    ground_z: Vec,
    span: Vec,
    arc_length: Vec,
    speed: Vec,
    mark: int,
) -> None:
    values = (pose.x, pose.y, pose.cos, pose.sin, ground_z, span, arc_length, speed, f32(mark))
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
    """Add a waypoint at a point (x, y and the ground's height) that differs from the last."""
    last = last_index(state, slot)
    x, y, ground_z = point
    to_x = x - state.paths[slot, PathColumn.X.value, last]
    to_y = y - state.paths[slot, PathColumn.Y.value, last]
    span = simd.maximum(magnitude(to_x, to_y), f32(1e-3))
    pose = Pose(x, y, to_x / span, to_y / span)
    arc_length = state.paths[slot, PathColumn.ARC_LENGTH.value, last] + span
    mark = _line_crossed(model, state, world, pose, span, ground_z)
    if forks and mark == PathMark.NONE:
        mark = PathMark.FORK.value
    _write(state, slot, last + 1, pose, ground_z, span, arc_length, speed, mark)
    state.path_counts[slot] = last + 2
    _slow_down(state, slot, last + 1)


@stage
def _line_crossed(
    model: Model, state: State, world: int, pose: Pose, span: Vec, ground_z: Vec
) -> int:
    """Return the stop line that rules the way to a waypoint, as it would for a policy's car."""
    scene = state.scene[world]
    crossed = PathMark.NONE.value
    closest = LINE_REACH
    for signal in range(model.signal_count[scene]):
        at = model.first_signal[scene] + signal
        line = pose_at(model.signal_poses, at)
        beyond, beside = rotate_into(line, pose.x - line.x, pose.y - line.y)
        if abs(beside) < closest:
            facing = rotate_into(line, pose.cos, pose.sin).ahead
            rise = model.signal_ground_z[at] - ground_z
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
        paths[slot, PathColumn.COS.value, last] - paths[slot, PathColumn.COS.value, start],
        paths[slot, PathColumn.SIN.value, last] - paths[slot, PathColumn.SIN.value, start],
    )
    length = f32(_BEND_SPANS) * paths[slot, PathColumn.SPAN.value, last]
    in_bend = simd.sqrt(_SIDEWAYS * simd.maximum(length, f32(8)) / (turn + f32(1e-6)))
    for index in range(last - 1, -1, -1):
        after = paths[slot, PathColumn.SPEED.value, index + 1]
        speed = simd.sqrt(
            after * after + f32(2) * _EASING * paths[slot, PathColumn.SPAN.value, index + 1]
        )
        if index > start:
            speed = simd.minimum(speed, in_bend)
        elif speed >= paths[slot, PathColumn.SPEED.value, index]:
            break
        paths[slot, PathColumn.SPEED.value, index] = simd.minimum(
            paths[slot, PathColumn.SPEED.value, index], speed
        )


@stage
def catch_up(state: State, slot: int) -> None:
    """Find how far along its path a car that has moved is, and forget what lies behind it."""
    x, y, _, _ = pose_at(state.traffic_poses, slot)
    while state.path_counts[slot] > 1:
        target = waypoint(state, slot, 1)
        span = state.paths[slot, PathColumn.SPAN.value, 1]
        beyond = rotate_into(target, x - target.x, y - target.y).ahead
        state.path_progress[slot] = span + beyond
        rise = (
            state.paths[slot, PathColumn.GROUND_Z.value, 1]
            - state.paths[slot, PathColumn.GROUND_Z.value, 0]
        )
        share = simd.clip(beyond / span, f32(-1), f32(0))
        state.traffic_ground_z[slot] = (
            state.paths[slot, PathColumn.GROUND_Z.value, 1] + share * rise
        )
        if beyond < 0 or state.path_counts[slot] == 2:
            return
        _drop_first(state, slot)


@stage
def _drop_first(state: State, slot: int) -> None:
    paths = state.paths
    passed = state.paths[slot, PathColumn.ARC_LENGTH.value, 1]
    for which in range(PATH_COLUMNS):
        for index in range(WAYPOINTS - 1):
            paths[slot, which, index] = paths[slot, which, index + 1]
    for index in range(WAYPOINTS):
        paths[slot, PathColumn.ARC_LENGTH.value, index] -= passed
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


@stage
def spacing_at(speed: Vec) -> Vec:
    """Return the metres between waypoints. A fast car must see further."""
    return simd.clip(speed * f32(0.16), f32(2), f32(4))


@stage(inline=False)
def start_on_log(model: Model, state: State, world: int, slot: int, frame: int) -> None:
    """Put an object where its log has it at a frame, and lay its path from there."""
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    entry = find_entry(model, scene, frame, index)
    pose = pose_at(model.log_poses, entry)
    box = logged_box(model, model.first_object[scene] + index, entry)
    speed = simd.maximum(rotate_into(pose, box.velocity_x, box.velocity_y).ahead, f32(0))
    begin(state, slot, pose, logged_ground_z(model, entry), speed)
    state.traffic_half_length[slot] = box.half_length
    state.traffic_half_width[slot] = box.half_width
    state.path_sources[slot] = PathSource.LOG
    state.path_cursors[slot] = frame
    fastest = _SLOWEST
    for later in range(frame, model.last_frame[scene]):
        entry = find_entry(model, scene, later, index)
        if entry >= 0:
            fastest = simd.maximum(fastest, _logged_speed(model, entry))
    state.cruising_speeds[slot] = fastest
    extend(model, state, world, slot)


@stage
def start_on_lane(model: Model, state: State, world: int, slot: int, lane: int, along: Vec) -> None:
    """Put a car at rest on a lane, and lay its path from there."""
    pose, ground_z = roads.pose_on(model, state.scene[world], lane, along)
    begin(state, slot, pose, ground_z, f32(0))
    state.path_sources[slot] = PathSource.LANES
    state.cruising_speeds[slot] = 0
    state.path_cursors[slot] = lane
    state.path_alongs[slot] = along
    extend(model, state, world, slot)


@stage
def has_ended(state: State, slot: int) -> bool:
    return state.path_sources[slot] not in (PathSource.LOG.value, PathSource.LANES.value)


@stage(inline=False)
def extend(model: Model, state: State, world: int, slot: int) -> None:
    """Add waypoints until a path is full or has ended."""
    while state.path_counts[slot] < WAYPOINTS and not has_ended(state, slot):
        if state.path_sources[slot] == PathSource.LANES:
            _extend_along_lanes(model, state, world, slot)
        elif not _extend_along_log(model, state, world, slot):
            _end_log(model, state, world, slot)
    fit_corridor(state, slot)


@stage
def _logged_speed(model: Model, entry: int) -> Vec:
    return magnitude(model.log_velocities[entry, 0], model.log_velocities[entry, 1])


@stage
def _extend_along_log(model: Model, state: State, world: int, slot: int) -> bool:
    """Go toward the next logged position that lies far enough ahead, if there is one."""
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    spacing = spacing_at(state.cruising_speeds[slot])
    for frame in range(state.path_cursors[slot], model.last_frame[scene]):
        entry = find_entry(model, scene, frame, index)
        if entry >= 0:
            state.path_cursors[slot] = frame
            if _go_toward(model, state, world, slot, entry, spacing):
                return True
    return False


@stage
def _go_toward(model: Model, state: State, world: int, slot: int, entry: int, least: Vec) -> bool:
    last = last_index(state, slot)
    speed = state.cruising_speeds[slot]
    start = waypoint(state, slot, last)
    ground_z = state.paths[slot, PathColumn.GROUND_Z.value, last]
    logged = pose_at(model.log_poses, entry)
    to_x = logged.x - start.x
    to_y = logged.y - start.y
    distance = magnitude(to_x, to_y)
    if distance < least or rotate_into(start, to_x, to_y).ahead < _AHEAD * distance:
        return False
    share = simd.minimum(spacing_at(speed) / distance, f32(1))
    ground_z += share * (logged_ground_z(model, entry) - ground_z)
    point = start.x + share * to_x, start.y + share * to_y, ground_z
    append(model, state, world, slot, point, speed, False)
    return True


@stage
def _end_log(model: Model, state: State, world: int, slot: int) -> None:
    """Join the lane that a log ends on. Without one, park if it ends at rest, and else leave."""
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    entry = find_entry(model, scene, state.path_cursors[slot], index)
    rests = _logged_speed(model, entry) < _AT_REST
    pose = pose_at(model.log_poses, entry)
    lane, misfit = nearest_lane(model, scene, pose, logged_ground_z(model, entry))
    fits = misfit < (_RESTING_MISFIT if rests else _MOVING_MISFIT)
    if fits and roads.is_for_cars(model, scene, lane) and is_vehicle(model, state, world, slot):
        join(model, state, scene, slot, lane)
    else:
        _go_toward(model, state, world, slot, entry, LEAST_SPAN)
        state.path_sources[slot] = PathSource.PARKS if rests else PathSource.LEAVES


@stage
def join(model: Model, state: State, scene: int, slot: int, lane: int) -> None:
    """Let a path go on along a lane, from as far beside it as its last waypoint is."""
    x, y, _, _ = waypoint(state, slot, last_index(state, slot))
    along = roads.along_lane(model, scene, lane, x, y)
    centre, _ = roads.pose_on(model, scene, lane, along)
    state.path_offsets[slot, 0] = x - centre.x
    state.path_offsets[slot, 1] = y - centre.y
    state.path_sources[slot] = PathSource.LANES
    state.path_cursors[slot] = lane
    state.path_alongs[slot] = along


@stage
def speed_limit_on(model: Model, state: State, scene: int, slot: int, lane: int) -> Vec:
    """Where the map has no limit, a car that was logged on a fast road keeps its pace."""
    limit = attrs_at(model.segment_attrs, model.first_segment[scene] + lane).speed_limit
    return limit if limit > 0 else simd.maximum(model.idm_speed, state.cruising_speeds[slot])


@stage
def _extend_along_lanes(model: Model, state: State, world: int, slot: int) -> None:
    scene = state.scene[world]
    before = int(state.path_cursors[slot])
    spacing = spacing_at(speed_limit_on(model, state, scene, slot, before))
    lane, along, left = roads.walk(model, state, world, before, state.path_alongs[slot] + spacing)
    state.path_cursors[slot] = lane
    state.path_alongs[slot] = along
    if left > 0:
        state.path_sources[slot] = PathSource.LEAVES
    if spacing - left < LEAST_SPAN:
        return
    at = model.first_lane[scene] + before
    forks = lane != before and model.link_ranges[at, 1] - model.link_ranges[at, 0] > 1
    append_cursor(model, state, world, slot, _JOINING * spacing, forks)


@stage
def append_cursor(
    model: Model, state: State, world: int, slot: int, closer: Vec, forks: bool
) -> None:
    """Add a waypoint at a path's place on the lanes, with an offset that is `closer` by metres."""
    scene = state.scene[world]
    lane = int(state.path_cursors[slot])
    offsets = state.path_offsets
    offset = magnitude(offsets[slot, 0], offsets[slot, 1])
    kept = simd.maximum(f32(1) - closer / (offset + f32(1e-6)), f32(0))
    offsets[slot, 0] *= kept
    offsets[slot, 1] *= kept
    (x, y, _, _), ground_z = roads.pose_on(model, scene, lane, state.path_alongs[slot])
    point = x + offsets[slot, 0], y + offsets[slot, 1], ground_z
    speed = speed_limit_on(model, state, scene, slot, lane)
    append(model, state, world, slot, point, speed, forks)
