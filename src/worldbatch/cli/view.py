"""`worldbatch view`: plays a policy in the browser, and follows the checkpoints of its run."""

import dataclasses
import itertools
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta

from worldbatch import api, view
from worldbatch.cli import output
from worldbatch.cli.evaluation import choose_policy
from worldbatch.cli.flags import Given, TaskFlags, parse_task
from worldbatch.cli.recording import observed_frames
from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.core.options import Options
from worldbatch.core.registry import Task
from worldbatch.evaluate import evaluate
from worldbatch.learn.checkpoint import LOCK, latest
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

logger = logging.getLogger("worldbatch")

POLL_SECONDS = 1.0  # between checks for a newer checkpoint
START_SECONDS = 15.0  # in which a run that was launched with the viewer locks its folder
_USAGE = "worldbatch view RUN [--port N] [env options]"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViewFlags(TaskFlags):
    """Watch a policy in the browser. A run's newest checkpoint takes over when it is written."""

    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    """The port on this machine's loopback address, or 0 for any that is free."""
    speed: Annotated[float, Meta(ge=0.01, le=1000)] = 1.0
    """Real-time factor: simulated seconds per real second."""
    deterministic: bool | None = None
    """Take the mode of the policy's distribution, not a sample. The default for MuJoCo models."""


def run(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        if {"-h", "--help"} & set(arguments):
            print(f"usage: {_USAGE}\n\n{ViewFlags.__doc__}\nRUN --help lists the flags.")
            return
        raise InputError(f"name a run's folder, a checkpoint or a shipped policy: {_USAGE}")
    source, *rest = arguments
    _wait_for_run(source)
    first = api.load_policy(source)
    if (name := first.manifest.env.task) is None:
        raise InputError(f"{source} was trained on no registered task, so it has no env to show")
    task, (given, asked) = parse_task("view", [name, *rest], ViewFlags)
    flags = ViewFlags.parse(given)
    if "num_envs" in asked:
        raise InputError("--num-envs: the viewer plays one world at a time")
    policy = CheckpointWatcher(task, expanded(source), first.path, asked, flags.deterministic)
    options = {**policy.options, "num_envs": 1, "threads": asked.get("threads", 1)}
    with view.Viewer(port=flags.port, title=f"{task.name}, policy {source}, live") as viewer:
        if flags.json:
            output.print_json({"url": viewer.url})
        else:
            print(f"serving {viewer.url}; Ctrl-C stops")
        sys.stdout.flush()
        screen = _Screen(task, viewer, flags.speed, lambda: f"{source} {policy.status}")
        for seed in itertools.count(options.get("seed", 0)):
            evaluate(task.env, options | {"seed": seed}, policy.attach, watcher=screen)


class _Screen:
    """An `evaluate.Watcher` that shows each step in the viewer."""

    def __init__(
        self, task: Task, viewer: view.Viewer, speed: float, note: Callable[[], str]
    ) -> None:
        self._task = task
        self._viewer = viewer
        self._speed = speed
        self._note = note

    def batches(self, options: Options) -> Iterator[Options]:
        return self._task.env.evaluation_batches(options)

    def begin(self, env: BatchEnv, repeat: int) -> None:
        self._trail = view.Trail()
        self.observe(env)

    def observe(self, env: BatchEnv, playing: object = None) -> None:
        frames = observed_frames(env)
        fps = env.metadata["render_fps"] * self._speed
        marked = view.Frames(len(frames), lambda row: self._trail.extend(frames.picture(row)))
        self._viewer.show(marked, fps, self._note())

    def end(self, env: BatchEnv, scored: object, samples: object) -> None:
        """Nothing is scored."""

    def counts(self, env: BatchEnv) -> Mapping[str, int]:
        return env.counts


def _wait_for_run(source: str) -> None:
    """Wait while `source` may be the folder of a run that has yet to write a checkpoint."""
    folder = expanded(source)
    deadline = time.monotonic() + START_SECONDS
    has_told = False
    while source not in registry.names() and latest(folder) is None:
        if not os.path.isfile(folder / LOCK):  # noqa: PTH113 (never raises)
            if time.monotonic() > deadline or not _holds_only(folder, LOCK):
                return
        elif not has_told:
            logger.warning("waiting for the first checkpoint of %s", source)
            has_told = True
        time.sleep(POLL_SECONDS / 10)


def _holds_only(folder: Path, name: str) -> bool:
    try:
        return all(each.name == name for each in folder.iterdir())
    except OSError as error:
        return isinstance(error, FileNotFoundError)


class CheckpointWatcher:
    """A policy that acts as the checkpoint `first`, and then as each new one in the folder `run`.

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
        self._polled = time.monotonic()
        self._policy_for, self.options = choose_policy(task, str(first), asked, deterministic)
        self._policy: Any = None
        self._problem = ""
        # The run may prune that checkpoint, and with it the robot's files.
        self._kept = tempfile.TemporaryDirectory(prefix="worldbatch-view-")
        for option, value in self.options.items():
            if isinstance(value, str) and Path(value).parent == first.absolute():
                self.options[option] = shutil.copy(value, self._kept.name)

    @property
    def status(self) -> str:
        """For how long the acting checkpoint was trained, and why a newer one does not act."""
        return f"after {self._policy.manifest.progress.steps:,} steps{self._problem}"

    def attach(self, env: BatchEnv) -> Self:
        self._env = env
        self._policy = self._policy_for(env)
        return self

    def __call__(self, obs: Any, info: Mapping[str, Any]) -> Any:
        if time.monotonic() - self._polled >= POLL_SECONDS:
            self._polled = time.monotonic()
            newest = latest(self._run)
            if newest and newest != self._seen:
                self._switch_to(newest)
        return self._policy(obs, info)

    def _switch_to(self, newest: Path) -> None:
        self._seen = newest
        try:
            policy_for, _ = choose_policy(self._task, str(newest), self._asked, self._deterministic)
            self._policy = policy_for(self._env)
            self._policy_for = policy_for
            self._problem = ""
        except InputError as error:
            self._problem = f"; passing over checkpoint {newest.name}: {error}"
            logger.warning("passing over a checkpoint: %s", error)
