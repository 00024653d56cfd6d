"""Turns trained runs into the planner's scores and the shipped policy of `pack`.

    python tools/ship_pack.py runs/rs runs/rs-rotation runs/cut1 ...

Each run must have the task's default network, and have been trained on a generator.
"""

import shutil
import sys

import numpy as np

import worldbatch as wb
from worldbatch.learn.checkpoint import SHIPPED
from worldbatch.pack.online.score import GENERAL_SCORE, SCORES, Score, score_arrays, score_name


def ship(run: str) -> None:
    policy = wb.load_policy(run)
    options = policy.manifest.env.options
    name = score_name(options["items"], options["rotation"])
    np.savez(SCORES / f"{name}.npz", **score_arrays(Score.of(policy)))
    if name == GENERAL_SCORE:
        shutil.rmtree(SHIPPED / "pack", ignore_errors=True)
        policy.save(SHIPPED / "pack")


if __name__ == "__main__":
    for run in sys.argv[1:]:
        ship(run)
