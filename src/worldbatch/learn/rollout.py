"""Plays the policy for a stretch of steps, and keeps what happened."""

import functools
import time

import numpy as np
import torch
from torch import Tensor

from worldbatch.learn.crew import Crew
from worldbatch.learn.networks import Agent, Memory
from worldbatch.learn.worlds import Worlds


class Rollout:
    """Buffers of shape `[steps, rows, ...]`, allocated once. Only `active` entries mean anything.

    Attributes:
        obs: Each step's active rows side by side, so that one copy serves acting and learning.
        samples: What the distribution drew, which `to_action` turned into the env's action.
        final_values: What an episode that `ended` was still worth: zero unless it was truncated.
        last_values: `[rows]`, the values after the last step.
        first_state: The recurrent state before the first step. `state` is the one after the last.
        simulator_seconds: How much of the last `collect` the env took.
    """

    def __init__(self, agent: Agent, worlds: Worlds, crew: Crew, steps: int) -> None:
        self.agent = agent
        self.worlds = worlds
        self.crew = crew
        self.device = agent.low.device
        rows = worlds.rows
        heads = len(agent.low)
        sample_type = torch.float32 if agent.actions.continuous else torch.int64

        def buffer(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(steps, rows, *shape, dtype=dtype, device=self.device)

        self.obs = buffer(agent.layout.width)
        self.masks = None if worlds.mask is None else buffer(worlds.mask.shape[1], dtype=torch.bool)
        self.active, self.starts, self.ended = (buffer(dtype=torch.bool) for _ in range(3))
        self.samples = buffer(heads, dtype=sample_type)
        self.log_probs, self.values, self.final_values, self.rewards = (buffer() for _ in range(4))
        self.last_values = torch.zeros(rows, device=self.device)
        self.state = torch.zeros(rows, *agent.memory_shape, device=self.device)
        self.first_state = self.state.clone()
        self.recurrent = self.state.numel() > 0
        self.simulator_seconds = 0.0
        self._places = buffer(dtype=torch.int64)
        self._actions = agent.idle_actions(rows)

    def collect(self, generator: torch.Generator) -> None:
        self.first_state.copy_(self.state)
        self.simulator_seconds = 0.0
        truncations = []
        for step in range(len(self.obs)):
            self._observe(step)
            noise = torch.rand(self._actions.shape, generator=generator).to(self.device)
            shards = self.crew.shards(self.active[step].nonzero()[:, 0])
            sizes = [len(shard) for shard in shards]
            stores = torch.split(self.obs[step, : sum(sizes)], sizes)
            act = functools.partial(self._act, step, self.worlds.obs, noise)
            self.crew.map(act, [(shard, stores[index]) for index, shard in enumerate(shards)])
            truncations.append(self._advance(step))
        self._value_what_follows(truncations)
        steps, rows = self.active.shape
        torch.cumsum(self.active, 1, out=self._places)
        self._places += torch.arange(steps, device=self.device)[:, None] * rows - 1

    def observed(self, indices: Tensor) -> Tensor:
        """Return the observations at active places of the flattened `[steps, rows]`."""
        return self.obs.flatten(0, 1).index_select(0, self._places.flatten()[indices])

    def _observe(self, step: int) -> None:
        self.active[step] = torch.from_numpy(self.worlds.active)
        self.starts[step] = torch.from_numpy(self.worlds.starts)
        if self.masks is not None:
            self.masks[step] = True if self.worlds.mask is None else self.worlds.mask

    @torch.no_grad()
    def _act(self, step: int, shown: Tensor, noise: Tensor, shard: tuple[Tensor, Tensor]) -> None:
        rows, obs = shard
        memory = self._memory(self.state, self.starts[step], rows)
        mask = None if self.masks is None else self.masks[step].index_select(0, rows)
        torch.index_select(shown, 0, rows, out=obs)
        distribution, values = self.agent(obs, mask, memory)
        samples = distribution.sample(noise.index_select(0, rows))
        self.samples[step, rows] = samples
        self.values[step, rows] = values
        self.log_probs[step, rows] = distribution.log_prob(samples)
        self._actions[rows] = distribution.to_action(samples)
        if memory:
            self.state[rows] = memory.state.nan_to_num()

    def _advance(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Step the env, and return the truncated rows, their last observations and their state."""
        actions = self._actions.reshape(-1, *self.agent.actions.shape)
        started = time.perf_counter()
        outcome = self.worlds.step(actions, self.obs[step])
        self.simulator_seconds += time.perf_counter() - started
        self.rewards[step] = torch.from_numpy(outcome.reward)
        self.ended[step] = torch.from_numpy(outcome.ended)
        truncated = self._tensor(outcome.truncated)
        return truncated, outcome.final_obs, self.state[truncated]

    def _value_what_follows(self, truncations: list[tuple[Tensor, Tensor, Tensor]]) -> None:
        truncated, obs, state = (torch.cat(each) for each in zip(*truncations, strict=True))
        starts = torch.zeros(len(obs), dtype=torch.bool, device=self.device)
        self.final_values.zero_().view(-1)[truncated] = self._values(obs, state, starts, ~starts)
        obs = self.worlds.obs
        starts = self._tensor(self.worlds.starts)
        live = self._tensor(self.worlds.active)
        self.last_values.copy_(self._values(obs, self.state, starts, live))

    def _values(self, obs: Tensor, state: Tensor, starts: Tensor, wanted: Tensor) -> Tensor:
        values = obs.new_zeros(len(obs))

        @torch.no_grad()
        def judge(rows: Tensor) -> None:
            memory = self._memory(state, starts, rows)
            values[rows] = self.agent(obs.index_select(0, rows), None, memory)[1]

        for batch in torch.split(wanted.nonzero()[:, 0], self.worlds.rows):
            self.crew.map(judge, self.crew.shards(batch))
        return values

    def _memory(self, state: Tensor, starts: Tensor, rows: Tensor) -> Memory | None:
        return Memory.one_step(state[rows], starts[rows]) if self.recurrent else None

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
