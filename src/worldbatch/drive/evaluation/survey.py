"""Follows one evaluation of driving, holds what it found, and finds the world to film."""

import difflib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.batches import Batches, LogReplayBatches, StepState, World
from worldbatch.drive.evaluation.realism import Realism, RealismMeter
from worldbatch.drive.evaluation.rollout_file import RolloutFile
from worldbatch.drive.evaluation.scene_metrics import SceneMetrics, SceneRates
from worldbatch.drive.formats import Record
from worldbatch.drive.loading import Entry, find_records
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.scene.fields import Flags, Floats
from worldbatch.drive.scene_source import each_scene
from worldbatch.util.errors import Error, InputError

logger = logging.getLogger("worldbatch")

_QUICKLY_READ = 100  # scenes


class SceneFinder:
    """Stands for a `Clip`'s world. `Survey.find` makes one."""

    def __init__(self, batches: Batches, name: str, agent: int | None) -> None:
        self._batches = batches
        self._name = name
        self._agent = agent
        self._found: World | None = None
        self._has_warned = False
        self._agents: list[int | None] = []

    def check(self, options: DriveOptions) -> None:
        """Read scenes until one has the name, so that a wrong one is known before any is played."""
        names = []
        for scene in each_scene(self._likeliest_first(options)):
            if self._name in (scene.name, scene.scenario_id):
                return
            names += [scene.name, scene.scenario_id]
        if names:  # otherwise the evaluation says why there is no scene
            close = difflib.get_close_matches(self._name, names, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"one is {names[0]!r}"
            raise InputError(f"unknown scene {self._name!r}; {hint}")

    def find(self, env: DriveEnv) -> int | None:
        found = None
        for place, world in enumerate(self._batches.worlds):
            if self._name not in (world.name, world.scenario_id):
                continue
            self._agents.append(world.agent)
            if self._agent not in (None, world.agent):
                continue
            if self._found is None:
                self._found = world
                found = place
            elif world.scene != self._found.scene and not self._has_warned:
                self._has_warned = True
                message = "several scenes are called %r; filming world %d, and not world %d"
                logger.warning(message, self._name, self._found.number, world.number)
        return found

    def failure(self) -> InputError:
        if self._agents:
            agents = ", ".join(map(str, self._agents))
            return InputError(
                f"scene {self._name!r} has no agent {self._agent}; choose from {agents}"
            )
        return InputError(f"scene {self._name!r} has nobody to control, so it was not played")

    def _likeliest_first(self, options: DriveOptions) -> DriveOptions:
        """Put the files that are named like the scene first, unless the order picks a subset."""
        if options.scenes is None or options.max_scenes or options.shard:
            return options

        def is_unlike(entry: Entry) -> bool:
            stem = entry.path.name.partition(".")[0] if isinstance(entry, Record) else ""
            return not self._name.startswith(stem)

        entries = sorted(find_records(options.scenes), key=is_unlike)
        if len(entries) > _QUICKLY_READ and is_unlike(entries[0]):
            logger.warning("no file is named like %r; reading all for that scenario id", self._name)
        return replace(options, scenes=entries)


class Survey:
    """Pass it as `evaluate(DriveEnv, ..., watcher=survey)`, and read it afterwards.

    Args:
        among_humans: Score each agent in a world of its own, where all others replay their logs.
        realism: Compare the controlled agents with their logs.
        rollouts: Where to save every object's poses.
    """

    def __init__(
        self,
        *,
        among_humans: bool = False,
        realism: bool = False,
        rollouts: RolloutFile | None = None,
    ) -> None:
        if rollouts is not None and not isinstance(rollouts, RolloutFile):
            raise InputError(f"rollouts is {rollouts!r:.80}; open it as `with RolloutFile(path)`")
        self._batches = LogReplayBatches() if among_humans else Batches()
        self._meter = RealismMeter() if realism else None
        self._file = rollouts
        self._metrics = SceneMetrics()
        self._is_used = False
        self._finders: list[SceneFinder] = []
        self._step: StepState | None = None
        self.data_keys: set[int] = set()  # of the scenes that were played

    def scenes(self) -> list[SceneRates]:
        """Return the rates of every scene that was played, in that order."""
        return self._metrics.scenes()

    def worst(self, most: int) -> list[SceneRates]:
        """Return scenes in which an agent failed: by the share that did, and then the number."""
        if most < 0:
            raise InputError(f"most={most}: expected at least 0")
        failed = [scene for scene in self.scenes() if scene.failures]
        return sorted(failed, key=lambda scene: (-scene.failure_rate, -scene.failures))[:most]

    def realism(self) -> Realism:
        if self._meter is None:
            raise Error("realism was not measured; ask for it with Survey(realism=True)")
        return self._meter.result()

    def find(self, scene: str, agent: int | None = None) -> SceneFinder:
        """Return a `Clip`'s world, by a scene's name or scenario id.

        Among humans `agent` is the id of the object that drives, and by default the first.
        """
        if agent is not None and not isinstance(self._batches, LogReplayBatches):
            raise InputError(f"agent={agent}: only among humans has an agent a world of its own")
        self._finders.append(SceneFinder(self._batches, str(scene), agent))
        return self._finders[-1]

    # The rest is what `evaluate` asks of a watcher.

    def batches(self, options: DriveOptions) -> Iterator[DriveOptions]:
        if not isinstance(options, DriveOptions):
            raise InputError("a Survey follows an evaluation of driving, and of no other task")
        if self._is_used:
            raise Error("a Survey follows one evaluation; make another")
        self._is_used = True
        if isinstance(options.scenes, Iterator):  # a finder goes through them too
            options = replace(options, scenes=list(options.scenes))
        for finder in self._finders:
            finder.check(options)
        return self._batches.stream(options)

    def begin(self, env: DriveEnv, repeat: int) -> None:
        self._repeat = repeat
        if not repeat:
            self._batches.enter(env)
            self.data_keys |= env.data_keys()
        if self._meter or self._file:
            self._step = StepState.first(env)
            if self._meter:
                self._meter.begin(env, repeat, self._step)
            if self._file:
                self._file.add(env, self._batches.worlds, repeat, self._step)

    def observe(self, env: DriveEnv, playing: Flags) -> None:
        if self._step:
            self._step = self._step.next(env, playing)
            if self._meter:
                self._meter.observe(self._step)
            if self._file:
                self._file.add(env, self._batches.worlds, self._repeat, self._step)

    def end(self, env: DriveEnv, scored: Flags, samples: Mapping[str, Floats]) -> None:
        self._metrics.add(self._batches.worlds, self._repeat, env.row_worlds[scored], samples)
        if self._meter:
            self._meter.end()

    def counts(self, env: DriveEnv) -> Mapping[str, int]:
        return self._batches.counts(env)
