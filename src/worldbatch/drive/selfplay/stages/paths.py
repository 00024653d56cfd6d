"""Lays the paths of IDM's cars along routes, and marks the yield lines on them."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.drive.geometry import pose_at
from worldbatch.drive.selfplay.stages.goals import draw_destination
from worldbatch.drive.selfplay.stages.routes import MOST_LINKS, Place, lane_at, successor, widened
from worldbatch.drive.selfplay.tables import NO_DESTINATION, NO_LANE, YIELD_LINE, Model, State
from worldbatch.drive.stages.roads import nearest_lane
from worldbatch.drive.stages.traffic import paths
from worldbatch.drive.stages.traffic.paths import PathMark
from worldbatch.drive.stages.traffic.slots import first_slot
from worldbatch.drive.tables import WAYPOINTS, PathColumn, PathSource
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_JOINING = f32(0.12)  # metres toward a lane's centre for each metre along it, from a start
_IN_JUNCTIONS = f32(2)  # metres between waypoints, whatever the speed limit


@stage
def row_of_slot(model: Model, world: int, slot: int) -> int:
    """Return the row whose car a slot drives, or -1 for added traffic."""
    index = slot - first_slot(model, world)
    return widened(model.first_row[world] + index) if index < model.cars else -1


@stage
def start_route(
    model: Model, state: State, world: int, slot: int, lane: int, detours: bool
) -> None:
    """Lay a path of one waypoint onward along a lane, toward the car's destination."""
    paths.join(model, state, state.scene[world], slot, lane)
    row = row_of_slot(model, world, slot)
    if row >= 0:
        state.path_destinations[slot] = state.destination[row]
    else:
        place = Place(widened(lane), state.path_alongs[slot])
        state.path_destinations[slot] = max(draw_destination(model, state, world, place), 0)
    state.change_dist[slot] = 0
    state.detours[slot] = detours
    lay(model, state, world, slot, _JOINING)
    state.detours[slot] = False


@stage(inline=False)
def lay_anew(model: Model, state: State, world: int, slot: int, detours: bool) -> None:
    """Replace a car's path by one along its route, from the lane that it is on."""
    pose = pose_at(state.traffic_poses, slot)
    lane, _ = nearest_lane(model, state.scene[world], pose, state.traffic_ground_z[slot])
    if lane >= 0:
        paths.begin(state, slot, pose, state.traffic_ground_z[slot], state.traffic_speeds[slot])
        start_route(model, state, world, slot, lane, detours)


@stage
def lay(model: Model, state: State, world: int, slot: int, joining_rate: Vec) -> None:
    """Lay a path that has just joined a lane."""
    state.path_sources[slot] = PathSource.ROUTE
    state.joining_rates[slot] = joining_rate
    extend(model, state, world, slot)


@stage(inline=False)
def extend(model: Model, state: State, world: int, slot: int) -> None:
    """Add waypoints until a path is full or has come to a dead end."""
    while state.path_counts[slot] < WAYPOINTS and state.path_sources[slot] == PathSource.ROUTE:
        _add_waypoint(model, state, world, slot)


@stage
def _add_waypoint(model: Model, state: State, world: int, slot: int) -> None:
    scene = state.scene[world]
    lane = widened(state.path_cursors[slot])
    start = state.path_alongs[slot]
    spacing = paths.spacing_at(paths.speed_limit_on(model, state, scene, slot, lane))
    if model.in_junction[lane_at(model, scene, lane)]:
        spacing = _IN_JUNCTIONS
    along = start + spacing
    forks = False
    for _ in range(MOST_LINKS):
        at = lane_at(model, scene, lane)
        _mark_yield_line(model, state, slot, at, start, along)
        if along <= model.lane_lengths[at]:
            break
        following = _next_lane(model, state, world, slot, lane)
        if following == NO_LANE:  # the path goes on a little, so that a car reaches a last goal
            state.path_sources[slot] = PathSource.LEAVES
            break
        forks |= model.link_ranges[at, 1] - model.link_ranges[at, 0] > 1
        start -= model.lane_lengths[at]
        along -= model.lane_lengths[at]
        lane = following
    state.path_cursors[slot] = lane
    state.path_alongs[slot] = along
    paths.append_cursor(model, state, world, slot, state.joining_rates[slot] * spacing, forks)


@stage
def _mark_yield_line(model: Model, state: State, slot: int, at: int, start: Vec, end: Vec) -> None:
    last = paths.last_index(state, slot)
    for line in range(model.line_ranges[at, 0], model.line_ranges[at, 1]):
        is_crossed = start < model.line_alongs[line] <= end
        is_free = state.paths[slot, PathColumn.MARK.value, last] < 0
        if model.line_signals[line] == YIELD_LINE and is_crossed and is_free:
            state.paths[slot, PathColumn.MARK.value, last] = PathMark.YIELD.value


@stage
def _next_lane(model: Model, state: State, world: int, slot: int, lane: int) -> int:
    """Return the lane after the one at a path's end. A row's car takes its row's route."""
    scene = state.scene[world]
    row = row_of_slot(model, world, slot)
    destination = widened(state.path_destinations[slot])
    if row >= 0 and destination != state.next_destination[row]:
        destination = widened(state.destination[row])
    if lane == model.destination_lanes[scene, destination]:
        if row >= 0:
            following = widened(state.next_destination[row])
        else:
            end = Place(lane, model.lane_lengths[lane_at(model, scene, lane)])
            following = draw_destination(model, state, world, end)
        destination = destination if following == NO_DESTINATION else following
    state.path_destinations[slot] = destination
    following = successor(model, scene, lane, destination)
    return _detour(model, state, world, slot, lane, following) if state.detours[slot] else following


@stage
def _detour(model: Model, state: State, world: int, slot: int, lane: int, usual: int) -> int:
    """Return a random other lane than the usual one at a fork, and else that one."""
    scene = state.scene[world]
    at = lane_at(model, scene, lane)
    first = model.first_link[scene] + model.link_ranges[at, 0]
    count = model.link_ranges[at, 1] - model.link_ranges[at, 0]
    if count < 2:
        return usual
    state.detours[slot] = False
    drawn = widened(model.links[first + random.below(state, world, count - 1)])
    return widened(model.links[first + count - 1]) if drawn == usual else drawn
