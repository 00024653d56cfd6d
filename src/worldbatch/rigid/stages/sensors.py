"""Sensors. Each has a frame on a body, and a reference frame, which by default is the world's."""

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    HUGE,
    ONE,
    ORIGIN,
    TINY,
    UNTURNED,
    ZERO,
    Pose,
    Spatial,
    Vec3,
    axes_of,
    cross,
    dot,
    force_from,
    in_lanes,
    into,
    inverse,
    motion_at,
    no_motion,
    point_acceleration,
)
from worldbatch.rigid.collision import rays
from worldbatch.rigid.records import CONNECT, Ray
from worldbatch.rigid.stages.forces import needed_wrench
from worldbatch.rigid.stages.kinematics import put_vector, quat_at, root_position, vector_at
from worldbatch.rigid.stages.rows import connected_point, row_force
from worldbatch.rigid.tables import Data, Model

# Kinds come in runs: single numbers, quaternions, vectors, and those that are read world by world.
LENGTH, SPEED, EFFORT, ACTUATION, CLOCK, BALL_ORIENTATION, ORIENTATION = range(7)
SPIN, POSITION, X_AXIS, Y_AXIS, Z_AXIS, LINEAR_VELOCITY, ANGULAR_VELOCITY = range(7, 14)
LINEAR_ACCELERATION, ANGULAR_ACCELERATION, VELOCIMETER, GYRO, ACCELEROMETER = range(14, 19)
MAGNETOMETER, FORCE, TORQUE, MASS_CENTRE, MEAN_VELOCITY, ANGULAR_MOMENTUM = range(19, 25)
TOUCH, RANGE, UNSUPPORTED = range(25, 28)


@stage
def accelerate_bodies(model: Model, data: Data) -> None:
    """Add the solver's accelerations to the bodies'."""
    added = data.wrench  # which `load_bodies` fills afresh
    added[0] = no_motion()
    for body in range(1, len(data.pose)):
        acceleration = added[model.body_parentid[body]]
        for dof in range(model.body_dof_start[body], model.body_dof_start[body + 1]):
            acceleration += data.motion[dof] * data.acceleration[dof]
        added[body] = acceleration
        data.body_acceleration[body] += acceleration


@stage
def load_bodies(model: Model, data: Data) -> None:
    """Find the wrench that each body gets from its joints, after contacts and connects."""
    data.wrench[0] = no_motion()
    for body in range(1, len(data.pose)):
        data.wrench[body] = needed_wrench(data, body)
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        if model.row_kind[row] == CONNECT:
            size, _ = row_force(data.row[row], data.row_residual[row])
            for side in range(2):
                force = UNTURNED[int(model.row_value[row, 6])] * (size if side else -size)
                torque = cross(connected_point(model, data, row, side), force)
                data.wrench[model.row_object[row, side]] += Spatial(torque, force)
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(world.contact_count[0]):
            force, torque = world.contact_push[contact]
            position = world.contact[contact].position - world.origin[0]
            for side in range(2):
                body = model.geom_bodyid[model.pair_geom[world.contact_pair[contact], side]]
                push = Spatial(-torque, -force) if side else Spatial(torque, force)
                world.wrench[body] += force_from(position - root_position(model, world, body), push)


@stage
def _frame(model: Model, data: Data, sensor: int, which: int) -> tuple[int, Pose, Vec3]:
    """Return the body of a sensor's frame or reference, its pose, and its offset from the root."""
    body = model.sensor_body[sensor, which]
    pose = data.pose[body] @ model.sensor_pose[sensor, which]
    return body, pose, pose.position - root_position(model, data, body)


@stage
def read_sensors(model: Model, data: Data) -> None:
    readings = data.sensordata
    for sensor in range(len(model.sensor_kind)):
        kind = model.sensor_kind[sensor]
        item = model.sensor_object[sensor]
        first = model.sensor_start[sensor]
        if kind == CLOCK:
            readings[first] = simd.to_float(data.steps[0]) * model.timestep
        elif kind <= SPEED:
            readings[first] = data.length[item] if kind == LENGTH else data.speed[item]
        elif kind <= ACTUATION:
            readings[first] = data.effort[item] if kind == EFFORT else data.actuation[item]
        elif kind <= ORIENTATION:
            if kind == BALL_ORIENTATION:
                quat = quat_at(data.qpos, item)
            else:
                reference = _frame(model, data, sensor, 1)[1].orientation
                quat = inverse(reference) @ _frame(model, data, sensor, 0)[1].orientation
            readings[first], readings[first + 1], readings[first + 2], readings[first + 3] = quat
        elif kind == SPIN:
            put_vector(readings, first, vector_at(data.speed, item))
        elif kind <= ANGULAR_VELOCITY:
            put_vector(readings, first, _relative(model, data, sensor))
        elif kind <= MAGNETOMETER:
            put_vector(readings, first, _inertial(model, data, sensor))
        elif kind <= ANGULAR_MOMENTUM:
            put_vector(readings, first, _of_subtree(model, data, sensor))
        low, high = model.sensor_range[sensor]
        for index in range(first, model.sensor_start[sensor + 1] if kind < TOUCH else first):
            readings[index] = simd.clip(readings[index], low, high)


@stage
def _relative(model: Model, data: Data, sensor: int) -> Vec3:
    kind = model.sensor_kind[sensor]
    body, pose, offset = _frame(model, data, sensor, 0)
    other, reference, other_offset = _frame(model, data, sensor, 1)
    value = pose.position - reference.position
    if kind >= LINEAR_VELOCITY:
        carrier = motion_at(data.velocity[other], other_offset + value)
        velocity = motion_at(data.velocity[body], offset) - carrier
        value = velocity.linear if kind == LINEAR_VELOCITY else velocity.angular
    elif kind != POSITION:
        value = axes_of(pose.orientation)[kind - X_AXIS]
    return into(axes_of(reference.orientation), value)


@stage
def _inertial(model: Model, data: Data, sensor: int) -> Vec3:
    kind = model.sensor_kind[sensor]
    body, pose, offset = _frame(model, data, sensor, 0)
    velocity = data.velocity[body]
    acceleration = data.body_acceleration[body]
    if kind == ANGULAR_ACCELERATION:
        return acceleration.angular
    value = point_acceleration(velocity, acceleration, offset)
    if kind == LINEAR_ACCELERATION:
        return value
    if kind == VELOCIMETER:
        value = motion_at(velocity, offset).linear
    elif kind != ACCELEROMETER:
        value = velocity.angular if kind == GYRO else in_lanes(model.magnetic[0])
    return into(axes_of(pose.orientation), value)


@stage
def _of_subtree(model: Model, data: Data, sensor: int) -> Vec3:
    kind = model.sensor_kind[sensor]
    top, pose, _ = _frame(model, data, sensor, 0)
    total = no_motion()
    moment = in_lanes(ORIGIN)
    mass = simd.full(TINY)
    for body in range(max(top, 1), model.body_subtree_end[top]):
        offset = root_position(model, data, body) - pose.position
        inertia = data.inertia[body]
        total += force_from(
            offset, data.wrench[body] if kind <= TORQUE else inertia @ data.velocity[body]
        )
        moment = moment + inertia.moment + offset * inertia.mass
        mass = mass + inertia.mass
    if kind <= TORQUE:
        return into(axes_of(pose.orientation), total.linear if kind == FORCE else total.angular)
    centre = moment * (ONE / mass)
    if kind == MASS_CENTRE:
        return centre + pose.position + data.origin[0]
    return (
        total.linear * (ONE / mass) if kind == MEAN_VELOCITY else force_from(-centre, total).angular
    )


@stage
def read_touch_and_range(model: Model, data: Data) -> None:
    for sensor in range(len(model.sensor_kind)):
        kind = model.sensor_kind[sensor]
        (low, high) = model.sensor_range[sensor]
        for lane in range(simd.width() if kind in (TOUCH, RANGE) else 0):
            world = single(data, lane)
            body, pose, _ = _frame(model, world, sensor, 0)
            if kind == TOUCH:
                value = _touch(model, world, sensor, pose)
            else:
                ray = Ray(pose.position, axes_of(pose.orientation).z)
                value, _ = rays.cast(model, world, ray, body, -1)
            world.sensordata[model.sensor_start[sensor]] = min(max(value, low), high)


@stage
def _touch(model: Model, world: Data, sensor: int, site: Pose) -> Vec:
    """Sum the normal forces on the sensor's body whose outward ray meets its site."""
    total = ZERO
    axes = axes_of(site.orientation)
    for contact in range(world.contact_count[0]):
        position, normal, _ = world.contact[contact]
        start = into(axes, position - world.origin[0] - site.position)
        for side in range(2):
            geom = model.pair_geom[world.contact_pair[contact], side]
            if model.geom_bodyid[geom] == model.sensor_body[sensor, 0]:
                ray = Ray(start, into(axes, -normal if side else normal))
                if (
                    rays.meet_solid(model.sensor_object[sensor], model.sensor_size[sensor], ray)
                    < HUGE
                ):
                    total += dot(world.contact_push[contact].force, normal)
    return total
