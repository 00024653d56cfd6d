"""Each world's list of bounding boxes: replayed objects, traffic and rows' cars side by side."""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.geometry import Box, Pose
from worldbatch.drive.scene import ObjectType
from worldbatch.drive.tables import LEVEL_GAP, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

_TELEPORT = f32(1)  # metres


@stage
def pose_of(state: State, row: int) -> Pose:
    return Pose(state.x[row], state.y[row], state.cos[row], state.sin[row])


@stage
def box_of(state: State, row: int) -> Box:
    velocity_x = state.speed[row] * state.cos[row]
    velocity_y = state.speed[row] * state.sin[row]
    return Box(state.length[row] * f32(0.5), state.width[row] * f32(0.5), velocity_x, velocity_y)


@stage
def put_pose(poses: Floats, at: int, pose: Pose) -> None:
    poses[at, 0], poses[at, 1], poses[at, 2], poses[at, 3] = pose


@stage
def first_box(model: Model, world: int) -> int:
    return max(world * model.capacity, 0)


@stage
def load_circles(state: State, first: int) -> tuple[Vec, Vec, Vec]:
    """Return the x, y and radius of a SIMD block of bounding circles."""
    x = simd.load(state.circle_x, first)
    y = simd.load(state.circle_y, first)
    return x, y, simd.load(state.circle_radius, first)


@stage
def load_ground_z(state: State, first: int) -> Vec:
    return simd.load(state.box_ground_z, first)


@stage
def is_on_same_level(model: Model, state: State, world: int, ground_z: Vec, at: int) -> bool:
    """Tell whether a box is on the road level of this height, and not above or below it."""
    is_flat = not model.is_layered[state.scene[world]]
    return bool(is_flat or abs(state.box_ground_z[at] - ground_z) < LEVEL_GAP)


@stage
def logged_rows(model: Model, state: State, world: int) -> int:
    """Return how many of a world's first rows drive objects of its scene."""
    rows = model.first_row[world + 1] - model.first_row[world]
    return int(min(rows, model.agent_count[state.scene[world]]))


@stage
def row_of_box(model: Model, state: State, world: int, at: int) -> int:
    """Return the row that drives a box, or -1."""
    owner = int(state.owners[at])
    scene = state.scene[world]
    if owner < 0:
        return ~owner
    if owner >= model.object_count[scene]:
        return -1
    row_in_world = model.row_of_object[model.first_object[scene] + owner]
    if 0 <= row_in_world < logged_rows(model, state, world):
        return int(model.first_row[world] + row_in_world)
    return -1


@stage
def _bound(model: Model, box: Box) -> Vec:
    """Return a bounding circle's radius for a box and its last move.

    It takes no square root, by the alpha max plus beta min bound |(a, b)| <= max + 0.42 min.
    """
    radius = simd.maximum(box.half_length, box.half_width) + f32(0.42) * simd.minimum(
        box.half_length, box.half_width
    )
    return radius + (abs(box.velocity_x) + abs(box.velocity_y)) * model.time_step


@stage
def put_box(
    model: Model, state: State, at: int, owner: int, pose: Pose, box: Box, ground_z: Vec
) -> None:
    state.owners[at] = owner
    state.circle_x[at] = pose.x
    state.circle_y[at] = pose.y
    state.circle_radius[at] = _bound(model, box)
    state.box_ground_z[at] = ground_z
    put_pose(state.poses, at, pose)
    state.boxes[at, 0], state.boxes[at, 1], state.boxes[at, 2], state.boxes[at, 3] = box


@stage
def add_car(model: Model, state: State, world: int, row: int) -> None:
    """Append a row's car to its world's boxes."""
    object_index = state.object_index[row]
    place = state.box_count[world]
    at = first_box(model, world) + max(place, 0)
    owner = object_index if object_index >= 0 else ~row
    put_box(model, state, at, owner, pose_of(state, row), box_of(state, row), state.ground_z[row])
    state.box_index[row] = place
    state.box_count[world] = place + 1


@stage
def find_teleports(model: Model, state: State, world: int) -> None:
    """Note whether a car has moved far from where its velocity would take it."""
    jump = f32(0)
    for row in rows_of(model, world):
        _, _, velocity_x, velocity_y = box_of(state, row)
        off_x = abs(state.moved_x[row] - velocity_x * model.time_step)
        off_y = abs(state.moved_y[row] - velocity_y * model.time_step)
        jump = simd.maximum(jump, off_x + off_y if state.status[row] == LIVE else f32(0))
    state.has_teleport[world] = jump > _TELEPORT


@stage
def type_of(model: Model, state: State, world: int, place: int) -> int:
    """Return the `ObjectType` of one of a world's boxes. Added cars are vehicles."""
    scene = state.scene[world]
    owner = state.owners[first_box(model, world) + place]
    if 0 <= owner < model.object_count[scene]:
        return int(model.types[model.first_object[scene] + owner])
    return ObjectType.VEHICLE.value
