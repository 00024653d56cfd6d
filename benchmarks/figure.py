"""What the benchmarks are given, what they report, and how they keep a comparison fair."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from worldbatch.drive import Scene, generate_towns, load_scenes

ResultT = TypeVar("ResultT")


@dataclass(frozen=True, kw_only=True)
class Inputs:
    scenes: str | None = None
    """Driving scenes. By default four generated towns."""
    record: str | None = None
    """A Waymo record, to time conversion."""
    maps: tuple[Path, ...] = ()
    """OpenDRIVE maps, to time loading."""
    robots: tuple[Path, ...] = ()
    """MJCF scenes. By default the legged task's own."""
    orders: tuple[Path, ...] = ()
    """BED-BPP files, to count falls, and thpack files, to measure fills."""
    pufferdrive: str | None = None
    """A command that steps PufferDrive on the same scenes, and prints its agent-steps a second."""
    mjx: Path | None = None
    """A folder into which pip has installed mujoco-mjx, to time it on the first robot."""
    checkout: Path | None = None
    """Another checkout of worldbatch, whose trainer is timed too, with this one's settings."""
    stored_scenes: int = 100_000
    """The size of the store to stream, which takes about 200 kB of disk for each."""

    def load_scenes(self) -> list[Scene]:
        return load_scenes(self.scenes) if self.scenes else generate_towns(4)


class Figure(NamedTuple):
    name: str
    value: str
    beside: str = ""


class Rounds:
    """Measures the cases by turns, so that a busy spell of the machine hits them all."""

    def __init__(self, cases: Mapping[str, Callable[[], float]], count: int) -> None:
        warm_up_and_rest = [
            {name: case() for name, case in cases.items()} for _ in range(1 + count)
        ]
        self._rounds = warm_up_and_rest[1:]

    def median(self, name: str) -> float:
        return statistics.median(each[name] for each in self._rounds)

    def ratio(self, name: str, other: str) -> float:
        """Divide within each round, which is steadier than dividing medians."""
        return statistics.median(each[name] / each[other] for each in self._rounds)


def spell(number: float) -> str:
    """Return three digits, as in 1.85M or 467k."""
    scale, suffix = (1e6, "M") if number >= 999_500 else (1e3, "k") if number >= 1e3 else (1, "")
    return f"{number / scale:.3g}{suffix}"


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def in_fresh_process(function: Callable[..., ResultT], *arguments: Any) -> ResultT:
    """Memory that an earlier measurement freed would hide what this one takes."""
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(function, arguments)


def start_up(task: str) -> Figure:
    program = f"""
import worldbatch as wb
from worldbatch.evaluate import RandomPolicy
env = wb.make({task!r})
env.step(RandomPolicy(env)(*env.reset()))
"""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"WORLDBATCH_CACHE": cache}
        command = [sys.executable, "-c", program]
        first, *later = (
            seconds(lambda: subprocess.run(command, env=variables, check=True)) for _ in range(4)
        )
    value = f"{statistics.median(later):.1f} s"
    return Figure("from starting Python to a step", value, f"{first:.0f} s the first time")
