"""One row of any task as a Gymnasium `Env`, which `gymnasium.make` returns.

In driving, a reset with a seed starts on the first scene, and one without draws a scene.
"""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from worldbatch.adapters import rows
from worldbatch.core import registry
from worldbatch.core.env import Info
from worldbatch.jit.tables import Bools, Floats
from worldbatch.util.errors import Error, InputError

__all__ = ["RowEnv"]


class RowEnv(gymnasium.Env[Floats, Any]):
    """A batch of one row that restarts only on `reset`. It takes the options of `make`.

    Attributes:
        batch: The native env.
    """

    def __init__(self, task: str, **options: Any) -> None:
        options = rows.fixed_options(
            "a Gymnasium Env", options, num_envs=1, autoreset_mode="disabled"
        )
        self.batch = registry.task(task).env(**options | {"copy": True})
        self.observation_space = self.batch.single_observation_space
        self.action_space = self.batch.single_action_space
        self.metadata = _metadata(self.batch)
        self.render_mode = self.batch.render_mode
        self._info: Info = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, Info]:
        if options:
            raise InputError(f"reset takes no options, but got {options!r:.80}")
        obs, self._info = rows.start_episode(self.batch, seed)
        super().reset(seed=None if seed is None else int(seed))
        return obs[0], self._row_info()

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, Info]:
        if self._info and not self._info["active"][0]:
            raise Error("the episode is over; call reset()")
        actions = rows.checked_action("the action", action, self.action_space)[None]
        obs, reward, terminated, truncated, self._info = self.batch.step(actions)
        return obs[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), self._row_info()

    def action_masks(self) -> Bools:
        """Return which actions are legal, for sb3-contrib's `MaskablePPO`."""
        if not self._info:
            raise Error("call reset() first")
        mask: Bools = rows.action_masks(self._info, self.action_space)[0]
        return mask

    def render(self) -> Any:
        return rows.first_frame(self.batch)

    def close(self) -> None:
        self.batch.close()

    def _row_info(self) -> Info:
        (info,) = rows.row_infos(self._info, [0])
        if "action_mask" in info:  # `action_space.sample(mask)` takes no other type
            info["action_mask"] = info["action_mask"].astype(np.int8)
        return info


def _metadata(family: Any) -> dict[str, Any]:
    return {key: value for key, value in family.metadata.items() if key != "autoreset_mode"}


def __getattr__(name: str) -> Callable[..., RowEnv]:
    """Return the entry point `make_<task>`. Gymnasium can save a spec only if that has a name."""
    task = name.removeprefix("make_")
    if task == name or task not in registry.names():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    make = functools.partial(RowEnv, task)
    vars(make)["metadata"] = _metadata(registry.task(task).env)  # for `render_mode="human"`
    return make
