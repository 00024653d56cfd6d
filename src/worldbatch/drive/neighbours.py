"""What users' stages can ask about a car's surroundings, in the car's own frame."""

import math
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Pose,
    attrs_at,
    box_at,
    magnitude,
    pose_at,
    relative_pose,
    relative_segment,
    rotate_into,
    segment_at,
)
from worldbatch.drive.stages.boxes import first_box, is_on_same_level, pose_of, type_of
from worldbatch.drive.stages.roads import nearest_lane
from worldbatch.drive.tables import Model, State
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage


class Neighbour(NamedTuple):
    """Another object, with x ahead of the car's centre and y to its left."""

    valid: bool  # false if it is on a road above or below
    x: Vec  # m
    y: Vec
    heading: Vec  # rad, less the car's
    velocity_x: Vec  # m/s, over the ground
    velocity_y: Vec
    length: Vec  # m
    width: Vec
    type: int  # an `ObjectType`


class Lane(NamedTuple):
    """The lane that fits a car best."""

    valid: bool  # false, with all else 0, if no lane of the car's direction is within about 3 m
    offset: Vec  # m by which the car is to the left of its centre
    heading_error: Vec  # rad, the car's heading less the lane's
    speed_limit: Vec  # m/s, or 0 if unknown


@stage(bounds_check=True)
def neighbour_count(model: Model, state: State, row: int) -> int:
    """Return how many other objects the car's world holds now, at any distance."""
    return int(state.box_count[model.world[row]]) - int(state.box_index[row] >= 0)


@stage(bounds_check=True)
def neighbour(model: Model, state: State, row: int, index: int) -> Neighbour:
    """Return one of them. They are in no order, and an index lasts for one call of a stage."""
    if not 0 <= index < neighbour_count(model, state, row):
        raise IndexError("there is no such neighbour")
    world = model.world[row]
    pose = pose_of(state, row)
    at = first_box(model, world) + index + int(0 <= state.box_index[row] <= index)
    x, y, cos, sin = relative_pose(pose, pose_at(state.poses, at))
    half_length, half_width, velocity_x, velocity_y = box_at(state.boxes, at)
    velocity_x, velocity_y = rotate_into(pose, velocity_x, velocity_y)
    return Neighbour(
        is_on_same_level(model, state, world, state.ground_z[row], at),
        x,
        y,
        f32(math.atan2(sin, cos)),
        velocity_x,
        velocity_y,
        half_length * f32(2),
        half_width * f32(2),
        type_of(model, state, world, at - first_box(model, world)),
    )


@stage(bounds_check=True)
def lane(model: Model, state: State, row: int) -> Lane:
    world = model.world[row]
    scene = state.scene[world]
    side = f32(-1 if state.is_mirrored[world] else 1)
    pose = Pose(
        state.x[row], state.y[row] * side, state.cos[row], state.sin[row] * side
    )  # on the map
    index, misfit = nearest_lane(model, scene, pose, state.ground_z[row])
    if misfit >= 1:
        return Lane(False, f32(0), f32(0), f32(0))
    at = model.first_segment[scene] + index
    x, y, along, across = relative_segment(pose, segment_at(model.segments, at))
    offset = (x * across - y * along) / magnitude(along, across)
    heading_error = f32(math.atan2(-across, along))
    return Lane(
        True, offset * side, heading_error * side, attrs_at(model.segment_attrs, at).speed_limit
    )
