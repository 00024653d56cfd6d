"""Turns trained runs into the planner's scores and the shipped policy of `pack`.

    python tools/ship_pack.py runs/rs runs/rs-rotation runs/cut1 ...

Each run must have the task's default network, and have been trained on a generator.
"""

import shutil
import sys

import numpy as np

import worldbatch as wb
from worldbatch.learn.checkpoint import SHIPPED
from worldbatch.learn.network_spec import NetworkSpec
from worldbatch.learn.policy import Policy
from worldbatch.pack.online.rollouts import GENERAL_SCORE, SCORES, score_name


def score_arrays(policy: Policy) -> dict[str, np.ndarray]:
    """Return the head that scores a policy's choices, as the planner's rollouts read it."""
    weights = policy.state_dict()
    trained = policy.manifest.env
    spec = NetworkSpec.of(trained.layout, trained.actions, policy.config)
    first, second, last = (np.vstack([weights[e.weight].T, weights[e.bias]]) for e in spec.head)
    statistics = dict(spec.normalisers)[spec.choices]
    return {
        "moments": np.stack([weights[f"{statistics}.mean"], weights[f"{statistics}.scale"]]),
        "first_layer": first,
        "second_layer": second,
        "last_layer": last[:-1, 0],  # a bias would move all scores alike
    }


def ship(run: str) -> None:
    policy = wb.load_policy(run)
    options = policy.manifest.env.options
    name = score_name(options["items"], options["rotation"])
    np.savez(SCORES / f"{name}.npz", **score_arrays(policy))
    if name == GENERAL_SCORE:
        shutil.rmtree(SHIPPED / "pack", ignore_errors=True)
        policy.save(SHIPPED / "pack")


if __name__ == "__main__":
    for run in sys.argv[1:]:
        ship(run)
