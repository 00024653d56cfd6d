"""A policy that keeps up with a run. Importing this module needs torch."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from worldbatch.cli.evaluation import choose_policy
from worldbatch.cli.flags import Given
from worldbatch.core.env import BatchEnv
from worldbatch.core.errors import InputError
from worldbatch.core.registry import Task
from worldbatch.learn import checkpoint

logger = logging.getLogger("worldbatch")

LOOK_SECONDS = 1.0  # between looks for a newer checkpoint


class Follower:
    """Acts as the checkpoint `first` does, and then as each that appears in the folder `run`.

    Attributes:
        options: Those of the env that the first checkpoint asks for.
    """

    def __init__(
        self, task: Task, run: Path, first: Path, asked: Given, deterministic: bool | None
    ) -> None:
        self._task, self._asked, self._deterministic = task, asked, deterministic
        self._run, self._seen, self._looked = run, first, time.monotonic()
        self._policy_for, self.options = choose_policy(task, str(first), asked, deterministic)
        self._policy: Any = None

    @property
    def steps(self) -> int:
        """For how long the acting checkpoint was trained."""
        return int(self._policy.manifest.progress.steps)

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
            self._policy, self._policy_for = policy_for(self._env), policy_for
        except InputError as error:
            logger.warning("passing over a checkpoint: %s", error)
