"""Reduces each row's first episode to the metrics that an evaluation reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.tables import Bools

if TYPE_CHECKING:
    from worldbatch.core.env import BatchEnv

Samples: TypeAlias = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Metric:
    """What evaluation reports: the mean over episodes of `info[key]`, reduced in each."""

    name: str
    key: str
    reduce: Literal["any", "last", "mean"]


class Scorer:
    """Follows an env from a reset. A family extends it for metrics that `info` does not hold.

    Attributes:
        per: For a metric that is not a mean over episodes, the metric whose total divides its own.
        scored: The rows whose episodes count.
        counts: Why others do not.
    """

    per: ClassVar[Mapping[str, str]] = {}

    def __init__(self, env: "BatchEnv", info: Mapping[str, Any]) -> None:
        self.scored: Bools = np.array(info["active"])
        self.counts: dict[str, int] = {}
        self._values = {metric: np.zeros(env.num_envs) for metric in env.metrics}
        self._return = np.zeros(env.num_envs)
        self._length = np.zeros(env.num_envs)

    def add(self, playing: Bools, reward: Any, info: Mapping[str, Any]) -> None:
        self._return[playing] += np.asarray(reward)[playing]
        self._length[playing] += 1
        for metric, values in self._values.items():
            before = values[playing]
            now = np.asarray(info[metric.key])[playing]
            if metric.reduce == "any":
                now = np.logical_or(before, now)
            elif metric.reduce == "mean":
                now = before + (now - before) / self._length[playing]
            values[playing] = now

    def results(self) -> Samples:
        named = {metric.name: values for metric, values in self._values.items()}
        return named | {"return": self._return, "length": self._length}


def means_of(
    totals: Mapping[str, float], episodes: int, per: Mapping[str, str]
) -> dict[str, float]:
    """Return each metric from its total. A divisor of 0 counts as 1."""
    return {
        name: total / max(totals[per[name]] if name in per else episodes, 1)
        for name, total in totals.items()
    }
