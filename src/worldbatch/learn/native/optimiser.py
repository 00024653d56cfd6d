"""Muon and Adam, layer by layer, and the packing of weights for the matrix products."""

import math

from numpy import float32 as f32

from worldbatch.jit import atomics, simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.learn import ppo
from worldbatch.learn.native import linalg
from worldbatch.learn.native.linalg import Matrix, from_row, matrix_at, transposed
from worldbatch.learn.native.tables import Layer, Model, State, layer_at

_BETA1 = f32(ppo.BETA1)
_BETA2 = f32(ppo.BETA2)
_EPSILON = f32(ppo.EPSILON)
_A, _B, _C = map(f32, ppo.NEWTON_SCHULZ_COEFFICIENTS)
_NEWTON_SCHULZ_STEPS = ppo.NEWTON_SCHULZ_STEPS
_TINY = f32(1e-30)  # a dead unit's averages would decay into subnormal numbers, which are slow


@stage
def _moving_average(average: Vec, value: Vec, beta: Vec) -> Vec:
    average += (f32(1) - beta) * (value - average)
    return average if abs(average) > _TINY else f32(0)


@stage
def _update_moments(state: State, first: int, count: int) -> None:
    gradient = state.gradient[first:]
    momentum = state.momentum[first:]
    variance = state.variance[first:]
    for at in range(count):
        momentum[at] = _moving_average(momentum[at], gradient[at], _BETA1)
        variance[at] = _moving_average(variance[at], gradient[at] * gradient[at], _BETA2)


@stage
def _adam(model: Model, state: State, first: int, count: int) -> None:
    weights = state.weights[first:]
    momentum = state.momentum[first:]
    variance = state.variance[first:]
    rate = model.adam_rate[0]
    correction = model.variance_correction[0]
    for at in range(count):
        weights[at] -= rate * momentum[at] / (math.sqrt(variance[at] * correction) + _EPSILON)


@stage
def _gram(out: Matrix, tall: Matrix, rows: int, columns: int) -> None:
    """out = tallᵀ tall. It is symmetric, so only the tiles of its upper half are computed."""
    linalg.fill_zeros(out.numbers, linalg.padded_rows(columns) * out.pitch)
    panel = 2 * simd.width()
    for column in range(0, columns, panel):
        above = min(column + panel, columns)
        right = linalg.from_column(tall, column)
        linalg.multiply_add(
            linalg.from_column(out, column), transposed(tall), right, above, rows, panel
        )
    for row in range(columns):
        lower = from_row(out, row).numbers
        for column in range(row - row % panel):
            lower[column] = linalg.entry(out.numbers, column * out.pitch + row)


@stage
def _newton_schulz(scratch: Floats, rows: int, columns: int) -> Matrix:
    """Orthogonalise the tall matrix in `scratch[0]`, whose norm is at most 1, and return it.

    Each step is X = X (a I + b G + c G²) with G = Xᵀ X.
    """
    x = matrix_at(scratch[0], 0, columns)
    following = matrix_at(scratch[1], 0, columns)
    gram = matrix_at(scratch[2], 0, columns)
    polynomial = matrix_at(scratch[3], 0, columns)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        _gram(gram, x, rows, columns)
        _gram(polynomial, gram, columns, columns)
        for at in range(columns * gram.pitch):
            polynomial.numbers[at] = _B * gram.numbers[at] + _C * polynomial.numbers[at]
        for row in range(columns):
            polynomial.numbers[row * gram.pitch + row] += _A
        linalg.fill_zeros(following.numbers, linalg.padded_rows(rows) * x.pitch)
        linalg.multiply_add(following, x, polynomial, rows, columns, columns)
        x, following = following, x
    return x


@stage
def _like_weights(tall: Matrix, layer: Layer) -> Matrix:
    return tall if layer.outputs >= layer.inputs else transposed(tall)


@stage
def _muon(model: Model, state: State, shard: int, layer: Layer) -> None:
    rows = max(layer.outputs, layer.inputs)
    columns = min(layer.outputs, layer.inputs)
    scratch = state.newton_schulz[shard]
    tall = matrix_at(scratch[0], 0, columns)
    size = linalg.padded_rows(rows) * tall.pitch
    linalg.fill_zeros(tall.numbers, size)
    nesterov = _like_weights(tall, layer)
    for output in range(layer.outputs):
        gradient = state.gradient[layer.parameters + output * layer.inputs :]
        momentum = state.momentum[layer.parameters + output * layer.inputs :]
        target = from_row(nesterov, output).numbers
        for at in range(layer.inputs):
            target[at * nesterov.stride] = gradient[at] + _BETA1 * (momentum[at] - gradient[at])
    shrinkage = f32(1) / (math.sqrt(linalg.dot(tall.numbers, tall.numbers, size)) + _EPSILON)
    for at in range(size):
        tall.numbers[at] *= shrinkage

    direction = _like_weights(_newton_schulz(scratch, rows, columns), layer)
    gain = f32(math.sqrt(max(1, layer.outputs / layer.inputs)))
    rate = model.muon_rate[0]
    for output in range(layer.outputs):
        weights = state.weights[layer.parameters + output * layer.inputs :]
        source = from_row(direction, output).numbers
        for at in range(layer.inputs):
            step = gain * linalg.entry(source, at * direction.stride)
            weights[at] -= rate * (step + model.weight_decay * weights[at])


@stage
def _pack_layer(state: State, layer: Layer) -> None:
    flat = state.weights[layer.parameters :]
    matrix = matrix_at(state.packed, layer.matrix, layer.inputs)
    for output in range(layer.outputs):
        linalg.copy(from_row(matrix, output).numbers, flat[output * layer.inputs :], layer.inputs)
    linalg.copy(state.packed[layer.bias :], flat[layer.outputs * layer.inputs :], layer.outputs)
    turned = matrix_at(state.packed_transposed, layer.transposed, layer.outputs)
    for column in range(layer.inputs):
        target = from_row(turned, column).numbers
        for output in range(layer.outputs):
            target[output] = linalg.entry(matrix.numbers, output * matrix.pitch + column)


@stage
def pack_weights(model: Model, state: State, shard: int) -> None:
    while True:
        index = atomics.add(state.next_task, 0, 1)
        if index >= len(model.layers):
            break
        _pack_layer(state, layer_at(model, index))


@stage
def apply_gradient(model: Model, state: State, shard: int) -> None:
    """Take the step that `Learner.step` describes. Threads share out the layers."""
    if shard == 0 and model.is_continuous:
        _update_moments(state, 0, len(model.action_low))
        _adam(model, state, 0, len(model.action_low))
    while True:
        task = atomics.add(state.next_task, 0, 1)
        if task >= len(model.layers):
            break
        layer = layer_at(model, model.layers_by_cost[task])
        size = layer.outputs * layer.inputs
        _update_moments(state, layer.parameters, size + layer.outputs)
        if layer.uses_muon:
            _muon(model, state, shard, layer)
        else:
            _adam(model, state, layer.parameters, size)
        _adam(model, state, layer.parameters + size, layer.outputs)
        _pack_layer(state, layer)
