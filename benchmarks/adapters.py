"""What the Stable-Baselines3 adapter costs."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import worldbatch as wb
from benchmarks.figure import Figure, Inputs, Rounds, spell
from worldbatch.adapters.sb3 import BatchVecEnv
from worldbatch.evaluate import RandomPolicy

ROUNDS = 5
STEPS = 91
OPTIONS: dict[str, Any] = {"num_envs": 1024, "threads": 1}


class Case:
    """Plays random legal actions, restarts included, and times the steps alone."""

    def __init__(self, env: wb.BatchEnv, step: Callable[[Any], Any], info: dict[str, Any]) -> None:
        self._policy = RandomPolicy(env)
        self._step = step
        self._info = info

    def steps_per_second(self) -> float:
        active = 0
        seconds = 0.0
        for _ in range(STEPS):
            actions = self._policy(None, self._info)
            active += int(np.count_nonzero(self._info["active"]))
            start = time.perf_counter()
            self._info = self._step(actions)
            seconds += time.perf_counter() - start
        return active / seconds


def native(task: str) -> Case:
    env = wb.make(task, **OPTIONS)
    return Case(env, lambda actions: env.step(actions)[-1], env.reset(seed=0)[1])


def through_sb3(task: str) -> Case:
    env = BatchVecEnv(task, **OPTIONS)

    def step(actions: Any) -> Any:
        env.step(actions)
        return env.info

    env.reset()
    return Case(env.batch, step, env.info)


def figures(inputs: Inputs) -> Iterator[Figure]:
    for task in "drive", "legged", "pack":
        cases = {"sb3": through_sb3(task).steps_per_second, "native": native(task).steps_per_second}
        rounds = Rounds(cases, ROUNDS)
        share = f"{rounds.ratio('sb3', 'native'):.0%} of the native env"
        yield Figure(f"{task} through SB3", f"{spell(rounds.median('sb3'))} steps/s", share)
