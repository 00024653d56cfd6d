"""Sweeps over the kinematic tree that take time in proportion to its bodies.

They are Featherstone's articulated-body algorithm (Rigid Body Dynamics Algorithms, 2008, chapter
7), which factors the mass matrix as LᵀDL without forming it. Each body's quantities are about its
own centre of mass, so float32 meets only the lengths of neighbouring links, and not the chain's.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.jit.traced import traced
from worldbatch.rigid.algebra import (
    ONE,
    ORIGIN,
    TINY,
    UNTURNED,
    Axes,
    Pose,
    Spatial,
    Stiffness,
    Symmetric,
    Vec3,
    axes_of,
    carried_force,
    carried_motion,
    cross,
    dot,
    force_from,
    in_lanes,
    inertia_of,
    motion_at,
    no_motion,
    power,
    stiffness_along,
)
from worldbatch.rigid.records import FREE, HINGE, SLIDE
from worldbatch.rigid.stages.kinematics import apply_joint
from worldbatch.rigid.tables import Data, Model

_LEAST_PIVOT = f32(1e-7)  # of the terms that it is summed from, where rounding has lost it


@stage
def has_moving_parent(model: Model, body: int) -> bool:
    return model.body_last_dof[model.body_parentid[body]] >= 0


@stage
def dofs_of(model: Model, body: int) -> range:
    return range(model.body_dof_start[body], model.body_dof_start[body + 1])


@stage
def dofs_upward(model: Model, body: int) -> range:
    return range(model.body_dof_start[body + 1] - 1, model.body_dof_start[body] - 1, -1)


@stage
def find_com_frames(model: Model, data: Data) -> None:
    """Work out levers from each body's parent, since differences of positions have lost digits."""
    data.com_arm[0] = ORIGIN
    for body in range(1, len(data.pose)):
        parent = model.body_parentid[body]
        inertial = model.body_inertial[body]
        pose = Pose(-data.com_arm[parent], data.pose[parent].orientation) @ model.body_pose[body]
        joints = range(model.body_joint_start[body], model.body_joint_start[body + 1])
        for joint in joints:
            pose = apply_joint(model, data, joint, pose)
        arm = data.com_arm[body] = data.axes[body] @ inertial.position
        data.com_offset[body] = pose.position + arm
        axes = axes_of(data.pose[body].orientation @ inertial.orientation)
        set_com_inertia(data, body, axes)
        for joint in joints:
            _find_com_motions(model, data, joint, (pose.position - data.anchor[joint]) + arm)


@stage
def set_com_inertia(data: Data, body: int, axes: Axes) -> None:
    mass = data.body_mass[body]
    principal = data.body_inertia[body]
    data.com_inertia[body] = inertia_of(mass, principal, axes, ORIGIN)


@stage
def _find_com_motions(model: Model, data: Data, joint: int, lever: Vec3) -> None:
    kind = model.jnt_type[joint]
    dof = model.jnt_dofadr[joint]
    if kind == SLIDE:
        data.com_motion[dof] = Spatial(in_lanes(ORIGIN), data.joint_axis[joint])
        return
    if kind == FREE:
        for axis in range(3):
            data.com_motion[dof + axis] = Spatial(ORIGIN, UNTURNED[axis])
        dof += 3
    for turning in range(dof, dof + (1 if kind == HINGE else 3)):
        axis_of_turn = data.motion[turning].angular
        data.com_motion[turning] = Spatial(axis_of_turn, cross(axis_of_turn, lever))


@stage
def find_com_bias(model: Model, data: Data) -> None:
    """Find the wrench that each body needs if no dof is to accelerate, as RNE's first pass does.

    It takes the place of `data.wrench`, which is left to collect the drag.
    """
    data.com_velocity[0] = no_motion()
    data.com_sweep[0] = Spatial(in_lanes(ORIGIN), -data.gravity[0])
    for body in range(1, len(data.pose)):
        parent = model.body_parentid[body]
        offset = data.com_offset[body]
        velocity = carrier = motion_at(data.com_velocity[parent], offset)
        acceleration = motion_at(data.com_sweep[parent], offset)
        for dof in dofs_of(model, body):
            if model.dof_leads[dof]:
                carrier = velocity
            motion = data.com_motion[dof] * data.qvel[dof]
            acceleration += carried_motion(carrier, motion)
            velocity += motion
        data.com_velocity[body] = velocity
        data.com_sweep[body] = acceleration
        inertia = data.com_inertia[body]
        force, torque = data.xfrc_applied[body]
        inertial = inertia @ acceleration + carried_force(velocity, inertia @ velocity)
        data.com_unbalanced[body] = inertial - Spatial(torque, force)
        data.wrench[body] = no_motion()


@stage(inline=False)
def spread_motion(model: Model, data: Data, rates: BlockArray[Vec]) -> None:
    """Write into `com_sweep` how each body moves at these rates of the dofs."""
    data.com_sweep[0] = no_motion()
    for body in range(1, len(data.pose)):
        motion = motion_at(data.com_sweep[model.body_parentid[body]], data.com_offset[body])
        for dof in dofs_of(model, body):
            motion += data.com_motion[dof] * rates[dof]
        data.com_sweep[body] = motion


