"""The rollout buffer, and the loop that fills it by running the policy in the env.

With an env on the host, only active rows reach the network. With one on a GPU every row does, since
to list the active ones would wait for the device. Nothing in a rollout then waits.
"""

import functools
import time
from typing import Any

import torch
from torch import Tensor

from worldbatch.learn.pytorch.arrays import as_tensor
from worldbatch.learn.pytorch.networks import Agent, RecurrentState
from worldbatch.learn.pytorch.shard_pool import ShardPool
from worldbatch.learn.vec_env import TrainingEnv


class Rollout:
    """Buffers of shape `[steps, rows, ...]`, allocated once. Only `active` entries mean anything.

    Attributes:
        obs: The rows of each step that reached the network, packed to the front, so that one copy
            serves acting and learning. Read it with `gather_obs`.
        samples: What the distribution drew, which `to_action` turned into the env's action.
        ended: Terminated or truncated.
        final_values: The value to bootstrap from where an episode was truncated, else 0.
        last_values: `[rows]`, the values after the last step.
        initial_hidden: The recurrent state before the first step. `hidden` is the current one.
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

        mask = env.outputs.mask
        self.obs = buffer(agent.layout.width)
        self.masks = None if mask is None else buffer(mask.shape[1], dtype=torch.bool)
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
        self._all_rows = torch.arange(rows, device=self.device)
        self._obs_index = buffer(dtype=torch.int64)
        self._actions = agent.idle_actions(rows)

    @torch.no_grad()
    def collect(self, noise: Tensor) -> float:
        """Fill the buffers with the next steps of the env, and return the seconds that it took."""
        self.agent.set_dense(self.env.on_gpu)
        self.initial_hidden.copy_(self.hidden)
        seconds = 0.0
        for step in range(self.steps):
            self._act(step, noise[step])
            actions = self._actions.reshape(-1, *self.agent.actions.shape)
            started = time.perf_counter()
            self.env.step(actions if self.env.on_gpu else actions.cpu().numpy())
            seconds += time.perf_counter() - started
            self._store_outcome(step)
        outputs = self.env.outputs
        active = self._tensor(outputs.active)
        values = self._values(self._tensor(outputs.obs), self._tensor(outputs.starts), active)
        self.last_values.copy_(values)
        is_stored = self.active | self.env.on_gpu
        torch.cumsum(is_stored, 1, out=self._obs_index)
        self._obs_index += torch.arange(self.steps, device=self.device)[:, None] * self.env.rows - 1
        self.agent.set_dense(False)
        return seconds

    def locate(self, shard: Tensor) -> tuple[Tensor, RecurrentState | None]:
        """Return a shard's samples as indices into the flattened `[steps, rows]`.

        With a recurrent network the shard names whole rows, which come with their initial state.
        """
        if not self.recurrent:
            return shard, None
        active = self.active[:, shard]
        steps, columns = active.nonzero(as_tuple=True)
        state = RecurrentState(self.initial_hidden[shard], active, self.starts[:, shard])
        return steps * self.env.rows + shard[columns], state

    def gather_obs(self, indices: Tensor) -> Tensor:
        """Return the observations at active indices of the flattened `[steps, rows]`."""
        return self.obs.flatten(0, 1).index_select(0, self._obs_index.flatten()[indices])

    def _shards(self, wanted: Tensor) -> list[Tensor]:
        """Split the rows that reach the network, which include the wanted ones."""
        return list(self.pool.shards(self._all_rows if self.env.on_gpu else wanted.nonzero()[:, 0]))

    def _act(self, step: int, noise: Tensor) -> None:
        outputs = self.env.outputs
        self.active[step] = self._tensor(outputs.active)
        self.starts[step] = self._tensor(outputs.starts)
        if self.masks is not None:
            self.masks[step] = self._tensor(outputs.mask)
        shards = self._shards(self.active[step])
        sizes = [len(shard) for shard in shards]
        stored = torch.split(self.obs[step, : sum(sizes)], sizes)
        act = functools.partial(self._act_shard, step, self._tensor(outputs.obs), noise)
        self.pool.map(act, list(zip(shards, stored, strict=False)))

    @torch.no_grad()
    def _act_shard(
        self, step: int, obs: Tensor, noise: Tensor, shard: tuple[Tensor, Tensor]
    ) -> None:
        rows, stored = shard
        state = self._recurrent_state(self.starts[step], rows)
        mask = None if self.masks is None else self.masks[step].index_select(0, rows)
        distribution, values = self.agent(torch.index_select(obs, 0, rows, out=stored), mask, state)
        samples = distribution.sample(noise.index_select(0, rows))
        self.samples[step, rows] = samples
        self.values[step, rows] = values
        self.log_probs[step, rows] = distribution.log_prob(samples)
        self._actions[rows] = distribution.to_action(samples)
        if state:
            is_active = self.active[step, rows, None, None]
            self.hidden[rows] = state.hidden.nan_to_num().where(is_active, self.hidden[rows])

    def _store_outcome(self, step: int) -> None:
        outputs = self.env.outputs
        terminated = self._tensor(outputs.terminated)
        truncated = self._tensor(outputs.truncated) & ~terminated & self.active[step]
        self.rewards[step] = self._tensor(outputs.reward)
        self.ended[step] = terminated | truncated
        final_obs = self._tensor(outputs.final_obs)
        values = self._values(final_obs, torch.zeros_like(truncated), truncated)
        self.final_values[step] = values.where(~values.isnan(), self.values[step]).where(
            truncated, 0
        )

    def _values(self, obs: Tensor, starts: Tensor, wanted: Tensor) -> Tensor:
        """Return the wanted rows' values, with NaN where `obs` is not finite, and else 0."""
        values = obs.new_zeros(len(obs))

        @torch.no_grad()
        def run_critic(rows: Tensor) -> None:
            seen = obs.index_select(0, rows)
            _, found = self.agent(seen.nan_to_num(), None, self._recurrent_state(starts, rows))
            values[rows] = found.where(seen.isfinite().all(1), torch.nan)

        self.pool.map(run_critic, self._shards(wanted))
        return values.where(wanted, 0)

    def _recurrent_state(self, starts: Tensor, rows: Tensor) -> RecurrentState | None:
        return RecurrentState.one_step(self.hidden[rows], starts[rows]) if self.recurrent else None

    def _tensor(self, array: Any) -> Tensor:
        return as_tensor(array).to(self.device)
