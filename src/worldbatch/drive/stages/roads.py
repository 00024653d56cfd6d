"""Looks up the roads under a point in the road grid, and walks along the lane graph.

A place on the graph is a segment of a lane, and the metres from that segment's start.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import (
    Pose,
    attrs_at,
    ground_z_at,
    magnitude,
    project_onto,
    segment_at,
    squared_distance_to_segment,
)
from worldbatch.drive.stages.boxes import pose_of
from worldbatch.drive.tables import (
    CELL_HEADER,
    FAR,
    LEVEL_GAP,
    SHORTEST_LANES,
    SUBDIVISIONS,
    Model,
    State,
)
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

_SLOPE = f32(0.08)  # that a road in sight may have
_LANE_WIDTH = f32(3)  # metres

_MOST_LINKS = 1024  # in one walk, since a map may hold a loop of tiny segments


class Cell(NamedTuple):
    """A grid cell. From `start` it lists its lanes and then its edges, each nearest first."""

    start: int
    lane_count: int
    edge_count: int
    touchable_count: int  # of its first edges, which a box in the cell could touch


@stage
def cell_at(model: Model, scene: int, x: Vec, y: Vec) -> Cell:
    """Return the grid's cell under a point, or the nearest one."""
    density = model.grid_density[scene]
    height = model.grid_shape[scene, 1]
    column = (x - model.grid_corner[scene, 0]) * density
    line = (y - model.grid_corner[scene, 1]) * density
    whole_column = int(simd.clip(column, f32(0), f32(model.grid_shape[scene, 0] - 1)))
    whole_line = int(simd.clip(line, f32(0), f32(height - 1)))
    first = model.first_cell[scene]
    start = model.cell_starts[max(first + whole_column * height + whole_line, 0)]
    while start < 0:
        column = (column - f32(whole_column)) * f32(SUBDIVISIONS)
        line = (line - f32(whole_line)) * f32(SUBDIVISIONS)
        whole_column = int(simd.clip(column, f32(0), f32(SUBDIVISIONS - 1)))
        whole_line = int(simd.clip(line, f32(0), f32(SUBDIVISIONS - 1)))
        start = model.cell_starts[max(first + ~start + whole_column * SUBDIVISIONS + whole_line, 0)]
    at = int(max(model.first_listed[scene] + start, 0))
    lists = model.cell_lists
    return Cell(at + CELL_HEADER, int(lists[at]), int(lists[at + 1]), int(lists[at + 2]))


@stage
def is_on_visible_level(rise: Vec, squared_distance: Vec) -> Vec:
    """Tell whether something in a layered scene could be on the same road, however it slopes."""
    return abs(rise) < LEVEL_GAP + _SLOPE * simd.sqrt(squared_distance)


@stage
def nearest_ground_z(model: Model, scene: int, x: Vec, y: Vec, ground_z: Vec) -> Vec:
    """Return the height of the nearest road. In a layered scene it must be close to `ground_z`."""
    cell = cell_at(model, scene, x, y)
    base = model.first_segment[scene]
    least = FAR
    found = ground_z
    for place in range(cell.start, cell.start + cell.lane_count + cell.edge_count):
        at = base + model.cell_lists[place]
        distance = squared_distance_to_segment(x, y, segment_at(model.segments, at))
        if distance < least:
            there = ground_z_at(
                x, y, segment_at(model.segments, at), attrs_at(model.segment_attrs, at)
            )
            if abs(there - ground_z) < LEVEL_GAP or not model.is_layered[scene]:
                least = distance
                found = there
    return found


@stage
def follow_ground(model: Model, state: State, row: int) -> None:
    scene = state.scene[model.world[row]]
    if model.is_layered[scene]:
        state.ground_z[row] = nearest_ground_z(
            model, scene, state.x[row], state.y[row], state.ground_z[row]
        )


@stage
def misfit_of(squared_distance: Vec, cos: Vec) -> Vec:
    return squared_distance / (_LANE_WIDTH * _LANE_WIDTH) + f32(1) - cos


