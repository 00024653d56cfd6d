"""Gives every controllable agent a world of its own, in which all others replay their logs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.batches import Batches
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.scene import Scene
from worldbatch.util.errors import InputError

_WORLDS = 128  # in a batch, which is few because each holds a copy of a whole scene


class _Agent(NamedTuple):
    scene_number: int
    scene: Scene
    place: int  # in the scene's file

    def alone(self) -> Scene:
        """Return a copy in which no value of the option `controlled` picks anyone else."""
        own = np.arange(len(self.scene.id)) == self.place
        return replace(self.scene, expert=~own, to_predict=own)


class AmongHumans(Batches):
    """Plays each scene once for every agent that an ordinary evaluation would control."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[str] = Counter()

    def stream(self, options: DriveOptions) -> Iterator[DriveOptions]:
        for name, usual in ("traffic", "log"), ("drivers", None):
            if (value := getattr(options, name)) != usual:
                raise InputError(f"{name}={value!r:.80}: among humans all others replay their logs")
        most = options.num_envs or _WORLDS
        for batch in super().stream(options):
            agents = self._controllable(batch)
            for start in range(0, len(agents), most):
                group = agents[start : start + most]
                self.worlds = [
                    self._next_world(number, scene, int(scene.id[place]))
                    for number, scene, place in group
                ]
                yield replace(batch, shard=None, scenes=[agent.alone() for agent in group])

    def enter(self, env: DriveEnv) -> None:
        assert env.num_envs == env.num_worlds == len(self.worlds)
        # What loading skips or drops was counted in the original scenes, and not once a copy.
        self._counts.subtract(env.counts)

    def counts(self, env: DriveEnv) -> Mapping[str, int]:
        counts = self._counts
        self._counts = Counter()
        counts.update(env.counts)
        return counts

    def _controllable(self, batch: DriveOptions) -> list[_Agent]:
        with DriveEnv(**batch.as_dict()) as env:
            env.reset()
            everyone = env.agents()
            agents = everyone[everyone.row >= 0]
            if np.count_nonzero(agents.index >= 0) < env.num_envs:
                raise InputError("among humans every agent needs a log, and added cars have none")
            self._counts.update(env.counts)
            scenes = {place: env.scenes[place] for place in set(agents.scene.tolist())}
            first = self._count_scenes(env.scenes)
        pairs = zip(agents.scene.tolist(), agents.index.tolist(), strict=True)
        return [_Agent(first + scene, scenes[scene], place) for scene, place in pairs]
