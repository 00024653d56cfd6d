"""What a policy is, and the one that every task has."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from worldbatch.core.env import BatchEnv
from worldbatch.core.spaces import action_bounds

Policy: TypeAlias = Callable[[Any, Any], Any]  # from observations and info to actions


class RandomPolicy:
    """Draws uniformly among an env's legal actions."""

    def __init__(self, env: BatchEnv, seed: int | None = None) -> None:
        seed = env.options.seed if seed is None else seed
        self._space = copy.deepcopy(env.action_space)
        self._space.seed(seed)
        self._discrete = isinstance(env.single_action_space, Discrete)
        self._first = int(action_bounds(env.single_action_space)[0, 0])
        self._rng = np.random.default_rng(seed)

    def __call__(self, obs: Any, info: Mapping[str, Any]) -> NDArray[Any]:
        if not self._discrete or "action_mask" not in info:
            return np.asarray(self._space.sample())
        legal_so_far = np.cumsum(np.asarray(info["action_mask"]), axis=1)
        pick = self._rng.random(len(legal_so_far)) * legal_so_far[:, -1]
        return np.asarray((legal_so_far > pick[:, None]).argmax(axis=1) + self._first)
