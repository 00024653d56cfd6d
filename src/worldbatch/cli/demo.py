"""`worldbatch demo`."""

import dataclasses
import logging
import multiprocessing
import signal
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

from worldbatch import api, view
from worldbatch.cli import bench, output
from worldbatch.cli.evaluation import EvalFlags, policy_of_flags
from worldbatch.cli.flags import parse
from worldbatch.cli.recording import recording
from worldbatch.core import registry
from worldbatch.drive import load_scenes
from worldbatch.evaluate import Clip, evaluate, measure_speed
from worldbatch.jit.cache import cache_folder
from worldbatch.util import machine
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded
from worldbatch.util.settings import Settings
from worldbatch.view.frames import Frame

_MAX_SCENES = 32
_PANEL = (720, 432)  # pixels
_GAP = 8  # pixels
_SECONDS_BETWEEN_LINES = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemoFlags(Settings):
    """Drive cars through towns or your own scenes, pack a bin and walk a robot. Record each."""

    scenes: Any = None
    """Files or folders of scenes, of which up to 32 are used."""
    out: str = "demo"
    """The folder to write into."""
    picture_only: bool = False
    """Stop after a picture of the cars."""


@dataclasses.dataclass(frozen=True)
class DemoTask:
    """One part of the demo."""

    task: str
    policy: str
    options: Mapping[str, Any]
    picture_step: int  # the step to show in the picture, or the last one if the episode is shorter
    scores: str  # a format string, which names metrics
    steps_per_frame: int = 1


@dataclasses.dataclass(frozen=True)
class DemoResult:
    panel: Frame
    scores: str


def run(arguments: Sequence[str]) -> None:
    flags = DemoFlags.parse(parse("worldbatch demo", arguments, DemoFlags)[0])
    data = {} if flags.scenes is None else {"scenes": load_scenes(flags.scenes, _MAX_SCENES)}
    folder = expanded(flags.out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {folder}: {error.strerror}") from error
    demos = _demo_tasks(data)
    if flags.picture_only:
        _run_in_processes({"drawing the cars": (_draw_cars, data, folder / "drive.png")})
        print(f"picture: {folder / 'drive.png'}")
        return

    # The robot's kernels take the longest to compile, so it starts first.
    jobs = {f"recording {demo.task}": (_run_demo, demo, folder) for demo in reversed(demos)}
    results: list[DemoResult] = _run_in_processes(jobs)[::-1]
    view.save_picture(_two_by_two([result.panel for result in results]), folder / "worlds.png")

    speeds = [_speed(demo.task, data if demo.task == "drive" else {}) for demo in demos]
    print(f"\npicture: {folder / 'worlds.png'}")
    print(f"videos:  {', '.join(str(folder / f'{demo.task}.mp4') for demo in demos)}\n")
    output.print_table(
        ("task", "steps/s", "threads", "policy", "scores"),
        [
            (demo.task, *speed, demo.policy, result.scores)
            for demo, speed, result in zip(demos, speeds, results, strict=True)
        ],
    )


def _demo_tasks(data: Mapping[str, Any]) -> list[DemoTask]:
    driving = "{goal_rate:.1%} reach their goal, {collision_rate:.1%} collide"
    touring = "{infraction_rate:.1%} commit an infraction, at {mean_speed:.1f} m/s"
    half_a_minute = {"towns": 1, "seed": 1, "cars": 100, "episode_length": 300}
    packing = "{utilisation:.1%} of the bin is filled"
    walking = "{velocity_error:.2f} m/s off the command, {fall_rate:.0%} fall"
    short_walk = {"num_envs": 32, "episode_length": 250, "command_seconds": 2.5}
    return [
        DemoTask("drive", "shipped", {"seed": 0, **data}, 30, driving),
        DemoTask("selfplay", "shipped", half_a_minute, 200, touring, steps_per_frame=2),
        DemoTask("pack", "planner", {"num_envs": 8, "rotation": True}, 99, packing),
        DemoTask("legged", "shipped", short_walk, 100, walking, steps_per_frame=2),
    ]


def _two_by_two(panels: Sequence[Frame]) -> Frame:
    margins = (0, _GAP), (0, _GAP), (0, 0)
    framed = [np.pad(panel, margins, constant_values=255) for panel in panels]
    return np.vstack([np.hstack(framed[:2]), np.hstack(framed[2:])])[:-_GAP, :-_GAP]


def _draw_cars(data: Mapping[str, Any], path: Path) -> None:
    with api.make("drive", **data) as env:
        env.reset()
        view.save_picture(env.render()[0], path)


def _run_demo(demo: DemoTask, folder: Path) -> DemoResult:
    task = registry.task(demo.task)
    pictures: list[tuple[view.Frames, int]] = []
    policy_for, options = policy_of_flags(task, EvalFlags(policy=demo.policy), dict(demo.options))
    with recording(str(folder / f"{demo.task}.mp4"), every=demo.steps_per_frame) as clip:

        def record(env: Any, row: int) -> None:
            assert clip is not None
            clip.record(env, row)
            if len(pictures) <= demo.picture_step:
                pictures.append((env.render(), row))

        means = evaluate(task.env, options, policy_for, clip=Clip(record)).means
    frames, row = pictures[-1]
    picture = dataclasses.replace(frames.picture(row), caption=demo.task)
    return DemoResult(view.draw(picture, _PANEL), demo.scores.format_map(means))


def _speed(task: str, data: Mapping[str, Any]) -> tuple[str, str]:
    output.console(stderr=True).print(f"timing {task}")
    with api.make(task, **bench.ENV_DEFAULTS, **data) as env:
        return f"{measure_speed(env, seconds=0.5).steps_per_second:,.0f}", str(env.threads)


def _run_in_processes(jobs: Mapping[str, tuple[Any, ...]]) -> list[Any]:
    """Run each `(function, *arguments)` in a process, since one compiles on one core at a time."""
    workers = min(machine.usable_cores(), len(jobs))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, _keep_quiet) as pool:
        futures = {name: pool.submit(*job) for name, job in jobs.items()}
        _report_progress(futures)
        return [future.result() for future in futures.values()]


def _keep_quiet() -> None:
    """Leave progress, and the answer to Ctrl-C, to the parent."""
    logging.getLogger("worldbatch").setLevel(logging.ERROR)
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _report_progress(futures: Mapping[str, Future[Any]]) -> None:
    start = time.monotonic()
    known = set(cache_folder().glob("*.kernel"))
    while left := [name for name, future in futures.items() if not future.done()]:
        new = len(set(cache_folder().glob("*.kernel")) - known)
        line = f"{time.monotonic() - start:3.0f} s  {', '.join(left)}"
        if new:
            line += f"; kernels compiled for later runs too: {new}"
        output.console(stderr=True).print(line)
        wait(futures.values(), _SECONDS_BETWEEN_LINES)
