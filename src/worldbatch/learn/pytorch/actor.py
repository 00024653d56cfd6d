"""Runs a policy with torch, on the device of its observations."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from worldbatch.jit.tables import Floats
from worldbatch.learn.checkpoint import Checkpoint
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.network_spec import Weights
from worldbatch.learn.pytorch.arrays import as_tensor, like
from worldbatch.learn.pytorch.networks import Agent, RecurrentState, build_agent
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import action_mask


class TorchActor:
    """An agent and its recurrent state."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent.eval()
        self.reset()

    @classmethod
    def of(cls, weights: Weights, signature: EnvSignature, config: TrainConfig) -> Self:
        agent = build_agent(signature, config, None)
        agent.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        return cls(agent)

    def reset(self) -> None:
        self._hidden = self.agent.low.new_zeros(0, *self.agent.hidden_shape)

    @torch.no_grad()
    def act(
        self, given: Any, info: Mapping[str, Any], env: EnvSignature, noise: Floats | None
    ) -> Any:
        """Return the actions, which without noise are the likeliest ones."""
        obs = as_tensor(given).float()
        if self.agent.low.device != obs.device:
            self.agent.to(obs.device)
            self._hidden = self._hidden.to(obs.device)
        self.agent.layout = env.layout
        count = len(obs)
        if len(self._hidden) != count:
            self._hidden = obs.new_zeros(count, *self.agent.hidden_shape)
        rows = self._tensor(info.get("active", np.ones(count, bool))).nonzero()[:, 0]
        starts = self._tensor(info.get("episode_start", np.zeros(count, bool)))
        state = (
            RecurrentState.one_step(self._hidden[rows], starts[rows])
            if self._hidden.numel()
            else None
        )
        mask = action_mask(info, count, env.actions, self._tensor)
        legal = None if mask is None else mask[rows]

        distribution = self.agent.act(obs.flatten(1)[rows].nan_to_num(), legal, state)
        actions = self.agent.idle_actions(count)
        if noise is None:
            samples = distribution.mode()
        else:
            samples = distribution.sample(self._tensor(noise)[rows])
        actions[rows] = distribution.to_action(samples)
        if state:
            self._hidden[rows] = state.hidden
        return like(given, actions.reshape(count, *env.actions.shape))

    def _tensor(self, array: Any) -> Tensor:
        return as_tensor(array).to(self.agent.low.device)


def load_agent(saved: Checkpoint, network: nn.Module | None) -> Agent:
    with torch.device("meta"):  # no memory is taken for a network that the weights do not fit
        outline = build_agent(saved.manifest.env, saved.config, network)
    weights = saved.weights(outline.state_dict(), outline.module_name)
    agent = build_agent(saved.manifest.env, saved.config, network)
    agent.load_state_dict(weights)
    return agent
