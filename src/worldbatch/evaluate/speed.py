"""Times an env's public `step`, beside the time that filling its observations takes."""

import itertools
import statistics
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from worldbatch.core.cuda.arrays import DeviceArray, to_device
from worldbatch.core.env import BatchEnv
from worldbatch.evaluate.policies import RandomPolicy

_ROUNDS = 9
_DRAWN_AHEAD = 31  # batches of actions


@dataclass(frozen=True)
class Speed:
    """Medians over rounds.

    Attributes:
        steps_per_second: Steps of rows whose action counted.
        fill_rows_per_second: The rate at which one thread, or a GPU, merely fills observations.
        active_share: The share of rows whose action counted.
    """

    steps_per_second: float
    fill_rows_per_second: float
    active_share: float

    @property
    def share_of_fill(self) -> float:
        return self.steps_per_second / self.fill_rows_per_second


def measure_speed(env: BatchEnv, seconds: float) -> Speed:
    """Step with random actions, restarts included, in rounds that alternate with filling."""
    obs, info = env.reset(seed=env.options.seed)
    policy, masked = RandomPolicy(env), "action_mask" in info
    drawn = itertools.cycle([_beside(obs, policy(obs, info)) for _ in range(_DRAWN_AHEAD)])
    step_rates, fill_rates, shares = [], [], []
    for _ in range(_ROUNDS):
        active = steps = 0
        spent, end = 0.0, time.perf_counter() + seconds / _ROUNDS
        while not steps or time.perf_counter() < end:
            actions = _beside(obs, policy(obs, info)) if masked else next(drawn)
            active, steps = active + int(np.count_nonzero(info["active"])), steps + 1
            start = time.perf_counter()
            obs, _, _, _, info = env.step(actions)
            _wait_for(obs)
            spent += time.perf_counter() - start
        step_rates.append(active / spent)
        shares.append(active / steps / env.num_envs)
        fills, start = max(steps // 4, 1), time.perf_counter()
        for _ in range(fills):
            _fill(obs)
        _wait_for(obs)
        fill_rates.append(fills * env.num_envs / (time.perf_counter() - start))
    return Speed(*map(statistics.median, (step_rates, fill_rates, shares)))


def _beside(obs: Any, actions: Any) -> Any:
    return to_device(obs.device, actions) if isinstance(obs, DeviceArray) else actions


def _wait_for(obs: Any) -> None:
    if isinstance(obs, DeviceArray):
        obs.device.wait()


def _fill(obs: Any) -> None:
    if isinstance(obs, DeviceArray):
        obs.device.clear(obs.address, obs.nbytes)
    else:
        obs.fill(1)
