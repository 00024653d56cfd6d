"""Episode metrics: how `info` is reduced over an episode, for training's log and for evaluation."""

from collections.abc import Mapping, Sequence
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


class EpisodeStatistics:
    """Accumulates each row's current episode: its length, its return and an env's metrics.

    Attributes:
        totals: `[names, rows]`, the running values. Checkpoints store it.
    """

    def __init__(self, rows: int, metrics: Sequence[Metric]) -> None:
        self.names = ("length", "return", *(metric.name for metric in metrics))
        self.totals = np.zeros((len(self.names), rows))
        self._length, self._return, *metric_totals = self.totals
        self._metrics = list(zip(metrics, metric_totals, strict=True))
        self._is_mean = np.array([False, False, *(each.reduce == "mean" for each in metrics)])

    def add(self, active: Bools, reward: NDArray[Any], info: Mapping[str, Any]) -> None:
        """Count a step of the active rows. `reward` must be 0 in the others."""
        self._length += active
        self._return += reward
        for metric, total in self._metrics:
            values = np.asarray(info[metric.key])
            if metric.reduce == "any":
                np.copyto(total, 1, where=np.logical_and(active, values))
            elif metric.reduce == "mean":
                np.add(total, values, out=total, where=active)
            else:
                np.copyto(total, values, where=active)

    def reduce(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return `[names, rows]`, the statistics of these rows' episodes so far."""
        values = self.totals[:, rows]
        values[self._is_mean] /= np.maximum(self._length[rows], 1)
        return values

    def clear(self, rows: NDArray[np.intp]) -> None:
        self.totals[:, rows] = 0


class Scorer:
    """Scores each row's first episode. A family extends it for metrics that `info` does not hold.

    Attributes:
        per: For a metric that is not a mean over episodes, the metric whose total divides its own.
        scored: The rows whose episodes count.
        counts: Why others do not.
    """

    per: ClassVar[Mapping[str, str]] = {}

    def __init__(self, env: "BatchEnv", info: Mapping[str, Any]) -> None:
        self.scored: Bools = np.array(info["active"])
        self.counts: dict[str, int] = {}
        self._statistics = EpisodeStatistics(env.num_envs, env.metrics)

    def add(self, playing: Bools, reward: Any, info: Mapping[str, Any]) -> None:
        """Count a step of the rows that are still in their first episode."""
        self._statistics.add(playing, np.where(playing, np.asarray(reward), 0), info)

    def results(self) -> Samples:
        """Return each metric's value in every row, scored or not."""
        length, returns, *metrics = self._statistics.reduce(np.arange(len(self.scored)))
        _, _, *names = self._statistics.names
        return dict(zip(names, metrics, strict=True)) | {"return": returns, "length": length}


def means_of(
    totals: Mapping[str, float], episodes: int, per: Mapping[str, str]
) -> dict[str, float]:
    """Return each metric from its total. A divisor of 0 counts as 1."""
    return {
        name: total / max(totals[per[name]] if name in per else episodes, 1)
        for name, total in totals.items()
    }
