"""The policy's distribution for one sample of a tile: categorical heads, or a diagonal Gaussian.

Each draws by the inverse CDF from uniform noise, as the torch learner's does.
"""

import math
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.jit.trig import exp
from worldbatch.learn.native import linalg
from worldbatch.learn.native.network import action_of_slot, outputs_of
from worldbatch.learn.native.tables import Model, State, layer_at, part_at
from worldbatch.learn.network_spec import MASKED_LOGIT

_MASKED = f32(MASKED_LOGIT)
_HALF_LOG_TAU = f32(math.log(math.tau) / 2)
_LEAST_NOISE = f32(2**-24)
_LARGEST = f32(3.4028235e38)
# Polynomials of erfinv(x) / x, the highest power first (Giles, 2010).
_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_TAIL = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


class Softmax(NamedTuple):
    """Of one sample, with its heads side by side. A choice's place is its slot."""

    logits: Floats
    log_probs: Floats
    probs: Floats


class Evaluation(NamedTuple):
    log_prob: Vec
    entropy: Vec
    anchor_kl: Vec


@stage
def finite(value: Vec) -> Vec:
    """Return 0 for a NaN, and the largest float32 for an inf."""
    return min(max(value, -_LARGEST), _LARGEST) if value == value else f32(0)


@stage
def _normal_quantile(uniform: Vec) -> Vec:
    """The inverse of the standard normal CDF, √2 erfinv(2u - 1)."""
    uniform = max(uniform, _LEAST_NOISE)
    w: Vec = -math.log(f32(4) * uniform * (f32(1) - uniform))
    coefficients = _CENTRE if w < 5 else _TAIL
    w = w - f32(2.5) if w < 5 else math.sqrt(w) - f32(3)
    ratio = f32(0)
    for coefficient in coefficients:
        ratio = ratio * w + f32(coefficient)
    return f32(math.sqrt(2)) * ratio * (f32(2) * uniform - f32(1))


@stage
def _head_size(model: Model, head: int) -> int:
    if model.has_choices:
        return part_at(model, model.choices_part).slots
    return int(model.action_high[head] - model.action_low[head]) + 1


@stage
def _softmax_of(state: State, shard: int) -> Softmax:
    return Softmax(state.softmax[shard, 0], state.softmax[shard, 1], state.softmax[shard, 2])


@stage
def _normalise_head(softmax: Softmax, first: int, end: int) -> None:
    top = softmax.logits[first]
    for at in range(first, end):
        top = max(top, linalg.entry(softmax.logits, at))
    sums = simd.full(f32(0))
    for at in range(first, end, simd.width()):
        powers = exp(simd.load(softmax.logits, at) - top)
        powers = simd.select(simd.indices(at) < end, powers, f32(0))
        simd.store(softmax.probs, at, powers)
        sums += powers
    total = simd.float_total(sums)
    log_total = math.log(total)
    for at in range(first, end, simd.width()):
        simd.store(softmax.probs, at, simd.load(softmax.probs, at) * (f32(1) / total))
        simd.store(softmax.log_probs, at, simd.load(softmax.logits, at) - top - log_total)


@stage
def _masked_softmax(model: Model, state: State, shard: int, sample: int) -> Softmax:
    """Apply invalid action masking, and then a softmax to each head."""
    softmax = _softmax_of(state, shard)
    outputs = outputs_of(model, state.activations[shard], model.policy_layer)
    if model.has_choices:
        for slot in range(_head_size(model, 0)):
            softmax.logits[slot] = _MASKED
        first_choice = state.first_choice[shard]
        for choice in range(first_choice[sample], first_choice[sample + 1]):
            logit = outputs.numbers[choice * outputs.pitch]
            softmax.logits[state.choice_slots[shard, choice]] = logit
    else:
        logits = linalg.from_row(outputs, sample).numbers
        linalg.copy(softmax.logits, logits, layer_at(model, model.policy_layer).outputs)
        mask = state.masks[state.sample_ids[shard, sample]]
        for at in range(len(mask)):
            softmax.logits[at] = logits[at] if mask[at] else _MASKED
    first = 0
    for head in range(len(model.action_low)):
        end = first + _head_size(model, head)
        _normalise_head(softmax, first, end)
        first = end
    return softmax


