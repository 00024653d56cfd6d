"""Sends each car from one destination to the next, by waypoints along the shortest route."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.selfplay.stages.routes import (
    MOST_LINKS,
    Place,
    beside,
    change_gain,
    is_lost,
    lane_at,
    place_of,
    route_length,
    successor,
    widened,
)
from worldbatch.drive.selfplay.tables import (
    LANE_CHANGE,
    NO_DESTINATION,
    NO_LANE,
    UNREACHABLE,
    Model,
    State,
)
from worldbatch.drive.stages import roads
from worldbatch.drive.stages.starts import distance_to_goal
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

NEAREST_WAYPOINT = f32(30)  # metres along the route
FARTHEST_WAYPOINT = f32(90)
_FAR_ENOUGH = f32(150)  # metres to a destination, so that one route ahead passes no more than one
SHORTEST_TRIP = f32(10)  # metres beyond the goal's radius
_SLACK = f32(25)  # metres by which lane changes may alter the route to a goal


@stage(inline=False)
def draw_destination(model: Model, state: State, world: int, place: Place) -> int:
    """Return a random far destination that a place leads to, or else the farthest one, or none."""
    scene = state.scene[world]
    found = NO_DESTINATION
    longest = model.goal_radius + SHORTEST_TRIP
    far_ones = 0
    for destination in range(model.destinations):
        length = route_length(model, scene, destination, place)
        if not longest < length < UNREACHABLE * f32(0.5):
            continue
        far_ones += length > _FAR_ENOUGH
        if random.below(state, world, far_ones) == 0:  # reservoir sampling
            found = destination
            longest = simd.minimum(length, simd.maximum(_FAR_ENOUGH, longest))
    return found


@stage
def _end_of(model: Model, scene: int, destination: int) -> Place:
    lane = widened(model.destination_lanes[scene, destination])
    return Place(lane, model.lane_lengths[lane_at(model, scene, lane)])


@stage
def head_for(model: Model, state: State, world: int, row: int, destination: int) -> None:
    """Give a car a destination, and the one that follows it."""
    scene = state.scene[world]
    end = _end_of(model, scene, destination)
    state.destination[row] = destination
    state.next_destination[row] = draw_destination(model, state, world, end)
    state.route_length[row] = route_length(model, scene, destination, place_of(state, row))


@stage
def _place_on_route(model: Model, scene: int, destination: int, lane: int, left: Vec) -> Place:
    """Follow the route from a lane until these metres of it are left. It changes lanes early."""
    for _ in range(MOST_LINKS):
        at = lane_at(model, scene, lane)
        if model.route_lengths[destination, at] <= left:
            break
        following = successor(model, scene, lane, destination)
        for side in range(2):
            if change_gain(model, scene, destination, lane, side) > LANE_CHANGE - f32(1):
                following = beside(model, scene, lane, side).lane
        if following == NO_LANE:
            break
        lane = following
    length = model.lane_lengths[lane_at(model, scene, lane)]
    along = route_length(model, scene, destination, Place(lane, f32(0))) - left
    return Place(lane, simd.clip(along, f32(0), length))


@stage(inline=False)
def set_goal(model: Model, state: State, world: int, row: int) -> None:
    """Put a car's goal on the next waypoint, or on its destination."""
    scene = state.scene[world]
    destination = widened(state.destination[row])
    place = _end_of(model, scene, destination)
    left = state.route_length[row]
    left -= random.between(state, world, NEAREST_WAYPOINT, FARTHEST_WAYPOINT)
    state.goal_route_length[row] = 0
    if model.has_waypoints and left > NEAREST_WAYPOINT:
        place = _place_on_route(model, scene, destination, widened(state.lane[row]), left)
        state.goal_route_length[row] = route_length(model, scene, destination, place)
    pose, _ = roads.pose_on(model, scene, place.lane, place.along)
    state.goal_x[row] = pose.x
    state.goal_y[row] = pose.y
    state.goal_distance[row] = distance_to_goal(state, row)
    state.arrived[row] = False


@stage
def route_to_goal(state: State, row: int) -> Vec:
    """Return the metres along the lane graph from a car to its goal."""
    return state.route_length[row] - state.goal_route_length[row]


@stage
def _has_missed_waypoint(model: Model, state: State, row: int) -> bool:
    is_on_the_way = -_SLACK < route_to_goal(state, row) < FARTHEST_WAYPOINT + f32(2) * _SLACK
    return bool(model.has_waypoints and not is_on_the_way)


@stage
def renew_goals(model: Model, state: State, world: int) -> None:
    """Give the next goal to each car that has reached or missed its own.

    One from whose place no destination can be reached has `arrived`, which ends its episode.
    """
    for row in rows_of(model, world):
        if state.status[row] != LIVE:
            continue
        has_passed = state.passed_destination[row]
        # A goal that is near may lie across the road, or on a bridge above it.
        if not has_passed and route_to_goal(state, row) > model.goal_radius + _SLACK:
            state.reached_goal[row] = state.arrived[row] = False
        is_there = has_passed or (state.reached_goal[row] and state.goal_route_length[row] == 0)
        if is_there or is_lost(state, row):
            _travel_on(model, state, world, row, is_there)
        elif state.reached_goal[row] or _has_missed_waypoint(model, state, row):
            set_goal(model, state, world, row)


@stage(inline=False)
def _travel_on(model: Model, state: State, world: int, row: int, is_there: bool) -> None:
    place = place_of(state, row)
    destination = widened(state.next_destination[row]) if is_there else NO_DESTINATION
    length = route_length(model, state.scene[world], destination, place)
    if destination == NO_DESTINATION or length >= UNREACHABLE * f32(0.5):
        destination = draw_destination(model, state, world, place)
    state.arrived[row] = destination == NO_DESTINATION
    if destination != NO_DESTINATION:
        head_for(model, state, world, row, destination)
        set_goal(model, state, world, row)
