"""A batch of any task as an RSL-RL `VecEnv`."""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from worldbatch.adapters.rows import native_env
from worldbatch.core.env import BatchEnv
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.tables import Bools, Floats
from worldbatch.learn.signature import ActionSpec
from worldbatch.learn.vec_env import StepOutputs, TrainingEnv
from worldbatch.util.checks import check_weight
from worldbatch.util.errors import InputError, require

require("rsl_rl", "rsl-rl")
import torch  # noqa: E402
from rsl_rl.env import VecEnv  # noqa: E402
from tensordict import TensorDict  # noqa: E402
from torch import Tensor  # noqa: E402
from torch.utils.dlpack import from_dlpack  # noqa: E402

__all__ = ["RslRlEnv"]

_LOG_INTERVAL = 24  # steps between two reads of the episodes' statistics, which wait for a GPU


class RslRlEnv(VecEnv):  # type: ignore[misc]
    """Switches the env to `autoreset_mode="same_step"`, which RSL-RL assumes, and resets it.

    Observations have the groups `policy`, and `critic`, which adds the parts that are
    `critic_only`. A discrete action is given as a score for each choice.

    Args:
        reward_scale: Multiplies the rewards, though not the returns in the log.

    Attributes:
        batch: The native env.
    """

    def __init__(self, env: BatchEnv, reward_scale: float = 1.0) -> None:
        self._reward_scale = check_weight("reward_scale", reward_scale)
        self.batch = native_env("RslRlEnv", env)
        env.switch_autoreset(AutoresetMode.SAME_STEP)
        self._actions = ActionSpec.of(env.single_action_space)
        self._bounds = self._actions.bounds
        self.num_envs = env.num_envs
        self.num_actions = self._actions.outputs
        self.max_episode_length = env.options.episode_length
        self.step_dt = 1 / env.metadata["render_fps"]
        self.cfg = {
            name: value
            for name, value in env.options.as_dict().items()
            if isinstance(value, bool | int | float | str)
        }
        self.reset(env.options.seed)

    @property
    def unwrapped(self) -> "RslRlEnv":
        """Where RSL-RL looks for `step_dt`."""
        return self

    @property
    def episode_length_buf(self) -> Tensor:
        """`max_episode_length` less the steps until each row's time-out. Assign it as a whole."""
        clock, horizon = self.batch.read("clock", "horizon")
        lengths = (self.max_episode_length - horizon + clock)[self.batch.row_worlds]
        return torch.as_tensor(lengths, dtype=torch.int64, device=self.device)

    @episode_length_buf.setter
    def episode_length_buf(self, lengths: Tensor) -> None:
        self._check("episode_length_buf", lengths, (self.num_envs,))
        passed = lengths.long().clamp(0, self.max_episode_length).cpu().numpy()
        self.batch.shorten_episodes(self.max_episode_length - passed)

    def reset(self, seed: int) -> TensorDict:
        """Restart every world, and return the observations."""
        self._env = TrainingEnv.of(self.batch, seed, may_stay_on_gpu=True, staggers=False)
        self.device = from_dlpack(self._env.outputs.obs).device
        self._low, self._high = torch.as_tensor(self._bounds, device=self.device)
        self._policy_columns = _policy_columns(self.batch, self.device)
        self._log: dict[str, float] = {}
        self._steps_unlogged = _LOG_INTERVAL
        self._read_results()
        return self._obs

    def get_observations(self) -> TensorDict:
        return self._obs

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        self._check("actions", actions, (self.num_envs, self.num_actions))
        self._env.step(self._decoded(actions.detach().float()))
        reward, dones, time_outs, final_obs = self._read_results()
        self._steps_unlogged += 1
        if self._steps_unlogged >= _LOG_INTERVAL and (self._env.on_gpu or dones.any()):
            self._update_log()
        extras = {"time_outs": time_outs, "final_obs": final_obs, "log": dict(self._log)}
        return self._obs, self._reward_scale * reward, dones, extras

    def close(self) -> None:
        self.batch.close()

    def _check(self, name: str, given: Any, shape: tuple[int, ...]) -> None:
        if not isinstance(given, Tensor):
            raise InputError(f"{name} must be a torch tensor, not a {type(given).__name__}")
        if given.is_complex() or given.dtype == torch.bool:
            raise InputError(f"{name} has the type {given.dtype}, but must hold real numbers")
        if given.shape != shape:
            raise InputError(f"{name} has the shape {tuple(given.shape)}, not {shape}")
        if given.device != self.device:
            raise InputError(f"{name} is on {given.device}, and the env on {self.device}")

    def _decoded(self, actions: Tensor) -> Any:
        """Clip real actions to their range, or pick each head's legal choice of highest score."""
        shape = self.num_envs, *self._actions.shape
        mask = self._env.outputs.mask
        if self._actions.continuous:
            clipped = torch.clamp(actions, self._low, self._high).reshape(shape)
            return clipped if self._env.on_gpu else clipped.numpy()
        if self._env.on_gpu:
            best = _best_on_gpu(actions, mask, self._actions.counts)
            return (best + self._low.long()).reshape(shape)
        legal = np.ones((0, 0), bool) if mask is None else mask
        scores = actions.contiguous().numpy()
        if not _write_best(scores, legal, self._bounds, self._env.action):
            raise InputError("actions has a score that is NaN")
        return None  # for the array that has just been written

    def _read_results(self) -> tuple[Tensor, Tensor, Tensor, TensorDict]:
        read = _gpu_results if self._env.on_gpu else _host_results
        obs, reward, dones, time_outs, final_obs = read(self._env.outputs)
        self._obs = self._grouped(obs)
        return reward, dones, time_outs, self._grouped(final_obs)

    def _grouped(self, obs: Tensor) -> TensorDict:
        groups = {"policy": obs[:, self._policy_columns], "critic": obs}
        return TensorDict(groups, batch_size=[self.num_envs])

    def _update_log(self) -> None:
        self._steps_unlogged = 0
        totals = self._env.pop_totals()
        if totals["episodes"]:
            self._log = {
                f"Episode/{key.removeprefix('episode_')}": totals[key] / totals["episodes"]
                for key in self._env.episode_keys
            }


