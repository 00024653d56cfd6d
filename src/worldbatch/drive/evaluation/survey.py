"""Follows one evaluation of driving, and holds what it found."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.among_humans import AmongHumans
from worldbatch.drive.evaluation.batches import Batches
from worldbatch.drive.evaluation.finder import SceneFinder
from worldbatch.drive.evaluation.moments import Moment
from worldbatch.drive.evaluation.rates import RateBook, SceneRates
from worldbatch.drive.evaluation.realism import Realism, RealismMeter
from worldbatch.drive.evaluation.rollout_file import RolloutFile
from worldbatch.drive.fields import Flags, Floats
from worldbatch.drive.options import DriveOptions
from worldbatch.util.errors import Error, InputError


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
        self._batches = AmongHumans() if among_humans else Batches()
        self._meter = RealismMeter() if realism else None
        self._file = rollouts
        self._rates = RateBook()
        self._is_used = False
        self._finders: list[SceneFinder] = []
        self._moment: Moment | None = None
        self.data_keys: set[int] = set()  # of the scenes that were played

    def scenes(self) -> list[SceneRates]:
        """Return the rates of every scene that was played, in that order."""
        return self._rates.scenes()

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
        if agent is not None and not isinstance(self._batches, AmongHumans):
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
            self._moment = Moment.first(env)
            if self._meter:
                self._meter.begin(env, repeat, self._moment)
            if self._file:
                self._file.add(env, self._batches.worlds, repeat, self._moment)

    def observe(self, env: DriveEnv, playing: Flags) -> None:
        if self._moment:
            self._moment = self._moment.next(env, playing)
            if self._meter:
                self._meter.observe(self._moment)
            if self._file:
                self._file.add(env, self._batches.worlds, self._repeat, self._moment)

    def end(self, env: DriveEnv, scored: Flags, samples: Mapping[str, Floats]) -> None:
        self._rates.add(self._batches.worlds, self._repeat, env.row_worlds[scored], samples)
        if self._meter:
            self._meter.end()

    def counts(self, env: DriveEnv) -> Mapping[str, int]:
        return self._batches.counts(env)
