"""`worldbatch demo`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from worldbatch import view
from worldbatch.cli import bench, output
from worldbatch.cli.evaluation import choose_policy, print_report
from worldbatch.cli.filming import filming
from worldbatch.cli.flags import parse
from worldbatch.core import registry
from worldbatch.core.errors import InputError
from worldbatch.core.options import Settings
from worldbatch.drive import DriveEnv, load_scenes
from worldbatch.evaluate import evaluate, measure_speed
from worldbatch.pack.planner.policy import PlannerPolicy

_MOST_SCENES = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemoFlags(Settings):
    """Drive cars through towns or your own scenes, pack a bin and walk a robot. Film each."""

    scenes: Any = None
    """Files or folders of scenes, of which up to 32 are used."""
    out: str = "demo"
    """The folder to write into."""
    picture_only: bool = False
    """Stop after the picture, which needs no torch."""


def run(arguments: Sequence[str]) -> None:
    flags = DemoFlags.parse(parse("worldbatch demo", arguments, DemoFlags)[0])
    task, folder, progress = registry.task("drive"), Path(flags.out), output.console(stderr=True)
    scenes = None if flags.scenes is None else load_scenes(flags.scenes, _MOST_SCENES)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {folder}: {error.strerror}") from error

    with progress.status("starting the worlds"), DriveEnv(scenes=scenes) as env:
        env.reset()
        view.save_picture(env.render()[0], folder / "drive.png")
    print(f"picture: {folder / 'drive.png'}", flush=True)
    if flags.picture_only:
        return

    policy_for, options = choose_policy(task, "shipped", {"scenes": scenes, "seed": 0})
    with progress.status("filming"), filming(str(folder / "drive.mp4")) as clip:
        report = evaluate(task.env, options, policy_for, clip=clip)
    print(f"video:   {folder / 'drive.mp4'}\n")
    print_report("the shipped policy", report)

    with progress.status("timing"), DriveEnv(scenes=scenes, **bench.USUAL) as env:
        speed = measure_speed(env, seconds=1)
    print(f"\n{speed.steps_per_second:,.0f} agent-steps/s with threads={env.threads}")
    _pack(folder)
    _walk(folder)


def _pack(folder: Path) -> None:
    task, progress = registry.task("pack"), output.console(stderr=True)
    with progress.status("packing"), filming(str(folder / "pack.mp4")) as clip:
        report = evaluate(task.env, {"num_envs": 8, "rotation": True}, PlannerPolicy, clip=clip)
    print(f"\nvideo:   {folder / 'pack.mp4'}\n")
    print_report("boxes that the planner packs as they arrive", report)


def _walk(folder: Path) -> None:
    task, progress = registry.task("legged"), output.console(stderr=True)
    brief = {"num_envs": 32, "episode_length": 400, "command_seconds": 4.0}
    with progress.status("walking"), filming(str(folder / "legged.mp4")) as clip:
        policy_for, options = choose_policy(task, "shipped", brief)
        report = evaluate(task.env, options, policy_for, clip=clip)
    print(f"\nvideo:   {folder / 'legged.mp4'}\n")
    print_report("the shipped policy on rough ground", report)
