"""The broadphase: which pairs of geoms may touch, found for all worlds of a block at once."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import varies
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision.heightfield import height_at
from worldbatch.rigid.collision.shapes import (
    closest_on_segments,
)
from worldbatch.rigid.math import (
    HUGE,
    ONE,
    TWO,
    ZERO,
    Vec3,
    absolute,
    dot,
    mul_transposed,
    norm,
    quat_to_mat,
    splat,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import GeomType

_HEIGHT_ROUNDING = f32(1e-6)  # of a heightfield's size, which the gap above it gives up


@stage
def broadphase(model: Model, data: Data) -> None:
    """List the pairs of geoms that may be in contact.

    Two parts are tested by their AABBs. Each of their pairs that passed the filters at load
    is then tested by bounding spheres, by bounding capsules or the ground's height, and along its
    cached separating axis. Every test is conservative, and so has no effect on the contacts.
    """
    _place_bounds(model, data)
    count = 0
    for bodypair in range(len(model.bodypair_body)):
        if not _parts_meet(model, data, bodypair):
            continue
        first_pair = model.bodypair_first_pair
        for pair in range(first_pair[bodypair], first_pair[bodypair + 1]):
            lanes = _near_lanes(model, data, pair)
            if lanes:
                data.candidate_pair[count] = pair
                data.candidate_lanes[count] = lanes
                count += 1
    data.ncandidate[0] = count


@stage
def _place_bounds(model: Model, data: Data) -> None:
    for body in range(len(model.body_part)):
        data.part_low[body] = splat(Vec3(HUGE, HUGE, HUGE))
        data.part_high[body] = splat(Vec3(-HUGE, -HUGE, -HUGE))
    for index in range(len(model.colliders)):
        geom = model.colliders[index]
        body = model.geom_bodyid[geom]
        part = model.body_part[body]
        centre, half, radius = data.geom_bound[geom]
        data.geom_centre[geom] = data.pose[body].position + data.step_xmat[body] @ centre
        data.geom_half[geom] = data.step_xmat[body] @ half
        reach = absolute(data.geom_half[geom]) + Vec3(radius, radius, radius)
        data.part_low[part] = _lesser(data.part_low[part], data.geom_centre[geom] - reach)
        data.part_high[part] = -_lesser(-data.part_high[part], -data.geom_centre[geom] - reach)


@stage
def _lesser(a: Vec3, b: Vec3) -> Vec3:
    return Vec3(simd.minimum(a.x, b.x), simd.minimum(a.y, b.y), simd.minimum(a.z, b.z))


@stage
def _parts_meet(model: Model, data: Data, bodypair: int) -> bool:
    one = model.body_part[model.bodypair_base[bodypair]]
    other = model.body_part[model.bodypair_body[bodypair]]
    if varies(data.pair_clearance):
        return True
    x, y, z = _lesser(
        data.part_high[one] - data.part_low[other], data.part_high[other] - data.part_low[one]
    )
    overlap = simd.minimum(simd.minimum(x, y), z)
    return simd.bits(overlap > -model.bodypair_clearance[bodypair]) != 0


@stage
def _near_lanes(model: Model, data: Data, pair: int) -> int:
    """Return a bit for each world in which a pair of geoms may touch."""
    first = model.pair_geom[pair, 0]
    offset = data.geom_centre[model.pair_geom[pair, 1]] - data.geom_centre[first]
    reach = data.pair_reach[pair]
    near = (data.live[0] > 0) & (dot(offset, offset) < reach * reach)
    if not simd.bits(near):
        return 0
    if model.geom_type[first] == GeomType.PLANE or model.geom_type[first] == GeomType.HFIELD:
        return simd.bits(near & _is_near_ground(model, data, pair, offset))
    near &= _bounds_meet(model, data, pair, offset)
    if model.pair_cached_axis[pair] >= 0 and simd.bits(near):
        near &= _cached_gap(model, data, pair, offset) < data.pair_clearance[pair]
    return simd.bits(near)


@stage
def _is_near_ground(model: Model, data: Data, pair: int, offset: Vec3) -> Vec:
    """Test a bounding capsule against a plane, or against a heightfield's nearby peak and slope."""
    ground = model.pair_geom[pair, 0]
    geom = model.pair_geom[pair, 1]
    up = data.geom_half[ground]
    height_map = model.pair_max_height_map[pair]
    height = dot(offset, up) - abs(dot(data.geom_half[geom], up))
    height -= data.geom_bound[geom].radius + data.pair_clearance[pair]
    if height_map < 0:
        return height < ZERO
    half_x, half_y, cell_x, cell_y, _, top = model.grid[height_map]
    if not simd.bits(height < top):
        return height < top
    axes = quat_to_mat(data.geom_quat[ground])
    body_axes = data.step_xmat[model.geom_bodyid[ground]]
    centre = mul_transposed(axes, mul_transposed(body_axes, offset))
    columns = model.grid_columns[height_map]
    rows = model.grid_rows[height_map]
    column = simd.to_int(simd.clip((centre.x + half_x) / cell_x, ZERO, f32(columns - 1)))
    row = simd.to_int(simd.clip((centre.y + half_y) / cell_y, ZERO, f32(rows - 1)))
    cell = row * columns + column
    near = height < model.heights[cell + model.grid_first[height_map]]
    if simd.bits(near):
        half = mul_transposed(axes, mul_transposed(body_axes, data.geom_half[geom]))
        slope = model.heights[cell + model.grid_first[height_map + 1]]
        gap = _gap_above(model, model.geom_dataid[ground], centre, half, slope)
        gap -= _HEIGHT_ROUNDING * (half_x + half_y)
        near &= gap < data.geom_bound[geom].radius + data.pair_clearance[pair]
    if varies(data.geom_reach):  # the maps are for geoms no larger than their cells
        is_larger = data.geom_reach[geom] + data.pair_clearance[pair] > min(cell_x, cell_y)
        near |= is_larger & (height < top)
    return near


