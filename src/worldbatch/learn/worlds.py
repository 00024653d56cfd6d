"""An env as the trainer steps it: always finite, whatever its autoreset mode."""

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
from worldbatch.core.metrics import Metric
from worldbatch.core.snapshot import Snapshot
from worldbatch.jit.tables import Bools, Floats
from worldbatch.learn.interface import Actions
from worldbatch.learn.tensors import as_tensor, has_non_finite
from worldbatch.util.errors import InputError

Env: TypeAlias = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class Outcome:
    """What a step did to the rows that acted. `final_obs` holds the truncated ones only."""

    reward: Floats
    ended: Bools
    truncated: Bools
    final_obs: Tensor


class Episodes:
    """Adds up each row's running episode, and the episodes that have ended."""

    def __init__(self, rows: int, metrics: tuple[Metric, ...]) -> None:
        self.metrics = metrics
        self.names = ("episode_length", "episode_return", *(f"episode_{m.name}" for m in metrics))
        self.running = np.zeros((len(self.names), rows))

    def add(self, acted: Bools, reward: Floats, info: Mapping[str, Any]) -> None:
        self.running[0] += acted
        self.running[1] += reward
        for total, metric in zip(self.running[2:], self.metrics, strict=True):
            if metric.reduce == "last":
                np.copyto(total, info[metric.key], where=acted)
            else:
                np.add(total, info[metric.key], out=total, where=acted)

    def finish(self, ended: Bools) -> dict[str, float]:
        """Clear these rows, and return the sums of their figures."""
        rows = np.flatnonzero(ended)
        figures = self.running[:, rows]
        self.running[:, rows] = 0
        for total, metric in zip(figures[2:], self.metrics, strict=True):
            if metric.reduce != "last":
                total[:] = total != 0 if metric.reduce == "any" else total / figures[0]
        return {"episodes": len(rows), **dict(zip(self.names, figures.sum(1), strict=True))}


