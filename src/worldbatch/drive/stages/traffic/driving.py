"""Drives a world's traffic for one step: IDM sets the speed, and pure pursuit steers."""

from numpy import float32 as f32

from worldbatch.drive.geometry import magnitude, record, turn_into
from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.stages.traffic import jams, paths, routing
from worldbatch.drive.stages.traffic.junctions import negotiate
from worldbatch.drive.stages.traffic.leaders import find_leader
from worldbatch.drive.stages.traffic.slots import nose_of, put_pose, send_away, slots_of
from worldbatch.drive.stages.traffic.stops import HARDEST_BRAKING, gap_to_stop
from worldbatch.drive.tables import DRIVING, LEAVES, PARKS, SPEED, WAYPOINTS, Model, State
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_STANDOFF = f32(1)  # metres before a line at which a car comes to rest
_NEGOTIATION_STEPS = 3  # between a car's turns, since that is most of the work
_SHARPEST = f32(0.35)  # curvature, in 1/m
_LOST = f32(12)  # metres from the next waypoint; a kink in a map can be too sharp to follow


@stage
def idm(model: Model, speed: Vec, desired: Vec, gap: Vec, leader_speed: Vec) -> Vec:
    """Return the acceleration of the intelligent driver model (Treiber et al., 2000)."""
    comfort = f32(2) * simd.sqrt(model.idm_acceleration * model.idm_braking)
    dynamic = speed * (model.idm_headway + (speed - leader_speed) / comfort)
    crowding = (model.idm_gap + simd.maximum(dynamic, f32(0))) / simd.maximum(gap, f32(0.01))
    haste = (speed / desired) * (speed / desired)
    # A car that is too fast for a free road slows down in comfort.
    free = simd.maximum(model.idm_acceleration * (f32(1) - haste * haste), -model.idm_braking)
    return simd.maximum(free - model.idm_acceleration * crowding * crowding, -HARDEST_BRAKING)


@stage
def desired_speed(state: State, slot: int) -> Vec:
    return state.paths[slot, SPEED, min(paths.last_index(state, slot), 1)]


@stage
def gap_to_rest(model: Model, state: State, slot: int, stop: Vec) -> Vec:
    """Return the gap that a car may close before it must stand, leaders aside."""
    gap = simd.minimum(stop, state.holds[slot] - nose_of(model, state, slot)) - _STANDOFF
    if state.path_sources[slot] == PARKS:
        gap = simd.minimum(gap, paths.distance_to(state, slot, paths.last_index(state, slot)))
    return gap


@stage
def drive_traffic(model: Model, state: State, world: int) -> None:
    """All cars decide before any moves, so that they see each other at the same time."""
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] == DRIVING:
            _decide(model, state, world, slot)
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] == DRIVING:
            _move(state, slot)
            paths.catch_up(state, slot)
            if state.path_counts[slot] < WAYPOINTS:
                routing.extend(model, state, world, slot)
            if _is_out_of_path(state, slot) or jams.is_stuck(state, slot):
                send_away(model, state, world, slot)


@stage
def _decide(model: Model, state: State, world: int, slot: int) -> None:
    leader = find_leader(model, state, world, slot)
    stop = gap_to_stop(model, state, world, slot)
    turn = slot - slots_of(model, state, world).start + state.clock[world]
    if turn % _NEGOTIATION_STEPS == 0 or state.wishes[slot] == 0:
        negotiate(model, state, world, slot, stop, leader)
    speed = state.traffic_speeds[slot]
    desired = desired_speed(state, slot)
    rest = gap_to_rest(model, state, slot, stop) + model.idm_gap
    following = idm(model, speed, desired, leader[0], leader[1])
    halting = idm(model, speed, desired, rest, f32(0))
    state.traffic_accelerations[slot] = simd.minimum(following, halting)
    # Whoever waits at a junction's mouth without giving way waits for its leader to make room.
    for_leader = following < halting or (state.yields_to[slot] < 0 and state.holds[slot] < stop)
    jams.note_wait(model, state, world, slot, leader[2] if for_leader else -1)


@stage
def _move(state: State, slot: int) -> None:
    """Move along the arc that leads to a point of the path some way ahead."""
    pose = record(state.traffic_poses, slot)
    before = state.traffic_speeds[slot]
    speed = simd.maximum(before + state.traffic_accelerations[slot] * f32(TIME_STEP), f32(0))
    travel = (before + speed) * f32(TIME_STEP / 2)
    x, y = paths.point_ahead(state, slot, simd.maximum(f32(1.5) + f32(0.45) * speed, f32(3)))
    ahead, aside = turn_into(pose, x - pose[0], y - pose[1])
    curvature = f32(2) * aside / (ahead * ahead + aside * aside + f32(1e-6))
    cos, sin = trig.cos_sin(simd.clip(curvature, -_SHARPEST, _SHARPEST) * travel * f32(0.5))
    way_x = pose[2] * cos - pose[3] * sin
    way_y = pose[3] * cos + pose[2] * sin
    cos, sin = way_x * cos - way_y * sin, way_y * cos + way_x * sin
    x = pose[0] + travel * way_x
    y = pose[1] + travel * way_y
    norm = magnitude(cos, sin)
    put_pose(state, slot, (x, y, cos / norm, sin / norm))
    state.traffic_speeds[slot] = speed
    state.holds[slot] -= travel


@stage
def _is_out_of_path(state: State, slot: int) -> bool:
    last = paths.last_index(state, slot)
    pose = record(state.traffic_poses, slot)
    # Maps close some dead ends with a road edge, so a car leaves before its nose gets there.
    at_end = paths.distance_to(state, slot, last) < state.traffic_sizes[slot, 0] + f32(0.5)
    x, y, _, _ = paths.waypoint(state, slot, min(last, 1))
    is_near = magnitude(x - pose[0], y - pose[1]) < _LOST
    return bool((at_end and state.path_sources[slot] == LEAVES) or not is_near)
