"""Scores each car's drive, from its world's start until its first infraction or the end."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from worldbatch.core.metrics import Samples, Scorer
from worldbatch.jit.tables import Bools

if TYPE_CHECKING:
    from worldbatch.drive.selfplay.env import SelfPlayEnv

INFRACTIONS = "collision", "off_road", "red_light", "stop_sign", "wrong_way"
# A car is stuck if it takes longer than this for so many metres. That is two of the longest reds.
STUCK_SECONDS = 90.0
STUCK_METRES = 5.0


class SelfPlayScorer(Scorer):
    """A collision of two cars is an infraction of each. Waiting counts toward the mean speed."""

    per: ClassVar[Mapping[str, str]] = {
        "km_per_infraction": "infraction_rate",
        "mean_speed": "seconds",
        "goals_per_km": "km",
    }

    def __init__(self, env: "SelfPlayEnv", info: Mapping[str, Any]) -> None:
        super().__init__(env, info)
        self._env = env
        self.counts = {"cars_without_room": int((~self.scored).sum())}
        self._metres = np.zeros(env.num_envs)
        self._goals = np.zeros(env.num_envs)
        self._since_headway = np.zeros((2, env.num_envs))  # seconds and metres
        self._was_stuck = np.zeros(env.num_envs, bool)

    def add(self, playing: Bools, reward: Any, info: Mapping[str, Any]) -> None:
        super().add(playing, reward, info)
        driving = playing & ~np.asarray(info["episode_start"])
        travel = np.hypot(*self._env.read("moved_x", "moved_y")) * driving
        self._metres += travel
        self._goals += np.asarray(info["reached_goal"]) & playing
        seconds, metres = self._since_headway
        seconds += self._env.options.time_step * playing
        metres += travel
        self._was_stuck |= seconds > STUCK_SECONDS
        self._since_headway[:, metres >= STUCK_METRES] = 0

    def results(self) -> Samples:
        usual = super().results()
        rates = {f"{kind}_rate": usual[f"{kind}_rate"] for kind in INFRACTIONS}
        metrics = {
            "km_per_infraction": self._metres / 1000,
            "mean_speed": self._metres,
            "infraction_rate": np.any(list(rates.values()), axis=0),
            **rates,
            "at_fault_collision_rate": usual["at_fault_collision_rate"],
            "stuck_rate": self._was_stuck,
            "goals_per_km": self._goals,
            "km": self._metres / 1000,
            "seconds": usual["length"] * self._env.options.time_step,
            "return": usual["return"],
        }
        return {name: np.asarray(values, float) for name, values in metrics.items()}
