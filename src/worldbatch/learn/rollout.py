"""The rollout buffer, and the loop that fills it by running the policy in the env."""

import functools
import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldbatch.learn.networks import Agent, RecurrentState
from worldbatch.learn.parallel import ShardPool
from worldbatch.learn.vec_env import TrainingEnv


class _Truncations(NamedTuple):
    """Which rows were truncated, and for those alone the final observation and hidden state."""

    truncated: Tensor
    obs: Tensor
    hidden: Tensor


class Rollout:
    """Buffers of shape `[steps, rows, ...]`, allocated once. Only `active` entries mean anything.

    Attributes:
        obs: Each step's active rows packed to the front, so that one copy serves acting and
            learning. Read it with `gather_obs`.
        samples: What the distribution drew, which `to_action` turned into the env's action.
        ended: Terminated or truncated.
        final_values: The value of the final observation where an episode was truncated, else 0.
        last_values: `[rows]`, the values after the last step.
        initial_hidden: The recurrent state before the first step. `hidden` is the current one.
        simulator_seconds: How much of the last `collect` the env took.
    """

    def __init__(self, agent: Agent, env: TrainingEnv, pool: ShardPool, steps: int) -> None:
        self.agent = agent
        self.env = env
        self.pool = pool
        self.steps = steps
        self.device = agent.low.device
        rows = env.rows
        heads = len(agent.low)
        sample_type = torch.float32 if agent.actions.continuous else torch.int64

        def buffer(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(steps, rows, *shape, dtype=dtype, device=self.device)

        self.obs = buffer(agent.layout.width)
        self.masks = None if env.mask is None else buffer(env.mask.shape[1], dtype=torch.bool)
        self.active = buffer(dtype=torch.bool)
        self.starts = buffer(dtype=torch.bool)
        self.ended = buffer(dtype=torch.bool)
        self.samples = buffer(heads, dtype=sample_type)
        self.log_probs = buffer()
        self.values = buffer()
        self.rewards = buffer()
        self.final_values = buffer()
        self.last_values = torch.zeros(rows, device=self.device)
        self.hidden = torch.zeros(rows, *agent.hidden_shape, device=self.device)
        self.initial_hidden = self.hidden.clone()
        self.recurrent = self.hidden.numel() > 0
        self.simulator_seconds = 0.0
        self._obs_index = buffer(dtype=torch.int64)
        self._actions = agent.idle_actions(rows)

    def collect(self, generator: torch.Generator) -> None:
        """Fill the buffers with the next steps of the env."""
        self.initial_hidden.copy_(self.hidden)
        self.simulator_seconds = 0.0
        truncations = []
        for step in range(self.steps):
            self._store_flags(step)
            noise = torch.rand(self._actions.shape, generator=generator).to(self.device)
            shards = self.pool.shards(self.active[step].nonzero()[:, 0])
            sizes = [len(shard) for shard in shards]
            obs_slices = torch.split(self.obs[step, : sum(sizes)], sizes)
            act = functools.partial(self._act, step, noise)
            self.pool.map(act, [(shard, obs_slices[index]) for index, shard in enumerate(shards)])
            truncations.append(self._step_env(step))
        self._bootstrap(truncations)
        torch.cumsum(self.active, 1, out=self._obs_index)
        self._obs_index += torch.arange(self.steps, device=self.device)[:, None] * self.env.rows - 1

    def locate(self, shard: Tensor) -> tuple[Tensor, RecurrentState | None]:
        """Return a shard's samples as indices into the flattened `[steps, rows]`.

        With a recurrent network the shard names whole rows, which come with their initial state.
        """
        if not self.recurrent:
            return shard, None
        state = RecurrentState(
            self.initial_hidden[shard], self.active[:, shard], self.starts[:, shard]
        )
        steps, columns = state.active.nonzero(as_tuple=True)
        return steps * self.env.rows + shard[columns], state

    def gather_obs(self, indices: Tensor) -> Tensor:
        """Return the observations at active indices of the flattened `[steps, rows]`."""
        return self.obs.flatten(0, 1).index_select(0, self._obs_index.flatten()[indices])

    def _store_flags(self, step: int) -> None:
        self.active[step] = torch.from_numpy(self.env.active)
        self.starts[step] = torch.from_numpy(self.env.starts)
        if self.masks is not None:
            self.masks[step] = True if self.env.mask is None else self.env.mask

    @torch.no_grad()
    def _act(self, step: int, noise: Tensor, shard: tuple[Tensor, Tensor]) -> None:
        rows, obs = shard
        state = self._recurrent_state(self.hidden, self.starts[step], rows)
        mask = None if self.masks is None else self.masks[step].index_select(0, rows)
        torch.index_select(self.env.obs, 0, rows, out=obs)
        distribution, values = self.agent(obs, mask, state)
        samples = distribution.sample(noise.index_select(0, rows))
        self.samples[step, rows] = samples
        self.values[step, rows] = values
        self.log_probs[step, rows] = distribution.log_prob(samples)
        self._actions[rows] = distribution.to_action(samples)
        if state:
            self.hidden[rows] = state.hidden.nan_to_num()

    def _step_env(self, step: int) -> _Truncations:
        actions = self._actions.reshape(-1, *self.agent.actions.shape)
        started = time.perf_counter()
        result = self.env.step(actions, self.obs[step])
        self.simulator_seconds += time.perf_counter() - started
        self.rewards[step] = torch.from_numpy(result.reward)
        self.ended[step] = torch.from_numpy(result.ended)
        truncated = self._tensor(result.truncated)
        return _Truncations(truncated, result.final_obs, self.hidden[truncated])

    def _bootstrap(self, truncations: list[_Truncations]) -> None:
        """Fill `final_values` and `last_values`, the values that GAE bootstraps from."""
        truncated, obs, hidden = (torch.cat(each) for each in zip(*truncations, strict=True))
        starts = torch.zeros(len(obs), dtype=torch.bool, device=self.device)
        self.final_values.zero_().view(-1)[truncated] = self._values(obs, hidden, starts, ~starts)
        starts = self._tensor(self.env.starts)
        active = self._tensor(self.env.active)
        self.last_values.copy_(self._values(self.env.obs, self.hidden, starts, active))

    def _values(self, obs: Tensor, hidden: Tensor, starts: Tensor, active: Tensor) -> Tensor:
        values = obs.new_zeros(len(obs))

        @torch.no_grad()
        def run_critic(rows: Tensor) -> None:
            state = self._recurrent_state(hidden, starts, rows)
            _, values[rows] = self.agent(obs.index_select(0, rows), None, state)

        for batch in torch.split(active.nonzero()[:, 0], self.env.rows):
            self.pool.map(run_critic, self.pool.shards(batch))
        return values

    def _recurrent_state(
        self, hidden: Tensor, starts: Tensor, rows: Tensor
    ) -> RecurrentState | None:
        return RecurrentState.one_step(hidden[rows], starts[rows]) if self.recurrent else None

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
