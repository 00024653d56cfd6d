"""The memory that a run takes on top of its env, known without torch."""

import itertools
import math
from dataclasses import replace
from typing import Any

from gymnasium.vector import VectorEnv

from worldbatch.core.blueprint import BatchSpec
from worldbatch.core.env import BatchEnv
from worldbatch.core.layout import Layout
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.interface import Actions, Interface
from worldbatch.runtime.memory import Buffer, MemoryPlan

_LIBRARIES = 450_000_000  # measured, with torch's CPU build and warm kernels
_NUMBERS_A_SAMPLE = 14  # values, rewards, advantages, flags, places and the shuffled order
_WEIGHT_COPIES = 12  # optimiser state, gradients, temporaries and a checkpoint's bytes
_ACTIVATION_COPIES = 3  # forward, backward, and what the allocator holds back


def plan(family: type[BatchEnv], options: dict[str, Any], config: TrainConfig) -> MemoryPlan:
    """Return the memory of one rank's whole process."""
    checked = family.options_type.parse(options)
    batch = BatchSpec(family.describe(checked), checked)
    env = batch.plan()
    actions = Actions.of(batch.blueprint.action_space)
    state = sum(each.nbytes for each in env.buffers if each.name.startswith("state."))
    own = [
        *_buffers(batch.layout, actions, batch.rows, config),
        Buffer("worlds in a checkpoint", (), "", 4 * state),
        Buffer("Python, torch and Numba", (), "", _LIBRARIES),
    ]
    return replace(env, buffers=(*env.buffers, *own))


def check(
    interface: Interface, env: VectorEnv[Any, Any, Any], config: TrainConfig, free: int
) -> None:
    """Raise `OutOfMemory` unless the trainer fits in what is free beside an env that exists."""
    buffers = _buffers(interface.layout, interface.actions, env.num_envs, config)
    limit = None
    base = env.unwrapped
    on_gpu = config.device != "cpu"
    if isinstance(base, BatchEnv) and base.options.on_gpu == on_gpu:
        buffers += base.memory.buffers
        free = free + base.memory.total_bytes
        limit = base.options.memory_limit
    where = "GPU memory to train" if on_gpu else "memory to train"
    MemoryPlan(env.num_envs, env.num_envs, tuple(buffers)).check(free, limit, where)


def _buffers(layout: Layout, actions: Actions, rows: int, config: TrainConfig) -> list[Buffer]:
    shape = (config.horizon(rows), rows)
    samples = math.prod(shape)
    at_once = max(samples // config.minibatches, rows)
    weights, activations = _network_size(layout, actions, config)
    each_sample = 4 * _NUMBERS_A_SAMPLE + 8 * len(actions.low) + actions.outputs
    return [
        Buffer("rollout.obs", (*shape, layout.width), "float32", 4 * samples * layout.width),
        Buffer("rollout, the rest", shape, "", samples * each_sample),
        Buffer("network and optimiser", (weights,), "float32", 4 * _WEIGHT_COPIES * weights),
        Buffer("minibatch", (at_once,), "", 4 * _ACTIVATION_COPIES * at_once * activations),
    ]


def _network_size(layout: Layout, actions: Actions, config: TrainConfig) -> tuple[int, int]:
    """Estimate the weights of the built-in network, and the numbers that one sample takes in it."""
    encoded = inner = scored = encoders = 0
    for part in (each for each in layout if each.name not in config.ignored_parts):
        if part.kind == "raster":
            cells = math.prod(part.extent)
            maps = [each * cells // 4**depth for depth, each in enumerate(config.raster_channels)]
            encoded = encoded + maps[-1]
            inner = inner + sum(maps)
            encoders += 9 * _between(len(part.features), *config.raster_channels)
        else:
            encoded += part.width if part.kind == "vector" else max(config.slot_channels)
        if part.kind in ("slots", "choices") and config.device != "cpu":  # no fused pooling there
            inner += math.prod(part.extent) * max(config.slot_channels)
        if part.kind == "choices":
            scored += math.prod(part.extent) * sum(config.choice_hidden)
            encoders += _between(len(part.features), *config.choice_hidden)
    weights = 0
    activations = layout.width + scored
    for hidden in [config.hidden, config.critic_hidden][: 1 + config.separate_critic]:
        widths = (encoded, *hidden, 6 * config.recurrent + (1 if scored else actions.outputs))
        weights += encoders + _between(*widths) + 3 * config.recurrent**2
        activations += inner + sum(widths)
    return weights, activations


def _between(*widths: int) -> int:
    """Return the weights of layers with these widths."""
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
