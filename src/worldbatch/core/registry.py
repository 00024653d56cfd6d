"""Maps a task's name to its env, and to default settings that others interpret."""

import pkgutil
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from worldbatch.core.env import BatchEnv
from worldbatch.util.errors import InputError, unknown


@dataclass(frozen=True)
class Task:
    """A registered task. A `"module:name"` stands for an object until it is first needed."""

    name: str
    _env: type[BatchEnv] | str
    _training: Mapping[str, Any] | str | None

    @property
    def env(self) -> type[BatchEnv]:
        return pkgutil.resolve_name(self._env) if isinstance(self._env, str) else self._env

    @property
    def training(self) -> Mapping[str, Any]:
        """The trainer's settings for this task, with the env's options under `"env"`."""
        training = self.env.training if self._training is None else self._training
        return pkgutil.resolve_name(training) if isinstance(training, str) else training

    def training_for(self, options: Any, given: Collection[str] = ()) -> Mapping[str, Any]:
        """Return those settings as they suit an env with these parsed options.

        Settings that came with the registration stay as they are, and so do those of a subclass
        that only inherits `training_for`.

        Args:
            given: The options that the user set. One that the options' `MEASURED_FROM` lists is
                measured from that option's plain default, and not from a tuned one.
        """
        usual = self.training
        changes = {} if self._has_own_training else self.env.training_for(options)
        measured_from = getattr(options, "MEASURED_FROM", {})
        origins = {measured_from[name] for name in given if name in measured_from}
        tuned = {name: each for name, each in changes.get("env", {}).items() if name not in origins}
        return {**usual, **changes, "env": {**usual.get("env", {}), **tuned}}

    @property
    def _has_own_training(self) -> bool:
        """Whether the settings replace those for which the env's `training_for` was written."""
        author = next(base for base in self.env.__mro__ if "training_for" in vars(base))
        expected = getattr(author, "training", self.env.training)  # a mixin has none
        return self._training is not None or self.env.training is not expected


VERSION = re.compile(r"-v[0-9]+\Z")  # with which a name may end, as Gymnasium's ids do

_tasks: dict[str, Task] = {}

# Opens a checkpoint for a family, which cannot import the trainer. `api` supplies it.
load_policy: Callable[[Any], Any]


def add(
    name: str, env: type[BatchEnv] | str, training: Mapping[str, Any] | str | None = None
) -> None:
    if not isinstance(name, str) or not VERSION.sub("", name).isidentifier():
        raise InputError(
            f"a task's name is one word, with or without a version such as -v1, not {name!r}"
        )
    if not isinstance(env, str) and not (isinstance(env, type) and issubclass(env, BatchEnv)):
        raise InputError(f"the env of {name!r} must be a subclass of BatchEnv, not {env!r}")
    _tasks[name] = Task(name, env, training)


def task(name: str) -> Task:
    if not isinstance(name, str) or name not in _tasks:
        raise unknown("task", name, _tasks)
    return _tasks[name]


def task_of(env: BatchEnv) -> Task | None:
    """Return the task that an env's class is registered as, if any."""
    path = f"{type(env).__module__}:{type(env).__qualname__}"
    return next((each for each in _tasks.values() if each._env in (type(env), path)), None)


def names() -> list[str]:
    return list(_tasks)
