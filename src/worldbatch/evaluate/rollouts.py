"""Plays one episode in every row, and reports the task's metrics."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.env import BatchEnv, Metric
from worldbatch.core.errors import InputError
from worldbatch.core.options import Options
from worldbatch.evaluate.hooks import Clip, Samples, Watcher
from worldbatch.evaluate.mixing import MixedPolicy
from worldbatch.evaluate.policies import Policy


@dataclass(frozen=True)
class Report:
    """The outcome of an evaluation.

    Attributes:
        samples: Each figure's value in every episode.
        options: The settings that were used.
        counts: What the envs skipped, dropped or repaired.
        policies: Who played each episode, as a place in a `MixedPolicy`, or else 0.
    """

    samples: Samples
    options: Options
    counts: Mapping[str, int]
    policies: NDArray[np.int64]

    @property
    def episodes(self) -> int:
        return len(self.samples["return"])

    @property
    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.samples.items()}

    @property
    def standard_errors(self) -> dict[str, float]:
        scale = max(self.episodes - 1, 1) ** -0.5
        return {name: float(values.std() * scale) for name, values in self.samples.items()}

    def by_policy(self) -> dict[int, "Report"]:
        """Return a report for each place in a `MixedPolicy` that played an episode."""
        reports = {}
        for place in np.unique(self.policies).tolist():
            own = self.policies == place
            samples = {name: values[own] for name, values in self.samples.items()}
            reports[place] = replace(self, samples=samples, counts={}, policies=self.policies[own])
        return reports


def evaluate(
    family: type[BatchEnv],
    options: Mapping[str, Any],
    policy_for: Callable[[BatchEnv], Policy],
    repeats: int = 1,
    clip: Clip | None = None,
    watcher: Watcher | None = None,
) -> Report:
    """Play every row's first episode `repeats` times, with no training aid unless `options` ask."""
    if repeats < 1:
        raise InputError(f"repeats={repeats}: expected at least 1")
    kind, camera = family.options_type, _Camera(clip, repeats) if clip else None
    checked = kind.parse({**kind.WITHOUT_AIDS, **kind.FOR_EVALUATION, **options})
    played: list[Samples] = []
    players: list[NDArray[np.int64]] = []
    counts: Counter[str] = Counter()
    # The camera comes last, since it may find its world by what the watcher has seen.
    onlookers = [each for each in (watcher, camera) if each is not None]
    for batch in (watcher.batches if watcher else family.evaluation_batches)(checked):
        with family(**batch.as_dict()) as env:
            policy = policy_for(env)
            mixed = policy.assignment if isinstance(policy, MixedPolicy) else None
            for repeat in range(repeats):
                scored, samples = _play(env, policy, repeat, onlookers)
                if watcher:
                    watcher.end(env, scored, samples)
                played.append(samples)
                players.append(np.zeros(scored.sum(), np.int64) if mixed is None else mixed[scored])
            counts.update(watcher.counts(env) if watcher else env.counts)
    if camera and not camera.has_filmed:
        raise camera.finder.failure()
    samples = {name: np.concatenate([each[name] for each in played]) for name in played[0]}
    if not len(samples["return"]):
        raise InputError("no row could start with these options, so there is nothing to report")
    return Report(samples, checked, dict(counts), np.concatenate(players))


def _play(
    env: BatchEnv, policy: Policy, repeat: int, onlookers: Sequence["Watcher | _Camera"]
) -> tuple[NDArray[np.bool_], Samples]:
    """Return the rows that played an episode, and their figures."""
    obs, info = env.reset(seed=env.options.seed + repeat)
    scored = np.array(info["active"])
    playing, tally = scored.copy(), _Tally(env.metrics, env.num_envs)
    for onlooker in onlookers:
        onlooker.begin(env, repeat)
    while playing.any():
        obs, reward, terminated, truncated, info = env.step(policy(obs, info))
        tally.add(playing, reward, info)
        for onlooker in onlookers:
            onlooker.observe(env, playing)
        playing = playing & ~np.logical_or(terminated, truncated)
    return scored, {name: values[scored] for name, values in tally.results().items()}


class _Camera:
    """Records a clip when its world and its repeat come up."""

    def __init__(self, clip: Clip, repeats: int) -> None:
        if not 0 <= clip.repeat < repeats:
            raise InputError(
                f"repeat={clip.repeat}: with repeats={repeats} there are 0 to {repeats - 1}"
            )
        self._clip, self.finder, self.has_filmed = clip, clip.finder(), False
        self._rows: list[int] = []

    def begin(self, env: BatchEnv, repeat: int) -> None:
        world = self.finder.find(env) if repeat == self._clip.repeat else None
        self._rows = [] if world is None else np.flatnonzero(env.row_worlds == world).tolist()
        if self._rows:
            self.has_filmed = True
            self._clip.record(env, self._rows[0])

    def observe(self, env: BatchEnv, playing: NDArray[np.bool_]) -> None:
        if playing[self._rows].any():
            self._clip.record(env, self._rows[0])


class _Tally:
    """Reduces each row's steps to one number a metric."""

    def __init__(self, metrics: Sequence[Metric], rows: int) -> None:
        self._values = {metric: np.zeros(rows) for metric in metrics}
        self._return, self._length = np.zeros(rows), np.zeros(rows)

    def add(self, playing: NDArray[np.bool_], reward: Any, info: Mapping[str, Any]) -> None:
        self._return[playing] += np.asarray(reward)[playing]
        self._length[playing] += 1
        for metric, values in self._values.items():
            before, now = values[playing], np.asarray(info[metric.key])[playing]
            if metric.reduce == "any":
                now = np.logical_or(before, now)
            elif metric.reduce == "mean":
                now = before + (now - before) / self._length[playing]
            values[playing] = now

    def results(self) -> Samples:
        named = {metric.name: values for metric, values in self._values.items()}
        return named | {"return": self._return, "length": self._length}
