"""Finds the bodies that are on a car's path, or about to cross it."""

from typing import TypeAlias

from numpy import float32 as f32

from worldbatch.drive.geometry import boxes_touch, magnitude, record, seen_from, turn_into
from worldbatch.drive.stages.bodies import circles_at, first_body
from worldbatch.drive.stages.traffic.paths import column, distance_to, first_marked, waypoint
from worldbatch.drive.stages.traffic.slots import (
    first_slot,
    is_driven,
    level_gap,
    nose_of,
    unscaled,
)
from worldbatch.drive.tables import COS, FAR, LEVEL, SIN, SPAN, WAYPOINTS, Model, State, X, Y
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

Box: TypeAlias = tuple[Records, Records, Vec]  # a pose, a body and a level

FIRM_BRAKING = f32(4)  # m/s² that a car will use to give way, or to stop at amber
SAME_WAY = f32(0.5)  # the cosine from which one car follows another
BERTH = f32(0.5)  # metres that IDM's cars keep between their sides
_LEAST_BERTH = f32(0.2)  # with which they pass any other body that moves
_PARKED_BERTH = f32(0.02)  # they cannot steer round a parked car, and many stand near the lane
_STANDING = f32(0.3)  # m/s
_FORESIGHT = f32(2.5)  # seconds for which a body that IDM does not drive is taken to go straight on
_CROSSING = f32(0.85)  # the cosine below which it crosses; an oncoming car in a bend does not


@stage
def stopping_distance(speed: Vec, braking: Vec) -> Vec:
    return speed * speed / (f32(2) * braking)


@stage
def swept(pose: Records, body: Records, distance: Vec) -> tuple[Records, Records]:
    """Return the pose and the body of all that a box covers as it goes straight on."""
    (x, y, cos, sin) = pose
    half = distance * f32(0.5)
    return (x + half * cos, y + half * sin, cos, sin), (body[0] + half, body[1], body[2], body[3])


@stage(inline=False)
def find_on_path(
    model: Model, state: State, world: int, slot: int, box: Box, berth: Vec
) -> tuple[Vec, int]:
    """Return the gap to a box, or FAR, and the waypoint at which it lies."""
    (pose, body, level) = box
    count = state.path_counts[slot]
    index = WAYPOINTS
    for first in range(0, count, simd.width()):
        cos = column(state, slot, COS, first)
        sin = column(state, slot, SIN, first)
        half = column(state, slot, SPAN, first) * f32(0.5)
        x = column(state, slot, X, first) - half * cos
        y = column(state, slot, Y, first) - half * sin
        strip = half + f32(0.1), state.traffic_sizes[slot, 1] + berth, f32(0), f32(0)
        hit = boxes_touch((x, y, cos, sin), strip, pose, body)
        hit &= (simd.indices(first) > 0) & (simd.indices(first) < count)
        hit &= abs(column(state, slot, LEVEL, first) - level) < level_gap(model, state, world)
        if simd.count(hit):
            index = first_marked(hit, first)
            break
    if index == WAYPOINTS:
        return FAR, 0
    ahead, _, cos, sin = seen_from(waypoint(state, slot, index), pose)
    # What is behind a car's centre must give way itself, or two that are abreast would both stop.
    if distance_to(state, slot, index) + ahead < 0 and index == 1:
        return FAR, 0
    tail = ahead - body[0] * abs(cos) - body[1] * abs(sin)
    tail = simd.maximum(tail, -state.paths[slot, SPAN, index])
    overhang = (unscaled(model, body[0]) - body[0]) * abs(cos)
    return distance_to(state, slot, index) + tail - overhang - nose_of(model, state, slot), index


@stage
def _extent(state: State, slot: int) -> Records:
    """Return whole metres that bound a path in its car's frame: ahead, behind, left and right."""
    pose = record(state.traffic_poses, slot)
    count = state.path_counts[slot]
    ahead = behind = left = right = simd.full(f32(0))
    for first in range(0, count, simd.width()):
        x = column(state, slot, X, first) - pose[0]
        y = column(state, slot, Y, first) - pose[1]
        x, y = turn_into(pose, x, y)
        used = simd.indices(first) < count
        x = simd.select(used, x, f32(0))
        y = simd.select(used, y, f32(0))
        ahead = simd.maximum(ahead, x)
        behind = simd.maximum(behind, -x)
        left = simd.maximum(left, y)
        right = simd.maximum(right, -y)
    return _ceiling(ahead), _ceiling(behind), _ceiling(left), _ceiling(right)


