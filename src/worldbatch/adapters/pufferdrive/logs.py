"""The means over agents that PufferDrive logs when its episodes end."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Log = dict[str, float]


class Tally:
    """What has happened to each agent since the worlds started."""

    def __init__(self, agents: int) -> None:
        self.steps = 0
        self._returns, self._lengths, self._collisions, self._off_road = np.zeros((4, agents))
        self._arrived, self._erred_first = np.zeros((2, agents), bool)

    def add(self, reward: Array, info: Mapping[str, Array], acted: Array) -> None:
        self.steps += 1
        self._returns += reward
        self._lengths += acted
        self._collisions += info["collided"]
        self._off_road += info["off_road"]
        self._erred_first |= (info["collided"] | info["off_road"]) & ~self._arrived
        self._arrived |= info["reached_goal"]

    def log(self) -> Log:
        each: dict[str, Array] = {
            "score": self._arrived & ~self._erred_first,
            "completion_rate": self._arrived,
            "dnf_rate": ~self._arrived & ~self._erred_first,
            "collision_rate": self._collisions > 0,
            "offroad_rate": self._off_road > 0,
            "avg_collisions_per_agent": self._collisions,
            "avg_offroad_per_agent": self._off_road,
            "episode_return": self._returns,
            "episode_length": self._lengths,
        }
        means = {name: float(values.mean()) for name, values in each.items()}
        return means | {"n": float(len(self._returns))}


def pooled(logs: Sequence[Log]) -> Log:
    sums = {name: sum(log[name] for log in logs) for name in logs[0]}
    return {name: total / len(logs) for name, total in sums.items()} | {"n": sums["n"]}
