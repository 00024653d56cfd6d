"""Proximal policy optimisation (PPO; Schulman et al., 2017), with the clipped surrogate objective.

`PPO.iterate` lists the stages, which follow it in that order. A `Learner` does the arithmetic on
the network: `native` with kernels, and `pytorch` with autograd.
"""

import itertools
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.learn.config import TrainConfig
from worldbatch.learn.distributed import Distributed

if TYPE_CHECKING:
    from torch import Tensor

    from worldbatch.learn.pytorch.distributions import Distribution
    from worldbatch.learn.pytorch.networks import Agent

Array: TypeAlias = Any  # of the learner's library, NumPy or torch

# Keys of the log. CleanRL calls the last two approx_kl and clipfrac.
LOSS_METRICS = (
    *("policy_loss", "value_loss", "extra_loss", "anchor_kl", "entropy"),
    *("kl", "clipped_share"),
)
BETA1 = 0.9  # Adam's, and Muon's momentum
BETA2 = 0.99
EPSILON = 1e-8
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
_UNIFORM_FRACTION = 0.25  # of the sampling probability, which bounds the importance weights
_NORMALISER_SAMPLES = 1024  # of each rollout


class Targets(NamedTuple):
    """What the updates aim at, each `[steps, rows]`. A sample with the weight 0 is left out."""

    advantages: Array
    returns: Array
    sample_weights: Array


class Anchor(NamedTuple):
    """A fixed feed-forward policy with categorical actions, toward which the loss pulls."""

    config: TrainConfig
    weights: dict[str, NDArray[Any]]


