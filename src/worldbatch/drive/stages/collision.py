"""Finds what a box touches where it is, and the road edges on its way there."""

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    box_touches_segment,
    boxes_touch,
    level_at,
    record,
    scaled,
    turn_into,
)
from worldbatch.drive.stages.bodies import (
    body_of,
    circles_at,
    first_body,
    is_level_with,
    levels_at,
    pose_of,
)
from worldbatch.drive.stages.ground import list_at
from worldbatch.drive.tables import (
    GRID_REACH,
    LANE_COUNT,
    LEVEL_GAP,
    LIST_HEADER,
    TOUCHABLE_COUNT,
    Model,
    State,
)
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_MOST_STRIDES = f32(1024)  # into which one step's path is cut


@stage
def _with_margin(model: Model, body: Records) -> Records:
    margin = model.safety_margin * f32(0.5)
    return body[0] + margin, body[1] + margin, body[2], body[3]


@stage
def judged_body(model: Model, state: State, row: int) -> Records:
    return _with_margin(model, body_of(state, row))


@stage
def edge_body(model: Model, state: State, row: int) -> Records:
    """Return the smaller box that must keep off road edges, which maps draw too tightly."""
    return _with_margin(model, scaled(body_of(state, row), model.edge_ratio))


@stage
def touches_body(
    model: Model, state: State, world: int, pose: Records, body: Records, level: Vec, itself: int
) -> bool:
    base = first_body(model, world)
    count = state.body_count[world]
    for first in range(0, count, simd.width()):
        x, y, radius = circles_at(state, base + first)
        x, y = turn_into(pose, x - pose[0], y - pose[1])
        near = (abs(x) <= body[0] + radius) & (abs(y) <= body[1] + radius)
        near &= (simd.indices(first) < count) & (simd.indices(first) != itself)
        if simd.count(near):
            if model.is_layered[state.scene[world]]:
                near &= abs(levels_at(state, base + first) - level) < LEVEL_GAP
            poses = simd.load_records(state.poses, base + first)
            bodies = simd.load_records(state.bodies, base + first)
            if simd.count(near & boxes_touch(pose, body, poses, bodies)):
                return True
    return False


@stage
def touches_other(model: Model, state: State, row: int) -> bool:
    pose = pose_of(state, row)
    body = judged_body(model, state, row)
    itself = state.body[row]
    return touches_body(model, state, model.world[row], pose, body, state.level[row], itself)


@stage
def overlaps_core(model: Model, state: State, world: int, row: int) -> bool:
    """Tell whether a car that is not yet listed lies deep in another body."""
    pose = pose_of(state, row)
    core = _with_margin(model, scaled(body_of(state, row), model.core_ratio))
    if not touches_body(model, state, world, pose, core, state.level[row], -1):
        return False
    for at in range(first_body(model, world), first_body(model, world) + state.body_count[world]):
        its_pose = record(state.poses, at)
        its = scaled(record(state.bodies, at), model.core_ratio)
        is_level = is_level_with(model, state, world, state.level[row], at)
        if is_level and boxes_touch(pose, core, its_pose, its):
            return True
    return False


@stage
def touches_edge(model: Model, scene: int, pose: Records, body: Records, level: Vec) -> bool:
    touching = touches_listed_edge(model, scene, touchable_edges(model, scene, pose), pose, body)
    if _is_listing_enough(model, scene, body, touching):
        return touching
    return _touches_any_edge(model, scene, pose, body, level)


@stage
def _is_listing_enough(model: Model, scene: int, body: Records, touching: bool) -> bool:
    if touching:
        return not model.is_layered[scene]
    return bool(body[0] * body[0] + body[1] * body[1] <= GRID_REACH * GRID_REACH)


@stage
def touchable_edges(model: Model, scene: int, pose: Records) -> tuple[int, int]:
    """Return where the grid lists the edges that a box at a pose could touch, and how many."""
    cell = list_at(model, scene, pose[0], pose[1])
    start = cell + LIST_HEADER + int(model.listed[cell + LANE_COUNT])
    return start, int(model.listed[cell + TOUCHABLE_COUNT])


@stage
def touches_listed_edge(
    model: Model, scene: int, listing: tuple[int, int], pose: Records, body: Records
) -> bool:
    """Test the `touchable_edges`, whatever their level."""
    start = max(listing[0], 0)
    count = listing[1]
    base = model.first_segment[scene]
    touching = False
    for first in range(0, count, simd.width()):
        edges = simd.gather_records(model.segments, base, model.listed, start + first)
        touching |= box_touches_segment(pose, body, edges) & (simd.indices(first) < count)
    return simd.count(touching) > 0


@stage(inline=False)
def _touches_any_edge(model: Model, scene: int, pose: Records, body: Records, level: Vec) -> bool:
    """Take the slow way, for a box that the grid is not made for, or where levels matter."""
    base = model.first_segment[scene] + model.lane_count[scene]
    count = model.edge_count[scene]
    for first in range(0, count, simd.width()):
        edges = simd.load_records(model.segments, base + first)
        touching = box_touches_segment(pose, body, edges) & (simd.indices(first) < count)
        if simd.count(touching) and model.is_layered[scene]:
            traits = simd.load_records(model.traits, base + first)
            touching &= abs(level_at(pose[0], pose[1], edges, traits) - level) < LEVEL_GAP
        if simd.count(touching):
            return True
    return False


@stage
def may_need_sweep(
    model: Model, state: State, scene: int, row: int, pose: Records, body: Records
) -> bool:
    """Tell whether `sweeps_edge` could overrule what the listed edges gave as `off_road`."""
    ahead, aside = turn_into(pose, state.moved_x[row], state.moved_y[row])
    leapt = (abs(ahead) > f32(2) * body[0]) | (abs(aside) > f32(2) * body[1])
    return bool(leapt or not _is_listing_enough(model, scene, body, state.off_road[row]))


@stage
def sweeps_edge(model: Model, state: State, scene: int, row: int) -> bool:
    """Test the box where it is, and on its way there in strides too short to jump an edge."""
    (x, y, cos, sin) = pose_of(state, row)
    body = edge_body(model, state, row)
    moved_x = state.moved_x[row]
    moved_y = state.moved_y[row]
    ahead, aside = turn_into((x, y, cos, sin), moved_x, moved_y)
    boxes = simd.maximum(abs(ahead) / body[0], abs(aside) / body[1]) * f32(0.5)
    strides = 1 + int(simd.minimum(boxes, _MOST_STRIDES))
    for stride in range(strides):
        back = f32(stride) / f32(strides)
        pose = x - back * moved_x, y - back * moved_y, cos, sin
        if _touches_any_edge(model, scene, pose, body, state.level[row]):
            return True
    return False
