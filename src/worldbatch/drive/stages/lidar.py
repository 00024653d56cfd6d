"""Casts rays from a car's centre at every box and road edge in range."""

import numpy as np
from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import turn_into
from worldbatch.drive.stages.bodies import pose_of
from worldbatch.drive.stages.surroundings import pick_bodies, pick_segments, type_of, view
from worldbatch.drive.stages.walls import (
    box_nearness,
    holds_centre,
    nearness,
    picked_boxes,
    store_box,
    store_lines,
    wall_at,
    wall_of,
)
from worldbatch.drive.tables import CYCLIST, PEDESTRIAN, VEHICLE, Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

LIDAR = (
    Feature("distance", "lidar_range", "to the first box or road edge; 1 if the ray meets neither"),
    Feature("edge", "", "1 if that is a road edge"),
    Feature("body_distance", "lidar_range", "to the first box, beyond road edges too; 1 if none"),
    Feature("vehicle", "", "1 if that box is a vehicle"),
    Feature("pedestrian", "", "1 if it is a pedestrian"),
    Feature("cyclist", "", "1 if it is a cyclist"),
    Feature("closing_speed", "10 m/s", "the car's velocity less that box's, along the ray"),
)

_FEATURES = len(LIDAR)
_LEAST_NEARNESS, _CLOSING_X, _CLOSING_Y, _TYPE = range(4)  # lines of `echoes`
_TOUCHING = f32(1e9)  # the nearness of a box that the rays start in


def ray_directions(rays: int, field: float) -> Floats:
    """Return the cosines and sines of rays from right to left. Ray `rays // 2` points ahead."""
    angles = (np.arange(rays) - rays // 2) * field / max(rays, 1)
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


@stage
def observe_lidar(model: Model, state: State, row: int, out: Floats) -> None:
    boxes = _prepare_boxes(model, state, row)
    edges = _prepare_edges(model, state, row)
    scratch = scratch_slot(row)
    rays = model.lidar_rays
    faintest = _faintest(model)
    for block in range(0, rays, simd.width()):
        first = simd.slot_block(block, rays)
        simd.prefetch_block(out, state.obs.shape[1], first, _FEATURES)
        cos = simd.load(model.rays, (0, first))
        sin = simd.load(model.rays, (1, first))
        box, closing_x, closing_y, kind = _first_box(model, state, scratch, boxes, cos, sin)
        nearest = box
        for at in range(edges):
            wall = wall_at(state.edge_walls[scratch], 0, at)
            nearest = simd.maximum(nearest, nearness(wall, cos, sin))
        features = (
            faintest / nearest,
            simd.to_float(nearest > box),
            faintest / box,
            simd.to_float(kind == f32(VEHICLE)),
            simd.to_float(kind == f32(PEDESTRIAN)),
            simd.to_float(kind == f32(CYCLIST)),
            (closing_x * cos + closing_y * sin) * f32(1 / 10),
        )
        simd.write_slots(out, rays, first, simd.indices(first) < rays, features)


@stage
def _faintest(model: Model) -> Vec:
    """Return the nearness of the end of a ray."""
    return f32(1) / model.lidar_range


@stage
def _prepare_boxes(model: Model, state: State, row: int) -> int:
    """Note the walls of the boxes in range, and what a ray that hits each reports."""
    world = model.world[row]
    scratch = scratch_slot(row)
    count = pick_bodies(model, state, row, model.lidar_range)
    echoes = state.echoes[scratch]
    for first in range(0, count, simd.width()):
        poses, bodies = picked_boxes(model, state, row, first)
        store_box(state.box_walls[scratch], first, poses, bodies)
        least = simd.select(holds_centre(poses, bodies), _TOUCHING, f32(0))
        ahead, left = turn_into(pose_of(state, row), bodies[2], bodies[3])
        echo = least, state.speed[row] - ahead, -left * state.handedness[world]
        store_lines(echoes, _LEAST_NEARNESS, first, echo)
    for at in range(count):
        echoes[_TYPE, at] = f32(type_of(model, state, world, state.picks[scratch, at]))
    return count


@stage
def _prepare_edges(model: Model, state: State, row: int) -> int:
    world = model.world[row]
    scratch = scratch_slot(row)
    scene = state.scene[world]
    handedness = state.handedness[world]
    base = max(model.first_segment[scene], 0)
    begin = model.lane_count[scene]
    end = begin + model.edge_count[scene]
    count = pick_segments(model, state, row, begin, end, model.lidar_range)
    for first in range(0, count, simd.width()):
        segments = simd.gather_records(model.segments, base, state.picks, (scratch, first))
        walls = wall_of(view(pose_of(state, row), handedness, segments))
        store_lines(state.edge_walls[scratch], 0, first, walls)
    return count


@stage
def _first_box(model: Model, state: State, scratch: int, count: int, cos: Vec, sin: Vec) -> Records:
    """Return the nearness, the closing velocity and the type of the first box on each ray."""
    walls = state.box_walls[scratch]
    echoes = state.echoes[scratch]
    nearest = _faintest(model)
    closing_x = closing_y = kind = simd.full(f32(0))
    for at in range(count):
        hit = simd.maximum(box_nearness(walls, at, cos, sin), echoes[_LEAST_NEARNESS, at])
        is_first = hit > nearest
        nearest = simd.select(is_first, hit, nearest)
        closing_x = simd.select(is_first, echoes[_CLOSING_X, at], closing_x)
        closing_y = simd.select(is_first, echoes[_CLOSING_Y, at], closing_y)
        kind = simd.select(is_first, echoes[_TYPE, at], kind)
    return nearest, closing_x, closing_y, kind