@stage
def _draw(softmax: Softmax, first: int, end: int, uniform: Vec, is_deterministic: bool) -> int:
    """Return a legal place of a head even if its logits are NaN, or any place if none is legal."""
    drawn = -1
    cumulative = f32(0)
    for at in range(max(first, 0), end):
        if softmax.logits[at] == _MASKED:
            continue
        if is_deterministic:
            if drawn < 0 or softmax.logits[at] > softmax.logits[drawn]:
                drawn = at
        elif drawn < 0 or softmax.probs[at] > 0:
            drawn = at
            cumulative += softmax.probs[at]
            if cumulative >= f32(1) - uniform:
                break
    if drawn >= 0:
        return drawn
    if is_deterministic:
        return first
    return min(first + int((f32(1) - uniform) * f32(end - first)), end - 1)


@stage
def _act_categorical(model: Model, state: State, shard: int, sample: int, action: Floats) -> Vec:
    sample_id = state.sample_ids[shard, sample]
    softmax = _masked_softmax(model, state, shard, sample)
    log_prob = f32(0)
    first = 0
    for head in range(len(action)):
        end = first + _head_size(model, head)
        drawn = _draw(
            softmax, first, end, state.sampled[sample_id, head], model.is_deterministic[0]
        )
        log_prob += softmax.log_probs[drawn]
        state.sampled[sample_id, head] = drawn - first
        action[head] = model.action_low[head] + f32(drawn - first)
        if model.has_choices:
            named = action_of_slot(state, part_at(model, model.choices_part), sample_id, drawn)
            action[head] = int(min(max(named, model.action_low[head]), model.action_high[head]))
        first = end
    return log_prob


@stage
def _act_gaussian(model: Model, state: State, shard: int, sample: int, action: Floats) -> Vec:
    """Rescale [-1, 1] to an action's bounds, if it has both, and clip to them."""
    sample_id = state.sample_ids[shard, sample]
    means = linalg.from_row(
        outputs_of(model, state.activations[shard], model.policy_layer), sample
    ).numbers
    log_prob = f32(0)
    for head in range(len(action)):
        z = (
            f32(0)
            if model.is_deterministic[0]
            else _normal_quantile(state.sampled[sample_id, head])
        )
        log_std = state.weights[head]
        state.sampled[sample_id, head] = means[head] + math.exp(log_std) * z
        log_prob -= f32(0.5) * z * z + log_std + _HALF_LOG_TAU
        value = finite(state.sampled[sample_id, head])
        low = model.action_low[head]
        high = model.action_high[head]
        if high - low <= _LARGEST:
            value = low + (value + f32(1)) * f32(0.5) * (high - low)
        action[head] = min(max(value, low), high)
    return log_prob


@stage
def act(model: Model, state: State, shard: int, sample: int, action: Floats) -> Vec:
    """Turn a sample's noise into its draw, write a valid action, and return its log probability."""
    if model.is_continuous:
        return _act_gaussian(model, state, shard, sample, action)
    return _act_categorical(model, state, shard, sample, action)


@stage
def _head_entropy(softmax: Softmax, first: int, end: int) -> Vec:
    terms = simd.full(f32(0))
    for at in range(first, end, simd.width()):
        term = simd.load(softmax.probs, at) * simd.load(softmax.log_probs, at)
        terms -= simd.select(simd.indices(at) < end, term, f32(0))
    return simd.float_total(terms)


@stage
def store_as_anchor(model: Model, state: State, shard: int, sample: int) -> None:
    """Write a sample's `anchor_probs` and `anchor_entropy` from this network's own outputs."""
    sample_id = state.sample_ids[shard, sample]
    softmax = _masked_softmax(model, state, shard, sample)
    width = state.anchor_probs.shape[1]
    for at in range(width):
        state.anchor_probs[sample_id, at] = softmax.probs[at]
    state.anchor_entropy[sample_id] = _head_entropy(softmax, 0, width)


@stage
def _anchor_kl(state: State, softmax: Softmax, sample_id: int) -> Vec:
    """KL(q || p) = -Σ q log p - H(q), over all heads."""
    cross_entropy = f32(0)
    for at in range(state.anchor_probs.shape[1]):
        cross_entropy -= state.anchor_probs[sample_id, at] * softmax.log_probs[at]
    divergence: Vec = cross_entropy - state.anchor_entropy[sample_id]
    return divergence


