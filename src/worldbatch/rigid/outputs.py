"""The stages that write a step's outputs, in the world's own coordinates and as MuJoCo has them.

An output on demand that nobody has asked for has no entries, so its loop does nothing.
"""

from worldbatch.jit import simd
from worldbatch.jit.blocks import put, single
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.constraint import efc_force
from worldbatch.rigid.dynamics.frames import (
    geom_pose,
    inertial_orientation,
    point_on,
    root_position,
    site_point,
    site_pose,
)
from worldbatch.rigid.dynamics.smooth import inertial_force, sum_toward_root
from worldbatch.rigid.dynamics.state import is_chosen, live_contacts
from worldbatch.rigid.dynamics.tendons import add_armature_bias
from worldbatch.rigid.dynamics.transmission import gear_ratio
from worldbatch.rigid.math import (
    LEAST,
    ONE,
    ZERO,
    Inertia,
    Symmetric,
    Vec3,
    choose,
    force_from,
    inertia_of,
    motion_at,
    quat_to_mat,
    spatial_dot,
    transposed,
    zero_spatial,
)
from worldbatch.rigid.sensors.forces import contact_wrench
from worldbatch.rigid.tables import ON_DEMAND, Data, Model
from worldbatch.rigid.types import ContactPoint, Wrench

POSES = frozenset(name for name in ON_DEMAND if name.startswith(("x", "geom_", "site_")))
ABOUT_COM = frozenset({"subtree_com", "cvel", "cinert", "cfrc_ext"})
IN_JOINT_SPACE = frozenset(ON_DEMAND) - POSES - ABOUT_COM
FORCES = frozenset(name for name in ON_DEMAND if "frc_" in name)


@stage
def report_forces(model: Model, data: Data) -> None:
    """Write `qacc`, `actuator_force`, and each contact's position and wrench."""
    chosen = is_chosen(model, data)
    for dof in range(len(data.qvel)):
        put(data.qacc, dof, data.step_qacc[dof], chosen)
    for actuator in range(len(data.ctrl)):
        put(data.actuator_force, actuator, data.step_actuator_force[actuator], chosen)
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(live_contacts(world)):
            pair = world.contact_pair[contact]
            position, normal, distance = world.contact[contact]
            centre = world.pose[model.bodypair_body[model.pair_bodypair[pair]]].position
            wrench = world.slot_wrench[world.contact_slot[contact]] * model.pair_sign[pair]
            torque, force = force_from(centre - position, wrench)
            world.contact_push[contact] = Wrench(force, torque)
            world.contact[contact] = ContactPoint(position + world.origin[0], normal, distance)


@stage
def report_poses(model: Model, data: Data) -> None:
    """Write the `POSES`, which need only `kinematics`."""
    chosen = is_chosen(model, data)
    origin = data.origin[0]
    for body in range(len(data.xpos)):
        put(data.xpos, body, data.pose[body].position + origin, chosen)
    for body in range(len(data.xquat)):
        put(data.xquat, body, data.pose[body].orientation, chosen)
    for body in range(len(data.xmat)):
        put(data.xmat, body, transposed(data.step_xmat[body]), chosen)
    for body in range(len(data.xipos)):
        put(data.xipos, body, point_on(data, body, data.body_ipos[body]) + origin, chosen)
    for body in range(len(data.ximat)):
        put(data.ximat, body, transposed(quat_to_mat(inertial_orientation(data, body))), chosen)
    for geom in range(len(data.geom_xpos)):
        centre = point_on(data, model.geom_bodyid[geom], data.geom_pos[geom])
        put(data.geom_xpos, geom, centre + origin, chosen)
    for geom in range(len(data.geom_xmat)):
        axes = quat_to_mat(geom_pose(model, data, geom).orientation)
        put(data.geom_xmat, geom, transposed(axes), chosen)
    for site in range(len(data.site_xpos)):
        put(data.site_xpos, site, site_point(model, data, site) + origin, chosen)
    for site in range(len(data.site_xquat)):
        put(data.site_xquat, site, site_pose(model, data, site).orientation, chosen)
    for site in range(len(data.site_xmat)):
        axes = quat_to_mat(site_pose(model, data, site).orientation)
        put(data.site_xmat, site, transposed(axes), chosen)


@stage
def report_joint_space(model: Model, data: Data) -> None:
    """Write those `IN_JOINT_SPACE`, while `cacc` is still that at qacc = 0."""
    chosen = is_chosen(model, data)
    for dof in range(len(data.qfrc_actuator)):
        put(data.qfrc_actuator, dof, data.step_qfrc_actuator[dof], chosen)
    for tendon in range(len(data.ten_length)):
        put(data.ten_length, tendon, data.trn_length[len(data.qvel) + tendon], chosen)
    for tendon in range(len(data.ten_velocity)):
        put(data.ten_velocity, tendon, data.trn_velocity[len(data.qvel) + tendon], chosen)
    for actuator in range(len(data.actuator_length)):
        length = data.trn_length[model.actuator_trn[actuator]]
        put(data.actuator_length, actuator, length * gear_ratio(model, data, actuator), chosen)
    for actuator in range(len(data.actuator_velocity) * model.actuates):
        rate = data.trn_velocity[model.actuator_trn[actuator]]
        put(data.actuator_velocity, actuator, rate * gear_ratio(model, data, actuator), chosen)
    if len(data.qfrc_bias):
        _report_bias(model, data)
    if len(data.qfrc_constraint):
        _report_constraint_force(model, data)


