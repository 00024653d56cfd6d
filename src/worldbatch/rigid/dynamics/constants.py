"""The constants that follow from a world's own settings, as `mj_setConst` derives them.

`begin_set_const` chooses the worlds whose `SOURCES` have changed and puts them at qpos0. After
their kinematics, `set_const` derives the constants. An inverse weight is fᵀM⁻¹f there, for a unit
force f on a body, a dof or a tendon.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import put, single, varies, world_of
from worldbatch.jit.lower_tables import flat_group
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid import calls
from worldbatch.rigid.collision.bounds import derive_bounds
from worldbatch.rigid.dynamics import articulated
from worldbatch.rigid.dynamics.state import any_is_chosen, is_chosen
from worldbatch.rigid.dynamics.transmission import add_trn_force, gear_ratio
from worldbatch.rigid.dynamics.welds import derive_anchors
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
from worldbatch.rigid.settings import SOURCE
from worldbatch.rigid.tables import Data, Model

_THIRD = f32(1 / 3)
_sources = flat_group(Data, SOURCE)


@stage
def begin_set_const(model: Model, data: Data) -> None:
    is_same = world_of(data) >= 0
    first = 0
    for numbers in _sources(data):
        for index in range(len(numbers)):
            is_same &= numbers[index] == data.sources_seen[first + index]
        first += len(numbers)
    data.skipped[0] = simd.select(is_same, 1, 0)
    if any_is_chosen(model, data):
        calls.stash_inputs(model, data)
        calls.start_pose(model, data)


@stage
def set_const(model: Model, data: Data) -> None:
    """Derive the chosen worlds' constants, and take all worlds back to where they were."""
    changed = is_chosen(model, data)
    articulated.start_factor(data)
    articulated.factor(model, data)
    for body in range(1, len(data.pose)):
        for turns in range(2):
            put(data.body_invweight0, (body, turns), _of_body(model, data, body, turns), changed)
    for trn in range(len(data.trn_invweight0)):
        found = _of_dof(model, data, trn) if trn < len(data.qvel) else _of_tendon(model, data, trn)
        put(data.trn_invweight0, trn, found, changed)
    for tendon in range(len(data.tendon_length0)):
        put(data.tendon_length0, tendon, data.trn_length[len(data.qvel) + tendon], changed)
    for index in range(len(model.muscles)):
        actuator = model.muscles[index]
        put(data.actuator_acc0, actuator, _acceleration(model, data, actuator), changed)
    put(data.condition_growth, 0, _condition_growth(model, data), changed)
    derive_anchors(model, data, changed)
    for lane in range(simd.width() if varies(data.geom_bound) else 0):
        if simd.bits(changed) >> lane & 1:
            derive_bounds(model, single(data, lane))
    first = 0
    for numbers in _sources(data):
        for index in range(len(numbers)):
            data.sources_seen[first + index] = numbers[index]
        first += len(numbers)
    calls.restore_inputs(model, data)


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
def _of_body(model: Model, data: Data, body: int, turns: int) -> Vec:
    """Return the mean over the axes, for a force or, if it `turns`, for a torque."""
    total = simd.full(ZERO)
    if model.body_only_slides[body]:
        return total if turns else ONE / data.body_mass[body]
    for axis in range(3):
        along = splat(IDENTITY[axis])
        wrench = Spatial(along, splat(ORIGIN)) if turns else Spatial(splat(ORIGIN), along)
        total += _of_wrench(model, data, body, wrench, len(data.qvel))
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
def _load_moments(model: Model, data: Data, trn: int) -> None:
    for dof in range(len(data.qvel)):
        data.gradient[dof] = ZERO
    add_trn_force(model, data, trn, ONE, data.gradient)


@stage
def _acceleration(model: Model, data: Data, actuator: int) -> Vec:
    """Return the size of the acceleration that an actuator's unit force causes."""
    _load_moments(model, data, model.actuator_trn[actuator])
    articulated.solve(model, data, data.gradient, data.search)
    total = simd.full(ZERO)
    for dof in range(len(data.qvel)):
        total += data.search[dof] * data.search[dof]
    return simd.sqrt(total) * abs(gear_ratio(model, data, actuator))


@stage
def _of_tendon(model: Model, data: Data, trn: int) -> Vec:
    """Return J M⁻¹ Jᵀ of a tendon."""
    _load_moments(model, data, trn)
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