@stage
def evaluate(model: Model, state: State, shard: int, sample: int) -> Evaluation:
    """Return the present policy's view of what a sample drew."""
    sample_id = state.sample_ids[shard, sample]
    drawn = state.sampled[sample_id]
    log_prob = f32(0)
    entropy = f32(0)
    if model.is_continuous:
        outputs = outputs_of(model, state.activations[shard], model.policy_layer)
        means = linalg.from_row(outputs, sample).numbers
        for head in range(len(drawn)):
            log_std = state.weights[head]
            z = (drawn[head] - means[head]) * math.exp(-log_std)
            log_prob -= f32(0.5) * z * z + log_std + _HALF_LOG_TAU
            entropy += log_std + _HALF_LOG_TAU + f32(0.5)
        return Evaluation(log_prob, entropy, f32(0))
    softmax = _masked_softmax(model, state, shard, sample)
    first = 0
    for head in range(len(drawn)):
        end = first + _head_size(model, head)
        log_prob += softmax.log_probs[first + int(drawn[head])]
        entropy += _head_entropy(softmax, first, end)
        first = end
    anchor_kl = _anchor_kl(state, softmax, sample_id) if model.anchor_weight else f32(0)
    return Evaluation(log_prob, entropy, anchor_kl)


@stage
def _gaussian_backward(
    model: Model, state: State, shard: int, sample: int, grad: Evaluation
) -> None:
    """With z = (a - μ) / s: d log p / dμ = z / s, d log p / d log s = z² - 1, dH / d log s = 1."""
    drawn = state.sampled[state.sample_ids[shard, sample]]
    means = linalg.from_row(
        outputs_of(model, state.activations[shard], model.policy_layer), sample
    ).numbers
    deltas = linalg.from_row(
        outputs_of(model, state.deltas[shard], model.policy_layer), sample
    ).numbers
    for head in range(len(drawn)):
        precision = math.exp(-state.weights[head])
        z = (drawn[head] - means[head]) * precision
        deltas[head] = grad.log_prob * z * precision
        state.shard_sums[shard, head] += grad.log_prob * (z * z - f32(1)) + grad.entropy


@stage
def _categorical_backward(
    model: Model, state: State, shard: int, sample: int, grad: Evaluation
) -> None:
    """For logit j: d log p(a) = [j = a] - p(j), and dH = -p(j) (log p(j) + H).

    With the anchor q, dKL(q || p) = p(j) - q(j).
    """
    sample_id = state.sample_ids[shard, sample]
    drawn = state.sampled[sample_id]
    softmax = _softmax_of(state, shard)
    grad_logits = softmax.probs  # which they replace
    first = 0
    for head in range(len(drawn)):
        end = first + _head_size(model, head)
        entropy = _head_entropy(softmax, first, end)
        for at in range(max(first, 0), end):
            factor = grad.log_prob + grad.entropy * (softmax.log_probs[at] + entropy)
            grad_logits[at] = softmax.probs[at] * (grad.anchor_kl - factor)
        grad_logits[first + int(drawn[head])] += grad.log_prob
        first = end
    if model.anchor_weight:
        for at in range(first):
            grad_logits[at] -= grad.anchor_kl * state.anchor_probs[sample_id, at]
    deltas = outputs_of(model, state.deltas[shard], model.policy_layer)
    if model.has_choices:
        first_choice = state.first_choice[shard]
        for choice in range(first_choice[sample], first_choice[sample + 1]):
            deltas.numbers[choice * deltas.pitch] = grad_logits[state.choice_slots[shard, choice]]
    else:
        own = linalg.from_row(deltas, sample).numbers
        for at in range(first):
            own[at] = f32(0) if softmax.logits[at] == _MASKED else grad_logits[at]


@stage
def backward(model: Model, state: State, shard: int, sample: int, grad: Evaluation) -> None:
    """Write the policy head's deltas, from the loss's derivatives by what `evaluate` just gave."""
    if model.is_continuous:
        _gaussian_backward(model, state, shard, sample, grad)
    else:
        _categorical_backward(model, state, shard, sample, grad)
