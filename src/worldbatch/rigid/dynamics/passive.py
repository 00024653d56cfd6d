"""Passive forces: springs, dampers and gravity compensation."""

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.state import put_vector, quat_at, vector_at
from worldbatch.rigid.dynamics.transmission import add_trn_force
from worldbatch.rigid.math import (
    ZERO,
    Spatial,
    cross,
    quat_inv,
    quat_to_rotvec,
    spatial_dot,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import SCALAR_JOINTS, JointType


@stage
def passive(model: Model, data: Data) -> None:
    """Add to `qfrc_smooth` the dampers and springs of joints and tendons, and gravity compensation.

    Each spring and damper gives -stiffness (length - rest length) - damping velocity.
    """
    for dof in range(len(data.qvel)):
        data.qfrc_smooth[dof] -= data.dof_damping[dof] * data.qvel[dof]
    for joint in range(len(model.jnt_type)):
        if simd.bits(abs(data.jnt_stiffness[joint]) > ZERO):
            add_joint_spring(model, data, joint, data.jnt_stiffness[joint], data.qfrc_smooth)
    for tendon in range(len(data.tendon_stiffness)):
        force = tendon_passive_force(data, tendon)
        if simd.bits(abs(force) > ZERO):
            add_trn_force(model, data, len(data.qvel) + tendon, force, data.qfrc_smooth)
    add_gravcomp(model, data, False, data.qfrc_smooth)


@stage
def tendon_stretch(data: Data, tendon: int) -> Vec:
    """Return how far a tendon's length is outside its spring's dead band."""
    length = data.trn_length[len(data.qvel) + tendon]
    short, long = data.tendon_lengthspring[tendon]
    return length - simd.clip(length, short, long)


@stage
def tendon_passive_force(data: Data, tendon: int) -> Vec:
    damper = data.trn_velocity[len(data.qvel) + tendon] * data.tendon_damping[tendon]
    return -tendon_stretch(data, tendon) * data.tendon_stiffness[tendon] - damper


@stage
def add_joint_spring(
    model: Model, data: Data, joint: int, stiffness: Vec, forces: BlockArray[Vec]
) -> None:
    """Add -stiffness times a joint's displacement from `qpos_spring`."""
    kind = model.jnt_type[joint]
    first = model.jnt_qposadr[joint]
    dof = model.jnt_dofadr[joint]
    if kind in SCALAR_JOINTS:
        forces[dof] -= (data.qpos[first] - data.qpos_spring[first]) * stiffness
        return
    if kind == JointType.FREE:
        stretch = vector_at(data.qpos, first) - vector_at(data.qpos_spring, first)
        put_vector(forces, dof, vector_at(forces, dof) - stretch * stiffness)
        first += 3
        dof += 3
    twist = quat_to_rotvec(quat_inv(quat_at(data.qpos_spring, first)) @ quat_at(data.qpos, first))
    put_vector(forces, dof, vector_at(forces, dof) - twist * stiffness)


@stage
def add_gravcomp(model: Model, data: Data, by_actuators: bool, forces: BlockArray[Vec]) -> None:
    """Add gravity compensation at the dofs whose `actuatorgravcomp` equals `by_actuators`."""
    for body in range(1, len(data.pose)):
        share = data.body_gravcomp[body]
        if simd.bits(abs(share) > ZERO):
            lift = data.gravity[0] * (data.body_mass[body] * -share)
            wrench = Spatial(cross(data.body_com[body], lift), lift)
            dof = model.body_last_dof[body]
            while dof >= 0:
                if bool(model.dof_actgravcomp[dof]) == by_actuators:
                    forces[dof] += spatial_dot(data.cdof[dof], wrench)
                dof = model.dof_parentid[dof]
