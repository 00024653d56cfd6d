"""Lists the pairs of geoms that may touch, for all worlds of a block at once.

Every test is safe, so which pairs it lets through has no effect on the contacts.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import ZERO, Vec3, axes_of, dot, into, norm
from worldbatch.rigid.collision.shapes import closest_on_segments
from worldbatch.rigid.records import HEIGHTFIELD
from worldbatch.rigid.tables import Data, Model


@stage
def find_candidates(model: Model, data: Data) -> None:
    for index in range(len(model.colliders)):
        geom = model.colliders[index]
        body = model.geom_bodyid[geom]
        (centre, half, _) = model.geom_bound[geom]
        data.geom_centre[geom] = data.pose[body].position + data.axes[body] @ centre
        data.geom_half[geom] = data.axes[body] @ half
    count = 0
    live = data.live[0] > 0
    for pair in range(len(model.pair_reach)):
        first = model.pair_geom[pair, 0]
        second = model.pair_geom[pair, 1]
        offset = data.geom_centre[second] - data.geom_centre[first]
        reach = model.pair_reach[pair]
        near = live & (dot(offset, offset) < reach * reach)
        if not simd.bits(near):
            continue
        if model.geom_type[first] <= HEIGHTFIELD:
            near &= _is_near_ground(model, data, pair, offset)
        else:
            near &= _bounds_meet(model, data, pair, offset)
            if model.pair_memo[pair] >= 0 and simd.bits(near):
                near &= _gap_at_least(model, data, pair, offset) < model.pair_margin[pair]
        data.candidate[count, 0] = pair
        data.candidate[count, 1] = simd.bits(near)
        count += simd.bits(near) != 0
    data.candidates[0] = count


@stage
def _is_near_ground(model: Model, data: Data, pair: int, offset: Vec3) -> Vec:
    ground = model.pair_geom[pair, 0]
    geom = model.pair_geom[pair, 1]
    up = data.geom_half[ground]
    ceiling = model.pair_memo[pair]
    height = dot(offset, up) - abs(dot(data.geom_half[geom], up))
    height -= model.geom_bound[geom].radius + model.pair_margin[pair]
    if ceiling < 0:
        return height < ZERO
    half_x, half_y, cell_x, cell_y, _, top = model.grid[ceiling]
    if not simd.bits(height < top):
        return height < top
    x, y, _ = into(
        axes_of(model.geom_pose[ground].orientation),
        into(data.axes[model.geom_bodyid[ground]], offset),
    )
    columns = model.grid_columns[ceiling]
    rows = model.grid_rows[ceiling]
    column = simd.to_int(simd.clip((x + half_x) / cell_x, ZERO, f32(columns - 1)))
    row = simd.to_int(simd.clip((y + half_y) / cell_y, ZERO, f32(rows - 1)))
    return height < model.heights[row * columns + column + model.grid_first[ceiling]]


@stage
def _bounds_meet(model: Model, data: Data, pair: int, offset: Vec3) -> Vec:
    first = model.pair_geom[pair, 0]
    second = model.pair_geom[pair, 1]
    along, across = closest_on_segments(offset, data.geom_half[first], data.geom_half[second])
    gap = offset + data.geom_half[second] * across - data.geom_half[first] * along
    reach = (
        model.geom_bound[first].radius + model.geom_bound[second].radius + model.pair_margin[pair]
    )
    return dot(gap, gap) < reach * reach


@stage
def _gap_at_least(model: Model, data: Data, pair: int, offset: Vec3) -> Vec:
    """Return what is left of the gap along a pair's separator, after both geoms have moved."""
    first = model.pair_geom[pair, 0]
    second = model.pair_geom[pair, 1]
    owner, in_first, in_second, extent = data.separator[model.pair_memo[pair]]
    by_first = data.axes[model.geom_bodyid[first]] @ in_first
    by_second = data.axes[model.geom_bodyid[second]] @ in_second
    twist = norm(by_first - by_second)
    gap = simd.maximum(
        dot(offset, by_first) - twist * model.geom_reach[second],
        dot(offset, by_second) - twist * model.geom_reach[first],
    )
    return simd.select(owner == f32(pair + 1), gap - extent, -model.pair_reach[pair])
