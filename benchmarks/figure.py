"""What the benchmarks are given, what they report, and how they keep a comparison fair."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from worldbatch import BatchEnv
from worldbatch.drive import Scene, generate_towns, load_scenes
from worldbatch.evaluate import measure_speed

ResultT = TypeVar("ResultT")

RELEASE = "the other checkout"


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
    tuned_pufferdrive: str | None = None
    """The same for another build of it."""
    bpp: str | None = None
    """A command that steps Online-3D-BPP-DRL on CUT-2 with masks, and prints its steps a second."""
    envpool: str | None = None
    """A Python interpreter that has EnvPool."""
    mjx: Path | None = None
    """A folder into which pip has installed mujoco-mjx, to time it on the first robot."""
    warp: Path | None = None
    """One into which it has installed mujoco-warp, to time that on the last robot."""
    checkout: Path | None = None
    """Another checkout of worldbatch, which is timed too, with this one's settings."""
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

    def beside(self, name: str, others: Iterable[str]) -> str:
        ratios = ((self.ratio(name, other), other) for other in others)
        return "; ".join(
            f"{ratio:,.{1 if ratio < 100 else 0}f} times {other} ({spell(self.median(other))})"
            for ratio, other in ratios
        )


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


def printed_number(*command: str, checkout: Path | None = None) -> float:
    return float(subprocess.check_output(command, env=variables_for(checkout)))


def variables_for(checkout: Path | None) -> dict[str, str]:
    """Return an environment in which Python imports another checkout's package, if one is given."""
    return os.environ | ({"PYTHONPATH": str(checkout / "src")} if checkout else {})


def speed_of(env: BatchEnv, duration: float) -> float:
    return measure_speed(env, duration).steps_per_second


def speed_in(checkout: Path, task: str, options: Mapping[str, Any], duration: float) -> float:
    """Return the speed of an env of another checkout, after a run that warms it up."""
    program = f"""
import worldbatch as wb
from worldbatch.evaluate import measure_speed
env = wb.make({task!r}, **{dict(options)!r})
print([measure_speed(env, {duration}).steps_per_second for _ in range(2)][-1])
"""
    return printed_number(sys.executable, "-c", program, checkout=checkout)
