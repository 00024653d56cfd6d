"""Metrics by scene, and the episode in which each scene went worst."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from worldbatch.core.metrics import means_of
from worldbatch.drive.evaluation.batches import World
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.scoring import DriveScorer
from worldbatch.jit.tables import Ints


@dataclass(frozen=True)
class Episode:
    """One play of one world, as a `Clip` or a `SceneFinder` asks for it.

    Attributes:
        agent: The id of the object that it controlled among replayed humans, or else None.
        failures: How many of its agents failed.
    """

    world: int
    repeat: int
    agent: int | None
    failures: int


@dataclass(frozen=True)
class SceneRates:
    """How a scene went. An agent fails if it misses its goal or commits any infraction.

    Attributes:
        episodes: Its agents, times the repeats.
        failures: How many of those failed.
        means: The report's metrics, over this scene alone.
        worst_episode: The first of the plays with the most failures.
        is_unique: Whether the name, with the worst play's agent, fits no other world.
    """

    name: str
    scenario_id: str
    episodes: int
    failures: int
    means: Mapping[str, float]
    worst_episode: Episode
    is_unique: bool

    @property
    def failure_rate(self) -> float:
        return self.failures / self.episodes


@dataclass
class _Totals:
    world: World
    worst: Episode
    sums: Floats  # episodes, failures, and then each metric


class SceneMetrics:
    """Adds episodes up by scene."""

    def __init__(self) -> None:
        self._scenes: dict[int, _Totals] = {}
        self._names: list[str] = []
        self._worlds_called: Counter[tuple[str, int | None]] = Counter()

    def add(
        self, worlds: Sequence[World], repeat: int, places: Ints, samples: Mapping[str, Floats]
    ) -> None:
        """Take one play of a batch. `places` holds each episode's place in `worlds`."""
        self._names = list(samples)
        failed = samples["success_rate"] == 0
        sums = np.zeros((len(worlds), 2 + len(samples)))
        np.add.at(sums, places, np.column_stack([np.ones(len(places)), failed, *samples.values()]))
        for world, own in zip(worlds, sums, strict=True):
            if not repeat:
                self._worlds_called.update(
                    {(world.name, world.agent), (world.scenario_id, world.agent)}
                )
            episode = Episode(world.number, repeat, world.agent, int(own[1]))
            totals = self._scenes.setdefault(world.scene, _Totals(world, episode, 0 * own))
            totals.sums += own
            if episode.failures > totals.worst.failures:
                totals.worst = episode

    def scenes(self) -> list[SceneRates]:
        return [self._rates(totals) for totals in self._scenes.values() if totals.sums[0]]

    def _rates(self, totals: _Totals) -> SceneRates:
        world = totals.world
        episodes, failures, *sums = totals.sums.tolist()
        return SceneRates(
            name=world.name,
            scenario_id=world.scenario_id,
            episodes=int(episodes),
            failures=int(failures),
            means=means_of(dict(zip(self._names, sums, strict=True)), episodes, DriveScorer.per),
            worst_episode=totals.worst,
            is_unique=self._worlds_called[world.name, totals.worst.agent] == 1,
        )
