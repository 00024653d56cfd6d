"""Policies that every task has: a random one, and a mixture of others by row."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike, NDArray

from worldbatch.core.env import BatchEnv
from worldbatch.core.spaces import action_bounds
from worldbatch.util.errors import InputError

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


class MixedPolicy:
    """Hands each row to one of several policies.

    Every policy sees the whole batch, with `info["active"]` false in the rows of the others. So
    a recurrent one keeps its state by row, and a trained one computes only its own rows.

    Args:
        assignment: For each row, an index into `policies`.
    """

    def __init__(self, policies: Sequence[Policy], assignment: ArrayLike) -> None:
        self.policies = tuple(policies)
        indices = np.asarray(assignment)
        for index, policy in enumerate(self.policies):
            if not callable(policy):
                raise InputError(f"policies[{index}] is {policy!r:.80}, which cannot be called")
        if indices.ndim != 1 or not indices.size or indices.dtype.kind not in "biu":
            raise InputError(
                f"assignment is {indices.dtype} {list(indices.shape)}; "
                "expected a whole number a row"
            )
        self.assignment: NDArray[np.int64] = indices.astype(np.int64)
        if (out_of_range := (indices < 0) | (indices >= len(self.policies))).any():
            row = out_of_range.argmax()
            raise InputError(
                f"assignment[{row}] is {indices[row]}, but there are {len(self.policies)} policies"
            )

    def __call__(self, obs: Any, info: Mapping[str, Any] | None = None) -> NDArray[Any]:
        rows = len(self.assignment)
        info = info or {}
        if len(obs) != rows:
            raise InputError(f"assignment has {rows} rows, and the batch has {len(obs)}")
        active = np.asarray(info.get("active", True), bool)
        used, choice = np.unique(self.assignment, return_inverse=True)
        proposals = [
            np.asarray(
                self.policies[index](obs, {**info, "active": active & (self.assignment == index)})
            )
            for index in used
        ]
        expected = (rows, *proposals[0].shape[1:])
        for index, actions in zip(used, proposals, strict=True):
            if actions.shape != expected:
                raise InputError(
                    f"policies[{index}] gave actions of shape {actions.shape}, not {expected}; "
                    "the policies must fit the same env"
                )
        return np.asarray(np.stack(proposals)[choice, np.arange(rows)])


def share_rows(env: BatchEnv, share: float) -> NDArray[np.int64]:
    """Return 1 for a share of the rows, picked by the env's seed, and 0 for the others.

    Each world gets that share to within one row, and so does the batch.
    """
    if not 0 <= share <= 1:
        raise InputError(f"share is {share}; it must be from 0 to 1")
    rng = np.random.default_rng(env.options.seed)
    shuffled_in_worlds = np.lexsort((rng.random(env.num_envs), env.row_worlds))
    picked_so_far = np.floor(np.arange(env.num_envs + 1) * share + rng.random())
    assignment = np.empty(env.num_envs, np.int64)
    assignment[shuffled_in_worlds] = np.diff(picked_so_far)
    return assignment
