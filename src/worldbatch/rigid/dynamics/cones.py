"""Elliptic and pyramidal friction cones: a contact's force, and the derivatives of its cost.

A slot's residual has a normal part, and sideways parts that friction has scaled. An elliptic
contact is inactive while the normal part exceeds the length of the others. A pyramid has two edges
for each sideways part, each active while the normal part plus or minus that one is negative.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.math import (
    ONE,
    TINY,
    ZERO,
    Spatial,
    SpatialMatrix,
    spatial_outer,
    zero_spatial,
)
from worldbatch.rigid.tables import Data
from worldbatch.rigid.types import Cone


@stage
def _elliptic_zone(cone: Cone, normal: Vec, square: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """Take the normal residual and the squared length of the rest.

    Returns:
        The normal force; the weight that turns the rest into friction; the weight of the normal;
        and one over the length of the rest while the contact slides, or else zero.
    """
    length = simd.sqrt(square + TINY)
    scale = ONE / length
    pressing = normal < length
    sticks = cone.weight * normal + cone.sticking * length <= ZERO
    weight = simd.select(sticks, cone.weight, simd.select(pressing, cone.sliding, ZERO))
    force = weight * (simd.select(sticks, ZERO, length) - normal)
    sideways = simd.select(sticks, cone.sticking, force * scale)
    return force, sideways, weight, simd.select(sticks, ZERO, scale)


@stage
def _sideways(data: Data, slot: int) -> tuple[Vec, Spatial]:
    """Return the squared length of the sideways residual, and the wrench along it."""
    square = simd.full(ZERO)
    wrench = zero_spatial()
    for axis in range(1, data.slot_dimensions[slot]):
        residual = data.slot_residual[slot, axis]
        square += residual * residual
        wrench += data.slot_axis[slot, axis] * residual
    return square, wrench


@stage
def elliptic_wrench(data: Data, slot: int) -> Spatial:
    """Return the contact's wrench, which is minus the gradient of its cost."""
    square, slip = _sideways(data, slot)
    force, sideways, _, _ = _elliptic_zone(
        data.slot_cone[slot], data.slot_residual[slot, 0], square
    )
    return data.slot_axis[slot, 0] * force - slip * sideways


@stage
def add_elliptic_hessian(data: Data, slot: int, total: SpatialMatrix) -> SpatialMatrix:
    """Add the Hessian as a sum of squares, which no rounding makes indefinite."""
    square, slip = _sideways(data, slot)
    _, sideways, weight, scale = _elliptic_zone(
        data.slot_cone[slot], data.slot_residual[slot, 0], square
    )
    slip = slip * scale
    for axis in range(data.slot_dimensions[slot]):
        share = data.slot_residual[slot, axis] * scale if axis else simd.full(ONE)
        total += spatial_outer(
            data.slot_axis[slot, axis] - slip * share, sideways if axis else weight
        )
    return total


@stage
def elliptic_derivatives(data: Data, slot: int, step: Vec) -> tuple[Vec, Vec]:
    """Return the cost's first and second derivatives, a `step` along the search direction."""
    square = along = speed = simd.full(ZERO)
    for axis in range(1, data.slot_dimensions[slot]):
        slope = data.slot_jv[slot, axis]
        residual = data.slot_residual[slot, axis] + step * slope
        square += residual * residual
        along += residual * slope
        speed += slope * slope
    slope = data.slot_jv[slot, 0]
    normal = data.slot_residual[slot, 0] + step * slope
    force, sideways, weight, scale = _elliptic_zone(data.slot_cone[slot], normal, square)
    outward = along * scale
    turning = simd.maximum(speed - outward * outward, ZERO)
    curvature = weight * (slope - outward) * (slope - outward) + sideways * turning
    return sideways * along - force * slope, curvature


@stage
def _edge_weights(cone: Cone, axis: int, normal: Vec, sideways: Vec) -> tuple[Vec, Vec]:
    """Return D for each of two opposite edges, or 0 for one that is not active."""
    weight = simd.select(cone.dimensions > f32(axis), cone.weight, ZERO)
    ahead = simd.select(normal + sideways < ZERO, weight, ZERO)
    return ahead, simd.select(normal - sideways < ZERO, weight, ZERO)


@stage
def pyramidal_wrench(data: Data, slot: int) -> Spatial:
    """Return the contact's wrench: the sum over the edges that are active."""
    normal = data.slot_residual[slot, 0]
    force = simd.full(ZERO)
    wrench = zero_spatial()
    for axis in range(1, data.slot_dimensions[slot]):
        sideways = data.slot_residual[slot, axis]
        ahead, behind = _edge_weights(data.slot_cone[slot], axis, normal, sideways)
        ahead = ahead * (normal + sideways)
        behind = behind * (normal - sideways)
        force -= ahead + behind
        wrench += data.slot_axis[slot, axis] * (behind - ahead)
    return wrench + data.slot_axis[slot, 0] * force


@stage
def add_pyramidal_hessian(data: Data, slot: int, total: SpatialMatrix) -> SpatialMatrix:
    """Add the Hessian: D e eᵀ for each active edge e."""
    normal = data.slot_residual[slot, 0]
    pushing = data.slot_axis[slot, 0]
    for axis in range(1, data.slot_dimensions[slot]):
        ahead, behind = _edge_weights(
            data.slot_cone[slot], axis, normal, data.slot_residual[slot, axis]
        )
        total += spatial_outer(pushing + data.slot_axis[slot, axis], ahead)
        total += spatial_outer(pushing - data.slot_axis[slot, axis], behind)
    return total


@stage
def pyramidal_derivatives(data: Data, slot: int, step: Vec) -> tuple[Vec, Vec]:
    """Return the cost's first and second derivatives, a `step` along the search direction."""
    first = second = simd.full(ZERO)
    rise = data.slot_jv[slot, 0]
    normal = data.slot_residual[slot, 0] + step * rise
    for axis in range(1, data.slot_dimensions[slot]):
        slope = data.slot_jv[slot, axis]
        sideways = data.slot_residual[slot, axis] + step * slope
        ahead, behind = _edge_weights(data.slot_cone[slot], axis, normal, sideways)
        ahead = ahead * (rise + slope)
        behind = behind * (rise - slope)
        first += ahead * (normal + sideways) + behind * (normal - sideways)
        second += ahead * (rise + slope) + behind * (rise - slope)
    return first, second


@stage
def friction_force(data: Data, slot: int, axis: int, elliptic: bool) -> tuple[Vec, Vec]:
    """Return the force along a sideways axis, and the most that the normal force allows there."""
    cone = data.slot_cone[slot]
    normal = data.slot_residual[slot, 0]
    sideways = data.slot_residual[slot, axis]
    if elliptic:
        pressure, grip, _, _ = _elliptic_zone(cone, normal, _sideways(data, slot)[0])
        return -grip * sideways, pressure
    ahead, behind = _edge_weights(cone, axis, normal, sideways)
    ahead = ahead * (normal + sideways)
    behind = behind * (normal - sideways)
    return behind - ahead, -ahead - behind
