"""Turns trained runs into the planner's scores and critics, and the shipped policy of `pack`.

    python tools/ship_pack.py --scores runs/rs runs/cut1 --critics runs/rs-rotation --general runs/a

Each run must have been trained on a generator, with the default network, bin and rewards.
"""

import shutil

import numpy as np
import tyro

import worldbatch as wb
from worldbatch.learn.checkpoint import SHIPPED
from worldbatch.learn.policy import Policy
from worldbatch.pack.online.critic import critic_file
from worldbatch.pack.online.score import GENERAL_SCORE, SCORES, Score, score_arrays, score_name
from worldbatch.pack.stages.placing import REWARDS


def critic_arrays(policy: Policy) -> dict[str, np.ndarray]:
    """Return a policy's critic, with its value as a share of the bin."""
    _, weight = REWARDS["volume"]
    unit = np.float32(weight * policy.config.reward_scale)
    return {
        name: each / unit if name.startswith("value.") else each
        for name, each in policy.state_dict().items()
        if not name.startswith("head.") and not name.endswith(".sums")
    }


def main(
    scores: tuple[str, ...] = (), critics: tuple[str, ...] = (), general: str | None = None
) -> None:
    """Ship the scores of some runs, the scores and critics of others, and one as the policy."""
    for run in *scores, *critics:
        policy = wb.load_policy(run)
        options = policy.manifest.env.options
        name = score_name(options["items"], options["rotation"])
        np.savez(SCORES / f"{name}.npz", **score_arrays(Score.of(policy)))
        (SCORES / critic_file(name)).unlink(missing_ok=True)
        if run in critics:
            np.savez(SCORES / critic_file(name), **critic_arrays(policy))
    if general:
        policy = wb.load_policy(general)
        np.savez(SCORES / f"{GENERAL_SCORE}.npz", **score_arrays(Score.of(policy)))
        shutil.rmtree(SHIPPED / "pack", ignore_errors=True)
        policy.save(SHIPPED / "pack")


if __name__ == "__main__":
    tyro.cli(main)
