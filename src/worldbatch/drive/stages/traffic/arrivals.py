"""Brings cars into a world where there is room: from the log, anywhere, or at an entrance."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.drive.geometry import boxes_touch, magnitude, record, scaled, turn_into
from worldbatch.drive.stages import routes
from worldbatch.drive.stages.bodies import first_body
from worldbatch.drive.stages.collision import touches_edge
from worldbatch.drive.stages.logs import entries_at, frame_of, logged_body, logged_level
from worldbatch.drive.stages.spawning import SPAWN_BRAKING
from worldbatch.drive.stages.traffic import paths, routing
from worldbatch.drive.stages.traffic.driving import desired_speed, gap_to_rest
from worldbatch.drive.stages.traffic.junctions import negotiate
from worldbatch.drive.stages.traffic.leaders import (
    BERTH,
    Box,
    find_leader,
    find_on_path,
    stopping_distance,
    swept,
)
from worldbatch.drive.stages.traffic.slots import (
    body_in,
    first_slot,
    is_driven,
    level_gap,
    show,
    slots_of,
)
from worldbatch.drive.stages.traffic.stops import gap_to_stop
from worldbatch.drive.tables import AWAY, DRIVING, UNDER_IDM, UNUSED, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_TRIES = 32  # to place an added car as its world starts
_RETRY_STEPS = 5  # between a car's tries to come back
_SHORTEST_PATH = f32(10)  # metres to a dead end, within which a car is not worth placing
_LENGTHS = (f32(4.2), f32(5.2))  # of added cars
_WIDTHS = (f32(1.8), f32(2.1))  # of added cars
_CLEARANCE = f32(3)  # metres before and behind a car that is placed
_NOTICE = f32(1.2)  # seconds that whoever is behind is left to react in
_LOGGED_CAUTION = f32(0.3)  # the share of that time and clearance for a logged car


@stage
def admit_logged(model: Model, state: State, world: int) -> None:
    """Start IDM's objects at the first entry of their log that is clear."""
    scene = state.scene[world]
    frame = min(frame_of(state, world), model.last_frame[scene])
    caution = _LOGGED_CAUTION if state.clock[world] else f32(0)
    for entry in entries_at(model, scene, frame):
        index = int(model.log_objects[entry])
        at = model.first_object[scene] + index
        slot = first_slot(model, world) + index
        if model.seats[at] != UNDER_IDM or state.traffic_modes[slot] != UNUSED:
            continue
        pose = record(model.log_poses, entry)
        body = logged_body(model, at, entry)
        if not state.clock[world]:  # where logged boxes may overlap a little
            body = scaled(body, model.core_ratio)
        if _is_clear(model, state, world, (pose, body, logged_level(model, entry)), caution):
            routing.follow_log(model, state, world, slot, frame)
            state.traffic_modes[slot] = DRIVING
            show(model, state, world, slot)


@stage
def scatter_traffic(model: Model, state: State, world: int) -> None:
    """Spread the added cars over the lanes. Those that find no room come in later."""
    scene = state.scene[world]
    end = slots_of(model, state, world).stop
    for slot in range(end - model.added_traffic, end if routes.has_lanes(model, scene) else 0):
        half = model.collision_scale * f32(0.5)
        state.traffic_sizes[slot, 0] = random.between(state, world, _LENGTHS[0], _LENGTHS[1]) * half
        state.traffic_sizes[slot, 1] = random.between(state, world, _WIDTHS[0], _WIDTHS[1]) * half
        state.traffic_modes[slot] = AWAY
        state.idle_steps[slot] = 0
        for _ in range(_TRIES):
            lane, along = routes.random_place(model, state, world)
            if _enter(model, state, world, slot, lane, along):
                break


