"""`worldbatch plan`."""

import dataclasses
from collections import ChainMap
from collections.abc import Sequence

from rich.filesize import decimal

from worldbatch import api
from worldbatch.cli import output
from worldbatch.cli.flags import TaskFlags, parse_task
from worldbatch.learn.config import TrainConfig
from worldbatch.util import machine


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanFlags(TaskFlags):
    """Print the memory that a task would take, and allocate none of it."""

    train: bool = False
    """Plan the whole process of `worldbatch train`, with the task's defaults for training."""


def run(arguments: Sequence[str]) -> None:
    training = [TrainConfig] if "--train" in arguments else []
    task, (given, *settings, options) = parse_task("plan", arguments, PlanFlags, *training)
    flags = PlanFlags.parse(given)
    free = machine.free_memory()
    plan = api.plan(task.name, train=flags.train, **ChainMap(options, *settings))
    if flags.json:
        totals = {"task": task.name, "total_bytes": plan.total_bytes, "free_bytes": free}
        output.print_json(totals | dataclasses.asdict(plan))
    else:
        print(f"{plan}\n\nfree here: {decimal(free)}")
