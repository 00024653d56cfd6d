"""Transmissions: the lengths and moment arms of dofs, fixed tendons and actuators.

`tendons` adds those of spatial tendons.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.frames import root_position, site_pose
from worldbatch.rigid.dynamics.state import live_contacts, put_vector, quat_at, vector_at
from worldbatch.rigid.math import (
    ALONG_Z,
    ONE,
    TINY,
    ZERO,
    Spatial,
    Vec3,
    dot,
    force_from,
    motion_at,
    quat_inv,
    quat_to_rotvec,
    rotate,
    spatial_dot,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import SCALAR_JOINTS, JointType, TrnType


@stage
def terms_of(model: Model, trn: int) -> range:
    return range(model.trn_start[trn], model.trn_start[trn + 1])


@stage
def trn_rate(model: Model, data: Data, trn: int, rates: BlockArray[Vec]) -> Vec:
    """Return J times these rates of the dofs, for one transmission."""
    total = simd.full(ZERO)
    for term in terms_of(model, trn):
        total += data.trn_moment[term] * rates[model.trn_dof[term]]
    return total


@stage
def add_trn_force(model: Model, data: Data, trn: int, force: Vec, forces: BlockArray[Vec]) -> None:
    """Add Jᵀ force for one transmission."""
    for term in terms_of(model, trn):
        forces[model.trn_dof[term]] += force * data.trn_moment[term]


@stage
def add_lever(model: Model, data: Data, lever: int, wrench: Spatial) -> None:
    """Add the moment arms of a wrench on a lever's body, which is given about that body's root."""
    for index in range(model.lever_start[lever], model.lever_start[lever + 1]):
        term = model.lever_term[index]
        data.trn_moment[term] += spatial_dot(data.cdof[model.trn_dof[term]], wrench)


@stage
def gear_ratio(model: Model, data: Data, actuator: int) -> Vec:
    """Return an actuator's length over its transmission's. One of its own includes the gear."""
    if model.actuator_trn[actuator] < len(data.trn_invweight0):
        return data.actuator_gear[actuator].force.x
    return simd.full(ONE)


@stage
def fixed_transmissions(model: Model, data: Data) -> None:
    """Compute the transmissions whose moment arms J are constant, as J q, and clear the others.

    A ball joint's lengths are its rotation vector, and a free joint's are zero.
    """
    for joint in range(len(model.jnt_type)):
        kind = model.jnt_type[joint]
        dof = model.jnt_dofadr[joint]
        first = model.jnt_qposadr[joint]
        if kind in SCALAR_JOINTS:
            data.trn_length[dof] = data.qpos[first]
        elif kind == JointType.BALL:
            put_vector(data.trn_length, dof, quat_to_rotvec(quat_at(data.qpos, first)))
        elif kind == JointType.FREE:
            for index in range(6):
                data.trn_length[dof + index] = ZERO
    for term in range(len(data.trn_moment)):
        data.trn_moment[term] = model.trn_coefficient[term]
    for trn in range(len(data.qvel), len(data.trn_length)):
        is_fixed = model.trn_is_fixed[trn]
        data.trn_length[trn] = trn_rate(model, data, trn, data.trn_length) if is_fixed else ZERO


@stage
def trn_velocities(model: Model, data: Data) -> None:
    for dof in range(len(data.qvel)):
        data.trn_velocity[dof] = data.qvel[dof]
    for trn in range(len(data.qvel), len(data.trn_length)):
        data.trn_velocity[trn] = trn_rate(model, data, trn, data.qvel)


@stage
def spatial_transmissions(model: Model, data: Data) -> None:
    """Compute the transmissions of actuators on sites, slider-cranks, and ball or free joints."""
    for index in range(len(model.spatial_actuators)):
        actuator = model.spatial_actuators[index]
        kind = model.actuator_trntype[actuator]
        if kind == TrnType.SLIDERCRANK:
            length = _slider_crank(model, data, actuator)
        elif kind == TrnType.SITE:
            length = _site(model, data, actuator)
        else:
            length = _turning_joint(model, data, actuator)
        data.trn_length[model.actuator_trn[actuator]] = length


@stage
def _turning_joint(model: Model, data: Data, actuator: int) -> Vec:
    """The gear is a torque on a ball joint, and a force and a torque on a free joint."""
    joint = model.actuator_trnid[actuator, 0]
    term = model.trn_start[model.actuator_trn[actuator]]
    first = model.jnt_qposadr[joint]
    axis, torque = data.actuator_gear[actuator]
    is_free = model.jnt_type[joint] == JointType.FREE
    if is_free:
        put_vector(data.trn_moment, term, axis)
        axis = torque
        term += 3
        first += 3
    if model.actuator_trntype[actuator] == TrnType.JOINTINPARENT:
        axis = rotate(quat_inv(quat_at(data.qpos, first)), axis)
    put_vector(data.trn_moment, term, axis)
    return dot(vector_at(data.trn_length, model.jnt_dofadr[joint]), axis)


@stage(inline=False)
def _push(model: Model, data: Data, lever: int, point: Vec3, wrench: Spatial) -> None:
    offset = point - root_position(model, data, model.lever_body[lever])
    add_lever(model, data, lever, force_from(offset, wrench))


@stage
def _site(model: Model, data: Data, actuator: int) -> Vec:
    """The gear is a wrench along the axes of the reference site, or else of the site itself."""
    site = model.actuator_trnid[actuator, 0]
    reference = model.actuator_trnid[actuator, 1]
    lever = model.actuator_lever[actuator]
    force, torque = data.actuator_gear[actuator]
    pose = site_pose(model, data, site)
    base = site_pose(model, data, site if reference < 0 else reference)
    wrench = Spatial(rotate(base.orientation, torque), rotate(base.orientation, force))
    _push(model, data, lever, pose.position, wrench)
    if reference < 0:
        return simd.full(ZERO)
    _push(model, data, lever + 1, base.position, wrench * -ONE)
    turn = quat_to_rotvec(quat_inv(base.orientation) @ pose.orientation)
    return dot(pose.position - base.position, wrench.linear) + dot(turn, torque)


@stage
def _slider_crank(model: Model, data: Data, actuator: int) -> Vec:
    """A rod of length r goes from the crank, at v, to the slider's axis a.

    It ends at a·v - √((a·v)² + r² - v²). Where it is too short to reach, the root is left out.
    """
    crank = site_pose(model, data, model.actuator_trnid[actuator, 0]).position
    slider = site_pose(model, data, model.actuator_trnid[actuator, 1])
    axis = rotate(slider.orientation, ALONG_Z)
    offset = crank - slider.position
    along = dot(offset, axis)
    aside = offset - axis * along
    rod = data.actuator_cranklength[actuator]
    square = rod * rod - dot(aside, aside)
    root = simd.sqrt(simd.maximum(square, ZERO))
    gear = data.actuator_gear[actuator].force.x
    force = (axis + aside * simd.select(square > TINY, ONE / root, ZERO)) * gear
    wrench = Spatial(force * ZERO, force)
    _push(model, data, model.actuator_lever[actuator], crank, wrench)
    _push(model, data, model.actuator_lever[actuator] + 1, crank, wrench * -ONE)
    return (along - root) * gear


@stage
def adhesion_transmissions(model: Model, data: Data) -> None:
    """Give each adhesion actuator minus the mean Jacobian of the normals of its body's contacts."""
    for index in range(len(model.adhesion_actuators)):
        actuator = model.adhesion_actuators[index]
        for lane in range(simd.width()):
            _adhere(model, single(data, lane), actuator)


@stage
def _adhere(model: Model, world: Data, actuator: int) -> None:
    body = model.actuator_trnid[actuator, 0]
    terms = terms_of(model, model.actuator_trn[actuator])
    moments = world.gradient  # which no solver needs yet
    for term in terms:
        moments[model.trn_dof[term]] = ZERO
    count = 0
    for contact in range(live_contacts(world)):
        pair = world.contact_pair[contact]
        first = model.geom_bodyid[model.pair_geom[pair, 0]]
        if body != first and body != model.geom_bodyid[model.pair_geom[pair, 1]]:
            continue
        count += 1
        position, normal, _ = world.contact[contact]
        bodypair = model.pair_bodypair[pair]
        for column in range(model.bodypair_start[bodypair], model.bodypair_start[bodypair + 1]):
            dof = model.bodypair_dof[column]
            offset = position - root_position(model, world, model.dof_bodyid[dof])
            parting = dot(motion_at(world.cdof[dof], offset).linear, normal)
            moments[dof] += parting * model.bodypair_sign[column] * model.pair_sign[pair]
    for term in terms:
        world.trn_moment[term] = -moments[model.trn_dof[term]] / f32(max(count, 1))
