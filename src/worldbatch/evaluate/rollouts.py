"""Evaluation: plays one episode in every row, and reports the task's metrics.

It knows no family. A family's own reports and clips hook in as a `Watcher` and a `Clip`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import Samples, Scorer, means_of
from worldbatch.core.options import Options
from worldbatch.evaluate.policies import MixedPolicy, Policy
from worldbatch.jit.tables import Bools
from worldbatch.util.errors import InputError


class Watcher(Protocol):
    """Chooses an evaluation's batches, and is shown each of them as it is played."""

    def batches(self, options: Any) -> Iterator[Options]:
        """Stand in for the family's `evaluation_batches`."""

    def begin(self, env: Any, repeat: int) -> None:
        """See a batch just after its reset. Its repeats come in a row, from 0."""

    def observe(self, env: Any, playing: Bools) -> None:
        """See it after a step, with the rows for which that step was scored."""

    def end(self, env: Any, scored: Bools, samples: Samples) -> None:
        """Take the rows that played an episode, and each metric's value in those rows."""

    def counts(self, env: Any) -> Mapping[str, int]:
        """Stand in for `env.counts`, after the batch's last repeat."""


class WorldFinder(Protocol):
    """Picks the world to record."""

    def find(self, env: Any) -> int | None:
        """Return its index in this batch, if it is there. Every batch is offered once."""

    def failure(self) -> InputError:
        """Say why it was in no batch."""


@dataclass(frozen=True)
class Clip:
    """Hands `record` the env and a row at each moment of one episode that is scored.

    Attributes:
        world: Its number, counted through all batches, or what finds it.
        repeat: Which of the world's repeats, from 0.
    """

    record: Callable[[BatchEnv, int], None]
    world: int | WorldFinder = 0
    repeat: int = 0

    def finder(self) -> WorldFinder:
        return (
            _WorldByNumber(self.world) if isinstance(self.world, int | np.integer) else self.world
        )


class _WorldByNumber:
    def __init__(self, world: int) -> None:
        self._world = world
        self._seen = 0

    def find(self, env: BatchEnv) -> int | None:
        index = self._world - self._seen
        self._seen += env.num_worlds
        return index if 0 <= index < env.num_worlds else None

    def failure(self) -> InputError:
        return InputError(f"world={self._world}: the evaluation has worlds 0 to {self._seen - 1}")


@dataclass(frozen=True)
class Report:
    """The outcome of an evaluation.

    Attributes:
        samples: Each metric's value in every episode. That of a ratio is its numerator.
        options: The settings that were used.
        counts: What the envs skipped, dropped or repaired.
        policies: Who played each episode, as an index into a `MixedPolicy`, or else 0.
        per: For each metric that is a ratio of totals, the metric that is its denominator.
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
        """The standard error of each mean. Those of ratios are by the delta method."""
        errors = {}
        count = self.episodes
        for name, mean in self.means.items():
            divisors = self.samples[self.per[name]] if name in self.per else np.ones(count)
            spread = (self.samples[name] - mean * divisors).std() * count / max(divisors.sum(), 1)
            errors[name] = float(spread / max(count - 1, 1) ** 0.5)
        return errors

    def by_policy(self) -> dict[int, "Report"]:
        """Return a report for each policy of a `MixedPolicy` that played an episode."""
        reports = {}
        for index in np.unique(self.policies).tolist():
            own = self.policies == index
            samples = {name: values[own] for name, values in self.samples.items()}
            reports[index] = replace(self, samples=samples, counts={}, policies=self.policies[own])
        return reports


def evaluate(
    family: type[BatchEnv],
    options: Mapping[str, Any],
    policy_for: Callable[[BatchEnv], Policy],
    repeats: int = 1,
    clip: Clip | None = None,
    watcher: Watcher | None = None,
) -> Report:
    """Play every row's first episode `repeats` times, and report the task's metrics.

    Args:
        family: The env's class. It splits the data into batches, and an env is made for each.
        options: The env's options. Domain randomisation, curricula and other training aids are off
            unless these ask for them.
        policy_for: Returns the policy for an env, as `RandomPolicy` and `policy.attach` do.
        repeats: Each one resets with the next seed.
        clip: Records one of the episodes.
        watcher: Sees every step, and may choose the batches.
    """
    if repeats < 1:
        raise InputError(f"repeats={repeats}: expected at least 1")
    kind = family.options_type
    recorder = _ClipRecorder(clip, repeats) if clip else None
    checked = kind.parse({**kind.WITHOUT_AIDS, **kind.FOR_EVALUATION, **options})
    played: list[Samples] = []
    policy_indices: list[NDArray[np.int64]] = []
    counts: Counter[str] = Counter()
    # The recorder comes last, since it may find its world by what the watcher has seen.
    callbacks = [each for each in (watcher, recorder) if each is not None]
    for batch in (watcher.batches if watcher else family.evaluation_batches)(checked):
        with family(**batch.as_dict()) as env:
            policy = policy_for(env)
            mixed = policy.assignment if isinstance(policy, MixedPolicy) else None
            for repeat in range(repeats):
                scorer = _run_episodes(env, policy, repeat, callbacks)
                scored = scorer.scored
                samples = {name: values[scored] for name, values in scorer.results().items()}
                if watcher:
                    watcher.end(env, scored, samples)
                played.append(samples)
                policy_indices.append(
                    np.zeros(scored.sum(), np.int64) if mixed is None else mixed[scored]
                )
            counts.update(watcher.counts(env) if watcher else env.counts)
            counts.update(scorer.counts)
    if recorder and not recorder.has_recorded:
        raise recorder.finder.failure()
    samples = {name: np.concatenate([each[name] for each in played]) for name in played[0]}
    if not len(samples["return"]):
        causes = "".join(f"; {name}: {count}" for name, count in counts.items() if count)
        raise InputError(
            f"no row could start with these options, so there is nothing to report{causes}"
        )
    return Report(samples, checked, dict(counts), np.concatenate(policy_indices), family.scorer.per)


def _run_episodes(
    env: BatchEnv, policy: Policy, repeat: int, callbacks: Sequence["Watcher | _ClipRecorder"]
) -> Scorer:
    obs, info = env.reset(seed=env.options.seed + repeat)
    playing = np.array(info["active"])
    scorer = env.scorer(env, info)
    for callback in callbacks:
        callback.begin(env, repeat)
    while playing.any():
        obs, reward, terminated, truncated, info = env.step(policy(obs, info))
        scorer.add(playing, reward, info)
        for callback in callbacks:
            callback.observe(env, playing)
        playing = playing & ~np.logical_or(terminated, truncated)
    return scorer


class _ClipRecorder:
    """Records a clip when its world and its repeat come up."""

    def __init__(self, clip: Clip, repeats: int) -> None:
        if not 0 <= clip.repeat < repeats:
            raise InputError(
                f"repeat={clip.repeat}: with repeats={repeats} there are 0 to {repeats - 1}"
            )
        self._clip = clip
        self.finder = clip.finder()
        self.has_recorded = False
        self._rows: list[int] = []

    def begin(self, env: BatchEnv, repeat: int) -> None:
        world = self.finder.find(env) if repeat == self._clip.repeat else None
        self._rows = [] if world is None else np.flatnonzero(env.row_worlds == world).tolist()
        if self._rows:
            self.has_recorded = True
            self._clip.record(env, self._rows[0])

    def observe(self, env: BatchEnv, playing: NDArray[np.bool_]) -> None:
        if playing[self._rows].any():
            self._clip.record(env, self._rows[0])
