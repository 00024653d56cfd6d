"""Walks along the lane graph. A place on it is a segment and the metres from its start."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.drive.geometry import magnitude, nearest_share, record
from worldbatch.drive.tables import SHORTEST_LANES, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_MOST_LINKS = 1024  # in one walk, since a map may hold a loop of tiny segments


@stage
def has_lanes(model: Model, scene: int) -> bool:
    last = model.first_lane[scene] + model.lane_count[scene] - 1
    return bool(model.lane_count[scene] > 0 and model.stations[last] >= SHORTEST_LANES)


@stage
def lane_length(model: Model, scene: int, lane: int) -> Vec:
    at = model.first_segment[scene] + lane
    return f32(2) * magnitude(model.segments[at, 2], model.segments[at, 3])


@stage
def pose_on(model: Model, scene: int, lane: int, along: Vec) -> tuple[Records, Vec]:
    """Return the pose and the level at a place."""
    at = model.first_segment[scene] + lane
    half = lane_length(model, scene, lane) * f32(0.5)
    (x, y, half_x, half_y) = record(model.segments, at)
    share = along / half - f32(1)
    pose = x + share * half_x, y + share * half_y, half_x / half, half_y / half
    return pose, model.traits[at, 0] + share * model.traits[at, 1]


@stage
def along_lane(model: Model, scene: int, lane: int, x: Vec, y: Vec) -> Vec:
    """Return how far along a segment it is nearest to a point."""
    share = nearest_share(x, y, record(model.segments, model.first_segment[scene] + lane))
    return (share + f32(1)) * f32(0.5) * lane_length(model, scene, lane)


@stage
def random_place(model: Model, state: State, world: int) -> tuple[int, Vec]:
    """Draw a place evenly from all the lanes of a scene that has some."""
    scene = state.scene[world]
    first = model.first_lane[scene]
    low = 0
    high = int(model.lane_count[scene]) - 1
    station = (f32(1) - random.uniform(state, world)) * model.stations[first + high]
    while low < high:
        middle = (low + high) >> 1
        low, high = (
            (middle + 1, high) if model.stations[first + middle] < station else (low, middle)
        )
    left = model.stations[first + low] - station
    return low, simd.maximum(lane_length(model, scene, low) - left, f32(0))


@stage(inline=False)
def walk(model: Model, state: State, world: int, lane: int, along: Vec) -> tuple[int, Vec, Vec]:
    """Follow random links until `along` lies within a segment.

    Returns:
        The place, and the metres that were left over at a dead end.
    """
    scene = state.scene[world]
    length = lane_length(model, scene, lane)
    for _ in range(_MOST_LINKS):
        at = model.first_lane[scene] + lane
        first = model.link_ranges[at, 0]
        count = model.link_ranges[at, 1] - model.link_ranges[at, 0]
        if along <= length or count == 0:
            break
        lane = int(model.links[model.first_link[scene] + first + random.below(state, world, count)])
        along = along - length
        length = lane_length(model, scene, lane)
    return lane, simd.minimum(along, length), simd.maximum(along - length, f32(0))