@stage(inline=False)
def gather_forces(model: Model, data: Data, forces: BlockArray[Vec]) -> None:
    """Add the wrenches in `com_wrench`, which are used up, to the forces on the dofs."""
    for body in range(len(data.pose) - 1, 0, -1):
        wrench = data.com_wrench[body]
        for dof in dofs_of(model, body):
            forces[dof] += power(data.com_motion[dof], wrench)
        if has_moving_parent(model, body):
            data.com_wrench[model.body_parentid[body]] += force_from(data.com_offset[body], wrench)


@stage(inline=False)
def start_factor(data: Data) -> None:
    """Start from the mass matrix. Callers may add to `articulated` and `pivot` before `factor`."""
    for body in range(len(data.pose)):
        rotational, _, mass = data.com_inertia[body]
        linear = Symmetric(Vec3(mass, mass, mass), ORIGIN)
        data.articulated[body] = Stiffness(rotational, linear, Axes(ORIGIN, ORIGIN, ORIGIN))
    for dof in range(len(data.qvel)):
        data.pivot[dof] = data.dof_armature[dof]


@stage(inline=False)
def factor(model: Model, data: Data) -> None:
    """Find each dof's U = IS and 1 / D, with D = SᵀU, and hand I - U Uᵀ / D to the parent."""
    for body in range(len(data.pose) - 1, 0, -1):
        inertia = data.articulated[body]
        for dof in dofs_upward(model, body):
            motion = data.com_motion[dof]
            momentum = inertia @ motion
            pivot = power(motion, momentum) + data.pivot[dof]
            scale = ONE / simd.maximum(pivot, _magnitude(inertia, motion) * _LEAST_PIVOT + TINY)
            data.com_momentum[dof] = momentum
            data.pivot[dof] = scale
            inertia += stiffness_along(momentum, -scale)
        if has_moving_parent(model, body):
            offset = data.com_offset[body]
            data.articulated[model.body_parentid[body]] += stiffness_from(offset, inertia)


@traced
def _magnitude(inertia: Stiffness, motion: Spatial) -> Vec:
    angular = inertia.angular.diagonal
    linear = inertia.linear.diagonal
    turning = (angular.x + angular.y + angular.z) * dot(motion.angular, motion.angular)
    return turning + (linear.x + linear.y + linear.z) * dot(motion.linear, motion.linear)


@traced
def stiffness_from(offset: Vec3, stiffness: Stiffness) -> Stiffness:
    """Return, about the present point, a stiffness that is about a point at `offset` from it."""
    (xx, yy, zz), (yz, zx, xy) = stiffness.linear
    old = stiffness.mixed
    (x, y, z) = offset
    mixed = Axes(
        old.x + cross(offset, Vec3(xx, xy, zx)),
        old.y + cross(offset, Vec3(xy, yy, yz)),
        old.z + cross(offset, Vec3(zx, yz, zz)),
    )
    about_x = mixed.z * y - mixed.y * z + cross(offset, Vec3(old.x.x, old.y.x, old.z.x))
    about_y = mixed.x * z - mixed.z * x + cross(offset, Vec3(old.x.y, old.y.y, old.z.y))
    about_z = mixed.y * x - mixed.x * y + cross(offset, Vec3(old.x.z, old.y.z, old.z.z))
    added = Symmetric(Vec3(about_x.x, about_y.y, about_z.z), Vec3(about_y.z, about_z.x, about_x.y))
    return Stiffness(stiffness.angular + added, stiffness.linear, mixed)


@stage(inline=False)
def eliminate(model: Model, data: Data, forces: BlockArray[Vec], reduced: BlockArray[Vec]) -> None:
    """Write D⁻¹ L⁻ᵀ times these forces into `reduced`: the first half of `solve`."""
    for body in range(len(data.pose)):
        data.com_wrench[body] = no_motion()
    for body in range(len(data.pose) - 1, 0, -1):
        wrench = data.com_wrench[body]
        for dof in dofs_upward(model, body):
            reduced[dof] = (forces[dof] - power(data.com_motion[dof], wrench)) * data.pivot[dof]
            wrench += data.com_momentum[dof] * reduced[dof]
        if has_moving_parent(model, body):
            data.com_wrench[model.body_parentid[body]] += force_from(data.com_offset[body], wrench)


@stage(inline=False)
def solve(model: Model, data: Data, forces: BlockArray[Vec], rates: BlockArray[Vec]) -> None:
    """Write these forces, divided by the matrix that was factored, into `rates`."""
    eliminate(model, data, forces, rates)
    data.com_sweep[0] = no_motion()
    for body in range(1, len(data.pose)):
        motion = motion_at(data.com_sweep[model.body_parentid[body]], data.com_offset[body])
        for dof in dofs_of(model, body):
            rates[dof] -= power(motion, data.com_momentum[dof]) * data.pivot[dof]
            motion += data.com_motion[dof] * rates[dof]
        data.com_sweep[body] = motion
