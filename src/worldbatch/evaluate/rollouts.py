"""Plays one episode in every row, and reports the task's metrics."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import Samples, Scorer, means_of
from worldbatch.core.options import Options
from worldbatch.evaluate.hooks import Clip, Watcher
from worldbatch.evaluate.mixing import MixedPolicy
from worldbatch.evaluate.policies import Policy
from worldbatch.util.errors import InputError


@dataclass(frozen=True)
class Report:
    """The outcome of an evaluation.

    Attributes:
        samples: Each figure's value in every episode. That of a ratio is its numerator.
        options: The settings that were used.
        counts: What the envs skipped, dropped or repaired.
        policies: Who played each episode, as a place in a `MixedPolicy`, or else 0.
        per: For each figure that is a ratio of totals, the figure that is its denominator.
    """

    samples: Samples
    options: Options
    counts: Mapping[str, int]
    policies: NDArray[np.int64]
    per: Mapping[str, str] = field(default_factory=dict)

    @property
    def episodes(self) -> int:
        return len(self.samples["return"])

    @property
    def means(self) -> dict[str, float]:
        totals = {name: float(values.sum()) for name, values in self.samples.items()}
        return means_of(totals, self.episodes, self.per)

    @property
    def standard_errors(self) -> dict[str, float]:
        """Those of ratios are by the delta method."""
        errors = {}
        count = self.episodes
        for name, mean in self.means.items():
            divisors = self.samples[self.per[name]] if name in self.per else np.ones(count)
            spread = (self.samples[name] - mean * divisors).std() * count / max(divisors.sum(), 1)
            errors[name] = float(spread / max(count - 1, 1) ** 0.5)
        return errors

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
    kind = family.options_type
    camera = _Camera(clip, repeats) if clip else None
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
                scorer = _play(env, policy, repeat, onlookers)
                scored = scorer.scored
                samples = {name: values[scored] for name, values in scorer.results().items()}
                if watcher:
                    watcher.end(env, scored, samples)
                played.append(samples)
                players.append(np.zeros(scored.sum(), np.int64) if mixed is None else mixed[scored])
            counts.update(watcher.counts(env) if watcher else env.counts)
            counts.update(scorer.counts)
    if camera and not camera.has_filmed:
        raise camera.finder.failure()
    samples = {name: np.concatenate([each[name] for each in played]) for name in played[0]}
    if not len(samples["return"]):
        causes = "".join(f"; {name}: {count}" for name, count in counts.items() if count)
        raise InputError(
            f"no row could start with these options, so there is nothing to report{causes}"
        )
    return Report(samples, checked, dict(counts), np.concatenate(players), family.scorer.per)


def _play(
    env: BatchEnv, policy: Policy, repeat: int, onlookers: Sequence["Watcher | _Camera"]
) -> Scorer:
    obs, info = env.reset(seed=env.options.seed + repeat)
    playing = np.array(info["active"])
    scorer = env.scorer(env, info)
    for onlooker in onlookers:
        onlooker.begin(env, repeat)
    while playing.any():
        obs, reward, terminated, truncated, info = env.step(policy(obs, info))
        scorer.add(playing, reward, info)
        for onlooker in onlookers:
            onlooker.observe(env, playing)
        playing = playing & ~np.logical_or(terminated, truncated)
    return scorer


class _Camera:
    """Records a clip when its world and its repeat come up."""

    def __init__(self, clip: Clip, repeats: int) -> None:
        if not 0 <= clip.repeat < repeats:
            raise InputError(
                f"repeat={clip.repeat}: with repeats={repeats} there are 0 to {repeats - 1}"
            )
        self._clip = clip
        self.finder = clip.finder()
        self.has_filmed = False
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
