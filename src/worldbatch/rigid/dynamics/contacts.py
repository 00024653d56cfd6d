"""Contact constraints, aligned across the worlds of a block so that the solver runs in SIMD lanes.

Worlds collide with different geoms, but mostly between the same bodies: a foot and the ground. Each
such body pair gets as many slots as any one world has contacts in it. All lanes of a slot then have
the same dofs, and a lane without a contact has no weight.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single, varies
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics import softness
from worldbatch.rigid.dynamics.frames import root_position
from worldbatch.rigid.dynamics.state import live_contacts
from worldbatch.rigid.math import (
    LEAST,
    ONE,
    ORIGIN,
    TWO,
    ZERO,
    Spatial,
    cross,
    motion_at,
    spatial_dot,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import Cone, FrictionMix, SolParams, SolRef

_MIN_FRICTION = f32(1e-5)  # as in MuJoCo
# A pyramid hardens without bound as its friction vanishes. Past this float32 cannot factor it.
_MIN_COMPLIANCE = f32(1e-5)
_NO_CONE = Cone(ZERO, ZERO, ZERO, ZERO, ZERO, ZERO)


@stage
def make_contact_constraint(model: Model, data: Data) -> None:
    """Fill the slots, and build each active body pair's Jacobian of relative spatial motion."""
    fill_slots(model, data)
    columns = 0
    for active in range(data.nbodypair[0]):
        bodypair = data.active_bodypair[active]
        centre = data.pose[model.bodypair_body[bodypair]].position
        for term in range(model.bodypair_start[bodypair], model.bodypair_start[bodypair + 1]):
            dof = model.bodypair_dof[term]
            offset = centre - root_position(model, data, model.dof_bodyid[dof])
            data.jac_motion[columns] = motion_at(data.cdof[dof], offset) * model.bodypair_sign[term]
            data.jac_dof[columns] = dof
            columns += 1
        data.jac_start[active + 1] = columns
        add_damping(data, active, relative_motion(data, active, data.qvel))


@stage
def fill_slots(model: Model, data: Data) -> None:
    """Give each contact of each world a slot, with its frame, its cone and the spring of aref."""
    for bodypair in range(len(data.bodypair_slots)):
        data.bodypair_slots[bodypair] = 0
    for lane in range(simd.width()):
        _count_slots(model, single(data, lane))
    _open_slots(model, data)
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(live_contacts(world)):
            _fill_slot(model, world, contact)


@stage
def add_damping(data: Data, active: int, velocity: Spatial) -> None:
    """Add the damping term of aref, from an active body pair's relative velocity, to its slots."""
    for slot in range(data.slot_start[active], data.slot_start[active + 1]):
        cone = data.slot_cone[slot]
        for axis in range(data.slot_dimensions[slot]):
            damping = cone.friction_damping if axis else cone.damping
            data.slot_residual[slot, axis] += (
                spatial_dot(velocity, data.slot_axis[slot, axis]) * damping
            )


@stage
def relative_motion(data: Data, active: int, rates: BlockArray[Vec]) -> Spatial:
    """Return J times these rates of the dofs, for an active body pair."""
    motion = zero_spatial()
    for column in range(data.jac_start[active], data.jac_start[active + 1]):
        motion += data.jac_motion[column] * rates[data.jac_dof[column]]
    return motion


@stage
def _count_slots(model: Model, world: Data) -> None:
    """Number a world's contacts within their body pairs, and raise those pairs' counts."""
    last = -1
    run = 0
    for contact in range(live_contacts(world)):
        bodypair = model.pair_bodypair[world.contact_pair[contact]]
        run = run + 1 if bodypair == last else 1
        last = bodypair
        world.contact_slot[contact] = run - 1
        world.bodypair_slots[bodypair] = max(world.bodypair_slots[bodypair], run)


@stage
def _open_slots(model: Model, data: Data) -> None:
    """List the active body pairs, and clear a run of slots for each."""
    active = slots = 0
    for bodypair in range(len(data.bodypair_slots)):
        count = data.bodypair_slots[bodypair]
        if count == 0:
            continue
        data.bodypair_slots[bodypair] = slots
        data.active_bodypair[active] = bodypair
        for slot in range(slots, slots + count):
            data.slot_cone[slot] = _NO_CONE
            data.slot_dimensions[slot] = 0
            for axis in range(model.condim):
                data.slot_axis[slot, axis] = zero_spatial()
                data.slot_residual[slot, axis] = ZERO
        active += 1
        slots += count
        data.slot_start[active] = slots
    data.nbodypair[0] = active