class Worlds:
    """Steps any `VectorEnv`, and restarts the worlds in which a number is not finite.

    Observations, masks and actions stay on the learner's device. The host keeps the books, from a
    few numbers a row.

    Attributes:
        active: The rows whose next action counts.
        starts: The rows that show the first observation of an episode.
        mask: The legal actions `[rows, actions]`, if the env says.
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
        self._actions = Actions.of(env.single_action_space)
        self._mode = autoreset_mode(env)
        if self._mode == AutoresetMode.DISABLED:
            raise InputError("autoreset_mode='disabled': training needs 'next_step' or 'same_step'")
        self.episodes = Episodes(self.rows, self._base.metrics if self._base else ())
        self._totals: Counter[str] = Counter()
        self._world = self._base.row_worlds if self._base else np.arange(self.rows)
        self.count = int(self._world[-1]) + 1
        self._steps = 0
        self._first_cuts = self._draw_first_cuts(seed)
        self.reset(seed)

    def reset(self, seed: int) -> None:
        everyone = np.ones(self.rows, bool)
        self._show(*self.env.reset(seed=seed), everyone, everyone)
        self._hide_non_finite()
        self._env_faults = self._faults_in_env()

    def step(self, actions: Tensor, last_obs: Tensor) -> Outcome:
        """Step every row. `last_obs` starts with a copy of the active rows of `obs`."""
        acted = self.active
        on_gpu = self._base and self._base.options.on_gpu
        obs, *flags, info = self.env.step(actions if on_gpu else actions.cpu().numpy().copy())
        reward, terminated, truncated = map(np.asarray, flags)
        reward = np.where(acted, reward, 0).astype(np.float32, copy=False)
        ended = (terminated | truncated) & acted
        truncated = truncated & ~terminated & acted
        if self._mode == AutoresetMode.SAME_STEP:
            self._show(obs, info, np.ones_like(acted), ended)
        else:
            self._show(obs, info, ~ended, ~acted)
        broken = self._whole_worlds(~np.isfinite(reward) | has_non_finite(self.obs).cpu().numpy())
        cut = broken | (self._first_cuts == self._steps)
        reward[broken] = 0
        self._steps = self._steps + 1
        self.episodes.add(acted, reward, info)
        self._totals.update(self.episodes.finish(ended & ~broken))

        truncated |= acted & (broken | (cut & ~ended))
        final_obs = self.obs[self._picks(truncated)]
        if self._mode == AutoresetMode.SAME_STEP and (hidden := truncated & ended & ~broken).any():
            rows = self._final_rows(info["final_obs"], hidden)
            final_obs[self._picks(hidden[truncated])] = rows.nan_to_num()
        if cut.any():
            # A broken step is a truncation at the last observation that was sound.
            final_obs[self._picks(broken[truncated])] = last_obs[self._picks(broken[acted])]
            self._totals["non_finite_worlds"] += len(np.unique(self._world[broken]))
            self._restart(cut)
        return Outcome(reward, ended | truncated, truncated, final_obs)

    def take_totals(self) -> dict[str, float]:
        """Return the sums since the last call: of episodes' figures, and of faults."""
        faults = self._env_faults
        self._env_faults = self._faults_in_env()
        self._totals["non_finite_worlds"] += self._env_faults - faults
        names = ("episodes", *self.episodes.names, "non_finite_worlds", "no_legal_action")
        return {name: float(self._totals.pop(name, 0)) for name in names}

    def save(self) -> dict[str, NDArray[Any]]:
        """Return the state of the worlds. A wrapper's, or a foreign env's, is out of reach."""
        if not isinstance(self.env, BatchEnv):
            return {}
        snapshot = np.frombuffer(msgspec.msgpack.encode(self.env.snapshot()), np.uint8)
        return {
            "snapshot": snapshot.copy(),
            "episodes": self.episodes.running,
            "steps": np.array(self._steps),
        }

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """Go back to what `save` returned."""
        assert isinstance(self.env, BatchEnv)
        try:
            snapshot = msgspec.msgpack.decode(saved["snapshot"].tobytes(), type=Snapshot)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the snapshot is damaged: {error}") from None
        self._show(*self.env.restore(snapshot), self.active, self.starts)
        self._hide_non_finite()
        self.episodes.running[:] = saved["episodes"]
        self._steps = int(saved["steps"])
        self._env_faults = self._faults_in_env()

    def _draw_first_cuts(self, seed: int) -> NDArray[np.int64]:
        """Return for each row the step at which its world's first episode is cut short.

        Worlds that start together would reach their time limit together, and each rollout would
        show one phase of an episode.
        """
        if self._base is None:
            return np.full(self.rows, -1)
        length = self._base.options.episode_length
        return np.random.default_rng(seed).integers(length, size=self.count)[self._world]

    def _show(self, obs: Any, info: Mapping[str, Any], active: Bools, starts: Bools) -> None:
        """Take in what the env shows. `active` and `starts` stand in for what it does not say."""
        self.obs = as_tensor(obs).to(self._device, torch.float32).reshape(self.rows, -1)
        self.active = np.array(info.get("active", active), bool)
        self.starts = np.array(info.get("episode_start", starts), bool)
        self.mask = read_mask(info, self.rows, self._actions, self._device)
        if self.mask is not None:
            heads = torch.split(self.mask, list(self._actions.counts), dim=1)
            can_act = torch.stack([head.any(dim=1) for head in heads]).all(dim=0).cpu().numpy()
            self._totals["no_legal_action"] += int((self.active & ~can_act).sum())

    def _picks(self, rows: Bools) -> Tensor:
        return torch.from_numpy(np.flatnonzero(rows)).to(self._device)

    def _final_rows(self, final_obs: Any, rows: Bools) -> Tensor:
        if isinstance(final_obs, np.ndarray):  # Gymnasium's holds objects, and None in other rows
            picked = as_tensor(np.stack(list(final_obs[rows])))
        else:
            picked = as_tensor(final_obs).to(self._device)[self._picks(rows)]
        return picked.to(self._device, torch.float32).reshape(len(picked), -1)

    def _restart(self, rows: Bools) -> None:
        self.episodes.running[:, rows] = 0
        mask = self.mask
        obs, info = self.env.reset(options={"reset_mask": rows.copy()})
        self._show(obs, info, self.active | rows, self.starts | rows)
        if mask is not None and self.mask is not None:  # Gymnasium's info skips the other rows
            self.mask = self.mask.where(as_tensor(rows).to(self._device)[:, None], mask)
        self._hide_non_finite()

    def _hide_non_finite(self) -> None:
        """Show zeros in a row that starts out broken. Its next step restarts it."""
        if (broken := has_non_finite(self.obs)).any():
            self.obs = self.obs.masked_fill(broken[:, None], 0)

    def _whole_worlds(self, rows: Bools) -> Bools:
        return np.isin(self._world, self._world[rows]) if rows.any() else rows

    def _faults_in_env(self) -> int:
        return self._base.counts["non_finite_worlds"] if self._base else 0


def autoreset_mode(env: Env) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def read_mask(
    info: Mapping[str, Any], rows: int, actions: Actions, device: torch.device
) -> Tensor | None:
    """Return the legal actions as `[rows, actions]`, with the heads side by side."""
    if "action_mask" not in info or actions.continuous:
        return None
    mask = as_tensor(info["action_mask"]).to(device, torch.bool)
    if mask.numel() != rows * actions.outputs:
        shape = tuple(mask.shape)
        raise InputError(f"action_mask has the shape {shape}, but actions are {actions}")
    return mask.reshape(rows, -1)
