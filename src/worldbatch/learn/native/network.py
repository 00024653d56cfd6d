"""The forward and backward passes of the encoders and MLPs, over a tile that stays in the cache.

A tile is the first `count` of a shard's `sample_ids`.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.learn.native import linalg, slots
from worldbatch.learn.native.linalg import Activation, Matrix, from_row, matrix_at, transposed
from worldbatch.learn.native.slots import FilledSlots, PoolArgmax
from worldbatch.learn.native.tables import (
    Encoder,
    Layer,
    Model,
    Role,
    State,
    StoredPart,
    encoder_at,
    layer_at,
    part_at,
)


@stage
def outputs_of(model: Model, numbers: Floats, layer_index: int) -> Matrix:
    """Return a layer's outputs in a shard's `activations`, or their gradients in its `deltas`."""
    layer = layer_at(model, layer_index)
    return matrix_at(numbers, layer.target, layer.outputs)


@stage
def saved_pitch(inputs: int) -> int:
    return linalg.round_up(inputs, simd.PADDING)


@stage
def argmax_pitch(channels: int) -> int:
    return linalg.round_up(channels, 2 * simd.PADDING)


@stage
def filled_slots(state: State, shard: int, part: StoredPart, sample_id: int) -> FilledSlots:
    moments = slice(part.moments, part.moments + part.inputs)
    return slots.normalise_slots(
        state.obs[sample_id, part.column :],
        part.features,
        part.slots,
        state.mean[moments],
        state.scale[moments],
        state.slot_inputs[shard],
        state.slot_ids[shard],
    )


@stage
def _argmax_of(
    state: State, shard: int, encoder: Encoder, part: StoredPart, channels: int, sample: int
) -> PoolArgmax:
    pitch = saved_pitch(part.inputs)
    saved = state.saved_slots[shard, encoder.saved + sample * (1 + part.slots) * pitch :]
    argmax = state.argmax[shard, encoder.argmax + sample * argmax_pitch(channels) :]
    return PoolArgmax(Matrix(saved, pitch, 1), argmax)


@stage
def _encode_vector(state: State, shard: int, part: StoredPart, target: Matrix, count: int) -> None:
    for sample in range(count):
        obs = state.obs[state.sample_ids[shard, sample]]
        for at in range(0, part.inputs, simd.width()):
            mean = simd.load(state.mean, part.moments + at)
            scale = simd.load(state.scale, part.moments + at)
            values = slots.normalised(simd.load(obs, part.column + at), mean, scale)
            simd.store(target.numbers, sample * target.pitch + at, values)


@stage
def _encode_set(
    model: Model, state: State, shard: int, encoder: Encoder, count: int, saves: bool
) -> None:
    part = part_at(model, encoder.part)
    layer = layer_at(model, encoder.layer)
    target = matrix_at(state.activations[shard], encoder.target, encoder.target_width)
    weights = matrix_at(state.packed_transposed, layer.transposed, layer.outputs)
    bias = state.packed[layer.bias :]
    for sample in range(count):
        filled = filled_slots(state, shard, part, state.sample_ids[shard, sample])
        pooled = from_row(target, sample).numbers
        if saves:
            kept = _argmax_of(state, shard, encoder, part, layer.outputs, sample)
            slots.pool_and_save(filled, weights, bias, layer.outputs, pooled, kept)
        else:
            slots.pool(filled, weights, bias, layer.outputs, pooled)


@stage
def action_of_slot(state: State, part: StoredPart, sample_id: int, slot: int) -> f32:
    action: f32 = state.obs[sample_id, part.column + part.inputs * part.slots + slot]
    return action


@stage
def _list_choices(state: State, shard: int, part: StoredPart, target: Matrix, count: int) -> None:
    """Give each filled slot that the mask allows a row of `target`."""
    actions = state.masks.shape[1]
    listed = 0
    for sample in range(count):
        sample_id = state.sample_ids[shard, sample]
        state.first_choice[shard, sample] = listed
        filled = filled_slots(state, shard, part, sample_id)
        for index in range(filled.filled):
            slot = filled.ids[index]
            action = action_of_slot(state, part, sample_id, slot)
            if actions and not (0 <= action < actions and state.masks[sample_id, int(action)]):
                continue
            slots.copy_slot(filled, slot, from_row(target, listed).numbers)
            state.choice_slots[shard, listed] = slot
            state.choice_owners[shard, listed] = sample
            listed += 1
    state.first_choice[shard, count] = listed


@stage
def _rows_of(state: State, shard: int, layer: Layer, count: int) -> int:
    return int(state.first_choice[shard, count]) if layer.is_per_choice else count


@stage
def _linear_forward(state: State, shard: int, layer: Layer, rows: int) -> None:
    """y = activation(x Wᵀ + b)."""
    activations = state.activations[shard]
    x = matrix_at(activations, layer.source, layer.source_width)
    y = matrix_at(activations, layer.target, layer.outputs)
    context = matrix_at(activations, layer.context, layer.outputs)
    for row in range(rows):
        for at in range(0, layer.outputs, 2 * simd.width()):
            for column in at, at + simd.width():
                bias = simd.load(state.packed, layer.bias + column)
                simd.store(y.numbers, row * y.pitch + column, bias)
        if layer.has_context:
            owner = state.choice_owners[shard, row]
            linalg.add_to(from_row(y, row).numbers, from_row(context, owner).numbers, layer.outputs)
    # The last tile sums into rows past the end too, where junk would otherwise pile up.
    linalg.fill_zeros(from_row(y, rows).numbers, (linalg.padded_rows(rows) - rows) * y.pitch)
    if layer.outputs == 1:
        for row in range(rows):
            product = linalg.dot(
                state.packed[layer.matrix :], from_row(x, row).numbers, layer.inputs
            )
            y.numbers[row * y.pitch] += product
    else:
        weights = matrix_at(state.packed_transposed, layer.transposed, layer.outputs)
        linalg.multiply_add(y, x, weights, rows, layer.inputs, layer.outputs)
    if layer.activation != Activation.NONE:
        for row in range(rows):
            for at in range(row * y.pitch, row * y.pitch + layer.outputs, simd.width()):
                values = linalg.activated(simd.load(y.numbers, at), layer.activation)
                simd.store(y.numbers, at, values)


@stage(inline=False)
def forward(model: Model, state: State, shard: int, count: int, wanted: int, saves: bool) -> None:
    """Compute the `wanted` outputs of a tile. With `saves`, `backward` may follow."""
    for index in range(len(model.encoders)):
        encoder = encoder_at(model, index)
        if encoder.needed_for & wanted:
            part = part_at(model, encoder.part)
            target = matrix_at(state.activations[shard], encoder.target, encoder.target_width)
            if encoder.role == Role.VECTOR:
                _encode_vector(state, shard, part, target, count)
            elif encoder.role == Role.SET:
                _encode_set(model, state, shard, encoder, count, saves)
            elif encoder.role == Role.CHOICES:
                _list_choices(state, shard, part, target, count)
    for index in range(len(model.layers)):
        layer = layer_at(model, index)
        if layer.needed_for & wanted:
            _linear_forward(state, shard, layer, _rows_of(state, shard, layer, count))


@stage
def clear_deltas(model: Model, state: State, shard: int, count: int) -> None:
    """Zero the gradients of a tile's activations, to which the loss and `backward` add."""
    for index in range(len(model.layers)):
        layer = layer_at(model, index)
        if layer.needed_for:
            rows = linalg.padded_rows(_rows_of(state, shard, layer, count))
            deltas = state.deltas[shard]
            linalg.fill_zeros(deltas[layer.target :], rows * linalg.pitch_of(layer.outputs))
            if layer.first_delta < layer.inputs:
                size = rows * linalg.pitch_of(layer.source_width)
                linalg.fill_zeros(deltas[layer.source :], size)


