"""From actions to the servos' targets, and the pushes."""

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.rigid.legged.tables import Model, State


@stage
def take_action(model: Model, state: State, row: int) -> None:
    state.substep[row] = 0
    for joint in range(len(model.driven_qpos)):
        state.previous_action[row, joint] = state.applied_action[row, joint]
        state.applied_action[row, joint] = state.action[row, joint]
    if random.uniform(state, row) < model.push_chance:
        for axis in range(2):
            state.qvel[row, model.free_dof + axis] += random.between(
                state, row, -model.push, model.push
            )


@stage
def aim_servos(model: Model, state: State, row: int) -> None:
    is_late = state.substep[row] < state.delay[row]
    actions = state.previous_action if is_late else state.applied_action
    for joint in range(len(model.driven_qpos)):
        target = model.home[model.driven_qpos[joint]] + actions[row, joint] * model.action_scale
        state.ctrl[row, model.driven_actuator[joint]] = target
    state.substep[row] += 1
