"""The memory that a run takes on top of its env, known without torch.

The share of Python and the libraries is a constant, and that of the network an estimate.
"""

import math
from dataclasses import replace
from typing import Any

from gymnasium.vector import VectorEnv

from worldbatch.core.blueprint import BatchSpec
from worldbatch.core.env import BatchEnv
from worldbatch.core.layout import Layout
from worldbatch.learn import cloning, learners
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.native.plan import Plan
from worldbatch.learn.native.tables import Buffers
from worldbatch.learn.network_spec import NetworkSpec
from worldbatch.learn.signature import ActionSpec, EnvSignature
from worldbatch.runtime.memory import Buffer, MemoryPlan, buffers_of

# Measured with warm kernels, and torch's CPU build.
_LIBRARY_BYTES = 175_000_000
_TORCH_BYTES = 275_000_000
_NAMES = {"learner.obs": "rollout.obs"}
_FLOATS_PER_SAMPLE = 14  # values, rewards, advantages, flags, indices and the shuffled order
_WEIGHT_COPIES = 12  # optimiser state, gradients, temporaries and a checkpoint's bytes
_ACTIVATION_COPIES = 3  # forward, backward, and what the allocator holds back


def plan(family: type[BatchEnv], options: dict[str, Any], config: TrainConfig) -> MemoryPlan:
    """Return the memory of one rank's whole process."""
    checked = family.options_type.parse(options)
    batch = BatchSpec(family.describe(checked), checked, family.metrics)
    env = batch.plan()
    actions = ActionSpec.of(batch.blueprint.action_space)
    state = sum(each.nbytes for each in env.buffers if each.name.startswith("state."))
    is_native = learners.why_torch(batch.layout, config) is None
    buffers = _native_buffers if is_native else _torch_buffers
    own = [
        *buffers(batch.layout, actions, batch.rows, config),
        Buffer("worlds in a checkpoint", (), "", 3 * state),
        Buffer("Python and Numba", (), "", _LIBRARY_BYTES),
    ]
    if config.anchor_weight:
        second_env = env.total_bytes - state + state * cloning.ROWS // batch.rows
        own.append(Buffer("env for cloning", (), "", second_env, host_only=True))
        own.append(_cloning_buffer(batch.layout, actions, config))
    if not is_native:
        own.append(Buffer("torch", (), "", _TORCH_BYTES))
    return replace(env, buffers=(*env.buffers, *own))


def check(
    signature: EnvSignature,
    env: VectorEnv[Any, Any, Any],
    config: TrainConfig,
    free: int,
    *,
    is_native: bool,
) -> None:
    """Raise `OutOfMemory` unless the trainer fits in what is free beside an env that exists."""
    buffers = (_native_buffers if is_native else _torch_buffers)(
        signature.layout, signature.actions, env.num_envs, config
    )
    limit = None
    base = env.unwrapped
    on_gpu = config.device != "cpu"
    if config.anchor_weight and not on_gpu:
        buffers.append(_cloning_buffer(signature.layout, signature.actions, config))
    if isinstance(base, BatchEnv) and base.options.on_gpu == on_gpu:
        buffers += base.memory.buffers
        free = free + base.memory.total_bytes
        limit = base.options.memory_limit
    where = "GPU memory to train" if on_gpu else "memory to train"
    MemoryPlan(env.num_envs, env.num_envs, tuple(buffers)).check(free, limit, where)


def _cloning_buffer(layout: Layout, actions: ActionSpec, config: TrainConfig) -> Buffer:
    """The anchor's own learner. The anchor then takes a part of that room for the run."""
    own = _native_buffers(layout, actions, cloning.ROWS, cloning.anchor_config(layout, config))
    return Buffer("cloning the anchor", (), "", sum(each.nbytes for each in own), host_only=True)


def _native_buffers(
    layout: Layout, actions: ActionSpec, rows: int, config: TrainConfig
) -> list[Buffer]:
    spec = NetworkSpec.of(layout, actions, config)
    steps = config.horizon(rows)
    shards = learners.count_threads(config)
    values = Plan(spec, layout, actions, config).values(rows, steps, shards, trains=True)
    values["mask_width"] = 0 if actions.continuous else actions.outputs  # if the env has a mask
    own = buffers_of({"learner": Buffers}, values)
    weights = spec.num_parameters
    return [
        *(replace(each, name=_NAMES.get(each.name, each.name)) for each in own),
        Buffer("targets and shuffles", (steps, rows), "", 4 * _FLOATS_PER_SAMPLE * steps * rows),
        Buffer("weights in a checkpoint", (weights,), "float32", 4 * _WEIGHT_COPIES * weights),
    ]


def _torch_buffers(
    layout: Layout, actions: ActionSpec, rows: int, config: TrainConfig
) -> list[Buffer]:
    shape = (config.horizon(rows), rows)
    samples = math.prod(shape)
    at_once = max(samples // config.num_minibatches, rows)
    network = NetworkSpec.of(layout, actions, config)  # which stands in for a user's module too
    weights = network.num_parameters
    activations = layout.width + network.num_activations(fused=config.device == "cpu")
    sample_bytes = 4 * _FLOATS_PER_SAMPLE + 8 * len(actions.low) + actions.outputs
    return [
        Buffer("rollout.obs", (*shape, layout.width), "float32", 4 * samples * layout.width),
        Buffer("rollout, the rest", shape, "", samples * sample_bytes),
        Buffer("network and optimiser", (weights,), "float32", 4 * _WEIGHT_COPIES * weights),
        Buffer("minibatch", (at_once,), "", 4 * _ACTIVATION_COPIES * at_once * activations),
    ]
