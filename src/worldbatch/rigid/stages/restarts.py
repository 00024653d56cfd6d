"""Checks inputs and state, and restarts diverged worlds as MuJoCo's `autoreset` does."""

from worldbatch.jit import simd
from worldbatch.jit.blocks import single, world_of
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import ORIGIN, ZERO
from worldbatch.rigid.records import Push
from worldbatch.rigid.stages.kinematics import LARGEST_STATE, is_finite
from worldbatch.rigid.tables import Data, Model


@stage
def check_state(model: Model, data: Data) -> None:
    restart(model, data, is_finite(data))


@stage
def screen_inputs(model: Model, data: Data) -> None:
    """Mark the worlds whose controls the host may refuse, or whose masses need another solver."""
    size = simd.full(ZERO)
    for actuator in range(len(data.ctrl)):
        size += abs(data.ctrl[actuator])
    for dof in range(len(data.qvel)):
        size += abs(data.qfrc_applied[dof])
    for body in range(len(data.xfrc_applied)):
        for x, y, z in data.xfrc_applied[body]:
            size += abs(x) + abs(y) + abs(z)
    is_usual = (size < LARGEST_STATE) & (data.unevenness[0] <= model.matrix_headroom)
    data.needs_host[0] = simd.select(is_usual, 0, 1)


@stage
def restart(model: Model, data: Data, is_sound: Vec) -> None:
    lost = simd.bits(world_of(data) < model.worlds) & ~simd.bits(is_sound)
    for lane in range(simd.width() if lost else 0):
        if lost >> lane & 1:
            world = single(data, lane)
            world.diverged[0] = 1
            if model.restarts_diverged:
                _reset(model, world)


@stage(inline=False)
def _reset(model: Model, world: Data) -> None:
    world.steps[0] = 0
    for index in range(len(world.qpos)):
        world.qpos[index] = model.qpos0[index]
        world.qpos_remainder[index] = ZERO
    for dof in range(len(world.qvel)):
        world.qvel[dof] = world.qacc_warmstart[dof] = world.qfrc_applied[dof] = ZERO
    for actuator in range(len(world.ctrl)):
        world.ctrl[actuator] = ZERO
    for body in range(len(world.xfrc_applied)):
        world.xfrc_applied[body] = Push(ORIGIN, ORIGIN)
        mocap = model.body_mocapid[body]
        if mocap >= 0:
            world.mocap_pos[mocap], world.mocap_quat[mocap] = model.body_pose[body]
