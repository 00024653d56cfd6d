"""Drives a world's traffic for one step: IDM sets the speed, and pure pursuit steers.

Cars in a deadlock leave, and come back elsewhere.
"""

from numpy import float32 as f32

from worldbatch.drive.geometry import Pose, magnitude, pose_at, rotate_into
from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.stages.boxes import logged_rows, put_pose
from worldbatch.drive.stages.logs import frame_of
from worldbatch.drive.stages.traffic import paths
from worldbatch.drive.stages.traffic.junctions import HARDEST_BRAKING, gap_to_stop, reserve_path
from worldbatch.drive.stages.traffic.leaders import Leader, find_leader
from worldbatch.drive.stages.traffic.paths import distance_to, last_index
from worldbatch.drive.stages.traffic.slots import (
    first_slot,
    is_driven,
    nose_of,
    send_away,
    slots_of,
)
from worldbatch.drive.tables import WAYPOINTS, Model, PathColumn, PathSource, State, TrafficMode
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_STANDOFF = f32(1)  # metres before a line at which a car comes to rest
_RESERVATION_STEPS = 3  # between a car's turns, since that is most of the work
_SHARPEST = f32(0.35)  # curvature, in 1/m
_LOST = f32(12)  # metres from the next waypoint; a kink in a map can be too sharp to follow

STUCK_STEPS = 600  # of standing for any reason; no cycled light is red for so long
HOPELESS_STEPS = 100  # of standing in a gridlock, or behind something that will never move
_STANDING = f32(0.2)  # m/s
_FOR_GOOD = -2  # in `waits_for`
_LONGEST_RING = 32  # cars


@stage
def idm_acceleration(model: Model, speed: Vec, desired: Vec, gap: Vec, leader_speed: Vec) -> Vec:
    """Return the acceleration of the Intelligent Driver Model (Treiber et al., 2000), in m/s².

    a (1 - (v / v0)⁴ - (s* / s)²), with s* = s0 + max(0, v T + v Δv / (2 √(a b))), where v0 is the
    desired speed, s the gap, and Δv the speed less the leader's.
    """
    comfort = f32(2) * simd.sqrt(model.idm_acceleration * model.idm_braking)
    dynamic = speed * (model.idm_headway + (speed - leader_speed) / comfort)
    gap_ratio = (model.idm_gap + simd.maximum(dynamic, f32(0))) / simd.maximum(gap, f32(0.01))
    speed_ratio_sq = (speed / desired) * (speed / desired)
    # A car that is too fast for a free road slows down in comfort.
    free = simd.maximum(
        model.idm_acceleration * (f32(1) - speed_ratio_sq * speed_ratio_sq), -model.idm_braking
    )
    return simd.maximum(free - model.idm_acceleration * gap_ratio * gap_ratio, -HARDEST_BRAKING)


@stage
def desired_speed(state: State, slot: int) -> Vec:
    return state.paths[slot, PathColumn.SPEED.value, min(paths.last_index(state, slot), 1)]


@stage
def gap_to_rest(model: Model, state: State, slot: int, stop: Vec) -> Vec:
    """Return the gap that a car may close before it must stand, leaders aside."""
    gap = simd.minimum(stop, state.stop_dist[slot] - nose_of(model, state, slot)) - _STANDOFF
    if state.path_sources[slot] == PathSource.PARKS:
        gap = simd.minimum(gap, paths.distance_to(state, slot, paths.last_index(state, slot)))
    return gap


@stage
def drive_traffic(model: Model, state: State, world: int) -> None:
    """All cars decide before any moves, so that they see each other at the same time."""
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] == TrafficMode.DRIVING:
            leader = find_leader(model, state, world, slot)
            decide(model, state, world, slot, leader, gap_to_stop(model, state, world, slot))
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] == TrafficMode.DRIVING:
            pure_pursuit(state, slot)
            paths.catch_up(state, slot)
            if state.path_counts[slot] < WAYPOINTS and not paths.has_ended(state, slot):
                paths.extend(model, state, world, slot)
            if is_out_of_path(state, slot) or is_stuck(state, slot):
                send_away(model, state, world, slot)


@stage
def decide(model: Model, state: State, world: int, slot: int, leader: Leader, stop: Vec) -> None:
    """Set a car's acceleration, given its leader and the gap to where it must stop."""
    turn = slot - slots_of(model, state, world).start + state.clock[world]
    if turn % _RESERVATION_STEPS == 0 or state.requested_dist[slot] == 0:
        reserve_path(model, state, world, slot, stop, leader)
    speed = state.traffic_speeds[slot]
    desired = desired_speed(state, slot)
    rest = gap_to_rest(model, state, slot, stop) + model.idm_gap
    following = idm_acceleration(model, speed, desired, leader.gap, leader.speed)
    halting = idm_acceleration(model, speed, desired, rest, f32(0))
    state.traffic_accelerations[slot] = simd.minimum(following, halting)
    # Whoever waits at a junction's mouth without giving way waits for its leader to make room.
    for_leader = following < halting or (state.yields_to[slot] < 0 and state.stop_dist[slot] < stop)
    note_wait(model, state, world, slot, leader.box_index if for_leader else -1)


