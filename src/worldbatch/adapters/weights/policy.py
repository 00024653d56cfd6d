"""A peer's network as a function from observations to actions."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv

from worldbatch.adapters.weights.networks import ACTIONS, PeerNetwork
from worldbatch.core.layout import Layout
from worldbatch.drive import DriveEnv, DriveOptions
from worldbatch.drive.observations import ENCODINGS, encoded_parts
from worldbatch.learn.checkpoint import Manifest
from worldbatch.learn.policy import attach_or_close
from worldbatch.learn.pytorch.arrays import as_tensor, like
from worldbatch.learn.signature import ActionSpec, EnvSignature
from worldbatch.util.checks import check_seed
from worldbatch.util.errors import InputError
from worldbatch.util.settings import overridden

logger = logging.getLogger("worldbatch")

_ROWS_AT_ONCE = 64  # whose encoded slots stay in the cache
# The options that say what an action or an observed number means.
_MEANINGS = "dynamics", "accelerations", "steering_angles", "collision_scale", "radius"


class PeerPolicy:
    """Call it as `policy(obs, info)`, like a policy that worldbatch trained.

    Attributes:
        network: The torch module.
        manifest: The env that it is made for.
        path: The file that holds it.
    """

    def __init__(self, network: PeerNetwork, path: Path, *, deterministic: bool = False) -> None:
        self.network = network
        self.path = path
        self.deterministic = deterministic
        options = {"preset": network.preset, **network.options}
        self._usual = usual = DriveOptions.parse(options)
        parts = encoded_parts(usual, ENCODINGS[usual.encoding])
        layout = Layout(tuple(parts))
        actions = ActionSpec.of(Discrete(ACTIONS))
        revision = len(DriveOptions.FORMER_DEFAULTS)
        env = EnvSignature(
            task="drive", options=options, revision=revision, actions=actions, layout=layout
        )
        self.manifest = Manifest(config={}, env=env)
        self._layouts = {layout.width: layout}
        self._generator = torch.Generator()
        self.reset()

    def reset(self, seed: int = 0) -> None:
        """Restart the stream that actions are drawn from, and the recurrent state."""
        self._generator.manual_seed(check_seed(seed) % 2**64)
        self._memory = torch.zeros(0, self.network.memory_width)

    @torch.no_grad()
    def __call__(
        self, obs: Any, info: Mapping[str, Any] | None = None, *, deterministic: bool | None = None
    ) -> Any:
        """Return an action for each row, in the kind of array that `obs` is, and on its device."""
        seen = as_tensor(obs).float()
        info = info or {}
        if seen.ndim != 2 or seen.shape[1] not in self._layouts:
            raise InputError(
                f"obs has the shape {tuple(seen.shape)}, but {self.path.name} reads rows of "
                f"{self.manifest.env.layout.width} numbers; use policy.make_env(...), or call "
                "policy.attach(env)"
            )
        (count, width) = seen.shape
        device = seen.device
        if len(self._memory) != count or self._memory.device != device:
            self._memory = seen.new_zeros(count, self.network.memory_width)
            self.network.to(device)
        self._memory[as_tensor(info.get("episode_start", np.zeros(count, bool))).to(device)] = 0
        active = as_tensor(info.get("active", np.ones(count, bool))).to(device).nonzero()[:, 0]
        logits = seen.new_zeros(count, ACTIONS)
        for rows in torch.split(active, _ROWS_AT_ONCE if seen.is_cpu else _ROWS_AT_ONCE**2):
            parts = self._layouts[width].split(seen[rows].nan_to_num())
            logits[rows], self._memory[rows] = self.network(parts, self._memory[rows])
        if not (self.deterministic if deterministic is None else deterministic):
            # Gumbel's trick: the best of logits with this noise is a sample.
            uniform = torch.rand(logits.shape, generator=self._generator).to(device)
            logits -= uniform.log().neg().log()
        return like(obs, logits.argmax(dim=1))

    def env_options(self, **overrides: Any) -> dict[str, Any]:
        """Return the options that `make_env` uses."""
        return overridden(self.manifest.env.options, overrides)

    def make_env(self, **overrides: Any) -> DriveEnv:
        """Return an env with the peer's preset."""
        return attach_or_close(DriveEnv(**self.env_options(**overrides)), self.attach)

    def attach(self, env: VectorEnv[Any, Any, Any]) -> Self:
        """Check that an env fits, and get ready for it: it may have other numbers of slots."""
        base = getattr(env, "unwrapped", None)
        if not isinstance(base, DriveEnv):
            raise InputError(f"{self.path.name} drives cars, and this is a {type(env).__name__}")
        if misfit := self._misfit(base):
            raise InputError(f"{self.path.name} does not fit this env: it needs {misfit}")
        for name in _MEANINGS:
            if (here := getattr(base.options, name)) != (usual := getattr(self._usual, name)):
                logger.warning("%s expects %s=%s, and runs with %s", self.path, name, usual, here)
        self._layouts[base.layout.width] = base.layout
        self.reset(base.options.seed)
        return self

    def _misfit(self, env: DriveEnv) -> str | None:
        options = env.options
        preset = self.network.preset
        if options.encoding != preset:
            return f"preset={preset!r} with its encoding, and the env's is {options.encoding!r}"
        if env.single_action_space != Discrete(ACTIONS):
            return f"the actions Discrete({ACTIONS}), and the env has {env.single_action_space}"
        if not (options.partner_slots and options.road_slots):
            return "partner_slots and road_slots above 0"
        if (names := list(self._usual.reward_ranges)) and names != list(options.reward_ranges):
            return f"reward_ranges for {names} in that order, not {list(options.reward_ranges)}"
        return None
