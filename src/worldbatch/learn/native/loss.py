"""A shard's work on its part of a minibatch: PPO's loss and gradient, an anchor, or the moments."""

import math

import numpy as np
from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.stage import stage
from worldbatch.learn.native import distributions, linalg, network
from worldbatch.learn.native.distributions import Evaluation
from worldbatch.learn.native.tables import SHARD_SUMS, Model, Output, State, layer_at, part_at

_BOTH = (Output.POLICY | Output.VALUE).value


@stage
def _sample_loss(model: Model, state: State, shard: int, sample: int) -> None:
    """Add a sample's metrics, and write the heads' deltas. `Learner.loss_sums` has the loss."""
    sample_id = state.sample_ids[shard, sample]
    weight = state.sample_weights[sample_id]
    advantage = state.advantages[sample_id]
    now = distributions.evaluate(model, state, shard, sample)
    log_ratio = now.log_prob - state.log_probs[sample_id]
    ratio = math.exp(log_ratio)
    clipped_ratio = min(max(ratio, f32(1) - model.clip), f32(1) + model.clip)
    is_capped = clipped_ratio * advantage < ratio * advantage
    policy_loss = -advantage * (clipped_ratio if is_capped else ratio)
    grad_log_prob = f32(0) if is_capped else weight * policy_loss
    grad_entropy = -weight * model.entropy_weight[0]
    grad = Evaluation(grad_log_prob, grad_entropy, weight * model.anchor_weight)
    distributions.backward(model, state, shard, sample, grad)

    values = network.outputs_of(model, state.activations[shard], model.value_layer)
    error = values.numbers[sample * values.pitch] - state.returns[sample_id]
    deltas = network.outputs_of(model, state.deltas[shard], model.value_layer)
    deltas.numbers[sample * deltas.pitch] = f32(2) * weight * model.value_weight * error

    extra_loss = f32(0)
    approx_kl = ratio - f32(1) - log_ratio
    is_clipped = f32(ratio != clipped_ratio)
    terms = policy_loss, error * error, extra_loss, now.anchor_kl, now.entropy
    metrics = (*terms, approx_kl, is_clipped, f32(1))
    for index in range(SHARD_SUMS):
        state.shard_sums[shard, len(state.weights) + index] += weight * metrics[index]


@stage
def _unpack_gradient(model: Model, state: State, shard: int) -> None:
    packed = state.packed_gradient[shard]
    for index in range(len(model.layers)):
        layer = layer_at(model, index)
        flat = state.shard_sums[shard, layer.parameters :]
        matrix = linalg.matrix_at(packed, layer.matrix, layer.inputs)
        for row in range(layer.outputs):
            linalg.copy(
                flat[row * layer.inputs :], linalg.from_row(matrix, row).numbers, layer.inputs
            )
        linalg.copy(flat[layer.outputs * layer.inputs :], packed[layer.bias :], layer.outputs)


@stage
def sum_losses(model: Model, state: State, shard: int) -> None:
    """Fill a shard's `shard_sums`, unless it has no sample."""
    first = model.minibatch_bounds[shard]
    end = model.minibatch_bounds[shard + 1]
    if first == end:
        return
    linalg.fill_zeros(state.packed_gradient[shard], state.packed_gradient.shape[1])
    linalg.fill_zeros(state.shard_sums[shard], state.shard_sums.shape[1])
    for start in range(first, end, model.tile):
        count = min(end - start, model.tile)
        for sample in range(count):
            state.sample_ids[shard, sample] = model.minibatch[start + sample]
        network.forward(model, state, shard, count, _BOTH, True)
        network.clear_deltas(model, state, shard, count)
        for sample in range(count):
            # Shuffled samples come from main memory, so the next tile's are fetched meanwhile.
            upcoming = model.minibatch[min(start + model.tile + sample, end - 1)]
            for column in range(0, state.obs.shape[1], linalg.CACHE_LINE):
                simd.prefetch(state.obs, (upcoming, column))
            _sample_loss(model, state, shard, sample)
        network.backward(model, state, shard, count)
    _unpack_gradient(model, state, shard)


@stage
def run_anchor(model: Model, state: State, shard: int) -> None:
    """Run the anchor, whose tables these are, on a shard's samples of the learner's rollout."""
    end = model.minibatch_bounds[shard + 1]
    for start in range(model.minibatch_bounds[shard], end, model.tile):
        count = min(end - start, model.tile)
        for sample in range(count):
            state.sample_ids[shard, sample] = model.minibatch[start + sample]
        network.forward(model, state, shard, count, Output.POLICY.value, False)
        for sample in range(count):
            distributions.store_as_anchor(model, state, shard, sample)


@stage
def sum_moments(model: Model, state: State, shard: int) -> None:
    """Sum 1, x and x² for each feature, over the filled slots of a shard's samples."""
    sums = state.moment_sums[shard]
    for column in range(sums.shape[1]):
        for power in range(len(sums)):
            sums[power, column] = 0
    for at in range(model.minibatch_bounds[shard], model.minibatch_bounds[shard + 1]):
        sample_id = model.minibatch[at]
        for index in range(len(model.parts)):
            part = part_at(model, index)
            count = (
                network.filled_slots(state, shard, part, sample_id).filled if part.has_slots else 1
            )
            raw = state.obs[sample_id, part.column :]
            for feature in range(part.inputs):
                total = 0.0
                squares = 0.0
                for slot in range(part.slots):
                    value = np.float64(linalg.entry(raw, feature * part.slots + slot))
                    total += value
                    squares += value * value
                sums[0, part.moments + feature] += count
                sums[1, part.moments + feature] += total
                sums[2, part.moments + feature] += squares
