"""Lays a car's path: along its log, and from where that ends along the lanes."""

from numpy import float32 as f32

from worldbatch.drive.geometry import magnitude, record, turn_into
from worldbatch.drive.stages import routes
from worldbatch.drive.stages.ground import nearest_lane
from worldbatch.drive.stages.logs import find_entry, logged_body, logged_level
from worldbatch.drive.stages.traffic import paths
from worldbatch.drive.stages.traffic.slots import first_slot, is_vehicle
from worldbatch.drive.tables import (
    FROM_LANES,
    FROM_LOG,
    LEAVES,
    LEVEL,
    PARKS,
    WAYPOINTS,
    Model,
    State,
)
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_AT_REST = f32(0.5)  # m/s
_SLOWEST = f32(1)  # m/s that a car wants at least
_LEAST_SPAN = f32(0.3)  # metres
_AHEAD = f32(0.5)  # the cosine within which a logged position lies ahead
_JOINING = f32(0.12)  # metres toward a lane's centre for each metre along it
# The misfits (see `nearest_lane`) up to which a car is on a lane. One that rests within 1.6 m of
# the centre would block it, and so is taken to be queueing.
_RESTING_MISFIT = f32(0.28)
_MOVING_MISFIT = f32(0.8)


@stage
def _spacing(speed: Vec) -> Vec:
    """Return the metres between waypoints. A fast car must see further."""
    return simd.clip(speed * f32(0.16), f32(2), f32(4))


@stage(inline=False)
def follow_log(model: Model, state: State, world: int, slot: int, frame: int) -> None:
    """Put an object where its log has it at a frame, and lay its path from there."""
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    entry = find_entry(model, scene, frame, index)
    pose = record(model.log_poses, entry)
    body = logged_body(model, model.first_object[scene] + index, entry)
    speed = simd.maximum(turn_into(pose, body[2], body[3])[0], f32(0))
    paths.begin(state, slot, pose, logged_level(model, entry), speed)
    state.traffic_sizes[slot, 0] = body[0]
    state.traffic_sizes[slot, 1] = body[1]
    state.path_sources[slot] = FROM_LOG
    state.path_cursors[slot] = frame
    fastest = _SLOWEST
    for later in range(frame, model.last_frame[scene]):
        entry = find_entry(model, scene, later, index)
        if entry >= 0:
            fastest = simd.maximum(fastest, _logged_speed(model, entry))
    state.cruising_speeds[slot] = fastest
    extend(model, state, world, slot)


@stage
def follow_lane(model: Model, state: State, world: int, slot: int, lane: int, along: Vec) -> None:
    """Put a car at rest on a lane, and lay its path from there."""
    pose, level = routes.pose_on(model, state.scene[world], lane, along)
    paths.begin(state, slot, pose, level, f32(0))
    state.path_sources[slot] = FROM_LANES
    state.cruising_speeds[slot] = 0
    state.path_cursors[slot] = lane
    state.path_alongs[slot] = along
    extend(model, state, world, slot)


@stage(inline=False)
def extend(model: Model, state: State, world: int, slot: int) -> None:
    while state.path_counts[slot] < WAYPOINTS and state.path_sources[slot] < LEAVES:
        if state.path_sources[slot] == FROM_LANES:
            _extend_along_lanes(model, state, world, slot)
        elif not _extend_along_log(model, state, world, slot):
            _end_log(model, state, world, slot)


@stage
def _logged_speed(model: Model, entry: int) -> Vec:
    return magnitude(model.log_velocities[entry, 0], model.log_velocities[entry, 1])


@stage
def _extend_along_log(model: Model, state: State, world: int, slot: int) -> bool:
    """Go toward the next logged position that lies far enough ahead, if there is one."""
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    spacing = _spacing(state.cruising_speeds[slot])
    for frame in range(state.path_cursors[slot], model.last_frame[scene]):
        entry = find_entry(model, scene, frame, index)
        if entry >= 0:
            state.path_cursors[slot] = frame
            if _go_toward(model, state, world, slot, entry, spacing):
                return True
    return False


