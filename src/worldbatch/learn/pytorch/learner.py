"""The torch learner, whose gradients come from autograd."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from worldbatch.jit.tables import Floats
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.ppo import LOSS_METRICS, Anchor, ExtraLoss, Minibatch, Targets
from worldbatch.learn.pytorch.actor import TorchActor
from worldbatch.learn.pytorch.distributions import Categorical, Distribution
from worldbatch.learn.pytorch.networks import Agent, RecurrentState
from worldbatch.learn.pytorch.optimiser import Optimiser
from worldbatch.learn.pytorch.rollout import Rollout
from worldbatch.learn.pytorch.shard_pool import ShardPool
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import TrainingEnv


class TorchLearner:
    """A `ppo.Learner` on the agent's device."""

    xp: Any = torch

    def __init__(
        self,
        env: TrainingEnv,
        agent: Agent,
        config: TrainConfig,
        threads: int,
        extra_loss: ExtraLoss | None = None,
    ) -> None:
        self.agent = agent.train()
        self._config = config
        self._extra_loss = extra_loss
        self._anchor: Agent | None = None
        self._device = agent.low.device
        agent.set_mixed_precision(_uses_bfloat16(config, self._device))
        # A user's code may not be safe to run on several threads at once, and a GPU needs only one.
        is_whole = agent.module_name or extra_loss or self._device.type != "cpu"
        self._pool = ShardPool(threads, None if is_whole else config.shard_size)
        self._generator = torch.Generator(self._device)
        self.steps = config.horizon(env.rows)
        self.rollout = Rollout(agent, env, self._pool, self.steps)
        self.active = self.rollout.active
        self.values = self.rollout.values
        self.is_recurrent = self.rollout.recurrent
        try:
            self._optimiser = Optimiser(agent, config, self._pool)
            self._warm_up()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._pool.close()
        self.agent.set_mixed_precision(False)
        self.agent.eval()

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._device)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self._generator, device=self._device)

    def set_anchor(self, anchor: Anchor) -> None:
        signature = EnvSignature(actions=self.agent.actions, layout=self.agent.layout)
        agent = TorchActor.of(anchor.weights, signature, anchor.config).agent
        self._anchor = agent.requires_grad_(False).to(self._device)

    def set_action_std(self, std: float) -> None:
        if self.agent.actions.continuous:
            self.agent.log_std.data.fill_(math.log(std))

    def collect(self) -> float:
        return self.rollout.collect(self.uniform(*self.rollout.samples.shape))

    def compute_gae(self) -> Tensor:
        config = self._config
        return compute_gae(self.rollout, config.gamma, config.gae_lambda, config.reward_scale)

    def loss_sums(self, minibatch: Tensor, targets: Targets, entropy_weight: float) -> Tensor:
        shards = self._pool.shards(minibatch, self.steps if self.is_recurrent else 1)
        sums = self._pool.map(functools.partial(self._shard_sums, targets, entropy_weight), shards)
        size = len(self._optimiser.weights) + len(LOSS_METRICS) + 1
        return sum(sums, self.values.new_zeros(size))

    def step(self, gradient: Tensor, lr_scale: float) -> None:
        self._optimiser.step(gradient, lr_scale)

    def update_normaliser(self, samples: Tensor, all_reduce: Callable[[Tensor], Tensor]) -> None:
        parts = self.agent.layout.split(self.rollout.gather_obs(samples))
        self.agent.normaliser.update(parts, all_reduce)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: each.cpu() for name, each in self.agent.state_dict().items()}

    def load(self, weights: Mapping[str, Tensor]) -> None:
        self.agent.load_state_dict(weights)

    def optimiser_state(self) -> dict[str, NDArray[Any]]:
        return {name: each.cpu().numpy() for name, each in self._optimiser.state.items()}

    def load_optimiser_state(self, saved: Mapping[str, NDArray[Any]]) -> None:
        for name, tensor in self._optimiser.state.items():
            tensor.copy_(torch.tensor(saved[name]))

    def recurrent_state(self) -> Floats:
        return self.rollout.hidden.flatten(1).cpu().numpy()

    def load_recurrent_state(self, saved: Floats) -> None:
        self.rollout.hidden.copy_(torch.tensor(saved).view_as(self.rollout.hidden))

    @torch.enable_grad()
    def _shard_sums(self, targets: Targets, entropy_weight: float, shard: Tensor) -> Tensor:
        """`ppo.Learner.loss_sums` has the loss."""
        rollout = self.rollout
        config = self._config
        indices, state = rollout.locate(shard)

        def gather(buffer: Tensor) -> Tensor:
            return buffer.flatten(0, 1).index_select(0, indices)

        obs = rollout.gather_obs(indices)
        samples = gather(rollout.samples)
        advantages, returns, weights = map(gather, targets)
        mask = None if rollout.masks is None else gather(rollout.masks)
        distribution, values = self.agent(obs, mask, state)

        log_ratio = distribution.log_prob(samples) - gather(rollout.log_probs)
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - config.clip, 1 + config.clip)
        policy_loss = -torch.minimum(ratio * advantages, clipped_ratio * advantages)
        value_loss = (values - returns).square()
        entropy = distribution.entropy()
        extra = torch.zeros_like(values)
        if self._extra_loss:
            batch = Minibatch(self.agent, obs, samples, advantages, returns, distribution, values)
            extra = self._extra_loss(batch).mean().expand_as(values)
        losses = policy_loss + config.value_weight * value_loss - entropy_weight * entropy + extra
        anchor_kl = self._anchor_kl(obs, mask, distribution)
        losses = losses + config.anchor_weight * anchor_kl

        gradient = self._optimiser.gradient(losses @ weights)
        with torch.no_grad():
            approx_kl = ratio - 1 - log_ratio
            is_clipped = (ratio != clipped_ratio).float()
            terms = policy_loss, value_loss, extra, anchor_kl, entropy
            metrics = torch.stack([*terms, approx_kl, is_clipped])
            return torch.cat([gradient, metrics @ weights, weights.sum()[None]])

    def _anchor_kl(self, obs: Tensor, mask: Tensor | None, policy: Distribution) -> Tensor:
        if self._anchor is None:
            return obs.new_zeros(len(obs))
        anchor = self._anchor.act(obs, mask, None)
        assert isinstance(anchor, Categorical)
        assert isinstance(policy, Categorical)
        return anchor.kl(policy)

    def _warm_up(self) -> None:
        """Compile the kernels, and hear of a faulty network, before the budget's clock starts."""
        rollout = self.rollout
        for rows in 2, 1:  # one row is contiguous, which is another type to Numba
            state = RecurrentState.one_step(rollout.hidden[:rows], rollout.starts[0, :rows])
            distribution, values = self.agent(rollout.obs[0, :rows], None, state)
            if (loss := (values + distribution.entropy()).sum()).requires_grad:
                self._optimiser.gradient(loss)


def compute_gae(
    rollout: Rollout, gamma: float, gae_lambda: float, reward_scale: float = 1.0
) -> Tensor:
    """Return the advantages that `ppo.Learner.compute_gae` describes."""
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


def free_gpu_memory() -> int:
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + cached


def _uses_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "bfloat16"
