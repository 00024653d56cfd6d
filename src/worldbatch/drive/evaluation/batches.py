"""The batches of an evaluation: which scene each world shows, and the state at each step."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.readout import Agents
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import Flags
from worldbatch.util.errors import InputError

_WORLDS = 128  # in a batch, which is few because each holds a copy of a whole scene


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


class _Agent(NamedTuple):
    scene_number: int
    scene: Scene
    place: int  # in the scene's file

    def alone(self) -> Scene:
        """Return a copy in which no value of the option `controlled` picks anyone else."""
        own = np.arange(len(self.scene.id)) == self.place
        return replace(self.scene, expert=~own, to_predict=own)


class LogReplayBatches(Batches):
    """Gives each agent a world of its own, in which all others replay their logs."""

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


@dataclass(frozen=True)
class StepState:
    """A batch at one step.

    Attributes:
        entry: The entry of the log that the step corresponds to.
        running: For each object, whether its world is still in the episode that is scored. A
            world that ends ahead of its batch starts over, and shows another.
    """

    entry: int
    agents: Agents
    running: Flags

    @classmethod
    def first(cls, env: DriveEnv) -> "StepState":
        _check_clock(env)
        agents = env.agents()
        return cls(env.options.init_steps, agents, np.ones(len(agents), bool))

    def next(self, env: DriveEnv, playing: Flags) -> "StepState":
        agents = env.agents()
        return StepState(self.entry + 1, agents, np.isin(agents.world, env.row_worlds[playing]))


def _check_clock(env: DriveEnv) -> None:
    """Refuse the options under which a step is not known to show one entry of one episode."""
    options = env.options
    clashes = {
        f"latest_start={options.latest_start}": options.latest_start > 0,
        f"on_finish={options.on_finish!r}": options.on_finish != "idle",
        "autoreset_mode='same_step'": env.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP,
    }
    for setting, clash in clashes.items():
        if clash:
            raise InputError(
                f"{setting}: realism and rollouts need episodes that keep in step with their logs"
            )
