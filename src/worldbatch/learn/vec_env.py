"""The env as a learner sees it: fixed arrays, episode statistics, and no NaN in an active row.

A world with a NaN or inf in an observation or a reward is truncated and restarts. Each world of a
`BatchEnv` is also truncated once at a random step. Without such staggered resets, worlds that start
together would reach their time limit together, and each rollout would show one phase of an episode.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import msgspec
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import EpisodeStatistics
from worldbatch.core.monitor import MASK, Monitor, Totals
from worldbatch.core.snapshot import Snapshot
from worldbatch.jit.tables import Bools, Floats, Ints
from worldbatch.learn.signature import ActionSpec
from worldbatch.util.errors import InputError

Env: TypeAlias = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class StepOutputs:
    """The last step's results, one entry a row. On the host each step writes into the same arrays.

    Attributes:
        active: The rows whose next action counts.
        starts: The rows that show the first observation of an episode.
        mask: The legal actions `[rows, actions]`, if the env gives an action mask.
        reward, terminated, truncated: These mean something in the rows that acted.
        final_obs: Where an episode was truncated. It is not finite if its world broke.
    """

    obs: Floats
    active: Bools
    starts: Bools
    mask: Bools | None
    reward: Floats
    terminated: Bools
    truncated: Bools
    final_obs: Floats

    @classmethod
    def allocate(cls, rows: int, width: int, mask_width: int | None) -> Self:
        return cls(
            obs=np.zeros((rows, width), np.float32),
            active=np.zeros(rows, bool),
            starts=np.zeros(rows, bool),
            mask=None if mask_width is None else np.zeros((rows, mask_width), bool),
            reward=np.zeros(rows, np.float32),
            terminated=np.zeros(rows, bool),
            truncated=np.zeros(rows, bool),
            final_obs=np.zeros((rows, width), np.float32),
        )


class TrainingEnv:
    """An env in either autoreset mode.

    Attributes:
        action: `[rows, heads]`, which `step(None)` takes. An env on a GPU has none.
        first_row: World `w` owns rows `first_row[w]` to `first_row[w + 1]`.
        on_gpu: Whether `outputs` are `DeviceArray`s, and `step` takes actions on their device.
        episode_keys: The log's names for the episode statistics.
    """

    outputs: StepOutputs
    action: Floats
    on_gpu = False
    _staggers = True

    def __init__(self, env: Env) -> None:
        self.env = env
        self.rows = env.num_envs
        self._actions = ActionSpec.of(env.single_action_space)
        self._mode = autoreset_mode(env)
        if self._mode == AutoresetMode.DISABLED:
            raise InputError("autoreset_mode='disabled': training needs 'next_step' or 'same_step'")
        self._base = env.unwrapped if isinstance(env.unwrapped, BatchEnv) else None
        self._metrics = self._base.metrics if self._base else ()
        names = ("length", "return", *(metric.name for metric in self._metrics))
        self.episode_keys = tuple(f"episode_{name}" for name in names)
        self._row_worlds = self._base.row_worlds if self._base else np.arange(self.rows)
        self.num_worlds = int(self._row_worlds[-1]) + 1
        self.first_row = np.searchsorted(self._row_worlds, np.arange(self.num_worlds + 1))
        self._counted_faults = self._count_faults()

    @staticmethod
    def of(env: Env, seed: int, *, may_stay_on_gpu: bool, staggers: bool = True) -> "TrainingEnv":
        """Return the env after a reset, monitored by its own stages wherever it can be."""
        is_reachable = isinstance(env, BatchEnv) and (may_stay_on_gpu or not env.options.on_gpu)
        monitor = env.monitor() if isinstance(env, BatchEnv) and is_reachable else None
        made = MonitoredEnv(env, monitor) if monitor else GymnasiumEnv(env)
        made._staggers = staggers
        made.reset(seed)
        return made

    def reset(self, seed: int) -> None:
        raise NotImplementedError

    def step(self, actions: Any | None) -> None:
        raise NotImplementedError

    def pop_totals(self) -> dict[str, float]:
        """Return the sums since the last call: of finished episodes' statistics, and of faults."""
        totals = self._pop_totals()
        before = self._counted_faults
        self._counted_faults = self._count_faults()
        return {
            "episodes": totals.episodes,
            **dict(zip(self.episode_keys, totals.statistics, strict=True)),
            "non_finite_worlds": self._counted_faults - before,
            "no_legal_action": totals.no_legal_action,
        }

    def save(self) -> NDArray[np.uint8] | None:
        """Return the state of the worlds. A wrapper's, or a foreign env's, is out of reach."""
        return None

    def restore(self, saved: NDArray[np.uint8]) -> None:
        """Go back to what `save` returned."""
        raise InputError("the checkpoint has no snapshot of this env")

    def _pop_totals(self) -> Totals:
        raise NotImplementedError

    def _count_faults(self) -> int:
        return self._base.counts["non_finite_worlds"] if self._base else 0

    def _draw_stagger_steps(self, seed: int) -> Ints:
        """Return for each world after how many steps it is truncated, or 0 for never."""
        if self._base is None or not self._staggers:
            return np.zeros(self.num_worlds, np.int32)
        longest = self._base.options.episode_length
        return np.random.default_rng(seed).integers(longest, size=self.num_worlds, dtype="i4") + 1


