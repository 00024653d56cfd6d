"""Finds the bodies that others hide from a car's centre, and how far the car sees all round.

A box shows if any point of its facing sides does. A sweep along each side jumps from a covered
point to the end of the longest cover, until it finds a point that nothing covers.
"""

import math

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import magnitude, record, turn_into
from worldbatch.drive.stages.bodies import first_body, pose_of
from worldbatch.drive.stages.surroundings import pick_bodies, view
from worldbatch.drive.stages.walls import (
    END,
    FLANK,
    box_nearness,
    depth_and_side,
    facing_sides,
    holds_centre,
    picked_boxes,
    store_box,
)
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.jit.trig import cos_sin, wrap_angle

SECTORS = 12
SIGHT = tuple(
    Feature(f"free_{angle}", "radius", f"to the nearest box within 15° of {angle}° left; up to 1")
    for angle in range(0, 360, 360 // SECTORS)
)

_SECTOR = f32(2 * math.pi / SECTORS)
_STEPS = 2048  # along a side; a gap between covers that is narrower than one may go unnoticed
_BEHIND = f32(1 + 1e-4)  # the depth from which a wall covers, so that twin boxes both show


@stage
def observe_sight(model: Model, state: State, row: int, out: Floats) -> None:
    """Write the free distances, and fill the row of `hidden` that the other sensors read."""
    world = model.world[row]
    scratch = scratch_slot(row)
    count = pick_bodies(model, state, row, _farthest_corner(model, state, row))
    for first in range(0, count, simd.width()):
        poses, bodies = picked_boxes(model, state, row, first)
        store_box(state.box_walls[scratch], first, poses, bodies)
    for first in range(0, state.body_count[world], simd.width()):
        simd.store(state.hidden, (row, first), 0)
    for at in range(count):
        pose, body = _picked_box(model, state, row, at)
        if magnitude(pose[0], pose[1]) <= model.sight_range + body[0] + body[1]:
            hidden = _is_hidden(state.box_walls[scratch], count, at, pose, body)
            state.hidden[row, state.picks[scratch, at]] = hidden
    for block in range(0, SECTORS, simd.width()):
        first = simd.slot_block(block, SECTORS)
        free = _free_share(model, state, row, count, simd.indices(first))
        simd.write_slots(out, SECTORS, first, simd.indices(first) < SECTORS, (free,))


@stage
def _farthest_corner(model: Model, state: State, row: int) -> Vec:
    """Bound the distance of any point of a box in range, which one out of range may cover."""
    base = first_body(model, model.world[row])
    scratch = scratch_slot(row)
    farthest = model.sight_range
    for at in range(pick_bodies(model, state, row, model.sight_range)):
        body = base + state.picks[scratch, at]
        x = state.circles[0, body]
        y = state.circles[1, body]
        radius = state.circles[2, body]
        farthest = simd.maximum(farthest, magnitude(x - state.x[row], y - state.y[row]) + radius)
    return farthest


@stage
def _picked_box(model: Model, state: State, row: int, at: int) -> tuple[Records, Records]:
    world = model.world[row]
    body = max(first_body(model, world) + state.picks[scratch_slot(row), at], 0)
    pose = view(pose_of(state, row), state.handedness[world], record(state.poses, body))
    return pose, record(state.bodies, body)


@stage
def _is_hidden(walls: Floats, count: int, itself: int, pose: Records, body: Records) -> bool:
    for side in facing_sides(pose, body):
        step = 0 if side[2] != 0 or side[3] != 0 else _STEPS + 1
        while step <= _STEPS:
            covered = _covered_steps(walls, count, itself, side, step)
            if covered == 0:
                return False
            step += covered
    return not holds_centre(pose, body)


@stage
def _covered_steps(walls: Floats, count: int, itself: int, side: Records, step: int) -> int:
    """Return the most points of a side in a row, from this one on, that one wall covers."""
    stride = side[2] * f32(2 / _STEPS), side[3] * f32(2 / _STEPS)
    from_middle = f32(step - _STEPS // 2)
    x = side[0] + from_middle * stride[0]
    y = side[1] + from_middle * stride[1]
    longest = simd.full(f32(0))
    for first in range(0, count, simd.width()):
        is_other = (simd.indices(first) < count) & (simd.indices(first) != itself)
        for line in END, FLANK:
            wall = _walls_from(walls, line, first)
            depth, aside = depth_and_side(wall, x, y)
            covers = is_other & (depth > _BEHIND) & (abs(aside) <= depth)
            if simd.bits(covers):
                steps = simd.select(covers, _cover_left(wall, depth, aside, stride), f32(0))
                longest = simd.maximum(longest, steps)
    return simd.largest(simd.to_int(longest))


@stage
def _walls_from(walls: Floats, line: int, first: int) -> Records:
    return (
        simd.load(walls, (line, first)),
        simd.load(walls, (line + 1, first)),
        simd.load(walls, (line + 2, first)),
        simd.load(walls, (line + 3, first)),
    )


@stage
def _cover_left(wall: Records, depth: Vec, aside: Vec, stride: tuple[Vec, Vec]) -> Vec:
    """Return the strides, at least one, that take a point out of a wall's shadow."""
    deeper, further = depth_and_side(wall, stride[0], stride[1])
    strides = _strides_to_use_up(depth - _BEHIND, deeper)
    strides = simd.minimum(strides, _strides_to_use_up(depth - aside, deeper - further))
    strides = simd.minimum(strides, _strides_to_use_up(depth + aside, deeper + further))
    return simd.clip(strides, f32(0), f32(_STEPS)) + f32(1)


@stage
def _strides_to_use_up(margin: Vec, gain: Vec) -> Vec:
    return simd.select(gain < 0, -margin / gain, f32(_STEPS))


@stage
def _free_share(model: Model, state: State, row: int, count: int, sector: Vec) -> Vec:
    """Within a sector a box is nearest on one of the two borders, or else where it is nearest."""
    right = cos_sin(wrap_angle((simd.to_float(sector) - f32(0.5)) * _SECTOR))
    left = cos_sin(wrap_angle((simd.to_float(sector) + f32(0.5)) * _SECTOR))
    walls = state.box_walls[scratch_slot(row)]
    faintest = f32(1) / model.radius
    nearest = simd.full(faintest)
    for at in range(count):
        pose, body = _picked_box(model, state, row, at)
        x, y = _nearest_point(pose, body)
        within = (right[0] * y > right[1] * x) & (left[0] * y < left[1] * x)
        inner = simd.select(within, f32(1) / magnitude(x, y), f32(0))
        on_right = box_nearness(walls, at, right[0], right[1])
        on_left = box_nearness(walls, at, left[0], left[1])
        nearest = simd.maximum(simd.maximum(nearest, inner), simd.maximum(on_right, on_left))
    return simd.select(nearest > faintest, faintest / nearest, f32(1))


@stage
def _nearest_point(pose: Records, body: Records) -> tuple[Vec, Vec]:
    along, across = turn_into(pose, pose[0], pose[1])
    along -= simd.clip(along, -body[0], body[0])
    across -= simd.clip(across, -body[1], body[1])
    return along * pose[2] - across * pose[3], along * pose[3] + across * pose[2]
