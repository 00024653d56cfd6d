"""Access to a world's qpos and qvel, checks of them, and MuJoCo's `autoreset`."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single, world_of
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.frames import pose_in_parent
from worldbatch.rigid.math import ORIGIN, ZERO, Quat, Vec3, normalised
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import Wrench

MAX_STATE = f32(1e10)  # beyond which a world has diverged, as in MuJoCo


@stage
def vector_at(numbers: BlockArray[Vec], first: int) -> Vec3:
    return Vec3(numbers[first], numbers[first + 1], numbers[first + 2])


@stage
def quat_at(numbers: BlockArray[Vec], first: int) -> Quat:
    return normalised(
        Quat(numbers[first], numbers[first + 1], numbers[first + 2], numbers[first + 3])
    )


@stage
def put_vector(numbers: BlockArray[Vec], first: int, vector: Vec3) -> None:
    numbers[first], numbers[first + 1], numbers[first + 2] = vector


@stage
def put_quat(numbers: BlockArray[Vec], first: int, quat: Quat) -> None:
    numbers[first], numbers[first + 1], numbers[first + 2], numbers[first + 3] = quat


@stage
def remainder(data: Data, index: int) -> Vec:
    """Return the compensation term of a position. One that was overwritten since has none."""
    position = data.qpos[index]
    rest = data.qpos_remainder[index]
    return simd.select(position + rest == position, rest, ZERO)


@stage
def is_finite(data: Data) -> Vec:
    """Return in each lane whether qpos, qvel and act are free of NaN and within `MAX_STATE`."""
    size = simd.full(ZERO)
    for index in range(len(data.qpos)):
        size += abs(data.qpos[index])
    for dof in range(len(data.qvel)):
        size += abs(data.qvel[dof])
    for act in range(len(data.act)):
        size += abs(data.act[act])
    return size < MAX_STATE


@stage
def is_chosen(model: Model, data: Data) -> Vec:
    """Return in each lane whether it holds a world that the present call does not skip."""
    return (data.skipped[0] == 0) & (world_of(data) < model.worlds)


@stage
def any_is_chosen(model: Model, data: Data) -> bool:
    return simd.bits(is_chosen(model, data)) != 0


@stage
def live_contacts(world: Data) -> int:
    """Return how many contacts one world has in this step. A skipped one keeps its old ones."""
    return world.contact_count[0] if world.live[0] else 0


@stage
def check_state(model: Model, data: Data) -> None:
    """Reset the worlds whose state has diverged, as `mj_checkPos` and `mj_checkVel` do."""
    autoreset(model, data, is_finite(data))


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
    is_usual = (size < MAX_STATE) & (data.condition_growth[0] <= model.matrix_growth_limit)
    data.needs_host[0] = simd.select(is_usual, 0, 1)


@stage
def autoreset(model: Model, data: Data, is_sound: Vec) -> None:
    """Mark the worlds that are not sound as diverged, and reset them if the model asks for it."""
    lost = simd.bits(world_of(data) < model.worlds) & ~simd.bits(is_sound)
    if not lost:
        return
    for lane in range(simd.width()):
        if lost >> lane & 1:
            world = single(data, lane)
            world.diverged[0] = 1
            if model.restarts_diverged:
                _reset(model, world)


@stage(inline=False)
def _reset(model: Model, world: Data) -> None:
    world.steps[0] = 0
    for index in range(len(world.qpos)):
        world.qpos[index] = world.qpos0[index]
        world.qpos_remainder[index] = ZERO
    for dof in range(len(world.qvel)):
        world.qvel[dof] = world.qacc_warmstart[dof] = world.qfrc_applied[dof] = ZERO
    for actuator in range(len(world.ctrl)):
        world.ctrl[actuator] = ZERO
    for act in range(len(world.act)):
        world.act[act] = ZERO
    for equality in range(len(world.eq_active)):
        world.eq_active[equality] = model.eq_active0[equality]
    for body in range(len(world.xfrc_applied)):
        world.xfrc_applied[body] = Wrench(ORIGIN, ORIGIN)
        mocap = model.body_mocapid[body]
        if mocap >= 0:
            world.mocap_pos[mocap], world.mocap_quat[mocap] = pose_in_parent(world, body)
