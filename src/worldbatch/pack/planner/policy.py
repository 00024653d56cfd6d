"""The planner as a policy, which `worldbatch eval pack` scores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.env import PackEnv
from worldbatch.pack.items import GENERATORS, is_generator
from worldbatch.pack.planner.forecasts import Items
from worldbatch.pack.planner.grid import BUDGET, GridPlanner, Situation
from worldbatch.util.errors import unknown


class PlannerPolicy:
    """Plays each row as a `Packer` would that is given the row's items one by one.

    It expects the env's generator, unless `expect` names another. Of sequences that were given it
    knows nothing, and learns from the items of the episode.
    """

    def __init__(self, env: Any, budget: int | None = None, expect: str | None = None) -> None:
        if expect is not None and not is_generator(expect):
            raise unknown("generator to expect", expect, GENERATORS)
        items = expect or (env.options.items if is_generator(env.options.items) else None)
        options = replace(env.options, items=items, device="cpu")
        self._env: PackEnv = env
        self._planner = GridPlanner(options, BUDGET if budget is None else budget)
        self._seen: list[list[Items]] = [[] for _ in range(env.num_envs)]

    def __call__(self, obs: Any, info: Mapping[str, Any]) -> NDArray[np.int64]:
        heights = self._env.heights()
        actions = np.zeros(self._env.num_envs, np.int64)
        last_boxes, items, volumes, counts = self._env.read("last_box", "items", "volume", "count")
        for row in np.flatnonzero(info["active"]):
            known = items[row][items[row, :, 0] > 0]
            past = self._seen[row][: counts[row]]
            self._seen[row] = [*past, known[0]]
            seen = np.array([*past, *known])
            situation = Situation(heights[row], last_boxes[row], known, seen, int(volumes[row]))
            actions[row] = self._planner.choose(situation) or 0
        return actions
