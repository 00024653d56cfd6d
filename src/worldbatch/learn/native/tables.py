"""The native learner's arrays. A launch's index is a shard: one thread's share of the work.

Kernels are compiled once for all networks. They loop over the model's records, which `plan` makes
from a `NetworkSpec`. A record's offsets are into the flat arrays that its attributes name.
"""

from enum import IntEnum, IntFlag
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.atomics import Words
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Floats, Ints, Table, array
from worldbatch.learn.ppo import LOSS_METRICS

Doubles: TypeAlias = NDArray[np.float64]
SHARD_SUMS = len(LOSS_METRICS) + 1  # and the samples' weight


class Output(IntFlag):
    POLICY = 1
    VALUE = 2


class Role(IntEnum):
    """How a part of the observation enters the network."""

    VECTOR = 0
    SET = 1
    CHOICES = 2


class StoredPart(NamedTuple):
    """A part of the observation that the network reads. A vector has one slot."""

    env_column: int
    column: int  # in `obs`, where it is never interleaved
    features: int
    inputs: int  # the features that layers read
    slots: int
    has_slots: int
    is_interleaved: int
    moments: int  # in `mean` and `scale`


class Encoder(NamedTuple):
    """Writes a part into the inputs of a trunk, or of the head that scores choices."""

    role: int
    needed_for: int  # `Output`
    part: int
    target: int  # in `activations`, at the part's first column
    target_width: int
    layer: int  # a set's
    saved: int  # a set's, in `saved_slots`
    argmax: int  # a set's


class Layer(NamedTuple):
    """A linear layer. A set's has no place in `activations`, and is needed for no output."""

    inputs: int
    outputs: int
    activation: int
    needed_for: int  # `Output`
    is_per_choice: int  # whether its rows are the legal choices, and not the samples
    source: int  # in `activations` and `deltas`
    source_width: int
    target: int
    has_context: int
    context: int  # in `activations`: the sample's row there is added to each of its choices
    first_delta: int  # inputs before this one come from no parameter
    uses_muon: int
    parameters: int  # in `weights`: [outputs, inputs], and then the bias
    matrix: int  # in `packed` and `packed_gradient`: [outputs, inputs]
    bias: int
    transposed: int  # in `packed_transposed`: [inputs, outputs]


class Model(Table):
    """The network's plan and PPO's settings, and what the host sets before a launch."""

    first_row: Ints = array("shard_bounds")  # by which the runner deals out the shards
    parts: Words = array("part_count", len(StoredPart._fields))
    encoders: Words = array("encoder_count", len(Encoder._fields))
    layers: Words = array("layer_count", len(Layer._fields))
    layers_by_cost: Words = array("layer_count")  # of their optimiser's step, the dearest first
    tile: int  # samples that go through the network together
    policy_layer: int
    value_layer: int
    is_continuous: bool
    has_choices: bool
    choices_part: int
    action_low: Floats = array("heads")
    action_high: Floats = array("heads")
    idle_action: Floats = array("heads")

    steps: int
    computes_values: bool  # whether values are wanted, which a policy that only acts leaves out
    clip: float
    value_weight: float
    anchor_weight: float
    weight_decay: float

    # A group is a run of the env's chunks that one thread takes through all steps of a launch.
    group_chunks: Words = array("group_bounds")
    group_rows: Words = array("group_bounds")
    group_order: Words = array("group_count")  # in which threads take them
    chunks: Words = array("chunk_bounds")
    env_kernels: Words = array("env_kernel_count")  # none, if the host steps the env
    env_tables: Words = array("env_threads")

    first_step: Words = array(1)
    end_step: Words = array(1)
    is_deterministic: Bools = array(1)
    minibatch: Words = array("samples")
    minibatch_bounds: Words = array("shard_bounds")
    entropy_weight: Floats = array(1)
    adam_rate: Floats = array(1)  # with the bias correction of the momentum
    variance_correction: Floats = array(1)
    muon_rate: Floats = array(1)


class Buffers(Table):
    """All that the learner owns. A sample's index is `step * rows + row`."""

    weights: Floats = array("parameter_count")  # in torch's order, with any log_std first
    gradient: Floats = array("trained_count")
    momentum: Floats = array("trained_count")
    variance: Floats = array("trained_count")
    packed: Floats = array("packed_size")
    packed_transposed: Floats = array("transposed_size")
    mean: Floats = array("moment_size")
    scale: Floats = array("moment_size")

    obs: Floats = array("obs_rows", "stored_width")  # the samples, then a tile for each shard
    masks: Bools = array("samples", "mask_width")
    active: Bools = array("samples")
    ended: Bools = array("samples")
    sampled: Floats = array("samples", "heads")  # uniform noise, which acting turns into the sample
    log_probs: Floats = array("samples")
    old_values: Floats = array("samples")
    rewards: Floats = array("samples")
    final_values: Floats = array("samples")
    last_values: Floats = array("rows")
    advantages: Floats = array("samples")
    returns: Floats = array("samples")
    sample_weights: Floats = array("samples")
    anchor_probs: Floats = array("anchor_samples", "anchor_width")  # with the heads side by side
    anchor_entropy: Floats = array("anchor_samples")

    next_task: Words = array(1)  # a group or a layer, which the first free thread takes
    failure: Words = array(4)  # of an env's kernel: how many, and one's index, status and exception
    cycles: Words = array("shards", 8)  # in the env, and in all; a cache line each

    sample_ids: Words = array("shards", "tile_size")  # the rows of `obs` in a tile
    env_rows: Words = array("shards", "tile_size")
    activations: Floats = array("shards", "activation_size")
    deltas: Floats = array("shards", "activation_size")  # the loss's gradients by `activations`
    slot_inputs: Floats = array("shards", "slot_input_size")
    slot_ids: Ints = array("shards", "slot_id_size")
    saved_slots: Floats = array("shards", "saved_size")
    argmax: Ints = array("shards", "argmax_size")
    first_choice: Ints = array("shards", "tile_size")  # of each sample, and then their count
    choice_slots: Ints = array("shards", "choice_size")
    choice_owners: Ints = array("shards", "choice_size")
    softmax: Floats = array("shards", 3, "logit_size")
    packed_gradient: Floats = array("shards", "packed_gradient_size")
    shard_sums: Floats = array("shards", "shard_sum_size")  # of the flat gradient, then the rest
    moment_sums: Doubles = array("shards", 3, "moment_size")
    newton_schulz: Floats = array("shards", 4, "muon_size")


class State(Buffers):
    """Those, and arrays that the env lends."""

    env_obs: Floats = array("rows", "obs_width")
    env_final_obs: Floats = array("rows", "obs_width")
    env_mask: Bools = array("rows", "mask_width")
    env_active: Bools = array("rows")
    env_reward: Floats = array("rows")
    env_terminated: Bools = array("rows")
    env_truncated: Bools = array("rows")
    env_action: Floats = array("rows", "heads")


@stage
def part_at(model: Model, index: int) -> StoredPart:
    at = model.parts[index]
    return StoredPart(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7])


@stage
def encoder_at(model: Model, index: int) -> Encoder:
    at = model.encoders[index]
    return Encoder(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7])


@stage
def layer_at(model: Model, index: int) -> Layer:
    at = model.layers[index]
    first = at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]
    second = at[8], at[9], at[10], at[11], at[12], at[13], at[14], at[15]
    return Layer(*(first + second))
