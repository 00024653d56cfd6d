"""`worldbatch bench`: the throughput of a task, or of the rigid-body engine beside MuJoCo."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from worldbatch.cli import output
from worldbatch.cli.flags import Given, TaskFlags, parse, parse_task
from worldbatch.evaluate import measure_speed
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Positive, Settings

ENV_DEFAULTS = {"num_envs": 1024, "copy": False}
_RIGID_DEFAULTS: Given = {"worlds": 256}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchFlags(TaskFlags):
    """Measure a task's throughput under random actions. By default 1024 rows, and no copies.

    `worldbatch bench rigid --model FILE` times the rigid-body engine beside MuJoCo.
    """

    seconds: Annotated[float, Meta(gt=0, le=86_400)] = 3.0
    """Duration of the measurement, in seconds."""


def run(arguments: Sequence[str]) -> None:
    if arguments[:1] == ["rigid"]:
        _run_rigid(arguments[1:])
        return
    task, (given, options) = parse_task("bench", arguments, BenchFlags)
    flags = BenchFlags.parse(given)
    with task.env(**(ENV_DEFAULTS | options)) as env:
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class RigidFlags(Settings):
    """Time the rigid-body engine beside MuJoCo's batch. By default 256 worlds."""

    model: str | None = None
    """An MJCF, URDF or .mjz file."""
    rounds: Positive = 3
    """Timing rounds, in each of which both engines take 300 steps."""
    json: bool = False
    """Print one JSON object."""


def _run_rigid(arguments: Sequence[str]) -> None:
    # Here, since the other tasks need no MuJoCo.
    from worldbatch.rigid.simulation import Simulation, SimulationSettings
    from worldbatch.rigid.speed import compare

    given, options = parse("worldbatch bench rigid", arguments, RigidFlags, SimulationSettings)
    flags = RigidFlags.parse(given)
    if flags.model is None:
        raise InputError("name an MJCF file: worldbatch bench rigid --model FILE")
    with Simulation(flags.model, **(_RIGID_DEFAULTS | options)) as simulation:
        found = compare(simulation, flags.rounds)
        planned = simulation.memory.total_bytes
    worlds = simulation.worlds
    threads = simulation.threads
    if flags.json:
        sizes = {"worlds": worlds, "threads": threads, "planned_bytes": planned}
        output.print_json(
            {"task": "rigid", "model": flags.model, **dataclasses.asdict(found), **sizes}
        )
        return
    print(
        f"{flags.model}: {worlds} worlds in {planned / 1e6:.1f} MB, threads={threads}, "
        f"{found.contacts:.1f} contacts a world"
    )
    output.print_table(
        ("", "steps/s", "times MuJoCo"),
        [
            ("worldbatch", f"{found.steps_per_second:,.0f}", f"{found.ratio:.2f}"),
            ("mujoco.batch", f"{found.mujoco_steps_per_second:,.0f}", "1"),
        ],
    )