@stage
def nearest_lane(model: Model, scene: int, pose: Pose, ground_z: Vec) -> tuple[int, Vec]:
    """Return the listed segment of a lane that fits a pose best, or -1, and how badly it does.

    The misfit is 0 on a lane's centre and along it, and 1 a lane's width away or across it.
    """
    x, y, cos, sin = pose
    base = model.first_segment[scene]
    cell = cell_at(model, scene, x, y)
    best = -1
    least = FAR
    for place in range(cell.start, cell.start + cell.lane_count):
        index = int(model.cell_lists[place])
        lane = segment_at(model.segments, base + index)
        along = (lane.half_x * cos + lane.half_y * sin) / magnitude(lane.half_x, lane.half_y)
        misfit = misfit_of(squared_distance_to_segment(x, y, lane), along)
        if misfit < least and (
            not model.is_layered[scene]
            or abs(ground_z_at(x, y, lane, attrs_at(model.segment_attrs, base + index)) - ground_z)
            < LEVEL_GAP
        ):
            best = index
            least = misfit
    return best, least


@stage
def lane_of(model: Model, state: State, row: int) -> tuple[int, Vec]:
    """Return the model's segment of the lane that fits a car best, or -1, and the misfit."""
    scene = state.scene[model.world[row]]
    lane, misfit = nearest_lane(model, scene, pose_of(state, row), state.ground_z[row])
    return model.first_segment[scene] + lane if lane >= 0 else -1, misfit


@stage
def speed_limit_of(model: Model, state: State, row: int) -> Vec:
    lane, misfit = lane_of(model, state, row)
    return attrs_at(model.segment_attrs, lane).speed_limit if misfit < 1 else f32(0)


SPEED_LIMIT = (Feature("speed_limit", "10 m/s", "of the car's lane, and 0 where none is known"),)


@stage
def observe_speed_limit(model: Model, state: State, row: int, out: Floats) -> None:
    out[0] = speed_limit_of(model, state, row) * f32(1 / 10)


@stage
def has_lanes(model: Model, scene: int) -> bool:
    last = model.first_lane[scene] + model.lane_count[scene] - 1
    return bool(model.lane_count[scene] > 0 and model.arc_lengths[last] >= SHORTEST_LANES)


@stage
def is_for_cars(model: Model, scene: int, lane: int) -> bool:
    """Tell a lane of the graph from a bike lane, which adds nothing to the arc lengths."""
    at = model.first_lane[scene] + lane
    return bool(model.arc_lengths[at] > (model.arc_lengths[at - 1] if lane > 0 else f32(0)))


@stage
def lane_length(model: Model, scene: int, lane: int) -> Vec:
    segment = segment_at(model.segments, model.first_segment[scene] + lane)
    return f32(2) * magnitude(segment.half_x, segment.half_y)


@stage
def pose_on(model: Model, scene: int, lane: int, along: Vec) -> tuple[Pose, Vec]:
    """Return the pose and the ground's height at a place."""
    at = model.first_segment[scene] + lane
    half = lane_length(model, scene, lane) * f32(0.5)
    x, y, half_x, half_y = segment_at(model.segments, at)
    share = along / half - f32(1)
    pose = Pose(x + share * half_x, y + share * half_y, half_x / half, half_y / half)
    attrs = attrs_at(model.segment_attrs, at)
    return pose, attrs.ground_z + share * attrs.rise


@stage
def along_lane(model: Model, scene: int, lane: int, x: Vec, y: Vec) -> Vec:
    """Return how far along a segment it is nearest to a point."""
    share = project_onto(x, y, segment_at(model.segments, model.first_segment[scene] + lane))
    return (share + f32(1)) * f32(0.5) * lane_length(model, scene, lane)


@stage
def random_place(model: Model, state: State, world: int) -> tuple[int, Vec]:
    """Sample a place uniformly from a scene's lanes."""
    lane, left = random_lane(model, state, world, model.arc_lengths)
    return lane, simd.maximum(lane_length(model, state.scene[world], lane) - left, f32(0))


@stage
def random_lane(model: Model, state: State, world: int, cumulative: Floats) -> tuple[int, Vec]:
    """Sample a segment by binary search in cumulative weights. Return the weight left over too."""
    scene = state.scene[world]
    first = model.first_lane[scene]
    low = 0
    high = int(model.lane_count[scene]) - 1
    drawn = (f32(1) - random.uniform(state, world)) * cumulative[first + high]
    while low < high:
        middle = (low + high) >> 1
        if cumulative[first + middle] < drawn:
            low = middle + 1
        else:
            high = middle
    return low, cumulative[first + low] - drawn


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
