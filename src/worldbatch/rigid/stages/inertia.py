"""The mass matrix, by composite rigid bodies."""

from worldbatch.jit import simd
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import axes_of, inertia_of, power
from worldbatch.rigid.stages.kinematics import root_position
from worldbatch.rigid.stages.matrices import row_start
from worldbatch.rigid.tables import Data, Model


@stage
def find_inertias(model: Model, data: Data) -> None:
    for body in range(1, len(data.pose)):
        pose = data.pose[body]
        inertial = model.body_inertial[body]
        centre = (
            pose.position - root_position(model, data, body) + data.axes[body] @ inertial.position
        )
        axes = axes_of(pose.orientation @ inertial.orientation)
        inertia = inertia_of(data.body_mass[body], data.body_inertia[body], axes, centre)
        data.mass_centre[body] = centre
        data.inertia[body] = data.subtree_inertia[body] = inertia
    for body in range(len(data.pose) - 1, 0, -1):
        if model.body_parentid[body]:
            data.subtree_inertia[model.body_parentid[body]] += data.subtree_inertia[body]


@stage
def weigh_bodies(model: Model, data: Data) -> None:
    find_inertias(model, data)
    data.live[0] = simd.select(data.unevenness[0] > model.matrix_headroom, 0, data.live[0])
    for dof in range(len(data.qvel)):
        first = row_start(dof)
        other = dof
        momentum = data.subtree_inertia[model.dof_bodyid[dof]] @ data.motion[dof]
        while other >= 0:
            data.mass_matrix[first + other] = power(data.motion[other], momentum)
            other = model.dof_parentid[other]
        data.mass_matrix[first + dof] += data.dof_armature[dof]
