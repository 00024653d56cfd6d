"""Times an env's public `step`, beside the time that filling its observations takes."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from worldbatch.core.env import BatchEnv, Info
from worldbatch.evaluate.policies import RandomPolicy
from worldbatch.runtime.cuda.arrays import DeviceArray, to_device

_ROUNDS = 9
_PRESAMPLED = 31  # batches of actions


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
    policy = _timed_policy(env, obs, info)
    step_rates = []
    fill_rates = []
    shares = []
    for _ in range(_ROUNDS):
        active = 0
        steps = 0
        elapsed = 0.0
        end = time.perf_counter() + seconds / _ROUNDS
        while not steps or time.perf_counter() < end:
            actions, info = policy(obs, info)
            active += int(np.count_nonzero(info["active"]))
            steps += 1
            start = time.perf_counter()
            obs, _, _, _, info = env.step(actions)
            _synchronise(obs)
            elapsed += time.perf_counter() - start
        step_rates.append(active / elapsed)
        shares.append(active / steps / env.num_envs)
        fills = max(steps // 4, 1)
        start = time.perf_counter()
        for _ in range(fills):
            _fill(obs)
        _synchronise(obs)
        fill_rates.append(fills * env.num_envs / (time.perf_counter() - start))
    return Speed(*map(statistics.median, (step_rates, fill_rates, shares)))


def _timed_policy(env: BatchEnv, obs: Any, info: Info) -> Callable[[Any, Info], tuple[Any, Info]]:
    """Return what gives the next actions, on the env's device, and the info that they are for."""
    random = RandomPolicy(env)
    is_masked = "action_mask" in info
    if is_masked and not env.options.on_gpu:
        return lambda obs, info: (random(obs, info), info)
    drawn = []
    for _ in range(_PRESAMPLED):
        actions = random(obs, info)
        drawn.append(to_device(obs.device, actions) if env.options.on_gpu else actions)
        if is_masked:  # drawing from a GPU's masks is slow, so these steps are played over again
            obs, *_, info = env.step(actions)
    turns = itertools.cycle(drawn)

    def replay(obs: Any, info: Info) -> tuple[Any, Info]:
        actions = next(turns)
        if is_masked and actions is drawn[0]:
            info = env.reset(seed=env.options.seed)[1]
        return actions, info

    return replay


def _synchronise(obs: Any) -> None:
    if isinstance(obs, DeviceArray):
        obs.device.wait()


def _fill(obs: Any) -> None:
    if isinstance(obs, DeviceArray):
        obs.device.clear(obs.address, obs.nbytes)
    else:
        obs.fill(1)
