"""The batches of an evaluation, and which scene of the dataset each of their worlds shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.scene import Scene


@dataclass(frozen=True)
class World:
    """One world of an evaluation.

    Attributes:
        number: Counted through all batches.
        scene: The number of its scene, which tells apart scenes of the same name.
        agent: The id of the object that it controls among replayed humans, or else None.
    """

    number: int
    scene: int
    name: str
    scenario_id: str
    agent: int | None


class Batches:
    """Plays each scene in one world, with all its agents.

    Attributes:
        worlds: Those of the batch in play.
    """

    def __init__(self) -> None:
        self.worlds: list[World] = []
        self._scenes_seen = self._worlds_seen = 0

    def stream(self, options: DriveOptions) -> Iterator[DriveOptions]:
        return DriveEnv.evaluation_batches(options)

    def enter(self, env: DriveEnv) -> None:
        """Take note of the latest batch, after its first reset."""
        agents = env.agents()
        shown = np.zeros(env.num_worlds, np.int64)
        shown[agents.world] = agents.scene
        places = shown.tolist()
        first = self._count_scenes(env.scenes)
        self.worlds = [self._next_world(first + place, env.scenes[place]) for place in places]

    def counts(self, env: DriveEnv) -> Mapping[str, int]:
        return env.counts

    def _count_scenes(self, scenes: Sequence[Scene]) -> int:
        """Return the number of the first of a batch's scenes."""
        self._scenes_seen += len(scenes)
        return self._scenes_seen - len(scenes)

    def _next_world(self, number: int, scene: Scene, agent: int | None = None) -> World:
        self._worlds_seen += 1
        return World(self._worlds_seen - 1, number, scene.name, scene.scenario_id, agent)
