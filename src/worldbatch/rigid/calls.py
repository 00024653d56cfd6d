"""The stages around the physics that serve a `Simulation`'s calls on some of its worlds.

A call marks the other worlds as `skipped`, and ends with `choose_all`.
"""

from worldbatch.jit import simd
from worldbatch.jit.blocks import put, single
from worldbatch.jit.lower_tables import flat_group
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.frames import pose_in_parent
from worldbatch.rigid.dynamics.state import is_chosen
from worldbatch.rigid.math import ZERO
from worldbatch.rigid.tables import INPUT, OUTPUT, Data, Model
from worldbatch.rigid.types import LastCall

_inputs = flat_group(Data, INPUT)
_outputs = flat_group(Data, OUTPUT)


@stage
def choose_all(model: Model, data: Data) -> None:
    data.skipped[0] = 0


@stage
def reset(model: Model, data: Data) -> None:
    """Restart the chosen worlds in the keyframe `target`, or if it is -1, in the model's pose."""
    chosen = is_chosen(model, data)
    for numbers in _inputs(data) + _outputs(data):
        for index in range(len(numbers)):
            put(numbers, index, ZERO, chosen)
    for lane in range(simd.width()):
        if simd.bits(chosen) >> lane & 1:
            world = single(data, lane)
            start_pose(model, world)
            if world.target[0] >= 0:
                _load_keyframe(model, world, world.target[0])


@stage
def start_pose(model: Model, data: Data) -> None:
    """Write the state that is not zero in the model's own pose."""
    for index in range(len(data.qpos)):
        data.qpos[index] = data.qpos0[index]
    for body in range(len(model.body_mocapid)):
        mocap = model.body_mocapid[body]
        if mocap >= 0:
            data.mocap_pos[mocap], data.mocap_quat[mocap] = pose_in_parent(data, body)
    for equality in range(len(data.eq_active)):
        data.eq_active[equality] = model.eq_active0[equality]


@stage
def _load_keyframe(model: Model, world: Data, key: int) -> None:
    _load_row(model.key_qpos, key, world.qpos)
    _load_row(model.key_qvel, key, world.qvel)
    _load_row(model.key_act, key, world.act)
    _load_row(model.key_ctrl, key, world.ctrl)
    for mocap in range(len(world.mocap_pos)):
        world.mocap_pos[mocap], world.mocap_quat[mocap] = model.key_mocap[key, mocap]
    world.steps[0] = model.key_steps[key]


@stage
def _load_row(table: BlockArray[Vec], row: int, target: BlockArray[Vec]) -> None:
    for index in range(len(target)):
        target[index] = table[row, index]


@stage
def _remember(model: Model, data: Data, call: int) -> None:
    chosen = is_chosen(model, data)
    put(data.last_call, 0, call, chosen)
    first = 0
    for numbers in _inputs(data):
        for index in range(len(numbers)):
            put(data.last_inputs, first + index, numbers[index], chosen)
        first += len(numbers)


@stage
def remember_forward(model: Model, data: Data) -> None:
    _remember(model, data, LastCall.FORWARD.value)


@stage
def remember_step(model: Model, data: Data) -> None:
    _remember(model, data, LastCall.STEP.value)


@stage
def stash_inputs(model: Model, data: Data) -> None:
    """Put the inputs aside, until `restore_inputs`."""
    first = 0
    for numbers in _inputs(data):
        for index in range(len(numbers)):
            data.stashed_inputs[first + index] = numbers[index]
        first += len(numbers)


@stage
def _load_inputs(data: Data, source: BlockArray[Vec]) -> None:
    first = 0
    for numbers in _inputs(data):
        for index in range(len(numbers)):
            numbers[index] = source[first + index]
        first += len(numbers)


@stage
def restore_inputs(model: Model, data: Data) -> None:
    _load_inputs(data, data.stashed_inputs)


@stage
def rewind(model: Model, data: Data) -> None:
    """Go back to the inputs of the last call, and choose the worlds where that was `target`."""
    stash_inputs(model, data)
    _load_inputs(data, data.last_inputs)
    data.skipped[0] = simd.select(data.last_call[0] == data.target[0], 0, 1)
