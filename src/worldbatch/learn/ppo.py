"""Proximal policy optimisation, top to bottom."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from worldbatch.learn.config import TrainConfig
from worldbatch.learn.distributions import Distribution
from worldbatch.learn.networks import Agent, Memory
from worldbatch.learn.optimiser import Optimiser
from worldbatch.learn.ranks import Ranks
from worldbatch.learn.rollout import Rollout

LOSS_FIGURES = ("policy_loss", "value_loss", "extra_loss", "entropy", "kl", "clipped_share")
_EVEN_SHARE = 0.25  # of the draws ignore the advantage, which bounds a sample's weight
_NORMALISER_SAMPLES = 1024  # of each rollout


@dataclass(frozen=True)
class Minibatch:
    """What an extra loss sees: the samples of one update, and the agent's view of them now."""

    agent: Agent
    obs: Tensor
    samples: Tensor
    advantages: Tensor
    returns: Tensor
    distribution: Distribution
    values: Tensor


ExtraLoss: TypeAlias = Callable[[Minibatch], Tensor]


class PPO:
    def __init__(
        self,
        rollout: Rollout,
        config: TrainConfig,
        ranks: Ranks,
        generator: torch.Generator,
        extra_loss: ExtraLoss | None = None,
    ) -> None:
        self.rollout = rollout
        self.agent = rollout.agent
        self.crew = rollout.crew
        self.config = config
        self.ranks = ranks
        self.generator = generator
        self.extra_loss = extra_loss
        self.optimiser = Optimiser(self.agent, config, self.crew)
        self.advantages, self.returns, self.weights = (torch.zeros_like(rollout.values),) * 3
        self.rate_share = 1.0
        self.entropy_weight = config.entropy_weight

    def iterate(self, spent: float) -> dict[str, float]:
        """Collect a rollout and learn from it, with this share of the budget spent."""
        self.follow_schedules(spent)
        started = time.perf_counter()
        self.rollout.collect(self.generator)
        collected = time.perf_counter()
        self.estimate_advantages()
        self.draw_samples()
        updates = [
            self.update(minibatch)
            for _ in range(self.config.epochs)
            for minibatch in self.shuffled_minibatches()
        ]
        # Only now, so that the updates saw the observations as the policy did when it acted.
        self.update_normaliser()

        made = [figures for figures in updates if figures]
        means = {name: sum(each[name] for each in made) / len(made) for name in (made or [{}])[0]}
        return means | {
            "learning_rate": self.config.learning_rate * self.rate_share,
            "skipped_updates": updates.count(None),
            "simulator_seconds": self.rollout.simulator_seconds,
            "policy_seconds": collected - started - self.rollout.simulator_seconds,
            "update_seconds": time.perf_counter() - collected,
        }

    def follow_schedules(self, spent: float) -> None:
        config = self.config
        self.rate_share = min((1 - spent) / config.anneal, 1) if config.anneal else 1
        self.entropy_weight = _between(config.entropy_weight, config.final_entropy_weight, spent)
        if self.agent.actions.continuous and config.final_action_std:
            std = _between(config.action_std, config.final_action_std, spent)
            self.agent.log_std.data.fill_(math.log(std))

    def estimate_advantages(self) -> None:
        rollout = self.rollout
        config = self.config
        advantages = generalised_advantages(
            rollout, config.gamma, config.gae_lambda, config.reward_scale
        )
        self.returns = advantages + rollout.values
        counted = advantages[rollout.active & advantages.isfinite()]
        if len(counted) > 1:
            advantages = (advantages - counted.mean()) / (counted.std() + 1e-8)
        self.advantages = advantages

    def draw_samples(self) -> None:
        """Weigh each sample in the updates, with 0 for those that are left out.

        Both gradients grow with a sample's advantage, and in most steps nothing surprising happens.
        Drawing by its size, and dividing by the chance, keeps them unbiased for less work.
        """
        active = self.rollout.active
        share = self.config.update_share
        self.weights = active.float()
        if share < 1:
            size = self.advantages.abs() / self.advantages[active].abs().mean()
            chance = (share * (_EVEN_SHARE + (1 - _EVEN_SHARE) * size)).nan_to_num(1).clamp(max=1)
            drawn = torch.rand(active.shape, generator=self.generator).to(active.device) < chance
            self.weights *= drawn / chance

    def shuffled_minibatches(self) -> tuple[Tensor, ...]:
        """Deal out the samples that were drawn, or whole rows if the network is recurrent."""
        drawn = self.weights > 0
        pool = (drawn.any(0) if self.rollout.recurrent else drawn.flatten()).nonzero()[:, 0]
        order = torch.randperm(len(pool), generator=self.generator).to(pool.device)
        return pool[order].tensor_split(self.config.minibatches)

    def update(self, minibatch: Tensor) -> dict[str, float] | None:
        """Take one step and return its figures, or None if a number was not finite."""
        sizes = [len(self.optimiser.weights), len(LOSS_FIGURES), 1]
        shards = self.crew.shards(minibatch, len(self.rollout.obs) if self.rollout.recurrent else 1)
        sums = sum(self.crew.map(self.shard_sums, shards), self.returns.new_zeros(sum(sizes)))
        gradient, figures, count = self.ranks.sum(sums).split(sizes)  # type: ignore[no-untyped-call]
        if count == 0:
            return {}
        gradient = gradient / count
        figures = figures / count
        norm = float(gradient.norm())
        if not math.isfinite(norm + float(figures.sum())):
            return None
        gradient *= self.config.max_gradient_norm / max(norm, self.config.max_gradient_norm)
        self.optimiser.step(gradient, self.rate_share)
        return dict(zip(LOSS_FIGURES, figures.tolist(), strict=True), gradient_norm=norm)

    @torch.enable_grad()
    def shard_sums(self, shard: Tensor) -> Tensor:
        """Return the gradient, the figures and 1, each in a weighted sum over a shard."""
        indices, memory = self.locate(shard)
        weights = self.weights.flatten()[indices]
        losses, figures = self.losses(indices, memory)
        gradient = self.optimiser.gradient(losses @ weights)
        return torch.cat([gradient, figures @ weights, weights.sum()[None]])

    def locate(self, shard: Tensor) -> tuple[Tensor, Memory | None]:
        """Return a shard's places in the flattened rollout and, for whole rows, their memory."""
        rollout = self.rollout
        if not rollout.recurrent:
            return shard, None
        memory = Memory(
            rollout.first_state[shard], rollout.active[:, shard], rollout.starts[:, shard]
        )
        steps, columns = memory.present.nonzero(as_tuple=True)
        return steps * rollout.worlds.rows + shard[columns], memory

    def losses(self, indices: Tensor, memory: Memory | None) -> tuple[Tensor, Tensor]:
        """Return the loss of each of these samples, and `[LOSS_FIGURES, samples]`."""
        rollout = self.rollout
        config = self.config

        def pick(buffer: Tensor) -> Tensor:
            return buffer.flatten(0, 1).index_select(0, indices)

        obs = rollout.observed(indices)
        samples = pick(rollout.samples)
        advantages = pick(self.advantages)
        returns = pick(self.returns)
        mask = None if rollout.masks is None else pick(rollout.masks)
        distribution, values = self.agent(obs, mask, memory)

        log_ratio = distribution.log_prob(samples) - pick(rollout.log_probs)
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        policy_loss = -torch.minimum(ratio * advantages, clipped * advantages)
        value_loss = (values - returns).square()
        entropy = distribution.entropy()
        extra = torch.zeros_like(values)
        if self.extra_loss:
            seen = Minibatch(self.agent, obs, samples, advantages, returns, distribution, values)
            extra = self.extra_loss(seen).mean().expand_as(values)
        loss = (
            policy_loss + config.value_weight * value_loss - self.entropy_weight * entropy + extra
        )

        with torch.no_grad():
            kl = ratio - 1 - log_ratio
            is_clipped = (ratio != clipped).float()
            figures = torch.stack([policy_loss, value_loss, extra, entropy, kl, is_clipped])
        return loss, figures

    def update_normaliser(self) -> None:
        if self.config.normalise:
            active = self.rollout.active.flatten().nonzero()[:, 0]
            order = torch.randperm(len(active), generator=self.generator)[:_NORMALISER_SAMPLES]
            obs = self.rollout.observed(active[order.to(active.device)])
            self.agent.normaliser.update(self.agent.layout.split(obs), self.ranks.sum)


def generalised_advantages(
    rollout: Rollout, gamma: float, gae_lambda: float, reward_scale: float = 1.0
) -> Tensor:
    """Return GAE. An episode's end cuts the sum, and a truncated one keeps its final value."""
    advantages = torch.zeros_like(rollout.values)
    next_value = rollout.last_values
    next_advantage = torch.zeros_like(rollout.last_values)
    for step in reversed(range(len(advantages))):
        active = rollout.active[step]
        ended = rollout.ended[step]
        value = rollout.values[step]
        ahead = next_value + gae_lambda * next_advantage
        ahead = torch.where(ended, rollout.final_values[step], ahead)
        advantage = reward_scale * rollout.rewards[step] + gamma * ahead - value
        advantages[step] = torch.where(active, advantage, 0)
        next_value = torch.where(active, value, next_value)
        next_advantage = torch.where(active, advantage, next_advantage)
    return advantages


def _between(first: float, last: float, share: float) -> float:
    return first + (last - first) * share
