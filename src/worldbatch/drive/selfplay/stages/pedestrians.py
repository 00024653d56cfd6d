"""Pedestrians appear at a kerb ahead of a car, cross the road, and are absent for a while.

None appears or steps where a car could not stop for it, so every collision can be avoided.
"""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import LIVE
from worldbatch.drive.geometry import (
    Box,
    Pose,
    box_at,
    boxes_touch,
    magnitude,
    padded,
    pose_at,
    relative_segment,
    segment_at,
)
from worldbatch.drive.selfplay.stages.routes import speed_limit
from worldbatch.drive.selfplay.tables import ROUTE_POINTS, Model, State
from worldbatch.drive.stages.boxes import first_box, is_on_same_level, put_box, put_pose
from worldbatch.drive.stages.gathering import gather_boxes
from worldbatch.drive.stages.roads import cell_at
from worldbatch.drive.stages.traffic.leaders import FIRM_BRAKING, stopping_distance, swept
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_HALF_SIZE = f32(0.4)  # metres
_SLOWEST = f32(0.8)  # m/s
_FASTEST = f32(2.2)
_LONGEST_ABSENCE = f32(20)  # seconds
_LONGEST_WAIT = f32(3)  # seconds at the kerb
_PATIENCE = f32(30)  # seconds of standing for cars, after which a pedestrian leaves
_WIDEST = f32(15)  # metres from a lane to a kerb
_PAVEMENT = f32(1)  # metres beyond the kerbs at which a crossing starts and ends
_FASTEST_ROAD = f32(18)  # m/s of a speed limit; nobody crosses a motorway
_NEAREST_POINT = 4  # of the `ROUTE_POINTS`
_POINTS = len(ROUTE_POINTS) - 1 - _NEAREST_POINT
_REACTION = f32(1)  # seconds
_MARGIN = f32(0.5)  # metres


@stage
def _slots_of(model: Model, world: int) -> range:
    return range(max(world * model.pedestrians, 0), (world + 1) * model.pedestrians)


@stage
def _box_of(model: Model, pose: Pose, speed: Vec) -> Box:
    half = _HALF_SIZE * model.collision_scale
    return Box(half, half, speed * pose.cos, speed * pose.sin)


@stage
def _leave(state: State, world: int, slot: int) -> None:
    state.pedestrian_ways[slot] = 0
    state.pedestrian_waits[slot] = random.uniform(state, world) * _LONGEST_ABSENCE


@stage
def clear_pedestrians(model: Model, state: State, world: int) -> None:
    for slot in _slots_of(model, world):
        _leave(state, world, slot)


@stage
def gather_with_pedestrians(model: Model, state: State, world: int) -> None:
    gather_boxes(model, state, world)
    for slot in _slots_of(model, world):
        if state.pedestrian_ways[slot] > 0:
            at = first_box(model, world) + state.box_count[world]
            owner = model.cars + slot - world * model.pedestrians
            pose = pose_at(state.pedestrian_poses, slot)
            box = _box_of(model, pose, state.pedestrian_speeds[slot])
            put_box(model, state, at, owner, pose, box, state.pedestrian_ground_z[slot])
            state.box_count[world] += 1


@stage
def walk_pedestrians(model: Model, state: State, world: int) -> None:
    for slot in _slots_of(model, world):
        state.pedestrian_speeds[slot] = 0
        if state.pedestrian_waits[slot] > 0:
            state.pedestrian_waits[slot] -= model.time_step
        elif state.pedestrian_ways[slot] > 0:
            _walk(model, state, world, slot)
        else:
            _appear(model, state, world, slot)


@stage
def _walk(model: Model, state: State, world: int, slot: int) -> None:
    pose = pose_at(state.pedestrian_poses, slot)
    stride = state.pedestrian_paces[slot] * model.time_step
    after = Pose(pose.x + stride * pose.cos, pose.y + stride * pose.sin, pose.cos, pose.sin)
    if _is_unsafe(model, state, world, pose, after, state.pedestrian_ground_z[slot]):
        state.pedestrian_waits[slot] -= model.time_step  # below 0, it counts the time lost
    else:
        put_pose(state.pedestrian_poses, slot, after)
        state.pedestrian_speeds[slot] = state.pedestrian_paces[slot]
        state.pedestrian_ways[slot] -= stride
    if state.pedestrian_ways[slot] <= 0 or state.pedestrian_waits[slot] < -_PATIENCE:
        _leave(state, world, slot)


@stage(inline=False)
def _is_unsafe(
    model: Model, state: State, world: int, before: Pose, after: Pose, ground_z: Vec
) -> bool:
    """Tell whether a move leads up to a car, or newly into the way that a car needs to stop."""
    own = padded(_box_of(model, after, f32(0)), _MARGIN, _MARGIN)
    first = first_box(model, world)
    for at in range(first, first + state.box_count[world]):
        pose = pose_at(state.poses, at)
        box = box_at(state.boxes, at)
        speed = magnitude(box.velocity_x, box.velocity_y)
        way = speed * _REACTION + stopping_distance(speed, FIRM_BRAKING)
        reach = way + state.circle_radius[at] + f32(2) * own.half_length
        if abs(pose.x - after.x) > reach or abs(pose.y - after.y) > reach:
            continue
        is_pedestrian = 0 <= state.owners[at] - model.cars < model.pedestrians
        if is_pedestrian or not is_on_same_level(model, state, world, ground_z, at):
            continue
        way_pose, way_box = swept(pose, box, way)
        enters = not boxes_touch(before, own, way_pose, way_box)
        if boxes_touch(after, own, pose, box) or (
            enters and boxes_touch(after, own, way_pose, way_box)
        ):
            return True
    return False


@stage
def _kerbs(model: Model, scene: int, pose: Pose) -> tuple[Vec, Vec]:
    """Return the metres to the nearest listed road edges on the left and on the right."""
    cell = cell_at(model, scene, pose.x, pose.y)
    left = _WIDEST
    right = _WIDEST
    first = cell.start + cell.lane_count
    for listed in range(first, first + cell.edge_count):
        edge = segment_at(model.segments, model.first_segment[scene] + model.cell_lists[listed])
        x, y, half_x, half_y = relative_segment(pose, edge)
        if abs(x) < abs(half_x):
            y -= x * half_y / half_x
            if y > 0:
                left = simd.minimum(left, y)
            else:
                right = simd.minimum(right, -y)
    return left, right


@stage(inline=False)
def _appear(model: Model, state: State, world: int, slot: int) -> None:
    """Try a kerb beside the route of a random car."""
    scene = state.scene[world]
    first = model.first_row[world]
    row = first + random.below(state, world, model.first_row[world + 1] - first)
    if (
        state.status[row] != LIVE
        or speed_limit(model, state, world, state.lane[row]) > _FASTEST_ROAD
    ):
        return
    point = _NEAREST_POINT + random.below(state, world, _POINTS)
    poses = state.route_poses
    lane = Pose(
        poses[row, point, 0], poses[row, point, 1], poses[row, point, 2], poses[row, point, 3]
    )
    left, right = _kerbs(model, scene, lane)
    if simd.maximum(left, right) >= _WIDEST:
        return
    leftward = f32(1) if random.uniform(state, world) < f32(0.5) else f32(-1)
    back = (right if leftward > 0 else left) + _PAVEMENT
    cos = -lane.sin * leftward
    sin = lane.cos * leftward
    pose = Pose(lane.x - back * cos, lane.y - back * sin, cos, sin)
    afar = Pose(pose.x + f32(1e4), pose.y, cos, sin)
    if _is_unsafe(model, state, world, afar, pose, state.ground_z[row]):
        return
    put_pose(state.pedestrian_poses, slot, pose)
    state.pedestrian_ground_z[slot] = state.ground_z[row]
    state.pedestrian_paces[slot] = random.between(state, world, _SLOWEST, _FASTEST)
    state.pedestrian_ways[slot] = left + right + f32(2) * _PAVEMENT
    state.pedestrian_waits[slot] = random.uniform(state, world) * _LONGEST_WAIT