@stage
def _report_bias(model: Model, data: Data) -> None:
    for body in range(1, len(data.pose)):
        data.cfrc[body] = inertial_force(data, body)
    sum_toward_root(model, data)
    bias = data.search
    for dof in range(len(bias)):
        bias[dof] = spatial_dot(data.cdof[dof], data.cfrc[model.dof_bodyid[dof]])
    add_armature_bias(model, data, ONE, bias)
    for dof in range(len(bias)):
        put(data.qfrc_bias, dof, bias[dof], is_chosen(model, data))


@stage
def _report_constraint_force(model: Model, data: Data) -> None:
    """Sum Jᵀ f, after `report_forces`. M qacc - qfrc_smooth would not be 0 where nothing acts."""
    for dof in range(len(data.search)):
        data.search[dof] = ZERO
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        force, _ = efc_force(data.efc_params[efc], data.efc_residual[efc])
        for term in range(model.efc_start[efc], model.efc_start[efc + 1]):
            data.search[model.efc_dof[term]] += data.efc_jacobian[term] * force
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(live_contacts(world)):
            for side in range(2):
                body, wrench = contact_wrench(model, world, contact, side)
                dof = model.body_last_dof[body]
                while dof >= 0:
                    world.search[dof] += spatial_dot(world.cdof[dof], wrench)
                    dof = model.dof_parentid[dof]
    for dof in range(len(data.search)):
        put(data.qfrc_constraint, dof, data.search[dof], is_chosen(model, data))


@stage
def report_about_com(model: Model, data: Data) -> None:
    """Write `subtree_com`, and what MuJoCo gives about the centre of mass of each whole tree."""
    chosen = is_chosen(model, data)
    _subtree_centres(model, data)
    for body in range(len(data.subtree_com)):
        put(data.subtree_com, body, data.subtree_centre[body] + data.origin[0], chosen)
    for body in range(1, len(data.pose)):
        offset = data.subtree_centre[model.body_topid[body]] - root_position(model, data, body)
        if len(data.cvel):
            put(data.cvel, body, motion_at(data.step_cvel[body], offset), chosen)
        if len(data.cfrc_ext):
            put(data.cfrc_ext, body, force_from(-offset, data.external[body]), chosen)
        if len(data.cinert):
            axes = quat_to_mat(inertial_orientation(data, body))
            centre = data.body_com[body] - offset
            (diagonal, (yz, zx, xy)), moment, mass = inertia_of(
                data.body_mass[body], data.body_inertia[body], axes, centre
            )
            inertia = Inertia(Symmetric(diagonal, Vec3(xy, zx, yz)), moment, mass)
            put(data.cinert, body, inertia, chosen)


@stage
def _subtree_centres(model: Model, data: Data) -> None:
    """Sum each subtree's moment, and then divide. One without mass has its top body's centre."""
    for body in range(len(data.pose)):
        data.subtree_mass[body] = data.body_mass[body]
        data.subtree_centre[body] = _centre(model, data, body) * data.body_mass[body]
    for body in range(len(data.pose) - 1, -1, -1):
        mass = data.subtree_mass[body]
        moment = data.subtree_centre[body]
        if body:
            data.subtree_mass[model.body_parentid[body]] += mass
            data.subtree_centre[model.body_parentid[body]] += moment
        own = _centre(model, data, body)
        data.subtree_centre[body] = choose(mass > LEAST, moment * (ONE / mass), own)


@stage
def _centre(model: Model, data: Data, body: int) -> Vec3:
    return root_position(model, data, body) + data.body_com[body]


@stage
def report_jacobian(model: Model, data: Data) -> None:
    """Write the Jacobian of the body `target`, or beyond the last body, of that site."""
    for dof in range(len(data.jacobian)):
        data.jacobian[dof] = zero_spatial()
    for lane in range(simd.width()):
        world = single(data, lane)
        site = world.target[0] - len(world.pose)
        body = world.target[0] if site < 0 else model.site_bodyid[site]
        point = world.pose[body].position if site < 0 else site_point(model, world, site)
        offset = point - root_position(model, world, body)
        dof = model.body_last_dof[body]
        while dof >= 0:
            world.jacobian[dof] = motion_at(world.cdof[dof], offset)
            dof = model.dof_parentid[dof]
