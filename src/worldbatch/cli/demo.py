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
from worldbatch.cli.filming import filming
from worldbatch.cli.flags import parse
from worldbatch.core import registry
from worldbatch.drive import load_scenes
from worldbatch.evaluate import Clip, evaluate, measure_speed
from worldbatch.jit.cache import cache_folder
from worldbatch.util import machine
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded
from worldbatch.util.settings import Settings
from worldbatch.view.frames import Frame

_MOST_SCENES = 32
_PANEL = (640, 480)  # pixels
_GAP = 8  # pixels
_SECONDS_BETWEEN_LINES = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemoFlags(Settings):
    """Drive cars through towns or your own scenes, pack a bin and walk a robot. Film each."""

    scenes: Any = None
    """Files or folders of scenes, of which up to 32 are used."""
    out: str = "demo"
    """The folder to write into."""
    picture_only: bool = False
    """Stop after a picture of the cars, which needs no torch."""


@dataclasses.dataclass(frozen=True)
class Act:
    """One family's part of the demo."""

    task: str
    policy: str
    options: Mapping[str, Any]
    moment: int  # the step to show in the picture, or the last one if the episode is shorter
    scores: str  # a format string, which names metrics
    steps_a_frame: int = 1


@dataclasses.dataclass(frozen=True)
class Outcome:
    panel: Frame
    scores: str


def run(arguments: Sequence[str]) -> None:
    flags = DemoFlags.parse(parse("worldbatch demo", arguments, DemoFlags)[0])
    data = {} if flags.scenes is None else {"scenes": load_scenes(flags.scenes, _MOST_SCENES)}
    folder = expanded(flags.out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {folder}: {error.strerror}") from error
    acts = _acts(data)
    if flags.picture_only:
        _side_by_side({"drawing the cars": (_photograph, data, folder / "drive.png")})
        print(f"picture: {folder / 'drive.png'}")
        return

    # The robot's kernels take the longest to compile, so it starts first.
    jobs = {f"filming {act.task}": (_perform, act, folder) for act in reversed(acts)}
    outcomes: list[Outcome] = _side_by_side(jobs)[::-1]
    gap = np.full((_PANEL[1], _GAP, 3), 255, np.uint8)
    panels = [each for outcome in outcomes for each in (gap, outcome.panel)][1:]
    view.save_picture(np.hstack(panels), folder / "worlds.png")

    speeds = [_speed(act.task, data if act.task == "drive" else {}) for act in acts]
    print(f"\npicture: {folder / 'worlds.png'}")
    print(f"videos:  {', '.join(str(folder / f'{act.task}.mp4') for act in acts)}\n")
    output.print_table(
        ("task", "steps/s", "threads", "policy", "scores"),
        [
            (act.task, *speed, act.policy, outcome.scores)
            for act, speed, outcome in zip(acts, speeds, outcomes, strict=True)
        ],
    )


def _acts(data: Mapping[str, Any]) -> list[Act]:
    driving = "{goal_rate:.1%} reach their goal, {collision_rate:.1%} collide"
    packing = "{utilisation:.1%} of the bin is filled"
    walking = "{velocity_error:.2f} m/s off the command, {fall_rate:.0%} fall"
    short_walk = {"num_envs": 32, "episode_length": 250, "command_seconds": 2.5}
    return [
        Act("drive", "shipped", {"seed": 0, **data}, 30, driving),
        Act("pack", "planner", {"num_envs": 8, "rotation": True}, 99, packing),
        Act("legged", "shipped", short_walk, 100, walking, steps_a_frame=2),
    ]


def _photograph(data: Mapping[str, Any], path: Path) -> None:
    with api.make("drive", **data) as env:
        env.reset()
        view.save_picture(env.render()[0], path)


def _perform(act: Act, folder: Path) -> Outcome:
    task = registry.task(act.task)
    pictures: list[tuple[view.Frames, int]] = []
    policy_for, options = policy_of_flags(task, EvalFlags(policy=act.policy), dict(act.options))
    with filming(str(folder / f"{act.task}.mp4"), every=act.steps_a_frame) as clip:

        def record(env: Any, row: int) -> None:
            assert clip is not None
            clip.record(env, row)
            if len(pictures) <= act.moment:
                pictures.append((env.render(), row))

        means = evaluate(task.env, options, policy_for, clip=Clip(record)).means
    frames, row = pictures[-1]
    picture = dataclasses.replace(frames.picture(row), caption=act.task)
    return Outcome(view.draw(picture, _PANEL), act.scores.format_map(means))


def _speed(task: str, data: Mapping[str, Any]) -> tuple[str, str]:
    output.console(stderr=True).print(f"timing {task}")
    with api.make(task, **bench.USUAL, **data) as env:
        return f"{measure_speed(env, seconds=0.5).steps_per_second:,.0f}", str(env.threads)


def _side_by_side(jobs: Mapping[str, tuple[Any, ...]]) -> list[Any]:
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
        compiled = f"; kernels compiled for later runs too: {new}" * bool(new)
        line = f"{time.monotonic() - start:3.0f} s  {', '.join(left)}{compiled}"
        output.console(stderr=True).print(line)
        wait(futures.values(), _SECONDS_BETWEEN_LINES)
