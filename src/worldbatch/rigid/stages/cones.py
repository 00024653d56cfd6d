"""The force of a contact's slot, and its derivatives, for both kinds of friction cone.

A slot's residual has a normal part, and sideways parts that friction has scaled. An elliptic
contact is idle while the normal part exceeds the length of the others. A pyramid has two edges for
each sideways part, each of which acts while the normal part plus or minus that one is negative.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    ONE,
    TINY,
    ZERO,
    Spatial,
    Stiffness,
    no_motion,
    stiffness_along,
)
from worldbatch.rigid.records import Cone
from worldbatch.rigid.tables import Data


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
    wrench = no_motion()
    for axis in range(1, data.slot_dimensions[slot]):
        residual = data.slot_residual[slot, axis]
        square += residual * residual
        wrench += data.slot_axis[slot, axis] * residual
    return square, wrench


@stage
def elliptic_wrench(data: Data, slot: int) -> Spatial:
    square, slip = _sideways(data, slot)
    force, sideways, _, _ = _elliptic_zone(
        data.slot_cone[slot], data.slot_residual[slot, 0], square
    )
    return data.slot_axis[slot, 0] * force - slip * sideways


@stage
def add_elliptic_stiffness(data: Data, slot: int, total: Stiffness) -> Stiffness:
    """Add the Hessian as a sum of squares, which no rounding makes indefinite."""
    square, slip = _sideways(data, slot)
    _, sideways, weight, scale = _elliptic_zone(
        data.slot_cone[slot], data.slot_residual[slot, 0], square
    )
    slip = slip * scale
    for axis in range(data.slot_dimensions[slot]):
        share = data.slot_residual[slot, axis] * scale if axis else simd.full(ONE)
        total += stiffness_along(
            data.slot_axis[slot, axis] - slip * share, sideways if axis else weight
        )
    return total


@stage
def elliptic_slopes(data: Data, slot: int, step: Vec) -> tuple[Vec, Vec]:
    """Return the cost's first and second derivatives, a `step` along the direction."""
    square = along = speed = simd.full(ZERO)
    for axis in range(1, data.slot_dimensions[slot]):
        slope = data.slot_slope[slot, axis]
        residual = data.slot_residual[slot, axis] + step * slope
        square += residual * residual
        along += residual * slope
        speed += slope * slope
    slope = data.slot_slope[slot, 0]
    normal = data.slot_residual[slot, 0] + step * slope
    force, sideways, weight, scale = _elliptic_zone(data.slot_cone[slot], normal, square)
    outward = along * scale
    turning = simd.maximum(speed - outward * outward, ZERO)
    curvature = weight * (slope - outward) * (slope - outward) + sideways * turning
    return sideways * along - force * slope, curvature


@stage
def _edge_weights(cone: Cone, axis: int, normal: Vec, sideways: Vec) -> tuple[Vec, Vec]:
    weight = simd.select(cone.dimensions > f32(axis), cone.weight, ZERO)
    ahead = simd.select(normal + sideways < ZERO, weight, ZERO)
    return ahead, simd.select(normal - sideways < ZERO, weight, ZERO)


@stage
def pyramid_wrench(data: Data, slot: int) -> Spatial:
    normal = data.slot_residual[slot, 0]
    force = simd.full(ZERO)
    wrench = no_motion()
    for axis in range(1, data.slot_dimensions[slot]):
        sideways = data.slot_residual[slot, axis]
        ahead, behind = _edge_weights(data.slot_cone[slot], axis, normal, sideways)
        ahead = ahead * (normal + sideways)
        behind = behind * (normal - sideways)
        force -= ahead + behind
        wrench += data.slot_axis[slot, axis] * (behind - ahead)
    return wrench + data.slot_axis[slot, 0] * force


@stage
def add_pyramid_stiffness(data: Data, slot: int, total: Stiffness) -> Stiffness:
    normal = data.slot_residual[slot, 0]
    pushing = data.slot_axis[slot, 0]
    for axis in range(1, data.slot_dimensions[slot]):
        ahead, behind = _edge_weights(
            data.slot_cone[slot], axis, normal, data.slot_residual[slot, axis]
        )
        total += stiffness_along(pushing + data.slot_axis[slot, axis], ahead)
        total += stiffness_along(pushing - data.slot_axis[slot, axis], behind)
    return total


@stage
def pyramid_slopes(data: Data, slot: int, step: Vec) -> tuple[Vec, Vec]:
    """Return the cost's first and second derivatives, a `step` along the direction."""
    first = second = simd.full(ZERO)
    rise = data.slot_slope[slot, 0]
    normal = data.slot_residual[slot, 0] + step * rise
    for axis in range(1, data.slot_dimensions[slot]):
        slope = data.slot_slope[slot, axis]
        sideways = data.slot_residual[slot, axis] + step * slope
        ahead, behind = _edge_weights(data.slot_cone[slot], axis, normal, sideways)
        ahead = ahead * (rise + slope)
        behind = behind * (rise - slope)
        first += ahead * (normal + sideways) + behind * (normal - sideways)
        second += ahead * (rise + slope) + behind * (rise - slope)
    return first, second