class PPO:
    """The algorithm, on any learner. A sample's index is into the flattened `[steps, rows]`."""

    def __init__(self, learner: "Learner", config: TrainConfig, distributed: Distributed) -> None:
        self.learner = learner
        self.config = config
        self.distributed = distributed
        self.lr_scale = 1.0
        self.entropy_weight = config.entropy_weight

    def iterate(self, fraction_done: float) -> dict[str, float]:
        """Collect a rollout, learn from it, and return the metrics of the updates."""
        self.anneal(fraction_done)
        started = time.perf_counter()
        simulator_seconds = self.learner.collect()
        collected = time.perf_counter()
        with np.errstate(all="ignore"):  # `update` deals with a NaN or an inf
            targets = self.estimate_targets()
            updates = [
                self.update(minibatch, targets)
                for _ in range(self.config.epochs)
                for minibatch in self.shuffled_minibatches(targets)
            ]
            # Only now, so that the updates saw the observations as the policy did when it acted.
            self.update_normaliser()
            explained_variance = self.explained_variance(targets)

        return _means([metrics for metrics in updates if metrics]) | {
            "explained_variance": explained_variance,
            "learning_rate": self.config.learning_rate * self.lr_scale,
            "skipped_updates": updates.count(None),
            "simulator_seconds": simulator_seconds,
            "policy_seconds": collected - started - simulator_seconds,
            "update_seconds": time.perf_counter() - collected,
        }

    def anneal(self, fraction_done: float) -> None:
        """Set the learning rates, the entropy coefficient and the action std by their schedules."""
        config = self.config
        self.lr_scale = min((1 - fraction_done) / config.anneal, 1) if config.anneal else 1
        self.entropy_weight = _lerp(
            config.entropy_weight, config.final_entropy_weight, fraction_done
        )
        if config.final_action_std:
            std = _lerp(config.action_std, config.final_action_std, fraction_done)
            self.learner.set_action_std(std)

    def estimate_targets(self) -> Targets:
        """Compute GAE and the value targets, and normalise the advantages over the rollout."""
        learner = self.learner
        advantages = learner.compute_gae()
        returns = advantages + learner.values
        valid = advantages[learner.active & learner.xp.isfinite(advantages)]
        if len(valid) > 1:
            advantages = (advantages - valid.mean()) / (math.sqrt(_variance(valid)) + 1e-8)
        return Targets(advantages, returns, self.subsample(advantages))

    def subsample(self, advantages: Array) -> Array:
        """Return each sample's weight, by importance sampling on the size of its advantage.

        A sample is kept with the probability p = min(1, update_share (u + (1 - u) |A| / mean|A|)),
        where u is the uniform fraction, and then has the importance weight 1 / p. The policy and
        value gradients both grow with |A|, which is small in most steps, so this estimates them
        for less work. Samples that are dropped or not active have the weight 0.
        """
        xp = self.learner.xp
        active = self.learner.active
        fraction = self.config.update_share
        if fraction == 1:
            return xp.ones_like(advantages) * active
        sizes = abs(advantages)
        priority = sizes / ((sizes * active).sum() / int(active.sum()))
        probability = fraction * (_UNIFORM_FRACTION + (1 - _UNIFORM_FRACTION) * priority)
        probability = xp.where(probability < 1, probability, 1)  # a NaN too
        return (active & (self.learner.uniform(*active.shape) < probability)) / probability

    def shuffled_minibatches(self, targets: Targets) -> list[Array]:
        """Split the kept samples into minibatches, or whole rows if the network is recurrent."""
        kept = targets.sample_weights > 0
        indices = self._shuffled(kept.any(0) if self.learner.is_recurrent else kept)
        count = self.config.num_minibatches
        bounds = (len(indices) * part // count for part in range(count + 1))
        return [indices[first:end] for first, end in itertools.pairwise(bounds)]

    def update(self, minibatch: Array, targets: Targets) -> dict[str, float] | None:
        """Take one gradient step, with the gradient's norm clipped, and return its metrics.

        They are empty if no rank had a sample. None means that a NaN or inf skipped the step.
        """
        sums = self.learner.loss_sums(minibatch, targets, self.entropy_weight)
        sums = self.distributed.all_reduce(sums)
        *metrics, weight = sums[-len(LOSS_METRICS) - 1 :].tolist()
        if weight == 0:
            return {}
        gradient = sums[: -len(LOSS_METRICS) - 1] / weight
        norm = math.sqrt((gradient * gradient).sum())
        if not math.isfinite(norm + sum(metrics)):
            return None
        gradient *= self.config.max_gradient_norm / max(norm, self.config.max_gradient_norm)
        self.learner.step(gradient, self.lr_scale)
        means = (total / weight for total in metrics)
        return dict(zip(LOSS_METRICS, means, strict=True), gradient_norm=norm)

    def update_normaliser(self) -> None:
        """Add a random sample of the rollout's observations to the running statistics."""
        if self.config.normalise:
            samples = self._shuffled(self.learner.active)[:_NORMALISER_SAMPLES]
            self.learner.update_normaliser(samples, self.distributed.all_reduce)

    def explained_variance(self, targets: Targets) -> float:
        """Return 1 - Var(R - V) / Var(R) for the values with which the policy acted, or NaN."""
        returns = targets.returns[self.learner.active]
        if len(returns) < 2 or not (variance := _variance(returns)):
            return math.nan
        return 1 - _variance(returns - self.learner.values[self.learner.active]) / variance

    def _shuffled(self, is_kept: Array) -> Array:
        indices = self.learner.xp.argwhere(is_kept.reshape(-1))[:, 0]
        return indices[self.learner.permutation(len(indices))]


class Learner(Protocol):
    """A network with its rollout buffer and its optimiser.

    Attributes:
        xp: The library of its arrays.
        active: `[steps, rows]`, the samples of the last rollout. Other entries mean nothing.
        values: `[steps, rows]`, the critic's when the policy acted.
    """

    xp: Any
    steps: int
    is_recurrent: bool
    active: Array
    values: Array

    def collect(self) -> float:
        """Fill the rollout buffer with the env's next steps, and return the env's seconds.

        An episode that is truncated gets the value of its final observation or, if that is not
        finite, of the one before.
        """

    def compute_gae(self) -> Array:
        """Return `[steps, rows]` by generalised advantage estimation (GAE; Schulman et al., 2016).

            delta[t] = reward_scale reward[t] + gamma V(s[t+1]) - V(s[t])
            A[t] = delta[t] + gamma gae_lambda A[t+1]

        At the end of an episode A[t+1] is 0. V(s[t+1]) is then 0 after a termination, and
        bootstraps after a truncation. Steps in which a row is not active are skipped, and get 0.
        """

    def loss_sums(self, minibatch: Array, targets: Targets, entropy_weight: float) -> Array:
        """Return the weighted sums of the loss's flat gradient, of `LOSS_METRICS` and of 1.

        With the importance ratio r = pi(a|s) / pi_old(a|s), the advantage A and the return R:

            clipped surrogate = min(r A, clamp(r, 1 - clip, 1 + clip) A)
            loss = -clipped surrogate + value_weight (V(s) - R)² - entropy_weight H(pi(.|s))
                   + anchor_weight KL(anchor(.|s) || pi(.|s))

        The value loss is not clipped. r - 1 - log r estimates KL(pi_old || pi).
        """

    def step(self, gradient: Array, lr_scale: float) -> None:
        """Update the weights w with the gradient g, and both learning rates times `lr_scale`.

        m and v are moving averages of g and g², and m' and v' are those with bias correction.

        Adam (Kingma and Ba, 2015):  w -= learning_rate m' / (sqrt(v') + epsilon)
        Muon (Jordan et al., 2024):  W -= muon_rate (s newton_schulz(N) + weight_decay W)

        N = beta1 m + (1 - beta1) g is Nesterov momentum, and s = sqrt(max(1, outputs / inputs)).
        """

    def update_normaliser(self, samples: Array, all_reduce: Callable[[Array], Array]) -> None:
        """Add these samples' observations, and those of the other ranks, to the statistics."""

    def set_anchor(self, anchor: Anchor) -> None:
        """Give the loss its anchor, once. A learner with an `anchor_weight` needs one."""

    def set_action_std(self, std: float) -> None:
        """Set the standard deviation of a Gaussian policy. Any other has none."""

    def seed(self, seed: int) -> None:
        """Restart the random stream of `collect`, `uniform` and `permutation`."""

    def uniform(self, *shape: int) -> Array: ...
    def permutation(self, count: int) -> Array: ...

    # What a checkpoint holds. Its names and order are the same for every learner.
    def state_dict(self) -> Mapping[str, Array]: ...
    def load(self, weights: Any) -> None: ...
    def optimiser_state(self) -> Mapping[str, NDArray[Any]]: ...
    def load_optimiser_state(self, saved: Mapping[str, NDArray[Any]]) -> None: ...
    def recurrent_state(self) -> NDArray[np.float32]: ...
    def load_recurrent_state(self, saved: NDArray[np.float32]) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Minibatch:
    """What an extra loss sees: the samples of one update, and the agent's current outputs.

    Attributes:
        obs: Not normalised.
        samples: The actions as `distribution` drew them, before its `to_action`.
        advantages: Normalised over the rollout.
        returns: The value targets.
    """

    agent: "Agent"
    obs: "Tensor"
    samples: "Tensor"
    advantages: "Tensor"
    returns: "Tensor"
    distribution: "Distribution"
    values: "Tensor"


ExtraLoss: TypeAlias = Callable[[Minibatch], "Tensor"]


def _variance(values: Array) -> float:
    return float(((values - values.mean()) ** 2).sum()) / (len(values) - 1)


def _means(updates: list[dict[str, float]]) -> dict[str, float]:
    if not updates:
        return {}
    return {name: sum(each[name] for each in updates) / len(updates) for name in updates[0]}


def _lerp(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction
