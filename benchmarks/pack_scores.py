"""Trains packing's settings of PCT and GOPT with their defaults, and scores each policy.

python -m benchmarks.pack_scores --minutes 5 --only pct1 gopt
"""

import tempfile
from typing import Any

import numpy as np
import tyro

import worldbatch as wb
from benchmarks.figure import spell
from worldbatch.core import registry
from worldbatch.evaluate import evaluate

SEQUENCES = 3000
SCALES = (3, 10)  # of the bin and its items, on which GOPT's policy is scored too
SMALL_ITEMS = {"items": "rs", "min_item": (1, 1, 1), "rotation": True}
SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "pct1": ("pack", SMALL_ITEMS | {"stability": "stack"}),
    "pct2": ("pack", SMALL_ITEMS | {"stability": "none", "rotation": "all"}),
    "pct3": ("pack", SMALL_ITEMS | {"stability": "stack", "densities": True}),
    "continuous1": ("pack_continuous", {"rotation": True, "item_step": (0, 0, 0.1)}),
    "continuous2": ("pack_continuous", {"rotation": "all", "stability": "none"}),
    "gopt": ("pack", SMALL_ITEMS | {"stability": "centre"}),
}


def main(only: tuple[str, ...] = tuple(SETTINGS), minutes: float = 5.0, seed: int = 0) -> None:
    """Run nothing else on the machine meanwhile."""
    print("| setting | steps | utilisation, % |\n|---|---|---|")
    for name in only:
        task, options = SETTINGS[name]
        with tempfile.TemporaryDirectory() as folder:
            wb.train(task, folder, minutes=minutes, seed=seed, quiet=True, **options)
            policy = wb.load_policy(folder, deterministic=True)
        if name == "gopt":
            items = np.random.default_rng(seed).integers(1, 6, (SEQUENCES, 150, 3))
            cases = [{"items": n * items, "bin": (10 * n,) * 3} for n in (1, *SCALES)]
        else:
            cases = [{"num_envs": SEQUENCES, "seed": seed + 1}]
        scores = ", ".join(score(policy, task, each) for each in cases)
        print(f"| {name} | {spell(policy.manifest.progress.steps)} | {scores} |", flush=True)


def score(policy: Any, task: str, changes: dict[str, Any]) -> str:
    options = policy.env_options(autoreset_mode="disabled", **changes)
    percent = 100 * evaluate(registry.task(task).env, options, policy.attach).samples["utilisation"]
    return f"{percent.mean():.1f} ± {percent.std() / len(percent) ** 0.5:.1f}"


if __name__ == "__main__":
    tyro.cli(main)
