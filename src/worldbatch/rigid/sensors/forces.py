"""What follows from the solver's forces: `mj_rnePostConstraint`, and limit and energy sensors."""

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.actuation import tendon_actuator_force
from worldbatch.rigid.dynamics.constraint import (
    coupling_slope,
    efc_force,
    efc_rate,
    limit_violation,
)
from worldbatch.rigid.dynamics.frames import root_position
from worldbatch.rigid.dynamics.passive import add_joint_spring, tendon_passive_force, tendon_stretch
from worldbatch.rigid.dynamics.smooth import applied_force, inertial_force
from worldbatch.rigid.dynamics.state import live_contacts
from worldbatch.rigid.dynamics.tendons import add_armature_force
from worldbatch.rigid.dynamics.transmission import gear_ratio, trn_rate
from worldbatch.rigid.dynamics.welds import wrench_at_root
from worldbatch.rigid.math import (
    HALF,
    ONE,
    ZERO,
    Spatial,
    dot,
    force_from,
    spatial_dot,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import BODY_EQUALITIES, ConstraintType, SensorType

LIMIT_SENSORS = (SensorType.LIMIT_POS, SensorType.LIMIT_VEL, SensorType.LIMIT_FRC)
SENSORS = (*LIMIT_SENSORS, SensorType.TENDONACTFRC, SensorType.E_POTENTIAL, SensorType.E_KINETIC)


@stage
def update_cacc(model: Model, data: Data) -> None:
    """Add the solver's qacc to `cacc`."""
    added = data.cfrc  # which `internal_forces` fills afresh
    added[0] = zero_spatial()
    for body in range(1, len(data.pose)):
        acceleration = added[model.body_parentid[body]]
        for dof in range(model.body_dof_start[body], model.body_dof_start[body + 1]):
            acceleration += data.cdof[dof] * data.step_qacc[dof]
        added[body] = acceleration
        data.cacc[body] += acceleration


@stage
def external_forces(model: Model, data: Data) -> None:
    """Sum what acts on each body from `xfrc_applied`, equalities, contacts and spatial tendons."""
    for body in range(len(data.pose)):
        data.external[body] = applied_force(data, body)
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        if model.efc_type[efc] in BODY_EQUALITIES:
            size, _ = efc_force(data.efc_params[efc], data.efc_residual[efc])
            for side in range(2):
                wrench = wrench_at_root(model, data, efc, side)
                data.external[model.efc_object[efc, side]] += wrench * size
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(live_contacts(world)):
            for side in range(2):
                body, wrench = contact_wrench(model, world, contact, side)
                world.external[body] += wrench
    if len(model.segment_trn):
        _tendon_forces(model, data)
    for segment in range(len(model.segment_trn)):
        force = data.tendon_force[model.segment_trn[segment] - len(data.qvel)]
        for lever in range(model.segment_lever[segment], model.segment_lever[segment + 1]):
            data.external[model.lever_body[lever]] += data.lever_wrench[lever] * force
    data.external[0] = zero_spatial()


@stage
def contact_wrench(model: Model, world: Data, contact: int, side: int) -> tuple[int, Spatial]:
    """Return a reported contact's first or second body, and the wrench on it about its root."""
    force, torque = world.contact_push[contact]
    position = world.contact[contact].position - world.origin[0]
    body = model.geom_bodyid[model.pair_geom[world.contact_pair[contact], side]]
    push = Spatial(torque, force) if side else Spatial(-torque, -force)
    return body, force_from(position - root_position(model, world, body), push)


@stage
def _tendon_forces(model: Model, data: Data) -> None:
    """Sum along each tendon its spring, damper, armature, actuators and constraints."""
    for tendon in range(len(data.tendon_force)):
        trn = len(data.qvel) + tendon
        acceleration = trn_rate(model, data, trn, data.step_qacc) + data.tendon_drift[tendon]
        inertial = acceleration * model.tendon_armature[tendon]
        data.tendon_force[tendon] = tendon_passive_force(data, tendon) - inertial
    for actuator in range(len(data.ctrl)):
        force = data.step_actuator_force[actuator] * gear_ratio(model, data, actuator)
        _add_to_tendon(data, model.actuator_trn[actuator], force)
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        if model.efc_type[efc] in BODY_EQUALITIES:
            continue
        force, _ = efc_force(data.efc_params[efc], data.efc_residual[efc])
        _add_to_tendon(data, model.efc_object[efc, 0], -force if model.efc_axis[efc] else force)
        if model.efc_type[efc] == ConstraintType.COUPLING:
            _add_to_tendon(
                data, model.efc_object[efc, 1], -force * coupling_slope(model, data, efc)
            )


@stage
def _add_to_tendon(data: Data, trn: int, force: Vec) -> None:
    """Add a force on a transmission, if that is a tendon."""
    if 0 <= trn - len(data.qvel) < len(data.tendon_force):
        data.tendon_force[trn - len(data.qvel)] += force


@stage
def internal_forces(model: Model, data: Data) -> None:
    """Compute in `cfrc` the force that each body gets from its joints."""
    data.cfrc[0] = zero_spatial()
    for body in range(1, len(data.pose)):
        data.cfrc[body] = inertial_force(data, body) - data.external[body]


@stage
def read_limits_and_energy(model: Model, data: Data) -> None:
    for sensor in range(len(model.sensor_type)):
        kind = model.sensor_type[sensor]
        item = model.sensor_object[sensor]
        first = model.sensor_start[sensor]
        if kind in LIMIT_SENSORS:
            data.readings[first] = _limit(model, data, kind, item)
        elif kind == SensorType.TENDONACTFRC:
            data.readings[first] = tendon_actuator_force(model, data, item)
        elif kind == SensorType.E_POTENTIAL:
            data.readings[first] = _potential_energy(model, data)
        elif kind == SensorType.E_KINETIC:
            data.readings[first] = _kinetic_energy(model, data)


@stage
def _limit(model: Model, data: Data, kind: int, first: int) -> Vec:
    """Read the first that acts of a joint's or a tendon's limits, which start at `first`."""
    reading = simd.full(ZERO)
    if first < 0:
        return reading
    last = first if model.efc_type[first] == ConstraintType.BALL_LIMIT else first + 1
    for efc in range(last, first - 1, -1):
        value = violation = limit_violation(model, data, efc)
        if kind == SensorType.LIMIT_VEL:
            value = efc_rate(model, data, efc, data.qvel)
        elif kind == SensorType.LIMIT_FRC:
            value, _ = efc_force(data.efc_params[efc], data.efc_residual[efc])
        reading = simd.select(violation < ZERO, value, reading)
    return reading


@stage
def _potential_energy(model: Model, data: Data) -> Vec:
    energy = simd.full(ZERO)
    for body in range(1, len(data.pose)):
        centre = data.origin[0] + root_position(model, data, body) + data.body_com[body]
        energy -= dot(centre, data.gravity[0]) * data.body_mass[body]
    stretch = data.search
    for dof in range(len(stretch)):
        stretch[dof] = ZERO
    for joint in range(len(model.jnt_type)):
        add_joint_spring(model, data, joint, simd.full(ONE), stretch)
    for dof in range(len(stretch)):
        energy += stretch[dof] * stretch[dof] * data.jnt_stiffness[model.dof_jntid[dof]] * HALF
    for tendon in range(len(data.tendon_stiffness)):
        length = tendon_stretch(data, tendon)
        energy += length * length * data.tendon_stiffness[tendon] * HALF
    return energy


@stage
def _kinetic_energy(model: Model, data: Data) -> Vec:
    twice = simd.full(ZERO)
    for body in range(1, len(data.pose)):
        twice += spatial_dot(data.step_cvel[body], data.step_cinert[body] @ data.step_cvel[body])
    momentum = data.search
    for dof in range(len(momentum)):
        momentum[dof] = data.dof_armature[dof] * data.qvel[dof]
    add_armature_force(model, data, data.qvel, ONE, momentum)
    for dof in range(len(momentum)):
        twice += momentum[dof] * data.qvel[dof]
    return twice * HALF