class MonitoredEnv(TrainingEnv):
    """A `BatchEnv` whose own stages keep the statistics, so that the host reads no step."""

    env: BatchEnv

    def __init__(self, env: Env, monitor: Monitor) -> None:
        super().__init__(env)
        self.monitor = monitor
        self.on_gpu = self.env.options.on_gpu

    def reset(self, seed: int) -> None:
        _, info = self.env.reset(seed=seed)
        self._has_mask = MASK in info and not self._actions.continuous
        if self._has_mask:
            _check_mask(info[MASK].shape, self.rows, self._actions)
        self.monitor.start(self._draw_stagger_steps(seed))
        self._refresh_outputs()

    def step(self, actions: Any | None) -> None:
        self.monitor.step(actions)
        if self.on_gpu:
            self._refresh_outputs()

    def save(self) -> NDArray[np.uint8]:
        return np.frombuffer(msgspec.msgpack.encode(self.env.snapshot()), np.uint8)

    def restore(self, saved: NDArray[np.uint8]) -> None:
        self.env.restore(_decoded(saved))
        self._counted_faults = self._count_faults()
        self._refresh_outputs()

    def _pop_totals(self) -> Totals:
        return self.monitor.pop_totals()

    def _refresh_outputs(self) -> None:
        arrays = self.monitor.arrays()
        if not self.on_gpu:
            self.action = arrays["action"]
        self.outputs = StepOutputs(
            obs=arrays["obs"],
            active=arrays["active"],
            starts=arrays["episode_start"],
            mask=arrays[MASK] if self._has_mask else None,
            reward=arrays["reward"],
            terminated=arrays["terminated"],
            truncated=arrays["truncated"],
            final_obs=arrays["final_obs" if self._mode == AutoresetMode.SAME_STEP else "obs"],
        )