@stage
def _gap_above(model: Model, grid: int, centre: Vec3, half: Vec3, slope: Vec) -> Vec:
    """Bound from below the distance from a segment to ground that is nowhere steeper than `slope`.

    That ground lies under a cone, whose apex is the point of the surface below the lower end.
    """
    lower = centre + half * simd.select(half.z > ZERO, -ONE, ONE)
    run = simd.sqrt(half.x * half.x + half.y * half.y)
    dip = TWO * simd.maximum(slope * run - abs(half.z), ZERO)
    above = lower.z - height_at(model, grid, lower.x, lower.y)
    return (above - dip) / simd.sqrt(ONE + slope * slope)


@stage
def _bounds_meet(model: Model, data: Data, pair: int, offset: Vec3) -> Vec:
    """Test two bounding capsules."""
    first = model.pair_geom[pair, 0]
    second = model.pair_geom[pair, 1]
    along, across = closest_on_segments(offset, data.geom_half[first], data.geom_half[second])
    gap = offset + data.geom_half[second] * across - data.geom_half[first] * along
    reach = (
        data.geom_bound[first].radius + data.geom_bound[second].radius + data.pair_clearance[pair]
    )
    return dot(gap, gap) < reach * reach


@stage
def _cached_gap(model: Model, data: Data, pair: int, offset: Vec3) -> Vec:
    """Return a lower bound of the gap along a pair's cached axis, after both geoms have moved."""
    first = model.pair_geom[pair, 0]
    second = model.pair_geom[pair, 1]
    owner, in_first, in_second, extent = data.cached_axis[model.pair_cached_axis[pair]]
    by_first = data.step_xmat[model.geom_bodyid[first]] @ in_first
    by_second = data.step_xmat[model.geom_bodyid[second]] @ in_second
    twist = norm(by_first - by_second)
    gap = simd.maximum(
        dot(offset, by_first) - twist * data.geom_reach[second],
        dot(offset, by_second) - twist * data.geom_reach[first],
    )
    return simd.select(owner == f32(pair + 1), gap - extent, -data.pair_reach[pair])
