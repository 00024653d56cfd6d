"""A trained agent as a function from observations to actions."""

import logging
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from gymnasium.vector import VectorEnv

from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.core.layout import Layout
from worldbatch.jit.tables import Floats
from worldbatch.learn import checkpoint, compatibility
from worldbatch.learn.checkpoint import Checkpoint, Manifest
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.native.learner import NativeActor
from worldbatch.learn.native.plan import Plan
from worldbatch.learn.network_spec import NetworkSpec, Weights, reason_for_torch
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import action_mask
from worldbatch.runtime.cuda import dlpack
from worldbatch.runtime.cuda.arrays import DeviceArray
from worldbatch.util.checks import check_seed
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded, writing

if TYPE_CHECKING:
    from torch import nn

    from worldbatch.learn.pytorch.actor import TorchActor
    from worldbatch.learn.pytorch.networks import Agent

logger = logging.getLogger("worldbatch")

EnvT = TypeVar("EnvT", bound=BatchEnv)


class Policy:
    """Call it as `policy(obs, info)`.

    It acts with the native kernels where they cover its network. From the first time that it is
    given a tensor or an array on a GPU, or asked for its `agent`, it acts with torch.

    Args:
        agent: A torch module, or the state dict of a network that the native kernels cover.

    Attributes:
        config: The trainer's settings.
        manifest: The settings and the progress of its run.
        path: The checkpoint that holds it.
    """

    def __init__(
        self,
        agent: "Agent | Weights",
        manifest: Manifest,
        path: Path,
        *,
        deterministic: bool = False,
    ) -> None:
        self.manifest = manifest
        self.path = path
        self.deterministic = deterministic
        self.config: TrainConfig = Checkpoint(path, manifest).config
        self._signatures = {manifest.env.layout.width: manifest.env}
        self._native: tuple[object, NativeActor] | None = None  # and the inputs that it is for
        self._torch: TorchActor | None = None
        self._weights: Weights = agent if isinstance(agent, dict) else {}
        if not isinstance(agent, dict):
            from worldbatch.learn.pytorch import actor

            self._torch = actor.TorchActor(agent)
        self.reset()

    @property
    def agent(self) -> "Agent":
        """The torch module."""
        return self._torch_actor().agent

    def state_dict(self) -> Mapping[str, Any]:
        """Return the weights and the normaliser: the module's tensors, or else copies as arrays."""
        if self._torch:
            return self._torch.agent.state_dict()
        return {name: each.copy() for name, each in self._weights.items()}

    def reset(self, seed: int = 0) -> None:
        """Restart the stream that actions are drawn from, and the recurrent state."""
        self._random = np.random.default_rng(check_seed(seed))
        if self._torch:
            self._torch.reset()

    def __call__(
        self, obs: Any, info: Mapping[str, Any] | None = None, *, deterministic: bool | None = None
    ) -> Any:
        """Return an action for each row, in the kind of array that `obs` is, and on its device."""
        shape = tuple(np.shape(obs))
        env = self._signature_for(shape)
        info = info or {}
        for name in info.keys() & {"active", "episode_start"}:
            if (found := tuple(np.shape(info[name]))) != shape[:1]:
                raise InputError(f"info[{name!r}] has the shape {found}, and obs {shape[0]} rows")
        noise = None
        if not (self.deterministic if deterministic is None else deterministic):
            noise = self._random.random((shape[0], len(env.actions.low)), np.float32)
        if self._torch or _needs_torch(obs):
            return self._torch_actor().act(obs, info, env, noise)
        array: Any = np.from_dlpack(obs) if _is_foreign(obs) else np.asarray(obs)
        return self._act_natively(array, info, env, noise)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": None}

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
        compatibility.check_compatible(self.manifest, self.config, here, acting_only=True)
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
        checkpoint.write(path, self.manifest, {checkpoint.POLICY: self.state_dict(), **held})

    def _signature_for(self, shape: tuple[int, ...]) -> EnvSignature:
        width = math.prod(shape[1:])
        if len(shape) < 2 or width not in self._signatures:
            raise InputError(
                f"obs has the shape {shape}, but the policy was trained on rows of "
                f"{_describe(self.manifest.env.layout)}. For an env with other settings, use "
                "policy.make_env(...) or call policy.attach(env), which names any that do not fit"
            )
        return self._signatures[width]

    def _torch_actor(self) -> "TorchActor":
        if self._torch is None:
            from worldbatch.learn.pytorch.actor import TorchActor

            self._torch = TorchActor.of(self._weights, self.manifest.env, self.config)
        return self._torch

    def _act_natively(
        self, obs: Floats, info: Mapping[str, Any], env: EnvSignature, noise: Floats | None
    ) -> Any:
        rows = len(obs)
        if not rows:
            return np.zeros((0, *env.actions.shape), env.actions.dtype)
        mask = action_mask(info, rows, env.actions)
        inputs = env, rows, mask is None
        native = self._native
        if native is None or native[0] != inputs:
            trained = self.manifest.env
            spec = NetworkSpec.of(trained.layout, trained.actions, self.config)
            plan = Plan(spec, env.layout, env.actions, self.config)
            mask_width = None if mask is None else mask.shape[1]
            native = self._native = inputs, NativeActor(plan, self._weights, rows, mask_width)
        actions = native[1].act(obs.reshape(rows, -1), info.get("active", True), mask, noise)
        return actions.astype(env.actions.dtype, copy=False).reshape(rows, *env.actions.shape)


def attach_or_close(env: EnvT, attach: Callable[[EnvT], object]) -> EnvT:
    """Return a new env once a policy has taken it, or close it if the policy refuses."""
    try:
        attach(env)
    except InputError:
        env.close()
        raise
    return env


def load_policy(
    source: str | os.PathLike[str], *, deterministic: bool, network: "nn.Module | None"
) -> Policy:
    saved = Checkpoint.open(source)
    trained = saved.manifest.env
    config = saved.config
    agent: Agent | Weights
    if reason_for_torch(trained.layout, config, has_module=network is not None):
        from worldbatch.learn.pytorch.actor import load_agent

        agent = load_agent(saved, network)
    else:
        spec = NetworkSpec.of(trained.layout, trained.actions, config)
        spec.check(trained.actions)
        agent = saved.weights(spec.state_shapes(), None)
    return Policy(agent, saved.manifest, saved.path, deterministic=deterministic)


def _is_foreign(array: Any) -> bool:
    return hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)


def _needs_torch(obs: Any) -> bool:
    """Tell whether observations are on a GPU, or are tensors, which the actions must then be."""
    if isinstance(obs, DeviceArray) or hasattr(obs, "requires_grad"):
        return True
    return _is_foreign(obs) and obs.__dlpack_device__()[0] != dlpack.CPU


def _describe(layout: Layout) -> str:
    parts = ", ".join(f"{part.name} {'x'.join(map(str, part.shape))}" for part in layout)
    return f"{layout.width} numbers ({parts})"
