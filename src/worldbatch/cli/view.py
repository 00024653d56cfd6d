"""`worldbatch view`."""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated

from msgspec import Meta

from worldbatch import api, view
from worldbatch.cli import output
from worldbatch.cli.filming import observed_frames
from worldbatch.cli.flags import TaskFlags, parse_task
from worldbatch.core.env import BatchEnv
from worldbatch.core.options import Options
from worldbatch.core.registry import Task
from worldbatch.evaluate import evaluate
from worldbatch.util.errors import InputError, require
from worldbatch.util.files import expanded

_USAGE = "worldbatch view RUN [--port N] [env options]"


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
    for module in "torch", "safetensors", "tensorboard", "PIL":
        require(module, "train")
    from worldbatch.cli.follower import Follower, wait_for_run

    wait_for_run(source)
    first = api.load_policy(source)
    if (name := first.manifest.env.task) is None:
        raise InputError(f"{source} was trained on no registered task, so it has no env to show")
    task, (given, asked) = parse_task("view", [name, *rest], ViewFlags)
    flags = ViewFlags.parse(given)
    if "num_envs" in asked:
        raise InputError("--num-envs: the viewer plays one world at a time")
    follower = Follower(task, expanded(source), first.path, asked, flags.deterministic)
    options = {**follower.options, "num_envs": 1, "threads": asked.get("threads", 1)}
    with view.Viewer(port=flags.port) as viewer:
        if flags.json:
            output.print_json({"url": viewer.url})
        else:
            print(f"serving {viewer.url}; Ctrl-C stops")
        sys.stdout.flush()
        screen = _Screen(task, viewer, flags.speed, lambda: f"{source} {follower.status}")
        for seed in itertools.count(options.get("seed", 0)):
            evaluate(task.env, options | {"seed": seed}, follower.attach, watcher=screen)


class _Screen:
    """Watches an evaluation, and shows each of its moments."""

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
