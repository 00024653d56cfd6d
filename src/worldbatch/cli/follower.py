"""A policy that keeps up with a run. Importing this module needs torch."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from worldbatch.cli.evaluation import choose_policy
from worldbatch.cli.flags import Given
from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.core.registry import Task
from worldbatch.learn import checkpoint
from worldbatch.learn.folder import LOCK
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

logger = logging.getLogger("worldbatch")

LOOK_SECONDS = 1.0  # between looks for a newer checkpoint
START_SECONDS = 15.0  # in which a run that was launched with the viewer takes its folder


def wait_for_run(source: str) -> None:
    """Wait while `source` may be the folder of a run that has yet to write a checkpoint."""
    folder = expanded(source)
    deadline = time.monotonic() + START_SECONDS
    has_told = False
    while source not in registry.names() and checkpoint.latest(folder) is None:
        if not _is_taken(folder):
            if time.monotonic() > deadline or not _is_unused(folder):
                return
        elif not has_told:
            logger.warning("waiting for the first checkpoint of %s", source)
            has_told = True
        time.sleep(LOOK_SECONDS / 10)


def _is_taken(folder: Path) -> bool:
    return os.path.isfile(folder / LOCK)  # noqa: PTH113 (never raises)


def _is_unused(folder: Path) -> bool:
    try:
        return not any(each.name != LOCK for each in folder.iterdir())
    except OSError as error:
        return isinstance(error, FileNotFoundError)


class Follower:
    """Acts as the checkpoint `first` does, and then as each that appears in the folder `run`.

    Attributes:
        options: Those of the env that the first checkpoint asks for.
    """

    def __init__(
        self, task: Task, run: Path, first: Path, asked: Given, deterministic: bool | None
    ) -> None:
        self._task = task
        self._asked = asked
        self._deterministic = deterministic
        self._run = run
        self._seen = first
        self._looked = time.monotonic()
        self._policy_for, self.options = choose_policy(task, str(first), asked, deterministic)
        self._policy: Any = None
        self._trouble = ""
        # The run may prune that checkpoint, and with it the robot's files.
        self._kept = tempfile.TemporaryDirectory(prefix="worldbatch-view-")
        for option, value in self.options.items():
            if isinstance(value, str) and Path(value).parent == first.absolute():
                self.options[option] = shutil.copy(value, self._kept.name)

    @property
    def status(self) -> str:
        """For how long the acting checkpoint was trained, and why a newer one does not act."""
        return f"after {self._policy.manifest.progress.steps:,} steps{self._trouble}"

    def attach(self, env: BatchEnv) -> Self:
        self._env, self._policy = env, self._policy_for(env)
        return self

    def __call__(self, obs: Any, info: Mapping[str, Any]) -> Any:
        if time.monotonic() - self._looked >= LOOK_SECONDS:
            self._looked = time.monotonic()
            newest = checkpoint.latest(self._run)
            if newest and newest != self._seen:
                self._change_to(newest)
        return self._policy(obs, info)

    def _change_to(self, newest: Path) -> None:
        self._seen = newest
        try:
            policy_for, _ = choose_policy(self._task, str(newest), self._asked, self._deterministic)
            self._policy = policy_for(self._env)
            self._policy_for = policy_for
            self._trouble = ""
        except InputError as error:
            self._trouble = f"; passing over checkpoint {newest.name}: {error}"
            logger.warning("passing over a checkpoint: %s", error)
