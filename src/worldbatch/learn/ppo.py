"""Proximal policy optimisation (PPO; Schulman et al., 2017), with the clipped surrogate objective.

`PPO.iterate` lists the stages, which follow it in that order. `rollout` collects the samples, and
`optimiser` applies the gradient.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from worldbatch.learn.config import TrainConfig
from worldbatch.learn.distributions import Distribution
from worldbatch.learn.networks import Agent, RecurrentState
from worldbatch.learn.optimiser import Optimiser
from worldbatch.learn.parallel import Distributed
from worldbatch.learn.rollout import Rollout

# Keys of the log. CleanRL calls the last two approx_kl and clipfrac.
LOSS_METRICS = ("policy_loss", "value_loss", "extra_loss", "entropy", "kl", "clipped_share")
_UNIFORM_FRACTION = 0.25  # of the sampling probability, which bounds the importance weights
_NORMALISER_SAMPLES = 1024  # of each rollout


@dataclass(frozen=True)
class Minibatch:
    """What an extra loss sees: the samples of one update, and the agent's current outputs.

    Attributes:
        obs: Not normalised.
        samples: The actions as `distribution` drew them, before its `to_action`.
        advantages: Normalised over the rollout.
        returns: The value targets.
    """

    agent: Agent
    obs: Tensor
    samples: Tensor
    advantages: Tensor
    returns: Tensor
    distribution: Distribution
    values: Tensor


ExtraLoss: TypeAlias = Callable[[Minibatch], Tensor]


class PPO:
    """The learner. `advantages`, `returns` and `sample_weights` are `[steps, rows]`."""

    def __init__(
        self,
        rollout: Rollout,
        config: TrainConfig,
        distributed: Distributed,
        generator: torch.Generator,
        extra_loss: ExtraLoss | None = None,
    ) -> None:
        self.rollout = rollout
        self.agent = rollout.agent
        self.pool = rollout.pool
        self.config = config
        self.distributed = distributed
        self.generator = generator
        self.extra_loss = extra_loss
        self.optimiser = Optimiser(self.agent, config, self.pool)
        self.advantages = torch.zeros_like(rollout.values)
        self.returns = torch.zeros_like(rollout.values)
        self.sample_weights = torch.zeros_like(rollout.values)
        self.lr_scale = 1.0
        self.entropy_weight = config.entropy_weight

    def iterate(self, fraction_done: float) -> dict[str, float]:
        """Collect a rollout, learn from it, and return the metrics of the updates."""
        self.anneal(fraction_done)
        started = time.perf_counter()
        self.rollout.collect(self.generator)
        collected = time.perf_counter()
        self.estimate_advantages()
        self.subsample()
        updates = [
            self.update(minibatch)
            for _ in range(self.config.epochs)
            for minibatch in self.shuffled_minibatches()
        ]
        # Only now, so that the updates saw the observations as the policy did when it acted.
        self.update_normaliser()

        return _means([metrics for metrics in updates if metrics]) | {
            "learning_rate": self.config.learning_rate * self.lr_scale,
            "skipped_updates": updates.count(None),
            "simulator_seconds": self.rollout.simulator_seconds,
            "policy_seconds": collected - started - self.rollout.simulator_seconds,
            "update_seconds": time.perf_counter() - collected,
        }

    def anneal(self, fraction_done: float) -> None:
        """Set the learning rates, the entropy coefficient and the action std by their schedules."""
        config = self.config
        self.lr_scale = min((1 - fraction_done) / config.anneal, 1) if config.anneal else 1
        self.entropy_weight = _lerp(
            config.entropy_weight, config.final_entropy_weight, fraction_done
        )
        if self.agent.actions.continuous and config.final_action_std:
            std = _lerp(config.action_std, config.final_action_std, fraction_done)
            self.agent.log_std.data.fill_(math.log(std))

    def estimate_advantages(self) -> None:
        """Compute GAE and the value targets, and normalise the advantages over the rollout."""
        rollout = self.rollout
        config = self.config
        advantages = compute_gae(rollout, config.gamma, config.gae_lambda, config.reward_scale)
        self.returns = advantages + rollout.values
        valid = advantages[rollout.active & advantages.isfinite()]
        if len(valid) > 1:
            advantages = (advantages - valid.mean()) / (valid.std() + 1e-8)
        self.advantages = advantages

    def subsample(self) -> None:
        """Draw the samples to learn from, by importance sampling on the size of the advantage.

        A sample is kept with the probability p = min(1, update_share (u + (1 - u) |A| / mean|A|)),
        where u is the uniform fraction, and then has the importance weight 1 / p. The policy and
        value gradients both grow with |A|, which is small in most steps, so this estimates them
        for less work. Samples that are dropped or not active have the weight 0.
        """
        active = self.rollout.active
        fraction = self.config.update_share
        self.sample_weights = active.float()
        if fraction < 1:
            priority = self.advantages.abs() / self.advantages[active].abs().mean()
            probability = fraction * (_UNIFORM_FRACTION + (1 - _UNIFORM_FRACTION) * priority)
            probability = probability.nan_to_num(1).clamp(max=1)
            noise = torch.rand(active.shape, generator=self.generator).to(active.device)
            self.sample_weights *= (noise < probability) / probability

    def shuffled_minibatches(self) -> tuple[Tensor, ...]:
        """Split the kept samples into minibatches, or whole rows if the network is recurrent."""
        kept = self.sample_weights > 0
        indices = (kept.any(0) if self.rollout.recurrent else kept.flatten()).nonzero()[:, 0]
        order = torch.randperm(len(indices), generator=self.generator).to(indices.device)
        return indices[order].tensor_split(self.config.num_minibatches)

    def update(self, minibatch: Tensor) -> dict[str, float] | None:
        """Take one gradient step, with the gradient's norm clipped, and return its metrics.

        They are empty if no rank had a sample. None means that a NaN or inf skipped the step.
        """
        sizes = [len(self.optimiser.weights), len(LOSS_METRICS), 1]
        shards = self.pool.shards(minibatch, self.rollout.steps if self.rollout.recurrent else 1)
        sums = sum(self.pool.map(self.shard_sums, shards), self.returns.new_zeros(sum(sizes)))
        gradient, metrics, weight = self.distributed.all_reduce(sums).split(sizes)  # type: ignore[no-untyped-call]
        if weight == 0:
            return {}
        gradient = gradient / weight
        metrics = metrics / weight
        norm = float(gradient.norm())
        if not math.isfinite(norm + float(metrics.sum())):
            return None
        gradient *= self.config.max_gradient_norm / max(norm, self.config.max_gradient_norm)
        self.optimiser.step(gradient, self.lr_scale)
        return dict(zip(LOSS_METRICS, metrics.tolist(), strict=True), gradient_norm=norm)

    @torch.enable_grad()
    def shard_sums(self, shard: Tensor) -> Tensor:
        """Return the weighted sums over a shard of the gradient, the metrics and 1, end to end."""
        indices, state = self.rollout.locate(shard)
        weights = self.sample_weights.flatten()[indices]
        losses, metrics = self.losses(indices, state)
        gradient = self.optimiser.gradient(losses @ weights)
        return torch.cat([gradient, metrics @ weights, weights.sum()[None]])

    def losses(self, indices: Tensor, state: RecurrentState | None) -> tuple[Tensor, Tensor]:
        """Return the loss of each of these samples, and the metrics `[LOSS_METRICS, samples]`.

        With the importance ratio r = pi(a|s) / pi_old(a|s), the advantage A and the return R:

            clipped surrogate = min(r A, clamp(r, 1 - clip, 1 + clip) A)
            loss = -clipped surrogate + value_weight (V(s) - R)² - entropy_weight H(pi(.|s))

        The value loss is not clipped. r - 1 - log r estimates KL(pi_old || pi).
        """
        rollout = self.rollout
        config = self.config

        def gather(buffer: Tensor) -> Tensor:
            return buffer.flatten(0, 1).index_select(0, indices)

        obs = rollout.gather_obs(indices)
        samples = gather(rollout.samples)
        advantages = gather(self.advantages)
        returns = gather(self.returns)
        mask = None if rollout.masks is None else gather(rollout.masks)
        distribution, values = self.agent(obs, mask, state)

        log_ratio = distribution.log_prob(samples) - gather(rollout.log_probs)
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - config.clip, 1 + config.clip)
        policy_loss = -torch.minimum(ratio * advantages, clipped_ratio * advantages)
        value_loss = (values - returns).square()
        entropy = distribution.entropy()
        extra = torch.zeros_like(values)
        if self.extra_loss:
            batch = Minibatch(self.agent, obs, samples, advantages, returns, distribution, values)
            extra = self.extra_loss(batch).mean().expand_as(values)
        loss = (
            policy_loss + config.value_weight * value_loss - self.entropy_weight * entropy + extra
        )

        with torch.no_grad():
            approx_kl = ratio - 1 - log_ratio
            is_clipped = (ratio != clipped_ratio).float()
            metrics = torch.stack([policy_loss, value_loss, extra, entropy, approx_kl, is_clipped])
        return loss, metrics

    def update_normaliser(self) -> None:
        """Add a random sample of the rollout's observations to the running statistics."""
        if self.config.normalise:
            active = self.rollout.active.flatten().nonzero()[:, 0]
            order = torch.randperm(len(active), generator=self.generator)[:_NORMALISER_SAMPLES]
            obs = self.rollout.gather_obs(active[order.to(active.device)])
            self.agent.normaliser.update(self.agent.layout.split(obs), self.distributed.all_reduce)


