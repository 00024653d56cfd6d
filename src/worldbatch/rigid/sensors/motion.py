"""The sensors of joints, actuators, frames and subtrees.

Each sensor has a frame on a body, and a reference frame, which by default is the world's.
"""

from typing import NamedTuple

from worldbatch.jit import simd
from worldbatch.jit.blocks import put
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.frames import object_pose, root_position
from worldbatch.rigid.dynamics.state import is_chosen, put_quat, put_vector, quat_at, vector_at
from worldbatch.rigid.dynamics.transmission import gear_ratio
from worldbatch.rigid.math import (
    ONE,
    ORIGIN,
    TINY,
    Pose,
    Vec3,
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
from worldbatch.rigid.types import SensorType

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


SENSORS = (
    *(SensorType.CLOCK, SensorType.TRN_LENGTH, SensorType.TRN_VELOCITY),
    *(SensorType.ACTUATORPOS, SensorType.ACTUATORVEL, SensorType.ACTUATORFRC),
    *(SensorType.JOINTACTFRC, SensorType.BALLQUAT, SensorType.BALLANGVEL, SensorType.FRAMEQUAT),
    *_RELATIVE,
    *_INERTIAL,
    *_OF_SUBTREE,
)


class Frame(NamedTuple):
    body: int
    pose: Pose
    offset: Vec3  # from the body's root


@stage
def sensor_frame(model: Model, data: Data, sensor: int, is_reference: bool) -> Frame:
    """Return a sensor's own frame, or its reference frame."""
    side = int(is_reference)
    body = model.sensor_body[sensor, side]
    pose = object_pose(
        data, model.sensor_objtype[sensor, side], model.sensor_objid[sensor, side], body
    )
    return Frame(body, pose, pose.position - root_position(model, data, body))


@stage
def read_motion(model: Model, data: Data) -> None:
    readings = data.readings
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
        elif kind == SensorType.ACTUATORPOS:
            length = data.trn_length[model.actuator_trn[item]]
            readings[first] = length * gear_ratio(model, data, item)
        elif kind == SensorType.ACTUATORVEL:
            velocity = data.trn_velocity[model.actuator_trn[item]]
            readings[first] = velocity * gear_ratio(model, data, item)
        elif kind == SensorType.ACTUATORFRC:
            readings[first] = data.step_actuator_force[item]
        elif kind == SensorType.JOINTACTFRC:
            readings[first] = data.step_qfrc_actuator[item]
        elif kind == SensorType.BALLQUAT:
            put_quat(readings, first, quat_at(data.qpos, item))
        elif kind == SensorType.BALLANGVEL:
            put_vector(readings, first, vector_at(data.trn_velocity, item))
        elif kind == SensorType.FRAMEQUAT:
            reference = sensor_frame(model, data, sensor, True).pose.orientation
            own = sensor_frame(model, data, sensor, False).pose.orientation
            put_quat(readings, first, quat_inv(reference) @ own)
        elif kind in _RELATIVE:
            put_vector(readings, first, _relative(model, data, sensor))
        elif kind in _INERTIAL:
            put_vector(readings, first, _inertial(model, data, sensor))
        elif kind in _OF_SUBTREE:
            put_vector(readings, first, _of_subtree(model, data, sensor))


@stage
def _relative(model: Model, data: Data, sensor: int) -> Vec3:
    """Return a frame's position, axis or velocity, relative to its reference frame and in it."""
    kind = model.sensor_type[sensor]
    body, pose, offset = sensor_frame(model, data, sensor, False)
    other, reference, other_offset = sensor_frame(model, data, sensor, True)
    value = pose.position - reference.position  # FRAMEPOS
    if kind in (SensorType.FRAMELINVEL, SensorType.FRAMEANGVEL):
        carrier = motion_at(data.step_cvel[other], other_offset + value)
        velocity = motion_at(data.step_cvel[body], offset) - carrier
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
    body, pose, offset = sensor_frame(model, data, sensor, False)
    velocity = data.step_cvel[body]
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
        value = data.magnetic[0]
    return mul_transposed(quat_to_mat(pose.orientation), value)


@stage
def _of_subtree(model: Model, data: Data, sensor: int) -> Vec3:
    """Return a reading that sums the forces, or the momenta, of a body and all below it."""
    kind = model.sensor_type[sensor]
    sums_forces = kind in (SensorType.FORCE, SensorType.TORQUE)
    top, pose, _ = sensor_frame(model, data, sensor, False)
    total = zero_spatial()
    moment = splat(ORIGIN)
    mass = simd.full(TINY)
    for body in range(max(top, 1), model.body_subtree_end[top]):
        offset = root_position(model, data, body) - pose.position
        inertia = data.step_cinert[body]
        total += force_from(
            offset, data.cfrc[body] if sums_forces else inertia @ data.step_cvel[body]
        )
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
def report_readings(model: Model, data: Data) -> None:
    """Write `sensordata`, within each sensor's cutoff."""
    chosen = is_chosen(model, data)
    for sensor in range(len(model.sensor_type)):
        low, high = model.sensor_range[sensor]
        for index in range(model.sensor_start[sensor], model.sensor_start[sensor + 1]):
            put(data.sensordata, index, simd.clip(data.readings[index], low, high), chosen)
