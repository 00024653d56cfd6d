"""`worldbatch train`."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from worldbatch import api
from worldbatch.cli import output
from worldbatch.cli.flags import TaskFlags, parse_task
from worldbatch.learn.config import TrainConfig
from worldbatch.util.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainFlags(TaskFlags):
    """Train a policy with PPO. Flags override --config, and that the task's tuned defaults."""

    out: str | None = None
    """The folder for the run's checkpoints, logs and learning curve. Required."""
    config: str | None = None
    """A TOML file, whose keys are the names of these flags with underscores."""
    resume: bool | Literal["auto"] = False
    """Resume the run in --out; with auto, start one if there is none. A budget is its total."""
    init_from: Annotated[str, Meta(min_length=1)] | None = None
    """Fine-tune from the weights of this checkpoint, run or shipped policy."""
    quiet: bool = False
    """Show no progress."""


def run(arguments: Sequence[str]) -> None:
    task, (given, settings, options) = parse_task("train", arguments, TrainFlags, TrainConfig)
    flags = TrainFlags.parse(given)
    if not flags.out:
        raise InputError("--out is missing: name a folder for the run")
    last: dict[str, float] = {}
    policy = api.train(
        task.name,
        flags.out,
        config=flags.config,
        resume=given.get("resume", False),
        init_from=flags.init_from,
        callback=last.update,
        quiet=flags.quiet,
        **(settings | options),
    )
    if os.environ.get("RANK", "0") != "0":
        return
    progress = policy.manifest.progress
    if flags.json:
        rate = {"samples_per_second": progress.steps / progress.seconds}
        summary = {"task": task.name, "out": flags.out, "checkpoint": str(policy.path)}
        output.print_json(summary | last | dataclasses.asdict(progress) | rate)
    else:
        print(f"checkpoint: {policy.path}")
        # A bare word could be the name of a policy, such as random.
        run = shlex.quote(f"{flags.out}/" if flags.out.isidentifier() else flags.out)
        stages = f" --stages {shlex.quote(flags.stages)}" if flags.stages else ""
        print(f"evaluate it with: worldbatch eval {task.name} --policy {run}{stages}")
