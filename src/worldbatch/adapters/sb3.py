"""A batch of any task as a Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from worldbatch.adapters import rows
from worldbatch.core import registry
from worldbatch.core.env import Info
from worldbatch.jit.tables import Bools, Floats
from worldbatch.util.errors import Error, InputError, require

require("stable_baselines3", "sb3")
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices  # noqa: E402

__all__ = ["BatchVecEnv"]

_SHOWN_WORLDS = 4  # SB3 tiles every image into one frame, and a batch's would take gigabytes
# What `info` says of a row's next episode, or of the restart, in the step in which one ends.
_OF_THE_RESTART = frozenset({"final_obs", "_final_obs", "final_info", "_final_info"})
_NOT_OF_THE_ENDED = _OF_THE_RESTART | {"active", "episode_start", "steps_remaining", "action_mask"}


class BatchVecEnv(VecEnv):
    """Each row is one of SB3's envs. It takes the options of `make`.

    Filling a dict for every row would take longer than the step, so a row's dict is empty until
    its episode ends.

    Attributes:
        batch: The native env.
        info: Its `info` arrays for every row, which are good until the next step or reset.
    """

    def __init__(self, task: str, **options: Any) -> None:
        options = rows.fixed_options("an SB3 VecEnv", options, autoreset_mode="same_step")
        self.batch = batch = registry.task(task).env(**options | {"copy": False})
        self.info: Info = {}
        self._actions: Any = None
        super().__init__(batch.num_envs, batch.single_observation_space, batch.single_action_space)
        self.metadata |= {"render_fps": batch.metadata["render_fps"]}

    def reset(self) -> Floats:
        if any(self._options):
            self._reset_options()
            raise InputError("reset takes no options, but set_options gave some")
        # The batch makes a stream for each world from one seed, so near seeds share none.
        obs, self.info = self.batch.reset(seed=self._seeds[0])
        self._reset_seeds()
        first = {key: array for key, array in self.info.items() if key not in _OF_THE_RESTART}
        self.reset_infos = rows.row_infos(first, np.arange(self.num_envs))
        return obs.copy()

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Floats, Floats, Bools, list[Info]]:
        obs, reward, terminated, truncated, self.info = self.batch.step(self._actions)
        dones = terminated | truncated
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        if (ended := np.flatnonzero(dones)).size:
            last = {
                key: self.info["final_info"][key]
                for key in self.info
                if key not in _NOT_OF_THE_ENDED
            }
            last["terminal_observation"] = self.info["final_obs"]
            last["TimeLimit.truncated"] = truncated & ~terminated
            for row, info in zip(ended.tolist(), rows.row_infos(last, ended), strict=True):
                infos[row] = info
        return obs.copy(), reward.copy(), dones, infos

    def action_masks(self) -> Bools:
        """Return which actions are legal, `[rows, choices]`, for sb3-contrib's `MaskablePPO`."""
        if not self.info:
            raise Error("call reset() first")
        return rows.action_masks(self.info, self.action_space)

    def get_images(self) -> Sequence[Any]:
        """Return a frame for each of the first four worlds."""
        frames = self.batch.render() or ()
        first_rows = np.unique(self.batch.row_worlds, return_index=True)[1]
        return [frames[row] for row in first_rows[:_SHOWN_WORLDS]]

    def close(self) -> None:
        self.batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute of the native env once for each row. Spaces are those of one row."""
        own = attr_name in ("observation_space", "action_space", "action_masks")
        return [getattr(self if own else self.batch, attr_name)] * len(self._picked(indices))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if attr_name in self.batch.options.hints():
            raise InputError(f"{attr_name} is an option, which is fixed once the env is made")
        self._require_all(f"set_attr({attr_name!r})", indices)
        setattr(self.batch, attr_name, value)

    def env_method(
        self,
        method_name: str,
        *method_args: Any,
        indices: VecEnvIndices = None,
        **method_kwargs: Any,
    ) -> list[Any]:
        """Call a method of the native env once, and return its result for each row."""
        if method_name == "action_masks":
            masks = self.action_masks()
            return list(masks if indices is None else masks[self._picked(indices)])
        self._require_all(f"env_method({method_name!r})", indices)
        return [getattr(self.batch, method_name)(*method_args, **method_kwargs)] * self.num_envs

    def env_is_wrapped(
        self,
        wrapper_class: type,
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return [False] * len(self._picked(indices))

    def _picked(self, indices: VecEnvIndices) -> list[int]:
        picked = list(self._get_indices(indices))
        if any(not -self.num_envs <= row < self.num_envs for row in picked):
            raise InputError(f"indices={indices!r:.80}: there are {self.num_envs} rows")
        return picked

    def _require_all(self, call: str, indices: VecEnvIndices) -> None:
        if len({row % self.num_envs for row in self._picked(indices)}) < self.num_envs:
            raise InputError(f"{call} acts on the whole batch, so it cannot take some indices")
