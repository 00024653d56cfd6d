"""Safe spawning: a box appears only where neither it nor anyone else must brake hard.

There are three tests of room. Those for a row's car and for a replayed object use the time to
collision at constant velocities. That for IDM's cars uses stopping distances, and follows the paths
of other IDM cars round bends.
"""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.geometry import (
    Box,
    PlacedBox,
    Pose,
    box_at,
    boxes_touch,
    magnitude,
    padded,
    pose_at,
    rotate_into,
    scaled,
    swept_boxes_touch,
)
from worldbatch.drive.stages.boxes import (
    box_of,
    first_box,
    is_on_same_level,
    load_ground_z,
    pose_of,
)
from worldbatch.drive.stages.traffic.leaders import (
    LATERAL_MARGIN,
    find_on_path,
    stopping_distance,
    swept,
)
from worldbatch.drive.stages.traffic.slots import first_slot, is_driven, level_gap, traffic_box
from worldbatch.drive.tables import LEVEL_GAP, STEP, Model, State, TrafficMode
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

SPAWN_BRAKING = f32(3.5)  # m/s², a little less than a car's actions allow
# For a row's car.
_CAR_REACTION = f32(1.5)  # seconds before anyone need brake
_CAR_ENDS = f32(1)  # metres kept free at each end
_CAR_SIDES = f32(0.3)  # and at each side
_HEADWAY = f32(0.3)  # seconds, also at each end
# For a replayed object. These are tight, since one that is held back is missing from the scene.
_LOGGED_REACTION = f32(0.4)  # seconds
_LOGGED_MARGIN = f32(0.1)  # metres
# For IDM's cars.
_TRAFFIC_REACTION = f32(1.2)  # seconds
_TRAFFIC_ENDS = f32(3)  # metres


@stage
def _forces_braking(pose: Pose, box: Box, other_pose: Pose, other_box: Box, reaction: Vec) -> Vec:
    """Tell whether the time to collision is below reaction + |Δv| / (2 b), with b the braking."""
    closing = magnitude(
        other_box.velocity_x - box.velocity_x, other_box.velocity_y - box.velocity_y
    )
    return swept_boxes_touch(
        pose, box, other_pose, other_box, reaction + closing / (f32(2) * SPAWN_BRAKING)
    )


@stage
def has_room_for_car(
    model: Model, state: State, world: int, car: PlacedBox, is_logged: bool
) -> bool:
    """Tell whether a row's car can start here without making anyone brake hard."""
    pose, box, ground_z = car
    core = model.core_ratio if is_logged else f32(1)
    ends = _CAR_ENDS + _HEADWAY * magnitude(box.velocity_x, box.velocity_y)
    roomy = padded(box, ends, _CAR_SIDES)
    base = first_box(model, world)
    count = state.box_count[world]
    for first in range(0, count, simd.width()):
        poses = Pose(*simd.load_records(state.poses, base + first))
        boxes = Box(*simd.load_records(state.boxes, base + first))
        # What stands still is the car's own business: its log may well lead round it.
        moves = abs(boxes.velocity_x) + abs(boxes.velocity_y) > f32(0.5)
        in_the_way = moves & _forces_braking(pose, roomy, poses, boxes, _CAR_REACTION)
        # A logged start may overlap it a little, and then only the cores count, as in a step.
        ratio = simd.select(boxes_touch(pose, box, poses, boxes), core, f32(1))
        own = scaled(box, ratio)
        other_box = scaled(boxes, ratio)
        in_the_way |= _forces_braking(pose, own, poses, other_box, _LOGGED_REACTION)
        if model.is_layered[state.scene[world]]:
            in_the_way &= abs(load_ground_z(state, base + first) - ground_z) < LEVEL_GAP
        if simd.count(in_the_way & (simd.indices(first) < count)):
            return False
    return True


@stage
def has_room_for_logged(model: Model, state: State, world: int, at: int) -> bool:
    """Tell whether the replayed box at `at` is clear of all that do not follow the log."""
    for row in rows_of(model, world):
        if state.status[row] >= LIVE or state.stopped[row]:
            car = PlacedBox(pose_of(state, row), box_of(state, row), state.ground_z[row])
            if _is_in_the_way(model, state, world, at, car):
                return False
    for slot in range(world * model.traffic_slots, (world + 1) * model.traffic_slots):
        if state.traffic_modes[slot] == TrafficMode.DRIVING:
            pose = pose_at(state.traffic_poses, slot)
            car = PlacedBox(pose, traffic_box(state, slot), state.traffic_ground_z[slot])
            if _is_in_the_way(model, state, world, at, car):
                return False
    return True


