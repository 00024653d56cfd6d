"""Measures the adapters' speeds of docs/reference/trainers.md: python benchmarks/adapters.py [TASK...]"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import worldbatch as wb
from worldbatch.adapters.sb3 import BatchVecEnv
from worldbatch.evaluate import RandomPolicy

ROUNDS, STEPS = 15, 91
OPTIONS: dict[str, Any] = {"num_envs": 1024, "threads": 1}


class Case:
    """Plays random legal actions, restarts included, and times the steps alone."""

    def __init__(self, env: wb.BatchEnv, step: Callable[[Any], Any], info: dict[str, Any]) -> None:
        self._policy, self._step, self._info = RandomPolicy(env), step, info

    def steps_per_second(self) -> float:
        active, seconds = 0, 0.0
        for _ in range(STEPS):
            actions = self._policy(None, self._info)
            active += int(np.count_nonzero(self._info["active"]))
            start = time.perf_counter()
            self._info = self._step(actions)
            seconds += time.perf_counter() - start
        return active / seconds


def native(task: str, copy: bool) -> Case:
    env = wb.make(task, copy=copy, **OPTIONS)
    return Case(env, lambda actions: env.step(actions)[-1], env.reset(seed=0)[1])


def through_sb3(task: str) -> Case:
    env = BatchVecEnv(task, **OPTIONS)

    def step(actions: Any) -> Any:
        env.step(actions)
        return env.info

    env.reset()
    return Case(env.batch, step, env.info)


def compare(task: str) -> None:
    """Take the cases in turn, so that a busy spell of the machine hits them all."""
    cases = through_sb3(task), native(task, copy=True), native(task, copy=False)
    rounds = [[case.steps_per_second() for case in cases] for _ in range(ROUNDS)]
    speed = statistics.median(rates[0] for rates in rounds)
    shares = [statistics.median(rates[0] / rates[case] for rates in rounds) for case in (1, 2)]
    print(
        f"{task}: {speed:,.0f} steps/s through SB3, which is {shares[0]:.0%} of the native speed, "
        f"and {shares[1]:.0%} of that with copy=False"
    )


if __name__ == "__main__":
    for task in sys.argv[1:] or ("drive", "legged", "pack"):
        compare(task)
