"""What `agents()`, `stop_lines()` and `times_to_collision()` need. No step runs these."""

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Box,
    Pose,
    box_at,
    boxes_touch,
    pose_at,
    rotate_into,
    scaled,
    swept_boxes_touch,
)
from worldbatch.drive.scene import ObjectType
from worldbatch.drive.stages.boxes import (
    box_of,
    first_box,
    is_on_same_level,
    logged_rows,
    pose_of,
    row_of_box,
)
from worldbatch.drive.stages.collision import touches_box, touches_edge
from worldbatch.drive.stages.roads import nearest_ground_z
from worldbatch.drive.stages.signals import colour_of
from worldbatch.drive.stages.traffic.slots import is_driven
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

LONGEST = f32(5)  # seconds, beyond which a constant velocity says nothing
_BISECTIONS = 12


@stage
def inspect_world(model: Model, state: State, world: int) -> None:
    """Test every box, replayed ones too, find the ground under it, and note every colour."""
    scene = state.scene[world]
    for place in range(state.box_count[world]):
        at = first_box(model, world) + place
        pose = pose_at(state.poses, at)
        box = box_at(state.boxes, at)
        ground_z = state.box_ground_z[at]
        is_vehicle = True
        on_log = False
        if 0 <= state.owners[at] < model.object_count[scene]:
            index = model.first_object[scene] + state.owners[at]
            is_vehicle = model.types[index] == ObjectType.VEHICLE
            on_log = model.row_of_object[index] >= logged_rows(model, state, world)
            on_log |= model.row_of_object[index] >= 0 and (
                model.follows_log or state.clock[world] == 0
            )
            on_log &= not is_driven(model, state, world, state.owners[at])
        state.box_collided[at] = touches_box(model, state, world, pose, box, ground_z, place)
        row = row_of_box(model, state, world, at)
        # The step's own verdict on a row also knows of swept contact and of initial overlaps.
        if row >= 0 and (state.broadphase_hit[row] or state.initial_overlap[row]):
            state.box_collided[at] = state.broadphase_hit[row] and state.collided[row]
        box = scaled(box, model.edge_ratio)
        state.box_off_road[at] = is_vehicle and touches_edge(model, scene, pose, box, ground_z)
        if not on_log and model.has_heights[scene]:
            ground_z = nearest_ground_z(model, scene, pose.x, pose.y, ground_z)
        state.reported_ground_z[at] = ground_z
    for signal in range(model.signal_count[scene]):
        state.colours[world, signal] = colour_of(model, state, world, signal)


@stage
def find_time_to_collision(model: Model, state: State, row: int) -> None:
    """Find the time to collision (TTC; Hayward, 1972) with what is ahead, if nobody reacts."""
    world = model.world[row]
    pose = pose_of(state, row)
    box = box_of(state, row)
    first = first_box(model, world)
    least = f32(0) if state.collided[row] else LONGEST
    count = state.box_count[world] if state.box_index[row] >= 0 else 0
    for at in range(first, first + count):
        other_pose = pose_at(state.poses, at)
        other_box = box_at(state.boxes, at)
        ahead, _ = rotate_into(pose, other_pose.x - pose.x, other_pose.y - pose.y)
        if ahead <= 0 or not is_on_same_level(model, state, world, state.ground_z[row], at):
            continue
        will_touch = swept_boxes_touch(pose, box, other_pose, other_box, least)
        if will_touch and not boxes_touch(pose, box, other_pose, other_box):
            least = simd.minimum(least, _bisect_contact(pose, box, other_pose, other_box))
    state.time_to_collision[row] = least


@stage
def _bisect_contact(pose: Pose, box: Box, other_pose: Pose, other_box: Box) -> Vec:
    """Return the time at which two boxes first touch, by bisection on the swept SAT."""
    low = f32(0)
    high = LONGEST
    for _ in range(_BISECTIONS):
        middle = (low + high) * f32(0.5)
        if swept_boxes_touch(pose, box, other_pose, other_box, middle):
            high = middle
        else:
            low = middle
    return high
