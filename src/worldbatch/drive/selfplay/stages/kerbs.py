"""Measures the clearance between a car and the road edges on either side."""

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Segment,
    SegmentAttrs,
    ground_z_at,
    project_onto,
    relative_segment,
)
from worldbatch.drive.selfplay.tables import KERB_PROBES, Model, Side, State
from worldbatch.drive.stages.boxes import pose_of
from worldbatch.drive.stages.roads import cell_at
from worldbatch.drive.tables import LEVEL_GAP
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_WIDEST_CLEARANCE = f32(2)  # metres
_FIRST_PROBE = f32(-0.4)  # of a car's length, ahead of its centre
_PROBE_SPACING = f32(0.4)
_NEAREST_EDGES = 16
_SCALE = f32(1e5)  # of squared metres, since lanes are reduced as integers


@stage
def measure_clearances(model: Model, state: State, row: int) -> None:
    """Probe with circles as wide as the car: at its tail, its centre, its nose, and beyond."""
    scene = state.scene[model.world[row]]
    pose = pose_of(state, row)
    cell = cell_at(model, scene, pose.x, pose.y)
    base = model.first_segment[scene]
    count = min(cell.edge_count, max(cell.touchable_count, _NEAREST_EDGES))
    radius = state.width[row] * f32(0.5)
    for probe in range(KERB_PROBES):
        for side in range(2):
            state.clearances[row, probe, side] = _WIDEST_CLEARANCE
    for first in range(0, count, simd.width()):
        at = max(cell.start + cell.lane_count + first, 0)
        edges = Segment(*simd.gather_records(model.segments, base, model.cell_lists, at))
        counts = simd.indices(first) < count
        if model.is_layered[scene]:
            attrs = SegmentAttrs(
                *simd.gather_records(model.segment_attrs, base, model.cell_lists, at)
            )
            rise = ground_z_at(pose.x, pose.y, edges, attrs) - state.ground_z[row]
            counts &= abs(rise) < LEVEL_GAP
        seen = relative_segment(pose, edges)
        for probe in range(KERB_PROBES):
            ahead = (_FIRST_PROBE + f32(probe) * _PROBE_SPACING) * state.length[row]
            share = project_onto(ahead, f32(0), seen)
            x = seen.x + share * seen.half_x - ahead
            y = seen.y + share * seen.half_y
            squared = x * x + y * y
            _note(state, row, probe, Side.LEFT.value, _least(squared, counts & (y > 0)) - radius)
            _note(state, row, probe, Side.RIGHT.value, _least(squared, counts & (y <= 0)) - radius)


@stage
def _least(squared: Vec, mask: Vec) -> Vec:
    """Return the least of the distances that a mask marks, up to 100 m."""
    bounded = simd.minimum(simd.select(mask, squared, f32(1e4)), f32(1e4))
    return simd.sqrt(f32(-simd.largest(simd.to_int(bounded * -_SCALE))) / _SCALE)


@stage
def _note(state: State, row: int, probe: int, side: int, clearance: Vec) -> None:
    state.clearances[row, probe, side] = simd.minimum(state.clearances[row, probe, side], clearance)
