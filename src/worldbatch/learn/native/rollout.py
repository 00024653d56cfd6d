"""Collects a rollout, and computes GAE over it.

Each thread takes a group of worlds through every step, acting and stepping in turn. No thread waits
for another, and a group's observations stay in the cache. Where only the host can step the env, a
launch covers one step.

Where threads act and step in turn, the log splits the rollout's time between the two by CPU cycles.
"""

import math
from enum import IntEnum
from typing import Any

from numba.core import types
from numpy import float32 as f32

from worldbatch.jit import atomics
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.lowering import I64, Call, on_cpu
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Floats
from worldbatch.learn.native import distributions, network
from worldbatch.learn.native.tables import Model, Output, State, part_at

_INFINITY = f32(math.inf)
_POLICY = Output.POLICY.value
_VALUE = Output.VALUE.value


class Failure(IntEnum):
    COUNT = 0
    KERNEL = 1
    STATUS = 2
    EXCEPTION = 3


class Cycles(IntEnum):
    ENV = 0
    ALL = 1


def _cycle_counter() -> int:
    raise NotImplementedError


@on_cpu(_cycle_counter, lambda: types.int64)
def _emit_cycle_counter(call: Call) -> Any:
    return call.llvm("llvm.readcyclecounter", I64)


@stage
def _is_finite(numbers: Floats) -> bool:
    found = True
    for at in range(len(numbers)):
        found &= abs(numbers[at]) < _INFINITY
    return found


@stage
def _store_obs(model: Model, source: Floats, stored: Floats) -> None:
    """Copy the parts that the network reads, each as `[features, slots]`."""
    for index in range(len(model.parts)):
        part = part_at(model, index)
        given = source[part.env_column :]
        target = stored[part.column :]
        if part.is_interleaved:
            for slot in range(part.slots):
                for feature in range(part.features):
                    value = given[slot * part.features + feature]
                    target[feature * part.slots + slot] = distributions.finite(value)
        else:
            for at in range(part.features * part.slots):
                target[at] = distributions.finite(given[at])


@stage
def _value_of(model: Model, state: State, shard: int, sample: int) -> f32:
    values = network.outputs_of(model, state.activations[shard], model.value_layer)
    value: f32 = values.numbers[sample * values.pitch]
    return value


@stage(inline=False)
def _run_critic(
    model: Model, state: State, shard: int, count: int, obs: Floats, values: Floats
) -> None:
    """Write the `values` of the first `count` of a shard's `env_rows`."""
    spare = len(state.active) + shard * model.tile
    for sample in range(count):
        state.sample_ids[shard, sample] = spare + sample
        _store_obs(model, obs[state.env_rows[shard, sample]], state.obs[spare + sample])
    network.forward(model, state, shard, count, _VALUE, False)
    for sample in range(count):
        values[state.env_rows[shard, sample]] = _value_of(model, state, shard, sample)


@stage
def _store_outcome(model: Model, state: State, shard: int, step: int, first: int, end: int) -> None:
    """Store what a step did to the rows that acted, and the value of each truncated episode."""
    start = step * len(state.env_active)
    count = 0
    for row in range(max(first, 0), end):
        at = start + row
        if state.active[at]:
            state.rewards[at] = state.env_reward[row]
            state.ended[at] = state.env_terminated[row] or state.env_truncated[row]
            state.final_values[at] = 0
            if state.env_truncated[row] and not state.env_terminated[row]:
                state.final_values[at] = state.old_values[at]  # if the world broke in this step
                if _is_finite(state.env_final_obs[row]):
                    state.env_rows[shard, count] = row
                    count += 1
        if count == model.tile or (count and row == end - 1):
            _run_critic(model, state, shard, count, state.env_final_obs, state.final_values[start:])
            count = 0


@stage
def _store_last_values(model: Model, state: State, shard: int, first: int, end: int) -> None:
    count = 0
    for row in range(max(first, 0), end):
        state.last_values[row] = 0
        if state.env_active[row]:
            state.env_rows[shard, count] = row
            count += 1
        if count == model.tile or (count and row == end - 1):
            _run_critic(model, state, shard, count, state.env_obs, state.last_values)
            count = 0


