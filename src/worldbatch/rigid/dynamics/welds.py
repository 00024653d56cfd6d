"""Equalities between two bodies: connects, which tie two points, and welds, which tie frames."""

from worldbatch.jit import simd
from worldbatch.jit.blocks import put
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.traced import traced
from worldbatch.rigid.dynamics.constraint import add_efc
from worldbatch.rigid.dynamics.frames import root_position
from worldbatch.rigid.dynamics.softness import impedance, sol_params
from worldbatch.rigid.math import (
    HALF,
    HUGE,
    IDENTITY,
    ONE,
    ORIGIN,
    ZERO,
    Quat,
    Spatial,
    Vec3,
    cross,
    dot,
    mul_transposed,
    normalised,
    point_acceleration,
    quat_inv,
    spatial_dot,
    splat,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import ConstraintType, Range

# Columns of `eq_data`, after the two anchors.
_RELATIVE_ORIENTATION = 6
_TORQUE_SCALE = 10
_FOLLOWS_QPOS0 = 11  # whether a weld holds its bodies as they are at qpos0


@stage
def make_body_equalities(model: Model, data: Data) -> None:
    """List the constraints of the connects and welds that are active in any lane."""
    for first in range(model.joint_space_constraints, len(model.efc_type)):
        equality = model.efc_id[first]
        is_active = (data.live[0] > 0) & (data.eq_active[equality] != 0)
        if model.efc_axis[first] or not simd.bits(is_active):
            continue
        is_weld = model.efc_type[first] == ConstraintType.WELD
        gap, drift = _gap(model, data, first)
        twist = twist_drift = splat(ORIGIN)
        for axis in range(3):
            data.efc_direction[_place(model, first) + axis] = IDENTITY[axis]
        if is_weld:
            twist, twist_drift = _twist(model, data, first)
        params = sol_params(data.eq_solref[equality], data.eq_solimp[equality], model.shortest_time)
        imp = impedance(params, simd.sqrt(dot(gap, gap) + dot(twist, twist)))
        for efc in range(first, first + (6 if is_weld else 3)):
            turns, axis = divmod(model.efc_axis[efc], 3)
            _write_jacobian(model, data, efc)
            invweight = data.body_invweight0[model.efc_object[efc, 0], turns]
            invweight += data.body_invweight0[model.efc_object[efc, 1], turns]
            violation = (twist if turns else gap)[axis]
            add_efc(
                model, data, efc, is_active, params, imp, violation, invweight, Range(-HUGE, HUGE)
            )
            data.efc_residual[efc] += (twist_drift if turns else drift)[axis]


@stage
def _place(model: Model, efc: int) -> int:
    """Return a constraint's index into `efc_direction`, its unit force or torque."""
    return efc - model.joint_space_constraints


@stage
def unit_wrench(model: Model, data: Data, efc: int, side: int, centre: Vec3) -> Spatial:
    """Return a constraint's unit force on one of its bodies, about a point from its position."""
    along = data.efc_direction[_place(model, efc)] * (-ONE if side else ONE)
    if model.efc_axis[efc] >= 3:
        return Spatial(along, splat(ORIGIN))
    return Spatial(cross(_arm(model, data, efc, side) - centre, along), along)


@stage
def wrench_at_root(model: Model, data: Data, efc: int, side: int) -> Spatial:
    body = model.efc_object[efc, side]
    centre = root_position(model, data, body) - data.pose[body].position
    return unit_wrench(model, data, efc, side, centre)


@stage
def _write_jacobian(model: Model, data: Data, efc: int) -> None:
    terms = range(model.efc_start[efc], model.efc_start[efc + 1])
    for term in terms:
        data.efc_jacobian[term] = ZERO
    for side in range(2):
        wrench = wrench_at_root(model, data, efc, side)
        for term in terms:
            if model.efc_term[term, side] >= 0:
                data.efc_jacobian[term] += spatial_dot(data.cdof[model.efc_dof[term]], wrench)


@stage
def _anchor_column(model: Model, efc: int, side: int) -> int:
    """A connect's own anchor is on its first body, and a weld's on its second."""
    return 3 * (1 - side if model.efc_type[efc] == ConstraintType.WELD else side)


@stage(inline=False)
def _arm(model: Model, data: Data, efc: int, side: int) -> Vec3:
    """Return the anchor on one of the bodies, from that body's position."""
    equality = model.efc_id[efc]
    axes = data.step_xmat[model.efc_object[efc, side]]
    if model.eq_site[equality, side] >= 0:
        return axes @ data.site_pos[model.eq_site[equality, side]]
    first = _anchor_column(model, efc, side)
    table = data.eq_data
    return axes @ Vec3(
        table[equality, first], table[equality, first + 1], table[equality, first + 2]
    )


@stage
def _gap(model: Model, data: Data, efc: int) -> tuple[Vec3, Vec3]:
    """Return the first anchor less the second, and that difference's J̇ qvel."""
    gap = drift = splat(ORIGIN)
    for side in range(1, -1, -1):
        body = model.efc_object[efc, side]
        point = data.pose[body].position + _arm(model, data, efc, side)
        offset = point - root_position(model, data, body)
        gap = point - gap
        drift = point_acceleration(data.step_cvel[body], data.cacc[body], offset) - drift
    return gap, drift


@traced
def _sandwich(left: Quat, middle: Quat, right: Quat) -> Vec3:
    _, x, y, z = left @ middle @ right
    return Vec3(x, y, z)


@traced
def _pure(vector: Vec3) -> Quat:
    return Quat(vector.x * 0, *vector)


@stage
def _twist(model: Model, data: Data, efc: int) -> tuple[Vec3, Vec3]:
    """Return a weld's error of orientation, torquescale vec(q₂⁻¹ q₁), and its J̇ qvel.

    Its rate is vec(q₂⁻¹ (ω₁ - ω₂) q₁) / 2. The directions of the last three constraints follow.
    """
    equality = model.efc_id[efc]
    one = model.efc_object[efc, 0]
    other = model.efc_object[efc, 1]
    first = data.pose[one].orientation
    second = data.pose[other].orientation
    if model.eq_site[equality, 0] >= 0:
        first = first @ data.site_quat[model.eq_site[equality, 0]]
        second = second @ data.site_quat[model.eq_site[equality, 1]]
    else:
        table = data.eq_data
        w = _RELATIVE_ORIENTATION
        first = first @ normalised(
            Quat(
                table[equality, w],
                table[equality, w + 1],
                table[equality, w + 2],
                table[equality, w + 3],
            )
        )
    back = quat_inv(second)
    scale = data.eq_data[equality, _TORQUE_SCALE]
    for axis in range(3):
        torque = _sandwich(second, _pure(splat(IDENTITY[axis])), quat_inv(first))
        data.efc_direction[_place(model, efc) + 3 + axis] = torque * (scale * HALF)
    spin = data.step_cvel[one].angular
    other_spin = data.step_cvel[other].angular
    slip = _pure(spin - other_spin)
    drift = _sandwich(back, _pure(data.cacc[one].angular - data.cacc[other].angular), first)
    drift += _sandwich(back, slip @ _pure(spin), first) * HALF
    drift -= _sandwich(back, _pure(other_spin) @ slip, first) * HALF
    _, x, y, z = back @ first
    return Vec3(x, y, z) * scale, drift * (scale * HALF)


@stage
def derive_anchors(model: Model, data: Data, changed: Vec) -> None:
    """At qpos0, put the second anchor on the first, and give a weld its relative orientation."""
    for efc in range(model.joint_space_constraints, len(model.efc_type)):
        equality = model.efc_id[efc]
        if model.efc_axis[efc] or model.eq_site[equality, 0] >= 0:
            continue
        is_weld = model.efc_type[efc] == ConstraintType.WELD
        follows = changed & (data.eq_data[equality, _FOLLOWS_QPOS0] > ZERO) if is_weld else changed
        own = model.efc_object[efc, int(is_weld)]
        other = model.efc_object[efc, 1 - int(is_weld)]
        apart = data.pose[own].position - data.pose[other].position
        anchor = mul_transposed(data.step_xmat[other], apart + _arm(model, data, efc, int(is_weld)))
        for axis in range(3):
            put(data.eq_data, (equality, 3 + axis), anchor[axis], follows)
        if is_weld:
            relative = quat_inv(data.pose[other].orientation) @ data.pose[own].orientation
            for index in range(4):
                column = _RELATIVE_ORIENTATION + index
                put(data.eq_data, (equality, column), relative[index], follows)
