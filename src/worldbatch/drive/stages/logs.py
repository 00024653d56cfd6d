"""Looks things up in a scene's log."""

from numpy import float32 as f32

from worldbatch.drive.geometry import Box
from worldbatch.drive.tables import GROUND_Z_UNIT, Model, State
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage


@stage
def frame_of(state: State, world: int) -> int:
    """Return the frame of the log that a world has reached."""
    return int(state.start_frame[world] + state.clock[world])


@stage
def _bounds(model: Model, scene: int, frame: int) -> tuple[int, int]:
    at = model.first_frame[scene] + min(frame, model.last_frame[scene])
    first = model.first_entry[scene]
    return max(first + model.frame_starts[at], 0), first + model.frame_starts[at + 1]


@stage
def entries_at(model: Model, scene: int, frame: int) -> range:
    """Return the entries of a frame. Beyond the log they are those of the objects at rest."""
    first, end = _bounds(model, scene, frame)
    return range(first, end)


@stage
def find_entry(model: Model, scene: int, frame: int, index: int) -> int:
    """Return an object's entry at a frame, or -1."""
    low, end = _bounds(model, scene, frame)
    high = end
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if model.log_objects[middle] < index else (low, middle)
    return low if low < end and model.log_objects[low] == index else -1


@stage
def own_entry(model: Model, state: State, row: int, steps_ahead: int) -> int:
    """Return where a row's object is logged at this point of its trip, or -1."""
    world = model.world[row]
    scene = state.scene[world]
    age = state.clock[world] - state.start_clock[row]
    frame = state.start_frame[world] + age + steps_ahead
    if not 0 <= frame < model.last_frame[scene]:
        return -1
    return find_entry(model, scene, frame, state.object_index[row])


@stage
def logged_box(model: Model, at: int, entry: int) -> Box:
    """Return the box of the model's object `at`, with the velocity of an entry."""
    length = model.half_sizes[at, 0]
    width = model.half_sizes[at, 1]
    scale = model.collision_scale
    velocities = model.log_velocities
    return Box(length * scale, width * scale, velocities[entry, 0], velocities[entry, 1])


@stage
def logged_ground_z(model: Model, entry: int) -> Vec:
    return f32(model.log_ground_z[entry]) * GROUND_Z_UNIT
