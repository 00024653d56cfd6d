"""`worldbatch view`."""

import dataclasses
import itertools
import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from worldbatch import api, view
from worldbatch.cli import output
from worldbatch.cli.evaluation import choose_policy
from worldbatch.cli.filming import observed_frames
from worldbatch.cli.flags import Given, TaskFlags, parse_task
from worldbatch.core.env import BatchEnv
from worldbatch.core.errors import InputError
from worldbatch.core.options import Options
from worldbatch.core.registry import Task
from worldbatch.evaluate import evaluate

logger = logging.getLogger("worldbatch")

_USAGE = "worldbatch view RUN [--port N] [env options]"
_LOOK_SECONDS = 1.0  # between looks for a newer checkpoint


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViewFlags(TaskFlags):
    """Watch a policy in the browser. A run's newest checkpoint takes over when it is written."""

    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    """The port on this machine's loopback address, or 0 for any that is free."""
    speed: Annotated[float, Meta(ge=0.01, le=1000)] = 1.0
    """Simulated seconds for each real one."""
    deterministic: bool | None = None
    """Take the policy's likeliest actions, and do not sample. The default for legged."""


def run(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        if {"-h", "--help"} & set(arguments):
            print(f"usage: {_USAGE}\n\n{ViewFlags.__doc__}\nRUN --help lists the flags.")
            return
        raise InputError(f"name a run's folder, a checkpoint or a shipped policy: {_USAGE}")
    source, *rest = arguments
    if (name := api.load_policy(source).manifest.env.task) is None:
        raise InputError(f"{source} was trained on no registered task, so it has no env to show")
    task, (given, asked) = parse_task("view", [name, *rest], ViewFlags)
    flags = ViewFlags.parse(given)
    if "num_envs" in asked:
        raise InputError("--num-envs: the viewer plays one world at a time")
    follower = Follower(task, source, asked, flags.deterministic)
    options = {**follower.options, "num_envs": 1, "threads": asked.get("threads", 1)}
    with view.Viewer(port=flags.port) as viewer:
        if flags.json:
            output.print_json({"url": viewer.url})
        else:
            print(f"serving {viewer.url}; Ctrl-C stops")
        sys.stdout.flush()
        screen = _Screen(task, viewer, follower, flags.speed)
        for seed in itertools.count(options.get("seed", 0)):
            evaluate(task.env, options | {"seed": seed}, follower.attach, watcher=screen)


class Follower:
    """Acts as the newest checkpoint of a run does.

    Attributes:
        options: Those of the env that the first checkpoint asks for.
        title: Says which checkpoint is acting.
    """

    def __init__(self, task: Task, source: str, asked: Given, deterministic: bool | None) -> None:
        self._task, self._asked, self._deterministic = task, asked, deterministic
        self._source, self._looked = source, time.monotonic()
        self._seen = self._newest()
        self.options = self._load(self._seen)

    def attach(self, env: BatchEnv) -> "Follower":
        self._env, self._policy = env, self._policy_for(env)
        return self

    def __call__(self, obs: Any, info: Mapping[str, Any]) -> Any:
        if time.monotonic() - self._looked >= _LOOK_SECONDS:
            self.refresh()
        return self._policy(obs, info)

    def refresh(self) -> None:
        """Change to a newer checkpoint. One that cannot act here is passed over with a warning."""
        self._looked, kept = time.monotonic(), (self._policy_for, self.title)
        try:
            newest = self._newest()
        except InputError:  # the run was moved away, and its policy can still be watched
            return
        if newest != self._seen:
            self._seen = newest
            try:
                self._load(newest)
                self.attach(self._env)
            except InputError as error:
                self._policy_for, self.title = kept
                logger.warning("still showing %s: %s", self.title, error)

    def _newest(self) -> Path:
        from worldbatch.learn.checkpoint import Checkpoint  # needs torch

        return Checkpoint.open(self._source).path

    def _load(self, path: Path) -> Given:
        from worldbatch.learn.checkpoint import Checkpoint

        self._policy_for, options = choose_policy(
            self._task, str(path), self._asked, self._deterministic
        )
        self.title = f"{self._source} after {Checkpoint.open(path).manifest.progress.steps:,} steps"
        return options


class _Screen:
    """Watches an evaluation, and shows each of its moments."""

    def __init__(self, task: Task, viewer: view.Viewer, follower: Follower, speed: float) -> None:
        self._task, self._viewer, self._follower, self._speed = task, viewer, follower, speed

    def batches(self, options: Options) -> Iterator[Options]:
        return self._task.env.evaluation_batches(options)

    def begin(self, env: BatchEnv, repeat: int) -> None:
        self._trail = view.Trail()
        self.observe(env)

    def observe(self, env: BatchEnv, playing: object = None) -> None:
        frames, fps = observed_frames(env), env.metadata["render_fps"] * self._speed
        marked = view.Frames(len(frames), lambda row: self._trail.extend(frames.picture(row)))
        self._viewer.show(marked, fps, self._follower.title)

    def end(self, env: BatchEnv, scored: object, samples: object) -> None:
        """Nothing is scored."""

    def counts(self, env: BatchEnv) -> Mapping[str, int]:
        return env.counts
