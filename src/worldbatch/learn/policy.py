"""A trained agent as a function from observations to actions."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor, nn

from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.core.layout import Layout
from worldbatch.learn import checkpoint, compatibility
from worldbatch.learn.checkpoint import Checkpoint, Manifest
from worldbatch.learn.networks import Agent, RecurrentState, build_agent
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import action_mask, as_tensor, like
from worldbatch.util.checks import check_seed
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded, writing

logger = logging.getLogger("worldbatch")

EnvT = TypeVar("EnvT", bound=BatchEnv)


class Policy:
    """Call it as `policy(obs, info)`.

    Attributes:
        agent: The torch module.
        manifest: The settings and the progress of its run.
        path: The checkpoint that holds it.
    """

    def __init__(
        self, agent: Agent, manifest: Manifest, path: Path, *, deterministic: bool = False
    ) -> None:
        self.agent = agent
        self.manifest = manifest
        self.path = path
        self.deterministic = deterministic
        self._signatures = {manifest.env.layout.width: manifest.env}
        self._generator = torch.Generator()
        self.reset()

    def reset(self, seed: int = 0) -> None:
        """Restart the stream that actions are drawn from, and the recurrent state."""
        self._generator.manual_seed(check_seed(seed) % 2**64)
        self._hidden = self.agent.low.new_zeros(0, *self.agent.hidden_shape)

    @torch.no_grad()
    def __call__(
        self, obs: Any, info: Mapping[str, Any] | None = None, *, deterministic: bool | None = None
    ) -> Any:
        """Return an action for each row, in the kind of array that `obs` is, and on its device."""
        given = obs
        info = info or {}
        obs = as_tensor(obs).float()
        if self.agent.low.device != obs.device:
            self.agent.to(obs.device)
            self._hidden = self._hidden.to(obs.device)
        env = self._signature_for(tuple(obs.shape))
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
        mask = action_mask(info, count, env.actions, obs.device)
        legal = None if mask is None else mask[rows]

        distribution = self.agent.act(obs.flatten(1)[rows].nan_to_num(), legal, state)
        actions = self.agent.idle_actions(count)
        if self.deterministic if deterministic is None else deterministic:
            samples = distribution.mode()
        else:
            noise = torch.rand(actions.shape, generator=self._generator).to(obs.device)
            samples = distribution.sample(noise[rows])
        actions[rows] = distribution.to_action(samples)
        if state:
            self._hidden[rows] = state.hidden
        return like(given, actions.reshape(count, *env.actions.shape))

    def make_env(self, **overrides: Any) -> BatchEnv:
        """Return an env with the training settings, but for training aids and the batch's size."""
        if (task := self.manifest.env.task) is None:
            raise InputError(f"{self.path} knows no registered task; make its env yourself")
        env = registry.task(task).env(**self.env_options(**overrides))
        return attach_or_close(env, self.attach)

    def env_options(self, **overrides: Any) -> dict[str, Any]:
        """Return the options that `make_env` uses."""
        trained = self.manifest.env
        aids_off = trained.options_type.WITHOUT_AIDS
        return compatibility.options_for(trained, {**aids_off, **overrides}, needs_rewards=False)

    def attach(self, env: VectorEnv[Any, Any, Any]) -> Self:
        """Check that an env fits, and get ready for it: it may have other numbers of slots."""
        trained = self.manifest.env
        here = EnvSignature.of(env)
        compatibility.check_compatible(self.agent, trained, here, acting_only=True)
        known = here in self._signatures.values()
        if not known and (changes := compatibility.changed_options(trained, here)):
            logger.warning("the policy runs with other settings: %s", "; ".join(changes))
        self._signatures[here.layout.width] = here
        self.reset(getattr(getattr(env.unwrapped, "options", None), "seed", 0))
        return self

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a checkpoint that holds the policy alone, and so cannot be resumed."""
        path = expanded(folder).absolute()
        with writing(path):
            held = {
                name: (self.path / name).read_bytes() for name in self.manifest.env.files.values()
            }
        checkpoint.write(path, self.manifest, {checkpoint.POLICY: self.agent.state_dict(), **held})

    def _signature_for(self, shape: tuple[int, ...]) -> EnvSignature:
        width = int(np.prod(shape[1:]))
        if len(shape) < 2 or width not in self._signatures:
            raise InputError(
                f"obs has the shape {shape}, but the policy was trained on rows of "
                f"{_describe(self.manifest.env.layout)}. For an env with other settings, use "
                "policy.make_env(...) or call policy.attach(env), which names any that do not fit"
            )
        return self._signatures[width]

    def _tensor(self, array: Any) -> Tensor:
        return as_tensor(array).to(self.agent.low.device)


def attach_or_close(env: EnvT, attach: Callable[[EnvT], object]) -> EnvT:
    """Return a new env once a policy has taken it, or close it if the policy refuses."""
    try:
        attach(env)
    except InputError:
        env.close()
        raise
    return env


def load_policy(
    source: str | os.PathLike[str], *, deterministic: bool, network: nn.Module | None
) -> Policy:
    saved = Checkpoint.open(source)
    with torch.device("meta"):  # no memory is taken for a network that the weights do not fit
        outline = build_agent(saved.manifest.env, saved.config, network)
    weights = checked_weights(outline, saved)
    agent = build_agent(saved.manifest.env, saved.config, network)
    agent.load_state_dict(weights)
    return Policy(agent.eval(), saved.manifest, saved.path, deterministic=deterministic)


def checked_weights(agent: Agent, saved: Checkpoint) -> dict[str, Tensor]:
    """Return a checkpoint's state dict, once its names, shapes and types fit the agent."""
    if (saved.manifest.network is None) != (agent.module_name is None):
        then = saved.manifest.network or "the built-in one"
        now = agent.module_name or "the built-in one"
        raise InputError(f"{saved.path}: network was {then} in training and is {now} here")
    weights = saved.tensors(checkpoint.POLICY)
    saved.check(weights, agent.state_dict())
    return weights


def _describe(layout: Layout) -> str:
    parts = ", ".join(f"{part.name} {'x'.join(map(str, part.shape))}" for part in layout)
    return f"{layout.width} numbers ({parts})"
