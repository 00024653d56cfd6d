"""Keeps each world's slots of traffic, and lists their cars among its boxes."""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.geometry import Box, box_at, pose_at
from worldbatch.drive.scene import ObjectType
from worldbatch.drive.stages.boxes import first_box, put_box
from worldbatch.drive.stages.logs import frame_of
from worldbatch.drive.tables import LEVEL_GAP, Model, State, TrafficMode
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage


@stage
def first_slot(model: Model, world: int) -> int:
    """Return the slot of a world's first object. A box's owner counts from here."""
    return max(world * model.traffic_slots, 0)


@stage
def slots_of(model: Model, state: State, world: int) -> range:
    first = first_slot(model, world)
    return range(first, first + model.object_count[state.scene[world]] + model.added_traffic)


@stage
def is_driven(model: Model, state: State, world: int, owner: int) -> bool:
    if model.traffic_slots == 0 or owner < 0:
        return False
    return bool(state.traffic_modes[first_slot(model, world) + owner] == TrafficMode.DRIVING)


@stage
def is_vehicle(model: Model, state: State, world: int, slot: int) -> bool:
    scene = state.scene[world]
    index = slot - first_slot(model, world)
    if index >= model.object_count[scene]:
        return True
    return bool(model.types[model.first_object[scene] + index] == ObjectType.VEHICLE)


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
    return unscaled(model, state.traffic_half_length[slot])


@stage
def traffic_box(state: State, slot: int) -> Box:
    speed = state.traffic_speeds[slot]
    _, _, cos, sin = pose_at(state.traffic_poses, slot)
    return Box(
        state.traffic_half_length[slot], state.traffic_half_width[slot], speed * cos, speed * sin
    )


@stage
def show(model: Model, state: State, world: int, slot: int) -> None:
    at = first_box(model, world) + state.box_count[world]
    owner = slot - first_slot(model, world)
    pose = pose_at(state.traffic_poses, slot)
    put_box(model, state, at, owner, pose, traffic_box(state, slot), state.traffic_ground_z[slot])
    state.box_count[world] += 1


@stage
def send_away(model: Model, state: State, world: int, slot: int) -> None:
    state.traffic_modes[slot] = (
        TrafficMode.AWAY if is_vehicle(model, state, world, slot) else TrafficMode.GONE
    )
    state.idle_steps[slot] = 0


@stage
def clear_traffic(model: Model, state: State, world: int) -> None:
    first = first_slot(model, world)
    for slot in range(first, first + model.traffic_slots):
        state.traffic_modes[slot] = TrafficMode.UNUSED


@stage
def gather_traffic(model: Model, state: State, world: int) -> None:
    """Complete the boxes that `gather_boxes` has just listed."""
    if model.takes_over and frame_of(state, world) >= model.last_frame[state.scene[world]]:
        _drop_taken_over(model, state, world)
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] == TrafficMode.DRIVING:
            show(model, state, world, slot)


@stage
def _drop_taken_over(model: Model, state: State, world: int) -> None:
    """Remove the resting objects that the log still shows, though they have gone on."""
    first = first_box(model, world)
    kept = 0
    for at in range(first, first + state.box_count[world]):
        owner = state.owners[at]
        if owner < 0 or state.traffic_modes[first_slot(model, world) + owner] == TrafficMode.UNUSED:
            pose = pose_at(state.poses, at)
            box = box_at(state.boxes, at)
            if first + kept < at:  # a preset's boxes, with circles of their own, never move
                put_box(model, state, first + kept, owner, pose, box, state.box_ground_z[at])
            kept += 1
    dropped = state.box_count[world] - kept
    state.box_count[world] = kept
    # The cars of rows are listed after all that replay.
    for row in rows_of(model, world):
        if (state.status[row] >= LIVE or state.stopped[row]) and state.box_index[row] >= 0:
            state.box_index[row] -= dropped
