"""A 2D lidar: ray casting from a car's centre against every box and road edge in range.

A ray that starts inside another box meets it at distance 0.
"""

import numpy as np
from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import Segment, rotate_into
from worldbatch.drive.scene import ObjectType
from worldbatch.drive.stages.boxes import pose_of, type_of
from worldbatch.drive.stages.sensors.culling import boxes_in_range, segments_in_range, view_segment
from worldbatch.drive.stages.sensors.observing import items_observer
from worldbatch.drive.stages.sensors.occlusion import (
    box_inverse_range,
    holds_centre,
    inverse_range,
    load_candidates,
    occluder_at,
    occluder_of,
    store_box,
    store_occluder,
)
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Launch, per_item, stage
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
_VEHICLE = f32(ObjectType.VEHICLE)
_PEDESTRIAN = f32(ObjectType.PEDESTRIAN)
_CYCLIST = f32(ObjectType.CYCLIST)
_TOUCHING = f32(1e9)  # the inverse range of a box that the rays start in


def ray_directions(rays: int, field: float) -> Floats:
    """Return the cosines and sines of rays from right to left. Ray `rays // 2` points ahead."""
    angles = (np.arange(rays) - rays // 2) * field / max(rays, 1)
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


def lidar_launch(part: int) -> Launch:
    return per_item(items_observer(observe_lidar, part), _ray_count, prepare=_prepare_occluders)


@stage
def _ray_count(model: Model, state: State) -> int:
    return model.lidar_rays


@stage
def _prepare_occluders(model: Model, state: State, row: int) -> None:
    state.boxes_listed[scratch_slot(row)] = _prepare_boxes(model, state, row)
    state.segments_listed[scratch_slot(row)] = _prepare_edges(model, state, row)


@stage
def observe_lidar(model: Model, state: State, row: int, out: Floats, begin: int, end: int) -> None:
    scratch = scratch_slot(row)
    box_count = state.boxes_listed[scratch]
    edge_count = state.segments_listed[scratch]
    rays = model.lidar_rays
    at_full_range = _least_inverse_range(model)
    for block in range(begin, end, simd.width()):
        first = simd.slot_block(block, rays)
        simd.prefetch_block(out, state.obs.shape[1], first, _FEATURES)
        cos = simd.load(model.rays, (0, first))
        sin = simd.load(model.rays, (1, first))
        on_box, closing_x, closing_y, kind = _first_box(model, state, scratch, box_count, cos, sin)
        nearest = on_box
        for at in range(edge_count):
            occluder = occluder_at(state.edge_occluders[scratch], 0, at)
            nearest = simd.maximum(nearest, inverse_range(occluder, cos, sin))
        features = (
            at_full_range / nearest,
            simd.to_float(nearest > on_box),
            at_full_range / on_box,
            simd.to_float(kind == _VEHICLE),
            simd.to_float(kind == _PEDESTRIAN),
            simd.to_float(kind == _CYCLIST),
            (closing_x * cos + closing_y * sin) * f32(1 / 10),
        )
        simd.write_slots(out, rays, first, simd.indices(first) < rays, features)


@stage
def _least_inverse_range(model: Model) -> Vec:
    """Return the inverse range of the end of a ray."""
    return f32(1) / model.lidar_range


@stage
def _prepare_boxes(model: Model, state: State, row: int) -> int:
    """Note the occluders of the boxes in range, and what a ray that hits each reports."""
    world = model.world[row]
    scratch = scratch_slot(row)
    count = boxes_in_range(model, state, row, model.lidar_range)
    for first in range(0, count, simd.width()):
        poses, boxes = load_candidates(model, state, row, first)
        store_box(state.box_occluders[scratch], first, poses, boxes)
        least = simd.select(holds_centre(poses, boxes), _TOUCHING, f32(0))
        ahead, left = rotate_into(pose_of(state, row), boxes.velocity_x, boxes.velocity_y)
        simd.store(state.hit_least_inverse_range, (scratch, first), least)
        simd.store(state.hit_closing_x, (scratch, first), state.speed[row] - ahead)
        simd.store(state.hit_closing_y, (scratch, first), -left * state.mirror_sign[world])
    for at in range(count):
        state.hit_type[scratch, at] = f32(
            type_of(model, state, world, state.candidates[scratch, at])
        )
    return count


@stage
def _prepare_edges(model: Model, state: State, row: int) -> int:
    world = model.world[row]
    scratch = scratch_slot(row)
    scene = state.scene[world]
    mirror_sign = state.mirror_sign[world]
    base = max(model.first_segment[scene], 0)
    begin = model.lane_count[scene]
    end = begin + model.edge_count[scene]
    count = segments_in_range(model, state, row, begin, end, model.lidar_range)
    for first in range(0, count, simd.width()):
        segments = Segment(
            *simd.gather_records(model.segments, base, state.candidates, (scratch, first))
        )
        occluders = occluder_of(view_segment(pose_of(state, row), mirror_sign, segments))
        store_occluder(state.edge_occluders[scratch], 0, first, occluders)
    return count


@stage
def _first_box(
    model: Model, state: State, scratch: int, count: int, cos: Vec, sin: Vec
) -> tuple[Vec, Vec, Vec, Vec]:
    """Return the inverse range, the closing velocity and the type of each ray's first box."""
    occluders = state.box_occluders[scratch]
    nearest = _least_inverse_range(model)
    closing_x = closing_y = kind = simd.full(f32(0))
    for at in range(count):
        least = state.hit_least_inverse_range[scratch, at]
        hit = simd.maximum(box_inverse_range(occluders, at, cos, sin), least)
        is_first = hit > nearest
        nearest = simd.select(is_first, hit, nearest)
        closing_x = simd.select(is_first, state.hit_closing_x[scratch, at], closing_x)
        closing_y = simd.select(is_first, state.hit_closing_y[scratch, at], closing_y)
        kind = simd.select(is_first, state.hit_type[scratch, at], kind)
    return nearest, closing_x, closing_y, kind