def compute_gae(
    rollout: Rollout, gamma: float, gae_lambda: float, reward_scale: float = 1.0
) -> Tensor:
    """Return `[steps, rows]` by generalised advantage estimation (GAE; Schulman et al., 2016).

        delta[t] = reward_scale reward[t] + gamma V(s[t+1]) - V(s[t])
        A[t] = delta[t] + gamma gae_lambda A[t+1]

    At the end of an episode A[t+1] is 0. V(s[t+1]) is then 0 after a termination, and bootstraps
    from the final observation after a truncation. Steps in which a row is not active are skipped.
    """
    advantages = torch.zeros_like(rollout.values)
    next_value = rollout.last_values
    next_advantage = torch.zeros_like(rollout.last_values)
    for step in reversed(range(len(advantages))):
        active = rollout.active[step]
        value = rollout.values[step]
        bootstrap = next_value + gae_lambda * next_advantage
        bootstrap = torch.where(rollout.ended[step], rollout.final_values[step], bootstrap)
        advantage = reward_scale * rollout.rewards[step] + gamma * bootstrap - value
        advantages[step] = torch.where(active, advantage, 0)
        next_value = torch.where(active, value, next_value)
        next_advantage = torch.where(active, advantage, next_advantage)
    return advantages


def _means(updates: list[dict[str, float]]) -> dict[str, float]:
    if not updates:
        return {}
    return {name: sum(each[name] for each in updates) / len(updates) for name in updates[0]}


def _lerp(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction
