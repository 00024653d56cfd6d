"""Keeps each world's slots of traffic, and lists their cars among its bodies."""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.geometry import record
from worldbatch.drive.stages.bodies import first_body, put_body
from worldbatch.drive.stages.logs import frame_of
from worldbatch.drive.tables import AWAY, DRIVING, GONE, LEVEL_GAP, UNUSED, VEHICLE, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage


@stage
def first_slot(model: Model, world: int) -> int:
    """Return the slot of a world's first object. A body's owner counts from here."""
    return max(world * model.traffic_slots, 0)


@stage
def slots_of(model: Model, state: State, world: int) -> range:
    first = first_slot(model, world)
    return range(first, first + model.object_count[state.scene[world]] + model.added_traffic)


@stage
def is_driven(model: Model, state: State, world: int, owner: int) -> bool:
    if model.traffic_slots == 0 or owner < 0:
        return False
    return bool(state.traffic_modes[first_slot(model, world) + owner] == DRIVING)


@stage
def is_vehicle(model: Model, state: State, world: int, slot: int) -> bool:
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    if index >= model.object_count[scene]:
        return True
    return bool(model.types[model.first_object[scene] + index] == VEHICLE)


@stage
def level_gap(model: Model, state: State, world: int) -> Vec:
    """Return the difference in level from which two things pass each other."""
    return LEVEL_GAP if model.is_layered[state.scene[world]] else f32(1e30)


@stage
def unscaled(model: Model, size: Vec) -> Vec:
    """Undo a `collision_scale` below 1, so that queues are as long as real ones."""
    return size / simd.minimum(model.collision_scale, f32(1))


@stage
def nose_of(model: Model, state: State, slot: int) -> Vec:
    return unscaled(model, state.traffic_sizes[slot, 0])


@stage
def body_in(state: State, slot: int) -> Records:
    speed = state.traffic_speeds[slot]
    (_, _, cos, sin) = record(state.traffic_poses, slot)
    return state.traffic_sizes[slot, 0], state.traffic_sizes[slot, 1], speed * cos, speed * sin


@stage
def put_pose(state: State, slot: int, pose: Records) -> None:
    poses = state.traffic_poses
    poses[slot, 0], poses[slot, 1], poses[slot, 2], poses[slot, 3] = pose


@stage
def show(model: Model, state: State, world: int, slot: int) -> None:
    at = first_body(model, world) + state.body_count[world]
    owner = slot - first_slot(model, world)
    pose = record(state.traffic_poses, slot)
    put_body(state, at, owner, pose, body_in(state, slot), state.traffic_levels[slot])
    state.body_count[world] += 1


@stage
def send_away(model: Model, state: State, world: int, slot: int) -> None:
    state.traffic_modes[slot] = AWAY if is_vehicle(model, state, world, slot) else GONE
    state.idle_steps[slot] = 0


@stage
def clear_traffic(model: Model, state: State, world: int) -> None:
    first = first_slot(model, world)
    for slot in range(first, first + model.traffic_slots):
        state.traffic_modes[slot] = UNUSED


@stage
def gather_traffic(model: Model, state: State, world: int) -> None:
    """Complete the bodies that `gather_bodies` has just listed."""
    if model.takes_over and frame_of(state, world) >= model.last_frame[state.scene[world]]:
        _drop_taken_over(model, state, world)
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] == DRIVING:
            show(model, state, world, slot)


@stage
def _drop_taken_over(model: Model, state: State, world: int) -> None:
    """Remove the resting objects that the log still shows, though they have gone on."""
    first = first_body(model, world)
    kept = 0
    for at in range(first, first + state.body_count[world]):
        owner = state.owners[at]
        if owner < 0 or state.traffic_modes[first_slot(model, world) + owner] == UNUSED:
            pose = record(state.poses, at)
            body = record(state.bodies, at)
            if first + kept < at:  # a preset's bodies, with circles of their own, never move
                put_body(state, first + kept, owner, pose, body, state.circles[3, at])
            kept += 1
    dropped = state.body_count[world] - kept
    state.body_count[world] = kept
    # The cars of rows are listed after all that replay.
    for row in rows_of(model, world):
        if (state.status[row] >= LIVE or state.stopped[row]) and state.body[row] >= 0:
            state.body[row] -= dropped
