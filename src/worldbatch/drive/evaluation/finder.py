"""Finds the world to film by its scene's name."""

import difflib
import logging
from dataclasses import replace

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.batches import Batches, World
from worldbatch.drive.formats import Record
from worldbatch.drive.loading import Entry, find_records
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.supply import each_scene
from worldbatch.util.errors import InputError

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
