"""Finds the world to film by its scene's name."""

import difflib
import logging

from worldbatch.core.errors import InputError
from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.batches import Batches, World

logger = logging.getLogger("worldbatch")


class SceneFinder:
    """Stands for a `Clip`'s world. `Survey.find` makes one."""

    def __init__(self, batches: Batches, name: str, agent: int | None) -> None:
        self._batches, self._name, self._agent = batches, name, agent
        self._found: World | None = None
        self._has_warned = False
        self._names: dict[str, None] = {}  # in order
        self._agents: list[int | None] = []

    def find(self, env: DriveEnv) -> int | None:
        found = None
        for place, world in enumerate(self._batches.worlds):
            self._names |= {world.name: None, world.scenario_id: None}
            if self._name not in (world.name, world.scenario_id):
                continue
            self._agents.append(world.agent)
            if self._agent not in (None, world.agent):
                continue
            if self._found is None:
                self._found, found = world, place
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
        if self._name in self._batches.skipped:
            return InputError(f"scene {self._name!r} has nobody to control, so it was not played")
        close = difflib.get_close_matches(self._name, self._names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"one is {next(iter(self._names))!r}"
        return InputError(f"unknown scene {self._name!r}; {hint}")
