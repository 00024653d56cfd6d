"""Every force but the constraints': inertial, applied, passive, and the actuators'."""

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.jit.traced import traced
from worldbatch.rigid.algebra import (
    HALF,
    ORIGIN,
    ZERO,
    Spatial,
    Vec3,
    carried_force,
    carried_motion,
    cross,
    force_from,
    in_lanes,
    inverse,
    no_motion,
    power,
    rotation_vector,
)
from worldbatch.rigid.records import FREE, SLIDE
from worldbatch.rigid.stages.kinematics import put_vector, quat_at, vector_at
from worldbatch.rigid.tables import Data, Model


@stage
def move_bodies(model: Model, data: Data) -> None:
    """Find each body's velocity, and the wrench that it needs if no dof is to accelerate."""
    data.velocity[0] = no_motion()
    data.body_acceleration[0] = Spatial(in_lanes(ORIGIN), -data.gravity[0])
    for body in range(1, len(data.pose)):
        velocity = carrier = data.velocity[model.body_parentid[body]]
        acceleration = data.body_acceleration[model.body_parentid[body]]
        for dof in range(model.body_dof_start[body], model.body_dof_start[body + 1]):
            if model.dof_leads[dof]:
                carrier = velocity
            motion = data.motion[dof] * data.qvel[dof]
            acceleration += carried_motion(carrier, motion)
            velocity += motion
        data.velocity[body] = velocity
        data.body_acceleration[body] = acceleration
        data.wrench[body] = needed_wrench(data, body)


@stage
def needed_wrench(data: Data, body: int) -> Spatial:
    """Return what gives a body its acceleration, beyond the force that the user applies."""
    inertia = data.inertia[body]
    velocity = data.velocity[body]
    force, torque = data.xfrc_applied[body]
    inertial = inertia @ data.body_acceleration[body] + carried_force(velocity, inertia @ velocity)
    return inertial - force_from(data.mass_centre[body], Spatial(torque, force))


@stage
def sum_forces(model: Model, data: Data) -> None:
    for body in range(len(data.pose) - 1, 0, -1):
        if model.body_parentid[body]:
            data.wrench[model.body_parentid[body]] += data.wrench[body]
    for dof in range(len(data.qvel)):
        needed = power(data.motion[dof], data.wrench[model.dof_bodyid[dof]])
        damping = data.dof_damping[dof] * data.qvel[dof]
        data.smooth_force[dof] = data.qfrc_applied[dof] - needed - damping
        data.actuation[dof] = ZERO
    for joint in range(len(model.jnt_type)):
        if model.jnt_stiffness[joint]:
            _add_joint_spring(model, data, joint)
    for tendon in range(len(model.tendon_stiffness)):
        line = len(data.qvel) + tendon
        (short, long) = model.tendon_lengthspring[tendon]
        stretch = data.length[line] - simd.clip(data.length[line], short, long)
        pull = (
            stretch * model.tendon_stiffness[tendon]
            + data.speed[line] * model.tendon_damping[tendon]
        )
        _push_along(model, line, -pull, data.smooth_force)
    for body in range(1, len(data.pose)):
        if model.body_gravcomp[body]:
            _compensate_gravity(model, data, body)
    _actuate(model, data)


@stage
def _push_along(model: Model, line: int, force: Vec, forces: BlockArray[Vec]) -> None:
    for term in range(model.line_start[line], model.line_start[line + 1]):
        forces[model.line_dof[term]] += force * model.line_coefficient[term]


@stage
def _add_joint_spring(model: Model, data: Data, joint: int) -> None:
    kind = model.jnt_type[joint]
    stiffness = model.jnt_stiffness[joint]
    first = model.jnt_qposadr[joint]
    dof = model.jnt_dofadr[joint]
    forces = data.smooth_force
    if kind >= SLIDE:
        forces[dof] -= (data.qpos[first] - model.qpos_spring[first]) * stiffness
        return
    if kind == FREE:
        stretch = vector_at(data.qpos, first) - vector_at(model.qpos_spring, first)
        put_vector(forces, dof, vector_at(forces, dof) - stretch * stiffness)
        first = first + 3
        dof = dof + 3
    twist = rotation_vector(inverse(quat_at(model.qpos_spring, first)) @ quat_at(data.qpos, first))
    put_vector(forces, dof, vector_at(forces, dof) - twist * stiffness)


@stage
def _compensate_gravity(model: Model, data: Data, body: int) -> None:
    lift = data.gravity[0] * (data.body_mass[body] * -model.body_gravcomp[body])
    wrench = Spatial(cross(data.mass_centre[body], lift), lift)
    dof = model.body_last_dof[body]
    while dof >= 0:
        forces = data.actuation if model.dof_actgravcomp[dof] else data.smooth_force
        forces[dof] += power(data.motion[dof], wrench)
        dof = model.dof_parentid[dof]


@traced
def _affine(terms: Vec3, length: Vec, speed: Vec) -> Vec:
    return terms.x + terms.y * length + terms.z * speed


@stage
def actuator_line(data: Data, actuator: int) -> int:
    return len(data.length) - len(data.ctrl) + actuator


@stage
def _actuate(model: Model, data: Data) -> None:
    for actuator in range(len(data.ctrl)):
        line = actuator_line(data, actuator)
        length = data.length[line]
        speed = data.speed[line]
        gain = data.actuator_gainprm[actuator]
        bias = data.actuator_biasprm[actuator]
        low, high = model.actuator_ctrlrange[actuator]
        control = simd.clip(data.ctrl[actuator], low, high)
        period = model.actuator_period[actuator]
        if period:  # a servo turns the short way to its target
            turns = simd.floor((control - length) / period + HALF)
            control -= simd.select(gain.x == -bias.y, turns * period, ZERO)
        effort = _affine(gain, length, speed) * control + _affine(bias, length, speed)
        low, high = model.actuator_forcerange[actuator]
        is_free = (effort > low) & (effort < high)
        data.effort_slope[actuator] = simd.select(is_free, bias.z + gain.z * control, ZERO)
        data.effort[actuator] = simd.clip(effort, low, high)
        _push_along(model, line, data.effort[actuator], data.actuation)
    for dof in range(len(data.qvel)):
        low, high = model.dof_actuation[dof]
        data.actuation[dof] = simd.clip(data.actuation[dof], low, high)
        data.smooth_force[dof] += data.actuation[dof]