@stage
def _friction(model: Model, world: Data, pair: int, axis: int) -> Vec:
    """Return the friction along a contact's axes 1 to 5: two sliding, torsional, two rolling."""
    if model.pair_explicit[pair] >= 0:
        mixed = world.pair_friction[model.pair_explicit[pair], axis - 1]
    else:
        kind = (axis > 2) + (axis > 3)  # sliding, torsional or rolling
        first = world.geom_friction[model.pair_ruling_geom[pair, 0]][kind]
        second = world.geom_friction[model.pair_ruling_geom[pair, 1]][kind]
        mixed = first
        if model.friction_mix == FrictionMix.GEOMETRIC_MEAN:
            mixed = simd.sqrt(first * second)
        elif model.friction_mix == FrictionMix.MAX:
            mixed = max(first, second)
        elif model.friction_mix == FrictionMix.MIN:
            mixed = min(first, second)
    return max(mixed, _MIN_FRICTION)


@stage
def margin_of(model: Model, world: Data, pair: int) -> Vec:
    """Return the distance below which a pair's contacts push."""
    if model.pair_explicit[pair] >= 0:
        return world.pair_margin[model.pair_explicit[pair]]
    return world.geom_margin[model.pair_geom[pair, 0]] + world.geom_margin[model.pair_geom[pair, 1]]


@stage
def _softness_varies(world: Data) -> bool:
    of_pairs = (
        varies(world.pair_solref) | varies(world.pair_solreffriction) | varies(world.pair_solimp)
    )
    return varies(world.geom_solref) | varies(world.geom_solimp) | of_pairs


@stage(inline=False)
def _own_softness(model: Model, world: Data, pair: int) -> tuple[SolParams, Vec]:
    """Return what `pair_solparams` and `pair_friction_damping` hold, from a world's settings."""
    explicit = model.pair_explicit[pair]
    sideways = SolRef(ZERO, ZERO)
    if explicit >= 0:
        solref = world.pair_solref[explicit]
        solimp = world.pair_solimp[explicit]
        if model.elliptic:
            sideways = world.pair_solreffriction[explicit]
    else:
        one = model.pair_ruling_geom[pair, 0]
        other = model.pair_ruling_geom[pair, 1]
        averages = model.averages_softness
        solref = softness.mixed_solref(world.geom_solref[one], world.geom_solref[other], averages)
        solimp = softness.mixed_solimp(world.geom_solimp[one], world.geom_solimp[other], averages)
    return softness.contact_softness(solref, sideways, solimp, model.shortest_time)


@stage
def _fill_slot(model: Model, world: Data, contact: int) -> None:
    pair = world.contact_pair[contact]
    position, normal, distance = world.contact[contact]
    bodypair = model.pair_bodypair[pair]
    dimensions = model.pair_condim[pair]
    slot = world.contact_slot[contact] + world.bodypair_slots[bodypair]
    world.contact_slot[contact] = slot
    world.slot_dimensions[slot] = max(world.slot_dimensions[slot], dimensions, 2)

    lever = position - world.pose[model.bodypair_body[bodypair]].position
    tangent = world.contact_tangent[contact]
    frame = (normal, tangent, cross(normal, tangent))
    for axis in range(dimensions):
        scale = model.pair_sign[pair] * (_friction(model, world, pair, axis) if axis else ONE)
        along = frame[axis if axis < 3 else axis - 3] * scale
        unit_force = Spatial(cross(lever, along), along) if axis < 3 else Spatial(along, ORIGIN)
        world.slot_axis[slot, axis] = unit_force

    violation = distance - margin_of(model, world, pair)
    params = model.pair_solparams[pair]
    friction_damping = model.pair_friction_damping[pair]
    if _softness_varies(world):
        params, friction_damping = _own_softness(model, world, pair)
    imp = softness.impedance(params, violation)
    world.slot_residual[slot, 0] = violation * imp * params.stiffness
    friction = _friction(model, world, pair, 1) if dimensions > 1 else ONE
    compliance = (ONE - imp) / imp
    width = friction * friction / world.impratio[0]
    if not model.elliptic:
        # Without friction a pyramid is two equal edges, which share the weight.
        widening = width * (ONE + friction * friction) if dimensions > 1 else ONE
        compliance = max(TWO * compliance * widening, _MIN_COMPLIANCE)
    invweight = world.body_invweight0[model.geom_bodyid[model.pair_geom[pair, 0]], 0]
    invweight += world.body_invweight0[model.geom_bodyid[model.pair_geom[pair, 1]], 0]
    weight = ONE / (compliance * max(invweight, LEAST))
    if model.pair_sees_gap[pair] and violation >= ZERO:
        weight = ZERO
    world.slot_cone[slot] = Cone(
        weight,
        weight / width,
        weight / (ONE + width),
        f32(max(dimensions, 2)),
        params.damping,
        friction_damping,
    )
