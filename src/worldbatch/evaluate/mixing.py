"""Several policies in one batch, each with rows of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.core.env import BatchEnv
from worldbatch.evaluate.policies import Policy
from worldbatch.util.errors import InputError


class MixedPolicy:
    """Hands each row to one of several policies.

    Every policy sees the whole batch, with `info["active"]` false in the rows of the others. So
    a recurrent one keeps its state by row, and a trained one computes only its own rows.

    Args:
        assignment: For each row, a place in `policies`.
    """

    def __init__(self, policies: Sequence[Policy], assignment: ArrayLike) -> None:
        self.policies = tuple(policies)
        places = np.asarray(assignment)
        for place, policy in enumerate(self.policies):
            if not callable(policy):
                raise InputError(f"policies[{place}] is {policy!r:.80}, which cannot be called")
        if places.ndim != 1 or not places.size or places.dtype.kind not in "biu":
            raise InputError(
                f"assignment is {places.dtype} {list(places.shape)}; expected a whole number a row"
            )
        self.assignment: NDArray[np.int64] = places.astype(np.int64)
        for row in np.flatnonzero((places < 0) | (places >= len(self.policies))):
            raise InputError(
                f"assignment[{row}] is {places[row]}, but there are {len(self.policies)} policies"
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
                self.policies[place](obs, {**info, "active": active & (self.assignment == place)})
            )
            for place in used
        ]
        expected = (rows, *proposals[0].shape[1:])
        for place, actions in zip(used, proposals, strict=True):
            if actions.shape != expected:
                raise InputError(
                    f"policies[{place}] gave actions of shape {actions.shape}, not {expected}; "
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
