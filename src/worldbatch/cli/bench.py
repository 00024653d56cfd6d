"""`worldbatch bench`."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from worldbatch.cli import output
from worldbatch.cli.flags import TaskFlags, parse_task
from worldbatch.evaluate import measure_speed

USUAL = {"num_envs": 1024, "copy": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchFlags(TaskFlags):
    """Time a task's step under random actions. By default 1024 rows, and no copies.

    `worldbatch bench rigid --model FILE` times the rigid-body engine beside MuJoCo.
    """

    seconds: Annotated[float, Meta(gt=0, le=86_400)] = 3.0
    """How long to step."""


def run(arguments: Sequence[str]) -> None:
    if arguments[:1] == ["rigid"]:
        from worldbatch.cli import bench_rigid

        bench_rigid.run(arguments[1:])
        return
    task, (given, options) = parse_task("bench", arguments, BenchFlags)
    flags = BenchFlags.parse(given)
    with task.env(**(USUAL | options)) as env:
        speed = measure_speed(env, flags.seconds)
    if flags.json:
        output.print_json(
            {
                "task": task.name,
                **dataclasses.asdict(speed),
                "share_of_fill": speed.share_of_fill,
                "num_envs": env.num_envs,
                "worlds": env.num_worlds,
                "threads": env.threads,
                "obs_width": env.layout.width,
                "planned_bytes": env.memory.total_bytes,
                "settings": env.options.as_dict(),
            }
        )
        return
    print(
        f"{task.name}: {env.num_envs} rows of {env.layout.width} numbers in {env.num_worlds} "
        f"worlds, threads={env.threads}; only the {speed.active_share:.0%} of active rows count"
    )
    step = speed.steps_per_second
    fill = speed.fill_rows_per_second
    output.print_table(
        ("", "rows/s", "ms a batch"),
        [
            ("step", f"{step:,.0f}", f"{1e3 * env.num_envs * speed.active_share / step:.3f}"),
            (
                "filling the observations" + ("" if env.options.on_gpu else ", on one thread"),
                f"{fill:,.0f}",
                f"{1e3 * env.num_envs / fill:.3f}",
            ),
            ("share of that limit", f"{speed.share_of_fill:.0%}", ""),
        ],
    )