@stage
def _linear_backward(state: State, shard: int, layer: Layer, rows: int) -> None:
    """With d = dy · activation'(y): dW += dᵀ x, db += Σ d and dx += d W."""
    x = matrix_at(state.activations[shard], layer.source, layer.source_width)
    y = matrix_at(state.activations[shard], layer.target, layer.outputs)
    deltas = state.deltas[shard]
    d = matrix_at(deltas, layer.target, layer.outputs)
    gradient = state.packed_gradient[shard]
    for column in range(0, layer.outputs, simd.width()):
        total = simd.load(gradient, layer.bias + column)
        for row in range(rows):
            at = row * y.pitch + column
            slope = linalg.slope(simd.load(y.numbers, at), layer.activation)
            delta = simd.load(d.numbers, at) * slope
            simd.store(d.numbers, at, delta)
            total += delta
        simd.store(gradient, layer.bias + column, total)
    if layer.has_context:
        context = matrix_at(deltas, layer.context, layer.outputs)
        for row in range(rows):
            owner = state.choice_owners[shard, row]
            linalg.add_to(from_row(context, owner).numbers, from_row(d, row).numbers, layer.outputs)
    grad_weights = matrix_at(gradient, layer.matrix, layer.inputs)
    linalg.multiply_add(grad_weights, transposed(d), x, layer.outputs, rows, layer.inputs)
    dx = matrix_at(deltas, layer.source + layer.first_delta, layer.source_width)
    weights = matrix_at(state.packed, layer.matrix + layer.first_delta, layer.inputs)
    linalg.multiply_add(dx, d, weights, rows, layer.outputs, layer.inputs - layer.first_delta)


@stage
def _set_backward(model: Model, state: State, shard: int, encoder: Encoder, count: int) -> None:
    part = part_at(model, encoder.part)
    layer = layer_at(model, encoder.layer)
    deltas = matrix_at(state.deltas[shard], encoder.target, encoder.target_width)
    gradient = state.packed_gradient[shard]
    grad_weights = matrix_at(gradient, layer.matrix, layer.inputs)
    for sample in range(count):
        slots.add_pool_gradient(
            _argmax_of(state, shard, encoder, part, layer.outputs, sample),
            from_row(deltas, sample).numbers,
            layer.inputs,
            layer.outputs,
            grad_weights,
            gradient[layer.bias :],
        )


@stage
def backward(model: Model, state: State, shard: int, count: int) -> None:
    """Backpropagate the heads' deltas, and add to the shard's `packed_gradient`."""
    for index in range(len(model.layers) - 1, -1, -1):
        layer = layer_at(model, index)
        if layer.needed_for:
            _linear_backward(state, shard, layer, _rows_of(state, shard, layer, count))
    for index in range(len(model.encoders)):
        encoder = encoder_at(model, index)
        if encoder.role == Role.SET:
            _set_backward(model, state, shard, encoder, count)
