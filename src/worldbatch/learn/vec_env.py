"""The trainer's wrapper around any Gymnasium `VectorEnv`, and tensors from an env's arrays."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray
from torch import Tensor

from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import EpisodeStatistics
from worldbatch.core.snapshot import Snapshot
from worldbatch.jit.tables import Bools, Floats
from worldbatch.learn.signature import ActionSpec
from worldbatch.runtime.cuda.arrays import DeviceArray, as_device_array
from worldbatch.util.errors import InputError

Env: TypeAlias = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class StepResult:
    """What a step did to the rows that acted. `final_obs` holds the truncated ones only."""

    reward: Floats
    ended: Bools
    truncated: Bools
    final_obs: Tensor


class TrainingEnv:
    """Steps an env in either autoreset mode, records episode statistics, and lets no NaN through.

    A world with a NaN or inf in an observation or a reward is truncated and reset. Observations,
    masks and actions stay on the learner's device. Rewards and flags are read on the CPU.

    Attributes:
        active: The rows whose next action counts.
        starts: The rows that show the first observation of an episode.
        mask: The legal actions `[rows, actions]`, if the env gives an action mask.
        episode_keys: The log's names for the episode statistics.
    """

    obs: Tensor
    active: Bools
    starts: Bools
    mask: Tensor | None

    def __init__(self, env: Env, seed: int, device: torch.device) -> None:
        self.env = env
        self.rows = env.num_envs
        self._device = device
        self._base = env.unwrapped if isinstance(env.unwrapped, BatchEnv) else None
        self._actions = ActionSpec.of(env.single_action_space)
        self._mode = autoreset_mode(env)
        if self._mode == AutoresetMode.DISABLED:
            raise InputError("autoreset_mode='disabled': training needs 'next_step' or 'same_step'")
        self._episodes = EpisodeStatistics(self.rows, self._base.metrics if self._base else ())
        self.episode_keys = tuple(f"episode_{name}" for name in self._episodes.names)
        self._totals: Counter[str] = Counter()
        self._row_worlds = self._base.row_worlds if self._base else np.arange(self.rows)
        self.num_worlds = int(self._row_worlds[-1]) + 1
        self._steps = 0
        self._stagger_steps = self._draw_stagger_steps(seed)
        self.reset(seed)

    def reset(self, seed: int) -> None:
        all_rows = np.ones(self.rows, bool)
        self._observe(*self.env.reset(seed=seed), all_rows, all_rows)
        self._zero_non_finite()
        self._env_non_finite = self._count_env_non_finite()

    def step(self, actions: Tensor, last_obs: Tensor) -> StepResult:
        """Step every row. `last_obs` starts with a copy of the active rows of `obs`."""
        acted = self.active
        on_gpu = self._base and self._base.options.on_gpu
        obs, *flags, info = self.env.step(actions if on_gpu else actions.cpu().numpy().copy())
        reward, terminated, truncated = map(np.asarray, flags)
        reward = np.where(acted, reward, 0).astype(np.float32, copy=False)
        ended = (terminated | truncated) & acted
        truncated = truncated & ~terminated & acted
        if self._mode == AutoresetMode.SAME_STEP:
            self._observe(obs, info, np.ones_like(acted), ended)
        else:
            self._observe(obs, info, ~ended, ~acted)
        broken = self._whole_worlds(~np.isfinite(reward) | _non_finite_rows(self.obs).cpu().numpy())
        to_reset = broken | (self._stagger_steps == self._steps)
        reward[broken] = 0
        self._steps += 1
        self._episodes.add(acted, reward, info)
        self._finish_episodes(np.flatnonzero(ended & ~broken))

        truncated |= acted & (broken | (to_reset & ~ended))
        final_obs = self.obs[self._indices(truncated)]
        if self._mode == AutoresetMode.SAME_STEP:
            already_reset = truncated & ended & ~broken
            if already_reset.any():
                rows = self._final_obs_of(info["final_obs"], already_reset)
                final_obs[self._indices(already_reset[truncated])] = rows.nan_to_num()
        if to_reset.any():
            # A broken step is a truncation at the last observation that was finite.
            final_obs[self._indices(broken[truncated])] = last_obs[self._indices(broken[acted])]
            self._totals["non_finite_worlds"] += len(np.unique(self._row_worlds[broken]))
            self._reset_rows(to_reset)
        return StepResult(reward, ended | truncated, truncated, final_obs)

    def pop_totals(self) -> dict[str, float]:
        """Return the sums since the last call: of finished episodes' statistics, and of faults."""
        before = self._env_non_finite
        self._env_non_finite = self._count_env_non_finite()
        self._totals["non_finite_worlds"] += self._env_non_finite - before
        names = ("episodes", *self.episode_keys, "non_finite_worlds", "no_legal_action")
        return {name: float(self._totals.pop(name, 0)) for name in names}

    def save(self) -> dict[str, NDArray[Any]]:
        """Return the state of the worlds. A wrapper's, or a foreign env's, is out of reach."""
        if not isinstance(self.env, BatchEnv):
            return {}
        snapshot = np.frombuffer(msgspec.msgpack.encode(self.env.snapshot()), np.uint8)
        return {
            "snapshot": snapshot.copy(),
            "episodes": self._episodes.totals,
            "steps": np.array(self._steps),
        }

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """Go back to what `save` returned."""
        assert isinstance(self.env, BatchEnv)
        try:
            snapshot = msgspec.msgpack.decode(saved["snapshot"].tobytes(), type=Snapshot)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the snapshot is damaged: {error}") from None
        self._observe(*self.env.restore(snapshot), self.active, self.starts)
        self._zero_non_finite()
        self._episodes.totals[:] = saved["episodes"]
        self._steps = int(saved["steps"])
        self._env_non_finite = self._count_env_non_finite()

    def _draw_stagger_steps(self, seed: int) -> NDArray[np.int64]:
        """Return for each row the step at which its world's first episode is truncated.

        Without such staggered resets, worlds that start together would reach their time limit
        together, and each rollout would show one phase of an episode.
        """
        if self._base is None:
            return np.full(self.rows, -1)
        length = self._base.options.episode_length
        return np.random.default_rng(seed).integers(length, size=self.num_worlds)[self._row_worlds]

    def _observe(self, obs: Any, info: Mapping[str, Any], active: Bools, starts: Bools) -> None:
        """Store what the env returned. `active` and `starts` stand in for keys that info lacks."""
        self.obs = as_tensor(obs).to(self._device, torch.float32).reshape(self.rows, -1)
        self.active = np.array(info.get("active", active), bool)
        self.starts = np.array(info.get("episode_start", starts), bool)
        self.mask = action_mask(info, self.rows, self._actions, self._device)
        if self.mask is not None:
            heads = torch.split(self.mask, list(self._actions.counts), dim=1)
            can_act = torch.stack([head.any(dim=1) for head in heads]).all(dim=0).cpu().numpy()
            self._totals["no_legal_action"] += int((self.active & ~can_act).sum())

    def _finish_episodes(self, rows: NDArray[np.intp]) -> None:
        sums = self._episodes.reduce(rows).sum(1)
        self._episodes.clear(rows)
        self._totals.update(dict(zip(self.episode_keys, sums, strict=True)), episodes=len(rows))

    def _indices(self, rows: Bools) -> Tensor:
        return torch.from_numpy(np.flatnonzero(rows)).to(self._device)

    def _final_obs_of(self, final_obs: Any, rows: Bools) -> Tensor:
        if isinstance(final_obs, np.ndarray):  # Gymnasium's holds objects, and None in other rows
            picked = as_tensor(np.stack(list(final_obs[rows])))
        else:
            picked = as_tensor(final_obs).to(self._device)[self._indices(rows)]
        return picked.to(self._device, torch.float32).reshape(len(picked), -1)

    def _reset_rows(self, rows: Bools) -> None:
        self._episodes.clear(np.flatnonzero(rows))
        mask = self.mask
        obs, info = self.env.reset(options={"reset_mask": rows.copy()})
        self._observe(obs, info, self.active | rows, self.starts | rows)
        if mask is not None and self.mask is not None:  # Gymnasium's info skips the other rows
            self.mask = self.mask.where(as_tensor(rows).to(self._device)[:, None], mask)
        self._zero_non_finite()

    def _zero_non_finite(self) -> None:
        """Show zeros in a row that starts out broken. Its next step resets it."""
        if (broken := _non_finite_rows(self.obs)).any():
            self.obs = self.obs.masked_fill(broken[:, None], 0)

    def _whole_worlds(self, rows: Bools) -> Bools:
        """Return these rows, and all others of their worlds."""
        return np.isin(self._row_worlds, self._row_worlds[rows]) if rows.any() else rows

    def _count_env_non_finite(self) -> int:
        """Return how many worlds the env itself has reset for a NaN."""
        return self._base.counts["non_finite_worlds"] if self._base else 0


