"""Trains Gymnasium's tasks with their defaults, and scores each policy here and in Gymnasium's env.

    python -m benchmarks.transfer --tasks Ant-v5 Hopper-v5 --minutes 1

Gymnasium's own envs need `gymnasium[mujoco]`.
"""

import tempfile
from typing import Any

import gymnasium
import numpy as np
import tyro

import worldbatch as wb
from benchmarks.figure import spell

EPISODES = 32


def main(tasks: tuple[str, ...], minutes: float = 1.0, seed: int = 0) -> None:
    """Run nothing else on the machine meanwhile."""
    print("| task | steps | return | in Gymnasium's own env |\n|---|---|---|---|")
    for task in tasks:
        with tempfile.TemporaryDirectory() as folder:
            wb.train(task, folder, minutes=minutes, seed=seed, quiet=True)
            print(row(task, folder), flush=True)


def row(task: str, run: str) -> str:
    policy = wb.load_policy(run, deterministic=True)
    ours = mean_return(policy, wb.make(task, num_envs=EPISODES))
    theirs = mean_return(policy, gymnasium.make_vec(task, EPISODES, vectorization_mode="sync"))
    return f"| `{task}` | {spell(policy.manifest.progress.steps)} | {ours:,.6g} | {theirs:,.6g} |"


def mean_return(policy: Any, env: Any) -> float:
    """Play each row's first episode, and close the env."""
    obs, _ = env.reset(seed=1)
    returns = np.zeros(EPISODES)
    playing = np.ones(EPISODES, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = env.step(policy(obs.astype(np.float32)))
        returns += reward * playing
        playing &= ~(terminated | truncated)
    env.close()
    return float(returns.mean())


if __name__ == "__main__":
    tyro.cli(main)