class GymnasiumEnv(TrainingEnv):
    """Any other `VectorEnv`, through its public methods, with its results read on the host."""

    def __init__(self, env: Env) -> None:
        self._broken_worlds = 0
        super().__init__(env)
        self.action = np.zeros((self.rows, len(self._actions.low)), np.float32)
        self._episodes = EpisodeStatistics(self.rows, self._metrics)
        self._finished = np.zeros(len(self.episode_keys))
        self._counts: Counter[str] = Counter()

    def reset(self, seed: int) -> None:
        obs, info = self.env.reset(seed=seed)
        if not hasattr(self, "outputs"):
            has_mask = MASK in info and not self._actions.continuous
            width = np.asarray(obs).size // self.rows
            mask_width = self._actions.outputs if has_mask else None
            self.outputs = StepOutputs.allocate(self.rows, width, mask_width)
        self._steps_to_truncation = self._draw_stagger_steps(seed)[self._row_worlds]
        all_rows = np.ones(self.rows, bool)
        self._observe(obs, info, all_rows, all_rows, all_rows)
        self._zero_non_finite()

    def step(self, actions: Any | None) -> None:
        out = self.outputs
        given = np.array(self.action if actions is None else actions, self._actions.dtype)
        acted = out.active.copy()
        obs, *flags, info = self.env.step(given.reshape(self.rows, *self._actions.shape))
        reward, terminated, truncated = map(np.asarray, flags)
        with np.errstate(over="ignore"):
            out.reward[:] = np.where(acted, reward, 0)
        out.terminated[:] = terminated
        ended = np.logical_or(terminated, truncated) & acted
        all_rows = np.ones(self.rows, bool)
        if self._mode == AutoresetMode.SAME_STEP:
            self._observe(obs, info, all_rows, ended, all_rows)
        else:
            self._observe(obs, info, ~ended, ~acted, all_rows)
        broken = self._whole_worlds(~np.isfinite(out.reward) | _non_finite_rows(out.obs))
        to_reset = broken | (self._steps_to_truncation == 1)
        self._steps_to_truncation -= self._steps_to_truncation > 0
        out.reward[broken] = 0
        self._episodes.add(acted, out.reward, info)
        self._finish_episodes(np.flatnonzero(ended & ~broken))

        out.truncated[:] = (ended | (acted & to_reset)) & ~out.terminated
        out.final_obs[out.truncated] = out.obs[out.truncated]
        already_reset = out.truncated & ended & ~broken
        if self._mode == AutoresetMode.SAME_STEP and already_reset.any():
            # Gymnasium's `final_obs` holds objects, and None in the other rows.
            rows = np.stack(list(np.asarray(info["final_obs"])[already_reset]))
            out.final_obs[already_reset] = rows.reshape(len(rows), -1)
        if to_reset.any():
            out.final_obs[broken] = np.nan
            self._broken_worlds += len(np.unique(self._row_worlds[broken]))
            self._episodes.clear(np.flatnonzero(to_reset))
            obs, info = self.env.reset(options={"reset_mask": to_reset.copy()})
            self._observe(obs, info, out.active | to_reset, out.starts | to_reset, to_reset)
            self._zero_non_finite()

    def save(self) -> NDArray[np.uint8] | None:
        if not isinstance(self.env, BatchEnv):
            return None
        own = self._episodes.totals.tolist(), self._steps_to_truncation.tolist()
        return np.frombuffer(msgspec.msgpack.encode((self.env.snapshot(), *own)), np.uint8)

    def restore(self, saved: NDArray[np.uint8]) -> None:
        if not isinstance(self.env, BatchEnv):
            return super().restore(saved)
        snapshot, totals, steps = _decoded(saved, tuple[Snapshot, list[list[float]], list[int]])
        all_rows = np.ones(self.rows, bool)
        self._observe(*self.env.restore(snapshot), all_rows, all_rows, all_rows)
        self._zero_non_finite()
        self._episodes.totals[:] = totals
        self._steps_to_truncation[:] = steps
        self._counted_faults = self._count_faults()
        return None

    def _pop_totals(self) -> Totals:
        counts = (self._counts.pop(name, 0) for name in ("episodes", "no_legal_action"))
        totals = Totals(self._finished.tolist(), *counts)
        self._finished[:] = 0
        return totals

    def _count_faults(self) -> int:
        return super()._count_faults() + self._broken_worlds

    def _observe(
        self, obs: Any, info: Mapping[str, Any], active: Bools, starts: Bools, masked: Bools
    ) -> None:
        """Store what the env returned. `active` and `starts` stand in for keys that info lacks.

        Gymnasium's info has masks only for the rows `masked`.
        """
        out = self.outputs
        with np.errstate(over="ignore"):
            out.obs[:] = np.asarray(obs).reshape(self.rows, -1)
        out.active[:] = info.get("active", active)
        out.starts[:] = info.get("episode_start", starts)
        if out.mask is not None:
            mask = action_mask(info, self.rows, self._actions)
            out.mask[masked] = True if mask is None else mask[masked]
            first_actions = np.cumsum([0, *self._actions.counts[:-1]])
            can_act = np.logical_or.reduceat(out.mask, first_actions, axis=1).all(axis=1)
            self._counts["no_legal_action"] += int((masked & out.active & ~can_act).sum())

    def _finish_episodes(self, rows: NDArray[np.intp]) -> None:
        self._finished += self._episodes.reduce(rows).sum(1)
        self._counts["episodes"] += len(rows)
        self._episodes.clear(rows)

    def _zero_non_finite(self) -> None:
        """Show zeros in a row that starts out broken. Its next step resets it."""
        self.outputs.obs[_non_finite_rows(self.outputs.obs)] = 0

    def _whole_worlds(self, rows: Bools) -> Bools:
        """Return these rows, and all others of their worlds."""
        return np.isin(self._row_worlds, self._row_worlds[rows]) if rows.any() else rows


def autoreset_mode(env: Env) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def action_mask(
    info: Mapping[str, Any], rows: int, actions: ActionSpec, convert: Any = np.asarray
) -> Any | None:
    """Return the legal actions as `[rows, actions]`, with the heads side by side."""
    if MASK not in info or actions.continuous:
        return None
    mask = convert(info[MASK])
    _check_mask(tuple(mask.shape), rows, actions)
    return mask.reshape(rows, actions.outputs) != 0


def _check_mask(shape: tuple[int, ...], rows: int, actions: ActionSpec) -> None:
    if shape[:1] != (rows,) or np.prod(shape[1:]) != actions.outputs:
        raise InputError(
            f"action_mask has the shape {shape}, but there are {rows} rows of {actions}"
        )


def _decoded(saved: NDArray[np.uint8], kind: Any = Snapshot) -> Any:
    try:
        return msgspec.msgpack.decode(saved.tobytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the snapshot is damaged: {error}") from None


def _non_finite_rows(obs: Floats) -> Bools:
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.einsum("ij->i", obs)  # several times faster than `sum` or `isfinite`
    non_finite: Bools = ~np.isfinite(sums)
    return non_finite
