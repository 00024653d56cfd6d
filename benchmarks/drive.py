"""Measures the driving figures of docs/performance.md: python benchmarks/drive.py [SCENES]"""

import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.pool import Pool
from typing import Any

import psutil

import worldbatch as wb
from worldbatch.drive import Scene, generate_towns, load_scenes
from worldbatch.evaluate import Speed, measure_speed

ROWS, ROUNDS, SECONDS = 1034, 15, 0.4
USUAL: dict[str, Any] = {"num_envs": ROWS, "threads": 1, "copy": False, "on_infraction": "ignore"}
PLAIN = USUAL | {"encoding": "plain", "partner_slots": 63, "lane_slots": 100, "edge_slots": 100}
CASES = {
    "plain": PLAIN,
    "plain, two threads": PLAIN | {"threads": 2},
    "plain, radius 300 m": PLAIN | {"radius": 300},
    "plain, ten times the rows": PLAIN | {"num_envs": 10 * ROWS},
    "default": USUAL,
    "default, two threads": USUAL | {"threads": 2},
    "preset pufferdrive": USUAL | {"preset": "pufferdrive"},
    "preset gpudrive": USUAL | {"preset": "gpudrive"},
    "lidar, 64 rays": USUAL | {"lidar_rays": 64},
    "raster, 128 x 128": USUAL | {"raster_size": 128},
}


def read(source: str | None) -> list[Scene]:
    return load_scenes(source) if source else generate_towns(4)


def fresh_process() -> Pool:
    return multiprocessing.get_context("spawn").Pool(1)


@functools.cache
def half_batch(source: str | None) -> wb.BatchEnv:
    return wb.make("drive", scenes=read(source), **PLAIN | {"num_envs": ROWS // 2})


def half_speed(source: str | None) -> Speed:
    return measure_speed(half_batch(source), SECONDS)


def independent_halves(processes: Sequence[Pool], source: str | None) -> Speed:
    """Step half the rows in each of two processes, which is the most that two threads can give."""
    running = [process.apply_async(half_speed, (source,)) for process in processes]
    a, b = (each.get() for each in running)
    return Speed(a.steps_per_second + b.steps_per_second, a.fill_rows_per_second, a.active_share)


def speeds(cases: Mapping[str, Callable[[], Speed]]) -> None:
    """Take the cases in turn, so that a busy spell of the machine hits them all."""
    rounds = [{name: measure() for name, measure in cases.items()} for _ in range(1 + ROUNDS)][1:]
    first = next(iter(cases))
    for name in cases:
        rates = [each[name].steps_per_second / 1e6 for each in rounds]
        share = statistics.median(each[name].share_of_fill for each in rounds)
        ratio = statistics.median(
            each[name].steps_per_second / each[first].steps_per_second for each in rounds
        )
        print(
            f"{name}: {statistics.median(rates):.3f}M agent-steps/s "
            f"({min(rates):.3f} to {max(rates):.3f}), {ratio:.2f} times {first}, "
            f"{share:.0%} of the fill rate"
        )


def timed_cases(scenes: list[Scene]) -> dict[str, Callable[[], Speed]]:
    return {
        name: functools.partial(measure_speed, wb.make("drive", scenes=scenes, **options), SECONDS)
        for name, options in CASES.items()
    }


def memory(source: str | None, rows: int) -> str:
    """Compare the plan with the growth of a process that has its kernels loaded."""

    def stepped(**options: Any) -> wb.BatchEnv:
        env = wb.make("drive", **PLAIN | options)
        env.reset()
        env.step(env.action_space.sample())
        return env

    stepped(towns=1, num_envs=1)
    before = psutil.Process().memory_info().rss
    scenes = read(source)
    loaded = psutil.Process().memory_info().rss
    env = stepped(scenes=scenes, num_envs=rows)
    after = psutil.Process().memory_info().rss
    planned = sum(each.nbytes for each in env.memory.buffers if each.name != "loaded scenes")
    sizes = [size / env.num_worlds / 1e6 for size in (after - loaded, planned, after - before)]
    return "{} worlds: {:.3f} MB each, planned {:.3f}; {:.3f} with reading the scenes".format(
        env.num_worlds, *sizes
    )


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def creation(scenes: list[Scene], rows: int) -> None:
    def create() -> wb.BatchEnv:
        env = wb.make("drive", scenes=scenes, **PLAIN | {"num_envs": rows})
        env.reset()
        return env

    worlds = create().num_worlds
    each = statistics.median(seconds(create) for _ in range(ROUNDS)) / worlds
    print(f"creating and resetting {worlds} worlds: {1e3 * each:.3f} ms each")


def starts() -> None:
    program = (
        "import worldbatch as w; e = w.make('drive'); e.reset(); e.step(e.action_space.sample())"
    )
    with tempfile.TemporaryDirectory() as cache:

        def start() -> None:
            variables = os.environ | {"WORLDBATCH_CACHE": cache}
            subprocess.run([sys.executable, "-c", program], env=variables, check=True)

        first, later = seconds(start), statistics.median(seconds(start) for _ in range(3))
    print(f"from starting Python to the first step: {first:.1f} s at first, then {later:.2f} s")


def main(source: str | None = None) -> None:
    scenes = read(source)
    with fresh_process() as one, fresh_process() as other:
        control = functools.partial(independent_halves, (one, other), source)
        speeds(timed_cases(scenes) | {"plain, two processes": control})
    for rows in ROWS, 10 * ROWS:
        creation(scenes, rows)
        with fresh_process() as process:
            print(process.apply(memory, (source, rows)))
    starts()


if __name__ == "__main__":
    main(*sys.argv[1:])
