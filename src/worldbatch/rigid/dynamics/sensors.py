"""A step's outputs: poses, forces and sensors.

Each sensor has a frame on a body, and a reference frame, which by default is the world's.
"""

from typing import NamedTuple

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision.ray import cast_ray, ray_primitive
from worldbatch.rigid.dynamics.constraint import connected_point, efc_force
from worldbatch.rigid.dynamics.smooth import newton_euler_force, root_position
from worldbatch.rigid.dynamics.state import put_quat, put_vector, quat_at, vector_at
from worldbatch.rigid.math import (
    HUGE,
    IDENTITY,
    ONE,
    ORIGIN,
    TINY,
    ZERO,
    Pose,
    Spatial,
    Vec3,
    cross,
    dot,
    force_from,
    motion_at,
    mul_transposed,
    point_acceleration,
    quat_inv,
    quat_to_mat,
    splat,
    zero_spatial,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import ConstraintType, ContactPoint, Ray, SensorType, Wrench

# The sensors that one function reads.
_RELATIVE = (
    SensorType.FRAMEPOS,
    SensorType.FRAMEXAXIS,
    SensorType.FRAMEYAXIS,
    SensorType.FRAMEZAXIS,
    SensorType.FRAMELINVEL,
    SensorType.FRAMEANGVEL,
)
_INERTIAL = (
    SensorType.FRAMELINACC,
    SensorType.FRAMEANGACC,
    SensorType.VELOCIMETER,
    SensorType.GYRO,
    SensorType.ACCELEROMETER,
    SensorType.MAGNETOMETER,
)
_OF_SUBTREE = (
    SensorType.FORCE,
    SensorType.TORQUE,
    SensorType.SUBTREECOM,
    SensorType.SUBTREELINVEL,
    SensorType.SUBTREEANGMOM,
)


class Frame(NamedTuple):
    body: int
    pose: Pose
    offset: Vec3  # from the body's root


@stage
def report_poses(model: Model, data: Data) -> None:
    """Write `xpos`, `xquat` and the sites' poses, in the world's own coordinates."""
    origin = data.origin[0]
    for body in range(len(data.pose)):
        position, data.xquat[body] = data.pose[body]
        data.xpos[body] = position + origin
    for site in range(len(model.site_pose)):
        position, data.site_xquat[site] = data.pose[model.site_bodyid[site]] @ model.site_pose[site]
        data.site_xpos[site] = position + origin


@stage
def report_forces(model: Model, data: Data) -> None:
    """Write `qacc`, `actuator_force`, and each contact's position and wrench."""
    for dof in range(len(data.qvel)):
        data.qacc[dof] = data.step_qacc[dof]
    for actuator in range(len(data.ctrl)):
        data.actuator_force[actuator] = data.step_actuator_force[actuator]
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(world.contact_count[0]):
            pair = world.contact_pair[contact]
            position, normal, distance = world.contact[contact]
            centre = world.pose[model.bodypair_body[model.pair_bodypair[pair]]].position
            wrench = world.slot_wrench[world.contact_slot[contact]] * model.pair_sign[pair]
            torque, force = force_from(centre - position, wrench)
            world.contact_push[contact] = Wrench(force, torque)
            world.contact[contact] = ContactPoint(position + world.origin[0], normal, distance)


@stage
def update_cacc(model: Model, data: Data) -> None:
    """Add the solver's qacc to `cacc`: the forward pass of `mj_rnePostConstraint`."""
    added = data.cfrc  # which `rne_postconstraint` fills afresh
    added[0] = zero_spatial()
    for body in range(1, len(data.pose)):
        acceleration = added[model.body_parentid[body]]
        for dof in range(model.body_dof_start[body], model.body_dof_start[body + 1]):
            acceleration += data.cdof[dof] * data.step_qacc[dof]
        added[body] = acceleration
        data.cacc[body] += acceleration


@stage
def rne_postconstraint(model: Model, data: Data) -> None:
    """Compute in `cfrc` the force that each body gets from its joints, after the constraints'."""
    data.cfrc[0] = zero_spatial()
    for body in range(1, len(data.pose)):
        data.cfrc[body] = newton_euler_force(data, body)
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        if model.efc_type[efc] == ConstraintType.CONNECT:
            size, _ = efc_force(data.efc_params[efc], data.efc_residual[efc])
            for side in range(2):
                force = IDENTITY[model.efc_axis[efc]] * (size if side else -size)
                torque = cross(connected_point(model, data, efc, side), force)
                data.cfrc[model.efc_object[efc, side]] += Spatial(torque, force)
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(world.contact_count[0]):
            force, torque = world.contact_push[contact]
            position = world.contact[contact].position - world.origin[0]
            for side in range(2):
                body = model.geom_bodyid[model.pair_geom[world.contact_pair[contact], side]]
                push = Spatial(-torque, -force) if side else Spatial(torque, force)
                world.cfrc[body] += force_from(position - root_position(model, world, body), push)


@stage
def _frame(model: Model, data: Data, sensor: int, is_reference: bool) -> Frame:
    """Return a sensor's own frame, or its reference frame."""
    body = model.sensor_body[sensor, int(is_reference)]
    pose = data.pose[body] @ model.sensor_pose[sensor, int(is_reference)]
    return Frame(body, pose, pose.position - root_position(model, data, body))


@stage
def read_sensors(model: Model, data: Data) -> None:
    """Write `sensordata` for all sensors that vectorise across worlds, and apply their cutoffs."""
    readings = data.sensordata
    for sensor in range(len(model.sensor_type)):
        kind = model.sensor_type[sensor]
        item = model.sensor_object[sensor]
        first = model.sensor_start[sensor]
        if kind == SensorType.CLOCK:
            readings[first] = simd.to_float(data.steps[0]) * model.timestep
        elif kind == SensorType.TRN_LENGTH:
            readings[first] = data.trn_length[item]
        elif kind == SensorType.TRN_VELOCITY:
            readings[first] = data.trn_velocity[item]
        elif kind == SensorType.ACTUATORFRC:
            readings[first] = data.step_actuator_force[item]
        elif kind == SensorType.JOINTACTFRC:
            readings[first] = data.qfrc_actuator[item]
        elif kind == SensorType.BALLQUAT:
            put_quat(readings, first, quat_at(data.qpos, item))
        elif kind == SensorType.BALLANGVEL:
            put_vector(readings, first, vector_at(data.trn_velocity, item))
        elif kind == SensorType.FRAMEQUAT:
            reference = _frame(model, data, sensor, True).pose.orientation
            own = _frame(model, data, sensor, False).pose.orientation
            put_quat(readings, first, quat_inv(reference) @ own)
        elif kind in _RELATIVE:
            put_vector(readings, first, _relative(model, data, sensor))
        elif kind in _INERTIAL:
            put_vector(readings, first, _inertial(model, data, sensor))
        elif kind in _OF_SUBTREE:
            put_vector(readings, first, _of_subtree(model, data, sensor))
        else:  # unsupported, or left to `read_touch_and_range`
            continue
        low, high = model.sensor_range[sensor]
        for index in range(first, model.sensor_start[sensor + 1]):
            readings[index] = simd.clip(readings[index], low, high)


@stage
def _relative(model: Model, data: Data, sensor: int) -> Vec3:
    """Return a frame's position, axis or velocity, relative to its reference frame and in it."""
    kind = model.sensor_type[sensor]
    body, pose, offset = _frame(model, data, sensor, False)
    other, reference, other_offset = _frame(model, data, sensor, True)
    value = pose.position - reference.position  # FRAMEPOS
    if kind in (SensorType.FRAMELINVEL, SensorType.FRAMEANGVEL):
        carrier = motion_at(data.cvel[other], other_offset + value)
        velocity = motion_at(data.cvel[body], offset) - carrier
        value = velocity.linear if kind == SensorType.FRAMELINVEL else velocity.angular
    elif kind == SensorType.FRAMEXAXIS:
        value = quat_to_mat(pose.orientation).x
    elif kind == SensorType.FRAMEYAXIS:
        value = quat_to_mat(pose.orientation).y
    elif kind == SensorType.FRAMEZAXIS:
        value = quat_to_mat(pose.orientation).z
    return mul_transposed(quat_to_mat(reference.orientation), value)


@stage
def _inertial(model: Model, data: Data, sensor: int) -> Vec3:
    """Return a frame's acceleration along the world's axes, or an IMU's reading along its own."""
    kind = model.sensor_type[sensor]
    body, pose, offset = _frame(model, data, sensor, False)
    velocity = data.cvel[body]
    acceleration = data.cacc[body]
    if kind == SensorType.FRAMEANGACC:
        return acceleration.angular
    value = point_acceleration(velocity, acceleration, offset)  # ACCELEROMETER
    if kind == SensorType.FRAMELINACC:
        return value
    if kind == SensorType.VELOCIMETER:
        value = motion_at(velocity, offset).linear
    elif kind == SensorType.GYRO:
        value = velocity.angular
    elif kind == SensorType.MAGNETOMETER:
        value = splat(model.magnetic[0])
    return mul_transposed(quat_to_mat(pose.orientation), value)


@stage
def _of_subtree(model: Model, data: Data, sensor: int) -> Vec3:
    """Return a reading that sums the forces, or the momenta, of a body and all below it."""
    kind = model.sensor_type[sensor]
    sums_forces = kind in (SensorType.FORCE, SensorType.TORQUE)
    top, pose, _ = _frame(model, data, sensor, False)
    total = zero_spatial()
    moment = splat(ORIGIN)
    mass = simd.full(TINY)
    for body in range(max(top, 1), model.body_subtree_end[top]):
        offset = root_position(model, data, body) - pose.position
        inertia = data.cinert[body]
        total += force_from(offset, data.cfrc[body] if sums_forces else inertia @ data.cvel[body])
        moment = moment + inertia.moment + offset * inertia.mass
        mass = mass + inertia.mass
    if sums_forces:
        value = total.linear if kind == SensorType.FORCE else total.angular
        return mul_transposed(quat_to_mat(pose.orientation), value)
    centre = moment * (ONE / mass)
    if kind == SensorType.SUBTREECOM:
        return centre + pose.position + data.origin[0]
    if kind == SensorType.SUBTREELINVEL:
        return total.linear * (ONE / mass)
    return force_from(-centre, total).angular  # SUBTREEANGMOM


@stage
def read_touch_and_range(model: Model, data: Data) -> None:
    """Write `sensordata` for touch sensors and rangefinders, which run world by world."""
    for sensor in range(len(model.sensor_type)):
        kind = model.sensor_type[sensor]
        if kind not in (SensorType.TOUCH, SensorType.RANGEFINDER):
            continue
        low, high = model.sensor_range[sensor]
        for lane in range(simd.width()):
            world = single(data, lane)
            body, pose, _ = _frame(model, world, sensor, False)
            if kind == SensorType.TOUCH:
                value = _touch(model, world, sensor, pose)
            else:
                ray = Ray(pose.position, quat_to_mat(pose.orientation).z)
                value, _ = cast_ray(model, world, ray, body, -1)
            world.sensordata[model.sensor_start[sensor]] = min(max(value, low), high)


@stage
def _touch(model: Model, world: Data, sensor: int, site: Pose) -> Vec:
    """Sum the normal forces on the sensor's body whose outward ray meets its site."""
    total = ZERO
    axes = quat_to_mat(site.orientation)
    for contact in range(world.contact_count[0]):
        position, normal, _ = world.contact[contact]
        start = mul_transposed(axes, position - world.origin[0] - site.position)
        for side in range(2):
            geom = model.pair_geom[world.contact_pair[contact], side]
            if model.geom_bodyid[geom] == model.sensor_body[sensor, 0]:
                ray = Ray(start, mul_transposed(axes, -normal if side else normal))
                site_type = model.sensor_object[sensor]
                if ray_primitive(site_type, model.sensor_size[sensor], ray) < HUGE:
                    total += dot(world.contact_push[contact].force, normal)
    return total
