"""The constants that follow from a world's own masses, as `mj_setConst` derives them.

An inverse weight is fᵀM⁻¹f at `qpos0`, for a unit force f on a body, a dof or a tendon.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics import articulated
from worldbatch.rigid.math import (
    IDENTITY,
    ONE,
    ORIGIN,
    TINY,
    ZERO,
    Spatial,
    force_from,
    spatial_dot,
    splat,
)
from worldbatch.rigid.tables import Data, Model

_THIRD = f32(1 / 3)


@stage
def set_const(model: Model, data: Data) -> None:
    """Derive the constants of the worlds whose masses have changed since they were last derived."""
    changed = _difference(data) > ZERO
    if not simd.bits(changed):
        return
    for body in range(len(data.pose)):
        data.const_mass[body] = data.body_mass[body]
        data.const_inertia[body] = data.body_inertia[body]
        data.com_offset[body] = model.body_offset0[body]
        articulated.set_com_inertia(data, body, model.body_axes0[body])
    for dof in range(len(data.qvel)):
        data.const_armature[dof] = data.dof_armature[dof]
        data.com_motion[dof] = model.dof_motion0[dof]
    articulated.start_factor(data)
    articulated.factor(model, data)
    for body in range(1, len(data.pose)):
        found = _of_body(model, data, body)
        data.body_invweight0[body] = simd.select(changed, found, data.body_invweight0[body])
    for trn in range(len(data.trn_invweight0)):
        found = _of_dof(model, data, trn) if trn < len(data.qvel) else _of_tendon(model, data, trn)
        data.trn_invweight0[trn] = simd.select(changed, found, data.trn_invweight0[trn])
    data.condition_growth[0] = simd.select(
        changed, _condition_growth(model, data), data.condition_growth[0]
    )


@stage
def _difference(data: Data) -> Vec:
    total = simd.full(ZERO)
    for body in range(1, len(data.pose)):
        x, y, z = data.body_inertia[body] - data.const_inertia[body]
        total += (abs(data.body_mass[body] - data.const_mass[body]) + abs(x)) + (abs(y) + abs(z))
    for dof in range(len(data.qvel)):
        total += abs(data.dof_armature[dof] - data.const_armature[dof])
    return simd.select(total >= ZERO, total, ONE)  # NaN too


@stage(inline=False)
def _of_wrench(model: Model, data: Data, body: int, wrench: Spatial, first: int) -> Vec:
    """Return fᵀM⁻¹f of a wrench on a body, to which only its dofs up to `first` give way."""
    total = simd.full(ZERO)
    while model.body_last_dof[body] >= 0:
        for dof in articulated.dofs_upward(model, body):
            if dof <= first:
                force = spatial_dot(data.com_motion[dof], wrench)
                total += force * force * data.pivot[dof]
                wrench -= data.com_momentum[dof] * (force * data.pivot[dof])
        wrench = force_from(data.com_offset[body], wrench)
        body = model.body_parentid[body]
    return total


@stage
def _of_body(model: Model, data: Data, body: int) -> Vec:
    if model.body_only_slides[body]:
        return ONE / data.body_mass[body]
    total = simd.full(ZERO)
    for axis in range(3):
        force = Spatial(splat(ORIGIN), splat(IDENTITY[axis]))
        total += _of_wrench(model, data, body, force, len(data.qvel))
    return total * _THIRD


@stage
def _of_dof(model: Model, data: Data, dof: int) -> Vec:
    """Three dofs of a ball or a free joint that belong together share their mean."""
    body = model.dof_bodyid[dof]
    count = 1
    if model.body_only_slides[body]:
        return ONE / data.body_mass[body]
    while not model.dof_leads[dof]:
        dof -= 1
    if dof + 1 < len(data.qvel) and not model.dof_leads[dof + 1]:
        count = 3
    total = simd.full(ZERO)
    for each in range(dof, dof + count):
        reaction = data.com_momentum[each] * data.pivot[each]
        total += data.pivot[each] + _of_wrench(model, data, body, reaction, each - 1)
    return total / f32(count)


@stage
def _of_tendon(model: Model, data: Data, trn: int) -> Vec:
    """Return J M⁻¹ Jᵀ of a tendon."""
    for dof in range(len(data.qvel)):
        data.gradient[dof] = ZERO
    for term in range(model.trn_start[trn], model.trn_start[trn + 1]):
        data.gradient[model.trn_dof[term]] = model.trn_moment[term]
    articulated.eliminate(model, data, data.gradient, data.search)
    total = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        total += data.search[dof] * data.search[dof] / data.pivot[dof]
    return total


@stage
def _condition_growth(model: Model, data: Data) -> Vec:
    """Estimate by what factor the world's masses have worsened the model's conditioning."""
    heavier = lighter = mass = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        body = model.dof_bodyid[dof]
        mass = simd.full(ZERO)
        for each in range(body, model.body_subtree_end[body]):
            mass += data.body_mass[each]
        heavier = simd.maximum(heavier, mass / (model.body_subtreemass[body] + TINY))
        lighter = simd.maximum(lighter, data.trn_invweight0[dof] / model.dof_invweight0[dof])
    return heavier * lighter