@stage
def _ceiling(values: Vec) -> Vec:
    return f32(simd.largest(simd.to_int(values)) + 1)


@stage(inline=False)
def find_leader(model: Model, state: State, world: int, slot: int) -> tuple[Vec, Vec, int]:
    """Return the gap to the body that holds a car back most, its speed along the path, and it."""
    base = first_body(model, world)
    count = state.body_count[world]
    pose = record(state.traffic_poses, slot)
    (ahead, behind, left, right) = _extent(state, slot)
    gap = FAR
    speed = f32(0)
    leader = -1
    for first in range(0, count, simd.width()):
        x, y, reach = circles_at(state, base + first)
        x, y = turn_into(pose, x - pose[0], y - pose[1])
        _, _, velocity_x, velocity_y = simd.load_records(state.bodies, base + first)
        drift = turn_into(pose, velocity_x, velocity_y)[1] * _FORESIGHT
        reach += state.traffic_sizes[slot, 1] + BERTH
        near = (x < ahead + reach) & (x > -behind - reach) & (simd.indices(first) < count)
        near &= simd.minimum(y, y + drift) < left + reach
        near &= simd.maximum(y, y + drift) > -right - reach
        marked = simd.bits(near)
        at = base + first
        while marked:
            if marked & 1 and state.owners[at] != slot - first_slot(model, world):
                its_gap, its_speed = _measure(model, state, world, slot, at)
                if _room(its_gap, its_speed) < _room(gap, speed):
                    gap = its_gap
                    speed = its_speed
                    leader = at
            marked = marked >> 1
            at = at + 1
    return gap, speed, leader


@stage
def _room(gap: Vec, speed: Vec) -> Vec:
    """Return how far ahead a body could come to rest. A car that swerves may uncover another."""
    return gap + stopping_distance(simd.maximum(speed, f32(0)), f32(2) * FIRM_BRAKING)


@stage
def _measure(model: Model, state: State, world: int, slot: int, at: int) -> tuple[Vec, Vec]:
    pose = record(state.poses, at)
    body = record(state.bodies, at)
    level = state.circles[3, at]
    driven = is_driven(model, state, world, state.owners[at])
    follows = turn_into(record(state.traffic_poses, slot), pose[2], pose[3])[0] > SAME_WAY
    berth = BERTH if driven and follows else _LEAST_BERTH
    if not driven and abs(body[2]) + abs(body[3]) < _STANDING:
        berth = _PARKED_BERTH
    gap, index = find_on_path(model, state, world, slot, (pose, body, level), berth)
    if gap < FAR:
        return gap, turn_into(waypoint(state, slot, index), body[2], body[3])[0]
    return (FAR if driven else _gap_to_crossing(model, state, world, slot, at)), f32(0)


@stage
def _gap_to_crossing(model: Model, state: State, world: int, slot: int, at: int) -> Vec:
    """Return the gap to where a body will cross the path, if the car is due there and can stop."""
    body = record(state.bodies, at)
    speed = state.traffic_speeds[slot]
    pace = magnitude(body[2], body[3])
    if pace < _STANDING:
        return FAR
    cos = body[2] / pace
    sin = body[3] / pace
    pose, body = swept((state.poses[at, 0], state.poses[at, 1], cos, sin), body, pace * _FORESIGHT)
    box = pose, body, state.circles[3, at]
    gap, index = find_on_path(model, state, world, slot, box, _LEAST_BERTH)
    crosses = abs(turn_into(waypoint(state, slot, index), cos, sin)[0]) < _CROSSING
    can_stop = gap > stopping_distance(speed, f32(1.5) * FIRM_BRAKING)
    is_due = gap < f32(2) * _FORESIGHT * (speed + f32(2))
    return gap if crosses and can_stop and is_due else FAR