def _best_on_gpu(scores: Tensor, mask: Any, counts: list[int]) -> Tensor:
    if mask is not None:
        scores = scores.nan_to_num().where(from_dlpack(mask), -math.inf)
    return torch.stack([head.argmax(dim=1) for head in torch.split(scores, counts, 1)], dim=1)


@host_kernel
def _write_best(scores: Floats, mask: Bools, bounds: Floats, actions: Floats) -> bool:
    """Return whether no score is NaN. An empty mask allows every choice."""
    is_sound = True
    for row in range(len(scores)):
        first = 0
        for head in range(actions.shape[1]):
            count = int(bounds[1, head] - bounds[0, head]) + 1
            best = 0
            highest = -math.inf
            for choice in range(count - 1, -1, -1):
                score = scores[row, first + choice]
                is_sound &= score == score
                is_best = (score >= highest) & (not len(mask) or mask[row, first + choice])
                best = choice if is_best else best
                highest = score if is_best else highest
            actions[row, head] = bounds[0, head] + best
            first += count
    return is_sound


def _gpu_results(out: StepOutputs) -> tuple[Tensor, ...]:
    """Return obs, reward, dones, time-outs and final obs, with zeros for a broken world's NaNs."""
    numbers = out.obs, out.reward, out.final_obs
    obs, reward, final_obs = (from_dlpack(each).nan_to_num(0, 0, 0) for each in numbers)
    terminated = from_dlpack(out.terminated)
    dones = terminated | from_dlpack(out.truncated)
    return obs, reward, dones, dones & ~terminated, final_obs


def _host_results(out: StepOutputs) -> tuple[Tensor, ...]:
    """Return the same. A broken world ends and restarts, so no other row is searched for NaNs."""
    dones = out.terminated | out.truncated
    _zero_non_finite(out.obs, dones)
    _zero_non_finite(out.final_obs, dones | out.starts)
    arrays = out.obs.copy(), out.reward, dones, dones & ~out.terminated, out.final_obs
    return tuple(map(torch.from_numpy, arrays))


@host_kernel
def _zero_non_finite(obs: Floats, rows: Bools) -> None:
    for row in range(len(obs)):
        if rows[row]:
            for column in range(obs.shape[1]):
                number = obs[row, column]
                obs[row, column] = number if math.isfinite(number) else np.float32(0)


def _policy_columns(env: BatchEnv, device: torch.device) -> slice | Tensor:
    """Return the columns that the actor sees, as a slice if it can be, which needs no copy."""
    slices = env.layout.slices
    seen = (slices[part.name] for part in env.layout if not part.critic_only)
    columns = list(itertools.chain.from_iterable(range(each.start, each.stop) for each in seen))
    if columns == list(range(len(columns))):
        return slice(len(columns))
    return torch.tensor(columns, device=device)