def autoreset_mode(env: Env) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def action_mask(
    info: Mapping[str, Any], rows: int, actions: ActionSpec, device: torch.device
) -> Tensor | None:
    """Return the legal actions as `[rows, actions]`, with the heads side by side."""
    if "action_mask" not in info or actions.continuous:
        return None
    mask = as_tensor(info["action_mask"]).to(device, torch.bool)
    if mask.numel() != rows * actions.outputs:
        shape = tuple(mask.shape)
        raise InputError(f"action_mask has the shape {shape}, but actions are {actions}")
    return mask.reshape(rows, -1)


def as_tensor(array: Any) -> Tensor:
    """Return the same numbers on the same device, without a copy if they are an array."""
    if isinstance(array, Tensor):
        return array
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        return torch.utils.dlpack.from_dlpack(array)
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def like(given: Any, tensor: Tensor) -> Any:
    """Return a tensor as the kind of array that `given` is."""
    if isinstance(given, DeviceArray):
        return as_device_array(given.device, tensor)
    return tensor if isinstance(given, Tensor) else tensor.cpu().numpy()


def _non_finite_rows(obs: Tensor) -> Tensor:
    if obs.is_cuda:
        return ~obs.sum(1).isfinite()
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.einsum("ij->i", obs.numpy())  # several times faster than `sum` or `isfinite`
    return torch.from_numpy(~np.isfinite(sums))