@stage
def _is_in_the_way(model: Model, state: State, world: int, at: int, car: PlacedBox) -> bool:
    pose, box, ground_z = car
    if not is_on_same_level(model, state, world, ground_z, at):
        return False
    box = padded(box, _LOGGED_MARGIN, _LOGGED_MARGIN)
    other_pose = pose_at(state.poses, at)
    other_box = box_at(state.boxes, at)
    to_x = other_pose.x - pose.x
    to_y = other_pose.y - pose.y
    closing_x = other_box.velocity_x - box.velocity_x
    closing_y = other_box.velocity_y - box.velocity_y
    miss = to_x * closing_y - to_y * closing_x
    reach = box.half_length + box.half_width + other_box.half_length + other_box.half_width
    if miss * miss > reach * reach * (closing_x * closing_x + closing_y * closing_y):
        return False  # as for nearly all, their circles never meet
    just_met = swept_boxes_touch(pose, box, other_pose, other_box, -STEP)
    return bool(just_met or _forces_braking(pose, box, other_pose, other_box, _LOGGED_REACTION))


@stage(inline=False)
def has_room_for_traffic(
    model: Model, state: State, world: int, car: PlacedBox, caution: Vec
) -> bool:
    """Tell whether a box is on top of nobody and, with any `caution`, nobody must brake hard."""
    pose, box, ground_z = car
    base = first_box(model, world)
    count = state.box_count[world]
    roomy = padded(box, caution * _TRAFFIC_ENDS, caution * LATERAL_MARGIN)
    for first in range(0, count, simd.width()):
        poses = Pose(*simd.load_records(state.poses, base + first))
        boxes = Box(*simd.load_records(state.boxes, base + first))
        room = _following_distance(pose, box, boxes, caution)
        their_rooms = _following_distance(poses, boxes, box, caution)
        radii = simd.load(state.circle_radius, base + first)
        reach = room + their_rooms + radii + roomy.half_length + roomy.half_width
        near = (abs(poses.x - pose.x) <= reach) & (abs(poses.y - pose.y) <= reach)
        near &= simd.indices(first) < count
        rise = load_ground_z(state, base + first) - ground_z
        is_level = abs(rise) < level_gap(model, state, world)
        swept_pose, swept_box = swept(pose, roomy, room)
        their_poses, their_boxes = swept(poses, boxes, their_rooms)
        touch = boxes_touch(swept_pose, swept_box, their_poses, their_boxes)
        if simd.bits(near & is_level & touch):
            return False
        marked = simd.bits(near & (their_rooms > 0))
        while marked:
            if _cuts_in(model, state, world, car, base + first + simd.first_bit(marked), caution):
                return False
            marked &= marked - 1
    return True


@stage
def _cuts_in(model: Model, state: State, world: int, car: PlacedBox, at: int, caution: Vec) -> bool:
    """Tell whether a car would be too close on the path of the box `at`, if IDM drives that."""
    if not is_driven(model, state, world, state.owners[at]):
        return False
    slot = first_slot(model, world) + state.owners[at]
    gap, _ = find_on_path(model, state, world, slot, car, LATERAL_MARGIN)
    room = _following_distance(pose_at(state.poses, at), box_at(state.boxes, at), car.box, caution)
    return bool(gap < room)


@stage
def _following_distance(pose: Pose, box: Box, other: Box, caution: Vec) -> Vec:
    """Return the metres that a box needs before it, so as to fall in behind another."""
    speed = magnitude(box.velocity_x, box.velocity_y) * f32(caution > 0)
    onward = simd.clip(rotate_into(pose, other.velocity_x, other.velocity_y).ahead, f32(0), speed)
    braking = stopping_distance(speed, SPAWN_BRAKING) - stopping_distance(onward, SPAWN_BRAKING)
    return caution * _TRAFFIC_REACTION * speed + braking