@stage
def _act_tile(model: Model, state: State, shard: int, count: int) -> None:
    wanted = _POLICY | _VALUE if model.computes_values else _POLICY
    network.forward(model, state, shard, count, wanted, False)
    for sample in range(count):
        sample_id = state.sample_ids[shard, sample]
        action = state.env_action[state.env_rows[shard, sample]]
        state.log_probs[sample_id] = distributions.act(model, state, shard, sample, action)
        state.old_values[sample_id] = _value_of(model, state, shard, sample)


@stage
def _act(model: Model, state: State, shard: int, step: int, first: int, end: int) -> None:
    """Store the observations of the active rows, and choose their actions."""
    count = 0
    for row in range(max(first, 0), end):
        at = step * len(state.env_active) + row
        state.active[at] = state.env_active[row]
        if state.env_active[row]:
            _store_obs(model, state.env_obs[row], state.obs[at])
            for column in range(state.masks.shape[1]):
                state.masks[at, column] = state.env_mask[row, column]
            state.sample_ids[shard, count] = at
            state.env_rows[shard, count] = row
            count += 1
        else:
            for head in range(len(model.idle_action)):
                state.env_action[row, head] = model.idle_action[head]
        if count == model.tile or (count and row == end - 1):
            _act_tile(model, state, shard, count)
            count = 0


@stage
def _step_env(model: Model, state: State, shard: int, group: int) -> None:
    for chunk in range(model.group_chunks[group], model.group_chunks[group + 1]):
        for index in range(len(model.env_kernels)):
            status, exception = atomics.call_kernel(
                model.env_kernels[index],
                model.env_tables[shard],
                model.chunks[chunk],
                model.chunks[chunk + 1],
            )
            if exception:
                if atomics.add(state.failure, Failure.COUNT.value, 1) == 0:
                    state.failure[Failure.KERNEL.value] = index
                    state.failure[Failure.STATUS.value] = status
                    state.failure[Failure.EXCEPTION.value] = exception
                return


@stage
def collect(model: Model, state: State, shard: int) -> None:
    """Go from `first_step` to `end_step`. Step number `steps` only closes the rollout."""
    if len(model.env_kernels) and shard >= len(model.env_tables):
        return
    started = _cycle_counter()
    while True:
        task = atomics.add(state.next_task, 0, 1)
        if task >= len(model.group_order):
            break
        group = model.group_order[task]
        first = model.group_rows[group]
        end = model.group_rows[group + 1]
        for step in range(model.first_step[0], model.end_step[0]):
            if atomics.peek(state.failure, Failure.COUNT.value):
                return
            if step:
                _store_outcome(model, state, shard, step - 1, first, end)
            if step == model.steps:
                _store_last_values(model, state, shard, first, end)
                break
            _act(model, state, shard, step, first, end)
            acted = _cycle_counter()
            _step_env(model, state, shard, group)
            state.cycles[shard, Cycles.ENV.value] += _cycle_counter() - acted
    state.cycles[shard, Cycles.ALL.value] += _cycle_counter() - started


@host_kernel
def compute_gae(
    steps: tuple[Floats, Floats, Floats, Bools, Bools],
    last_values: Floats,
    gamma: f32,
    gae_lambda: f32,
    reward_scale: f32,
    advantages: Floats,
) -> None:
    """Fill `advantages [steps, rows]` as `Learner.compute_gae` describes."""
    rewards, values, final_values, ended, active = steps
    next_values = last_values.copy()
    for step in range(len(advantages) - 1, -1, -1):
        for row in range(len(next_values)):
            value = values[step, row]
            following = final_values[step, row] if ended[step, row] else next_values[row]
            advantage = reward_scale * rewards[step, row] + gamma * following - value
            advantages[step, row] = advantage if active[step, row] else f32(0)
            if active[step, row]:
                next_values[row] = value + gae_lambda * advantage
