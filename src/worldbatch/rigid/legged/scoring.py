"""How evaluation scores a walking episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import EpisodeStatistics, Metric, Samples, Scorer
from worldbatch.jit.tables import Bools

TRACKING = (
    Metric("velocity_error", "velocity_error", "mean"),
    Metric("yaw_error", "yaw_error", "mean"),
)


class LeggedScorer(Scorer):
    """Takes the tracking errors from the steps with a command to move, since standing is easy.

    Falls count in every step. An episode with no command to move keeps its errors at rest.
    """

    def __init__(self, env: BatchEnv, info: Mapping[str, Any]) -> None:
        super().__init__(env, info)
        self._moving = EpisodeStatistics(env.num_envs, TRACKING)

    def add(self, playing: Bools, reward: Any, info: Mapping[str, Any]) -> None:
        super().add(playing, reward, info)
        self._moving.add(playing & ~np.asarray(info["standing"]), np.zeros(len(playing)), info)

    def results(self) -> Samples:
        results = super().results()
        steps, _, *errors = self._moving.reduce(np.arange(len(self.scored)))
        for metric, error in zip(TRACKING, errors, strict=True):
            results[metric.name] = np.where(steps > 0, error, results[metric.name])
        return results
