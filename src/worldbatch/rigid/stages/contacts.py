"""Lines up the contacts of a block's worlds, so that the solver treats them in lanes.

Worlds touch with different geoms, but mostly between the same parts: a foot and the ground. Each
such group gets as many slots as any one world has contacts in it. All lanes of a slot then move
with the same dofs, and a lane without a contact has no weight.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.algebra import (
    ONE,
    ORIGIN,
    TWO,
    ZERO,
    Spatial,
    cross,
    motion_at,
    no_motion,
    power,
)
from worldbatch.rigid.records import GEOMETRIC_MEAN, LARGER, Cone
from worldbatch.rigid.stages.kinematics import root_position
from worldbatch.rigid.stages.rows import LEAST_INVWEIGHT, impedance
from worldbatch.rigid.tables import Data, Model

_LEAST_FRICTION = f32(1e-5)  # as in MuJoCo
# A pyramid hardens without bound as its friction vanishes. Past this float32 cannot factor it.
_LEAST_COMPLIANCE = f32(1e-5)
_NO_CONE = Cone(ZERO, ZERO, ZERO, ZERO, ZERO, ZERO)


@stage
def line_up_contacts(model: Model, data: Data) -> None:
    fill_slots(model, data)
    links = 0
    for acting in range(data.acting[1]):
        group = data.acting_group[acting]
        centre = data.pose[model.group_body[group]].position
        for term in range(model.group_start[group], model.group_start[group + 1]):
            dof = model.group_dof[term]
            offset = centre - root_position(model, data, model.dof_bodyid[dof])
            data.link_motion[links] = motion_at(data.motion[dof], offset) * model.group_sign[term]
            data.link_dof[links] = dof
            links = links + 1
        data.link_start[acting + 1] = links
        add_damping(data, acting, relative_motion(data, acting, data.qvel))


@stage
def fill_slots(model: Model, data: Data) -> None:
    for group in range(len(data.group_slots)):
        data.group_slots[group] = 0
    for lane in range(simd.width()):
        _count_slots(model, single(data, lane))
    _open_slots(model, data)
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(world.contact_count[0]):
            _fill_slot(model, world, contact)


@stage
def add_damping(data: Data, group: int, velocity: Spatial) -> None:
    """Add an acting group's relative velocity to the residuals of its slots."""
    for slot in range(data.slot_start[group], data.slot_start[group + 1]):
        cone = data.slot_cone[slot]
        for axis in range(data.slot_dimensions[slot]):
            damping = cone.friction_damping if axis else cone.damping
            data.slot_residual[slot, axis] += power(velocity, data.slot_axis[slot, axis]) * damping


@stage
def relative_motion(data: Data, group: int, rates: BlockArray[Vec]) -> Spatial:
    """Return how one part of an acting group moves against the other at these rates of dofs."""
    motion = no_motion()
    for link in range(data.link_start[group], data.link_start[group + 1]):
        motion += data.link_motion[link] * rates[data.link_dof[link]]
    return motion


@stage
def _count_slots(model: Model, world: Data) -> None:
    last = -1
    run = 0
    for contact in range(world.contact_count[0]):
        group = model.pair_group[world.contact_pair[contact]]
        last, run = group, run + 1 if group == last else 1
        world.contact_slot[contact] = run - 1
        world.group_slots[group] = max(world.group_slots[group], run)


@stage
def _open_slots(model: Model, data: Data) -> None:
    acting = slots = 0
    for group in range(len(data.group_slots)):
        count = data.group_slots[group]
        if count == 0:
            continue
        data.group_slots[group] = slots
        data.acting_group[acting] = group
        for slot in range(slots, slots + count):
            data.slot_cone[slot] = _NO_CONE
            data.slot_dimensions[slot] = 0
            for axis in range(model.condim):
                data.slot_axis[slot, axis] = no_motion()
                data.slot_residual[slot, axis] = ZERO
        acting = acting + 1
        slots = slots + count
        data.slot_start[acting] = slots
    data.acting[1] = acting


@stage
def _friction(model: Model, world: Data, pair: int, axis: int) -> Vec:
    """Return the friction along a contact's axes 1 to 5: sliding twice, spinning, rolling twice."""
    if model.pair_explicit[pair] >= 0:
        mixed = world.pair_friction[model.pair_explicit[pair], axis - 1]
    else:
        kind = (axis > 2) + (axis > 3)
        first = world.geom_friction[model.pair_friction_geom[pair, 0]][kind]
        second = world.geom_friction[model.pair_friction_geom[pair, 1]][kind]
        if model.friction_mix == GEOMETRIC_MEAN:
            mixed = simd.sqrt(first * second)
        else:
            mixed = max(first, second) if model.friction_mix == LARGER else min(first, second)
    return max(mixed, _LEAST_FRICTION)


@stage
def _fill_slot(model: Model, world: Data, contact: int) -> None:
    pair = world.contact_pair[contact]
    (position, normal, distance) = world.contact[contact]
    group = model.pair_group[pair]
    dimensions = model.pair_condim[pair]
    slot = world.contact_slot[contact] + world.group_slots[group]
    world.contact_slot[contact] = slot
    world.slot_dimensions[slot] = max(world.slot_dimensions[slot], dimensions, 2)

    lever = position - world.pose[model.group_body[group]].position
    tangent = world.contact_tangent[contact]
    frame = (normal, tangent, cross(normal, tangent))
    for axis in range(dimensions):
        scale = model.pair_sign[pair] * (_friction(model, world, pair, axis) if axis else ONE)
        along = frame[axis if axis < 3 else axis - 3] * scale
        unit_force = Spatial(cross(lever, along), along) if axis < 3 else Spatial(along, ORIGIN)
        world.slot_axis[slot, axis] = unit_force

    violation = distance - model.pair_margin[pair]
    softness = model.pair_softness[pair]
    share = impedance(softness, violation)
    world.slot_residual[slot, 0] = violation * share * softness.stiffness
    friction = _friction(model, world, pair, 1) if dimensions > 1 else ONE
    compliance = (ONE - share) / share
    width = friction * friction / model.impratio
    if not model.elliptic:
        # Without friction a pyramid is two equal edges, which share the weight.
        widening = width * (ONE + friction * friction) if dimensions > 1 else ONE
        compliance = max(TWO * compliance * widening, _LEAST_COMPLIANCE)
    invweight = world.body_invweight0[model.geom_bodyid[model.pair_geom[pair, 0]]]
    invweight += world.body_invweight0[model.geom_bodyid[model.pair_geom[pair, 1]]]
    weight = ONE / (compliance * max(invweight, LEAST_INVWEIGHT))
    world.slot_cone[slot] = Cone(
        weight,
        weight / width,
        weight / (ONE + width),
        f32(max(dimensions, 2)),
        softness.damping,
        model.pair_friction_damping[pair],
    )
