"""One world of the driving task as a PettingZoo `ParallelEnv`.

`possible_agents` are those of the largest scene, so PettingZoo's API test warns when a smaller one
ends. A car whose random start is blocked joins later.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector.utils import batch_space

from worldbatch.adapters import rows
from worldbatch.core.env import Info
from worldbatch.drive import DriveEnv, DriveOptions
from worldbatch.drive.options import prepare_options
from worldbatch.drive.prepare import prepare
from worldbatch.drive.scene_source import each_scene
from worldbatch.drive.scene_source.base import nobody_to_control
from worldbatch.jit.tables import Floats
from worldbatch.util import checks
from worldbatch.util.errors import Error, InputError, require, unknown

require("pettingzoo", "pettingzoo")
from pettingzoo import ParallelEnv  # noqa: E402

__all__ = ["DriveParallelEnv"]

Observations: TypeAlias = dict[str, Floats]
Flags: TypeAlias = dict[str, bool]
Infos: TypeAlias = dict[str, Info]


class DriveParallelEnv(ParallelEnv):  # type: ignore[misc]
    """Each episode is one scene, drawn at `reset`. It takes the options of `make("drive")`.

    Attributes:
        scenes: Those that have a car to control.
        batch: The native env of the episode's scene. Its row i is the agent `car_i`.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "name": "worldbatch_drive_v0",
        "render_modes": DriveEnv.metadata["render_modes"],
        "render_fps": DriveEnv.metadata["render_fps"],
    }

    def __init__(self, **options: Any) -> None:
        fixed = {"num_envs": None, "autoreset_mode": "disabled"}
        given = DriveOptions.parse(rows.fixed_options("a ParallelEnv", options, **fixed))
        every = list(each_scene(given))
        wanted = prepare_options(given)
        prepared = [prepare(scene, wanted) for scene in every]
        cars = [each.rows(given.added_cars) for each in prepared]
        if not any(cars):
            raise nobody_to_control(given, prepared)
        self.scenes = [scene for scene, count in zip(every, cars, strict=True) if count]
        self._options = given.as_dict() | {"max_scenes": None, "shard": None, "copy": True}
        del self._options["scenes"]
        self._rng = np.random.default_rng(given.seed)
        self.batch = DriveEnv(scenes=self.scenes[0], **self._options)
        self._obs: Floats | None = None

        self.render_mode = given.render_mode
        self.possible_agents = [f"car_{row}" for row in range(max(cars))]
        self.agents: list[str] = []
        seen = self.batch.single_observation_space
        done = self.batch.single_action_space
        self.observation_spaces = dict.fromkeys(self.possible_agents, seen)
        self.action_spaces = {name: deepcopy(done) for name in self.possible_agents}
        self.state_space = batch_space(seen, len(self.possible_agents))
        self._rows = {name: row for row, name in enumerate(self.possible_agents)}

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[self._known(agent)]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Start on a random scene, or on `scenes[options["scene"]]`. Other options are ignored."""
        if self.batch.closed:
            raise Error("the env is closed")
        if seed is not None:
            self._rng = np.random.default_rng(checks.check_seed(seed))
        scene = self.scenes[self._scene_index(options)]
        if scene is not self.batch.scenes[0]:
            previous = self.batch
            self.batch = DriveEnv(scenes=scene, **self._options)
            previous.close()
        obs, info = rows.start_episode(self.batch, int(self._rng.integers(2**63)))
        self._obs = obs
        started = np.flatnonzero(info["active"])
        self.agents = self._names(started)
        return self._by_name(started, obs[started]), self._infos(started, info)

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[Observations, dict[str, float], Flags, Flags, Infos]:
        """Advance by 0.1 s. Every live agent needs an action, and those of others are ignored."""
        if not self.agents:
            raise Error("no agent is live; call reset()")
        obs, reward, terminated, truncated, info = self.batch.step(self._batched(actions))
        self._obs, self.agents = obs, self._names(np.flatnonzero(info["active"]))
        shown = np.flatnonzero(info["active"] | terminated | truncated)
        return (
            self._by_name(shown, obs[shown]),
            self._by_name(shown, reward[shown].tolist()),
            self._by_name(shown, terminated[shown].tolist()),
            self._by_name(shown, truncated[shown].tolist()),
            self._infos(shown, info),
        )

    def state(self) -> Floats:
        """Return the observations of `possible_agents` in order, with zeros for absent ones."""
        if self._obs is None:
            raise Error("call reset() first")
        return np.pad(self._obs, ((0, len(self.possible_agents) - len(self._obs)), (0, 0)))

    def render(self) -> Any:
        return rows.first_frame(self.batch)

    def close(self) -> None:
        self.batch.close()

    def _scene_index(self, options: Mapping[str, Any] | None) -> int:
        if not isinstance(options, Mapping | None):
            raise InputError(f"the options of reset are a dict, not {options!r}")
        if not options or "scene" not in options:
            return int(self._rng.integers(len(self.scenes)))
        index = options["scene"]
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self.scenes):
            raise InputError(f"scene={index!r}: expected a number from 0 to {len(self.scenes) - 1}")
        return int(index)

    def _batched(self, actions: Mapping[str, Any]) -> list[Any]:
        if not isinstance(actions, Mapping):
            raise InputError(f"actions are a dict by agent, not a {type(actions).__name__}")
        for name in actions:
            self._known(name)
        space = self.batch.single_action_space
        batched = [np.zeros(space.shape or (), space.dtype)] * self.batch.num_envs
        for name in self.agents:
            if name not in actions:
                raise InputError(f"actions has no entry for {name!r}, which is live")
            action = rows.checked_action(f"the action of {name!r}", actions[name], space)
            batched[self._rows[name]] = action
        return batched

    def _known(self, agent: str) -> str:
        if agent not in self._rows:
            raise unknown("agent", agent, self._rows)
        return agent

    def _names(self, picked: Any) -> list[str]:
        return [self.possible_agents[row] for row in picked]

    def _by_name(self, picked: Any, values: Any) -> dict[str, Any]:
        return dict(zip(self._names(picked), values, strict=True))

    def _infos(self, picked: Any, info: Info) -> Infos:
        return self._by_name(picked, rows.row_infos(info, picked))
