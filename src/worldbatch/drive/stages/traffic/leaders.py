"""Finds IDM's leader among the boxes that are on a car's path, or about to cross it."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Box,
    PlacedBox,
    Pose,
    box_at,
    boxes_touch,
    magnitude,
    pose_at,
    relative_pose,
    rotate_into,
)
from worldbatch.drive.stages.boxes import first_box, load_circles
from worldbatch.drive.stages.traffic.paths import (
    column,
    corridor_of,
    distance_to,
    strips_along,
    waypoint,
)
from worldbatch.drive.stages.traffic.slots import (
    first_slot,
    is_driven,
    level_gap,
    nose_of,
    unscaled,
)
from worldbatch.drive.tables import FAR, WAYPOINTS, Model, PathColumn, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

FIRM_BRAKING = f32(4)  # m/s² that a car will use to give way, or to stop at amber
SAME_WAY = f32(0.5)  # the cosine from which one car follows another
LATERAL_MARGIN = f32(0.5)  # metres that IDM's cars keep between their sides
_LEAST_MARGIN = f32(0.2)  # with which they pass any other box that moves
_PARKED_MARGIN = f32(0.02)  # they cannot steer round a parked car, and many stand near the lane
_STRIP_OVERLAP = f32(0.1)  # metres by which the strip along each span reaches into the next
_STANDING = f32(0.3)  # m/s
_FORESIGHT = f32(2.5)  # seconds for which a box that IDM does not drive is taken to go straight on
_CROSSING = f32(0.85)  # the cosine below which it crosses; an oncoming car in a bend does not


class Leader(NamedTuple):
    """The box that holds a car back most."""

    gap: Vec  # m from the car's nose, or FAR without a leader
    speed: Vec  # m/s along the path
    box_index: int  # in the state's tables of boxes, or -1


@stage
def stopping_distance(speed: Vec, braking: Vec) -> Vec:
    return speed * speed / (f32(2) * braking)


@stage
def swept(pose: Pose, box: Box, distance: Vec) -> tuple[Pose, Box]:
    """Return the pose and the box of all that a box covers as it goes straight on."""
    x, y, cos, sin = pose
    half = distance * f32(0.5)
    longer = Box(box.half_length + half, box.half_width, box.velocity_x, box.velocity_y)
    return Pose(x + half * cos, y + half * sin, cos, sin), longer


@stage(inline=False)
def find_on_path(
    model: Model, state: State, world: int, slot: int, placed: PlacedBox, margin: Vec
) -> tuple[Vec, int]:
    """Return the gap to a box, or FAR, and the waypoint at which it lies."""
    pose, box, ground_z = placed
    count = state.path_counts[slot]
    half_width = state.traffic_half_width[slot] + margin
    index = WAYPOINTS
    for first in range(0, count, simd.width()):
        middles, strips = strips_along(state, slot, first, _STRIP_OVERLAP, half_width)
        hit = boxes_touch(middles, strips, pose, box)
        hit &= (simd.indices(first) > 0) & (simd.indices(first) < count)
        hit &= abs(column(state, slot, PathColumn.GROUND_Z, first) - ground_z) < level_gap(
            model, state, world
        )
        if simd.count(hit):
            index = first + simd.first_bit(simd.bits(hit))
            break
    if index == WAYPOINTS:
        return FAR, 0
    ahead, _, cos, sin = relative_pose(waypoint(state, slot, index), pose)
    # What is behind a car's centre must give way itself, or two that are abreast would both stop.
    if distance_to(state, slot, index) + ahead < 0 and index == 1:
        return FAR, 0
    tail = ahead - box.half_length * abs(cos) - box.half_width * abs(sin)
    tail = simd.maximum(tail, -state.paths[slot, PathColumn.SPAN.value, index])
    overhang = (unscaled(model, box.half_length) - box.half_length) * abs(cos)
    return distance_to(state, slot, index) + tail - overhang - nose_of(model, state, slot), index


@stage
def _least_gaps(model: Model, state: State, slot: int, first: int) -> Vec:
    """Bound from below the gap to each box of a SIMD block, as it is or as it goes straight on."""
    margin = state.traffic_half_width[slot] + LATERAL_MARGIN + _STRIP_OVERLAP
    frame, corridor = corridor_of(state, slot, margin)
    x, y, radius = load_circles(state, first)
    _, _, cos, sin = Pose(*simd.load_records(state.poses, first))
    x, y, cos, sin = relative_pose(frame, Pose(x, y, cos, sin))
    length, width, velocity_x, velocity_y = Box(*simd.load_records(state.boxes, first))
    along, across = rotate_into(frame, velocity_x, velocity_y)
    # A box that crosses is taken to point the way that it moves.
    crossing = length * abs(across) / simd.maximum(abs(along), abs(across) + f32(1e-6)) + width
    side = simd.maximum(length * abs(sin) + width * abs(cos), crossing)
    half_x = along * (_FORESIGHT * f32(0.5))
    half_y = across * (_FORESIGHT * f32(0.5))
    is_near = abs(x + half_x) < corridor.half_length + radius + abs(half_x)
    is_near &= abs(y + half_y) < corridor.half_width + side + abs(half_y)
    nearest = x - radius - margin + simd.minimum(along, f32(0)) * _FORESIGHT
    nose = relative_pose(frame, waypoint(state, slot, 0)).x + state.path_progress[slot]
    nose += nose_of(model, state, slot)
    # A gap counts from the start of the span that is hit, and to the box's unscaled end.
    shortfall = state.longest_span[slot] + unscaled(model, length) - length
    return simd.select(is_near, nearest - shortfall - nose, FAR)


@stage(inline=False)
def find_leader(model: Model, state: State, world: int, slot: int) -> Leader:
    """Return the box, on the path or about to cross it, that could come to rest soonest."""
    base = first_box(model, world)
    count = state.box_count[world]
    itself = slot - first_slot(model, world)
    gap = FAR
    speed = f32(0)
    leader = -1
    for first in range(0, count, simd.width()):
        is_other = (simd.load(state.owners, base + first) != itself) & (simd.indices(first) < count)
        least_gaps = _least_gaps(model, state, slot, base + first)
        marked = simd.bits(is_other & (least_gaps < _room(gap, speed)))
        while marked:
            at = base + first + simd.first_bit(marked)
            its_gap, its_speed = _measure(model, state, world, slot, at)
            if _room(its_gap, its_speed) < _room(gap, speed):
                gap = its_gap
                speed = its_speed
                leader = at
            marked &= (marked - 1) & simd.bits(least_gaps < _room(gap, speed))
    return Leader(gap, speed, leader)


@stage
def _room(gap: Vec, speed: Vec) -> Vec:
    """Return how far ahead a box could come to rest. A car that swerves may uncover another."""
    return gap + stopping_distance(simd.maximum(speed, f32(0)), f32(2) * FIRM_BRAKING)


@stage
def _measure(model: Model, state: State, world: int, slot: int, at: int) -> tuple[Vec, Vec]:
    pose = pose_at(state.poses, at)
    box = box_at(state.boxes, at)
    ground_z = state.box_ground_z[at]
    driven = is_driven(model, state, world, state.owners[at])
    follows = rotate_into(pose_at(state.traffic_poses, slot), pose.cos, pose.sin).ahead > SAME_WAY
    margin = LATERAL_MARGIN if driven and follows else _LEAST_MARGIN
    if not driven and abs(box.velocity_x) + abs(box.velocity_y) < _STANDING:
        margin = _PARKED_MARGIN
    gap, index = find_on_path(model, state, world, slot, PlacedBox(pose, box, ground_z), margin)
    if gap < FAR:
        return gap, rotate_into(waypoint(state, slot, index), box.velocity_x, box.velocity_y).ahead
    return (FAR if driven else _gap_to_crossing(model, state, world, slot, at)), f32(0)


@stage
def _gap_to_crossing(model: Model, state: State, world: int, slot: int, at: int) -> Vec:
    """Return the gap to where a box will cross the path, if the car is due there and can stop."""
    box = box_at(state.boxes, at)
    speed = state.traffic_speeds[slot]
    pace = magnitude(box.velocity_x, box.velocity_y)
    if pace < _STANDING:
        return FAR
    cos = box.velocity_x / pace
    sin = box.velocity_y / pace
    x, y, _, _ = pose_at(state.poses, at)
    pose, box = swept(Pose(x, y, cos, sin), box, pace * _FORESIGHT)
    placed = PlacedBox(pose, box, state.box_ground_z[at])
    gap, index = find_on_path(model, state, world, slot, placed, _LEAST_MARGIN)
    crosses = abs(rotate_into(waypoint(state, slot, index), cos, sin).ahead) < _CROSSING
    can_stop = gap > stopping_distance(speed, f32(1.5) * FIRM_BRAKING)
    is_due = gap < f32(2) * _FORESIGHT * (speed + f32(2))
    return gap if crosses and can_stop and is_due else FAR
