"""What a step hands to its caller: poses, accelerations and the forces of contacts."""

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import force_from
from worldbatch.rigid.records import Push, Touch
from worldbatch.rigid.tables import Data, Model


@stage
def report_poses(model: Model, data: Data) -> None:
    origin = data.origin[0]
    for body in range(len(data.pose)):
        position, data.xquat[body] = data.pose[body]
        data.xpos[body] = position + origin
    for site in range(len(model.site_pose)):
        position, data.site_xquat[site] = data.pose[model.site_bodyid[site]] @ model.site_pose[site]
        data.site_xpos[site] = position + origin


@stage
def report_forces(model: Model, data: Data) -> None:
    for dof in range(len(data.qvel)):
        data.qacc[dof] = data.acceleration[dof]
    for actuator in range(len(data.ctrl)):
        data.actuator_force[actuator] = data.effort[actuator]
    for lane in range(simd.width()):
        world = single(data, lane)
        for contact in range(world.contact_count[0]):
            pair = world.contact_pair[contact]
            (position, normal, distance) = world.contact[contact]
            centre = world.pose[model.group_body[model.pair_group[pair]]].position
            wrench = world.slot_wrench[world.contact_slot[contact]] * model.pair_sign[pair]
            torque, force = force_from(centre - position, wrench)
            world.contact_push[contact] = Push(force, torque)
            world.contact[contact] = Touch(position + world.origin[0], normal, distance)