@stage
def bring_back(model: Model, state: State, world: int) -> None:
    """Let the cars that are away try an entrance, or any lane on a map without entrances."""
    scene = state.scene[world]
    if not routes.has_lanes(model, scene):
        return
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] != AWAY:
            continue
        state.idle_steps[slot] += 1
        if state.idle_steps[slot] < _RETRY_STEPS:
            continue
        state.idle_steps[slot] = 0
        entrances = model.entrance_count[scene]
        if entrances:
            at = model.first_entrance[scene] + random.below(state, world, entrances)
            inside = state.traffic_sizes[slot, 0] + f32(1)
            lane, along, _ = routes.walk(model, state, world, int(model.entrances[at]), inside)
        else:
            lane, along = routes.random_place(model, state, world)
        _enter(model, state, world, slot, lane, along)


@stage(inline=False)
def _enter(model: Model, state: State, world: int, slot: int, lane: int, along: Vec) -> bool:
    """Put a car on a lane if there is room, as fast as what lies ahead allows."""
    scene = state.scene[world]
    pose, level = routes.pose_on(model, scene, lane, along)
    state.traffic_speeds[slot] = 0
    body = body_in(state, slot)
    if not _is_clear(model, state, world, (pose, body, level), f32(1)):
        return False
    if touches_edge(model, scene, pose, scaled(body, model.edge_ratio), level):
        return False
    routing.follow_lane(model, state, world, slot, lane, along)
    if paths.distance_to(state, slot, paths.last_index(state, slot)) < _SHORTEST_PATH:
        return False
    stop = gap_to_stop(model, state, world, slot)
    leader = find_leader(model, state, world, slot)
    state.traffic_speeds[slot] = desired_speed(state, slot)
    negotiate(model, state, world, slot, stop, leader)
    room = simd.minimum(gap_to_rest(model, state, slot, stop), leader[0] - model.idm_gap)
    # Half the comfortable braking leaves room for the headway too.
    safe = simd.sqrt(model.idm_braking * simd.maximum(room, f32(0)))
    state.traffic_speeds[slot] = simd.minimum(desired_speed(state, slot), safe)
    state.traffic_modes[slot] = DRIVING
    state.claims[slot] = 0
    negotiate(model, state, world, slot, stop, leader)
    show(model, state, world, slot)
    return True


@stage(inline=False)
def _is_clear(model: Model, state: State, world: int, box: Box, caution: Vec) -> bool:
    """Tell whether a box is on top of nobody and, with any `caution`, nobody must brake hard."""
    (pose, body, level) = box
    first = first_body(model, world)
    padded = body[0] + caution * _CLEARANCE, body[1] + caution * BERTH, body[2], body[3]
    for at in range(first, first + state.body_count[world]):
        its_pose = record(state.poses, at)
        its = record(state.bodies, at)
        room = _room(pose, body, its, caution)
        its_room = _room(its_pose, its, body, caution)
        reach = room + its_room + state.circles[2, at] + padded[0] + padded[1]
        if abs(its_pose[0] - pose[0]) > reach or abs(its_pose[1] - pose[1]) > reach:
            continue
        is_level = abs(state.circles[3, at] - level) < level_gap(model, state, world)
        own = swept(pose, padded, room)
        other = swept(its_pose, its, its_room)
        if is_level and boxes_touch(own[0], own[1], other[0], other[1]):
            return False
        if its_room > 0 and is_driven(model, state, world, state.owners[at]):
            slot = first_slot(model, world) + state.owners[at]
            if find_on_path(model, state, world, slot, box, BERTH)[0] < its_room:
                return False
    return True


@stage
def _room(pose: Records, body: Records, other: Records, caution: Vec) -> Vec:
    """Return the metres that a body needs before it, so as to fall in behind another."""
    speed = magnitude(body[2], body[3]) if caution > 0 else f32(0)
    onward = simd.clip(turn_into(pose, other[2], other[3])[0], f32(0), speed)
    braking = stopping_distance(speed, SPAWN_BRAKING) - stopping_distance(onward, SPAWN_BRAKING)
    return caution * _NOTICE * speed + braking