@stage
def _go_toward(model: Model, state: State, world: int, slot: int, entry: int, least: Vec) -> bool:
    last = paths.last_index(state, slot)
    speed = state.cruising_speeds[slot]
    start = paths.waypoint(state, slot, last)
    level = state.paths[slot, LEVEL, last]
    to_x = model.log_poses[entry, 0] - start[0]
    to_y = model.log_poses[entry, 1] - start[1]
    distance = magnitude(to_x, to_y)
    if distance < least or turn_into(start, to_x, to_y)[0] < _AHEAD * distance:
        return False
    share = simd.minimum(_spacing(speed) / distance, f32(1))
    level += share * (logged_level(model, entry) - level)
    point = start[0] + share * to_x, start[1] + share * to_y, level
    paths.append(model, state, world, slot, point, speed, False)
    return True


@stage
def _end_log(model: Model, state: State, world: int, slot: int) -> None:
    """Join the lane that a log ends on. Without one, park if it ends at rest, and else leave."""
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    entry = find_entry(model, scene, state.path_cursors[slot], index)
    rests = _logged_speed(model, entry) < _AT_REST
    pose = record(model.log_poses, entry)
    lane, misfit = nearest_lane(model, scene, pose, logged_level(model, entry))
    fits = misfit < (_RESTING_MISFIT if rests else _MOVING_MISFIT)
    if fits and _is_for_cars(model, scene, lane) and is_vehicle(model, state, world, slot):
        _join(model, state, scene, slot, lane)
    else:
        _go_toward(model, state, world, slot, entry, _LEAST_SPAN)
        state.path_sources[slot] = PARKS if rests else LEAVES


@stage
def _is_for_cars(model: Model, scene: int, lane: int) -> bool:
    """Tell a lane of the graph from a bike lane, which adds nothing to the stations."""
    at = model.first_lane[scene] + lane
    return bool(model.stations[at] > (model.stations[at - 1] if lane > 0 else f32(0)))


@stage
def _join(model: Model, state: State, scene: int, slot: int, lane: int) -> None:
    x, y, _, _ = paths.waypoint(state, slot, paths.last_index(state, slot))
    along = routes.along_lane(model, scene, lane, x, y)
    centre, _ = routes.pose_on(model, scene, lane, along)
    state.path_offsets[slot, 0] = x - centre[0]
    state.path_offsets[slot, 1] = y - centre[1]
    state.path_sources[slot] = FROM_LANES
    state.path_cursors[slot] = lane
    state.path_alongs[slot] = along


@stage
def _speed_limit(model: Model, state: State, scene: int, slot: int, lane: int) -> Vec:
    """Where the map has no limit, a car that was logged on a fast road keeps its pace."""
    limit = model.traits[model.first_segment[scene] + lane, 2]
    return limit if limit > 0 else simd.maximum(model.idm_speed, state.cruising_speeds[slot])


@stage
def _extend_along_lanes(model: Model, state: State, world: int, slot: int) -> None:
    scene = state.scene[world]
    before = int(state.path_cursors[slot])
    spacing = _spacing(_speed_limit(model, state, scene, slot, before))
    lane, along, left = routes.walk(model, state, world, before, state.path_alongs[slot] + spacing)
    state.path_cursors[slot] = lane
    state.path_alongs[slot] = along
    if left > 0:
        state.path_sources[slot] = LEAVES
    if spacing - left < _LEAST_SPAN:
        return
    offsets = state.path_offsets
    at = model.first_lane[scene] + before
    offset = magnitude(offsets[slot, 0], offsets[slot, 1])
    kept = simd.maximum(f32(1) - _JOINING * spacing / (offset + f32(1e-6)), f32(0))
    offsets[slot, 0], offsets[slot, 1] = offsets[slot, 0] * kept, offsets[slot, 1] * kept
    (x, y, _, _), level = routes.pose_on(model, scene, lane, along)
    forks = lane != before and model.link_ranges[at, 1] - model.link_ranges[at, 0] > 1
    point = x + offsets[slot, 0], y + offsets[slot, 1], level
    speed = _speed_limit(model, state, scene, slot, lane)
    paths.append(model, state, world, slot, point, speed, forks)