@stage
def pure_pursuit(state: State, slot: int) -> None:
    """Move along the arc to a point of the path ahead, by pure pursuit (Coulter, 1992).

    The curvature is 2 y / (x² + y²), for the point (x, y) in the car's frame at a lookahead
    distance of max(3 m, 1.5 m + 0.45 s · v).
    """
    pose = pose_at(state.traffic_poses, slot)
    before = state.traffic_speeds[slot]
    speed = simd.maximum(before + state.traffic_accelerations[slot] * f32(TIME_STEP), f32(0))
    travel = (before + speed) * f32(TIME_STEP / 2)
    x, y = paths.point_ahead(state, slot, simd.maximum(f32(1.5) + f32(0.45) * speed, f32(3)))
    ahead, aside = rotate_into(pose, x - pose.x, y - pose.y)
    curvature = f32(2) * aside / (ahead * ahead + aside * aside + f32(1e-6))
    cos, sin = trig.cos_sin(simd.clip(curvature, -_SHARPEST, _SHARPEST) * travel * f32(0.5))
    way_x = pose.cos * cos - pose.sin * sin
    way_y = pose.sin * cos + pose.cos * sin
    cos, sin = way_x * cos - way_y * sin, way_y * cos + way_x * sin
    x = pose.x + travel * way_x
    y = pose.y + travel * way_y
    norm = magnitude(cos, sin)
    put_pose(state.traffic_poses, slot, Pose(x, y, cos / norm, sin / norm))
    state.traffic_speeds[slot] = speed
    state.stop_dist[slot] -= travel


@stage
def is_out_of_path(state: State, slot: int) -> bool:
    last = paths.last_index(state, slot)
    pose = pose_at(state.traffic_poses, slot)
    # Maps close some dead ends with a road edge, so a car leaves before its nose gets there.
    at_end = paths.distance_to(state, slot, last) < state.traffic_half_length[slot] + f32(0.5)
    x, y, _, _ = paths.waypoint(state, slot, min(last, 1))
    is_near = magnitude(x - pose.x, y - pose.y) < _LOST
    return bool((at_end and state.path_sources[slot] == PathSource.LEAVES) or not is_near)


@stage
def _is_parked(state: State, slot: int) -> bool:
    left = distance_to(state, slot, last_index(state, slot))
    return bool(state.path_sources[slot] == PathSource.PARKS and left < f32(2))


@stage
def note_wait(model: Model, state: State, world: int, slot: int, leader: int) -> None:
    """Note whom a car waits for: the box `leader` if there is one, or whom it gives way to."""
    stands = state.traffic_speeds[slot] < _STANDING and not _is_parked(state, slot)
    state.idle_steps[slot] = state.idle_steps[slot] + 1 if stands else 0
    state.yielding_steps[slot] += state.yields_to[slot] >= 0
    state.waits_for[slot] = state.yields_to[slot]
    if stands and leader >= 0:
        state.waits_for[slot] = _obstacle(model, state, world, state.owners[leader])


@stage
def _obstacle(model: Model, state: State, world: int, owner: int) -> int:
    scene = state.scene[world]
    slot = first_slot(model, world) + owner
    if is_driven(model, state, world, owner):
        return _FOR_GOOD if _is_parked(state, slot) else slot
    if 0 <= owner < model.object_count[scene] and frame_of(state, world) > model.last_frame[scene]:
        replays = model.row_of_object[model.first_object[scene] + owner] >= logged_rows(
            model, state, world
        )
        return _FOR_GOOD if replays else -1
    return -1


@stage
def is_stuck(state: State, slot: int) -> bool:
    """Detect a deadlock. Of a cycle in the wait-for graph, the car that stood longest is stuck."""
    idle = state.idle_steps[slot]
    other = state.waits_for[slot]
    if idle < HOPELESS_STEPS:
        return False
    if idle >= STUCK_STEPS or other == _FOR_GOOD:
        return True
    for _ in range(_LONGEST_RING):
        if other < 0 or other == slot or state.traffic_modes[other] != TrafficMode.DRIVING:
            break
        if not HOPELESS_STEPS // 4 <= state.idle_steps[other] <= idle:
            break
        other = state.waits_for[other]
    return bool(other == slot)
